"""The two ways into a coroutine function: from the top, or at one of its awaits."""

import functools
import inspect
import sys
from collections.abc import Callable, Coroutine
from types import CodeType, FunctionType, MethodType
from typing import TYPE_CHECKING, Any

from .positions import Position, find
from .running import Unwind, unwinding
from .sites import Refusal
from .source import read_lines
from .syntax import RUNTIME, SAVED
from .values.kinds import Gone
from .values.paths import MARK

if TYPE_CHECKING:
    from .rewrite import Rewritten, Stop

_NOT_A_COROUTINE = Refusal(
    "the decorated function is not a plain `async def`",
    "Put @autograms_function directly on an `async def`, and pause there.",
)
_lines: dict[tuple[CodeType, str], list[str]] = {}  # So that a factory's file is read only once.


class _Runtime:
    """What rewritten code calls. It cannot use the built-in names, which a local may hide."""

    iter, next, exception, unwinding = iter, next, sys.exception, unwinding.get
    BaseException, Unwind, END = BaseException, Unwind, object()


class Reentry:
    """The way back into a function: to `stop`, with `values`, to await `then(argument)` there.

    The rewritten function is given it, and uses its members as `steering` says.
    """

    __slots__ = ("_raised", "argument", "function", "number", "stop", "then", "values")
    then: Callable[[Any], Any]
    argument: object

    def __init__(self, function: "Resumable", stop: "Stop") -> None:
        self.function, self.stop, self.number = function, stop, stop.position.number
        self.values: dict[str, Any] = {}

    def resume(self) -> Coroutine[Any, Any, Any]:
        return self.function.without_arguments(**{SAVED: self})

    def to_raise(self, error: BaseException) -> BaseException:
        self._raised = error, error.__context__
        return error

    def caught(self) -> None:
        """Undo the chaining that raising the exception a second time has done."""
        error, context = self._raised
        error.__context__ = context


class Resumable:
    """A decorated function. Its source is read at once, and rewritten when a turn first needs it.

    `speakers` names the functions whose wording can be edited without losing the place.
    """

    def __init__(self, function: Any, speakers: frozenset[str]) -> None:
        self.function = function
        self.wrapper: Any = None
        self._speakers = speakers
        self._lines: list[str] | None = None
        if type(function) is FunctionType and function.__code__.co_flags & inspect.CO_COROUTINE:
            key = function.__code__, function.__code__.co_filename
            self._lines = _lines.get(key) or _lines.setdefault(key, read_lines(function))

    def attach(self, wrapper: Any) -> None:
        self.wrapper = wrapper
        setattr(wrapper, MARK, self)

    @staticmethod
    def of(function: object) -> "Resumable | None":
        """The decorated function inside a wrapper, bound method or partial."""
        while isinstance(function, MethodType | functools.partial):
            function = function.__func__ if isinstance(function, MethodType) else function.func
        return getattr(function, "__dict__", {}).get(MARK)

    @functools.cached_property
    def rewritten(self) -> "Rewritten":
        from .rewrite import Rewritten, rewrite

        if self._lines is None:
            return Rewritten(None, (), _NOT_A_COROUTINE)
        code = self.function.__code__
        place = code.co_filename, code.co_qualname
        return rewrite(code, place, "".join(self._lines), self._speakers)

    @functools.cached_property
    def start(self) -> Callable[..., Coroutine[Any, Any, Any]]:
        """The function, in the form that can stop."""
        if self.rewritten.code is None:
            return self.function  # type: ignore[no-any-return]
        return self._bind(self.function.__defaults__, self.function.__kwdefaults__ or {})

    def stop_at(self, old: Position) -> "Stop":
        """The await that a stored position means now. Raises `Gone` rather than guess."""
        stops = self.rewritten.stops
        version, number = old[:2]
        if 0 < number <= len(stops) and stops[number - 1].position.version == version:
            return stops[number - 1]
        try:
            return stops[find(old, [stop.position for stop in stops]).number - 1]
        except Gone as error:
            sites = self.rewritten.sites
            cause = sites.cause if isinstance(sites, Refusal) else error
            raise Gone(f"in {self.wrapper.__qualname__}, {cause}") from None

    @functools.cached_property
    def without_arguments(self) -> Callable[..., Coroutine[Any, Any, Any]]:
        code = self.function.__code__
        keywords = code.co_varnames[code.co_argcount :][: code.co_kwonlyargcount]
        return self._bind((None,) * code.co_argcount, dict.fromkeys(keywords))

    def _bind(self, defaults: Any, keyword_defaults: dict[str, Any]) -> FunctionType:
        old, code = self.function, self.rewritten.code
        assert code is not None
        cells = dict(zip(old.__code__.co_freevars, old.__closure__ or (), strict=True))
        closure = tuple(cells[name] for name in code.co_freevars)
        new = FunctionType(code, old.__globals__, old.__name__, defaults, closure)
        new.__kwdefaults__ = {**keyword_defaults, RUNTIME: _Runtime, SAVED: None}
        new.__qualname__ = old.__qualname__
        return new
