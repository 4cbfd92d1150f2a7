"""What the `tools=` of a call can lead to, as far as the source says."""

import ast
import functools
import inspect
import types
from collections.abc import Collection, Iterable, Iterator
from typing import Any, Protocol

from .._program import checkpoint
from .._resume import StoredByName, children, own_nodes
from .._tools import Tool, tool

_MOST_STEPS = 12  # Through variables, lists and wrappers.


class Names(Protocol):
    """The function in which an expression stands."""

    @property
    def node(self) -> ast.AsyncFunctionDef | None: ...

    def values(self, node: ast.expr) -> list[Any]:
        """The objects that a name, an attribute or an item may be."""

    def of_method(self, method: object) -> "Names | None":
        """The same for another function of the program."""


def function_in(value: Any) -> Any:
    """What is run by a direct call of a tool, a method or a partial."""
    for _ in range(_MOST_STEPS):
        if isinstance(value, Tool):
            value = value.function
        elif isinstance(value, functools.partial):
            value = value.func
        elif isinstance(value, types.MethodType | staticmethod | classmethod):
            value = value.__func__
        else:
            break
    return value


def run_by(names: Names, node: ast.expr, steps: int = _MOST_STEPS) -> Iterator[Any]:
    """Each tool's function and `approve`; and `checkpoint`, for each tool that one follows."""
    if not steps:
        return
    parts: list[ast.expr] = []
    match node:
        case ast.List(items) | ast.Tuple(items) | ast.BoolOp(_, items):
            parts = items
        case ast.BinOp(one, _, other) | ast.IfExp(_, one, other):
            parts = [one, other]
        case ast.Starred(inner) | ast.Subscript(inner, ast.Slice()):
            parts = [inner]
        case ast.Lambda(_, ast.Call(callee)):
            parts = [callee]
        case ast.Call(ast.Name("list" | "tuple"), arguments):
            parts = arguments
        case ast.Call(callee, [first, *_]) if _is(names, callee, functools.partial):
            parts = [first]
        case ast.Call(callee, [first, *_], keywords) if _is(names, callee, tool, Tool):
            yield from _made_here(names, first, keywords, steps - 1)
        case ast.Name(name) if assigned := list(_put_into(name, names.node)):
            parts, steps = assigned, steps // 2 + 1  # It may be set from itself, many times.
        case _:
            for value in names.values(node):
                yield from _run_by_object(names, value, steps - 1)
    for part in parts:
        yield from run_by(names, part, steps - 1)


def has_any(found: Iterable[Any], wanted: Collection[Any]) -> bool:
    """By identity, as a user's value may have any `==`."""
    return any(item is one for item in found for one in wanted)


def _is(names: Names, node: ast.expr, *wanted: object) -> bool:
    return has_any(names.values(node), wanted)


def _made_here(
    names: Names, function: ast.expr, keywords: list[ast.keyword], steps: int
) -> Iterator[Any]:
    """`tool(function, ...)`. A `checkpoint=` that is not a literal counts as false."""
    given = {keyword.arg: keyword.value for keyword in keywords if not _is_none(keyword.value)}
    found = list(run_by(names, function, steps))
    if "approve" in given:
        found += [checkpoint, *run_by(names, given["approve"], steps)]
    if "checkpoint" in given:
        found = [item for item in found if item is not checkpoint]
        found += [checkpoint] if getattr(given["checkpoint"], "value", None) is True else []
    yield from found


def _is_none(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and node.value is None


def _put_into(name: str, function: ast.AsyncFunctionDef | None) -> Iterator[ast.expr]:
    """All that the function assigns or adds to its variable `name`."""
    for node in own_nodes(function.body if function else []):
        match node:
            case (
                ast.Assign([ast.Name(target)], value)
                | ast.AnnAssign(ast.Name(target), _, ast.expr() as value)
                | ast.AugAssign(ast.Name(target), _, value)
                | ast.Call(ast.Attribute(ast.Name(target), "append" | "extend"), [value])
            ) if target == name:
                yield value


def _run_by_object(names: Names, value: Any, steps: int) -> Iterator[Any]:
    parts: list[Any] = []
    if not steps:
        return
    if isinstance(value, list | tuple):
        parts = list(value)
    elif isinstance(value, StoredByName):  # A tool, or a toolset that gives its own an `approve`.
        if getattr(value, "checkpoint", value.approve is not None):
            yield checkpoint
        parts = [function_in(value) if isinstance(value, Tool) else None, value.approve]
    elif isinstance(value, functools.partial):
        parts = [value.func]
    elif isinstance(value, types.MethodType | staticmethod | classmethod):
        parts = [value.__func__]
    elif inspect.isfunction(value) and value.__name__ == "<lambda>":  # It returns what it calls.
        parts = [child for _, child in children(value) if inspect.iscoroutinefunction(child)]
    elif listing := names.of_method(inspect.getattr_static(value, "tools", None)):
        for node in own_nodes(listing.node.body if listing.node else []):
            if isinstance(node, ast.Return) and node.value:
                yield from run_by(listing, node.value, steps - 1)
    elif value is not None:
        yield value
    for part in parts:
        yield from _run_by_object(names, part, steps - 1)
