"""Where a conversation lives between turns: in the caller's `MemoryObject`, or in a store."""

import math
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import cast

import anyio.lowlevel
from typing_extensions import override

from .._concurrency import ForkAware
from .._context import MemoryObject, as_memory, conversation_of
from .._errors import ConflictError, FormatError, LimitError, StaleTurnError, StoreError
from .._history import Entry, attachments_of, size_of
from .._limits import Limits, exceeded
from .._state import Conversation, have_same_content, read_records, state_checksum, write_records
from ..stores import DueIndex, Record, Store, Version
from .arrival import Arrival
from .leases import Lease, is_alive

# MERGED _runner/cache: The conversations that a worker has seen lately, so that it reads only the turns it lacks.

MAX_CONVERSATIONS = 2_000
MAX_BYTES = 64_000_000
# A conversation above this size competes only with others like it, for a space of their own.
_LARGE, _MAX_LARGE = 8_000_000, 300_000_000


def _size(record: str) -> int:
    return len(record) if record.isascii() else len(record.encode())


@dataclass(slots=True, kw_only=True)
class CacheEntry:
    """A conversation as of one version. It is only ever copied, never changed."""

    version: Version
    conversation: Conversation
    kept_identity: str = ""  # What its keys are made from, if that is not the version's epoch.
    history_checksum: int = 0
    history_size: int = 0  # In stored bytes.
    size: int = 0  # With the state.

    def followed_by(
        self, record: Record, conversation: Conversation, history_checksum: int, kept_identity: str
    ) -> "CacheEntry":
        """The entry for `conversation`, which is this one with the turns of `record` added."""
        history_size = self.history_size + sum(map(_size, record.turns))
        conversation.stored_as = (state_checksum(record.state),)
        return CacheEntry(
            version=record.version,
            conversation=conversation,
            kept_identity=kept_identity,
            history_checksum=history_checksum,
            history_size=history_size,
            size=history_size + _size(record.state),
        )


class _Shelf:
    """Entries up to a total size, or just one. The one that was least recently put goes first."""

    def __init__(self, most: int) -> None:
        self.entries: dict[str, CacheEntry] = {}
        self._size, self._most = 0, most

    def remove(self, id: str) -> None:
        if old := self.entries.pop(id, None):
            self._size -= old.size

    def add(self, id: str, entry: CacheEntry) -> None:
        self.entries[id] = entry
        self._size += entry.size
        while len(self.entries) > (1 if self._size > self._most else MAX_CONVERSATIONS):
            self.remove(next(iter(self.entries)))


class Cache(ForkAware):
    """The decoded conversations of one store.

    The store checks the version at every use, so no entry is ever served stale.
    """

    def __init__(self, store: Store) -> None:
        self.store = store
        has_index = hasattr(store, "set_due") and hasattr(store, "claim_due")
        self.index = cast(DueIndex, store) if has_index else None
        super().__init__()
        self._small, self._large = _Shelf(MAX_BYTES), _Shelf(_MAX_LARGE)

    def get(self, id: str) -> CacheEntry | None:
        return self._small.entries.get(id) or self._large.entries.get(id)

    def put(self, id: str, entry: CacheEntry | None) -> None:
        with self._lock:
            self._small.remove(id)
            self._large.remove(id)
            if entry:
                (self._large if entry.size > _LARGE else self._small).add(id, entry)

    async def load(self, id: str) -> Conversation | None:
        cached = self.get(id)
        record = await self.store.read(id, cached.version if cached else None)
        return (await self.update(id, cached, record)).conversation if record else None

    async def update(self, id: str, cached: CacheEntry | None, record: Record) -> CacheEntry:
        """Bring `cached` up to `record`, which the store gave in answer to its version."""
        current = record.version, state_checksum(record.state)
        if cached and (cached.version, *cached.conversation.stored_as) == current:
            return cached
        if cached and len(record.turns) < record.version.turns:
            with suppress(FormatError):
                return self._add(id, cached, record)
            # The store has gone back to a backup or a replica, and on from there by another way.
            record = await self.store.read(id, None) or record
        empty = CacheEntry(version=record.version, conversation=Conversation())
        return self._add(id, empty, record) if record.version.turns else empty

    def _add(self, id: str, before: CacheEntry, record: Record) -> CacheEntry:
        conversation, checksum, identity = read_records(
            record.state,
            record.turns,
            log=before.conversation.log.copy(),
            history_checksum=before.history_checksum,
            what=f"Conversation {id!r}",
        )
        entry = before.followed_by(record, conversation, checksum, identity)
        self.put(id, entry)
        return entry


# MERGED _runner/backends: Where a conversation lives between turns: in the caller's `MemoryObject`, or in a store.

_NO_TURNS = Version("*", 0)  # As `known`, it lets a store leave out the history.


