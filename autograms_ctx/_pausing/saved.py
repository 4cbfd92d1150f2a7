"""`Saved`: a paused stack and the values that outlive it, as plain data that JSON holds exactly.

All objects are in one table of *nodes*. Each value is given as a *part*: a scalar, or a tuple
`(n,)` that refers to node n. The *shared* value is one more object that is stored with the stack,
such as the dict `user_globals`. A wait's `data=` is stored as a shared value with no stack.

The stack reaches only the first `kept` nodes. So the shared value can be read and replaced without
the program's code, and an object that it has in common with a local stays one object.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from .._compiler import CURRENT_VERSION, Position
from .._json import FromLaterRelease, dump_json, each, keyed, listed, typed, utf8_size
from .._values import Node, Path, References, child_nodes, read_part, read_table


@dataclass(slots=True, kw_only=True)
class SavedCall:
    """One of the user's functions on a paused stack."""

    function: Path  # A label such as "shop:refund" ("" for the root), and then the path to it.
    position: Position
    locals: dict[str, Any]  # The part of each local, by its key.
    unset: tuple[str, ...]  # The keys of the locals that had no value yet.
    # For each local that iterates over a global list, digests of the items that it has passed.
    loops: dict[str, list[str]] = field(default_factory=dict)

    def document(self) -> dict[str, Any]:
        """Return the stored form, which leaves out empty fields."""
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
    def read(document: Any, node_count: int) -> "SavedCall":
        """Undo `document`. The locals may refer only to the first `node_count` nodes."""
        if (kind := typed(document["kind"], str)) != "call":
            raise FromLaterRelease(f"a paused frame of the kind {kind!r:.40}")
        _, name, fields, parts, unset, loops = keyed(
            document, "kind", "function", "position", locals={}, unset=[], loops={}
        )
        # A position has 7 fields in format 1, 10 in format 2, and 16 in format 3.
        newer_fields = (str,) * (9 if len(fields) > 11 else 3 if len(fields) > 7 else 0)
        position = Position(*listed(fields, int, str, int, str, str, str, str, *newer_fields))
        if not 1 <= position.rules <= CURRENT_VERSION:
            raise FromLaterRelease(f"a position of version {position.rules}")
        if len(function := each(name, str)) < 2:
            raise ValueError("a paused function has no name")
        parts = {key: read_part(part, node_count) for key, part in parts.items()}
        loops = {key: list(each(marks, str)) for key, marks in typed(loops, dict).items()}
        return SavedCall(
            function=function, position=position, locals=parts, unset=each(unset, str), loops=loops
        )


@dataclass(slots=True, kw_only=True, eq=False)
class Saved:
    """A paused stack and a shared value. Never change one: copies of a conversation share it."""

    root_module: str  # The name that the root function's module had, in case it is renamed.
    stack: Sequence[SavedCall] = ()  # The outermost call first.
    # For each built-in frame that keeps objects, such as a tool loop, the parts of those objects.
    builtin_values: Sequence[list[Any]] = ()
    kept: int = 0  # How many nodes belong to the stack and the built-in frames.
    shared: Any = None  # A part, or None for an empty dict.
    nodes: list[Node]
    _text: str = ""

    def document(self) -> dict[str, Any]:
        """Return the stored form."""
        document = {
            "root_module": self.root_module,
            "stack": [*map(SavedCall.document, self.stack)],
        }
        if self.builtin_values:
            document["held"] = self.builtin_values
        if self.nodes:
            return {**document, "kept": self.kept, "shared": self.shared, "nodes": self.nodes}
        return {**document, "shared": self.shared}

    def text(self) -> str:
        """Return `document` as JSON. It is cached, as a turn measures and then stores it."""
        self._text = self._text or dump_json(self.document())
        return self._text

    def size(self) -> int:
        """Return the number of bytes that this takes in a store."""
        return 0 if self is NOTHING else utf8_size(self.text())

    @staticmethod
    def read(document: Any) -> "Saved":
        """Undo `document`, or raise if it is malformed. No code that it names is looked up."""
        module, stack, shared, builtin_values, kept, rows = keyed(
            document, "root_module", "stack", "shared", held=[], kept=0, nodes=[]
        )
        count = len(nodes := read_table(rows))
        shared = read_part(shared, count)
        builtin_values = [
            [read_part(part, count) for part in parts] for parts in each(builtin_values, list)
        ]
        if not 0 <= typed(kept, int) <= count:
            raise ValueError("the stored values are malformed")
        return Saved(
            root_module=typed(module, str),
            stack=[SavedCall.read(call, count) for call in typed(stack, list)],
            builtin_values=builtin_values,
            kept=kept,
            shared=shared,
            nodes=nodes,
        )

    def alias_root_module(self, references: References) -> None:
        """Let `references` find the root's module by the name that it had when this was stored."""
        if self.root_module != references.root_module:
            references.program.alias(self.root_module, references.anchors.get("@root"))

    def without_stack(self) -> "Saved":
        """Return the shared value alone. This decodes nothing, so it works if the code is gone."""
        if self.shared is None:
            return NOTHING
        # Collect the nodes that the shared value reaches, and number them again from 0.
        reached, new_numbers = [self.shared[0]], {self.shared[0]: 0}
        for number in reached:
            for child in child_nodes(self.nodes[number]):
                if child not in new_numbers:
                    new_numbers[child] = len(reached)
                    reached.append(child)
        nodes = [
            tuple((new_numbers[part[0]],) if type(part) is tuple else part for part in node)
            for node in (self.nodes[number] for number in reached)
        ]
        return Saved(root_module=self.root_module, shared=(0,), nodes=nodes)


NOTHING = Saved(root_module="", nodes=[])  # No stack, and an empty dict. It takes no space.
