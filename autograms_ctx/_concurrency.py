"""A limit on the time that a coroutine takes, enforced by anyio's cancel scope."""

import asyncio
import concurrent.futures
import contextvars
import math
import os
import sys
import threading
import time
import types
import weakref
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Generator
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

import anyio
from typing_extensions import override

# MERGED _concurrency/fork: State that must be put in order when the process forks.

_registry_lock = threading.RLock()
_registry: "weakref.WeakValueDictionary[int, ForkAware]" = weakref.WeakValueDictionary()
_locked: "list[ForkAware]" = []
_inherited: list[object] = []


class ForkAware:
    """A fork waits for `_lock`, so the child never inherits work that is half done."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        with _registry_lock:
            _registry[id(self)] = self

    def _before_fork(self) -> None:
        """Called in the parent, with the lock held."""

    def _after_fork(self) -> None:
        """Called in the child, where no other thread has survived."""


def never_close(inherited: object) -> None:
    """Keep the parent's connections from the collector: to close them here would disturb it."""
    _inherited.append(inherited)


def _before() -> None:
    _registry_lock.acquire()
    for member in list(_registry.values()):
        member._lock.acquire()
        _locked.append(member)
        member._before_fork()


def _in_parent() -> None:
    while _locked:
        _locked.pop()._lock.release()
    _registry_lock.release()


def _in_child() -> None:
    global _registry_lock
    _registry_lock = threading.RLock()
    _locked.clear()
    for member in list(_registry.values()):
        member._lock = threading.RLock()
        member._after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_in_parent, after_in_child=_in_child)


# MERGED _concurrency/loop: Which event loop is running, and what belongs to one loop alone.

T = TypeVar("T")


def current_loop() -> Any:
    """The running asyncio loop, or the token of the running trio."""
    loop = asyncio._get_running_loop()
    if (loop is None or asyncio.current_task(loop) is None) and "trio" in sys.modules:
        with suppress(RuntimeError):
            return sys.modules["trio"].lowlevel.current_trio_token()
    return loop or asyncio.get_running_loop()


def is_asyncio(loop: object) -> bool:
    return isinstance(loop, asyncio.AbstractEventLoop)


def is_cancelling() -> bool:
    """Whether the current task is itself being cancelled by a cancel scope.

    A task also gets the cancellation exception when it awaits something that was cancelled, such
    as another task. Then this is false.
    """
    return anyio.current_effective_deadline() == -math.inf


class PerLoop(ForkAware, Generic[T]):
    """One client for each event loop, as a connection works only in the loop that opened it.

    A forked child starts with none, even in the same loop, or it would share the parent's sockets.
    """

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._clients: dict[Any, T] = {}
        super().__init__()

    @override
    def _after_fork(self) -> None:
        for loop in filter(is_asyncio, self._clients):
            # A new client needs the loop's threads, which are gone and would be awaited for ever.
            loop.set_default_executor(concurrent.futures.ThreadPoolExecutor())
        never_close(self._clients)
        self._clients = {}

    def get(self) -> T:
        loop = current_loop()
        if loop not in self._clients:
            for old in list(self._clients):
                if has_ended(old):
                    self._clients.pop(old, None)
            self._clients[loop] = self._make()
        return self._clients[loop]

    def pop(self) -> T | None:
        return self._clients.pop(current_loop(), None)


def has_ended(loop: Any) -> bool:
    if is_asyncio(loop):
        return bool(loop.is_closed())
    try:
        loop.run_sync_soon(int)
    except RuntimeError:
        return True
    return False


# MERGED _concurrency/threads: Waiting in an event loop for what another thread does.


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


# MERGED _concurrency/background: Tasks that belong to no task group.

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


# MERGED _concurrency/time_limit: A limit on the time that a coroutine takes, enforced by anyio's cancel scope.


class TimeIsUp(Exception):
    """The coroutine was cancelled at its deadline."""


class TimeLimit:
    """A `deadline`, on the clock of `time.monotonic`, which the coroutine may move as it runs."""

    deadline: float

    @types.coroutine
    def enforce(self, coroutine: Coroutine[Any, Any, T], seconds: float) -> Generator[Any, Any, T]:
        """Await `coroutine`; or cancel it at the deadline, at first `seconds` from now.

        The scope learns of a deadline only when the coroutine waits. asyncio discards a cancelled
        timer when its loop next runs, so turns that never wait, as in a test with an instant model,
        would leave one each.
        """
        self.deadline = time.monotonic() + seconds
        step, argument, known, is_closed = coroutine.send, None, None, False
        try:
            with anyio.CancelScope() as scope:
                while True:
                    try:
                        signal = step(argument)
                    except StopIteration as end:
                        return end.value  # type: ignore[no-any-return]
                    if known != self.deadline:
                        known = self.deadline
                        scope.deadline = anyio.current_time() + known - time.monotonic()
                    try:
                        step, argument = coroutine.send, (yield signal)
                    except GeneratorExit:
                        is_closed = True
                        coroutine.close()
                        raise
                    except BaseException as error:
                        step, argument = coroutine.throw, error
        except Exception:
            # The collector closes what an ended loop has left. No scope can be left from there.
            if is_closed:
                raise GeneratorExit from None
            raise
        finally:
            argument = None  # Or an error's traceback and this frame would keep each other alive.
        raise TimeIsUp
