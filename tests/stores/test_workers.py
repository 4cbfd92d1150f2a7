"""Several workers on one store."""

import asyncio
import multiprocessing
import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from autograms_ctx import (
    Autogram,
    ConflictError,
    autograms_function,
    extract_last_user_reply,
    get_turn,
    reply,
    say_instruction,
    set_system_prompt,
)
from autograms_ctx._bot import cache
from autograms_ctx.stores import InMemoryStore, PostgresStore
from autograms_ctx.testing import FunctionModel
from tests.support.services import open_store
from tests.support.talk import contents


async def echo():
    if get_turn().deps:
        await get_turn().deps()
    return f"re {extract_last_user_reply()}"


@pytest.mark.asyncio
async def test_a_worker_that_stalls_past_its_lease_is_refused(location):
    async def other_worker():
        async with open_store(location) as store:
            await Autogram(echo, store=store).reply("second", conversation_id="a")

    async def stall():  # Blocks this event loop, and so its renewals, until the other is done.
        with ThreadPoolExecutor(1) as pool:
            pool.submit(asyncio.run, other_worker()).result()

    async with open_store(location, lease_seconds=0.2) as store:
        bot = Autogram(echo, store=store)
        with pytest.raises(ConflictError, match="again"):
            await bot.reply("first", conversation_id="a", deps=stall)
        _, memory = await bot.reply("first", conversation_id="a")
    assert contents(memory) == ["second", "re second", "first", "re first"]


class Watched:
    """Notes how one holder keeps up its lease, by the clock and in the ticks of a task.

    A stall adds seconds and no ticks, so the ticks tell it from a holder that fails to renew.
    """

    def __init__(self, store):
        self.store, self.extended, self.busy = store, time.monotonic(), False
        self.idle_ticks = self.longest_gap = 0

    def __getattr__(self, name):
        return getattr(self.store, name)

    def note_gap(self):
        self.longest_gap = max(self.longest_gap, time.monotonic() - self.extended)

    async def renew(self, id, holder):
        began, self.busy = time.monotonic(), True
        try:
            await self.store.renew(id, holder)
        finally:
            self.note_gap()
            self.extended, self.busy, self.idle_ticks = began, False, 0

    async def tick(self, seconds):
        await asyncio.sleep(seconds)
        self.idle_ticks += not self.busy
        assert self.idle_ticks * seconds < self.lease_seconds, "the lease is not being renewed"


@pytest.mark.asyncio
async def test_a_slow_turn_keeps_its_lease_and_leaves_no_task(location):
    async def contend(id, first, second):
        """The history, or None if a stall outlasted the lease."""
        started = asyncio.Event()

        async def slow():
            started.set()
            for _ in range(40):
                await first.tick(0.05)

        turn = asyncio.create_task(
            Autogram(echo, store=first).reply("1", conversation_id=id, deps=slow)
        )
        await started.wait()
        _, memory = await Autogram(echo, store=second).reply("2", conversation_id=id)
        first.note_gap()
        try:
            await turn
        except ConflictError:
            if first.longest_gap < first.lease_seconds:
                raise
            return None
        return contents(memory)

    async with open_store(location, lease_seconds=1.5) as first, open_store(location) as second:
        for id in "abcdefghij":
            if (history := await contend(id, Watched(first), second)) is not None:
                break
        else:
            pytest.skip("the machine stalled for longer than the lease in every attempt")
    assert history == ["1", "re 1", "2", "re 2"]
    assert asyncio.all_tasks() == {asyncio.current_task()}


class Metered(InMemoryStore):
    def __init__(self):
        super().__init__()
        self.turns_read, self.written = [], []

    async def acquire(self, *args):
        record = await super().acquire(*args)
        self.turns_read.append(len(record.turns))
        return record

    async def commit(self, id, holder, read, state, turn, **options):
        # Times and checksums vary in width by chance, so each number counts as one digit.
        self.written.append(len(re.sub(r"\d{1,10}", "0", state + turn)))
        await super().commit(id, holder, read, state, turn, **options)


@autograms_function()
async def chat():
    set_system_prompt("A long prompt. " * 300)
    while True:
        await reply("b" * 200)


