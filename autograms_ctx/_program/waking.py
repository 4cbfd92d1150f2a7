"""What happens at the await that a program is paused at, when a turn comes to it.

The old coroutine that awaited `reply(...)` is gone. In its place the resumed program awaits an
*outcome*: what that returns or raises, the await does. An outcome may also pause again, which
leaves the program where it was. A message goes to any handlers before it reaches the wait.

Invariants

1. At most one message handler is under way, since no handler sees a message while one is.
2. The wait that a handler has interrupted stays open. Its event or deadline unwinds the handler.
"""

import inspect
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

from typing_extensions import override

from .._arguments import describe
from .._context import (
    ActiveTurn,
    BuiltinFrame,
    Draft,
    Frame,
    InFrame,
    Outcome,
    Restoring,
    current_frame,
    may_pause,
)
from .._errors import PauseError, WaitTimeout
from .._history import BotMessage, UserMessage
from .._pausing import Saved, Unwind, read_data
from .._state import CheckpointWait, Pause, PausedHandler, ReplyWait, Wait
from .pausing import PauseRequest
from .prompts import extract_last_attachments
from .scopes import Handler, handler_of
from .speaking import say, say_in


@dataclass(frozen=True, slots=True)
class Waking:
    """How a paused program is to go on: which of its waits the turn is for, and with what."""

    pause: Pause
    wait: Wait
    outcome: Outcome

    @classmethod
    def by_message(cls, pause: Pause, text: str, *, crossed: bool) -> Self:
        """A message that has `crossed` the question was sent before it, and must not answer it."""
        return cls(pause, pause.wait, partial(_on_message, pause.wait, text, crossed=crossed))

    @classmethod
    def by_event(cls, pause: Pause, wait: Wait, data: Saved | None) -> Self:
        return cls(pause, wait, partial(_on_event, wait, data))

    @classmethod
    def by_deadline(cls, pause: Pause, wait: Wait) -> Self:
        return cls(pause, wait, partial(_on_deadline, wait))

    @classmethod
    def by_retry(cls, pause: Pause) -> Self:
        """Go on from the checkpoint after which a turn has failed."""
        assert isinstance(pause.wait, CheckpointWait)
        return cls(pause, pause.wait, partial(_on_retry, pause.wait))

    @classmethod
    def to_wait_again(cls, pause: Pause) -> Self:
        """For an empty message that has only come to fetch an undelivered text."""
        return cls(pause, pause.wait, partial(_wait_again, pause.wait, is_move=False))

    @property
    def inner_outcome(self) -> Outcome:
        """What the innermost await gets."""
        return partial(_on_overtaken, self.pause.wait) if self.outer_outcome else self.outcome

    @property
    def outer_outcome(self) -> Outcome | None:
        """The outcome, if it is for a wait that a paused handler has interrupted."""
        return None if self.wait is self.pause.wait else self.outcome


class Abandoned(Unwind):
    """Unwinds the tool calls that a failed turn was in, up to the loop that made the first."""


class _Overtaken(Unwind):
    """Unwinds a paused handler, because the wait that it interrupted is over."""


@may_pause
async def _on_message(wait: Wait, text: str, *, crossed: bool) -> Any:
    frame = current_frame()
    conversation = frame.session.conversation
    if isinstance(wait, ReplyWait):
        text = conversation.log.user_text_since(wait.since) or text
    if not _handlers(frame) or _handler_loop(frame):
        return await _give_to_wait(wait, text, crossed=crossed, is_move=False)
    state = PausedHandler(
        depth=frame.depth,
        owner=frame.depth + 1,
        text=text,
        serial=_turn().messages_before,
        wait=replace(wait, move=conversation.moves) if wait.move is None else wait,
        crossed=crossed,
    )
    return await HandlerLoop(state).run()


@may_pause
async def _give_to_wait(wait: Wait, text: str, *, crossed: bool, is_move: bool) -> object:
    """No handler has dealt with the message. It ends the wait, or gets the wait's reminder."""
    if isinstance(wait, CheckpointWait):
        await _on_retry(wait)
        return None
    answer = None
    if isinstance(wait, ReplyWait) and not crossed:
        answer = wait.answer(text, tuple(extract_last_attachments()))
    if answer is None and not _is_abandoned():
        if not isinstance(wait, ReplyWait):
            await say(wait.reminder)
        await _wait_again(wait, is_move=is_move)
    _end(wait)
    return answer


@may_pause
async def _wait_again(wait: Wait, *, is_move: bool) -> None:
    """Pause at `wait` again, and so never return. No message so far is part of its answer."""
    if isinstance(wait, ReplyWait):
        conversation, track = _turn().conversation, current_frame().tracks[-1]
        latest = _turn().output.last_message(), conversation.unsent_question
        if any(x and (x.text, x.token) == (wait.question, wait.token) for x in latest):
            # It is on its way to the user, so only models need to see it again.
            conversation.log.add(BotMessage(track, wait.question, is_echo=True))
        else:
            await say_in(Draft(track, (), wait.choices, wait.token), wait.question)
        wait = replace(wait, since=len(conversation.log))
    await PauseRequest(wait, is_move)


async def _on_event(wait: Wait, data: Saved | None) -> Any:
    _end(wait)
    return read_data(data)


