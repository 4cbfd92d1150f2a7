"""Instances of users' classes: enums, named tuples, dataclasses, exceptions, registered classes.

They are put together attribute by attribute, so no constructor or validator runs a second time.
"""

import dataclasses
import enum
import functools
import sys
import types
from collections.abc import Callable
from typing import Any, TypeVar, overload

from ..._arguments import describe
from ..errors import CannotEncode, CannotResolve
from .class_fields import added_fields, unset_fields
from .kinds import BY_TYPE, UNLESS_REGISTERED, Kind, define, exactly, pairs, unpair

T = TypeVar("T")

_registered: dict[type, tuple[Callable[[Any], Any], Callable[[Any], Any]] | None] = {}
_PYDANTIC = (
    ("pydantic.main", "BaseModel"),
    ("pydantic.types", "_SecretBase"),
    ("pydantic.networks", "_BaseUrl"),
    ("pydantic.networks", "_BaseMultiHostUrl"),
    ("pydantic.networks", "NameEmail"),
    ("pydantic.color", "Color"),
    ("pydantic.color", "RGBA"),
)
_CHAIN = ("args", "__cause__", "__context__", "__suppress_context__")
_UNSET = ".unset"  # Among the attributes: the names of the fields that had no value, if any.
_WITH_ATTRIBUTES = ("instance", "counter", "ordereddict")
_get = object.__getattribute__  # Unlike `getattr`, it runs no hook of the object's class.


@overload
def storable(
    cls: type[T], *, dump: Callable[[T], Any] | None = None, load: Callable[[Any], T] | None = None
) -> type[T]: ...
@overload
def storable(
    *, dump: Callable[[Any], Any] | None = None, load: Callable[[Any], Any] | None = None
) -> Callable[[type[T]], type[T]]: ...
def storable(
    cls: Any = None,
    *,
    dump: Callable[[Any], Any] | None = None,
    load: Callable[[Any], Any] | None = None,
) -> Any:
    """Let instances of `cls` be kept across a pause and in `user_globals`. Also a class decorator.

    By default an instance's attributes are stored, and `__init__` does not run again. With `dump`
    and `load`, `dump(instance)` is stored instead and `load(that)` gives the instance back.
    Subclasses are not covered: register each.
    """
    if (dump is not None or load is not None) and not (callable(dump) and callable(load)):
        raise TypeError("storable() takes both dump and load, as functions, or neither.")
    if cls is None:
        return lambda cls: storable(cls, dump=dump, load=load)
    if not isinstance(cls, type):
        raise TypeError(f"storable() takes a class, not {describe(cls)}.")
    if dump is None and _allocator(cls) is None:
        raise TypeError(
            f"{cls.__qualname__} keeps state outside its attributes. Give storable() dump and load."
        )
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
    if _is_data_class(cls) and _allocator(cls):
        return INSTANCE
    return None


def is_frozen_instance(value: Any) -> bool:
    """Whether it cannot change, and a copy of it would be equal to it."""
    if not any("__eq__" in vars(base) for base in type(value).__mro__[:-1]):
        return False
    if dataclasses.is_dataclass(value):
        return bool(value.__dataclass_params__.frozen)  # type: ignore[union-attr]
    return bool(getattr(type(value), "model_config", {}).get("frozen"))


def attributes(value: object) -> dict[str, Any]:
    """What an object holds in its `__dict__` and its slots, read without running its own code."""
    found: dict[str, Any]
    try:
        found = dict(_get(value, "__dict__"))
    except AttributeError:
        found = {}
    for name, slot in _slots(type(value)):
        try:
            item = slot.__get__(value)
        except AttributeError:
            continue
        # An exception's unset member reads as None, but prints differently once set to None.
        if item is not None or slot.__objclass__.__module__ != "builtins":
            found[name] = item
    return found


def namespace_of(value: object, kind: Kind) -> dict[str, Any] | None:
    """The `__dict__` whose items are stored as `value`'s attributes, if there is one."""
    if kind.tag in _WITH_ATTRIBUTES and type(value).__dictoffset__:
        return _get(value, "__dict__")  # type: ignore[no-any-return]
    return None


def _stored_namespace(value: object) -> dict[str, Any]:
    kind = BY_TYPE.get(type(value)) or UNLESS_REGISTERED.get(type(value)) or kind_of_instance(value)
    if kind is None or (namespace := namespace_of(value, kind)) is None:
        raise CannotResolve(f"{type(value).__qualname__} no longer keeps attributes in a __dict__")
    return namespace


