"""Asking the user and waiting for the answer, and committing part of a turn."""

import inspect
import sys
from collections.abc import AsyncIterable, Iterator
from dataclasses import dataclass
from types import FrameType
from typing import Any

from .._arguments import check_text
from .._context import current_frame
from .._conversation import CheckpointWait, ReplyWait, Wait
from .._limits import exceeded
from .._prompting import MaxTurns, Model
from .._resume import OTHER_TASK, Names, Refusal, Saved, Suspension, TooBig, refuse, save
from .._user_code import is_library
from .model_call import ModelCall
from .scopes import WRAPPER_CODE, Escape
from .speaking import say, speak

_NO_TURN = Refusal("no Autogram is running this program", "Run it with Autogram(root).reply(...).")
_SIDE_TURN = Refusal(
    "a function given to apply() cannot pause", "Use say(), or ask from the program."
)


@dataclass
class PauseRequest(Suspension):
    """Asks the runner to store the stack, as paused for `wait`."""

    wait: Wait


async def reply(
    text: str | AsyncIterable[str], data: Any = None, *, label: str | None = None
) -> str:
    """Say `text`, end the turn, and return the user's answer when it comes, in any process.

    `data` goes to the caller with the question, for buttons and the like. A literal `label` lets
    a paused conversation find this call again after it is reworded or moved.
    """
    stored = _prepare(data, label)
    await _for_answer(await say(text), stored)
    raise AssertionError("the answer is given to a new run of the caller, never to this one")


async def reply_instruction(
    instruction: str,
    data: Any = None,
    *,
    label: str | None = None,
    max_turns: MaxTurns = -1,
    model: Model | None = None,
    temperature: float | None = None,
    max_tokens: int | None = None,
) -> str:
    """Like `reply`, with a message that the model writes by `instruction`."""
    stored = _prepare(data, label)
    call = ModelCall(
        instruction,
        max_turns=max_turns,
        model=model,
        temperature=temperature,
        max_tokens=max_tokens,
    )
    await _for_answer(await speak(call), stored)
    raise AssertionError("the answer is given to a new run of the caller, never to this one")


async def checkpoint(*, label: str | None = None) -> None:
    """Commit the turn so far. If it fails later, the next message goes on from here.

    It can stand wherever `reply` can.
    """
    _prepare(None, label)
    await PauseRequest(CheckpointWait())


def _for_answer(question: str, data: Saved | None) -> PauseRequest:
    since = len(current_frame().session.conversation.log)
    return PauseRequest(ReplyWait(question, data, since))


def _prepare(data: object, label: str | None) -> Saved | None:
    """Refuse what can be refused before anything is said, and return `data` as it is stored."""
    turn = current_frame().session.turn
    if label is not None:
        check_text(label, "label")
    if turn is None:
        wrappers = [frame for frame in _callers() if frame.f_code is WRAPPER_CODE]
        error = _refusal(_NO_TURN)
        raise Escape(error, wrappers[-1]) if wrappers else error
    if turn.is_side_turn:
        raise turn.fail(_refusal(_SIDE_TURN))
    if not turn.run.is_current():
        raise turn.fail(_refusal(OTHER_TASK))
    turn.check()
    try:
        return None if data is None else save(data, "data", Names(), room=turn.limits.state_bytes)
    except TooBig:
        raise exceeded(turn.limits, "state_bytes", "The question's data is too big") from None


def _callers() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame:
        yield frame
        frame = frame.f_back


def _refusal(refusal: Refusal) -> Exception:
    """Name the line that asked; or, if the call itself was made a task, where the program waits."""
    frame = next(f for f in _callers() if f.f_code.co_filename != __file__)
    turn = current_frame().session.turn
    is_coroutine = frame.f_code.co_flags & inspect.CO_COROUTINE
    if turn and (not is_coroutine or is_library(frame.f_code.co_filename)):
        waiting: Any = turn.run.coroutine
        decorated = False
        while inspect.iscoroutine(waiting):
            if decorated:
                frame = waiting.cr_frame or frame
            decorated, waiting = waiting.cr_code is WRAPPER_CODE, waiting.cr_await
    return refuse(frame.f_code, frame.f_lineno, refusal)
