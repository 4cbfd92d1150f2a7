"""The few tools for concurrency that anyio lacks. All of them work on both asyncio and trio.

anyio assumes one event loop that outlives its tasks. A bot may be shared by several threads with a
loop each, may be used before and after a fork, and may see a loop closed while a turn still runs.
"""

import asyncio
import concurrent.futures
import contextvars
import inspect
import math
import os
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, Generic, TypeVar

import anyio
from typing_extensions import override

T = TypeVar("T")


# Event loops. A "loop" here is an asyncio loop, or the token that stands for one run of trio.


def current_loop() -> Any:
    """Return the loop that runs the current code, or raise `RuntimeError` if there is none."""
    # The task decides, because trio can run as a guest on top of an asyncio loop.
    with suppress(RuntimeError):
        if task := asyncio.current_task():
            return task.get_loop()
    if trio := sys.modules.get("trio"):
        with suppress(RuntimeError):
            return trio.lowlevel.current_trio_token()
    return asyncio.get_running_loop()


def is_in_loop(loop: object) -> bool:
    with suppress(RuntimeError):
        return current_loop() is loop
    return False


def is_asyncio(loop: object) -> bool:
    return isinstance(loop, asyncio.AbstractEventLoop)


def call_soon(loop: Any, function: Callable[[], object]) -> bool:
    """Schedule `function` in `loop`, from any thread. Returns False if the loop has ended."""
    try:
        (loop.call_soon_threadsafe if is_asyncio(loop) else loop.run_sync_soon)(function)
    except RuntimeError:
        return False
    return True


def has_ended(loop: Any) -> bool:
    """Whether `loop` can never run again. trio shows that only by refusing a callback."""
    return bool(loop.is_closed()) if is_asyncio(loop) else not call_soon(loop, lambda: None)


# Forks

_registry_lock = threading.RLock()
_registry: "weakref.WeakValueDictionary[int, ForkAware]" = weakref.WeakValueDictionary()
_locked_for_fork: "list[ForkAware]" = []
_inherited: list[object] = []


class ForkAware:
    """A base class for objects whose state must be put in order when the process forks.

    A fork first takes each object's `_lock`, so the child never inherits a change that another
    thread has only half made under that lock.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        with _registry_lock:
            _registry[id(self)] = self

    def _before_fork(self) -> None:
        """Called in the parent, with the lock held."""

    def _after_fork(self) -> None:
        """Called in the child, where no other thread has survived."""


def never_close(inherited: object) -> None:
    """Keep connections that a forked child has inherited alive for as long as the child runs.

    The garbage collector would close them, which would disturb the parent that still uses them.
    """
    _inherited.append(inherited)


def _before_fork() -> None:
    _registry_lock.acquire()
    for member in list(_registry.values()):
        member._lock.acquire()
        _locked_for_fork.append(member)
        member._before_fork()


def _after_fork_in_parent() -> None:
    while _locked_for_fork:
        _locked_for_fork.pop()._lock.release()
    _registry_lock.release()


def _after_fork_in_child() -> None:
    global _registry_lock
    _registry_lock = threading.RLock()
    _locked_for_fork.clear()
    for member in list(_registry.values()):
        member._lock = threading.RLock()
        member._after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=_after_fork_in_parent,
        after_in_child=_after_fork_in_child,
    )


class PerLoop(ForkAware, Generic[T]):
    """Keeps one client for each event loop, as a connection works only in the loop that opened it.

    A forked child starts with no clients, even in the same loop, so it shares no parent's socket.
    """

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._clients: dict[Any, T] = {}
        super().__init__()

    def get(self) -> T:
        """Return the current loop's client, which is made on first use."""
        loop = current_loop()
        if loop not in self._clients:
            for old in list(self._clients):
                if has_ended(old):
                    self._clients.pop(old, None)
            self._clients[loop] = self._make()
        return self._clients[loop]

    def pop(self) -> T | None:
        """Remove and return the current loop's client, if it has one."""
        return self._clients.pop(current_loop(), None)

    @override
    def _after_fork(self) -> None:
        for loop in filter(is_asyncio, self._clients):
            # A new client resolves host names in the loop's executor. That executor's threads did
            # not survive the fork, so it would never answer.
            loop.set_default_executor(concurrent.futures.ThreadPoolExecutor())
        never_close(self._clients)
        self._clients = {}


# Waiting for another thread


