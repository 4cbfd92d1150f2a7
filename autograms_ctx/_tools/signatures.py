"""The parameters of a tool that a model fills in: their schema, and the check of a call."""

import builtins
import dataclasses
import enum
import functools
import inspect
import json
import operator
import re
import sys
import types
import weakref
from collections.abc import Iterable
from contextlib import suppress
from typing import (
    Annotated,
    Any,
    Literal,
    NamedTuple,
    Union,
    cast,
    get_args,
    get_origin,
    get_type_hints,
)

from typing_extensions import TypedDict

from .._arguments import extra
from .._errors import ToolError
from .._llm import adapter_and_schema, is_public, problems
from .._wrappers import Bindings, resumable_inside


def label_of(function: object) -> str:
    """What errors call it."""
    return getattr(function, "__qualname__", type(function).__qualname__)


# MERGED _tools/docstrings: What a docstring in the Google, NumPy or Sphinx style says of a function and its parameters.

_PARAMETERS = ("parameters", "other parameters")


def read_docstring(text: str | None) -> tuple[str, dict[str, str]]:
    """The description, and the description of each parameter by its name.

    The description is the prose, with any notes and warnings. What the function returns, and its
    examples, are written for a Python caller and are left out.
    """
    if not text:
        return "", {}
    with extra("tools", "A tool"):
        import griffe

    # griffe takes the plural for a list of exceptions.
    docstring = griffe.Docstring(re.sub(r"(?mi)^(warning)s:", r"\1:", inspect.cleandoc(text)))
    readings = [
        parse(docstring, warnings=False)
        for parse in (griffe.parse_google, griffe.parse_numpy, griffe.parse_sphinx)
    ]
    sections = max(readings, key=lambda found: sum(_weight(s.kind.value) for s in found))
    prose, parameters = [], dict[str, str]()
    for section in sections:
        if section.kind.value == "text":
            prose.append(section.value)
        elif section.kind.value == "admonition":
            prose.append(f"{section.title}: {section.value.contents}")
        elif section.kind.value in _PARAMETERS:
            parameters |= {item.name: " ".join(item.description.split()) for item in section.value}
    return "\n\n".join(prose).strip(), parameters


def _weight(kind: str) -> int:
    """How much a section of this kind shows that the docstring was read in its own style."""
    return 100 if kind in _PARAMETERS else int(kind != "text")


# MERGED _tools/hints: The annotations of a function's parameters.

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


# MERGED _tools/signatures: The parameters of a tool that a model fills in: their schema, and the check of a call.

_KIND = inspect.Parameter
_EDITABLE = ("__code__", "__defaults__", "__kwdefaults__", "__doc__")  # Autoreload replaces these.
_NOT_JSON = ("schema-for-unknown-type", "invalid-for-json-schema")  # pydantic's error codes.
_NOT_FOR_THE_MODEL = (
    "If it is not for the model to fill in, set it with functools.partial, or read it with "
    "get_deps()."
)


def _jsonable(value: object) -> Any:
    """A stand-in model may give a date, say, where a real one gives text."""
    from pydantic_core import to_jsonable_python

    return to_jsonable_python(value)


_ENCODER = json.JSONEncoder(allow_nan=False, default=_jsonable)


class _Typed(NamedTuple):
    """What pydantic has made of the parameters. `fields` has each one's `FieldInfo`."""

    adapter: Any
    schema: dict[str, Any]
    hints: dict[str, Any]
    fields: dict[str, Any]
    unshown: list[str]  # Those whose default may be a secret, and is filled in as the tool runs.


