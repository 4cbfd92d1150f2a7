"""`serve` and `serve_pending`: gathering, several workers, stopping, and a store that fails."""

from functools import partial

import anyio
import pytest

from autograms_ctx import MemoryObject, StoreError, autograms_function, say, wait_until
from autograms_ctx._bot import workers
from autograms_ctx.stores import InMemoryStore

from .helpers import PATIENCE, A, Chat, a_minute_later, counted, running, texts, until

pytestmark = pytest.mark.anyio


def serving(bot, gather_seconds=0):
    return partial(bot.serve, gather_seconds=gather_seconds)


async def test_it_answers_what_waits_and_what_comes(store):
    chat = Chat(store=store)
    await chat.submit("one")
    async with running(serving(chat.bot)):
        await until(lambda: chat.sent)
        await chat.submit("two")
        await until(lambda: len(chat.sent) == 2)
        await chat.bot.apply(func=lambda: say("three"), **A)
        await until(lambda: len(chat.sent) == 3)
    assert texts(chat.sent) == ["<one>", "<two>", "three"]


async def test_it_gathers_while_messages_are_fresh():
    chat = Chat()
    looks = counted(chat.bot.store, "claim_inboxes")
    async with running(serving(chat.bot, 3600)):
        await chat.submit("one")
        await until(lambda: looks["claim_inboxes"] >= 2)
        await chat.submit("two")
    assert (list(chat.sent), await chat.serve()) == ([], ["<one\n\ntwo>"])


async def test_it_answers_once_it_has_gathered():
    chat = Chat()
    await chat.submit("one", "two")
    async with running(serving(chat.bot, 0.05)):
        await until(lambda: chat.sent)
    assert texts(chat.sent) == ["<one\n\ntwo>"]


@autograms_function()
async def reminder():
    await wait_until(10)
    return "Tea."


async def test_it_fires_deadlines():
    chat = Chat(reminder)
    await chat.tell("hi")
    chat.clock.now += 10
    async with running(serving(chat.bot)):
        await until(lambda: chat.sent)
    assert texts(chat.sent) == ["Tea."]


async def test_without_send_a_deadlines_text_is_left_in_the_history_alone():
    chat = Chat(reminder, send=None)
    await chat.tell("hi")
    await chat.serve(after=10)
    assert (await chat.history(), await chat.bot.run_due(print)) == (["hi", "Tea."], 0)


async def test_several_workers_answer_each_message_once_and_in_order(store):
    chat, ids, numbers = Chat(store=store), "abc", [str(n) for n in range(6)]
    async with running(*(serving(chat.cold()) for _ in range(3))):
        for text in numbers:
            for id in ids * 2:
                await chat.bot.submit(id, text, message_id=text, author=text)
        await until(lambda: len(chat.sent) >= 18)
    for id in ids:
        sent = [x.text for x, to in zip(chat.sent, chat.sent.ids, strict=True) if to == id]
        assert sent == [f"<{text}>" for text in numbers]


async def test_serve_pending_counts_conversations(store):
    chat = Chat(store=store)
    for number, id in enumerate("aab"):
        await chat.bot.submit(id, "hi", message_id=str(number), author=str(number))
    assert [await chat.bot.serve_pending() for _ in range(2)] == [2, 0]


async def test_serve_pending_takes_more_conversations_than_it_visits_at_once():
    chat = Chat()
    for number in range(110):
        await chat.bot.submit(str(number), "hi", message_id="m")
    assert (await chat.bot.serve_pending(), len(set(chat.sent.ids))) == (110, 110)


async def test_serve_pending_ends_although_each_send_submits_more():
    chat = Chat()
    chat.sent.before = lambda message: chat.submit("again")
    assert ((await chat.tell("hi"))[0], await chat.waiting()) == ("<hi>", 1)


@pytest.fixture
def time_to_stop(monkeypatch):
    """On a loaded machine, a real store may be slower than a worker that stops will wait for."""
    monkeypatch.setattr(workers, "_STOP_SECONDS", PATIENCE)


async def test_a_worker_that_stops_in_a_turn_leaves_it_to_the_next(store, time_to_stop):
    chat = Chat(store=store, attempts=1)
    chat.world.gate = anyio.Event()
    await chat.submit("hi")
    async with running(serving(chat.bot)):
        await until(lambda: chat.world.calls)
    chat.world.gate.set()
    assert await chat.serve() == ["<hi>"]


async def test_a_worker_that_stops_in_a_send_leaves_it_to_the_next(store, time_to_stop):
    chat = Chat(store=store)
    chat.sent.before = lambda message: anyio.sleep_forever()
    await chat.submit("hi")
    async with running(serving(chat.bot)):
        await until(lambda: chat.sent.tried)
    chat.sent.before = None
    assert (await chat.serve(), chat.world.calls) == (["<hi>"], ["hi"])


