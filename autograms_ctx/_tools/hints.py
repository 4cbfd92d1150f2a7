"""The annotations of a function's parameters."""

import builtins
import dataclasses
import enum
import inspect
import sys
import types
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from .callables import label_of

_BUILT_IN = (str, bytes, int, bool, types.NoneType, list, tuple, dict, set, frozenset)


class UndefinedName(TypeError):
    """An annotation names something that is not defined, or not yet."""


def signature_of(function: Any) -> inspect.Signature:
    """Like `inspect.signature`, but an undefined name in an annotation is no error yet."""
    if sys.version_info >= (3, 14):
        import annotationlib

        return inspect.signature(function, annotation_format=annotationlib.Format.FORWARDREF)
    return inspect.signature(function)


def hint_of(parameter: inspect.Parameter, function: Any) -> Any:
    """The type of one parameter of `function`.

    Each is read alone, since those that a model never sees may be known only to type checkers.
    """
    if parameter.annotation is parameter.empty:
        return Any
    namespace = getattr(function, "__globals__", {})
    nearer = {
        name: value
        for name, value in _class_members(function, namespace).items()
        if name not in namespace and not hasattr(builtins, name)
    } | {variable.__name__: variable for variable in getattr(function, "__type_params__", ())}
    holder = types.SimpleNamespace(__annotations__={"hint": parameter.annotation})
    what = f"The type of the parameter {parameter.name!r} of the tool {label_of(function)}"
    try:
        return get_type_hints(holder, namespace, nearer, include_extras=True)["hint"]
    except NameError as error:
        raise UndefinedName(
            f"{what} cannot be found: {error}. Define or import it at the top of the module, "
            "and not only under TYPE_CHECKING."
        ) from None
    except (AttributeError, SyntaxError, TypeError) as error:
        raise TypeError(f"{what} is not a valid type: {error}.") from None


def _class_members(function: Any, namespace: dict[str, Any]) -> dict[str, Any]:
    """What the class of a method defines, such as an enum of its own."""
    members: dict[str, Any] = {}
    for name in label_of(function).split(".")[:-1]:
        if not isinstance(owner := namespace.get(name), type):
            return {}
        members = namespace = dict(vars(owner))
    return members


def note_in(hint: Any) -> str:
    """The text in `Annotated[int, "In cents."]`, also where that is optional."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        notes = (getattr(note, "documentation", note) for note in arguments[1:])  # As `Doc` has.
        return " ".join(note for note in notes if isinstance(note, str)) or note_in(arguments[0])
    is_union = origin in (Union, types.UnionType)
    return " ".join(filter(None, map(note_in, arguments))) if is_union else ""


def could_be(value: object, hint: Any) -> bool:
    """False only if `value` is plainly not of that type. It runs no validator a second time."""
    from pydantic import BaseModel
    from pydantic.fields import FieldInfo

    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:  # Any other note may be a validator, which can return anything.
        is_plain = all(isinstance(note, FieldInfo | str) for note in arguments[1:])
        return not is_plain or could_be(value, arguments[0])
    if origin in (Union, types.UnionType):
        return any(could_be(value, option) for option in arguments)
    if origin is Literal:
        return value in arguments
    cls = origin or hint
    if cls is float:
        return isinstance(value, int | float)
    is_known = isinstance(cls, type) and (
        cls in _BUILT_IN or issubclass(cls, enum.Enum | BaseModel) or dataclasses.is_dataclass(cls)
    )
    return not is_known or isinstance(value, cls)
