"""Runs a program for one turn: from its top or its last stop, to its next stop or its end."""

import functools
import inspect
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any, NamedTuple

from .._context import ActiveTurn, Frame, frame_var
from .._conversation import GLOBALS, CheckpointWait, Pause, PausedScope, Wait
from .._errors import PauseError
from .._program import PauseRequest, checkpoint, reply, reply_instruction, resume_call
from .._resume import Reentry, Resumable, Saved, Unwind, capture, save


class Stopped(NamedTuple):
    """A program that stands at a wait, in the form that is stored."""

    pause: Pause
    saved: Saved


CommitCheckpoint = Callable[[ActiveTurn, Stopped], Awaitable[None]]


async def call(function: Callable[[], Any]) -> Any:
    """Run a program from its top."""
    result = function()
    if inspect.isawaitable(result):
        result = await result
    if inspect.iscoroutine(result):
        result.close()
        raise TypeError(f"The program returned {result.__name__}(...) without `await`. Add it.")
    return result


def resume(
    stack: Sequence[Reentry],
    scopes: Sequence[PausedScope],
    outcome: Callable[[], Coroutine[Any, Any, Any]],
) -> Coroutine[Any, Any, Any]:
    """Run a paused program on. Each function awaits the next, and the innermost `outcome()`."""
    then = outcome
    for entry, scope in zip(reversed(stack), reversed(scopes), strict=True):
        entry.then, then = then, functools.partial(resume_call, entry, scope)
    return then()


# The library's coroutines that may be on a stopped stack. They hold nothing that must be stored.
_STATELESS = (call, resume_call, reply, reply_instruction, checkpoint)
_STATELESS_CODE = frozenset(id(function.__code__) for function in _STATELESS)


async def drive(turn: ActiveTurn, commit_checkpoint: CommitCheckpoint) -> Stopped | None:
    """Take `turn.run` to a question; or to its end, which sets its `result`."""
    try:
        return await _step(turn, commit_checkpoint)
    except (Exception, Unwind, BaseExceptionGroup):
        if turn.status.failure is None:
            raise
        failure = turn.status.failure
    raise failure


async def _step(turn: ActiveTurn, commit_checkpoint: CommitCheckpoint) -> Stopped | None:
    run = turn.run
    while request := await run.advance():
        assert isinstance(request, PauseRequest)
        try:
            stopped = _read_stopped(turn, request.wait)
            turn.check()
            if isinstance(request.wait, CheckpointWait):
                await commit_checkpoint(turn, stopped)
                continue
        except BaseException:
            await run.unwind()
            raise
        run.drop()
        return stopped
    turn.check()
    return None


def _read_stopped(turn: ActiveTurn, wait: Wait) -> Stopped:
    """Read the stopped coroutines, and pair each with the frame of its scope."""
    frames: list[Frame] = []  # The innermost first.
    functions: list[Resumable] = []
    frame = turn.run.context[frame_var]
    while frame and frame.function:
        frames.append(frame)
        functions.append(frame.function)
        frame = frame.caller
    stack = capture(turn.run.coroutine, functions, _STATELESS_CODE)
    if not stack or len(stack) != len(frames):
        raise PauseError(
            "Cannot pause: a plain function returned the pause without awaiting it. "
            "Await it in an `async def` that has @autograms_function."
        )
    scopes = []
    for activation, frame in zip(stack, reversed(frames), strict=True):
        scopes.append(
            PausedScope(
                function=activation.function.wrapper.__qualname__,
                conv_scope=frame.conv_scope,
                prompt=frame.system_prompt,
                line=activation.stop.line,
                tracks=frame.tracks,
            )
        )
    pause = Pause(tuple(scopes), wait)
    saved = save(
        turn.conversation.user_globals,
        GLOBALS,
        turn.names,
        room=turn.room(pause),
        stack=stack,
        last_use=not isinstance(wait, CheckpointWait),
    )
    return Stopped(pause, saved)
