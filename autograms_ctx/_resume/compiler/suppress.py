"""Which `with` statements hold nothing but `contextlib.suppress`, under whatever name.

Names are looked up as the function would look them up, and none of the program is run. A name that
only the running function could resolve, such as a parameter, is taken to be something else.
"""

import ast
import contextlib
import inspect
from types import FunctionType
from typing import NamedTuple

from .variables import binds, locals_of, own_nodes, parameters

Blocks = frozenset[tuple[int, int]]  # The line and the column of each.
_PLAIN = (ast.Name, ast.Attribute, ast.Starred, ast.Tuple, ast.BinOp, ast.BitOr, ast.Load)
_MOST_STEPS = 8  # From one variable to another.


class WithBlocks(NamedTuple):
    """A function's syntax, its locals, and its `with` statements that have an await in them."""

    syntax: ast.AsyncFunctionDef
    own: set[str]
    blocks: list[ast.With]


def with_blocks(syntax: ast.AsyncFunctionDef) -> WithBlocks:
    blocks = [
        node
        for node in own_nodes(syntax.body)
        if isinstance(node, ast.With) and any(type(part) is ast.Await for part in ast.walk(node))
    ]
    return WithBlocks(syntax, locals_of(syntax) if blocks else set(), blocks)


def suppress_blocks(function: FunctionType, found: WithBlocks) -> Blocks:
    syntax, own, blocks = found

    def meaning(node: ast.expr | None, steps: int = _MOST_STEPS) -> object:
        match node:
            case ast.Name(name) if name not in own:
                return _outside(function, name)
            case ast.Name(name) if steps and name not in parameters(syntax.args):
                first, *others = (
                    meaning(value, steps - 1) if isinstance(value, ast.expr) else value
                    for value in _bindings(syntax, name) or [None]
                )
                return first if all(other is first for other in others) else None
            case ast.Attribute(owner, name):
                return inspect.getattr_static(meaning(owner, steps), name, None)
            case ast.Call(callee) if meaning(callee, steps) is contextlib.suppress:
                return an_instance
        return None

    an_instance = contextlib.suppress(Exception)
    return frozenset(
        (block.lineno, block.col_offset)
        for block in blocks
        if all(type(meaning(item.context_expr)) is contextlib.suppress for item in block.items)
    )


def is_repeatable(node: ast.expr, own: set[str]) -> bool:
    """Whether `node` only names things outside the function, whose locals are `own`."""
    parts = list(ast.walk(node))
    names = {part.id for part in parts if isinstance(part, ast.Name)}
    return all(isinstance(part, _PLAIN) for part in parts) and names.isdisjoint(own)


def _outside(function: FunctionType, name: str) -> object:
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    try:
        return cells[name].cell_contents if name in cells else function.__globals__.get(name)
    except ValueError:  # The cell is empty.
        return None


def _bindings(syntax: ast.AsyncFunctionDef, name: str) -> list[object]:
    """What the local is set to: expressions, imported objects, and None for anything else.

    Of imports, only those of `contextlib` are followed. Another module may be loaded in one process
    and not yet in the next, and both must decide alike.
    """
    found: dict[ast.AST, object] = {}
    for node in own_nodes(syntax.body):  # A statement comes before its parts.
        match node:
            case ast.Assign(targets, value):
                found |= dict.fromkeys(targets, value)
            case ast.AnnAssign(target, _, given):
                found[target] = given
            case ast.Import(aliases):
                found |= {alias: contextlib for alias in aliases if alias.name == "contextlib"}
            case ast.ImportFrom("contextlib", aliases, 0):
                found |= {alias: getattr(contextlib, alias.name, None) for alias in aliases}
    return [found.get(node) for node in own_nodes(syntax.body) if _is_binding(node, name)]


def _is_binding(node: ast.AST, name: str) -> bool:
    return name in binds([node]) and name not in binds(ast.iter_child_nodes(node))
