"""From suspended coroutines to a `Saved`, in two steps.

`capture` reads each coroutine's await and locals, and `save` encodes them. Both raise a
`PauseError` for a stack that could not be resumed exactly.
"""

import math
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from types import CellType, CodeType, CoroutineType
from typing import Any

from .._compiler import GENERATOR, UNDECORATED, WITH, Local, PausePoint, Refusal
from .._errors import CannotEncode, PauseError, TooBig, UnstorableError
from .._limits import Limits, exceeded
from .._values import Decoder, Encoder, KeptValues, Path, References
from .runtime import NotSuppress, Resumable
from .saved import NOTHING, Saved, SavedCall

_SPARE_FRAMES = 150  # The next turn may be called from deeper in Python's stack than this one.

_LabelledValues = Sequence[tuple[str, Any]]  # Each value, after what an error calls it.


def refuse(code: CodeType, line: int | None, refusal: Refusal) -> PauseError:
    """Return the error for a pause that is not possible at that line of `code`."""
    where = f"{code.co_filename}:{line} in {code.co_qualname}"
    return PauseError(f"Cannot pause at {where}: {refusal.cause}. {refusal.remedy}")


# Reading the coroutines.


@dataclass(slots=True, kw_only=True)
class SuspendedCall:
    """A running call of one of the user's functions, which is suspended at an await."""

    function: Resumable
    point: PausePoint
    values: dict[str, Any]  # The locals that it needs after the await, by name.
    variables: Mapping[str, Any]  # All of its locals, needed or not.
    # The variables that a closure shares, and that may be set again.
    rebound_cells: dict[str, CellType]

    def keeps(self, local: Local) -> bool:
        """Return whether a value is to be stored for `local`."""
        is_forgotten = _is_exception(local) and self.values.get(local.name) is None
        return local.name in self.values and not is_forgotten

    def refuse(self, cause: str, remedy: str) -> PauseError:
        """Return the error that refuses a pause at this call's await."""
        return refuse(self.function.function.__code__, self.point.line, Refusal(cause, remedy))


def capture(
    coroutine: Any, functions: list[Resumable], library_code: Collection[int]
) -> list[SuspendedCall]:
    """Return the user's calls that are suspended in `coroutine`, the outermost first.

    `functions` has the decorated functions that are running, the innermost first, and is used up.
    Each coroutine must run the next of those, unless the `id` of its code is in `library_code`:
    the library's own coroutines that a pause may pass through.
    """
    stack: list[SuspendedCall] = []
    ends_in_library = False
    while type(coroutine) is CoroutineType:
        ends_in_library = id(coroutine.cr_code) in library_code
        if not ends_in_library:
            function = functions.pop() if functions else None
            stack.append(_read_frame(coroutine.cr_frame, coroutine.cr_await, function))
        coroutine = coroutine.cr_await
    if not ends_in_library:  # The chain ended at another awaitable, such as a generator.
        raise stack[-1].refuse(*GENERATOR)
    _forget_unread_exceptions(stack)
    if stack and 2 * len(stack) + _SPARE_FRAMES > sys.getrecursionlimit():
        cause = f"{len(stack)} nested calls are too many to rebuild within Python's recursion limit"
        raise stack[-1].refuse(cause, "Use a loop in place of the recursion.")
    return stack


def _read_frame(frame: Any, awaited: object, function: Resumable | None) -> SuspendedCall:
    code: CodeType = frame.f_code
    if function is None or code is not getattr(function.start, "__code__", None):
        raise refuse(code, frame.f_lineno, UNDECORATED)
    variables = frame.f_locals
    if (point := function.rewritten.pause_point_in(variables, awaited)) is None:
        raise refuse(code, frame.f_lineno, function.rewritten.refusal_at(frame.f_lineno))
    values = {}
    for local in point.locals:
        if type(variables.get(local.variable)) is NotSuppress:
            raise refuse(code, point.line, WITH)
        if local.variable in variables and not local.repeatable:
            values[local.name] = variables[local.variable]
    cells = point.rebound_cells(variables)
    return SuspendedCall(
        function=function, point=point, values=values, variables=variables, rebound_cells=cells
    )


def _forget_unread_exceptions(stack: list[SuspendedCall]) -> None:
    """Leave out the exception of each enclosing `except` clause, unless code may still read it.

    An exception can hold a secret, such as a key in a URL. A function further in can read its
    caller's exception too, with a bare `raise` for example.
    """
    is_read_further_in = False
    for call in reversed(stack):
        for local in call.point.locals:
            if _is_exception(local) and not (local.required or is_read_further_in):
                call.values[local.name] = None
        syntax = call.function.rewritten.syntax
        is_read_further_in |= bool(syntax and syntax.reads_callers_exception)


def _is_exception(local: Local) -> bool:
    return local.key.startswith(".except")


# Encoding.


