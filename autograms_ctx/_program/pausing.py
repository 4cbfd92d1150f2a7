"""How a program asks to be paused, and what can be refused before it says anything.

Each function that waits calls `prepare_pause()`, and then awaits a `PauseRequest`, which travels up
to `driver.drive`.
"""

import inspect
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Any

from .._arguments import check_text
from .._code import is_library
from .._compiler import OTHER_TASK, Refusal
from .._context import ActiveTurn, Draft, current_frame, may_pause
from .._pausing import Saved, Suspension, refuse
from .._state import CheckpointWait, ReplyWait, Wait
from .scopes import WRAPPER_CODE, Escape


@dataclass
class PauseRequest(Suspension):
    """Asks the driver to store the stack, as paused for `wait`."""

    wait: Wait
    is_move: bool = True  # False around a tool call, and to go back to the wait that it was at.
    is_optional: bool = False  # For a checkpoint: where a pause is refused, go on without it.
    is_trial: bool = False  # For an optional checkpoint: only find out whether it is possible.
    advice: str = ""  # Is added to any refusal.
    is_committed: bool = False  # The driver's answer to a checkpoint.


_NO_TURN = Refusal("no Autogram is running this program", "Run it with Autogram(root).reply(...).")
_SIDE_TURN = Refusal(
    "a function given to apply() cannot pause", "Use say(), or ask from the program."
)
_NO_INDEX = Refusal(
    "the wait has a deadline, and the store has no index by which to find it when it is due",
    "Use one of the library's stores, or give yours the methods of stores.DueIndex.",
)
_OUR_FOLDERS = Path(__file__).parent, Path(__file__).parent.with_name("_forms")


def prepare_pause(
    label: str | None = None, *, has_deadline: bool = False, advice: str = ""
) -> ActiveTurn:
    """Refuse what can be refused already, and return the turn that is to pause."""
    turn = current_frame().session.turn
    if label is not None:
        check_text(label, "label")
    if turn is None:  # The error skips the program's `except` clauses, which might loop for ever.
        wrappers = [frame for frame in _callers() if frame.f_code is WRAPPER_CODE]
        error = _refused(_NO_TURN, advice)
        raise Escape(error, wrappers[-1]) if wrappers else error
    if turn.is_side_turn:
        raise turn.fail(_refused(_SIDE_TURN, advice))
    if not turn.run.is_current():
        raise turn.fail(_refused(OTHER_TASK, advice))
    if has_deadline and not turn.keeps_deadlines:
        raise turn.fail(_refused(_NO_INDEX, advice))
    turn.check()
    return turn


@may_pause
async def could_pause() -> bool:
    """Whether the stack could be stored as it is now. Nothing is committed."""
    turn = current_frame().session.turn
    if turn is None or not turn.can_pause_here():
        return False
    await (request := PauseRequest(CheckpointWait(), is_optional=True, is_trial=True))
    return request.is_committed


def for_answer(
    turn: ActiveTurn, question: str, data: Saved | None, seconds: float | None, draft: Draft | None
) -> PauseRequest:
    """The request to wait for the answer to `question`, which has just been said.

    `draft` is its message, or None if a model has written it.
    """
    wait = ReplyWait(
        question=question,
        since=len(turn.conversation.log),
        data=data,
        deadline=deadline_in(turn, seconds),
        choices=draft.choices if draft else (),
        token=draft.token if draft else "",
        is_by_model=draft is None,
    )
    return PauseRequest(wait)


def deadline_in(turn: ActiveTurn, seconds: float | None) -> float | None:
    return None if seconds is None else turn.clock() + seconds


def _callers() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame:
        yield frame
        frame = frame.f_back


def _refused(refusal: Refusal, advice: str) -> Exception:
    """The error names the line that asked; or if `reply()` is a task, where that is awaited."""
    frame = next(f for f in _callers() if Path(f.f_code.co_filename).parent not in _OUR_FOLDERS)
    turn = current_frame().session.turn
    is_coroutine = frame.f_code.co_flags & inspect.CO_COROUTINE
    if turn and (not is_coroutine or is_library(frame.f_code.co_filename)):
        waiting: Any = turn.run.coroutine
        decorated = False
        while inspect.iscoroutine(waiting):
            if decorated:
                frame = waiting.cr_frame or frame
            decorated, waiting = waiting.cr_code is WRAPPER_CODE, waiting.cr_await
    return refuse(frame.f_code, frame.f_lineno, Refusal(refusal.cause, refusal.remedy + advice))
