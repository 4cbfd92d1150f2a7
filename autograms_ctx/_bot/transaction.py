"""One turn: wait for the conversation, work on a copy, and commit it whole or not at all.

Invariants

1. Only `backend.commit` changes a conversation. All else happens on the working copy.
2. However the turn ends, its ticket gives up the lease and the place in the queue.
3. `status` follows the table in `_context.turn_state`, so a doomed program commits nothing more.
4. One `TimeLimit` covers all from the lease to the commit. `deadlines` says how it moves.
5. After a failure, one more commit keeps what `failures` lists, if the store will take it.
"""

import contextvars
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from contextlib import nullcontext, suppress
from typing import Any, ClassVar, cast

import anyio
import anyio.lowlevel

from .._concurrency import TimeIsUp, TimeLimit
from .._context import (
    ActiveTurn,
    Frame,
    Output,
    Session,
    StreamEvent,
    TurnStatus,
    as_memory,
    frame_var,
    read_data,
)
from .._errors import (
    LimitError,
    ResumeError,
    ReusedIdError,
    StaleTurnError,
    TooBig,
    WaitTimeout,
    logger,
)
from .._history import Entry, Receipt
from .._limits import exceeded
from .._llm import NO_USAGE
from .._observing import TurnStep, Watch
from .._pausing import Run, Saved
from .._program import Turn, check_now, follow_deploy
from .._state import Conversation, Failure, PausedLoop, TurnKind, Unanswered, UndeliveredOutput
from .._values import Names
from .backends import Backend, too_large
from .cleanups import watch_cleanups
from .deps import deps_from
from .driver import Stopped, drive
from .failures import Fallback
from .leases import STORE_GRACE_SECONDS, store_too_slow
from .observed import ObservedBackend
from .queue import Ticket, held_ticket
from .result import AutogramResult, replay
from .settings import Settings, TurnRequest

OnChunk = Callable[[StreamEvent], None] | None

_MOST_DEADLINES = 100  # Fired before one turn. A program may wait for past times without end.
_FAILURE_SECONDS = 2  # How long a caller, even a cancelled one, waits for a failure to be stored.


class NothingDue(Exception):
    """The conversation has no deadline that has passed. Another turn may have come first."""


def _is_cancellation(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup) and not isinstance(error, Exception):
        return anyio.current_effective_deadline() == -math.inf
    return not isinstance(error, Exception)


