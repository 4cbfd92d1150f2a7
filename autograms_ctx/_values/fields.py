"""An instance's attributes: reading and setting them, and fitting them to a class that has changed.

`Layout` reads and sets attributes without running any of the class's code. An instance's *state* is
the dict of its attributes. When the class has changed since the state was stored:

- A new field gets its default. The names of the fields that were merely unset are stored with the
  instance, so that they are not taken for new.
- If the class has also lost a field, the two may be one field that was renamed, and the default
  would replace what the user said. So the instance loads only once the program has said what became
  of the lost field, with `storable(renamed=...)`.
"""

import dataclasses
import dis
import functools
import sys
import types
import weakref
from collections.abc import Callable, Collection, Mapping
from typing import Any

from .._arguments import describe
from .._errors import CannotEncode, CannotResolve
from .._wrappers import without_decorators
from .kinds import Kind, define_fallback, exactly, is_digesting, pairs, unpair

# Declared fields, and those that a deploy has added

_PRIVATE = "__pydantic_private__"
_EXTRA = "__pydantic_extra__"
_SET_FIELDS = "__pydantic_fields_set__"  # An attribute that only a pydantic model has.


@functools.lru_cache(maxsize=512)
def _dataclass_fields(cls: Any) -> dict[str, Any]:
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    return {field.name: field for field in fields}


def _model_fields(cls: Any) -> dict[str, Any]:
    # Before pydantic 2.10, only the slower `model_fields` gives this dict.
    return _dataclass_fields(cls) or getattr(cls, "__pydantic_fields__", None) or cls.model_fields


def _unset_fields(cls: Any, state: dict[str, Any]) -> list[str]:
    """Return the fields of `cls` that have no value in `state`."""
    unset, is_model = [], _SET_FIELDS in state
    for name in _model_fields(cls) if is_model else _dataclass_fields(cls):
        if name not in state:
            unset.append(name)
    if is_model and (private := cls.__private_attributes__):
        unset += [name for name in private if name not in (state.get(_PRIVATE) or ())]
    return unset


def _defaults_of_new_fields(
    cls: Any, state: dict[str, Any], unset: Collection[str]
) -> dict[str, Any]:
    """Return the defaults of the fields that the class has gained since `state` was stored."""
    added, is_model = {}, _SET_FIELDS in state
    for name, field in (_model_fields(cls) if is_model else _dataclass_fields(cls)).items():
        if name in state or name in unset or _is_computed(cls, name):
            continue
        info = getattr(cls, "__pydantic_fields__", {}).get(name, field)
        if not isinstance(info, dataclasses.Field):
            if not info.is_required():
                added[name] = info.get_default(call_default_factory=True, validated_data=state)
        elif info.default_factory is not dataclasses.MISSING:
            added[name] = info.default_factory()
        elif info.default is not dataclasses.MISSING:
            added[name] = info.default
        if name not in added and field.init is not False:
            raise CannotResolve(f"{cls!r} has a new field {name!r}: give it a default")
    for name, info in cls.__private_attributes__.items() if is_model else ():
        if name not in unset:
            stored = state.get(_PRIVATE)
            private = added.setdefault(_PRIVATE, {} if stored is None else stored)
            no_default = type(info.default).__name__ == "PydanticUndefinedType"
            if name not in private and (info.default_factory or not no_default):
                private[name] = info.default_factory() if no_default else info.get_default()
    return added


def _is_computed(cls: type, name: str) -> bool:
    """Whether a property or another descriptor stands for the field, and keeps its value."""
    found = next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), None)
    return hasattr(type(found), "__set__") and type(found) is not types.MemberDescriptorType


# Fields that a deploy has renamed or removed

_renamed: dict[type, dict[str, str | None]] = {}


def note_renames(cls: type, renamed: object) -> None:
    """Validate and record the `renamed` argument of `storable`."""
    if not isinstance(renamed, Mapping) or not all(
        isinstance(old, str) and isinstance(new, str | None) for old, new in renamed.items()
    ):
        raise TypeError(f'renamed must be a dict like {{"old": "new"}}, not {describe(renamed)}.')
    fields = _fields_of(cls)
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
    """Return the new name of each old field, or None for a field that is no longer used."""
    found = {k: v for base in reversed(cls.__mro__) for k, v in _renamed.get(base, {}).items()}
    return {old: new for old, new in found.items() if old not in _fields_of(cls)}


@functools.lru_cache(maxsize=512)
def _declared_fields(cls: Any) -> frozenset[str] | None:
    """Return the fields of a dataclass, named tuple or pydantic model. None for other classes."""
    if hasattr(cls, "__dataclass_fields__"):
        return frozenset(_dataclass_fields(cls))
    if issubclass(cls, tuple):
        return frozenset(getattr(cls, "_fields", ()))
    if hasattr(cls, "__private_attributes__"):
        return frozenset({*cls.model_fields, *cls.__private_attributes__})
    return None


