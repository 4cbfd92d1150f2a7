"""The fields that dataclasses and pydantic models declare.

A field that a stored instance lacks is either unset or new. The names of the unset ones are stored
with the instance, so any other is new, and gets its default; unless `renames` finds that it may be
an old one.
"""

import dataclasses
import functools
import sys
import types
import weakref
from collections.abc import Collection
from typing import Any

from ..errors import CannotEncode, CannotResolve
from .kinds import Kind, define_other, exactly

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
