"""Follows a chain such as `USERS[id].notes` through the live objects, to learn the path it took.

None of the program's code runs. Where the chain goes through a variable, a call or a property, the
source is followed instead: the assignments, or the callee's `return`s. So the result is a series of
candidates, and the right one is known by its identity. `wanted` has the ids that are sought, or is
None for any. A container is searched only if the key that the program used is not known.
"""

import ast
import builtins
import functools
import gc
import inspect
import itertools
import sys
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import Context, ContextVar
from dataclasses import dataclass, field
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from .._code import is_program_code
from .._compiler import (
    FunctionSyntax,
    alternatives,
    callee_of,
    mangle,
    syntax_of,
)
from .._errors import CannotResolve
from .._public import is_ours
from .._wrappers import resumable_of, without_decorators, without_our_decorator
from .contents import PLAIN, TABLE_SIZE, container_class, is_data, is_key, is_table
from .fields import attributes
from .paths import NO_STEP, Path, children, follow, is_a, item_of, item_step
from .references import Names

# MERGED _resume/sharing/notes: What the expressions in decorated functions have come to, during one turn.
#
# A value that could be a key is kept. Of any other only the id is, so that it is freed when Python
# would free it. The ids say which expressions a kept object has come through, and so which chains are
# worth following. What has no note has not run.

MOST_NOTES = 1_000  # For one expression. With this many, it may have come to anything.
NO_KEY = object()


class FunctionNotes:
    """The notes of all calls of one function."""

    def __init__(self, turn: "TurnNotes") -> None:
        self.values: dict[int, dict[int, Any]] = defaultdict(dict)  # By expression, and by id.
        self.entries: list[Any] = []  # The `Reentry` of each call that was resumed.
        self.turn = weakref.ref(turn)

    def note(self, number: int, value: Any) -> Any:
        seen = self.values[number]
        if len(seen) < MOST_NOTES:
            try:
                seen[id(value)] = value if type(value) in PLAIN or is_key(value) else NO_KEY
            except Exception:  # A proxy may refuse to be looked at. The program must not notice.
                seen[id(value)] = NO_KEY
        return value


class TurnNotes:
    """The notes of each `Resumable` that has run in `context`, and how that context began."""

    def __init__(self, context: Context) -> None:
        self.functions: dict[Any, FunctionNotes] = {}
        self.context, self.at_first = weakref.ref(context), context.copy()


_turn_notes: ContextVar[TurnNotes] = ContextVar("autograms_ctx.notes")


def start_notes(context: Context) -> None:
    """Have the decorated functions that run in `context` take notes, for one turn."""
    context.run(_turn_notes.set, TurnNotes(context))


def notes_for(function: Any, entry: Any) -> FunctionNotes:
    """For a call of `function` that begins, or with an `entry` goes on."""
    turn = _turn_notes.get(None) or TurnNotes(Context())
    notes = turn.functions.get(function) or turn.functions.setdefault(function, FunctionNotes(turn))
    if entry:
        notes.entries.append(entry)
    return notes


# MERGED _resume/sharing/reaching: Follows a chain such as `USERS[id].notes` through the live objects, to learn the path it took.
#
# None of the program's code runs. Where the chain goes through a variable, a call or a property, the
# source is followed instead: the assignments, or the callee's `return`s. So the result is a series of
# candidates, and the right one is known by its identity. `wanted` has the ids that are sought, or is
# None for any. A container is searched only if the key that the program used is not known.

_MOST_CALLS = 6  # How deep callees are followed.
_PICKERS = {"next", "min", "max", "choice"}  # They return an item of their first argument.
_VIEWS = {"reversed", "enumerate", "iter", "filter", "zip", "islice", "chain", "values", "items"}
# They put the items of their arguments, or of their object, into another container.
COPIERS = {"list", "tuple", "set", "frozenset", "dict", "deque", "sorted", "copy", "replace"}
COPIERS |= {"sample", "choices", "nlargest", "nsmallest", "extend", "update"}
# These call one of their arguments, the one at this place, with those after it.
_RUNNERS = {"to_thread": 0, "run_sync": 0, "run_in_threadpool": 0, "run_in_executor": 1}
_LOOKUPS = ("get", "setdefault", "__getitem__", "__getattr__")  # Followed in a library's code too.

Wanted = frozenset[int] | None


class Reached(NamedTuple):
    """An object, and the path to it if it is shared."""

    value: Any
    path: Path | None