class Transaction(ABC):
    """The steps that every turn takes. A subclass says what runs in between. It is used once."""

    kind: ClassVar[TurnKind]
    # Only a turn that has observers sets this.
    _watch: Watch | None = None
    _active: ActiveTurn | None = None  # Once the program runs.
    fallback: Fallback  # Once the turn `_has_begun`.
    has_ticket = False  # Whether it runs under the ticket of the turn that it comes before.
    is_polled = False  # Whether `run_due` or `run_timers` has begun it.
    has_given_up = False  # Its failure has ended the program, and the store has that.

    def __init__(self, settings: Settings, backend: Backend, request: TurnRequest) -> None:
        self.settings, self.backend, self.request = settings, backend, request
        self.status, self._time = TurnStatus(), TimeLimit()
        self._has_begun = False
        self.id: Unanswered | None = None
        self.ids: tuple[Unanswered, ...] = ()  # Those of all that this turn answers.

    @property
    def is_side_turn(self) -> bool:
        return self.kind == "side"

    def identify(self, content: Callable[[], str], prefix: str = "") -> None:
        """`content()` is a digest of what has come with the request's id, if it has one."""
        if self.request.message_id:
            self.id = Unanswered(prefix + self.request.message_id, self.kind, content()[:16])
            self.ids = (self.id,)

    @abstractmethod
    def start(self, session: Session, turn: ActiveTurn) -> tuple[Frame, Coroutine[Any, Any, Any]]:
        """Prepare the working copy. Return what is to run, and the frame that it starts in."""

    @abstractmethod
    def finish(self, turn: ActiveTurn, stopped: Stopped | None) -> None:
        """Bring the working copy into the state that is to be committed."""

    async def without_running(self, conversation: Conversation) -> AutogramResult | None:
        """The answer, if there is nothing to run for this turn."""
        return None

    def comes_after(self, conversation: Conversation, backend: Backend) -> "Transaction | None":
        """A turn that must be taken before this one."""
        return None

    def incoming(self, conversation: Conversation) -> list[Entry]:
        """What the turn is sure to add to the log."""
        return []

    def seen_turn(self, conversation: Conversation) -> int:
        """The last move that the sender knew of. A later attempt has the same sender."""
        return conversation.moves

    def earlier_attempt(self, conversation: Conversation) -> Unanswered | None:
        """This turn's id, if an attempt that failed has left it in the conversation."""
        return self.id and conversation.undelivered.find(self.id.message_id, self.kind)

    def is_retry(self, conversation: Conversation) -> bool:
        """Whether an earlier attempt at this turn got as far as a checkpoint."""
        return bool((earlier := self.earlier_attempt(conversation)) and earlier.is_taken)

    def step(self) -> TurnStep:
        """What observers are told of the turn as it begins."""
        name, request = Watch.name_of(self.settings.root.function), self.request
        return TurnStep(name=name, kind=self.kind, text=request.text, message_id=request.message_id)

    def take_ticket(self) -> Ticket:
        return Ticket(self.backend, self.settings.limits)

    async def run(self, ticket: Ticket | None = None, on_chunk: OnChunk = None) -> AutogramResult:
        """`ticket` is the turn's place in the queue, if it has taken one already."""
        if self.settings.observers and not self._watch:
            return await self._run_observed(ticket, on_chunk)
        ticket = ticket or self.take_ticket()
        async with nullcontext() if self.has_ticket else ticket:
            try:
                return await self._run_in_time(ticket, on_chunk)
            except (Exception, BaseExceptionGroup, anyio.get_cancelled_exc_class()) as error:
                if self._has_begun:
                    await self._keep_failure(error)
                raise

    async def _run_in_time(self, ticket: Ticket, on_chunk: OnChunk) -> AutogramResult:
        try:
            self.status.go("start")
            # A turn may never wait. Messages that were sent together must still arrive together.
            await anyio.lowlevel.checkpoint()
            seconds, fired = self.settings.limits.turn_seconds + STORE_GRACE_SECONDS, 0
            while True:
                turn = self._take_turn(ticket, on_chunk, may_defer=fired < _MOST_DEADLINES)
                if isinstance(first := await self._time.enforce(turn, seconds), AutogramResult):
                    return first
                first.has_ticket, fired = True, fired + 1
                try:
                    with suppress(NothingDue):
                        await first.run(ticket)
                except (Exception, BaseExceptionGroup) as error:
                    # What has ended the program is no failure of this turn.
                    if not (first.has_given_up or isinstance(error, WaitTimeout)):
                        raise
                    id = self.backend.conversation_id
                    logger.exception("The timer of conversation %r failed.", id)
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
                step.usage = self._active.usage if self._active else step.usage

    def _too_slow(self) -> Exception:
        limits, is_committing = self.settings.limits, self.status.state == "COMMITTING"
        if self._has_begun and not is_committing:
            return exceeded(limits, "turn_seconds", "The turn ran too long")
        return store_too_slow(limits, may_have_written=is_committing)

    async def _take_turn(
        self, ticket: Ticket, on_chunk: OnChunk, *, may_defer: bool
    ) -> "AutogramResult | Transaction":
        """The result; or a turn that has to come first."""
        conversation = await self.backend.begin()
        if not (earlier := self._earlier_answer(conversation)):
            if may_defer and (first := self.comes_after(conversation, ticket.backend)):
                return first
            self._check_turn(conversation)
            earlier = await self.without_running(conversation)
        if earlier:
            if on_chunk and earlier.reply:
                on_chunk(earlier.reply)
            return earlier
        seen = self.seen_turn(conversation)
        self.fallback = Fallback(conversation=conversation.copy(), id=self.id, seen_turn=seen)
        self._has_begun = True
        if not self.backend.has_room(self.incoming(conversation)):
            raise too_large(self.settings.limits)
        give, id = self.settings.deps, self.backend.conversation_id
        # They are given up before the commit, so that a turn whose deps fail to close has failed.
        deps = deps_from(give, id) if give and self.request.deps is None else nullcontext()
        async with deps as held:
            session, turn = self.open(conversation, on_chunk, held)
            result = await self._run_program(session, turn, ticket)
        self.status.go("commit")
        self._time.deadline += STORE_GRACE_SECONDS
        await self.backend.commit(conversation.copy(), last=True)
        result.memory = self.backend.memory_for_caller(conversation)
        return result

    async def _run_program(
        self, session: Session, turn: ActiveTurn, ticket: Ticket
    ) -> AutogramResult:
        self._time.deadline = turn.started + turn.limits.turn_seconds
        try:
            frame, turn.run.coroutine = self.start(session, turn)
            self._active = turn
            turn.run.context.run(frame_var.set, frame)
            turn.run.context.run(held_ticket.set, ticket)
            stopped = await drive(turn, self._commit_checkpoint)
            self.finish(turn, stopped)
            self.status.is_over = True
            return self._answer(turn, stopped)
        finally:
            turn.end()

    def _earlier_answer(self, conversation: Conversation) -> AutogramResult | None:
        """The answer that the id was given before."""
        if self.id is None:
            return None
        receipt = conversation.log.receipt(self.id.message_id, self.kind)
        known = receipt or self.earlier_attempt(conversation)
        if known and known.content not in ("", self.id.content):
            raise ReusedIdError(
                f"The message_id {self.request.message_id!r} has already come with other content, "
                "so nothing was recorded. Give each message or event an id of its own, and repeat "
                "an id only with the same content."
            )
        if receipt is None:
            return None
        memory = self.backend.memory_for_caller(conversation)
        return replay(receipt, conversation.log, memory, self.request.message_id)

    def _check_turn(self, conversation: Conversation) -> None:
        expected = self.request.expect_turn
        if expected not in (None, conversation.moves) and not self.is_retry(conversation):
            raise StaleTurnError(
                f"This message was meant for turn {expected}, and the conversation is at "
                f"turn {conversation.moves}. Drop it, or show the user the current question."
            )

    def open(
        self, conversation: Conversation, on_chunk: OnChunk, held: object = None
    ) -> tuple[Session, ActiveTurn]:
        """`held` are the bot's own deps for the conversation, if the request has none."""
        root, limits = self.settings.root, self.settings.limits
        deps = held if self.request.deps is None else self.request.deps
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
        turn.public, memory = Turn(turn), as_memory(conversation)
        anchors = {"@turn": turn.public, "@memory": memory, **root.anchors}
        if deps is not None:
            anchors["@deps"] = deps
        turn.names = Names(anchors, root.module)
        turn.names.deps_are_per_call, turn.watch = held is None, self._watch
        turn.stale_prompts = follow_deploy(conversation, self.settings.bot_prompt, turn.names)
        session = Session(
            memory=memory,
            conversation=conversation,
            model=self.settings.model,
            turn=turn,
            within=turn,
            history=self.settings.history,
        )
        return session, turn

    def _has_room(self, turn: ActiveTurn) -> bool:
        """For what the turn has added to the log since its last commit."""
        return self.backend.has_room(
            turn.conversation.log.since(len(self.fallback.conversation.log))
        )

    async def _commit_checkpoint(self, turn: ActiveTurn, stopped: Stopped) -> None:
        if not self._has_room(turn):
            raise too_large(turn.limits)
        if stopped.is_move:
            turn.check()
            turn.conversation.count_move()
            turn.begin_move(x.salt for x in stopped.pause.builtins if isinstance(x, PausedLoop))
        undelivered = UndeliveredOutput(self.ids, turn.output.said())
        so_far = turn.conversation.at_checkpoint(stopped.saved, stopped.pause, undelivered)
        # From here on it is kept, even if the turn is late or cancelled: a tool may have finished.
        self.fallback.move_to(so_far.copy(), is_move=stopped.is_move)
        watch_cleanups(turn, stopped.awaits)
        turn.after_commit()
        turn.check()
        self.status.go("checkpoint")
        await self.backend.commit(so_far, last=False)
        self.fallback.is_unconfirmed = False

    async def _keep_failure(self, error: BaseException) -> None:
        turn, fallback = self._active, self.fallback
        if turn is None and isinstance(error, ResumeError):
            return  # Code that does not fit a conversation leaves it just as it is.
        is_cancelled = self.status.was_cancelled or _is_cancellation(error)
        with anyio.move_on_after(_FAILURE_SECONDS, shield=True), suppress(Exception):
            now, is_paid = check_now(self.settings.clock()), bool(turn and turn.usage != NO_USAGE)
            failure = Failure(time=now, kind=self.kind, error=type(error).__name__)
            is_refused = isinstance(error, LimitError) and error.limit == "conversation_bytes"
            fallback.is_full = is_refused or bool(turn and not self._has_room(turn))
            if not is_cancelled:
                seconds = self.settings.limits.retry_seconds
                fallback.count_attempt(failure, seconds, is_polled=self.is_polled)
            # A store that has just failed is not asked again for little. Nor is a cancelled caller
            # kept waiting for nothing.
            is_worth_it = self.status.state != "ENDED" and (is_paid or not is_cancelled)
            if fallback.keep(turn, failure, error) or is_worth_it or is_refused:
                await self.backend.commit_failure(fallback.conversation)
                self.has_given_up = fallback.has_given_up

    def _answer(self, turn: ActiveTurn, stopped: Stopped | None) -> AutogramResult:
        """End the turn's output, add a receipt for each message id, and make the result."""
        turn.output.finish_all()
        conversation, data = turn.conversation, stopped.pause.wait.data if stopped else None
        crossed = turn.crossed
        self.add_receipts(conversation, turn.output.said(), data, crossed=crossed)
        result = self.result(conversation, turn.output.texts(), data)
        result.func_return, result.replayed = turn.run.result, False
        result.usage, result.crossed = turn.usage, crossed
        return result

    def add_receipts(
        self,
        conversation: Conversation,
        said: tuple[int, ...],
        data: Saved | None,
        *,
        crossed: bool,
    ) -> None:
        for id in self.ids:
            receipt = Receipt(
                message_id=id.message_id,
                kind=id.kind,
                content=id.content,
                said=said,
                data=data,
                finished=conversation.pause is None,
                turn=conversation.moves,
                crossed=crossed,
            )
            conversation.log.add(receipt)

    def result(
        self, conversation: Conversation, messages: list[str], data: Saved | None
    ) -> AutogramResult:
        """As for a turn in which nothing has run."""
        return AutogramResult(
            reply="\n\n".join(messages),
            messages=messages,
            data=read_data(data),
            func_return=None,
            finished=conversation.pause is None,
            replayed=True,
            memory=self.backend.memory_for_caller(conversation),
            message_id=self.request.message_id,
            turn=conversation.moves,
        )
