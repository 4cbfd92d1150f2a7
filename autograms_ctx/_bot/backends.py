"""Where a conversation lives between turns: in the caller's `MemoryObject`, or in a store.

A turn sees either place as a `Backend`. Only `Backend.commit` changes a conversation. A store is
read through the bot's `Cache`, so that a turn reads and decodes only the turns that this worker has
not yet seen.
"""

import math
import time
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
from .._history import Entry, size_of
from .._limits import Limits, exceeded
from .._state import Conversation, have_same_content, read_records, state_checksum, write_records
from ..stores import DueIndex, Record, Store, Version
from .leases import Lease, is_alive

MAX_CONVERSATIONS = 2_000
MAX_BYTES = 64_000_000
# Conversations above this size have a budget of their own, so that one cannot evict all the rest.
_LARGE_BYTES, _MAX_LARGE_BYTES = 8_000_000, 300_000_000


def _stored_bytes(record: str) -> int:
    return len(record) if record.isascii() else len(record.encode())


@dataclass(slots=True, kw_only=True)
class CacheEntry:
    """A decoded conversation as of one version. It is only ever copied, never changed."""

    version: Version
    conversation: Conversation
    # What its idempotency keys are made from, after an overwrite that had to keep them. If this is
    # empty, they are made from the version's epoch.
    kept_identity: str = ""
    history_checksum: int = 0
    history_size: int = 0  # The bytes of the turn records.
    size: int = 0  # The bytes of the turn records and the state record.

    def followed_by(
        self, record: Record, conversation: Conversation, history_checksum: int, kept_identity: str
    ) -> "CacheEntry":
        """Return the entry for `conversation`, which is this entry's plus the turns of `record`."""
        history_size = self.history_size + sum(map(_stored_bytes, record.turns))
        conversation.stored_as = (state_checksum(record.state),)
        return CacheEntry(
            version=record.version,
            conversation=conversation,
            kept_identity=kept_identity,
            history_checksum=history_checksum,
            history_size=history_size,
            size=history_size + _stored_bytes(record.state),
        )


class _BoundedEntries:
    """Cache entries within a budget of bytes. The entry that was added longest ago is evicted
    first.

    The newest entry always stays, even if it alone is over the budget.
    """

    def __init__(self, max_bytes: int) -> None:
        self.entries: dict[str, CacheEntry] = {}
        self._bytes, self._max_bytes = 0, max_bytes

    def remove(self, id: str) -> None:
        if old := self.entries.pop(id, None):
            self._bytes -= old.size

    def add(self, id: str, entry: CacheEntry) -> None:
        self.entries[id] = entry
        self._bytes += entry.size
        while len(self.entries) > 1 and self._is_over_budget():
            self.remove(next(iter(self.entries)))

    def _is_over_budget(self) -> bool:
        return self._bytes > self._max_bytes or len(self.entries) > MAX_CONVERSATIONS


class Cache(ForkAware):
    """The conversations of one store that this worker has decoded lately.

    Every use asks the store for the current version, so no entry is ever served stale.
    """

    def __init__(self, store: Store) -> None:
        self.store = store
        has_index = hasattr(store, "set_due") and hasattr(store, "claim_due")
        self.index = cast(DueIndex, store) if has_index else None
        super().__init__()
        self._small, self._large = _BoundedEntries(MAX_BYTES), _BoundedEntries(_MAX_LARGE_BYTES)

    def get(self, id: str) -> CacheEntry | None:
        return self._small.entries.get(id) or self._large.entries.get(id)

    def put(self, id: str, entry: CacheEntry | None) -> None:
        """Set the entry of `id`, or remove it if `entry` is None."""
        with self._lock:
            self._small.remove(id)
            self._large.remove(id)
            if entry:
                (self._large if entry.size > _LARGE_BYTES else self._small).add(id, entry)

    async def load(self, id: str) -> Conversation | None:
        """Read a conversation without its lease. The result is shared: copy it to change it."""
        cached = self.get(id)
        record = await self.store.read(id, cached.version if cached else None)
        return (await self.update(id, cached, record)).conversation if record else None

    async def update(self, id: str, cached: CacheEntry | None, record: Record) -> CacheEntry:
        """Return the up-to-date entry. `record` is the store's answer to `cached.version`."""
        current = record.version, state_checksum(record.state)
        if cached and (cached.version, *cached.conversation.stored_as) == current:
            return cached
        if cached and len(record.turns) < record.version.turns:
            with suppress(FormatError):
                return self._add(id, cached, record)
            # The new turns do not continue the cached history. The store must have gone back to a
            # backup or a replica, and taken other turns since. So read the whole conversation.
            record = await self.store.read(id, None) or record
        empty = CacheEntry(version=record.version, conversation=Conversation())
        return self._add(id, empty, record) if record.version.turns else empty

    def _add(self, id: str, before: CacheEntry, record: Record) -> CacheEntry:
        """Decode the turns of `record` on top of `before`, and cache the result."""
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


