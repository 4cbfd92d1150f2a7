"""Describes Python types to a model as JSON Schema, and words pydantic's complaints for it.

A schema has a default only if the source spells it out as a literal. Any other default, as in
`api_key=KEY`, may be a secret. The source is only read, never evaluated. Where there is no source,
no default counts as a literal.
"""

import ast
import enum
import functools
import inspect
import json
import tokenize
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any


def adapter_and_schema(hint: Any, tool: Any = None) -> tuple[Any, dict[str, Any]]:
    """Return pydantic's `TypeAdapter` for the type `hint`, and the type's JSON Schema.

    If the type is that of a tool's parameter, `tool` is the tool's function. Raises `TypeError` if
    JSON cannot describe the type. The caller must have checked that pydantic is installed.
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
    """Return the class that writes schemas. It is defined here because pydantic is optional."""
    from pydantic.json_schema import GenerateJsonSchema
    from pydantic_core import PydanticSerializationError

    class ForModels(GenerateJsonSchema):
        """Leaves out defaults that may be secret or are not JSON; and a tool's titles."""

        ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

        def __init__(self, tool: Any, **options: Any) -> None:
            super().__init__(**options)
            self._tool, self._owners = tool, [tool]  # Where a default may be written.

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
    """Word a `ValidationError`: each complaint once, with every field that it is about.

    `whole` is the name to use where a complaint is about the whole value.
    """
    fields: dict[str, list[str]] = {}
    for problem in error.errors():
        field = ".".join(map(str, problem["loc"])) or whole
        fields.setdefault(problem["msg"][:300], []).append(field[:300])
    return "; ".join(f"{', '.join(names)}: {complaint}" for complaint, names in fields.items())


def is_public(default: object, owners: Iterable[Any]) -> bool:
    """Return whether a model may be told `default`.

    It may if that is None, a bool or a member of an enum, or is written as a literal default in one
    of `owners`, which are functions and classes.
    """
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
