"""Turns of one conversation run one at a time, in order of arrival, whichever thread sends them."""

import threading
from collections.abc import Hashable
from contextvars import ContextVar

from .._base.errors import TurnError
from .._core.limits import Limits, exceeded
from .._io.loop import Signal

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
    """A place in a queue, held from when it is made. `async with` waits for it and ends it."""

    __slots__ = ("_callers", "_needs", "_signal", "key")

    def __init__(self, key: Hashable, limits: Limits) -> None:
        self.key, self._callers = key, held.get()
        self._needs: list[Hashable] = []  # The conversations that this turn has called into.
        self._signal: Signal | None = None
        with _lock:
            queue = _queues.setdefault(key, [])
            if queue:
                if queue[0]._waits_for(self._callers):
                    raise waits_for_itself()
                if len(queue) > limits.waiting:
                    raise exceeded(limits, "waiting", "Too many messages wait for one conversation")
                self._signal = Signal()
            queue.append(self)
            for caller in self._callers:
                caller._needs.append(key)

    def _waits_for(self, tickets: tuple["Ticket", ...]) -> bool:
        """Whether this is one of `tickets`, or cannot end before one of them does."""
        chain = [self]
        for ticket in chain:
            chain += {_queues[key][0] for key in ticket._needs}.difference(chain)
        return any(ticket in chain for ticket in tickets)

    async def __aenter__(self) -> None:
        if self._signal:
            try:
                await self._signal.wait()
            except BaseException:
                await self.__aexit__()
                raise

    async def __aexit__(self, *exception: object) -> None:
        with _lock:
            queue = _queues[self.key]
            was_first = queue[0] is self
            queue.remove(self)
            for caller in self._callers:
                caller._needs.remove(self.key)
            self._callers = ()
            if not queue:
                del _queues[self.key]
            elif was_first and queue[0]._signal:
                queue[0]._signal.set()
