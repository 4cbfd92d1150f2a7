"""Runs functions that can pause.

A `Run` steps a coroutine inside the caller's task, until it returns or awaits a `Suspension`. A
`Resumable` is a decorated function, which can start at its top, or at an await if it is given a
`RestoredCall`. `Helpers` has what the rewritten code of such a function calls.
"""

import contextlib
import functools
import inspect
import os
import sys
import types
import weakref
from collections.abc import Awaitable, Callable, Coroutine, Generator, Sequence
from contextvars import Context, ContextVar
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from .._arguments import describe, is_async_or_generator
from .._compiler import (
    CURRENT_VERSION,
    PausePoint,
    Refusal,
    Renames,
    Rewritten,
    read_lines,
    rewrite_function,
)
from .._values import ContextValue, notes_for, start_notes
from .._wrappers import mark_wrapper, resumable_of

# Stepping a coroutine.

_probe: ContextVar[object] = ContextVar("autograms_ctx.probe")
_is_unwinding: ContextVar[bool] = ContextVar("autograms_ctx.unwinding", default=False)
_skips_cleanup: ContextVar[Callable[[types.FrameType], bool]]
_skips_cleanup = ContextVar("autograms_ctx.skips_cleanup", default=lambda _: False)
_UNWIND_ATTEMPTS = 10


class Unwind(BaseException):
    """Ends coroutines that will not go on. Rewritten `except` clauses never catch it."""


class Dropped(Unwind):
    """Ends coroutines that were stored, and will go on later. It skips their `finally` clauses."""


class Suspension:
    """A request to the code that steps the coroutine. Await it, and `Run.advance` returns it."""

    def __await__(self) -> Generator["Suspension", None, None]:
        yield self


class Run:
    """One run of a program's coroutine.

    The coroutine has a context of its own, so ContextVars that it sets do not reach the caller.
    """

    coroutine: Coroutine[Any, Any, Any]  # Set this before the first step.

    def __init__(self, context: Context) -> None:
        self.context = context
        self.result: Any = None
        start_notes(context)

    def before_cleanups(self, skips: Callable[[types.FrameType], bool]) -> None:
        """Skip the `finally` of a `try` that holds a pause, whenever `skips(frame)` is true."""
        self.context.run(_skips_cleanup.set, skips)

    def is_current(self) -> bool:
        """Return whether the caller is part of this run, and not in a task that the run started.

        Only then would a `Suspension` reach `advance`. Each task has its own copy of the context,
        so a value that is set here shows in `self.context` only if that is the running context.
        """
        token = _probe.set(mark := object())
        current = self.context.get(_probe) is mark
        _probe.reset(token)
        return current

    @types.coroutine
    def advance(self, error: BaseException | None = None) -> Generator[Any, Any, Suspension | None]:
        """Run up to the next `Suspension` and return it; or run to the end, and return None.

        If `error` is given, the first step throws it into the coroutine.
        """
        coroutine, context = self.coroutine, self.context
        sent = None
        while True:
            try:
                if error is None:
                    signal = context.run(coroutine.send, sent)
                else:
                    signal = context.run(coroutine.throw, error)
            except StopIteration as end:
                self.result = end.value
                return None
            finally:
                error = None  # Otherwise its traceback and this frame would keep each other alive.
            if isinstance(signal, Suspension):
                return signal
            try:
                sent = yield signal  # An ordinary await, such as a sleep: the event loop takes it.
            except GeneratorExit:
                context.run(coroutine.close)
                raise
            except BaseException as thrown:
                error = thrown

    def drop(self) -> None:
        """End the coroutine once its stack has been saved. No `except` or `finally` clause runs."""
        try:
            self.context.run(self.coroutine.throw, Dropped)
        except Dropped:
            return

    async def unwind(self) -> None:
        """End the coroutine without saving it. Its `finally` clauses run, and may await."""
        self.context.run(_is_unwinding.set, True)
        # Code that was not rewritten can catch the exception, and then try to pause again.
        for _ in range(_UNWIND_ATTEMPTS):
            try:
                if await self.advance(Unwind()) is None:
                    return
            except (Unwind, Exception, BaseExceptionGroup):
                return


# What rewritten code calls.


