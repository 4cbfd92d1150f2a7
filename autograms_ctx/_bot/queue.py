"""Turns of one conversation run one at a time, in order of arrival, whichever thread sends them.

Invariants

1. A ticket gives up its backend's lease, and then its place.
2. A ticket whose event loop has ended can do neither. It is *abandoned*: it stays where it is until
   it is first, and then any ticket that waits behind it does both for it.
3. A wait lasts only as long as the queue keeps moving.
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

_LOOK_SECONDS = 0.5  # Nothing announces that a loop has ended, so those who wait have to look.
_SPARE_SECONDS = 5  # What a turn may take beyond its limits: see `deadlines`, `failures`, `lease`.


_lock = threading.RLock()
_running: dict[Hashable, "Ticket"] = {}  # The first in each queue. No other conversation is here.
# The ticket of the turn that the running code belongs to.
held_ticket: ContextVar["Ticket | None"] = ContextVar("autograms_ctx.ticket", default=None)


def _after_fork() -> None:
    """The turns that were under way go on in the parent, and must hold up none in the child."""
    global _lock
    _lock = threading.RLock()
    _running.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def waits_for_itself() -> TurnError:
    return TurnError(
        "A turn cannot wait for its own conversation, nor for one that is waiting for it. "
        "Use say() and user_globals directly, or make the call once this turn is over: "
        "until then, a task that the turn has started counts as part of it."
    )


class Ticket:
    """A place in a queue, from when it is made. `async with` waits for the front, then leaves."""

    def __init__(self, backend: Backend, limits: Limits) -> None:
        self.key, self.loop = backend.key, current_loop()
        self.backend, self._limits = backend, limits
        self._is_collected = self._has_left = False
        self._signal: Signal | None = None  # While it is behind another.
        self._behind: tuple[Ticket, ...] = ()  # For the first in a queue, the rest of it.
        self._needs: tuple[Ticket, ...] = ()  # The unfinished turns that this one has asked for.
        self._callers: tuple[Ticket, ...] = ()  # Those that have asked for this, directly or not.
        with _lock:
            if caller := held_ticket.get():
                self._callers = _unfinished((*caller._callers, caller))
            if (first := _running.setdefault(self.key, self)) is not self:
                if first._waits_for(self._callers):
                    raise waits_for_itself()
                if first._has_more_than(limits.waiting):
                    raise exceeded(limits, "waiting", "Too many messages wait for one conversation")
                self._signal = Signal()
                backend.arrival.queue_behind(first.backend.arrival)
                first._behind += (self,)
            for caller in self._callers:
                caller._needs += (self,)

    def _waits_for(self, tickets: tuple["Ticket", ...]) -> bool:
        """Whether this is one of `tickets`, or cannot end before one of them does."""
        chain = [self]
        for ticket in chain:
            chain += {_running[needed.key] for needed in ticket._needs}.difference(chain)
        return any(ticket in chain for ticket in tickets)

    def _has_more_than(self, count: int) -> bool:
        """Whether the queue that begins with this is longer, not counting the abandoned."""
        queue = (self, *self._behind)
        return len(queue) > count and sum(not ticket._is_abandoned() for ticket in queue) > count

    def _is_abandoned(self) -> bool:
        return self._is_collected or has_ended(self.loop)

    async def __aenter__(self) -> None:
        try:
            if self._signal:
                await self._wait()
        except GeneratorExit:
            self._is_collected = True
            raise
        except BaseException:
            self._leave()
            raise

    async def _wait(self) -> None:
        watched, since = None, 0.0
        while True:
            with _lock:
                if self._signal is None:
                    return
                first, signal = _running[self.key], Signal()
                self._signal = signal
            if first is not watched:
                watched, since = first, anyio.current_time()
            # It has `turn_seconds` to get the lease, and as long again to run.
            longest = 2 * first._limits.turn_seconds + _SPARE_SECONDS
            is_overdue = anyio.current_time() - since > longest
            is_stopped = is_asyncio(first.loop) and not first.loop.is_running()
            if first._is_abandoned() or (is_overdue and is_stopped):
                # Should its loop run again, its commit finds the conversation taken over.
                first.backend.abandon()
                await first.backend.leave()
                first._leave()
            elif is_overdue:
                what = "An earlier turn of the conversation could not be cancelled, and still runs"
                raise exceeded(first._limits, "turn_seconds", what)
            else:
                with suppress(TimeIsUp):
                    await TimeLimit().enforce(_until(signal), _LOOK_SECONDS)

    async def __aexit__(self, cls: type | None, *exception: object) -> None:
        if cls is GeneratorExit:  # From the collector, which may run anywhere, and cannot wait.
            self._is_collected = True
            return self.backend.abandon()
        try:
            await self.backend.leave()
        finally:
            self._leave()

    def _leave(self) -> None:
        with _lock:
            if self._has_left or self.key not in _running:
                return
            self._has_left = True
            if self._callers:
                for caller in self._callers:
                    caller._needs = _without(self, caller._needs)
                self._callers = _unfinished(self._callers)  # For the tasks that outlive this turn.
            if (first := _running[self.key]) is not self:
                first._behind = _without(self, first._behind)
            elif self._behind:
                first = _running[self.key] = self._behind[0]
                first._behind, self._behind = self._behind[1:], ()
                signal, first._signal = first._signal, None
                if signal:
                    signal.set()
            else:
                del _running[self.key]


async def _until(signal: Signal) -> None:
    await signal.wait()


def _unfinished(tickets: tuple[Ticket, ...]) -> tuple[Ticket, ...]:
    return tuple(ticket for ticket in tickets if _running.get(ticket.key) is ticket)


def _without(ticket: Ticket, tickets: tuple[Ticket, ...]) -> tuple[Ticket, ...]:
    return tuple(other for other in tickets if other is not ticket)
