"""Kinds for users' classes: dataclasses, models, exceptions, enums, named tuples, and `storable`.

An instance is restored attribute by attribute, so no constructor or validator runs a second time.
`fields.py` reads and sets the attributes.
"""

import dataclasses
import enum
import functools
import operator
import sys
import types
import weakref
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, overload

from .._arguments import describe
from .._errors import CannotEncode, CannotResolve
from .._public import is_ours
from .fields import Layout, allocator_of, describe_lost_fields, layout_of, note_renames, renames_of
from .kinds import BY_TYPE, FALLBACK_BY_TYPE, Kind, define, is_digesting, pairs, unpair

T = TypeVar("T")

# The classes that were given to `storable`, each with its `dump` and `load` if it has them.
_registered: dict[type, tuple[Callable[[Any], Any], Callable[[Any], Any]] | None] = {}
# By id, the secrets that were loaded from format 2, which stored them in clear. These may be stored
# again, because otherwise their conversation could never get past its next pause.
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
    """Whether the program has called `storable` on `cls`."""
    return cls in _registered


# Instances that are stored as their attributes


def kind_of_instance(value: object) -> Kind | None:
    """Return the kind for an instance of a user's class, or None if the class is not storable."""
    cls: Any = type(value)
    if _registered.get(cls):
        return CUSTOM
    if isinstance(value, enum.Enum):
        return _ENUM
    if _is_named_tuple(cls) and not getattr(value, "__dict__", {}):
        return _NAMED_TUPLE
    if _is_stored_by_attributes(cls) and layout_of(cls).allocator:
        return _SECRET if _is_secret(cls) and not is_digesting() else INSTANCE
    return None


def is_frozen_instance(value: Any) -> bool:
    """Whether `value` is a frozen dataclass or model that compares by its contents."""
    if not any("__eq__" in vars(base) for base in type(value).__mro__[:-1]):
        return False
    if dataclasses.is_dataclass(value):
        return bool(value.__dataclass_params__.frozen)  # type: ignore[union-attr]
    return bool(getattr(type(value), "model_config", {}).get("frozen"))


def namespace_of(value: object, kind: Kind) -> dict[str, Any] | None:
    """Return the `__dict__` whose items are stored as `value`'s attributes, if there is one."""
    return layout_of(type(value)).namespace(value) if kind.tag in _WITH_ATTRIBUTES else None


def _stored_namespace(value: object) -> dict[str, Any]:
    kind = BY_TYPE.get(type(value)) or FALLBACK_BY_TYPE.get(type(value)) or kind_of_instance(value)
    if kind is None or (namespace := namespace_of(value, kind)) is None:
        raise CannotResolve(f"{type(value).__qualname__} no longer keeps attributes in a __dict__")
    return namespace


def _is_named_tuple(cls: object) -> bool:
    return isinstance(cls, type) and issubclass(cls, tuple) and hasattr(cls, "_fields")


def _is_stored_by_attributes(cls: type) -> bool:
    if cls in _registered or _is_pydantic(cls):
        return True
    return hasattr(cls, "__dataclass_fields__") or issubclass(cls, BaseException)


@functools.lru_cache(maxsize=512)
def _is_pydantic(cls: type) -> bool:
    return any(issubclass(cls, getattr(sys.modules.get(m), name, ())) for m, name in _PYDANTIC)


@functools.lru_cache(maxsize=512)
def _is_secret(cls: type) -> bool:
    module, name = _SECRET_BASE
    return issubclass(cls, getattr(sys.modules.get(module), name, ()))


class _SecretLayout(Layout):
    """Fills a secret that format 2 stored, and notes it in `_old_secrets`."""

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


def _checked_layout(cls: Any) -> Layout:
    """Return the layout of a class that stored data names, if such instances may be made.

    Stored data is not trusted to name any class: it must be one that would be stored this way
    today.
    """
    known = cls is types.SimpleNamespace or (
        isinstance(cls, type) and _is_stored_by_attributes(cls)
    )
    if not (known and layout_of(cls).allocator):
        raise CannotResolve(
            f"{cls!r} is not a class whose instances are stored by their attributes"
        )
    return _layout_to_fill(cls)


def _blank(cls: Any) -> Any:
    return _checked_layout(cls).allocator(cls)


# Enums and flags
#
# A member is stored by its name, since a deploy may renumber the members. A combination of flags is
# stored as the name of each, as in "READ|WRITE". That holds even if the combination has a name of
# its own, such as ALL, because a deploy may widen ALL. Bits with no name come last, as a number.


