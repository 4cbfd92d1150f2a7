"""A submitted message answers only a question that had been sent, and only if it came in time."""

import anyio
import pytest

from autograms_ctx import (
    ConflictError,
    DeliveryError,
    MemoryObject,
    WaitTimeout,
    autograms_function,
    reply,
    say,
    wait_for_event,
)

from .helpers import PATIENCE, SORRY, A, Channel, Chat, quiz, texts, until, work

pytestmark = pytest.mark.anyio


async def test_a_message_that_comes_while_the_turn_runs_does_not_answer_its_question(store):
    chat = Chat(quiz, store)
    await chat.tell("hi")
    await chat.submit("one")
    chat.world.gate = anyio.Event()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(chat.serve)
        await until(lambda: chat.world.calls)
        await chat.submit("early")
        chat.world.gate.set()
    await chat.serve()
    assert (texts(chat.sent), chat.world.calls) == (["First?", "After one?", "After one?"], ["one"])
    assert await chat.tell("two") == ["After two?"]
    assert "early" in await chat.history()


async def test_a_question_in_the_outbox_is_not_answered_and_is_sent_once(store):
    chat = Chat(quiz, store)
    chat.sent.errors = [ConnectionError()]
    await chat.tell("hi")
    await chat.tell("early")
    assert (await chat.serve(after=5), chat.world.calls) == (["First?"], [])
    assert await chat.tell("one") == ["After one?"]


async def test_a_message_is_judged_by_when_it_came_and_not_by_when_it_is_served():
    chat = Chat(quiz)
    await chat.bot.reply("hi", **A)
    await chat.submit("early")
    await chat.serve()
    assert (texts(chat.sent), chat.world.calls) == (["First?"], [])


async def test_a_message_that_comes_during_the_send_of_the_question_does_not_answer_it(store):
    chat = Chat(quiz, store)

    async def interrupt(message):
        chat.sent.before = None
        await chat.submit("early")

    chat.sent.before = interrupt
    await chat.tell("hi")
    await chat.serve()
    assert (texts(chat.sent), chat.world.calls) == (["First?", "First?"], [])


async def test_a_question_is_not_seen_when_only_the_message_before_it_has_been_sent():
    @autograms_function()
    async def root():
        await say("Hello.")
        await work(await reply("Sure?"))

    chat = Chat(root)
    chat.sent.errors = [None, ConnectionError()]
    assert await chat.tell("hi") == ["Hello."]
    await chat.submit("yes")
    assert (await chat.serve(after=5), chat.world.calls) == (["Sure?"], [])


async def test_a_question_that_was_given_up_is_asked_again():
    chat = Chat(quiz)
    chat.sent.errors = [DeliveryError(permanent=True)]
    assert (await chat.tell("hi"), await chat.tell("anyone?")) == ([], ["First?"])
    assert await chat.tell("one") == ["After one?"]


async def test_a_message_from_before_a_lost_question_is_sent_again_does_not_answer_it():
    chat = Chat(quiz)
    chat.sent.errors = [DeliveryError(permanent=True), ConnectionError()]
    for text in "hi", "anyone?", "hello?":
        await chat.tell(text)
    assert (await chat.serve(after=5), chat.world.calls) == (["First?"], [])


async def test_an_aside_in_the_outbox_does_not_hide_a_question_that_was_sent():
    chat = Chat(quiz)
    await chat.tell("hi")
    await chat.bot.apply(func=lambda: say("By the way."), **A)
    assert await chat.tell("one") == ["By the way.", "After one?"]


async def test_an_early_message_is_not_merged_with_the_answer():
    chat = Chat(quiz, send=None)
    await chat.submit("early")
    await chat.bot.reply("hi", **A)
    await chat.tell("one")
    assert chat.world.calls == ["one"]


async def test_two_people_who_answer_one_question_do_not_answer_the_next():
    chat = Chat(quiz)
    await chat.tell("hi")
    await chat.submit("tea", author="Ann")
    await chat.tell("coffee", author="Bob")
    assert chat.world.calls == ["tea"]


async def test_a_message_does_not_answer_the_question_that_an_event_has_since_led_to():
    @autograms_function()
    async def root():
        await wait_for_event("paid")
        await work(await reply("Ship it?"))

    chat = Chat(root)
    await chat.tell("hi")
    await chat.submit("yes")
    await chat.bot.send_event("a", "paid")
    assert (await chat.serve(), chat.world.calls) == (["Ship it?"], [])


async def test_a_message_does_not_answer_another_question_that_was_saved_in_its_place():
    chat = Chat(quiz)
    await chat.tell("hi")
    await chat.tell("tea")
    await chat.submit("yes")
    other = MemoryObject()
    for text in "hi", "closing the account":
        await chat.bot.reply(text, other)
    await chat.bot.save("a", other, overwrite=True)
    await chat.serve()
    assert "yes" not in chat.world.calls


