"""`RedisStore`, which keeps conversations in one Redis server."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from itertools import chain
from typing import Any

from typing_extensions import override

from .._arguments import check_text, check_whole, extra
from .._errors import StoreError
from ._protocol import Record, Version
from ._redis_script import SCRIPT
from ._server import LEASE_WAIT_SECONDS, PAGE_BYTES, WAIT_SECONDS, ServerStore
from ._shared import (
    SCHEMA,
    check_claim,
    check_due,
    check_idle,
    check_limit,
    check_post,
    check_schema,
    conflict,
    id_bytes,
    id_text,
    random_token,
)

_IDS_PER_PAGE = 1000  # Redis serves nobody else during a script, so ids are gone through in pages.
_RETRY_SECONDS = 2 * WAIT_SECONDS  # By then a call is over, with all of its retries.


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
        more_keys: Sequence[str] = (),
        seconds: float | None = None,
        is_new: bool = False,
    ) -> list[Any] | None:
        """Run one action of the script. Returns its results, or None if it refused.

        `more` and `more_keys` are the action's own. `seconds` defaults to the length of a lease.
        """
        name = _hex(id)
        keys = [f"c:{name}", f"t:{name}", f"i:{name}", f"o:{name}", f"f:{name}"]
        keys += "touched", "listed", "schema", "due", "inboxes", "events", "unknown", *more_keys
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
        await self._run_as_holder("set due", id, holder, [_time_or_empty(at)])

    async def claim_due(self, now: float, until: float, limit: int) -> list[str]:
        return _ids(await self._run("claim due", more=check_claim(now, until, limit)))

    async def post(
        self, id: str, key: str, record: str, files: Mapping[str, bytes], at: float, limit: int
    ) -> str | None:
        more: list[bytes | float | str] = [*check_post(at, limit), random_token(), key]
        more += record.encode(), *self._file_arguments(id, files)
        results = await self._run("post", id, more=more, is_new=True)
        if results is None:
            return None
        return str(results[0]) if results else record

    async def inbox(self, id: str, limit: int) -> list[str]:
        return _first(await self._run("inbox", id, more=[check_limit(limit)]))

    async def rewrite_inbox(self, id: str, holder: str, records: Mapping[str, str]) -> None:
        more = [text.encode() for text in chain(*records.items())]
        await self._run_as_holder("rewrite inbox", id, holder, more)

    async def claim_inboxes(self, now: float, until: float, limit: int) -> list[str]:
        return _ids(await self._run("claim inboxes", more=check_claim(now, until, limit)))

    async def settle(
        self, id: str, holder: str, done: Collection[str], at: float | None, due: float | None
    ) -> bool:
        more, keys = [_time_or_empty(at), _time_or_empty(due), *done], [f"settled:{random_token()}"]
        results = await self._run(
            "settle", id, holder, more=more, more_keys=keys, seconds=_RETRY_SECONDS
        )
        if results is None:
            raise conflict(id)
        return bool(results[0])

    async def write_files(self, id: str, holder: str, files: Mapping[str, bytes | None]) -> None:
        removed = [key for key, data in files.items() if data is None]
        added = {key: data for key, data in files.items() if data is not None}
        more = len(removed), *removed, *self._file_arguments(id, added)
        await self._run_as_holder("write files", id, holder, more)

    async def read_file(self, id: str, key: str) -> bytes | None:
        files = f"{self._prefix}:f:{_hex(id)}"
        data: bytes | None = await self._call_server(
            id, lambda client: client.read_bytes(files, key), WAIT_SECONDS, is_new=True
        )
        return data

    async def file_keys(self, id: str) -> list[str]:
        return _first(await self._run("file keys", id))

    async def set_events(self, id: str, holder: str | None, names: Collection[str]) -> None:
        more = list(map(_hex, names))
        if holder is None:
            await self._run("set unknown events", id, more=more)
        else:
            await self._run_as_holder("set events", id, holder, more)

    async def find_events(self, name: str, *, prefix: bool) -> dict[str, bool]:
        start = _hex(name) if prefix else f"{_hex(name)}:"
        unknown, members = await self._run("find events", more=[start], is_new=True) or ((), ())
        found = {_from_hex(member.rpartition(":")[2]): True for member in members}
        return dict.fromkeys(map(_from_hex, unknown), False) | found

    async def versions(self, ids: Collection[str]) -> dict[str, Version]:
        ids, found = list(ids), {}
        for start in range(0, len(ids), _IDS_PER_PAGE):
            page = ids[start : start + _IDS_PER_PAGE]
            keys = [f"{kind}:{name}" for name in map(_hex, page) for kind in "ct"]
            results = _first(await self._run("versions", more_keys=keys, is_new=True))
            for id, fields in zip(page, results, strict=True):
                if fields:
                    found[id] = Version(fields[0], int(fields[1]))
        return found

    async def _run_as_holder(
        self, action: str, id: str, holder: str, more: Sequence[bytes | float | str]
    ) -> None:
        if await self._run(action, id, holder, more=more) is None:
            raise conflict(id)

    def _file_arguments(self, id: str, files: Mapping[str, bytes]) -> list[str | bytes]:
        """Return each file's key and bytes, or refuse the files if the server might."""
        if (size := sum(map(len, files.values()))) > self._largest_commit:
            raise StoreError(
                f"RedisStore takes up to {self._largest_commit:,} bytes of files at once, and "
                f"conversation {id!r} was given {size:,}. Nothing was changed. Store fewer "
                "attachments at a time."
            )
        return [part for key, data in files.items() for part in (key, data)]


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
        return await self._when_pool_allows(lambda: self._script(keys, arguments))

    async def read_bytes(self, key: str, field: str) -> Any:
        """Read a field of a hash as bytes, even if the user's client decodes its replies.

        This does without the script, which would copy a large value twice.
        """
        return await self._when_pool_allows(
            lambda: self._client.execute_command("HGET", key, field, NEVER_DECODE=True)
        )

    async def _when_pool_allows(self, call: Callable[[], Awaitable[Any]]) -> Any:
        while True:  # Until `_call_server` times out.
            try:
                return await call()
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


def _first(results: list[Any] | None) -> list[Any]:
    """Return the list that is the first of an action's results."""
    return results[0] if results else []


def _ids(results: list[Any] | None) -> list[str]:
    return list(map(_from_hex, _first(results)))


def _hex(text: str) -> str:
    return id_bytes(text).hex()


def _from_hex(name: str) -> str:
    return id_text(bytes.fromhex(name))


def _time_or_empty(at: float | None) -> float | str:
    return "" if (at := check_due(at)) is None else at