Candidates = Iterator[Reached]


def subject_of(value: Any) -> Any:
    """A bound method's object; or anything else itself."""
    return value.__self__ if is_a(value, MethodType | BuiltinMethodType) else value


class Tracer:
    """Finds the paths of objects for one stop, from the notes of all functions that have run."""

    def __init__(self, names: Names, notes: Mapping[Any, FunctionNotes]) -> None:
        self.names, self.may_search = names, True
        self.lost: list[ast.AST] = []  # The links that could not be followed.
        self.readers = {function: _reader_of(function, notes[function], self) for function in notes}
        # By id, the expressions that have come to an object.
        self.sightings: dict[int, list[tuple[Reader, ast.AST]]] = defaultdict(list)
        self.paths: dict[int, Reached] = {}  # By id, what has been found.
        self._traced: set[tuple[Reader, ast.AST, bool]] = set()
        for reader in self.readers.values():
            for node, values in reader.notes.items():
                for identity, key in values.items():
                    if type(key) not in PLAIN:
                        self.sightings[identity].append((reader, node))

    def close(self) -> None:
        """It and its readers refer to each other, and must not keep the turn's deps alive."""
        vars(self).clear()

    def path_of(self, value: object) -> Path | None:
        """The path that the program took to `value`, or else any name that it has."""
        if pin := self.names.earlier.get(identity := id(value)):
            return pin.path
        for reader, node in self.sightings.get(identity, ()):
            if identity not in self.paths and (reader, node, self.may_search) not in self._traced:
                self._traced.add((reader, node, self.may_search))
                self.trace(reader, node, frozenset(reader.notes[node]))
        found = self.paths.get(identity)
        return found.path if found else self.names.known_path(value)

    def links_to(self, identities: set[int]) -> set[int]:
        """The ids of the objects with no known path that were on the way to these."""
        links = set()
        for reader, node in (x for i in identities for x in self.sightings.get(i, ())):
            while isinstance(node, ast.Attribute | ast.Subscript):
                node = node.value
                links |= {i for i, key in reader.notes.get(node, {}).items() if key is NO_KEY}
        return links - self.paths.keys() - self.names.earlier.keys()

    def look_again(self) -> None:
        """Forget which searches have been made, but not what they have found."""
        self._traced.clear()
        for reader in self.readers.values():
            reader._entered, reader._sought = {}, {}

    def trace(self, reader: "Reader", node: ast.AST, wanted: frozenset[int]) -> None:
        self.collect(reader.follow(node, wanted), wanted)

    def collect(self, candidates: Candidates, wanted: frozenset[int]) -> None:
        """Note the paths of those that are wanted."""
        lost = len(self.lost)
        for found in _until_found(candidates, wanted):
            if found.path:
                self.paths.setdefault(id(found.value), found)
        del self.lost[lost:]

    @contextmanager
    def sampling(self) -> Iterator[None]:
        """In this block, one item stands for all of a container whose key is not known."""
        before, self.may_search = self.may_search, False
        try:
            yield
        finally:
            self.may_search = before


def _until_found(candidates: Candidates, wanted: frozenset[int]) -> Candidates:
    left = set(wanted)
    for found in candidates if left else ():
        if id(found.value) in left:
            yield found
            if found.path:
                left.discard(id(found.value))
            if not left:
                return


def _reader_of(function: Any, notes: FunctionNotes, tracer: Tracer) -> "Reader":
    syntax = function.rewritten.syntax
    nodes = list(syntax.noted)
    reader = Reader(
        function=function.function,
        syntax=syntax,
        tracer=tracer,
        path=tracer.names.path_of_paused(function.wrapper),
        noted=syntax.noted,
        notes={nodes[number]: values for number, values in notes.values.items()},
    )
    for entry in notes.entries:
        for local in entry.stop.locals:
            if local.name in entry.values and local.origin:
                place = local.origin if local.name.startswith(".") else local.name
                reader.known[place].append(entry.values[local.name])
    return reader


