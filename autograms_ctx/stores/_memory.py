"""The default store.

To encode a turn costs more than the rest of it, so an `Autogram` leaves the conversation itself
here. It is written as records only when someone asks for those, by a method of `Store`.
"""

import math
import os
import threading
import time

from .._core.conversation import Conversation
from .._core.formats import from_records, to_records
from .._core.log import Log
from .._core.store import Record, Version, turns_known
from ._base import BaseStore, check_idle, conflict


class _Row:
    """A conversation as records, as an object, or both. With no `state`, the object is newer."""

    __slots__ = (
        *("epoch", "touched", "holder", "expires"),
        *("state", "turns", "conversation", "_entries", "_chain"),
    )

    def __init__(self, epoch: str) -> None:
        self.epoch, self.touched = epoch, time.monotonic()
        self.holder: object = None
        self.expires = -math.inf
        self.state = ""
        self.turns: list[str] = []
        self.conversation: Conversation | None = None
        self._entries = self._chain = 0  # How much of the object's log `turns` hold, and its sum.

    def exists(self) -> bool:
        return bool(self.turns or self.conversation)

    def record(self, known: Version | None) -> Record:
        if self.conversation and not self.state:
            self.state, turn, self._chain = to_records(
                self.conversation, self._entries, self._chain
            )
            self._entries = len(self.conversation.log)
            self.turns.append(turn)
        version = Version(self.epoch, len(self.turns))
        return Record(version, self.state, self.turns[turns_known(version, known) :])

    def decoded(self, id: str) -> Conversation:
        if not self.turns:
            return Conversation()
        what = f"Conversation {id!r}"
        conversation, self._chain = from_records(self.state, self.turns, Log(), 0, what)
        self.conversation, self._entries = conversation.copy(), len(conversation.log)
        return self.conversation


class Shelf:
    """The rows, and the shorter way to them. A conversation here is copied, and never changed."""

    def __init__(self) -> None:
        self.rows: dict[str, _Row] = {}
        self.lock = threading.RLock()  # A turn that the collector ends may release at any time.

    def lend(self, id: str, holder: object) -> tuple[str, Conversation] | None:
        """Like `acquire`, with a lease that needs no renewal. Gives the epoch too."""
        with self.lock:
            row = self.rows.get(id)
            if row is None:
                row = self.rows[id] = _Row(os.urandom(12).hex())
            elif row.holder and row.expires > time.monotonic():
                return None
            row.holder, row.expires = holder, math.inf
            return row.epoch, row.conversation or row.decoded(id)

    def keep(self, id: str, holder: object, conversation: Conversation, release: bool) -> None:
        with self.lock:
            row = self.rows.get(id)
            if row is None or row.holder is not holder:
                raise conflict(id)
            row.state, row.conversation, row.touched = "", conversation, time.monotonic()
            if release:
                row.holder, row.expires = None, -math.inf

    def release(self, id: str, holder: object) -> None:
        with self.lock:
            if (row := self.rows.get(id)) and row.holder == holder:
                row.holder, row.expires = None, -math.inf

    def peek(self, id: str) -> Conversation | None:
        with self.lock:
            row = self.rows.get(id)
            return (row.conversation or row.decoded(id)) if row and row.exists() else None


class InMemoryStore(BaseStore):
    """Keeps conversations until the process ends.

    A holder cannot die without the store, so by default a lease never expires. An `Autogram` takes
    a shorter way than `acquire` and `commit`. To watch or break those in a test, use a subclass.
    """

    def __init__(self, *, lease_seconds: float = math.inf) -> None:
        super().__init__(lease_seconds)
        self._shelf = Shelf()
        self._rows, self._lock = self._shelf.rows, self._shelf.lock

    async def acquire(self, id: str, holder: str, known: Version | None) -> Record | None:
        with self._lock:
            row, now = self._rows.get(id), time.monotonic()
            if row is None:
                row = self._rows[id] = _Row(holder)
            elif row.expires > now and row.holder != holder:
                return None
            row.holder, row.expires = holder, now + self.lease_seconds
            return row.record(known)

    async def renew(self, id: str, holder: str) -> None:
        with self._lock:
            if (row := self._rows.get(id)) and row.holder == holder:
                row.expires = time.monotonic() + self.lease_seconds

    async def release(self, id: str, holder: str) -> None:
        self._shelf.release(id, holder)

    async def commit(
        self,
        id: str,
        holder: str,
        read: Version,
        state: str,
        turn: str,
        *,
        replace: bool,
        release: bool,
    ) -> None:
        with self._lock:
            row = self._rows.get(id)
            if row is None or row.holder != holder or (row.epoch, len(row.turns)) != read:
                raise conflict(id)
            if replace:
                row.epoch, row.turns = holder, []
            row.state, row.conversation, row.touched = state, None, time.monotonic()
            row.turns.append(turn)
            if release:
                row.holder, row.expires = None, -math.inf

    async def read(self, id: str, known: Version | None) -> Record | None:
        with self._lock:
            row = self._rows.get(id)
            return row.record(known) if row and row.exists() else None

    async def delete(self, id: str) -> None:
        with self._lock:
            self._rows.pop(id, None)

    async def conversations(self) -> list[str]:
        with self._lock:
            return sorted(id for id, row in self._rows.items() if row.exists())

    async def prune(self, idle_seconds: float) -> int:
        with self._lock:
            now = time.monotonic()
            before = now - check_idle(idle_seconds)
            idle = [
                i for i, row in self._rows.items() if row.touched <= before and row.expires <= now
            ]
            return sum(self._rows.pop(id).exists() for id in idle)


def shelf_of(store: object) -> Shelf | None:
    """The shorter way into `store`. A subclass has none: it may have its own `commit`."""
    return store._shelf if type(store) is InMemoryStore else None