_NO_TURNS = Version("*", 0)  # As `known`, it lets a store leave out the history.


def too_large(limits: Limits) -> LimitError:
    error = exceeded(limits, "conversation_bytes", "The conversation would grow too large")
    error.add_note("Or drop attachments or text with bot.redact(), or use a new conversation_id.")
    return error


@dataclass(slots=True)
class _Sighting:
    """A conversation's committed counts at one moment. They are None until they have been read."""

    moves: int | None = None
    seen_turn: int | None = None


class Arrival:
    """What the sender of a message or an event could have known of the conversation.

    A turn may wait before it runs, and the program may move meanwhile. Either of two things shows
    that a move came after the turn's arrival:

    1. The move had not been made when the turn first read the conversation. A turn that queues
       behind another in this process uses that turn's latest reading.
    2. The time of the move lies between the arrival and now. That covers a store that was slow to
       answer the first read. Any other time proves nothing, so workers' clocks need not agree.
    """

    def __init__(self) -> None:
        self._time = time.time()
        self._first = self._latest = _Sighting()

    def queue_behind(self, running: "Arrival") -> None:
        self._first = running._latest

    def look_at(self, conversation: Conversation) -> None:
        """Note the conversation as it has just been read."""
        for sighting in self._first, self._latest:
            if sighting.moves is None:
                sighting.moves, sighting.seen_turn = conversation.moves, conversation.seen_turn
        self._latest = _Sighting(conversation.moves, conversation.seen_turn)

    def precedes(self, move: int, at: float) -> bool:
        """Whether the turn arrived before the move of that number, which was made at that time."""
        return move > (self._first.moves or 0) or self._time < at <= time.time()

    def crosses(self, conversation: Conversation) -> bool:
        """Whether the message was sent before its sender could see what the last move said."""
        seen = min(self._first.seen_turn or 0, conversation.seen_turn)
        return seen < conversation.moves or self.precedes(conversation.moves, conversation.moved_at)


class Backend(ABC):
    """One turn's access to one conversation. However the turn ends, it must call `leave`."""

    key: Hashable  # Equal for all backends of one conversation in this process. It names the queue.
    conversation_id: str | None = None
    keeps_deadlines = True  # False for a store that has no due index.
    identity: str  # The random part of the conversation's idempotency keys. `begin` sets it.
    arrival: Arrival

    @abstractmethod
    async def begin(self) -> Conversation:
        """Return a working copy of the conversation, for the turn to change."""

    @abstractmethod
    async def commit(self, conversation: Conversation, *, last: bool) -> None:
        """Keep `conversation`, which nobody may change afterwards.

        `last` is false for a checkpoint, after which the turn goes on.
        """

    async def commit_failure(self, conversation: Conversation) -> None:
        """Make the last commit of a turn that has failed."""
        await self.commit(conversation, last=True)

    @abstractmethod
    def memory_for_caller(self, conversation: Conversation) -> MemoryObject:
        """Return the memory that the caller gets from a turn with this working copy."""

    def has_room(self, entries: list[Entry]) -> bool:
        """Return False if committing `entries` is sure to exceed `conversation_bytes`."""
        return True

    async def forget_if_new(self) -> bool:
        """Return whether `begin` found no conversation, and if so undo what `begin` created.

        A store creates an empty row when the lease of an unknown id is taken.
        """
        return False

    async def leave(self) -> None:  # noqa: B027
        """Give up the lease, if one is still held."""

    def abandon(self) -> None:  # noqa: B027
        """Note that the turn will never go on. Any event loop may then call `leave` for it."""


