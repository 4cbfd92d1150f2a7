"""The few things that anyio has no portable form of."""

import asyncio
import contextvars
import math
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

import anyio

T = TypeVar("T")

_tasks: set[asyncio.Task[None]] = set()  # asyncio itself holds tasks only weakly.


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


class Worker:
    """A thread that makes calls in the order they were given, even if a caller stops waiting.

    An executor would do, but costs twice as much a call, and stops when the main thread ends.
    """

    def __init__(self, name: str) -> None:
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        threading.Thread(target=self._serve, args=[self._jobs], name=name, daemon=True).start()
        weakref.finalize(self, self._jobs.put, None)

    @staticmethod
    def _serve(jobs: "SimpleQueue[Callable[[], None] | None]") -> None:
        while job := jobs.get():
            job()
            del job

    async def call(self, function: Callable[..., T], *arguments: object) -> T:
        done, results, errors = Signal(), list[T](), list[BaseException]()

        def job() -> None:
            try:
                results.append(function(*arguments))
            except BaseException as error:
                errors.append(error)
            done.set()

        self._jobs.put(job)
        await done.wait()
        if errors:
            raise errors.pop()
        return results[0]


class Background:
    """A task that its starter's cancellation does not reach. `function` must not raise.

    With a `delay`, on asyncio, there is only a timer until then, which is much cheaper to cancel.
    """

    def __init__(self, function: Callable[[], Awaitable[None]], delay: float = 0) -> None:
        self._function, self._loop = function, current_loop()
        self._scope, self._done = anyio.CancelScope(), Signal()
        self._timer: asyncio.TimerHandle | None = None
        if delay and is_asyncio(self._loop):
            self._timer = self._loop.call_later(delay, self._start, 0)
        else:
            self._start(delay)

    def _start(self, delay: float) -> None:
        self._timer = None
        if is_asyncio(self._loop):
            task = self._loop.create_task(self._run(delay))
            _tasks.add(task)
            task.add_done_callback(_tasks.discard)
        else:
            spawn = sys.modules["trio"].lowlevel.spawn_system_task
            spawn(self._run, delay, context=contextvars.copy_context())

    async def _run(self, delay: float) -> None:
        try:
            with self._scope:
                if delay:
                    await anyio.sleep(delay)
                await self._function()
        finally:
            self._done.set()

    def cancel(self) -> None:
        (self._timer or self._scope).cancel()

    async def wait(self) -> None:
        """Wait for the end, even inside a cancelled scope."""
        if self._timer is None:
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

    __slots__ = ("_at", "_cancellations", "_expired", "_scope", "_task", "_timer")

    def __init__(self, at: float) -> None:
        self._at, self._expired = at, False
        self._timer: asyncio.TimerHandle | None = None
        self._scope: anyio.CancelScope | None = None

    def __enter__(self) -> None:
        if "trio" in sys.modules and not is_asyncio(current_loop()):
            self._scope = anyio.move_on_after(self._at - time.monotonic()).__enter__()

    def arm(self) -> None:
        if (
            not (self._timer or self._scope)
            and self._at < math.inf
            and (task := asyncio.current_task())
        ):
            self._task, self._cancellations = task, task.cancelling()
            self._timer = task.get_loop().call_later(self._at - time.monotonic(), self._expire)

    def _expire(self) -> None:
        self._expired = self._task.cancel()

    def __exit__(self, cls: Any, error: Any, traceback: Any) -> bool:
        if self._scope:
            return bool(self._scope.__exit__(cls, error, traceback))
        if self._timer:
            self._timer.cancel()
        # If someone else has cancelled the task too, that cancellation goes on.
        only_ours = self._expired and self._task.uncancel() <= self._cancellations
        return only_ours and cls is asyncio.CancelledError
