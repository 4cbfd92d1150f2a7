"""At which awaits a function can stop, and why it cannot at the others."""

import ast
import contextlib
import inspect
from collections.abc import Collection, Iterable
from types import FunctionType
from typing import NamedTuple

from .._code import value_of_name
from .syntax import COMPREHENSIONS, binds, locals_of, own_nodes, parameters

# MERGED _resume/compiler/suppress: Which `with` statements hold nothing but `contextlib.suppress`, under whatever name.
#
# Names are looked up as the function would look them up, and none of the program is run. A name that
# only the running function could resolve, such as a parameter, is taken to be something else.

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
                return value_of_name(function, name)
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


# MERGED _resume/compiler/sites: At which awaits a function can stop, and why it cannot at the others.


class Refusal(NamedTuple):
    """Why a stop is not possible, and what the program's author can do about it."""

    cause: str
    remedy: str


class Refused(Exception):
    """A whole function cannot stop anywhere."""

    def __init__(self, refusal: Refusal) -> None:
        self.refusal = refusal


WITH = Refusal(
    "it is inside a `with` or `async with`, and what that holds cannot be stored",
    "End the block before the pause, and open another after it; or clean up in a `finally`. "
    "Only `contextlib.suppress`, by a name that the source shows, may stay open.",
)
_ASYNC_FOR = Refusal(
    "it is inside an `async for`, whose place cannot be stored",
    "Collect the items in a list, and loop over that.",
)
_FINALLY = Refusal(
    "it is inside a `finally` clause, and what is to happen after that cannot be stored",
    "Only clean up there, and pause after the `try` statement.",
)
_STAR = Refusal("it is in a `try` that has `except*`", "Move the pause out of that statement.")
_COMPREHENSION = Refusal("it is inside a comprehension", "Write a `for` loop.")
_HANDLERS = Refusal("it is inside too many `except` clauses", "Move some into a function.")
UNKNOWN = Refusal(
    "it is in a form of expression or statement that cannot be resumed",
    "Await it in a statement of its own, and use the result here.",
)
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
_DYNAMIC = Refusal(
    "the function uses locals(), vars(), dir(), eval() or exec(), so any local may be needed",
    "Name the variables that you use, or move that code into a function of its own.",
)

MAX_HANDLERS = 4  # Steering writes the body of an `except` clause twice.
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
_KNOWN = (
    *(ast.Expr, ast.Return, ast.Assign, ast.AugAssign, ast.Delete, ast.Raise, ast.Await),
    *(ast.NamedExpr, ast.BinOp, ast.UnaryOp, ast.Dict, ast.Set, ast.List, ast.Tuple, ast.Call),
    *(ast.keyword, ast.Starred, ast.Attribute, ast.Subscript, ast.Slice),
    *(ast.JoinedStr, ast.FormattedValue, ast.If, ast.IfExp, ast.BoolOp, ast.Compare, ast.Assert),
    *(ast.While, ast.Match, ast.match_case),
)