class ObjectBackend(Backend):
    """The caller's `MemoryObject`. A commit changes it in place, unless other code has done so."""

    def __init__(self, memory: MemoryObject) -> None:
        self._memory, self.conversation = memory, conversation_of(memory, "memory_object")
        self.key, self.arrival = id(self.conversation), Arrival()

    @override
    async def begin(self) -> Conversation:
        self.identity = self.conversation.identity()
        self._read = self.conversation.snapshot()
        conversation = self.conversation.copy(self._read[0])
        # If the memory was loaded from a store during a delivery, it will never hear the outcome.
        conversation.outbox = conversation.outbox.without_sender()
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
    """A conversation in a store, held under its lease and read through the worker's cache.

    Besides turns, it serves the timers, and the bot's `save`, `redact`, `restart` and `delete`.
    """

    conversation_id: str

    def __init__(self, cache: Cache, conversation_id: str, limits: Limits) -> None:
        self.conversation_id, self.key = conversation_id, (id(cache.store), conversation_id)
        self._cache, self._lease = cache, Lease(cache.store, conversation_id, limits)
        self._limits = limits
        self.keeps_deadlines, self.arrival = cache.index is not None, Arrival()
        # A checkpoint whose commit was cancelled or failed, but that the store may have kept.
        self._unconfirmed_checkpoint: CacheEntry | None = None
        self._has_last_commit = False  # Once true, no later failure of the turn is stored.

    async def _acquire(self) -> tuple[CacheEntry | None, Record]:
        cached = self._cache.get(self.conversation_id)
        return cached, await self._lease.acquire(
            cached.version if cached else None, self._note_arrival
        )

    async def _note_arrival(self) -> None:
        """Read the conversation as it was when this turn arrived, while another worker holds it."""
        with suppress(FormatError):
            self.arrival.look_at(await self._cache.load(self.conversation_id) or Conversation())

    @override
    async def begin(self, own_sender: str = "") -> Conversation:
        """Take the lease, and return a working copy of the conversation.

        A result that a dead worker was delivering counts as not sent. `own_sender` is this worker's
        sender, if it has one, which is known to be alive.
        """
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
        self._has_last_commit = False
        return conversation

    @override
    def has_room(self, entries: list[Entry]) -> bool:
        files = sum(len(x.data or b"") for entry in entries for x in entry.attachments)
        size = sum(map(size_of, entries)) + files * 4 // 3  # They are stored in base64.
        return self._read.size + size <= self._limits.conversation_bytes

    @override
    async def commit(self, conversation: Conversation, *, last: bool) -> None:
        await self._commit(conversation, last=last, is_bounded=last)

    async def _commit(self, conversation: Conversation, *, last: bool, is_bounded: bool) -> None:
        """Write `conversation`, and keep the due index in step with it.

        Only if `is_bounded` does `conversation_bytes` apply. A checkpoint or a failure records what
        has already happened, so it is kept at any size.
        """
        record, entry = self._encode(conversation)
        if is_bounded and entry.size > self._limits.conversation_bytes:
            raise too_large(self._limits)
        was_due, due = self._read.conversation.due, conversation.due
        if due == was_due:
            return await self._write(record, entry, release=last, is_checkpoint=not last)
        # Updating the index after the commit needs the lease, so `leave` ends it.
        async with self._updating_due_index(was_due, due):
            await self._write(record, entry, release=False, is_checkpoint=not last)

    @override
    async def commit_failure(self, conversation: Conversation) -> None:
        if self._has_last_commit:
            return
        unconfirmed = self._unconfirmed_checkpoint
        try:
            await self._commit(conversation, last=True, is_bounded=False)
        except ConflictError:
            if unconfirmed is None:
                raise
            self._read = unconfirmed  # The store kept that checkpoint after all.
            await self._commit(conversation, last=True, is_bounded=False)

    def _encode(self, conversation: Conversation) -> tuple[Record, CacheEntry]:
        """Return the records of the next commit, and the cache entry that will follow from it."""
        read = self._read
        state, turn, checksum = write_records(
            conversation, len(read.conversation.log), read.history_checksum, read.kept_identity
        )
        record = Record(Version(read.version.epoch, read.version.turns + 1), state, [turn])
        return record, read.followed_by(record, conversation, checksum, read.kept_identity)

    async def _write(
        self, record: Record, entry: CacheEntry, *, release: bool, is_checkpoint: bool = False
    ) -> None:
        self._unconfirmed_checkpoint = entry if is_checkpoint else None
        await self._lease.commit(self._read.version, record.state, record.turns[0], release=release)
        self._read, self._unconfirmed_checkpoint, self._has_last_commit = (
            entry,
            None,
            not is_checkpoint,
        )
        self._cache.put(self.conversation_id, entry)

    @asynccontextmanager
    async def _updating_due_index(
        self, old: float | None, new: float | None
    ) -> AsyncIterator[None]:
        """Move the due index's entry from `old` to `new`, around a block that commits.

        The two writes are not atomic, and the entry must never be later than the stored deadline,
        or a wake-up would be missed. So the entry moves earlier before the commit, and later only
        after it.
        """
        is_sooner = new is not None and (old is None or new < old)
        if is_sooner:
            await self.set_due(new)
        yield
        if not is_sooner and old != new:
            with suppress(StoreError):  # The commit stands, and an early wake-up is harmless.
                await self.set_due(new)

    async def set_due(self, at: float | None) -> None:
        """Set the conversation's entry in the due index, or clear it with None."""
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
        # An empty row that an earlier, failed turn has made must stay: its epoch gives that turn's
        # retry the same idempotency keys.
        if version == (self._lease.holder, 0):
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
        """Replace the stored conversation, for `bot.save`.

        The idempotency keys stay only if the content is what is stored already. Anything else, such
        as a rollback, gets new keys.
        """
        cached, record = await self._acquire()
        identity, was_due, max_bytes = "", None, self._limits.conversation_bytes
        try:
            stored = self._read = await self._cache.update(self.conversation_id, cached, record)
            await self._check_turn(expect_turn)
            was_due, max_bytes = stored.conversation.due, max(max_bytes, stored.size)
            if have_same_content(stored.conversation, conversation):
                identity = stored.kept_identity or record.version.epoch
            elif not overwrite:
                await self._check_not_stale(conversation)
        except FormatError:
            # Only an unconditional overwrite may replace a conversation that cannot be read.
            if expect_turn is not None or not overwrite:
                raise
        async with self._updating_due_index(was_due, conversation.due):
            await self._overwrite(record.version, conversation, identity, max_bytes)

    async def _check_not_stale(self, conversation: Conversation) -> None:
        """Raise `StaleTurnError` if saving `conversation` would undo a commit or a deletion."""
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
        """Replace the conversation with `redacted(conversation)`, and keep its idempotency keys.

        Returns whether the conversation exists.
        """
        conversation = await self.begin()
        if await self.forget_if_new():
            return False
        await self._overwrite(self._read.version, redacted(conversation), self.identity)
        return True

    async def _overwrite(
        self, read: Version, conversation: Conversation, identity: str, max_bytes: float = math.inf
    ) -> None:
        """Replace all of the conversation's records. The lease must be held, and stays held.

        Idempotency keys go on being made from `identity`. If that is empty, they start afresh.
        """
        state, turn, checksum = write_records(conversation, kept_identity=identity)
        record = Record(Version(self._lease.holder, 1), state, [turn])
        empty = CacheEntry(version=record.version, conversation=Conversation())
        entry = empty.followed_by(record, conversation.copy(), checksum, identity)
        if entry.size > max_bytes:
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
