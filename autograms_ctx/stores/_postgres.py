"""The store on PostgreSQL."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from typing_extensions import override

from .._arguments import check_whole, extra
from .._concurrency import PerLoop
from .._errors import ConflictError, StoreError
from ._protocol import Record, Version
from ._server import LEASE_WAIT_SECONDS, WAIT_SECONDS, ServerStore
from ._shared import SCHEMA, check_idle, check_schema, conflict, id_bytes, id_text

T = TypeVar("T")

# Ids and records are bytea, so that they do not depend on the database's encoding or collation.
_TABLES = f"""
    CREATE TABLE autograms_conversations (
        id bytea PRIMARY KEY, epoch text NOT NULL, turns bigint NOT NULL DEFAULT 0,
        state bytea NOT NULL DEFAULT '', touched timestamptz NOT NULL DEFAULT clock_timestamp(),
        holder text NOT NULL, expires timestamptz NOT NULL);
    CREATE TABLE autograms_turns (
        id bytea REFERENCES autograms_conversations ON DELETE CASCADE, number bigint,
        record bytea NOT NULL, PRIMARY KEY (id, number));
    CREATE TABLE autograms_schema (version integer NOT NULL);
    INSERT INTO autograms_schema VALUES ({SCHEMA})"""
_CREATION_LOCK = int.from_bytes(b"AGCX")
_EXISTS = """
    SELECT count(*) FROM pg_tables
    WHERE tablename = 'autograms_schema' AND schemaname = ANY (current_schemas(false))"""
_EXPIRY = "clock_timestamp() + make_interval(secs => %(lease)s)"
_ACQUIRE = f"""
    INSERT INTO autograms_conversations AS c (id, epoch, holder, expires)
    VALUES (%(id)s, %(holder)s, %(holder)s, {_EXPIRY})
    ON CONFLICT (id) DO UPDATE SET holder = excluded.holder, expires = excluded.expires
    WHERE c.holder = excluded.holder OR c.expires <= clock_timestamp()
    RETURNING epoch, turns, state"""
_HELD = "WHERE id = %(id)s AND holder = %(holder)s"
_READ = """
    SELECT epoch, turns, state, ARRAY(
        SELECT record FROM autograms_turns t WHERE t.id = c.id AND t.number >
            CASE WHEN c.epoch = %(epoch)s AND c.turns >= %(turns)s THEN %(turns)s ELSE 0 END
        ORDER BY number)
    FROM autograms_conversations c WHERE id = %(id)s AND turns > 0"""
_COMMIT = f"""
    WITH moved AS (
        UPDATE autograms_conversations
        SET epoch = %(new_epoch)s, turns = %(number)s, state = %(state)s,
            touched = clock_timestamp(),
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
        self._owns_pool = isinstance(url_or_pool, str)
        self._pools = PerLoop(lambda: _Pool(url_or_pool, max_connections))

    async def _run(self, work: Callable[[Any], Awaitable[T]], seconds: float = WAIT_SECONDS) -> T:
        return await self._guarded(lambda: self._pools.get().run(work), seconds)

    async def _rows(
        self, query: str, seconds: float = WAIT_SECONDS, /, **values: object
    ) -> list[Any]:
        async def work(cursor: Any) -> list[Any]:
            await cursor.execute(query, {"lease": self.lease_seconds, **values}, binary=True)
            return await cursor.fetchall() if cursor.description else []

        return await self._run(work, seconds)

    async def acquire(self, id: str, holder: str, known: Version | None) -> Record | None:
        for epoch, turns, state in await self._rows(_ACQUIRE, id=id_bytes(id), holder=holder):
            if not turns or (epoch, turns) == known:
                return Record(Version(epoch, turns), state.decode(), [])
            # In the same statement, the turns would be as of before it waited for the row.
            return await self.read(id, known)
        return None

    async def renew(self, id: str, holder: str) -> None:
        query = f"UPDATE autograms_conversations SET expires = {_EXPIRY} {_HELD}"
        await self._rows(query, LEASE_WAIT_SECONDS, id=id_bytes(id), holder=holder)

    async def release(self, id: str, holder: str) -> None:
        query = f"UPDATE autograms_conversations SET holder = '', expires = '-infinity' {_HELD}"
        await self._rows(query, LEASE_WAIT_SECONDS, id=id_bytes(id), holder=holder)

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
            if not (await cursor.execute(_COMMIT, values)).rowcount:
                raise conflict(id)

        async def overwrite(cursor: Any) -> None:
            async with cursor.connection.transaction():
                await cursor.execute("DELETE FROM autograms_turns WHERE id = %(id)s", values)
                await append(cursor)

        await self._run(overwrite if replace else append)

    async def read(self, id: str, known: Version | None) -> Record | None:
        since = (known or Version("", 0))._asdict()
        for epoch, turns, state, records in await self._rows(_READ, id=id_bytes(id), **since):
            return Record(Version(epoch, turns), state.decode(), [r.decode() for r in records])
        return None

    async def delete(self, id: str) -> None:
        await self._rows("DELETE FROM autograms_conversations WHERE id = %(id)s", id=id_bytes(id))

    async def conversations(self) -> list[str]:
        rows = await self._rows("SELECT id FROM autograms_conversations WHERE turns > 0")
        return sorted(id_text(id) for (id,) in rows)

    async def prune(self, idle_seconds: float) -> int:
        return int((await self._rows(_PRUNE, idle=float(check_idle(idle_seconds))))[0][0])

    @override
    async def aclose(self) -> None:
        if (pool := self._pools.pop()) and self._owns_pool:
            await pool.pool.close()


class _Pool:
    """psycopg's pool, made to report a server that is down and to get over one that restarted."""

    def __init__(self, url_or_pool: Any, size: int) -> None:
        import psycopg
        import psycopg_pool

        self._psycopg, self._timed_out = psycopg, psycopg_pool.PoolTimeout
        self._ready = False
        self._down: Exception | None = None  # The pool itself only logs why it cannot connect.
        self.pool: Any = url_or_pool
        if not isinstance(url_or_pool, str):
            return
        owner = self

        class Connection(psycopg.AsyncConnection[Any]):
            """Tells the pool's owner why it could not connect."""

            @classmethod
            async def connect(cls, *args: Any, **kwargs: Any) -> Any:
                try:
                    connection = await super().connect(*args, **kwargs)
                except psycopg.Error as error:
                    owner._down = error
                    raise psycopg.OperationalError("could not connect") from None
                owner._down = None
                return connection

        defaults = {"connect_timeout": 10, "tcp_user_timeout": 30_000}
        given = psycopg.conninfo.conninfo_to_dict(url_or_pool)
        self.pool = psycopg_pool.AsyncConnectionPool(
            connection_class=Connection,
            kwargs={**defaults, **given, "autocommit": True},
            min_size=0,
            max_size=size,
            reconnect_timeout=0,  # A turn that needs a connection asks again.
            open=False,
        )

    async def run(self, work: Callable[[Any], Awaitable[T]]) -> T:
        if not self._ready:
            await self.pool.open()
            await self._attempt(self._prepare)
        return await self._attempt(work)

    async def _attempt(self, work: Callable[[Any], Awaitable[T]]) -> T:
        """After a restart every pooled connection is dead. All work here is safe to repeat."""
        lost = 0
        while True:
            connection = None
            try:
                async with self.pool.connection(timeout=1) as connection:
                    return await work(connection.cursor(row_factory=self._psycopg.rows.tuple_row))
            except self._timed_out:  # The caller bounds this loop in time.
                if self._down:
                    raise self._down from None
            except ConflictError:
                if lost:
                    raise StoreError(_UNKNOWN) from None
                raise
            except self._psycopg.OperationalError:
                if (
                    not (connection and connection.broken)
                    or (lost := lost + 1) > self.pool.max_size
                ):
                    raise

    async def _prepare(self, cursor: Any) -> None:
        if self._ready:
            return
        async with cursor.connection.transaction():
            await cursor.execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
            await cursor.execute(f"SELECT pg_advisory_xact_lock({_CREATION_LOCK})")
            if await (await cursor.execute(_EXISTS)).fetchone() == (0,):
                await cursor.execute(_TABLES)
            await cursor.execute("SELECT coalesce(max(version), 0) FROM autograms_schema")
            check_schema((await cursor.fetchone())[0], "The database")
        self._ready = True


_UNKNOWN = (
    "PostgresStore: the connection was lost during a commit, which may or may not have been kept. "
    "Send the message again with the same message_id."
)
