"""A worker: claims the conversations that need a visit from the store's indexes, and visits them.

A claim moves a conversation's entry a little way into the future, and never removes it. So other
workers look again from time to time, and take it up if this one has died.
"""

import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field

import anyio
import anyio.abc
import anyio.lowlevel

from .._concurrency import Signal
from .._errors import logger
from .leases import in_time, new_sender
from .news import News, listening
from .visits import Job, Visit, logged

_AT_ONCE = 100  # How many visits may be in the first few seconds of a step.
_DUE_POLL_SECONDS, _INBOX_POLL_SECONDS = 0.5, 1 / 3
_LOOKS_PER_SECOND = 50  # At most, however many messages are submitted in this process.
_LONGEST_CLAIM = 60.0  # In seconds. Other workers leave a claimed conversation alone for so long.
_SHIFT_SECONDS = 5
_STORE_RETRY_SECONDS = 2
_STOP_SECONDS = 1
_FAILED = "Conversation %r will be looked at again, as this failed."

# Is given how many ids there is room for, and claims up to that many.
_Claim = Callable[[int], Awaitable[list[str]]]


@dataclass(slots=True)
class _Shift:
    """The visits that begin within a few seconds. They share a sender, which ends with the last.

    One sender for all time would not do: what it had failed to mark as sent would never be freed.
    """

    sender: str
    visits: anyio.abc.TaskGroup
    is_over: anyio.Event = field(default_factory=anyio.Event)


