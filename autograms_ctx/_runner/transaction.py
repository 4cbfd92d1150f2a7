"""One turn: wait for the conversation, work on a copy, and commit it whole or not at all.

Invariants

1. Only `backend.commit` changes a conversation. All else happens on the working copy.
2. However the turn ends, its ticket gives up the lease and the place in the queue.
3. `status` follows the table in `_context.turn_state`, so a doomed turn commits nothing more.
4. One `TimeLimit` covers all from the lease to the commit. `deadlines` says how it moves.
"""

import contextvars
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from typing import Any, ClassVar, cast

from .._concurrency import TimeIsUp, TimeLimit
from .._context import (
    ActiveTurn,
    Frame,
    Output,
    Session,
    StreamEvent,
    Turn,
    TurnStatus,
    as_memory,
    frame_var,
    read_data,
)
from .._conversation import Conversation, PausedLoop, Receipt, UndeliveredOutput
from .._errors import StaleTurnError
from .._limits import exceeded
from .._observing import TurnStep, Watch
from .._resume import Names, Run, Saved, TooBig
from .backends import Backend
from .deadlines import STORE_GRACE_SECONDS, store_too_slow
from .driver import Stopped, drive
from .observed import ObservedBackend
from .queue import Ticket, held_ticket
from .result import AutogramResult, replay
from .settings import Settings, TurnRequest

OnChunk = Callable[[StreamEvent], None] | None


class NothingDue(Exception):
    """The conversation has no deadline that has passed. Another turn may have come first."""


