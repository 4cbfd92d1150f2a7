"""One turn: wait for the conversation, work on a copy, and commit it whole or not at all.

Invariants

1. Only `backend.commit` changes a conversation. All else happens on the working copy.
2. However the turn ends, its ticket gives up the lease and the place in the queue.
3. `status` follows the table in `_context.turn_state`, so a doomed turn commits nothing more.
4. One `TimeLimit` covers all from the lease to the commit. `deadlines` says how it moves.
"""

import contextvars
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from typing import Any, ClassVar

from .._concurrency import TimeIsUp, TimeLimit
from .._context import (
    ActiveTurn,
    Frame,
    Output,
    Session,
    Turn,
    TurnStatus,
    as_memory,
    frame_var,
    read_data,
)
from .._conversation import Conversation, Receipt, ReplyWait, UndeliveredOutput
from .._errors import StaleTurnError
from .._limits import exceeded
from .._resume import Names, Run, Saved, TooBig
from .backends import Backend
from .deadlines import STORE_GRACE_SECONDS, store_too_slow
from .driver import Stopped, drive
from .queue import Ticket, held_ticket
from .result import AutogramResult
from .settings import Settings, TurnRequest

logger = logging.getLogger("autograms_ctx")

OnChunk = Callable[[str], None] | None


class Transaction(ABC):
    """The steps that every turn takes. A subclass says what runs in between. It is used once."""

    is_side_turn: ClassVar[bool] = False

    def __init__(self, settings: Settings, backend: Backend, request: TurnRequest) -> None:
        self.settings, self.backend, self.request = settings, backend, request
        self.status, self._time = TurnStatus(), TimeLimit()
        self._has_begun = False
        # The ids of the messages that this turn answers.
        self.message_ids: tuple[str, ...] = (request.message_id,) if request.message_id else ()

    @abstractmethod
    def start(self, session: Session, turn: ActiveTurn) -> tuple[Frame, Coroutine[Any, Any, Any]]:
        """Prepare the working copy. Return what is to run, and the frame that it starts in."""

    @abstractmethod
    def finish(self, turn: ActiveTurn, stopped: Stopped | None) -> None:
        """Bring the working copy into the state that is to be committed."""

    def unanswered(self, conversation: Conversation) -> ReplyWait | None:
        """The question to repeat, if the program has nothing to go on with."""
        return None

    def take_ticket(self) -> Ticket:
        return Ticket(self.backend, self.settings.limits)

    async def run(self, ticket: Ticket | None = None, on_chunk: OnChunk = None) -> AutogramResult:
        """`ticket` is the turn's place in the queue, if it has taken one already."""
        limits = self.settings.limits
        ticket = ticket or Ticket(self.backend, limits)
        async with ticket:
            try:
                self.status.go("start")
                seconds = limits.turn_seconds + STORE_GRACE_SECONDS
                return await self._time.enforce(self._take_turn(ticket, on_chunk), seconds)
            except TimeIsUp:
                raise self.status.failure or self._too_slow() from None
            except TooBig:
                raise exceeded(limits, "state_bytes", "There is too much to store") from None
            finally:
                self.status.go("end")

    def _too_slow(self) -> Exception:
        limits, is_committing = self.settings.limits, self.status.state == "COMMITTING"
        if self._has_begun and not is_committing:
            return exceeded(limits, "turn_seconds", "The turn ran too long")
        return store_too_slow(limits, may_have_written=is_committing)

    async def _take_turn(self, ticket: Ticket, on_chunk: OnChunk) -> AutogramResult:
        conversation = await self.backend.begin()
        if earlier := self._earlier_answer(conversation):
            if on_chunk and earlier.reply:
                on_chunk(earlier.reply)
            return earlier
        session, turn = self._open(conversation, on_chunk)
        self._has_begun, self._time.deadline = True, turn.started + turn.limits.turn_seconds
        try:
            frame, turn.run.coroutine = self.start(session, turn)
            turn.run.context.run(frame_var.set, frame)
            turn.run.context.run(held_ticket.set, ticket)
            stopped = await drive(turn, self._commit_checkpoint)
            self.finish(turn, stopped)
            self.status.go("commit")
            result = self._answer(turn, stopped)
            self._time.deadline += STORE_GRACE_SECONDS
            await self.backend.commit(conversation.copy(), last=True)
            return result
        finally:
            turn.end()

    def _earlier_answer(self, conversation: Conversation) -> AutogramResult | None:
        """What to answer if nothing is to run. A message for another turn is an error."""
        message_id, expected = self.request.message_id, self.request.expect_turn
        if message_id and (receipt := conversation.log.receipt(message_id)):
            messages = conversation.log.bot_texts_at(receipt.said)
            return self._result(conversation, messages, receipt.data, finished=receipt.finished)
        is_retry = message_id in conversation.undelivered.message_ids
        if expected not in (None, conversation.moves) and not is_retry:
            raise StaleTurnError(
                f"This message was meant for turn {expected}, and the conversation is at "
                f"turn {conversation.moves}. Drop it, or show the user the current question."
            )
        if wait := self.unanswered(conversation):
            messages = [wait.question] if wait.question else []
            return self._result(conversation, messages, wait.data, finished=False)
        return None

    def _open(self, conversation: Conversation, on_chunk: OnChunk) -> tuple[Session, ActiveTurn]:
        root, limits, deps = self.settings.root, self.settings.limits, self.request.deps
        aside = self.is_side_turn
        turn = ActiveTurn(
            conversation=conversation,
            conversation_id=self.backend.conversation_id,
            identity=self.backend.identity,
            deps=deps,
            limits=limits,
            status=self.status,
            output=Output(conversation.log, aside=aside, limits=limits, on_chunk=on_chunk),
            run=Run(contextvars.copy_context()),
            is_side_turn=self.is_side_turn,
            root=root.resumable,
        )
        turn.public, memory = Turn(turn), as_memory(conversation)
        anchors = {"@turn": turn.public, "@memory": memory, **root.anchors}
        if deps is not None:
            anchors["@deps"] = deps
        turn.names = Names(anchors, root.module)
        model = self.settings.model
        return Session(memory=memory, conversation=conversation, model=model, turn=turn), turn

    async def _commit_checkpoint(self, turn: ActiveTurn, stopped: Stopped) -> None:
        self.status.go("checkpoint")
        undelivered = UndeliveredOutput(self.message_ids, turn.output.said())
        so_far = turn.conversation.at_checkpoint(stopped.saved, stopped.pause, undelivered)
        await self.backend.commit(so_far, last=False)

    def _answer(self, turn: ActiveTurn, stopped: Stopped | None) -> AutogramResult:
        """End the turn's output, add a receipt for each message id, and make the result."""
        turn.output.finish_all()
        conversation = turn.conversation
        wait, finished = stopped and conversation.reply_wait, conversation.pause is None
        data = wait.data if wait else None
        for id in self.message_ids:
            said = turn.output.said()
            conversation.log.add(Receipt(message_id=id, said=said, data=data, finished=finished))
        messages = turn.output.texts()
        return self._result(conversation, messages, data, finished=finished, run=turn.run)

    def _result(
        self,
        conversation: Conversation,
        messages: list[str],
        data: Saved | None,
        *,
        finished: bool,
        run: Run | None = None,
    ) -> AutogramResult:
        return AutogramResult(
            reply="\n\n".join(messages),
            messages=messages,
            data=read_data(data),
            func_return=run.result if run else None,
            finished=finished,
            replayed=run is None,
            memory=self.backend.memory_for_caller(conversation),
        )
