"""Finds the conversations that are due, runs their turns, and delivers the results.

Invariants

1. The state record is the truth. The store's index only says when to look at it.
2. A claim moves a conversation's entry a little way into the future, and never removes it. So other
   workers look again from time to time, and take it up if this one has died.
3. A commit names the sender of a result before `deliver` is called, and the result leaves the
   outbox only after that has returned. While the sender is alive, other workers leave the
   conversation alone. Its lease is free, so `deliver` may use the bot.
4. A failure is committed with the time of the next attempt, so that holds for every worker.
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import anyio
import anyio.abc

from .._arguments import describe
from .._concurrency import is_cancelling
from .._context import as_memory
from .._errors import FormatError, ResumeError, logger
from .._state import Conversation, Failure, Outbox, Retry, earliest
from .backends import Cache, StoreBackend
from .causes import Deadline, NothingDue
from .leases import in_time, is_alive, new_sender
from .queue import Ticket
from .settings import Settings, check_deps_function
from .turn import AutogramResult, Transaction, replay

Deliver = Callable[[str, AutogramResult], object]

_AT_ONCE = 100  # How many conversations one worker serves at a time.
# A turn or a delivery takes one of those places for at most this long. So work that hangs holds up
# no other conversation.
_TURN_SECONDS, _DELIVER_SECONDS = 5, 1
_POLL_SECONDS = 0.5
_LONGEST_CLAIM = 60.0  # In seconds. Other workers leave a claimed conversation alone for so long.
_UNREADABLE_SECONDS = 300.0  # Until a conversation that cannot be read is looked at again.
_STORE_RETRY_SECONDS = 2


@dataclass(slots=True)
class _Visit:
    """One worker's work on one conversation, and how it has gone."""

    id: str
    sender: str
    fresh: AutogramResult | None = None  # The result of its turn.
    turn_error: BaseException | None = None  # Until it is recorded.
    cannot_resume: bool = False  # The code no longer fits, so the conversation stays unchanged.
    sent: str = ""  # The `message_id` that was last given to `deliver`.
    send_error: BaseException | None = None


