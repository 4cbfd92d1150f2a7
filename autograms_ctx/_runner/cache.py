"""The conversations that a worker has seen lately, so that it reads only the turns it lacks."""

from contextlib import suppress
from dataclasses import dataclass
from typing import cast

from .._concurrency import ForkAware
from .._conversation import Conversation, read_records, state_checksum
from .._errors import FormatError
from ..stores import DueIndex, Record, Store, Version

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
