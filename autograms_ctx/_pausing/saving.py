"""From a stopped stack and the shared values to a `Saved`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from .._compiler import (
    CURRENT_VERSION,
    Position,
)
from .._errors import CannotEncode, TooBig, UnstorableError
from .._json import NotKnown, dump_json, each, keyed, listed, typed, utf8_size
from .._limits import Limits, exceeded
from .._values import (
    Decoder,
    Encoder,
    KeptValues,
    Names,
    Node,
    Path,
    marks_of,
    read_part,
    read_table,
    references,
    refuse_changed_copies,
)
from .runtime import Activation

# MERGED _resume/runtime/saved: A stopped stack and a dict of shared values, as plain data that JSON holds exactly.
#
# The stack reaches only the first `kept` nodes. So the shared values can be read and replaced
# without the program's code, and what they have in common with its locals stays common.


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
        if not 1 <= position.rules <= CURRENT_VERSION:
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

    def alias_root_module(self, names: Names) -> None:
        """Let `names` find the root's module by the name that it had when this was stored."""
        if self.root_module != names.root_module:
            names.alias(self.root_module, names.anchors.get("@root"))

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


# MERGED _resume/runtime/saving: From a stopped stack and the shared values to a `Saved`.

Held = Sequence[tuple[str, Any]]  # Values, each with what an error calls it.


def save(
    shared: Any,
    name: str,
    names: Names,
    *,
    room: float = math.inf,
    stack: Sequence[Activation] = (),
    held: Sequence[tuple[Activation, Held]] = (),
    last_use: bool = False,
) -> Saved:
    """Store `stack`, and `shared`, which errors call `name`. Raises `TooBig` past `room` bytes.

    `held` has the values of frames that are not the user's, each with the call that awaits it.
    With `last_use` the stack will not run on, so its iterators may be used up to inspect them.
    """
    refuse_changed_copies(names)
    names.forget(shared)
    functions = []
    for call in stack:
        try:
            functions.append(names.add_paused(call.function.wrapper))
        except CannotEncode as error:
            raise call.refuse(f"the paused function is {error}", error.remedy) from None
    # Only now, as a local may hold what any function on the stack names.
    kept = KeptValues(stack, [value for _, values in held for _, value in values], names)
    encoder = Encoder(names, room, last_use)
    calls = _save_calls(stack, functions, encoder)
    parts = [_save_held(call, values, encoder) for call, values in held]
    kept.add_context_variables(encoder)
    try:
        saved = _finish(encoder, names.root_module, calls, parts, shared, name)
    except UnstorableError as error:
        if stack:
            raise stack[-1].refuse(*str(error).partition(". ")[::2]) from None
        raise
    kept.refuse_lost_writes(encoder)
    return saved


def save_again(old: Saved, decoder: Decoder, shared: Any, name: str, room: float) -> Saved:
    """The stack of `old`, with `shared` in place of the values that `decoder` has read from it."""
    encoder = Encoder(decoder.names, room)
    try:
        encoder.keep(old.nodes[: old.kept], decoder.objects)
    except CannotEncode as error:
        raise _unstorable(name, error) from None
    return _finish(encoder, old.root_module, old.stack, old.held, shared, name)


def _save_calls(
    stack: Sequence[Activation], functions: Sequence[Path], encoder: Encoder
) -> list[SavedCall]:
    """A closure is stored with copies of its variables, which must not be set while it is in use.

    A function cannot set its own while it waits for a callee. So it may lend the callee a closure.
    """
    calls = []
    for call in stack:
        for name, cell in call.rebound_cells.items():
            encoder.unshareable[id(cell)] = name
    for call, function in zip(stack, functions, strict=True):
        calls.append(_save_call(call, function, encoder))
        for name, cell in call.rebound_cells.items():
            if name not in call.stop.nonlocals:
                del encoder.unshareable[id(cell)]
    return calls


def _save_call(call: Activation, function: Path, encoder: Encoder) -> SavedCall:
    parts, unset = {}, []
    for local in call.stop.locals:
        if local.name not in call.values:
            unset.append(local.key)
            continue
        if not call.keeps(local):
            continue
        try:
            parts[local.key] = encoder.add(call.values[local.name])
        except CannotEncode as error:
            if local.required:
                what = local.description + error.path
                cause = f"{what} is needed afterwards, and is {error}, which cannot be stored"
                remedy = f"{error.remedy} What is always set again after the pause is not stored."
                if local.is_intermediate:
                    remedy = "Await in a statement of its own, and use the result here."
                raise call.refuse(cause, remedy.strip()) from None
    position = call.stop.position
    saved = SavedCall(function=function, position=position, locals=parts, unset=tuple(unset))
    for local in call.stop.locals:
        if marks := marks_of(call.values.get(local.name), parts.get(local.key), encoder.nodes):
            saved.loops[local.key] = marks
    return saved


def _save_held(call: Activation, values: Held, encoder: Encoder) -> list[Any]:
    parts = []
    for what, value in values:
        try:
            parts.append(encoder.add(value))
        except CannotEncode as error:
            cause = (
                f"{what}{error.path} is needed afterwards, and is {error}, which cannot be stored"
            )
            remedy = "Keep it in a global of the module, or as an attribute of deps."
            raise call.refuse(cause, remedy) from None
    return parts


def _finish(
    encoder: Encoder,
    module: str,
    stack: Sequence[SavedCall],
    held: Sequence[list[Any]],
    shared: Any,
    name: str,
) -> Saved:
    kept, part = len(encoder.nodes), None
    if type(shared) is not dict or shared or (kept and encoder.has(shared)):
        encoder.outlast_deps()
        try:
            part = encoder.add(shared)
            encoder.refuse_function_under(part)
        except CannotEncode as error:
            raise _unstorable(name, error) from None
    if not stack and part is None:
        return NOTHING
    kept = encoder.tie_namespaces(kept)
    saved = Saved(
        root_module=module, stack=stack, held=held, kept=kept, shared=part, nodes=encoder.nodes
    )
    if encoder.room < math.inf and saved.size() > encoder.room:
        raise TooBig
    return saved


def _unstorable(name: str, error: CannotEncode) -> UnstorableError:
    return UnstorableError(f"{name}{error.path} is {error}, which cannot be stored. {error.remedy}")


def write_data(data: object, limits: Limits, limit: str, what: str) -> Saved | None:
    """The `data` of a wait or an event as it is stored, in the bytes that `limit` allows."""
    try:
        return None if data is None else save(data, "data", Names(), room=getattr(limits, limit))
    except TooBig:
        raise exceeded(limits, limit, f"{what} is too big") from None