@autograms_function()
async def hurried():
    try:
        answer = await reply("Tea?", timeout=10)
    except WaitTimeout:
        answer = "closed " + await reply("Close it?")
    await work(answer)
    await reply(f"Got {answer}")


async def test_an_answer_that_came_in_time_beats_the_deadline_however_late_it_is_served(store):
    chat = Chat(hurried, store)
    await chat.tell("hi")
    await chat.submit("yes")
    assert await chat.serve(after=1000) == ["Got yes"]


async def answered_in_time(store=None, **options):
    """The answer is still in the inbox, and by now the deadline has passed."""
    chat = Chat(hurried, store, **options)
    await chat.tell("hi")
    await chat.submit("yes")
    chat.clock.now += 11
    return chat


async def test_wake_does_not_overtake_an_answer_that_came_in_time(store, caplog):
    chat = await answered_in_time(store)
    assert await chat.bot.wake("a") is None
    assert "Check that a worker runs bot.serve()" in caplog.text
    assert await chat.serve() == ["Got yes"]


async def test_timers_do_not_overtake_an_answer_that_came_in_time(store):
    chat, delivered = await answered_in_time(store, send=None), Channel()
    with anyio.fail_after(PATIENCE):
        assert await chat.bot.run_due(delivered) == 0
    assert (await chat.memory()).last_failure is None
    await chat.serve()
    assert (chat.world.calls, delivered) == (["yes"], [])


@pytest.mark.parametrize(
    "call",
    [lambda bot: bot.reply("no", **A), lambda bot: bot.send_event("a", "paid", keep=True)],
    ids=["message", "event"],
)
async def test_a_direct_call_does_not_overtake_an_answer_that_came_in_time(store, call):
    chat = await answered_in_time(store)
    with pytest.raises(ConflictError, match="submitted before it"):
        await call(chat.bot)
    assert await chat.serve() == ["Got yes"]
    assert await chat.history() == ["hi", "Tea?", "yes", "Got yes"]
    await call(chat.bot)


async def test_a_message_that_was_submitted_late_does_not_hold_the_deadline(store):
    chat = Chat(hurried, store)
    await chat.tell("hi")
    chat.clock.now += 11
    await chat.submit("yes")
    assert (await chat.bot.wake("a")).reply == "Close it?"


async def test_a_deadline_that_timers_have_left_fires_after_a_message_that_did_not_end_its_wait():
    chat = await answered_in_time(send=None, attempts=1)
    chat.world.is_down = True
    await chat.bot.run_due(Channel())
    await chat.serve()
    await chat.serve()
    assert await chat.history() == ["hi", "Tea?", "yes", SORRY, "Close it?"]


@autograms_function()
async def offer_help(text):
    if text != "help":
        return False
    try:
        await reply("With what?", timeout=5)
    except WaitTimeout:
        await say("Never mind.")
    return True


@autograms_function(on_message=offer_help)
async def hurried_with_help():
    try:
        await reply("Tea?", timeout=10)
    except WaitTimeout:
        return "Closed."


@pytest.mark.parametrize("delay", [0, 10])
async def test_only_the_deadlines_before_a_message_come_first_however_late_it_is_served(delay):
    chat = Chat(hurried_with_help)
    await chat.tell("hi")
    await chat.tell("help")
    chat.clock.now += 7
    await chat.submit("yes")
    await chat.serve(after=delay)
    assert (await chat.history())[3:7] == ["With what?", "Never mind.", "Tea?", "yes"]


async def test_a_late_answer_gets_the_deadlines_question_once(store):
    chat = Chat(hurried, store)
    await chat.tell("hi")
    chat.clock.now += 11
    assert (await chat.tell("yes"), await chat.tell("no")) == (["Close it?"], ["Got closed no"])


async def test_a_burst_is_cut_at_the_deadline():
    chat = Chat(hurried)
    await chat.tell("hi")
    await chat.submit("yes")
    chat.clock.now += 11
    await chat.tell("late")
    assert chat.world.calls == ["yes"]


async def test_an_answer_that_came_in_time_holds_the_deadline_while_it_is_retried():
    chat = Chat(hurried)
    await chat.tell("hi")
    chat.clock.now, chat.world.is_down = 1009.5, True
    await chat.tell("yes")
    chat.world.is_down = False
    assert (await chat.serve(after=0.7), await chat.serve(after=1)) == ([], ["Got yes"])


async def test_the_deadline_fires_once_the_answer_has_been_set_aside():
    chat = Chat(hurried, attempts=1)
    await chat.tell("hi")
    await chat.submit("poison")
    assert await chat.serve(after=11) + await chat.serve() == [SORRY, "Close it?"]


async def test_without_send_a_late_answer_does_not_answer_the_deadlines_question():
    chat = Chat(hurried, send=None)
    await chat.tell("hi")
    chat.clock.now += 11
    await chat.tell("yes")
    assert chat.world.calls == []
    await chat.tell("no")
    assert chat.world.calls == ["closed no"]
