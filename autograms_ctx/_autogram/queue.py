"""Turns of one conversation run one at a time, in order of arrival, whichever thread sends them."""

import threading
from collections.abc import Hashable
from contextvars import ContextVar

from .._base.errors import TurnError
from .._core.limits import Limits, exceeded
from .._io.threads import Signal

_lock = threading.RLock()
_queues: dict[Hashable, list["Ticket"]] = {}  # Only conversations with a turn under way are here.
held: ContextVar[tuple["Ticket", ...]] = ContextVar("autograms_ctx.held", default=())


def waits_for_itself() -> TurnError:
    return TurnError(
        "A turn cannot wait for its own conversation, nor for one that is waiting for it. "
        "Use say() and user_globals directly, or make the call once this turn is over: "
        "until then, a task that the turn has started counts as part of it."
    )


class Ticket:
    """A place in a queue, held from when it is made until `end`. With a `signal`, wait for it."""

    __slots__ = ("_callers", "_needs", "key", "signal")

    def __init__(self, key: Hashable, limits: Limits) -> None:
        self.key, self._callers = key, held.get()
        self._needs: list[Hashable] = []  # The conversations that this turn has called into.
        self.signal: Signal | None = None
        with _lock:
            queue = _queues.setdefault(key, [])
            if queue:
                if queue[0]._waits_for(self._callers):
                    raise waits_for_itself()
                if len(queue) > limits.waiting:
                    raise exceeded(limits, "waiting", "Too many messages wait for one conversation")
                self.signal = Signal()
            queue.append(self)
            for caller in self._callers:
                caller._needs.append(key)

    def chain(self) -> tuple["Ticket", ...]:
        """What `held` is during this turn."""
        if not self._callers:
            return (self,)
        # Not an earlier turn of this conversation, or the chain could grow without end.
        return (*(ticket for ticket in self._callers if ticket.key != self.key), self)

    def _waits_for(self, tickets: tuple["Ticket", ...]) -> bool:
        """Whether this is one of `tickets`, or cannot end before one of them does."""
        chain = [self]
        for ticket in chain:
            chain += {_queues[key][0] for key in ticket._needs}.difference(chain)
        return any(ticket in chain for ticket in tickets)

    def end(self) -> None:
        with _lock:
            queue = _queues[self.key]
            was_first = queue[0] is self
            queue.remove(self)
            for caller in self._callers:
                caller._needs.remove(self.key)
            self._callers = ()
            if not queue:
                del _queues[self.key]
            elif was_first and queue[0].signal:
                queue[0].signal.set()
