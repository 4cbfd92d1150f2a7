"""Runs a program for one turn: from its top or its pause, to its next pause or its end.

The program's coroutine is stepped in the caller's task. To pause, it yields a `PauseRequest` up
through all its awaits. `drive` then reads the suspended coroutines into a `Snapshot`, and ends them
in a way that runs none of the program's code. A later turn builds new coroutines from the snapshot.
"""

import functools
import inspect
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from types import MethodType
from typing import Any

from .._arguments import describe
from .._compiler import PausePoint
from .._context import (
    ActiveTurn,
    BuiltinFrame,
    Frame,
    Restoring,
    frame_var,
    may_pause,
    pausable_code,
)
from .._errors import Cancelled, PauseError, TooBig
from .._pausing import Resumable, Saved, Unwind, capture, save
from .._state import GLOBALS, CheckpointWait, Pause, PausedScope, Stack
from .._values import module_of
from .._wrappers import resumable_inside, resumable_of
from .pausing import PauseRequest
from .scopes import resume_call
from .waking import Waking


def check_callable(function: Any, what: str) -> None:
    if not callable(function) or isinstance(function, type):
        raise TypeError(f"{what} must be an async function itself, not {describe(function)}.")
    if inspect.isasyncgenfunction(function) or inspect.isgeneratorfunction(function):
        raise TypeError(f"{what} cannot be a generator. To stream text, pass one to say().")
    try:
        inspect.signature(function, follow_wrapped=_is_only_ours(function)).bind()
    except TypeError as error:
        raise TypeError(
            f"{what} must take no arguments ({error}). Read the message with "
            "extract_last_user_reply(), and pass other things as deps."
        ) from None


def _is_only_ours(function: Any) -> bool:
    """Whether ours is its only decorator. Any other may supply arguments itself."""
    function = getattr(function, "__func__", function)
    return resumable_of(function) is not None and not hasattr(function.__wrapped__, "__wrapped__")


class Root:
    """The function that an `Autogram` runs.

    Its `anchors` are objects that no module need hold, such as the `self` of a method. Stored data
    refers to them by these names, and each process finds its own by way of its root.
    """

    def __init__(self, function: Callable[[], Any]) -> None:
        check_callable(function, "root_function")
        self.function, self.resumable = function, resumable_inside(function)
        self.anchors: dict[str, object] = {}
        inner: Any = function
        if isinstance(inner, functools.partial):
            self.anchors["@arguments"] = dict(enumerate(inner.args)) | inner.keywords
            inner = inner.func
        if method := resumable_inside(type(inner).__call__):
            self.resumable, inner = method, inner.__call__
        if isinstance(inner, MethodType):
            self.anchors["@self"], inner = inner.__self__, inner.__func__
        self.anchors["@root"] = self.resumable.wrapper if self.resumable else inner
        self.module = module_of(self.anchors["@root"])


@dataclass(slots=True)
class Snapshot:
    """A program that has come to a wait, in the form that is stored."""

    pause: Pause
    saved: Saved
    is_move: bool
    awaits: list[tuple[Resumable, PausePoint]]  # Where each function stands, the outermost first.


CommitCheckpoint = Callable[[ActiveTurn, Snapshot], Awaitable[None]]


@may_pause
async def start(function: Callable[[], Any]) -> Any:
    """Run a program from its top."""
    result = function()
    if inspect.isawaitable(result):
        result = await result
    if inspect.iscoroutine(result):
        result.close()
        raise TypeError(f"The program returned {result.__name__}(...) without `await`. Add it.")
    return result


