"""Checks that a paused loop over a global list can go on at its index after a deploy.

In `for question in QUESTIONS`, the list is stored by name, and the loop as an index. If a deploy
inserts a question at the front, the loop would repeat one. So a *check* is stored with the loop:
the identity of the list in this process, and a digest of the items that the loop has passed.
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
_MOST_ITEMS = 200  # How many passed items a digest covers, so that a long list costs no more.
_PROCESS = os.urandom(6).hex()


def loop_checks(value: Any, part: Any, nodes: list[Node]) -> list[str]:
    """Return a check for each iterator in `value` whose container is stored by name.

    `value` is a local variable that has been stored in `nodes` as `part`.
    """
    checks = []
    for node, route in _cursors(part, nodes):
        inner = value
        for place in (*route, 0):
            inner = kind_of(inner).split(inner)[place]  # type: ignore[union-attr]
        checks.append(f"{_identity(inner)} {_digest_of_passed(inner, node)}")
    return checks


def edited_list(
    checks: list[str], part: Any, nodes: list[Node], decode: Callable[[Any], Any]
) -> str:
    """Return the name of a container in which the loop would now skip or repeat an item, or ""."""
    for check, (node, _) in zip(checks, _cursors(part, nodes), strict=False):
        identity, _, passed = check.partition(" ")
        container = decode(node[1])
        # If this is still the same object, changes under the loop are plain Python's behaviour.
        is_exempt = type(container) is UnresolvedReference or identity == _identity(container)
        if not is_exempt and passed != _digest_of_passed(container, node):
            return _container_name(node, nodes)
    return ""


def lost_items(
    syntax: FunctionSyntax,
    parts: Mapping[str, Any],
    nodes: list[Node],
    decode: Callable[[Any], Any],
) -> Iterator[tuple[str, str]]:
    """Yield the key and the list's name of each loop whose variable no longer matches its index.

    This weaker test is for calls that an earlier format stored without checks.
    """
    stores = [x.id for x in syntax.nodes if isinstance(x, ast.Name) and type(x.ctx) is ast.Store]
    for loop in syntax.nodes:
        if not (isinstance(loop, ast.For) and isinstance(target := loop.target, ast.Name)):
            continue
        key, item = loop_key(loop), parts.get(target.id)
        for node, route in _cursors(parts.get(key), nodes):
            is_plain = not route and node[0] == "sequence-cursor" and not node[2]
            if is_plain and type(item) in (str, int) and stores.count(target.id) == 1:
                items = decode(node[1])
                if type(items) is list and items[node[3] - 1 : node[3]] != [item]:
                    yield key, _container_name(node, nodes)


def _cursors(part: Any, nodes: list[Node]) -> Iterator[tuple[Node, tuple[int, ...]]]:
    """Yield the node of each iterator over a named container at `part`, with the route to it.

    The route has the iterator's place among the parts of each wrapper, such as `zip`, around it.
    """
    if type(part) is not tuple:
        return
    node = nodes[part[0]]
    if node[0] in _WRAPPERS:
        for place, inner in enumerate(node[1:]):
            yield from ((found, (place, *route)) for found, route in _cursors(inner, nodes))
    elif node[0] in _CURSORS and type(node[1]) is tuple and nodes[node[1][0]][0] == "name":
        yield node, ()


def _container_name(cursor: Node, nodes: list[Node]) -> str:
    steps = [step.rpartition(" ")[2] for step in nodes[cursor[1][0]][3:]]
    return next((step[1:] for step in reversed(steps) if step[:1] in ".$^="), "its list")


def _identity(container: object) -> str:
    """Return text that stands for this very object in this very process."""
    return f"{_PROCESS}{os.getpid():x}.{id(container):x}"


def _digest_of_passed(container: Any, cursor: Node) -> str:
    items: list[Any]
    match cursor:
        case ["sequence-cursor", _, backwards, index] if isinstance(container, list | tuple):
            start = index + 1 if backwards else max(index - _MOST_ITEMS, 0)
            items = list(container[start : start + _MOST_ITEMS if backwards else index])
        case ["dict-cursor" | "ordered-cursor" | "deque-cursor", _, route, _, done]:
            order = reversed if route is True or str(route).startswith("reversed") else iter
            items = [len(container), *itertools.islice(order(container), min(done, _MOST_ITEMS))]
        case _:
            items = [len(container)]
    return digest(ascii([_identifying_parts(item, 3) for item in items]))


def _identifying_parts(item: Any, depth: int) -> object:
    """Return what tells an item from its neighbours.

    For a record, that is its first value and its strings. So editing a price is not an edit of the
    list.
    """
    if item is None or type(item) in (str, bool, float, bytes):
        return item
    if type(item) is int:
        return hex(item)
    if (kind := kind_of(item)) is None or not depth:
        return getattr(item, "__name__", None) if callable(item) else None
    if kind.tag in ("instance", "custom") or isinstance(item, dict | list | tuple):
        own = item if isinstance(item, dict | list | tuple) else attributes(item)
        values = list(itertools.islice(own.values() if isinstance(own, dict) else own, 20))
        return [
            _identifying_parts(x, depth - 1)
            for n, x in enumerate(values)
            if not n or type(x) is str
        ]
    is_value = kind.tag != "frozenset" and is_constant(item)  # Such as a date, or an enum's member.
    return [_identifying_parts(x, depth - 1) for x in kind.split(item)] if is_value else None
