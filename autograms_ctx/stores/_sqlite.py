"""The store in a SQLite file."""

import os
import sqlite3
import time
import weakref
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import anyio
from typing_extensions import override

from .._arguments import check_flag
from .._concurrency import ForkAware, PerLoop, Worker
from .._errors import StoreError
from ._protocol import Record, Version, turns_known
from ._shared import (
    ASLEEP,
    BaseStore,
    check_claim,
    check_due,
    check_idle,
    conflict,
    id_bytes,
    id_text,
)
from ._sqlite_file import File

T = TypeVar("T")

_NEW_CALLS = 10  # So few are queued at once, and turns under way renew and commit ahead of a crowd.
_SCRUB_SECONDS = 5  # How long `scrub` waits for those who still read the log.
_KEY = "(SELECT key FROM conversations WHERE id = ?)"
_MOVE = f"""
    UPDATE conversations SET epoch = ?, turns = ?, state = ?,
        touched = CASE WHEN touched = {ASLEEP} THEN touched ELSE ? END,
        holder = CASE WHEN ? THEN '' ELSE holder END, expires = CASE WHEN ? THEN 0 ELSE expires END
    WHERE id = ? AND holder = ? AND epoch = ? AND turns = ?"""
# The first `set_due` adds these to a file, whichever release made it.
_DUE_TABLE = (
    """CREATE TABLE due (
        conversation INTEGER PRIMARY KEY REFERENCES conversations ON DELETE CASCADE,
        at REAL NOT NULL)""",
    "CREATE INDEX due_order ON due (at)",
)
_DUE = """
    SELECT key, id FROM due CROSS JOIN conversations ON key = conversation
    WHERE at <= ? ORDER BY at LIMIT ?"""


class SQLiteStore(BaseStore, ForkAware):
    """Keeps conversations in one file, for any number of processes on one machine.

    The file is created on first use. It must be on a local disk, and hold nothing else.
    With `scrubs`, a bot calls `scrub` after each `redact` and `delete`.
    """

    def __init__(
        self, path: str | os.PathLike[str], *, lease_seconds: float = 15, scrubs: bool = True
    ) -> None:
        super().__init__(lease_seconds)
        self.scrubs = check_flag(scrubs, "scrubs")
        if (name := os.fspath(path)) in ("", ":memory:") or "://" in name:
            raise ValueError("SQLiteStore takes a file's path. For no file, use InMemoryStore().")
        self._path = os.path.abspath(os.path.expanduser(name))
        self._workers: dict[int, _FileWorker] = {}  # By process, as threads survive no fork.
        self._entrance = PerLoop(lambda: anyio.Semaphore(_NEW_CALLS, fast_acquire=True))
        ForkAware.__init__(self)

    def __repr__(self) -> str:
        return f"SQLiteStore({self._path!r})"

    @override
    def _after_fork(self) -> None:
        self._workers = {}

    def _call(self, work: Callable[..., T], *arguments: object) -> Awaitable[T]:
        pid = os.getpid()
        worker = self._workers.get(pid) or self._workers.setdefault(pid, _FileWorker(self._path))
        return worker.call(worker.run, work, *arguments)

    async def acquire(self, id: str, holder: str, known: Version | None) -> Record | None:
        async with self._entrance.get():
            return await self._call(_acquire, id_bytes(id), holder, known, self.lease_seconds)

    async def renew(self, id: str, holder: str) -> None:
        await self._call(_renew, id_bytes(id), holder, self.lease_seconds)

    async def release(self, id: str, holder: str) -> None:
        await self._call(_release, id_bytes(id), holder)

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
        await self._call(_commit, id, holder, read, state, turn, replace, release)

    async def read(self, id: str, known: Version | None) -> Record | None:
        async with self._entrance.get():
            return await self._call(_read, id_bytes(id), known)

    async def delete(self, id: str) -> None:
        await self._call(_delete, id_bytes(id))

    async def conversations(self) -> list[str]:
        return await self._call(_conversations)

    async def prune(self, idle_seconds: float) -> int:
        return await self._call(_prune, check_idle(idle_seconds))

    async def set_due(self, id: str, holder: str, at: float | None) -> None:
        await self._call(_set_due, id, holder, check_due(at))

    async def claim_due(self, now: float, until: float, limit: int) -> list[str]:
        return await self._call(_claim_due, *check_claim(now, until, limit))

    async def scrub(self) -> None:
        """Write the file anew and empty its log, so that neither holds what has been removed.

        Other writers wait meanwhile, for a time that grows with the file.
        """
        try:
            await self._call(_vacuum)
            deadline = time.monotonic() + _SCRUB_SECONDS
            while not await self._call(_empty_log):
                if time.monotonic() > deadline:
                    raise StoreError(f"{self!r}: another connection is still reading the log.")
                await anyio.sleep(0.02)
        except StoreError as error:
            raise StoreError(
                f"The change is stored, but the files may still hold the old text. {error} "
                "Call `await store.scrub()` later."
            ) from error

    @override
    async def aclose(self) -> None:
        if worker := self._workers.get(os.getpid()):
            await worker.call(worker.file.close)
            self._workers.pop(os.getpid(), None)  # The thread ends once nothing refers to it.


