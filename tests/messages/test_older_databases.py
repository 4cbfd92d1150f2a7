"""What releases 0.1 and 0.2 have stored can be found, served and moved apart."""

import shutil

import pytest

from autograms_ctx import Autogram
from tests.formats.v1 import dumps
from tests.formats.v2.catalogue import SAMPLES
from tests.support.services import ROOT, databases, open_store

from .helpers import Channel, counted, texts

pytestmark = pytest.mark.asyncio


@pytest.fixture(params=["sqlite", *databases()])
def restore(request, tmp_path):
    """`restore(folder)` opens a copy of the database in that folder of tests/formats."""
    kind = request.param
    url = None if kind == "sqlite" else request.getfixturevalue(kind).fresh()

    def open_copy(name):
        folder = ROOT / "tests/formats" / name
        if kind == "sqlite":
            return open_store(str(shutil.copy(folder / "chats.sqlite", tmp_path)))
        file = "postgres.sql" if kind == "postgres" else "redis.json"
        getattr(dumps, f"load_{kind}")(url, (folder / file).read_bytes().decode())
        return open_store(url)

    return open_copy


async def test_find_knows_the_waits_of_0_2_and_reads_the_others_once(restore):
    async with restore("v2/stored/shared") as store:
        bot = Autogram(lambda: None, store=store)
        waits = {id: (await bot.load(id)).waiting for id in await store.conversations()}
        found = await bot.find(event="*")
        assert found == [id for id, wait in waits.items() if wait and wait.event]
        assert {"events-waited_for", "handlers-over_event"} < set(found)
        reads = counted(store, "read")
        assert (await bot.find(event="*"), reads["read"]) == (found, len(found))


async def test_find_has_nothing_in_a_database_of_0_1(restore):
    async with restore("v1/stored") as store:
        assert await Autogram(lambda: None, store=store).find(event="*") == []
        assert await store.find_events("", prefix=True) == {}


async def test_serve_sends_a_timers_result_of_0_2(restore):
    async with restore("v2/stored/deadlines-undelivered") as store:
        id, sent = "deadlines-undelivered", Channel()
        bot = SAMPLES[id].bot(store).replace(send=sent, deps=lambda _: SAMPLES[id].deps())
        await bot.submit(id, "early", message_id="m1")
        await bot.serve_pending()
        assert texts(sent) == ["Time for tea.", "Milk?"]
        assert (await bot.load(id)).pending is not None
        await bot.submit(id, "no", message_id="m2")
        await bot.serve_pending()
        assert ((await bot.load(id)).pending, len(sent)) == (None, 2)


async def test_files_inside_a_log_of_0_2_are_moved_at_its_next_turn(restore):
    async with restore("v2/stored/shared") as store:
        sample = SAMPLES[id := "attachments"]
        before = (await sample.bot(store).load(id)).messages()
        assert await store.file_keys(id) == []
        result = await sample.bot(store).apply("go", conversation_id=id, deps=sample.deps())
        assert (result.func_return, bool(await store.file_keys(id))) == (sample.returns, True)
        after = (await sample.bot(store).load(id)).messages()
        assert after[: len(before)] == before
        assert {message.time for message in before} == {None}
