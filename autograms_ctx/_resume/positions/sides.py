"""What a function has run when it stands at an await, and what it has still to run.

A *step* is a call, the test of a block, or a statement that has no call. Its *side* of the await
is a letter, and the number of loops that it shares with the await: "b1" is before it, in its loop.
"""

import ast
import base64
import functools
import hashlib
import itertools
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from .definitions import Function, Scope
from .flow import called, origins
from .spelling import Speller, callee_of

BEFORE, AFTER = "b", "a"
BESIDE = "s"  # In another branch. That matters only in a loop, where it may have had its turn.
INDEX = "i"  # An item of a list that a loop goes through by index. Its number is that index.
_MARK_SIZE, _MOST_ITEMS = 4, 200


class Side(NamedTuple):
    letter: str
    loops: int


class Step(NamedTuple):
    mark: str  # A short digest.
    node: ast.AST


def path_to(wait: ast.Await, function: ast.AST) -> list[ast.AST]:
    """The nodes from `function` down to `wait`."""
    parents, path = _parents(function), list[ast.AST]([wait])
    while path[-1] is not function:
        path.append(parents[path[-1]])
    return path[::-1]


@functools.lru_cache(maxsize=16)
def _parents(function: ast.AST) -> dict[ast.AST, ast.AST]:
    return {child: node for node in ast.walk(function) for child in ast.iter_child_nodes(node)}


def sides_of(path: list[ast.AST]) -> Iterator[tuple[Side, ast.AST]]:
    """Each piece of the function that is not on `path`, with its side."""
    loops = 0
    for node, inner in itertools.pairwise(path):
        parts, branches = _in_order(node), _branches(node)
        is_loop = isinstance(node, ast.For) or (
            isinstance(node, ast.While) and not isinstance(node.test, ast.Constant)
        )
        repeated = node.body if is_loop and inner in node.body else []  # type: ignore[attr-defined]
        own = next((branch for branch in branches if inner in branch), None)
        others = {x for branch in branches if own and branch is not own for x in branch}
        letter = BEFORE
        for part in parts:
            if part is inner:
                letter = AFTER
            elif part not in others or loops:
                yield Side(BESIDE if part in others else letter, loops + (part in repeated)), part
        loops += bool(repeated)
    call = path[-1].value  # type: ignore[attr-defined]
    for argument in [*call.args, *call.keywords] if isinstance(call, ast.Call) else ():
        yield Side(BEFORE, loops), argument


def _in_order(node: ast.AST) -> list[ast.AST]:
    match node:
        case ast.AsyncFunctionDef(body=body):
            return list(body)
        case ast.Assign(targets, value):
            return [value, *targets]
        case ast.AnnAssign(target, _, ast.expr() as value):
            return [value, target]
        case ast.Dict(keys, values):
            return [x for pair in zip(keys, values, strict=True) for x in pair if x]
    return list(ast.iter_child_nodes(node))


def _branches(node: ast.AST) -> list[list[ast.AST]]:
    """The groups of children of which only one runs."""
    match node:
        case ast.If(_, body, orelse):
            return [[*body], [*orelse]]
        case ast.IfExp(_, yes, no):
            return [[yes], [no]]
        case ast.Match(_, cases):
            return [[case] for case in cases]
        case ast.Try(_, handlers, orelse):
            caught: list[list[ast.AST]] = [[handler] for handler in handlers]
            return [*caught, [*orelse]]
    return []


def steps_around(path: list[ast.AST], scope: Scope) -> dict[Side, list[Step]]:
    """The steps on each side, with those of the program's functions that are called there."""
    steps: dict[Side, list[Step]] = {}
    calls: dict[Side, list[ast.AST]] = {}
    tests = {getattr(node, name, None) for node in path for name in ("test", "iter", "subject")}
    loops = 0
    for side, part in sides_of(path):
        found = _steps(part, is_test=part in tests, is_own=True)
        steps.setdefault(side, []).extend(found)
        calls.setdefault(side, []).append(part)
        loops = max(loops, side.loops)
    for call in path:  # In `charge(await ...)`, the call is still to come.
        if isinstance(call, ast.Call):
            steps.setdefault(Side(AFTER, loops), []).append(_callee_step(call))
    for side, parts in calls.items():
        helpers = list(dict.fromkeys(x for part in parts for x in _helpers(part, scope)))
        seen = {scope, *helpers}
        for helper in helpers:
            for statement in helper.node.body if helper is not scope else ():
                with suppress(RecursionError):  # A helper may be too deeply nested to be read.
                    steps[side] += _steps(statement, is_test=False, is_own=False)
                helpers += (new := [x for x in _helpers(statement, helper) if x not in seen])
                seen.update(new)
    for items in _counted_lists(path, scope):
        for index, item in enumerate(items[:_MOST_ITEMS]):
            mark = _mark(f"item {Speller(()).spell(item, None)}")
            steps.setdefault(Side(INDEX, index), []).append(Step(mark, item))
    return steps