def too_large(limits: Limits) -> LimitError:
    error = exceeded(limits, "conversation_bytes", "The conversation would grow too large")
    error.add_note("Or drop attachments or text with bot.redact(), or use a new conversation_id.")
    return error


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

    def has_room(self, entries: list[Entry]) -> bool:
        """False if a commit of these is sure to go past `conversation_bytes`."""
        return True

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
        conversation = self.conversation.copy(self._read[0])
        conversation.outbox = conversation.outbox.without_sender()  # No worker reports to a memory.
        self.arrival.look_at(conversation)
        return conversation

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
        self._limits = limits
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
    async def begin(self, own_sender: str = "") -> Conversation:
        """What a worker was sending when it died counts as not sent. `own_sender` is alive."""
        cached, record = await self._acquire()
        self._read = await self._cache.update(self.conversation_id, cached, record)
        self.identity = self._read.kept_identity or record.version.epoch
        conversation = self._read.conversation.copy()
        item = conversation.outbox.sending
        if (
            item
            and item.sender != own_sender
            and not await is_alive(self._cache.store, item.sender)
        ):
            conversation.outbox = conversation.outbox.without_sender()
        self.arrival.look_at(conversation)
        self._is_finished = False
        return conversation

    @override
    def has_room(self, entries: list[Entry]) -> bool:
        files = sum(len(x.data or b"") for entry in entries for x in attachments_of(entry))
        size = sum(map(size_of, entries)) + files * 4 // 3  # They are stored in base64.
        return self._read.size + size <= self._limits.conversation_bytes

    @override
    async def commit(self, conversation: Conversation, *, last: bool) -> None:
        await self._commit(conversation, last=last, is_bounded=last)

    async def _commit(self, conversation: Conversation, *, last: bool, is_bounded: bool) -> None:
        """What has happened already, up to a checkpoint or a failure, is kept at any size."""
        record, entry = self._encode(conversation)
        if is_bounded and entry.size > self._limits.conversation_bytes:
            raise too_large(self._limits)
        was_due, due = self._read.conversation.due, conversation.due
        if due == was_due:
            return await self._write(record, entry, release=last, is_checkpoint=not last)
        async with self._moving_due(was_due, due):  # That needs the lease, which `leave` ends.
            await self._write(record, entry, release=False, is_checkpoint=not last)

    @override
    async def commit_failure(self, conversation: Conversation) -> None:
        if self._is_finished:
            return
        unconfirmed = self._unconfirmed
        try:
            await self._commit(conversation, last=True, is_bounded=False)
        except ConflictError:
            if unconfirmed is None:
                raise
            self._read = unconfirmed  # That commit got through after all.
            await self._commit(conversation, last=True, is_bounded=False)

    def _encode(self, conversation: Conversation) -> tuple[Record, CacheEntry]:
        read = self._read
        state, turn, checksum = write_records(
            conversation, len(read.conversation.log), read.history_checksum, read.kept_identity
        )
        record = Record(Version(read.version.epoch, read.version.turns + 1), state, [turn])
        return record, read.followed_by(record, conversation, checksum, read.kept_identity)

    async def _write(
        self, record: Record, entry: CacheEntry, *, release: bool, is_checkpoint: bool = False
    ) -> None:
        self._unconfirmed = entry if is_checkpoint else None
        await self._lease.commit(self._read.version, record.state, record.turns[0], release=release)
        self._read, self._unconfirmed, self._is_finished = entry, None, not is_checkpoint
        self._cache.put(self.conversation_id, entry)

    @asynccontextmanager
    async def _moving_due(self, old: float | None, new: float | None) -> AsyncIterator[None]:
        """Keep the index no later than the state, whether or not the block commits."""
        is_sooner = new is not None and (old is None or new < old)
        if is_sooner:
            await self.set_due(new)
        yield
        if not is_sooner and old != new:
            with suppress(StoreError):  # The commit stands. An early wake-up will do nothing.
                await self.set_due(new)

    async def set_due(self, at: float | None) -> None:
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

    async def amend(self, conversation: Conversation, *, release: bool) -> None:
        """Commit any change to the outbox or the timer's retry. The index is left to the caller."""
        read = self._read.conversation
        if (conversation.outbox, conversation.timer_retry) != (read.outbox, read.timer_retry):
            await self._write(*self._encode(conversation), release=release)

    async def save(
        self, conversation: Conversation, expect_turn: int | None, *, overwrite: bool
    ) -> None:
        """Anything but what is there already, as in a rollback, gets new keys."""
        cached, record = await self._acquire()
        identity, was_due, most = "", None, self._limits.conversation_bytes
        try:
            stored = self._read = await self._cache.update(self.conversation_id, cached, record)
            await self._check_turn(expect_turn)
            was_due, most = stored.conversation.due, max(most, stored.size)
            if have_same_content(stored.conversation, conversation):
                identity = stored.kept_identity or record.version.epoch
            elif not overwrite:
                await self._check_holds(conversation)
        except FormatError:
            if expect_turn is not None or not overwrite:  # Otherwise this mends a damaged one.
                raise
        async with self._moving_due(was_due, conversation.due):
            await self.overwrite(record.version, conversation, identity, most)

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

    async def overwrite(
        self, read: Version, conversation: Conversation, identity: str, most_bytes: float = math.inf
    ) -> None:
        """Replace all records, under the lease. With an `identity`, the keys go on from that."""
        state, turn, checksum = write_records(conversation, kept_identity=identity)
        record = Record(Version(self._lease.holder, 1), state, [turn])
        empty = CacheEntry(version=record.version, conversation=Conversation())
        entry = empty.followed_by(record, conversation.copy(), checksum, identity)
        if entry.size > most_bytes:
            raise too_large(self._limits)
        await self._lease.commit(read, state, turn, replace=True, release=False)
        conversation.stored_as = entry.conversation.stored_as
        self._cache.put(self.conversation_id, entry)

    async def restart(self) -> None:
        conversation = await self.begin()
        if conversation.pause or conversation.events:
            conversation.restart()
            await self._commit(conversation, last=True, is_bounded=False)
        await self.forget_if_new()

    async def delete(self) -> None:
        await self._lease.acquire(_NO_TURNS, anyio.lowlevel.checkpoint)
        await self._lease.delete_conversation()
        self._cache.put(self.conversation_id, None)

    @override
    async def leave(self) -> None:
        await self._lease.release()

    @override
    def abandon(self) -> None:
        self._lease.abandon()
