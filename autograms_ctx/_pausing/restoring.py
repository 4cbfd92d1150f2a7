"""From a `Saved` to live objects, and to the functions as they are now."""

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
from .._values import Decoder, Names, watch_copies
from .locating import Standing, find_function, likely_successors
from .migration import ConversionError, Conversions, Fitting, FittingStack, PausedCall
from .runtime import Reentry, Resumable
from .saving import Saved, save_again

_PROGRAM = "the paused program"


@dataclass(frozen=True, slots=True, kw_only=True)
class Mismatch:
    """What does not fit today's code. A `ResumeError` carries it up to where advice is written."""

    calls: Sequence[Fitting] = ()  # The stored calls that do not fit their functions.
    stack: Sequence[Fitting] = ()  # Keeps their stack alive, to which they refer only weakly.
    lost_function: str = ""  # The name of a paused function that is gone.
    successors: Sequence[Resumable] = ()  # What it may have been renamed to.

    @staticmethod
    def take_from(error: ResumeError) -> "Mismatch | None":
        """Remove it from `error`, which may outlive the turn and must not hold its objects."""
        mismatch: Mismatch | None = vars(error).pop("_mismatch", None)
        return mismatch


class Restorer:
    """Reads one `Saved`. All that it reads is one graph of objects, so what was shared stays so.

    For a program that is to go on, call `read_stack`, `read_held`, `take_up` and `read_shared` in
    that order. The shared values can also be read alone, without the program's code.
    """

    def __init__(self, saved: Saved, names: Names) -> None:
        """`names` says where the program is."""
        saved.alias_root_module(names)
        self._saved, self._decoder = saved, Decoder(saved.nodes, names)

    def read_stack(self, standings: Sequence[Standing]) -> list[Reentry]:
        """Return the way back into each function, the outermost first. Only migrations run."""
        saved = self._saved
        try:
            values = Conversions(saved.nodes, self._decoder)
            # All are found first, as a local may be found by way of any function on the stack.
            fittings = _find_calls(saved, self._decoder.names, standings, values)
            try:
                return [fitting.reentry() for fitting in fittings]
            except CannotResolve:
                pass
            stack = _mend(fittings)
            if values.makers:
                for part in itertools.chain([saved.shared], *saved.held):
                    values.convert_under(part)
            return stack
        except AutogramsError:
            raise
        except Exception as error:
            raise _failure(_PROGRAM, error) from _cause(error)

    def read_held(self) -> list[list[Any]]:
        """Return the values of the library's frames, with a `ResumeError` for any that is gone."""

        def value(part: Any) -> Any:
            try:
                return Conversions(self._saved.nodes, self._decoder).value(part)
            except Exception as error:
                if isinstance(failure := _failure(_PROGRAM, error), ResumeError):
                    return failure
                raise failure from error

        return [list(map(value, parts)) for parts in self._saved.held]

    def take_up(self, stack: Sequence[Reentry]) -> None:
        """Ready `stack` to run: check its deps, give it its ContextVars, and watch its copies."""
        decoder, names = self._decoder, self._decoder.names
        variables = [
            self._value(x) for x in decoder.context_parts(self._saved.kept if stack else 0)
        ]
        if names.other_deps:
            raise TurnError(
                f"The paused program holds {names.other_deps}, and this turn's deps have another "
                "value there. Send the turn with the conversation's own deps, as Autogram(deps=fn) "
                "does. If they differ from turn to turn, call get_deps() after the pause, or "
                "inside the tool."
            )
        if stack:
            stack[0].context = variables
            names.context_variables = {variable for variable, _ in variables}
            names.own = decoder.objects.values()
            watch_copies(self._saved.nodes, decoder)

    def read_shared(self, into: dict[str, Any] | None = None) -> Any:
        """Return the shared values, such as `user_globals`. A dict is filled `into` that one."""
        if self._saved.shared is None:
            return {} if into is None else into
        return self._value(self._saved.shared, into)

    def save_again(self, shared: Any, name: str, room: float) -> Saved:
        """Return the same stack, with `shared` in place of what `read_shared` has given."""
        return save_again(self._saved, self._decoder, shared, name, room)

    def _value(self, part: Any, into: dict[str, Any] | None = None) -> Any:
        try:
            return self._decoder.value(part, into)
        except AutogramsError:
            raise
        except Exception as error:
            raise _failure("the stored values", error) from _cause(error)


