"""The encoder, from objects to a table of nodes, and the decoder, from a table back to objects.

Neither recurses, so deep data cannot overflow the stack. The encoder asks `References` which
objects are stored by name, and each `Kind` how to split the others.
"""

import heapq
import io
import math
import types
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from .._errors import CannotEncode, TooBig
from .._wrappers import resumable_of
from .contents import FUNCTION, GIVE_IT_A_NAME, function_parts, is_code, is_constant, kind_of
from .instances import CUSTOM, INSTANCE, NAMESPACE, namespace_of
from .iterators import DEQUE_CURSOR, node_after_probing
from .kinds import BY_TAG, BY_TYPE, Kind, Node, StoredByName, child_nodes, define
from .loops import loop_checks
from .paths import Path, is_a
from .references import OPTIONAL, References, UnresolvedReference
from .shared import has_token

_MAX_DEPTH = 5_000  # Python itself cannot compare, hash or print data that is much deeper.
_SAFE_INT = 2**53  # Some JSON readers round an integer from this size on.
_CONTAINERS = (list, dict, set, deque)
_UNWRITTEN: Node = ()  # Holds a node's place in the table until the node is written.


class ContextValue(NamedTuple):
    """A ContextVar and its value. No other node refers to it, so it is found by its tag."""

    variable: Any
    value: Any


def _choose_constant(copy: Any, named: Any) -> Any:
    """Prefer the named object if it is still equal, so that `price is ZERO` holds after a pause."""
    with suppress(Exception):
        return named if type(named) is type(copy) and named == copy else copy
    return copy


def _choose_shared(copy: Any, named: Any) -> Any:
    """Prefer the shared object. `named` is None if it was not found, or failed a check."""
    return named if type(named) is type(copy) else copy


_CONTEXT = define(Kind("context", list, ContextValue), ContextValue)
# Each of these has two parts: a copy, and an optional name. The encoder writes those itself.
_CONSTANT = define(Kind("constant", lambda _: [], _choose_constant, inspects_parts=True))
_EITHER = define(Kind("either", lambda _: [], _choose_shared, inspects_parts=True))


# Encoding


@dataclass(slots=True)
class _Queued:
    """An object that has a number in the table, but whose node is yet to be written."""

    value: Any
    number: int
    depth: int
    holder: "_Queued | None"  # The object that it was found in. None for a variable's own value.


