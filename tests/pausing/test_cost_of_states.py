"""The work of a turn grows in step with its state. Calls are counted, as time would vary."""

import sys

import pytest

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
