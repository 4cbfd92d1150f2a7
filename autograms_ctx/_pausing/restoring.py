"""From a `Saved` back to live objects, and to calls that can go on in today's code.

The lower layers say why something does not load with a `CannotResolve`. Here that becomes a
`ResumeError`, and any other exception from decoding becomes a `FormatError`.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .._code import own_line
from .._errors import (
    AutogramsError,
    CannotResolve,
    FailedMigration,
    FormatError,
    ResumeError,
    TurnError,
)
from .._values import Decoder, References
from .calls import CallRestorer, Placement
from .conversions import ConversionError, ConvertingDecoder
from .locating import ExpectedWait, find_function, likely_successors
from .migration import PausedCall
from .runtime import RestoredCall, Resumable
from .saved import Saved
from .saving import replace_shared

_PROGRAM = "the paused program"


@dataclass(frozen=True, slots=True, kw_only=True)
class Mismatch:
    """What does not fit today's code. A `ResumeError` carries this to `_check`, for its advice."""

    calls: Sequence[CallRestorer] = ()  # The stored calls that do not fit their functions.
    lost_function: str = ""  # The name of a paused function that is gone.
    successors: Sequence[Resumable] = ()  # The functions that it may have been renamed to.

    @staticmethod
    def take_from(error: ResumeError) -> "Mismatch | None":
        """Remove the mismatch from `error`, and return it.

        The error may outlive the turn, and must not keep the turn's objects alive.
        """
        mismatch: Mismatch | None = vars(error).pop("_mismatch", None)
        return mismatch


class Restorer:
    """Decodes one `Saved` into one graph of objects, so an object that was shared stays shared.

    For a program that is to go on, call these in order: `read_stack`, `read_builtin_values`,
    `prepare_to_run`, `read_shared`. The last can also be called alone, without the program's code.
    """

    def __init__(self, saved: Saved, references: References) -> None:
        """`references` finds the program's functions, classes and globals."""
        saved.alias_root_module(references)
        self._saved, self._decoder = saved, Decoder(saved.nodes, references)

    def read_stack(self, waits: Sequence[ExpectedWait]) -> list[RestoredCall]:
        """Return each paused call, ready to go on, the outermost first.

        `waits` says what each call waits for. None of the program runs, except for migrations.
        """
        saved = self._saved
        try:
            decoder = ConvertingDecoder(saved.nodes, self._decoder)
            calls = _locate_calls(saved, waits, decoder)
            try:
                return [call.restore() for call in calls]
            except CannotResolve:
                pass
            stack = _restore_with_migrations(calls, waits)
            for part in itertools.chain([saved.shared], *saved.builtin_values):
                decoder.convert_under(part)
            return stack
        except AutogramsError:
            raise
        except Exception as error:
            raise _public_error(_PROGRAM, error) from _root_cause(error)

    def read_builtin_values(self) -> list[list[Any]]:
        """Return the objects of each built-in frame that keeps any.

        An object that no longer loads is given as its `ResumeError`. The frame decides what that
        means: a tool loop, for example, can go on without one of its tools.
        """
        decoder = ConvertingDecoder(self._saved.nodes, self._decoder)

        def value(part: Any) -> Any:
            try:
                return decoder.value(part)
            except Exception as error:
                if isinstance(failure := _public_error(_PROGRAM, error), ResumeError):
                    return failure
                raise failure from error

        return [list(map(value, parts)) for parts in self._saved.builtin_values]

    def prepare_to_run(self, stack: Sequence[RestoredCall]) -> None:
        """Finish restoring `stack`, once all of its values are decoded.

        This checks that the turn has the deps that the program was paused with, and gives the stack
        its ContextVars. Where a shared object had to be restored as a copy, it notes the copy's
        state, so that a turn that changes the copy can be refused.
        """
        decoder, references = self._decoder, self._decoder.references
        parts = decoder.context_parts(self._saved.kept if stack else 0)
        variables = [self._value(part) for part in parts]
        if references.shared.other_deps:
            raise TurnError(
                f"The paused program holds {references.shared.other_deps}, and this turn's deps "
                "have another value there. Send the turn with the conversation's own deps, as "
                "Autogram(deps=fn) does. "
                "If they differ from turn to turn, call get_deps() after the pause, or "
                "inside the tool."
            )
        if stack:
            stack[0].context = variables
            references.context_variables = {variable for variable, _ in variables}
            references.shared.own = decoder.objects.values()
            decoder.watch_copies()

    def read_shared(self, into: dict[str, Any] | None = None) -> Any:
        """Return the shared value, such as `user_globals`. With `into`, fill that dict with it."""
        if self._saved.shared is None:
            return {} if into is None else into
        return self._value(self._saved.shared, into)

    def save_again(self, shared: Any, name: str, budget: float) -> Saved:
        """Return the same stack, with `shared` in place of what `read_shared` has returned."""
        return replace_shared(self._saved, self._decoder, shared, name, budget)

    def _value(self, part: Any, into: dict[str, Any] | None = None) -> Any:
        try:
            return self._decoder.value(part, into)
        except AutogramsError:
            raise
        except Exception as error:
            raise _public_error("the stored values", error) from _root_cause(error)


