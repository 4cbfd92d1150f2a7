"""The shapes that an answer can be asked for in: how to ask, and how to read what comes back.

Each `parse` raises `ValueError` for an answer that is not of the shape. None guesses.
"""

import dataclasses
import functools
import json
import re
from collections.abc import Callable, Iterable
from typing import Any, Generic, NamedTuple, cast

from typing_extensions import TypeVar

from .._arguments import check_text, describe, extra
from .model import object_schema, sendable

T = TypeVar("T", default=Any)

_FENCE = re.compile(r"```(?:[a-zA-Z0-9]*[ \t]*\r?\n|json)?(.*)```", re.S)
_DECORATION = " \t\r\n\"'`*.!"


class Shape(NamedTuple, Generic[T]):
    """One kind of answer: how to ask for it, and how to read it."""

    demand: str  # Added to the instruction, for servers that do not constrain their output.
    parse: Callable[[str], T]
    choices: list[str] | None = None
    schema: dict[str, Any] | None = None


def _json(text: str) -> Any:
    try:
        return json.loads(_unfenced(text))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _unfenced(text: str) -> str:
    fenced = None if text.lstrip().startswith(("{", "[")) else _FENCE.search(text)
    return (fenced[1] if fenced else text).strip()


def _distinct(values: Iterable[str], what: str) -> list[str]:
    if isinstance(values, str | bytes | set | frozenset) or not isinstance(values, Iterable):
        raise TypeError(f"{what} must be a list of strings, not {describe(values)}.")
    texts = [check_text(value, f"Each of the {what}") for value in values]
    if not texts or len(set(map(sendable, texts))) < len(texts):
        raise ValueError(f"{what} must be one or more strings, all different; not {texts!r:.200}.")
    return texts


def one_of(choices: Iterable[str]) -> Shape[int]:
    texts = _distinct(choices, "choices")

    def parse(text: str) -> int:
        candidates = [text.strip(), _unfenced(text)]
        try:
            value = _json(text)
        except ValueError:
            value = None
        value = value.get("answer") if isinstance(value, dict) else value
        if isinstance(value, bool) and texts == ["yes", "no"]:
            value = texts[not value]
        candidates += [str(value)] if isinstance(value, str | int) else []
        for plain in (sendable, lambda x: sendable(x).strip(_DECORATION).casefold()):
            for candidate in filter(None, map(plain, candidates)):
                found = [n for n, choice in enumerate(texts) if plain(choice) == candidate]
                if len(found) == 1:
                    return found[0]
        raise ValueError("it is none of the choices")

    allowed = json.dumps(texts, ensure_ascii=False)
    return Shape(f'Answer with the JSON {{"answer": ...}}, using one of {allowed}.', parse, texts)


def _json_shape(schema: dict[str, Any], parse: Callable[[str], T]) -> Shape[T]:
    demand = f"Answer with JSON alone, in this schema: {json.dumps(schema, ensure_ascii=False)}"
    return Shape(demand, parse, schema=schema)


def list_of_text() -> Shape[list[str]]:
    def parse(text: str) -> list[str]:
        value = _json(text)
        items = value.get("items") if isinstance(value, dict) else value
        if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
            raise ValueError("it is not a list of strings")
        return items

    return _json_shape(
        object_schema({"items": {"type": "array", "items": {"type": "string"}}}), parse
    )


def dict_of_text(keys: Iterable[str]) -> Shape[dict[str, str]]:
    names = _distinct(keys, "keys")

    def parse(text: str) -> dict[str, str]:
        value = _json(text)
        value = value if isinstance(value, dict) else {}
        if missing := [name for name in names if not isinstance(value.get(sendable(name)), str)]:
            raise ValueError(f"it has no string for {', '.join(map(repr, missing))}")
        return {name: value[sendable(name)] for name in names}

    return _json_shape(object_schema({name: {"type": "string"} for name in names}), parse)


def instance_of(cls: type[T]) -> Shape[T]:
    if not isinstance(cls, type) or not (
        dataclasses.is_dataclass(cls) or hasattr(cls, "model_fields")
    ):
        raise TypeError(
            f"obj_structure must be a dataclass or a pydantic model class, not {describe(cls)}."
        )
    adapter, schema = _adapter(cast(Any, cls))

    def parse(text: str) -> T:
        try:
            return cast(T, adapter.validate_json(_unfenced(text)))
        except ValueError as error:  # pydantic's ValidationError
            raise ValueError(_problems(error)) from None

    return _json_shape(json.loads(schema), parse)


def _problems(error: Any) -> str:
    """Each of pydantic's complaints once, with every field that it is about."""
    fields: dict[str, list[str]] = {}
    for problem in error.errors():
        field = ".".join(map(str, problem["loc"])) or "the whole answer"
        fields.setdefault(problem["msg"][:300], []).append(field[:300])
    return "; ".join(f"{', '.join(names)}: {complaint}" for complaint, names in fields.items())


@functools.lru_cache(maxsize=256)
def _adapter(cls: type) -> tuple[Any, str]:
    with extra("objects", "generate_object()"):
        import pydantic
    try:
        adapter: Any = pydantic.TypeAdapter(cls)
        return adapter, json.dumps(adapter.json_schema())
    except (pydantic.PydanticUserError, NameError) as error:
        raise TypeError(
            f"{cls.__qualname__} has a field that JSON cannot describe: {error}"
        ) from error
