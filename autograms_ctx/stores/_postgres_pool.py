"""`PostgresStore`'s pool of connections, which also creates the tables."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar

from .._errors import ConflictError, StoreError
from . import _postgres_tables as tables
from ._server import WAIT_SECONDS
from ._shared import check_schema, conflict, id_text

T = TypeVar("T")
Values = dict[str, Any]  # A statement's parameters, by name.

_COMMIT_UNKNOWN = (
    "PostgresStore: the connection was lost during a commit, which may or may not have been kept. "
    "Send the message again with the same message_id."
)


async def _execute(cursor: Any, query: str, values: object = None, *, binary: bool = False) -> Any:
    return await cursor.execute(query, values, binary=binary, prepare=False)


async def _fetch(cursor: Any, query: str, values: Values | None) -> list[Any]:
    await _execute(cursor, query, values, binary=True)
    return await cursor.fetchall() if cursor.pgresult.nfields else []


class Pool:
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

    async def rows(self, query: str, values: Values | None = None) -> list[Any]:
        return await self.run(lambda cursor: _fetch(cursor, query, values))

    async def held_row(self, query: str, values: Values) -> Any:
        """Return the one row of a statement that needs the lease. No row is a `ConflictError`."""

        async def fetch(cursor: Any) -> Any:
            if not (rows := await _fetch(cursor, query, values)):
                raise conflict(id_text(values["id"]))
            return rows[0]

        return await self.run(fetch)

    async def with_added_tables(self, work: Callable[["Pool"], Awaitable[T]]) -> T:
        """Return `await work(self)`, and add the tables that the database lacks if it needs one."""
        errors = self._psycopg.errors
        try:
            for _ in range(2):  # A worker of an earlier release may get in first with one table.
                try:
                    return await work(self)
                except errors.UndefinedTable:
                    await self._add_tables()
            return await work(self)
        except errors.InsufficientPrivilege as error:
            if not self._has_tables:  # The role lacks rights on the main tables too.
                raise
            cause = error.diag.message_primary
        schema, role, present = await self._layout()
        raise StoreError(
            "PostgresStore: deadlines, events, attachments and the inbox need tables that the role "
            f"{role} may not create or use ({cause}). Have the owner of the store's tables run:\n\n"
            + tables.for_owner(schema, role, present)
        )

    async def _add_tables(self) -> None:
        schema, _, present = await self._layout()
        # CREATE TABLE waits for the writes under way, and all later writes wait behind it. So it
        # gives way after half a second, and tries again.
        script = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '500ms';"
        script += tables.add_missing(schema, present)
        while True:  # Until `_call_server` times out.
            try:
                return await self._run_with_retries(lambda cursor: self._create(cursor, script))
            except self._psycopg.errors.LockNotAvailable:
                await asyncio.sleep(1)

    async def _layout(self) -> tuple[str, str, list[str]]:
        [(schema, role, present)] = await self.rows(tables.LAYOUT)
        return schema.decode(), role.decode(), [name.decode() for name in present]

    async def _prepare_tables(self, cursor: Any) -> None:
        # Just after another worker has made the tables, a connection may still take one for absent.
        for delay in 0, 0.1, 1:
            try:
                await _execute(cursor, tables.SCHEMA_VERSION)
                break
            except self._psycopg.errors.UndefinedTable:
                await self._create(cursor, tables.CREATE_ALL)
                await asyncio.sleep(delay)
        else:
            await _execute(cursor, tables.SCHEMA_VERSION)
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
                if not was_autocommit:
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
                if not was_autocommit:
                    with suppress(self._psycopg.Error):  # The pool discards a broken connection.
                        await connection.set_autocommit(False)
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
