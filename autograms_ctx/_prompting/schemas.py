"""From a Python type to a JSON Schema, and from pydantic's complaints to words for a model."""

from typing import Any


def adapter_and_schema(hint: Any, **options: Any) -> tuple[Any, dict[str, Any]]:
    """pydantic's `TypeAdapter` for `hint`, and the schema that it makes with `options`.

    Raises `TypeError` if JSON cannot describe the type. The caller has checked for the extra.
    """
    import pydantic

    try:
        adapter: Any = pydantic.TypeAdapter(hint)
        return adapter, adapter.json_schema(**options)
    except (pydantic.PydanticUserError, NameError) as error:
        raise TypeError(str(error)) from error


def problems(error: Any, whole: str) -> str:
    """Each complaint of a `ValidationError` once, with every field that it is about.

    `whole` stands in where a complaint is about no one field.
    """
    fields: dict[str, list[str]] = {}
    for problem in error.errors():
        field = ".".join(map(str, problem["loc"])) or whole
        fields.setdefault(problem["msg"][:300], []).append(field[:300])
    return "; ".join(f"{', '.join(names)}: {complaint}" for complaint, names in fields.items())
