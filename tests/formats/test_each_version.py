"""One paused program, as each format version stored it, opens whole in every release."""

import shutil
from pathlib import Path

import pytest

from autograms_ctx import Autogram, MemoryObject, Summarizer
from autograms_ctx.stores import SQLiteStore
from autograms_ctx.testing import ScriptedModel
from tests.formats.v1 import program
from tests.formats.v2 import desk
from tests.support.clock import Clock, Inbox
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


@pytest.mark.asyncio
@pytest.mark.parametrize("sample", ["desk-undelivered.json", "desk-in-handler.json"])
async def test_a_sample_with_tools_and_waits_resumes(sample):
    memory = MemoryObject.from_json(Path(desk.__file__).with_name(sample).read_bytes())
    assert (memory.waiting.event, memory.waiting.deadline) == ("verdict", 1110)
    assert memory.usage.cached_tokens == 4
    model, inbox = ScriptedModel(["Paid."]), Inbox()
    bot = Autogram(desk.chatbot, model=model, clock=Clock(1020), history=Summarizer(5000))
    await bot.save("a", memory)
    await bot.run_due(inbox)
    assert inbox.texts == ["Still waiting."] * ("undelivered" in sample)
    assert (await bot.send_event("a", "verdict", True)).messages == ["Decided.", "Paid."]
    assert (await bot.reply("bye", conversation_id="a"))[0] == "Five stars."
    items = model.requests[0].items
    results = [result.text for item in items for result in getattr(item, "results", ())]
    assert results == ["Order 7 is late.", "5.0 Be fair.", "Order 8 is late."]
    assert "Order 7 matters." in items[0].text
    assert [one.data for item in items for one in getattr(item, "attachments", ())] == [b"png"]
    assert {"signature": "s"} in [getattr(item, "opaque", None) for item in items]
