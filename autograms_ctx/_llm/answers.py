"""The shapes that an answer can be asked for in: how to ask, and how to read what comes back.

Each `parse` raises `ValueError` for an answer that is not of the shape. None guesses.
"""

import ast
import dataclasses
import enum
import functools
import inspect
import json
import re
import tokenize
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, Generic, NamedTuple, get_origin

from typing_extensions import TypeVar

from .._arguments import check_text, describe, extra
from .model import object_schema, sendable

# MERGED _prompting/defaults: Which defaults a model may be told of: those that the source spells out.
#
# Any other, as in `api_key=KEY`, may be a secret. The source is only read, and where there is none,
# no default counts as spelt out.


def is_public(default: object, owners: Iterable[Any]) -> bool:
    """Whether `default` can hide nothing, or is a literal in one of the functions or classes."""
    if default is None or isinstance(default, bool | enum.Enum):
        return True
    sources = [
        source
        for owner in owners
        for source in getattr(owner, "__mro__", [getattr(owner, "__code__", None)])
    ]
    literals = (literal for source in sources for literal in _literal_defaults(source))
    return any(type(literal) is type(default) and literal == default for literal in literals)


@functools.lru_cache(maxsize=1024)
def _literal_defaults(class_or_code: Any) -> list[object]:
    if getattr(class_or_code, "__module__", "").partition(".")[0] == "pydantic":
        return []
    try:
        source = inspect.getsource(class_or_code)
        tree = ast.parse(f"if True:\n{source}" if source[:1].isspace() else source)
    except (OSError, TypeError, SyntaxError, tokenize.TokenError):
        return []
    literals = []
    for node in _defaults_in(tree):
        with suppress(ValueError, TypeError):
            literals.append(ast.literal_eval(node))
    return literals


def _defaults_in(tree: ast.AST) -> Iterator[ast.expr]:
    for node in ast.walk(tree):
        match node:
            case ast.arguments():
                yield from filter(None, [*node.defaults, *node.kw_defaults])
            case ast.ClassDef():
                yield from (x.value for x in node.body if isinstance(x, ast.AnnAssign) and x.value)
            case ast.Call(ast.Name(name) | ast.Attribute(attr=name)) if name.lower() == "field":
                yield from node.args[:1]
                yield from (given.value for given in node.keywords if given.arg == "default")


# MERGED _prompting/schemas: From a Python type to a JSON Schema, and from pydantic's complaints to words for a model.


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


# MERGED _prompting/answers: The shapes that an answer can be asked for in: how to ask, and how to read what comes back.
#
# Each `parse` raises `ValueError` for an answer that is not of the shape. None guesses.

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


def instance_of(hint: Any) -> Shape[Any]:
    """Any type that pydantic takes. Providers want an object, so any other is put inside one."""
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
        adapter, text = _adapter(hint, repr(hint))  # `A | B` equals `B | A`, but is read otherwise.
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


def _unwrapped(text: str) -> str:
    """The JSON of the answer, whether or not the model has put it inside an object."""
    value = _json(text)
    return json.dumps(value["answer"] if isinstance(value, dict) and "answer" in value else value)


@functools.lru_cache(maxsize=256)
def _adapter(hint: Any, spelling: str) -> tuple[Any, str]:
    with extra("objects", "generate_object()"):
        import pydantic  # noqa: F401
    try:
        adapter, schema = adapter_and_schema(hint)
    except TypeError as error:
        name = hint.__qualname__ if isinstance(hint, type) else repr(hint)
        raise TypeError(f"{name} has a field that JSON cannot describe: {error}") from error
    return adapter, json.dumps(schema)
