"""One turn: wait for the conversation, work on a copy, and commit it whole or not at all.

Read `Transaction` from top to bottom. `_take_turn` has the steps in order, and `_run_program` those
that take the program from one pause to the next.

Invariants

1. Only `backend.commit` changes a conversation. All else happens on the working copy.
2. However the turn ends, its ticket gives up the lease and the place in the queue.
3. `status` follows the table in `_context/turn.py`, so a doomed program commits nothing more.
4. One `TimeLimit` covers all from the lease to the commit. The turn has `turn_seconds` to read, and
   as long again to run and commit.
5. After a failure, one more commit keeps what `failures.py` lists, if the store will take it.
"""

import contextvars
import os
from collections.abc import Callable, Coroutine
from contextlib import nullcontext, suppress
from typing import Any

import anyio
import anyio.lowlevel

from .._check import with_advice
from .._concurrency import TimeIsUp, TimeLimit, is_cancelling
from .._context import (
    ActiveTurn,
    Frame,
    Output,
    Session,
    StreamEvent,
    TurnStatus,
    as_memory,
    current_frame,
    find_prompt_functions,
    frame_var,
)
from .._errors import (
    FailedMigration,
    LimitError,
    ResumeError,
    StaleTurnError,
    TooBig,
    WaitTimeout,
    logger,
)
from .._history import Entry, Message, MessageStart, Receipt, messages_at
from .._limits import exceeded
from .._llm import NO_USAGE
from .._observing import TurnObservers, TurnStep
from .._pausing import Run, save
from .._program import Snapshot, Turn, drive, follow_deploy, resume, start
from .._state import (
    GLOBALS,
    Conversation,
    Failure,
    Pause,
    Stack,
    Undo,
    UnfinishedTurns,
    write_undo_point,
)
from .._values import References
from .backends import Backend
from .causes import Cause, Deadline, Event, NothingDue, SideCall
from .failures import Rollback, watch_cleanups
from .incoming import Incoming
from .leases import STORE_GRACE_SECONDS, store_too_slow
from .queue import Ticket, held_ticket
from .results import AutogramResult, add_receipts, new_receipt, receipt_for, result_of, said_at
from .settings import Settings
from .stored import SIZE_LIMITS

_MOST_DEADLINES = 100  # Fired before one turn. A program may wait for past times without end.
_FAILURE_SECONDS = 2  # How long a caller, even a cancelled one, waits for a failure to be stored.


