"""Decides at which awaits a function can pause, and gives the reason for each of the others.

A pause is refused wherever Python holds state that cannot be stored: an open context manager, an
async iterator, or the pending `return` of a `finally` clause. Such an await still works as in plain
Python. It is an error only if the program really tries to pause there.
"""

import ast
import contextlib
import functools
import inspect
from collections.abc import Collection, Iterable
from types import FunctionType
from typing import NamedTuple

from .._code import body_of, own_nodes, value_of_name
from .variables import COMPREHENSIONS, binds, locals_of, parameters


class Refusal(NamedTuple):
    """Why a pause is not possible, and what the program's author can do about it."""

    cause: str
    remedy: str


class Refused(Exception):
    """Raised when a function cannot pause anywhere, because its source cannot be used."""

    def __init__(self, refusal: Refusal) -> None:
        self.refusal = refusal


WITH = Refusal(
    "it is inside a `with` or `async with`, and an open context manager cannot be stored",
    "End the block before the pause, and open another after it; or clean up in a `finally`. "
    "Only `contextlib.suppress`, by a name that the source shows, may stay open.",
)
_ASYNC_FOR = Refusal(
    "it is inside an `async for`, whose iterator cannot be stored",
    "Collect the items in a list, and loop over that.",
)
_FINALLY = Refusal(
    "it is inside a `finally` clause, where a pending return or exception cannot be stored",
    "Only clean up there, and pause after the `try` statement.",
)
_EXCEPT_STAR = Refusal(
    "it is in a `try` that has `except*`", "Move the pause out of that statement."
)
_COMPREHENSION = Refusal("it is inside a comprehension", "Write a `for` loop.")
_TOO_MANY_HANDLERS = Refusal(
    "it is inside too many `except` clauses", "Move the inner `try` into a function of its own."
)
_UNSUPPORTED = Refusal(
    "it is in a form of expression or statement that cannot be resumed",
    "Await it in a statement of its own, and use the result here.",
)
_SEES_LOCALS = Refusal(
    "the function uses locals(), vars(), dir(), eval() or exec(), so any local may be needed",
    "Name the variables that you use, or move that code into a function of its own.",
)

# These three are not about one function's syntax. The runtime and `check` find them.
UNDECORATED = Refusal(
    "this coroutine is not decorated, or is another decorator's wrapper",
    "Put @autograms_function on every `async def` on the way to the pause. If a decorator of yours "
    "wraps one, put it both on that decorator's wrapper and directly on the function.",
)
GENERATOR = Refusal(
    "the pause is reached through a generator or an object with `__await__`",
    "Pause in a decorated `async def`, and await that.",
)
OTHER_TASK = Refusal(
    "it is in another task than the turn's own",
    "Await it directly, not through gather(), wait_for() or a task group.",
)

# `jumps` writes the body of an `except` clause twice, so each level of nesting doubles the code.
_MOST_HANDLERS = 4
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
# A pause is possible in any part of these nodes. Syntax that a later Python adds is not listed
# anywhere, and so is refused.
_ORDINARY = (
    *(ast.Expr, ast.Return, ast.Assign, ast.AugAssign, ast.Delete, ast.Raise, ast.Await),
    *(ast.NamedExpr, ast.BinOp, ast.UnaryOp, ast.Dict, ast.Set, ast.List, ast.Tuple, ast.Call),
    *(ast.keyword, ast.Starred, ast.Attribute, ast.Subscript, ast.Slice),
    *(ast.JoinedStr, ast.FormattedValue, ast.If, ast.IfExp, ast.BoolOp, ast.Compare, ast.Assert),
    *(ast.While, ast.Match, ast.match_case),
)


