"""The lines at which a pause makes a program differ from plain Python, in a way that is allowed.

docs/reference/pausing.md lists those exceptions. This reads the source alone, and errs towards
a note.
"""

import ast
import functools
import inspect
import types
from collections.abc import Iterator
from typing import Any

from .._public import is_ours
from .._resume import (
    PICKERS,
    VIEWS,
    FunctionSyntax,
    Stop,
    alternatives,
    argument_chains,
    binds,
    callee_of,
    changes_to,
    closures_of,
    links,
    mentions,
    parameters,
    plain_reader,
    root_name,
    syntax_of,
)
from .frozen_prompts import frozen_prompts
from .functions import Place, ProgramFunction
from .outline import Outline

_KEEPERS = {"create_task", "ensure_future", "start_soon", "call_soon", "call_later", "call_at"}
_KEEPERS |= {"add_done_callback", "submit", "Thread", "Timer", "connect", "subscribe"}
_LOOKUPS = {"get", "setdefault", "values", "items"}
_COPIERS = {"copy", "model_copy", "model_dump", "split", "json"}
_MOST_STEPS = 8  # Through variables, callers and callees.

_COPY = (
    "{0} is shared data, and after a pause it is a copy, so this does not change the original. "
    "Fetch {0} again after the pause."
)
_PUBLISHED = (
    "{0} was also put into shared data, and after a pause it is a copy, so this does not change "
    "that one. Put {0} there again afterwards."
)
_DEPS = (
    "{0} is kept across a pause, and is then what the next turn's deps have. "
    "To keep this turn's value, copy it or put it in user_globals."
)
_CLOSURE = (
    "a nested function that may outlive the turn shares {0}, and will not see it set after a "
    "pause. Pass it the value as an argument."
)


def notes_on(outline: Outline) -> list[tuple[Place, str]]:
    everyone: dict[ProgramFunction, _Notes] = {}
    for function in outline.functions:
        if function.syntax:
            everyone[function] = _Notes(outline, function, function.syntax, everyone)
    found = {
        (function.place(node.lineno), note)
        for function, notes in everyone.items()
        for node, note in notes.all()
    }
    return sorted(found.union(frozen_prompts(outline)))