class Encoder:
    """Adds objects to one table. Raises `TooBig` once its JSON is sure to pass `budget` bytes.

    `last_use` says that the program will not run on, so its iterators may be advanced to test them.
    """

    def __init__(self, references: References, budget: float, last_use: bool = False) -> None:
        self.nodes: list[Node] = []
        self.budget = budget
        # By id, the closure cells that no stored function may have, each with its variable's name.
        self.unshareable: dict[int, str] = {}
        self._references, self._last_use = references, last_use
        self._outlasts_deps = False
        self._size = 0  # A lower bound on the JSON's size: all the text, and two for each part.
        self._parts: dict[int, tuple[int]] = {}  # By id, the part that stands for an object.
        self._alive: list[object] = []  # An id is only unique while its object lives.
        self._owners: dict[int, int] = {}  # By the id of a `__dict__`, the node of its object.
        self._queue: list[_Queued] = []

    def add(self, value: object) -> Any:
        """Add `value` and all that it holds, and return the part that stands for it.

        After a `CannotEncode`, the table is as it was before.
        """
        count = len(self.nodes)
        _, part = self._node("", [value], None)
        try:
            self._write_queued()
        except CannotEncode:
            del self.nodes[count:], self._queue[:]
            self._parts = {i: part for i, part in self._parts.items() if part[0] < count}
            self._owners = {i: n for i, n in self._owners.items() if n < count}
            raise
        return part

    def keep(self, nodes: list[Node], objects: dict[int, Any]) -> None:
        """Start from an existing table, and rewrite the nodes that were decoded into `objects`."""
        self.nodes = nodes
        decoded = {n: value for n, value in objects.items() if n < len(nodes)}
        self._size = sum(_least_size(node) for n, node in enumerate(nodes) if n not in decoded)
        self._parts = {id(value): (n,) for n, value in decoded.items()}
        self._queue = [
            _Queued(value, n, 0, None)
            for n, value in decoded.items()
            if nodes[n][0] not in ("name", _CONSTANT.tag, _EITHER.tag)  # These hold no contents.
        ]
        self._write_queued()

    def outlast_deps(self) -> None:
        """From now on, copy what deps hold, and store no shared object by its traced path.

        This is for `user_globals`, which must load in a turn with other deps, or outside any turn.
        """
        self._outlasts_deps = True
        if "@deps" in self._references.anchors:
            by_deps = {n for n, node in enumerate(self.nodes) if node[:3] == ("name", "", "@deps")}
            self._parts = {i: part for i, part in self._parts.items() if part[0] not in by_deps}

    def tie_namespaces(self, kept: int) -> int:
        """Where both `x` and `vars(x)` are in the table, store the dict as a reference to `x`.

        Call this last. The stack used to reach only the first `kept` nodes. Returns the new count.
        """
        for identity in self._owners.keys() & self._parts.keys():
            (number,), owner = self._parts[identity], self._owners[identity]
            if self.nodes[number][0] == "dict":
                self.nodes[number] = NAMESPACE.tag, (owner,)
                kept = len(self.nodes) if number < kept <= owner else kept
        return kept

    def has(self, value: object) -> bool:
        """Whether `value` has a node in the table."""
        return id(value) in self._parts

    def uses(self, value: object) -> int:
        """Count the references to `value` in the table."""
        part = self._parts.get(id(value))
        return sum(node.count(part) for node in self.nodes) if part else 0

    def loop_checks(self, value: Any, part: Any) -> list[str]:
        """Return the checks to store with a local that `add` has given `part`. See `loops.py`."""
        return loop_checks(value, part, self.nodes)

    def refuse_function_under(self, part: Any) -> None:
        """Raise if `part` holds a nested function, which only a running program can restore."""
        functions = {n for n, node in enumerate(self.nodes) if node[0] == FUNCTION.tag}
        if functions and type(part) is tuple and functions & self._descendants(part[0]):
            raise CannotEncode("a value with a nested function in it", GIVE_IT_A_NAME)

    def _write_queued(self) -> None:
        """Write the queued objects, and those that are found in them.

        A big state is mostly containers, and instances of a few classes. For those `ordinary`
        types, one set says which objects may have a name.
        At a megabyte, the full search for names would add tens of milliseconds.
        """
        if not self._queue:
            return
        references, dumped = self._references, []
        ordinary = {cls: BY_TYPE[cls] for cls in (list, dict, set, tuple, frozenset)}
        may_have_name = {*references.ids_with_direct_paths(), *references.shared.current}
        while self._queue:
            queued = self._queue.pop()
            if queued.depth > _MAX_DEPTH:
                raise CannotEncode(f"data nested more than {_MAX_DEPTH:,} deep", "Flatten it.")
            cls = type(queued.value)
            try:
                if cls in ordinary and id(queued.value) not in may_have_name:
                    self._write_copy(queued, queued.number, ordinary[cls], ())
                    continue
                kind = self._write(queued)
            except CannotEncode as error:
                error.path = _spell_route(queued)
                raise
            if kind is CUSTOM:
                dumped.append(queued)
            elif kind is INSTANCE and cls not in ordinary and not issubclass(cls, StoredByName):
                ordinary[cls] = kind
                may_have_name.update(references.named_instances(cls))
        for queued in dumped:  # `load` needs its data whole, so it cannot be part of a cycle.
            if queued.number in self._descendants(queued.number):
                name = type(queued.value).__qualname__
                failure = CannotEncode(f"a {name} whose dump leads back to itself")
                failure.path = _spell_route(queued)
                raise failure

    def _write(self, queued: _Queued) -> Kind | None:
        """Write an object as a name, a copy, or both. Returns the kind of the copy, if any."""
        value, number = queued.value, queued.number
        shared = None if self._outlasts_deps else self._references.shared.current.get(id(value))
        if shared and not shared.has_copy:
            self._write_name(number, ("", *shared.stored))
            return None
        kind = kind_of(value)
        parts: Sequence[Any] = ()
        if (outer := self._outer_of_nameless(value)) is not None:
            kind, parts = FUNCTION, self._function_parts(value, outer)
        elif not shared and (name := self._name(value, kind)) is not None:
            self._write_name(number, name)
            return None
        if kind is None:
            raise _unstorable(value)
        if shared:
            number = self._write_choice(number, _EITHER, shared.stored)
        elif path := self._path_of_constant(value, kind):
            number = self._write_choice(number, _CONSTANT, path)
        self._write_copy(queued, number, kind, parts)
        if kind is DEQUE_CURSOR and self._last_use:
            self.nodes[number] = node_after_probing(value, self.nodes[number])
        return kind

    def _write_copy(self, queued: _Queued, number: int, kind: Kind, parts: Sequence[Any]) -> None:
        """Write an object by value. If `parts` is empty, `kind` splits the object."""
        value = queued.value
        is_container = kind.fill is not None and isinstance(value, _CONTAINERS)
        if is_container and self._size + len(value) > self.budget:
            raise TooBig  # Before it is split, which would copy it.
        parts = parts or kind.split(value)
        if (namespace := namespace_of(value, kind)) is not None:
            self._owners[id(namespace)] = number
        self.nodes[number] = self._node(kind.tag, parts, queued)

    def _node(self, tag: str, values: Sequence[Any], holder: _Queued | None) -> Node:
        """Return the node whose parts stand for `values`, and queue the new objects among them."""
        node: list[Any] = [tag]
        size = len(tag) + 2 * len(values)
        depth = holder.depth + 1 if holder else 0
        if holder and (bound := self._references.bound.get(id(holder.value))):
            values = [bound.get(id(value), value) for value in values]
        for value in values:
            cls = type(value)
            if cls is str:
                size += len(value)
            elif not (
                (cls is int and abs(value) < _SAFE_INT)
                or cls is bool
                or value is None
                or (cls is float and math.isfinite(value))
            ):
                if (part := self._parts.get(id(value))) is None:
                    part = self._parts[id(value)] = (number := len(self.nodes),)
                    self.nodes.append(_UNWRITTEN)
                    self._alive.append(value)
                    self._queue.append(_Queued(value, number, depth, holder))
                value = part
            node.append(value)
        self._size += size
        if self._size > self.budget:
            raise TooBig
        return tuple(node)

    def _write_name(self, number: int, name: Path) -> None:
        node = self.nodes[number] = "name", *name
        self._size += _least_size(node)

    def _write_choice(self, number: int, kind: Kind, path: Path) -> int:
        """Make node `number` a choice between `path` and a copy. Returns the copy's number."""
        copy, named = len(self.nodes), len(self.nodes) + 1
        self.nodes[number] = kind.tag, (copy,), (named,)
        self.nodes += [_UNWRITTEN, _UNWRITTEN]
        self._write_name(named, (OPTIONAL, *path))
        return copy

    def _name(self, value: Any, kind: Kind | None) -> Path | None:
        """Return the name to store in place of `value`, or None if it is stored by value."""
        references = self._references
        if type(value) is UnresolvedReference:
            return value.label, *value.path
        if kind is None and is_code(value):
            return references.name_of_code(value)
        if is_a(value, StoredByName):
            name = references.name_of_tool(value)
            return None if name and name[1] == "@deps" and self._outlasts_deps else name
        if kind is not None and not kind.prefers_name:
            path = references.path_of_data(value)
        else:
            path = references.path_of_client(value)
            if kind and path and references.turn_start.is_newly_set(path):
                return None
        if path is None:
            return None
        if path[0] == "@deps":
            if self._outlasts_deps:
                return None
            if len(path) == 1 or kind is INSTANCE:  # Even if frozen, these are each turn's own.
                return "", *path
        return None if is_constant(value) else ("", *path)

    def _path_of_constant(self, value: Any, kind: Kind) -> Path | None:
        """Return the path to store beside the copy of a constant, if the constant has a name."""
        if kind.tag in ("tuple", "frozenset"):
            path = self._references.direct_path(value)
        elif kind.tag in ("instance", "namedtuple"):
            path = self._references.path_of_constant(value)
        else:
            return None
        return path if path and path[0] != "@deps" and is_constant(value) else None

    def _outer_of_nameless(self, value: Any) -> Any:
        """If `value` is a nested function with no name, return the function it is written in."""
        references = self._references
        # Only a running program can restore one, so none goes into what must load outside a turn.
        if type(value) is not types.FunctionType or self._outlasts_deps or not references.anchors:
            return None
        if resumable_of(value) or (outer := references.program.outer_function(value)) is None:
            return None
        try:
            references.name_of_code(value, search_everywhere=False)
        except CannotEncode:
            return outer
        return None

    def _function_parts(self, function: types.FunctionType, outer: Any) -> list[Any]:
        for cell in function.__closure__ or ():
            if name := self.unshareable.get(id(cell)):
                raise CannotEncode(
                    f"a nested function that shares the variable {name!r}",
                    f"That variable is set again. Bind its value now, as in `{name}={name}`.",
                )
        return function_parts(function, outer)

    def _descendants(self, start: int) -> set[int]:
        """Return the nodes that node `start` refers to, directly or not."""
        seen: set[int] = set()
        todo = [start]
        while todo:
            new = set(child_nodes(self.nodes[todo.pop()])) - seen
            seen |= new
            todo += new
        return seen


