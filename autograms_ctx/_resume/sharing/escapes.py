"""Finds a closure that has been put away with a variable that will be set again.

The resumed function gets a new variable, so the two would silently drift apart. The source says
where a closure may have been put, and only those places are looked at.
"""

import ast
import functools
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from types import CellType, FunctionType
from typing import Any

from ..compiler import Definition, FunctionSyntax, alternatives, argument_chains, reads
from ..positions import callee_of
from ..values import attributes, cell_contents, is_a, unwrapped
from .filing import ADDERS, INSERTERS
from .reaching import Reached, Reader

_DEPTH = 3  # How far inside one of those places a closure is looked for.


def escaped_variable(reader: Reader, cells: dict[str, CellType]) -> str | None:
    """The name of one of `cells` that a closure in shared data has too."""
    for place in _places(reader, _closures_of(reader.syntax, cells)):
        for cell in _cells_in(place.value, _DEPTH) if place.path else ():
            for name in cells:
                if cells[name] is cell:
                    return name
    return None


def _closures_of(syntax: FunctionSyntax, variables: Collection[str]) -> set[ast.AST | str]:
    """The lambdas, and the names of the nested functions, that use any of `variables`."""
    nested = (node for node in syntax.nodes if isinstance(node, Definition))
    return {getattr(node, "name", node) for node in nested if not reads(node).isdisjoint(variables)}


def _mentions(node: ast.AST, closures: Collection[ast.AST | str]) -> bool:
    return any((x.id if isinstance(x, ast.Name) else x) in closures for x in ast.walk(node))


def _carries(node: ast.AST, closures: Collection[ast.AST | str]) -> bool:
    """Whether `node` is one of `closures`, or is a new object that is made with one."""
    parts: Iterable[ast.AST] = alternatives(node)
    if isinstance(node, ast.Call) and (
        callee_of(node) == "partial" or callee_of(node)[:1].isupper()
    ):
        parts = (*node.args, *node.keywords)
    is_one = node in closures or (isinstance(node, ast.Name) and node.id in closures)
    return is_one or any(_carries(part, closures) for part in parts)


def _places(
    reader: Reader, closures: set[ast.AST | str], way: tuple[object, ...] = ()
) -> Iterator[Reached]:
    """Where the function, or one that it calls, puts `closures`: nodes, and variables' names."""
    syntax = reader.syntax

    def has_one(node: ast.AST) -> bool:
        return _carries(node, closures)

    closures |= {name for name in syntax.locals if any(map(has_one, syntax.sources(name)))}
    decorations = [
        ast.Call(decorator, [ast.Name(node.name)], [])
        for node in syntax.nodes
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
        for decorator in node.decorator_list
    ]
    for node in (*syntax.nodes, *decorations) if closures else ():
        match node:
            case ast.Assign(targets, value) if _mentions(value, closures):
                for target in targets:
                    is_own = isinstance(target, ast.Name) and target.id in syntax.locals
                    yield from () if is_own else reader.reach(target)
            case ast.AugAssign(target, _, value) | ast.AnnAssign(target, _, ast.expr() as value):
                yield from reader.reach(target) if has_one(value) else ()
            case ast.Call(function, arguments) if callee_of(node) in ADDERS | INSERTERS:
                if _mentions(node, closures):
                    yield from reader.reach(
                        arguments[0] if callee_of(node) in INSERTERS else function
                    )
        match node:
            case ast.Call(function) if any(map(has_one, (*node.args, *node.keywords))):
                for found, receiver in reader.callees(function):
                    callee = reader.enter(found, node, receiver)
                    if callee and callee.function not in way:
                        given = argument_chains(node, callee.syntax, is_bound=receiver is not None)
                        passed: set[ast.AST | str] = {x for x in given if has_one(given[x])}
                        yield from _places(callee, passed, (*way, callee.function))


def _cells_in(value: Any, depth: int) -> Iterator[CellType]:
    if type(value) is FunctionType:
        for cell in getattr(unwrapped(value), "__closure__", None) or ():
            yield cell
            for item in cell_contents(cell) if depth else ():
                yield from _cells_in(item, depth - 1) if callable(item) else ()
    elif depth:
        if isinstance(value, functools.partial):
            items = [value.func, *value.args]
        elif is_a(value, dict):
            items = list(dict.values(value))
        else:
            items = list(
                value if type(value) in (list, tuple, set, deque) else attributes(value).values()
            )
        for item in items:
            yield from _cells_in(item, depth - 1)
