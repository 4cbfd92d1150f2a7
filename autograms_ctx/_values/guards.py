"""Finds a closure that has been put away with a variable that will be set again.

The resumed function gets a new variable, so the two would silently drift apart. The source says
where a closure may have been put, and only those places are looked at.
"""

import ast
import functools
import itertools
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from contextvars import ContextVar
from types import CellType, CodeType, FunctionType
from typing import Any

from .._compiler import FunctionSyntax, alternatives, callee_of
from .._errors import ResumeError
from .._wrappers import without_our_decorator
from .codec import ContextValue, Decoder
from .contents import (
    PLAIN,
    TABLE_SIZE,
    cell_contents,
    inside,
    is_code,
    is_constant,
    is_data,
    is_instance,
    is_table,
    parts_of,
    state_of,
)
from .fields import attributes
from .kinds import Node, StoredTool
from .paths import Path, children, is_a
from .references import Names, Pin, UnresolvedReference, is_pinned, spelt
from .sharing import ADDERS, INSERTERS
from .tracing import Reached, Reader, Tracer, TurnNotes

# MERGED _resume/sharing/binding: Keeps what the tools of a paused loop have bound from deps out of the store.
#
# In `partial(search, api_key=deps.key)` the key is only on loan. It is stored as its path and a
# fingerprint, so the tool goes on with that very value or an equal one, and never with another. The
# same goes for a frozen instance that is a global, which is often a client.


def bind_by_name(
    tools: Iterable[object], kept: set[int], names: Names, codes: list[CodeType]
) -> None:
    """`kept` has the ids of the paused functions' own values, and `codes` has their code."""
    of_deps: dict[int, Path] | None = None
    seen: set[int] = set()
    for holder, value in (found for tool in tools for found in _bindings(tool, seen)):
        if id(value) in kept or not _may_be_secret(value, codes):
            continue
        old = names.earlier.get(id(value))
        of_deps = _parts_of_deps(names) if of_deps is None else of_deps
        if old and old.is_checked and not old.has_copy:
            stored = old.stored if is_constant(value) else names.marked_as_bound(value, old.path)
        elif path := of_deps.get(id(value)):
            if len(path) == 2 and (is_instance(value) or not is_constant(value)):
                continue  # Such an attribute is never stored anyway.
            stored = names.marked_as_bound(value, path)
        elif is_instance(value) and (path := names.held(value)) and is_constant(value):
            stored = names.marked_as_bound(value, path)
        else:
            continue
        names.bound.setdefault(id(holder), {})[id(value)] = UnresolvedReference("", stored)


def _bindings(tool: Any, seen: set[int]) -> Iterator[tuple[object, Any]]:
    """Each value that is bound in a partial, closure or default, with the object that holds it."""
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
    """Python shares short and literal strings, so to be in deps too says nothing about them."""
    if type(value) in (str, bytes):
        return len(value) > 1 and not any(value is x for code in codes for x in code.co_consts)  # type: ignore[arg-type]
    is_simple = is_constant(value) and not (is_instance(value) or (is_a(value, tuple) and value))
    return is_data(value) and not is_simple


def _parts_of_deps(names: Names) -> dict[int, Path]:
    """By id, the shortest path to each of the nearest objects in deps."""
    found: dict[int, Path] = {}
    queue: list[tuple[object, Path]] = [(names.anchors.get("@deps"), ("@deps",))]
    for owner, path in itertools.islice(queue, TABLE_SIZE):
        for step, value in () if is_table(owner) or is_code(owner) else children(owner):
            if id(value) not in found:
                found[id(value)] = *path, step
                queue += [(value, (*path, step))] if type(value) not in PLAIN else []
    return found


# MERGED _resume/sharing/copies: Fails a turn that has changed a copy of shared data, since that change would be lost.


def watch_copies(nodes: list[Node], decoder: Decoder) -> None:
    """Note the state of each copy that `decoder` has given in place of a shared object."""
    names = decoder.names

    def is_named(item: object) -> bool:
        return id(item) in names.earlier or names.held(item) is not None

    for copy, stored in _copies(nodes, decoder):
        for item in inside(copy, is_named):
            if not is_named(item) and (item is copy or id(item) not in names.copies):
                pin = Pin(item, stored if item is copy else (), has_copy=True)
                names.copies[id(item)] = pin, state_of(item), spelt(stored)