class Signal:
    """An event that any thread may set. It is awaited in the event loop that made it."""

    def __init__(self) -> None:
        self._loop, self._thread = current_loop(), threading.get_ident()
        self._event = anyio.Event()

    def set(self) -> None:
        if threading.get_ident() == self._thread:
            with suppress(RuntimeError):  # The loop has ended, so nobody is left to wake.
                self._event.set()
        else:
            call_soon(self._loop, self._event.set)

    async def wait(self) -> None:
        """Wait until the signal is set. If it already is, this needs no particular loop."""
        if not self._event.is_set():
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
            if not self._items:  # Another thread may have put one before it could see the signal.
                await signal.wait()
        return self._items.popleft()


# Tasks that belong to no task group

_asyncio_tasks: set[asyncio.Task[Any]] = set()


def start_asyncio_task(coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """Start a task, and keep it alive until it ends. asyncio itself holds tasks only weakly."""
    task = asyncio.create_task(coroutine)
    _asyncio_tasks.add(task)
    task.add_done_callback(_asyncio_tasks.discard)
    return task


class Background:
    """Runs `function` in a task that goes on even if the task that started it is cancelled.

    `function` must not raise. It is always called, even if `cancel` comes first, so that its
    `finally` blocks run. But with a `delay` in seconds, a `cancel` within that time may keep it
    from being called: on asyncio no task is made until then, which is far cheaper.

    Attributes:
        done: Set when the task has ended.
    """

    def __init__(self, function: Callable[[], Awaitable[None]], delay: float = 0) -> None:
        self._scope, self.done = anyio.CancelScope(), Signal()
        self._timer: asyncio.TimerHandle | None = None
        if not is_asyncio(loop := current_loop()):
            spawn = sys.modules["trio"].lowlevel.spawn_system_task
            spawn(self._run, function, delay, context=contextvars.copy_context())
        elif delay:
            self._timer = loop.call_later(delay, self._start, function)
        else:
            self._start(function)

    def _start(self, function: Callable[[], Awaitable[None]]) -> None:
        self._timer = None
        start_asyncio_task(self._run(function, 0))

    async def _run(self, function: Callable[[], Awaitable[None]], delay: float) -> None:
        try:
            with self._scope:
                if delay:
                    await anyio.sleep(delay)
                await function()
        finally:
            self.done.set()

    def cancel(self) -> None:
        if self._timer:
            self._timer.cancel()
            self.done.set()
        else:
            self._scope.cancel()

    async def wait(self) -> None:
        """Wait until the task has ended, even if the caller's cancel scope is cancelled."""
        with anyio.CancelScope(shield=True):
            await self.done.wait()


# Cancellation and time limits


def is_cancelling() -> bool:
    """Whether the current task is itself being cancelled by a cancel scope.

    A task also gets the cancellation exception when it awaits something that was cancelled, such
    as another task. Then this is false.
    """
    return anyio.current_effective_deadline() == -math.inf


class TimeIsUp(Exception):
    """`TimeLimit.enforce` cancelled its coroutine at the deadline."""


class TimeLimit:
    """A time limit that the limited code can move while it runs, by setting `deadline`.

    Unlike `anyio.fail_after`, it raises an error that cannot be confused with the code's own
    `TimeoutError`, and it stays quiet if the event loop is closed before the code has ended.
    """

    async def enforce(self, coroutine: Coroutine[Any, Any, T], seconds: float) -> T:
        """Await `coroutine`, with a deadline `seconds` from now. Raises `TimeIsUp` after that."""
        task = _current_task_id()
        try:
            with anyio.CancelScope() as self._scope:
                self.deadline = time.monotonic() + seconds
                return await coroutine
        except Exception:
            if _current_task_id() != task:
                # The loop was closed, and the garbage collector is closing this coroutine. Leaving
                # a cancel scope from outside its task fails, which has hidden the GeneratorExit.
                raise GeneratorExit from None
            raise
        raise TimeIsUp

    @property
    def deadline(self) -> float:
        """When the coroutine is cancelled, on the clock of `time.monotonic`."""
        return self._deadline

    @deadline.setter
    def deadline(self, deadline: float) -> None:
        self._deadline = deadline
        self._scope.deadline = anyio.current_time() + deadline - time.monotonic()


def _current_task_id() -> int | None:
    with suppress(Exception):  # anyio's versions differ in what they raise outside a task.
        return anyio.get_current_task().id
    return None


async def call(function: Callable[..., Any], *arguments: object) -> Any:
    """Call a function of the application's, which may or may not be async. It cannot pause."""
    result = function(*arguments)
    return await result if inspect.isawaitable(result) else result
