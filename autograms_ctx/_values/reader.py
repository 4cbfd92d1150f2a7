"""Follows an expression such as `USERS[id].notes` through the live objects, to learn its path.

None of the program's code runs. Attributes and items are read directly. Where the expression goes
through a variable, a call or a property, the source is followed instead: the variable's
assignments, or the callee's `return` statements.

The source does not say which branch ran. So each method yields *candidates*: every object that an
expression may have had as its value, with its path. The caller knows the right one by its id. A
container is searched only if the key that the program used is not known.
"""

import ast
import builtins
import functools
import gc
import inspect
import itertools
import sys
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple, Protocol

from .._code import alternatives, callee_of, is_program_code, mangle
from .._compiler import FunctionSyntax, syntax_of
from .._errors import CannotResolve
from .._public import is_ours
from .._wrappers import resumable_of, without_decorators, without_our_decorator
from .contents import LARGE, PLAIN, container_class, from_both_ends, is_data, is_large
from .fields import attributes
from .paths import NO_STEP, Path, children, follow, is_a, item_of, item_step
from .references import References

# A *note* records one value of an expression: its id, and the value itself if it could be a key.
MAX_NOTES = 1_000  # For one expression. If it has this many, it may have had any other value too.
NOT_A_KEY = object()  # In a note, stands for a value of which only the id is kept.

_MAX_CALL_DEPTH = 6  # How many calls deep helpers are followed.

# Functions and methods whose source cannot be read, by name.
# These return an item of their first argument:
_PICKERS = {"next", "min", "max", "choice"}
# These iterate over the items of their arguments, or of their object:
_VIEWS = {"reversed", "enumerate", "iter", "filter", "zip", "islice", "chain", "values", "items"}
# These put such items into another container:
COPIERS = {"list", "tuple", "set", "frozenset", "dict", "deque", "sorted", "copy", "replace"}
COPIERS |= {"sample", "choices", "nlargest", "nsmallest", "extend", "update"}
# These call the argument at the given index, with the arguments after it:
_RUNNERS = {"to_thread": 0, "run_sync": 0, "run_in_threadpool": 0, "run_in_executor": 1}
# These look up a key. They are the only methods whose source is read in a library too:
_LOOKUPS = ("get", "setdefault", "__getitem__", "__getattr__")

_MISSING = object()

Wanted = frozenset[int] | None  # The ids of the objects that are sought, or None for any object.


class Located(NamedTuple):
    """An object, and the path to it if it is shared."""

    value: Any
    path: Path | None


Candidates = Iterator[Located]


def subject_of(value: Any) -> Any:
    """Return the object of a bound method. Any other value is returned as it is."""
    return value.__self__ if is_a(value, MethodType | BuiltinMethodType) else value


class Findings(Protocol):
    """What the readers of one pause have in common. `tracing.Tracer` describes the members."""

    references: References
    readers: dict[Any, "FunctionReader"]
    seen_at: dict[int, list[tuple["FunctionReader", ast.AST]]]
    dead_ends: list[ast.AST]
    may_search: bool

    def path_of(self, value: object) -> Path | None: ...

    def sampling(self) -> AbstractContextManager[None]: ...

    def forget_searches(self) -> None: ...


def until_found(candidates: Candidates, wanted: frozenset[int]) -> Candidates:
    """Yield the candidates that are wanted, and stop once each has been found with a path."""
    left = set(wanted)
    for found in candidates if left else ():
        if id(found.value) in left:
            yield found
            if found.path:
                left.discard(id(found.value))
            if not left:
                return


class _Search(NamedTuple):
    """A search for a variable's candidates, which is continued only as far as it is read."""

    found: list[Located]
    seen: set[object]
    rest: Generator[Located, None, None]


