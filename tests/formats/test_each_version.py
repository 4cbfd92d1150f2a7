"""One paused program, as each format version stored it, opens whole in every release."""

import shutil
from pathlib import Path

import pytest

from autograms_ctx import Autogram, MemoryObject
from autograms_ctx.stores import SQLiteStore
from tests.formats.v1 import program
from tests.support.talk import contents


@pytest.mark.asyncio
@pytest.mark.parametrize("version", ["v1", "v2"])
@pytest.mark.parametrize("sample", ["memory.json", "chats.sqlite"])
async def test_a_paused_sample_resumes(sample, version, tmp_path):
    samples = Path(__file__).with_name(version)
    async with SQLiteStore(shutil.copy(samples / "chats.sqlite", tmp_path)) as store:
        bot, where = Autogram(program.chatbot, store=store), {"conversation_id": "sample"}
        if sample == "memory.json":
            where = {"memory_object": MemoryObject.from_json((samples / sample).read_bytes())}
        old = await bot.apply("tea", message_id="m1", **where)
        assert (old.replayed, old.reply, old.data) == (True, "Item 1?", {"number": 1})
        assert contents(old.memory) == ["hi", "Item 0?", "tea", "Item 1?", "Still there?"]
        await bot.reply("milk", expect_turn=2, **where)
        result = await bot.apply("jam", **where)
    assert result.func_return == (True, True, True)
    first, second, _ = result.memory.user_globals["cart"].items
    assert first == ("tea", (0,), "Shop.\nQuestion 0.", ["thought", "Item 0?"])
    assert second == ("milk", (1,), "Shop.\nQuestion 1.", ["thought", "Item 1?", "Still there?"])