async def test_a_worker_may_be_stopped_at_any_await(caplog):
    for steps in range(80):
        chat = Chat()
        await chat.submit("one", author="Ann")
        await chat.submit("two", author="Bob")
        async with running(serving(chat.bot)):
            for _ in range(steps):
                await anyio.lowlevel.checkpoint()
        with a_minute_later():  # A claim that no visit has begun with must expire.
            await chat.serve()
        assert (texts(chat.sent), await chat.waiting()) == (["<one>", "<two>"], 0), steps
    assert not caplog.records


async def test_a_turn_that_hangs_holds_up_no_other_conversation():
    chat = Chat()
    chat.world.gate = anyio.Event()
    await chat.submit("slow")
    async with running(serving(chat.bot)):
        await until(lambda: chat.world.calls)
        chat.world.gate = None
        await chat.bot.submit("b", "quick", message_id="m")
        await until(lambda: chat.sent)
    assert texts(chat.sent) == ["<quick>"]


async def test_a_message_is_answered_although_save_has_removed_its_retry(store):
    chat = Chat(store=store)
    chat.world.is_down = True
    await chat.tell("hi")
    chat.world.is_down = False
    await chat.bot.save("a", MemoryObject(), overwrite=True)
    with a_minute_later():
        assert await chat.serve() == ["<hi>"]


@pytest.mark.parametrize("how", ["save", "reply without send"])
async def test_a_message_is_answered_although_no_worker_has_emptied_the_full_outbox(how):
    chat = Chat(outbox=1)
    chat.sent.errors = [ConnectionError()]
    await chat.tell("one")
    await chat.tell("two")
    if how == "save":
        await chat.bot.save("a", MemoryObject(), overwrite=True)
    else:
        await chat.bot.replace(send=None).reply("other", **A)
    with a_minute_later():
        assert await chat.serve() == ["<two>"]


@pytest.mark.parametrize("is_written", [False, True])
async def test_a_commit_that_fails_neither_loses_nor_repeats_the_answer(is_written):
    class Failing(InMemoryStore):
        has_failed = False

        async def commit(self, *arguments, **options):
            if self.has_failed or is_written:
                await super().commit(*arguments, **options)
            if not self.has_failed:
                self.has_failed = True
                raise StoreError("The connection was lost.")

    chat = Chat(store=Failing(), attempts=2)
    await chat.tell("hi")
    await chat.serve(after=1)
    assert (texts(chat.sent), await chat.history()) == (["<hi>"], ["hi", "<hi>"])


@pytest.mark.parametrize("seconds", [-1, float("nan"), float("inf"), "1", None], ids=repr)
async def test_a_bad_gather_seconds_is_refused(seconds):
    with pytest.raises((TypeError, ValueError), match="gather_seconds"), anyio.fail_after(5):
        await Chat().bot.serve(gather_seconds=seconds)


async def test_typing_is_shown_while_a_submitted_turn_runs_and_is_then_cancelled():
    chat, calls = Chat(), []
    chat.world.gate = anyio.Event()

    async def typing(id):
        calls.append(id)
        try:
            await anyio.sleep_forever()
        finally:
            calls.append("cancelled")

    async with running(lambda: chat.bot.serve(gather_seconds=0, typing=typing)):
        await chat.submit("hi")
        await until(lambda: calls)
        assert calls == ["a"]
        chat.world.gate.set()
        await until(lambda: chat.sent and calls == ["a", "cancelled"])


async def test_a_failure_of_typing_does_not_fail_the_turn(caplog):
    chat = Chat()
    chat.world.gate = anyio.Event()
    async with running(lambda: chat.bot.serve(gather_seconds=0, typing=lambda id: 1 / 0)):
        await chat.submit("hi")
        await until(lambda: "ZeroDivisionError" in caplog.text)
        chat.world.gate.set()
        await until(lambda: chat.sent)
    assert (await chat.memory()).last_failure is None


async def test_an_empty_message_is_no_part_of_a_burst():
    await (chat := Chat()).tell("", "one", "")
    assert (await chat.history(), await chat.waiting()) == (["one", "<one>"], 0)


async def test_a_backlog_of_separate_turns_is_not_read_again_for_each():
    chat, read = Chat(), []
    for number in range(40):
        await chat.submit("hi", author=str(number % 2))
    inbox = chat.bot.store.inbox

    async def noted(id, limit):
        read.extend(records := await inbox(id, limit))
        return records

    chat.bot.store.inbox = noted
    assert len(await chat.serve()) == 40
    assert len(read) <= 4 * 40
