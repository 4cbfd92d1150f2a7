"""Where an object keeps its attributes, and how they are read and set without running its code."""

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
from .kinds import Kind, define_other, exactly, is_digesting, pairs, unpair

# MERGED _resume/values/class_fields: The fields that dataclasses and pydantic models declare.
#
# A field that a stored instance lacks is either unset or new. The names of the unset ones are stored
# with the instance, so any other is new, and gets its default; unless `renames` finds that it may be
# an old one.

PRIVATE = "__pydantic_private__"
EXTRA = "__pydantic_extra__"
SET_FIELDS = "__pydantic_fields_set__"  # An attribute that only a pydantic model has.
_TABLES = {"dataclass": "__dataclass_fields__", "pydantic": "__pydantic_fields__"}
_declared_by: weakref.WeakValueDictionary[int, type] = weakref.WeakValueDictionary()  # By its id.


@functools.lru_cache(maxsize=512)
def dataclass_fields(cls: Any) -> dict[str, Any]:
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    return {field.name: field for field in fields}


def _model_fields(cls: Any) -> dict[str, Any]:
    # `model_fields` is a slow way to the same dict, and the only one before pydantic 2.10.
    return dataclass_fields(cls) or getattr(cls, "__pydantic_fields__", None) or cls.model_fields


def unset_fields(cls: Any, state: dict[str, Any]) -> list[str]:
    """The fields of `cls` that an instance with the attributes `state` has no value for."""
    unset, is_model = [], SET_FIELDS in state
    for name in _model_fields(cls) if is_model else dataclass_fields(cls):
        if name not in state:
            unset.append(name)
    if is_model and (private := cls.__private_attributes__):
        unset += [name for name in private if name not in (state.get(PRIVATE) or ())]
    return unset


def added_fields(cls: Any, state: dict[str, Any], unset: Collection[str]) -> dict[str, Any]:
    """The defaults of fields that the class has gained since the instance was stored."""
    added, is_model = {}, SET_FIELDS in state
    for name, field in (_model_fields(cls) if is_model else dataclass_fields(cls)).items():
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
            stored = state.get(PRIVATE)
            private = added.setdefault(PRIVATE, {} if stored is None else stored)
            no_default = type(info.default).__name__ == "PydanticUndefinedType"
            if name not in private and (info.default_factory or not no_default):
                private[name] = info.default_factory() if no_default else info.get_default()
    return added


def _is_computed(cls: type, name: str) -> bool:
    """Whether a property or another descriptor stands for the field, and keeps it elsewhere."""
    found = next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), None)
    return hasattr(type(found), "__set__") and type(found) is not types.MemberDescriptorType


def kind_of_field(value: object) -> Kind | None:
    """The object that describes a field is stored as its class and its name."""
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
    """A field does not know its class, so all classes are looked through."""
    classes, seen, found = [object], {id(object)}, dict[int, type]()
    for cls in classes:
        subclasses: list[Any] = [c for c in type.__subclasses__(cls) if id(c) not in seen]
        seen.update(map(id, subclasses))
        classes += subclasses
        for _, _, field in _own_fields(cls):
            # An inherited field is the base's. Otherwise the later class has replaced the earlier,
            # as `slots=True` does.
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


_FIELD = define_other(Kind("field", _split_field, _field))


# MERGED _resume/values/renames: Tells a field that a deploy has added from one that it may have renamed.
#
# A new field takes its default. But if the class has also lost a field, the two may be one, and the
# default would replace what the user said. So the instance loads only once the program has said what
# became of the lost field, with `storable(renamed=...)`.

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
                code = getattr(without_decorators(member), "__code__", member.__code__)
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


# MERGED _resume/values/layouts: Where an object keeps its attributes, and how they are read and set without running its code.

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
