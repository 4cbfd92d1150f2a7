"""`InMemoryStore`, the default store."""

import math
import time
from bisect import bisect_left, insort
from dataclasses import dataclass, field

from typing_extensions import override

from .._concurrency import ForkAware
from ._protocol import Record, Version
from ._shared import BaseStore, check_claim, check_due, check_idle, conflict, turns_known


@dataclass(slots=True, kw_only=True)
class _Row:
    """One conversation's records and lease. Times are those of `time.monotonic`, except `due`."""

    epoch: str
    touched: float  # When it was created or last committed.
    holder: str = ""
    expires: float = -math.inf
    due: float | None = None
    state: str = ""
    turns: list[str] = field(default_factory=list)

    def record(self, known: Version | None) -> Record:
        version = Version(self.epoch, len(self.turns))
        return Record(version, self.state, self.turns[turns_known(version, known) :])

    def release(self) -> None:
        self.holder, self.expires = "", -math.inf


class InMemoryStore(BaseStore, ForkAware):
    """Keeps conversations until the process ends.

    By default a lease never expires, since the store ends with the process that holds the lease.
    """

    def __init__(self, *, lease_seconds: float = math.inf) -> None:
        super().__init__(lease_seconds)
        self._rows: dict[str, _Row] = {}
        # The due index, as sorted pairs of (-time, id). The earliest is last, and cheap to remove.
        self._due: list[tuple[float, str]] = []
        # This gives `_lock`. It must be reentrant: the garbage collector can end a turn, and so
        # release its lease, in the middle of any method.
        ForkAware.__init__(self)

    @override
    def _after_fork(self) -> None:
        for row in self._rows.values():
            row.expires = -math.inf  # The holder goes on in the parent, and releases only there.

    async def acquire(self, id: str, holder: str, known: Version | None) -> Record | None:
        with self._lock:
            row, now = self._rows.get(id), time.monotonic()
            if row is None:
                row = self._rows[id] = _Row(epoch=holder, touched=now)
            elif row.expires > now and row.holder != holder:
                return None
            row.holder, row.expires = holder, now + self.lease_seconds
            return row.record(known)

    async def renew(self, id: str, holder: str) -> None:
        with self._lock:
            if (row := self._rows.get(id)) and row.holder == holder:
                row.expires = time.monotonic() + self.lease_seconds

    async def release(self, id: str, holder: str) -> None:
        with self._lock:
            if (row := self._rows.get(id)) and row.holder == holder:
                row.release()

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
            row.state, row.touched = state, time.monotonic()
            row.turns.append(turn)
            if release:
                row.release()

    async def read(self, id: str, known: Version | None) -> Record | None:
        with self._lock:
            row = self._rows.get(id)
            return row.record(known) if row and row.turns else None

    async def delete(self, id: str) -> None:
        with self._lock:
            if id in self._rows:
                self._set_due_entry(id, None)
                del self._rows[id]

    async def conversations(self) -> list[str]:
        with self._lock:
            return sorted(id for id, row in self._rows.items() if row.turns)

    async def prune(self, idle_seconds: float) -> int:
        with self._lock:
            now = time.monotonic()
            before = now - check_idle(idle_seconds)
            idle = [
                id
                for id, row in self._rows.items()
                if row.touched <= before and row.expires <= now and row.due is None
            ]
            return sum(bool(self._rows.pop(id).turns) for id in idle)

    async def set_due(self, id: str, holder: str, at: float | None) -> None:
        at = check_due(at)
        with self._lock:
            row = self._rows.get(id)
            if row is None or row.holder != holder:
                raise conflict(id)
            self._set_due_entry(id, at)

    async def claim_due(self, now: float, until: float, limit: int) -> list[str]:
        now, until, limit = check_claim(now, until, limit)
        with self._lock:
            first = max(bisect_left(self._due, (-now, "")), len(self._due) - limit)
            ids = [id for _, id in reversed(self._due[first:])]
            for id in ids:
                self._set_due_entry(id, until)
            return ids

    def _set_due_entry(self, id: str, at: float | None) -> None:
        row = self._rows[id]
        if row.due is not None:
            del self._due[bisect_left(self._due, (-row.due, id))]
        row.due = at
        if at is not None:
            insort(self._due, (-at, id))
