"""The generators by which Python loops over an enum or a flag, and pydantic over a model.

No generator can be stored. But what these have left to give can be read off their frames, so they
are stored as a cursor over that. If a frame is not as expected, the generator is refused.
"""

import enum
import inspect
import sys
from collections.abc import Callable
from dataclasses import replace
from types import CodeType
from typing import Any

from .iterators import not_understood
from .kinds import BY_TAG, Kind

_Reader = Callable[[Any, Any], list[Any]]  # From a generator and its locals to the items left.


def kind_of_generator(generator: Any) -> Kind | None:
    return _CURSOR if _reader(generator.gi_code) else None


def _reader(code: CodeType) -> _Reader | None:
    model = getattr(sys.modules.get("pydantic.main"), "BaseModel", None)
    if any(code is constant for constant in enum.EnumType.__iter__.__code__.co_consts):
        return lambda generator, scope: _members_left(generator, scope, 1)
    if any(code is constant for constant in enum.EnumType.__reversed__.__code__.co_consts):
        return lambda generator, scope: _members_left(generator, scope, -1)
    if code is enum.Flag.__iter__.__code__:
        return _flags_left
    return _fields_left if model and code is model.__iter__.__code__ else None


def _is_new(generator: Any) -> bool:
    return inspect.getgeneratorstate(generator) == inspect.GEN_CREATED


def _left_in_list(iterator: Any) -> list[Any]:
    if type(iterator).__name__ != "list_iterator":  # From 3.15, `yield from` hides its place.
        raise ValueError("not an iterator over a list")
    _, (items,), index = iterator.__reduce__()
    return list(items[index:])


def _members_left(generator: Any, scope: Any, step: int) -> list[Any]:
    names = scope["cls"]._member_names_[::step]
    done = 0 if _is_new(generator) else names.index(scope["name"]) + 1
    return [scope["cls"].__members__[name] for name in names[done:]]


def _flags_left(generator: Any, scope: Any) -> list[Any]:
    flags, inner = list(enum.Flag.__iter__(scope["self"])), generator.gi_yieldfrom
    if _is_new(generator):
        return flags
    if inner.gi_yieldfrom is not None:  # They are not defined in order of value, so were sorted.
        return _left_in_list(inner.gi_yieldfrom)
    return flags[[flag._value_ for flag in flags].index(inner.gi_frame.f_locals["val"]) + 1 :]


def _fields_left(generator: Any, scope: Any) -> list[Any]:
    if _is_new(generator) or scope["self"].__pydantic_extra__ is not None:
        raise ValueError("it has yet to read the model, which may change")
    return _left_in_list(generator.gi_yieldfrom)


def _split(generator: Any) -> list[Any]:
    read, frame = _reader(generator.gi_code), generator.gi_frame
    assert read is not None
    try:
        return [() if frame is None else tuple(read(generator, frame.f_locals)), False, 0]
    except (AttributeError, KeyError, ValueError):
        raise not_understood(generator) from None


_CURSOR = replace(BY_TAG["sequence-cursor"], split=_split, last_resort=True)
