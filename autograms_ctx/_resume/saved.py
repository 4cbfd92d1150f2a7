"""A stopped stack and a dict of shared values, as plain data that JSON holds exactly.

The stack reaches only the first `kept` nodes. So the shared values can be read and replaced
without the program's code, and what they have in common with its locals stays common.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .._base import jsontext
from .positions import Position
from .values.decoding import check_part, check_table
from .values.encoding import references

# A function's label and path, where it stands, the parts for its locals, and those that are unset.
Row = tuple[tuple[str, ...], Position, dict[str, Any], Sequence[str]]

_HIDDEN = {
    ".for": "the loop's iterable",
    ".except": "the exception being handled",
    ".subject": "the subject of the match",
}
EARLIER = "a value computed earlier in the statement"


@dataclass(slots=True, eq=False)
class Saved:
    """Copies of a conversation share one, so neither it nor anything in it is ever changed."""

    home: str  # The root's module.
    stack: Sequence[Row]
    kept: int
    shared: Any  # A part, or None for an empty dict.
    nodes: list[list[Any]]

    def document(self) -> dict[str, Any]:
        return {
            "home": self.home,
            "stack": self.stack,
            "kept": self.kept,
            "shared": self.shared,
            "nodes": self.nodes,
        }

    def text(self) -> str:
        return jsontext.dumps(self.document())

    def size(self) -> int:
        """The bytes that it takes in a store."""
        return 0 if self is NOTHING else jsontext.size(self.text())

    @staticmethod
    def of(document: Any) -> "Saved":
        """Raise `ValueError` unless `document` is well formed."""
        home, kept, nodes, stack = document["home"], document["kept"], document["nodes"], []
        check_table(nodes)
        check_part(document["shared"], nodes)
        if type(home) is not str or not 0 <= kept <= len(nodes):
            raise ValueError("the stored values are malformed")
        for function, position, parts, unset in document["stack"]:
            named = len(function) > 1 and all(type(x) is str for x in function + unset)
            if not named or list(map(type, position)) != [str, int, str, str, str, str]:
                raise ValueError("the paused stack is malformed")
            for part in parts.values():
                check_part(part, nodes)
            stack.append((tuple(function), Position(*position), parts, unset))
        return Saved(home, stack, kept, document["shared"], nodes)

    def without_stack(self) -> "Saved":
        """The shared values alone. Nothing is decoded, so the code may be gone."""
        if self.shared is None:
            return NOTHING
        order, numbers, old = [self.shared[0]], {self.shared[0]: 0}, self.nodes
        for number in order:
            for child in references(old[number]):
                if numbers.setdefault(child, len(order)) == len(order):
                    order.append(child)
        nodes = [[[numbers[p[0]]] if type(p) is list else p for p in old[n]] for n in order]
        return Saved(self.home, (), 0, [0], nodes)


NOTHING = Saved("", (), 0, None, [])


def spoken(key: str) -> str:
    """What an error calls the local that is stored under `key`."""
    return _HIDDEN.get(key.partition(":")[0], EARLIER) if key.startswith(".") else key
