"""What the conformance suites share: running a test on a new store, and a turn's steps."""

from collections.abc import Awaitable, Callable
from typing import Any
from unittest import SkipTest

import anyio

from ..stores import Record, Store

_HANG = 120  # No attempt at a test may take longer.
_LONG = 2 * _HANG  # So this lease cannot expire within one.
_ATTEMPTS = 10
AWKWARD = [
    *("a", "A", "a ", "a\0", "a\0b", "\ud83d\ude00", "\U0001f600", "\udc00", "é", "e\u0301", "%"),
    *("1", "01", "'; DROP TABLE turns; --", '"', "\\", "a:b", "{a}", "*", "\U0001f600" * 256),
]

_Body = Callable[[Any, Any], Awaitable[None]]


class Stalled(Exception):
    """The machine stood still for long enough to explain a failure, which so proves nothing."""


class Suite:
    """What a user's subclass of a suite fills in."""

    backend = "asyncio"

    def make_store(self, lease_seconds: float) -> Store:
        """An empty store. It is called once in each test, inside the test's event loop."""
        raise NotImplementedError(f"Give {type(self).__name__} a make_store method.")


def on_new_store(lease_seconds: float = _LONG) -> Callable[[_Body], Any]:
    def decorate(body: _Body) -> Any:
        async def run(self: Suite) -> None:
            store = self.make_store(lease_seconds)
            try:
                for _ in range(_ATTEMPTS):
                    with anyio.fail_after(_HANG):
                        try:
                            return await body(self, store)
                        except Stalled:
                            await store.delete("a")
                raise SkipTest(f"the machine or the store stalled in all {_ATTEMPTS} attempts")
            finally:
                await store.aclose()

        def test(self: Suite) -> None:
            anyio.run(run, self, backend=self.backend)

        return test

    return decorate


async def take_timed(store: Store, id: str, holder: str) -> tuple[Record, float]:
    """Also gives the earliest time at which the lease can have begun."""
    for _ in range(2000):
        asked = anyio.current_time()
        if record := await store.acquire(id, holder, None):
            return record, asked
        await anyio.sleep(0.01)
    raise AssertionError(f"the lease on {id!r} never came free")


async def take(store: Store, id: str, holder: str) -> Record:
    return (await take_timed(store, id, holder))[0]


async def append(store: Store, id: str, holder: str, turn: str, replace: bool = False) -> None:
    read = (await take(store, id, holder)).version
    await store.commit(id, holder, read, f"after {turn}", turn, replace=replace, release=True)
