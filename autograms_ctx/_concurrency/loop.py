"""Which event loop is running, and what belongs to one loop alone."""

import asyncio
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Generic, TypeVar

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


class PerLoop(Generic[T]):
    """One client for each event loop, as a connection works only in the loop that opened it."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._clients: dict[Any, T] = {}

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