def _split_member(member: Any) -> list[Any]:
    cls = type(member)
    if _is_combination(member) and not is_digesting():
        return [cls, _spell_flags(member)]
    if cls.__members__.get(member._name_) is member:
        return [cls, member._name_]
    if isinstance(member, enum.Flag):
        return [cls, member._value_]
    raise CannotEncode(f"a {cls.__qualname__} that is not one of its members")


def _is_combination(member: Any) -> bool:
    """Whether `member` is a flag with several bits, or with a bit that has no name."""
    is_flag = isinstance(member, enum.Flag) and isinstance(member._value_, int)
    is_named = type(member).__members__.get(member._name_) is member
    return is_flag and member._value_ > 0 and (member._value_.bit_count() > 1 or not is_named)


def _spell_flags(flags: Any) -> str:
    """Return a combination of flags as text, such as "READ|WRITE" or "READ|8"."""
    names, left = [], flags._value_
    for name, bits in sorted(_bits(type(flags)).items(), key=lambda pair: pair[1].bit_count()):
        if bits & left and not bits & ~flags._value_:
            names.append(name)
            left &= ~bits
    return "|".join([*names, str(left)] if left else names)


def _bits(cls: Any) -> dict[str, int]:
    values = {name: member._value_ for name, member in cls.__members__.items()}
    return {name: bits for name, bits in values.items() if isinstance(bits, int) and bits > 0}


def _member_named(cls: Any, key: str | int) -> Any:
    """Return the member or the combination of flags that was stored as `key`.

    `key` is a number for the empty flag, and for any combination that format 2 stored.
    """
    if isinstance(cls, enum.EnumType) and key in cls.__members__:
        return cls.__members__[str(key)]
    if not (isinstance(cls, enum.EnumType) and issubclass(cls, enum.Flag)):
        raise CannotResolve(f"{cls!r} has no member {key!r}")
    parts = [key] if isinstance(key, int) else [_bits_of(cls, name) for name in key.split("|")]
    bits = functools.reduce(operator.or_, parts)
    try:
        flags = cls(bits)
    except ValueError:
        flags = None
    if not isinstance(flags, cls) or (bits > 0 and flags._value_ != bits):
        raise CannotResolve(f"{cls!r} has no member {key!r}")
    return flags


def _bits_of(cls: Any, name: str) -> int:
    if name in cls.__members__:
        return int(cls.__members__[name]._value_)
    if not name.isdecimal():
        raise CannotResolve(f"{cls!r} has no member {name!r}")
    if taken := [x for x, bits in _bits(cls).items() if bits & int(name) == bits]:
        raise CannotResolve(f"a stored bit of {cls!r} had no name, and would now mean {taken[0]}")
    return int(name)


# Named tuples


def _split_named_tuple(value: Any) -> list[Any]:
    state = dict(zip(value._fields, value, strict=True))
    return [type(value), *pairs(state)]


def _named_tuple(cls: Any, *parts: Any) -> Any:
    if isinstance(cls, type) and is_ours(cls.__module__) and dataclasses.is_dataclass(cls):
        return cls(**unpair(parts))  # Stored when `Usage` and `ModelResponse` were named tuples.
    if not _is_named_tuple(cls):
        raise CannotResolve(f"{cls!r} is not a named tuple")
    stored, renames = unpair(parts), renames_of(cls)
    stored = {new: item for old, item in stored.items() if (new := renames.get(old, old))}
    if lost := stored.keys() - cls._fields:
        raise CannotResolve(describe_lost_fields(cls, lost, set(cls._fields) - stored.keys()))
    state = cls._field_defaults | stored
    if new_fields := [name for name in cls._fields if name not in state]:
        raise CannotResolve(f"{cls!r} has a new field {new_fields[0]!r}: give it a default")
    return tuple.__new__(cls, [state[name] for name in cls._fields])


# Classes with their own `dump` and `load`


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


INSTANCE = define(Kind("instance", split_instance, _blank, fill_instance, make_args=1))
# A secret is stored by name if a global or deps holds it. Otherwise it is refused.
_SECRET = dataclasses.replace(INSTANCE, split=_split_secret, prefers_name=True)
# The kind of `vars(x)` when `x` is in the same table. Its one part is `x`.
NAMESPACE = define(Kind("vars", list, _stored_namespace, frozen=False))
CUSTOM = define(Kind("custom", _dump, _load, inspects_parts=True, frozen=False))
_ENUM = define(Kind("enum", _split_member, _member_named))
_NAMED_TUPLE = define(Kind("namedtuple", _split_named_tuple, _named_tuple))