def read_data(data: Saved | None) -> Any:
    """Return a fresh copy of the value that `write_data` was given."""
    return Restorer(data, References()).read_shared() if data else None


def _locate_calls(
    saved: Saved, waits: Sequence[ExpectedWait], decoder: ConvertingDecoder
) -> list[CallRestorer]:
    """Find each stored call's function and await in today's code.

    This comes before any local is decoded, as a local may be found by way of any of the functions.
    """
    stack = []
    for depth, (call, wait) in enumerate(zip(saved.stack, waits, strict=True)):
        try:
            stack.append(Placement(call, find_function(call, wait.function, decoder.references)))
        except CannotResolve as error:
            successors = likely_successors(call, decoder.references)
            name = "" if successors is None else call.function[0].partition(":")[2]
            mismatch = Mismatch(lost_function=name, successors=successors or ())
            raise _mismatch_error(waits, depth, error, mismatch) from error.__cause__
    return [CallRestorer(stack, depth, wait, decoder) for depth, wait in enumerate(waits)]


def _restore_with_migrations(
    calls: list[CallRestorer], waits: Sequence[ExpectedWait]
) -> list[RestoredCall]:
    """Run the migration of each call that does not fit, at most once. Then restore all calls."""
    # Look at all calls again after each migration. Its conversions may have mended another call.
    # And a statement that has moved between two calls shows only once both awaits are known.
    unmigrated = [call for call in calls if call.function.migrate]
    while call := next(filter(_problem_of, unmigrated), None):
        unmigrated.remove(call)
        _migrate(call, waits)
    problems = [(call, error) for call in calls if (error := _problem_of(call))]
    if not problems:
        return [call.restore() for call in calls]
    mismatch = Mismatch(calls=[call for call, _ in problems])
    # A call that its migration has changed, and that still does not fit, is reported first.
    call, error = next((x for x in problems if x[0].is_migrated), problems[0])
    raise _mismatch_error(
        waits, call.depth, error, mismatch, blames_migration=call.is_migrated
    ) from error.__cause__


def _problem_of(call: CallRestorer) -> CannotResolve | None:
    """Return why `call` cannot be restored as it is now, or None if it can."""
    try:
        call.restore()
    except CannotResolve as error:
        return error.with_traceback(None)  # The frames hold `call`, which may hold the error.
    return None


def _migrate(call: CallRestorer, waits: Sequence[ExpectedWait]) -> None:
    assert call.function.migrate is not None
    try:
        call.function.migrate(PausedCall(call))
    except Exception as error:
        if isinstance(error, CannotResolve):  # The migration has read a local that does not load.
            cause = error
        else:
            where = f" at {line}" if (line := own_line(error)) else ""
            cause = CannotResolve(f"the migration raised {error!r}{where}")
        raise _mismatch_error(
            waits, call.depth, cause, Mismatch(calls=[call]), blames_migration=True
        ) from _root_cause(error)


def _mismatch_error(
    waits: Sequence[ExpectedWait],
    depth: int,
    error: CannotResolve,
    mismatch: Mismatch,
    *,
    blames_migration: bool = False,
) -> ResumeError:
    """Return the error for the call at `depth`, which does not fit. `_check` adds the advice."""
    wait, inner = waits[depth], waits[depth + 1].function if depth + 1 < len(waits) else ""
    is_bug = blames_migration or isinstance(error, ConversionError)
    failure = (FailedMigration if is_bug else ResumeError)(
        f"The program is paused in {wait.function} at line {wait.line} of the old code, "
        f"{wait.describe(inner)}, and cannot go on: {error}."
    )
    failure.function, failure.line, failure.cause = wait.function, wait.line, str(error)
    vars(failure)["_mismatch"] = mismatch
    return failure


def _public_error(what: str, error: Exception) -> AutogramsError:
    """Return the error that a user gets for `error`, which decoding `what` has raised."""
    if not isinstance(error, CannotResolve):
        return FormatError(f"Cannot restore {what}: the data is damaged ({error!r}).")
    cls = FailedMigration if isinstance(error, ConversionError) else ResumeError
    failure = cls(f"Cannot restore {what}: {error}.")
    failure.cause = str(error)
    return failure


def _root_cause(error: Exception) -> BaseException | None:
    """Return the exception to chain. A `CannotResolve` adds nothing: its text is in the message."""
    return error.__cause__ if isinstance(error, CannotResolve) else error
