"""The shapes that an answer can be asked for in: a choice, a list, a dict or any Python type."""

import dataclasses
import functools
import json
import re
from collections.abc import Callable, Iterable
from typing import Any, Generic, get_origin

from typing_extensions import TypeVar

from .._arguments import check_text, describe, extra
from .model import object_schema, sendable
from .type_schemas import adapter_and_schema, problems

T = TypeVar("T", default=Any)

_FENCE = re.compile(r"```(?:[a-zA-Z0-9]*[ \t]*\r?\n|json)?(.*)```", re.S)
_DECORATION = " \t\r\n\"'`*.!"  # What a model may put around a bare choice.


@dataclasses.dataclass(frozen=True, slots=True)
class Shape(Generic[T]):
    """One kind of answer: how to ask for it, and how to read it.

    Attributes:
        how_to_answer: Is added to the instruction, for servers that do not constrain their output.
        parse: Reads an answer. It never guesses: for one that is not of this shape it raises a
            `ValueError`, whose message the model is shown.
        choices: For a decision, the answers that are allowed.
        schema: For anything else, the answer's JSON Schema.
    """

    how_to_answer: str
    parse: Callable[[str], T]
    choices: list[str] | None = None
    schema: dict[str, Any] | None = None

    @staticmethod
    def one_of(choices: Iterable[str]) -> "Shape[int]":
        """Return the shape of one of `choices`, which is read as its index."""
        texts = _distinct(choices, "choices")

        def parse(text: str) -> int:
            candidates = [text.strip(), _unfenced(text)]
            try:
                value = json_in(text)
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
        return Shape(
            f'Answer with the JSON {{"answer": ...}}, using one of {allowed}.', parse, texts
        )

    @staticmethod
    def list_of_text() -> "Shape[list[str]]":
        """Return the shape of a list of strings."""

        def parse(text: str) -> list[str]:
            value = json_in(text)
            items = value.get("items") if isinstance(value, dict) else value
            if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
                raise ValueError("it is not a list of strings")
            return items

        return _json_shape(
            object_schema({"items": {"type": "array", "items": {"type": "string"}}}), parse
        )

    @staticmethod
    def dict_of_text(keys: Iterable[str]) -> "Shape[dict[str, str]]":
        """Return the shape of a dict that has a string for each of `keys`."""
        names = _distinct(keys, "keys")

        def parse(text: str) -> dict[str, str]:
            value = json_in(text)
            value = value if isinstance(value, dict) else {}
            if missing := [
                name for name in names if not isinstance(value.get(sendable(name)), str)
            ]:
                raise ValueError(f"it has no string for {', '.join(map(repr, missing))}")
            return {name: value[sendable(name)] for name in names}

        return _json_shape(object_schema({name: {"type": "string"} for name in names}), parse)

    @staticmethod
    def instance_of(hint: Any) -> "Shape[Any]":
        """Return the shape of any type that pydantic takes.

        Providers want an object at the root, so any other type is asked for as {"answer": ...}.
        """
        is_alias = type(hint).__name__ in ("TypeAliasType", "NewType")
        if not (isinstance(hint, type) or get_origin(hint) or is_alias):
            raise TypeError(
                "obj_structure must be a type, such as a dataclass, a pydantic model or list[int], "
                f"not {describe(hint)}."
            )
        try:
            hash(hint)
        except TypeError:
            adapter, text = _adapter.__wrapped__(hint, "")
        else:
            adapter, text = _adapter(hint, repr(hint))
        schema = json.loads(text)
        is_class = dataclasses.is_dataclass(hint) or hasattr(hint, "model_fields")
        is_wrapped = not (isinstance(hint, type) and is_class) and schema.get("type") != "object"
        if is_wrapped:
            definitions = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
            schema = object_schema({"answer": schema}) | definitions

        def parse(text: str) -> Any:
            text = _unwrapped(text) if is_wrapped else _unfenced(text)
            try:
                return adapter.validate_json(text)
            except ValueError as error:  # pydantic's ValidationError
                raise ValueError(problems(error, "the whole answer")) from None

        return _json_shape(schema, parse)


def _json_shape(schema: dict[str, Any], parse: Callable[[str], T]) -> Shape[T]:
    how = f"Answer with JSON alone, in this schema: {json.dumps(schema, ensure_ascii=False)}"
    return Shape(how, parse, schema=schema)


def json_in(text: str) -> Any:
    """Parse a model's answer, which may be in a block of code. Raises `ValueError`."""
    try:
        return json.loads(_unfenced(text))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _unfenced(text: str) -> str:
    """Return what is inside a Markdown block of code, or else all of `text`."""
    fenced = None if text.lstrip().startswith(("{", "[")) else _FENCE.search(text)
    return (fenced[1] if fenced else text).strip()


def _distinct(values: Iterable[str], what: str) -> list[str]:
    if isinstance(values, str | bytes | set | frozenset) or not isinstance(values, Iterable):
        raise TypeError(f"{what} must be a list of strings, not {describe(values)}.")
    texts = [check_text(value, f"Each of the {what}") for value in values]
    if not texts or len(set(map(sendable, texts))) < len(texts):
        raise ValueError(f"{what} must be one or more strings, all different; not {texts!r:.200}.")
    return texts


def _unwrapped(text: str) -> str:
    """Return the JSON of the answer, whether or not the model has put it inside an object."""
    value = json_in(text)
    return json.dumps(value["answer"] if isinstance(value, dict) and "answer" in value else value)


@functools.lru_cache(maxsize=256)
def _adapter(hint: Any, spelling: str) -> tuple[Any, str]:
    """Return the `TypeAdapter` of `hint`, and its schema as JSON text.

    `spelling` is only for the cache's key: `A | B` equals `B | A`, but pydantic reads them apart.
    """
    with extra("objects", "generate_object()"):
        import pydantic  # noqa: F401
    try:
        adapter, schema = adapter_and_schema(hint)
    except TypeError as error:
        name = hint.__qualname__ if isinstance(hint, type) else repr(hint)
        raise TypeError(f"{name} has a field that JSON cannot describe: {error}") from error
    return adapter, json.dumps(schema)