async def _on_deadline(wait: Wait) -> None:
    _end(wait)
    if wait.timeout_message is not None:
        error = WaitTimeout(wait.timeout_message)
        if loop := _handler_loop(current_frame()):
            loop.own_timeout = error
        raise error


async def _on_retry(wait: CheckpointWait) -> None:
    _turn().used_suffixes.update(wait.key_suffixes)
    _end(wait)


async def _on_overtaken(handlers_wait: Wait) -> None:
    _turn().conversation.note_ended(handlers_wait)
    raise _Overtaken


def _end(wait: Wait) -> None:
    """The paused await is about to return or raise."""
    _leave(wait)
    if _is_abandoned():
        raise Abandoned
    _turn().has_ended_wait = True


def _leave(wait: Wait) -> None:
    """The program goes on, with the key that it would have had if no handler had run."""
    turn = _turn()
    turn.conversation.note_ended(wait)
    if wait.move is not None:
        turn.key_move = wait.move


def _is_abandoned() -> bool:
    """Whether the await is in a tool call that another message has put an end to."""
    verdicts = (builtin.is_abandoned for builtin in reversed(current_frame().builtins))
    return next((verdict for verdict in verdicts if verdict is not None), False)


def _turn() -> ActiveTurn:
    turn = current_frame().session.turn
    assert turn is not None
    return turn


class HandlerLoop(BuiltinFrame, state=PausedHandler):
    """Shows a message to each handler, the innermost first, and then to the interrupted wait."""

    def __init__(self, state: PausedHandler, outer_outcome: Outcome | None = None) -> None:
        self._state = state
        self._outer_outcome = outer_outcome  # If this turn ends the interrupted wait.
        # The time-out of the handler's own wait. The program must not take it for that of its wait.
        self.own_timeout: WaitTimeout | None = None

    @classmethod
    @override
    def restore(cls, state: PausedHandler, given: Restoring) -> Self:
        return cls(state, given.outer_outcome)

    @override
    def paused(self) -> PausedHandler:
        if self._outer_outcome:
            raise PauseError(
                "Cannot pause: the handler's cleanup has kept it going, although the wait that it "
                "interrupted is over. Let its `finally` end without `return`, `break` or "
                "`continue`."
            )
        return self._state

    @property
    @override
    def is_abandoned(self) -> bool:
        return False  # A handler runs to its end, even if the tool call around it is abandoned.

    @override
    async def run(self, resumed: Outcome | None = None) -> Any:
        frame, state = current_frame(), self._state
        try:
            # Each message has keys of its own, though the program makes no move between them.
            with InFrame(frame.inside(self, f"message {state.serial}")):
                is_handled = await self._ask_handlers(frame, resumed)
        except _Overtaken:
            is_handled = True
        except Exception as error:
            if not (is_handled := error is self.own_timeout):
                _leave(state.wait)
                raise
        if self._outer_outcome:
            return await self._outer_outcome()
        wait, has_paused = state.wait, resumed is not None
        if is_handled and not (isinstance(wait, CheckpointWait) or _is_abandoned()):
            await _wait_again(wait, is_move=has_paused)
        is_answer = not (is_handled or state.crossed)
        if has_paused and is_answer and isinstance(wait, ReplyWait | CheckpointWait):
            self._echo(frame)
        return await _give_to_wait(wait, state.text, crossed=state.crossed, is_move=has_paused)

    async def _ask_handlers(self, frame: Frame, resumed: Outcome | None) -> bool:
        """Returns whether one of them has dealt with the message."""
        if resumed:
            verdict = await resumed()
            if self._outer_outcome or _is_handled(verdict):
                return True
        for handler, depth in _handlers(frame):
            if depth < self._state.owner:
                self._state = replace(self._state, owner=depth)
                verdict = handler(self._state.text)
                if _is_handled(await verdict if inspect.isawaitable(verdict) else verdict):
                    return True
        return False

    def _echo(self, frame: Frame) -> None:
        """Repeat the question and its answer for models, after the handler's own conversation."""
        log, state, track = frame.session.conversation.log, self._state, frame.tracks[-1]
        sent = next(x for x in log.since(state.serial) if isinstance(x, UserMessage))
        if isinstance(state.wait, ReplyWait):
            log.add(BotMessage(track, state.wait.question, is_echo=True))
        log.add(replace(sent, track=track, text=state.text, is_echo=True, parts=()))


def _handler_loop(frame: Frame) -> HandlerLoop | None:
    """The one that the running code is inside, if it is part of a handler."""
    return next((x for x in frame.builtins if isinstance(x, HandlerLoop)), None)


def _handlers(innermost: Frame) -> list[tuple[Handler, int]]:
    """Today's handlers, the innermost first, each once and with the depth of its function."""
    found: list[tuple[Handler, int]] = []
    frame: Frame | None = innermost
    while frame and frame.function:
        handler = handler_of(frame.function)
        if handler and all(handler != other for other, _ in found):
            found.append((handler, frame.depth))
        frame = frame.caller
    return found


def _is_handled(verdict: object) -> bool:
    if verdict and verdict is not True:
        error = TypeError(
            f"An on_message handler returned {describe(verdict)}. Return True if it has dealt with "
            "the message, or False to let it through. To answer, `await say(...)` first."
        )
        raise _turn().fail(error)
    return verdict is True
