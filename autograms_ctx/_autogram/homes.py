"""Where a conversation lives between turns: in a `MemoryObject`, this process or a store.

Each home gives a working copy, takes commits of it, and is left once, however the turn ends. Its
`memory` is what the caller gets back, or None if that is to be a copy.
"""

import functools
import math
import os
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

import anyio

from .._base.errors import ConflictError, StoreError
from .._context.memory import MemoryObject, unwrap
from .._core.conversation import Conversation
from .._core.formats import to_records
from .._core.limits import Limits, exceeded
from .._core.store import Record, Store, Version
from .._io.background import Background
from ..stores._memory import Shelf
from .cache import Cache, Known

T = TypeVar("T")

_RELEASE_SECONDS = 5  # If the store takes longer, the lease is left to expire.


class MemoryHome:
    id = None

    def __init__(self, memory: MemoryObject) -> None:
        self.memory, self.conversation = memory, unwrap(memory, "memory_object")
        self.key = id(self.conversation)

    async def begin(self) -> Conversation:
        self.identity = self.conversation.identity()
        self._read = self.conversation.snapshot()
        return self.conversation.copy(self._read[0])

    async def commit(self, conversation: Conversation, *, last: bool) -> None:
        if self.conversation.differs(self._read):
            raise ConflictError(
                "The memory was changed from outside while a turn ran on it, so the turn was not "
                "kept. Inside a program use get_memory(); outside, use bot.reply() or bot.apply()."
            )
        self.conversation.become(conversation)
        if not last:
            self._read = self.conversation.snapshot()

    async def leave(self) -> None:
        pass


class ProcessHome:
    """An `InMemoryStore`, which can keep the conversation itself and needs no text of it."""

    __slots__ = ("_limits", "_may_hold", "_shelf", "id", "identity", "key")
    memory = None

    def __init__(self, store: Store, shelf: Shelf, conversation_id: str, limits: Limits) -> None:
        self.id, self.key = conversation_id, (id(store), conversation_id)
        self._shelf, self._limits, self._may_hold = shelf, limits, True

    async def begin(self) -> Conversation:
        lent = self._shelf.lend(self.id, self) or await _retry(self._borrow, self._limits)
        self.identity, conversation = lent
        return conversation.copy()

    async def _borrow(self) -> tuple[str, Conversation] | None:
        return self._shelf.lend(self.id, self)

    async def commit(self, conversation: Conversation, *, last: bool) -> None:
        self._shelf.keep(self.id, self, conversation, last)
        self._may_hold = not last

    async def leave(self) -> None:
        if self._may_hold:
            self._shelf.release(self.id, self)


class StoreHome:
    memory = None

    def __init__(self, store: Store, cache: Cache, conversation_id: str, limits: Limits) -> None:
        self.id, self.key = conversation_id, (id(store), conversation_id)
        self._store, self._cache, self._limits = store, cache, limits
        self._holder = os.urandom(12).hex()
        self._may_hold = False
        self._renewal: Background | None = None

    async def acquire(self, known: Known | None) -> Record:
        self._may_hold = True  # A cancelled attempt may have succeeded.
        version = known.version if known else None
        record = await self._store.acquire(self.id, self._holder, version)
        if record is None:
            again = functools.partial(self._store.acquire, self.id, self._holder, version)
            record = await _retry(again, self._limits)
        if self._store.lease_seconds < math.inf:
            self._renewal = Background(self._renew, self._store.lease_seconds / 3)
        self.identity = record.version.epoch
        return record

    async def _renew(self) -> None:
        while True:
            with suppress(Exception):  # If the lease is lost by that, the commit will say so.
                await self._store.renew(self.id, self._holder)
            await anyio.sleep(self._store.lease_seconds / 3)

    async def begin(self) -> Conversation:
        known = self._cache.get(self.id)
        record = await self.acquire(known)
        self._known = await self._cache.update(self._store, self.id, known, record)
        return self._known.conversation.copy()

    async def commit(self, conversation: Conversation, *, last: bool) -> None:
        read, before, chain, _, chars, _ = self._known
        state, turn, chain = to_records(conversation, len(before.log), chain)
        await self._store.commit(
            self.id, self._holder, read, state, turn, replace=False, release=last
        )
        self._may_hold = not last
        version = Version(read.epoch, read.turns + 1)
        self._known = Known.of(version, conversation, chain, state, chars + len(turn))
        self._cache.put(self.id, self._known)

    async def replace(self, state: str, turn: str) -> None:
        """Overwrite the conversation without decoding it, so that a damaged one can be mended."""
        read = (await self.acquire(self._cache.get(self.id))).version
        await self._store.commit(
            self.id, self._holder, read, state, turn, replace=True, release=True
        )
        self._may_hold = False
        self._cache.put(self.id, None)

    async def delete(self) -> None:
        await self.acquire(self._cache.get(self.id))
        await self._store.delete(self.id)
        self._may_hold = False
        self._cache.put(self.id, None)

    async def leave(self) -> None:
        if self._renewal:
            self._renewal.cancel()
        if self._may_hold:
            with anyio.move_on_after(_RELEASE_SECONDS, shield=True), suppress(StoreError):
                await self._store.release(self.id, self._holder)
        if self._renewal:
            await self._renewal.wait()
            self._renewal = None  # It refers back to us.


Home = MemoryHome | ProcessHome | StoreHome


async def _retry(acquire: Callable[[], Awaitable[T | None]], limits: Limits) -> T:
    """Wait for another worker's lease to end."""
    deadline, delay = time.monotonic() + limits.turn_seconds, 0.005
    while time.monotonic() < deadline:
        await anyio.sleep(delay * (0.5 + os.urandom(1)[0] / 256))  # Out of step with others.
        delay = min(delay * 1.5, 0.2)
        if (acquired := await acquire()) is not None:
            return acquired
    raise exceeded(limits, "turn_seconds", "Another worker kept the conversation")
