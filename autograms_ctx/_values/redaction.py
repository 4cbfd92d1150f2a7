"""Applies a redaction function to the strings in a table of nodes, without the program's code.

A string is *content*, unless its node's kind reads it as *structure*: the name of a field, a class
or an enum's member, or the spelling of a number. Only content is changed.

Numbers, dates and bytes cannot be replaced by text such as "[removed]". The function is shown them
as text, and if it would change one, the redaction is refused.

Every node keeps its number, so references into the table stay valid.
"""

import ast
import base64
import functools
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from importlib import import_module
from typing import Any

from .._errors import CannotRedact
from .codec import Decoder
from .kinds import Node, child_nodes
from .paths import split_check
from .references import OPTIONAL, References

Change = Callable[[str], str]
Spared = Collection[tuple[int, int]]  # Strings to leave alone: each a node, and a place in it.

_ALL, _NONE = slice(1, None), slice(0)
# By tag, the places in a node whose strings are content. For a tag that is not here, all are.
_CONTENT = {
    **dict.fromkeys(("int", "float", "decimal", "uuid", "bytes", "bytearray", "enum"), _NONE),
    **dict.fromkeys(("timezone", "zoneinfo", "pattern", "attrgetter", "hint", "field"), _NONE),
    **dict.fromkeys(("function", "dict-cursor", "ordered-cursor", "pydantic-generic"), _NONE),
    **dict.fromkeys(("instance", "namedtuple"), slice(3, None, 2)),
    **dict.fromkeys(("date", "time", "datetime", "timedelta"), _NONE),
    "builtin": slice(1, 2),
    "methodcaller": slice(3, None),
    "tool": slice(4, 5),
    "pydantic-error": slice(6, None, 2),
}
# How a person would write each value that is not stored as a string, given its node's parts.
# The imports wait until they are needed, as they are slow.
_AS_TEXT: dict[str, Callable[..., object]] = {
    "int": lambda digits: import_module("decimal").Decimal(int(digits, 16)),  # Too long for `str`.
    "float": str,
    "decimal": str,
    "uuid": lambda digits: import_module("uuid").UUID(digits),
    "date": "{:04}-{:02}-{:02}".format,
    "datetime": "{1:04}-{2:02}-{3:02} {4:02}:{5:02}:{6:02}".format,
    "pattern": lambda pattern, _: pattern if type(pattern) is str else "",
    **dict.fromkeys(("bytes", "bytearray"), lambda x: base64.b64decode(x).decode(errors="replace")),
}
_FIRST_KEY = {"dict": 1, "counter": 1, "ordereddict": 1, "frozendict": 1, "defaultdict": 2}
_WITH_OFFSETS = ("cursor", "match")  # The numbers in these nodes are positions, not content.
_SETS = ("set", "frozenset")
# Nodes with these tags load no matter what their strings are.
_ALWAYS_LOAD = {"list", "tuple", "deque", "cell", "instance", "namedtuple", *_FIRST_KEY, *_SETS}
_LITERAL = re.compile(r"""('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")""")
_NUMBER = re.compile(r"-?\d[\d.]*")
_KEY_DEPTH = 20


def redact_table(
    nodes: list[Node], change: Change, spared: Spared, references: References
) -> list[Node]:
    """Return a new table, with `change` applied to all content that is not `spared`.

    Raises `CannotRedact` if the new table would lose an item, or can be seen not to load.
    """
    spared = {*spared, *(place for n in range(len(nodes)) for place in _structure(nodes, n))}
    new = [_redact_node(node, n, change, spared) for n, node in enumerate(nodes)]
    changed = {n for n, node in enumerate(nodes) if node != new[n]}
    if not changed:
        return new
    affected = _with_ancestors(nodes, changed)
    _check_keys(nodes, new, affected)
    for number in affected:
        if nodes[number][0] == "either":
            # Drop the path to the shared object, or its unredacted text would come back.
            new[nodes[number][2][0]] = "name", OPTIONAL
    _check_loading(nodes, new, changed, affected, references)
    return new


def keys_of(nodes: list[Node], part: Any) -> list[tuple[int, int]]:
    """Return the places of a stored dict's keys, to spare keys that name parameters or fields."""
    if type(part) is not tuple or nodes[part[0]][0] != "dict":
        return []
    return [(part[0], place) for place in range(1, len(nodes[part[0]]), 2)]


def _structure(nodes: list[Node], number: int) -> Iterable[tuple[int, int]]:
    """Yield the places of the strings that are structure, but that `_CONTENT` cannot rule out.

    They may be in another node: the keys of a `partial`'s keywords are in the node of that dict.
    """
    match node := nodes[number]:
        case ["function", _, _, _, *dicts] | ["partial", _, _, *dicts]:
            for part in dicts[:2]:
                yield from keys_of(nodes, part)
        case ["instance", *_]:
            for place in range(3, len(node), 2):
                name, part = node[place - 1 : place + 1]
                if name in (".unset", ".fields"):
                    yield number, place
                elif name == "__pydantic_private__":
                    yield from keys_of(nodes, part)
                elif name == "__pydantic_fields_set__" and type(part) is tuple:
                    fields = node[2::2]
                    yield from ((part[0], i) for i, x in enumerate(nodes[part[0]]) if x in fields)


