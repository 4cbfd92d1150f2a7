"""With `send`, each message of the bot's goes out in order, and again only after a failure."""

import anyio
import pytest

from autograms_ctx import (
    Autogram,
    DeliveryError,
    Failure,
    LimitError,
    Limits,
    MemoryObject,
    StoreError,
    autograms_function,
    checkpoint,
    reply,
    say,
    wait_for_event,
    wait_until,
)
from autograms_ctx.stores import InMemoryStore

from .helpers import SORRY, A, Chat, Outage, a_minute_later, photo, running, texts, until, work

pytestmark = pytest.mark.anyio


@autograms_function()
async def counter():
    while True:
        await say("1")
        await say("2", attachments=[photo(2)])
        await reply("3")


@autograms_function()
async def every_kind():
    await say("message")
    await wait_for_event("paid")
    await say("event")
    await wait_until(10)
    return "deadline"


async def test_every_kind_of_turn_is_sent_in_order(store):
    chat = Chat(every_kind, store)
    await chat.bot.reply("hi", **A)
    await chat.bot.apply(func=lambda: say("aside"), **A)
    await chat.bot.send_event("a", "paid")
    assert await chat.serve(after=10) == ["message", "aside", "event", "deadline"]
    assert (await chat.serve(after=1000), chat.sent) == ([], (await chat.memory()).messages()[1:])


async def test_what_a_bot_without_send_says_unprompted_is_sent_too(store):
    chat = Chat(every_kind, store)
    await chat.tell("hi")
    webhook = chat.bot.replace(send=None, store=store)
    await webhook.apply(func=lambda: say("aside"), **A)
    await webhook.send_event("a", "paid")
    chat.clock.now += 10
    await webhook.wake("a")
    assert await chat.serve() == ["aside", "event", "deadline"]


async def test_a_user_who_moves_to_a_bot_without_send_is_no_longer_sent_anything():
    chat = Chat(every_kind)
    await chat.tell("hi")
    page = chat.bot.replace(send=None, store=chat.bot.store)
    await page.reply("I am here now", **A)
    assert (await page.send_event("a", "paid")).reply == "event"
    assert await chat.serve() == []


@pytest.mark.parametrize("id, sent", [("a", ["event"]), ("b", [])])
async def test_being_reached_by_send_belongs_to_the_stored_conversation(id, sent):
    chat, memory = Chat(every_kind), MemoryObject()
    await chat.tell("hi")
    admin = chat.bot.replace(send=None, store=chat.bot.store)
    await admin.reply("hi", memory)
    await admin.save(id, memory if id == "a" else await admin.load("a"), overwrite=True)
    await admin.send_event(id, "paid")
    assert await chat.serve() == sent


async def test_a_bot_without_send_cannot_overfill_the_outbox():
    chat = Chat(every_kind, outbox=1)
    await chat.bot.reply("hi", **A)
    with pytest.raises(LimitError, match="outbox"):
        await chat.bot.replace(send=None, store=chat.bot.store).send_event("a", "paid")


async def test_a_full_outbox_and_an_overdue_deadline_do_not_block_a_bot_without_send():
    chat = Chat(every_kind, outbox=2)
    await chat.bot.reply("hi", **A)
    await chat.bot.send_event("a", "paid")
    chat.clock.now += 10
    result = await chat.bot.replace(send=None, store=chat.bot.store).apply("well?", **A)
    assert texts(result.said)[-2:] == ["deadline", "message"]


async def test_a_deadline_that_is_woken_by_hand_is_sent_once():
    chat = Chat(every_kind)
    await chat.tell("hi")
    await chat.bot.send_event("a", "paid")
    chat.clock.now += 10
    await chat.bot.wake("a")
    assert await chat.serve() == ["event", "deadline"]


async def test_a_replay_and_a_memory_of_ones_own_send_nothing():
    chat = Chat()
    await chat.tell("hi", message_id="m")
    await chat.bot.reply("hi", message_id="m", **A)
    await chat.bot.reply("mine", MemoryObject())
    assert await chat.serve() == []


async def test_a_failed_send_is_repeated_alone_and_holds_up_the_rest(store):
    chat = Chat(counter, store)
    chat.sent.errors = [None, ConnectionError()]
    assert (await chat.tell("hi"), await chat.tell("more")) == (["1"], [])
    assert await chat.serve(after=1) == ["2", "3", "1", "2", "3"]
    assert chat.sent.tried[1] == chat.sent.tried[2]
    assert chat.sent[1].attachments == (photo(2),)


async def test_a_failed_send_is_the_last_failure():
    chat = Chat()
    chat.sent.errors = [ConnectionError()]
    await chat.tell("hi")
    failure = (await chat.memory()).last_failure
    assert failure == Failure(time=1000, kind="delivery", error="ConnectionError")