class PausableAwaits:
    """Sorts the awaits of one function into `allowed`, which can pause, and `refused`."""

    def __init__(
        self,
        function: ast.AsyncFunctionDef,
        suppress: Collection[ast.With] = (),
        only: Collection[ast.Await] | None = None,
    ) -> None:
        """`suppress` has the `with` statements that may stay open, from `suppress_blocks`.

        If `only` is given, all other awaits are refused. That reproduces what release 0.1 allowed.
        """
        self.function, self._suppress, self._only = function, suppress, only
        self.allowed: set[ast.Await] = set()
        # Each other place that may wait: an await, `async with`, `async for` or a comprehension.
        self.refused: dict[ast.stmt | ast.expr, Refusal] = {}
        self._containers: set[ast.AST] = set()  # The allowed awaits, and all their ancestors.
        dynamic = any(_sees_locals(node) for node in own_nodes(function.body))
        self._visit_all(function.body, 0, _SEES_LOCALS if dynamic else None)

    def can_pause_in(self, node: ast.AST | None) -> bool:
        """Return whether `node` is an await that can pause, or contains one."""
        return node in self._containers

    def part_of(self, node: ast.BoolOp, values: list[ast.expr]) -> ast.BoolOp:
        """Return a copy of `node` with only the operands `values`, which include all that pause."""
        part = ast.copy_location(ast.BoolOp(node.op, values), node)
        self._containers.add(part)
        return part

    def refusal_at(self, line: int) -> Refusal:
        """Return the refusal of the smallest refused node that covers `line`."""
        spans = [(n.lineno, n.end_lineno or 0, why) for n, why in self.refused.items()]
        around = [(last - first, why) for first, last, why in spans if first <= line <= last]
        return min(around, default=(0, _UNSUPPORTED))[1]

    def _visit_all(
        self, nodes: Iterable[ast.AST | None], handlers: int, why: Refusal | None
    ) -> None:
        """Sort the awaits in `nodes`, which stand inside `handlers` nested `except` clauses.

        If `why` is given, all of those awaits are refused for that reason.
        """
        for node in filter(None, nodes):
            self._visit(node, handlers, why)

    def _visit(self, node: ast.AST, handlers: int, why: Refusal | None) -> None:
        found = len(self.allowed)
        if isinstance(node, ast.Await) and not why and (self._only is None or node in self._only):
            self.allowed.add(node)
        elif isinstance(node, (ast.Await, ast.AsyncWith, ast.AsyncFor, *COMPREHENSIONS)):
            self.refused[node] = why or _refusal_inside(node) or _COMPREHENSION
        if isinstance(node, _DEFINITIONS):
            body = body_of(node)  # That is another scope. Only decorators and defaults run here.
            header = [child for child in ast.iter_child_nodes(node) if child not in body]
            self._visit_all(header, handlers, why or _UNSUPPORTED)
        elif why := why or (None if node in self._suppress else _refusal_inside(node)):
            self._visit_all(ast.iter_child_nodes(node), handlers, why)
        else:
            self._visit_parts(node, handlers)
        if len(self.allowed) > found:
            self._containers.add(node)

    def _visit_parts(self, node: ast.AST, handlers: int) -> None:
        """Visit the children of a node that is itself no obstacle. Some of its parts may be."""

        def visit(nodes: Iterable[ast.AST | None]) -> None:
            self._visit_all(nodes, handlers, None)

        def refuse(nodes: Iterable[ast.AST | None], why: Refusal = _UNSUPPORTED) -> None:
            self._visit_all(nodes, handlers, why)

        match node:
            case ast.For(target, iterable, body, orelse):
                refuse([target])
                visit([iterable, *body, *orelse])
            case ast.With(items, body):
                refuse(items)
                visit(body)
            case ast.Try(body, clauses, orelse, cleanup):
                visit([*body, *clauses, *orelse])
                refuse(cleanup, _FINALLY)
            case ast.ExceptHandler(caught, _, body):
                refuse([caught])
                self._visit_all(
                    body, handlers + 1, _TOO_MANY_HANDLERS if handlers >= _MOST_HANDLERS else None
                )
            case ast.AnnAssign(target, annotation, value):
                refuse([annotation] if value else [annotation, target])
                visit([value, target] if value else [])
            case _ if isinstance(node, COMPREHENSIONS):
                first, *others = node.generators  # The function itself runs the first iterable.
                visit([first.iter])
                results = [n for n in ast.iter_child_nodes(node) if isinstance(n, ast.expr)]
                refuse([first.target, *first.ifs, *others, *results], _COMPREHENSION)
            case _ if isinstance(node, _ORDINARY):
                visit(ast.iter_child_nodes(node))
            case _:
                refuse(ast.iter_child_nodes(node))


