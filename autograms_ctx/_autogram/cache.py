"""The conversations that a worker has seen lately, so that it reads only the turns it lacks."""

import threading
from contextlib import suppress
from typing import NamedTuple

from .._base.errors import FormatError
from .._core.conversation import Conversation
from .._core.formats import from_records
from .._core.store import Record, Store, Version

MAX_CONVERSATIONS = 2_000
MAX_CHARS = 64_000_000
_SEAL = 16


class Known(NamedTuple):
    """A conversation as of one version. It is only ever copied, never changed."""

    version: Version
    conversation: Conversation
    chain: int
    seal: str  # The start of the state record, which has its checksum.
    history_chars: int
    chars: int  # With the state.

    @staticmethod
    def of(
        version: Version, conversation: Conversation, chain: int, state: str, chars: int
    ) -> "Known":
        return Known(version, conversation, chain, state[:_SEAL], chars, chars + len(state))


class Cache:
    """Least recently used goes first. The store checks every version, so none is ever stale."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._known: dict[str, Known] = {}
        self._chars = 0

    def get(self, id: str) -> Known | None:
        return self._known.get(id)

    def put(self, id: str, known: Known | None) -> None:
        with self._lock:
            if old := self._known.pop(id, None):
                self._chars -= old.chars
            if known:
                self._known[id] = known
                self._chars += known.chars
            while len(self._known) > (1 if self._chars > MAX_CHARS else MAX_CONVERSATIONS):
                self._chars -= self._known.pop(next(iter(self._known))).chars

    async def load(self, store: Store, id: str) -> Conversation | None:
        known = self.get(id)
        record = await store.read(id, known.version if known else None)
        return (await self.update(store, id, known, record)).conversation if record else None

    async def update(self, store: Store, id: str, known: Known | None, record: Record) -> Known:
        """Bring `known` up to `record`, which the store gave in answer to its version."""
        if known and known.version == record.version and known.seal == record.state[:_SEAL]:
            return known
        if known and len(record.turns) < record.version.turns:
            with suppress(FormatError):
                return self._add(id, known, record)
            # The store has gone back to a backup or a replica, and on from there by another way.
            record = await store.read(id, None) or record
        start = Known.of(record.version, Conversation(), 0, "", 0)
        return self._add(id, start, record) if record.version.turns else start

    def _add(self, id: str, known: Known, record: Record) -> Known:
        version, state, turns = record
        what, chars = f"Conversation {id!r}", known.history_chars + sum(map(len, turns))
        conversation, chain = from_records(
            state, turns, known.conversation.log.copy(), known.chain, what
        )
        known = Known.of(version, conversation.copy(), chain, state, chars)
        self.put(id, known)
        return known