class Worker:
    """One call of `serve`, `serve_pending`, `run_timers` or `run_due`."""

    _tasks: anyio.abc.TaskGroup

    def __init__(self, job: Job) -> None:
        self._job, self._settings, self._cache = job, job.settings, job.cache
        self._claim_seconds = min(job.cache.store.lease_seconds, _LONGEST_CLAIM)
        self._shift: _Shift | None = None
        # Which conversations take up one of the `_AT_ONCE` places, and until when. A step holds its
        # place for only so long, so work that hangs holds up no other conversation.
        self._places: dict[str, float] = {}
        self._under_way: dict[str, bool] = {}  # For each, whether it has been claimed again since.
        self._served: set[str] | None = None  # Only `run_once` keeps count.
        self._was_claim_full = False  # Then there may be more to claim at once.
        # Reasons to look ahead of the next poll. A look is a time, in steps of the shortest gap.
        self._is_due_sooner, self._inbox_looks = False, set[int]()
        self._wake_up = Signal()

    # Once.

    async def run_once(self) -> int:
        """Do what there is to do now. Returns how many conversations had a turn or a delivery."""
        now, started, self._served = self._settings.now(), time.time(), set()
        seen, again = set[str](), set[str]()

        async def each_due_once(room: int) -> list[str]:
            """A turn may make its conversation due again at once, and so on without end."""
            while (ids := await self._claim_due(now, room)) and seen.issuperset(ids):
                again.update(ids)
            again.update(seen.intersection(ids))
            ids = [id for id in ids if id not in seen]
            seen.update(ids)
            return ids

        async def inboxes(room: int) -> list[str]:
            return await self._claim_inboxes(started, room)

        # A retry is in the due index, and other letters may wait behind it.
        for claim in (
            [each_due_once] if not self._job.is_serving else [inboxes, each_due_once, inboxes]
        ):
            await self._exhaust(claim)
        for id in again:
            with logged(_FAILED, id):
                await Visit(self._job, id, "", lambda seconds: None).give_back()
        return len(self._served)

    async def _exhaust(self, claim: _Claim) -> None:
        """Visit all that `claim` gives, until it gives nothing and no visit is under way."""
        failure = None
        async with anyio.create_task_group() as self._tasks:
            try:
                while True:
                    self._wake_up, is_last = Signal(), not self._under_way
                    if not await self._claim_and_visit(claim):
                        if is_last:
                            break
                        if self._under_way:
                            await self._wake_up.wait()
            except Exception as error:  # The visits under way may still finish.
                failure = error
            if self._shift:
                self._shift.is_over.set()
        if failure:
            raise failure

    # For ever.

    async def run_forever(self) -> None:
        self._settings.now()  # A broken clock is raised at once, and not retried.
        with listening(self._cache.store, self._hear):
            async with anyio.create_task_group() as self._tasks:
                while True:
                    try:
                        await self._poll()
                    except Exception:
                        logger.exception("Could not look for conversations that need a worker.")
                        await anyio.sleep(_STORE_RETRY_SECONDS)

    async def _poll(self) -> None:
        """Look into each index whenever its poll comes round, or this process has written to it."""
        gather, next_due, next_inbox = self._job.gather_seconds, 0.0, 0.0
        while True:
            self._wake_up, now = Signal(), anyio.current_time()
            if self._is_due_sooner or now >= next_due:
                self._is_due_sooner = False
                await self._claim_and_visit(lambda room: self._claim_due(None, room))
                next_due = now if self._was_claim_full else now + _DUE_POLL_SECONDS
            if not self._job.is_serving:
                next_inbox = next_due
            elif self._take_looks() or now >= next_inbox:
                await self._claim_and_visit(lambda n: self._claim_inboxes(time.time() - gather, n))
                next_inbox = now if self._was_claim_full else now + _INBOX_POLL_SECONDS
            next_look = min(self._inbox_looks.copy(), default=math.inf) / _LOOKS_PER_SECOND
            seconds = min(next_due, next_inbox) - anyio.current_time()
            with anyio.move_on_after(min(seconds, next_look - time.time())):
                await self._wake_up.wait()
            await anyio.lowlevel.checkpoint()

    def _hear(self, news: News, id: str) -> None:
        if news == "letter" and self._job.is_serving:
            self._look_for(time.time())
        elif news == "due" and self._settings.sends:
            self._is_due_sooner = True
            self._wake_up.set()

    def _look_for(self, arrived: float) -> None:
        """Claim inboxes again as soon as a letter that `arrived` then has been gathered."""
        look = math.ceil((arrived + self._job.gather_seconds) * _LOOKS_PER_SECOND)
        if look not in self._inbox_looks:
            self._inbox_looks.add(look)
            self._wake_up.set()

    def _take_looks(self) -> bool:
        now = time.time() * _LOOKS_PER_SECOND
        past = {look for look in self._inbox_looks.copy() if look <= now}
        self._inbox_looks -= past
        return bool(past)

    # Claims and visits.

    async def _claim_due(self, due_by: float | None, room: int) -> list[str]:
        assert self._cache.index is not None
        now = self._settings.now()
        due_by = now if due_by is None else due_by
        claim = self._cache.index.claim_due(due_by, max(now, due_by) + self._claim_seconds, room)
        return await in_time(claim, self._settings.limits, writes=False)

    async def _claim_inboxes(self, arrived_by: float, room: int) -> list[str]:
        """These entries are in real time, so that gathering works with any `clock`."""
        store, until = self._cache.needed_for("serve()"), time.time() + self._claim_seconds
        claim = store.claim_inboxes(arrived_by, max(until, arrived_by + 1), room)
        return await in_time(claim, self._settings.limits, writes=False)

    def _free_places(self) -> int:
        now = anyio.current_time()
        self._places = {id: end for id, end in self._places.items() if end > now}
        return _AT_ONCE - len(self._places)

    async def _claim_and_visit(self, claim: _Claim) -> bool:
        """Wait for room, and begin a visit for each id that `claim` gives. False for none."""
        while (room := self._free_places()) < _AT_ONCE // 10:  # So that no claim is tiny.
            await anyio.sleep(0.01)
        ids = await claim(room)
        self._was_claim_full = len(ids) == room
        for id in ids:
            while not self._shift:
                await self._tasks.start(self._work_shift)
            is_under_way = self._under_way[id] = id in self._under_way
            if not is_under_way:
                self._places[id] = math.inf
                self._shift.visits.start_soon(self._visit, id, self._shift.sender)
        return bool(ids)

    async def _work_shift(self, *, task_status: anyio.abc.TaskStatus[None]) -> None:
        async with (
            new_sender(self._cache.store, self._settings.limits) as sender,
            anyio.create_task_group() as visits,
        ):
            self._shift = _Shift(sender, visits)
            task_status.started()
            try:
                with anyio.move_on_after(_SHIFT_SECONDS):
                    await self._shift.is_over.wait()
            finally:
                self._shift = None

    async def _visit(self, id: str, sender: str) -> None:
        def hold_place(seconds: float) -> None:
            self._places[id] = anyio.current_time() + seconds

        while True:
            visit = Visit(self._job, id, sender, hold_place)
            try:
                with logged(_FAILED, id):
                    await visit.run()
                if visit.outcome:  # The store has failed. Unrecorded, the message would go again.
                    with logged(_FAILED, id):
                        await visit.give_back()
            except anyio.get_cancelled_exc_class():  # The worker is stopping.
                with anyio.move_on_after(_STOP_SECONDS, shield=True), suppress(Exception):
                    await visit.give_back()
                raise
            if visit.has_served and self._served is not None:
                self._served.add(id)
            if not self._under_way[id]:
                break
            # That claim may have come just after the visit's last step.
            self._under_way[id] = False
        del self._under_way[id]
        self._places.pop(id, None)
        if self._served is not None:
            self._wake_up.set()
        elif visit.next_look is not None:
            self._look_for(visit.next_look)
