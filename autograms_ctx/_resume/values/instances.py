"""Instances of users' classes: enums, named tuples, dataclasses, exceptions, registered classes.

They are put together attribute by attribute, so no constructor or validator runs a second time.
"""

import dataclasses
import enum
import functools
import sys
import types
import weakref
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, overload

from ..._arguments import describe
from ..errors import CannotEncode, CannotResolve
from .flags import is_combination, member_named, spell
from .for_keys import is_digesting
from .kinds import BY_TYPE, UNLESS_REGISTERED, Kind, define, pairs, unpair
from .layouts import Layout, allocator_of, layout_of
from .renames import lost_fields, note_renames, renames_of

T = TypeVar("T")

_registered: dict[type, tuple[Callable[[Any], Any], Callable[[Any], Any]] | None] = {}
# By id, secrets that format 2 had stored. They are written back, or their conversation would stick.
_old_secrets: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_SECRET_BASE = "pydantic.types", "_SecretBase"
_PYDANTIC = (
    ("pydantic.main", "BaseModel"),
    _SECRET_BASE,
    ("pydantic.networks", "_BaseUrl"),
    ("pydantic.networks", "_BaseMultiHostUrl"),
    ("pydantic.networks", "NameEmail"),
    ("pydantic.color", "Color"),
    ("pydantic.color", "RGBA"),
)
_WITH_ATTRIBUTES = ("instance", "counter", "ordereddict")


@overload
def storable(
    cls: type[T],
    *,
    dump: Callable[[T], Any] | None = None,
    load: Callable[[Any], T] | None = None,
    renamed: Mapping[str, str | None] | None = None,
) -> type[T]: ...
@overload
def storable(
    *,
    dump: Callable[[Any], Any] | None = None,
    load: Callable[[Any], Any] | None = None,
    renamed: Mapping[str, str | None] | None = None,
) -> Callable[[type[T]], type[T]]: ...
def storable(
    cls: Any = None,
    *,
    dump: Callable[[Any], Any] | None = None,
    load: Callable[[Any], Any] | None = None,
    renamed: Mapping[str, str | None] | None = None,
) -> Any:
    """Let instances of `cls` be kept across a pause and in `user_globals`. Also a class decorator.

    By default an instance's attributes are stored, and `__init__` does not run again. With `dump`
    and `load`, `dump(instance)` is stored instead and `load(that)` gives the instance back.
    Subclasses are not covered: register each.

    `renamed` gives the new name of each field that stored instances may still have under an old
    one, or None if the field is no longer used. It also works on a dataclass, a named tuple or a
    pydantic model, and holds for subclasses.
    """
    if (dump is not None or load is not None) and not (callable(dump) and callable(load)):
        raise TypeError("storable() takes both dump and load, as functions, or neither.")
    if dump is not None and renamed is not None:
        raise TypeError("storable() takes no renamed beside dump and load. Let load read old data.")
    if cls is None:
        return lambda cls: storable(cls, dump=dump, load=load, renamed=renamed)
    if not isinstance(cls, type):
        raise TypeError(f"storable() takes a class, not {describe(cls)}.")
    if dump is None and allocator_of(cls) is None and not _is_named_tuple(cls):
        raise TypeError(
            f"{cls.__qualname__} keeps state outside its attributes. Give storable() dump and load."
        )
    if renamed is not None:
        note_renames(cls, renamed)
    _registered[cls] = (dump, load) if dump and load else None
    return cls


def is_registered(cls: type) -> bool:
    return cls in _registered


def kind_of_instance(value: object) -> Kind | None:
    cls = type(value)
    if _registered.get(cls):
        return CUSTOM
    if isinstance(value, enum.Enum):
        return _ENUM
    if _is_named_tuple(cls) and not getattr(value, "__dict__", {}).keys() - _beside_fields(cls):
        return _NAMED_TUPLE
    if _is_data_class(cls) and layout_of(cls).allocator:
        return _SECRET if _is_secret(cls) and not is_digesting() else INSTANCE
    return None


def is_frozen_instance(value: Any) -> bool:
    """Whether it cannot change, and a copy of it would be equal to it."""
    if not any("__eq__" in vars(base) for base in type(value).__mro__[:-1]):
        return False
    if dataclasses.is_dataclass(value):
        return bool(value.__dataclass_params__.frozen)  # type: ignore[union-attr]
    return bool(getattr(type(value), "model_config", {}).get("frozen"))


def namespace_of(value: object, kind: Kind) -> dict[str, Any] | None:
    """The `__dict__` whose items are stored as `value`'s attributes, if there is one."""
    return layout_of(type(value)).namespace(value) if kind.tag in _WITH_ATTRIBUTES else None


def _stored_namespace(value: object) -> dict[str, Any]:
    kind = BY_TYPE.get(type(value)) or UNLESS_REGISTERED.get(type(value)) or kind_of_instance(value)
    if kind is None or (namespace := namespace_of(value, kind)) is None:
        raise CannotResolve(f"{type(value).__qualname__} no longer keeps attributes in a __dict__")
    return namespace


