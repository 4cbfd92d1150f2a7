"""What happens at the await that a program is paused at, when a turn comes to it.

An *outcome* is a coroutine function that stands in for that await: what it returns or raises, the
await does. It may also pause again, which leaves the program where it was.

Invariants

1. At most one message handler is under way, since none sees a message while one is.
2. The wait that a handler has interrupted stays open. Its event or deadline unwinds the handler.
"""

import dataclasses
import inspect
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from .._arguments import describe
from .._compiler import Refusal
from .._context import ActiveTurn, Frame, InFrame, current_frame, read_data
from .._errors import PauseError, WaitTimeout
from .._history import BotMessage, UserMessage
from .._pausing import Held, Saved, Unwind
from .._state import CheckpointWait, EventWait, PausedHandler, ReplyWait, TimeWait, Wait
from .scopes import Handler, handler_of
from .speaking import say
from .stopping import PauseRequest

Outcome = Callable[[], Coroutine[Any, Any, Any]]

_IN_CLEANUP = Refusal(
    "the handler's cleanup has kept it going, although the wait that it interrupted is over",
    "Let its `finally` end without `return`, `break` or `continue`.",
)


async def on_message(wait: Wait, text: str, *, crossed: bool) -> Any:
    """The outcome of a user's message. Any handlers see it first.

    One that has `crossed` the question of `wait` is not to answer it.
    """
    frame = current_frame()
    if isinstance(wait, ReplyWait):
        text = frame.session.conversation.log.user_text_since(wait.since) or text
    if _handlers(frame) and not _interruption(frame):
        if wait.move is None:
            wait = dataclasses.replace(wait, move=frame.session.conversation.moves)
        stored = PausedHandler(
            depth=frame.depth,
            owner=frame.depth + 1,
            text=text,
            serial=_turn().messages_before,
            wait=wait,
            crossed=crossed,
        )
        return await Interruption(stored).run()
    return await _let_through(wait, text, crossed=crossed, is_move=False)


async def on_nothing(wait: Wait) -> None:
    """The outcome of an empty message, which has only come for an undelivered text."""
    await _stay(wait, is_move=False)


class Abandoned(Unwind):
    """Unwinds the tool calls that a failed turn was in, up to the loop that made the first."""


async def on_checkpoint(wait: CheckpointWait) -> None:
    """The outcome of a checkpoint, after which a turn has failed."""
    _turn().call_salts.update(wait.salts)
    _end(wait)


async def on_event(wait: EventWait, data: Saved | None) -> Any:
    """The outcome of the event that `wait` is for."""
    _end(wait)
    return read_data(data)


async def on_deadline(wait: Wait) -> None:
    """The outcome of the deadline of `wait`."""
    _end(wait)
    if isinstance(wait, TimeWait):
        return
    error = WaitTimeout(
        f"The event {wait.name!r} did not come in time."
        if isinstance(wait, EventWait)
        else "The user did not answer in time."
    )
    if interruption := _interruption(current_frame()):
        interruption.own_timeout = error
    raise error


class Overtaken(Unwind):
    """Unwinds a paused handler, as the wait that it interrupted is over."""


async def on_overtaken(wait: Wait) -> None:
    """The outcome of a handler's own wait, when the one that it interrupted ends first."""
    _turn().conversation.note_ended(wait)
    raise Overtaken


