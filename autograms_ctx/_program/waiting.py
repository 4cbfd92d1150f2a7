"""Waiting for the user, an event or a time, and committing part of a turn.

None of these coroutines goes on after its wait. The outcome is given to a new run of its caller.
"""

from collections.abc import AsyncIterable
from datetime import datetime
from typing import Any

from .._arguments import Duration, check_duration, check_id, check_text
from .._context import ActiveTurn, current_frame, read_data, write_data
from .._limits import exceeded
from .._llm import MaxTurns, Model
from .._pausing import Saved
from .._state import CheckpointWait, EventWait, TimeWait
from .._tools import Tools
from .model_call import ModelCall
from .speaking import say, speak
from .stopping import PauseRequest, check_now, check_when, deadline_in, for_answer, prepare_pause
from .tool_loop import ToolLoop, must_commit

_NEVER_RESUMED = "the outcome is given to a new run of the caller, never to this one"


async def reply(
    text: str | AsyncIterable[str],
    data: Any = None,
    *,
    label: str | None = None,
    timeout: Duration | None = None,
) -> str:
    """Say `text`, end the turn, and return the user's answer when it comes, in any process.

    Args:
        text: The question, or an async iterable of its pieces.
        data: Goes to the caller with the question, for buttons and the like.
        label: A literal name by which a paused conversation finds this call after an edit.
        timeout: Seconds or a timedelta. If no answer has come by then, raise `WaitTimeout`.
    """
    turn, stored, seconds = _prepare(data, label, timeout)
    await for_answer(turn, await say(text), stored, seconds)
    raise AssertionError(_NEVER_RESUMED)


async def reply_instruction(
    instruction: str,
    data: Any = None,
    *,
    label: str | None = None,
    timeout: Duration | None = None,
    tools: Tools | None = None,
    max_turns: MaxTurns = -1,
    model: Model | None = None,
    temperature: float | None = None,
    max_tokens: int | None = None,
) -> str:
    """Like `reply`, but the model writes the question, following `instruction`.

    It may call `tools` first. The other arguments are those of `reply` and `say_instruction`.
    """
    turn, stored, seconds = _prepare(data, label, timeout)
    call = ModelCall(
        instruction,
        max_turns=max_turns,
        model=model,
        temperature=temperature,
        max_tokens=max_tokens,
    )
    if tools is not None or must_commit():
        await ToolLoop.begin("reply_instruction", call, tools, stored, seconds).run()
    else:
        await for_answer(turn, await speak(call), stored, seconds)
    raise AssertionError(_NEVER_RESUMED)


async def wait_for_event(
    name: str,
    *,
    timeout: Duration | None = None,
    meanwhile: str = "",
    data: Any = None,
    label: str | None = None,
) -> Any:
    """End the turn, and return the data of the event `name` when `bot.send_event` brings it.

    A user's message until then is recorded, and answered with `meanwhile`. If an event of that name
    is kept, the oldest is returned at once. `timeout`, `data` and `label` are as for `reply`.
    """
    name = check_id(name, "The name of an event")
    turn, stored, seconds = _prepare(data, label, timeout)
    meanwhile = _checked_meanwhile(turn, meanwhile)
    if kept := turn.conversation.take_event(name):
        turn.conversation.count_move()  # As if it had waited, so that the keys are the same too.
        turn.begin_move(builtin.salt for builtin in current_frame().builtins)
        return read_data(kept.data)
    deadline = deadline_in(turn, seconds)
    await PauseRequest(EventWait(name=name, meanwhile=meanwhile, data=stored, deadline=deadline))
    raise AssertionError(_NEVER_RESUMED)


async def wait_until(
    when: datetime | Duration, *, meanwhile: str = "", label: str | None = None
) -> None:
    """End the turn, and go on at the time `when`.

    `when` is a datetime that has a time zone, or seconds or a timedelta from now. A datetime that
    is past still ends the turn, and is due at once.

    A user's message until then is recorded, and answered with `meanwhile`.
    """
    turn = prepare_pause(label, has_deadline=True)
    deadline = check_when(when, check_now(turn.clock()))
    await PauseRequest(TimeWait(meanwhile=_checked_meanwhile(turn, meanwhile), deadline=deadline))
    raise AssertionError(_NEVER_RESUMED)


async def checkpoint(*, label: str | None = None) -> None:
    """Commit the turn so far. If it fails later, the next message goes on from here.

    Message handlers see that message first, unless it is a repeat. It can stand where `reply` can.
    """
    prepare_pause(label)
    await PauseRequest(CheckpointWait())


def _prepare(
    data: object, label: str | None, timeout: Duration | None
) -> tuple[ActiveTurn, Saved | None, float | None]:
    """Check all before anything is said. Returns `data` as it is stored, and the seconds."""
    turn = prepare_pause(label, has_deadline=timeout is not None)
    seconds = None if timeout is None else check_duration(timeout, "timeout")
    return turn, write_data(data, turn.limits, "state_bytes", "The question's data"), seconds


def _checked_meanwhile(turn: ActiveTurn, meanwhile: str) -> str:
    if len(text := check_text(meanwhile, "meanwhile")) > turn.limits.message_chars:
        raise exceeded(turn.limits, "message_chars", "The text of meanwhile is too long")
    return text
