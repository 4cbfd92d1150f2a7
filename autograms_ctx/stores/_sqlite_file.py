"""The connection to a SQLite file: opening it, waiting for other processes, and forks."""

import os
import sqlite3
import time
from collections.abc import Callable
from typing import TypeVar

from typing_extensions import override

from .._concurrency import ForkAware, never_close
from .._errors import StoreError
from ._shared import SCHEMA, check_schema

T = TypeVar("T")

_APPLICATION_ID = int.from_bytes(b"AGCX")
_BUSY_SECONDS = 60
_ATTEMPT_SECONDS = 0.1  # SQLite's own wait for another process, during which a fork must wait too.
# `turns` has a rowid, as a table without one gives each record over 1,000 bytes a page to itself.
# Older files of this schema have it without, and the same statements serve both.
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
_ADVICE = {
    "SQLITE_CANTOPEN": "Check that its folder exists and can be written to.",
    "SQLITE_NOTADB": "Give the store a file of its own.",
    "SQLITE_FULL": "Free some space, and send the message again.",
    "SQLITE_IOERR_WRITE": "The disk may be full or failing.",
    "SQLITE_TOOBIG": "A record may have 1 GB. Save a shorter history in its place, or delete it.",
    "SQLITE_CORRUPT": "Restore it from a backup.",
}


class File(ForkAware):
    """A connection that opens on use, and closes before a fork.

    SQLite notes in memory which locks its process has. A child inherits the notes but not the
    locks, so even a new connection there would take none. The next process to close the file would
    think itself the last, and delete the log that the child is writing to.
    """

    def __init__(self, path: str) -> None:
        self._path, self._pid = path, os.getpid()
        self._db: sqlite3.Connection | None = None
        super().__init__()

    def run(self, work: Callable[..., T], *arguments: object) -> T:
        """Call `work` with the connection, and again for as long as the file is busy."""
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
            elif db:  # Forked by C code, which Python does not hear of beforehand.
                never_close(db)

    def close_if_idle(self) -> None:
        """For the collector and the process's exit, neither of which may wait."""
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
        is_new = self._is_new(db)  # First, so that a stranger's file is left as it is.
        db.execute("PRAGMA journal_mode = WAL")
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
