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

import itertools
import time
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import anyio
from typing_extensions import override

from .._concurrency import Background, is_cancelling
from .._errors import DeliveryError, FormatError, LimitError, ResumeError, logger
from .._state import Conversation, Delivery, Failure, Letter, Retry, earliest
from ..stores import Record
from .cache import Cache, CacheEntry
from .causes import Cause, Deadline, NothingDue
from .deliveries import (
    Deliver,
    Outcome,
    call,
    next_to_send,
    note_outcome,
    result_to_deliver,
    take_next,
)
from .inbox import is_answered, is_still_growing, next_turn, note_failure
from .incoming import Submitted
from .leases import in_time
from .queue import Ticket
from .results import AutogramResult
from .settings import Settings
from .stored import Indexed, StoreBackend
from .turn import Transaction

T = TypeVar("T")

_TURN_SECONDS, _SEND_SECONDS = 5, 1  # For how long each counts as one of a worker's visits.
_UNREADABLE_SECONDS = 300.0  # Until a conversation that cannot be read is looked at again.
_HELD_SECONDS = 30.0  # Likewise for letters that wait for a retry, or for room in the outbox.
_LETTERS_AT_ONCE = 100
_TYPING_SECONDS = 4  # Most platforms show the sign for five or more.


@dataclass(frozen=True, slots=True, kw_only=True)
class Job:
    """What a worker has been asked to do."""

    settings: Settings
    cache: Cache
    deliver: Deliver | None = (
        None  # For `run_timers`, which leaves inboxes alone. None for `serve`.
    )
    deps: Callable[[str], Any] | None = None
    gather_seconds: float = 0
    typing: Callable[[str], object] | None = None

    @property
    def is_serving(self) -> bool:
        return self.deliver is None

    @property
    def can_deliver(self) -> bool:
        return self.settings.sends or self.deliver is not None


class _VisitBackend(StoreBackend):
    """Keeps its lease until a commit names a sender, and leaves the due index to the last step."""

    _is_current = False  # `_read` is what is stored.
    before_last_commit: Callable[[Conversation], None]  # Of each turn.

    @override
    async def commit(self, conversation: Conversation, *, last: bool) -> None:
        if last:
            self.before_last_commit(conversation)
        await super().commit(conversation, last=last)

    @override
    async def begin(self, own_sender: str = "") -> Conversation:
        if self._is_current:
            return await self._working_copy(own_sender)
        conversation = await super().begin(own_sender)
        self._is_current = True
        return conversation

    @override
    def _indexed(self, conversation: Conversation) -> Indexed:
        return Indexed(None, super()._indexed(conversation).events)

    @override
    async def _write(
        self, record: Record, entry: CacheEntry, *, release: bool, is_checkpoint: bool = False
    ) -> None:
        self._is_current, release = False, release and bool(entry.conversation.outbox.sending)
        await super()._write(record, entry, release=release, is_checkpoint=is_checkpoint)
        self._is_current = True

    async def amend(self, conversation: Conversation) -> None:
        """Commit what the visit itself has changed, if anything."""
        if _amendable(conversation) != _amendable(self._read.conversation):
            await self._write(*self._encode(conversation.copy()), release=True)
            conversation.stored_as = self._read.conversation.stored_as

    async def end(self, due: float | None) -> None:
        """End a visit that has left the inbox alone."""
        await self.set_due(due)
        await self.forget_if_new()

    async def settle(self, done: list[str], at: float | None, due: float | None) -> bool:
        return await self._lease.settle(self._cache.needed_for("serve()"), done, at, due)


def _held_until() -> float:
    """The inbox's entry while its letters wait on the due index, which any commit may clear."""
    return time.time() + _HELD_SECONDS


def _lacks_room(error: BaseException) -> bool:
    return isinstance(error, LimitError) and error.limit == "outbox"


def _amendable(x: Conversation) -> object:
    return x.outbox, x.timer_retry, x.inbox_retry, x.last_failure, len(x.log)


