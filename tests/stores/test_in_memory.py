"""The default store keeps the same promises to an Autogram as a durable one."""

import anyio
import pytest

from autograms_ctx import (
    Autogram,
    ConflictError,
    LimitError,
    Limits,
    autograms_function,
    get_memory,
    get_turn,
    reply,
    user_globals,
)
from autograms_ctx.stores import InMemoryStore, SQLiteStore
from tests.support.talk import contents

pytestmark = pytest.mark.anyio


@autograms_function()
async def collect():
    heard = user_globals["heard"] = []
    while True:
        if get_turn().deps:
            await get_turn().deps()
        heard.append(await reply("+".join(heard) or "go"))


class Proxy:
    """Reaches the store by the `Store` protocol alone."""

    def __init__(self, store):
        self.store = store

    def __getattr__(self, name):
        return getattr(self.store, name)


@pytest.mark.parametrize("order", ["001101", "110010", "010101"])
async def test_two_bots_on_one_store_take_over_from_each_other(order):
    store, keys = InMemoryStore(), []

    async def note_key():
        keys.append(get_turn().key)

    bots = [Autogram(collect, store=store), Autogram(collect, store=Proxy(store))]
    for number, which in enumerate(map(int, order)):
        text, _ = await bots[which].reply(
            str(number), conversation_id="a", message_id=str(number), deps=note_key
        )
    assert text == "1+2+3+4+5"
    assert len(set(keys)) == 6 and len({key.rpartition("-")[0] for key in keys}) == 1
    for bot in bots:
        assert (await bot.load("a")).user_globals == {"heard": list("12345")}
        assert (await bot.reply("2", conversation_id="a", message_id="2"))[0] == "1+2"


async def test_its_records_open_in_a_durable_store(tmp_path):
    bot = Autogram(collect)
    for text in ("", "a", "b"):
        await bot.reply(text, conversation_id="a")
        record = await bot.store.read("a", None)
    async with SQLiteStore(tmp_path / "chats.db") as store:
        for turn in record.turns:
            read = (await store.acquire("a", "copier", None)).version
            await store.commit("a", "copier", read, record.state, turn, replace=False, release=True)
        assert (await Autogram(collect, store=store).reply("c", conversation_id="a"))[0] == "a+b+c"


async def test_a_turn_waits_for_a_lease_and_holds_one():
    bot = Autogram(collect, limits=Limits(turn_seconds=0.05))
    await bot.store.acquire("a", "other", None)
    with pytest.raises(LimitError, match="Another worker"):
        await bot.reply(conversation_id="a")

    async def meanwhile():
        assert await bot.store.acquire("a", "other", None) is None
        assert await bot.store.prune(0) == 0

    patient = Autogram(collect, store=bot.store)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(bot.store.release, "a", "other")
        await patient.reply(conversation_id="a", deps=meanwhile)
    assert await bot.store.conversations() == ["a"]
    assert await bot.store.prune(0) == 1


async def test_a_conversation_deleted_under_a_turn_stays_deleted():
    bot = Autogram(collect)
    await bot.reply(conversation_id="a")
    with pytest.raises(ConflictError):
        await bot.reply("x", conversation_id="a", deps=lambda: bot.store.delete("a"))
    assert await bot.load("a") is None
    assert (await bot.reply(conversation_id="a"))[0] == "go"


async def test_nothing_that_is_handed_out_reaches_what_is_stored():
    bot, leaked = Autogram(collect), []

    async def leak():
        leaked.extend([get_memory(), user_globals["heard"]])

    await bot.reply(conversation_id="a")
    _, returned = await bot.reply("x", conversation_id="a", deps=leak)
    _, replayed = await bot.reply(conversation_id="a")
    leaked.pop().append("stray")
    leaked[0].add_user_reply("stray")
    assert (contents(returned), returned.user_globals) == (["go", "x", "x"], {"heard": ["x"]})
    for memory in (returned, replayed, await bot.load("a"), *leaked):
        memory.add_user_reply("stray")
        memory.user_globals["heard"].append("stray")
    text, memory = await bot.reply("y", conversation_id="a")
    assert (text, contents(memory)) == ("x+y", ["go", "x", "x", "y", "x+y"])
