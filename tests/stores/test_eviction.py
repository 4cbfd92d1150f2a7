"""A Redis that is short of memory drops a conversation's two keys one at a time."""

import pytest
import pytest_asyncio

from autograms_ctx import Autogram, ConflictError, get_turn
from autograms_ctx.stores import RedisStore
from tests.support.talk import contents

pytestmark = pytest.mark.asyncio
HASH, LIST = "autograms:c:61", "autograms:t:61"


async def root():
    if get_turn().deps:
        await get_turn().deps()
    return "ok"


def worker(client):
    return Autogram(root, store=RedisStore(client))


@pytest_asyncio.fixture
async def client(redis):
    from redis.asyncio import Redis

    async with Redis.from_url(redis.fresh()) as client:
        yield client


@pytest.mark.parametrize("key", [HASH, LIST])
async def test_every_worker_starts_cleanly(client, key):
    bot = worker(client)
    for text in ("old", "older"):
        await bot.reply(text, conversation_id="a")
    await client.delete(key)
    assert [await bot.load("a"), await worker(client).load("a")] == [None, None]
    await bot.reply("new", conversation_id="a")
    for reader in (bot, worker(client)):
        assert contents(await reader.load("a")) == ["new", "ok"]
    assert await client.llen(LIST) == 1


@pytest.mark.parametrize("key", [HASH, LIST])
async def test_the_turn_under_way_is_refused(client, key):
    bot = worker(client)
    await bot.reply("old", conversation_id="a")
    with pytest.raises(ConflictError):
        await bot.reply("lost", conversation_id="a", deps=lambda: client.delete(key))


async def test_turns_that_joined_an_evicted_conversations_list_are_read(client):
    await worker(client).reply("new", conversation_id="a")
    await client.lpush(LIST, "a turn of the evicted conversation")
    assert contents(await worker(client).load("a")) == ["new", "ok"]
