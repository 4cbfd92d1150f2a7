"""Where a conversation lives between turns: in the caller's `MemoryObject`, or in a store."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Collection, Hashable
from contextlib import asynccontextmanager, suppress

from typing_extensions import override

from .._context import MemoryObject, as_memory, conversation_of
from .._conversation import Conversation, have_same_content, write_records
from .._errors import ConflictError, FormatError, StaleTurnError, StoreError
from .._limits import Limits
from ..stores import Record, Version
from .arrival import Arrival
from .cache import Cache, CacheEntry
from .lease import Lease


class Backend(ABC):
    """One turn's access to one conversation. However the turn ends, it must `leave`."""

    key: Hashable  # The same for all who would work on this conversation in this process.
    conversation_id: str | None = None
    keeps_deadlines = True
    identity: str  # The random part of its idempotency keys, once `begin` has read it.
    arrival: Arrival

    @abstractmethod
    async def begin(self) -> Conversation:
        """A working copy of the conversation."""

    @abstractmethod
    async def commit(self, conversation: Conversation, *, last: bool) -> None:
        """Keep `conversation`, which nobody changes afterwards. A checkpoint is not the `last`."""

    async def commit_failure(self, conversation: Conversation) -> None:
        """The last commit of a turn that has failed."""
        await self.commit(conversation, last=True)

    @abstractmethod
    def memory_for_caller(self, conversation: Conversation) -> MemoryObject:
        """What the caller gets back of a turn whose working copy is `conversation`."""

    async def forget_if_new(self) -> bool:
        """Whether `begin` found no conversation. If so, it leaves no trace of having looked."""
        return False

    async def leave(self) -> None:  # noqa: B027
        """Give up whatever is still held."""

    def abandon(self) -> None:  # noqa: B027
        """The turn will never go on. Someone else, in any event loop, may `leave` for it."""