class Signature:
    """The parameters of a function that `parts` leaves open.

    It is cached for as long as the function lives, and so must not keep the function alive.
    """

    def __init__(self, parts: Bindings, written: Any) -> None:
        self._label, self._doc = label_of(written), getattr(written, "__doc__", None)
        if inspect.isgeneratorfunction(parts.function) or inspect.isasyncgenfunction(
            parts.function
        ):
            raise TypeError(f"The tool {self._label} cannot be a generator. Return a list instead.")
        resumable = resumable_inside(parts.function)
        self.can_pause = resumable is not None and inspect.iscoroutinefunction(resumable.function)
        self.is_async = self.can_pause or inspect.iscoroutinefunction(parts.function)
        given = functools.partial(
            parts.function, *[None] * parts.positional, **dict.fromkeys(parts.keywords)
        )
        try:
            parameters = signature_of(given).parameters
        except ValueError as error:
            raise TypeError(
                f"The parameters of the tool {self._label} cannot be read ({error}). "
                "Call it from a function of your own."
            ) from None
        # What a partial has set is the program's, and no model may see or replace it.
        self._given = parts.keywords
        self._open = {name: p for name, p in parameters.items() if name not in parts.keywords}
        self._named = {
            name: p
            for name, p in self._open.items()
            if p.kind not in (_KIND.VAR_POSITIONAL, _KIND.VAR_KEYWORD)
        }
        self._takes_any = any(p.kind is _KIND.VAR_KEYWORD for p in self._open.values())
        self._positional = [n for n, p in self._named.items() if p.kind is _KIND.POSITIONAL_ONLY]
        self._typed: _Typed | None = None

    @functools.cached_property
    def _docs(self) -> tuple[str, dict[str, str]]:
        return read_docstring(self._doc)

    @property
    def description(self) -> str:
        return self._docs[0]

    def check(self, written: Any, *, is_bound: bool) -> None:
        """Raise if no schema can be made, as far as that can be known yet."""
        if self._typed:
            return
        if len(self._named) < len(self._open):
            raise TypeError(
                f"The tool {self._label} cannot take *args or **kwargs. Name each parameter, "
                "or give tool() a JSON Schema as parameters=."
            )
        # A method has no object yet, and a type may be defined further down the module.
        outer = self._label.rpartition(".")[0]
        if is_bound or not outer or outer.endswith(">"):
            with suppress(UndefinedName):
                self.schema(written)

    def schema(self, written: Any) -> dict[str, Any]:
        """Reads the annotations of the function as it was `written`. Call it before `validate`."""
        if self._typed is None:
            self._typed = self._read_types(written)
        return self._typed.schema

    def _read_types(self, written: Any) -> _Typed:
        with extra("tools", "A tool"):
            from pydantic.fields import Field, FieldInfo

        hints = {}
        for place, (name, parameter) in enumerate(self._named.items()):
            if (place, parameter.annotation) == (0, _KIND.empty) and name in ("self", "cls"):
                raise TypeError(
                    f"The tool {self._label} is a method. Take it from an object, not its class."
                )
            hint, default = hint_of(parameter, written), parameter.default
            if default is not _KIND.empty:
                hint = Annotated[hint, default if type(default) is FieldInfo else Field(default)]
            hints[name] = hint
        adapter, schema = self._adapter_and_schema(hints, written)
        schema.pop("title", None)
        fields = {name: FieldInfo.from_annotation(hint) for name, hint in hints.items()}
        documented = self._docs[1]
        for name, field in fields.items():
            alias = field.validation_alias
            keys = [x for x in (*getattr(alias, "choices", [alias]), name) if isinstance(x, str)]
            if text := note_in(hints[name]) or documented.get(name):
                schema["properties"].get(keys[0], {}).setdefault("description", text)
        unshown = [
            name
            for name, field in fields.items()
            if not (field.is_required() or is_public(field.default, [written]))
        ]
        return _Typed(adapter, schema, hints, fields, unshown)

    def _adapter_and_schema(self, hints: dict[str, Any], written: Any) -> tuple[Any, Any]:
        # Unlike a model's fields, the keys of a TypedDict can have any name.
        arguments = cast(Any, TypedDict)("Arguments", hints)
        arguments.__pydantic_config__ = {"extra": "forbid", "allow_inf_nan": False}
        try:
            return adapter_and_schema(arguments, written)
        except TypeError as error:
            for name in hints if len(hints) > 1 else ():  # To find the one that is at fault.
                self._adapter_and_schema({name: hints[name]}, written)
            is_foreign = getattr(error.__cause__, "code", None) in _NOT_JSON
            raise TypeError(
                f"JSON cannot describe the parameter {', '.join(map(repr, hints))} of the tool "
                f"{self._label}. {_NOT_FOR_THE_MODEL if is_foreign else error}"
            ) from error

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        assert self._typed is not None
        try:
            text = _ENCODER.encode(arguments)
        except (ValueError, TypeError, RecursionError) as error:
            raise ToolError(f"Invalid arguments: they are not JSON ({error}).") from None
        try:
            values: dict[str, Any] = self._typed.adapter.validate_json(text)
        except ValueError as error:  # pydantic's ValidationError
            raise ToolError(f"Invalid arguments: {problems(error, 'the arguments')}.") from None
        for name in self._typed.unshown:
            key = self._typed.fields[name].validation_alias or name
            if isinstance(key, str) and key not in arguments:
                del values[name]
        return values

    def misfits(self, values: dict[str, Any], required: Iterable[str] = ()) -> list[str]:
        """Why the function could not be called with these names, or without any of `required`."""
        needed = [name for name, p in self._named.items() if p.default is _KIND.empty]
        missing = dict.fromkeys(name for name in (*required, *needed) if name not in values)
        unknown = [
            name
            for name in values
            if name in self._given or not (self._takes_any or name in self._named)
        ]
        return [f"{name}: Field required" for name in missing] + [
            f"{name!s:.300}: Extra inputs are not permitted" for name in unknown
        ]

    def refitted(self, values: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
        """Values that an older version of the function has validated, and what no longer fits.

        A parameter that has no value takes its default.
        """
        assert self._typed is not None
        values, wrong, required = dict(values), [], []
        for name, field in self._typed.fields.items():
            if name not in values and field.is_required():
                required.append(name)
            elif name not in values:
                values[name] = self._default(name, values)
            elif not (
                type(values[name]) is field.annotation
                or could_be(values[name], self._typed.hints[name])
                # A default is not validated, and so need not be of the parameter's type.
                or field.default_factory
                or type(values[name]) is type(field.default)
            ):
                wrong.append(f"{name}: Input is not of this parameter's type")
        if required or len(values) > len(self._named):
            wrong += self.misfits(values, required)
        return values, wrong

    def _default(self, name: str, values: dict[str, Any]) -> object:
        assert self._typed is not None
        field = self._typed.fields[name]
        if field.default_factory is None and name in self._typed.unshown:
            default = field.default  # It may be a client, which cannot be copied.
        else:
            default = field.get_default(call_default_factory=True, validated_data=values)
        if field.validate_default:
            from pydantic import TypeAdapter

            return TypeAdapter(field.rebuild_annotation()).validate_python(default)
        return default

    def split(self, values: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """The positional and the keyword arguments of a call."""
        keywords = dict(values)
        return [keywords.pop(n, self._named[n].default) for n in self._positional], keywords


# By function: its `_EDITABLE` attributes, and a signature for each way of giving it arguments.
_cache: weakref.WeakKeyDictionary[Any, tuple[list[Any], dict[Any, Signature]]] = (
    weakref.WeakKeyDictionary()
)


def signature_for(parts: Bindings, written: Any) -> Signature:
    """`written` is the function inside any decorators of `parts.function`."""
    version = [getattr(written, name, None) for name in _EDITABLE]
    try:
        cached = _cache.get(parts.function)
    except TypeError:  # It cannot be hashed, or weakly referred to.
        return Signature(parts, written)
    if cached is None or not all(map(operator.is_, cached[0], version)):
        cached = _cache[parts.function] = version, {}
    key = parts.positional, parts.keywords
    return cached[1].get(key) or cached[1].setdefault(key, Signature(parts, written))