class Transaction(ABC):
    """The steps that every turn takes. A subclass says what runs in between. It is used once."""

    is_side_turn: ClassVar[bool] = False
    # Only a turn that has observers sets these.
    _watch: Watch | None = None
    _watched: ActiveTurn | None = None

    def __init__(
        self, settings: Settings, backend: Backend, request: TurnRequest, receipt_prefix: str = ""
    ) -> None:
        self.settings, self.backend, self.request = settings, backend, request
        self.status, self._time = TurnStatus(), TimeLimit()
        self._has_begun = False
        self.receipt_id = request.message_id and receipt_prefix + request.message_id
        # The ids of the receipts for all that this turn answers.
        self.message_ids: tuple[str, ...] = (self.receipt_id,) if self.receipt_id else ()

    @abstractmethod
    def start(self, session: Session, turn: ActiveTurn) -> tuple[Frame, Coroutine[Any, Any, Any]]:
        """Prepare the working copy. Return what is to run, and the frame that it starts in."""

    @abstractmethod
    def finish(self, turn: ActiveTurn, stopped: Stopped | None) -> None:
        """Bring the working copy into the state that is to be committed."""

    async def without_running(self, conversation: Conversation) -> AutogramResult | None:
        """The answer, if there is nothing to run for this turn."""
        return None

    def is_retry(self, conversation: Conversation) -> bool:
        """Whether an earlier attempt at this turn got as far as a checkpoint."""
        return self.receipt_id in conversation.undelivered.message_ids

    def step(self) -> TurnStep:
        """What observers are told of the turn as it begins."""
        name, request = Watch.name_of(self.settings.root.function), self.request
        return TurnStep(name=name, kind="message", text=request.text, message_id=request.message_id)

    def take_ticket(self) -> Ticket:
        return Ticket(self.backend, self.settings.limits)

    async def run(self, ticket: Ticket | None = None, on_chunk: OnChunk = None) -> AutogramResult:
        """`ticket` is the turn's place in the queue, if it has taken one already."""
        if self.settings.observers and not self._watch:
            return await self._run_observed(ticket, on_chunk)
        ticket = ticket or self.take_ticket()
        async with ticket:
            try:
                self.status.go("start")
                seconds = self.settings.limits.turn_seconds + STORE_GRACE_SECONDS
                return await self._time.enforce(self._take_turn(ticket, on_chunk), seconds)
            except TimeIsUp:
                raise self.status.failure or self._too_slow() from None
            except TooBig:
                what = "There is too much to store"
                raise exceeded(self.settings.limits, "state_bytes", what) from None
            finally:
                self.status.go("end")

    async def _run_observed(self, ticket: Ticket | None, on_chunk: OnChunk) -> AutogramResult:
        backend, status = self.backend, self.status
        watch = self._watch = Watch(
            tuple(self.settings.observers), backend.conversation_id, lambda: status.failure
        )
        with (report := watch.report(self.step())) as step:
            try:
                ticket = ticket or self.take_ticket()
                self.backend = cast(Backend, ObservedBackend(backend, watch))
                result = await self.run(ticket, on_chunk)
                step.reply, step.replayed = result.reply, result.replayed
                step.paused = not (result.finished or self.is_side_turn)
                return result
            except NothingDue:
                report.end()
                raise
            finally:
                watch.close(report)
                step.message_id = self.request.message_id
                step.usage = self._watched.usage if self._watched else step.usage

    def _too_slow(self) -> Exception:
        limits, is_committing = self.settings.limits, self.status.state == "COMMITTING"
        if self._has_begun and not is_committing:
            return exceeded(limits, "turn_seconds", "The turn ran too long")
        return store_too_slow(limits, may_have_written=is_committing)

    async def _take_turn(self, ticket: Ticket, on_chunk: OnChunk) -> AutogramResult:
        conversation = await self.backend.begin()
        earlier = self._earlier_answer(conversation) or await self.without_running(conversation)
        if earlier:
            if on_chunk and earlier.reply:
                on_chunk(earlier.reply)
            return earlier
        session, turn = self.open(conversation, on_chunk)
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
        """The answer that the message was given before. One for another turn is an error."""
        message_id, expected = self.receipt_id, self.request.expect_turn
        if message_id and (receipt := conversation.log.receipt(message_id)):
            memory = self.backend.memory_for_caller(conversation)
            return replay(receipt, conversation.log, memory, self.request.message_id)
        if expected not in (None, conversation.moves) and not self.is_retry(conversation):
            raise StaleTurnError(
                f"This message was meant for turn {expected}, and the conversation is at "
                f"turn {conversation.moves}. Drop it, or show the user the current question."
            )
        return None

    def open(self, conversation: Conversation, on_chunk: OnChunk) -> tuple[Session, ActiveTurn]:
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
            base_prompt=self.settings.base_prompt,
            clock=self.settings.clock,
            keeps_deadlines=self.backend.keeps_deadlines,
            messages_before=conversation.log.user_messages_end,
        )
        if turn.base_prompt is not None:
            conversation.follow_base_prompt()
        elif conversation.prompt_texts:
            conversation.fill_in_base_prompt(self.settings.system_prompt)
        turn.public, memory = Turn(turn), as_memory(conversation)
        anchors = {"@turn": turn.public, "@memory": memory, **root.anchors}
        if deps is not None:
            anchors["@deps"] = deps
        turn.names = Names(anchors, root.module)
        if self._watch:
            turn.watch, self._watched = self._watch, turn
        session = Session(
            memory=memory,
            conversation=conversation,
            model=self.settings.model,
            turn=turn,
            within=turn,
            history=self.settings.history,
        )
        return session, turn

    async def _commit_checkpoint(self, turn: ActiveTurn, stopped: Stopped) -> None:
        self.status.go("checkpoint")
        undelivered = UndeliveredOutput(self.message_ids, turn.output.said())
        so_far = turn.conversation.at_checkpoint(stopped.saved, stopped.pause, undelivered)
        await self.backend.commit(so_far, last=False)
        turn.begin_move(x.salt for x in stopped.pause.builtins if isinstance(x, PausedLoop))

    def _answer(self, turn: ActiveTurn, stopped: Stopped | None) -> AutogramResult:
        """End the turn's output, add a receipt for each message id, and make the result."""
        turn.output.finish_all()
        conversation = turn.conversation
        data, finished = stopped.pause.wait.data if stopped else None, conversation.pause is None
        for id in self.message_ids:
            said = turn.output.said()
            conversation.log.add(Receipt(message_id=id, said=said, data=data, finished=finished))
        messages = turn.output.texts()
        result = self.result(conversation, messages, data, finished=finished, run=turn.run)
        result.usage = turn.usage
        return result

    def result(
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
            message_id=self.request.message_id,
        )
