"""`SQLiteStore`, which keeps conversations in one file.

`sqlite3` blocks, so each method hands a function that has the SQL to a `FileThread`. That thread
calls it with the connection.
"""

import os
import time
from collections.abc import Callable, Collection, Mapping
from typing import TypeVar

import anyio
from typing_extensions import override

from .._arguments import check_flag
from .._concurrency import ForkAware, PerLoop
from .._errors import StoreError
from . import _sqlite_conversations as sql
from . import _sqlite_messages as messages
from ._protocol import Record, Version
from ._shared import (
    BaseStore,
    check_claim,
    check_due,
    check_idle,
    check_limit,
    check_post,
    id_bytes,
)
from ._sqlite_file import FileThread

T = TypeVar("T")

# At most this many acquires, posts and reads are queued for the thread at once. So when a crowd
# arrives, the turns under way can renew their leases and commit without waiting for all of it.
_MAX_NEW_WORK = 10
_SCRUB_SECONDS = 5  # How long `scrub` waits for other connections that still read the log.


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
        self._threads: dict[int, FileThread] = {}
        self._new_work = PerLoop(lambda: anyio.Semaphore(_MAX_NEW_WORK, fast_acquire=True))
        ForkAware.__init__(self)

    def __repr__(self) -> str:
        return f"SQLiteStore({self._path!r})"

    @override
    def _after_fork(self) -> None:
        self._threads = {}

    async def _call(self, work: Callable[..., T], *arguments: object) -> T:
        """Return `work(connection, *arguments)`, which runs in this process's thread."""
        pid = os.getpid()
        thread = self._threads.get(pid) or self._threads.setdefault(pid, FileThread(self._path))
        return await thread.run(work, *arguments)

    async def acquire(self, id: str, holder: str, known: Version | None) -> Record | None:
        async with self._new_work.get():
            return await self._call(sql.acquire, id_bytes(id), holder, known, self.lease_seconds)

    async def renew(self, id: str, holder: str) -> None:
        await self._call(sql.renew, id_bytes(id), holder, self.lease_seconds)

    async def release(self, id: str, holder: str) -> None:
        await self._call(sql.release, id_bytes(id), holder)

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
        await self._call(sql.commit, id, holder, read, state, turn, replace, release)

    async def read(self, id: str, known: Version | None) -> Record | None:
        async with self._new_work.get():
            return await self._call(sql.read, id_bytes(id), known)

    async def delete(self, id: str) -> None:
        await self._call(sql.delete, id_bytes(id))

    async def conversations(self) -> list[str]:
        return await self._call(sql.conversations)

    async def prune(self, idle_seconds: float) -> int:
        return await self._call(sql.prune, check_idle(idle_seconds))

    async def set_due(self, id: str, holder: str, at: float | None) -> None:
        await self._call(sql.set_due, id, holder, check_due(at))

    async def claim_due(self, now: float, until: float, limit: int) -> list[str]:
        return await self._call(sql.claim, "due", *check_claim(now, until, limit))

    async def post(
        self, id: str, key: str, record: str, files: Mapping[str, bytes], at: float, limit: int
    ) -> str | None:
        arguments = id_bytes(id), key, record, dict(files), *check_post(at, limit)
        async with self._new_work.get():
            return await self._call(messages.post, *arguments)

    async def inbox(self, id: str, limit: int) -> list[str]:
        return await self._call(messages.inbox, id_bytes(id), check_limit(limit))

    async def rewrite_inbox(self, id: str, holder: str, records: Mapping[str, str]) -> None:
        await self._call(messages.rewrite_inbox, id, holder, dict(records))

    async def claim_inboxes(self, now: float, until: float, limit: int) -> list[str]:
        return await self._call(sql.claim, "inboxes", *check_claim(now, until, limit))

    async def settle(
        self, id: str, holder: str, done: Collection[str], at: float | None, due: float | None
    ) -> bool:
        at, due = check_due(at), check_due(due)
        return await self._call(messages.settle, id, holder, list(done), at, due)

    async def write_files(self, id: str, holder: str, files: Mapping[str, bytes | None]) -> None:
        await self._call(messages.write_files, id, holder, dict(files))

    async def read_file(self, id: str, key: str) -> bytes | None:
        async with self._new_work.get():
            return await self._call(messages.read_file, id_bytes(id), key)

    async def file_keys(self, id: str) -> list[str]:
        return await self._call(messages.file_keys, id_bytes(id))

    async def set_events(self, id: str, holder: str | None, names: Collection[str]) -> None:
        await self._call(messages.set_events, id, holder, list(names))

    async def find_events(self, name: str, *, prefix: bool) -> dict[str, bool]:
        async with self._new_work.get():
            return await self._call(messages.find_events, id_bytes(name), prefix)

    async def versions(self, ids: Collection[str]) -> dict[str, Version]:
        async with self._new_work.get():
            return await self._call(messages.versions, list(map(id_bytes, ids)))

    async def scrub(self) -> None:
        """Write the file anew and empty its log, so that neither holds what has been removed.

        Other writers wait meanwhile, for a time that grows with the file.
        """
        try:
            await self._call(sql.vacuum)
            deadline = time.monotonic() + _SCRUB_SECONDS
            while not await self._call(sql.empty_log):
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
