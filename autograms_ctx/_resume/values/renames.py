"""Tells a field that a deploy has added from one that it may have renamed.

A new field takes its default. But if the class has also lost a field, the two may be one, and the
default would replace what the user said. So the instance loads only once the program has said what
became of the lost field, with `storable(renamed=...)`.
"""

import dis
import functools
import inspect
import types
from collections.abc import Collection, Mapping
from typing import Any

from ..._arguments import describe
from ..errors import CannotResolve
from .class_fields import EXTRA, PRIVATE, SET_FIELDS, dataclass_fields

_renamed: dict[type, dict[str, str | None]] = {}


def note_renames(cls: type, renamed: object) -> None:
    if not isinstance(renamed, Mapping) or not all(
        isinstance(old, str) and isinstance(new, str | None) for old, new in renamed.items()
    ):
        raise TypeError(f'renamed must be a dict like {{"old": "new"}}, not {describe(renamed)}.')
    fields = fields_of(cls)
    for old, new in renamed.items():
        if old in fields:
            raise ValueError(
                f"{cls.__qualname__} still has the field {old!r}, so it is not renamed."
            )
        if new is not None and new not in fields:
            raise ValueError(
                f"{cls.__qualname__} has no field {new!r} to take the place of {old!r}."
            )
    _renamed[cls] = dict(renamed)


def renames_of(cls: type) -> dict[str, str | None]:
    """The new name of each old field, or None for one that is no longer used."""
    found = {k: v for base in reversed(cls.__mro__) for k, v in _renamed.get(base, {}).items()}
    return {old: new for old, new in found.items() if old not in fields_of(cls)}


@functools.lru_cache(maxsize=512)
def declared_fields(cls: Any) -> frozenset[str] | None:
    """Those of a dataclass, a named tuple or a pydantic model. None for any other class."""
    if hasattr(cls, "__dataclass_fields__"):
        return frozenset(dataclass_fields(cls))
    if issubclass(cls, tuple):
        return frozenset(getattr(cls, "_fields", ()))
    if hasattr(cls, "__private_attributes__"):
        return frozenset({*cls.model_fields, *cls.__private_attributes__})
    return None


@functools.lru_cache(maxsize=512)
def fields_of(cls: type) -> frozenset[str]:
    """A class that declares none has as fields its slots, its data and what its methods set."""
    if (declared := declared_fields(cls)) is not None:
        return declared
    names = set[str]()
    for base in cls.__mro__:
        for name, member in vars(base).items() if base.__module__ != "builtins" else ():
            member = member.fset if type(member) is property else member
            if type(member) is types.FunctionType:
                code = getattr(inspect.unwrap(member), "__code__", member.__code__)
                names |= {x.argval for x in dis.get_instructions(code) if x.opname == "STORE_ATTR"}
            elif type(member) is types.MemberDescriptorType or not (
                hasattr(type(member), "__get__") or callable(member)
            ):
                names.add(name)
    return frozenset(name for name in names if not name.endswith("__"))


def names_in(state: Mapping[str, Any]) -> set[str]:
    """The attributes that are the instance's own data, with a model's private ones."""
    return {name for name in (*state, *(state.get(PRIVATE) or ())) if not name.endswith("__")}


def follow_renames(cls: Any, state: dict[str, Any], old_fields: Collection[str]) -> None:
    """Move the values in `state` to today's fields. It was stored when they were `old_fields`."""
    fields, stored = fields_of(cls), names_in(state)
    lost, new = stored.intersection(old_fields) - fields, fields - stored - set(old_fields)
    if not (lost or new):
        return
    renames = renames_of(cls)
    for name in new & set(state.get(EXTRA) or ()):  # A model now declares what was an extra.
        state[name] = state[EXTRA].pop(name)
    for old in lost & renames.keys():
        if (heir := renames[old]) and heir in new and heir not in state:
            _move(cls, state, old, heir)
        elif not cls.__dictoffset__:
            del state[old]
    lost, new = lost - renames.keys(), new - names_in(state)
    if lost and new:
        raise CannotResolve(lost_fields(cls, lost, new))


def _move(cls: Any, state: dict[str, Any], old: str, new: str) -> None:
    value = (state if old in state else state[PRIVATE]).pop(old)
    if new in getattr(cls, "__private_attributes__", ()):
        state[PRIVATE] = {**(state.get(PRIVATE) or {}), new: value}
    else:
        state[new] = value
    if old in state.get(SET_FIELDS, ()):
        state[SET_FIELDS] = state[SET_FIELDS] - {old} | {new}


def lost_fields(cls: type, lost: Collection[str], new: Collection[str]) -> str:
    """The cause, with the line that mends it wherever the instance is stored."""
    gone, gained = (", ".join(map(repr, sorted(names))) for names in (lost, new))
    heir = gained if len(lost) == len(new) == 1 else "FILL_IN" if new else "None"
    renames = [f"{old!r}: {name!r}" for old, name in _renamed.get(cls, {}).items()]
    renames += [f"{old!r}: {heir}" for old in sorted(lost)]
    return (
        f"the fields of {cls.__qualname__} have changed: it has lost {gone}"
        f"{f', and has the new field {gained}' * bool(new)}. Put "
        f"@storable(renamed={{{', '.join(renames)}}}) on the class, with the new name of each lost "
        "field, or None if it has none"
    )