@functools.lru_cache(maxsize=512)
def _fields_of(cls: type) -> frozenset[str]:
    """Return the names of the fields of any class.

    If the class declares none, they are its slots, its class attributes that are data, and the
    attributes that its methods assign to.
    """
    if (declared := _declared_fields(cls)) is not None:
        return declared
    names = set[str]()
    for base in cls.__mro__:
        for name, member in vars(base).items() if base.__module__ != "builtins" else ():
            member = member.fset if type(member) is property else member
            if type(member) is types.FunctionType:
                code = getattr(without_decorators(member), "__code__", member.__code__)
                names |= {x.argval for x in dis.get_instructions(code) if x.opname == "STORE_ATTR"}
            elif type(member) is types.MemberDescriptorType or not (
                hasattr(type(member), "__get__") or callable(member)
            ):
                names.add(name)
    return frozenset(name for name in names if not name.endswith("__"))


def _data_names(state: Mapping[str, Any]) -> set[str]:
    """Return the names in `state` that are not dunders, and a model's private attributes."""
    return {name for name in (*state, *(state.get(_PRIVATE) or ())) if not name.endswith("__")}


def _apply_renames(cls: Any, state: dict[str, Any], old_fields: Collection[str]) -> None:
    """Move the values in `state` to today's fields. The class had `old_fields` at the time."""
    fields, stored = _fields_of(cls), _data_names(state)
    lost, new = stored.intersection(old_fields) - fields, fields - stored - set(old_fields)
    if not (lost or new):
        return
    renames = renames_of(cls)
    for name in new & set(state.get(_EXTRA) or ()):  # A model now declares what was an extra.
        state[name] = state[_EXTRA].pop(name)
    for old in lost & renames.keys():
        if (successor := renames[old]) and successor in new and successor not in state:
            _move(cls, state, old, successor)
        elif not cls.__dictoffset__:
            del state[old]
    lost, new = lost - renames.keys(), new - _data_names(state)
    if lost and new:
        raise CannotResolve(describe_lost_fields(cls, lost, new))


def _move(cls: Any, state: dict[str, Any], old: str, new: str) -> None:
    value = (state if old in state else state[_PRIVATE]).pop(old)
    if new in getattr(cls, "__private_attributes__", ()):
        state[_PRIVATE] = {**(state.get(_PRIVATE) or {}), new: value}
    else:
        state[new] = value
    if old in state.get(_SET_FIELDS, ()):
        state[_SET_FIELDS] = state[_SET_FIELDS] - {old} | {new}


def describe_lost_fields(cls: type, lost: Collection[str], new: Collection[str]) -> str:
    """Return an error's cause, with the `@storable(renamed=...)` line that would mend it."""
    gone, gained = (", ".join(map(repr, sorted(names))) for names in (lost, new))
    successor = gained if len(lost) == len(new) == 1 else "FILL_IN" if new else "None"
    renames = [f"{old!r}: {name!r}" for old, name in _renamed.get(cls, {}).items()]
    renames += [f"{old!r}: {successor}" for old in sorted(lost)]
    return (
        f"the fields of {cls.__qualname__} have changed: it has lost {gone}"
        f"{f', and has the new field {gained}' * bool(new)}. Put "
        f"@storable(renamed={{{', '.join(renames)}}}) on the class, with the new name of each lost "
        "field, or None if it has none"
    )


# Reading and setting attributes

_EXCEPTION_STATE = ("args", "__cause__", "__context__", "__suppress_context__")
# Two notes may be stored among an instance's attributes, each as names with spaces between them.
_UNSET = ".unset"  # The fields that had no value.
_FIELDS = ".fields"  # All the fields of the class, where the attributes do not show them.
_get = object.__getattribute__  # Unlike `getattr`, it runs no hook of the object's class.


class Layout:
    """Where the instances of a class keep their attributes: in a `__dict__`, in slots, or both."""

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
        """The fields, if this is a dataclass.

        Asking may run a metaclass's code, so it waits until an instance is really stored or
        restored.
        """
        return frozenset(_dataclass_fields(self._cls))

    def namespace(self, value: object) -> dict[str, Any] | None:
        """Return the instance's own `__dict__`, if it has one."""
        return _get(value, "__dict__") if self._has_dict else None

    def attributes(self, value: object) -> dict[str, Any]:
        """Return a new dict of what the instance holds in its `__dict__` and its slots."""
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
        """Return the class, and then each attribute's name and value."""
        cls, state = type(value), self.attributes(value)
        state.pop("__orig_class__", None)  # What `Box[int](...)` leaves for type checkers.
        if self._is_exception:
            state.pop("__suppress_context__", None)  # Moved after `__cause__`, which sets it.
            state.update(
                (name, getattr(BaseException, name).__get__(value)) for name in _EXCEPTION_STATE
            )
        if state.keys() != self._fields:
            state.update(_notes_on_fields(cls, state))
        return [cls, *pairs(state)]

    def fill(self, value: object, parts: list[Any]) -> None:
        """Set the attributes that `split` gave, and the defaults of any new fields."""
        cls, state = type(value), unpair(parts)
        unset = exactly(state.pop(_UNSET), str).split() if _UNSET in state else ()
        noted = exactly(state.pop(_FIELDS), str).split() if _FIELDS in state else None
        if self._is_exception:
            for name in _EXCEPTION_STATE:
                if name in state:
                    getattr(BaseException, name).__set__(value, state.pop(name))
            unset = [*unset, *_EXCEPTION_STATE]  # A dataclass may call a field `args`.
        if state.keys() != self._fields:
            if noted is not None:
                _apply_renames(cls, state, noted)
            elif _declared_fields(self._cls) is not None or renames_of(cls):
                _apply_renames(cls, state, {*_data_names(state), *unset})
            if _unset_fields(cls, state):
                state.update(_defaults_of_new_fields(cls, state, unset))
        for name, _, put, _ in self._slots:
            if name in state:
                put(value, state.pop(name))
        if state and not self._has_dict:
            raise CannotResolve(describe_lost_fields(cls, state, ()))
        if state:
            _get(value, "__dict__").update(state)


