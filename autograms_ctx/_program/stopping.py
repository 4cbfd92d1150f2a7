"""How a program asks to be paused, and what is refused before it says anything."""

import inspect
import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from types import FrameType
from typing import Any

from .._arguments import check_duration, check_text, describe
from .._code import is_library
from .._compiler import OTHER_TASK, Refusal
from .._context import ActiveTurn, current_frame
from .._pausing import Saved, Suspension, refuse
from .._state import ReplyWait, Wait
from .scopes import WRAPPER_CODE, Escape

# MERGED _program/times: The lengths and moments of time that users give, as seconds.

_DECADE = 3e8


def check_when(when: object, now: float) -> float:
    """The deadline that `wait_until(when)` means."""
    if isinstance(when, datetime):
        if when.utcoffset() is None:
            raise ValueError(
                f"{when} has no time zone, so workers could disagree on when that is. "
                "Give it one, as in datetime(..., tzinfo=UTC)."
            )
        return when.timestamp()
    seconds = check_duration(when, "when, unless it is a datetime,")
    if not isinstance(when, timedelta) and seconds > 3 * _DECADE and abs(seconds - now) < _DECADE:
        raise ValueError(
            f"wait_until() takes seconds from now, and {when} looks like a timestamp. "
            "Pass datetime.fromtimestamp(when, UTC)."
        )
    return now + seconds


def check_now(now: object) -> float:
    if isinstance(now, bool) or not isinstance(now, int | float) or not math.isfinite(now):
        raise TypeError(f"clock must return seconds, as time.time does, not {describe(now)}.")
    return float(now)


# MERGED _program/stopping: How a program asks to be paused, and what is refused before it says anything.


@dataclass
class PauseRequest(Suspension):
    """Asks the runner to store the stack, as paused for `wait`."""

    wait: Wait
    is_move: bool = True  # False around a tool call, or to go back to the wait that it stood at.
    is_optional: bool = False  # For a checkpoint: if it cannot stand, go on without it.
    advice: str = ""  # Is added to any refusal.
    is_committed: bool = False  # The runner's answer.


_NO_TURN = Refusal("no Autogram is running this program", "Run it with Autogram(root).reply(...).")
_SIDE_TURN = Refusal(
    "a function given to apply() cannot pause", "Use say(), or ask from the program."
)
_NO_INDEX = Refusal(
    "the wait has a deadline, and the store has no index by which to find it when it is due",
    "Use one of the library's stores, or give yours the methods of stores.DueIndex.",
)
_OUR_FOLDER = Path(__file__).parent


def prepare_pause(
    label: str | None = None, *, has_deadline: bool = False, advice: str = ""
) -> ActiveTurn:
    """Refuse what can be refused already, and return the turn that is to pause."""
    turn = current_frame().session.turn
    if label is not None:
        check_text(label, "label")
    if turn is None:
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


def for_answer(
    turn: ActiveTurn, question: str, data: Saved | None, seconds: float | None
) -> PauseRequest:
    since = len(turn.conversation.log)
    return PauseRequest(ReplyWait(question, data, since, deadline_in(turn, seconds)))


def deadline_in(turn: ActiveTurn, seconds: float | None) -> float | None:
    return None if seconds is None else check_now(turn.clock()) + seconds


def _callers() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame:
        yield frame
        frame = frame.f_back


def _refused(refusal: Refusal, advice: str) -> Exception:
    """Name the line that asked; or, if the call itself was made a task, where the program waits."""
    frame = next(f for f in _callers() if Path(f.f_code.co_filename).parent != _OUR_FOLDER)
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
