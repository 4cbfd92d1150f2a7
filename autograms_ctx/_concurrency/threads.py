"""Waiting in an event loop for what another thread does."""

import threading
import weakref
from collections import deque
from collections.abc import Awaitable, Callable
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

import anyio

from .loop import current_loop, is_asyncio

T = TypeVar("T")


class Signal:
    """An event that one task awaits in the loop that made it, and that any thread may set."""

    def __init__(self) -> None:
        self._loop, self._thread = current_loop(), threading.get_ident()
        self._is_asyncio = is_asyncio(self._loop)
        self._event: Any = self._loop.create_future() if self._is_asyncio else anyio.Event()

    def set(self) -> None:
        try:
            if threading.get_ident() == self._thread:
                self._set()
            elif self._is_asyncio:
                self._loop.call_soon_threadsafe(self._set)
            else:
                self._loop.run_sync_soon(self._set)
        except RuntimeError:  # The loop has ended, so nobody is waiting.
            pass

    def _set(self) -> None:
        if not self._is_asyncio:
            self._event.set()
        elif not self._event.done():
            self._event.set_result(None)

    def wait(self) -> Awaitable[object]:
        """Only once: on asyncio, a wait that is cancelled uses the signal up."""
        return self._event if self._is_asyncio else self._event.wait()  # type: ignore[no-any-return]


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

    An executor would not do: it stops taking work when the main thread ends.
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
        done = Signal()
        results: list[T] = []
        errors: list[BaseException] = []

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
