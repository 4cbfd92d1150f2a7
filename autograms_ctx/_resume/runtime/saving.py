"""From a stopped stack and the shared values to a `Saved`."""

import math
from collections.abc import Sequence
from types import BuiltinMethodType, MethodType
from typing import Any

from ..._errors import UnstorableError
from ..errors import CannotEncode, TooBig
from ..values import Decoder, Encoder, Names, Path, is_constant
from .saved import EARLIER, NOTHING, Saved, SavedCall, spoken
from .stack import Activation


def save(
    shared: Any,
    name: str,
    names: Names,
    *,
    room: float = math.inf,
    stack: Sequence[Activation] = (),
    last_use: bool = False,
) -> Saved:
    """Store `stack`, and `shared`, which errors call `name`. Raises `TooBig` past `room` bytes.

    With `last_use` the stack will not run on, so its iterators may be used up to inspect them.
    """
    names.forget(shared)
    functions = []
    for call in stack:
        try:
            functions.append(names.add_paused(call.function.wrapper))
        except CannotEncode as error:
            raise call.refuse(f"the paused function is {error}", error.remedy) from None
    # Only now, as a local may hold what any function on the stack names.
    for call in stack:
        _name_receivers(call, stack, names)
    encoder = Encoder(names, room, last_use)
    calls = [_save_call(call, name, encoder) for call, name in zip(stack, functions, strict=True)]
    try:
        return _finish(encoder, names.root_module, calls, shared, name)
    except UnstorableError as error:
        if stack:
            raise stack[-1].refuse(*str(error).partition(". ")[::2]) from None
        raise


def save_again(old: Saved, decoder: Decoder, shared: Any, name: str, room: float) -> Saved:
    """The stack of `old`, with `shared` in place of the values that `decoder` has read from it."""
    encoder = Encoder(decoder.names, room)
    try:
        encoder.keep(old.nodes[: old.kept], decoder.objects)
    except CannotEncode as error:
        raise _unstorable(name, error) from None
    return _finish(encoder, old.root_module, old.stack, shared, name)


def _name_receivers(call: Activation, stack: Sequence[Activation], names: Names) -> None:
    for local in call.stop.locals:
        value = call.values.get(local.name)
        is_method = local.key[0] == "." and isinstance(value, MethodType | BuiltinMethodType)
        if is_method or local.receives:
            value = value.__self__ if is_method else value  # type: ignore[union-attr]
            own = (a.values.get(x.name) for a in stack for x in a.stop.locals if x.is_variable)
            if not (is_constant(value) or any(value is item for item in own)):
                names.add_receiver(value)


def _save_call(call: Activation, function: Path, encoder: Encoder) -> SavedCall:
    parts, unset = {}, []
    for local in call.stop.locals:
        if local.name not in call.values:
            unset.append(local.key)
            continue
        value = call.values[local.name]
        if value is None and local.key.startswith(".except"):
            continue
        try:
            parts[local.key] = encoder.add(value)
        except CannotEncode as error:
            if local.required:
                what = spoken(local.key) + error.path
                cause = f"{what} is needed afterwards, and is {error}, which cannot be stored"
                remedy = f"{error.remedy} What is always set again after the pause is not stored."
                if spoken(local.key) == EARLIER:
                    remedy = "Await in a statement of its own, and use the result here."
                raise call.refuse(cause, remedy.strip()) from None
    position = call.stop.position
    return SavedCall(function=function, position=position, locals=parts, unset=tuple(unset))


def _finish(
    encoder: Encoder, module: str, stack: Sequence[SavedCall], shared: Any, name: str
) -> Saved:
    kept, part = len(encoder.nodes), None
    if type(shared) is not dict or shared or (kept and encoder.has(shared)):
        encoder.outlast_deps()
        try:
            part = encoder.add(shared)
        except CannotEncode as error:
            raise _unstorable(name, error) from None
    if not stack and part is None:
        return NOTHING
    kept = encoder.tie_namespaces(kept)
    saved = Saved(root_module=module, stack=stack, kept=kept, shared=part, nodes=encoder.nodes)
    if encoder.room < math.inf and saved.size() > encoder.room:
        raise TooBig
    return saved


def _unstorable(name: str, error: CannotEncode) -> UnstorableError:
    return UnstorableError(f"{name}{error.path} is {error}, which cannot be stored. {error.remedy}")