def _refusal_inside(node: ast.AST) -> Refusal | None:
    """Return why no await inside `node` can pause, or None if `node` is no obstacle."""
    match node:
        case ast.With() | ast.AsyncWith():
            return WITH
        case ast.AsyncFor():
            return _ASYNC_FOR
        case ast.TryStar():
            return _EXCEPT_STAR
        case ast.Tuple(ctx=ast.Store() | ast.Del()) | ast.List(ctx=ast.Store() | ast.Del()):
            return _UNSUPPORTED
        case ast.FormattedValue(conversion=conversion, format_spec=ast.expr() as spec):
            # Versions of Python differ on whether `!r` is applied before the spec is evaluated.
            if conversion != -1 and any(isinstance(n, ast.Await) for n in ast.walk(spec)):
                return _UNSUPPORTED
    return None


def _sees_locals(node: ast.AST) -> bool:
    """Return whether `node` can read any local without naming it, as `locals()` does."""
    match node:
        case ast.Call(ast.Name("locals" | "vars" | "dir"), []):
            return True
        case ast.Call(ast.Name("eval" | "exec"), [_] | [_, ast.Constant(None), *_]):
            return True
    return False


# Recognising `contextlib.suppress`
#
# This is the one context manager that may stay open across a pause, because entering it a second
# time has no effect.

_MOST_ALIASES = 8  # How many assignments such as `quiet = suppress` are followed in a row.


def suppress_blocks(function: FunctionType, syntax: ast.AsyncFunctionDef) -> frozenset[ast.With]:
    """Return the `with` statements around an await that open nothing but `contextlib.suppress`.

    It may go by any name. Names are looked up as `function` would look them up now, but none of
    the program is run. A name that only a running call could resolve, such as a parameter, is taken
    to be some other context manager.
    """
    blocks = _with_blocks_around_awaits(syntax)
    own = locals_of(syntax) if blocks else set()

    def meaning(node: ast.expr | None, steps: int = _MOST_ALIASES) -> object:
        match node:
            case ast.Name(name) if name not in own:
                return value_of_name(function, name)
            case ast.Name(name) if steps and name not in parameters(syntax.args):
                first, *others = (
                    meaning(value, steps - 1) if isinstance(value, ast.expr) else value
                    for value in _values_of_local(syntax, name) or [None]
                )
                return first if all(other is first for other in others) else None
            case ast.Attribute(owner, name):
                return inspect.getattr_static(meaning(owner, steps), name, None)
            case ast.Call(callee) if meaning(callee, steps) is contextlib.suppress:
                return an_instance
        return None

    an_instance = contextlib.suppress(Exception)  # It stands for the result of any such call.
    return frozenset(
        block
        for block in blocks
        if all(type(meaning(item.context_expr)) is contextlib.suppress for item in block.items)
    )


@functools.lru_cache(maxsize=1024)
def _with_blocks_around_awaits(syntax: ast.AsyncFunctionDef) -> list[ast.With]:
    return [
        node
        for node in own_nodes(syntax.body)
        if isinstance(node, ast.With) and any(type(part) is ast.Await for part in ast.walk(node))
    ]


def _values_of_local(syntax: ast.AsyncFunctionDef, name: str) -> list[object]:
    """Return what each binding of the local `name` sets it to.

    That is an expression for an assignment, the object itself for an import from `contextlib`, and
    None for anything else. Other imports are not followed: another module may be loaded in one
    process and not yet in the next, and both processes must decide alike.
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
    """Return whether `node` itself binds `name`, as opposed to one of its children."""
    return name in binds([node]) and name not in binds(ast.iter_child_nodes(node))