@pytest.mark.asyncio
async def test_a_turn_reads_what_it_lacks_and_writes_no_more_with_age():
    store = Metered()
    workers = [Autogram(chat, store=store) for _ in range(2)]
    for n in range(300):
        await workers[n % 3 == 0].reply("u", conversation_id="a", message_id=f"{n:3}")
    assert store.turns_read[3:] == [2, 1, 0] * 99
    assert max(store.written) - min(store.written) < 5


@pytest.mark.asyncio
async def test_the_cache_is_bounded(monkeypatch):
    monkeypatch.setattr(cache, "MAX_CONVERSATIONS", 2)
    monkeypatch.setattr(cache, "MAX_BYTES", 5000)
    bot = Autogram(echo, store=(store := Metered()))
    for id, text in [*zip("abcca", "xxxxx", strict=True), ("big", "x" * 3000), ("a", "x")]:
        await bot.reply(text, conversation_id=id)
    assert store.turns_read == [0, 0, 0, 0, 1, 0, 2]


@pytest.mark.asyncio
async def test_a_conversation_begun_again_is_not_served_from_the_cache(location):
    async with open_store(location) as first, open_store(location) as second:
        mine, other = Autogram(echo, store=first), Autogram(echo, store=second)
        await mine.reply("old", conversation_id="a")
        await other.delete("a")
        await other.reply("new", conversation_id="a")
        assert contents(await mine.load("a")) == ["new", "re new"]


@pytest.mark.asyncio
async def test_twice_the_turns_take_about_twice_the_bytes(tmp_path):
    sizes, path = [], tmp_path / "chats.db"
    for _ in range(2):
        async with open_store(str(path)) as store:
            for _ in range(200):
                await Autogram(chat, store=store).reply("u" * 200, conversation_id="a")
        sizes.append(path.stat().st_size)
    assert 1.7 < sizes[1] / sizes[0] < 2.1


def write_turns(locations, barrier):
    async def write(location):
        async with open_store(location) as store:
            bot = Autogram(echo, store=store)
            for n in range(25):
                await bot.reply("x", conversation_id=str(n % 5))

    for location in locations:
        barrier.wait(60)
        asyncio.run(write(location))


def test_eight_processes_open_a_new_store_together(location):
    again = 0 if "://" in location else 7
    locations = [location, *(f"{location}{n}" for n in range(again))]
    context = multiprocessing.get_context("spawn")
    barrier = context.Barrier(8)
    workers = [context.Process(target=write_turns, args=(locations, barrier)) for _ in range(8)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join(240)
        worker.kill()
    assert [worker.exitcode for worker in workers] == [0] * 8

    async def turns(location):
        async with open_store(location) as store:
            return sum([(await Autogram(echo, store=store).load(id)).turn for id in "01234"])

    assert [asyncio.run(turns(location)) for location in locations] == [200] * len(locations)


@pytest.mark.asyncio
async def test_a_thousand_conversations_wait_on_the_model_over_ten_connections(postgres):
    from psycopg.rows import dict_row
    from psycopg_pool import AsyncConnectionPool

    everyone = asyncio.Barrier(1000)

    async def slow(request):
        await everyone.wait()
        return request.conversation_id

    options = {"max_size": 10, "open": False, "kwargs": {"row_factory": dict_row}}
    async with AsyncConnectionPool(postgres.fresh(), **options) as pool, asyncio.timeout(200):
        async with PostgresStore(pool) as store:
            bot = Autogram(lambda: say_instruction(""), model=FunctionModel(slow), store=store)
            ids = sorted(map(str, range(1000)))
            results = await asyncio.gather(*(bot.reply("hi", conversation_id=id) for id in ids))
            assert [text for text, _ in results] == await store.conversations() == ids
        assert not pool.closed


@pytest.mark.asyncio
@pytest.mark.parametrize("since", [["other"], ["other", "more"]])
async def test_a_store_that_went_back_to_a_backup_is_not_served_from_the_cache(tmp_path, since):
    path = tmp_path / "chats.db"
    async with open_store(str(path)) as store:
        mine = Autogram(echo, store=store)
        await mine.reply("one", conversation_id="a")
        await store.aclose()
        backup = path.read_bytes()
        await mine.reply("later", conversation_id="a")
        await store.aclose()
        path.write_bytes(backup)
        for text in since:
            await Autogram(echo, store=store).reply(text, conversation_id="a")
        _, memory = await mine.reply("next", conversation_id="a")
    assert contents(memory)[::2] == ["one", *since, "next"]
