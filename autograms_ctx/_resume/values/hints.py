"""Type hints, such as a field's `int | None`, and pydantic's generic models, such as `Page[str]`.

Text in a hint is a forward reference, which pydantic would evaluate. So only a `Literal` has any.
"""

import enum
import functools
import operator
import sys
import types
import typing
from typing import Any

from ..errors import CannotResolve
from .kinds import Kind, define_other

_ALIASES = ("List", "Dict", "Set", "FrozenSet", "Tuple", "Sequence", "Mapping", "Type")
_FORMS = {name: getattr(typing, name) for name in ("Union", "Literal", *_ALIASES)}
_LITERALS = (str, bytes, int, enum.Enum, types.NoneType)
_GENERIC = "__pydantic_generic_metadata__"


def kind_of_hint(value: Any) -> Kind | None:
    if isinstance(value, type):
        origin, *arguments = _split_model(value)
        return _MODEL if origin and all(map(_is_plain, arguments)) else None
    return _HINT if _form(value) and _is_plain(value) else None


def _form(hint: Any) -> str | None:
    if type(hint) is types.UnionType:
        return "|"
    if type(hint).__module__ != "typing" or not typing.get_args(hint):
        return None
    name = "Union" if hint.__name__ == "Optional" else hint.__name__
    return name if name in _FORMS else None


def _is_plain(hint: Any) -> bool:
    """Whether it is made of classes and literals alone."""
    if type(hint) is types.GenericAlias:
        return isinstance(hint.__origin__, type) and all(map(_is_plain, hint.__args__))
    if form := _form(hint):
        return _fit(form, hint.__args__)
    return hint is None or hint is ... or isinstance(hint, type)


def _fit(form: str, arguments: tuple[Any, ...]) -> bool:
    return all(isinstance(a, _LITERALS) if form == "Literal" else _is_plain(a) for a in arguments)


def _parts(arguments: tuple[Any, ...]) -> list[Any]:
    return [None if argument is types.NoneType else argument for argument in arguments]


def _hint(form: str, *arguments: Any) -> Any:
    if not _fit(form, arguments):
        raise CannotResolve("a stored type hint is no longer made of types")
    return functools.reduce(operator.or_, arguments) if form == "|" else _FORMS[form][arguments]


def _split_model(cls: type) -> list[Any]:
    generic = vars(cls).get(_GENERIC, {})
    return [generic.get("origin"), *_parts(generic.get("args", ()))]


def _model(origin: Any, *arguments: Any) -> Any:
    base: Any = getattr(sys.modules.get("pydantic.main"), "BaseModel", ())
    if isinstance(origin, type) and issubclass(origin, base) and all(map(_is_plain, arguments)):
        try:
            return base.__class_getitem__.__func__(origin, arguments)
        except TypeError:
            pass
    raise CannotResolve(f"{origin!r} is no longer a generic model that takes {arguments!r}")


_HINT = define_other(Kind("hint", lambda hint: [_form(hint), *_parts(hint.__args__)], _hint))
_MODEL = define_other(Kind("pydantic-generic", _split_model, _model), constant=True)
