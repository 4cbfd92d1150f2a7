"""Shows whether the worker that is delivering a result is still alive.

It cannot hold the conversation's lease meanwhile, as `deliver` and the user may need that. So it
holds the lease of a random id, its *sender*, and writes that id on the result in the outbox. The id
never has a commit, so it counts as no conversation. Renewing it writes nothing to any conversation,
and one sender serves many deliveries.
"""

import math
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

import anyio
import anyio.lowlevel

from .._concurrency import Background, Signal, TimeIsUp, TimeLimit
from .._errors import LimitError, StoreError
from .._limits import Limits, exceeded
from ..stores import Record, Store, Version

# MERGED _runner/deadlines: How `turn_seconds` bounds the waits for a store.
#
# A turn has `turn_seconds` to take the lease and read, and as long again to run and commit. The store
# gets a moment more each time. So a wait for another worker is reported as that, and a program that
# ends just in time can still be committed.

T = TypeVar("T")

STORE_GRACE_SECONDS = 0.5


def store_too_slow(limits: Limits, *, may_have_written: bool) -> LimitError:
    what = "The store did not answer in time"
    if may_have_written:
        what += ", and has kept the change either whole or not at all"
    return exceeded(limits, "turn_seconds", what)


async def in_time(work: Coroutine[Any, Any, T], limits: Limits, *, writes: bool) -> T:
    """Await work on a store that is no part of a turn."""
    try:
        return await TimeLimit().enforce(work, limits.turn_seconds + STORE_GRACE_SECONDS)
    except TimeIsUp:
        raise store_too_slow(limits, may_have_written=writes) from None


# MERGED _runner/lease: A store's lease on one conversation, which keeps other workers' turns out.

_FIRST_DELAY = 0.005
_CALLER_SECONDS = 1  # How long a caller, even a cancelled one, waits for the lease to end.
_RELEASE_SECONDS = 5  # A second try, in the background. After that the lease is left to expire.


class Lease:
    """Taken by `acquire`, renewed in the background, and ended by a last commit or by `release`."""

    def __init__(self, store: Store, conversation_id: str, limits: Limits) -> None:
        self._store, self._id, self._limits = store, conversation_id, limits
        self.holder = os.urandom(12).hex()
        self._may_be_held = False  # An attempt that was cancelled or failed may still have worked.
        self._renewal: Background | None = None
        self._renewal_ended: Signal | None = None  # From the first renewal on.

    async def acquire(
        self, known: Version | None, on_busy: Callable[[], Awaitable[None]]
    ) -> Record:
        """Wait for any other worker's lease to end, and read what is newer than `known`.

        If it has to wait, it awaits `on_busy()` first.
        """
        self._may_be_held = True
        deadline, delay = time.monotonic() + self._limits.turn_seconds, _FIRST_DELAY
        while (record := await self._store.acquire(self._id, self.holder, known)) is None:
            if delay == _FIRST_DELAY:
                await on_busy()
            if time.monotonic() > deadline:
                raise exceeded(self._limits, "turn_seconds", "Another worker kept the conversation")
            await anyio.sleep(delay * (0.5 + os.urandom(1)[0] / 256))  # Out of step with others.
            delay = min(delay * 1.5, 0.2)
        if self._store.lease_seconds < math.inf and not self._renewal:
            self._renewal = Background(self._renew, self._store.lease_seconds / 3)
        return record

    async def _renew(self) -> None:
        self._renewal_ended = ended = Signal()
        try:
            while self._renewal:
                due = anyio.current_time() + self._store.lease_seconds / 3
                with suppress(Exception):  # If the lease is lost by that, the commit will say so.
                    await self._store.renew(self._id, self.holder)
                await anyio.sleep_until(due)
        finally:
            ended.set()

    async def commit(
        self, read: Version, state: str, turn: str, *, replace: bool = False, release: bool = True
    ) -> None:
        await self._store.commit(
            self._id, self.holder, read, state, turn, replace=replace, release=release
        )
        self._may_be_held = not release

    async def delete_conversation(self) -> None:
        await self._store.delete(self._id)
        self._may_be_held = False

    def abandon(self) -> None:
        """Stop renewing, without touching the holder's event loop. Any loop may then `release`."""
        self._renewal = self._renewal_ended = None

    async def release(self) -> None:
        renewal, self._renewal = self._renewal, None
        if renewal:
            renewal.cancel()
        if not (self._may_be_held or self._renewal_ended):
            return
        with anyio.move_on_after(_CALLER_SECONDS, shield=True), suppress(StoreError):
            if self._may_be_held:
                await self._release_or_hand_on()
            if self._renewal_ended:
                await self._renewal_ended.wait()

    async def _release_or_hand_on(self) -> None:
        try:
            await self._store.release(self._id, self.holder)
        except anyio.get_cancelled_exc_class():
            Background(self._release_later)
            raise

    async def _release_later(self) -> None:
        with anyio.move_on_after(_RELEASE_SECONDS), suppress(Exception):
            await self._store.release(self._id, self.holder)


# MERGED _runner/senders: Shows whether the worker that is delivering a result is still alive.
#
# It cannot hold the conversation's lease meanwhile, as `deliver` and the user may need that. So it
# holds the lease of a random id, its *sender*, and writes that id on the result in the outbox. The id
# never has a commit, so it counts as no conversation. Renewing it writes nothing to any conversation,
# and one sender serves many deliveries.

_DELETE_SECONDS = 1


@asynccontextmanager
async def new_sender(store: Store, limits: Limits) -> AsyncIterator[str]:
    sender = f"sender-{os.urandom(12).hex()}"
    lease = Lease(store, sender, limits)
    try:
        await in_time(lease.acquire(None, anyio.lowlevel.checkpoint), limits, writes=False)
        yield sender
    finally:
        with anyio.move_on_after(_DELETE_SECONDS, shield=True), suppress(StoreError):
            await lease.delete_conversation()
        await lease.release()


async def is_alive(store: Store, sender: str) -> bool:
    """All who ask use the same holder, so that none of them is taken for the sender."""
    if await store.acquire(sender, sender.removeprefix("sender-"), None) is None:
        return True
    await store.delete(sender)
    return False
