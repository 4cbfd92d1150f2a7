"""`RedisStore`, and the Lua script that it runs on the server.

Each operation is one run of the script, and so is atomic. Under the store's prefix, with each id in
hex, the keys are:

- `c:ID`, a hash of a conversation's version, state, lease and last commit;
- `t:ID`, the list of its turn records;
- `touched`, a sorted set of all ids, by the time of their last commit;
- `listed`, a sorted set of the ids that have had a commit;
- `due`, the due index, a sorted set by deadline;
- `schema`, the version of this layout.
"""

import asyncio
from collections.abc import Sequence
from typing import Any

from typing_extensions import override

from .._arguments import check_text, check_whole, extra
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
)

_IDS_PER_PAGE = 1000  # Redis serves nobody else during a script, so ids are gone through in pages.

# Returns {'ok', results...}, {'no'} for a refusal, or {'schema', version} for a newer database.
_SCRIPT = """
local row, turns, touched, listed, schema, due = unpack(KEYS)
-- `epoch` and `count` are the caller's Version. Some actions have more arguments, from the 8th on.
local our_schema, action, id, holder, seconds, epoch, count = unpack(ARGV, 1, 7)
local found_schema = tonumber(redis.call('GET', schema) or 0)
if found_schema > tonumber(our_schema) then return {'schema', found_schema} end

local clock = redis.call('TIME')
local now = clock[1] + clock[2] / 1e6
local function exact(time) return string.format('%.6f', time) end  -- Lua would round it.

local fields = redis.call('HMGET', row, 'epoch', 'turns', 'holder', 'expires', 'last')
-- Redis evicts each key by itself. If the list of turns is gone, the row counts as gone too.
if fields[1] and redis.call('LLEN', turns) < tonumber(fields[2]) then fields = {} end
local stored_epoch, stored_count, last_commit = fields[1], fields[2], fields[5]
local is_held = fields[3] == holder
local is_free = tonumber(fields[4] or 0) <= now

-- The state, and one page of the turns that the caller lacks.
local function record()
    local page, bytes_left = {}, tonumber(ARGV[8])
    local is_known = stored_epoch == epoch and tonumber(count) <= tonumber(stored_count)
    -- The index counts from the end, as the list may begin with an evicted conversation's turns.
    local first = (is_known and count or 0) - stored_count
    if epoch == '*' then first = 0 end
    for index = first, -1 do
        table.insert(page, redis.call('LINDEX', turns, index))
        bytes_left = bytes_left - #page[#page]
        if bytes_left <= 0 then break end
    end
    return {'ok', stored_epoch, stored_count, redis.call('HGET', row, 'state') or '', page}
end
local function extend_lease()
    redis.call('HSET', row, 'holder', holder, 'expires', exact(now + seconds))
end
local function release() redis.call('HDEL', row, 'holder', 'expires') end
local function touch()
    redis.call('ZADD', touched, exact(redis.call('ZSCORE', due, id) and NEVER_IDLE or now), id)
end
-- Its result is 1 if the id had a commit, and otherwise 0.
local function delete()
    redis.call('DEL', row, turns)
    redis.call('ZREM', due, id)
    redis.call('ZREM', touched, id)
    return {'ok', redis.call('ZREM', listed, id)}
end

if action == 'acquire' and (is_held or is_free) then
    if not stored_epoch then
        -- A server that is out of memory refuses only a script's first write, and never a deletion.
        -- So this write comes first.
        redis.call('SETNX', schema, our_schema)
        delete()  -- Whatever an eviction has left.
        stored_epoch, stored_count = holder, '0'
        redis.call('HSET', row, 'epoch', holder, 'turns', 0)
        touch()
    end
    extend_lease()
    return record()
elseif action == 'commit' then
    local state, turn, replace, ends_lease = unpack(ARGV, 8, 11)
    local mark = holder .. ' ' .. epoch .. ' ' .. count .. ' ' .. redis.sha1hex(state .. turn)
    if last_commit == mark then return {'ok'} end  -- The client has retried a commit that worked.
    if not (is_held and stored_epoch == epoch and stored_count == count) then return {'no'} end
    redis.call('HSET', row, 'state', state, 'last', mark)
    if replace == '1' then
        redis.call('DEL', turns)
        redis.call('HSET', row, 'epoch', holder, 'turns', 0)
    end
    redis.call('RPUSH', turns, turn)
    redis.call('HINCRBY', row, 'turns', 1)
    touch()
    redis.call('ZADD', listed, 0, id)
    if ends_lease == '1' then release() end
    return {'ok'}
elseif action == 'renew' and is_held then extend_lease()
elseif action == 'release' and is_held then release()
elseif action == 'read' and tonumber(stored_count or 0) > 0 then return record()
elseif action == 'delete' then return delete()
elseif action == 'list' then  -- One page of the ids that come after `id`.
    return {'ok', redis.call('ZRANGEBYLEX', listed, '(' .. id, '+', 'LIMIT', 0, ARGV[8])}
elseif action == 'idle' then  -- One page of the ids that are idle for `seconds`, and a cursor.
    local page_size, cursor = unpack(ARGV, 8, 9)
    local next_cursor, page = unpack(redis.call('ZSCAN', touched, cursor, 'COUNT', page_size))
    local idle = {}
    for i = 1, #page, 2 do
        if tonumber(page[i + 1]) <= now - seconds then table.insert(idle, page[i]) end
    end
    return {'ok', idle, next_cursor}
elseif action == 'prune' and is_free then  -- Delete `id` if it is still idle.
    if tonumber(redis.call('ZSCORE', touched, id) or now) <= now - seconds then return delete() end
elseif action == 'set due' and is_held then  -- Due times stay text here, as Lua would round them.
    redis.call('ZADD', due, ARGV[8], id)
    touch()
    return {'ok'}
elseif action == 'clear due' and is_held then
    if redis.call('ZREM', due, id) == 1 then touch() end
    return {'ok'}
elseif action == 'claim due' then
    local due_by, due_again, limit = unpack(ARGV, 8, 10)
    local taken = redis.call('ZRANGEBYSCORE', due, '-inf', due_by, 'LIMIT', 0, limit)
    for _, name in ipairs(taken) do redis.call('ZADD', due, due_again, name) end
    return {'ok', taken}
end
return {'no'}
""".replace("NEVER_IDLE", str(NEVER_IDLE))


