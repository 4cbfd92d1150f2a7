"""Reads a stack of suspended coroutines, and refuses one that could not be resumed faithfully."""

import ast
import contextlib
import functools
import inspect
import itertools
import os
import sys
import types
import weakref
from collections.abc import (
    Awaitable,
    Callable,
    Collection,
    Coroutine,
    Generator,
    Iterator,
    Mapping,
    Sequence,
)
from contextvars import Context, ContextVar
from dataclasses import dataclass
from pathlib import Path
from types import CellType, CodeType, CoroutineType, FunctionType
from typing import Any, NamedTuple

from .._arguments import describe, is_async_or_generator
from .._compiler import (
    CURRENT_VERSION,
    GENERATOR,
    UNDECORATED,
    WITH,
    Local,
    Refusal,
    Renames,
    Rewritten,
    Stop,
    read_lines,
    rewrite_function,
)
from .._errors import PauseError
from .._values import ContextValue, notes_for, start_notes
from .._wrappers import (
    mark_wrapper,
    resumable_of,
    resumables_inside,
    without_tool,
)

# MERGED _resume/runtime/running: Steps a coroutine inside its caller's task, until it returns or asks to stop.

_probe: ContextVar[object] = ContextVar("autograms_ctx.probe")
unwinding: ContextVar[bool] = ContextVar("autograms_ctx.unwinding", default=False)
skips_cleanup: ContextVar[Callable[[types.FrameType], bool]]
skips_cleanup = ContextVar("autograms_ctx.skips_cleanup", default=lambda _: False)
_ATTEMPTS = 10


class Unwind(BaseException):
    """Ends coroutines that will not go on. Rewritten `except` clauses let it pass."""


class Dropped(Unwind):
    """Ends coroutines that were stored, and go on elsewhere. No rewritten `finally` runs for it."""


class Suspension:
    """A request to whoever steps the coroutine. `await` it."""

    def __await__(self) -> Generator["Suspension", None, None]:
        yield self


class Run:
    """A coroutine with a context of its own, so that what it sets stays out of its caller's."""

    coroutine: Coroutine[Any, Any, Any]  # Set it before the first step.

    def __init__(self, context: Context) -> None:
        self.context = context
        self.result: Any = None
        start_notes(context)

    def before_cleanups(self, skips: Callable[[types.FrameType], bool]) -> None:
        """Have `skips(frame)` asked before the `finally` of each block that can stop."""
        self.context.run(skips_cleanup.set, skips)

    def is_current(self) -> bool:
        """Whether a `Suspension` awaited here would arrive: other tasks have other contexts."""
        token = _probe.set(mark := object())
        current = self.context.get(_probe) is mark
        _probe.reset(token)
        return current

    @types.coroutine
    def advance(self, error: BaseException | None = None) -> Generator[Any, Any, Suspension | None]:
        """Run up to the next `Suspension` and return it; or to the end, and return None."""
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
                error = None  # Or the traceback and this frame would keep each other alive.
            if isinstance(signal, Suspension):
                return signal
            try:
                sent = yield signal  # The event loop's own business.
            except GeneratorExit:
                context.run(coroutine.close)
                raise
            except BaseException as thrown:
                error = thrown

    def drop(self) -> None:
        """End a coroutine whose stack was accepted. None of the program's clauses runs."""
        try:
            self.context.run(self.coroutine.throw, Dropped)
        except Dropped:
            return

    async def unwind(self) -> None:
        """End any suspended coroutine. Its `finally` clauses run, and may wait."""
        self.context.run(unwinding.set, True)
        for _ in range(_ATTEMPTS):  # Code that was not rewritten can catch it and ask again.
            try:
                if await self.advance(Unwind()) is None:
                    return
            except (Unwind, Exception, BaseExceptionGroup):
                return


# MERGED _resume/runtime/helpers: What rewritten code calls.


class OtherManager:
    """What a `with` was given in place of `contextlib.suppress`, as a name has been set again."""

    def __init__(self, manager: object) -> None:
        self.manager = manager


