"""The store in a SQLite file."""

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from typing_extensions import override

from .._concurrency import Worker
from .._errors import StoreError
from ._protocol import Record, Version, turns_known
from ._shared import SCHEMA, BaseStore, check_idle, check_schema, conflict, id_bytes, id_text

T = TypeVar("T")

_APPLICATION_ID = int.from_bytes(b"AGCX")
_BUSY_SECONDS = 60
_TABLES = (
    """CREATE TABLE conversations (
        key INTEGER PRIMARY KEY, id BLOB NOT NULL UNIQUE, epoch TEXT NOT NULL,
        turns INTEGER NOT NULL DEFAULT 0, touched REAL NOT NULL,
        holder TEXT NOT NULL, expires REAL NOT NULL, state TEXT NOT NULL DEFAULT '')""",
    """CREATE TABLE turns (
        conversation INTEGER NOT NULL REFERENCES conversations ON DELETE CASCADE,
        number INTEGER NOT NULL, record TEXT NOT NULL,
        PRIMARY KEY (conversation, number)) WITHOUT ROWID""",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {SCHEMA}",
)
_KEY = "(SELECT key FROM conversations WHERE id = ?)"
_MOVE = """
    UPDATE conversations SET epoch = ?, turns = ?, state = ?, touched = ?,
        holder = CASE WHEN ? THEN '' ELSE holder END, expires = CASE WHEN ? THEN 0 ELSE expires END
    WHERE id = ? AND holder = ? AND epoch = ? AND turns = ?"""


class SQLiteStore(BaseStore):
    """Keeps conversations in one file, for any number of processes on one machine.

    The file is created on first use. It must be on a local disk, and hold nothing else.
    """

    def __init__(self, path: str | os.PathLike[str], *, lease_seconds: float = 15) -> None:
        super().__init__(lease_seconds)
        if (name := os.fspath(path)) in ("", ":memory:") or "://" in name:
            raise ValueError("SQLiteStore takes a file's path. For no file, use InMemoryStore().")
        self._path = os.path.abspath(os.path.expanduser(name))
        self._lock = threading.Lock()
        self._worker: tuple[int, Worker, _File] | None = None

    def __repr__(self) -> str:
        return f"SQLiteStore({self._path!r})"

    def _call(self, method: Callable[..., T], *arguments: object) -> Awaitable[T]:
        """One thread does all the work, in order: a release never overtakes a cancelled acquire."""
        with self._lock:
            if self._worker is None or self._worker[0] != os.getpid():  # Threads survive no fork.
                thread = Worker("autograms_ctx.sqlite")
                self._worker = os.getpid(), thread, _File(self._path, self.lease_seconds)
            _, thread, file = self._worker
        return thread.call(file.run, method, arguments)

    async def acquire(self, id: str, holder: str, known: Version | None) -> Record | None:
        return await self._call(_File.acquire, id_bytes(id), holder, known)

    async def renew(self, id: str, holder: str) -> None:
        await self._call(_File.renew, id_bytes(id), holder)

    async def release(self, id: str, holder: str) -> None:
        await self._call(_File.release, id_bytes(id), holder)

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
        await self._call(_File.commit, id, holder, read, state, turn, replace, release)

    async def read(self, id: str, known: Version | None) -> Record | None:
        return await self._call(_File.read, id_bytes(id), known)

    async def delete(self, id: str) -> None:
        await self._call(_File.delete, id_bytes(id))

    async def conversations(self) -> list[str]:
        return await self._call(_File.conversations)

    async def prune(self, idle_seconds: float) -> int:
        return await self._call(_File.prune, check_idle(idle_seconds))

    @override
    async def aclose(self) -> None:
        if self._worker:
            await self._call(_File.close)
            self._worker = None  # The thread ends once nothing refers to it.


_ADVICE = {
    "SQLITE_CANTOPEN": "Check that its folder exists and can be written to.",
    "SQLITE_NOTADB": "Give the store a file of its own.",
    "SQLITE_FULL": "Free some space, and send the message again.",
    "SQLITE_IOERR_WRITE": "The disk may be full or failing.",
    "SQLITE_CORRUPT": "Restore it from a backup.",
}


