"""The way to the rarer kinds. This module is imported only when a value or a tag is not known."""

import types
from typing import Any

from . import standard  # noqa: F401  (defines its kinds)
from .class_fields import kind_of_field
from .generators import kind_of_generator
from .hints import kind_of_hint
from .kinds import BY_TYPE, UNLESS_REGISTERED, Kind
from .pydantic_values import kind_of_pydantic
from .tools import TOOL, StoredTool


def kind_of_other(value: Any) -> Kind | None:
    cls = type(value)
    if cls is types.GeneratorType:
        return kind_of_generator(value)
    if issubclass(cls, StoredTool):
        return TOOL
    kind = BY_TYPE.get(cls) or UNLESS_REGISTERED.get(cls)
    return kind or kind_of_field(value) or kind_of_hint(value) or kind_of_pydantic(value)
