"""`SQLiteStore`, which keeps conversations in one file.

`sqlite3` blocks, so each method of the store hands one of the functions at the end of this file to
a `_FileThread`. That thread calls it with the connection, which `_File` looks after.
"""

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, TypeVar

import anyio
from typing_extensions import override

from .._arguments import check_flag
from .._concurrency import ForkAware, PerLoop, Signal, never_close
from .._errors import StoreError
from ._protocol import Record, Version
from ._shared import (
    NEVER_IDLE,
    SCHEMA,
    BaseStore,
    check_claim,
    check_due,
    check_idle,
    check_schema,
    conflict,
    id_bytes,
    id_text,
    turns_known,
)

T = TypeVar("T")

# At most this many acquires and reads are queued for the thread at once. So when a crowd arrives,
# the turns that are under way can renew their leases and commit without waiting for all of it.
_MAX_QUEUED_READS = 10
_SCRUB_SECONDS = 5  # How long `scrub` waits for other connections that still read the log.
_BUSY_SECONDS = 60  # How long a call keeps trying while another process has the file locked.
_ATTEMPT_SECONDS = 0.1  # SQLite's own wait within one attempt. Short, as a fork has to wait it out.
_APPLICATION_ID = int.from_bytes(b"AGCX")  # Marks the file as ours.

# `turns` is not WITHOUT ROWID, which would give each record over 1,000 bytes a page to itself.
# Older files do declare it WITHOUT ROWID. The same statements work on both kinds.
_TABLES = (
    """CREATE TABLE conversations (
        key INTEGER PRIMARY KEY, id BLOB NOT NULL UNIQUE, epoch TEXT NOT NULL,
        turns INTEGER NOT NULL DEFAULT 0, touched REAL NOT NULL,
        holder TEXT NOT NULL, expires REAL NOT NULL, state TEXT NOT NULL DEFAULT '')""",
    """CREATE TABLE turns (
        conversation INTEGER NOT NULL REFERENCES conversations ON DELETE CASCADE,
        number INTEGER NOT NULL, record TEXT NOT NULL,
        PRIMARY KEY (conversation, number))""",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {SCHEMA}",
)
# The first `set_due` adds the due index, to a new file as to one that was made without it.
_DUE_TABLE = (
    """CREATE TABLE due (
        conversation INTEGER PRIMARY KEY REFERENCES conversations ON DELETE CASCADE,
        at REAL NOT NULL)""",
    "CREATE INDEX due_order ON due (at)",
)
_KEY = "(SELECT key FROM conversations WHERE id = ?)"
_COMMIT = f"""
    UPDATE conversations SET epoch = ?, turns = ?, state = ?,
        touched = CASE WHEN touched = {NEVER_IDLE} THEN touched ELSE ? END,
        holder = CASE WHEN ? THEN '' ELSE holder END, expires = CASE WHEN ? THEN 0 ELSE expires END
    WHERE id = ? AND holder = ? AND epoch = ? AND turns = ?"""
_SELECT_DUE = """
    SELECT key, id FROM due CROSS JOIN conversations ON key = conversation
    WHERE at <= ? ORDER BY at LIMIT ?"""

_ADVICE = {
    "SQLITE_CANTOPEN": "Check that its folder exists and can be written to.",
    "SQLITE_NOTADB": "Give the store a file of its own.",
    "SQLITE_FULL": "Free some space, and send the message again.",
    "SQLITE_IOERR_WRITE": "The disk may be full or failing.",
    "SQLITE_TOOBIG": "A record may have 1 GB. Save a shorter history, or delete the conversation.",
    "SQLITE_CORRUPT": "Restore it from a backup.",
}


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
        # Keyed by process id, since no thread survives a fork. Clearing this in `_after_fork` is
        # not enough: a fork made by C code does not call it.
        self._threads: dict[int, _FileThread] = {}
        self._read_slots = PerLoop(lambda: anyio.Semaphore(_MAX_QUEUED_READS, fast_acquire=True))
        ForkAware.__init__(self)

    def __repr__(self) -> str:
        return f"SQLiteStore({self._path!r})"

    @override
    def _after_fork(self) -> None:
        self._threads = {}

    async def _call(self, work: Callable[..., T], *arguments: object) -> T:
        """Return `work(connection, *arguments)`, which runs in this process's thread."""
        pid = os.getpid()
        thread = self._threads.get(pid) or self._threads.setdefault(pid, _FileThread(self._path))
        return await thread.run(work, *arguments)

    async def acquire(self, id: str, holder: str, known: Version | None) -> Record | None:
        async with self._read_slots.get():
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
        async with self._read_slots.get():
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
        if thread := self._threads.get(os.getpid()):
            await thread.close_file()
            self._threads.pop(os.getpid(), None)  # The thread ends once nothing refers to it.


