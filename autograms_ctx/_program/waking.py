"""What happens at the await that a program is paused at, when a turn comes to it.

The old coroutine that awaited `reply(...)` is gone. In its place the resumed program awaits an
*outcome*: what that returns or raises, the await does. An outcome may also pause again, which
leaves the program where it was. A message goes to any handlers before it reaches the wait.

Invariants

1. While a handler is under way, a message goes only to the handlers further out than its own
   function, and to those of the functions that it has called.
2. The wait that a handler has interrupted stays open. Its event or deadline unwinds the handler.
"""

import inspect
import re
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, NoReturn, Self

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
from .._errors import Cancelled, PauseError, WaitTimeout
from .._history import BotMessage, UserMessage
from .._pausing import Saved, Unwind, read_data
from .._state import CheckpointWait, Pause, PausedHandler, ReplyWait, Wait
from .pausing import PauseRequest
from .scopes import Handler, handler_of
from .speaking import say, say_in

_END_OF_SENTENCE = re.compile(r"(?<=[.!?])\s+(?![a-z\d])|(?<=[。！？])(?=.)|\n")  # noqa: RUF001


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
        return cls(pause, pause.wait, partial(wait_again, pause.wait, is_move=False))

    @property
    def inner_outcome(self) -> Outcome:
        """What the innermost await gets."""
        is_own = self.wait is self.pause.wait
        return self.outcome if is_own else partial(_on_overtaken, self.pause.wait)


class Heard(NamedTuple):
    """What a message gives to a built-in frame that `takes_messages`."""

    text: str
    crossed: bool
    wait: ReplyWait
    is_move: bool  # Whether it would be a move to wait again, since a handler has asked meanwhile.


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
    if not _handlers(frame):
        return await _give_to_wait(wait, text, crossed=crossed, is_move=False)
    state = PausedHandler(
        depth=frame.depth,
        owner=frame.depth + 1,
        text=text,
        serial=_turn().messages_before,
        wait=replace(wait, move=conversation.own_moves) if wait.move is None else wait,
        crossed=crossed,
    )
    return await HandlerLoop(state).run()


@may_pause
async def _give_to_wait(wait: Wait, text: str, *, crossed: bool, is_move: bool) -> object:
    """No handler has dealt with the message. It ends the wait, or gets the wait's reminder."""
    if isinstance(wait, CheckpointWait):
        _turn().unheard = text
        await _on_retry(wait)
        return None
    is_for_builtin = any(builtin.takes_messages for builtin in current_frame().builtins[-1:])
    if isinstance(wait, ReplyWait) and is_for_builtin and not _is_abandoned():
        _leave(wait)
        return Heard(text, crossed, wait, is_move)
    if (crossed or not isinstance(wait, ReplyWait)) and not _is_abandoned():
        if not isinstance(wait, ReplyWait):
            await say(wait.reminder)
        await wait_again(wait, is_move=is_move)
    _end(wait)
    return text


@may_pause
async def wait_again(wait: Wait, *, is_move: bool, is_handled: bool = False) -> NoReturn:
    """Pause at `wait` again. No message so far is part of its answer.

    After a message that `is_handled`, a model's text is not said again, but for a closing question.
    """
    if isinstance(wait, ReplyWait):
        conversation, track = _turn().conversation, current_frame().tracks[-1]
        latest = _turn().output.last_message(), conversation.unsent_question
        text = _closing_question(wait.question) if is_handled and wait.is_by_model else None
        if text == "" or any(
            x and (x.text, x.token) == (wait.question, wait.token) for x in latest
        ):
            # The user has it or soon will, so only models need to see it again.
            conversation.log.add(BotMessage(track, wait.question, is_echo=True))
        else:
            await say_in(Draft(track, (), wait.choices, wait.token), text or wait.question)
        wait = replace(wait, since=len(conversation.log))
    await PauseRequest(wait, is_move)
    raise AssertionError("The outcome is given to a new run of the caller, never to this one.")


def _closing_question(text: str) -> str:
    """The last sentence of `text`, if that is a question."""
    last = _END_OF_SENTENCE.split(text.strip())[-1].strip()
    return last if re.search(r"[?？؟]\W*$", last[-50:]) else ""  # noqa: RUF001


async def _on_event(wait: Wait, data: Saved | None) -> Any:
    _end(wait)
    return read_data(data)


async def _on_deadline(wait: Wait) -> None:
    _end(wait)
    if wait.timeout_message is not None:
        error = WaitTimeout(wait.timeout_message)
        for loop in _handler_loops(current_frame())[-1:]:
            loop.own_timeout = error
        raise error


async def _on_retry(wait: CheckpointWait) -> None:
    _turn().used_suffixes.update(wait.key_suffixes)
    _turn().opening = ""  # A form may have read the message before the checkpoint.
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

    @property
    @override
    def interrupted(self) -> Wait:
        return self._state.wait

    @property
    def depths(self) -> range:
        """Those of the functions whose handlers have had its message. The first is under way."""
        return range(self._state.owner, self._state.depth + 1)

    @override
    async def run(self, resumed: Outcome | None = None) -> Any:
        frame, state = current_frame(), self._state
        try:
            # Each message has keys of its own, though the program makes no move between them.
            with InFrame(frame.inside(self, f"message {state.serial}")):
                is_handled = await self._ask_handlers(frame, resumed)
        except _Overtaken:
            if not (is_handled := self._outer_outcome is not None):  # It is for a wait further out.
                _turn().conversation.note_ended(state.wait)
                raise
        except Exception as error:
            is_cancelled = isinstance(error, Cancelled) and error._is_from_form
            if not (is_handled := is_cancelled or error is self.own_timeout):
                _leave(state.wait)
                raise
            if is_cancelled:
                await say(str(error))
        if self._outer_outcome:
            return await self._outer_outcome()
        wait, has_paused = state.wait, resumed is not None
        if is_handled and not (isinstance(wait, CheckpointWait) or _is_abandoned()):
            await wait_again(wait, is_move=has_paused, is_handled=True)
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


def _handler_loops(frame: Frame) -> list[HandlerLoop]:
    """Those that the running code is inside, the outermost first."""
    return [x for x in frame.builtins if isinstance(x, HandlerLoop)]


def _handlers(innermost: Frame) -> list[tuple[Handler, int]]:
    """Today's active handlers, the innermost first, each once and with its function's depth."""
    found: list[tuple[Handler, int]] = []
    frame: Frame | None = innermost
    while frame and frame.function:
        if handler := handler_of(frame.function):
            found.append((handler, frame.depth))
        frame = frame.caller
    loops = _handler_loops(innermost)
    seen = [handler for handler, depth in found if any(depth in loop.depths for loop in loops)]
    active = []
    for handler, depth in found:
        if handler not in seen:
            seen.append(handler)
            active.append((handler, depth))
    return active


def _is_handled(verdict: object) -> bool:
    if verdict and verdict is not True:
        error = TypeError(
            f"An on_message handler returned {describe(verdict)}. Return True if it has dealt with "
            "the message, or False to let it through. To answer, `await say(...)` first."
        )
        raise _turn().fail(error)
    return verdict is True
