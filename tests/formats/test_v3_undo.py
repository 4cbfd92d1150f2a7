"""A conversation that was stored in format version 3 with points to go back to can be rewound."""

import shutil

import pytest

from autograms_ctx import RewindError
from autograms_ctx.stores import SQLiteStore
from tests.formats.v3.undo import PHOTO, UNDO, grocer_bot, tell

pytestmark = pytest.mark.anyio


@pytest.fixture
async def bot(tmp_path):
    async with SQLiteStore(shutil.copy(UNDO, tmp_path)) as store:
        yield grocer_bot(store)


async def test_a_conversation_with_points_goes_on(bot):
    assert (await tell(bot, "points", "oil")).reply == "You have ['tea', 'jam', 'rice', 'oil']."


@pytest.mark.parametrize(
    ("id", "basket", "files"),
    [("tea", [], []), ("jam", ["tea"], []), ("rice", ["tea", "jam"], [PHOTO])],
)
async def test_each_point_is_gone_back_to(bot, id, basket, files):
    await bot.rewind("points", id)
    memory = await bot.load("points")
    assert (memory.user_globals, memory.waiting.deadline) == ({"basket": basket}, 1600)
    assert [file for message in memory.messages() for file in message.attachments] == files
    said, _ = await bot.reply(choice=memory.messages()[-1].choices[0], conversation_id="points")
    assert said == f"You have {[*basket, 'milk']}."


async def test_a_message_that_was_too_old_has_no_point(bot):
    with pytest.raises(RewindError, match="undo=3"):
        await bot.rewind("points", "hi")


async def test_what_has_dropped_the_earlier_points_is_still_known(bot):
    await bot.rewind("barrier", "tea")
    with pytest.raises(RewindError, match="idempotency key"):
        await bot.rewind("barrier", "order")


async def test_a_rewound_conversation_has_its_ids_and_its_count_of_turns(bot):
    memory = await bot.load("rewound")
    assert [message.id for message in memory.messages()[4:]] == ["~u6-3", "~b7-3", "rice", "~b9-3"]
    assert memory.turn == 7


async def test_it_can_be_rewound_again_and_keeps_its_keys(bot):
    await bot.rewind("rewound", "~u6-3")
    await bot.reply("order", conversation_id="rewound")
    first, second = (await bot.load("rewound")).user_globals["basket"]
    assert second == first.removesuffix("-1") + "-2"
