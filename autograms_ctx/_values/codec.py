"""From a table of nodes to objects. Only the nodes that are asked for are decoded."""

import heapq
import io
import math
import types
from collections import defaultdict, deque
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from operator import itemgetter
from typing import Any, NamedTuple

from .._errors import CannotEncode, TooBig
from .._wrappers import resumable_of
from . import iterators  # noqa: F401  (defines its kinds)
from .contents import FUNCTION, NAME_IT, function_parts, is_code, is_constant, kind_of
from .fields import Layout, layout_of
from .instances import CUSTOM, INSTANCE, NAMESPACE, namespace_of, stored_layout
from .iterators import DEQUE_CURSOR, marked_if_mutated
from .kinds import BY_TAG, BY_TYPE, Kind, Node, StoredByName, define, pairs, references, unpair
from .paths import Path, is_a
from .references import MAYBE_THERE, Names, UnresolvedReference

# MERGED _resume/values/encoding: From objects to a table of nodes.

MAX_DEPTH = 5_000  # Python itself cannot compare, hash or print data that is much deeper.
_SAFE_INT = 2**53
_SAME_IF_EQUAL = ("instance", "namedtuple", "tuple", "frozenset")
_CONTAINERS = (list, dict, set, deque)
_PLAIN = {cls: BY_TYPE[cls].tag for cls in (list, dict, set, tuple, frozenset)}
_UNWRITTEN: Node = ()  # In the table, until the node takes its place.
_KEYED = ("dict", "counter", "ordereddict", "defaultdict")
_DOTTED = ("instance", "namedtuple")
_INDEXED = ("list", "tuple", "deque")

# An object that is to be written: itself, its node, its depth, and the `_Found` that holds it.
_Found = tuple[Any, int, int, Any]
_TOP: _Found = (None, -1, -1, None)  # What holds a variable's value.


class ContextValue(NamedTuple):
    """What a ContextVar was set to. Its node stands in the table by itself."""

    variable: Any
    value: Any


CONTEXT = define(Kind("context", list, ContextValue), ContextValue)


def can_be_stored(value: object, names: Names) -> bool:
    try:
        Encoder(names, math.inf).add(value)
    except CannotEncode:
        return False
    return True


def _constant(copy: Any, named: Any) -> Any:
    """A constant that had a name is that object again, so that `is` holds, unless it differs."""
    with suppress(Exception):
        return named if type(named) is type(copy) and named == copy else copy
    return copy


def _either(copy: Any, named: Any) -> Any:
    return named if type(named) is type(copy) else copy


_CONSTANT = define(Kind("constant", lambda _: [], _constant, late=True))
_EITHER = define(Kind("either", lambda _: [], _either, late=True))


