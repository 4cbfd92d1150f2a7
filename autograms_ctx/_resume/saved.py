"""A stopped stack and a dict of shared values, as one JSON text.

    {"home": module, "stack": [[function, position, {key: part}, [unset key]]],
     "kept": n, "shared": part, "nodes": [node]}

The stack reaches only the first `kept` nodes. So the shared values can be read and replaced
without the program's code, and what they have in common with its locals stays common.
"""

import math
from collections.abc import Callable, Sequence
from types import BuiltinMethodType, MethodType
from typing import Any, TypeVar

from .._base import jsontext
from .._base.errors import AutogramsError, FormatError, ResumeError, UnstorableError
from .function import Resumable
from .positions import Position, find
from .stack import Activation
from .values.decoding import Decoder, check_part, check_table
from .values.encoding import Encoder, is_constant, references
from .values.kinds import Gone, Unfit
from .values.names import Names, label_of

T = TypeVar("T")

NOTHING = ""  # No stack and no shared values.
_HIDDEN = {
    ".for": "the loop's iterable",
    ".except": "the exception being handled",
    ".subject": "the subject of the match",
}
_EARLIER = "a value computed earlier in the statement"


def save(
    shared: Any,
    name: str,
    stack: Sequence[Activation] = (),
    names: Names | None = None,
    *,
    room: float = math.inf,
    last_use: bool = False,
) -> str:
    """Store `stack`, and `shared`, which errors call `name`. Raises `TooBig` past `room`."""
    names = names or Names()
    names.forget(never=shared)
    encoder = Encoder(names, room, last_use=last_use)
    functions = []
    for activation in stack:
        try:
            path = names.add_paused(wrapper := activation.function.wrapper)
        except Unfit as error:
            raise activation.refuse(f"the paused function is {error}", error.remedy) from None
        functions.append([label_of(wrapper) if path != ("@root",) else "", *path])
    for activation in stack:
        _name_receivers(activation, stack, names)
    rows = [
        [f, a.stop.position, *_locals(a, encoder)] for f, a in zip(functions, stack, strict=True)
    ]
    try:
        return _finish(encoder, names.home, rows, shared, name)
    except UnstorableError as error:
        if stack:
            raise stack[-1].refuse(*str(error).partition(". ")[::2]) from None
        raise


def _name_receivers(activation: Activation, stack: Sequence[Activation], names: Names) -> None:
    for local in activation.stop.locals:
        value = activation.values.get(local.name)
        is_method = local.key[0] == "." and isinstance(value, MethodType | BuiltinMethodType)
        if is_method or local.receives:
            value = value.__self__ if is_method else value  # type: ignore[union-attr]
            own = (a.values.get(x.name) for a in stack for x in a.stop.locals if x.is_variable)
            if not (is_constant(value) or any(value is item for item in own)):
                names.add_receiver(value)


def _locals(activation: Activation, encoder: Encoder) -> tuple[dict[str, Any], list[str]]:
    parts, unset = {}, []
    for local in activation.stop.locals:
        if local.name not in activation.values:
            unset.append(local.key)
            continue
        value = activation.values[local.name]
        if value is None and local.key.startswith(".except"):
            continue
        try:
            parts[local.key] = encoder.add(value, _spoken(local.key))
        except Unfit as error:
            if local.required:
                cause = f"{error.path} is needed afterwards, and is {error}, which cannot be stored"
                remedy = f"{error.remedy} What is always set again after the pause is not stored."
                if _spoken(local.key) == _EARLIER:
                    remedy = "Await in a statement of its own, and use the result here."
                raise activation.refuse(cause, remedy.strip()) from None
    return parts, unset


def _global(function: Resumable, name: str) -> object:
    return function.function.__globals__.get(name, function.function.__builtins__.get(name))


def _spoken(key: str) -> str:
    return _HIDDEN.get(key.partition(":")[0], _EARLIER) if key.startswith(".") else key


def _finish(encoder: Encoder, home: str, rows: list[Any], shared: Any, name: str) -> str:
    kept = len(encoder.nodes)
    encoder.outlast_deps()
    empty = type(shared) is dict and not shared and not encoder.has(shared)
    if empty and not rows:
        return NOTHING
    try:
        part = None if empty else encoder.add(shared, name)
    except Unfit as error:
        raise _unstorable(error) from None
    document = {"home": home, "stack": rows, "kept": kept, "shared": part, "nodes": encoder.nodes}
    return jsontext.dumps(document)


