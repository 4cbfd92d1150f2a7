"""Tasks that belong to no task group."""

import asyncio
import contextvars
import sys
from collections.abc import Awaitable, Callable

import anyio

from .loop import current_loop, is_asyncio
from .threads import Signal

_tasks: set[asyncio.Task[None]] = set()  # asyncio itself holds tasks only weakly.


class Background:
    """A task that its starter's cancellation does not reach. `function` must not raise.

    With a `delay`, on asyncio, there is only a timer until then, which is much cheaper to cancel.
    """

    def __init__(self, function: Callable[[], Awaitable[None]], delay: float = 0) -> None:
        self._function, self._loop = function, current_loop()
        self._timer: asyncio.TimerHandle | None = None
        self._scope: anyio.CancelScope | None = None
        self._cancelled = False
        if delay and is_asyncio(self._loop):
            self._timer = self._loop.call_later(delay, self._start, 0)
        else:
            self._start(delay)

    def _start(self, delay: float) -> None:
        self._timer, self._done = None, Signal()
        if is_asyncio(self._loop):
            task = self._loop.create_task(self._run(delay))
            _tasks.add(task)
            task.add_done_callback(_tasks.discard)
        else:
            spawn = sys.modules["trio"].lowlevel.spawn_system_task
            spawn(self._run, delay, context=contextvars.copy_context())

    async def _run(self, delay: float) -> None:
        try:
            with anyio.CancelScope() as self._scope:
                if self._cancelled:
                    self.cancel()
                if delay:
                    await anyio.sleep(delay)
                await self._function()
        finally:
            self._done.set()

    def cancel(self) -> None:
        self._cancelled = True
        if waiting := self._timer or self._scope:
            waiting.cancel()

    async def wait(self) -> None:
        """Wait for the end, even inside a cancelled scope."""
        if self._timer is None:
            with anyio.CancelScope(shield=True):
                await self._done.wait()
