"""One event loop's calls to a server: their order, their time-out and their end. For asyncio only.

1. A call first waits for one of as many slots as there are connections. Waiting takes no task and
   no timer, and lasts for as long as the server answers others.
2. Only a few calls that begin new work queue for a slot at once. So a turn that holds a lease
   renews it and commits ahead of a crowd that has yet to start.
3. A driver that is cancelled in mid-call first tidies up with the server, which may be hung. So
   each call runs in a task of its own. A cancelled caller leaves at once, and the call has a little
   longer to end. Later calls on that id wait for it, so a release does not overtake an acquire.
4. Connections go silent together, as after a failover. When a call has to be stopped, the idle
   connections are dropped too, or each would cost a time-out of its own.
"""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import nullcontext
from typing import Any, Protocol, TypeVar

T = TypeVar("T")

_GRACE_SECONDS = 2
_TIDYING_SECONDS = 0.25

_tasks: set[asyncio.Task[Any]] = set()  # asyncio itself holds tasks only weakly.


class Overdue(Exception):
    """The server did not answer in the time that it was given."""


class Client(Protocol):
    """A driver's pool of up to `size` connections, which it opens when they are needed."""

    size: int

    async def drop_idle(self) -> None: ...

    async def aclose(self) -> None: ...


class Calls:
    """The calls to one client. Each concerns one conversation's id, or with `None` all of them."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._slots, self._entrance = asyncio.Semaphore(client.size), asyncio.Semaphore(client.size)
        self._last_answer = -math.inf
        self._abandoned: dict[asyncio.Task[Any], str | None] = {}
        self._dropping: list[asyncio.Task[None]] = []

    async def run(
        self, id: str | None, call: Callable[[Any], Awaitable[T]], seconds: float, *, is_new: bool
    ) -> T:
        """Await `call(client)`, or raise `Overdue`."""
        began = time.monotonic()
        async with self._entrance if is_new else nullcontext():
            await self._slots.acquire()
        if time.monotonic() - max(began, self._last_answer) > seconds:
            self._slots.release()
            raise Overdue
        task = self._start(id, lambda: call(self._client))
        task.add_done_callback(self._end)
        try:
            await asyncio.wait([task], timeout=seconds)
        finally:
            if not (task.done() or task.get_loop().is_closed()):
                task.get_loop().call_later(_GRACE_SECONDS, self._stop, task)
                self._abandoned[task] = id
                task.add_done_callback(self._abandoned.pop)
        if not task.done():
            self._stop(task)
            raise Overdue
        return task.result()

    async def aclose(self) -> None:
        """Close the client once the abandoned calls are over, even if the caller stops waiting."""
        task = self._start(None, self._client.aclose)
        await asyncio.wait([task])
        task.result()

    def _start(self, id: str | None, call: Callable[[], Awaitable[T]]) -> asyncio.Task[T]:
        earlier = [task for task, its in self._abandoned.items() if id in (its, None)]

        async def in_order() -> T:
            for tasks in earlier, self._dropping:
                if tasks:
                    await asyncio.wait(tasks)
            return await call()

        return _spawn(in_order())

    def _end(self, task: asyncio.Task[Any]) -> None:
        if not (task.cancelled() or task.exception()):
            self._last_answer = time.monotonic()
        self._slots.release()

    def _stop(self, task: asyncio.Task[Any]) -> None:
        if _cancel(task) and not self._dropping:
            self._dropping.append(dropping := _spawn(self._client.drop_idle()))
            dropping.add_done_callback(self._dropping.remove)


def _spawn(work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    _tasks.add(task := asyncio.create_task(work))
    task.add_done_callback(_forget)
    return task


def _forget(task: asyncio.Task[Any]) -> None:
    _tasks.discard(task)
    if not task.cancelled():
        task.exception()  # Or asyncio would log the failure of an abandoned call.


def _cancel(task: asyncio.Task[Any]) -> bool:
    """Whether it was still running. To be cancelled again makes a driver drop its connection."""
    if was_running := task.cancel():
        task.get_loop().call_later(_TIDYING_SECONDS, _cancel, task)
    return was_running
