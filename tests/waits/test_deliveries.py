"""Each timer's result is delivered once, however slow its turn or its delivery is."""

import asyncio
import contextlib
import signal
import subprocess
import sys

import anyio
import pytest

from autograms_ctx import (
    Autogram,
    WaitTimeout,
    autograms_function,
    get_turn,
    reply,
    say,
    wait_until,
)
from autograms_ctx.stores import InMemoryStore
from tests.support.clock import Clock, Inbox
from tests.support.services import open_store

pytestmark = pytest.mark.anyio
on_asyncio = pytest.mark.parametrize("anyio_backend", ["asyncio"])
LEASE = 1.5


@autograms_function()
async def reminder():
    await wait_until(0, meanwhile="Asleep.")
    await anyio.sleep(get_turn().deps or 0)
    await say("Wake up.")
    while True:
        await reply("Tea?")
        await say("Noted.")


@contextlib.asynccontextmanager
async def running(bots, deliver, **options):
    with anyio.fail_after(60):
        async with anyio.create_task_group() as tasks:
            for bot in bots:
                tasks.start_soon(lambda bot=bot: bot.run_timers(deliver, **options))
            yield
            tasks.cancel_scope.cancel()


@on_asyncio
async def test_four_workers_deliver_once_though_turn_and_delivery_outlast_the_lease(
    location, anyio_backend
):
    begun, ended = [], anyio.Event()

    async def deliver(id, result):
        begun.append(result.reply)
        await anyio.sleep(2 * LEASE)
        ended.set()

    async with contextlib.AsyncExitStack() as stack:
        stores = [open_store(location, lease_seconds=LEASE) for _ in range(4)]
        bots = [Autogram(reminder, store=await stack.enter_async_context(x)) for x in stores]
        await bots[0].reply("hi", conversation_id="a")
        async with running(bots, deliver, deps=lambda id: 1.5 * LEASE):
            await ended.wait()
        assert begun == ["Wake up.\n\nTea?"]
        assert await stores[0].conversations() == ["a"]


async def test_a_worker_leaves_alone_what_another_is_delivering():
    clock, inbox, store = Clock(), Inbox(), InMemoryStore()
    first, second = (Autogram(reminder, store=store, clock=clock) for _ in range(2))
    await first.reply("hi", conversation_id="a")

    async def deliver(id, result):
        clock.now += 500
        await second.run_due(inbox)
        await inbox(id, result)

    await first.run_due(deliver)
    clock.now += 500
    await second.run_due(inbox)
    assert inbox.texts == ["Wake up.\n\nTea?"]


KILLED = """
import asyncio, os, signal, sys
from autograms_ctx import Autogram
from tests.waits.test_deliveries import open_store, reminder

bot = Autogram(reminder, store=open_store(sys.argv[1], lease_seconds=1))
asyncio.run(bot.run_due(lambda id, result: os.kill(os.getpid(), signal.SIGKILL)))
"""


@on_asyncio
async def test_the_delivery_of_a_killed_worker_is_taken_over(location, anyio_backend):
    inbox = Inbox()
    async with open_store(location) as store:
        await (bot := Autogram(reminder, store=store)).reply("hi", conversation_id="a")
        worker = subprocess.run([sys.executable, "-c", KILLED, location], timeout=60)
        assert worker.returncode == -signal.SIGKILL
        async with running([bot], inbox):
            while not inbox:
                await anyio.sleep(0.05)
    assert inbox.texts == ["Wake up.\n\nTea?"]


@autograms_function()
async def renewal():
    try:
        return f"Renewed: {await reply('Renew?', timeout=60)}"
    except WaitTimeout:
        await say("Too late.")
        return f"Closed: {await reply('Close your account?')}"


PUSHED = "Too late.\n\nClose your account?"


async def overdue():
    bot = Autogram(renewal, clock=Clock())
    await bot.reply("hi", conversation_id="a")
    bot.clock.now += 60
    return bot


async def answer_during_delivery(bot, error=None):
    """The result of a message that reaches another worker while `deliver` runs."""
    other, results = bot.replace(store=bot.store), []

    async def deliver(id, result):
        results.append(await other.apply("yes", conversation_id=id))
        if error:
            raise error

    await bot.run_due(deliver)
    (result,) = results
    return result


async def test_a_message_during_the_delivery_crosses_its_question_and_gets_no_copy():
    result = await answer_during_delivery(bot := await overdue())
    assert (result.reply, result.crossed) == ("", True)
    assert (await bot.reply("no", conversation_id="a"))[0] == "Closed: no"