def can_be_stored(value: object, references: References) -> bool:
    try:
        Encoder(references, math.inf).add(value)
    except CannotEncode:
        return False
    return True


def _least_size(node: Node) -> int:
    return sum(len(part) + 2 if type(part) is str else 2 for part in node)


# The encoder's errors

_KEYED = ("dict", "counter", "ordereddict", "defaultdict")
_DOTTED = ("instance", "namedtuple")
_INDEXED = ("list", "tuple", "deque")


def _unstorable(value: object) -> CannotEncode:
    """Return the error for a value that has no kind and no name, with a remedy for its type."""
    cls = type(value)
    name = f"{cls.__module__}.{cls.__qualname__}".removeprefix("builtins.")
    if issubclass(cls, StoredByName):
        remedy = "Make it once, as a global of a module or as an attribute of deps."
        return CannotEncode(f"an {cls.__qualname__} that no name leads to", remedy)
    if hasattr(cls, "__await__"):
        return CannotEncode(f"a {name}", "Await it before the pause, or start it after.")
    if issubclass(cls, io.IOBase):
        return CannotEncode(f"a {name}", "Read it before the pause, or open it again after.")
    if hasattr(cls, "__next__"):
        return CannotEncode(f"a {name}", "Take its items into a list first.")
    return CannotEncode(f"a {name}", "Keep only data, or register its class with storable().")


