"""The conversations that a worker has seen lately, so that it reads only the turns it lacks."""

import threading
from typing import NamedTuple

from .._core.conversation import Conversation
from .._core.formats import from_records
from .._core.log import Log
from .._core.store import Record, Version

MAX_CONVERSATIONS = 2_000
MAX_CHARS = 64_000_000


class Known(NamedTuple):
    """A conversation as of one version. It is only ever copied, never changed."""

    version: Version
    conversation: Conversation
    history_chars: int

    @property
    def chars(self) -> int:
        return self.history_chars + len(self.conversation.saved) + len(self.conversation.prompt)

    def copy(self) -> Conversation:
        return self.conversation.copy(self.conversation.saved)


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

    def update(self, id: str, known: Known | None, record: Record) -> Known:
        """Bring `known` up to `record`, which the store gave in answer to its version."""
        if known and known.version == record.version:
            return known
        if not record.version.turns:
            return Known(record.version, Conversation(), 0)
        log, chars = Log(), sum(map(len, record.turns))
        if known and len(record.turns) < record.version.turns:
            log, chars = known.copy().log, chars + known.history_chars
        conversation = from_records(record.state, record.turns, log, f"Conversation {id!r}")
        known = Known(record.version, conversation.copy(conversation.saved), chars)
        self.put(id, known)
        return known
