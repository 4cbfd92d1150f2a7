"""Runs a program for one turn: from its top or its last stop, to its next stop or its end."""

import functools
import inspect
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from typing import Any

from .._compiler import Stop
from .._context import ActiveTurn, Frame, frame_var
from .._errors import PauseError, TooBig
from .._pausing import Resumable, Saved, Unwind, capture, save
from .._program import (
    LOOP_COROUTINES,
    WAKING_COROUTINES,
    Interruption,
    Outcome,
    PauseRequest,
    checkpoint,
    loop_again,
    on_overtaken,
    reply,
    reply_instruction,
    resume_call,
    say_instruction,
    thought,
    wait_for_event,
    wait_until,
)
from .._state import GLOBALS, CheckpointWait, Pause, PausedLoop, PausedScope, Stack, Wait
from .._values import refuse_changed_copies


@dataclass(slots=True)
class Stopped:
    """A program that stands at a wait, in the form that is stored."""

    pause: Pause
    saved: Saved
    is_move: bool
    awaits: list[tuple[Resumable, Stop]]  # The outermost first.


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


def resume(stack: Stack, pause: Pause, wait: Wait, outcome: Outcome) -> Coroutine[Any, Any, Any]:
    """Run a paused program on. Each frame awaits the next, and `wait` gets `outcome()`."""
    (calls, held), overtaking = stack, None if wait is pause.wait else outcome
    then = functools.partial(on_overtaken, pause.wait) if overtaking else outcome
    builtins = list(pause.builtins)
    for depth in range(len(calls), 0, -1):
        entry = calls[depth - 1]
        while builtins and builtins[-1].depth == depth:
            if isinstance(frame := builtins.pop(), PausedLoop):
                then = functools.partial(loop_again(frame, held.pop(), entry).run, then)
            else:
                then = functools.partial(Interruption(frame, overtaking).run, then)
        entry.then, then = then, functools.partial(resume_call, entry, pause.scopes[depth - 1])
    return then()


# The library's coroutines that may be on a stopped stack. None of their locals is stored.
_WAITS = (reply, reply_instruction, wait_for_event, wait_until, checkpoint)
_STATELESS = (
    call,
    resume_call,
    *_WAITS,
    say_instruction,
    thought,
    *WAKING_COROUTINES,
    *LOOP_COROUTINES,
)
_STATELESS_CODE = frozenset(id(function.__code__) for function in _STATELESS)


async def drive(turn: ActiveTurn, commit_checkpoint: CommitCheckpoint) -> Stopped | None:
    """Take `turn.run` to a question; or to its end, which sets its `result`."""
    try:
        return await _step(turn, commit_checkpoint)
    except (Exception, Unwind, BaseExceptionGroup):
        if turn.status.failure is None:
            refuse_changed_copies(turn.names)  # That may be why the program has raised.
            raise
        failure = turn.status.failure
    raise failure


async def _step(turn: ActiveTurn, commit_checkpoint: CommitCheckpoint) -> Stopped | None:
    run = turn.run
    while request := await run.advance():
        assert isinstance(request, PauseRequest)
        try:
            if (stopped := _read_if_possible(turn, request)) is None:
                continue
            if isinstance(request.wait, CheckpointWait):
                await commit_checkpoint(turn, stopped)
                request.is_committed = True
                continue
            turn.check()
        except BaseException:
            await run.unwind()
            raise
        run.drop()
        return stopped
    turn.check()
    return None


def _read_if_possible(turn: ActiveTurn, request: PauseRequest) -> Stopped | None:
    try:
        return _read_stopped(turn, request)
    except (PauseError, TooBig) as error:
        if request.is_optional:
            return None
        if isinstance(error, PauseError):
            error.args = (f"{error}{request.advice}",)
        raise


def _read_stopped(turn: ActiveTurn, request: PauseRequest) -> Stopped:
    """Read the stopped coroutines, and pair each with the frame of its scope."""
    frames: list[Frame] = []  # The innermost first.
    functions: list[Resumable] = []
    frame = turn.run.context[frame_var]
    builtins = frame.builtins if frame else ()
    paused = tuple(builtin.paused() for builtin in builtins)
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
                prompt=frame.given_prompt,
                line=activation.stop.line,
                tracks=frame.tracks,
            )
        )
    pause = Pause(tuple(scopes), request.wait, paused)
    held = []
    for place, builtin in enumerate(builtins):
        if values := builtin.held():
            held.append((stack[paused[place].depth - 1], values))
    saved = save(
        turn.conversation.user_globals,
        GLOBALS,
        turn.names,
        room=turn.room(pause),
        stack=stack,
        held=held,
        last_use=not isinstance(request.wait, CheckpointWait),
    )
    return Stopped(pause, saved, request.is_move, [(x.function, x.stop) for x in stack])
