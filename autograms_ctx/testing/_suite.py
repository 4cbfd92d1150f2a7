"""What the conformance suites share: how a test is run, awkward values, and the steps of a turn."""

import sys
from collections.abc import Awaitable, Callable
from typing import Any
from unittest import SkipTest

import anyio

from ..stores import Record, Store

_ATTEMPTS = 10
_ATTEMPT_SECONDS = 120  # An attempt at a test that takes longer counts as hung.
_LONG_LEASE = 2 * _ATTEMPT_SECONDS  # It cannot expire during an attempt.
SHORT_LEASE = 0.3  # For tests that wait for it to expire.
# Ids that a careless store would confuse with each other, or fail on.
AWKWARD_IDS = [
    *("a", "A", "a ", "a\0", "a\0b", "\ud83d\ude00", "\U0001f600", "\udc00", "é", "e\u0301", "%"),
    *("1", "01", "'; DROP TABLE turns; --", '"', "\\", "a:b", "{a}", "*", "\U0001f600" * 256),
]
TIMES = [-1e300, -1.5, 0.0, 5e-324, 0.1 + 0.2, 1_800_000_000.1234567, 2.0**53 + 2, 1e300]
NEVER = sys.float_info.max

_Body = Callable[[Any, Any], Awaitable[None]]


class Stalled(Exception):
    """The machine stood still for long enough to explain a failure, so the test proved nothing."""


class Suite:
    """What a user's subclass of a suite fills in."""

    backend = "asyncio"

    def make_store(self, lease_seconds: float) -> Store:
        """Return an empty store. It is called once in each test, inside the test's event loop."""
        raise NotImplementedError(f"Give {type(self).__name__} a make_store method.")


def on_new_store(lease_seconds: float = _LONG_LEASE) -> Callable[[_Body], Any]:
    """Turn an async method that takes a store into a plain test, which needs no pytest plugin.

    The method is tried again whenever it raises `Stalled`.
    """

    def decorate(body: _Body) -> Any:
        async def run(self: Suite) -> None:
            store = self.make_store(lease_seconds)
            try:
                for _ in range(_ATTEMPTS):
                    with anyio.fail_after(_ATTEMPT_SECONDS):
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
    """Wait for the lease. Returns the record, and the earliest that the lease can have begun."""
    for _ in range(2000):
        asked = anyio.current_time()
        if record := await store.acquire(id, holder, None):
            return record, asked
        await anyio.sleep(0.01)
    raise AssertionError(f"the lease on {id!r} never came free")


async def take(store: Store, id: str, holder: str) -> Record:
    return (await take_timed(store, id, holder))[0]


async def commit_turn(store: Store, id: str, holder: str, turn: str, replace: bool = False) -> None:
    """Do what a turn does: take the lease, commit, and release."""
    read = (await take(store, id, holder)).version
    await store.commit(id, holder, read, f"after {turn}", turn, replace=replace, release=True)