class _Suppress(contextlib.suppress):
    """Lets `Unwind` pass, as rewritten `except` clauses do."""

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> bool:
        return not isinstance(error, Unwind) and super().__exit__(kind, error, traceback)


class Helpers:
    """Rewritten code cannot use the built-in names, which a local may hide."""

    iter, next, exception, unwinding = iter, next, sys.exception, unwinding.get
    BaseException, Unwind, END = BaseException, Unwind, object()
    notes = notes_for

    @staticmethod
    def dropping() -> bool:
        """Whether a `finally` clause is to be skipped, as its block will go on in another run."""
        return isinstance(sys.exception(), Dropped) or skips_cleanup.get()(sys._getframe(1))

    @staticmethod
    def suppressed(manager: Any) -> Any:
        """The exception classes, which are all that there is to store of a `suppress`."""
        is_suppress = type(manager) is contextlib.suppress
        return manager._exceptions if is_suppress else OtherManager(manager)

    @staticmethod
    def suppressing(classes: Any) -> Any:
        return classes.manager if type(classes) is OtherManager else _Suppress(*classes)


# MERGED _resume/runtime/edits: What a decorator says of a function's past: `was=` and `migrate=`.

_MOST_SPELLINGS = 32
_renamed: weakref.WeakSet[Any] = weakref.WeakSet()  # Each `Resumable` that has earlier names.


class Edits(NamedTuple):
    """A function's earlier names, and what mends its stored calls."""

    was: tuple[str, ...] = ()
    migrate: Callable[[Any], object] | None = None


NO_EDITS = Edits()


def checked_edits(was: object, migrate: Any) -> Edits:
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
    return Edits(tuple(names), migrate)


def note_renamed(resumable: object) -> None:
    _renamed.add(resumable)


def is_any_renamed() -> bool:
    return bool(_renamed)


def earlier_names(function: Any, node: ast.AST) -> dict[str, list[str]]:
    """Those of the `Resumable` whose syntax is `node`, and of each function that it mentions."""
    found = {function.function.__name__: list(function.was)}
    namespace, renamed = function.function.__globals__, list(_renamed)
    for part in ast.walk(node) if renamed else ():
        if isinstance(part, ast.Name | ast.Attribute):
            name = part.id if isinstance(part, ast.Name) else part.attr
            is_global = isinstance(part, ast.Name) and name in namespace
            for other in renamed:
                is_named = getattr(other.wrapper, "__name__", "") == name
                if is_named and (not is_global or _leads_to(namespace[name], other)):
                    found.setdefault(name, []).extend(other.was)
                    owner = other.wrapper.__qualname__.rpartition(".")[0].rpartition(".")[2]
                    owners = [old.rpartition(".")[0] for old in other.was if "." in old]
                    found.setdefault(owner, []).extend(owners)
    return {
        name: list(dict.fromkeys(old.rpartition(".")[2] for old in olds))
        for name, olds in found.items()
        if name and olds
    }


def _leads_to(value: Any, resumable: Any) -> bool:
    function = without_tool(value)
    is_wrapped = resumable_of(function) and resumable in resumables_inside(function)
    return function is resumable.wrapper or bool(is_wrapped)


def spellings(earlier: Mapping[str, list[str]]) -> Iterator[Renames]:
    """The names that may have been in use together. Today's come first, and the oldest next."""
    choices = [[(name, old) for old in (*olds, name)] for name, olds in sorted(earlier.items())]
    yield ()
    for choice in itertools.islice(itertools.product(*choices), _MOST_SPELLINGS):
        if renames := {name: old for name, old in choice if name != old}:
            # Whatever has taken over an old name was not called that at the time.
            yield tuple(({old: old + "'" for old in renames.values()} | renames).items())


# MERGED _resume/runtime/function: A coroutine function that can start from the top, or at one of its awaits.