@dataclass(kw_only=True, eq=False)
class FunctionReader:
    """Reads the expressions of one function.

    For a decorated function that ran in this turn, there is one reader, which has its notes. A
    *helper* is a plain function of the program. It takes no notes, and gets a reader for each call
    to it.
    """

    function: FunctionType
    syntax: FunctionSyntax
    tracer: Findings
    path: Path | None  # The path to the function itself.
    # For a helper: the candidates for what its caller passed as a parameter.
    arguments: Callable[[str, Wanted], Candidates] = lambda *_: iter(())
    callers: tuple[FunctionType, ...] = ()  # The functions whose calls were followed to get here.
    # For a decorated function: the expressions that leave a note when they run, and their notes.
    noted: Mapping[ast.AST, object] = field(default_factory=dict)
    notes: Mapping[ast.AST, dict[int, Any]] = field(default_factory=dict)
    # What variables, and the parts of a half-done statement, are now or were on resuming.
    known: dict[str | ast.AST, list[Any]] = field(default_factory=lambda: defaultdict(list))
    _entered: dict[object, "FunctionReader | None"] = field(default_factory=dict)
    _searches: dict[object, _Search] = field(default_factory=dict)

    def forget_searches(self) -> None:
        self._entered, self._searches = {}, {}

    def add_locals(self, variables: Mapping[str, Any]) -> None:
        """Add the locals of a paused call to what is `known`."""
        for name in self.syntax.locals:
            if (mangled := self._mangled(name)) in variables:
                self.known[name].append(variables[mangled])

    def loses_track(self, chain: ast.AST) -> bool:
        """Whether `chain` has a link that cannot be followed, such as a call into a library."""
        self.tracer.dead_ends.clear()
        self.tracer.forget_searches()
        with self.tracer.sampling():
            deque(self.candidates_by_source(chain, None), maxlen=0)
        return bool(self.tracer.dead_ends)

    def has_run(self, node: ast.AST) -> bool:
        """Whether `node` may have been evaluated in this turn."""
        return node not in self.noted or node in self.notes

    def candidates(self, node: ast.AST, wanted: Wanted = None) -> Candidates:
        """Yield the values that `node` may have had. Its notes, if any, narrow them down.

        For a bound method, the method's object is yielded.
        """
        yield from (self._located(subject_of(value)) for value in self.known.get(node, ()))
        notes = self.notes.get(node, {})
        if node not in self.noted or len(notes) >= MAX_NOTES:
            yield from self.candidates_by_source(node, wanted)
            return
        if wanted is None:
            yield from (Located(key, None) for key in notes.values() if key is not NOT_A_KEY)
        ids = frozenset(i for i, key in notes.items() if type(key) not in PLAIN)
        ids = ids if wanted is None else ids & wanted
        yield from until_found(self.candidates_by_source(node, ids), ids)

    def candidates_by_source(self, node: ast.AST, wanted: Wanted) -> Candidates:
        """Yield the values that `node` may have had, without using its own notes."""
        match node:
            case ast.Constant(value):
                yield Located(value, None)
            case ast.Name(name):
                yield from self._variable(name, wanted)
            case ast.arg(name):
                yield from self._default(name)
            case ast.Await(inner):
                yield from self.candidates(inner, wanted)
            case ast.Attribute(inner, name):
                for owner in self.candidates(inner):
                    yield from self._attribute(owner, self._mangled(name), node, wanted)
            case ast.Subscript(_, ast.Slice()):
                pass
            case ast.Subscript(inner, key):
                for owner in self.candidates(inner):
                    yield from self._item(owner, key, wanted)
                if not isinstance(inner, ast.Name | ast.Attribute) or self._is_local(inner):
                    yield from self._items_of_copy(inner, wanted)
            case ast.Call():
                yield from self._result(call_made_by(node), wanted)
            case _:
                for part in alternatives(node):
                    yield from self.candidates(part, wanted)

    def _is_local(self, node: ast.AST) -> bool:
        return isinstance(node, ast.Name) and node.id in self.syntax.locals

    def _mangled(self, name: str) -> str:
        """Return `name` as Python spells it at run time: `__x` in class `A` is `_A__x`."""
        *outer, _ = self.function.__code__.co_qualname.split(".")
        return mangle(name, outer[-1] if outer else "")

    def _located(
        self, value: Any, owner: Located | None = None, step: str | None = None
    ) -> Located:
        """Return `value` with its path: by `step` from a shared `owner`, or any other known."""
        if owner and owner.path and step and owner.path[0] not in ("@turn", "@memory"):
            return Located(value, (*owner.path, step))
        return Located(value, None if type(value) in PLAIN else self.tracer.path_of(value))

    # Variables

    def _variable(self, name: str, wanted: Wanted) -> Candidates:
        if name in self.syntax.locals or name in self.syntax.items:
            candidates, dead_ends = self._values_of_variable(name, wanted), self.tracer.dead_ends
            while True:
                before, found = len(dead_ends), next(candidates, None)
                if self.noted:
                    # If a decorated function's variable has an unknown source, its value is taken
                    # for the conversation's own. That is no dead end.
                    del dead_ends[before:]
                if found is None:
                    break
                yield found
        if name not in self.syntax.locals:
            yield from self._outer_variable(self._mangled(name))

    def _values_of_variable(self, name: str, wanted: Wanted) -> Candidates:
        """Yield each object that a local may have been set to. "return" is the result."""
        return self._search_once(("value", name, wanted), self._sources(name, wanted))

    def _search_once(self, key: object, candidates: Generator[Located, None, None]) -> Candidates:
        """Yield from `candidates`, or from the earlier search with the same `key`.

        Variables may be set from each other, as in `node = node.next`. A search that meets itself
        gets only what has been found so far, which is right: the inner `node` means an earlier
        value.
        """
        key = key, self.tracer.may_search
        found, ids, more = self._searches.setdefault(key, _Search([], set(), candidates))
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

    def _sources(self, name: str, wanted: Wanted) -> Generator[Located, None, None]:
        """Yield the candidates from each place that sets the local `name`."""
        syntax, earlier = self.syntax, self.tracer.references.shared.earlier
        values = [x for x in self.known.get(name, ()) if wanted is None or id(x) in wanted]
        yield from (self._located(value) for value in values if id(value) in earlier)
        if parameter := syntax.parameters.get(name):
            yield from self.arguments(name, wanted)
            yield from self._noted_argument(parameter, wanted)
            yield from self._default(name)
        if name in syntax.imports and (module := sys.modules.get(syntax.imports[name][0])):
            owner = self._located(module)
            yield from self._attribute(owner, syntax.imports[name][1], syntax.node, wanted)
        for node in syntax.values.get(name, ()):
            yield from self.candidates(node, wanted)
        for node in syntax.items.get(name, ()):
            yield from self.items(node, wanted)
        for node, is_looped in syntax.unpacked.get(name, ()) if wanted else ():
            for whole in self.items(node, None) if is_looped else self.candidates(node):
                yield from (x for x in parts_with_paths(whole) if id(x.value) in (wanted or ()))
        if not self.noted:
            # After `user = User(); USERS[id] = user` in a helper, only `USERS` shows the object.
            for node in syntax.filed.get(name, ()):
                yield from self.candidates(node, wanted)
            for node in syntax.added.get(name, ()):
                yield from self.items(node, wanted)
        yield from map(self._located, values)

    def _noted_argument(self, parameter: ast.arg, wanted: Wanted) -> Candidates:
        """Yield the arguments that were noted for `parameter`, traced in their callers."""
        for identity, key in self.notes.get(parameter, {}).items():
            if wanted is None and key is not NOT_A_KEY:
                yield Located(key, None)
            elif wanted is None or identity in wanted:
                yield from self._with_id(identity)

    def _with_id(self, identity: int) -> Candidates:
        """Yield the object with this id, by way of each expression that had it as its value."""
        tracer, wanted = self.tracer, frozenset([identity])
        if shared := tracer.references.shared.earlier.get(identity):
            yield Located(shared.value, shared.path)
        for reader, node in tracer.seen_at.get(identity, ()):
            if not isinstance(node, ast.arg):
                yield from until_found(reader.candidates_by_source(node, wanted), wanted)
        anchors = tracer.references.anchors
        yield from (Located(x, (name,)) for name, x in anchors.items() if id(x) == identity)

    def _default(self, name: str) -> Candidates:
        with suppress(CannotResolve):
            default = follow(self.function, "=" + name, ())
            yield self._located(default, Located(self.function, self.path), "=" + name)

    def _outer_variable(self, name: str) -> Candidates:
        """Yield the value of a global or a closure variable."""
        namespace, me = self.function.__globals__, Located(self.function, self.path)
        step = ("^" if name in self.function.__code__.co_freevars else "$") + name
        if step[0] == "$" and name not in namespace:
            return
        with suppress(CannotResolve):
            value = follow(self.function, step, ())
            module = (
                self.tracer.references.program.module_named(namespace) if step[0] == "$" else None
            )
            yield Located(value, (module, "." + name)) if module else self._located(value, me, step)

    # Attributes and items

    def _attribute(self, owner: Located, name: str, node: ast.AST, wanted: Wanted) -> Candidates:
        """Yield the candidates for `owner.name`, in Python's order of lookup."""
        value = owner.value
        member = inspect.getattr_static(value, name, _MISSING)
        if name == "__class__":
            yield self._located(type(value), owner, "!")
        elif name == "__dict__" and not is_a(value, type) and member is not _MISSING:
            yield self._located(vars(value), owner, ".__dict__")
        elif isinstance(member, property) and is_ours(type(value).__module__):
            if name in ("deps", "user_globals"):
                yield self._located(getattr(value, name))
        elif isinstance(member, property):
            yield from self._returned_by(Located(member.fget, None), node, owner, wanted)
        elif is_a(value, ModuleType) and member is not _MISSING:
            yield self._located(follow(value, "." + name, ()), self._located(value), "." + name)
        elif not is_a(value, type) and name in (own := attributes(value)):
            yield self._located(own[name], owner, "." + name)
        elif is_a(value, tuple) and name in getattr(value, "_fields", ()):
            yield self._located(getattr(value, name), owner, "." + name)
        elif inspect.isroutine(member) and not hasattr(member, "__set_name__"):
            yield owner  # A method stands for its object.
        elif member is _MISSING and is_a(value, dict) and dict.__contains__(value, name):
            yield self._entry(owner, name, item_of(value, name))
        elif member is _MISSING and (missing := inspect.getattr_static(value, "__getattr__", None)):
            call = ast.Call(ast.Constant(name), [ast.Constant(name)], [])
            yield from self._returned_by(Located(missing, None), call, owner, wanted)
        elif member is _MISSING or hasattr(type(member), "__get__"):
            self.tracer.dead_ends.append(node)
        else:
            cls = owner if is_a(value, type) else self._located(type(value), owner, "!")
            yield self._located(member, cls, "." + name)

    def _item(self, owner: Located, key: ast.expr, wanted: Wanted) -> Candidates:
        """Yield the candidates for `owner[key]`."""
        container = owner.value
        getter = inspect.getattr_static(type(container), "__getitem__", None)
        if isinstance(getter, FunctionType):
            yield from self._returned_by(
                Located(getter, None), ast.Call(key, [key], []), owner, wanted
            )
        if not is_a(container, dict | list | tuple | deque):
            if not isinstance(getter, FunctionType):
                self.tracer.dead_ends.append(key)
            return
        with self.tracer.sampling():
            keys = [used.value for used in self.candidates(key)]
        for used in keys:
            with suppress(LookupError, TypeError):
                yield self._entry(owner, used, item_of(container, used))
        # A list may have been reordered since the program used the index.
        may_have_moved = self.noted and wanted and is_a(container, list | deque)
        if may_have_moved or not self._knows_all_keys(key):
            yield from self._entries(owner, wanted)

    def _knows_all_keys(self, key: ast.AST) -> bool:
        """Whether `candidates(key)` yields every key that the program has used there."""
        if key in self.noted:
            notes = self.notes.get(key, {})
            return len(notes) < MAX_NOTES and all(x is not NOT_A_KEY for x in notes.values())
        if isinstance(key, ast.Attribute):
            return self._knows_all_keys(key.value) and next(self.candidates(key), None) is not None
        if isinstance(key, ast.Name) and key.id in self.syntax.locals:
            is_passed = key.id in self.syntax.parameters and key.id not in self.syntax.rebound
            return is_passed and next(self.arguments(key.id, None), None) is not None
        return isinstance(key, ast.Constant)

    def _entry(self, owner: Located, key: Any, value: Any) -> Located:
        is_keyed = owner.path and not is_a(owner.value, set | frozenset)
        return self._located(value, owner, (is_keyed and item_step(owner.value, key)) or NO_STEP)

    def _entries(self, owner: Located, wanted: Wanted) -> Candidates:
        """Search a container, or the container of an iterator or a view, for wanted items."""
        if container_class(type(owner.value)) is None:
            if _is_iterator_or_view(owner.value):
                for part in gc.get_referents(owner.value):
                    yield from self._entries(self._located(part), wanted)
            elif type(data := attributes(owner.value).get("data")) in (dict, list):  # A `UserDict`.
                yield from self._entries(self._located(data, owner, ".data"), wanted)
            return
        pairs = from_both_ends(owner.value)
        with suppress(RuntimeError):  # Another thread has changed it.
            for key, value in pairs if self.tracer.may_search else itertools.islice(pairs, 1):
                if wanted is None or id(value) in wanted:
                    yield self._entry(owner, key, value)
                if type(key) not in PLAIN and wanted and id(key) in wanted:
                    yield self._located(key, owner, NO_STEP)

    def items(self, node: ast.AST, wanted: Wanted) -> Candidates:
        """Yield the items that a loop over `node` may have come to."""
        if isinstance(node, ast.List | ast.Tuple):
            yield from self.candidates(node, wanted)
        for owner in self.candidates(node):
            yield from self._entries(owner, wanted)
        yield from self._items_of_copy(node, wanted)

    def _items_of_copy(self, node: ast.AST, wanted: Wanted) -> Candidates:
        """If `node` makes a new container, as `sorted(USERS)` does, yield its sources' items."""
        sources: Sequence[ast.expr] = []
        match node:
            case _ if not self.has_run(node):
                pass
            case ast.Name(name):
                values = self.syntax.values.get(name, ())
                items = (x for value in values for x in self._items_of_copy(value, wanted))
                yield from self._search_once(("items", name, wanted), items)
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
                            more = reader.candidates if is_yielded else reader._items_of_copy
                            yield from more(result, wanted)
            case ast.Subscript(inner, ast.Slice()) | ast.Starred(inner):
                sources = [inner]
            case ast.BinOp(left, _, right):
                sources = [left, right]
            case ast.Dict(keys, values):
                sources = [value for key, value in zip(keys, values, strict=True) if key is None]
            case ast.ListComp(item) | ast.GeneratorExp(item) | ast.DictComp(_, item):
                yield from self.candidates(item, wanted)
        for source in sources:
            yield from self.items(source, wanted)

    # Calls

    def _result(self, call: ast.Call, wanted: Wanted) -> Candidates:
        """Yield the candidates for what `call` returned."""
        match call:
            case ast.Call(ast.Name("type"), [inner]):
                yield from self.candidates_by_source(ast.Attribute(inner, "__class__"), wanted)
            case ast.Call(ast.Name("vars"), [inner]):
                yield from self.candidates_by_source(ast.Attribute(inner, "__dict__"), wanted)
            case ast.Call(ast.Name("super")):
                yield from self._variable(self.syntax.first_parameter, None)
            case ast.Call(ast.Name("getattr"), [inner, key, *_]):
                for owner in self.candidates(inner):
                    for name in self.candidates(key):
                        yield from self._attribute(owner, str(name.value), call, wanted)
            case ast.Call(_, [first, *_]) if callee_of(call) in _PICKERS:
                yield from self.items(first, wanted)
            case ast.Call(ast.Attribute(own, "pop" | "popleft")) if self._is_local(own):
                yield from self._items_of_copy(own, wanted)
            case ast.Call(ast.Name(name)) if name in vars(builtins) and not self._is_defined(name):
                pass
            case _:
                callees = list(self.callees(call.func))
                self.tracer.dead_ends += [] if callees else [call]
                for callee, receiver in callees:
                    is_lookup = callee_of(call) in _LOOKUPS and call.args
                    if receiver and is_lookup and is_a(receiver.value, dict):
                        yield from self._item(receiver, call.args[0], wanted)
                    elif not (receiver and type(receiver.value).__module__ == "builtins"):
                        yield from self._returned_by(callee, call, receiver, wanted)

    def _is_defined(self, name: str) -> bool:
        """Whether the program has its own variable `name`, which hides the built-in."""
        code = self.function.__code__
        return name in (*self.syntax.locals, *code.co_freevars) or name in self.function.__globals__

    def callees(self, node: ast.expr) -> Iterator[tuple[Located, Located | None]]:
        """Yield what `node(...)` may have called, each with the object that it was bound to."""
        for value in self.known.get(node, ()):
            is_bound = subject_of(value) is not value
            receiver = self._located(subject_of(value)) if is_bound else None
            yield Located(getattr(value, "__func__", value) if is_bound else value, None), receiver
        if not isinstance(node, ast.Attribute):
            for found in self.candidates(node):
                if type(found.value) is MethodType:
                    receiver = self._located(found.value.__self__, found, ".__self__")
                    yield Located(found.value.__func__, None), receiver
                else:
                    yield found, None
            return
        for owner in self.candidates(node.value):
            member = inspect.getattr_static(owner.value, name := self._mangled(node.attr), None)
            is_own = is_a(owner.value, ModuleType) or name in attributes(owner.value)
            if isinstance(member, classmethod):
                cls = owner.value if is_a(owner.value, type) else type(owner.value)
                yield Located(member.__func__, None), self._located(cls)
            elif is_own or isinstance(member, staticmethod) or is_a(owner.value, type):
                yield self._located(getattr(member, "__func__", member)), None
            else:
                yield Located(member, None), owner

    def _passed(
        self, call: ast.AST, callee: FunctionSyntax, receiver: Located | None
    ) -> Callable[[str, Wanted], Candidates]:
        """Return a function that gives the candidates for each argument of `call`."""
        chains = callee.arguments_in(call, is_bound=receiver is not None)

        def candidates(name: str, wanted: Wanted) -> Candidates:
            if receiver and name == callee.first_parameter:
                yield receiver
            elif name in chains:
                yield from self.candidates(chains[name], wanted)

        return candidates

    def enter(
        self, callee: Located, call: ast.AST, receiver: Located | None
    ) -> "FunctionReader | None":
        """Return a reader for this call of `callee`, or None if its source is not to be read."""
        key = call, id(callee.value), receiver and (id(receiver.value), receiver.path)
        if key not in self._entered:
            self._entered[key] = self._enter(callee, call, receiver)
        return self._entered[key]

    def _enter(
        self, callee: Located, call: ast.AST, receiver: Located | None
    ) -> "FunctionReader | None":
        function = callee.value
        if (resumable := resumable_of(function)) and resumable.latest in self.tracer.readers:
            return self.tracer.readers[resumable.latest]
        if type(function) is FunctionType:
            function = without_decorators(function)
        if (
            type(function) is not FunctionType
            or function in self.callers
            or len(self.callers) >= _MAX_CALL_DEPTH
            or is_ours(function.__module__)
            or not (function.__name__ in _LOOKUPS or self._is_program_code(function))
        ):
            return None
        if (syntax := syntax_of(function.__code__, function.__code__.co_filename)) is None:
            return None
        return FunctionReader(
            function=function,
            syntax=syntax,
            tracer=self.tracer,
            path=callee.path if function is without_our_decorator(callee.value) else None,
            arguments=self._passed(call, syntax, receiver),
            callers=(*self.callers, function),
        )

    def _is_program_code(self, function: FunctionType) -> bool:
        file, root_module = function.__code__.co_filename, self.tracer.references.root_module
        return is_program_code(function.__module__, file, root_module)

    def _returned_by(
        self, callee: Located, call: ast.AST, receiver: Located | None, wanted: Wanted
    ) -> Candidates:
        """Yield the candidates for what `callee` returned, or record a dead end."""
        if reader := self.enter(callee, call, receiver):
            yield from reader._values_of_variable("return", wanted)
        elif type(callee.value) is FunctionType and is_ours(callee.value.__module__):
            anchors = {} if receiver else self.tracer.references.anchors  # Such as `get_turn()`.
            yield from (Located(value, (name,)) for name, value in anchors.items())
        elif not is_a(callee.value, type):  # Calling a class makes a new object.
            self.tracer.dead_ends.append(call)


def parts_with_paths(whole: Located) -> Candidates:
    """Yield the data in a shared object, nearest first. No large container is entered."""
    queue = [whole] if whole.path else []
    for value, path in itertools.islice(queue, LARGE):
        if type(value) not in PLAIN and is_data(value):
            yield Located(value, path)
            steps = () if is_large(value) else children(value)
            queue += [Located(part, (*(path or ()), step)) for step, part in steps]


@functools.lru_cache(maxsize=1024)
def call_made_by(call: ast.Call) -> ast.Call:
    """Return `f(x)` for `to_thread(f, x)` and the like, and any other call as it is.

    The cache makes the result the same node each time, so that it can be used as a key.
    """
    given = call.args[_RUNNERS.get(callee_of(call), len(call.args)) :]
    return ast.Call(given[0], given[1:], call.keywords) if given else call


def _is_iterator_or_view(value: object) -> bool:
    cls = type(value)
    is_built_in = cls.__module__ in ("builtins", "collections")
    return is_built_in and (hasattr(cls, "__next__") or hasattr(cls, "mapping"))