def _find_slots(cls: type) -> tuple[tuple[str, types.MemberDescriptorType], ...]:
    slots = {
        name: slot
        for base in reversed(cls.__mro__)
        for name, slot in vars(base).items()
        if type(slot) is types.MemberDescriptorType and name not in ("__weakref__", "__dict__")
    }
    return tuple(slots.items())


_slots: Callable[[type], Any] = functools.lru_cache(maxsize=512)(_find_slots)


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


def _find_allocator(cls: type) -> Callable[[type], Any] | None:
    """The built-in `__new__` that makes a blank `cls`, if attributes are all that it holds."""
    for base in cls.__mro__:
        new = vars(base).get("__new__")
        if isinstance(new, types.BuiltinFunctionType):
            plain = issubclass(base, BaseException) and not issubclass(cls, BaseExceptionGroup)
            plain = plain and base.__module__ == "builtins"
            return new if plain or base in (object, types.SimpleNamespace) else None
    return None


_allocator: Callable[[type], Any] = functools.lru_cache(maxsize=512)(_find_allocator)


def split_instance(value: object) -> list[Any]:
    state = attributes(value)
    state.pop("__orig_class__", None)  # What `Box[int](...)` leaves for type checkers.
    if isinstance(value, BaseException):
        state.pop("__suppress_context__", None)  # It must be set after `__cause__`, which sets it.
        state.update((name, getattr(BaseException, name).__get__(value)) for name in _CHAIN)
    if unset := unset_fields(type(value), state):
        state[_UNSET] = " ".join(unset)
    return [type(value), *pairs(state)]


def _blank(cls: Any) -> Any:
    known = cls is types.SimpleNamespace or (isinstance(cls, type) and _is_data_class(cls))
    new = _allocator(cls) if known else None
    if new is None:
        raise CannotResolve(
            f"{cls!r} is not a class whose instances are stored by their attributes"
        )
    return new(cls)


def fill_instance(value: Any, parts: list[Any]) -> None:
    cls, state = type(value), unpair(parts)
    unset = exactly(state.pop(_UNSET), str).split() if _UNSET in state else ()
    if unset_fields(cls, state):
        state.update(added_fields(cls, state, unset))
    if issubclass(cls, BaseException):
        for name in _CHAIN:
            if name in state:
                getattr(BaseException, name).__set__(value, state.pop(name))
    for name, slot in _slots(cls):
        if name in state:
            slot.__set__(value, state.pop(name))
    if state and not cls.__dictoffset__:
        raise CannotResolve(f"{cls.__qualname__} no longer has the field {next(iter(state))!r}")
    if state:
        _get(value, "__dict__").update(state)


def _split_member(member: Any) -> list[Any]:
    cls = type(member)
    if cls.__members__.get(member._name_) is member:
        return [cls, member._name_]
    if isinstance(member, enum.Flag):
        return [cls, member._value_]
    raise CannotEncode(f"a {cls.__qualname__} that is not one of its members")


def _member(cls: Any, key: str | int) -> Any:
    if isinstance(cls, enum.EnumType):
        if isinstance(key, int) and issubclass(cls, enum.Flag):
            return cls(key)
        if isinstance(key, str) and key in cls.__members__:
            return cls.__members__[key]
    raise CannotResolve(f"{cls!r} has no member {key!r}")


def _split_named_tuple(value: Any) -> list[Any]:
    state = dict(zip(value._fields, value, strict=True)) | getattr(value, "__dict__", {})
    return [type(value), *pairs(state)]


def _named_tuple(cls: Any, *parts: Any) -> Any:
    if not _is_named_tuple(cls):
        raise CannotResolve(f"{cls!r} is not a named tuple")
    state = cls._field_defaults | unpair(parts)
    beside = {name: state.pop(name) for name in _beside_fields(cls) if name in state}
    if state.keys() != set(cls._fields):
        raise CannotResolve(f"the fields of {cls!r} have changed from {', '.join(parts[::2])}")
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
# The `__dict__` of an object that is stored too. Its one part is that object.
NAMESPACE = define(Kind("vars", list, _stored_namespace, frozen=False))
CUSTOM = define(Kind("custom", _dump, _load, late=True, frozen=False))
_ENUM = define(Kind("enum", _split_member, _member))
_NAMED_TUPLE = define(Kind("namedtuple", _split_named_tuple, _named_tuple))
