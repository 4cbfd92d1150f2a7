"""`PostgresStore`.

Each transaction is one request, which the server commits by itself. So a worker that freezes holds
no lock. No setting or prepared statement outlives a transaction, because behind a pooler such as
PgBouncer the next transaction may run on another connection.
"""

from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import suppress
from typing import Any, TypeVar

from typing_extensions import override

from .._arguments import check_whole, extra
from . import _postgres_sql as sql
from ._postgres_pool import Pool, Values
from ._protocol import Record, Version
from ._server import LEASE_WAIT_SECONDS, WAIT_SECONDS, ServerStore
from ._shared import (
    check_claim,
    check_due,
    check_idle,
    check_limit,
    check_post,
    id_bytes,
    id_text,
    random_token,
    turns_known,
)

T = TypeVar("T")


class PostgresStore(ServerStore):
    """Keeps conversations in PostgreSQL, for workers on many machines. Needs asyncio.

    Give it a URL, and it keeps a pool of up to `max_connections`; or give it a psycopg
    `AsyncConnectionPool` of your own, which it does not close. Its tables are created on first use.
    """

    _largest_commit = 1_000_000_000

    def __init__(
        self, url_or_pool: Any, *, lease_seconds: float = 15, max_connections: int = 10
    ) -> None:
        super().__init__(url_or_pool, lease_seconds)
        with extra("postgres", "PostgresStore"):
            import psycopg
            import psycopg_pool
        if not isinstance(url_or_pool, str | psycopg_pool.AsyncConnectionPool):
            raise TypeError(
                "PostgresStore takes a URL or a psycopg_pool.AsyncConnectionPool, "
                f"not {type(url_or_pool).__name__}."
            )
        check_whole(max_connections, "max_connections", 1)
        self._failures = (psycopg.Error, OSError, UnicodeError)
        self._errors = psycopg.errors
        self._url_or_pool, self._max_connections = url_or_pool, max_connections

    @override
    def _connect(self) -> Pool:
        return Pool(self._url_or_pool, self._max_connections)

    async def _rows(
        self, query: str, id: str | None = None, seconds: float = WAIT_SECONDS, /, **values: object
    ) -> list[Any]:
        values |= {"id": id_bytes(id or ""), "lease": self.lease_seconds}
        return await self._call_server(id, lambda pool: Pool.rows(pool, query, values), seconds)

    @override
    async def _read_page(
        self, id: str, holder: str | None, known: Version | None, *, is_new: bool
    ) -> Record | None:
        values = {"id": id_bytes(id), "holder": holder, "lease": self.lease_seconds}
        values |= (known or Version("", 0))._asdict()

        async def page(pool: Pool) -> Record | None:
            if holder is not None:
                if not (taken := await pool.rows(sql.ACQUIRE, values)):
                    return None
                epoch, turns, state, records = taken[0]
                version = Version(epoch.decode(), turns)
                if state is not None and turns_known(version, known) + len(records) == turns:
                    return Record(version, state.decode(), [r.decode() for r in records])
            for epoch, turns, state, records in await pool.rows(sql.READ, values):
                version = Version(epoch.decode(), turns)
                return Record(version, state.decode(), [r.decode() for r in records])
            return None

        return await self._call_server(id, page, WAIT_SECONDS, is_new=is_new)

    async def renew(self, id: str, holder: str) -> None:
        await self._rows(sql.RENEW, id, LEASE_WAIT_SECONDS, holder=holder)

    async def release(self, id: str, holder: str) -> None:
        await self._rows(sql.RELEASE, id, LEASE_WAIT_SECONDS, holder=holder)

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
        epoch, number = (holder, 1) if replace else (read.epoch, read.turns + 1)
        values = {"id": id_bytes(id), "holder": holder, "release": release, **read._asdict()}
        values |= {"new_epoch": epoch, "number": number}
        values["state"], values["turn"] = self._encode(id, state, turn)
        query = sql.REPLACE if replace else sql.APPEND
        await self._call_server(id, lambda pool: Pool.held_row(pool, query, values), WAIT_SECONDS)

    async def delete(self, id: str) -> None:
        await self._rows(sql.DELETE, id)

    async def conversations(self) -> list[str]:
        rows = await self._rows(sql.CONVERSATIONS)
        return sorted(id_text(id) for (id,) in rows)

    async def prune(self, idle_seconds: float) -> int:
        return int((await self._rows(sql.PRUNE, idle=float(check_idle(idle_seconds))))[0][0])

    async def versions(self, ids: Collection[str]) -> dict[str, Version]:
        rows = await self._rows(sql.VERSIONS, ids=[id_bytes(id) for id in ids])
        return {id_text(id): Version(epoch.decode(), turns) for id, epoch, turns in rows}

    # All that follows uses the added tables.

    async def _use_added(self, id: str | None, work: Callable[[Pool], Awaitable[T]]) -> T:
        """Return `await work(pool)`. If it needs a table that is missing, the tables are added."""
        return await self._call_server(
            id, lambda pool: Pool.with_added_tables(pool, work), WAIT_SECONDS
        )

    async def _write_added(self, query: str, id: str, holder: str, **values: object) -> None:
        values |= {"id": id_bytes(id), "holder": holder}
        await self._use_added(id, lambda pool: pool.held_row(query, values))

    async def _read_added(self, query: str, id: str, **values: object) -> list[bytes]:
        """Return the query's one column. A table that is missing counts as empty."""
        values["id"] = id_bytes(id)

        async def read(pool: Pool) -> list[bytes]:
            with suppress(self._errors.UndefinedTable):
                return [value for (value,) in await pool.rows(query, values)]
            return []

        return await self._use_added(id, read)

    async def _ids(self, query: str, **values: object) -> list[str]:
        rows = await self._use_added(None, lambda pool: pool.rows(query, values))
        return [id_text(id) for (id,) in rows]

    async def set_due(self, id: str, holder: str, at: float | None) -> None:
        query = sql.CLEAR_DUE if at is None else sql.SET_DUE
        await self._write_added(query, id, holder, at=check_due(at))

    async def claim_due(self, now: float, until: float, limit: int) -> list[str]:
        now, until, limit = check_claim(now, until, limit)
        # Look first, so that an idle worker takes no write lock.
        if not await self._ids(sql.ANY_DUE, now=now):
            return []
        return await self._ids(sql.CLAIM_DUE, now=now, until=until, limit=limit)

    async def post(
        self, id: str, key: str, record: str, files: Mapping[str, bytes], at: float, limit: int
    ) -> str | None:
        query = sql.POST_WITH_FILES if files else sql.POST
        values = {"id": id_bytes(id), "epoch": random_token(), **_file_values(files)}
        values |= {"key": key.encode(), "record": record.encode()}
        values["at"], values["limit"] = check_post(at, limit)

        async def add(pool: Pool) -> str | None:
            while True:  # Again only if another post has just taken the key, or the last place.
                with suppress(self._errors.UniqueViolation):
                    [(is_added, earlier, is_full)] = await pool.rows(query, values)
                    if earlier is not None:
                        return bytes.decode(earlier)
                    if is_added or is_full:
                        return record if is_added else None

        return await self._use_added(id, add)

    async def inbox(self, id: str, limit: int) -> list[str]:
        records = await self._read_added(sql.INBOX, id, limit=check_limit(limit))
        return [record.decode() for record in records]

    async def rewrite_inbox(self, id: str, holder: str, records: Mapping[str, str]) -> None:
        keys, texts = [key.encode() for key in records], [r.encode() for r in records.values()]
        await self._write_added(sql.REWRITE_INBOX, id, holder, keys=keys, records=texts)

    async def claim_inboxes(self, now: float, until: float, limit: int) -> list[str]:
        now, until, limit = check_claim(now, until, limit)
        return await self._ids(sql.CLAIM_INBOXES, now=now, until=until, limit=limit)

    async def settle(
        self, id: str, holder: str, done: Collection[str], at: float | None, due: float | None
    ) -> bool:
        values: Values = {"id": id_bytes(id), "holder": holder, "done": [k.encode() for k in done]}
        values |= {"at": check_due(at), "due": check_due(due)}

        async def end_visit(pool: Pool) -> bool:
            try:
                return bool((await pool.held_row(sql.SETTLE, values))[0])
            except (self._errors.UndefinedTable, self._errors.InsufficientPrivilege):
                if done or due is not None or not (await pool.held_row(sql.SETTLE_IDLE, values))[0]:
                    raise
                return False

        return await self._use_added(id, end_visit)

    async def write_files(self, id: str, holder: str, files: Mapping[str, bytes | None]) -> None:
        removed = [key.encode() for key, data in files.items() if data is None]
        kept = _file_values({key: data for key, data in files.items() if data is not None})
        await self._write_added(sql.WRITE_FILES, id, holder, removed=removed, **kept)

    async def read_file(self, id: str, key: str) -> bytes | None:
        return next(iter(await self._read_added(sql.READ_FILE, id, key=key.encode())), None)

    async def file_keys(self, id: str) -> list[str]:
        return [key.decode() for key in await self._read_added(sql.FILE_KEYS, id)]

    async def set_events(self, id: str, holder: str | None, names: Collection[str]) -> None:
        values = {"id": id_bytes(id), "holder": holder, "names": [id_bytes(n) for n in names]}

        async def replace(pool: Pool) -> None:
            if holder is None:
                await pool.rows(sql.SET_EVENTS, values)
            elif not (await pool.held_row(sql.SET_EVENTS, values))[0]:
                # A call with no holder has just filled in the names, which can happen only once.
                await pool.held_row(sql.SET_EVENTS, values)

        await self._use_added(id, replace)

    async def find_events(self, name: str, *, prefix: bool) -> dict[str, bool]:
        first = id_bytes(name)
        values = {"first": first, "last": first + b"\xff" if prefix else first}  # Not in UTF-8.
        rows = await self._use_added(None, lambda pool: pool.rows(sql.FIND_EVENTS, values))
        return {id_text(id): is_known for id, is_known in rows}


def _file_values(files: Mapping[str, bytes]) -> dict[str, object]:
    return {"keys": [key.encode() for key in files], "files": list(files.values())}