def resume(stack: Stack, waking: Waking) -> Coroutine[Any, Any, Any]:
    """Chain a paused program's frames from the inside out, so that each will await the next.

    The result is the outermost. When it runs, each function jumps to the await that it was paused
    at, and the innermost await gets its outcome from `waking`.
    """
    inner = waking.inner_outcome
    builtins = list(zip(waking.pause.builtins, stack.builtin_values, strict=True))
    for depth in range(len(stack.calls), 0, -1):
        call, scope = stack.calls[depth - 1], waking.pause.scopes[depth - 1]
        while builtins and builtins[-1][0].depth == depth:
            state, values = builtins.pop()
            given = Restoring(
                values, call, waking.outcome if state.awaited is waking.wait else None
            )
            loop = BuiltinFrame.by_state[type(state)].restore(state, given)
            inner = functools.partial(loop.run, inner)
        call.then, inner = inner, functools.partial(resume_call, call, scope)
    return inner()


async def drive(turn: ActiveTurn, commit_checkpoint: CommitCheckpoint) -> Snapshot | None:
    """Step `turn.run` to its next pause; or to its end, which gives None and sets its `result`."""
    try:
        return await _step(turn, commit_checkpoint)
    except (Exception, Unwind, BaseExceptionGroup) as error:
        if turn.status.failure is None:
            if isinstance(error, Cancelled) and not turn.is_side_turn:
                turn.run.result = str(error)  # The program ends, with a word to the user.
                return None
            turn.references.shared.refuse_changed_copies()  # That may be why it has raised.
            raise
        failure = turn.status.failure  # What doomed the turn counts, whatever the program raised.
    raise failure


async def _step(turn: ActiveTurn, commit_checkpoint: CommitCheckpoint) -> Snapshot | None:
    run = turn.run
    while request := await run.advance():
        assert isinstance(request, PauseRequest)
        try:
            if (snapshot := _snapshot_if_possible(turn, request)) is None:
                continue
            if isinstance(request.wait, CheckpointWait):
                if not request.is_trial:
                    await commit_checkpoint(turn, snapshot)
                request.is_committed = True
                continue
            turn.check()
        except BaseException:
            await run.unwind()
            raise
        run.drop()
        return snapshot
    turn.check()
    return None


def _snapshot_if_possible(turn: ActiveTurn, request: PauseRequest) -> Snapshot | None:
    try:
        return _snapshot(turn, request)
    except (PauseError, TooBig) as error:
        if request.is_optional:
            return None
        if isinstance(error, PauseError):
            error.args = (f"{error}{request.advice}",)
        raise


def _snapshot(turn: ActiveTurn, request: PauseRequest) -> Snapshot:
    """Read the suspended coroutines, pair each with its scope, and encode their locals."""
    frame = turn.run.context[frame_var]
    builtins = frame.builtins if frame else ()
    states = tuple(builtin.paused() for builtin in builtins)
    frames: list[Frame] = []  # The innermost first.
    functions: list[Resumable] = []
    while frame and frame.function:
        frames.append(frame)
        functions.append(frame.function)
        frame = frame.caller
    stack = capture(turn.run.coroutine, functions, pausable_code)
    if not stack or len(stack) != len(frames):
        raise PauseError(
            "Cannot pause: a plain function returned the pause without awaiting it. "
            "Await it in an `async def` that has @autograms_function."
        )
    scopes = tuple(
        PausedScope(
            function=call.function.wrapper.__qualname__,
            conv_scope=frame.conv_scope,
            prompt=frame.given_prompt,
            line=call.point.line,
            tracks=frame.tracks,
        )
        for call, frame in zip(stack, reversed(frames), strict=True)
    )
    pause = Pause(scopes, request.wait, states)
    builtin_values = [
        (stack[state.depth - 1], builtin.values())
        for builtin, state in zip(builtins, states, strict=True)
        if state.has_values
    ]
    saved = save(
        turn.conversation.user_globals,
        GLOBALS,
        turn.references,
        budget=turn.budget(pause),
        stack=stack,
        builtin_values=builtin_values,
        last_use=not isinstance(request.wait, CheckpointWait),
    )
    return Snapshot(pause, saved, request.is_move, [(x.function, x.point) for x in stack])
