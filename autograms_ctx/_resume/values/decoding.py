"""From a table of nodes to objects. Only the nodes that are asked for are decoded."""

import heapq
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from . import iterators  # noqa: F401  (defines its kinds)
from .instances import INSTANCE, stored_layout
from .kinds import BY_TAG, unpair
from .layouts import Layout
from .names import Names
from .table import Node, references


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