async def test_a_delivery_that_fails_after_a_message_is_tried_again():
    bot, inbox = await overdue(), Inbox()
    assert (await answer_during_delivery(bot, OSError())).crossed
    bot.clock.now += 1
    await bot.run_due(inbox)
    assert inbox.texts == [PUSHED]
    assert (await bot.reply("no", conversation_id="a"))[0] == "Closed: no"


async def test_a_question_whose_delivery_has_failed_is_unseen_until_one_succeeds():
    bot, inbox = await overdue(), Inbox()
    inbox.is_down = True
    await bot.run_due(inbox)
    bot.clock.now += 1
    result = await answer_during_delivery(bot)
    assert (result.reply, result.crossed) == ("", True)
    assert (await bot.reply("no", conversation_id="a"))[0] == "Closed: no"


async def test_a_question_whose_worker_stopped_in_the_delivery_is_unseen():
    bot = await overdue()
    with anyio.CancelScope() as scope:

        async def deliver(id, result):
            scope.cancel()
            await anyio.sleep_forever()

        await bot.run_due(deliver)
    result = await bot.apply("yes", conversation_id="a")
    assert (result.reply, result.crossed) == (PUSHED, True)


async def test_a_memory_that_was_loaded_during_the_delivery_keeps_the_text():
    bot, loaded = await overdue(), []

    async def deliver(id, result):
        loaded.append(await bot.load(id))

    await bot.run_due(deliver)
    assert (await bot.reply("yes", *loaded))[0] == PUSHED


async def test_deliver_may_save_the_memory_that_it_is_given():
    bot, inbox = await overdue(), Inbox()

    async def deliver(id, result):
        result.memory.user_globals["pushed"] = True
        await bot.save(id, result.memory)

    await bot.run_due(deliver)
    bot.clock.now += 500
    assert await bot.run_due(inbox) == 0
    assert (await bot.load("a")).user_globals == {"pushed": True}


async def test_deliver_may_delete_the_conversation():
    bot = await overdue()
    assert await bot.run_due(lambda id, result: bot.delete(id)) == 1
    assert (await bot.store.conversations(), await bot.store.claim_due(1e9, 2e9, 9)) == ([], [])


async def test_a_restart_leaves_no_trace_of_an_absent_id(tmp_path):
    async with open_store(str(tmp_path / "a.db")) as store:
        await Autogram(reminder, store=store).restart("ann")
        assert (await store.acquire("ann", "mine", None)).version.epoch == "mine"


async def crowd(count):
    """A bot with that many conversations that are due, and then one named "last"."""
    bot = Autogram(reminder, clock=Clock())
    for id in [*map(str, range(count)), "last"]:
        await bot.reply("hi", conversation_id=id)
        bot.clock.now += 1
    return bot


async def test_deliveries_that_hang_hold_up_no_other_timer():
    bot, delivered = await crowd(150), anyio.Event()

    async def deliver(id, result):
        if id != "last":
            await anyio.sleep_forever()
        delivered.set()

    async with running([bot], deliver):
        await delivered.wait()
    assert (await bot.load("last")).pending.text == "Tea?"


@on_asyncio
async def test_turns_that_hang_hold_up_no_other_timer(anyio_backend):
    bot, inbox = await crowd(100), Inbox()
    async with running([bot], inbox, deps=lambda id: 0 if id == "last" else 500):
        while not inbox:
            await anyio.sleep(0.05)
    assert [id for id, _ in inbox] == ["last"]


class Halt(BaseException):
    pass


@autograms_function()
async def halting():
    await wait_until(0)
    if get_turn().conversation_id == "bad":
        raise BaseExceptionGroup("jobs", [Halt(), asyncio.CancelledError()])
    return "Done."


async def test_a_group_of_base_exceptions_from_a_turn_does_not_end_the_timers():
    bot, inbox = Autogram(halting), Inbox()
    await bot.reply("hi", conversation_id="bad")
    async with running([bot], inbox):
        while not (failure := (await bot.load("bad")).last_failure):
            await anyio.sleep(0.05)
        await bot.reply("hi", conversation_id="good")
        while not inbox:
            await anyio.sleep(0.05)
    assert (failure.error, inbox.texts) == ("BaseExceptionGroup", ["Done."])


async def test_a_group_of_base_exceptions_from_deliver_is_a_failed_delivery():
    def deliver(id, result):
        raise BaseExceptionGroup("jobs", [Halt()])

    await (bot := await overdue()).run_due(deliver)
    assert (await bot.load("a")).last_failure.kind == "delivery"


async def test_an_interrupt_in_a_group_ends_the_timers():
    def deliver(id, result):
        raise BaseExceptionGroup("jobs", [KeyboardInterrupt()])

    with pytest.raises(BaseExceptionGroup) as caught:
        await (await overdue()).run_due(deliver)
    assert caught.group_contains(KeyboardInterrupt)