class _Notes:
    """The notes on one function, about the variables that it keeps across its `stops`."""

    def __init__(
        self,
        outline: Outline,
        function: ProgramFunction,
        syntax: FunctionSyntax,
        everyone: dict[ProgramFunction, "_Notes"],
    ) -> None:
        self._outline, self._function, self._syntax = outline, function, syntax
        self._stops, self._everyone = outline.pauses_in(function), everyone
        # Variables may be set from each other in many ways, so each answer is kept.
        self._is_copy = functools.cache(self._may_be_copy)
        self._is_shared = functools.cache(self._may_be_shared)

    def all(self) -> Iterator[tuple[ast.expr, str]]:
        kept = {local.name for stop in self._stops for local in stop.locals if not local.receives}
        for name in kept & self._syntax.locals:
            for value in self._syntax.values.get(name, ()):
                if isinstance(value, ast.Attribute | ast.Subscript) and self._is_deps(value.value):
                    yield value, _DEPS.format(name)
            is_copy = self._is_copy(ast.Name(name), _MOST_STEPS)
            published = [node.lineno for node in self._publications(name)]
            if is_copy or published:
                note = (_COPY if is_copy else _PUBLISHED).format(name)
                for node in self._changes_after_a_pause(name):
                    if max(published, default=0) < node.lineno:  # Or the change is saved after all.
                        yield node, note
        yield from self._loops()
        yield from self._closures()

    def _loops(self) -> Iterator[tuple[ast.expr, str]]:
        """Changes to the items of a loop that goes on over a copy."""
        for loop in {x for stop in self._stops for x in self._around(stop.node)}:
            if isinstance(loop, ast.For) and self._is_copy(_container(loop.iter), _MOST_STEPS):
                for name in binds([loop.target]):
                    changes = changes_to(plain_reader(self._function.inner, self._syntax), {name})
                    yield from ((x, _COPY.format(name)) for x in changes if loop in self._around(x))

    def _is_deps(self, node: ast.expr, steps: int = _MOST_STEPS) -> bool:
        match node:
            case ast.Name(name) if steps:
                return any(self._is_deps(v, steps - 1) for v in self._syntax.values.get(name, ()))
            case ast.Attribute(_, "deps"):
                return True
        return callee_of(node) == "get_deps"

    def _may_be_copy(self, node: ast.expr, steps: int) -> bool:
        """Whether `node` may be shared data that has no name of its own to be stored by."""
        match node:
            case _ if not steps:
                return False
            case ast.Name(name):
                values, items = self._syntax.values.get(name, ()), self._syntax.items.get(name, ())
                return (
                    any(self._is_copy(value, steps - 1) for value in values)
                    or any(self._is_shared(each, steps - 1) for each in items)
                    or any(them._is_copy(given, steps - 1) for them, given in self._given(name))
                )
            case ast.Attribute(owner) | ast.Subscript(owner) if self._is_deps(owner):
                return False
            case ast.Attribute(ast.Name("self")) if self._outline.is_on_the_root(self._function):
                return False
        if parts := alternatives(node):
            return any(self._is_copy(part, steps - 1) for part in parts)
        return not self._is_deps(node) and self._is_shared(node, steps)

    def _may_be_shared(self, node: ast.expr, steps: int) -> bool:
        """Whether `node` may be, or have as its items, objects that belong to no conversation."""
        match node:
            case _ if not steps:
                return False
            case _ if self._is_deps(node):
                return True
            case ast.Name(name) if name in self._syntax.locals:
                return (
                    name in self._syntax.imports
                    or name == "cls"
                    or (name == "self" and self._outline.is_on_the_root(self._function))
                    or any(self._is_shared(x, steps - 1) for x in self._syntax.sources(name))
                    or any(them._is_shared(given, steps - 1) for them, given in self._given(name))
                )
            case ast.Name(name):
                return _is_shared_global(self._function.names.get(name))
            case ast.Attribute(inner) | ast.Subscript(inner) | ast.Await(inner):
                return self._is_shared(inner, steps)
            case ast.Call(ast.Attribute(inner, method)) if method in _LOOKUPS:
                return self._is_shared(inner, steps)
            case ast.Call(_, [first, *_]) if callee_of(node) in PICKERS | VIEWS:
                return self._is_shared(first, steps)
            case ast.Call(callee):
                callees = [
                    x for x in self._outline.callees(self._function, callee) if x is not None
                ]
                if not callees and isinstance(
                    callee, ast.Attribute
                ):  # A method of a repository, say.
                    return callee.attr not in _COPIERS and self._is_shared(callee.value, steps)
                return any(map(_returns_shared, callees))
            case ast.GeneratorExp(_, [first, *_]) | ast.ListComp(_, [first, *_]):
                return self._is_shared(first.iter, steps)
        return any(self._is_shared(part, steps) for part in alternatives(node))

    def _given(self, name: str) -> Iterator[tuple["_Notes", ast.expr]]:
        """What each caller passes for the parameter `name`, with the notes of that caller."""
        own = parameters(self._syntax.node.args)
        is_bound = own[:1] in (["self"], ["cls"])
        for caller, call in self._outline.calls_of(self._function) if name in own else ():
            given = argument_chains(call, self._syntax, is_bound=is_bound)
            if is_bound and isinstance(call.func, ast.Attribute):
                given[own[0]] = call.func.value
            if name in given and caller in self._everyone:
                yield self._everyone[caller], given[name]

    def _publications(self, name: str) -> Iterator[ast.stmt | ast.expr]:
        """Where the variable is put into shared data, or handed to a method of that."""
        for node in self._syntax.nodes:
            match node:
                case ast.Assign(targets, value):
                    stored, places = [*targets, value], targets
                case ast.Call(ast.Attribute(place, _), arguments) if self._syntax.is_discarded(
                    node
                ):
                    stored, places = arguments, [place]
                case _:
                    continue
            is_stored = any(isinstance(x, ast.Name) and x.id == name for x in stored)
            others = (place for place in places if root_name(place) != name)
            if is_stored and any(self._is_shared(place, _MOST_STEPS) for place in others):
                yield node

    def _changes_after_a_pause(self, name: str) -> Iterator[ast.expr]:
        stops = [stop for stop in self._stops if any(x.name == name for x in stop.locals)]
        for node in changes_to(plain_reader(self._function.inner, self._syntax), {name}):
            if any(self._follows(node, stop, name) for stop in stops):
                yield node

    def _follows(self, change: ast.expr, stop: Stop, name: str) -> bool:
        """Whether `change` may run after `stop`, on something that the stop has made a copy of."""
        statement = self._statement(stop.node)
        if statement is self._statement(change):  # What it has in hand is stored by its path.
            in_hand = {local.origin for local in stop.locals}
            return not any(x in in_hand and root_name(x) == name for x in ast.walk(change))
        loops = {part for part in self._around(change) if isinstance(part, ast.For | ast.While)}
        return statement.lineno <= change.lineno or not loops.isdisjoint(self._around(stop.node))

    def _around(self, node: ast.AST) -> list[ast.AST]:
        parent = self._syntax.parents.get(node)
        return [parent, *self._around(parent)] if parent else []

    def _statement(self, node: ast.AST) -> ast.stmt:
        return next(part for part in self._around(node) if isinstance(part, ast.stmt))

    def _closures(self) -> Iterator[tuple[ast.expr, str]]:
        for name in {name for stop in self._stops for name in stop.rebound}:
            closures = closures_of(self._syntax, [name])
            for call in self._function.calls():
                if callee_of(call) in _KEEPERS and mentions(call, closures):
                    yield call, _CLOSURE.format(name)


def _container(iterable: ast.expr) -> ast.expr:
    """What a loop holds on to, behind any views of it."""
    match iterable:
        case ast.Call(ast.Attribute(inner, "values" | "items")):
            return inner
        case ast.Call(ast.Name("enumerate" | "reversed"), [inner, *_]):
            return _container(inner)
    return iterable


def _is_shared_global(value: object) -> bool:
    if isinstance(value, types.ModuleType):
        return not is_ours(value.__name__)
    return not (value is None or inspect.isroutine(value) or is_ours(type(value).__module__))


def _returns_shared(function: Any) -> bool:
    """Whether it may return what it has found by a global, or by `self`."""
    function = inspect.unwrap(function) if inspect.isfunction(function) else None
    syntax = function and syntax_of(function.__code__, function.__code__.co_filename)
    if not function or not syntax or is_ours(function.__module__):
        return False
    chains = syntax.returns()
    for chain in chains:
        name, calls = root_name(chain), [x for x in links(chain) if isinstance(x, ast.Call)]
        if callee_of(chain) in PICKERS and isinstance(chain, ast.Call) and chain.args:
            first = chain.args[0]
            chains.append(
                first.generators[0].iter if isinstance(first, ast.GeneratorExp) else first
            )
        elif all(callee_of(call) in _LOOKUPS for call in calls):
            is_global = name not in syntax.locals
            if name in ("self", "cls") or (
                is_global and _is_shared_global(function.__globals__.get(name))
            ):
                return True
            chains += [source for source in syntax.sources(name) if source not in chains]
    return False