@dataclass(slots=True, eq=False)
class Interruption:
    """The built-in frame that shows a message to each handler, and then to the wait."""

    stored: PausedHandler
    outcome: Outcome | None = None  # That of the interrupted wait, if this turn ends it.
    own_timeout: WaitTimeout | None = None  # The program must not take it for that wait's.

    @property
    def salt(self) -> str:
        """Another for each message, though the program makes no move between them."""
        return f"message {self.stored.serial}"

    @property
    def is_abandoned(self) -> bool:
        return False

    def paused(self) -> PausedHandler:
        if self.outcome:
            raise PauseError("Cannot pause: {}. {}".format(*_IN_CLEANUP))
        return self.stored

    def held(self) -> Held:
        return ()

    async def run(self, resumed: Outcome | None = None) -> Any:
        """`resumed` goes on with the handler that had paused."""
        frame = current_frame()
        try:
            with InFrame(frame._replace(builtins=(*frame.builtins, self))):
                is_handled = await self._ask_handlers(frame, resumed)
        except Overtaken:
            is_handled = True
        except Exception as error:
            if not (is_handled := error is self.own_timeout):
                _leave(self.stored.wait)
                raise
        wait, is_move = self.stored.wait, resumed is not None
        if self.outcome:
            return await self.outcome()
        if is_handled and not (isinstance(wait, CheckpointWait) or _is_abandoned()):
            await _stay(wait, is_move=is_move)
        crossed = self.stored.crossed
        if resumed and not (is_handled or crossed) and isinstance(wait, ReplyWait | CheckpointWait):
            self._echo(frame)
        return await _let_through(wait, self.stored.text, crossed=crossed, is_move=is_move)

    def _echo(self, frame: Frame) -> None:
        """The handler has had a conversation of its own, which is not what the program is given."""
        log, wait, track = frame.session.conversation.log, self.stored.wait, frame.tracks[-1]
        sent = next(x for x in log.since(self.stored.serial) if isinstance(x, UserMessage))
        if isinstance(wait, ReplyWait):
            log.add(BotMessage(track, wait.question, is_echo=True))
        log.add(dataclasses.replace(sent, track=track, text=self.stored.text, is_echo=True))

    async def _ask_handlers(self, frame: Frame, resumed: Outcome | None) -> bool:
        if resumed:
            verdict = await resumed()
            if self.outcome or _is_handled(verdict):
                return True
        for handler, depth in _handlers(frame):
            if depth < self.stored.owner:
                self.stored = dataclasses.replace(self.stored, owner=depth)
                verdict = handler(self.stored.text)
                if _is_handled(await verdict if inspect.isawaitable(verdict) else verdict):
                    return True
        return False


def _interruption(frame: Frame) -> Interruption | None:
    return next((x for x in frame.builtins if isinstance(x, Interruption)), None)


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


async def _let_through(wait: Wait, text: str, *, crossed: bool, is_move: bool) -> str | None:
    if isinstance(wait, CheckpointWait):
        await on_checkpoint(wait)
        return None
    if not _is_abandoned() and (crossed or not isinstance(wait, ReplyWait)):
        await say("" if isinstance(wait, ReplyWait) else wait.meanwhile)
        await _stay(wait, is_move=is_move)
    _end(wait)
    return text


async def _stay(wait: Wait, *, is_move: bool) -> None:
    """Go back to `wait`, and so never return. No message so far is part of its answer."""
    if isinstance(wait, ReplyWait):
        conversation = _turn().conversation
        log = conversation.log
        is_being_sent = conversation.shows_last_move(conversation.outbox.sending)
        was_undelivered = _turn().output.texts()[-1:] == [wait.question]
        if is_being_sent or was_undelivered:
            log.add(BotMessage(current_frame().tracks[-1], wait.question, is_echo=True))
        else:
            await say(wait.question)
        wait = dataclasses.replace(wait, since=len(log))
    await PauseRequest(wait, is_move)


def _is_abandoned() -> bool:
    """Whether the await is in a tool call that another message has put an end to."""
    own = takewhile(lambda x: not isinstance(x, Interruption), reversed(current_frame().builtins))
    return any(builtin.is_abandoned for builtin in own)


def _end(wait: Wait) -> None:
    """The await is to have its outcome."""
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


def _turn() -> ActiveTurn:
    turn = current_frame().session.turn
    assert turn is not None
    return turn


# These may be on a stopped stack, and hold nothing but what their `Interruption` does.
WAKING_COROUTINES = (
    on_message,
    on_nothing,
    _let_through,
    _stay,
    Interruption.run,
    Interruption._ask_handlers,
)
