"""Runs the turns of one conversation one at a time, in order of arrival, from any thread.

This queue orders the turns within a process. Between processes, the store's lease does that.

1. A ticket that leaves gives up its backend's lease first, and its place in the queue second.
2. A ticket whose event loop has ended can do neither. It is *abandoned*: it stays in the queue
   until it is at the front, and then a ticket that waits behind it does both on its behalf.
3. A ticket waits only for as long as the queue keeps moving.
4. A turn may call another conversation. A call that would deadlock is refused.
"""

import os
import threading
from collections.abc import Hashable
from contextlib import suppress
from contextvars import ContextVar

import anyio

from .._concurrency import Signal, TimeIsUp, TimeLimit, current_loop, has_ended, is_asyncio
from .._errors import TurnError
from .._limits import Limits, exceeded
from .backends import Backend

_POLL_SECONDS = 0.5  # Nothing announces that a loop has ended, so waiting tickets have to check.
_CLEANUP_SECONDS = 5  # What a turn may take beyond its limits, to store a failure and release.

_lock = threading.RLock()
# The queue of each conversation that has a turn under way. Its first ticket is the one that runs.
_queues: dict[Hashable, list["Ticket"]] = {}
# The ticket of the turn that the running code belongs to.
held_ticket: ContextVar["Ticket | None"] = ContextVar("autograms_ctx.ticket", default=None)


def _after_fork() -> None:
    """Empty the child's queues. The turns that were under way go on only in the parent."""
    global _lock
    _lock = threading.RLock()
    _queues.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def waits_for_itself() -> TurnError:
    return TurnError(
        "A turn cannot wait for its own conversation, nor for one that is waiting for it. "
        "Use say() and user_globals directly, or make the call once this turn is over: "
        "until then, a task that the turn has started counts as part of it."
    )


class Ticket:
    """A turn's place in its conversation's queue.

    Making the ticket takes the place. `async with ticket` waits until it is at the front, and
    leaves the queue at the end of the block.
    """

    def __init__(self, backend: Backend, limits: Limits) -> None:
        self.key, self.loop = backend.key, current_loop()
        self.backend, self._limits = backend, limits
        self._is_collected = False  # Whether the garbage collector has closed its turn.
        self._reached_front: Signal | None = None  # None unless it is behind another ticket.
        # If a turn of A calls `bot.reply` for B, whose turn calls it for C, then A and B are the
        # callers of C, and B and C are the callees of A. Only unfinished turns count.
        self._callers: list[Ticket] = []
        self._callees: set[Ticket] = set()
        with _lock:
            if caller := held_ticket.get():
                self._callers = _still_running([*caller._callers, caller])
            if queue := _queues.get(self.key):
                if queue[0]._depends_on(self._callers):
                    raise waits_for_itself()
                if _is_longer(queue, limits.waiting):
                    raise exceeded(limits, "waiting", "Too many messages wait for one conversation")
                self._reached_front = Signal()
                backend.arrival.queue_behind(queue[0].backend.arrival)
            _queues.setdefault(self.key, []).append(self)
            for caller in self._callers:
                caller._callees.add(self)

    async def __aenter__(self) -> None:
        try:
            await self._wait_for_front()
        except GeneratorExit:
            self._is_collected = True
            raise
        except BaseException:
            self._leave_queue()
            raise

    async def __aexit__(self, cls: type | None, *exception: object) -> None:
        if cls is GeneratorExit:  # From the garbage collector, which runs anywhere and cannot wait.
            self._is_collected = True
            return self.backend.abandon()
        try:
            await self.backend.leave()
        finally:
            self._leave_queue()

    async def _wait_for_front(self) -> None:
        watched, watched_since = None, 0.0
        while True:
            with _lock:
                if (reached_front := self._reached_front) is None:
                    return
                first = _queues[self.key][0]
            if first is not watched:
                watched, watched_since = first, anyio.current_time()
            # The running turn has `turn_seconds` to get the lease, and as long again to run.
            longest = 2 * first._limits.turn_seconds + _CLEANUP_SECONDS
            is_overdue = anyio.current_time() - watched_since > longest
            is_stopped = is_asyncio(first.loop) and not first.loop.is_running()
            if first._is_abandoned() or (is_overdue and is_stopped):
                # If a stopped loop runs again, its turn's commit fails as a conflict.
                first.backend.abandon()
                await first.backend.leave()
                first._leave_queue()
            elif is_overdue:
                what = "An earlier turn of the conversation could not be cancelled, and still runs"
                raise exceeded(first._limits, "turn_seconds", what)
            else:
                with suppress(TimeIsUp):
                    await TimeLimit().enforce(reached_front.wait(), _POLL_SECONDS)

    def _leave_queue(self) -> None:
        """Give up the place, and wake the next ticket. A second call does nothing."""
        with _lock:
            queue = _queues.get(self.key, [])
            if self not in queue:
                return
            for caller in self._callers:
                caller._callees.discard(self)
            # A task that this turn has started may outlive it, and is still part of its callers.
            self._callers = _still_running(self._callers)
            queue.remove(self)
            if not queue:
                del _queues[self.key]
            elif reached_front := queue[0]._reached_front:
                queue[0]._reached_front = None
                reached_front.set()

    def _depends_on(self, tickets: list["Ticket"]) -> bool:
        """Whether this running ticket is one of `tickets`, or cannot end before one of them."""
        blockers = [self]
        for ticket in blockers:  # A callee runs, or waits for the front of its own queue.
            blockers += {_queues[callee.key][0] for callee in ticket._callees}.difference(blockers)
        return any(ticket in blockers for ticket in tickets)

    def _is_abandoned(self) -> bool:
        return self._is_collected or has_ended(self.loop)


def _is_longer(queue: list[Ticket], count: int) -> bool:
    """Whether `queue` has more than `count` tickets that are not abandoned."""
    return len(queue) > count and sum(not ticket._is_abandoned() for ticket in queue) > count


def _still_running(tickets: list[Ticket]) -> list[Ticket]:
    return [ticket for ticket in tickets if _queues.get(ticket.key, [])[:1] == [ticket]]