class Encoder:
    """Adds objects to one table, and gives up early once its JSON is sure to pass `room` bytes."""

    def __init__(self, names: Names, room: float, last_use: bool = False) -> None:
        self.nodes: list[Node] = []
        self.room = room
        self.size = 0  # Characters of text, and two for each part: less than the JSON will take.
        self._names, self._last_use, self._lasting = names, last_use, False
        self.unshareable: dict[int, str] = {}  # By id, cells that no stored function may have.
        self._index: dict[int, tuple[int]] = {}  # By id, the part that stands for an object.
        self._alive: list[object] = []  # An id is only unique while its object lives.
        self._owners: dict[int, int] = {}  # By the id of a `__dict__`, the node of its object.
        self._todo: list[_Found] = []

    def keep(self, nodes: list[Node], objects: dict[int, Any]) -> None:
        """Start from `nodes`, bringing up to date those that were decoded into `objects`."""
        self.nodes = nodes
        mine = {n: value for n, value in objects.items() if n < len(nodes)}
        self.size = sum(_least_size(node) for n, node in enumerate(nodes) if n not in mine)
        self._index = {id(value): (n,) for n, value in mine.items()}
        fixed = ("name", _CONSTANT.tag, _EITHER.tag)  # These do not hold their object's contents.
        self._todo = [(value, n, 0, _TOP) for n, value in mine.items() if nodes[n][0] not in fixed]
        if self._todo:
            self._drain()

    def outlast_deps(self) -> None:
        """What is added from now on must load in a turn with other deps, or none: it is copied."""
        self._lasting = True
        if "@deps" in self._names.anchors:
            by_deps = {n for n, node in enumerate(self.nodes) if node[:3] == ("name", "", "@deps")}
            self._index = {i: part for i, part in self._index.items() if part[0] not in by_deps}

    def tie_namespaces(self, kept: int) -> int:
        """Store each `vars(x)` as that of `x`, if both are here. Call it last.

        Returns how many nodes the first `kept` now reach.
        """
        for identity in self._owners.keys() & self._index.keys():
            (number,), owner = self._index[identity], self._owners[identity]
            if self.nodes[number][0] == "dict":
                self.nodes[number] = NAMESPACE.tag, (owner,)
                kept = len(self.nodes) if number < kept <= owner else kept
        return kept

    def has(self, value: object) -> bool:
        return id(value) in self._index

    def uses(self, value: object) -> int:
        """How many times the table refers to `value`."""
        part = self._index.get(id(value))
        return sum(node.count(part) for node in self.nodes) if part else 0

    def refuse_function_under(self, part: Any) -> None:
        if self._has_function_under(part):
            raise CannotEncode("a value with a nested function in it", NAME_IT)

    def _has_function_under(self, part: Any) -> bool:
        """Whether a nested function can be reached from `part`."""
        if type(part) is not tuple or FUNCTION.tag not in map(itemgetter(0), self.nodes):
            return False
        return any(self.nodes[number][0] == FUNCTION.tag for number in self._under(part[0]))

    def add(self, value: object) -> Any:
        """Return the part that stands for `value`. On `CannotEncode`, the table is as it was."""
        size = len(self.nodes)
        _, part = self._node("", [value], _TOP)
        if self._todo:
            try:
                self._drain()
            except CannotEncode:
                del self.nodes[size:], self._todo[:]
                self._index = {i: part for i, part in self._index.items() if part[0] < size}
                self._owners = {i: n for i, n in self._owners.items() if n < size}
                raise
        return part

    def _node(self, tag: str, values: Collection[Any], holder: _Found) -> Node:
        """The node of an object that is split into `values`. New objects among them are queued."""
        node: list[Any] = [tag]
        size = len(tag) + 2 * len(values)
        if bound := self._names.bound.get(id(holder[0])):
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
                if (part := self._index.get(identity := id(value))) is None:
                    part = self._index[identity] = (number := len(self.nodes),)
                    self.nodes.append(_UNWRITTEN)
                    self._alive.append(value)
                    self._todo.append((value, number, holder[2] + 1, holder))
                value = part
            node.append(value)
        self.size += size
        if self.size > self.room:
            raise TooBig
        return tuple(node)

    def _drain(self) -> None:
        """Most of a big state is containers and instances with no name. They take a short way."""
        custom, todo, nodes = [], self._todo, self.nodes
        named, layouts = self._names.ids_with_paths(), dict[type, Layout]()
        while todo:
            value, number, depth, _ = found = todo.pop()
            if depth > MAX_DEPTH:
                raise CannotEncode(f"data nested more than {MAX_DEPTH:,} deep", "Flatten it.")
            try:
                cls, is_nameless = type(value), id(value) not in named
                if is_nameless and cls in _PLAIN:
                    if self.size + len(value) > self.room:
                        raise TooBig
                    parts = pairs(value) if cls is dict else value
                    nodes[number] = self._node(_PLAIN[cls], parts, found)
                    continue
                if is_nameless and (layout := layouts.get(cls)):
                    if (namespace := layout.namespace(value)) is not None:
                        self._owners[id(namespace)] = number
                    nodes[number] = self._node(INSTANCE.tag, layout.split(value), found)
                    continue
                kind = self._write(found)
            except CannotEncode as error:
                error.path = _spell(found)
                raise
            if kind is CUSTOM:
                custom.append(found)
            elif kind is INSTANCE and cls not in layouts and not is_a(value, StoredByName):
                named.update(self._names.constants_of(cls))
                layouts[cls] = layout_of(cls)
        for found in custom:
            value, number, _, _ = found
            if number in self._under(number):
                failure = CannotEncode(
                    f"a {type(value).__qualname__} whose dump leads back to itself"
                )
                failure.path = _spell(found)
                raise failure

    def _write(self, found: _Found) -> Kind | None:
        value, number, _, _ = found
        kind, parts = kind_of(value), None
        pin = None if self._lasting else self._names.pins.get(id(value))
        if pin and not pin.has_copy:
            self._write_name(number, ("", *pin.stored))
            return None
        if (outer := self._outer_of_nameless(value)) is not None:
            kind, parts = FUNCTION, self._function_parts(value, outer)
        elif not pin and (name := self._name(value, kind)) is not None:
            self._write_name(number, name)
            return None
        if kind is None:
            raise _unknown(value)
        if pin:
            number = self._write_with_copy(number, _EITHER, pin.stored)
        elif kind.tag in _SAME_IF_EQUAL and (path := self._name_of_constant(value, kind)):
            number = self._write_with_copy(number, _CONSTANT, path)
        is_container = kind.fill is not None and isinstance(value, _CONTAINERS)
        if is_container and self.size + len(value) > self.room:
            raise TooBig
        self._write_copy(found, kind, number, parts or list(kind.split(value)))
        if kind is DEQUE_CURSOR and self._last_use:
            self.nodes[number] = marked_if_mutated(value, self.nodes[number])
        return kind

    def _write_copy(self, found: _Found, kind: Kind, number: int, parts: Sequence[Any]) -> None:
        if (namespace := namespace_of(found[0], kind)) is not None:
            self._owners[id(namespace)] = number
        self.nodes[number] = self._node(kind.tag, parts, found)

    def _write_name(self, number: int, name: Path) -> None:
        node = self.nodes[number] = "name", *name
        self.size += _least_size(node)

    def _write_with_copy(self, number: int, kind: Kind, path: Path) -> int:
        """Make node `number` a choice between `path` and a copy. Returns the copy's number."""
        copy, named = len(self.nodes), len(self.nodes) + 1
        self.nodes[number] = kind.tag, (copy,), (named,)
        self.nodes += [_UNWRITTEN, _UNWRITTEN]
        self._write_name(named, (MAYBE_THERE, *path))
        return copy

    def _outer_of_nameless(self, value: Any) -> Any:
        """For a nested function that no name leads to, the function that it is written in."""
        # Only a running program can restore one, so none goes into what must load without it.
        if type(value) is not types.FunctionType or self._lasting or not self._names.anchors:
            return None
        if resumable_of(value) or (outer := self._names.outer_function(value)) is None:
            return None
        try:
            self._names.name_of_code(value, far=False)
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

    def _name_of_constant(self, value: Any, kind: Kind) -> Path | None:
        is_plain = kind.tag in ("tuple", "frozenset")
        path = self._names.held(value) if is_plain else self._names.path_of_constant(value)
        return path if path and path[0] != "@deps" and is_constant(value) else None

    def _name(self, value: Any, kind: Kind | None) -> Path | None:
        """The label and the path of what is stored by name."""
        if type(value) is UnresolvedReference:
            return value.label, *value.path
        if kind is None and is_code(value):
            return self._names.name_of_code(value)
        if is_a(value, StoredByName):
            name = self._names.name_of_tool(value)
            return None if name and name[1] == "@deps" and self._lasting else name
        is_data = kind is not None and not kind.last_resort
        path = self._names.shared(value) if is_data else self._names.path_of_other(value)
        if kind and path and not is_data and self._names.is_newly_set(path):
            return None
        if path and path[0] == "@deps":
            if self._lasting:
                return None
            if len(path) == 1 or kind is INSTANCE:  # Frozen or not, these are each turn's own.
                return "", *path
        return None if path is None or is_constant(value) else ("", *path)

    def _under(self, start: int) -> set[int]:
        """The nodes that node `start` refers to, directly or not."""
        seen: set[int] = set()
        todo = [start]
        while todo:
            new = set(references(self.nodes[todo.pop()])) - seen
            seen |= new
            todo += new
        return seen