class _File:
    """The blocking side. It is only used on the store's one thread."""

    def __init__(self, path: str, lease_seconds: float) -> None:
        self._path, self._lease_seconds = path, lease_seconds
        self._db: sqlite3.Connection | None = None

    def run(self, method: Callable[..., T], arguments: tuple[object, ...]) -> T:
        try:
            return method(self, *arguments)
        except sqlite3.Error as error:
            advice = _ADVICE.get(getattr(error, "sqlite_errorname", ""), "")
            raise StoreError(f"SQLiteStore({self._path!r}): {error}. {advice}".strip()) from error

    def _connection(self) -> sqlite3.Connection:
        if self._db is None:
            db = sqlite3.connect(
                self._path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
            )
            self._close = weakref.finalize(self, _close_in_process, db, os.getpid())
            try:
                self._prepare(db)
            except BaseException:
                self._close()
                raise
            self._db = db
        return self._db

    def _prepare(self, db: sqlite3.Connection) -> None:
        is_new = self._is_new(db)  # First, so that a stranger's file is left as it is.
        deadline = time.monotonic() + _BUSY_SECONDS
        while True:
            try:  # The switch to WAL does not wait for a lock, whatever the busy timeout.
                db.execute("PRAGMA journal_mode = WAL")
                break
            except sqlite3.OperationalError as error:
                if "BUSY" not in error.sqlite_errorname or time.monotonic() > deadline:
                    raise
                time.sleep(0.005)
        db.execute("PRAGMA foreign_keys = ON")
        if is_new:
            with db:
                db.execute("BEGIN IMMEDIATE")
                for statement in _TABLES if self._is_new(db) else ():
                    db.execute(statement)

    def _is_new(self, db: sqlite3.Connection) -> bool:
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

    def _writing(self, *, durable: bool) -> sqlite3.Connection:
        """Begin a transaction, which `with` ends. A lease need not outlive a power cut."""
        db = self._connection()
        db.execute("PRAGMA synchronous = FULL" if durable else "PRAGMA synchronous = NORMAL")
        db.execute("BEGIN IMMEDIATE")
        return db

    def acquire(self, id: bytes, holder: str, known: Version | None) -> Record | None:
        with self._writing(durable=False) as db:
            now = time.time()
            taken = db.execute(
                "UPDATE conversations SET holder = ?, expires = ? "
                "WHERE id = ? AND (holder = ? OR expires <= ?)",
                (holder, now + self._lease_seconds, id, holder, now),
            ).rowcount
            if taken:
                return self._record(db, id, known)
        with self._writing(durable=True) as db:
            now = time.time()
            created = db.execute(
                "INSERT OR IGNORE INTO conversations (id, epoch, touched, holder, expires) "
                "VALUES (?, ?, ?, ?, ?)",
                (id, holder, now, holder, now + self._lease_seconds),
            ).rowcount
        return Record(Version(holder, 0), "", []) if created else None

    def renew(self, id: bytes, holder: str) -> None:
        with self._writing(durable=False) as db:
            db.execute(
                "UPDATE conversations SET expires = ? WHERE id = ? AND holder = ?",
                (time.time() + self._lease_seconds, id, holder),
            )

    def release(self, id: bytes, holder: str) -> None:
        with self._writing(durable=False) as db:
            db.execute(
                "UPDATE conversations SET holder = '', expires = 0 WHERE id = ? AND holder = ?",
                (id, holder),
            )

    def commit(
        self,
        id: str,
        holder: str,
        read: Version,
        state: str,
        turn: str,
        replace: bool,
        release: bool,
    ) -> None:
        epoch, number = (holder, 1) if replace else (read.epoch, read.turns + 1)
        with self._writing(durable=True) as db:
            name, now = id_bytes(id), time.time()
            values = epoch, number, state, now, release, release, name, holder, *read
            if not db.execute(_MOVE, values).rowcount:
                raise conflict(id)
            if replace:
                db.execute(f"DELETE FROM turns WHERE conversation = {_KEY}", (name,))
            db.execute(f"INSERT INTO turns VALUES ({_KEY}, ?, ?)", (name, number, turn))

    def read(self, id: bytes, known: Version | None) -> Record | None:
        with self._connection() as db:
            db.execute("BEGIN")
            record = self._record(db, id, known)
        return record if record and record.version.turns else None

    @staticmethod
    def _record(db: sqlite3.Connection, id: bytes, known: Version | None) -> Record | None:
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

    def delete(self, id: bytes) -> None:
        with self._writing(durable=True) as db:
            db.execute("DELETE FROM conversations WHERE id = ?", (id,))

    def conversations(self) -> list[str]:
        rows = self._connection().execute("SELECT id FROM conversations WHERE turns > 0")
        return sorted(id_text(id) for (id,) in rows)

    def prune(self, idle_seconds: float) -> int:
        with self._writing(durable=True) as db:
            now = time.time()
            idle = "FROM conversations WHERE touched <= ? AND expires <= ?"
            times = now - idle_seconds, now
            (count,) = db.execute(f"SELECT count(*) {idle} AND turns > 0", times).fetchone()
            db.execute(f"DELETE {idle}", times)
        return int(count)

    def close(self) -> None:
        if self._db:
            self._db = None
            self._close()


def _close_in_process(db: sqlite3.Connection, pid: int) -> None:
    if os.getpid() == pid:
        db.close()
    else:  # Closing a parent's connection would drop this process's own locks on the file.
        _inherited.append(db)


_inherited: list[sqlite3.Connection] = []
