"""Connections to PostgreSQL: making the tables, and repeating work that was interrupted.

Nothing here outlives a transaction on the server, be it a setting, a lock or a prepared statement.
Behind a pooler such as PgBouncer, the next transaction may run on another connection.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from .._errors import ConflictError, StoreError
from . import _postgres_due as due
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
_CREATION_LOCK = int.from_bytes(b"AGCX")
_EXISTS = """
    SELECT count(*) FROM pg_tables
    WHERE tablename = %s AND schemaname = ANY (current_schemas(false))"""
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

        self._psycopg, self._timed_out = psycopg, psycopg_pool.PoolTimeout
        self._ready = False
        # The pool itself only logs why it cannot connect. This is why, and when that attempt began.
        self._down: tuple[Exception, float] | None = None
        self._is_ours = isinstance(url_or_pool, str)
        self._pool: Any = url_or_pool
        if not self._is_ours:
            return
        owner = self

        class Connection(psycopg.AsyncConnection[Any]):
            """Tells the pool's owner why it could not connect."""

            @classmethod
            async def connect(cls, *args: Any, **kwargs: Any) -> Any:
                began = time.monotonic()
                try:
                    connection = await super().connect(*args, **kwargs)
                except psycopg.Error as error:
                    owner._down = error, began
                    raise psycopg.OperationalError("could not connect") from None
                owner._down = None
                return connection

        defaults = {"connect_timeout": 10, "tcp_user_timeout": 30_000}
        given = psycopg.conninfo.conninfo_to_dict(url_or_pool)
        self._pool = psycopg_pool.AsyncConnectionPool(
            connection_class=Connection,
            kwargs={**defaults, **given, "autocommit": True},
            min_size=0,
            max_size=size,
            reconnect_timeout=0,  # A turn that needs a connection asks again.
            open=False,
        )

    async def aclose(self) -> None:
        if self._is_ours:
            await self._pool.close(timeout=1)  # It waits for a connection that is being opened.

    async def run(self, work: Callable[[Any], Awaitable[T]]) -> T:
        if not self._ready:
            await self._pool.open()
            await self._attempt(self._prepare, read_committed=True)
            self._ready = True
        return await self._attempt(work)

    async def run_on_due(self, work: Callable[[Any], Awaitable[T]]) -> T:
        """`run`, for work on the due index. The first such work creates its table."""
        errors = self._psycopg.errors
        try:
            try:
                return await self.run(work)
            except errors.UndefinedTable:
                await self._add_due_table()
            return await self.run(work)
        except errors.InsufficientPrivilege as error:
            if not self._ready:  # It is the other tables that the role cannot make or use.
                raise
            cause = error.diag.message_primary
        raise StoreError(due.refusal(cause, *await self.run(_schema_and_role)))

    async def _add_due_table(self) -> None:
        async def create(cursor: Any) -> None:
            if await _is_ours_to_create(cursor, "autograms_due"):
                schema, _ = await _schema_and_role(cursor)
                # It waits for the writes under way, and all later ones wait behind it.
                await execute(cursor, "SET LOCAL lock_timeout = '500ms'")
                await execute(cursor, due.TABLE.format(schema=schema))

        while True:  # The caller bounds this loop in time.
            try:
                return await self._attempt(create, read_committed=True)
            except self._psycopg.errors.LockNotAvailable:
                await asyncio.sleep(1)

    async def _attempt(
        self, work: Callable[[Any], Awaitable[T]], *, read_committed: bool = False
    ) -> T:
        """All work here is safe to repeat.

        After a restart every pooled connection is dead. And a database whose default isolation is
        stricter than READ COMMITTED rolls back work that meets other work. To ask for that level
        costs three round trips, so it is left for the second try.
        """
        lost, began, errors = 0, time.monotonic(), self._psycopg.errors
        while True:
            connection = None
            try:
                async with self._pool.connection(timeout=1) as connection:
                    cursor = connection.cursor(row_factory=self._psycopg.rows.tuple_row)
                    if not read_committed:
                        return await work(cursor)
                    async with connection.transaction():
                        await execute(cursor, "SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
                        return await work(cursor)
            except self._timed_out:  # The caller bounds this loop in time.
                if self._down and self._down[1] >= began:  # An older outage may be over.
                    raise self._down[0] from None
            except (errors.SerializationFailure, errors.DeadlockDetected):
                read_committed = True
            except ConflictError:
                if lost:
                    raise StoreError(_UNKNOWN) from None
                raise
            except self._psycopg.OperationalError:
                if (
                    not (connection and connection.broken)
                    or (lost := lost + 1) > self._pool.max_size
                ):
                    raise

    async def _prepare(self, cursor: Any) -> None:
        if self._ready:
            return
        if await _is_ours_to_create(cursor, "autograms_schema"):
            await execute(cursor, _TABLES)
        await execute(cursor, "SELECT coalesce(max(version), 0) FROM autograms_schema")
        check_schema((await cursor.fetchone())[0], "The database")


async def _is_ours_to_create(cursor: Any, table: str) -> bool:
    """Whether the table is missing. No other worker creates one until this transaction ends."""
    await execute(cursor, f"SELECT pg_advisory_xact_lock({_CREATION_LOCK})")
    return bool(await (await execute(cursor, _EXISTS, [table])).fetchone() == (0,))


async def _schema_and_role(cursor: Any) -> tuple[str, str]:
    schema, role = await (await execute(cursor, due.SCHEMA_AND_ROLE)).fetchone()
    return schema.decode(), role.decode()