def _is_named_tuple(cls: object) -> bool:
    return isinstance(cls, type) and issubclass(cls, tuple) and hasattr(cls, "_fields")


def _beside_fields(cls: object) -> tuple[str, ...]:
    """The attributes that one of the library's named tuples has gained. They are kept if set."""
    return getattr(cls, "_stored_attributes", ())


def _is_data_class(cls: type) -> bool:
    if cls in _registered or _is_pydantic(cls):
        return True
    return hasattr(cls, "__dataclass_fields__") or issubclass(cls, BaseException)


@functools.lru_cache(maxsize=512)
def _is_pydantic(cls: type) -> bool:
    return any(issubclass(cls, getattr(sys.modules.get(m), name, ())) for m, name in _PYDANTIC)


def _is_secret(cls: type) -> bool:
    module, name = _SECRET_BASE
    return issubclass(cls, getattr(sys.modules.get(module), name, ()))


class _SecretLayout(Layout):
    def fill(self, value: object, parts: list[Any]) -> None:
        super().fill(value, parts)
        _old_secrets[id(value)] = value


def _split_secret(value: object) -> list[Any]:
    if id(value) not in _old_secrets:
        raise CannotEncode(
            f"a secret ({type(value).__qualname__})",
            "Keep it in a global or in deps, and read it from there when you need it. Or give its "
            "class a dump and a load that encrypt it, with storable().",
        )
    return split_instance(value)


def split_instance(value: object) -> list[Any]:
    return layout_of(type(value)).split(value)


def fill_instance(value: object, parts: list[Any]) -> None:
    _layout_to_fill(type(value)).fill(value, parts)


def _layout_to_fill(cls: type) -> Layout:
    return _SecretLayout(cls) if _is_secret(cls) else layout_of(cls)


def stored_layout(cls: Any) -> Layout:
    """The layout of what the stored data says is the class of an `INSTANCE`."""
    known = cls is types.SimpleNamespace or (isinstance(cls, type) and _is_data_class(cls))
    if not (known and layout_of(cls).allocator):
        raise CannotResolve(
            f"{cls!r} is not a class whose instances are stored by their attributes"
        )
    return _layout_to_fill(cls)


def _blank(cls: Any) -> Any:
    return stored_layout(cls).allocator(cls)


def _split_member(member: Any) -> list[Any]:
    cls = type(member)
    if is_combination(member) and not is_digesting():
        return [cls, spell(member)]
    if cls.__members__.get(member._name_) is member:
        return [cls, member._name_]
    if isinstance(member, enum.Flag):
        return [cls, member._value_]
    raise CannotEncode(f"a {cls.__qualname__} that is not one of its members")


def _split_named_tuple(value: Any) -> list[Any]:
    state = dict(zip(value._fields, value, strict=True)) | getattr(value, "__dict__", {})
    return [type(value), *pairs(state)]


def _named_tuple(cls: Any, *parts: Any) -> Any:
    if not _is_named_tuple(cls):
        raise CannotResolve(f"{cls!r} is not a named tuple")
    stored, renames = unpair(parts), renames_of(cls)
    beside = {name: stored.pop(name) for name in _beside_fields(cls) if name in stored}
    stored = {new: item for old, item in stored.items() if (new := renames.get(old, old))}
    if lost := stored.keys() - cls._fields:
        raise CannotResolve(lost_fields(cls, lost, set(cls._fields) - stored.keys()))
    state = cls._field_defaults | stored
    if new_fields := [name for name in cls._fields if name not in state]:
        raise CannotResolve(f"{cls!r} has a new field {new_fields[0]!r}: give it a default")
    value = tuple.__new__(cls, [state[name] for name in cls._fields])
    if beside:
        vars(value).update(beside)
    return value


def _dump(value: object) -> list[Any]:
    functions = _registered[type(value)]
    assert functions is not None
    try:
        return [type(value), functions[0](value)]
    except Exception as error:
        raise CannotEncode(f"a {type(value).__qualname__} whose dump raised {error!r}") from error


def _load(cls: Any, data: object) -> Any:
    functions = _registered.get(cls)
    if functions is None:
        raise CannotResolve(f"{cls!r} is not registered with storable(dump=..., load=...)")
    try:
        return functions[1](data)
    except Exception as error:
        raise CannotResolve(f"the load function of {cls.__qualname__} raised {error!r}") from error


INSTANCE = define(Kind("instance", split_instance, _blank, fill_instance, head=1))
# A secret goes by its name, if it has one. Otherwise it is refused.
_SECRET = dataclasses.replace(INSTANCE, split=_split_secret, last_resort=True)
# The `__dict__` of an object that is stored too. Its one part is that object.
NAMESPACE = define(Kind("vars", list, _stored_namespace, frozen=False))
CUSTOM = define(Kind("custom", _dump, _load, late=True, frozen=False))
_ENUM = define(Kind("enum", _split_member, member_named))
_NAMED_TUPLE = define(Kind("namedtuple", _split_named_tuple, _named_tuple))