class Transaction:
    """One turn of one conversation. It is run once."""

    def __init__(self, settings: Settings, backend: Backend, cause: Cause) -> None:
        self._settings, self._backend, self._cause = settings, backend, cause
        self._limits, self._time = settings.limits, TimeLimit()
        self.status = status = TurnStatus()
        observers, id = tuple(settings.observers), backend.conversation_id
        self._observers = TurnObservers(
            observers, id, lambda: status.failure, lambda: status.is_cut_short
        )
        self.on_chunk: Callable[[StreamEvent], None] | None = None  # A stream sets it.
        self._is_pushed = False  # Its messages go into the outbox. Known once it has read.
        self._is_for_message = isinstance(cause, Incoming)  # Or for a deadline that one has found.
        # An event or a deadline would mean nothing to a program that starts afresh.
        self._may_restart = settings.restart_on_code_change and self._is_for_message
        self._rollback: Rollback | None = None  # Once it is clear that something is to run.
        self._active: ActiveTurn | None = None  # Once it runs.
        self._ids = cause.ids  # All that the turn answers: also those of failed turns before it.
        self._seen_turn = 0  # The last move that the user could know of, when the turn began.
        self._has_given_up = False  # Its failure has ended the program, and the store has that.

    def take_ticket(self) -> Ticket:
        return self._cause.take_ticket(self._backend, self._limits)

    async def run(
        self, ticket: Ticket | None = None, *, is_borrowed: bool = False
    ) -> AutogramResult:
        """Queue, take the turn, and tell observers of it.

        `ticket` is a place in the queue that was taken already. If it `is_borrowed`, it belongs to
        another turn, which has waited for it and will give it up.
        """
        with (span := self._observers.report(self._step())) as step:
            try:
                ticket = ticket or self.take_ticket()
                async with nullcontext() if is_borrowed else ticket:
                    try:
                        result = await self._run_in_time(ticket)
                    except (
                        Exception,
                        BaseExceptionGroup,
                        anyio.get_cancelled_exc_class(),
                    ) as error:
                        await self._keep_failure(error)
                        raise
                step.reply, step.replayed = result.reply, result.replayed
                step.paused = not (result.finished or isinstance(self._cause, SideCall))
                return result
            except NothingDue:
                span.end()  # That is no failure.
                raise
            finally:
                self._observers.close(span)
                step.message_id = self._cause.message_id
                step.usage = self._active.usage if self._active else step.usage

    async def _run_in_time(self, ticket: Ticket) -> AutogramResult:
        try:
            self.status.go("start")
            # A turn may never wait. Messages that were sent together must still arrive together.
            await anyio.lowlevel.checkpoint()
            seconds, fired = self._limits.turn_seconds + STORE_GRACE_SECONDS, 0
            while True:
                work = self._take_turn(ticket, may_defer=fired < _MOST_DEADLINES)
                if result := await self._time.enforce(work, seconds):
                    return result
                fired = fired + 1 if await self._fire_deadline(ticket) else _MOST_DEADLINES
        except TimeIsUp:
            raise self.status.failure or self._too_slow() from None
        except TooBig:
            raise exceeded(self._limits, "state_bytes", "There is too much to store") from None
        finally:
            self.status.go("end")

    async def _take_turn(self, ticket: Ticket, *, may_defer: bool) -> AutogramResult | None:
        """The steps of a turn. Returns None if an overdue deadline must have its turn first."""
        cause, backend = self._cause, self._backend

        # Take the lease, and read a working copy.
        conversation = await cause.start_from(stored := await backend.begin())
        if backend.conversation_id is not None:
            self._is_pushed = conversation.is_pushed = self._is_to_push(conversation)
        if conversation.log.bytes_apart:
            in_use = conversation.entries_in_use(self._limits.attachments_shown)
            await conversation.log.read_files(in_use)

        # See whether the turn is refused, or can be answered without running anything.
        if cause.id and (receipt := receipt_for(cause.id, conversation, cause.message_id)):
            said = await said_at(conversation.log, receipt.said)
            return self._streamed(self._result(conversation, receipt, said, replayed=True))
        if may_defer and self._is_after_deadline(conversation):
            return None
        self._check_expected_turn(conversation)
        if cause.kind != "message":
            conversation.end_undo(cause.kind)
        if shortcut := await cause.shortcut(conversation, backend):
            receipt = new_receipt(conversation, (), shortcut.data, crossed=False)
            if shortcut.has_changes:
                add_receipts(conversation, self._ids, receipt)
                await self._commit(conversation)
            is_old = not shortcut.has_changes
            return self._streamed(
                self._result(conversation, receipt, shortcut.said, replayed=is_old)
            )

        # Note what to go back to if the turn fails.
        if self._is_pushed and len(conversation.outbox.items) >= self._limits.outbox:
            what = "Too many messages wait for `send`, which is failing or has no worker in `serve`"
            raise exceeded(self._limits, "outbox", what)
        seen, self._seen_turn = cause.seen_turn(conversation, backend), conversation.seen_turn
        rollback = self._rollback = Rollback(
            conversation=conversation.copy(),
            before_rewind=None if stored is conversation else stored,
            ids=cause.ids,
            seen_turn=seen,
        )
        if error := self._lack_of_room_for(entries := cause.new_entries(conversation)):
            raise error
        await conversation.log.read_files(entries)
        self._add_undo_point(conversation, has_new_message=bool(entries))

        # Run. The deps are closed before the commit, so a turn whose deps fail to close fails.
        async with self._settings.deps_for(cause.deps, backend.conversation_id) as deps:
            session, turn = self.open(conversation, deps)
            self._time.deadline = turn.started + self._limits.turn_seconds
            turn.run.context.run(held_ticket.set, ticket)
            try:
                if isinstance(cause, SideCall):
                    snapshot = None
                    await self._run_beside_program(session, turn, cause)
                else:
                    snapshot = await self._run_program(session, turn, rollback)
                result = self._answer(turn, snapshot)
            finally:
                turn.end()

        # Commit.
        await self._commit(conversation)
        result.memory = backend.memory_for_caller(conversation)
        return result

    # Before anything runs.

    def _is_to_push(self, conversation: Conversation) -> bool:
        """A bot without `send` answers a message to its caller, who has the user at hand.

        All else that it says goes the way that the user was last reached.
        """
        return self._settings.sends or (conversation.is_pushed and not self._is_for_message)

    def _is_after_deadline(self, conversation: Conversation) -> bool:
        """Whether the program's deadline had passed when this message or event arrived."""
        deadline = conversation.pause.deadline if conversation.pause else None
        if deadline is None or self._cause.arrived is None or self._cause.is_retry(conversation):
            return False
        if self._cause.seen_at_first_attempt(conversation) == conversation.moves:
            return False  # Its first attempt came in time.
        return deadline <= self._as_of_arrival()

    def _as_of_arrival(self) -> float:
        """Only a deadline that had passed by this time comes before the message or event."""
        assert self._cause.arrived is not None
        return min(self._cause.arrived, self._settings.now())

    async def _fire_deadline(self, ticket: Ticket) -> bool:
        """Run the turn of the overdue deadline, in this turn's place in the queue.

        Returns False if the program no longer fits the code, and this turn is to restart it.
        """
        deps, is_served = self._cause.deps, not self._cause.has_caller
        cause = Deadline(self._as_of_arrival, deps, found_by="turn", is_served=is_served)
        timer = Transaction(self._settings, self._backend, cause)
        timer._is_for_message = self._is_for_message
        try:
            with suppress(NothingDue):
                await timer.run(ticket, is_borrowed=True)
        except (Exception, BaseExceptionGroup) as error:
            if self._may_restart and isinstance(error, ResumeError) and not timer._active:
                return False
            if not (timer._has_given_up or isinstance(error, WaitTimeout)):
                raise
            # The failure has ended the program, so this turn can start it afresh.
            logger.exception("The timer of conversation %r failed.", self._backend.conversation_id)
        return True

    def _check_expected_turn(self, conversation: Conversation) -> None:
        expected = self._cause.expect_turn
        if expected not in (None, conversation.moves) and not self._cause.is_retry(conversation):
            raise StaleTurnError(
                f"This message was meant for turn {expected}, and the conversation is at "
                f"turn {conversation.moves}. Drop it, or show the user the current question."
            )

    def _add_undo_point(self, conversation: Conversation, *, has_new_message: bool) -> None:
        if not (self._settings.undo and self._backend.conversation_id is not None):
            conversation.undo = Undo()
        elif has_new_message:
            point = write_undo_point(conversation)
            conversation.undo = conversation.undo.adding(point, self._settings.undo)
            if conversation.unfinished_timer:  # This turn is to finish a deadline's.
                conversation.end_undo("timer")

    # Running.

    def open(self, conversation: Conversation, deps: object) -> tuple[Session, ActiveTurn]:
        """Make what the program's calls will share, and bring its prompts up to today's code."""
        settings, backend, limits = self._settings, self._backend, self._limits
        is_side_turn = isinstance(self._cause, SideCall)
        output = Output(
            conversation.log,
            aside=is_side_turn,
            limits=limits,
            clock=settings.now,
            on_chunk=self.on_chunk,
        )
        turn = ActiveTurn(
            conversation=conversation,
            conversation_id=backend.conversation_id,
            identity=backend.identity,
            deps=deps,
            limits=limits,
            clock=settings.now,
            status=self.status,
            output=output,
            observers=self._observers,
            run=Run(contextvars.copy_context()),
            root=settings.root.resumable,
            base_prompt=None if isinstance(settings.prompt, str) else settings.prompt,
            is_side_turn=is_side_turn,
            is_pushed=self._is_pushed,
            keeps_deadlines=backend.keeps_deadlines,
            messages_before=conversation.log.user_messages_end,
        )
        turn.public, memory = Turn(turn), as_memory(conversation)
        # The objects that stored data may refer to, though no module holds them.
        anchors = {"@turn": turn.public, "@memory": memory, **settings.root.anchors}
        if deps is not None:
            anchors["@deps"] = deps
        turn.references = References(anchors, settings.root.module)
        turn.references.shared.deps_are_per_call = deps is None or self._cause.deps is not None
        turn.stale_prompts = follow_deploy(conversation, settings.prompt, turn.references)
        session = Session(
            memory=memory,
            conversation=conversation,
            model=settings.model,
            turn=turn,
            within=turn,
            history=settings.history,
        )
        return session, turn

    async def _run_program(
        self, session: Session, turn: ActiveTurn, rollback: Rollback
    ) -> Snapshot | None:
        """Take the program to its next pause, or to its end, and put that into the working copy."""
        settings, cause, conversation = self._settings, self._cause, turn.conversation
        pause, stack, restarted = restore(turn, may_restart=self._may_restart)
        if restarted:
            logger.warning("%s", restarted)
        if pause is None:
            settings.fill_in_defaults(conversation, turn.references)

        waking = cause.wake(turn, pause, stack, rollback)
        ids, said = conversation.unfinished
        self._ids = tuple({x.key: x._replace(is_taken=True) for x in (*ids, *cause.ids)}.values())
        turn.output.deliver_again(said)
        watch_cleanups(turn, [(call.function, call.point) for call in stack.calls])

        program = resume(stack, waking) if waking else start(settings.root.function)
        snapshot = await self._drive(turn, program, Frame(session, conversation.start_prompt, (0,)))
        if snapshot:
            conversation.advance(snapshot.saved, snapshot.pause, snapshot.is_move)
        else:
            _end_program(turn)
        cause.after_run(turn, self._ids)
        return snapshot

    async def _run_beside_program(
        self, session: Session, turn: ActiveTurn, cause: SideCall
    ) -> None:
        """Run a function with the paused program's prompt and history. It cannot pause."""
        conversation, pause = turn.conversation, turn.conversation.pause
        turn.side_id = cause.message_id or os.urandom(16).hex()
        conversation.decode_globals(turn.references)
        self._settings.fill_in_defaults(conversation, turn.references)
        frame = Frame(session, pause.scopes[-1].prompt if pause else None, conversation.tracks)
        await self._drive(turn, start(cause.function), frame)
        conversation.set_saved(conversation.current_saved(turn.budget(pause)))

    async def _drive(
        self, turn: ActiveTurn, coroutine: Coroutine[Any, Any, Any], frame: Frame
    ) -> Snapshot | None:
        self._active, turn.run.coroutine = turn, coroutine
        turn.run.context.run(frame_var.set, frame)
        return await drive(turn, self._commit_checkpoint)

    # The result.

    def _answer(self, turn: ActiveTurn, snapshot: Snapshot | None) -> AutogramResult:
        """End the turn's output, add a receipt for each message id, and make the result."""
        self.status.is_over = True
        turn.output.finish_all()
        conversation, data = turn.conversation, snapshot.pause.wait.data if snapshot else None
        receipt = new_receipt(conversation, turn.output.said(), data, crossed=turn.crossed)
        add_receipts(conversation, self._ids, receipt)
        self._push(turn)
        said = messages_at(conversation.log, receipt.said)
        result = self._result(conversation, receipt, said, replayed=False)
        result.func_return, result.usage = turn.run.result, turn.usage
        return result

    def _push(self, turn: ActiveTurn) -> None:
        """Put all that the turn has said so far into the outbox, for its next commit."""
        if self._is_pushed:
            may_show_move = not turn.is_side_turn and self._seen_turn < turn.conversation.moves
            now = self._settings.now()
            turn.conversation.push(turn.output.said(), now, may_show_move=may_show_move)

    def _result(
        self, conversation: Conversation, receipt: Receipt, said: list[Message], *, replayed: bool
    ) -> AutogramResult:
        memory = self._backend.memory_for_caller(conversation)
        return result_of(receipt, said, memory, self._cause.message_id, replayed=replayed)

    def _streamed(self, result: AutogramResult) -> AutogramResult:
        """No program has written this result, so a stream gets each message in one piece."""
        for message in result.said if self.on_chunk else ():
            for event in MessageStart(message.id), message.text, message:
                if event and self.on_chunk:
                    self.on_chunk(event)
        return result

    def _step(self) -> TurnStep:
        """What observers are told of the turn as it begins."""
        cause = self._cause
        function = cause.function if isinstance(cause, SideCall) else self._settings.root.function
        return TurnStep(
            name=TurnObservers.name_of(function),
            kind=cause.kind,
            text=cause.text,
            message_id=cause.message_id,
            event=cause.name if isinstance(cause, Event) else None,
        )

    # The three kinds of commit: in mid-turn, at its end, and after a failure.

    async def _commit_checkpoint(self, turn: ActiveTurn, snapshot: Snapshot) -> None:
        assert self._rollback is not None
        if error := self._lack_of_room(turn):
            raise error
        if snapshot.is_move:
            turn.check()
            turn.begin_move(loop.key_suffix for loop in snapshot.pause.loops)
        turn.conversation.end_undo("checkpoint")
        self._push(turn)
        unfinished = UnfinishedTurns(self._ids, () if self._is_pushed else turn.output.said())
        so_far = turn.conversation.at_checkpoint(snapshot.saved, snapshot.pause, unfinished)
        # From here on it is kept, even if the turn is late or cancelled: a tool may have finished.
        self._rollback.move_to(so_far.copy(), is_move=snapshot.is_move)
        watch_cleanups(turn, snapshot.awaits)
        turn.after_commit()
        turn.check()
        self.status.go("checkpoint")
        with self._observers.commit(checkpoint=True):
            await self._backend.commit(so_far, last=False)
        self._rollback.is_unconfirmed = False

    async def _commit(self, conversation: Conversation) -> None:
        self.status.go("commit")
        self._time.deadline += STORE_GRACE_SECONDS
        with self._observers.commit(checkpoint=False):
            await self._backend.commit(conversation.copy(), last=True)

    async def _keep_failure(self, error: BaseException) -> None:
        turn, rollback, cause = self._active, self._rollback, self._cause
        if rollback is None or (turn is None and isinstance(error, ResumeError)):
            return  # A refused turn, or code that does not fit, leaves the conversation as it is.
        is_cancelled = self.status.was_cancelled or _is_cancellation(error)
        with anyio.move_on_after(_FAILURE_SECONDS, shield=True), suppress(Exception):
            now = self._settings.now()
            failure = Failure(time=now, kind=cause.kind, error=type(error).__name__)
            is_too_large = isinstance(error, LimitError) and error.limit in SIZE_LIMITS
            rollback.is_full = is_too_large or bool(turn and self._lack_of_room(turn))
            if not is_cancelled:
                by_timers = isinstance(cause, Deadline) and cause.found_by == "timers"
                rollback.count_attempt(failure, self._limits.retry_seconds, by_timers=by_timers)
            must_commit = rollback.add_failure(turn, failure, error) or is_too_large
            # The failure and its tokens alone are not worth asking a store that has just failed.
            # Nor is a failure that cost nothing worth keeping a cancelled caller waiting.
            has_tokens = turn is not None and turn.usage != NO_USAGE
            is_worth_it = self.status.state != "ENDED" and (has_tokens or not is_cancelled)
            if must_commit or is_worth_it:
                await self._backend.commit_failure(rollback.conversation)
                self._has_given_up = rollback.has_given_up

    # Limits.

    def _lack_of_room(self, turn: ActiveTurn) -> LimitError | None:
        """The error, if what the turn has logged since its last commit is too much."""
        assert self._rollback is not None
        return self._lack_of_room_for(
            turn.conversation.log.since(len(self._rollback.conversation.log))
        )

    def _lack_of_room_for(self, entries: list[Entry]) -> LimitError | None:
        """After a rewind, only the commit can tell how much room the dropped turns have left."""
        assert self._rollback is not None
        return None if self._rollback.before_rewind else self._backend.lack_of_room(entries)

    def _too_slow(self) -> Exception:
        is_committing = self.status.state == "COMMITTING"
        if self._rollback and not is_committing:
            return exceeded(self._limits, "turn_seconds", "The turn ran too long")
        return store_too_slow(self._limits, may_have_written=is_committing)