def _least_size(node: Node) -> int:
    return sum(len(part) + 2 if type(part) is str else 2 for part in node)


def _unknown(value: object) -> CannotEncode:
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


def _spell(found: _Found) -> str:
    """The way from a variable to one of the things inside it, as Python would write it."""
    steps = []
    value, _, _, holder = found
    while holder is not _TOP:
        if step := _step(holder[0], value):
            steps.append(step)
        value, _, _, holder = holder
    return "".join(reversed(steps[-20:]))


def _step(holder: object, value: object) -> str:
    """The step from `holder` to one of its parts, if Python has one."""
    kind = kind_of(holder)
    if kind is None or kind.tag not in (*_KEYED, *_DOTTED, *_INDEXED):
        return ""
    parts = kind.split(holder)
    place = next((place for place, part in enumerate(parts) if part is value), None)
    if place is None:
        return ""
    if kind.tag in _INDEXED:
        return f"[{place - kind.head}]"
    if kind.tag in _DOTTED:
        return f".{parts[place - 1]}" if place else ""
    is_value = place >= kind.head and (place - kind.head) % 2
    return f"[{parts[place - 1]!r:.40}]" if is_value else ""


# MERGED _resume/values/decoding: From a table of nodes to objects. Only the nodes that are asked for are decoded.


