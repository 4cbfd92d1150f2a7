"""A time limit that costs next to nothing unless it is reached."""

import asyncio
import contextvars
import math
import sys
import time
import weakref
from typing import Any

import anyio

from .loop import current_loop, is_asyncio


class Deadline:
    """Cancels its block at a `time.monotonic()`, and ends it quietly.

    On asyncio it only takes effect with `arm`, which must be called before the block really waits.
    """

    __slots__ = ("_alarm", "_at", "_cancellations", "_expired", "_scope", "_task")

    def __init__(self, at: float) -> None:
        self._at, self._expired = at, False
        self._alarm: _Alarm | None = None
        self._scope: anyio.CancelScope | None = None

    def __enter__(self) -> None:
        if "trio" in sys.modules and not is_asyncio(current_loop()):
            self._scope = anyio.move_on_after(self._at - time.monotonic()).__enter__()

    def arm(self) -> None:
        if self._alarm or self._scope or self._at == math.inf:
            return
        if task := asyncio.current_task():
            self._task, self._cancellations, loop = task, task.cancelling(), task.get_loop()
            self._alarm = _alarms.get(id(loop)) or _Alarm(loop)
            self._alarm.add(self, loop.time() + self._at - time.monotonic())

    def expire(self) -> None:
        self._expired = self._task.cancel()

    def __exit__(self, cls: Any, error: Any, traceback: Any) -> bool:
        if self._scope:
            return bool(self._scope.__exit__(cls, error, traceback))
        if self._alarm:
            self._alarm.remove(self)
        # If someone else has cancelled the task too, that cancellation goes on.
        only_ours = self._expired and self._task.uncancel() <= self._cancellations
        return only_ours and cls is asyncio.CancelledError


class _Alarm:
    """One timer for all the deadlines of a loop: a timer for each would slow down all others."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop, _alarms[id(loop)] = loop, self
        self._armed: dict[Deadline, float] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._next = math.inf

    def add(self, deadline: Deadline, when: float) -> None:
        self._armed[deadline] = when
        if when < self._next:
            self._set(when)

    def remove(self, deadline: Deadline) -> None:
        self._armed.pop(deadline, None)
        if not self._armed:
            self._set(math.inf)

    def _set(self, when: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._next, self._timer = when, None
        if when < math.inf:
            self._timer = self._loop.call_at(when, self._ring, context=contextvars.Context())

    def _ring(self) -> None:
        now = max(self._next, self._loop.time())
        for deadline in [deadline for deadline, when in self._armed.items() if when <= now]:
            del self._armed[deadline]
            deadline.expire()
        self._set(min(self._armed.values(), default=math.inf))


# By the id of its loop. An alarm lasts while it has deadlines, and keeps its loop for that long.
_alarms: weakref.WeakValueDictionary[int, _Alarm] = weakref.WeakValueDictionary()
