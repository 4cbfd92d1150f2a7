"""The connection to a SQLite file, and the thread that uses it, since `sqlite3` blocks."""

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable
from queue import SimpleQueue
from typing import TypeVar

from typing_extensions import override

from .._concurrency import ForkAware, Signal, never_close
from .._errors import StoreError
from ._sqlite_tables import prepare

T = TypeVar("T")

_BUSY_SECONDS = 60  # How long a call keeps trying while another process has the file locked.
_ATTEMPT_SECONDS = 0.1  # SQLite's own wait within one attempt. Short, as a fork has to wait it out.
_ADVICE = {
    "SQLITE_CANTOPEN": "Check that its folder exists and can be written to.",
    "SQLITE_NOTADB": "Give the store a file of its own.",
    "SQLITE_FULL": "Free some space, and send the message again.",
    "SQLITE_IOERR_WRITE": "The disk may be full or failing.",
    "SQLITE_TOOBIG": "A record may have 1 GB. Save a shorter history, or delete the conversation.",
    "SQLITE_CORRUPT": "Restore it from a backup.",
}


class FileThread:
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
        del job  # Or the last job would keep its `FileThread` alive.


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
            prepare(db, self._path)
        except BaseException:
            db.close()
            raise
        self._db = db
        return db