def _find_calls(
    saved: Saved, names: Names, standings: Sequence[Standing], values: Conversions
) -> list[Fitting]:
    fittings = FittingStack()
    for call, standing in zip(saved.stack, standings, strict=True):
        try:
            function = find_function(call, standing.function, names)
        except CannotResolve as error:
            successors = likely_successors(call, names)
            name = "" if successors is None else call.function[0].partition(":")[2]
            mismatch = Mismatch(lost_function=name, successors=successors or ())
            raise _misfit(standing, error, mismatch) from error.__cause__
        fittings.append(Fitting(function, call, standing, values, saved.nodes, fittings))
    for caller, callee in itertools.pairwise(fittings):
        caller.inner, callee.caller = callee.function, caller
    for fitting in fittings:
        fitting.locate()
    return fittings


def _mend(fittings: list[Fitting]) -> list[Reentry]:
    """Run the migration of each call that does not fit. One's conversions may mend another too."""
    waiting = [fitting for fitting in fittings if fitting.function.migrate]
    # A statement that has moved between two calls is seen only once both are placed.
    while fitting := next(filter(_problem, waiting), None):
        waiting.remove(fitting)
        _migrate(fitting)
    unfit = [(fitting, error) for fitting in fittings if (error := _problem(fitting))]
    if not unfit:
        return [fitting.reentry() for fitting in fittings]
    mismatch = Mismatch(calls=[fitting for fitting, _ in unfit], stack=fittings)
    fitting, error = next((x for x in unfit if x[0].is_changed), unfit[0])
    raise _misfit(fitting.standing, error, mismatch, failed=fitting.is_changed) from error.__cause__


def _problem(fitting: Fitting) -> CannotResolve | None:
    try:
        fitting.reentry()
    except CannotResolve as error:
        return error.with_traceback(None)  # Its frames hold the fitting, which may hold the error.
    return None


def _migrate(fitting: Fitting) -> None:
    assert fitting.function.migrate is not None
    try:
        fitting.function.migrate(PausedCall(fitting))
    except Exception as error:
        mismatch = Mismatch(calls=[fitting], stack=fitting.stack)
        if isinstance(error, CannotResolve):  # It has read a local that does not load.
            raise _misfit(fitting.standing, error, mismatch, failed=True) from error.__cause__
        where = f" at {line}" if (line := own_line(error)) else ""
        cause = CannotResolve(f"its migration raised {error!r}{where}")
        raise _misfit(fitting.standing, cause, mismatch, failed=True) from error


def _misfit(
    standing: Standing, error: CannotResolve, mismatch: Mismatch, *, failed: bool = False
) -> ResumeError:
    cls = FailedMigration if failed or isinstance(error, ConversionError) else ResumeError
    where = f"in {standing.function}, paused at line {standing.line}"
    misfit = cls(f"Cannot restore {_PROGRAM}: {where}, {error}.")
    misfit.function, misfit.line = standing.function, standing.line
    misfit.cause, vars(misfit)["_mismatch"] = str(error), mismatch
    return misfit


def _failure(what: str, error: Exception) -> AutogramsError:
    if not isinstance(error, CannotResolve):
        return FormatError(f"Cannot restore {what}: the data is damaged ({error!r}).")
    cls = FailedMigration if isinstance(error, ConversionError) else ResumeError
    failure = cls(f"Cannot restore {what}: {error}.")
    failure.cause = str(error)
    return failure


def _cause(error: Exception) -> BaseException | None:
    return error.__cause__ if isinstance(error, CannotResolve) else error


def read_data(data: Saved | None) -> Any:
    """A fresh copy of what `write_data` was given."""
    return Restorer(data, Names()).read_shared() if data else None