class ObjectBackend(Backend):
    """A `MemoryObject`, which a commit changes in place, unless someone else has done so."""

    def __init__(self, memory: MemoryObject) -> None:
        self._memory, self.conversation = memory, conversation_of(memory, "memory_object")
        self.key, self.arrival = id(self.conversation), Arrival()

    @override
    async def begin(self) -> Conversation:
        self.identity = self.conversation.identity()
        self._read = self.conversation.snapshot()
        self.arrival.look_at(self.conversation)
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
        self.keeps_deadlines, self.arrival = cache.index is not None, Arrival()
        self._unconfirmed: CacheEntry | None = None  # A checkpoint whose commit gave no answer.
        self._is_finished = False  # The turn's last commit stands, whatever fails after it.

    async def _acquire(self) -> tuple[CacheEntry | None, Record]:
        cached = self._cache.get(self.conversation_id)
        return cached, await self._lease.acquire(cached.version if cached else None, self._look)

    async def _look(self) -> None:
        """See what another worker's turn has yet to change."""
        with suppress(FormatError):
            self.arrival.look_at(await self._cache.load(self.conversation_id) or Conversation())

    @override
    async def begin(self, delivered: Collection[str] = ()) -> Conversation:
        """`delivered` has the ids of results that are to leave the outbox."""
        cached, record = await self._acquire()
        self._read = await self._cache.update(self.conversation_id, cached, record)
        self.identity = self._read.kept_identity or record.version.epoch
        conversation = self._read.conversation.copy()
        conversation.mark_delivered(delivered)
        self.arrival.look_at(conversation)
        self._is_finished = False
        return conversation

    @override
    async def commit(self, conversation: Conversation, *, last: bool) -> None:
        was_due, due = self._read.conversation.due, conversation.due
        if due == was_due:
            return await self._write(conversation, release=last, is_checkpoint=not last)
        async with self._moving_due(was_due, due):  # That needs the lease, which `leave` ends.
            await self._write(conversation, release=False, is_checkpoint=not last)

    @override
    async def commit_failure(self, conversation: Conversation) -> None:
        if self._is_finished:
            return
        unconfirmed = self._unconfirmed
        try:
            await self.commit(conversation, last=True)
        except ConflictError:
            if unconfirmed is None:
                raise
            self._read = unconfirmed  # That commit got through after all.
            await self.commit(conversation, last=True)

    async def _write(
        self, conversation: Conversation, *, release: bool, is_checkpoint: bool = False
    ) -> None:
        read = self._read
        state, turn, checksum = write_records(
            conversation, len(read.conversation.log), read.history_checksum, read.kept_identity
        )
        record = Record(Version(read.version.epoch, read.version.turns + 1), state, [turn])
        entry = read.followed_by(record, conversation, checksum, read.kept_identity)
        self._unconfirmed = entry if is_checkpoint else None
        await self._lease.commit(read.version, state, turn, release=release)
        self._read, self._unconfirmed, self._is_finished = entry, None, not is_checkpoint
        self._cache.put(self.conversation_id, entry)

    @asynccontextmanager
    async def _moving_due(self, old: float | None, new: float | None) -> AsyncIterator[None]:
        """Keep the index no later than the state, whether or not the block commits."""
        is_sooner = new is not None and (old is None or new < old)
        if is_sooner:
            await self._set_due(new)
        yield
        if not is_sooner and old != new:
            with suppress(StoreError):  # The commit stands. An early wake-up will do nothing.
                await self._set_due(new)

    async def _set_due(self, at: float | None) -> None:
        if self._cache.index:
            await self._cache.index.set_due(self.conversation_id, self._lease.holder, at)
        elif at is not None:
            raise StoreError(
                "The conversation has a deadline, and the store has no index by which to find it. "
                "Use one of the library's stores, or give yours the methods of stores.DueIndex."
            )

    @override
    def memory_for_caller(self, conversation: Conversation) -> MemoryObject:
        copy = conversation.copy()  # The program may have kept the working copy.
        copy.stored_as, copy.home = self._read.conversation.stored_as, self.key
        return as_memory(copy)

    @override
    async def forget_if_new(self) -> bool:
        version = self._read.version
        if version == (self._lease.holder, 0):  # Another's is left, for the keys of a failed turn.
            await self._lease.delete_conversation()
        return not version.turns

    async def settle(
        self, delivered: Collection[str], when: Callable[[Conversation | None], float | None]
    ) -> None:
        """Take results out of the outbox, and set the index to `when(conversation)`."""
        try:
            conversation = await self.begin(delivered)
        except FormatError:
            return await self._set_due(when(None))
        if conversation.outbox != self._read.conversation.outbox:
            await self._write(conversation, release=False)
        await self._set_due(when(conversation))
        await self.forget_if_new()

    async def save(
        self, conversation: Conversation, expect_turn: int | None, *, overwrite: bool
    ) -> None:
        """Anything but what is there already, as in a rollback, gets new keys."""
        cached, record = await self._acquire()
        identity, was_due = "", None
        try:
            stored = self._read = await self._cache.update(self.conversation_id, cached, record)
            await self._check_turn(expect_turn)
            was_due = stored.conversation.due
            if have_same_content(stored.conversation, conversation):
                identity = stored.kept_identity or record.version.epoch
            elif not overwrite:
                await self._check_holds(conversation)
        except FormatError:
            if expect_turn is not None or not overwrite:  # Otherwise this mends a damaged one.
                raise
        async with self._moving_due(was_due, conversation.due):
            await self.overwrite(record.version, conversation, identity)

    async def _check_holds(self, conversation: Conversation) -> None:
        stored, id = self._read.conversation.stored_as, self.conversation_id
        if not set(stored) <= set(conversation.stored_as):
            raise StaleTurnError(
                f"Conversation {id!r} has a commit that this memory lacks, so nothing was saved. "
                "Load it again and repeat the change, or make the change with "
                "bot.apply(func=...). To discard what is stored, pass overwrite=True."
            )
        if conversation.home == self.key and await self.forget_if_new():
            raise StaleTurnError(
                f"Conversation {id!r} has been deleted since this memory was loaded, so nothing "
                "was saved. To bring it back, pass overwrite=True."
            )

    async def _check_turn(self, expected: int | None) -> None:
        if expected not in (None, moves := self._read.conversation.moves):
            is_absent = await self.forget_if_new()
            raise StaleTurnError(
                f"This memory was meant to replace turn {expected}, and the conversation "
                f"{'is not there' if is_absent else f'is at turn {moves}'}. Nothing was saved. "
                "Load it again, and repeat the change."
            )

    async def redact(self, redacted: Callable[[Conversation], Conversation]) -> bool:
        """Overwrite it with `redacted(it)`, and keep its keys. Returns whether it is there."""
        conversation = await self.begin()
        if await self.forget_if_new():
            return False
        await self.overwrite(self._read.version, redacted(conversation), self.identity)
        return True

    async def overwrite(self, read: Version, conversation: Conversation, identity: str) -> None:
        """Replace all records, under the lease. With an `identity`, the keys go on from that."""
        state, turn, checksum = write_records(conversation, kept_identity=identity)
        await self._lease.commit(read, state, turn, replace=True, release=False)
        record = Record(Version(self._lease.holder, 1), state, [turn])
        empty = CacheEntry(version=record.version, conversation=Conversation())
        entry = empty.followed_by(record, conversation.copy(), checksum, identity)
        conversation.stored_as = entry.conversation.stored_as
        self._cache.put(self.conversation_id, entry)

    async def restart(self) -> None:
        conversation = await self.begin()
        if conversation.pause or conversation.events:
            conversation.restart()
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