def _unstorable(error: Unfit) -> UnstorableError:
    return UnstorableError(f"{error.path} is {error}, which cannot be stored. {error.remedy}")


def check(document: Any) -> int:
    """Raise `ValueError` unless `document` is well formed, and return the depth of its stack."""
    nodes = document["nodes"]
    check_table(nodes)
    check_part(document["shared"], nodes)
    well_formed = type(document["home"]) is str and 0 <= document["kept"] <= len(nodes)
    for function, position, parts, unset in document["stack"]:
        well_formed &= len(function) > 1 and all(type(x) is str for x in function + unset)
        well_formed &= list(map(type, position)) == [str, int, str, str, str, str]
        for part in parts.values():
            check_part(part, nodes)
    if not well_formed:
        raise ValueError("the paused stack is malformed")
    return len(document["stack"])


class Reader:
    """Decodes the parts of one saved text on demand. `names` says where the program is."""

    def __init__(self, text: str, names: Names | None = None) -> None:
        self.names = names or Names()
        self._document = document = jsontext.loads(text) if text else _EMPTY
        self._decoder = Decoder(document["nodes"], self.names)
        self.names.alias(document["home"], self.names.anchors.get("@root"))

    def shared(self, into: dict[str, Any] | None = None) -> Any:
        if (part := self._document["shared"]) is None:
            return {} if into is None else into
        return self._guard("the stored values", lambda: self._decoder.value(part, into))

    def stack(self) -> list[Activation]:
        """The functions as they are now, each at its await. None of their code is run."""
        return self._guard("the paused program", self._stack)

    def _stack(self) -> list[Activation]:
        rows, found = self._document["stack"], []
        for (label, *path), position, *_ in rows:
            wrapper = self.names.resolve(label, tuple(path))
            function = Resumable.of(wrapper)
            if function is None or function.wrapper is not wrapper:
                raise Gone(
                    f"{label or 'the root'} is not a function with @autograms_function on top"
                )
            stops = function.rewritten.stops
            try:
                place = find(Position(*position), [stop.position for stop in stops])
            except Gone as error:
                whole = function.rewritten.sites
                raise Gone(f"in {wrapper.__qualname__}, {getattr(whole, 'cause', error)}") from None
            found.append(Activation(function, stops[place.number - 1], {}))
            self.names.add_paused(wrapper, tuple(path))
        for (function, stop, values, _), (_, _, parts, unset) in zip(found, rows, strict=True):
            for local in stop.locals:
                if local.key in parts:
                    values[local.name] = self._decoder.value(parts[local.key])
                elif callable(callee := _global(function, local.callee)):
                    values[local.name] = callee  # An edit has wrapped the await in a call.
                elif local.required and local.key not in unset:
                    where = f"{function.wrapper.__qualname__}, at line {stop.line},"
                    raise Gone(f"{where} now needs {_spoken(local.key)}, which was not stored")
        return found

    def with_shared(self, shared: dict[str, Any], name: str, room: float = math.inf) -> str:
        """The same stack, with `shared` in place of the shared values that were read."""
        document = self._document
        encoder = Encoder(self.names, room)
        try:
            encoder.keep(document["nodes"][: document["kept"]], self._decoder.objects, name)
        except Unfit as error:
            raise _unstorable(error) from None
        return _finish(encoder, document["home"], document["stack"], shared, name)

    def without_stack(self) -> str:
        """The shared values alone. Nothing is decoded, so the code may be gone."""
        part, old = self._document["shared"], self._document["nodes"]
        if part is None:
            return NOTHING
        order, numbers = [part[0]], {part[0]: 0}
        for number in order:
            for child in references(old[number]):
                if numbers.setdefault(child, len(order)) == len(order):
                    order.append(child)
        nodes = [[[numbers[p[0]]] if type(p) is list else p for p in old[n]] for n in order]
        return jsontext.dumps(
            self._document | {"stack": [], "kept": 0, "shared": [0], "nodes": nodes}
        )

    @staticmethod
    def _guard(what: str, decode: Callable[[], T]) -> T:
        try:
            return decode()
        except Gone as error:
            raise ResumeError(f"Cannot restore {what}: {error}.") from error.__cause__
        except AutogramsError:
            raise
        except Exception as error:
            raise FormatError(f"Cannot restore {what}: the data is damaged ({error!r}).") from error


_EMPTY: dict[str, Any] = {"home": "", "stack": [], "kept": 0, "shared": None, "nodes": []}