class _FileThread:
    """The thread that does all the work on one file, in the order in which it was asked for.

    A call keeps its place even if its caller stops waiting, so a release never overtakes a
    cancelled acquire. An executor would not do: it stops taking work when the main thread ends.
    """

    def __init__(self, path: str) -> None:
        self._file = _File(path)
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        name = "autograms_ctx.sqlite"
        threading.Thread(target=_run_jobs, args=[self._jobs], name=name, daemon=True).start()
        # The thread does not refer to this object, but each queued job does. So the thread ends
        # and the file is closed once the store has dropped this object and the queue is empty.
        weakref.finalize(self, self._jobs.put, None)
        weakref.finalize(self, self._file.close_if_idle)

    async def run(self, work: Callable[..., T], *arguments: object) -> T:
        """Return `work(connection, *arguments)`."""
        return await self._submit(lambda: self._file.run(work, *arguments))

    async def close_file(self) -> None:
        await self._submit(self._file.close)

    async def _submit(self, function: Callable[[], T]) -> T:
        done = Signal()
        results: list[T] = []
        errors: list[BaseException] = []

        def job() -> None:
            try:
                results.append(function())
            except BaseException as error:
                errors.append(error)
            done.set()

        self._jobs.put(job)
        await done.wait()
        if errors:
            raise errors.pop()
        return results[0]


def _run_jobs(jobs: "SimpleQueue[Callable[[], None] | None]") -> None:
    while job := jobs.get():
        job()
        del job  # Or the last job would keep its `_FileThread` alive.


class _File(ForkAware):
    """A connection that opens on use, and closes before a fork.

    SQLite notes in memory which file locks its process has. A forked child inherits the notes but
    not the locks, so even a new connection in the child would take no locks. The next process to
    close the file would then think itself the last user, and delete the write-ahead log that the
    child is writing to.
    """

    def __init__(self, path: str) -> None:
        self._path, self._pid = path, os.getpid()
        self._db: sqlite3.Connection | None = None
        super().__init__()

    def run(self, work: Callable[..., T], *arguments: object) -> T:
        """Return `work(connection, *arguments)`. While the file is busy, keep trying."""
        deadline = time.monotonic() + _BUSY_SECONDS
        while True:
            try:
                with self._lock:
                    return work(self._db or self._open(), *arguments)
            except sqlite3.Error as error:
                name = getattr(error, "sqlite_errorname", "")
                if "BUSY" not in name or time.monotonic() > deadline:
                    message = f"SQLiteStore({self._path!r}): {error}. {_ADVICE.get(name, '')}"
                    raise StoreError(message.strip()) from error
            time.sleep(0.005)

    def close(self) -> None:
        with self._lock:
            db, self._db = self._db, None
            if db and self._pid == os.getpid():
                db.close()
            elif db:
                # The connection is the parent's: C code forked without running Python's hooks.
                never_close(db)

    def close_if_idle(self) -> None:
        """Close unless a call is running. The garbage collector and the exit must not wait."""
        if self._lock.acquire(blocking=False):
            try:
                self.close()
            finally:
                self._lock.release()

    @override
    def _before_fork(self) -> None:
        self.close()

    def _open(self) -> sqlite3.Connection:
        db = sqlite3.connect(
            self._path, timeout=_ATTEMPT_SECONDS, isolation_level=None, check_same_thread=False
        )
        try:
            self._prepare(db)
        except BaseException:
            db.close()
            raise
        self._db = db
        return db

    def _prepare(self, db: sqlite3.Connection) -> None:
        is_new = self._is_new(db)  # First, so that another program's file is left unchanged.
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("PRAGMA foreign_keys = ON")
        if is_new:
            with db:
                db.execute("BEGIN IMMEDIATE")
                if self._is_new(db):  # Another process may have made the tables meanwhile.
                    for statement in _TABLES:
                        db.execute(statement)

    def _is_new(self, db: sqlite3.Connection) -> bool:
        """Whether the file is empty. Raises if it is another program's, or a later release's."""
        owner, version, tables = db.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) "
            "FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if owner != _APPLICATION_ID and (owner or version or tables):
            raise StoreError(
                f"{self._path} is another program's database. Give the store a file of its own."
            )
        check_schema(version, self._path)
        return not owner


# The functions below run in the file's thread. If the file is busy, `_File.run` calls them again
# from the start.


def _write_transaction(db: sqlite3.Connection, *, durable: bool) -> sqlite3.Connection:
    """Begin a write transaction. Use the result in `with`, which commits or rolls back.

    Only a `durable` one waits for the disk. A lease, for instance, need not outlive a power cut.
    """
    db.execute("PRAGMA synchronous = FULL" if durable else "PRAGMA synchronous = NORMAL")
    db.execute("BEGIN IMMEDIATE")
    return db


