"""Members of enums, which are stored by name, since a deploy may number them anew.

A combination of flags is stored as the name of each, as in "READ|WRITE". That holds even if it has
a name of its own, such as ALL, which a deploy may widen. Bits with no name come last, as a number.
"""

import enum
import functools
import operator
from typing import Any

from ..errors import CannotResolve


def is_combination(member: Any) -> bool:
    is_flag = isinstance(member, enum.Flag) and isinstance(member._value_, int)
    is_named = type(member).__members__.get(member._name_) is member
    return is_flag and member._value_ > 0 and (member._value_.bit_count() > 1 or not is_named)


def spell(flags: Any) -> str:
    names, left = [], flags._value_
    for name, bits in sorted(_bits(type(flags)).items(), key=lambda pair: pair[1].bit_count()):
        if bits & left and not bits & ~flags._value_:
            names.append(name)
            left &= ~bits
    return "|".join([*names, str(left)] if left else names)


def _bits(cls: Any) -> dict[str, int]:
    values = {name: member._value_ for name, member in cls.__members__.items()}
    return {name: bits for name, bits in values.items() if isinstance(bits, int) and bits > 0}


def member_named(cls: Any, key: str | int) -> Any:
    """`key` is a number for no flags at all, and for any combination that format 2 has stored."""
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
