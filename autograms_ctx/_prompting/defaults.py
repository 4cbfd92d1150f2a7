"""Which defaults a model may be told of: those that the source spells out.

Any other, as in `api_key=KEY`, may be a secret. The source is only read, and where there is none,
no default counts as spelt out.
"""

import ast
import enum
import functools
import inspect
import tokenize
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any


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