class Visit:
    """`hold_place(seconds)` is told as each step begins how long it may count."""

    def __init__(self, job: Job, id: str, sender: str, hold_place: Callable[[float], None]) -> None:
        self._job, self._id, self._sender, self._hold_place = job, id, sender, hold_place
        self._settings, self._limits = job.settings, job.settings.limits
        self._letters: list[Letter] = []  # Those that waited at the start.
        self._began, self._gathers_from = time.time(), 0.0  # The second, if a burst may go on.
        self._outcome: Outcome | None = None  # Of the last delivery, until that is committed.
        self._fresh: AutogramResult | None = None  # The result of its turn.
        self._cannot_resume = False  # The code no longer fits, so the conversation stays unchanged.
        self.has_served = False  # A turn or a delivery has succeeded.
        self.next_look: float | None = None  # The inbox's entry, if letters are left.

    async def run(self) -> None:
        await self._run(may_work=True)

    async def give_back(self) -> None:
        """Do no more than record any last delivery, and let the next worker come at once."""
        await self._run(may_work=False)

    async def _run(self, *, may_work: bool) -> None:
        most = self._limits.outbox * may_work  # Deliveries. `deliver` may cause more without end.
        for count in itertools.count():
            self._hold_place(_TURN_SECONDS)
            backend = _VisitBackend(self._job.cache, self._id, self._limits)
            async with (ticket := Ticket(backend, self._limits)):
                try:
                    conversation = await self._in_time(self._begin(backend, is_first=not count))
                except FormatError:
                    return await self._in_time(self._leave_unreadable(backend))
                if conversation.outbox.sending:
                    return  # Another worker is delivering, and will do the rest afterwards.
                if may_work and not count:
                    conversation = await self._take_turn(backend, ticket, conversation)
                    most += sum(len(item.said) for item in conversation.outbox.items)
                work = self._go_on(backend, conversation, may_deliver=count < most)
                if (item := await self._in_time(work)) is None:
                    return
            self._hold_place(_SEND_SECONDS)
            self._outcome = await self._deliver(conversation, item)
            most += self._outcome.done is not None  # A piece of a message does not count.

    async def _go_on(
        self, backend: _VisitBackend, conversation: Conversation, *, may_deliver: bool
    ) -> Delivery | None:
        """Commit any changes, and return the item to deliver. Without one, end the visit."""
        if may_deliver:
            self._take_item(conversation)
        await backend.amend(conversation)
        self._outcome = None
        if not (item := conversation.outbox.sending):
            await self._end(backend, conversation)
        return item

    async def _begin(self, backend: _VisitBackend, *, is_first: bool) -> Conversation:
        """Take the lease, and bring a working copy up to what this worker knows."""
        conversation = await backend.begin(self._sender)
        if self._outcome:
            note_outcome(conversation, self._outcome, self._settings)
        if (item := conversation.outbox.sending) and item.sender == self._sender:
            conversation.outbox = conversation.outbox.without_sender()  # That was interrupted.
        if is_first and self._job.is_serving:
            self._letters = await backend.letters(_LETTERS_AT_ONCE)
            retry, waiting = conversation.inbox_retry, self._waiting(conversation)
            if retry and not (waiting and waiting[0].key in retry.keys):
                conversation.inbox_retry = None  # Another turn has answered them.
        if is_first and not conversation.outbox.sending:
            await backend.amend(conversation)
        return conversation

    def _in_time(self, work: Coroutine[Any, Any, T]) -> Coroutine[Any, Any, T]:
        return in_time(work, self._limits, writes=True)

    # The turn.

    def _waiting(self, conversation: Conversation) -> list[Letter]:
        return [letter for letter in self._letters if not is_answered(letter, conversation)]

    def _is_full(self, conversation: Conversation) -> bool:
        """Whether turns have to wait until `send` has made room in the outbox."""
        return self._settings.sends and len(conversation.outbox.items) >= self._limits.outbox

    async def _take_turn(
        self, backend: _VisitBackend, ticket: Ticket, conversation: Conversation
    ) -> Conversation:
        """Run one turn, if any is ready, and return the conversation as it is to be amended.

        Letters come first. Their turn fires any deadline that had passed when they arrived.
        """
        settings, job, now = self._settings, self._job, self._settings.now()
        waiting, burst = self._waiting(conversation), list[Letter]()
        if self._is_full(conversation):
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
            if not burst or is_answered(burst[0], new):
                self._take_item(new)

        backend.before_last_commit = take_item_if_done
        message = f"The {'turn' if burst else 'timer'} of conversation %r failed."
        with logged(message, self._id) as errors, suppress(NothingDue):
            cause = Submitted(burst) if burst else await self._deadline()
            with self._typing() if burst else nullcontext():
                self._fresh = await Transaction(settings, backend, cause).run(ticket, is_first=True)
            self.has_served = True
        conversation = await self._in_time(backend.begin(self._sender))
        if errors and burst and self._is_full(conversation) and _lacks_room(errors[0]):
            return conversation  # An overdue deadline has filled the outbox, so the letters wait.
        if errors and burst and not is_answered(burst[0], conversation):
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
        keeps_result = not self._job.is_serving
        return Deadline(self._settings.now, deps, found_by="timers", keeps_result=keeps_result)

    def _note_timer_error(self, conversation: Conversation, error: BaseException) -> None:
        """Record a failure that left the timer due with no retry set, as when `deps` raises."""
        now, self._cannot_resume = self._settings.now(), isinstance(error, ResumeError)
        if not self._cannot_resume and conversation.is_timer_due(now):
            seconds = self._limits.retry_seconds
            conversation.timer_retry = Retry.after_failure(conversation.timer_retry, now, seconds)
            conversation.last_failure = Failure(time=now, kind="timer", error=type(error).__name__)

    # Deliveries.

    def _take_item(self, conversation: Conversation) -> None:
        if self._job.can_deliver:
            take_next(conversation, self._sender, self._settings.now())

    async def _deliver(self, conversation: Conversation, item: Delivery) -> Outcome:
        settings, deliver, done = self._settings, self._job.deliver, None
        with (
            logged("A delivery to conversation %r failed.", self._id) as errors,
            anyio.fail_after(self._limits.turn_seconds),
        ):
            if settings.send is not None:
                message, done = await next_to_send(settings, conversation, item)
                if message:
                    await call(settings.send, self._id, message)
            elif deliver is not None:
                result = await result_to_deliver(settings, conversation, item, self._fresh)
                await call(deliver, self._id, result)
            self.has_served = True
        return Outcome(item, errors[0] if errors else None, time.time(), done)

    # The last step.

    async def _end(self, backend: _VisitBackend, conversation: Conversation) -> None:
        """Remove the letters that are answered, and say in the indexes when to come again."""
        job, now = self._job, self._settings.now()

        def put_off(due: float | None) -> float | None:
            """For work that this worker cannot do. It must not come back for it at once."""
            return now + Retry.delay(now - due) if due is not None and due <= now else due

        waiting, retry = self._waiting(conversation), conversation.inbox_retry
        send_due = conversation.send_due if job.can_deliver else put_off(conversation.send_due)
        timer_due = (
            put_off(conversation.timer_due) if self._cannot_resume else conversation.timer_due
        )
        if not job.is_serving:
            return await backend.end(earliest(send_due, timer_due, put_off(retry and retry.at)))
        # The inbox's entry is when its next letter arrived, or an earlier time if that is unknown.
        known = waiting[:1] or self._letters[-1:]
        at: float | None = self._gathers_from or (known[0].posted_at if known else self._began)
        if self._is_full(conversation):
            at, due = _held_until(), send_due
        elif retry:
            at, due = _held_until(), earliest(send_due, retry.at)
        else:
            due = send_due if waiting else earliest(send_due, timer_due)
        done = [letter.key for letter in self._letters if is_answered(letter, conversation)]
        if await backend.settle(done, at, due):
            self.next_look = at

    async def _leave_unreadable(self, backend: _VisitBackend) -> None:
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
