"""A timer's turn, or a delivery, that keeps failing is bounded and leaves a trace."""

import pytest

from autograms_ctx import (
    Autogram,
    Limits,
    MemoryObject,
    ModelError,
    NotWaitingError,
    WaitTimeout,
    autograms_function,
    checkpoint,
    get_turn,
    reply,
    say,
    say_instruction,
    wait_for_event,
    wait_until,
)
from autograms_ctx.testing import FunctionModel
from tests.support.clock import Clock, Inbox
from tests.support.talk import contents

pytestmark = pytest.mark.anyio
HOUR, DAY = 3600, 86400


class Provider:
    is_down, calls = True, 0

    def answer(self, request):
        self.calls += 1
        if self.is_down:
            raise ModelError("No connection.", "connection")
        return "Your reminder."


@autograms_function()
async def reminder():
    await wait_until(60)
    await say_instruction("Remind.")
    await reply("Done?")


async def overdue(root, **options):
    bot = Autogram(root, clock=Clock(), **options)
    await bot.reply("hi", conversation_id="a")
    bot.clock.now += 60
    return bot


async def run_for(seconds, bot, deliver, step=60, **options):
    for _ in range(seconds // step):
        await bot.run_due(deliver, **options)
        bot.clock.now += step


async def failure_of(bot):
    failure = (await bot.load("a")).last_failure
    return failure.kind, failure.error


async def test_a_turn_that_always_fails_is_tried_for_a_day():
    provider = Provider()
    bot = await overdue(reminder, model=FunctionModel(provider.answer))
    await run_for(2 * DAY, bot, Inbox(), step=300)
    assert (provider.calls, await failure_of(bot)) == (23, ("timer", "ModelError"))


async def test_the_wait_before_another_attempt_holds_for_every_worker():
    provider = Provider()
    bot = await overdue(reminder, model=FunctionModel(provider.answer))
    await run_for(20, bot, Inbox(), step=1)
    await bot.save("a", await bot.load("a"))
    holder = "other"
    await bot.store.acquire("a", holder, None)
    await bot.store.set_due("a", holder, 0.0)  # As after a claim that has run out.
    await bot.store.release("a", holder)
    await bot.replace(store=bot.store).run_due(Inbox())
    assert provider.calls == 6


async def test_an_outage_of_hours_loses_no_reminder_however_often_the_user_writes():
    provider, inbox = Provider(), Inbox()
    bot = await overdue(reminder, model=FunctionModel(provider.answer))
    for _ in range(30):
        await run_for(600, bot, inbox)
        with pytest.raises(ModelError):
            await bot.reply("Hello?", conversation_id="a")
    provider.is_down = False
    await run_for(2 * HOUR, bot, inbox)
    assert inbox.texts == ["Your reminder.\n\nDone?"]


async def test_the_day_begins_at_the_first_failure_and_not_at_the_deadline():
    provider, inbox = Provider(), Inbox()
    bot = await overdue(reminder, model=FunctionModel(provider.answer))
    bot.clock.now += DAY
    await run_for(1, bot, inbox, step=1)
    provider.is_down = False
    await run_for(1, bot, inbox, step=1)
    assert inbox.texts == ["Your reminder.\n\nDone?"]


async def test_after_a_longer_outage_the_next_message_gets_the_reminder():
    provider, inbox = Provider(), Inbox()
    bot = await overdue(reminder, model=FunctionModel(provider.answer))
    await run_for(2 * DAY, bot, inbox, step=HOUR)
    provider.is_down = False
    await run_for(DAY, bot, inbox, step=HOUR)
    text, _ = await bot.reply("Hello?", conversation_id="a")
    assert inbox == [] and text.startswith("Your reminder.")


async def test_deps_that_always_fail_are_bounded_too():
    calls = []

    def deps(id):
        calls.append(id)
        raise LookupError

    bot = await overdue(reminder)
    await run_for(2 * DAY, bot, Inbox(), step=300, deps=deps)
    assert (len(calls), await failure_of(bot)) == (23, ("timer", "LookupError"))


@autograms_function()
async def broken():
    try:
        return f"Paid: {await reply('Pay?', timeout=60)}"
    except WaitTimeout:
        raise KeyError("typo") from None


@pytest.mark.parametrize("has_timers", [True, False])
async def test_a_branch_that_always_raises_blocks_messages_only_for_the_day(has_timers):
    bot = await overdue(broken)
    with pytest.raises(KeyError):
        await bot.reply("yes", conversation_id="a")
    if has_timers:
        await run_for(DAY, bot, Inbox(), step=HOUR)
    bot.clock.now += DAY
    text, memory = await bot.reply("yes", conversation_id="a")
    assert (text, memory.last_failure.error) == ("Pay?", "KeyError")
    assert (await bot.reply("now", conversation_id="a"))[0] == "Paid: now"


async def test_the_same_holds_for_a_memory():
    bot, memory = Autogram(broken, clock=Clock()), MemoryObject()
    await bot.reply("hi", memory)
    bot.clock.now += 60
    with pytest.raises(KeyError):
        await bot.wake(memory)
    bot.clock.now += DAY
    with pytest.raises(KeyError, match="retry_seconds"):
        await bot.wake(memory)
    assert memory.waiting is None


@autograms_function()
async def broken_approval():
    try:
        return await wait_for_event("verdict", timeout=60)
    except WaitTimeout:
        raise KeyError("typo") from None


async def test_a_late_event_does_not_count_once_the_timer_is_given_up():
    bot = await overdue(broken_approval)
    await run_for(2 * DAY, bot, Inbox(), step=HOUR)
    with pytest.raises(NotWaitingError):
        await bot.send_event("a", "verdict", "Paid.")


@autograms_function()
async def broken_after_a_checkpoint():
    await say("Hello.")
    await wait_until(60)
    await say("Released.")
    await checkpoint()
    raise KeyError("typo")


async def test_a_branch_that_raises_after_a_checkpoint_ends_and_keeps_what_it_said():
    bot = await overdue(broken_after_a_checkpoint)
    await run_for(2 * DAY, bot, Inbox(), step=HOUR)
    with pytest.raises(KeyError, match="retry_seconds"):
        await bot.reply("one", conversation_id="a")
    assert (await bot.reply("two", conversation_id="a"))[0] == "Released.\n\nHello."


@autograms_function()
async def periodic():
    for number in range(1000):
        await wait_until(60)
        if get_turn().deps in (None, number):
            await say(f"Tick {number}.")


def channel_down():
    inbox = Inbox()
    inbox.is_down = True
    return inbox


async def test_a_periodic_timer_whose_deliveries_fail_keeps_the_newest_results(caplog):
    bot = await overdue(periodic)
    await run_for(300 * 60, bot, channel_down())
    bot.clock.now -= 1
    assert await failure_of(bot) == ("delivery", "ConnectionError")
    result = await bot.apply("Hello?", conversation_id="a")
    assert result.messages == [f"Tick {number}." for number in range(280, 300)]
    assert "Tick 0." in contents(result.memory)
    assert caplog.text.count("will not be delivered") == 280


async def test_results_that_say_nothing_push_out_none_that_says_something():
    bot, inbox = await overdue(periodic), channel_down()
    await run_for(40 * 60, bot, inbox, deps=lambda id: 0)
    inbox.is_down = False
    await run_for(660, bot, inbox, deps=lambda id: 0)
    assert inbox.texts[0] == "Tick 0."


async def test_deliveries_go_on_in_order_after_an_outage():
    bot, inbox = await overdue(periodic), channel_down()
    await run_for(600, bot, inbox)
    inbox.is_down = False
    await run_for(600, bot, inbox)
    assert inbox.texts == [f"Tick {number}." for number in range(20)]


async def test_a_delivery_that_always_fails_waits_for_the_next_message():
    tries = []

    def deliver(id, result):
        tries.append(id)
        raise ConnectionError

    bot = await overdue(reminder, model=FunctionModel(lambda request: "Your reminder."))
    await run_for(2 * DAY, bot, deliver, step=300)
    assert (len(tries), await failure_of(bot)) == (23, ("delivery", "ConnectionError"))
    assert (await bot.reply("", conversation_id="a"))[0] == "Your reminder.\n\nDone?"


async def test_a_result_that_the_channel_refuses_holds_up_later_ones_only_for_a_while():
    inbox = Inbox()

    async def deliver(id, result):
        if result.reply == "Tick 0.":
            raise ValueError
        await inbox(id, result)

    bot = await overdue(periodic, limits=Limits(retry_seconds=120))
    await run_for(300, bot, deliver)
    assert inbox.texts == [f"Tick {number}." for number in range(1, 5)]


@pytest.mark.parametrize("bad", [{"retry_seconds": -1}, {"outbox": 0}, {"conversation_bytes": 0}])
def test_a_bound_that_cannot_work_is_refused(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        Limits(**bad)