class Sites:
    """`allowed` has the awaits that can stop, and `refused` every other place that waits.

    A stop may stand in the `with` statements in `suppress`. With `only`, no other await can stop.
    """

    def __init__(
        self,
        function: ast.AsyncFunctionDef,
        suppress: Blocks = frozenset(),
        only: Collection[ast.Await] | None = None,
    ) -> None:
        self.function, self._suppress, self._only = function, suppress, only
        self.allowed: set[ast.Await] = set()
        self.refused: dict[ast.stmt | ast.expr, Refusal] = {}
        self._holders: set[ast.AST] = set()
        dynamic = any(_sees_locals(node) for node in own_nodes(function.body))
        self._visit_all(function.body, 0, _DYNAMIC if dynamic else None)

    def within(self, node: ast.AST | None) -> bool:
        """Whether `node` is, or holds, an await that can stop."""
        return node in self._holders

    def part_of(self, node: ast.BoolOp, values: list[ast.expr]) -> ast.BoolOp:
        """`node` with only those operands, which must include all that hold an await."""
        part = ast.copy_location(ast.BoolOp(node.op, values), node)
        self._holders.add(part)
        return part

    def refusal_at(self, line: int) -> Refusal:
        spans = [(n.lineno, n.end_lineno or 0, why) for n, why in self.refused.items()]
        around = [(last - first, why) for first, last, why in spans if first <= line <= last]
        return min(around, default=(0, UNKNOWN))[1]

    def _visit_all(
        self, nodes: Iterable[ast.AST | None], handlers: int, why: Refusal | None
    ) -> None:
        """`handlers` counts the `except` clauses around `nodes`, and `why` refuses all of them."""
        for node in filter(None, nodes):
            self._visit(node, handlers, why)

    def _visit(self, node: ast.AST, handlers: int, why: Refusal | None) -> None:
        found = len(self.allowed)
        if isinstance(node, ast.Await) and not why and (self._only is None or node in self._only):
            self.allowed.add(node)
        elif isinstance(node, (ast.Await, ast.AsyncWith, ast.AsyncFor, *COMPREHENSIONS)):
            self.refused[node] = why or _barrier(node) or _COMPREHENSION
        if isinstance(node, _DEFINITIONS):
            body = node.body if isinstance(node.body, list) else [node.body]
            header = [child for child in ast.iter_child_nodes(node) if child not in body]
            self._visit_all(header, handlers, why or UNKNOWN)
        elif why := why or (None if self._is_suppress(node) else _barrier(node)):
            self._visit_all(ast.iter_child_nodes(node), handlers, why)
        else:
            self._visit_parts(node, handlers)
        if len(self.allowed) > found:
            self._holders.add(node)

    def _is_suppress(self, node: ast.AST) -> bool:
        return isinstance(node, ast.With) and (node.lineno, node.col_offset) in self._suppress

    def _visit_parts(self, node: ast.AST, handlers: int) -> None:
        def visit(nodes: Iterable[ast.AST | None]) -> None:
            self._visit_all(nodes, handlers, None)

        def refuse(nodes: Iterable[ast.AST | None], why: Refusal = UNKNOWN) -> None:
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
                self._visit_all(body, handlers + 1, _HANDLERS if handlers >= MAX_HANDLERS else None)
            case ast.AnnAssign(target, annotation, value):
                refuse([annotation] if value else [annotation, target])
                visit([value, target] if value else [])
            case _ if isinstance(node, COMPREHENSIONS):
                first, *others = node.generators  # The first iterable is evaluated outside.
                visit([first.iter])
                results = [n for n in ast.iter_child_nodes(node) if isinstance(n, ast.expr)]
                refuse([first.target, *first.ifs, *others, *results], _COMPREHENSION)
            case _ if isinstance(node, _KNOWN):
                visit(ast.iter_child_nodes(node))
            case _:
                refuse(ast.iter_child_nodes(node))


def _barrier(node: ast.AST) -> Refusal | None:
    """Why nothing inside `node` can stop, if that is so."""
    match node:
        case ast.With() | ast.AsyncWith():
            return WITH
        case ast.AsyncFor():
            return _ASYNC_FOR
        case ast.TryStar():
            return _STAR
        case ast.Tuple(ctx=ast.Store() | ast.Del()) | ast.List(ctx=ast.Store() | ast.Del()):
            return UNKNOWN
        case ast.FormattedValue(conversion=conversion, format_spec=ast.expr() as spec):
            # Versions of Python differ on whether `!r` is applied before the spec is evaluated.
            if conversion != -1 and any(isinstance(n, ast.Await) for n in ast.walk(spec)):
                return UNKNOWN
    return None


def _sees_locals(node: ast.AST) -> bool:
    match node:
        case ast.Call(ast.Name("locals" | "vars" | "dir"), []):
            return True
        case ast.Call(ast.Name("eval" | "exec"), [_] | [_, ast.Constant(None), *_]):
            return True
    return False
