"""One worker's visit to a conversation that it has claimed: run a turn, and empty the outbox.

Invariants

1. The state record and the inbox are the truth. The store's indexes only say when to look at them.
2. Only the last step of a visit moves its claim. So if the worker dies, another comes by and does
   whatever is left, and until that step the visit's commits need not keep the due index in step.
3. A commit names the sender of an item before `send` or `deliver` is called, and the message leaves
   the outbox only after that has returned. While the sender is alive, other workers leave the
   conversation alone. Its lease is free, so the application's function may use the bot.
4. A failure is committed with the time of the next attempt, so that holds for every worker.
"""

import time
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, TypeVar

import anyio

from .._concurrency import Background, call, is_cancelling
from .._errors import DeliveryError, FormatError, LimitError, ResumeError, logger
from .._state import Conversation, Delivery, Failure, Letter, Retry, earliest
from .cache import Cache
from .causes import Cause, Deadline, NothingDue
from .deliveries import (
    Deliver,
    Outcome,
    next_to_send,
    note_outcome,
    result_to_deliver,
    send,
    take_next,
)
from .inbox import answered_keys, is_still_growing, next_turn, note_failure
from .incoming import Submitted
from .leases import in_time
from .queue import Ticket
from .results import AutogramResult
from .settings import Settings
from .turn import Transaction
from .visit_backend import VisitBackend

T = TypeVar("T")

# For how long a turn and a delivery take up one of a worker's places.
_TURN_PLACE_SECONDS, _SEND_PLACE_SECONDS = 5, 1
_UNREADABLE_SECONDS = 300.0  # Until a conversation that cannot be read is looked at again.
_HELD_SECONDS = 30.0  # Likewise for letters that wait for a retry, or for room in the outbox.
_LETTERS_AT_ONCE = 4, 32, 128  # A visit reads more only if all that it has read make one turn.
_DELIVERY_FAILED = (
    "A delivery to conversation %r failed. Later messages wait while it is tried again, which "
    "DeliveryError(permanent=True) prevents."
)
_TYPING_SECONDS = 4  # Most platforms show the sign for five or more.


@dataclass(frozen=True, slots=True, kw_only=True)
class Job:
    """What a worker has been asked to do."""

    settings: Settings
    cache: Cache
    # It is given for `run_timers`, which leaves inboxes alone, and is None for `serve`.
    deliver: Deliver | None = None
    deps: Callable[[str], Any] | None = None
    gather_seconds: float = 0
    typing: Callable[[str], object] | None = None

    @property
    def is_serving(self) -> bool:
        return self.deliver is None

    @property
    def can_deliver(self) -> bool:
        return self.settings.sends or self.deliver is not None


def _held_until() -> float:
    """The inbox's entry while its letters wait on the due index, which any commit may clear."""
    return time.time() + _HELD_SECONDS


def _lacks_room(error: BaseException) -> bool:
    return isinstance(error, LimitError) and error.limit == "outbox"


