"""The work of a turn grows in step with its state. Calls are counted, as time would vary."""

import gc
import sys

import pytest

from autograms_ctx import MemoryObject
from tests.benchmarks import states

pytestmark = pytest.mark.asyncio


async def calls_in_a_turn(place, kind, count):
    bot, calls = await states.started(place, kind, count), 0

    def note(frame, event, argument):
        nonlocal calls
        calls += event in ("call", "c_call")

    before = sys.getprofile()
    sys.setprofile(note)
    try:
        text, _ = await bot.reply("More", conversation_id="a")
    finally:
        sys.setprofile(before)
    assert text == str(count)
    return calls


@pytest.mark.parametrize("place", states.PLACES)
@pytest.mark.parametrize("kind", states.STATES)
async def test_ten_times_the_state_is_ten_times_the_work(place, kind):
    few, many = [await calls_in_a_turn(place, kind, count) for count in (30, 300)]
    assert few < many < 12 * few


def tracked_objects():
    gc.collect()
    gc.collect()  # A tuple is let go only after those that it holds.
    return len(gc.get_objects())


async def test_a_cached_state_leaves_the_collector_nothing_to_walk():
    await states.started("a local", "dicts", 1)
    before = tracked_objects()
    bot = await states.started("a local", "dicts", 3_000)
    assert tracked_objects() - before < 1_000
    assert (await bot.reply("More", conversation_id="a"))[0] == "3000"


async def test_nor_does_a_state_that_was_read_from_json():
    bot = await states.started("a local", "dicts", 3_000)
    text = (await bot.load("a")).to_json()
    before = tracked_objects()
    memory = MemoryObject.from_json(text)
    assert tracked_objects() - before < 1_000
    assert (await bot.reply("More", memory))[0] == "3000"
