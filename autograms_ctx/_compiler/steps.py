"""Records what a function has already done at an await, and what it has still to do.

If a deploy moves `charge()` from before a pause to after it, a paused conversation would charge
twice. To catch that, a position lists the *steps* around its await. A step is a call, the test of a
block, or a statement that has no call. Each is stored as a short fingerprint, under its *timing*:

    reserve()                   b0    before the await, and outside any loop around it
    for item in cart:           b0
        charge(item)            b1    before the await, and inside one loop with it
        await reply("Next?")
        ship(item)              a1    after the await, in that loop
    close()                     a0    after the await

`changes` compares the stored steps with today's. As they are stored, nothing here may change.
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

from .._code import callee_of
from .definitions import Function, Scope, functions_called_by, possible_values
from .hashing import AstHasher

BEFORE, AFTER = "b", "a"
# In another branch than the await. That is recorded only in a loop, where an earlier pass may have
# run the step.
OTHER_BRANCH = "s"
# Not a step, but an item of a global list that a loop around the await goes through by index. The
# number of such a timing is the item's index.
LIST_ITEM = "i"
_FINGERPRINT_SIZE = 4
_MOST_ITEMS = 200


class Timing(NamedTuple):
    """When a step runs, as seen from an await."""

    when: str  # One of the four letters above.
    loops: int  # How many loops are around both the step and the await. `while True` is not one.


class Step(NamedTuple):
    """One thing that a function does."""

    fingerprint: str
    node: ast.AST


def steps_around(path: list[ast.AST], scope: Scope) -> dict[Timing, list[Step]]:
    """Return the steps around the await that `path` leads to, by their timing."""
    steps: dict[Timing, list[Step]] = {}
    parts_by_timing: dict[Timing, list[ast.AST]] = {}
    tests = {getattr(node, name, None) for node in path for name in ("test", "iter", "subject")}
    loops = 0
    for timing, part in timed_parts(path):
        found = _steps_in(part, is_test=part in tests, is_paused_function=True)
        steps.setdefault(timing, []).extend(found)
        parts_by_timing.setdefault(timing, []).append(part)
        loops = max(loops, timing.loops)
    for call in path:  # In `charge(await ...)`, the call is still to come.
        if isinstance(call, ast.Call):
            steps.setdefault(Timing(AFTER, loops), []).append(_callee_step(call))
    for timing, parts in parts_by_timing.items():
        steps[timing] += _steps_in_callees(parts, scope)
    for items in _indexed_lists(path, scope):
        for index, item in enumerate(items[:_MOST_ITEMS]):
            fingerprint = _fingerprint(f"item {AstHasher().canonical(item)}")
            steps.setdefault(Timing(LIST_ITEM, index), []).append(Step(fingerprint, item))
    return steps


def write_steps(steps: dict[Timing, list[Step]]) -> str:
    """Return `Position.steps`, as in "a0:Xk3fA9bc b0:7Hq2": each timing, and its fingerprints."""
    groups = []
    for timing in sorted(steps):
        if fingerprints := "".join(sorted(step.fingerprint for step in steps[timing])):
            groups.append(f"{timing.when}{timing.loops}:{fingerprints}")
    return " ".join(groups)


def read_steps(text: str, outer_loops: int) -> Counter[tuple[str, Timing]]:
    """Count how often each fingerprint has each timing in `text`, which is a `Position.steps`.

    `outer_loops` is the number of loops that the function's callers are in. It is added to each
    timing, so that the steps of different functions on one stack can be compared.
    """
    counts = Counter[tuple[str, Timing]]()
    for group in text.split():
        name, _, fingerprints = group.partition(":")
        timing = Timing(name[0], int(name[1:]) + outer_loops)
        counts.update(
            (fingerprints[n : n + _FINGERPRINT_SIZE], timing)
            for n in range(0, len(fingerprints), _FINGERPRINT_SIZE)
        )
    return counts


# Dividing a function into what is before an await and what is after it


def path_to(wait: ast.Await, function: ast.AST) -> list[ast.AST]:
    """Return the nodes from `function` down to `wait`, including both."""
    parents, path = _parents(function), list[ast.AST]([wait])
    while path[-1] is not function:
        path.append(parents[path[-1]])
    return path[::-1]


@functools.lru_cache(maxsize=16)
def _parents(function: ast.AST) -> dict[ast.AST, ast.AST]:
    return {child: node for node in ast.walk(function) for child in ast.iter_child_nodes(node)}


def timed_parts(path: list[ast.AST]) -> Iterator[tuple[Timing, ast.AST]]:
    """Yield each part of the function that branches off `path`, with its timing."""
    loops = 0
    for node, inner in itertools.pairwise(path):
        parts, branches = _children_in_order(node), _exclusive_branches(node)
        is_loop = isinstance(node, ast.For) or (
            isinstance(node, ast.While) and not isinstance(node.test, ast.Constant)
        )
        repeated = node.body if is_loop and inner in node.body else []  # type: ignore[attr-defined]
        own = next((branch for branch in branches if inner in branch), None)
        others = {x for branch in branches if own and branch is not own for x in branch}
        when = BEFORE
        for part in parts:
            if part is inner:
                when = AFTER
            elif part not in others or loops:
                yield (
                    Timing(OTHER_BRANCH if part in others else when, loops + (part in repeated)),
                    part,
                )
        loops += bool(repeated)
    call = path[-1].value  # type: ignore[attr-defined]
    # The awaited call's own arguments have been evaluated.
    for argument in [*call.args, *call.keywords] if isinstance(call, ast.Call) else ():
        yield Timing(BEFORE, loops), argument


def _children_in_order(node: ast.AST) -> list[ast.AST]:
    """Return the children of `node` in the order in which Python evaluates them."""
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


def _exclusive_branches(node: ast.AST) -> list[list[ast.AST]]:
    """Return the groups of children of which only one runs, such as an `if` body and its `else`."""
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


# The steps in a piece of code


@functools.lru_cache(maxsize=32768)
def _steps_in(node: ast.AST, *, is_test: bool, is_paused_function: bool) -> list[Step]:
    """Return the steps in a statement or an expression. `is_test` says that it heads a block.

    In the paused function, each call gives a second step for its callee alone. So a call that has
    moved is recognised even if its arguments were edited too. In other functions, a statement that
    only sets a local is no step.
    """
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef() | ast.Constant():
            return []
        case ast.stmt() | ast.match_case() | ast.ExceptHandler() if _has_block(node):
            parts = ast.iter_child_nodes(node)
            tests = [getattr(node, name, None) for name in ("test", "iter", "subject")]
            return [
                x
                for p in parts
                for x in _steps_in(p, is_test=p in tests, is_paused_function=is_paused_function)
            ]
    calls = list(_outer_calls(node, is_outer=True))
    steps = [_step(call) for call in calls] + [
        _callee_step(call) for call in calls if is_paused_function
    ]
    sets_a_local = isinstance(node, ast.Assign) and type(node.targets[0]) is ast.Name
    does_more = isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign | ast.Delete)
    if not calls and (is_test or isinstance(node, ast.Assert) or does_more):
        return [_step(node)] if is_paused_function or not sets_a_local else []
    return steps


def _has_block(node: ast.AST) -> bool:
    return hasattr(node, "body") or isinstance(node, ast.Match)


def _outer_calls(node: ast.AST, *, is_outer: bool) -> Iterator[ast.Call]:
    """Yield the calls that are awaited or not inside another call: `f(g(x))` is only one step."""
    if isinstance(node, ast.Call) and is_outer:
        yield node
    is_outer = isinstance(node, ast.Await) or (is_outer and not isinstance(node, ast.Call))
    for child in () if isinstance(node, ast.Lambda) else ast.iter_child_nodes(node):
        yield from _outer_calls(child, is_outer=is_outer)


def _step(node: ast.AST) -> Step:
    return Step(_fingerprint(AstHasher().canonical(node)), node)


def _callee_step(call: ast.Call) -> Step:
    return Step(_fingerprint(f"call of {AstHasher().canonical(call.func)}"), call)


def _fingerprint(text: str) -> str:
    """Return a hash of `text` in four characters. It is short because a position has many."""
    return base64.b64encode(hashlib.blake2b(text.encode(), digest_size=3).digest()).decode()


def _steps_in_callees(parts: list[ast.AST], scope: Scope) -> list[Step]:
    """Return the steps of the program's functions that `parts` call, directly or not."""
    steps: list[Step] = []
    callees = list(dict.fromkeys(x for part in parts for x in _functions_called_in(part, scope)))
    seen = {scope, *callees}
    for callee in callees:  # The list grows on the way.
        for statement in callee.node.body if callee is not scope else ():
            with suppress(RecursionError):  # A function may be too deeply nested to be read.
                steps += _steps_in(statement, is_test=False, is_paused_function=False)
            new = [x for x in _functions_called_in(statement, callee) if x not in seen]
            callees += new
            seen.update(new)
    return steps


@functools.lru_cache(maxsize=32768)
def _functions_called_in(node: ast.AST, scope: Scope) -> list[Scope]:
    """Return the program's own functions that running `node` may call directly."""
    calls = [] if isinstance(node, Function) else [x for x in ast.walk(node) if type(x) is ast.Call]
    return list(dict.fromkeys(x for call in calls for x in functions_called_by(call, scope)))


def _indexed_lists(path: list[ast.AST], scope: Scope) -> Iterator[list[ast.expr]]:
    """Yield the items of each global list whose `len` bounds a loop around the await.

    An example is `FIELDS` in `for n in range(len(FIELDS))`.
    """
    headers = [x.iter for x in path if isinstance(x, ast.For)]
    headers += [x.test for x in path if isinstance(x, ast.While)]
    for call in (x for header in headers for x in ast.walk(header) if isinstance(x, ast.Call)):
        if callee_of(call) != "len" or not call.args:
            continue
        for found in possible_values(call.args[0], scope):
            if isinstance(found.node, ast.List | ast.Tuple) and found.scope is not scope:
                yield found.node.elts
