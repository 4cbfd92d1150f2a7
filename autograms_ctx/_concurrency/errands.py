"""Calls to a server that their callers can walk away from. For asyncio only.

A driver that is cancelled in mid-call first tidies up with the server, which may be hung, and
leaves it open whether the call is still to take effect. So each call runs in a task of its own. A
cancelled caller leaves at once, and the call has a little longer to end by itself. Later calls on
the same subject wait for that, so that a release does not overtake a cancelled acquire.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

T = TypeVar("T")

_GRACE_SECONDS = 2
_TIDYING_SECONDS = 0.25

_tasks: set[asyncio.Task[Any]] = set()  # asyncio itself holds tasks only weakly.


class Overdue(Exception):
    """The call did not end in the time that it was given."""


class Errands:
    """One event loop's calls to one server. It keeps those that nobody waits for any more."""

    def __init__(self) -> None:
        self._abandoned: dict[asyncio.Task[Any], str | None] = {}

    async def run(self, subject: str | None, call: Callable[[], Awaitable[T]], seconds: float) -> T:
        """Await `call`, or raise `Overdue`. The subject `None` stands for all subjects."""
        task, grace = self._start(subject, call), _GRACE_SECONDS
        try:
            await asyncio.wait([task], timeout=seconds)
            grace = 0
        finally:
            if not task.done():
                self._abandoned[task] = subject
                task.add_done_callback(self._abandoned.pop)
                _stop(task, grace)
        if not task.done():
            raise Overdue
        return task.result()

    async def finish(self, close: Callable[[], Awaitable[None]]) -> None:
        """Call `close` once the abandoned calls are over, even if the caller stops waiting."""
        task = self._start(None, close)
        await asyncio.wait([task])
        task.result()

    def _start(self, subject: str | None, call: Callable[[], Awaitable[T]]) -> asyncio.Task[T]:
        earlier = [task for task, its in self._abandoned.items() if subject in (its, None)]

        async def in_order() -> T:
            if earlier:
                await asyncio.wait(earlier)
            return await call()

        task = asyncio.create_task(in_order())
        _tasks.add(task)
        task.add_done_callback(_forget)
        return task


def _forget(task: asyncio.Task[Any]) -> None:
    _tasks.discard(task)
    if not task.cancelled():
        task.exception()  # Or asyncio would log the failure of an abandoned call.


def _stop(task: asyncio.Task[Any], delay: float) -> None:
    """Cancel after `delay`, and then again, which makes a driver drop its connection."""

    def cancel() -> None:
        if task.cancel():
            _stop(task, _TIDYING_SECONDS)

    if not (loop := task.get_loop()).is_closed():
        loop.call_later(delay, cancel)
