"""`@autograms_function`: a new frame for each call, and the caller's back afterwards."""

import functools
import inspect
import sys
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from types import CodeType, FrameType
from typing import Any, Literal, TypeVar, get_args, overload

from .._base.arguments import describe
from .._context.frames import Frame, current_frame, frame_var, new_frame, restore
from .._core.limits import exceeded
from .._resume.function import Reentry, Resumable
from .._resume.running import Unwind

F = TypeVar("F", bound=Callable[..., Any])
ConvScope = Literal["global", "normal", "local"]

# Rewording what these are given does not lose a paused conversation's place.
SPEAKERS = frozenset(
    {"reply", "reply_instruction", "say", "say_instruction", "log_chat_turn"}
    | {"set_system_prompt", "append_system_prompt"}
)


@overload
def autograms_function(conv_scope: ConvScope = "global") -> Callable[[F], F]: ...
@overload
def autograms_function(conv_scope: F) -> F: ...
def autograms_function(conv_scope: Any = "global") -> Any:
    """Give each call of a function a scope of its own. Works with or without the parentheses.

    The function starts with its caller's prompt, and the caller's is back when it ends, however it
    ends. `conv_scope` says which turns a model is shown:

    - "global": it sees its caller's turns, and its caller sees its turns afterwards.
    - "normal": it sees its caller's turns, and its own are hidden once it returns.
    - "local": it sees only its own turns, which are hidden once it returns.

    Takes coroutine functions, generators of both kinds, plain functions and methods.
    """
    if callable(conv_scope) or isinstance(conv_scope, classmethod | property):
        return _decorate(conv_scope, "global")
    if not isinstance(conv_scope, str):
        raise TypeError(f"conv_scope must be a str, not {describe(conv_scope)}.")
    if conv_scope not in get_args(ConvScope):
        raise ValueError(f'conv_scope must be "global", "normal" or "local", not {conv_scope!r}.')
    return functools.partial(_decorate, conv_scope=str.__str__(conv_scope))


def _decorate(function: Any, conv_scope: str) -> Any:
    if isinstance(function, staticmethod | classmethod):
        return type(function)(_decorate(function.__func__, conv_scope))
    if isinstance(function, type) or not callable(function):
        raise TypeError(
            f"@autograms_function goes directly on a function or method, not {describe(function)}."
        )
    resumable = Resumable(function, SPEAKERS)
    wrap = _wrap_coroutine if _is(inspect.iscoroutinefunction, function) else _wrap_plain
    if _is(inspect.isasyncgenfunction, function) or _is(inspect.isgeneratorfunction, function):
        wrap = _wrap_generator
    wrapper = functools.wraps(function)(wrap(resumable, conv_scope))
    resumable.attach(wrapper)
    return wrapper


def _is(kind: Callable[[Any], bool], function: Any) -> bool:
    return kind(function) or kind(type(function).__call__)


def _frame_for(function: Resumable, conv_scope: str) -> Frame:
    caller = frame_var.get()
    if caller is None or (session := caller.session).turn is not None:
        caller = _may_call()
        session = caller.session
    prompt = caller.prompt
    if prompt is None:
        prompt = session.conversation.prompt
    if conv_scope == "local":
        visible: tuple[int, ...] = (session.conversation.log.new_scope(),)
    elif conv_scope == "normal":
        visible = caller.visible + (session.conversation.log.new_scope(),)  # noqa: RUF005  (faster)
    else:
        visible = caller.visible
    return new_frame((session, prompt, visible, caller.depth + 1, caller, function, conv_scope))


def _may_call() -> Frame:
    """The current frame, if there is one and its turn allows another call."""
    caller = current_frame()
    if (turn := caller.session.turn) and caller.depth >= turn.limits.depth:
        raise exceeded(turn.limits, "depth", "Decorated functions are nested too deeply")
    return caller


class Escape(Unwind):
    """Carries `error` past the program's `except` clauses, and out of the wrapper in `frame`."""

    def __init__(self, error: Exception, frame: FrameType) -> None:
        self.error, self.frame = error, frame


