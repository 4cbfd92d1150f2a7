"""A table of nodes in memory, and how one is read from JSON.

Nodes and references are tuples, where JSON has lists. Copies of a conversation share a table, so
none may change. And the garbage collector stops tracking such tuples, so that a full collection
does not walk the states of all the conversations in a worker's cache.
"""

from collections.abc import Iterator
from typing import Any

from ..._documents import NotKnown
from .kinds import kind_named

Node = tuple[Any, ...]


def references(node: Node) -> Iterator[int]:
    return (part[0] for part in node if type(part) is tuple)


def read_part(part: object, count: int) -> Any:
    """A part as JSON gave it, of a table with `count` nodes. Raises unless it is well formed."""
    if type(part) is list:
        if len(part) != 1 or type(part[0]) is not int or not 0 <= part[0] < count:
            raise ValueError(f"{part!r:.40} refers to no value")
        return (part[0],)
    if type(part) is dict:
        raise ValueError("a value is not in the stored form")
    return part


def read_table(rows: object) -> list[Node]:
    """Raises unless `rows` is well formed. Nothing that it names is looked up."""
    if type(rows) is not list:
        raise ValueError("the values are not a list")
    return [_read_node(row, len(rows)) for row in rows]


def _read_node(row: object, count: int) -> Node:
    if type(row) is not list or not row or type(row[0]) is not str:
        raise ValueError("a value has no type")
    if row[0] == "name":
        if len(row) < 2 or not all(type(step) is str for step in row):
            raise ValueError("a name is not text")
    elif kind_named(row[0]) is None:
        raise NotKnown(f"a value of the type {row[0]!r:.40}")
    return tuple([read_part(part, count) for part in row])
