"""The store on Redis."""

from typing import Any

from typing_extensions import override

from .._arguments import check_text, check_whole, extra
from .._concurrency import PerLoop
from ._protocol import Record, Version
from ._server import LEASE_WAIT_SECONDS, WAIT_SECONDS, ServerStore
from ._shared import SCHEMA, check_idle, check_schema, conflict, id_bytes, id_text

# Each operation is one run of this script, and so atomic. A conversation is a hash and a list of
# turns. Two sorted sets have every id by its last commit, and the ids that have had one.
_SCRIPT = """
local row, turns, touched, listed, schema = unpack(KEYS)
local ours, action, id, holder, seconds, epoch, count = unpack(ARGV, 1, 7)
local found = tonumber(redis.call('GET', schema) or 0)
if found > tonumber(ours) then return {'schema', found} end

local clock = redis.call('TIME')
local now = clock[1] + clock[2] / 1e6
local function exact(time) return string.format('%.6f', time) end
local stored = redis.call('HMGET', row, 'epoch', 'turns', 'holder', 'expires', 'last')
local held, free = stored[3] == holder, tonumber(stored[4] or 0) <= now

local function record()
    local known = stored[1] == epoch and tonumber(count) <= tonumber(stored[2])
    local lacking = redis.call('LRANGE', turns, known and count or 0, -1)
    return {'ok', stored[1], stored[2], redis.call('HGET', row, 'state') or '', lacking}
end
local function lease()
    redis.call('HSET', row, 'holder', holder, 'expires', exact(now + seconds))
end
local function release() redis.call('HDEL', row, 'holder', 'expires') end
local function delete()
    redis.call('DEL', row, turns)
    redis.call('ZREM', touched, id)
    return {'ok', redis.call('ZREM', listed, id)}
end

if action == 'acquire' and (held or free) then
    lease()
    if not stored[1] then
        stored = {holder, '0'}
        redis.call('HSET', row, 'epoch', holder, 'turns', 0)
        redis.call('ZADD', touched, exact(now), id)
        redis.call('SETNX', schema, ours)
    end
    return record()
elseif action == 'commit' then
    local state, turn, replace, last = unpack(ARGV, 8, 11)
    local mark = holder .. ' ' .. epoch .. ' ' .. count .. ' ' .. redis.sha1hex(state .. turn)
    if stored[5] == mark then return {'ok'} end  -- The client has retried a commit that worked.
    if not (held and stored[1] == epoch and stored[2] == count) then return {'no'} end
    redis.call('HSET', row, 'state', state, 'last', mark)
    if replace == '1' then
        redis.call('DEL', turns)
        redis.call('HSET', row, 'epoch', holder, 'turns', 0)
    end
    redis.call('RPUSH', turns, turn)
    redis.call('HINCRBY', row, 'turns', 1)
    redis.call('ZADD', touched, exact(now), id)
    redis.call('ZADD', listed, 0, id)
    if last == '1' then release() end
    return {'ok'}
elseif action == 'renew' and held then lease()
elseif action == 'release' and held then release()
elseif action == 'read' and tonumber(stored[2] or 0) > 0 then return record()
elseif action == 'delete' then return delete()
elseif action == 'list' then return {'ok', redis.call('ZRANGE', listed, 0, -1)}
elseif action == 'idle' then
    return {'ok', redis.call('ZRANGEBYSCORE', touched, '-inf', exact(now - seconds))}
elseif action == 'prune' and free then
    if tonumber(redis.call('ZSCORE', touched, id) or now) <= now - seconds then return delete() end
end
return {'no'}
"""


class RedisStore(ServerStore):
    """Keeps conversations in one Redis server, for workers on many machines. Needs asyncio.

    Give it a URL, and it keeps up to `max_connections`; or give it a `redis.asyncio.Redis` of your
    own, which it does not close. All of its keys start with `prefix`. No answered turn is lost only
    if the server has `appendonly yes`, `appendfsync always` and `maxmemory-policy noeviction`.
    """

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
            from redis.asyncio.retry import Retry
            from redis.backoff import NoBackoff
        if not isinstance(url_or_client, str | redis.asyncio.Redis):
            raise TypeError(
                "RedisStore takes a URL or a redis.asyncio.Redis, "
                f"not {type(url_or_client).__module__}.{type(url_or_client).__name__}."
            )
        check_whole(max_connections, "max_connections", 1)
        self._prefix = check_text(prefix, "prefix")
        self._owns_client = isinstance(url_or_client, str)
        self._failures = (redis.RedisError, OSError, ValueError, TypeError)

        def connect() -> Any:
            client = url_or_client
            if isinstance(client, str):
                pool: Any = redis.asyncio.BlockingConnectionPool.from_url(
                    client,
                    max_connections=max_connections,
                    timeout=WAIT_SECONDS,
                    socket_connect_timeout=10,
                    socket_timeout=WAIT_SECONDS,
                    retry=Retry(NoBackoff(), 1),  # A pooled connection may have died in a restart.
                )
                client = redis.asyncio.Redis.from_pool(pool)
            return client.register_script(_SCRIPT)

        self._scripts = PerLoop(connect)

    async def _do(
        self,
        action: str,
        id: str = "",
        holder: str = "",
        version: Version | None = None,
        *more: bytes | int,
        seconds: float | None = None,
    ) -> list[Any] | None:
        """The script's results, or None if it said no."""
        name = id_bytes(id).hex()
        keys = [f"c:{name}", f"t:{name}", "touched", "listed", "schema"]
        keys = [f"{self._prefix}:{key}" for key in keys]
        seconds = self.lease_seconds if seconds is None else seconds
        arguments = [SCHEMA, action, name, holder, seconds, *(version or ("", 0)), *more]
        wait = LEASE_WAIT_SECONDS if action in ("renew", "release") else WAIT_SECONDS
        reply = await self._guarded(lambda: self._scripts.get()(keys, arguments), wait)
        status, *results = _text(reply)
        if status == "schema":
            check_schema(results[0], "The Redis database")
        return results if status == "ok" else None

    async def acquire(self, id: str, holder: str, known: Version | None) -> Record | None:
        return _record(await self._do("acquire", id, holder, known))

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
        more = state.encode(), turn.encode(), int(replace), int(release)
        if await self._do("commit", id, holder, read, *more) is None:
            raise conflict(id)

    async def read(self, id: str, known: Version | None) -> Record | None:
        return _record(await self._do("read", id, "", known))

    async def delete(self, id: str) -> None:
        await self._do("delete", id)

    async def conversations(self) -> list[str]:
        return sorted(_ids(await self._do("list")))

    async def prune(self, idle_seconds: float) -> int:
        seconds, count = min(check_idle(idle_seconds), 1e12), 0
        for id in _ids(await self._do("idle", seconds=seconds)):
            count += sum(await self._do("prune", id, seconds=seconds) or ())
        return count

    @override
    async def aclose(self) -> None:
        if (script := self._scripts.pop()) and self._owns_client:
            await script.registered_client.aclose()


def _text(reply: Any) -> Any:
    if isinstance(reply, list):
        return list(map(_text, reply))
    return reply.decode() if isinstance(reply, bytes) else reply


def _record(results: list[Any] | None) -> Record | None:
    if results is None:
        return None
    epoch, count, state, turns = results
    return Record(Version(epoch, int(count)), state, turns)


def _ids(results: list[Any] | None) -> list[str]:
    return [id_text(bytes.fromhex(name)) for name in results[0]] if results else []
