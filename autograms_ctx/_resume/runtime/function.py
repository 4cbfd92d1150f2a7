"""A coroutine function that can start from the top, or at one of its awaits."""

import functools
import inspect
import os
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from pathlib import Path
from types import CodeType, FunctionType, MethodType
from typing import Any

from ..compiler import (
    FUNCTION,
    RUNTIME,
    SAVED,
    Refusal,
    Rewritten,
    Stop,
    read_lines,
    rewrite_function,
)
from ..positions import CURRENT_RULES, Renames, Rules
from ..values import MARK, ContextValue, resumable_of
from .edits import NO_EDITS, Edits, note_renamed
from .helpers import Helpers

_NOT_A_COROUTINE = Refusal(
    "the decorated function is not a plain `async def`",
    "Put @autograms_function directly on an `async def`, and pause there.",
)
_OUR_FOLDER = f"{Path(__file__).parents[2]}{os.sep}"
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
        return self.function.without_arguments(**{SAVED: self})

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
        setattr(wrapper, MARK, self)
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

    @staticmethod
    def inside(function: object) -> "Resumable | None":
        """The decorated function inside a wrapper, bound method or partial."""
        while isinstance(function, MethodType | functools.partial):
            function = function.__func__ if isinstance(function, MethodType) else function.func
        return resumable_of(function) or getattr(function, "__dict__", {}).get(MARK)

    @functools.cached_property
    def rewritten(self) -> Rewritten:
        return self.rewritten_by(CURRENT_RULES)

    def rewritten_by(self, rules: Rules, renames: Renames = ()) -> Rewritten:
        """The same code, with its awaits described by other rules or under earlier names."""
        if self._lines is None:
            return Rewritten(sites=_NOT_A_COROUTINE)
        return rewrite_function(self.function, "".join(self._lines), rules, renames)

    @functools.cached_property
    def start(self) -> Callable[..., Coroutine[Any, Any, Any]]:
        """The function, in the form that can stop."""
        if self.rewritten.code is None:
            return self.function  # type: ignore[no-any-return]
        return self._bind(self.function.__defaults__, self.function.__kwdefaults__ or {})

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
        new.__kwdefaults__ = {**keyword_defaults, RUNTIME: Helpers, FUNCTION: self, SAVED: None}
        new.__qualname__ = old.__qualname__
        return new