class _FileWorker(Worker):
    """One thread does all the work, in order: a release never overtakes a cancelled acquire."""

    def __init__(self, path: str) -> None:
        super().__init__("autograms_ctx.sqlite")
        self.file = File(path)
        weakref.finalize(self, self.file.close_if_idle)

    def run(self, work: Callable[..., T], *arguments: object) -> T:
        """A call that is still queued refers to this worker, and so keeps the file open."""
        return self.file.run(work, *arguments)


# The blocking side. Each of these is run again from its start if the file is busy.


def _writing(db: sqlite3.Connection, *, durable: bool) -> sqlite3.Connection:
    """Begin a transaction, which `with` ends. A lease need not outlive a power cut."""
    db.execute("PRAGMA synchronous = FULL" if durable else "PRAGMA synchronous = NORMAL")
    db.execute("BEGIN IMMEDIATE")
    return db


def _acquire(
    db: sqlite3.Connection, id: bytes, holder: str, known: Version | None, seconds: float
) -> Record | None:
    with _writing(db, durable=False):
        now = time.time()
        taken = db.execute(
            "UPDATE conversations SET holder = ?, expires = ? "
            "WHERE id = ? AND (holder = ? OR expires <= ?)",
            (holder, now + seconds, id, holder, now),
        ).rowcount
    if taken:  # A long history is read with no lock on the file.
        return _record(db, id, known)
    with _writing(db, durable=True):
        now = time.time()
        created = db.execute(
            "INSERT OR IGNORE INTO conversations (id, epoch, touched, holder, expires) "
            "VALUES (?, ?, ?, ?, ?)",
            (id, holder, now, holder, now + seconds),
        ).rowcount
    return Record(Version(holder, 0), "", []) if created else None


def _renew(db: sqlite3.Connection, id: bytes, holder: str, seconds: float) -> None:
    with _writing(db, durable=False):
        db.execute(
            "UPDATE conversations SET expires = ? WHERE id = ? AND holder = ?",
            (time.time() + seconds, id, holder),
        )


def _release(db: sqlite3.Connection, id: bytes, holder: str) -> None:
    with _writing(db, durable=False):
        db.execute(
            "UPDATE conversations SET holder = '', expires = 0 WHERE id = ? AND holder = ?",
            (id, holder),
        )