def _acquire(
    db: sqlite3.Connection, id: bytes, holder: str, known: Version | None, seconds: float
) -> Record | None:
    with _write_transaction(db, durable=False):
        now = time.time()
        taken = db.execute(
            "UPDATE conversations SET holder = ?, expires = ? "
            "WHERE id = ? AND (holder = ? OR expires <= ?)",
            (holder, now + seconds, id, holder, now),
        ).rowcount
    if taken:  # Read after the transaction, so that a long history does not block other writers.
        return _select_record(db, id, known)
    # The id is new, or another holder has it. A new row must be durable, as idempotency keys are
    # made from its epoch.
    with _write_transaction(db, durable=True):
        now = time.time()
        created = db.execute(
            "INSERT OR IGNORE INTO conversations (id, epoch, touched, holder, expires) "
            "VALUES (?, ?, ?, ?, ?)",
            (id, holder, now, holder, now + seconds),
        ).rowcount
    return Record(Version(holder, 0), "", []) if created else None


def _renew(db: sqlite3.Connection, id: bytes, holder: str, seconds: float) -> None:
    with _write_transaction(db, durable=False):
        db.execute(
            "UPDATE conversations SET expires = ? WHERE id = ? AND holder = ?",
            (time.time() + seconds, id, holder),
        )


def _release(db: sqlite3.Connection, id: bytes, holder: str) -> None:
    with _write_transaction(db, durable=False):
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
    with _write_transaction(db, durable=True):
        name, now = id_bytes(id), time.time()
        values = epoch, number, state, now, release, release, name, holder, *read
        if not db.execute(_COMMIT, values).rowcount:
            raise conflict(id)
        if replace:
            db.execute(f"DELETE FROM turns WHERE conversation = {_KEY}", (name,))
        db.execute(f"INSERT INTO turns VALUES ({_KEY}, ?, ?)", (name, number, turn))


def _read(db: sqlite3.Connection, id: bytes, known: Version | None) -> Record | None:
    record = _select_record(db, id, known)
    return record if record and record.version.turns else None


def _select_record(db: sqlite3.Connection, id: bytes, known: Version | None) -> Record | None:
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
    with _write_transaction(db, durable=True):
        db.execute("DELETE FROM conversations WHERE id = ?", (id,))


def _vacuum(db: sqlite3.Connection) -> None:
    """Rewrite the file. `secure_delete` would miss the copy left by a row that changed pages."""
    db.execute("PRAGMA synchronous = FULL")
    db.execute("VACUUM")


def _empty_log(db: sqlite3.Connection) -> bool:
    """Empty the write-ahead log. Returns False if another connection is still reading it."""
    is_busy, *_ = db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
    return not is_busy


def _conversations(db: sqlite3.Connection) -> list[str]:
    rows = db.execute("SELECT id FROM conversations WHERE turns > 0")
    return sorted(id_text(id) for (id,) in rows)


def _prune(db: sqlite3.Connection, idle_seconds: float) -> int:
    with _write_transaction(db, durable=True):
        now = time.time()
        idle = "FROM conversations WHERE touched <= ? AND expires <= ?"
        times = now - idle_seconds, now
        (count,) = db.execute(f"SELECT count(*) {idle} AND turns > 0", times).fetchone()
        db.execute(f"DELETE {idle}", times)
    return int(count)


def _has_due_table(db: sqlite3.Connection) -> bool:
    return bool(db.execute("SELECT 1 FROM sqlite_master WHERE name = 'due'").fetchall())


def _set_due(db: sqlite3.Connection, id: str, holder: str, at: float | None) -> None:
    with _write_transaction(db, durable=True):
        query = "SELECT key, touched FROM conversations WHERE id = ? AND holder = ?"
        if (row := db.execute(query, (id_bytes(id), holder)).fetchone()) is None:
            raise conflict(id)
        key, touched = row
        if not _has_due_table(db):
            for statement in _DUE_TABLE:
                db.execute(statement)
        if at is None:
            db.execute("DELETE FROM due WHERE conversation = ?", (key,))
        else:
            db.execute("INSERT OR REPLACE INTO due VALUES (?, ?)", (key, at))
        touched = min(touched, time.time()) if at is None else NEVER_IDLE
        db.execute("UPDATE conversations SET touched = ? WHERE key = ?", (touched, key))


def _claim_due(db: sqlite3.Connection, now: float, until: float, limit: int) -> list[str]:
    # Look first, so that an idle worker takes no write lock.
    if not (_has_due_table(db) and db.execute(_SELECT_DUE, (now, 1)).fetchall()):
        return []
    # If a power cut undoes a claim, the entry is due again. So a claim need not be durable.
    with _write_transaction(db, durable=False):
        rows = db.execute(_SELECT_DUE, (now, limit)).fetchall()
        db.executemany(
            "UPDATE due SET at = ? WHERE conversation = ?", [(until, key) for key, _ in rows]
        )
    return [id_text(id) for _, id in rows]