class Visit:
    """At most one turn, and then the deliveries.

    As each step begins, it calls `hold_place` with the seconds for which that step may keep the
    worker from beginning another visit.
    """

    def __init__(self, job: Job, id: str, sender: str, hold_place: Callable[[float], None]) -> None:
        self._job, self._id, self._sender, self._hold_place = job, id, sender, hold_place
        self._settings, self._limits = job.settings, job.settings.limits
        self._letters: list[Letter] = []  # Those that waited at the start.
        self._began = time.time()
        self._gathers_from = 0.0  # If a burst may still grow: when its last letter arrived.
        self.outcome: Outcome | None = None  # Of the last delivery, until that is committed.
        self._fresh: AutogramResult | None = None  # The result of its turn.
        # The deadline stays overdue, as the code no longer fits or a letter is for `serve` to run.
        self._cannot_fire = False
        self.has_served = False  # A turn or a delivery has succeeded.
        self.next_look: float | None = None  # The inbox's entry, if letters are left.

    async def run(self) -> None:
        await self._run(may_work=True)

    async def give_back(self) -> None:
        """Do no more than record any last delivery, and let the next worker come at once."""
        await self._run(may_work=False)

    async def _run(self, *, may_work: bool) -> None:
        # How many deliveries it may yet make. `deliver` may cause more without end.
        left, is_first = self._limits.outbox if may_work else 0, True
        while True:
            self._hold_place(_TURN_PLACE_SECONDS)
            backend = VisitBackend(self._job.cache, self._id, self._limits)
            async with (ticket := Ticket(backend, self._limits)):
                try:
                    conversation = await self._in_time(self._begin(backend, is_first=is_first))
                except FormatError:
                    return await self._in_time(self._leave_unreadable(backend))
                if conversation.outbox.sending:
                    return  # Another worker is delivering, and will do the rest afterwards.
                if may_work and is_first:
                    conversation = await self._take_turn(backend, ticket, conversation)
                    left += sum(len(item.said) for item in conversation.outbox.items)
                work = self._go_on(backend, conversation, may_deliver=left > 0)
                if (item := await self._in_time(work)) is None:
                    return
            self._hold_place(_SEND_PLACE_SECONDS)
            self.outcome = await self._deliver(conversation, item)
            is_first = False
            if self.outcome.piece is None:
                left -= 1

    async def _go_on(
        self, backend: VisitBackend, conversation: Conversation, *, may_deliver: bool
    ) -> Delivery | None:
        """Commit any changes, and return the item to deliver. Without one, end the visit."""
        if (item := conversation.outbox.sending) and item.sender != self._sender:
            return None  # This worker lost its lease in the turn, and another has taken over.
        if may_deliver:
            self._take_item(conversation)
        await backend.amend(conversation)
        self.outcome = None
        if not (item := conversation.outbox.sending):
            await self._end(backend, conversation)
        return item

    async def _begin(self, backend: VisitBackend, *, is_first: bool) -> Conversation:
        """Take the lease, and bring a working copy up to what this worker knows."""
        conversation = await backend.begin(self._sender)
        if self.outcome:
            note_outcome(conversation, self.outcome, self._settings)
        if (item := conversation.outbox.sending) and item.sender == self._sender:
            conversation.outbox = conversation.outbox.without_sender()  # That was interrupted.
        if is_first and self._job.is_serving:
            await self._read_letters(conversation)
            retry, waiting = conversation.inbox_retry, self._waiting(conversation)
            if retry and not (waiting and waiting[0].key in retry.keys):
                conversation.inbox_retry = None  # Another turn has answered them.
        if is_first and not conversation.outbox.sending:
            await backend.amend(conversation)
        return conversation

    async def _read_letters(self, conversation: Conversation) -> None:
        for limit in _LETTERS_AT_ONCE:
            self._letters = await self._job.cache.letters(self._id, limit)
            if len(self._letters) < limit:
                return
            waiting = self._waiting(conversation)
            if waiting and next_turn(waiting, conversation, self._limits) != waiting:
                return

    def _in_time(self, work: Coroutine[Any, Any, T]) -> Coroutine[Any, Any, T]:
        return in_time(work, self._limits, writes=True)

    # The turn.

    def _waiting(self, conversation: Conversation) -> list[Letter]:
        return [letter for letter in self._letters if not conversation.has_answered(letter)]

    async def _take_turn(
        self, backend: VisitBackend, ticket: Ticket, conversation: Conversation
    ) -> Conversation:
        """Run one turn, if any is ready, and return the conversation as it is to be amended.

        Letters come first. Their turn fires any deadline that had passed when they arrived.
        """
        settings, job, now = self._settings, self._job, self._settings.now()
        waiting, burst = self._waiting(conversation), list[Letter]()
        if self._settings.has_full_outbox(conversation):
            return conversation
        if waiting:
            burst, retry = next_turn(waiting, conversation, self._limits), conversation.inbox_retry
            if retry and retry.at > now:
                return conversation
            if not retry and burst == waiting and is_still_growing(burst, job.gather_seconds):
                self._gathers_from = burst[-1].posted_at
                return conversation
        elif not conversation.is_timer_due(now):
            return conversation

        def take_item_if_done(new: Conversation) -> None:  # That spares a commit of its own.
            if not burst or new.has_answered(burst[0]):
                self._take_item(new)

        backend.before_last_commit = take_item_if_done
        message = f"The {'turn' if burst else 'timer'} of conversation %r failed."
        with logged(message, self._id) as errors:
            cause = Submitted(burst) if burst else await self._deadline()
            turn = Transaction(settings, backend, cause)
            try:
                with self._typing() if burst else nullcontext():
                    self._fresh = await turn.run(ticket, is_borrowed=True)
                self.has_served = True
            except NothingDue:
                self._cannot_fire = True
        conversation = await self._in_time(backend.begin(self._sender))
        if (
            errors
            and burst
            and self._settings.has_full_outbox(conversation)
            and _lacks_room(errors[0])
        ):
            return conversation  # An overdue deadline has filled the outbox, so the letters wait.
        if errors and burst and not conversation.has_answered(burst[0]):
            note_failure(conversation, burst, errors[0], settings)
        elif errors and not burst:
            self._note_timer_error(conversation, errors[0])
        return conversation

    @contextmanager
    def _typing(self) -> Iterator[None]:
        """Call the application's `typing` again and again, beside the block."""
        typing, id = self._job.typing, self._id

        async def keep_typing() -> None:
            with logged("typing() has failed for conversation %r.", id):
                while typing is not None:
                    await call(typing, id)
                    await anyio.sleep(_TYPING_SECONDS)

        task = None if typing is None else Background(keep_typing)
        try:
            yield
        finally:
            if task:
                task.cancel()

    async def _deadline(self) -> Cause:
        deps = None
        if self._job.deps is not None:
            with anyio.fail_after(self._limits.turn_seconds):
                deps = await call(self._job.deps, self._id)
        return Deadline(self._settings.now, deps, found_by="timers", is_served=self._job.is_serving)

    def _note_timer_error(self, conversation: Conversation, error: BaseException) -> None:
        """Record a failure that left the timer due with no retry set, as when `deps` raises."""
        now, self._cannot_fire = self._settings.now(), isinstance(error, ResumeError)
        if not self._cannot_fire and conversation.is_timer_due(now):
            seconds = self._limits.retry_seconds
            conversation.timer_retry = Retry.after_failure(conversation.timer_retry, now, seconds)
            conversation.last_failure = Failure(time=now, kind="timer", error=type(error).__name__)

    # Deliveries.

    def _take_item(self, conversation: Conversation) -> None:
        if self._job.can_deliver:
            take_next(conversation, self._sender, self._settings.now())

    async def _deliver(self, conversation: Conversation, item: Delivery) -> Outcome:
        settings, deliver, piece = self._settings, self._job.deliver, None
        with (
            logged(_DELIVERY_FAILED, self._id) as errors,
            anyio.fail_after(self._limits.turn_seconds),
        ):
            if settings.send is not None:
                message, piece = await next_to_send(settings, conversation, item)
                await send(settings, self._id, message)
            elif deliver is not None:
                result = await result_to_deliver(settings, conversation, item, self._fresh)
                await call(deliver, self._id, result)
            self.has_served = True
        return Outcome(item, errors[0] if errors else None, time.time(), piece)

    # The last step.

    async def _end(self, backend: VisitBackend, conversation: Conversation) -> None:
        """Remove the letters that are answered, and say in the indexes when to come again."""
        job, now = self._job, self._settings.now()

        def put_off(due: float | None) -> float | None:
            """For work that this worker cannot do. It must not come back for it at once."""
            return now + Retry.delay(now - due) if due is not None and due <= now else due

        waiting, retry = self._waiting(conversation), conversation.inbox_retry
        send_due = conversation.send_due if job.can_deliver else put_off(conversation.send_due)
        timer_due = put_off(conversation.timer_due) if self._cannot_fire else conversation.timer_due
        if not job.is_serving:
            return await backend.end(earliest(send_due, timer_due, put_off(retry and retry.at)))
        # The inbox's entry is when its next letter arrived, or an earlier time if that is unknown.
        known = waiting[:1] or self._letters[-1:]
        at: float | None = self._gathers_from or (known[0].posted_at if known else self._began)
        if self._settings.has_full_outbox(conversation):
            at, due = _held_until(), send_due
        elif retry:
            at, due = _held_until(), earliest(send_due, retry.at)
        else:
            due = send_due if waiting else earliest(send_due, timer_due)
        done = answered_keys(self._id, self._letters, conversation)
        if await backend.settle(done, at, due):
            self.next_look = at

    async def _leave_unreadable(self, backend: VisitBackend) -> None:
        logger.exception("Conversation %r cannot be read.", self._id)
        due = self._settings.now() + _UNREADABLE_SECONDS
        at = time.time() + _UNREADABLE_SECONDS
        await (backend.settle([], at, due) if self._job.is_serving else backend.set_due(due))


@contextmanager
def logged(message: str, id: str) -> Iterator[list[BaseException]]:
    """Log a failure, and go on. Awaiting a cancelled task is one; being cancelled is not."""
    errors: list[BaseException] = []
    try:
        yield errors
    except DeliveryError as error:  # The application knows what has happened.
        logger.warning(f"{message} %r", id, error)
        errors.append(error)
    except (Exception, BaseExceptionGroup, anyio.get_cancelled_exc_class()) as error:
        if not isinstance(error, Exception) and is_cancelling():
            raise
        if isinstance(error, BaseExceptionGroup) and error.subgroup(KeyboardInterrupt):
            raise
        logger.exception(message, id)
        errors.append(error)
