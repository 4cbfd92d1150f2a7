"""What one worker has decoded of a store's conversations, so that it reads only what is new."""

from contextlib import suppress
from dataclasses import dataclass
from typing import cast

from .._concurrency import ForkAware
from .._errors import FormatError
from .._history import size_of_file
from .._state import Conversation, Letter, read_inbox_record, read_records, state_checksum
from ..stores import DueIndex, MessageStore, Record, Store, Version
from .files import Files, has_files_inside

NO_TURNS = Version("*", 0)  # As `known`, it lets a store leave out the history.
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
    has_files_inside: bool = False  # Then the next turn moves them out of the records.

    @property
    def weight(self) -> int:
        """`size`, with the files that it has at hand."""
        files = self.conversation.log.files
        return self.size + sum(map(size_of_file, files.values())) if files else self.size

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
            self._bytes -= old.weight

    def add(self, id: str, entry: CacheEntry) -> None:
        self.entries[id] = entry
        self._bytes += entry.weight
        while len(self.entries) > 1 and self._is_over_budget():
            self.remove(next(iter(self.entries)))

    def _is_over_budget(self) -> bool:
        return self._bytes > self._max_bytes or len(self.entries) > MAX_CONVERSATIONS


def _takes_messages(cls: type) -> bool:
    """Whether stores of this class are to be used as a `MessageStore`.

    A wrapper or a subclass that has its own `commit` and `read` may encrypt its records. So it does
    not get the other methods by inheritance or by `__getattr__`, which would store text in clear.
    """
    for base in cls.__mro__:
        if "post" in vars(base) and "write_files" in vars(base):
            return hasattr(cls, "settle")
        if "commit" in vars(base) and "read" in vars(base):
            break
    return False


class Cache(ForkAware):
    """The conversations of one store that this worker has decoded lately.

    Every use asks the store for the current version, so no entry is ever served stale.
    """

    def __init__(self, store: Store) -> None:
        self.store = store
        has_index = hasattr(store, "set_due") and hasattr(store, "claim_due")
        self.index = cast(DueIndex, store) if has_index else None
        self.message_store = cast(MessageStore, store) if _takes_messages(type(store)) else None
        super().__init__()
        self._small, self._large = _BoundedEntries(MAX_BYTES), _BoundedEntries(_MAX_LARGE_BYTES)

    def needed_for(self, what: str) -> MessageStore:
        """Return `message_store`, or raise an error that says that `what` needs one."""
        if self.message_store is None:
            raise TypeError(
                f"{what} needs a store with an inbox, and {type(self.store).__name__} has none. "
                "Use a built-in store, or give yours the methods of stores.MessageStore. "
                "A subclass that defines `commit` and `read` may encrypt its records, and so must "
                "define `post` and `write_files` itself."
            )
        return self.message_store

    def files_of(self, id: str) -> Files | None:
        return None if self.message_store is None else Files(self.message_store, id)

    def get(self, id: str) -> CacheEntry | None:
        return self._small.entries.get(id) or self._large.entries.get(id)

    def put(self, id: str, entry: CacheEntry | None) -> None:
        """Set the entry of `id`, or remove it if `entry` is None."""
        with self._lock:
            self._small.remove(id)
            self._large.remove(id)
            if entry:
                (self._large if entry.weight > _LARGE_BYTES else self._small).add(id, entry)

    async def read(self, id: str) -> CacheEntry | None:
        """Read a conversation without its lease."""
        cached = self.get(id)
        record = await self.store.read(id, cached.version if cached else None)
        if record is None:
            self.put(id, None)
            return None
        return await self.update(id, cached, record)

    async def load(self, id: str) -> Conversation | None:
        """Like `read`, for the conversation alone. The result is shared: copy it to change it."""
        return entry.conversation if (entry := await self.read(id)) else None

    async def letters(self, id: str, limit: int = 2**31 - 1) -> list[Letter]:
        """Read the first messages in a conversation's inbox. These are never cached."""
        records = [] if self.message_store is None else await self.message_store.inbox(id, limit)
        return [read_inbox_record(x, f"The inbox of conversation {id!r}") for x in records]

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
        if files := self.files_of(id):  # Every log of this conversation descends from this one.
            empty.conversation.log.read_bytes = files.read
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
        if self.message_store is not None and conversation.log.has_attachments:
            new = conversation.log.since(len(before.conversation.log))
            entry.has_files_inside = before.has_files_inside or has_files_inside(new)
        self.put(id, entry)
        return entry
