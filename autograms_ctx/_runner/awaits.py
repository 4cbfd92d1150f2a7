"""What the source around a paused await says about how the program may go on."""

import ast
import functools
from typing import Any

from .._resume import Resumable, Stop, own_nodes


def uses_result(function: Resumable, stop: Stop) -> bool:
    """False if the await is a statement by itself."""
    return stop.node not in _read(_syntax(function))[0]


def is_in_try(function: Resumable, stop: Stop) -> bool:
    """Whether the await is in a `try` statement that has a `finally`."""
    return stop.node in _read(_syntax(function))[1]


def _syntax(function: Resumable) -> Any:
    assert function.rewritten.syntax is not None  # It has paused.
    return function.rewritten.syntax.node


@functools.lru_cache(maxsize=1024)
def _read(function: ast.AsyncFunctionDef) -> tuple[set[ast.AST], set[ast.AST]]:
    nodes = list(own_nodes(function.body))
    blocks = [node for node in nodes if isinstance(node, ast.Try) and node.finalbody]
    return {node.value for node in nodes if isinstance(node, ast.Expr)}, {*own_nodes(blocks)}
