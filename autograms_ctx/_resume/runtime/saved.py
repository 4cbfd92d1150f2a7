"""A stopped stack and a dict of shared values, as plain data that JSON holds exactly.

The stack reaches only the first `kept` nodes. So the shared values can be read and replaced
without the program's code, and what they have in common with its locals stays common.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ..._documents import NotKnown, each, keyed, listed, typed
from ..._jsontext import dump_json, utf8_size
from ..positions import RULES_BY_VERSION, Position
from ..values import Node, Path, read_part, read_table, references

_HIDDEN = {
    ".for": "the loop's iterable",
    ".except": "the exception being handled",
    ".suppress": "the list of exceptions to suppress",
    ".subject": "the subject of the match",
}
EARLIER = "a value computed earlier in the statement"


@dataclass(slots=True, kw_only=True)
class SavedCall:
    """One of the user's functions on a stopped stack."""

    function: Path  # Its label, and then its path.
    position: Position
    locals: dict[str, Any]  # A part for each key.
    unset: tuple[str, ...]  # The keys of the locals that had no value.
    loops: dict[str, list[str]] = field(default_factory=dict)  # By key: see `cursors`.

    def document(self) -> dict[str, Any]:
        document: dict[str, Any]
        document = {"kind": "call", "function": self.function, "position": self.position}
        if self.locals:
            document["locals"] = self.locals
        if self.unset:
            document["unset"] = self.unset
        if self.loops:
            document["loops"] = self.loops
        return document

    @staticmethod
    def read(document: Any, count: int) -> "SavedCall":
        """`count` is the number of nodes that its locals may refer to."""
        if (kind := typed(document["kind"], str)) != "call":
            raise NotKnown(f"a paused frame of the kind {kind!r:.40}")
        _, name, at, parts, unset, loops = keyed(
            document, "kind", "function", "position", locals={}, unset=[], loops={}
        )
        later = (str,) * (9 if len(at) > 11 else 3 if len(at) > 7 else 0)
        position = Position(*listed(at, int, str, int, str, str, str, str, *later))
        if position.rules not in RULES_BY_VERSION:
            raise NotKnown(f"a position of version {position.rules}")
        if len(function := each(name, str)) < 2:
            raise ValueError("a paused function has no name")
        parts = {key: read_part(part, count) for key, part in parts.items()}
        loops = {key: list(each(marks, str)) for key, marks in typed(loops, dict).items()}
        return SavedCall(
            function=function, position=position, locals=parts, unset=each(unset, str), loops=loops
        )


@dataclass(slots=True, kw_only=True, eq=False)
class Saved:
    """Copies of a conversation share one, so nothing in it is ever changed."""

    root_module: str  # What the root's module was called, in case it has another name by now.
    stack: Sequence[SavedCall] = ()
    held: Sequence[list[Any]] = ()  # The parts of each of the library's frames that has any.
    kept: int = 0
    shared: Any = None  # A part, or None for an empty dict.
    nodes: list[Node]
    _text: str = ""

    def document(self) -> dict[str, Any]:
        document = {
            "root_module": self.root_module,
            "stack": [*map(SavedCall.document, self.stack)],
        }
        if self.held:
            document["held"] = self.held
        if self.nodes:
            return {**document, "kept": self.kept, "shared": self.shared, "nodes": self.nodes}
        return {**document, "shared": self.shared}

    def text(self) -> str:
        """The JSON of `document`. It is both measured and stored, so it is written only once."""
        self._text = self._text or dump_json(self.document())
        return self._text

    def size(self) -> int:
        """The bytes that it takes in a store."""
        return 0 if self is NOTHING else utf8_size(self.text())

    @staticmethod
    def read(document: Any) -> "Saved":
        """Raise unless `document` is well formed. Nothing that it names is looked up."""
        module, stack, shared, held, kept, rows = keyed(
            document, "root_module", "stack", "shared", held=[], kept=0, nodes=[]
        )
        count = len(nodes := read_table(rows))
        shared = read_part(shared, count)
        held = [[read_part(part, count) for part in parts] for parts in each(held, list)]
        if not 0 <= typed(kept, int) <= count:
            raise ValueError("the stored values are malformed")
        return Saved(
            root_module=typed(module, str),
            stack=[SavedCall.read(call, count) for call in typed(stack, list)],
            held=held,
            kept=kept,
            shared=shared,
            nodes=nodes,
        )

    def without_stack(self) -> "Saved":
        """The shared values alone. Nothing is decoded, so the code may be gone."""
        if self.shared is None:
            return NOTHING
        order, numbers, old = [self.shared[0]], {self.shared[0]: 0}, self.nodes
        for number in order:
            for child in references(old[number]):
                if numbers.setdefault(child, len(order)) == len(order):
                    order.append(child)
        nodes = [tuple((numbers[p[0]],) if type(p) is tuple else p for p in old[n]) for n in order]
        return Saved(root_module=self.root_module, shared=(0,), nodes=nodes)


NOTHING = Saved(root_module="", nodes=[])


def spoken(key: str) -> str:
    """What an error calls the local that is stored under `key`."""
    return _HIDDEN.get(key.partition(":")[0], EARLIER) if key.startswith(".") else key
