"""`InMemoryStore`, the default store."""

import math
import time
from bisect import bisect_left, insort
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from itertools import islice

from typing_extensions import override

from .._concurrency import ForkAware
from ._protocol import Record, Version
from ._shared import (
    BaseStore,
    check_claim,
    check_due,
    check_idle,
    check_limit,
    check_post,
    conflict,
    random_token,
    turns_known,
)


@dataclass(slots=True, kw_only=True)
class _Row:
    """One conversation's records and lease. Times are those of `time.monotonic`."""

    epoch: str
    touched: float  # When it was created or last committed.
    holder: str = ""
    expires: float = -math.inf
    state: str = ""
    turns: list[str] = field(default_factory=list)
    inbox: dict[str, str] = field(default_factory=dict)  # In order of arrival.
    files: dict[str, bytes] = field(default_factory=dict)
    events: Collection[str] = ()

    def record(self, known: Version | None) -> Record:
        version = Version(self.epoch, len(self.turns))
        return Record(version, self.state, self.turns[turns_known(version, known) :])

    def release(self) -> None:
        self.holder, self.expires = "", -math.inf


class _Schedule:
    """A time for each of some ids: the due index, or the inboxes' entries."""

    def __init__(self) -> None:
        self.times: dict[str, float] = {}
        # Sorted pairs of (-time, id). The earliest is last, and cheap to remove.
        self._order: list[tuple[float, str]] = []

    def set(self, id: str, at: float | None) -> None:
        if (old := self.times.pop(id, None)) is not None:
            del self._order[bisect_left(self._order, (-old, id))]
        if at is not None:
            self.times[id] = at
            insort(self._order, (-at, id))

    def claim(self, now: float, until: float, limit: int) -> list[str]:
        first = max(bisect_left(self._order, (-now, "")), len(self._order) - limit)
        ids = [id for _, id in reversed(self._order[first:])]
        for id in ids:
            self.set(id, until)
        return ids


class InMemoryStore(BaseStore, ForkAware):
    """Keeps conversations until the process ends.

    By default a lease never expires, since the store ends with the process that holds the lease.
    """

    def __init__(self, *, lease_seconds: float = math.inf) -> None:
        super().__init__(lease_seconds)
        self._rows: dict[str, _Row] = {}
        self._due, self._inboxes = _Schedule(), _Schedule()
        self._events: list[tuple[str, str]] = []  # The event index, as sorted pairs of (name, id).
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
                self._remove(id)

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
                if row.touched <= before and row.expires <= now
                if not (row.inbox or id in self._due.times)
            ]
            return sum(bool(self._remove(id).turns) for id in idle)

    async def set_due(self, id: str, holder: str, at: float | None) -> None:
        at = check_due(at)
        with self._lock:
            self._held(id, holder)
            self._due.set(id, at)

    async def claim_due(self, now: float, until: float, limit: int) -> list[str]:
        with self._lock:
            return self._due.claim(*check_claim(now, until, limit))

    async def post(
        self, id: str, key: str, record: str, files: Mapping[str, bytes], at: float, limit: int
    ) -> str | None:
        at, limit = check_post(at, limit)
        with self._lock:
            row = self._rows.get(id) or _Row(epoch=random_token(), touched=time.monotonic())
            if key not in row.inbox and len(row.inbox) < limit:
                self._inboxes.set(id, self._inboxes.times.get(id, at))
                self._rows[id], row.inbox[key] = row, record
                row.files.update(files)
            return row.inbox.get(key)

    async def inbox(self, id: str, limit: int) -> list[str]:
        limit = check_limit(limit)
        with self._lock:
            row = self._rows.get(id)
            return list(islice(row.inbox.values(), limit)) if row else []

    async def rewrite_inbox(self, id: str, holder: str, records: Mapping[str, str]) -> None:
        with self._lock:
            inbox = self._held(id, holder).inbox
            inbox.update({key: record for key, record in records.items() if key in inbox})

    async def claim_inboxes(self, now: float, until: float, limit: int) -> list[str]:
        with self._lock:
            return self._inboxes.claim(*check_claim(now, until, limit))

    async def settle(
        self, id: str, holder: str, done: Collection[str], at: float | None, due: float | None
    ) -> bool:
        at, due = check_due(at), check_due(due)
        with self._lock:
            row = self._held(id, holder)
            for key in done:
                row.inbox.pop(key, None)
            self._inboxes.set(id, at if row.inbox else None)
            self._due.set(id, due)
            row.release()
            if row.epoch == holder and not (row.turns or row.inbox):
                self._remove(id)
            return bool(row.inbox)

    async def write_files(self, id: str, holder: str, files: Mapping[str, bytes | None]) -> None:
        with self._lock:
            stored = self._held(id, holder).files
            for key, data in files.items():
                if data is None:
                    stored.pop(key, None)
                else:
                    stored[key] = data

    async def read_file(self, id: str, key: str) -> bytes | None:
        row = self._rows.get(id)
        return row.files.get(key) if row else None

    async def file_keys(self, id: str) -> list[str]:
        with self._lock:
            return list(row.files) if (row := self._rows.get(id)) else []

    async def set_events(self, id: str, holder: str | None, names: Collection[str]) -> None:
        if holder is not None:  # This store has always had the index, so no names are unknown.
            with self._lock:
                self._set_events(id, self._held(id, holder), names)

    async def find_events(self, name: str, *, prefix: bool) -> dict[str, bool]:
        found = {}
        with self._lock:
            for place in range(bisect_left(self._events, (name, "")), len(self._events)):
                other, id = self._events[place]
                if not (other.startswith(name) if prefix else other == name):
                    break
                found[id] = True
        return found

    async def versions(self, ids: Collection[str]) -> dict[str, Version]:
        with self._lock:
            rows = ((id, self._rows.get(id)) for id in ids)
            return {id: Version(row.epoch, len(row.turns)) for id, row in rows if row and row.turns}

    def _held(self, id: str, holder: str) -> _Row:
        row = self._rows.get(id)
        if row is None or row.holder != holder:
            raise conflict(id)
        return row

    def _set_events(self, id: str, row: _Row, names: Collection[str]) -> None:
        for name in row.events:
            del self._events[bisect_left(self._events, (name, id))]
        row.events = tuple(set(names))
        for name in row.events:
            insort(self._events, (name, id))

    def _remove(self, id: str) -> _Row:
        self._due.set(id, None)
        self._inboxes.set(id, None)
        self._set_events(id, row := self._rows.pop(id), ())
        return row