def _notes_on_fields(cls: type, state: dict[str, Any]) -> dict[str, str]:
    """Return the notes by which a later version of the class can tell new fields from lost ones."""
    notes, fields, names = {}, _fields_of(cls), _data_names(state)
    if unset := _unset_fields(cls, state):
        notes[_UNSET] = " ".join(unset)
    is_evident = names <= fields if _declared_fields(cls) is not None else not names & fields
    if not (is_evident or is_digesting()):
        notes[_FIELDS] = " ".join(sorted(fields))
    return notes


layout_of: Callable[[type], Layout] = functools.lru_cache(maxsize=512)(Layout)


def attributes(value: object) -> dict[str, Any]:
    """Return what an object holds in its `__dict__` and its slots. None of its code runs."""
    return layout_of(type(value)).attributes(value)


def allocator_of(cls: type) -> Callable[[type], Any] | None:
    """Return the built-in `__new__` that makes a blank instance of `cls`.

    Returns None if instances have state besides their attributes, as a subclass of `list` does.
    """
    for base in cls.__mro__:
        new = vars(base).get("__new__")
        if isinstance(new, types.BuiltinFunctionType):
            plain = issubclass(base, BaseException) and not issubclass(cls, BaseExceptionGroup)
            plain = plain and base.__module__ == "builtins"
            return new if plain or base in (object, types.SimpleNamespace) else None
    return None


# The objects that describe fields, as in `for field in dataclasses.fields(Order)`

_TABLES = {"dataclass": "__dataclass_fields__", "pydantic": "__pydantic_fields__"}
# By the id of a field's object, the class that declares the field.
_declared_by: weakref.WeakValueDictionary[int, type] = weakref.WeakValueDictionary()


def kind_of_field(value: object) -> Kind | None:
    """Return the kind for a `Field` or `FieldInfo`, which is stored as its class and its name."""
    field_info = getattr(sys.modules.get("pydantic.fields"), "FieldInfo", ())
    return _FIELD if issubclass(type(value), (dataclasses.Field, field_info)) else None


def _own_fields(cls: type) -> list[tuple[str, str, object]]:
    tables = {table: vars(cls).get(attribute) for table, attribute in _TABLES.items()}
    return [
        (table, name, field)
        for table, found in tables.items()
        if type(found) is dict
        for name, field in found.items()
    ]


def _find_declaring_classes() -> None:
    """Fill `_declared_by` from all classes in the process, as a field does not know its class."""
    classes, seen, found = [object], {id(object)}, dict[int, type]()
    for cls in classes:
        subclasses: list[Any] = [c for c in type.__subclasses__(cls) if id(c) not in seen]
        seen.update(map(id, subclasses))
        classes += subclasses
        for _, _, field in _own_fields(cls):
            # An inherited field belongs to the base class. If two unrelated classes have one field,
            # the later has replaced the earlier, as `dataclass(slots=True)` does.
            if found.get(id(field)) not in cls.__mro__:
                found[id(field)] = cls
    _declared_by.update(found)


def _place_of(field: object) -> list[Any] | None:
    cls = _declared_by.get(id(field), object)
    return next(([cls, table, name] for table, name, f in _own_fields(cls) if f is field), None)


def _split_field(field: object) -> list[Any]:
    if _place_of(field) is None:
        _find_declaring_classes()
    if (place := _place_of(field)) is None:
        raise CannotEncode("a field of no class", "Keep what you need of it instead.")
    return place


def _field(cls: Any, table: str, name: str) -> Any:
    for base in cls.__mro__ if isinstance(cls, type) else ():
        if exactly(name, str) in (found := vars(base).get(_TABLES[table], ())):
            return found[name]
    raise CannotResolve(f"{cls!r} no longer has the field {name!r}")


_FIELD = define_fallback(Kind("field", _split_field, _field))
