"""Turns of one conversation run one at a time, in order of arrival, whichever thread sends them."""

import threading
from collections.abc import Hashable
from contextvars import ContextVar
from typing import Self

from .._concurrency import Signal
from .._errors import TurnError
from .._limits import Limits, exceeded

_lock = threading.RLock()
_running: dict[Hashable, "Ticket"] = {}  # The first in each queue. No other conversation is here.
# The ticket of the turn that the running code belongs to.
held_ticket: ContextVar["Ticket | None"] = ContextVar("autograms_ctx.ticket", default=None)


def waits_for_itself() -> TurnError:
    return TurnError(
        "A turn cannot wait for its own conversation, nor for one that is waiting for it. "
        "Use say() and user_globals directly, or make the call once this turn is over: "
        "until then, a task that the turn has started counts as part of it."
    )


class Ticket:
    """A place in a queue, from when it is made. `async with` waits for the front, then leaves."""

    def __init__(self, key: Hashable, limits: Limits) -> None:
        self.key = key
        self._signal: Signal | None = None
        self._behind: tuple[Ticket, ...] = ()  # For the first in a queue, the rest of it.
        self._needs: tuple[Ticket, ...] = ()  # The unfinished turns that this one has asked for.
        self._callers: tuple[Ticket, ...] = ()  # Those that have asked for this, directly or not.
        with _lock:
            if caller := held_ticket.get():
                self._callers = _unfinished((*caller._callers, caller))
            if (first := _running.setdefault(key, self)) is not self:
                if first._waits_for(self._callers):
                    raise waits_for_itself()
                if len(first._behind) >= limits.waiting:
                    raise exceeded(limits, "waiting", "Too many messages wait for one conversation")
                self._signal = Signal()
                first._behind += (self,)
            for caller in self._callers:
                caller._needs += (self,)

    def _waits_for(self, tickets: tuple["Ticket", ...]) -> bool:
        """Whether this is one of `tickets`, or cannot end before one of them does."""
        chain = [self]
        for ticket in chain:
            chain += {_running[needed.key] for needed in ticket._needs}.difference(chain)
        return any(ticket in chain for ticket in tickets)

    async def __aenter__(self) -> Self:
        try:
            if self._signal:
                await self._signal.wait()
        except BaseException:
            self._leave()
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._leave()

    def _leave(self) -> None:
        with _lock:
            if self._callers:
                for caller in self._callers:
                    caller._needs = _without(self, caller._needs)
                self._callers = _unfinished(self._callers)  # For the tasks that outlive this turn.
            if (first := _running[self.key]) is not self:
                first._behind = _without(self, first._behind)
            elif self._behind:
                first = _running[self.key] = self._behind[0]
                first._behind, self._behind = self._behind[1:], ()
                if first._signal:
                    first._signal.set()
            else:
                del _running[self.key]


def _unfinished(tickets: tuple[Ticket, ...]) -> tuple[Ticket, ...]:
    return tuple(ticket for ticket in tickets if _running.get(ticket.key) is ticket)


def _without(ticket: Ticket, tickets: tuple[Ticket, ...]) -> tuple[Ticket, ...]:
    return tuple(other for other in tickets if other is not ticket)