def _counted_lists(path: list[ast.AST], scope: Scope) -> Iterator[list[ast.expr]]:
    """The items of each global list whose `len` bounds a loop around the await."""
    headers = [x.iter for x in path if isinstance(x, ast.For)]
    headers += [x.test for x in path if isinstance(x, ast.While)]
    for call in (x for header in headers for x in ast.walk(header) if isinstance(x, ast.Call)):
        for found in origins(call.args[0], scope) if callee_of(call) == "len" and call.args else ():
            if isinstance(found.node, ast.List | ast.Tuple) and found.scope is not scope:
                yield found.node.elts


@functools.lru_cache(maxsize=32768)
def _helpers(node: ast.AST, scope: Scope) -> list[Scope]:
    calls = [] if isinstance(node, Function) else [x for x in ast.walk(node) if type(x) is ast.Call]
    return list(dict.fromkeys(helper for call in calls for helper in called(call, scope)))


@functools.lru_cache(maxsize=32768)
def _steps(node: ast.AST, *, is_test: bool, is_own: bool) -> list[Step]:
    """The paused function's own calls count by callee too, as their arguments may be edited."""
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef() | ast.Constant():
            return []
        case ast.stmt() | ast.match_case() | ast.ExceptHandler() if _has_block(node):
            parts = ast.iter_child_nodes(node)
            tests = [getattr(node, name, None) for name in ("test", "iter", "subject")]
            return [x for p in parts for x in _steps(p, is_test=p in tests, is_own=is_own)]
    calls = list(_outer_calls(node, is_outer=True))
    steps = [_step(call) for call in calls] + [_callee_step(call) for call in calls if is_own]
    sets_a_local = isinstance(node, ast.Assign) and type(node.targets[0]) is ast.Name
    does_more = isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign | ast.Delete)
    if not calls and (is_test or isinstance(node, ast.Assert) or does_more):
        return [_step(node)] if is_own or not sets_a_local else []
    return steps


def _has_block(node: ast.AST) -> bool:
    return hasattr(node, "body") or isinstance(node, ast.Match)


def _outer_calls(node: ast.AST, *, is_outer: bool) -> Iterator[ast.Call]:
    """The calls that are awaited, or are not part of another."""
    if isinstance(node, ast.Call) and is_outer:
        yield node
    is_outer = isinstance(node, ast.Await) or (is_outer and not isinstance(node, ast.Call))
    for child in () if isinstance(node, ast.Lambda) else ast.iter_child_nodes(node):
        yield from _outer_calls(child, is_outer=is_outer)


def _step(node: ast.AST) -> Step:
    return Step(_mark(Speller(()).spell(node, None)), node)


def _callee_step(call: ast.Call) -> Step:
    return Step(_mark(f"call of {Speller(()).spell(call.func, None)}"), call)


def _mark(text: str) -> str:
    return base64.b64encode(hashlib.blake2b(text.encode(), digest_size=3).digest()).decode()


def write_steps(steps: dict[Side, list[Step]]) -> str:
    """As in "a0:Xk3fA9bc b0:7Hq2": each side, and the marks of its steps."""
    marks = {side: "".join(sorted(step.mark for step in steps[side])) for side in sorted(steps)}
    return " ".join(f"{side.letter}{side.loops}:{text}" for side, text in marks.items() if text)


def read_steps(text: str, outer_loops: int) -> Counter[tuple[str, Side]]:
    """How often each mark stands on each side, if the function is called inside that many loops."""
    counts = Counter[tuple[str, Side]]()
    for group in text.split():
        name, _, marks = group.partition(":")
        side = Side(name[0], int(name[1:]) + outer_loops)
        counts.update((marks[n : n + _MARK_SIZE], side) for n in range(0, len(marks), _MARK_SIZE))
    return counts