_NOT_A_COROUTINE = Refusal(
    "the decorated function is not a plain `async def`",
    "Put @autograms_function directly on an `async def`, and pause there.",
)
_OUR_FOLDER = f"{Path(__file__).parents[1]}{os.sep}"
_lines: dict[tuple[CodeType, int], list[str]] = {}  # So that a factory's file is read only once.


class Reentry:
    """The way back into a function: to `stop`, with `values`, to await `then()` there.

    What `then()` returns or raises is the outcome of the await that the function had stopped at.
    The rewritten function is given this object, and uses its members as `steering` says.
    """

    then: Callable[[], Awaitable[Any]]

    def __init__(self, function: "Resumable", stop: Stop) -> None:
        self.function, self.stop, self.number = function, stop, stop.number
        self.values: dict[str, Any] = {}
        # Whether a deploy has changed the text of its `tools=`; None if that is not known.
        self.has_new_tools: bool | None = False
        self.context: Sequence[ContextValue] = ()  # The outermost call has the kept ContextVars.

    def resume(self) -> Coroutine[Any, Any, Any]:
        for variable, value in self.context:
            variable.set(value)
        return self.function.resume(self)

    def to_raise(self, error: BaseException) -> BaseException:
        self._raised = error, error.__context__
        return error

    def caught(self) -> None:
        """Undo the chaining that raising the exception a second time has done."""
        error, context = self._raised
        error.__context__ = context


def _mend_filename(function: FunctionType) -> bool:
    """Autoreload compiles an edited function under the file name of its wrapper, which is ours."""
    code, module = function.__code__, function.__globals__
    file = module.get("__file__")
    if not file or file == code.co_filename or not code.co_filename.startswith(_OUR_FOLDER):
        return False
    function.__code__ = _in_file(code, file)
    return True


def _in_file(code: CodeType, file: str) -> CodeType:
    constants = [_in_file(c, file) if isinstance(c, CodeType) else c for c in code.co_consts]
    return code.replace(co_filename=file, co_consts=tuple(constants))


class Resumable:
    """A decorated function. Its source is read at once, and rewritten when it is first needed.

    IPython's autoreload decorates an edited function anew, and gives the old wrapper the `__dict__`
    of the new one. So both wrappers lead to the new `Resumable`, which is the old one's `latest`.
    """

    def __init__(self, function: Any, edits: Edits = NO_EDITS) -> None:
        self.function, self.was, self.migrate = function, edits.was, edits.migrate
        self.wrapper: Any = None
        self.options: dict[str, Any] = {}  # Functions that the decorator was given, by keyword.
        self._lines: list[str] | None = None
        self._is_patch = False  # If so, its own wrapper is thrown away, and the old one stays.
        if type(function) is FunctionType and function.__code__.co_flags & inspect.CO_COROUTINE:
            self._is_patch = _mend_filename(function)
            key = function.__code__, id(function.__code__)  # Equal code may be from another text.
            self._lines = _lines.get(key) or _lines.setdefault(key, read_lines(function))

    def attach(self, wrapper: Any) -> None:
        self.wrapper = wrapper
        mark_wrapper(wrapper, self)
        self._attributes = vars(wrapper)
        if self.was:
            note_renamed(self)
        if self._is_patch:  # A method's old wrapper is met later, in `is_behind`.
            self.wrapper = self.function.__globals__.get(wrapper.__qualname__, wrapper)

    def is_behind(self, wrapper: Any) -> bool:
        """Whether `wrapper` is the decorator's own for this function, or for an older version."""
        if wrapper is self.wrapper:
            return True
        if self._is_patch and vars(wrapper) is self._attributes:
            self.wrapper = wrapper
        return vars(wrapper) is self._attributes

    @property
    def latest(self) -> "Resumable":
        return resumable_of(self.wrapper) or self

    @functools.cached_property
    def rewritten(self) -> Rewritten:
        return self.rewritten_by(CURRENT_VERSION)

    def rewritten_by(self, version: int, renames: Renames = ()) -> Rewritten:
        """The same code, with its awaits described as in that format, or under earlier names."""
        if self._lines is None:
            return Rewritten(sites=_NOT_A_COROUTINE)
        return rewrite_function(self.function, "".join(self._lines), version, renames)

    @functools.cached_property
    def start(self) -> Callable[..., Coroutine[Any, Any, Any]]:
        """The function, in the form that can stop."""
        if self.rewritten.code is None:
            return self.function  # type: ignore[no-any-return]
        return self.rewritten.from_the_top(self.function, Helpers, self)

    @functools.cached_property
    def resume(self) -> Callable[[Reentry], Coroutine[Any, Any, Any]]:
        return self.rewritten.from_an_await(self.function, Helpers, self)


