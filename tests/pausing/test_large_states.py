"""What a large paused state costs, and when it is refused."""

import gc
import sys
import tracemalloc

import pytest

from autograms_ctx import (
    Autogram,
    LimitError,
    MemoryObject,
    append_system_prompt,
    autograms_function,
    reply,
    set_system_prompt,
)
from tests.benchmarks import states

pytestmark = pytest.mark.asyncio


# A state that is too big is refused before it is written out.


async def test_one_long_string_many_times():
    @autograms_function()
    async def root():
        kept = ["x" * 1_000_000] * 300
        return await reply("?"), kept

    tracemalloc.start()
    try:
        with pytest.raises(LimitError, match="state_bytes"):
            await Autogram(root).reply()
        assert tracemalloc.get_traced_memory()[1] < 50_000_000
    finally:
        tracemalloc.stop()


def nested(outer_chars, change):
    @autograms_function()
    async def inner():
        change("Short.")
        await reply("?")

    @autograms_function()
    async def root():
        set_system_prompt("x" * outer_chars)
        await inner()

    return Autogram(root)


async def test_the_prompt_of_an_outer_scope_counts():
    with pytest.raises(LimitError, match="state_bytes"):
        await nested(20_000_000, set_system_prompt).reply()


async def test_what_two_prompts_share_counts_once():
    assert (await nested(10_000_000, append_system_prompt).reply())[0] == "?"


# The work of a turn grows in step with its state. Calls are counted, as time would vary.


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
