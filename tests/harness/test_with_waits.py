from datetime import timedelta

import pytest

from autograms_ctx import (
    Autogram,
    NotWaitingError,
    WaitTimeout,
    autograms_function,
    reply,
    say,
    wait_for_event,
    wait_until,
)
from autograms_ctx.testing import Advance, Event, play, simulate

pytestmark = pytest.mark.anyio


@autograms_function()
async def chatbot():
    try:
        if await wait_for_event("verdict:7", timeout=60):
            await reply("Approved.")
    except WaitTimeout:
        for day in 1, 2:
            await say(f"Day {day}.")
            await wait_until(timedelta(days=1))
        await reply("Closed.")


@autograms_function()
async def forgetful():
    await reply("Name?", timeout=60)


async def test_each_script_has_its_own_clock_and_events():
    late = ["hi", Advance(59), Advance(1), Advance(timedelta(days=2))]
    first, second = await play(Autogram(chatbot), [late, ["hi", Event("verdict:7", True)]])
    assert first.replies == ["", "", "Day 1.", "Day 2.\n\nClosed."]
    assert second.replies == ["", "Approved."]


async def test_play_raises_what_a_timer_would_log():
    with pytest.raises(WaitTimeout):
        await play(Autogram(forgetful), [["hi", Advance(60)]])


async def test_play_raises_for_a_late_event():
    with pytest.raises(NotWaitingError):
        await play(Autogram(chatbot), [["hi", Advance(60), Event("verdict:7")]])


@pytest.mark.parametrize(("events", "unreached"), [([], 1), ([Event("verdict:*", True)], 0)])
async def test_simulate_sends_its_samples_and_lets_deadlines_pass(events, unreached):
    simulation = await simulate(Autogram(chatbot), conversations=10, events=events)
    assert (simulation.findings, len(simulation.unreached)) == ([], unreached)
    assert ("no event was given for: 'verdict:7'" in str(simulation)) == (not events)


async def test_simulate_finds_a_timeout_that_nothing_catches():
    (finding,) = (await simulate(Autogram(forgetful), conversations=10)).findings
    assert isinstance(finding.error, WaitTimeout)
    assert finding.transcript[-1] == ("clock", "60 seconds pass")


async def test_a_star_in_a_scripts_event_stands_for_any_text():
    (transcript,) = await play(Autogram(chatbot), [["hi", Event("verdict:*", True)]])
    assert transcript.replies[-1] == "Approved."
    with pytest.raises(NotWaitingError):
        await play(Autogram(chatbot), [["hi", Event("payment:*", True)]])


def test_a_kept_event_needs_its_whole_name():
    with pytest.raises(ValueError, match="whole name"):
        Event("verdict:*", True, keep=True)
