"""A conversation in a store, held under its lease: its commits, and the writes that go with them.

Beside its records, a store has a conversation's files, and entries in the due index and the event
index. No write covers two of these, so each commit keeps to one order: before the records, add all
that either the old or the new ones need; after them, remove what only the old ones needed.
"""

import math
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

from typing_extensions import override

from .._context import MemoryObject, as_memory
from .._errors import ConflictError, FormatError, LimitError, StoreError
from .._history import (
    Attachment,
    Entry,
    Log,
    belongs_apart,
    size_of,
    size_of_file,
    unread_in,
)
from .._limits import Limits, exceeded
from .._state import (
    Conversation,
    Letter,
    earliest,
    write_records,
)
from ..stores import Record, Version
from .backends import Arrival, Backend
from .cache import Cache, CacheEntry
from .leases import Lease, is_alive
from .news import announce

SIZE_LIMITS = "conversation_bytes", "stored_attachment_bytes"


def too_large(limits: Limits, name: str = "conversation_bytes") -> LimitError:
    error = exceeded(limits, name, "The conversation would grow too large")
    error.add_note("Or drop attachments or text with bot.redact(), or use a new conversation_id.")
    return error


def lack_of_room(
    read: CacheEntry, entries: Sequence[Entry], limits: Limits, *, keeps_files_apart: bool
) -> LimitError | None:
    """The error, if adding `entries` to a stored conversation is sure to exceed a limit."""
    size, apart = sum(map(size_of, entries)), 0
    for file in (file for entry in entries for file in entry.attachments):
        if keeps_files_apart and belongs_apart(file):
            apart += size_of_file(file)
        else:
            size += size_of_file(file) * 4 // 3  # In base64.
    if apart and read.conversation.log.bytes_apart + apart > limits.stored_attachment_bytes:
        return too_large(limits, "stored_attachment_bytes")
    return too_large(limits) if read.size + size > limits.conversation_bytes else None


class Indexed(NamedTuple):
    """What a store's indexes are to say of a conversation."""

    due: float | None = None
    events: frozenset[str] = frozenset()


class Room(NamedTuple):
    """The bytes that a conversation may take, in its records and in its files."""

    records: float = math.inf
    apart: float = math.inf