async def test_the_delay_doubles():
    chat, times = Chat(), []
    chat.sent.errors = [ConnectionError()] * 100
    await chat.tell("hi")
    for second in range(1, 17):
        await chat.serve(after=1)
        times += [second] * (len(chat.sent.tried) - 1 - len(times))
    assert times == [1, 2, 4, 8, 16]


async def test_retry_after_is_kept_although_more_messages_come(store):
    chat = Chat(store=store)
    chat.sent.errors = [DeliveryError(retry_after=30)]
    await chat.tell("one")
    await chat.bot.reply("two", **A)
    assert (await chat.tell("three"), await chat.serve(after=29)) == ([], [])
    assert await chat.serve(after=1) == ["<one>", "<two>", "<three>"]


async def test_a_permanent_error_gives_up_that_message_alone():
    chat = Chat(counter)
    chat.sent.errors = [None, DeliveryError(permanent=True)]
    assert (await chat.tell("hi"), await chat.serve(after=1000)) == (["1", "3"], [])
    assert await chat.history() == ["hi", "1", "2", "3"]


async def test_a_message_is_given_up_after_retry_seconds():
    chat = Chat(counter, retry_seconds=100)
    chat.sent.errors = [ConnectionError()] * 2
    await chat.tell("hi")
    assert await chat.serve(after=100) == ["2", "3"]


async def test_a_send_that_hangs_is_a_failure():
    chat = Chat()
    await chat.bot.reply("hi", **A)
    chat.sent.before = lambda message: anyio.sleep_forever()
    await chat.bot.replace(limits=Limits(turn_seconds=0.05)).serve_pending()
    chat.sent.before = None
    assert (await chat.memory()).last_failure.error == "TimeoutError"
    assert await chat.serve(after=1) == ["<hi>"]


@pytest.mark.parametrize("seconds", [-1, float("nan"), float("inf"), "3"], ids=repr)
def test_a_bad_retry_after_is_refused(seconds):
    with pytest.raises((TypeError, ValueError), match="retry_after"):
        DeliveryError(retry_after=seconds)


async def test_one_failing_conversation_holds_up_no_other():
    chat = Chat()
    chat.sent.errors = [ConnectionError()]
    await chat.tell("one")
    await chat.bot.submit("b", "two", message_id="m")
    assert (await chat.serve(), chat.sent.ids) == (["<two>"], ["b"])


async def test_a_full_outbox_refuses_a_direct_turn_before_it_runs():
    chat = Chat(outbox=2)
    for text in "12":
        await chat.bot.reply(text, **A)
    with pytest.raises(LimitError, match="outbox=2"):
        await chat.bot.reply("3", **A)
    assert (chat.world.calls, await chat.serve()) == (["1", "2"], ["<1>", "<2>"])


async def test_submitted_messages_wait_for_room_in_the_outbox(store):
    chat = Chat(store=store, outbox=2)
    chat.sent.errors = [DeliveryError(retry_after=60)]
    for text in "12345":
        await chat.tell(text, author=text)
    assert (chat.world.calls, await chat.waiting()) == (["1", "2"], 3)
    assert await chat.serve(after=60) == ["<1>", "<2>", "<3>", "<4>", "<5>"]


async def test_a_deadline_waits_for_room_in_the_outbox():
    chat = Chat(every_kind, outbox=2)
    chat.sent.errors = [DeliveryError(retry_after=60)]
    await chat.tell("hi")
    await chat.bot.send_event("a", "paid")
    await chat.serve(after=20)
    assert await chat.serve(after=40) + await chat.serve() == ["message", "event", "deadline"]


async def test_a_late_message_is_not_failed_by_the_deadline_that_fills_the_outbox():
    @autograms_function()
    async def root():
        await wait_until(10)
        await reply("Time.")
        await reply("Hello.")

    chat = Chat(root, outbox=1, attempts=1)
    await chat.tell("hi")
    chat.clock.now += 10
    assert await chat.tell("late") + await chat.serve() == ["Time.", "Hello."]


@autograms_function()
async def in_two_steps():
    await say("Before.")
    await checkpoint()
    await say("After.")
    await work()


async def test_only_what_a_failed_turn_has_committed_is_sent_and_once(store):
    chat = Chat(in_two_steps, store)
    chat.world.is_down = True
    assert await chat.tell("hi") == ["Before."]
    chat.world.is_down = False
    assert await chat.serve(after=1) == ["After."]


async def test_what_a_turn_had_committed_is_sent_once_if_it_is_set_aside():
    chat = Chat(in_two_steps, attempts=1)
    chat.world.is_down = True
    assert await chat.tell("hi") == ["Before.", SORRY]


