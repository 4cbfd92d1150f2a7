"""The few things that anyio has no portable form of."""

import asyncio
import contextvars
import math
import sys
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor
from contextlib import suppress
from typing import Any, Generic, TypeVar

import anyio

T = TypeVar("T")

_tasks: set[asyncio.Task[None]] = set()  # asyncio itself holds tasks only weakly.
_after_shutdown = threading.Lock()


def current_loop() -> Any:
    """The running asyncio loop, or the token of the running trio."""
    loop = asyncio._get_running_loop()
    if (loop is None or asyncio.current_task(loop) is None) and "trio" in sys.modules:
        with suppress(RuntimeError):
            return sys.modules["trio"].lowlevel.current_trio_token()
    return loop or asyncio.get_running_loop()


def is_asyncio(loop: object) -> bool:
    return isinstance(loop, asyncio.AbstractEventLoop)


class Signal:
    """An event that is awaited in the loop that made it, and may be set from any thread."""

    __slots__ = ("_event", "_loop", "_thread")

    def __init__(self) -> None:
        self._loop, self._thread = current_loop(), threading.get_ident()
        self._event = asyncio.Event() if is_asyncio(self._loop) else anyio.Event()

    def set(self) -> None:
        with suppress(RuntimeError):  # The loop has ended, so nobody is waiting.
            if threading.get_ident() == self._thread:
                self._event.set()
            elif is_asyncio(self._loop):
                self._loop.call_soon_threadsafe(self._event.set)
            else:
                self._loop.run_sync_soon(self._event.set)

    async def wait(self) -> None:
        await self._event.wait()


class Channel(Generic[T]):
    """An unbounded queue that any thread writes to and one task reads."""

    def __init__(self) -> None:
        self._items: deque[T] = deque()
        self._signal: Signal | None = None

    def put(self, item: T) -> None:
        self._items.append(item)
        if signal := self._signal:
            signal.set()

    async def get(self) -> T:
        while not self._items:
            self._signal = signal = Signal()
            if not self._items:
                await signal.wait()
        return self._items.popleft()


async def in_executor(executor: Executor, function: Callable[..., T], *arguments: object) -> T:
    """Call `function` there. It runs in its turn even if the wait is cancelled."""
    try:
        future = executor.submit(function, *arguments)
    except RuntimeError:  # The main thread has ended, which stops every executor, and we have not.
        with _after_shutdown:
            executor.shutdown()
            return function(*arguments)
    done = Signal()
    future.add_done_callback(lambda _: done.set())
    await done.wait()
    return future.result()


class Background:
    """A task that its starter's cancellation does not reach. `function` must not raise."""

    def __init__(self, function: Callable[[], Awaitable[None]]) -> None:
        self._scope, self._done = anyio.CancelScope(), Signal()
        loop = current_loop()
        if is_asyncio(loop):
            task = loop.create_task(self._run(function))
            _tasks.add(task)
            task.add_done_callback(_tasks.discard)
        else:
            spawn = sys.modules["trio"].lowlevel.spawn_system_task
            spawn(self._run, function, context=contextvars.copy_context())

    async def _run(self, function: Callable[[], Awaitable[None]]) -> None:
        try:
            with self._scope:
                await function()
        finally:
            self._done.set()

    def cancel(self) -> None:
        self._scope.cancel()

    async def wait(self) -> None:
        """Wait for the end, even inside a cancelled scope."""
        with anyio.CancelScope(shield=True):
            await self._done.wait()


class PerLoop(Generic[T]):
    """One client for each event loop, as a connection works only in the loop that opened it."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._clients: dict[Any, T] = {}

    def get(self) -> T:
        loop = current_loop()
        if loop not in self._clients:
            for old in list(self._clients):
                if _has_ended(old):
                    self._clients.pop(old, None)
            self._clients[loop] = self._make()
        return self._clients[loop]

    def pop(self) -> T | None:
        return self._clients.pop(current_loop(), None)


def _has_ended(loop: Any) -> bool:
    if is_asyncio(loop):
        return bool(loop.is_closed())
    try:
        loop.run_sync_soon(int)
    except RuntimeError:
        return True
    return False


class Deadline:
    """Cancels its block at a `time.monotonic()`, and ends it quietly.

    On asyncio the timer is only started by `arm`, which must be called before the block really
    waits. A turn that never does then pays for no timer.
    """

    __slots__ = ("_at", "_scope", "_timeout")

    def __init__(self, at: float) -> None:
        self._at = at
        self._timeout: asyncio.Timeout | None = None

    async def __aenter__(self) -> None:
        if is_asyncio(current_loop()):
            self._timeout = await asyncio.timeout(None).__aenter__()
        else:
            self._scope = anyio.move_on_after(self._at - time.monotonic()).__enter__()

    def arm(self) -> None:
        if self._timeout and self._timeout.when() is None and self._at < math.inf:
            self._timeout.reschedule(
                asyncio.get_running_loop().time() + self._at - time.monotonic()
            )

    async def __aexit__(self, *exception: Any) -> bool:
        if self._timeout is None:
            return bool(self._scope.__exit__(*exception))
        try:
            await self._timeout.__aexit__(*exception)
        except TimeoutError:
            return True
        return False