class Decoder:
    """Makes each object of one table at most once, and keeps it in `objects` by its number.

    `nodes` were made by an `Encoder` in this process, or come from `read_table`.
    """

    def __init__(self, nodes: list[Node], names: Names) -> None:
        self.objects: dict[int, Any] = {}
        self._nodes, self.names = nodes, names
        self._layouts: dict[int, Layout] = {}  # By the id of each class that has been checked.

    def value(self, part: Any, into: Any = None) -> Any:
        """The object that `part` stands for. A mutable one is filled `into` that one, if given."""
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
        return [(number,) for number in range(count) if self._nodes[number][0] == CONTEXT.tag]

    def _build(self, start: int) -> None:
        """Complete each node after its parts, leaving for later those that a cycle holds up."""
        nodes, objects = self._nodes, self.objects
        begun, held_up = {start}, []
        made: Any
        stack: list[tuple[int, str, Iterator[Any], list[Any], bool]] = []
        # The node in hand: what is left of it, what is read of it, and whether a cycle holds it up.
        rest = iter(nodes[start])
        number, tag, read, waits = start, next(rest), list[Any](), False
        while True:
            for part in rest:
                if type(part) is not tuple:
                    read.append(part)
                elif (child := part[0]) in objects and child != start:  # `into` is not yet filled.
                    read.append(objects[child])
                elif child in begun:
                    waits = True
                else:
                    begun.add(child)
                    stack.append((number, tag, rest, read, waits))
                    rest = iter(nodes[child])
                    number, tag, read, waits = child, next(rest), [], False
                    break
            else:
                if waits:
                    held_up.append(number)
                    made = None
                elif tag == "list" and number not in objects:
                    made = objects[number] = read
                elif tag == "dict" and number not in objects:
                    made = objects[number] = unpair(read)
                else:
                    made = self._make(number, tag, read)
                if not stack:
                    break
                number, tag, rest, read, waited = stack.pop()
                read.append(made)
                waits = waits or waited
        if held_up:
            self._untangle(held_up)

    def _untangle(self, waiting: list[int]) -> None:
        """Complete each of these once all its parts exist, if only as blanks.

        They are taken in rounds, each in the order given. A late node goes only when no other can.
        """
        kinds = [BY_TAG[self._nodes[number][0]] for number in waiting]
        for number, kind in zip(waiting, kinds, strict=True):
            if kind.fill is not None and number not in self.objects:
                self.objects[number] = kind.make(*self._read(number)[: kind.head])
        # From here on, a node goes by its place in `waiting`.
        lacking, needed_by = [0] * len(waiting), defaultdict(list)
        for place, number in enumerate(waiting):
            for child in references(self._nodes[number]):
                if child not in self.objects:
                    lacking[place] += 1
                    needed_by[child].append(place)
        ready = [place for place, count in enumerate(lacking) if not count]
        early = [(0, place) for place in ready if not kinds[place].late]  # Each with its round.
        late = [place for place in ready if kinds[place].late]
        outdated = [place for place, kind in enumerate(kinds) if kind is INSTANCE]
        while early or late:
            is_late = not early
            this_round, place = (0, heapq.heappop(late)) if is_late else heapq.heappop(early)
            if is_late:
                # An instance that waits for a frozenset may have to be hashed to make it.
                for other in sorted(set(outdated)):
                    if lacking[other]:
                        self._complete(waiting[other])
                outdated.clear()
            self._complete(waiting[place])
            for other in needed_by.pop(waiting[place], ()):
                lacking[other] -= 1
                if lacking[other]:
                    outdated += [other] if kinds[other] is INSTANCE else []
                elif kinds[other].late:
                    heapq.heappush(late, other)
                else:
                    is_passed = other < place and not is_late
                    heapq.heappush(early, (this_round + is_passed, other))
        if any(lacking):
            raise ValueError("some values are made of each other")

    def _read(self, number: int) -> list[Any]:
        """The objects of a node's parts, with None for one that is not made yet."""
        find = self.objects.get
        return [find(part[0]) if type(part) is tuple else part for part in self._nodes[number][1:]]

    def _complete(self, number: int) -> None:
        self._make(number, self._nodes[number][0], self._read(number))

    def _make(self, number: int, tag: str, read: list[Any]) -> Any:
        """Make or fill the object of a node, from its tag and the objects of its parts."""
        objects = self.objects
        made: Any
        if tag == "instance" and number not in objects:
            cls = read.pop(0)
            if (layout := self._layouts.get(id(cls))) is None:
                layout = self._layouts[id(cls)] = stored_layout(cls)
            layout.fill(made := layout.allocator(cls), read)
        elif tag == "name":
            made = self.names.resolve(read[0], tuple(read[1:]))
        elif (kind := BY_TAG[tag]).fill is None:
            made = kind.make(*read)
        else:
            if number not in objects:
                objects[number] = kind.make(*read[: kind.head])
            kind.fill(made := objects[number], read[kind.head :])
        objects[number] = made
        return made