def _commit(
    db: sqlite3.Connection,
    id: str,
    holder: str,
    read: Version,
    state: str,
    turn: str,
    replace: bool,
    release: bool,
) -> None:
    epoch, number = (holder, 1) if replace else (read.epoch, read.turns + 1)
    with _writing(db, durable=True):
        name, now = id_bytes(id), time.time()
        values = epoch, number, state, now, release, release, name, holder, *read
        if not db.execute(_MOVE, values).rowcount:
            raise conflict(id)
        if replace:
            db.execute(f"DELETE FROM turns WHERE conversation = {_KEY}", (name,))
        db.execute(f"INSERT INTO turns VALUES ({_KEY}, ?, ?)", (name, number, turn))


def _read(db: sqlite3.Connection, id: bytes, known: Version | None) -> Record | None:
    record = _record(db, id, known)
    return record if record and record.version.turns else None


def _record(db: sqlite3.Connection, id: bytes, known: Version | None) -> Record | None:
    with db:
        db.execute("BEGIN")
        query = "SELECT key, epoch, turns, state FROM conversations WHERE id = ?"
        if (row := db.execute(query, (id,)).fetchone()) is None:
            return None
        key, epoch, count, state = row
        version = Version(epoch, count)
        rows: Any = ()
        if (skipped := turns_known(version, known)) < count:
            query = "SELECT record FROM turns WHERE conversation = ? AND number > ? ORDER BY number"
            rows = db.execute(query, (key, skipped))
        return Record(version, state, [record for (record,) in rows])


def _delete(db: sqlite3.Connection, id: bytes) -> None:
    with _writing(db, durable=True):
        db.execute("DELETE FROM conversations WHERE id = ?", (id,))


def _vacuum(db: sqlite3.Connection) -> None:
    """`secure_delete` would not do: a row that once moved to another page leaves a copy behind."""
    db.execute("PRAGMA synchronous = FULL")
    db.execute("VACUUM")


def _empty_log(db: sqlite3.Connection) -> bool:
    is_busy, *_ = db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
    return not is_busy


def _conversations(db: sqlite3.Connection) -> list[str]:
    rows = db.execute("SELECT id FROM conversations WHERE turns > 0")
    return sorted(id_text(id) for (id,) in rows)


def _prune(db: sqlite3.Connection, idle_seconds: float) -> int:
    with _writing(db, durable=True):
        now = time.time()
        idle = "FROM conversations WHERE touched <= ? AND expires <= ?"
        times = now - idle_seconds, now
        (count,) = db.execute(f"SELECT count(*) {idle} AND turns > 0", times).fetchone()
        db.execute(f"DELETE {idle}", times)
    return int(count)


def _has_due_table(db: sqlite3.Connection) -> bool:
    return bool(db.execute("SELECT 1 FROM sqlite_master WHERE name = 'due'").fetchall())


def _set_due(db: sqlite3.Connection, id: str, holder: str, at: float | None) -> None:
    with _writing(db, durable=True):
        query = "SELECT key, touched FROM conversations WHERE id = ? AND holder = ?"
        if (row := db.execute(query, (id_bytes(id), holder)).fetchone()) is None:
            raise conflict(id)
        key, touched = row
        for statement in () if _has_due_table(db) else _DUE_TABLE:
            db.execute(statement)
        if at is None:
            db.execute("DELETE FROM due WHERE conversation = ?", (key,))
        else:
            db.execute("INSERT OR REPLACE INTO due VALUES (?, ?)", (key, at))
        touched = min(touched, time.time()) if at is None else ASLEEP
        db.execute("UPDATE conversations SET touched = ? WHERE key = ?", (touched, key))


def _claim_due(db: sqlite3.Connection, now: float, until: float, limit: int) -> list[str]:
    if not (_has_due_table(db) and db.execute(_DUE, (now, 1)).fetchall()):
        return []
    with _writing(db, durable=False):  # If a power cut undoes a claim, the entry is due again.
        rows = db.execute(_DUE, (now, limit)).fetchall()
        db.executemany(
            "UPDATE due SET at = ? WHERE conversation = ?", [(until, key) for key, _ in rows]
        )
    return [id_text(id) for _, id in rows]