def _end_program(turn: ActiveTurn) -> None:
    """The root has returned. Say any text that it returned, and keep its prompt and its values."""
    conversation, returned = turn.conversation, turn.run.result
    last = turn.output.last_message()
    if isinstance(returned, str) and returned and not (last and last.text == returned):
        turn.output.say(0, str.__str__(returned))
    # A root with no decorator has no scope of its own, and sets the prompt outside all scopes.
    outside = turn.run.context.run(current_frame).given_prompt
    conversation.prompt = outside if turn.root_prompt is None else turn.root_prompt
    saved = save(conversation.user_globals, GLOBALS, turn.references, budget=turn.budget(None))
    conversation.advance(saved, None)


def _is_cancellation(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup) and not isinstance(error, Exception):
        return is_cancelling()
    return not isinstance(error, Exception)


def restore(
    turn: ActiveTurn, *, may_restart: bool
) -> tuple[Pause | None, Stack, ResumeError | None]:
    """Decode the paused program for today's code. One that no longer fits is a `ResumeError`.

    Returns the pause and its stack. If it `may_restart` instead, the third item is that error.
    """
    conversation, id = turn.conversation, turn.conversation_id
    try:
        return conversation.pause, _take_stack(turn), None
    except ResumeError as caught:
        # A migration that fails is a bug to be mended, and must not cost anyone their place.
        is_bug = isinstance(caught, FailedMigration)
        restarts = may_restart and conversation.pause is not None and not is_bug
        error, cause = with_advice(caught, id, restarts=restarts), caught.__cause__
    if restarts:
        conversation.drop_pause()
        try:
            return None, _take_stack(turn), error
        except ResumeError as caught:  # It is `user_globals` that does not fit.
            error, cause = with_advice(caught, id, restarts=False), caught.__cause__
    try:
        raise error from cause
    finally:
        del error  # Its traceback has this frame, and that cycle would keep the turn's deps alive.


def _take_stack(turn: ActiveTurn) -> Stack:
    if turn.conversation.prompt_texts:
        find_prompt_functions(turn)
    return turn.conversation.take_stack(turn.references)