class StoreBackend(Backend):
    """One turn's access to it, through the worker's cache."""

    conversation_id: str

    def __init__(self, cache: Cache, conversation_id: str, limits: Limits) -> None:
        self.conversation_id, self.key = conversation_id, (id(cache.store), conversation_id)
        self._cache, self._lease = cache, Lease(cache.store, conversation_id, limits)
        self._limits, self._files = limits, cache.files_of(conversation_id)
        self._has_new_files = False  # The working copy's log has bytes that are stored apart.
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

        What a dead worker was delivering counts as not sent. `own_sender` is this worker's
        sender, if it has one, which is known to be alive.
        """
        cached, record = await self._acquire()
        self._read = await self._cache.update(self.conversation_id, cached, record)
        self.identity = self._read.kept_identity or record.version.epoch
        if self._read.has_files_inside:
            await self._overwrite(self._read.version, self._read.conversation.copy(), self.identity)
        return await self._working_copy(own_sender)

    async def _working_copy(self, own_sender: str) -> Conversation:
        conversation = self._read.conversation.copy()
        item = conversation.outbox.sending
        if (
            item
            and item.sender != own_sender
            and not await is_alive(self._cache.store, item.sender)
        ):
            conversation.outbox = conversation.outbox.without_sender()
        self.arrival.look_at(conversation)
        self._has_last_commit = self._has_new_files = False
        return conversation

    @override
    def lack_of_room(self, entries: Sequence[Entry]) -> LimitError | None:
        return lack_of_room(self._read, entries, self._limits, keeps_files_apart=bool(self._files))

    @override
    async def commit(self, conversation: Conversation, *, last: bool) -> None:
        await self._commit(conversation, last=last, is_bounded=last)

    async def _commit(self, conversation: Conversation, *, last: bool, is_bounded: bool) -> None:
        """Write `conversation`, with its new files, and keep the indexes in step with it.

        Only if `is_bounded` do the limits on its size apply. A checkpoint or a failure records what
        has already happened, so it is kept at any size.
        """
        read, files = self._read.conversation, dict[str, Attachment]()
        if conversation.log.branch != read.log.branch:
            await self._commit_rewound(conversation, last=last, is_bounded=is_bounded)
            return
        if self._files and conversation.log.has_attachments:
            new_entries = conversation.log.since(len(read.log))
            self._has_new_files |= any(entry.attachments for entry in new_entries)
            if is_bounded and (error := self.lack_of_room(new_entries)):
                raise error
            if self._has_new_files:
                conversation, files = self._files.for_records(conversation, read.log)
        record, entry = self._encode(conversation)
        if is_bounded and entry.size > self._limits.conversation_bytes:
            raise too_large(self._limits)
        if self._files and files:
            await self._files.write(self._lease.holder, files, conversation.log)
        old, new = self._indexed(read), self._indexed(conversation)
        if old == new:
            await self._write(record, entry, release=last, is_checkpoint=not last)
            return
        async with self._updating_indexes(old, new) as needs_lease:
            await self._write(
                record, entry, release=last and not needs_lease, is_checkpoint=not last
            )

    async def _commit_rewound(
        self, conversation: Conversation, *, last: bool, is_bounded: bool
    ) -> None:
        """The first commit after a rewind writes the history anew."""
        read, limits, self._has_new_files = self._read, self._limits, True
        room = Room(limits.conversation_bytes, limits.stored_attachment_bytes)
        room = room if is_bounded else Room()
        indexed = self._indexed(read.conversation), self._indexed(conversation)
        async with self._updating_indexes(*indexed):
            try:
                await self._overwrite(read.version, conversation, self.identity, room, last=last)
            except StoreError:
                if self._read is read:  # Otherwise the commit stands, with a file too many.
                    raise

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
        self._trim_files(conversation)
        state, turn, checksum = write_records(
            conversation, len(read.conversation.log), read.history_checksum, read.kept_identity
        )
        record = Record(Version(read.version.epoch, read.version.turns + 1), state, [turn])
        return record, read.followed_by(record, conversation, checksum, read.kept_identity)

    def _trim_files(self, conversation: Conversation) -> None:
        """It is about to be cached, and keeps at hand only the files that the next turn needs."""
        if conversation.log.files:
            conversation.log.keep_files(conversation.entries_in_use(self._limits.attachments_shown))

    async def _write(
        self, record: Record, entry: CacheEntry, *, release: bool, is_checkpoint: bool = False
    ) -> None:
        self._unconfirmed_checkpoint = entry if is_checkpoint else None
        await self._lease.commit(self._read.version, record.state, record.turns[0], release=release)
        self._unconfirmed_checkpoint, self._has_last_commit = None, not is_checkpoint
        self._note_written(entry)

    def _note_written(self, entry: CacheEntry) -> None:
        self._read = entry
        self._cache.put(self.conversation_id, entry)
        announce(self._cache.store, "commit", self.conversation_id)

    def _indexed(self, conversation: Conversation) -> Indexed:
        waits = conversation.pause.events if conversation.pause and self._files else ()
        return Indexed(conversation.due, frozenset(wait.name for wait in waits))

    @asynccontextmanager
    async def _updating_indexes(self, old: Indexed, new: Indexed) -> AsyncIterator[bool]:
        """Take the indexes from `old` to `new`, around a block that commits.

        The block is told whether the lease is still needed after it.
        """
        both = Indexed(earliest(old.due, new.due), old.events | new.events)
        await self._set_indexes(old, both)
        yield both != new
        with suppress(StoreError):  # The commit stands, and an entry too many is harmless.
            await self._set_indexes(both, new)
        if both.due != old.due:
            announce(self._cache.store, "due", self.conversation_id)

    async def _set_indexes(self, old: Indexed, new: Indexed) -> None:
        if new.due != old.due:
            await self.set_due(new.due)
        if new.events != old.events and self._files:
            await self._files.store.set_events(self.conversation_id, self._lease.holder, new.events)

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
    async def letters(self) -> list[Letter]:
        return await self._cache.letters(self.conversation_id)

    @override
    async def forget_if_new(self) -> bool:
        version = self._read.version
        # An empty row that an earlier, failed turn has made must stay: its epoch gives that turn's
        # retry the same idempotency keys.
        if version == (self._lease.holder, 0):
            if self._files:  # A message may have been submitted meanwhile, and must stay.
                await self._lease.settle(self._files.store, (), time.time(), None)
            else:
                await self._lease.delete_conversation()
        return not version.turns

    async def _overwrite(
        self,
        read: Version,
        conversation: Conversation,
        identity: str,
        room: Room = Room(),  # noqa: B008  (it is a tuple)
        *,
        last: bool = True,
    ) -> None:
        """Replace all of the conversation's records and files. The lease is held, and stays held.

        Idempotency keys go on being made from `identity`. If that is empty, they start afresh.
        """
        holder, log, keys = self._lease.holder, conversation.log, set[str]()
        files = dict[str, Attachment]((x.key, x) for x in unread_in(log.entries_with_files()))
        if self._files:
            keys = set(await self._files.store.file_keys(self.conversation_id))
            stored, new_files = self._files.for_records(conversation, Log())
            files |= new_files
        else:
            await log.read_files(log.entries_with_files())
            stored = conversation.with_entries(log.whole())
        self._trim_files(stored)
        state, turn, checksum = write_records(stored, kept_identity=identity)
        record = Record(Version(holder, 1), state, [turn])
        empty = CacheEntry(version=record.version, conversation=Conversation())
        entry = empty.followed_by(record, stored, checksum, identity)
        if stored.log.bytes_apart > room.apart:
            raise too_large(self._limits, "stored_attachment_bytes")
        if entry.size > room.records:
            raise too_large(self._limits)
        if self._files:
            await self._files.write(holder, {key: files[key] for key in files.keys() - keys}, log)
        self._unconfirmed_checkpoint = None if last else entry
        await self._lease.commit(read, state, turn, replace=True, release=False)
        self._unconfirmed_checkpoint, self._has_last_commit = None, last
        conversation.stored_as = entry.conversation.stored_as
        self._note_written(entry)
        if self._files and (unused := keys - files.keys()):
            # A file that was listed before the inbox is read cannot belong to a later letter.
            waiting = unread_in(letter.message for letter in await self.letters())
            await self._files.remove(holder, unused - {file.key for file in waiting})

    @override
    async def leave(self) -> None:
        await self._lease.release()

    @override
    def abandon(self) -> None:
        self._lease.abandon()
