"""`PostgresStore`: its SQL, the store, and its pool of connections.

Each transaction is one request, which the server commits by itself. So a worker that freezes holds
no lock. No setting or prepared statement outlives a transaction, because behind a pooler such as
PgBouncer the next transaction may run on another connection.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar

from typing_extensions import override

from .._arguments import check_whole, extra
from .._errors import ConflictError, StoreError
from ._protocol import Record, Version
from ._server import LEASE_WAIT_SECONDS, PAGE_BYTES, WAIT_SECONDS, ServerStore
from ._shared import (
    NEVER_IDLE,
    SCHEMA,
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
_SCHEMA_VERSION = "SELECT coalesce(max(version), 0) FROM autograms_schema"

_EXPIRY = "clock_timestamp() + make_interval(secs => %(lease)s)"
# psycopg gives `text` as bytes from a SQL_ASCII database and as str from others. This is bytes.
_EPOCH = "convert_to(epoch, 'UTF8')"
# The row stays locked until the answer is sent. So that a frozen worker cannot keep it locked, the
# answer must fit in a socket's buffer: a large state is left out, and fetched by `_READ`.
_ACQUIRE = f"""
    INSERT INTO autograms_conversations AS c (id, epoch, holder, expires)
    VALUES (%(id)s, %(holder)s, %(holder)s, {_EXPIRY})
    ON CONFLICT (id) DO UPDATE SET holder = excluded.holder, expires = excluded.expires
    WHERE c.holder = excluded.holder OR c.expires <= clock_timestamp()
    RETURNING {_EPOCH}, turns, CASE WHEN octet_length(state) <= 16384 THEN state END"""
_HELD = "WHERE id = %(id)s AND holder = %(holder)s"
# The state and one page of the turns that the reader lacks. The CASE is `turns_known` in SQL.
_READ = f"""
    SELECT {_EPOCH}, turns, state, ARRAY(
        SELECT record FROM (
            SELECT number, record, sum(octet_length(record)) OVER (ORDER BY number) AS total
            FROM autograms_turns t WHERE t.id = c.id AND t.number >
                CASE WHEN %(epoch)s = '*' THEN c.turns
                WHEN c.epoch = %(epoch)s AND c.turns >= %(turns)s THEN %(turns)s ELSE 0 END
        ) AS lacking WHERE total - octet_length(record) < {PAGE_BYTES} ORDER BY number)
    FROM autograms_conversations c WHERE id = %(id)s AND turns > 0"""
# The first half of a commit. `moved` has no row if the lease or the version is not as expected.
_UPDATE_CONVERSATION = f"""
    WITH moved AS (
        UPDATE autograms_conversations
        SET epoch = %(new_epoch)s, turns = %(number)s, state = %(state)s,
            touched = CASE WHEN touched = to_timestamp({NEVER_IDLE}) THEN touched
                ELSE clock_timestamp() END,
            holder = CASE WHEN %(release)s THEN '' ELSE holder END,
            expires = CASE WHEN %(release)s THEN '-infinity' ELSE expires END
        {_HELD} AND epoch = %(epoch)s AND turns = %(turns)s RETURNING id, turns)"""
_APPEND = (
    f"{_UPDATE_CONVERSATION} INSERT INTO autograms_turns SELECT id, turns, %(turn)s FROM moved"
)
# The condition is always true. It makes the DELETE run before the INSERT, which reuses number 1.
_REPLACE = f"""{_UPDATE_CONVERSATION},
    dropped AS (DELETE FROM autograms_turns WHERE id = (SELECT id FROM moved) RETURNING 1)
    INSERT INTO autograms_turns SELECT id, turns, %(turn)s FROM moved
    WHERE (SELECT count(*) FROM dropped) >= 0"""
_PRUNE = """
    WITH gone AS (
        DELETE FROM autograms_conversations WHERE expires <= clock_timestamp()
        AND extract(epoch FROM clock_timestamp() - touched)::float8 >= %(idle)s RETURNING turns)
    SELECT count(*) FROM gone WHERE turns > 0"""

# The due index is a table of its own, because adding an indexed column would lock and read every
# conversation. No statement above names it, so a role that may not use it can do everything else.
_DUE_TABLE = """\
CREATE TABLE IF NOT EXISTS {schema}autograms_due (
    id bytea PRIMARY KEY REFERENCES {schema}autograms_conversations ON DELETE CASCADE,
    due float8 NOT NULL);
