"""From a Python type to a JSON Schema, and from pydantic's complaints to words for a model."""

import functools
import json
from typing import Any

from .defaults import is_public


def adapter_and_schema(hint: Any, tool: Any = None) -> tuple[Any, dict[str, Any]]:
    """pydantic's `TypeAdapter` for `hint`, and its schema. `tool` is the function that takes it.

    Raises `TypeError` if JSON cannot describe the type. The caller has checked for the extra.
    """
    import pydantic

    try:
        adapter: Any = pydantic.TypeAdapter(hint)
        generator = functools.partial(_generator(), tool)
        return adapter, adapter.json_schema(schema_generator=generator)
    except (pydantic.PydanticUserError, NameError) as error:
        raise TypeError(str(error)) from error


@functools.cache
def _generator() -> type:
    from pydantic.json_schema import GenerateJsonSchema
    from pydantic_core import PydanticSerializationError

    class ForModels(GenerateJsonSchema):
        """Leaves out defaults that may be secret or are not JSON; and a tool's titles."""

        ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

        def __init__(self, tool: Any, **options: Any) -> None:
            super().__init__(**options)
            self._tool, self._owners = tool, [tool]  # The classes that it has entered.

        def generate_inner(self, schema: Any) -> Any:
            if isinstance(cls := schema.get("cls") or schema.get("function"), type):
                self._owners.append(cls)
            return super().generate_inner(schema)

        def field_title_should_be_set(self, schema: Any) -> bool:
            return self._tool is None and super().field_title_should_be_set(schema)

        def encode_default(self, default: Any) -> Any:
            if not is_public(default, self._owners):
                raise PydanticSerializationError("it may be a secret")
            encoded = super().encode_default(default)
            try:
                json.dumps(encoded, allow_nan=False)
            except ValueError:
                raise PydanticSerializationError("JSON has no infinity") from None
            return encoded

    return ForModels


def problems(error: Any, whole: str) -> str:
    """Each complaint of a `ValidationError` once, with every field that it is about.

    `whole` stands in where a complaint is about no one field.
    """
    fields: dict[str, list[str]] = {}
    for problem in error.errors():
        field = ".".join(map(str, problem["loc"])) or whole
        fields.setdefault(problem["msg"][:300], []).append(field[:300])
    return "; ".join(f"{', '.join(names)}: {complaint}" for complaint, names in fields.items())