class RedisStore(ServerStore):
    """Keeps conversations in one Redis server, for workers on many machines. Needs asyncio.

    Give it a URL, or a `redis.asyncio.Redis` of your own, which it does not close. It uses up to
    `max_connections` at once. All of its keys start with `prefix`. To be sure of losing no answered
    turn, give the server `appendonly yes`, `appendfsync always` and `maxmemory-policy noeviction`.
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

    async def _run(
        self,
        action: str,
        id: str = "",
        holder: str = "",
        version: Version | None = None,
        *,
        more: Sequence[bytes | float | str] = (),
        seconds: float | None = None,
        is_new: bool = False,
    ) -> list[Any] | None:
        """Run one action of the script. Returns its results, or None if it refused.

        `more` are the action's own arguments. `seconds` defaults to the length of a lease.
        """
        name = id_bytes(id).hex()
        keys = [f"c:{name}", f"t:{name}", "touched", "listed", "schema", "due"]
        keys = [f"{self._prefix}:{key}" for key in keys]
        seconds = self.lease_seconds if seconds is None else seconds
        arguments = [SCHEMA, action, name, holder, seconds, *(version or ("", 0)), *more]
        wait = LEASE_WAIT_SECONDS if action in ("renew", "release") else WAIT_SECONDS
        reply = await self._call_server(
            id or None, lambda client: client.run(keys, arguments), wait, is_new=is_new
        )
        status, *results = _decoded(reply)
        if status == "schema":
            check_schema(results[0], "The Redis database")
        return results if status == "ok" else None

    @override
    async def _read_page(
        self, id: str, holder: str | None, known: Version | None, *, is_new: bool
    ) -> Record | None:
        action = "read" if holder is None else "acquire"
        results = await self._run(action, id, holder or "", known, more=[PAGE_BYTES], is_new=is_new)
        if results is None:
            return None
        epoch, count, state, turns = results
        return Record(Version(epoch, int(count)), state, turns)

    async def renew(self, id: str, holder: str) -> None:
        await self._run("renew", id, holder)

    async def release(self, id: str, holder: str) -> None:
        await self._run("release", id, holder)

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
        if await self._run("commit", id, holder, read, more=more) is None:
            raise conflict(id)

    async def delete(self, id: str) -> None:
        await self._run("delete", id)

    async def conversations(self) -> list[str]:
        ids: list[str] = []
        after = ""
        while page := _ids(await self._run("list", after, more=[_IDS_PER_PAGE])):
            ids += page
            after = page[-1]
        return sorted(ids)

    async def prune(self, idle_seconds: float) -> int:
        seconds, count, cursor = min(check_idle(idle_seconds), 1e12), 0, "0"
        while page := await self._run("idle", more=[_IDS_PER_PAGE, cursor], seconds=seconds):
            for id in _ids(page):
                count += sum(await self._run("prune", id, seconds=seconds) or ())
            if (cursor := page[1]) == "0":
                break
        return count

    async def set_due(self, id: str, holder: str, at: float | None) -> None:
        if (at := check_due(at)) is None:
            done = await self._run("clear due", id, holder)
        else:
            done = await self._run("set due", id, holder, more=[at])
        if done is None:
            raise conflict(id)

    async def claim_due(self, now: float, until: float, limit: int) -> list[str]:
        return _ids(await self._run("claim due", more=check_claim(now, until, limit)))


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
        self._script = self._client.register_script(_SCRIPT)
        self.size = size
        self._pool_is_full = redis.exceptions.MaxConnectionsError

    async def run(self, keys: list[str], arguments: list[object]) -> Any:
        while True:  # Until `_call_server` times out.
            try:
                return await self._script(keys, arguments)
            except self._pool_is_full:  # The user's pool is smaller, or is busy elsewhere.
                await asyncio.sleep(0.01)

    async def drop_idle(self) -> None:
        await self._client.connection_pool.disconnect(inuse_connections=False)

    async def aclose(self) -> None:
        if self._is_ours:
            await self._client.aclose()


def _decoded(reply: Any) -> Any:
    if isinstance(reply, list):
        return list(map(_decoded, reply))
    return reply.decode() if isinstance(reply, bytes) else reply


def _ids(results: list[Any] | None) -> list[str]:
    """Decode the list of ids that is the first of an action's results."""
    return [id_text(bytes.fromhex(name)) for name in results[0]] if results else []