def _copies(nodes: list[Node], decoder: Decoder) -> Iterator[tuple[Any, tuple[str, ...]]]:
    objects = decoder.objects
    for number, value in objects.items():
        if nodes[number][0] == "either":
            _, (copy,), (name,) = nodes[number]
            stored = nodes[name][2:]
            # Format 2 let a program change a copy. After a redaction, no path is left.
            if value is objects.get(copy) and (is_pinned(stored) or not stored):
                yield value, stored


def refuse_changed_copies(names: Names) -> None:
    for pin, (text, parts), where in names.copies.values():
        text_now, parts_now = state_of(pin.value)
        if (
            text_now != text
            or len(parts_now) != len(parts)
            or not all(map(_same, parts, parts_now))
        ):
            cause = f"it changes a copy of {where or 'shared data'}"
            error = ResumeError(
                f"The program cannot go on: {cause}. It was holding that object at a pause, and "
                "this process does not have the object as it was then, so the change would be "
                "lost. Fetch it again after the pause, and change it then. To start this "
                "conversation's program afresh, use bot.restart(id)."
            )
            error.cause = cause
            raise error


def _same(old: object, new: object) -> bool:
    return old is new or (type(old) is type(new) and type(old) in PLAIN and old == new)


# MERGED _resume/sharing/context_variables: Finds the program's own ContextVars that a turn has set. They are kept as locals are.

_UNSET = object()


def others_variables(notes: TurnNotes) -> list[tuple[ContextVar[Any], object]]:
    """All that have a value in the turn, but for this library's."""
    found = (notes.context() or {}).items()
    return [item for item in found if not item[0].name.startswith("autograms_ctx.")]


def context_values(notes: TurnNotes, tracer: Tracer) -> Iterator[tuple[ContextValue, bool]]:
    """Each with whether a paused function names it. Only then is it sure to be needed."""
    names = tracer.names
    for variable, value in others_variables(notes):
        named = _named(variable, tracer)
        is_set = variable in names.context_variables or any(is_set for _, is_set in named)
        if is_set or notes.at_first.get(variable, _UNSET) is not value:
            path = names.held(variable) or next((path for path, _ in named), None)
            if lasting := path or _in_the_program(variable, names):
                names.pin_client(variable, lasting)
                yield ContextValue(variable, value), path is not None


def _named(variable: ContextVar[Any], tracer: Tracer) -> list[tuple[Path, bool]]:
    """Its path for each use in this turn, and whether that use was to set it."""
    uses = []
    for reader, node in tracer.sightings.get(id(variable), ()):
        parent = reader.syntax.parents.get(node)
        if isinstance(parent, ast.Attribute) and (path := tracer.path_of(variable)):
            uses.append((path, parent.attr == "set"))
    return uses


_paths: dict[str, tuple[int, Path | None]] = {}  # By name: a variable's id, and where it was found.


def _in_the_program(variable: ContextVar[Any], names: Names) -> Path | None:
    """Libraries set variables in every turn. Each is searched for only once."""
    identity, path = _paths.get(variable.name, (0, None))
    if identity != id(variable) or (path and not names.leads_to(path, variable)):
        _paths[variable.name] = id(variable), (path := names.path_in_the_program(variable))
    return path


# MERGED _resume/sharing/escapes: Finds a closure that has been put away with a variable that will be set again.
#
# The resumed function gets a new variable, so the two would silently drift apart. The source says
# where a closure may have been put, and only those places are looked at.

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
    nested = (x for x in syntax.nested_functions if syntax.locals_read_by(x) & {*variables})
    return {getattr(node, "name", node) for node in nested}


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
                        given = callee.syntax.arguments_in(node, is_bound=receiver is not None)
                        passed: set[ast.AST | str] = {x for x in given if has_one(given[x])}
                        yield from _places(callee, passed, (*way, callee.function))


def _cells_in(value: Any, depth: int) -> Iterator[CellType]:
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