# MERGED _resume/runtime/stack: Reads a stack of suspended coroutines, and refuses one that could not be resumed faithfully.

_SPARE_FRAMES = 150  # The next turn may be called from further down than this one was.


@dataclass(slots=True, kw_only=True)
class Activation:
    """One function that stands at an await, with the values of the locals that it still needs."""

    function: Resumable
    stop: Stop
    values: dict[str, Any]
    variables: Mapping[str, Any]  # All of its locals, needed or not.
    rebound_cells: dict[str, CellType]  # Those that closures share, and that may yet be set.

    def keeps(self, local: Local) -> bool:
        """Whether a value is to be stored for `local`."""
        is_dropped = local.key.startswith(".except") and self.values.get(local.name) is None
        return local.name in self.values and not is_dropped

    def refuse(self, cause: str, remedy: str) -> PauseError:
        return refuse(self.function.function.__code__, self.stop.line, Refusal(cause, remedy))


def refuse(code: CodeType, line: int | None, refusal: Refusal) -> PauseError:
    where = f"{code.co_filename}:{line} in {code.co_qualname}"
    return PauseError(f"Cannot pause at {where}: {refusal.cause}. {refusal.remedy}")


def capture(coroutine: Any, functions: list[Resumable], ours: Collection[int]) -> list[Activation]:
    """Read the coroutines from `coroutine` inwards.

    Each must be the next that is popped off `functions`, but for those that keep no state: `ours`
    has their code's id.
    """
    stack: list[Activation] = []
    arrived = False
    while type(coroutine) is CoroutineType:
        if not (arrived := id(coroutine.cr_code) in ours):
            function = functions.pop() if functions else None
            stack.append(_read(coroutine.cr_frame, coroutine.cr_await, function))
        coroutine = coroutine.cr_await
    if not arrived:
        raise stack[-1].refuse(*GENERATOR)
    _drop_unread_exceptions(stack)
    if stack and 2 * len(stack) + _SPARE_FRAMES > sys.getrecursionlimit():
        raise stack[-1].refuse(f"{len(stack)} calls are too many to rebuild", "Use a loop.")
    return stack


def _drop_unread_exceptions(stack: list[Activation]) -> None:
    """An exception may hold anything, such as a key in a URL. It is kept only to be read."""
    is_read_further_in = False
    for call in reversed(stack):
        for local in call.stop.locals:
            if local.key.startswith(".except") and not (local.required or is_read_further_in):
                call.values[local.name] = None
        syntax = call.function.rewritten.syntax
        is_read_further_in |= bool(syntax and syntax.reads_callers_exception)


def _read(frame: Any, awaited: object, function: Resumable | None) -> Activation:
    code: CodeType = frame.f_code
    if function is None or code is not getattr(function.start, "__code__", None):
        raise refuse(code, frame.f_lineno, UNDECORATED)
    variables = frame.f_locals
    if (stop := function.rewritten.stop_in(variables, awaited)) is None:
        raise refuse(code, frame.f_lineno, function.rewritten.refusal_at(frame.f_lineno))
    values = {}
    for local in stop.locals:
        if type(variables.get(local.variable)) is OtherManager:
            raise refuse(code, stop.line, WITH)
        if local.variable in variables and not local.repeatable:
            values[local.name] = variables[local.variable]
    cells = stop.rebound_cells(variables)
    return Activation(
        function=function, stop=stop, values=values, variables=variables, rebound_cells=cells
    )
