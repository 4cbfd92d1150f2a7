"""Each conversation that release 0.2 stored goes on to its right end, from every place."""

import json
from unittest import mock

import pytest

from autograms_ctx import Autogram, autograms_function, reply
from tests.formats.same import goes_on_to_its_end
from tests.formats.v2.catalogue import SAMPLES, STORED
from tests.formats.v2.sample import CARD
from tests.support.clock import Inbox
from tests.support.talk import contents

pytestmark = [
    pytest.mark.asyncio,
    pytest.mark.filterwarnings("ignore:The `PaymentCardNumber` class is deprecated"),
]

RELEASE_KEYS = json.loads((STORED / "keys.json").read_bytes())


@pytest.mark.parametrize("name", SAMPLES)
async def test_a_sample_goes_on_to_its_end(name, place, state, opened_v2):
    async with opened_v2(name, state) as chat:
        keys = await goes_on_to_its_end(chat)
        memory = await chat.load()
    assert memory.user_globals.get("rewritten", "untouched") == state
    was_saved = SAMPLES[name].needs_store if place == "json" else state == "copied"
    if not was_saved:  # `save` begins a new series of keys.
        assert keys == RELEASE_KEYS[place][name]


@pytest.mark.parametrize("name", SAMPLES)
async def test_a_sample_goes_on_once_it_is_redacted(name, place, opened_v2):
    async with opened_v2(name) as chat:
        await chat.move_to_store()
        assert await chat.bot.redact(name, lambda text: text.replace(CARD, "[card]"))
        memory = await chat.load()
        assert contents(memory)[0] == "Hello, my card is [card]."
        assert CARD not in memory.to_json()
        keys = await goes_on_to_its_end(chat)
    if place != "json":
        assert keys == RELEASE_KEYS[place][name]


@pytest.mark.parametrize("name", SAMPLES)
async def test_a_sample_is_deleted(name, opened_v2):
    async with opened_v2(name) as chat:
        await chat.move_to_store()
        assert await chat.load() is not None
        await chat.bot.delete(name)
        assert await chat.load() is None
        if chat.sample.alone:
            chat.bot.clock.now = 2000
            assert await chat.bot.run_due(Inbox()) == 0


async def misfits(bot, chat):
    """The store lists only this conversation, as the others in it belong to other programs."""
    assert chat.sample.name in await bot.store.conversations()
    with mock.patch.object(type(bot.store), "conversations", return_value=[chat.sample.name]):
        return await bot.check_stored(deps=lambda _: chat.sample.deps())


@pytest.mark.parametrize("name", SAMPLES)
async def test_check_stored_finds_nothing(name, opened_v2):
    async with opened_v2(name) as chat:
        await chat.move_to_store()
        assert await misfits(chat.bot, chat) == []


@autograms_function()
async def stranger():
    return [await reply("Who?"), await reply("Why?")]


async def test_check_stored_finds_a_sample_under_another_program(opened_v2):
    async with opened_v2("tools-run") as chat:
        await chat.move_to_store()
        assert len(await misfits(Autogram(stranger, store=chat.bot.store), chat)) == 1


async def test_every_stored_sample_is_tested():
    assert {file.stem for file in (STORED / "json").iterdir()} == set(SAMPLES)
