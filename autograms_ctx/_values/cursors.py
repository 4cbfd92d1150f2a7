"""Whether a loop over a global list can go on at its index after a deploy.

Such a list is stored by name, so a deploy may have edited it. Each cursor in one therefore leaves a
*mark*: which object it was in which process, and a digest of the items that it had passed.
"""

import ast
import itertools
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from .._compiler import FunctionSyntax, digest, loop_key
from .contents import is_constant, kind_of
from .fields import attributes
from .kinds import Node
from .references import UnresolvedReference

_WRAPPERS = ("enumerate", "zip", "map", "filter")
_CURSORS = ("sequence-cursor", "dict-cursor", "ordered-cursor", "deque-cursor", "set-cursor")
_MOST_ITEMS = 200  # The last that were passed. So a loop through a table costs no more than others.
_PROCESS = os.urandom(6).hex()


def marks_of(value: Any, part: Any, nodes: list[Node]) -> list[str]:
    """One for each cursor in `value` whose container has a name. `value` is stored as `part`."""
    marks = []
    for node, way in _cursors(part, nodes):
        inner = value
        for place in (*way, 0):
            inner = kind_of(inner).split(inner)[place]  # type: ignore[union-attr]
        marks.append(f"{_identity(inner)} {_passed(inner, node)}")
    return marks


def edited_list(
    marks: list[str], part: Any, nodes: list[Node], decode: Callable[[Any], Any]
) -> str:
    """The name of a container in which the loop would now skip or repeat an item, or ""."""
    for mark, (node, _) in zip(marks, _cursors(part, nodes), strict=False):
        identity, _, passed = mark.partition(" ")
        container = decode(node[1])
        # The very object may have changed under the loop, as it may in plain Python.
        is_exempt = type(container) is UnresolvedReference or identity == _identity(container)
        if not is_exempt and passed != _passed(container, node):
            return _name(node, nodes)
    return ""


def lost_items(
    syntax: FunctionSyntax,
    parts: Mapping[str, Any],
    nodes: list[Node],
    decode: Callable[[Any], Any],
) -> Iterator[tuple[str, str]]:
    """The key and the list of each loop whose variable is no longer at its index.

    That is all that can be told of a call that was stored without marks.
    """
    stores = [x.id for x in syntax.nodes if isinstance(x, ast.Name) and type(x.ctx) is ast.Store]
    for loop in syntax.nodes:
        if not (isinstance(loop, ast.For) and isinstance(target := loop.target, ast.Name)):
            continue
        key, item = loop_key(loop), parts.get(target.id)
        for node, way in _cursors(parts.get(key), nodes):
            is_plain = not way and node[0] == "sequence-cursor" and not node[2]
            if is_plain and type(item) in (str, int) and stores.count(target.id) == 1:
                items = decode(node[1])
                if type(items) is list and items[node[3] - 1 : node[3]] != [item]:
                    yield key, _name(node, nodes)


def _cursors(part: Any, nodes: list[Node]) -> Iterator[tuple[Node, tuple[int, ...]]]:
    """The node of each, and the places among the parts of its wrappers that lead to it."""
    if type(part) is not tuple:
        return
    node = nodes[part[0]]
    if node[0] in _WRAPPERS:
        for place, inner in enumerate(node[1:]):
            yield from ((found, (place, *way)) for found, way in _cursors(inner, nodes))
    elif node[0] in _CURSORS and type(node[1]) is tuple and nodes[node[1][0]][0] == "name":
        yield node, ()


def _name(cursor: Node, nodes: list[Node]) -> str:
    steps = [step.rpartition(" ")[2] for step in nodes[cursor[1][0]][3:]]
    return next((step[1:] for step in reversed(steps) if step[:1] in ".$^="), "its list")


def _identity(container: object) -> str:
    return f"{_PROCESS}{os.getpid():x}.{id(container):x}"


def _passed(container: Any, cursor: Node) -> str:
    items: list[Any]
    match cursor:
        case ["sequence-cursor", _, backwards, index] if isinstance(container, list | tuple):
            start = index + 1 if backwards else max(index - _MOST_ITEMS, 0)
            items = list(container[start : start + _MOST_ITEMS if backwards else index])
        case ["dict-cursor" | "ordered-cursor" | "deque-cursor", _, way, _, done]:
            order = reversed if way is True or str(way).startswith("reversed") else iter
            items = [len(container), *itertools.islice(order(container), min(done, _MOST_ITEMS))]
        case _:
            items = [len(container)]
    return digest(ascii([_known_by(item, 3) for item in items]))


def _known_by(item: Any, depth: int) -> object:
    """What tells an item from others. A row goes by its first value and its texts alone."""
    if item is None or type(item) in (str, bool, float, bytes):
        return item
    if type(item) is int:
        return hex(item)
    if (kind := kind_of(item)) is None or not depth:
        return getattr(item, "__name__", None) if callable(item) else None
    if kind.tag in ("instance", "custom") or isinstance(item, dict | list | tuple):
        own = item if isinstance(item, dict | list | tuple) else attributes(item)
        values = list(itertools.islice(own.values() if isinstance(own, dict) else own, 20))
        return [_known_by(x, depth - 1) for n, x in enumerate(values) if not n or type(x) is str]
    is_value = kind.tag != "frozenset" and is_constant(item)  # Such as a date, or an enum's member.
    return [_known_by(x, depth - 1) for x in kind.split(item)] if is_value else None
