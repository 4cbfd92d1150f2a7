"""PostgreSQL as it is found in use: behind a pooler, and with other defaults."""

import asyncio
import contextlib

import pytest

from autograms_ctx import Autogram
from autograms_ctx.stores import PostgresStore
from autograms_ctx.testing import MessageStoreConformance, StoreConformance
from tests.support.services import sized
from tests.support.talk import contents


@pytest.mark.asyncio
@pytest.mark.parametrize("own_pool", [False, True])
async def test_no_turn_of_contending_workers_fails(url, own_pool):
    from psycopg_pool import AsyncConnectionPool

    async def talk(bot, id):
        for _ in range(5):
            await bot.reply("\U0001f600", conversation_id=id)

    ids = [f"é{number}" for number in range(6)]
    async with contextlib.AsyncExitStack() as stack:
        given = url
        if own_pool:
            given = await stack.enter_async_context(AsyncConnectionPool(url, open=False))
        stores = [await stack.enter_async_context(PostgresStore(given)) for _ in range(4)]
        bots = [Autogram(lambda: "ok", store=store) for store in stores]
        talks = (talk(bot, id) for bot in bots for id in ids)
        assert await asyncio.gather(*talks, return_exceptions=True) == [None] * 24
        for id in ids:
            await bots[0].save(id, await bots[0].load(id))
            assert contents(await bots[1].load(id)) == ["\U0001f600", "ok"] * 20
        assert await stores[0].conversations() == ids
        assert await stores[0].prune(0) == 6


@pytest.mark.parametrize("url", ["pgbouncer", "serializable"], indirect=True)
class TestConformance(StoreConformance):
    @pytest.fixture(autouse=True)
    def _url(self, url):
        self.url = url

    def make_store(self, lease_seconds):
        return PostgresStore(self.url, lease_seconds=lease_seconds)


@pytest.mark.parametrize(
    "url", sized(["serializable"], ["pgbouncer", "serializable", "SQL_ASCII"]), indirect=True
)
class TestMessageConformance(MessageStoreConformance):
    @pytest.fixture(autouse=True)
    def _url(self, url):
        self.url = url

    def make_store(self, lease_seconds):
        return PostgresStore(self.url, lease_seconds=lease_seconds)
