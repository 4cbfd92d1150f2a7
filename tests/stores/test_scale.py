"""Many ids, many turns at once, and long records."""

import asyncio

import pytest

from autograms_ctx import Autogram
from autograms_ctx.stores import RedisStore, SQLiteStore

pytestmark = pytest.mark.asyncio


@pytest.mark.parametrize("method", ["conversations", "prune"])
async def test_redis_goes_through_its_ids_in_pages(redis, method):
    from redis.asyncio import Redis

    sizes = []

    class Measured(Redis):
        async def evalsha(self, *arguments):
            reply = await super().evalsha(*arguments)
            sizes.extend(len(part) for part in reply if isinstance(part, list))
            return reply

    ids = sorted(map(str, range(2500)))
    async with Measured.from_url(redis.fresh()) as client:
        for index in ("listed", "touched"):
            await client.zadd(f"autograms:{index}", {id.encode().hex(): 0 for id in ids})
        if method == "prune":
            assert await RedisStore(client).prune(60) == len(ids)
        else:
            assert await RedisStore(client).conversations() == ids
    assert max(sizes) < 1500


@pytest.mark.parametrize("options", [{}, {"max_connections": 2}])
async def test_turns_wait_for_a_connection_of_the_users_redis_client(redis, options):
    from redis.asyncio import Redis

    async with Redis.from_url(redis.fresh(), **options) as client:
        bot = Autogram(lambda: "ok", store=RedisStore(client))
        turns = (bot.reply("hi", conversation_id=str(number)) for number in range(300))
        results = await asyncio.gather(*turns, return_exceptions=True)
    assert [result for result in results if isinstance(result, Exception)] == []


@pytest.mark.parametrize("length", [500, 1100, 1400, 2100, 4200])
async def test_a_sqlite_file_is_under_twice_its_records(tmp_path, length):
    async with SQLiteStore(path := tmp_path / "chats.db") as store:
        bot = Autogram(lambda: "x" * length, store=store)
        for number in range(300):
            await bot.reply("hi", conversation_id=str(number % 3))
        records = [turn for id in "012" for turn in (await store.read(id, None)).turns]
    assert path.stat().st_size < 2 * sum(map(len, records))