class Timers:
    """One call of `run_due` or `run_timers`."""

    def __init__(
        self, settings: Settings, cache: Cache, deliver: Deliver, deps: Callable[[str], Any] | None
    ) -> None:
        if not callable(deliver):
            raise TypeError(
                f"deliver must be a function of an id and a result, not {describe(deliver)}."
            )
        check_deps_function(deps)
        if cache.index is None:
            raise TypeError(
                f"{type(cache.store).__name__} has no index of deadlines. Use one of the library's "
                "stores, or give yours the methods of stores.DueIndex."
            )
        self._settings, self._cache, self._index = settings, cache, cache.index
        self._deliver, self._deps, self._limits = deliver, deps, settings.limits
        # Which conversations take up one of the `_AT_ONCE` places, and until when.
        self._places: dict[str, float] = {}
        self._under_way: set[str] = set()  # Skipped if claimed again: `_settle` will set the index.
        self._served = 0

    async def run_due(self) -> int:
        """Serve each conversation that is due now, once, even if that makes it due again."""
        now, seen, again = self._settings.now(), set[str](), set[str]()
        failure, has_more = None, True
        async with anyio.create_task_group() as tasks:
            while has_more:
                try:
                    ids, has_more = await self._claim(now)
                except Exception as error:  # The turns under way may still finish.
                    failure = error
                    break
                again.update(seen.intersection(ids))
                await self._start(tasks, [id for id in ids if id not in seen])
                seen.update(ids)
        if failure:
            raise failure
        for id in again:
            await self._settle(_Visit(id, ""), may_send=False)
        return self._served

    async def run_forever(self) -> None:
        self._settings.now()  # A broken clock is raised at once, and not retried.
        async with anyio.create_task_group() as tasks:
            while True:
                try:
                    ids, has_more = await self._claim(None)
                except Exception:
                    logger.exception("Could not look for conversations that are due.")
                    await anyio.sleep(_STORE_RETRY_SECONDS)
                    continue
                next_look = anyio.current_time() + (0 if has_more else _POLL_SECONDS)
                await self._start(tasks, [id for id in ids if id not in self._under_way])
                await anyio.sleep_until(next_look)

    def _hold_place(self, id: str, seconds: float) -> None:
        self._places[id] = anyio.current_time() + seconds

    def _free_places(self) -> int:
        now = anyio.current_time()
        self._places = {id: end for id, end in self._places.items() if end > now}
        return _AT_ONCE - len(self._places)

    async def _claim(self, due_by: float | None) -> tuple[list[str], bool]:
        """Wait for room, and claim due conversations to fill it. Also says if more may be due."""
        while (room := self._free_places()) <= 0:
            await anyio.sleep(_POLL_SECONDS / 10)
        now = self._settings.now()
        due_by = now if due_by is None else due_by
        until = max(now, due_by) + min(self._cache.store.lease_seconds, _LONGEST_CLAIM)
        ids = await in_time(self._index.claim_due(due_by, until, room), self._limits, writes=False)
        return ids, len(ids) == room

    async def _start(self, tasks: anyio.abc.TaskGroup, ids: list[str]) -> None:
        """Serve `ids`, and wait a moment for them, so that the next claim is a large one too."""
        if ids:
            for id in ids:
                self._hold_place(id, _TURN_SECONDS)
            tasks.start_soon(self._serve_all, ids, done := anyio.Event())
            with anyio.move_on_after(_POLL_SECONDS):
                await done.wait()

    async def _serve_all(self, ids: list[str], done: anyio.Event) -> None:
        message = "Conversation %r and any others that are due will be looked at again."
        with _logged(message, ids[0]):
            async with (
                new_sender(self._cache.store, self._limits) as sender,
                anyio.create_task_group() as tasks,
            ):
                for id in ids:
                    tasks.start_soon(self._serve, _Visit(id, sender))
        done.set()

    async def _serve(self, visit: _Visit) -> None:
        id, count = visit.id, 0
        with self._step(id, _TURN_SECONDS, "The timer of conversation %r failed.") as errors:
            if not await self._fire(visit):
                self._places.pop(id, None)
                return
        visit.turn_error, is_served = next(iter(errors), None), bool(visit.fresh)
        visit.cannot_resume = isinstance(visit.turn_error, ResumeError)
        while conversation := await self._settle(visit, may_send=count < self._limits.outbox):
            with self._step(
                id, _DELIVER_SECONDS, "A delivery to conversation %r failed."
            ) as errors:
                await self._send(visit, conversation)
                is_served = True
            visit.send_error, count = next(iter(errors), None), count + 1
        self._served += is_served
        self._places.pop(id, None)

    @contextmanager
    def _step(self, id: str, seconds: float, message: str) -> Iterator[list[BaseException]]:
        """A block that runs the application's code. It gives a list, which gets any error."""
        self._under_way.add(id)
        self._hold_place(id, seconds)
        try:
            with _logged(message, id) as errors:
                yield errors
        finally:
            self._under_way.discard(id)

    def _backend(self, id: str) -> StoreBackend:
        return StoreBackend(self._cache, id, self._limits)

    async def _fire(self, visit: _Visit) -> bool:
        """Run the conversation's turn, if that is due. False if another worker is delivering."""
        id, limits = visit.id, self._limits
        found = await in_time(self._cache.load(id), limits, writes=False) or Conversation()
        if item := found.outbox.sending:
            probe = is_alive(self._cache.store, item.sender)
            if await in_time(probe, limits, writes=False):
                return False
        if found.is_timer_due(self._settings.now()):
            deps = self._deps and await self._call(self._deps, id)
            with suppress(NothingDue):
                deadline = Deadline(self._settings.now, deps, found_by="timers")
                visit.fresh = await Transaction(self._settings, self._backend(id), deadline).run()
        return True

    async def _send(self, visit: _Visit, conversation: Conversation) -> None:
        receipt, fresh = conversation.log.receipt(visit.sent, "timer"), visit.fresh
        assert receipt is not None
        copy = conversation.copy()
        copy.outbox = Outbox()  # Otherwise a save under another id would deliver it again.
        result = replay(receipt, conversation.log, as_memory(copy), visit.sent)
        if fresh and fresh.message_id == visit.sent:
            result.func_return, result.replayed = fresh.func_return, False
            result.usage = fresh.usage
        await self._call(self._deliver, visit.id, result)

    async def _call(self, function: Callable[..., Any], *arguments: object) -> Any:
        with anyio.fail_after(self._limits.turn_seconds):
            result = function(*arguments)
            return await result if inspect.isawaitable(result) else result

    async def _settle(self, visit: _Visit, *, may_send: bool) -> Conversation | None:
        """Commit how the visit has gone. Returns the conversation if there is a result to send."""
        backend = self._backend(visit.id)
        self._hold_place(visit.id, _TURN_SECONDS)
        with _logged("Conversation %r will be looked at again, as this failed.", visit.id):
            async with Ticket(backend, self._limits):
                work = self._record(backend, visit, may_send=may_send)
                return await in_time(work, self._limits, writes=True)
        return None

    async def _record(
        self, backend: StoreBackend, visit: _Visit, *, may_send: bool
    ) -> Conversation | None:
        """Under the lease, note any failure. Then take a result to send, or set the index."""
        try:
            conversation = await backend.begin(visit.sender)
        except FormatError:
            await backend.set_due(self._settings.now() + _UNREADABLE_SECONDS)
            return None
        now = self._settings.now()
        self._note_delivery(conversation, visit, now)
        if conversation.outbox.sending:
            return None  # Another worker is delivering, and will set the index afterwards.
        self._note_turn_error(conversation, visit, now)
        send_due, item = conversation.send_due, conversation.next_delivery
        if may_send and item and send_due is not None and send_due <= now:
            conversation.outbox = conversation.outbox.with_sender(item, visit.sender)
            visit.sent = item.message_id
            await backend.amend(conversation, release=True)
            return conversation
        timer_due = conversation.timer_due
        if visit.cannot_resume and timer_due is not None and timer_due <= now:
            timer_due = now + Retry.delay(now - timer_due)  # Only the index is told.
        await backend.amend(conversation, release=False)
        await backend.set_due(earliest(timer_due, send_due))
        await backend.forget_if_new()
        return None

    def _note_delivery(self, conversation: Conversation, visit: _Visit, now: float) -> None:
        outbox = conversation.outbox
        item = next((x for x in outbox.items if x.message_id == visit.sent), None)
        if item and not visit.send_error:
            conversation.outbox = outbox.after_success(item)
        elif item and item.sender == visit.sender:
            conversation.outbox = outbox.after_failure(item, now, self._limits.retry_seconds)
            error = type(visit.send_error).__name__
            conversation.last_failure = Failure(time=now, kind="delivery", error=error)

    def _note_turn_error(self, conversation: Conversation, visit: _Visit, now: float) -> None:
        """Record a failure that left the timer due with no retry set, as when `deps` raises."""
        error, visit.turn_error = visit.turn_error, None
        if error and not visit.cannot_resume and conversation.is_timer_due(now):
            seconds = self._limits.retry_seconds
            conversation.timer_retry = Retry.after_failure(conversation.timer_retry, now, seconds)
            conversation.last_failure = Failure(time=now, kind="timer", error=type(error).__name__)


@contextmanager
def _logged(message: str, id: str) -> Iterator[list[BaseException]]:
    """Log a failure, and go on. Awaiting a cancelled task is one; being cancelled is not."""
    errors: list[BaseException] = []
    try:
        yield errors
    except (Exception, BaseExceptionGroup, anyio.get_cancelled_exc_class()) as error:
        if not isinstance(error, Exception) and is_cancelling():
            raise
        if isinstance(error, BaseExceptionGroup) and error.subgroup(KeyboardInterrupt):
            raise
        logger.exception(message, id)
        errors.append(error)