def _wrap_coroutine(resumable: Resumable, conv_scope: str) -> Any:
    function = resumable.function

    async def scope(*args: Any, **kwargs: Any) -> Any:
        frame = _frame_for(resumable, conv_scope)
        token = frame_var.set(frame)
        try:
            if frame.session.turn is None:
                return await function(*args, **kwargs)
            frame.session.turn.names.note(function)
            return _returning(frame, await resumable.start(*args, **kwargs))
        except Escape as escape:
            if escape.frame is sys._getframe():
                raise escape.error from None
            raise
        finally:
            try:  # What `restore` tries first. The call would show in a scope's cost.
                frame_var.reset(token)
            except ValueError:
                restore(token, frame)

    return scope


async def reenter(call: tuple[Frame, Reentry]) -> Any:
    """Resume an inner call in its stored frame, and put its caller's back afterwards."""
    frame, entry = call
    token = frame_var.set(frame)
    try:
        return await entry.resume()
    finally:
        restore(token, frame)


def _returning(frame: Frame, result: object) -> object:
    turn = frame.session.turn
    if frame.depth == 1 and turn is not None and turn.root is frame.function:
        turn.root_prompt = current_frame().prompt
    return result


def _wrap_plain(resumable: Resumable, conv_scope: str) -> Any:
    def scope(*args: Any, **kwargs: Any) -> Any:
        with _Steps(_frame_for(resumable, conv_scope)) as steps:
            result = _returning(steps.frame, resumable.function(*args, **kwargs))
        # Behind another decorator's plain wrapper, the function's body has not even started yet.
        if inspect.iscoroutine(result):
            return steps.finish(result)
        if inspect.isasyncgen(result):
            return _async_generator(lambda: (steps, result))()
        return _generator(lambda: (steps, result))() if inspect.isgenerator(result) else result

    return scope


def _wrap_generator(resumable: Resumable, conv_scope: str) -> Any:
    def start(*args: Any, **kwargs: Any) -> tuple[_Steps, Any]:
        return _Steps(_frame_for(resumable, conv_scope)), resumable.function(*args, **kwargs)

    is_async = _is(inspect.isasyncgenfunction, resumable.function)
    return _async_generator(start) if is_async else _generator(start)


class _Steps:
    """A scope that is entered again for each step, by whichever task takes that step."""

    def __init__(self, frame: Frame) -> None:
        self.frame = frame

    def __enter__(self) -> "_Steps":
        self._token = frame_var.set(self.frame)
        return self

    def __exit__(self, *exception: object) -> None:
        entered, self.frame = self.frame, frame_var.get() or self.frame
        restore(self._token, entered)

    async def finish(self, awaitable: Awaitable[Any]) -> Any:
        with self:
            return _returning(self.frame, await awaitable)


def _generator(start: Callable[..., tuple[_Steps, Any]]) -> Any:
    def scope(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        steps, inner = start(*args, **kwargs)
        step, argument = inner.send, None
        while True:
            try:
                with steps:
                    item = step(argument)
            except StopIteration as end:
                return end.value
            try:
                step, argument = inner.send, (yield item)
            except BaseException as error:  # GeneratorExit too, so that cleanup runs in the scope.
                step, argument = inner.throw, error

    return scope


def _async_generator(start: Callable[..., tuple[_Steps, Any]]) -> Any:
    async def scope(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        steps, inner = start(*args, **kwargs)
        # The event loop closes generators that were dropped. It must know only of this wrapper, or
        # it could close the inner one first, outside its scope. The first step is when it learns.
        hooks = sys.get_asyncgen_hooks()
        sys.set_asyncgen_hooks(None, lambda _: None)
        try:
            step = inner.asend(None)
        finally:
            sys.set_asyncgen_hooks(*hooks)
        while True:
            try:
                with steps:
                    item = await step
            except StopAsyncIteration:
                return
            try:
                step = inner.asend((yield item))
            except BaseException as error:
                step = inner.athrow(error)

    return scope


WRAPPER_CODE: CodeType = _wrap_coroutine(Resumable(None, SPEAKERS), "global").__code__
