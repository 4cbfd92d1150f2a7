"""Leases, which keep other workers out of a conversation, and time limits on calls to a store.

A turn has `turn_seconds` to take the lease and read, and as long again to run and commit. Each of
the two limits is extended by `STORE_GRACE_SECONDS`. That way a long wait for another worker is
reported as such, rather than as a slow store, and a program that ends just in time is committed.
"""

import math
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

import anyio
import anyio.lowlevel

from .._concurrency import Background, TimeIsUp, TimeLimit
from .._errors import LimitError, StoreError
from .._limits import Limits, exceeded
from ..stores import MessageStore, Record, Store, Version

T = TypeVar("T")

STORE_GRACE_SECONDS = 0.5
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 0.005, 0.2  # Between attempts to take a busy lease.
_CLEANUP_SECONDS = 1  # How long a caller, even a cancelled one, waits for a lease to be given up.
_LATE_RELEASE_SECONDS = 5  # For a second attempt, in the background. Then it is left to expire.


def store_too_slow(limits: Limits, *, may_have_written: bool) -> LimitError:
    what = "The store did not answer in time"
    if may_have_written:
        what += ", and has kept the change either whole or not at all"
    return exceeded(limits, "turn_seconds", what)


async def in_time(work: Coroutine[Any, Any, T], limits: Limits, *, writes: bool) -> T:
    """Await work on a store outside any turn, such as `bot.load`, for up to `turn_seconds`."""
    try:
        return await TimeLimit().enforce(work, limits.turn_seconds + STORE_GRACE_SECONDS)
    except TimeIsUp:
        raise store_too_slow(limits, may_have_written=writes) from None


class Lease:
    """A store's lease on one conversation.

    `acquire` takes it, and starts a task that renews it. A commit or a deletion may end the lease
    in the store, but `release` must be called in every case, as it also ends that task.
    """

    def __init__(self, store: Store, conversation_id: str, limits: Limits) -> None:
        self._store, self._id, self._limits = store, conversation_id, limits
        self.holder = os.urandom(12).hex()
        self._may_be_held = False  # An attempt that was cancelled or failed may still have worked.
        self._renewal: Background | None = None

    async def acquire(
        self, known: Version | None, on_busy: Callable[[], Awaitable[None]]
    ) -> Record:
        """Take the lease, and return the conversation with the turns that are newer than `known`.

        If another worker holds the lease, this awaits `on_busy()` once, and keeps trying.
        """
        self._may_be_held = True
        deadline, delay = time.monotonic() + self._limits.turn_seconds, _FIRST_RETRY_SECONDS
        while (record := await self._store.acquire(self._id, self.holder, known)) is None:
            if delay == _FIRST_RETRY_SECONDS:
                await on_busy()
            if time.monotonic() > deadline:
                raise exceeded(self._limits, "turn_seconds", "Another worker kept the conversation")
            # The jitter does not come from `random`, whose sequence a program may depend on.
            await anyio.sleep(delay * (0.5 + os.urandom(1)[0] / 256))
            delay = min(delay * 1.5, _LONGEST_RETRY_SECONDS)
        if self._store.lease_seconds < math.inf and not self._renewal:
            self._renewal = Background(self._keep_renewed, delay=self._store.lease_seconds / 3)
        return record

    async def _keep_renewed(self) -> None:
        while self._renewal:  # Until the lease is abandoned.
            next_time = anyio.current_time() + self._store.lease_seconds / 3
            with suppress(Exception):  # If this failure costs the lease, the commit will say so.
                await self._store.renew(self._id, self.holder)
            await anyio.sleep_until(next_time)

    async def commit(
        self, read: Version, state: str, turn: str, *, replace: bool = False, release: bool = True
    ) -> None:
        """Call `Store.commit` as the holder of this lease."""
        await self._store.commit(
            self._id, self.holder, read, state, turn, replace=replace, release=release
        )
        self._may_be_held = not release

    async def delete_conversation(self) -> None:
        """Delete the conversation, and its lease with it."""
        await self._store.delete(self._id)
        self._may_be_held = False

    async def settle(
        self, store: MessageStore, done: Collection[str], at: float | None, due: float | None
    ) -> bool:
        """Call `MessageStore.settle` as the holder of this lease, which ends it."""
        has_letters = await store.settle(self._id, self.holder, done, at, due)
        self._may_be_held = False
        return has_letters

    def abandon(self) -> None:
        """Stop renewing, without touching the holder's event loop. Any loop may then `release`."""
        self._renewal = None

    async def release(self) -> None:
        """Stop renewing, and end the lease if it may still be held. Works while cancelled, too."""
        renewal, self._renewal = self._renewal, None
        if renewal:
            renewal.cancel()
        if not (self._may_be_held or renewal):
            return
        with anyio.move_on_after(_CLEANUP_SECONDS, shield=True):
            if self._may_be_held:
                await self._release_now()
            if renewal:
                await renewal.done.wait()

    async def _release_now(self) -> None:
        try:
            await self._store.release(self._id, self.holder)
        except StoreError:
            pass  # The lease will expire.
        except anyio.get_cancelled_exc_class():
            Background(self._release_later)
            raise

    async def _release_later(self) -> None:
        with anyio.move_on_after(_LATE_RELEASE_SECONDS), suppress(Exception):
            await self._store.release(self._id, self.holder)


@asynccontextmanager
async def new_sender(store: Store, limits: Limits) -> AsyncIterator[str]:
    """Give a *sender*: an id by which other workers can tell that this one is still alive.

    A worker that delivers a message cannot hold the conversation's lease meanwhile, because
    `send` or the user may need that lease. So it holds the lease of a random id instead, and
    writes that id on the item in the outbox. If the worker dies, that lease expires.

    The id never gets a commit, so it does not count as a conversation. Renewing its lease writes
    nothing to any conversation, and one sender serves many deliveries.
    """
    sender = f"sender-{os.urandom(12).hex()}"
    lease = Lease(store, sender, limits)
    try:
        await in_time(lease.acquire(None, anyio.lowlevel.checkpoint), limits, writes=False)
        yield sender
    finally:
        with anyio.move_on_after(_CLEANUP_SECONDS, shield=True), suppress(StoreError):
            await lease.delete_conversation()
        await lease.release()


async def is_alive(store: Store, sender: str) -> bool:
    """Whether the worker that made `sender` still holds its lease. If not, the id is deleted."""
    # The test is an attempt to take the lease. All workers make it under the same holder's name,
    # so that two who ask at once do not mistake each other for the sender.
    if await store.acquire(sender, sender.removeprefix("sender-"), None) is None:
        return True
    await store.delete(sender)
    return False