def _spell_route(queued: _Queued) -> str:
    """Return the route from a variable to an object inside it, such as "[0].lock"."""
    steps = []
    while queued.holder is not None:
        if step := _spell_step(queued.holder.value, queued.value):
            steps.append(step)
        queued = queued.holder
    return "".join(reversed(steps[-20:]))


def _spell_step(holder: object, value: object) -> str:
    """Return the step from `holder` to its part `value`, or "" if Python cannot write one."""
    kind = kind_of(holder)
    if kind is None or kind.tag not in (*_KEYED, *_DOTTED, *_INDEXED):
        return ""
    parts = kind.split(holder)
    place = next((place for place, part in enumerate(parts) if part is value), None)
    if place is None:
        return ""
    if kind.tag in _INDEXED:
        return f"[{place - kind.make_args}]"
    if kind.tag in _DOTTED:
        return f".{parts[place - 1]}" if place else ""
    is_value = place >= kind.make_args and (place - kind.make_args) % 2
    return f"[{parts[place - 1]!r:.40}]" if is_value else ""


# Decoding


@dataclass(slots=True)
class _Visit:
    """A node on the decoder's stack, whose parts are being read."""

    number: int
    unread: Iterator[Any]
    objects: list[Any]  # For the parts that have been read.
    is_blocked: bool = False  # Whether a cycle keeps one of its parts from being made yet.


