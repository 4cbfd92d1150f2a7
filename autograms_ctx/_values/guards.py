"""Two precautions about the functions that a paused program has made.

`bind_by_name` keeps secrets out of the store. In `tools=[partial(search, api_key=deps.key)]`, the
key belongs to deps. It is stored as its path and a fingerprint, so after the pause the tool has
that very value or an equal one, and never another.

`escaped_variable` finds a closure that was put into shared data, as by `CALLBACKS.append(lambda:
count)`, while the paused function will set `count` again. The resumed function gets a new variable,
so the two would silently drift apart. The source says where a closure may have been put, and only
those places are searched.
"""

import ast
import functools
import itertools
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from types import CellType, CodeType, FunctionType
from typing import Any

from .._code import alternatives, callee_of
from .._compiler import FunctionSyntax
from .._wrappers import without_our_decorator
from .contents import (
    LARGE,
    PLAIN,
    cell_contents,
    is_code,
    is_constant,
    is_data,
    is_instance,
    is_large,
    parts_of,
)
from .fields import attributes
from .insertions import ADDERS, INSERTERS
from .kinds import StoredTool
from .paths import Path, children, is_a
from .reader import FunctionReader, Located
from .references import References, UnresolvedReference

# Values that tools have bound


def bind_by_name(
    tools: Iterable[object], kept: set[int], references: References, codes: list[CodeType]
) -> None:
    """Have what `tools` have bound from deps stored by name, and not by value.

    So is a frozen instance that a global holds, as that is often a client. `kept` has the ids of
    the paused functions' own values, which are stored anyway, and `codes` has their code.
    """
    shared = references.shared
    in_deps: dict[int, Path] | None = None
    seen: set[int] = set()
    for holder, value in (found for tool in tools for found in _bindings(tool, seen)):
        if id(value) in kept or not _may_be_secret(value, codes):
            continue
        old = shared.earlier.get(id(value))
        in_deps = _parts_of_deps(references) if in_deps is None else in_deps
        if old and old.must_be_equal and not old.has_copy:  # It was bound at an earlier pause.
            stored = old.stored if is_constant(value) else shared.stored_as_bound(value, old.path)
        elif path := in_deps.get(id(value)):
            if len(path) == 2 and (is_instance(value) or not is_constant(value)):
                continue  # Such an attribute of deps is stored by name anyway.
            stored = shared.stored_as_bound(value, path)
        elif is_instance(value) and (path := references.direct_path(value)) and is_constant(value):
            stored = shared.stored_as_bound(value, path)
        else:
            continue
        references.bound.setdefault(id(holder), {})[id(value)] = UnresolvedReference("", stored)


def _bindings(tool: Any, seen: set[int]) -> Iterator[tuple[object, Any]]:
    """Yield each holder in a partial, a closure or a function's defaults, with a value it binds."""
    holders: list[Any] = []
    inner: list[Any] = []
    if id(tool) in seen:
        return
    seen.add(id(tool))
    if type(tool) is functools.partial:
        holders, inner = [tool.args, tool.keywords], [tool.func]
    elif type(tool) is FunctionType and parts_of(tool):
        holders = [*(tool.__closure__ or ()), tool.__defaults__, tool.__kwdefaults__]
    elif is_a(tool, StoredTool):
        inner = [tool.function, tool.approve]
    for holder in holders:
        for value in parts_of(holder):
            inner.append(value)
            yield holder, value
    for value in inner:
        yield from _bindings(value, seen)


def _may_be_secret(value: object, codes: list[CodeType]) -> bool:
    """Whether finding `value` in deps too would show that it came from there.

    It would not for a small number or a literal string, since Python reuses one object for those.
    """
    if type(value) in (str, bytes):
        return len(value) > 1 and not any(value is x for code in codes for x in code.co_consts)  # type: ignore[arg-type]
    is_simple = is_constant(value) and not (is_instance(value) or (is_a(value, tuple) and value))
    return is_data(value) and not is_simple