class NotSuppress:
    """The context manager of a `with` that only looked like `contextlib.suppress` in the source.

    That happens if the name is rebound after the function was rewritten. The block still runs, but
    a pause inside it is refused.
    """

    def __init__(self, manager: object) -> None:
        self.manager = manager


class _Suppress(contextlib.suppress):
    """Like `contextlib.suppress`, but it never suppresses `Unwind`."""

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> bool:
        return not isinstance(error, Unwind) and super().__exit__(kind, error, traceback)


class Helpers:
    """All that rewritten code calls. Built-ins are here too, as a local could shadow `iter`."""

    iter, next, exception, unwinding = iter, next, sys.exception, _is_unwinding.get
    BaseException, Unwind, END = BaseException, Unwind, object()
    notes = notes_for

    @staticmethod
    def dropping() -> bool:
        """Return whether to skip a `finally` clause, because a later run goes on in its `try`."""
        return isinstance(sys.exception(), Dropped) or _skips_cleanup.get()(sys._getframe(1))

    @staticmethod
    def suppressed(manager: Any) -> Any:
        """Return the exception classes of a `suppress(...)`, which are all that a pause stores."""
        is_suppress = type(manager) is contextlib.suppress
        return manager._exceptions if is_suppress else NotSuppress(manager)

    @staticmethod
    def suppressing(classes: Any) -> Any:
        """Return the context manager to enter, given what `suppressed` has returned."""
        return classes.manager if type(classes) is NotSuppress else _Suppress(*classes)


# Decorated functions.

_NOT_A_COROUTINE = Refusal(
    "the decorated function is not a plain `async def`",
    "Put @autograms_function directly on an `async def`, and pause there.",
)
_OUR_FOLDER = f"{Path(__file__).parents[1]}{os.sep}"

# A factory may decorate the same code many times, and its file is read only once. The key has the
# id as well, because equal code objects can come from different texts.
_source_lines: dict[tuple[CodeType, int], list[str]] = {}

renamed_functions: weakref.WeakSet["Resumable"] = weakref.WeakSet()  # All that have a `was=`.


class DeployOptions(NamedTuple):
    """The decorator's arguments for calls that were paused in older code."""

    was: tuple[str, ...] = ()  # The function's earlier names.
    migrate: Callable[[Any], object] | None = None


_NO_OPTIONS = DeployOptions()


def check_deploy_options(was: object, migrate: Any) -> DeployOptions:
    """Validate the `was=` and `migrate=` that a user has given."""
    names = () if was is None else was if isinstance(was, list | tuple) else (was,)
    for name in names:
        if not isinstance(name, str):
            raise TypeError(f"was must be a name or a list of names, not {describe(name)}.")
        if not all(part.isidentifier() for part in name.split(".")):
            raise ValueError(f'was takes a name such as "refund" or "Shop.refund", not {name!r}.')
    if migrate is not None and (not callable(migrate) or is_async_or_generator(migrate)):
        raise TypeError(
            f"migrate must be a plain `def` that takes a PausedCall, not {describe(migrate)}."
        )
    return DeployOptions(tuple(names), migrate)