class Decoder:
    """Makes the objects of one table, on demand and each at most once.

    `nodes` were made by an `Encoder` in this process, or come from `read_table`.
    """

    def __init__(self, nodes: list[Node], references: References) -> None:
        self.objects: dict[int, Any] = {}  # What has been made, by its node's number.
        self.references = references
        self._nodes = nodes

    def value(self, part: Any, into: Any = None) -> Any:
        """Return the object that `part` stands for. `into` is filled in place of a new one."""
        if type(part) is not tuple:
            return part
        (start,) = part
        if start not in self.objects:
            if into is not None:
                self.objects[start] = into
            self._build(start)
        return self.objects[start]

    def context_parts(self, count: int) -> list[Any]:
        """Return a part for each `ContextValue` among the first `count` nodes."""
        return [(number,) for number in range(count) if self._nodes[number][0] == _CONTEXT.tag]

    def watch_copies(self) -> None:
        """Note each copy that stands in for a shared object, so that a change to it is refused."""
        references, shared = self.references, self.references.shared

        def is_named(item: object) -> bool:
            return id(item) in shared.earlier or references.direct_path(item) is not None

        for number, value in self.objects.items():
            if self._nodes[number][0] == _EITHER.tag:
                _, (copy,), (name,) = self._nodes[number]
                stored = self._nodes[name][2:]
                # A path with no token is from format 2, which let a program change its copy.
                # An empty path is what a redaction leaves.
                if value is self.objects.get(copy) and (has_token(stored) or not stored):
                    shared.watch_copy(value, stored, is_named)

    def _build(self, start: int) -> None:
        """Make each object after its parts, depth first. Those that a cycle blocks come last."""
        objects, begun, blocked = self.objects, {start}, []
        stack = [_Visit(start, iter(self._nodes[start][1:]), [])]
        while stack:
            visit = stack[-1]
            for part in visit.unread:
                if type(part) is not tuple:
                    visit.objects.append(part)
                elif (child := part[0]) in objects and child != start:  # `into` is still empty.
                    visit.objects.append(objects[child])
                elif child in begun:
                    visit.is_blocked = True
                else:
                    begun.add(child)
                    stack.append(_Visit(child, iter(self._nodes[child][1:]), []))
                    break
            else:
                stack.pop()
                if visit.is_blocked:
                    blocked.append(visit.number)
                else:
                    self._make(visit.number, visit.objects)
                if stack:
                    holder = stack[-1]
                    holder.objects.append(objects.get(visit.number))
                    holder.is_blocked |= visit.is_blocked
        if blocked:
            self._untangle(blocked)

    def _untangle(self, blocked: list[int]) -> None:
        """Complete the nodes that are in a cycle, or that depend on one.

        Each mutable object is first made as a blank. A node is then completed as soon as all its
        parts exist, if only as blanks. Nodes are taken in rounds, each in the order of `blocked`. A
        kind that inspects its parts is deferred until no other node is ready, so that a set hashes
        filled objects.
        """
        kinds = [BY_TAG[self._nodes[number][0]] for number in blocked]
        for number, kind in zip(blocked, kinds, strict=True):
            if kind.fill is not None and number not in self.objects:
                self.objects[number] = kind.make(*self._read(number)[: kind.make_args])
        # From here on, a node goes by its place in `blocked`. `lacking` counts its unmade parts.
        lacking, needed_by = [0] * len(blocked), defaultdict(list)
        for place, number in enumerate(blocked):
            for child in child_nodes(self._nodes[number]):
                if child not in self.objects:
                    lacking[place] += 1
                    needed_by[child].append(place)
        ready = [place for place, count in enumerate(lacking) if not count]
        eager = [(0, place) for place in ready if not kinds[place].inspects_parts]  # (round, place)
        deferred = [place for place in ready if kinds[place].inspects_parts]
        unfilled = [place for place, kind in enumerate(kinds) if kind is INSTANCE]
        while eager or deferred:
            is_deferred = not eager
            this_round, place = (
                (0, heapq.heappop(deferred)) if is_deferred else heapq.heappop(eager)
            )
            if is_deferred:
                # An instance may be a member of a frozenset that is also one of its attributes. It
                # has to be hashed first, so it is filled with the attributes that exist so far.
                for other in sorted(set(unfilled)):
                    if lacking[other]:
                        self._complete(blocked[other])
                unfilled.clear()
            self._complete(blocked[place])
            for other in needed_by.pop(blocked[place], ()):
                lacking[other] -= 1
                if lacking[other]:
                    unfilled += [other] if kinds[other] is INSTANCE else []
                elif kinds[other].inspects_parts:
                    heapq.heappush(deferred, other)
                else:
                    is_next_round = other < place and not is_deferred
                    heapq.heappush(eager, (this_round + is_next_round, other))
        if any(lacking):
            raise ValueError("some immutable values contain each other")

    def _read(self, number: int) -> list[Any]:
        """Return the objects for a node's parts, with None for any that is not made yet."""
        find = self.objects.get
        return [find(part[0]) if type(part) is tuple else part for part in self._nodes[number][1:]]

    def _complete(self, number: int) -> None:
        self._make(number, self._read(number))

    def _make(self, number: int, parts: list[Any]) -> None:
        """Make the object of a node from the objects for its parts, or fill its blank.

        If that fails, `objects` gains no half-made object, so a migration can try the node again.
        """
        tag = self._nodes[number][0]
        if tag == "name":
            made = self.references.resolve(parts[0], tuple(parts[1:]))
        elif (kind := BY_TAG[tag]).fill is None:
            made = kind.make(*parts)
        else:
            has_blank = number in self.objects
            made = self.objects[number] if has_blank else kind.make(*parts[: kind.make_args])
            kind.fill(made, parts[kind.make_args :])
        self.objects[number] = made
