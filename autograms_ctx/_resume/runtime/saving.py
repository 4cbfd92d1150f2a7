"""From a stopped stack and the shared values to a `Saved`."""

import math
from collections.abc import Sequence
from typing import Any

from ..._errors import UnstorableError
from ..compiler import NOTES, Local
from ..errors import CannotEncode, TooBig
from ..sharing import (
    Kept,
    LostWrite,
    Tracer,
    TurnNotes,
    bind_by_name,
    context_values,
    escaped_variable,
    give_paths,
    may_be_shared,
    others_variables,
    refuse_changed_copies,
)
from ..values import NAME_IT, ContextValue, Decoder, Encoder, Names, Path
from .cursors import marks_of
from .saved import EARLIER, NOTHING, Saved, SavedCall, spoken
from .stack import Activation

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
                what = spoken(local.key) + error.path
                cause = f"{what} is needed afterwards, and is {error}, which cannot be stored"
                remedy = f"{error.remedy} What is always set again after the pause is not stored."
                if spoken(local.key) == EARLIER:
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