CREATE INDEX IF NOT EXISTS autograms_due_order ON {schema}autograms_due (due);"""
# The due table goes into the conversations' schema, which may not be first on the search path.
_SCHEMA_AND_ROLE = """
    SELECT convert_to(relnamespace::regnamespace || '.', 'UTF8'),
        convert_to(quote_ident(current_user), 'UTF8')
    FROM pg_class WHERE oid = 'autograms_conversations'::regclass"""

# The next two statements lock the conversation's row, so the lease cannot change hands meanwhile.
_SET_DUE = f"""
    WITH held AS (
        UPDATE autograms_conversations SET touched = to_timestamp({NEVER_IDLE})
        WHERE id = %(id)s AND holder = %(holder)s RETURNING id)
    INSERT INTO autograms_due SELECT id, %(at)s FROM held
    ON CONFLICT (id) DO UPDATE SET due = excluded.due RETURNING id"""
_CLEAR_DUE = """
    WITH held AS (
        UPDATE autograms_conversations SET touched = least(touched, clock_timestamp())
        WHERE id = %(id)s AND holder = %(holder)s RETURNING id),
    cleared AS (DELETE FROM autograms_due WHERE id = (SELECT id FROM held))
    SELECT id FROM held"""
_ANY_DUE = "SELECT id FROM autograms_due WHERE due <= %(now)s ORDER BY due LIMIT 1"
# The UPDATE takes its ids from an array, as the planner may scan the whole table for a join.
_CLAIM_DUE = """
    WITH taken AS (
        SELECT id, due FROM autograms_due WHERE due <= %(now)s
        ORDER BY due LIMIT %(limit)s FOR UPDATE SKIP LOCKED),
    moved AS (
        UPDATE autograms_due SET due = %(until)s WHERE id = ANY (ARRAY(SELECT id FROM taken)))
    SELECT id FROM taken ORDER BY due"""

_COMMIT_UNKNOWN = (
    "PostgresStore: the connection was lost during a commit, which may or may not have been kept. "
    "Send the message again with the same message_id."
)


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
    def _connect(self) -> "_Pool":
        return _Pool(self._url_or_pool, self._max_connections)

    async def _rows(
        self, query: str, id: str | None = None, seconds: float = WAIT_SECONDS, /, **values: object
    ) -> list[Any]:
        values |= {"id": id_bytes(id or ""), "lease": self.lease_seconds}
        return await self._call_server(id, lambda pool: _Pool.rows(pool, query, values), seconds)

    @override
    async def _read_page(
        self, id: str, holder: str | None, known: Version | None, *, is_new: bool
    ) -> Record | None:
        values = {"id": id_bytes(id), "holder": holder, "lease": self.lease_seconds}
        values |= (known or Version("", 0))._asdict()

        async def page(pool: _Pool) -> Record | None:
            if holder is not None:
                if not (taken := await pool.rows(_ACQUIRE, values)):
                    return None
                epoch, turns, state = taken[0]
                version = Version(epoch.decode(), turns)
                if state is not None and turns_known(version, known) == turns:
                    return Record(version, state.decode(), [])
            # The turns need a second statement. Within `_ACQUIRE` they would come from a snapshot
            # taken before it waited for the row's lock, and so could lack the last commit.
            for epoch, turns, state, records in await pool.rows(_READ, values):
                version = Version(epoch.decode(), turns)
                return Record(version, state.decode(), [r.decode() for r in records])
            return None

        return await self._call_server(id, page, WAIT_SECONDS, is_new=is_new)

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
            if not (await _execute(cursor, _REPLACE if replace else _APPEND, values)).rowcount:
                raise conflict(id)

        await self._call_server(id, lambda pool: _Pool.run(pool, write), WAIT_SECONDS)

    async def delete(self, id: str) -> None:
        await self._rows("DELETE FROM autograms_conversations WHERE id = %(id)s", id)

    async def conversations(self) -> list[str]:
        rows = await self._rows("SELECT id FROM autograms_conversations WHERE turns > 0")
        return sorted(id_text(id) for (id,) in rows)

    async def prune(self, idle_seconds: float) -> int:
        return int((await self._rows(_PRUNE, idle=float(check_idle(idle_seconds))))[0][0])

    async def set_due(self, id: str, holder: str, at: float | None) -> None:
        at = check_due(at)
        query = _CLEAR_DUE if at is None else _SET_DUE
        if not await self._due_ids(query, id, {"id": id_bytes(id), "holder": holder, "at": at}):
            raise conflict(id)

    async def claim_due(self, now: float, until: float, limit: int) -> list[str]:
        now, until, limit = check_claim(now, until, limit)
        # Look first, so that an idle worker takes no write lock.
        if not await self._due_ids(_ANY_DUE, None, {"now": now}):
            return []
        return await self._due_ids(_CLAIM_DUE, None, {"now": now, "until": until, "limit": limit})

    async def _due_ids(self, query: str, id: str | None, values: dict[str, object]) -> list[str]:
        rows = await self._call_server(
            id, lambda pool: _Pool.due_rows(pool, query, values), WAIT_SECONDS
        )
        return [id_text(found) for (found,) in rows]


async def _execute(cursor: Any, query: str, values: object = None, *, binary: bool = False) -> Any:
    return await cursor.execute(query, values, binary=binary, prepare=False)


class _Pool:
    """Wraps psycopg's pool, to create the tables, report a server that is down, and retry."""

    def __init__(self, url_or_pool: Any, size: int) -> None:
        import psycopg
        import psycopg_pool

        self._psycopg, self._has_tables = psycopg, False
        self._is_ours = isinstance(url_or_pool, str)
        self._pool: Any = url_or_pool
        self.size: int = size if self._is_ours else url_or_pool.max_size
        # When psycopg's pool cannot connect, it only logs the reason and lets its clients wait.
        # So we note the reason, and end those waits ourselves.
        self._connect_error: Exception | None = None
        self._waits: set[asyncio.Timeout] = set()
        if not self._is_ours:
            return
        owner = self

        class Connection(psycopg.AsyncConnection[Any]):
            """Tells the pool's owner why it could not connect."""

            @classmethod
            async def connect(cls, *args: Any, **kwargs: Any) -> Any:
                try:
                    return await super().connect(*args, **kwargs)
                except psycopg.Error as error:
                    owner._connect_error = error
                    raise psycopg.OperationalError("could not connect") from None

        defaults = {"connect_timeout": 10, "tcp_user_timeout": 30_000}
        given = psycopg.conninfo.conninfo_to_dict(url_or_pool)
        self._pool = psycopg_pool.AsyncConnectionPool(
            connection_class=Connection,
            kwargs={**defaults, **given, "autocommit": True},
            min_size=0,
            max_size=size,
            reconnect_timeout=0,  # No retries in the background: the next call tries again.
            reconnect_failed=self._end_waits,
            open=False,
        )

    async def aclose(self) -> None:
        if self._is_ours:
            await self._pool.close(timeout=1)  # It waits for a connection that is being opened.

    async def drop_idle(self) -> None:
        await self._pool.drain()

    async def run(self, work: Callable[[Any], Awaitable[T]]) -> T:
        """Return `await work(cursor)`. The first call opens the pool and prepares the tables."""
        if not self._has_tables:
            await self._pool.open()
            await self._run_with_retries(self._prepare_tables)
            self._has_tables = True
        return await self._run_with_retries(work)

    async def rows(self, query: str, values: object = None) -> list[Any]:
        async def fetch(cursor: Any) -> list[Any]:
            await _execute(cursor, query, values, binary=True)
            return await cursor.fetchall() if cursor.description else []

        return await self.run(fetch)

    async def due_rows(self, query: str, values: object) -> list[Any]:
        """Like `rows`, for a query on the due index. It creates the index's table if need be."""
        errors = self._psycopg.errors
        try:
            try:
                return await self.rows(query, values)
            except errors.UndefinedTable:
                await self._add_due_table()
            return await self.rows(query, values)
        except errors.InsufficientPrivilege as error:
            if not self._has_tables:  # The role lacks rights on the main tables, not on the index.
                raise
            cause = error.diag.message_primary
        schema, role = await self._schema_and_role()
        raise StoreError(
            f"PostgresStore: deadlines need the table autograms_due, which the role {role} may not "
            f"create or use ({cause}). Have the owner of the store's tables run:\n\n"
            f"{_DUE_TABLE.format(schema=schema)}\n"
            f"GRANT SELECT, INSERT, UPDATE, DELETE ON {schema}autograms_due TO {role};"
        )

    async def _add_due_table(self) -> None:
        schema, _ = await self._schema_and_role()
        # CREATE TABLE waits for the writes under way, and all later writes wait behind it. So it
        # gives way after half a second, and tries again.
        script = f"SET LOCAL lock_timeout = '500ms'; {_DUE_TABLE.format(schema=schema)}"
        while True:  # Until `_call_server` times out.
            try:
                return await self._run_with_retries(lambda cursor: self._create(cursor, script))
            except self._psycopg.errors.LockNotAvailable:
                await asyncio.sleep(1)

    async def _schema_and_role(self) -> tuple[str, str]:
        [(schema, role)] = await self.rows(_SCHEMA_AND_ROLE)
        return schema.decode(), role.decode()

    async def _prepare_tables(self, cursor: Any) -> None:
        try:
            await _execute(cursor, _SCHEMA_VERSION)
        except self._psycopg.errors.UndefinedTable:
            await self._create(cursor, _TABLES)
            await _execute(cursor, _SCHEMA_VERSION)
        check_schema((await cursor.fetchone())[0], "The database")

    async def _create(self, cursor: Any, script: str) -> None:
        """Run all of the script's statements, or none if another worker has run them first."""
        errors = self._psycopg.errors
        with suppress(errors.DuplicateTable, errors.DuplicateObject, errors.UniqueViolation):
            await _execute(cursor, script)

    async def _run_with_retries(self, work: Callable[[Any], Awaitable[T]]) -> T:
        """Return `await work(cursor)`, and retry where that can help. All work is safe to repeat.

        There are two such cases. After the server restarts, every pooled connection is dead. And a
        database whose default isolation is stricter than READ COMMITTED rolls back a transaction
        that collides with another.
        """
        lost, errors = 0, self._psycopg.errors
        while True:  # Until `_call_server` times out.
            connection = await self._connection()
            was_autocommit = connection.autocommit  # In a user's pool it may be off.
            try:
                await connection.set_autocommit(True)
                return await work(connection.cursor(row_factory=self._psycopg.rows.tuple_row))
            except (errors.SerializationFailure, errors.DeadlockDetected):
                pass
            except ConflictError:
                if lost:  # The conflict may be with this same commit, from before the loss.
                    raise StoreError(_COMMIT_UNKNOWN) from None
                raise
            except self._psycopg.OperationalError:
                if not connection.broken or (lost := lost + 1) > self.size:
                    raise
                await self.drop_idle()
            finally:
                with suppress(self._psycopg.Error):  # The pool discards a broken connection.
                    await connection.set_autocommit(was_autocommit)
                await self._pool.putconn(connection)

    async def _connection(self) -> Any:
        """Take a connection from the pool. If `_end_waits` ends the wait, raise the reason."""
        wait = asyncio.timeout(None)
        try:
            async with wait:
                self._waits.add(wait)
                return await self._pool.getconn(WAIT_SECONDS)
        except TimeoutError as error:
            raise self._connect_error or error from None
        finally:
            self._waits.discard(wait)

    def _end_waits(self, pool: Any) -> None:
        """Called when connecting fails. If no connection is open or opening, fail all who wait."""
        while self._waits and not pool.get_stats()["pool_size"]:
            self._waits.pop().reschedule(0)