def _redact_node(node: Node, number: int, change: Change, spared: Spared) -> Node:
    if node[0] == "name":
        return _redact_name(node, change)
    if node[0] in _AS_TEXT and (number, 1) not in spared:
        _refuse_change(_AS_TEXT[node[0]](*node[1:]), node[0], change)
    new = list(node)
    for place in range(len(node))[_CONTENT.get(node[0], _ALL)]:
        if type(node[place]) is str and (number, place) not in spared:
            new[place] = change(node[place])
        elif type(node[place]) in (int, float) and not node[0].endswith(_WITH_OFFSETS):
            _refuse_change(node[place], type(node[place]).__name__, change)
    return tuple(new)


def _refuse_change(value: object, kind: str, change: Change) -> None:
    """Raise if `change` would alter the text of a value that is not stored as a string."""
    if change(text := str(value)) != text:
        raise CannotRedact(
            f"the function would change a stored {kind} value, which cannot become text",
            "Drop the paused program's variables first with bot.restart(id), or change "
            "user_globals with bot.apply(func=...).",
        )


def _redact_name(node: Node, change: Change) -> Node:
    """Redact a name node, in which only the keys are content, as in `USERS['ann@example.com']`.

    A key is never replaced, since another key could lead to another user's item. The path is
    dropped if a copy was stored with it. Otherwise the redaction is refused.
    """
    steps = (split_check(step)[1] for step in node[2:])
    if all(change(text) == text for step in steps for text in _texts_in(step)):
        return node
    if node[1] != OPTIONAL:
        raise CannotRedact(
            "the function would change the key by which the program holds an item of shared data",
            "Let the program go on past its pause, or call bot.restart(id) first.",
        )
    return "name", OPTIONAL  # With no path, the copy that is stored beside the name is used.


def _texts_in(step: str) -> Iterator[str]:
    """Yield the strings and numbers in a step's key, which the step holds as a `repr`."""
    if step.startswith("["):
        yield from _NUMBER.findall(_LITERAL.sub("", step))
        for literal in _LITERAL.findall(step):
            try:
                yield ast.literal_eval(literal)
            except (SyntaxError, ValueError):
                yield literal[1:-1]


def _with_ancestors(nodes: list[Node], changed: set[int]) -> set[int]:
    """Return the `changed` nodes, and all the nodes that refer to one, directly or not."""
    parents: dict[int, list[int]] = {}
    for number, node in enumerate(nodes):
        for child in child_nodes(node):
            parents.setdefault(child, []).append(number)
    found, todo = set(changed), list(changed)
    while todo:
        more = set(parents.get(todo.pop(), ())) - found
        found |= more
        todo += more
    return found


def _check_keys(old: list[Node], new: list[Node], affected: set[int]) -> None:
    """Refuse a redaction that makes two keys of a dict equal, since one item would be lost.

    Two members of a set may become one, unless a paused loop is going through that set.
    """
    looped = {node[1][0] for node in old if node[0] == "set-cursor"}
    counters = _distinct_in(old), _distinct_in(new)
    for number in affected:
        if (tag := old[number][0]) in _FIRST_KEY:
            places, what = slice(_FIRST_KEY[tag], -1, 2), "keys of a dict"
        elif tag in _SETS and number in looped:
            places, what = _ALL, "members of a set that a paused loop goes through"
        else:
            continue
        if counters[1](new[number][places]) < counters[0](old[number][places]):
            raise CannotRedact(
                f"two {what} would become the same",
                "Give different texts different replacements, by numbering them for instance.",
            )


def _distinct_in(nodes: list[Node]) -> Callable[[Iterable[Any]], int]:
    """Return a function that counts how many of some parts of `nodes` have different contents."""
    shapes: dict[object, int] = {}

    def shape(part: Any, depth: int) -> object:
        return (of_node(part[0], depth),) if type(part) is tuple else part

    @functools.cache
    def of_node(number: int, depth: int) -> int:
        tag, *parts = nodes[number]
        if tag == "constant":
            return of_node(parts[0][0], depth)
        inner = (shape(part, depth - 1) for part in parts) if depth else (number,)
        key = tag, frozenset(inner) if tag in _SETS else tuple(inner)
        return shapes.setdefault(key, len(shapes))

    return lambda parts: len({shape(part, _KEY_DEPTH) for part in parts})


def _check_loading(
    old: list[Node], new: list[Node], changed: set[int], affected: set[int], references: References
) -> None:
    """Refuse a redaction after which a value, such as a URL, no longer loads.

    A value that did not load before either, because it needs code that is not here, is let through.
    """
    for number in (*changed, *(affected - changed)):  # So that the error names the nearest cause.
        if (tag := old[number][0]) in _ALWAYS_LOAD or _loads(new, number, references):
            continue
        needs_no_code = number in changed and tag != "custom"
        if needs_no_code or _loads(old, number, references):
            # The error itself is left out, as it may quote the text.
            raise CannotRedact(
                f"{_describe(old, number)} could not be loaded again",
                "Give a replacement that is valid there, or drop the paused program's locals "
                "first with bot.restart(id).",
            )


def _loads(nodes: list[Node], number: int, references: References) -> bool:
    try:
        Decoder(nodes, references).value((number,))
    except Exception:
        return False
    return True


def _describe(nodes: list[Node], number: int) -> str:
    tag, first, *_ = nodes[number]
    return f"a stored {nodes[first[0]][1].partition(':')[2] if tag == 'custom' else tag} value"
