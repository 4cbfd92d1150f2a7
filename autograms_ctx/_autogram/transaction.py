"""One turn: wait for the conversation, work on a copy, and commit it whole or not at all.

`Transaction` has the steps that every turn takes. What runs in between is in `moves`.
"""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from .._base.arguments import check_text, check_whole
from .._base.errors import StaleTurnError, TurnError
from .._context.frames import Frame, Session
from .._context.memory import MemoryObject, read_data, wrap
from .._context.turn import ActiveTurn
from .._core.conversation import Conversation, Pause
from .._core.limits import Limits, exceeded
from .._core.log import NO_SCOPE, RECEIPT, entries_at
from .._core.model import Model
from .._core.store import check_id
from .._resume.saved import Saved
from .._resume.values.encoding import TooBig
from .._resume.values.names import Names
from .driver import Stopped, drive, prepare
from .homes import Home
from .queue import Ticket
from .root import Root

logger = logging.getLogger("autograms_ctx")

OnChunk = Callable[[str], None] | None


@dataclass(slots=True)
class AutogramResult:
    """What one turn gave.

    `reply` is `messages`, all that the program said, joined by blank lines. `data` came with the
    question that it paused at. `func_return` is what the root, or the `func` of `apply`, returned.
    `finished` says that the program is not paused. `replayed` says that nothing ran, and that this
    is an earlier answer; `func_return` is not stored, and is then None.
    """

    reply: str
    messages: list[str]
    data: Any
    func_return: Any
    finished: bool
    replayed: bool
    memory: MemoryObject


@dataclass(frozen=True, slots=True)
class Setup:
    """What all turns of one Autogram have in common."""

    root: Root
    model: Model | None
    limits: Limits
    restarts: bool
    system_prompt: str
    user_globals: Saved


class Transaction:
    """Its arguments are checked when it is made."""

    __slots__ = (
        *("setup", "home", "text", "answered", "turn", "session"),
        *("_deps", "_expect_turn", "_cancelled", "_committing"),
    )

    def __init__(
        self,
        setup: Setup,
        home: Home,
        text: str | None,
        deps: object,
        message_id: str | None,
        expect_turn: int | None,
    ) -> None:
        self.setup, self.home, self._deps = setup, home, deps
        self.text = text = "" if text is None else check_text(text, "A user message")
        if len(text) > setup.limits.message_chars:
            what = f"The message has {len(text):,} characters"
            raise exceeded(setup.limits, "message_chars", what)
        self.answered: tuple[str, ...] = ()  # The ids of the messages that this turn answers.
        if message_id is not None:
            self.answered = (check_id(message_id, "message_id"),)
        if expect_turn is not None:
            check_whole(expect_turn, "expect_turn", 0)
        self._expect_turn = expect_turn
        self._cancelled = self._committing = False

    def unanswered(self, conversation: Conversation) -> Pause | None:
        """The question to repeat, if the program has nothing to go on with."""
        return None

    def start(self) -> tuple[Frame, Any]:
        """The coroutine to run, and the frame that it starts in."""
        raise NotImplementedError

    async def checkpoint(self, pause: Pause, saved: Saved) -> None:
        """Commit the turn so far."""
        raise NotImplementedError

    def finish(self, stopped: Stopped | None) -> None:
        """Bring the working copy into the state that is to be committed."""
        raise NotImplementedError

    def cancel(self) -> bool:
        """Make sure that nothing more is committed. False if it is too late for that."""
        self._cancelled = not self._committing
        return self._cancelled

    async def run(self, ticket: Ticket | None = None, on_chunk: OnChunk = None) -> AutogramResult:
        """`ticket` is the turn's place in the queue, if it has taken one already."""
        ticket = ticket or Ticket(self.home.key, self.setup.limits)
        turn = None
        try:
            if ticket.signal:
                await ticket.signal.wait()
            if self._cancelled:
                raise _cancelled()
            conversation = await self.home.begin()
            if result := self._replay(conversation):
                if on_chunk and result.reply:
                    on_chunk(result.reply)
                return result
            turn = self._open(conversation, on_chunk)
            turn.run = prepare(*self.start(), ticket)
            result = self._close(await drive(turn, self.checkpoint))
            await self.commit(conversation.copy(), last=True)
            return result
        except TooBig:
            raise exceeded(self.setup.limits, "state_bytes", "There is too much to store") from None
        finally:
            try:
                if turn:
                    turn.dispose()
                await self.home.leave()
            finally:
                ticket.end()

    def commit(self, conversation: Conversation, *, last: bool) -> Awaitable[None]:
        if self._cancelled:
            raise _cancelled()
        self._committing = last
        return self.home.commit(conversation, last=last)

    def _replay(self, conversation: Conversation) -> AutogramResult | None:
        """An earlier answer, if nothing is to run."""
        if self.answered and (receipt := conversation.log.receipt(self.answered[0])):
            said, data, finished = receipt.note
            messages = [entry.text for entry in entries_at(said, receipt)]
            return self._result(conversation, messages, data, finished=finished, replayed=True)
        if self.answered and self.answered[0] in conversation.owed.message_ids:
            self.text = ""  # It was recorded by a checkpoint, in a turn that then failed.
        elif self._expect_turn is not None and self._expect_turn != conversation.turn:
            raise StaleTurnError(
                f"This message was meant for turn {self._expect_turn}, and the conversation is at "
                f"turn {conversation.turn}. Drop it, or show the user the current question."
            )
        if not self.text and (pause := self.unanswered(conversation)):
            messages = [pause.question] if pause.question else []
            return self._result(conversation, messages, pause.data, finished=False, replayed=True)
        return None

    def _open(self, conversation: Conversation, on_chunk: OnChunk) -> ActiveTurn:
        setup, home, deps = self.setup, self.home, self._deps
        turn = ActiveTurn(conversation, home.id, home.identity, deps, setup.limits, on_chunk)
        self.turn, self.session = turn, Session(wrap(conversation), conversation, setup.model, turn)
        anchors = {"@turn": turn.public, "@memory": self.session.memory, **setup.root.anchors}
        if deps is not None:
            anchors["@deps"] = deps
        turn.names = Names(anchors, setup.root.home)
        return turn

    def _close(self, stopped: Stopped | None) -> AutogramResult:
        """End the turn, which leaves its conversation ready to be committed."""
        turn, conversation = self.turn, self.turn.conversation
        self.finish(stopped)
        messages, data = turn.close(), stopped[0].data if stopped else ""
        finished = conversation.pause is None
        for message_id in self.answered:
            note = tuple(entry.index for entry in turn.said()), data, finished
            conversation.log.add(RECEIPT, NO_SCOPE, message_id, note)
        return self._result(conversation, messages, data, finished=finished, replayed=False)

    def _result(
        self,
        conversation: Conversation,
        messages: list[str],
        data: str,
        *,
        finished: bool,
        replayed: bool,
    ) -> AutogramResult:
        text, memory = "\n\n".join(messages), self.home.memory or wrap(conversation.copy())
        value = None if replayed else self.turn.run.result
        return AutogramResult(text, messages, read_data(data), value, finished, replayed, memory)


def _cancelled() -> TurnError:
    return TurnError("The turn was cancelled.")
