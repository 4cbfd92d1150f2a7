"""Where a conversation lives between turns: in the caller's `MemoryObject`, or in a store."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from contextlib import suppress

from typing_extensions import override

from .._context import MemoryObject, as_memory, conversation_of
from .._conversation import Conversation, have_same_content, write_records
from .._errors import ConflictError, FormatError
from .._limits import Limits
from ..stores import Record, Version
from .cache import Cache, CacheEntry
from .lease import Lease


class Backend(ABC):
    """One turn's access to one conversation. However the turn ends, it must `leave`."""

    key: Hashable  # The same for all who would work on this conversation in this process.
    conversation_id: str | None = None
    identity: str  # The random part of its idempotency keys, once `begin` has read it.

    @abstractmethod
    async def begin(self) -> Conversation:
        """A working copy of the conversation."""

    @abstractmethod
    async def commit(self, conversation: Conversation, *, last: bool) -> None:
        """Keep `conversation`, which nobody changes afterwards. A checkpoint is not the `last`."""

    @abstractmethod
    def memory_for_caller(self, conversation: Conversation) -> MemoryObject:
        """What the caller of a turn that ends as `conversation` gets back."""

    async def leave(self) -> None:  # noqa: B027
        """Give up whatever is still held."""

    def abandon(self) -> None:  # noqa: B027
        """The turn will never go on. Someone else, in any event loop, may `leave` for it."""


class ObjectBackend(Backend):
    """A `MemoryObject`, which a commit changes in place, unless someone else has done so."""

    def __init__(self, memory: MemoryObject) -> None:
        self._memory, self.conversation = memory, conversation_of(memory, "memory_object")
        self.key = id(self.conversation)

    @override
    async def begin(self) -> Conversation:
        self.identity = self.conversation.identity()
        self._read = self.conversation.snapshot()
        return self.conversation.copy(self._read[0])

    @override
    async def commit(self, conversation: Conversation, *, last: bool) -> None:
        if self.conversation.differs(self._read):
            raise ConflictError(
                "The memory was changed from outside while a turn ran on it, so the turn was not "
                "kept. Inside a program use get_memory(); outside, use bot.reply() or bot.apply()."
            )
        self.conversation.update_from(conversation)
        if not last:
            self._read = self.conversation.snapshot()

    @override
    def memory_for_caller(self, conversation: Conversation) -> MemoryObject:
        return self._memory


class StoreBackend(Backend):
    """A conversation in a store, held under its lease and read by way of the worker's cache."""

    conversation_id: str

    def __init__(self, cache: Cache, conversation_id: str, limits: Limits) -> None:
        self.conversation_id, self.key = conversation_id, (id(cache.store), conversation_id)
        self._cache, self._lease = cache, Lease(cache.store, conversation_id, limits)

    async def _acquire(self) -> tuple[CacheEntry | None, Record]:
        cached = self._cache.get(self.conversation_id)
        return cached, await self._lease.acquire(cached.version if cached else None)

    @override
    async def begin(self) -> Conversation:
        cached, record = await self._acquire()
        self._read = await self._cache.update(self.conversation_id, cached, record)
        self.identity = self._read.kept_identity or record.version.epoch
        return self._read.conversation.copy()

    @override
    async def commit(self, conversation: Conversation, *, last: bool) -> None:
        read = self._read
        state, turn, checksum = write_records(
            conversation, len(read.conversation.log), read.history_checksum, read.kept_identity
        )
        await self._lease.commit(read.version, state, turn, release=last)
        record = Record(Version(read.version.epoch, read.version.turns + 1), state, [turn])
        self._read = read.followed_by(record, conversation, checksum, read.kept_identity)
        self._cache.put(self.conversation_id, self._read)

    @override
    def memory_for_caller(self, conversation: Conversation) -> MemoryObject:
        return as_memory(conversation.copy())

    async def save(self, conversation: Conversation) -> None:
        """Overwrite. Anything but what is there already, as in a rollback, gets new keys."""
        cached, record = await self._acquire()
        identity = ""
        with suppress(FormatError):  # A damaged conversation is mended by saving over it.
            stored = await self._cache.update(self.conversation_id, cached, record)
            if have_same_content(stored.conversation, conversation):
                identity = stored.kept_identity or record.version.epoch
        await self.overwrite(record.version, conversation, identity)

    async def overwrite(self, read: Version, conversation: Conversation, identity: str) -> None:
        """Replace all records, under the lease. With an `identity`, the keys go on from that."""
        state, turn, _ = write_records(conversation, kept_identity=identity)
        await self._lease.commit(read, state, turn, replace=True)
        self._cache.put(self.conversation_id, None)

    async def restart(self) -> None:
        conversation = await self.begin()
        if conversation.pause:
            conversation.drop_pause()
            conversation.prompt = conversation.start_prompt
            conversation.moves += 1
            await self.commit(conversation, last=True)

    async def delete(self) -> None:
        await self._acquire()
        await self._lease.delete_conversation()
        self._cache.put(self.conversation_id, None)

    @override
    async def leave(self) -> None:
        await self._lease.release()

    @override
    def abandon(self) -> None:
        self._lease.abandon()
