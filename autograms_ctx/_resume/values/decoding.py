"""From a table of nodes to objects. Only the nodes that are asked for are decoded."""

from typing import Any

from ..._documents import NotKnown
from . import iterators  # noqa: F401  (defines its kinds)
from .encoding import references
from .instances import INSTANCE
from .kinds import BY_TAG, kind_named
from .names import Names


def check_part(part: object, nodes: list[Any]) -> None:
    if type(part) is list:
        if len(part) != 1 or type(part[0]) is not int or not 0 <= part[0] < len(nodes):
            raise ValueError(f"{part!r:.40} refers to no value")
    elif type(part) is dict:
        raise ValueError("a value is not in the stored form")


def check_table(nodes: Any) -> None:
    """Raise unless `nodes` is well formed. Nothing that it names is looked up."""
    if type(nodes) is not list:
        raise ValueError("the values are not a list")
    for node in nodes:
        if type(node) is not list or not node or type(node[0]) is not str:
            raise ValueError("a value has no type")
        if node[0] == "name":
            if len(node) < 2 or not all(type(step) is str for step in node):
                raise ValueError("a name is not text")
        elif kind_named(node[0]) is None:
            raise NotKnown(f"a value of the type {node[0]!r:.40}")
        for part in node:
            check_part(part, nodes)


class Decoder:
    """Makes each object of one table at most once, and keeps it in `objects` by its number.

    `nodes` were made by an `Encoder` in this process, or have passed `check_table`.
    """

    def __init__(self, nodes: list[list[Any]], names: Names) -> None:
        self.objects: dict[int, Any] = {}
        self._nodes, self.names = nodes, names

    def value(self, part: Any, into: Any = None) -> Any:
        """The object that `part` stands for. A mutable one is filled `into` that one, if given."""
        if type(part) is not list:
            return part
        (start,) = part
        if start not in self.objects:
            if into is not None:
                self.objects[start] = into
            self._build(start)
        return self.objects[start]

    def _build(self, start: int) -> None:
        """Complete each node after its parts, leaving for later those that a cycle holds up."""
        unfinished, held_up = {start}, []
        stack = [(start, references(self._nodes[start]))]
        while stack:
            number, parts = stack[-1]
            for child in parts:
                if child not in self.objects and child not in unfinished:
                    unfinished.add(child)
                    stack.append((child, references(self._nodes[child])))
                    break
            else:
                stack.pop()
                if unfinished.isdisjoint(references(self._nodes[number])):
                    self._complete(number)
                    unfinished.remove(number)
                else:
                    held_up.append(number)
        if held_up:
            self._untangle(held_up)

    def _untangle(self, waiting: list[int]) -> None:
        for number in waiting:
            if BY_TAG[self._nodes[number][0]].fill is not None:
                self._blank(number)
        while waiting:
            left = [n for n in waiting if BY_TAG[self._nodes[n][0]].late or not self._try(n)]
            if len(left) == len(waiting):
                left = self._complete_late(waiting)
            if len(left) == len(waiting):
                raise ValueError("some values are made of each other")
            waiting = left

    def _complete_late(self, waiting: list[int]) -> list[int]:
        # An instance that waits for a frozenset may have to be hashed to make it.
        for number in waiting:
            if self._nodes[number][0] == INSTANCE.tag:
                self._complete(number)
        left = []
        for place, number in enumerate(waiting):
            kind = BY_TAG[self._nodes[number][0]]
            if not (kind.late and self._try(number)):
                left.append(number)
            elif kind.fill is None:  # A new object: others may have waited for it.
                return left + waiting[place + 1 :]
        return left

    def _try(self, number: int) -> bool:
        ready = all(child in self.objects for child in references(self._nodes[number]))
        if ready:
            self._complete(number)
        return ready

    def _parts(self, parts: list[Any]) -> list[Any]:
        return [self.objects.get(part[0]) if type(part) is list else part for part in parts]

    def _blank(self, number: int) -> Any:
        if number not in self.objects:
            tag, *parts = self._nodes[number]
            kind = BY_TAG[tag]
            self.objects[number] = kind.make(*self._parts(parts[: kind.head]))
        return self.objects[number]

    def _complete(self, number: int) -> None:
        tag, *parts = self._nodes[number]
        if tag == "name":
            self.objects[number] = self.names.resolve(parts[0], tuple(parts[1:]))
        elif (kind := BY_TAG[tag]).fill is None:
            self.objects[number] = kind.make(*self._parts(parts))
        else:
            kind.fill(self._blank(number), self._parts(parts[kind.head :]))