@dataclass(kw_only=True, eq=False)
class Reader:
    """Reads the chains of a decorated function that has run, or of one call of a plain one."""

    function: FunctionType
    syntax: FunctionSyntax
    tracer: Tracer
    path: Path | None  # The function's own.
    arguments: Callable[[str, Wanted], Candidates] = lambda *_: iter(())  # What its caller passed.
    noted: Mapping[ast.AST, object] = field(default_factory=dict)  # These leave a note if they run.
    notes: Mapping[ast.AST, dict[int, Any]] = field(default_factory=dict)
    # What variables, and the parts of a half-done statement, are or were on resuming.
    known: dict[str | ast.AST, list[Any]] = field(default_factory=lambda: defaultdict(list))
    callers: tuple[FunctionType, ...] = ()  # The functions whose calls were followed to get here.
    _entered: dict[object, "Reader | None"] = field(default_factory=dict)
    _sought: dict[object, tuple[list[Reached], set[object], Generator[Reached, None, None]]] = (
        field(default_factory=dict)
    )

    def add_variables(self, variables: Mapping[str, Any]) -> None:
        """Take note of the locals of a call that is paused."""
        for name in self.syntax.locals:
            if (mangled := self._mangled(name)) in variables:
                self.known[name].append(variables[mangled])

    def loses_track(self, chain: ast.AST) -> bool:
        """Whether `chain` has a link that cannot be followed, such as a call into a library."""
        self.tracer.lost.clear()
        self.tracer.look_again()
        with self.tracer.sampling():
            deque(self.follow(chain, None), maxlen=0)
        return bool(self.tracer.lost)

    def has_run(self, node: ast.AST) -> bool:
        """Whether it may have been evaluated in this turn."""
        return node not in self.noted or node in self.notes

    def reach(self, node: ast.AST, wanted: Wanted = None) -> Candidates:
        """What `node` may have come to; for a method, its object."""
        yield from (self._found(subject_of(value)) for value in self.known.get(node, ()))
        notes = self.notes.get(node, {})
        if node not in self.noted or len(notes) >= MOST_NOTES:
            yield from self.follow(node, wanted)
            return
        if wanted is None:
            yield from (Reached(key, None) for key in notes.values() if key is not NO_KEY)
        ids = frozenset(i for i, key in notes.items() if type(key) not in PLAIN)
        ids = ids if wanted is None else ids & wanted
        yield from _until_found(self.follow(node, ids), ids)

    def follow(self, node: ast.AST, wanted: Wanted) -> Candidates:
        """Like `reach`, by the source alone."""
        match node:
            case ast.Constant(value):
                yield Reached(value, None)
            case ast.Name(name):
                yield from self._variable(name, wanted)
            case ast.arg(name):
                yield from self._default(name)
            case ast.Await(inner):
                yield from self.reach(inner, wanted)
            case ast.Attribute(inner, name):
                for owner in self.reach(inner):
                    yield from self._attribute(owner, self._mangled(name), node, wanted)
            case ast.Subscript(_, ast.Slice()):
                pass
            case ast.Subscript(inner, key):
                for owner in self.reach(inner):
                    yield from self._item(owner, key, wanted)
                if not isinstance(inner, ast.Name | ast.Attribute) or self._is_local(inner):
                    yield from self._items_of_copy(inner, wanted)
            case ast.Call():
                yield from self._result(call_made_by(node), wanted)
            case _:
                for part in alternatives(node):
                    yield from self.reach(part, wanted)

    def _is_local(self, node: ast.AST) -> bool:
        return isinstance(node, ast.Name) and node.id in self.syntax.locals

    def _mangled(self, name: str) -> str:
        *outer, _ = self.function.__code__.co_qualname.split(".")
        return mangle(name, outer[-1] if outer else "")

    def _found(self, value: Any, owner: Reached | None = None, step: str | None = None) -> Reached:
        """`value`, by way of `owner` if that is shared, or else by any path that it has."""
        if owner and owner.path and step and owner.path[0] not in ("@turn", "@memory"):
            return Reached(value, (*owner.path, step))
        return Reached(value, None if type(value) in PLAIN else self.tracer.path_of(value))

    def _variable(self, name: str, wanted: Wanted) -> Candidates:
        if name in self.syntax.locals or name in self.syntax.items:
            candidates, lost = self._set_to(name, wanted), self.tracer.lost
            while True:
                before, found = len(lost), next(candidates, None)
                if self.noted:  # A variable from an unknown source is the conversation's own.
                    del lost[before:]
                if found is None:
                    break
                yield found
        if name not in self.syntax.locals:
            yield from self._outer_variable(self._mangled(name))

    def _set_to(self, name: str, wanted: Wanted) -> Candidates:
        """Each object that the variable may have been set to."""
        return self._once(("value", name, wanted), self._sources(name, wanted))

    def _once(self, key: object, candidates: Generator[Reached, None, None]) -> Candidates:
        """`candidates`, which are sought only once.

        Variables may be set from each other. One that is being sought gives what is known so far,
        since a use of it then means an earlier value, as in `node = node.next`.
        """
        search = self._sought.setdefault((key, self.tracer.may_search), ([], set(), candidates))
        found, ids, more = search
        for place in itertools.count():
            while place == len(found):
                if inspect.getgeneratorstate(more) == inspect.GEN_RUNNING:
                    return
                if (new := next(more, None)) is None:
                    return
                if (identity := (id(new.value), new.path is None)) not in ids:
                    ids.add(identity)
                    found.append(new)
            yield found[place]

    def _sources(self, name: str, wanted: Wanted) -> Generator[Reached, None, None]:
        syntax, earlier = self.syntax, self.tracer.names.earlier
        values = [x for x in self.known.get(name, ()) if wanted is None or id(x) in wanted]
        yield from (self._found(value) for value in values if id(value) in earlier)
        if parameter := syntax.parameters.get(name):
            yield from self.arguments(name, wanted)
            yield from self._noted_argument(parameter, wanted)
            yield from self._default(name)
        if name in syntax.imports and (module := sys.modules.get(syntax.imports[name][0])):
            owner = self._found(module)
            yield from self._attribute(owner, syntax.imports[name][1], syntax.node, wanted)
        for node in syntax.values.get(name, ()):
            yield from self.reach(node, wanted)
        for node in syntax.items.get(name, ()):
            yield from self.items(node, wanted)
        for node, is_looped in syntax.unpacked.get(name, ()) if wanted else ():
            for whole in self.items(node, None) if is_looped else self.reach(node):
                yield from (x for x in parts_with_paths(whole) if id(x.value) in (wanted or ()))
        if not self.noted:  # What a helper makes and files is known only by where it was put.
            for node in syntax.filed.get(name, ()):
                yield from self.reach(node, wanted)
            for node in syntax.added.get(name, ()):
                yield from self.items(node, wanted)
        yield from map(self._found, values)

    def _noted_argument(self, parameter: ast.arg, wanted: Wanted) -> Candidates:
        """What was passed is known by its id, from the notes of whichever function passed it."""
        for identity, key in self.notes.get(parameter, {}).items():
            if wanted is None and key is not NO_KEY:
                yield Reached(key, None)
            elif wanted is None or identity in wanted:
                yield from self._by_id(identity)

    def _by_id(self, identity: int) -> Candidates:
        tracer, wanted = self.tracer, frozenset([identity])
        if pin := tracer.names.earlier.get(identity):
            yield Reached(pin.value, pin.path)
        for reader, node in tracer.sightings.get(identity, ()):
            if not isinstance(node, ast.arg):
                yield from _until_found(reader.follow(node, wanted), wanted)
        anchors = tracer.names.anchors
        yield from (Reached(x, (name,)) for name, x in anchors.items() if id(x) == identity)

    def _default(self, name: str) -> Candidates:
        with suppress(CannotResolve):
            default = follow(self.function, "=" + name, ())
            yield self._found(default, Reached(self.function, self.path), "=" + name)

    def _outer_variable(self, name: str) -> Candidates:
        namespace, me = self.function.__globals__, Reached(self.function, self.path)
        step = ("^" if name in self.function.__code__.co_freevars else "$") + name
        if step[0] == "$" and name not in namespace:
            return
        with suppress(CannotResolve):
            value = follow(self.function, step, ())
            module = self.tracer.names.module_named(namespace) if step[0] == "$" else None
            yield Reached(value, (module, "." + name)) if module else self._found(value, me, step)

    def _attribute(self, owner: Reached, name: str, node: ast.AST, wanted: Wanted) -> Candidates:
        value = owner.value
        member = inspect.getattr_static(value, name, self)
        if name == "__class__":
            yield self._found(type(value), owner, "!")
        elif name == "__dict__" and not is_a(value, type) and member is not self:
            yield self._found(vars(value), owner, ".__dict__")
        elif isinstance(member, property) and is_ours(type(value).__module__):
            if name in ("deps", "user_globals"):
                yield self._found(getattr(value, name))
        elif isinstance(member, property):
            yield from self._returns(Reached(member.fget, None), node, owner, wanted)
        elif is_a(value, ModuleType) and member is not self:
            yield self._found(follow(value, "." + name, ()), self._found(value), "." + name)
        elif not is_a(value, type) and name in (own := attributes(value)):
            yield self._found(own[name], owner, "." + name)
        elif is_a(value, tuple) and name in getattr(value, "_fields", ()):
            yield self._found(getattr(value, name), owner, "." + name)
        elif inspect.isroutine(member) and not hasattr(member, "__set_name__"):
            yield owner
        elif member is self and is_a(value, dict) and dict.__contains__(value, name):
            yield self._entry(owner, name, item_of(value, name))
        elif member is self and (missing := inspect.getattr_static(value, "__getattr__", None)):
            call = ast.Call(ast.Constant(name), [ast.Constant(name)], [])
            yield from self._returns(Reached(missing, None), call, owner, wanted)
        elif member is self or hasattr(type(member), "__get__"):
            self.tracer.lost.append(node)
        else:
            cls = owner if is_a(value, type) else self._found(type(value), owner, "!")
            yield self._found(member, cls, "." + name)

    def _item(self, owner: Reached, key: ast.expr, wanted: Wanted) -> Candidates:
        container = owner.value
        getter = inspect.getattr_static(type(container), "__getitem__", None)
        if isinstance(getter, FunctionType):
            yield from self._returns(Reached(getter, None), ast.Call(key, [key], []), owner, wanted)
        if not is_a(container, dict | list | tuple | deque):
            if not isinstance(getter, FunctionType):
                self.tracer.lost.append(key)
            return
        with self.tracer.sampling():
            keys = [used.value for used in self.reach(key)]
        for used in keys:
            with suppress(LookupError, TypeError):
                yield self._entry(owner, used, item_of(container, used))
        has_moved = self.noted and wanted and is_a(container, list | deque)
        if has_moved or not self._is_sure(key):
            yield from self._entries(owner, wanted)

    def _is_sure(self, key: ast.AST) -> bool:
        """Whether `reach` gives every key that the program has used there."""
        if key in self.noted:
            notes = self.notes.get(key, {})
            return len(notes) < MOST_NOTES and all(x is not NO_KEY for x in notes.values())
        if isinstance(key, ast.Attribute):
            return self._is_sure(key.value) and next(self.reach(key), None) is not None
        if isinstance(key, ast.Name) and key.id in self.syntax.locals:
            is_passed = key.id in self.syntax.parameters and key.id not in self.syntax.rebound
            return is_passed and next(self.arguments(key.id, None), None) is not None
        return isinstance(key, ast.Constant)

    def _entry(self, owner: Reached, key: Any, value: Any) -> Reached:
        is_keyed = owner.path and not is_a(owner.value, set | frozenset)
        return self._found(value, owner, (is_keyed and item_step(owner.value, key)) or NO_STEP)

    def _entries(self, owner: Reached, wanted: Wanted) -> Candidates:
        """Every item of the one container that the program has named, or that a cursor is in."""
        if container_class(type(owner.value)) is None:
            if type(owner.value).__module__ in ("builtins", "collections") and _is_cursor(
                owner.value
            ):
                for part in gc.get_referents(owner.value):
                    yield from self._entries(self._found(part), wanted)
            elif type(data := attributes(owner.value).get("data")) in (dict, list):  # A `UserDict`.
                yield from self._entries(self._found(data, owner, ".data"), wanted)
            return
        pairs = from_both_ends(owner.value)
        with suppress(RuntimeError):  # Another thread has changed it.
            for key, value in pairs if self.tracer.may_search else itertools.islice(pairs, 1):
                if wanted is None or id(value) in wanted:
                    yield self._entry(owner, key, value)
                if type(key) not in PLAIN and wanted and id(key) in wanted:
                    yield self._found(key, owner, NO_STEP)

    def items(self, node: ast.AST, wanted: Wanted) -> Candidates:
        """What a loop over `node` may have come to."""
        if isinstance(node, ast.List | ast.Tuple):
            yield from self.reach(node, wanted)
        for owner in self.reach(node):
            yield from self._entries(owner, wanted)
        yield from self._items_of_copy(node, wanted)

    def _items_of_copy(self, node: ast.AST, wanted: Wanted) -> Candidates:
        """If `node` is a new container, the items of those that it was filled from."""
        sources: Sequence[ast.expr] = []
        match node:
            case _ if not self.has_run(node):
                pass
            case ast.Name(name):
                values = self.syntax.values.get(name, ())
                items = (x for value in values for x in self._items_of_copy(value, wanted))
                yield from self._once(("items", name, wanted), items)
            case ast.Call(function, arguments) if callee_of(node) in _VIEWS | COPIERS:
                is_method = callee_of(node) in ("values", "items", "copy") and not arguments
                is_method = is_method and isinstance(function, ast.Attribute)
                sources = [function.value] if is_method else arguments  # type: ignore[attr-defined]
            case ast.Await(inner):
                yield from self._items_of_copy(inner, wanted)
            case ast.Call(function):
                for callee, receiver in self.callees(function):
                    if (reader := self.enter(callee, node, receiver)) and not reader.noted:
                        for result in reader.syntax.results:
                            is_yielded = isinstance(reader.syntax.parents.get(result), ast.Yield)
                            more = reader.reach if is_yielded else reader._items_of_copy
                            yield from more(result, wanted)
            case ast.Subscript(inner, ast.Slice()) | ast.Starred(inner):
                sources = [inner]
            case ast.BinOp(left, _, right):
                sources = [left, right]
            case ast.Dict(keys, values):
                sources = [value for key, value in zip(keys, values, strict=True) if key is None]
            case ast.ListComp(item) | ast.GeneratorExp(item) | ast.DictComp(_, item):
                yield from self.reach(item, wanted)
        for source in sources:
            yield from self.items(source, wanted)

    def _result(self, call: ast.Call, wanted: Wanted) -> Candidates:
        match call:
            case ast.Call(ast.Name("type"), [inner]):
                yield from self.follow(ast.Attribute(inner, "__class__"), wanted)
            case ast.Call(ast.Name("vars"), [inner]):
                yield from self.follow(ast.Attribute(inner, "__dict__"), wanted)
            case ast.Call(ast.Name("super")):
                yield from self._variable(self.syntax.first_parameter, None)
            case ast.Call(ast.Name("getattr"), [inner, key, *_]):
                for owner in self.reach(inner):
                    for name in self.reach(key):
                        yield from self._attribute(owner, str(name.value), call, wanted)
            case ast.Call(_, [first, *_]) if callee_of(call) in _PICKERS:
                yield from self.items(first, wanted)
            case ast.Call(ast.Attribute(ast.Name() as own, "pop" | "popleft")) if self._is_local(
                own
            ):
                yield from self._items_of_copy(own, wanted)
            case ast.Call(ast.Name(name)) if name in vars(builtins) and not self._is_defined(name):
                pass
            case _:
                callees = list(self.callees(call.func))
                self.tracer.lost += [] if callees else [call]
                for callee, receiver in callees:
                    is_lookup = callee_of(call) in _LOOKUPS and call.args
                    if receiver and is_lookup and is_a(receiver.value, dict):
                        yield from self._item(receiver, call.args[0], wanted)
                    elif not (receiver and type(receiver.value).__module__ == "builtins"):
                        yield from self._returns(callee, call, receiver, wanted)

    def _is_defined(self, name: str) -> bool:
        code = self.function.__code__
        return name in (*self.syntax.locals, *code.co_freevars) or name in self.function.__globals__

    def callees(self, node: ast.expr) -> Iterator[tuple[Reached, Reached | None]]:
        """What `node(...)` may have called, each with the object that it was bound to."""
        for value in self.known.get(node, ()):
            is_bound = subject_of(value) is not value
            receiver = self._found(subject_of(value)) if is_bound else None
            yield Reached(getattr(value, "__func__", value) if is_bound else value, None), receiver
        if not isinstance(node, ast.Attribute):
            for found in self.reach(node):
                if type(found.value) is MethodType:
                    receiver = self._found(found.value.__self__, found, ".__self__")
                    yield Reached(found.value.__func__, None), receiver
                else:
                    yield found, None
            return
        for owner in self.reach(node.value):
            member = inspect.getattr_static(owner.value, name := self._mangled(node.attr), None)
            is_own = is_a(owner.value, ModuleType) or name in attributes(owner.value)
            if isinstance(member, classmethod):
                cls = owner.value if is_a(owner.value, type) else type(owner.value)
                yield Reached(member.__func__, None), self._found(cls)
            elif is_own or isinstance(member, staticmethod) or is_a(owner.value, type):
                yield self._found(getattr(member, "__func__", member)), None
            else:
                yield Reached(member, None), owner

    def _passed(
        self, call: ast.AST, callee: FunctionSyntax, receiver: Reached | None
    ) -> Callable[[str, Wanted], Candidates]:
        """What `call` passes for each parameter of `callee`."""
        chains = callee.arguments_in(call, is_bound=receiver is not None)

        def candidates(name: str, wanted: Wanted) -> Candidates:
            if receiver and name == callee.first_parameter:
                yield receiver
            elif name in chains:
                yield from self.reach(chains[name], wanted)

        return candidates

    def enter(self, callee: Reached, call: ast.AST, receiver: Reached | None) -> "Reader | None":
        """A reader for that call of `callee`, if it is a function whose source can be read."""
        key = call, id(callee.value), receiver and (id(receiver.value), receiver.path)
        if key not in self._entered:
            self._entered[key] = self._enter(callee, call, receiver)
        return self._entered[key]

    def _enter(self, callee: Reached, call: ast.AST, receiver: Reached | None) -> "Reader | None":
        function = callee.value
        if (resumable := resumable_of(function)) and resumable.latest in self.tracer.readers:
            return self.tracer.readers[resumable.latest]
        if type(function) is FunctionType:
            function = without_decorators(function)
        if (
            type(function) is not FunctionType
            or function in self.callers
            or len(self.callers) >= _MOST_CALLS
            or is_ours(function.__module__)
            or not (function.__name__ in _LOOKUPS or self._is_the_programs(function))
        ):
            return None
        if (syntax := syntax_of(function.__code__, function.__code__.co_filename)) is None:
            return None
        return Reader(
            function=function,
            syntax=syntax,
            tracer=self.tracer,
            path=callee.path if function is without_our_decorator(callee.value) else None,
            arguments=self._passed(call, syntax, receiver),
            callers=(*self.callers, function),
        )

    def _is_the_programs(self, function: FunctionType) -> bool:
        file, root_module = function.__code__.co_filename, self.tracer.names.root_module
        return is_program_code(function.__module__, file, root_module)

    def _returns(
        self, callee: Reached, call: ast.AST, receiver: Reached | None, wanted: Wanted
    ) -> Candidates:
        if reader := self.enter(callee, call, receiver):
            yield from reader._set_to("return", wanted)
        elif type(callee.value) is FunctionType and is_ours(callee.value.__module__):
            anchors = {} if receiver else self.tracer.names.anchors  # As `get_turn()` gives.
            yield from (Reached(value, (name,)) for name, value in anchors.items())
        elif not is_a(callee.value, type):  # What a class makes is new.
            self.tracer.lost.append(call)


