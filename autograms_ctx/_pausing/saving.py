"""From a stopped stack and the shared values to a `Saved`."""

import ast
import itertools
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .._compiler import (
    NOTES,
    RULES_BY_VERSION,
    FunctionSyntax,
    Local,
    Position,
    digest,
    loop_key,
)
from .._errors import CannotEncode, TooBig, UnstorableError
from .._json import NotKnown, dump_json, each, keyed, listed, typed, utf8_size
from .._values import (
    NAME_IT,
    ContextValue,
    Decoder,
    Encoder,
    Kept,
    LostWrite,
    Names,
    Node,
    Path,
    Tracer,
    TurnNotes,
    UnresolvedReference,
    attributes,
    bind_by_name,
    context_values,
    escaped_variable,
    give_paths,
    is_constant,
    kind_of,
    may_be_shared,
    others_variables,
    read_part,
    read_table,
    references,
    refuse_changed_copies,
)
from .runtime import Activation

# MERGED _resume/runtime/cursors: Whether a loop over a global list can go on at its index: the items that it has passed are there.
#
# Such a list is stored by name, so a deploy may have edited it. Each cursor in one therefore leaves a
# *mark*: which object it was in which process, and a digest of the items that it had passed.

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
    try:
        variables, lost_writes = _find_shared(stack, held, names) if stack else ([], [])
    except RecursionError:
        cause = "its variables are set from each other too many times to be followed"
        raise stack[-1].refuse(cause, "Split it into smaller functions.") from None
    encoder = Encoder(names, room, last_use)
    calls = _save_calls(stack, functions, encoder)
    parts = [_save_held(call, values, encoder) for call, values in held]
    for variable, is_needed in variables:
        _save_variable(stack[-1], variable, encoder, is_needed=is_needed)
    try:
        saved = _finish(encoder, names.root_module, calls, parts, shared, name)
    except UnstorableError as error:
        if stack:
            raise stack[-1].refuse(*str(error).partition(". ")[::2]) from None
        raise
    for kept, value, refusal in lost_writes:
        in_locals = sum(item is value for each in stack for item in each.values.values())
        if encoder.uses(value) + in_locals < 2:
            call = next(x for x in stack if any(kept.local is y for y in x.stop.locals))
            raise call.refuse(*refusal)
    return saved


def save_again(old: Saved, decoder: Decoder, shared: Any, name: str, room: float) -> Saved:
    """The stack of `old`, with `shared` in place of the values that `decoder` has read from it."""
    encoder = Encoder(decoder.names, room)
    try:
        encoder.keep(old.nodes[: old.kept], decoder.objects)
    except CannotEncode as error:
        raise _unstorable(name, error) from None
    return _finish(encoder, old.root_module, old.stack, old.held, shared, name)


def _find_shared(
    stack: Sequence[Activation], held: Sequence[tuple[Activation, Held]], names: Names
) -> tuple[list[tuple[ContextValue, bool]], list[LostWrite]]:
    """Give shared objects the paths that the program took, and refuse closures that escaped.

    Returns the ContextVars to keep, and the statements that may lose a write.
    """
    notes: TurnNotes = stack[0].variables[NOTES].turn()
    tools = [value for _, values in held for _, value in values]
    is_plain = not any(map(may_be_shared, [*tools, *(x for c in stack for x in c.values.values())]))
    if is_plain and not (others_variables(notes) or any(call.stop.rebound for call in stack)):
        return [], []
    tracer, kept = Tracer(names, notes.functions), list[Kept]()
    for call in stack:
        reader = tracer.readers[call.function]
        reader.add_variables(call.variables)
        kept += [
            Kept(call.values[x.name], reader, x) for x in call.stop.locals if _is_kept(call, x)
        ]
    for call in stack:
        reader = tracer.readers[call.function]
        if call.stop.rebound and (name := escaped_variable(reader, call.rebound_cells)):
            raise call.refuse(
                f"a nested function that is kept elsewhere shares the variable {name!r}",
                "Pass it the value as an argument, or keep the value in user_globals.",
            )
    codes = [call.function.function.__code__ for call in stack]
    bind_by_name(tools, {id(x.value) for x in kept}, names, codes)
    variables = list(context_values(notes, tracer))
    kept += map(Kept, [*tools, *(variable.value for variable, _ in variables)])
    lost_writes = give_paths(tracer, kept)
    tracer.close()
    return variables, lost_writes


def _is_kept(call: Activation, local: Local) -> bool:
    is_dropped = local.key.startswith(".except") and call.values.get(local.name) is None
    return local.name in call.values and not is_dropped


def _save_variable(
    call: Activation, variable: ContextValue, encoder: Encoder, *, is_needed: bool
) -> None:
    try:
        encoder.add(variable)
    except CannotEncode as error:
        if is_needed:
            cause = f"the ContextVar {variable.variable.name!r} is set to {error}"
            remedy = "Reset it before the pause, and set it again afterwards."
            raise call.refuse(f"{cause}, which cannot be stored", remedy) from None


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
        if not _is_kept(call, local):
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
            if encoder.has_function_under(part):
                raise CannotEncode("a value with a nested function in it", NAME_IT)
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
