"""Which event loop is running, and what belongs to one loop alone."""

import asyncio
import concurrent.futures
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Generic, TypeVar

from typing_extensions import override

from .fork import ForkAware, never_close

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