def parts_with_paths(whole: Reached) -> Candidates:
    """The data in a shared object, the nearest first. No table is read through."""
    queue = [whole] if whole.path else []
    for value, path in itertools.islice(queue, TABLE_SIZE):
        if type(value) not in PLAIN and is_data(value):
            yield Reached(value, path)
            steps = () if is_table(value) else children(value)
            queue += [Reached(part, (*(path or ()), step)) for step, part in steps]


@functools.lru_cache(maxsize=1024)
def call_made_by(call: ast.Call) -> ast.Call:
    """`f(x)` for `to_thread(f, x)` and its kin; and any other call itself."""
    given = call.args[_RUNNERS.get(callee_of(call), len(call.args)) :]
    return ast.Call(given[0], given[1:], call.keywords) if given else call


def _is_cursor(value: object) -> bool:
    return hasattr(type(value), "__next__") or hasattr(type(value), "mapping")


def from_both_ends(container: Any) -> Iterator[tuple[Any, Any]]:
    """Each key or index with its item. What was added last, or a loop has come to, is soon met."""
    base = container_class(type(container))
    size = base.__len__(container)
    if base in (set, frozenset):
        return enumerate(base.__iter__(container))
    if base is dict:
        forwards, backwards = iter(dict.items(container)), reversed(dict.items(container))
    else:
        items = reversed(container) if base is tuple else base.__reversed__(container)
        forwards = enumerate(base.__iter__(container))
        backwards = zip(itertools.count(size - 1, -1), items)
    return itertools.islice(
        itertools.chain.from_iterable(zip(backwards, forwards, strict=False)), size
    )
