"""Where an object keeps its attributes, and how they are read and set without running its code."""

import functools
import types
from collections.abc import Callable
from typing import Any

from ..errors import CannotResolve
from .class_fields import added_fields, dataclass_fields, unset_fields
from .for_keys import is_digesting
from .kinds import exactly, pairs, unpair
from .renames import declared_fields, fields_of, follow_renames, lost_fields, names_in, renames_of

_CHAIN = ("args", "__cause__", "__context__", "__suppress_context__")
_UNSET = ".unset"  # Among the attributes: the names of the fields that had no value, if any.
_FIELDS = ".fields"  # And the names of all fields, if the attributes and `_UNSET` do not tell them.
_get = object.__getattribute__  # Unlike `getattr`, it runs no hook of the object's class.


class Layout:
    """What is the same for all instances of a class. A big state has thousands of them."""

    def __init__(self, cls: type) -> None:
        self._cls = cls
        self.allocator: Any = allocator_of(cls)
        self._has_dict = bool(cls.__dictoffset__)
        self._is_exception = issubclass(cls, BaseException)
        slots = {
            name: slot
            for base in reversed(cls.__mro__)
            for name, slot in vars(base).items()
            if type(slot) is types.MemberDescriptorType and name not in ("__weakref__", "__dict__")
        }
        self._slots = [
            (name, slot.__get__, slot.__set__, slot.__objclass__.__module__ == "builtins")
            for name, slot in slots.items()
        ]

    @functools.cached_property
    def _fields(self) -> frozenset[str]:
        """What a dataclass's instance usually has. To ask may run code, so only storing does."""
        return frozenset(dataclass_fields(self._cls))

    def namespace(self, value: object) -> dict[str, Any] | None:
        return _get(value, "__dict__") if self._has_dict else None

    def attributes(self, value: object) -> dict[str, Any]:
        found: dict[str, Any]
        try:
            found = dict(_get(value, "__dict__"))
        except AttributeError:
            found = {}
        for name, get, _, is_built_in in self._slots:
            try:
                item = get(value)
            except AttributeError:
                continue
            # An exception's unset member reads as None, but prints differently once set to None.
            if item is not None or not is_built_in:
                found[name] = item
        return found

    def split(self, value: object) -> list[Any]:
        """The class, and then each attribute's name and value."""
        cls, state = type(value), self.attributes(value)
        state.pop("__orig_class__", None)  # What `Box[int](...)` leaves for type checkers.
        if self._is_exception:
            state.pop("__suppress_context__", None)  # It must be set after `__cause__` sets it.
            state.update((name, getattr(BaseException, name).__get__(value)) for name in _CHAIN)
        if state.keys() != self._fields:
            state.update(_notes_on_fields(cls, state))
        return [cls, *pairs(state)]

    def fill(self, value: object, parts: list[Any]) -> None:
        """Set the attributes that `split` gave, and the defaults of any new fields."""
        cls, state = type(value), unpair(parts)
        unset = exactly(state.pop(_UNSET), str).split() if _UNSET in state else ()
        noted = exactly(state.pop(_FIELDS), str).split() if _FIELDS in state else None
        if self._is_exception:
            for name in _CHAIN:
                if name in state:
                    getattr(BaseException, name).__set__(value, state.pop(name))
            unset = [*unset, *_CHAIN]  # A dataclass may call a field `args`.
        if state.keys() != self._fields:
            if noted is not None:
                follow_renames(cls, state, noted)
            elif declared_fields(self._cls) is not None or renames_of(cls):
                follow_renames(cls, state, {*names_in(state), *unset})
            if unset_fields(cls, state):
                state.update(added_fields(cls, state, unset))
        for name, _, put, _ in self._slots:
            if name in state:
                put(value, state.pop(name))
        if state and not self._has_dict:
            raise CannotResolve(lost_fields(cls, state, ()))
        if state:
            _get(value, "__dict__").update(state)


def _notes_on_fields(cls: type, state: dict[str, Any]) -> dict[str, str]:
    """What a later version of the class needs, to tell which of its fields are new or lost."""
    notes, fields, names = {}, fields_of(cls), names_in(state)
    if unset := unset_fields(cls, state):
        notes[_UNSET] = " ".join(unset)
    is_told = names <= fields if declared_fields(cls) is not None else not names & fields
    if not (is_told or is_digesting()):
        notes[_FIELDS] = " ".join(sorted(fields))
    return notes


layout_of: Callable[[type], Layout] = functools.lru_cache(maxsize=512)(Layout)


def attributes(value: object) -> dict[str, Any]:
    """What an object holds in its `__dict__` and its slots."""
    return layout_of(type(value)).attributes(value)


def allocator_of(cls: type) -> Callable[[type], Any] | None:
    """The built-in `__new__` that makes a blank `cls`, if attributes are all that it holds."""
    for base in cls.__mro__:
        new = vars(base).get("__new__")
        if isinstance(new, types.BuiltinFunctionType):
            plain = issubclass(base, BaseException) and not issubclass(cls, BaseExceptionGroup)
            plain = plain and base.__module__ == "builtins"
            return new if plain or base in (object, types.SimpleNamespace) else None
    return None