class Resumable:
    """A function that has `@autograms_function`.

    Its source is read at once, before the file can change, and is rewritten when first needed.

    IPython's autoreload needs care. It decorates the edited function again, copies the new
    wrapper's `__dict__` to the old wrapper, and throws the new wrapper away. So the old wrapper
    comes to lead to a new `Resumable`, which is the `latest` of the old one.
    """

    def __init__(self, function: Any, deploys: DeployOptions = _NO_OPTIONS) -> None:
        self.function, self.was, self.migrate = function, deploys.was, deploys.migrate
        self.wrapper: Any = None
        self.options: dict[str, Any] = {}  # Functions given to the decorator, such as `on_message`.
        self._lines: list[str] | None = None  # None unless `function` is a plain `async def`.
        self._is_autoreloaded = False
        if type(function) is FunctionType and function.__code__.co_flags & inspect.CO_COROUTINE:
            self._is_autoreloaded = _undo_autoreload_filename(function)
            key = function.__code__, id(function.__code__)
            if key not in _source_lines:
                _source_lines[key] = read_lines(function)
            self._lines = _source_lines[key]

    def attach(self, wrapper: Any) -> None:
        """Link this object and the wrapper that the decorator returns to each other."""
        self.wrapper = wrapper
        mark_wrapper(wrapper, self)
        self._wrapper_dict = vars(wrapper)
        if self.was:
            renamed_functions.add(self)
        # Autoreload discards `wrapper` and keeps the old one, so look that up among the globals.
        # A method's old wrapper is not there. `is_behind` adopts it on first seeing it.
        if self._is_autoreloaded:
            self.wrapper = self.function.__globals__.get(wrapper.__qualname__, wrapper)

    def is_behind(self, wrapper: Any) -> bool:
        """Return whether `wrapper` is this function's own, or its own from before an autoreload.

        Another decorator's wrapper is neither, although `functools.wraps` copies our mark to it.
        """
        if wrapper is self.wrapper:
            return True
        if self._is_autoreloaded and vars(wrapper) is self._wrapper_dict:
            self.wrapper = wrapper
        return vars(wrapper) is self._wrapper_dict

    @property
    def latest(self) -> "Resumable":
        """The newest version of this function: `self`, unless autoreload has replaced it."""
        return resumable_of(self.wrapper) or self

    @functools.cached_property
    def rewritten(self) -> Rewritten:
        """The rewritten code, and the awaits at which it can pause."""
        return self.rewritten_by(CURRENT_VERSION)

    def rewritten_by(self, version: int, renames: Renames = ()) -> Rewritten:
        """Return the same code, with positions that can be compared with older stored ones.

        The positions are those that format `version` would have stored, at a time when functions
        had the earlier names in `renames`.
        """
        if self._lines is None:
            return Rewritten(awaits=_NOT_A_COROUTINE)
        return rewrite_function(self.function, "".join(self._lines), version, renames)

    @functools.cached_property
    def start(self) -> Callable[..., Coroutine[Any, Any, Any]]:
        """The function in the form that can pause. Call it as you would the original."""
        if self.rewritten.code is None:
            return self.function  # type: ignore[no-any-return]
        return self.rewritten.from_the_top(self.function, Helpers, self)

    @functools.cached_property
    def resume(self) -> Callable[["RestoredCall"], Coroutine[Any, Any, Any]]:
        """The function in the form that starts at an await."""
        return self.rewritten.from_an_await(self.function, Helpers, self)


def _undo_autoreload_filename(function: FunctionType) -> bool:
    """Give an autoreloaded function its true file name back. Return whether it was one.

    Autoreload compiles an edited function under the file name of its wrapper, which is in this
    library. Its source could not be found there.
    """
    code, file = function.__code__, function.__globals__.get("__file__")
    if not file or file == code.co_filename or not code.co_filename.startswith(_OUR_FOLDER):
        return False
    function.__code__ = _with_filename(code, file)
    return True


def _with_filename(code: CodeType, file: str) -> CodeType:
    constants = [_with_filename(x, file) if isinstance(x, CodeType) else x for x in code.co_consts]
    return code.replace(co_filename=file, co_consts=tuple(constants))


class RestoredCall:
    """A paused call that is ready to go on in today's code.

    The rewritten function is given this object. It sets its locals from `values`, jumps to the
    await that has this `number`, and awaits `then()` in place of what it awaited before the pause.
    """

    then: Callable[[], Awaitable[Any]]  # Set this before `resume`.

    def __init__(self, function: Resumable, point: PausePoint) -> None:
        self.function, self.point, self.number = function, point, point.number
        self.values: dict[str, Any] = {}
        self.is_edited = False  # Whether a deploy may have changed the text of the await.
        # Whether a deploy has changed the text of the await's `tools=`; None if that is not known.
        self.has_new_tools: bool | None = False
        # The ContextVars that the pause has kept. Only the outermost call has them.
        self.context: Sequence[ContextValue] = ()

    def resume(self) -> Coroutine[Any, Any, Any]:
        """Set the kept ContextVars, and return the coroutine that goes on from the await."""
        for variable, value in self.context:
            variable.set(value)
        return self.function.resume(self)

    def to_raise(self, error: BaseException) -> BaseException:
        """Return `error`, which rewritten code raises again to get back into an `except` clause."""
        self._raised = error, error.__context__
        return error

    def caught(self) -> None:
        """Restore the `__context__` of that error, which raising it again may have changed."""
        error, context = self._raised
        error.__context__ = context