async def test_a_direct_turn_that_fails_after_a_checkpoint_sends_each_message_once():
    chat = Chat(in_two_steps)
    chat.world.is_down = True
    with pytest.raises(Outage):
        await chat.bot.reply("hi", message_id="m", **A)
    chat.world.is_down = False
    await chat.bot.reply("hi", message_id="m", **A)
    assert await chat.serve() == ["Before.", "After."]


CALLS = {
    "reply": (lambda bot: bot.reply("more", **A), ["2", "3", "1", "2", "3"]),
    "aside": (lambda bot: bot.apply(func=lambda: say("4"), **A), ["2", "3", "4"]),
    "load": (lambda bot: bot.load("a"), ["2", "3"]),
    "restart": (lambda bot: bot.restart("a"), ["2", "3"]),
    "redact": (lambda bot: bot.redact("a", lambda text: text.replace("3", "x")), ["2", "x"]),
    "serve": (lambda bot: bot.serve_pending(), ["2", "3"]),
    "delete": (lambda bot: bot.delete("a"), []),
}


@pytest.mark.parametrize("call", CALLS)
async def test_send_may_use_the_bot(store, call):
    chat, (use, rest) = Chat(counter, store), CALLS[call]

    async def once(message):
        chat.sent.before = None
        await use(chat.bot)

    chat.sent.before = once
    await chat.tell("hi")
    await chat.serve(after=1000)
    assert texts(chat.sent) == ["1", *rest]
    assert call != "delete" or await store.conversations() == []


@pytest.mark.parametrize("copy", ["load", "result", "fork"])
async def test_a_copy_under_another_id_does_not_send_the_outbox_again(copy):
    chat = Chat()
    _, memory = await chat.bot.reply("hi", **A)
    memory = {"load": await chat.memory(), "result": memory, "fork": memory.fork()}[copy]
    await chat.bot.save("b", memory)
    assert (await chat.serve(), chat.sent.ids) == (["<hi>"], ["a"])


async def test_a_rollback_does_not_send_again_what_has_been_sent():
    chat = Chat()
    _, earlier = await chat.bot.reply("hi", **A)
    await chat.tell("more")
    await chat.bot.save("a", earlier, overwrite=True)
    assert await chat.serve() == []


async def test_a_rollback_still_sends_what_has_not_been_sent():
    chat = Chat(counter)
    _, earlier = await chat.bot.reply("hi", **A)
    chat.sent.errors = [None, ConnectionError()]
    await chat.tell("more")
    await chat.bot.save("a", earlier, overwrite=True)
    assert await chat.serve() == ["2", "3"]


@pytest.mark.parametrize("method", ["run_due", "run_timers"])
async def test_timers_of_a_bot_with_send_are_left_to_serve(method):
    with pytest.raises(TypeError, match="serve"):
        await getattr(Chat().bot, method)(print)


@pytest.mark.parametrize("option", ["send", "failure_text"])
def test_a_bad_setting_is_refused(option):
    with pytest.raises(TypeError, match=option):
        Autogram(counter, **{option: 7})


async def test_one_store_error_after_a_send_does_not_repeat_it():
    chat = Chat()
    acquire = chat.bot.store.acquire

    async def fail_once(*arguments):
        chat.bot.store.acquire = acquire
        raise StoreError("The connection was lost.")

    async def before(message):
        chat.bot.store.acquire = fail_once

    chat.sent.before = before
    await chat.tell("hi")
    with a_minute_later():
        await chat.serve(after=60)
    assert (texts(chat.sent), await chat.waiting()) == (["<hi>"], 0)


async def test_a_worker_that_lost_its_lease_leaves_the_delivery_to_the_one_that_took_over():
    chat = Chat(store=InMemoryStore())
    chat.world.gate, sending = anyio.Event(), anyio.Event()
    slow_turn, holders, acquire = chat.world.gate, [], chat.bot.store.acquire

    async def note_holder(id, holder, known):
        holders.append(holder)
        return await acquire(id, holder, known)

    async def before(message):
        sending.set()
        await anyio.sleep_forever()

    chat.bot.store.acquire, chat.sent.before = note_holder, before
    other = chat.bot.replace(store=AnotherProcess(chat.bot.store))
    await chat.submit("hi")
    async with running() as tasks:
        async with anyio.create_task_group() as first:
            first.start_soon(chat.bot.serve_pending)
            await until(lambda: chat.world.calls)
            chat.world.gate = None
            await chat.bot.store.release("a", holders[-1])
            with a_minute_later():
                tasks.start_soon(other.serve_pending)
                await sending.wait()
            slow_turn.set()
        assert texts(chat.sent.tried) == ["<hi>"]


class AnotherProcess(InMemoryStore):
    """The same conversations through another object, so that its turns have a queue apart."""

    def __init__(self, store):
        vars(self).update(vars(store))