def _parts_of_deps(references: References) -> dict[int, Path]:
    """Return, by id, the shortest path to each of the nearest objects in deps."""
    found: dict[int, Path] = {}
    queue: list[tuple[object, Path]] = [(references.anchors.get("@deps"), ("@deps",))]
    for owner, path in itertools.islice(queue, LARGE):
        for step, value in () if is_large(owner) or is_code(owner) else children(owner):
            if id(value) not in found:
                found[id(value)] = *path, step
                queue += [(value, (*path, step))] if type(value) not in PLAIN else []
    return found


# Closures that have escaped

_DEPTH = 3  # How many levels deep a shared object is searched for a closure.


def escaped_variable(reader: FunctionReader, cells: dict[str, CellType]) -> str | None:
    """Return the name of one of `cells` that a closure in shared data has too, or None."""
    for place in _destinations(reader, _closures_using(reader.syntax, cells)):
        for cell in _cells_in(place.value, _DEPTH) if place.path else ():
            for name in cells:
                if cells[name] is cell:
                    return name
    return None


def _closures_using(syntax: FunctionSyntax, variables: Collection[str]) -> set[ast.AST | str]:
    """Return the lambdas, and the names of the nested functions, that read any of `variables`."""
    nested = (x for x in syntax.nested_functions if syntax.locals_read_by(x) & {*variables})
    return {getattr(node, "name", node) for node in nested}


def _mentions(node: ast.AST, closures: Collection[ast.AST | str]) -> bool:
    return any((x.id if isinstance(x, ast.Name) else x) in closures for x in ast.walk(node))


def _carries(node: ast.AST, closures: Collection[ast.AST | str]) -> bool:
    """Whether `node` is one of `closures`, or makes an object from one, as `partial(f)` does."""
    parts: Iterable[ast.AST] = alternatives(node)
    if isinstance(node, ast.Call) and (
        callee_of(node) == "partial" or callee_of(node)[:1].isupper()
    ):
        parts = (*node.args, *node.keywords)
    is_one = node in closures or (isinstance(node, ast.Name) and node.id in closures)
    return is_one or any(_carries(part, closures) for part in parts)


def _destinations(
    reader: FunctionReader, closures: set[ast.AST | str], callers: tuple[object, ...] = ()
) -> Iterator[Located]:
    """Yield the objects into which the function, or one that it calls, may put `closures`.

    Each closure is given as the node of a lambda, or as the name of a variable that holds it.
    """
    syntax = reader.syntax

    def carries_one(node: ast.AST) -> bool:
        return _carries(node, closures)

    closures |= {name for name in syntax.locals if any(map(carries_one, syntax.sources(name)))}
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
                    yield from () if is_own else reader.candidates(target)
            case ast.AugAssign(target, _, value) | ast.AnnAssign(target, _, ast.expr() as value):
                yield from reader.candidates(target) if carries_one(value) else ()
            case ast.Call(function, arguments) if callee_of(node) in ADDERS | INSERTERS:
                if _mentions(node, closures):
                    yield from reader.candidates(
                        arguments[0] if callee_of(node) in INSERTERS else function
                    )
        match node:
            case ast.Call(function) if any(map(carries_one, (*node.args, *node.keywords))):
                for found, receiver in reader.callees(function):
                    callee = reader.enter(found, node, receiver)
                    if callee and callee.function not in callers:
                        given = callee.syntax.arguments_in(node, is_bound=receiver is not None)
                        passed: set[ast.AST | str] = {x for x in given if carries_one(given[x])}
                        yield from _destinations(callee, passed, (*callers, callee.function))


def _cells_in(value: Any, depth: int) -> Iterator[CellType]:
    """Yield the cells of the closures in `value`, down to `depth` levels."""
    if type(value) is FunctionType:
        for cell in getattr(without_our_decorator(value), "__closure__", None) or ():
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
