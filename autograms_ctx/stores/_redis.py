"""The store on Redis."""

import asyncio
from typing import Any

from typing_extensions import override

from .._arguments import check_text, check_whole, extra
from ._protocol import Record, Version
from ._redis_script import SCRIPT
from ._server import LEASE_WAIT_SECONDS, PAGE_BYTES, WAIT_SECONDS, ServerStore
from ._shared import (
    SCHEMA,
    check_claim,
    check_due,
    check_idle,
    check_schema,
    conflict,
    id_bytes,
    id_text,
)

_PAGE = 1000  # Redis serves nobody else during a script, so ids are gone through in pages.


class RedisStore(ServerStore):
    """Keeps conversations in one Redis server, for workers on many machines. Needs asyncio.

    Give it a URL, or a `redis.asyncio.Redis` of your own, which it does not close. It uses up to
    `max_connections` at once. All of its keys start with `prefix`. No answered turn is lost only
    if the server has `appendonly yes`, `appendfsync always` and `maxmemory-policy noeviction`.
    """

    _largest_commit = 512 * 2**20

    def __init__(
        self,
        url_or_client: Any,
        *,
        lease_seconds: float = 15,
        max_connections: int = 20,
        prefix: str = "autograms",
    ) -> None:
        super().__init__(url_or_client, lease_seconds)
        with extra("redis", "RedisStore"):
            import redis.asyncio
        if not isinstance(url_or_client, str | redis.asyncio.Redis):
            raise TypeError(
                "RedisStore takes a URL or a redis.asyncio.Redis, "
                f"not {type(url_or_client).__module__}.{type(url_or_client).__name__}."
            )
        check_whole(max_connections, "max_connections", 1)
        self._prefix = check_text(prefix, "prefix")
        self._url_or_client, self._max_connections = url_or_client, max_connections
        self._failures = (redis.RedisError, OSError, ValueError, TypeError)

    @override
    def _connect(self) -> "_Client":
        return _Client(self._url_or_client, self._max_connections)

    async def _do(
        self,
        action: str,
        id: str = "",
        holder: str = "",
        version: Version | None = None,
        *more: bytes | float | str,
        seconds: float | None = None,
        is_new: bool = False,
    ) -> list[Any] | None:
        """The script's results, or None if it said no."""
        name = id_bytes(id).hex()
        keys = [f"c:{name}", f"t:{name}", "touched", "listed", "schema", "due"]
        keys = [f"{self._prefix}:{key}" for key in keys]
        seconds = self.lease_seconds if seconds is None else seconds
        arguments = [SCHEMA, action, name, holder, seconds, *(version or ("", 0)), *more]
        wait = LEASE_WAIT_SECONDS if action in ("renew", "release") else WAIT_SECONDS
        reply = await self._guarded(
            id or None, lambda client: client.run(keys, arguments), wait, is_new=is_new
        )
        status, *results = _text(reply)
        if status == "schema":
            check_schema(results[0], "The Redis database")
        return results if status == "ok" else None

    @override
    async def _page(
        self, id: str, holder: str | None, known: Version | None, *, is_new: bool
    ) -> Record | None:
        action = "read" if holder is None else "acquire"
        results = await self._do(action, id, holder or "", known, PAGE_BYTES, is_new=is_new)
        if results is None:
            return None
        epoch, count, state, turns = results
        return Record(Version(epoch, int(count)), state, turns)

    async def renew(self, id: str, holder: str) -> None:
        await self._do("renew", id, holder)

    async def release(self, id: str, holder: str) -> None:
        await self._do("release", id, holder)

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
        more = *self._encode(id, state, turn), int(replace), int(release)
        if await self._do("commit", id, holder, read, *more) is None:
            raise conflict(id)

    async def delete(self, id: str) -> None:
        await self._do("delete", id)

    async def conversations(self) -> list[str]:
        ids: list[str] = []
        while page := _ids(await self._do("list", ids[-1] if ids else "", "", None, _PAGE)):
            ids += page
        return sorted(ids)

    async def prune(self, idle_seconds: float) -> int:
        seconds, count, cursor = min(check_idle(idle_seconds), 1e12), 0, "0"
        while page := await self._do("idle", "", "", None, _PAGE, cursor, seconds=seconds):
            for id in _ids(page):
                count += sum(await self._do("prune", id, seconds=seconds) or ())
            if (cursor := page[1]) == "0":
                break
        return count

    async def set_due(self, id: str, holder: str, at: float | None) -> None:
        if (at := check_due(at)) is None:
            done = await self._do("clear due", id, holder)
        else:
            done = await self._do("set due", id, holder, None, at)
        if done is None:
            raise conflict(id)

    async def claim_due(self, now: float, until: float, limit: int) -> list[str]:
        return _ids(await self._do("claim due", "", "", None, *check_claim(now, until, limit)))


class _Client:
    """Runs the script in one event loop."""

    def __init__(self, url_or_client: Any, size: int) -> None:
        import redis.asyncio
        from redis.asyncio.retry import Retry
        from redis.backoff import NoBackoff

        self._client, self._is_ours = url_or_client, isinstance(url_or_client, str)
        if self._is_ours:
            self._client = redis.asyncio.Redis.from_url(
                url_or_client,
                max_connections=size,
                socket_connect_timeout=10,
                socket_timeout=WAIT_SECONDS,
                retry=Retry(NoBackoff(), 1),  # A pooled connection may have died in a restart.
            )
        self._script = self._client.register_script(SCRIPT)
        self.size = size
        self._pool_is_full = redis.exceptions.MaxConnectionsError

    async def run(self, keys: list[str], arguments: list[object]) -> Any:
        while True:  # The caller bounds this loop in time.
            try:
                return await self._script(keys, arguments)
            except self._pool_is_full:  # The user's pool is smaller, or is busy elsewhere.
                await asyncio.sleep(0.01)

    async def drop_idle(self) -> None:
        await self._client.connection_pool.disconnect(inuse_connections=False)

    async def aclose(self) -> None:
        if self._is_ours:
            await self._client.aclose()


def _text(reply: Any) -> Any:
    if isinstance(reply, list):
        return list(map(_text, reply))
    return reply.decode() if isinstance(reply, bytes) else reply


def _ids(results: list[Any] | None) -> list[str]:
    return [id_text(bytes.fromhex(name)) for name in results[0]] if results else []
