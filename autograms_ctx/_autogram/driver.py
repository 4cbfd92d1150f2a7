"""Runs a program for one turn: from its top or its last stop, to its next stop or its end."""

import contextvars
import inspect
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from .._base.errors import PauseError
from .._context.frames import Frame, Session, frame_var, new_frame
from .._context.turn import ActiveTurn, PauseRequest
from .._core.conversation import GLOBALS, Pause, PausedFrame
from .._io.deadline import Deadline
from .._program.pausing import checkpoint, reply, reply_instruction
from .._program.scopes import WRAPPER_CODE, reenter
from .._resume.function import Reentry, Resumable
from .._resume.running import Run, Unwind
from .._resume.saved import Saved
from .._resume.saving import save
from .._resume.stack import Activation, capture, release
from .queue import Ticket, held

Stopped = tuple[Pause, Saved]


async def call(function: Callable[[], Any]) -> Any:
    result = function()
    if inspect.isawaitable(result):
        result = await result
    if inspect.iscoroutine(result):
        result.close()
        raise TypeError(f"The program returned {result.__name__}(...) without `await`. Add it.")
    return result


async def _answer(text: str | None) -> str | None:
    return text


_STATELESS = (call, reenter, reply, reply_instruction, checkpoint)
_OURS = frozenset(map(id, (WRAPPER_CODE, *(function.__code__ for function in _STATELESS))))


def resumed(
    session: Session, stack: list[Reentry], stored: Sequence[PausedFrame], answer: str | None
) -> tuple[Frame, Any]:
    """The outermost paused function's frame and coroutine, which steers on to the innermost await.

    Nothing runs in the turn's context after that function, so its frame is not taken down again.
    """
    frames: list[Frame] = []
    for depth, entry in enumerate(stack):
        at, caller = stored[depth], frames[-1] if frames else None
        fields = session, at.prompt, at.visible, depth + 1, caller, entry.function, at.conv_scope
        frames.append(new_frame(fields))
    for depth in range(1, len(stack)):
        stack[depth - 1].then, stack[depth - 1].argument = reenter, (frames[depth], stack[depth])
    stack[-1].then, stack[-1].argument = _answer, answer
    return frames[0], stack[0].resume()


def prepare(frame: Frame, coroutine: Any, ticket: Ticket) -> Run:
    context = contextvars.copy_context()
    context.run(frame_var.set, frame)
    context.run(held.set, ticket)
    return Run(coroutine, context)


async def drive(
    turn: ActiveTurn, at_checkpoint: Callable[[Pause, Saved], Awaitable[None]]
) -> Stopped | None:
    """Take `turn.run` to a question; or to its end, which sets its `result`."""
    run, deadline = turn.run, Deadline(turn.deadline)
    run.before_waiting = deadline.arm
    try:
        with deadline:
            while stop := await run.advance():
                assert isinstance(stop, PauseRequest)
                try:
                    stack, pause, saved = _store(turn, stop)
                    turn.check()
                    if stop.question is None:
                        deadline.arm()
                        await at_checkpoint(pause, saved)
                        continue
                except BaseException:
                    await run.unwind()
                    raise
                release(stack, run)
                return pause, saved
            turn.check()
            return None
    except (Exception, Unwind, BaseExceptionGroup):
        if turn.failure is None:
            raise
    raise turn.failure or turn.too_slow()


def _store(turn: ActiveTurn, stop: PauseRequest) -> tuple[list[Activation], Pause, Saved]:
    frames: list[Any] = []  # The innermost first.
    functions: list[Resumable] = []
    frame = turn.run.context[frame_var]
    while frame and frame.function:
        frames.append(frame)
        functions.append(frame.function)
        frame = frame.caller
    stack, paused = capture(turn.run.coroutine, functions, _OURS), []
    if not stack or len(stack) != len(frames):
        raise PauseError(_NO_FUNCTION)
    for activation in stack:
        its, name = frames.pop(), activation.function.wrapper.__qualname__
        paused.append(
            PausedFrame(name, its.conv_scope, its.prompt, activation.stop.line, its.visible)
        )
    conversation, last = turn.conversation, stop.question is not None
    pause = Pause(tuple(paused), stop.question, stop.data, len(conversation.log))
    room = turn.room(pause)
    return stack, pause, save(conversation.user_globals, GLOBALS, turn.names, room, stack, last)


_NO_FUNCTION = (
    "Cannot pause: a plain function returned the pause without awaiting it. "
    "Await it in an `async def` that has @autograms_function."
)
