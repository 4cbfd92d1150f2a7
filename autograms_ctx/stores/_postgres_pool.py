"""Connections to PostgreSQL: making the tables, and repeating work that was interrupted.

Each transaction is one request, which the server commits by itself. So a worker that freezes holds
no lock. And nothing outlives a transaction, be it a setting or a prepared statement: behind a
pooler such as PgBouncer, the next one may run on another connection.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar

from .._errors import ConflictError, StoreError
from . import _postgres_due as due
from ._server import WAIT_SECONDS
from ._shared import SCHEMA, check_schema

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
_VERSION = "SELECT coalesce(max(version), 0) FROM autograms_schema"
_UNKNOWN = (
    "PostgresStore: the connection was lost during a commit, which may or may not have been kept. "
    "Send the message again with the same message_id."
)


async def execute(cursor: Any, query: str, values: object = None, *, binary: bool = False) -> Any:
    return await cursor.execute(query, values, binary=binary, prepare=False)


class Pool:
    """psycopg's pool, made to report a server that is down and to get over one that restarted."""

    def __init__(self, url_or_pool: Any, size: int) -> None:
        import psycopg
        import psycopg_pool

        self._psycopg, self._ready = psycopg, False
        self._is_ours = isinstance(url_or_pool, str)
        self._pool: Any = url_or_pool
        self.size: int = size if self._is_ours else url_or_pool.max_size
        # The pool itself only logs why it cannot connect, and lets its clients wait.
        self._down: Exception | None = None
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
                    owner._down = error
                    raise psycopg.OperationalError("could not connect") from None

        defaults = {"connect_timeout": 10, "tcp_user_timeout": 30_000}
        given = psycopg.conninfo.conninfo_to_dict(url_or_pool)
        self._pool = psycopg_pool.AsyncConnectionPool(
            connection_class=Connection,
            kwargs={**defaults, **given, "autocommit": True},
            min_size=0,
            max_size=size,
            reconnect_timeout=0,  # A turn that needs a connection asks again.
            reconnect_failed=self._end_waits,
            open=False,
        )

    async def aclose(self) -> None:
        if self._is_ours:
            await self._pool.close(timeout=1)  # It waits for a connection that is being opened.

    async def drop_idle(self) -> None:
        await self._pool.drain()

    async def run(self, work: Callable[[Any], Awaitable[T]]) -> T:
        if not self._ready:
            await self._pool.open()
            await self._attempt(self._prepare)
            self._ready = True
        return await self._attempt(work)

    async def rows(self, query: str, values: object = None) -> list[Any]:
        async def fetch(cursor: Any) -> list[Any]:
            await execute(cursor, query, values, binary=True)
            return await cursor.fetchall() if cursor.description else []

        return await self.run(fetch)

    async def due_rows(self, query: str, values: object) -> list[Any]:
        """`rows`, for a query on the due index. The first such query creates its table."""
        errors = self._psycopg.errors
        try:
            try:
                return await self.rows(query, values)
            except errors.UndefinedTable:
                await self._add_due_table()
            return await self.rows(query, values)
        except errors.InsufficientPrivilege as error:
            if not self._ready:  # It is the other tables that the role cannot make or use.
                raise
            cause = error.diag.message_primary
        raise StoreError(due.refusal(cause, *await self._schema_and_role()))

    async def _add_due_table(self) -> None:
        schema, _ = await self._schema_and_role()
        # It waits for the writes under way, and all later ones wait behind it.
        script = f"SET LOCAL lock_timeout = '500ms'; {due.TABLE.format(schema=schema)}"
        while True:  # The caller bounds this loop in time.
            try:
                return await self._attempt(lambda cursor: self._create(cursor, script))
            except self._psycopg.errors.LockNotAvailable:
                await asyncio.sleep(1)

    async def _schema_and_role(self) -> tuple[str, str]:
        [(schema, role)] = await self.rows(due.SCHEMA_AND_ROLE)
        return schema.decode(), role.decode()

    async def _prepare(self, cursor: Any) -> None:
        try:
            await execute(cursor, _VERSION)
        except self._psycopg.errors.UndefinedTable:
            await self._create(cursor, _TABLES)
            await execute(cursor, _VERSION)
        check_schema((await cursor.fetchone())[0], "The database")

    async def _create(self, cursor: Any, script: str) -> None:
        """Run all of the script's statements, or none if another worker has run them first."""
        errors = self._psycopg.errors
        with suppress(errors.DuplicateTable, errors.DuplicateObject, errors.UniqueViolation):
            await execute(cursor, script)

    async def _attempt(self, work: Callable[[Any], Awaitable[T]]) -> T:
        """All work here is safe to repeat.

        After a restart every pooled connection is dead. And a database whose default isolation is
        stricter than READ COMMITTED rolls back work that meets other work.
        """
        lost, errors = 0, self._psycopg.errors
        while True:  # The caller bounds this loop in time.
            connection = await self._connection()
            was_autocommit = connection.autocommit  # In a user's pool it may be off.
            try:
                await connection.set_autocommit(True)
                return await work(connection.cursor(row_factory=self._psycopg.rows.tuple_row))
            except (errors.SerializationFailure, errors.DeadlockDetected):
                pass
            except ConflictError:
                if lost:
                    raise StoreError(_UNKNOWN) from None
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
        wait = asyncio.timeout(None)
        try:
            async with wait:
                self._waits.add(wait)
                return await self._pool.getconn(WAIT_SECONDS)
        except TimeoutError as error:
            raise self._down or error from None
        finally:
            self._waits.discard(wait)

    def _end_waits(self, pool: Any) -> None:
        """An attempt to connect has failed. With no other, and no connection, waiting is no use."""
        while self._waits and not pool.get_stats()["pool_size"]:
            self._waits.pop().reschedule(0)