def save(
    shared: Any,
    name: str,
    references: References,
    *,
    budget: float = math.inf,
    stack: Sequence[SuspendedCall] = (),
    builtin_values: Sequence[tuple[SuspendedCall, _LabelledValues]] = (),
    last_use: bool = False,
) -> Saved:
    """Encode `stack` together with the value `shared`, which errors call `name`.

    Raises `TooBig` if the result would take more than `budget` bytes. `builtin_values` has the
    objects of each built-in frame, with the call that awaits the frame. `last_use` promises that
    the stack will not run on, so that its iterators may be used up to see what they hold.
    """
    references.shared.refuse_changed_copies()
    references.begin_pause(shared)
    paths = []
    for call in stack:
        try:
            paths.append(references.add_paused(call.function.wrapper))
        except CannotEncode as error:
            raise call.refuse(f"the paused function is {error}", error.remedy) from None
    # All the functions are added first, as a local may hold an object that any of them names.
    objects = [value for _, values in builtin_values for _, value in values]
    kept = KeptValues(stack, objects, references)
    encoder = Encoder(references, budget, last_use)
    calls = _save_calls(stack, paths, encoder)
    parts = [_save_builtin(call, values, encoder) for call, values in builtin_values]
    kept.add_context_variables(encoder)
    try:
        saved = _add_shared(encoder, references.root_module, calls, parts, shared, name)
    except UnstorableError as error:
        if stack:
            cause, _, remedy = str(error).partition(". ")
            raise stack[-1].refuse(cause, remedy) from None
        raise
    _check_size(saved, budget)
    kept.refuse_lost_writes(encoder)
    return saved


def replace_shared(old: Saved, decoder: Decoder, shared: Any, name: str, budget: float) -> Saved:
    """Return the stack of `old`, with `shared` in place of the value that `decoder` has read."""
    encoder = Encoder(decoder.references, budget)
    try:
        encoder.keep(old.nodes[: old.kept], decoder.objects)
    except CannotEncode as error:
        raise _unstorable(name, error) from None
    saved = _add_shared(encoder, old.root_module, old.stack, old.builtin_values, shared, name)
    _check_size(saved, budget)
    return saved


def write_data(data: object, limits: Limits, limit: str, what: str) -> Saved | None:
    """Encode the `data` of a wait or an event. `limit` names its bound in `limits`."""
    if data is None:
        return None
    try:
        return save(data, "data", References(), budget=getattr(limits, limit))
    except TooBig:
        raise exceeded(limits, limit, f"{what} is too big") from None


def _save_calls(
    stack: Sequence[SuspendedCall], paths: Sequence[Path], encoder: Encoder
) -> list[SavedCall]:
    """Encode each call, and refuse a closure whose variables could change after the pause.

    A closure is stored with copies of its variables, so it would miss a later assignment to one.
    But a function cannot assign to its own variables while it waits for a callee. So a callee may
    hold its caller's closure, unless a closure itself assigns to the variable, with `nonlocal`.
    """
    calls = []
    for call in stack:
        for name, cell in call.rebound_cells.items():
            encoder.unshareable[id(cell)] = name
    for call, path in zip(stack, paths, strict=True):
        calls.append(_save_call(call, path, encoder))
        for name, cell in call.rebound_cells.items():
            if name not in call.point.nonlocals:
                del encoder.unshareable[id(cell)]
    return calls


def _save_call(call: SuspendedCall, path: Path, encoder: Encoder) -> SavedCall:
    parts, unset, loops = {}, [], {}
    for local in call.point.locals:
        if local.name not in call.values:
            unset.append(local.key)
        elif call.keeps(local):
            try:
                parts[local.key] = encoder.add(call.values[local.name])
            except CannotEncode as error:
                if local.required:
                    raise _unstorable_local(call, local, error) from None
    for local in call.point.locals:
        if marks := encoder.loop_checks(call.values.get(local.name), parts.get(local.key)):
            loops[local.key] = marks
    return SavedCall(
        function=path, position=call.point.position, locals=parts, unset=tuple(unset), loops=loops
    )


def _save_builtin(caller: SuspendedCall, values: _LabelledValues, encoder: Encoder) -> list[Any]:
    parts = []
    for what, value in values:
        try:
            parts.append(encoder.add(value))
        except CannotEncode as error:
            remedy = "Keep it in a global of the module, or as an attribute of deps."
            raise caller.refuse(_needed_but_unstorable(what, error), remedy) from None
    return parts


def _add_shared(
    encoder: Encoder,
    module: str,
    stack: Sequence[SavedCall],
    builtin_values: Sequence[list[Any]],
    shared: Any,
    name: str,
) -> Saved:
    """Encode `shared` after the stack's nodes, which `encoder` already has. Return the whole."""
    kept, part = len(encoder.nodes), None
    # An empty dict needs no node, unless a local holds that very dict.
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
    return Saved(
        root_module=module,
        stack=stack,
        builtin_values=builtin_values,
        kept=kept,
        shared=part,
        nodes=encoder.nodes,
    )


def _check_size(saved: Saved, budget: float) -> None:
    """Raise `TooBig` by the exact size. The encoder only stops early, by an estimate."""
    if budget < math.inf and saved is not NOTHING and saved.size() > budget:
        raise TooBig


def _unstorable_local(call: SuspendedCall, local: Local, error: CannotEncode) -> PauseError:
    if local.is_intermediate:
        remedy = "Await in a statement of its own, and use the result here."
    else:
        hint = "A variable is not stored if you always set it again after the pause."
        remedy = f"{error.remedy} {hint}".strip()
    return call.refuse(_needed_but_unstorable(local.description, error), remedy)


def _needed_but_unstorable(what: str, error: CannotEncode) -> str:
    return f"{what}{error.path} is needed afterwards, and is {error}, which cannot be stored"


def _unstorable(name: str, error: CannotEncode) -> UnstorableError:
    return UnstorableError(f"{name}{error.path} is {error}, which cannot be stored. {error.remedy}")
