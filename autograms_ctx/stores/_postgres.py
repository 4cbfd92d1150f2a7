"""The store on PostgreSQL."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from typing_extensions import override

from .._arguments import check_whole, extra
from . import _postgres_due as due
from ._postgres_pool import Pool, execute
from ._protocol import Record, Version
from ._server import LEASE_WAIT_SECONDS, WAIT_SECONDS, ServerStore
from ._shared import check_claim, check_due, check_idle, conflict, id_bytes, id_text

T = TypeVar("T")

_EXPIRY = "clock_timestamp() + make_interval(secs => %(lease)s)"
_EPOCH = "convert_to(epoch, 'UTF8')"  # Text would come as bytes from some databases only.
_ACQUIRE = f"""
    INSERT INTO autograms_conversations AS c (id, epoch, holder, expires)
    VALUES (%(id)s, %(holder)s, %(holder)s, {_EXPIRY})
    ON CONFLICT (id) DO UPDATE SET holder = excluded.holder, expires = excluded.expires
    WHERE c.holder = excluded.holder OR c.expires <= clock_timestamp()
    RETURNING {_EPOCH}, turns, state"""
_HELD = "WHERE id = %(id)s AND holder = %(holder)s"
_READ = f"""
    SELECT {_EPOCH}, turns, state, ARRAY(
        SELECT record FROM autograms_turns t WHERE t.id = c.id AND t.number >
            CASE WHEN c.epoch = %(epoch)s AND c.turns >= %(turns)s THEN %(turns)s ELSE 0 END
        ORDER BY number)
    FROM autograms_conversations c WHERE id = %(id)s AND turns > 0"""
_COMMIT = f"""
    WITH moved AS (
        UPDATE autograms_conversations
        SET epoch = %(new_epoch)s, turns = %(number)s, state = %(state)s,
            touched = {due.TOUCH},
            holder = CASE WHEN %(release)s THEN '' ELSE holder END,
            expires = CASE WHEN %(release)s THEN '-infinity' ELSE expires END
        {_HELD} AND epoch = %(epoch)s AND turns = %(turns)s RETURNING id, turns)
    INSERT INTO autograms_turns SELECT id, turns, %(turn)s FROM moved"""
_PRUNE = """
    WITH gone AS (
        DELETE FROM autograms_conversations WHERE expires <= clock_timestamp()
        AND extract(epoch FROM clock_timestamp() - touched)::float8 >= %(idle)s RETURNING turns)
    SELECT count(*) FROM gone WHERE turns > 0"""


class PostgresStore(ServerStore):
    """Keeps conversations in PostgreSQL, for workers on many machines. Needs asyncio.

    Give it a URL, and it keeps a pool of up to `max_connections`; or give it a psycopg
    `AsyncConnectionPool` of your own, which it does not close. Its tables are created on first use.
    """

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
        self._url_or_pool, self._max_connections = url_or_pool, max_connections

    @override
    def _connect(self) -> Pool:
        return Pool(self._url_or_pool, self._max_connections)

    async def _run(
        self, id: str | None, work: Callable[[Any], Awaitable[T]], seconds: float = WAIT_SECONDS
    ) -> T:
        return await self._guarded(id, lambda pool: Pool.run(pool, work), seconds)

    async def _rows(
        self, query: str, id: str | None = None, seconds: float = WAIT_SECONDS, /, **values: object
    ) -> list[Any]:
        values |= {"id": id_bytes(id or ""), "lease": self.lease_seconds}

        async def work(cursor: Any) -> list[Any]:
            await execute(cursor, query, values, binary=True)
            return await cursor.fetchall() if cursor.description else []

        return await self._run(id, work, seconds)

    async def acquire(self, id: str, holder: str, known: Version | None) -> Record | None:
        for epoch, turns, state in await self._rows(_ACQUIRE, id, holder=holder):
            version = Version(epoch.decode(), turns)
            if not turns or version == known:
                return Record(version, state.decode(), [])
            # In the same statement, the turns would be as of before it waited for the row.
            return await self.read(id, known)
        return None

    async def renew(self, id: str, holder: str) -> None:
        query = f"UPDATE autograms_conversations SET expires = {_EXPIRY} {_HELD}"
        await self._rows(query, id, LEASE_WAIT_SECONDS, holder=holder)

    async def release(self, id: str, holder: str) -> None:
        query = f"UPDATE autograms_conversations SET holder = '', expires = '-infinity' {_HELD}"
        await self._rows(query, id, LEASE_WAIT_SECONDS, holder=holder)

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
        values |= {
            "new_epoch": epoch,
            "number": number,
            "state": state.encode(),
            "turn": turn.encode(),
        }

        async def append(cursor: Any) -> None:
            if not (await execute(cursor, _COMMIT, values)).rowcount:
                raise conflict(id)

        async def overwrite(cursor: Any) -> None:
            async with cursor.connection.transaction():
                await execute(cursor, "DELETE FROM autograms_turns WHERE id = %(id)s", values)
                await append(cursor)

        await self._run(id, overwrite if replace else append)

    async def read(self, id: str, known: Version | None) -> Record | None:
        since = (known or Version("", 0))._asdict()
        for epoch, turns, state, records in await self._rows(_READ, id, **since):
            version = Version(epoch.decode(), turns)
            return Record(version, state.decode(), [r.decode() for r in records])
        return None

    async def delete(self, id: str) -> None:
        await self._rows("DELETE FROM autograms_conversations WHERE id = %(id)s", id)

    async def conversations(self) -> list[str]:
        rows = await self._rows("SELECT id FROM autograms_conversations WHERE turns > 0")
        return sorted(id_text(id) for (id,) in rows)

    async def prune(self, idle_seconds: float) -> int:
        return int((await self._rows(_PRUNE, idle=float(check_idle(idle_seconds))))[0][0])

    async def set_due(self, id: str, holder: str, at: float | None) -> None:
        at = check_due(at)
        query = due.CLEAR if at is None else due.SET
        if not await self._due_ids(query, id, {"id": id_bytes(id), "holder": holder, "at": at}):
            raise conflict(id)

    async def claim_due(self, now: float, until: float, limit: int) -> list[str]:
        now, until, limit = check_claim(now, until, limit)
        if not await self._due_ids(due.ANY_DUE, None, {"now": now}):
            return []
        return await self._due_ids(due.CLAIM, None, {"now": now, "until": until, "limit": limit})

    async def _due_ids(self, query: str, id: str | None, values: dict[str, object]) -> list[str]:
        async def work(cursor: Any) -> list[str]:
            await execute(cursor, query, values, binary=True)
            return [id_text(found) for (found,) in await cursor.fetchall()]

        return await self._guarded(id, lambda pool: Pool.run_on_due(pool, work), WAIT_SECONDS)
