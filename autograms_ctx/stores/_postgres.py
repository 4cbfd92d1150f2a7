"""The store on PostgreSQL."""

from typing import Any

from typing_extensions import override

from .._arguments import check_whole, extra
from . import _postgres_due as due
from ._postgres_pool import Pool, execute
from ._protocol import Record, Version, turns_known
from ._server import LEASE_WAIT_SECONDS, PAGE_BYTES, WAIT_SECONDS, ServerStore
from ._shared import check_claim, check_due, check_idle, conflict, id_bytes, id_text

_EXPIRY = "clock_timestamp() + make_interval(secs => %(lease)s)"
_EPOCH = "convert_to(epoch, 'UTF8')"  # Text would come as bytes from some databases only.
# The row stays locked until the answer is sent, so the answer must fit in a socket's buffer.
_ACQUIRE = f"""
    INSERT INTO autograms_conversations AS c (id, epoch, holder, expires)
    VALUES (%(id)s, %(holder)s, %(holder)s, {_EXPIRY})
    ON CONFLICT (id) DO UPDATE SET holder = excluded.holder, expires = excluded.expires
    WHERE c.holder = excluded.holder OR c.expires <= clock_timestamp()
    RETURNING {_EPOCH}, turns, CASE WHEN octet_length(state) <= 16384 THEN state END"""
_HELD = "WHERE id = %(id)s AND holder = %(holder)s"
_READ = f"""
    SELECT {_EPOCH}, turns, state, ARRAY(
        SELECT record FROM (
            SELECT number, record, sum(octet_length(record)) OVER (ORDER BY number) AS total
            FROM autograms_turns t WHERE t.id = c.id AND t.number >
                CASE WHEN %(epoch)s = '*' THEN c.turns
                WHEN c.epoch = %(epoch)s AND c.turns >= %(turns)s THEN %(turns)s ELSE 0 END
        ) AS lacking WHERE total - octet_length(record) < {PAGE_BYTES} ORDER BY number)
    FROM autograms_conversations c WHERE id = %(id)s AND turns > 0"""
_MOVE = f"""
    WITH moved AS (
        UPDATE autograms_conversations
        SET epoch = %(new_epoch)s, turns = %(number)s, state = %(state)s,
            touched = {due.TOUCH},
            holder = CASE WHEN %(release)s THEN '' ELSE holder END,
            expires = CASE WHEN %(release)s THEN '-infinity' ELSE expires END
        {_HELD} AND epoch = %(epoch)s AND turns = %(turns)s RETURNING id, turns)"""
_APPEND = f"{_MOVE} INSERT INTO autograms_turns SELECT id, turns, %(turn)s FROM moved"
# The count makes the old turns go before the new first one comes.
_REPLACE = f"""{_MOVE},
    dropped AS (DELETE FROM autograms_turns WHERE id = (SELECT id FROM moved) RETURNING 1)
    INSERT INTO autograms_turns SELECT id, turns, %(turn)s FROM moved
    WHERE (SELECT count(*) FROM dropped) >= 0"""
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
        self._url_or_pool, self._max_connections = url_or_pool, max_connections

    @override
    def _connect(self) -> Pool:
        return Pool(self._url_or_pool, self._max_connections)

    async def _rows(
        self, query: str, id: str | None = None, seconds: float = WAIT_SECONDS, /, **values: object
    ) -> list[Any]:
        values |= {"id": id_bytes(id or ""), "lease": self.lease_seconds}
        return await self._guarded(id, lambda pool: Pool.rows(pool, query, values), seconds)

    @override
    async def _page(
        self, id: str, holder: str | None, known: Version | None, *, is_new: bool
    ) -> Record | None:
        values = {"id": id_bytes(id), "holder": holder, "lease": self.lease_seconds}
        values |= (known or Version("", 0))._asdict()

        async def page(pool: Pool) -> Record | None:
            if holder is not None:
                if not (taken := await pool.rows(_ACQUIRE, values)):
                    return None
                epoch, turns, state = taken[0]
                version = Version(epoch.decode(), turns)
                if state is not None and turns_known(version, known) == turns:
                    return Record(version, state.decode(), [])
            # In the same statement, the turns would be as of before it waited for the row.
            for epoch, turns, state, records in await pool.rows(_READ, values):
                version = Version(epoch.decode(), turns)
                return Record(version, state.decode(), [r.decode() for r in records])
            return None

        return await self._guarded(id, page, WAIT_SECONDS, is_new=is_new)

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
        values |= {"new_epoch": epoch, "number": number}
        values["state"], values["turn"] = self._encode(id, state, turn)

        async def write(cursor: Any) -> None:
            if not (await execute(cursor, _REPLACE if replace else _APPEND, values)).rowcount:
                raise conflict(id)

        await self._guarded(id, lambda pool: Pool.run(pool, write), WAIT_SECONDS)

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
        rows = await self._guarded(
            id, lambda pool: Pool.due_rows(pool, query, values), WAIT_SECONDS
        )
        return [id_text(found) for (found,) in rows]
