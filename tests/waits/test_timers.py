import asyncio
import itertools
import math
import random
import time
from datetime import datetime, timedelta

import anyio
import pytest

from autograms_ctx import (
    Autogram,
    NotWaitingError,
    PauseError,
    StoreError,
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
from autograms_ctx.stores import InMemoryStore, Store
from autograms_ctx.testing import ScriptedModel
from tests.support.services import open_store
from tests.support.talk import contents, only_failure

pytestmark = pytest.mark.anyio


@autograms_function()
async def reminding():
    for question in "Name?", "Still there?":
        try:
            return f"Hello, {await reply(question, data=[question], timeout=60)}."
        except WaitTimeout:
            pass
    return "Goodbye."


async def started(clock, root=reminding, ids="a", **options):
    bot = Autogram(root, clock=clock, **options)
    for id in ids:
        await bot.reply("hi", conversation_id=id)
    return bot


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_each_deadline_fires_once_at_its_time(location, clock, inbox, anyio_backend):
    async with open_store(location) as store:
        await started(clock, store=store)
        bot, counts = Autogram(reminding, store=store, clock=clock), []
        for clock.now in 1059.5, 1060, 1060, 1119, 1120, 9999:
            counts.append(await bot.run_due(inbox))
    assert counts == [0, 1, 0, 0, 1, 0]
    assert [(r.reply, r.data, r.finished) for _, r in inbox] == [
        ("Still there?", ["Still there?"], False),
        ("Goodbye.", None, True),
    ]


async def test_a_timer_whose_wait_is_over_does_nothing(clock, inbox):
    bot = await started(clock)
    assert (await bot.reply("Guest", conversation_id="a"))[0] == "Hello, Guest."
    clock.now += 100
    assert await bot.run_due(inbox) == 0


@pytest.mark.parametrize("change", ["restart", "delete"])
async def test_a_dropped_program_has_no_deadline(change, clock, inbox):
    bot = await started(clock)
    await getattr(bot, change)("a")
    assert await bot.store.claim_due(1e9, 2e9, 10) == []


async def test_a_saved_memory_keeps_its_deadline(clock, inbox):
    bot = Autogram(reminding, clock=clock)
    await bot.save("b", (await bot.reply("hi"))[1])
    clock.now += 60
    await bot.run_due(inbox)
    assert [(id, result.reply) for id, result in inbox] == [("b", "Still there?")]


async def test_prune_spares_a_conversation_with_a_deadline(clock):
    bot = await started(clock, ids="ab")
    await bot.reply("Guest", conversation_id="b")
    assert await bot.store.prune(0) == 1
    assert await bot.store.conversations() == ["a"]


async def test_a_failed_delivery_is_tried_again_later_and_later(clock, caplog):
    bot, tries = await started(clock), []

    async def failing(id, result):
        tries.append((clock.now - 1060, result.message_id, result.reply, result.replayed))
        raise ConnectionError

    for clock.now in range(1060, 1080):
        await bot.run_due(failing)
    assert [at for at, *_ in tries] == [0, 1, 2, 4, 8, 16]
    assert len({(id, text) for _, id, text, _ in tries}) == 1
    assert [replayed for *_, replayed in tries] == [False] + [True] * 5
    assert "A delivery to conversation 'a' failed" in caplog.text


async def test_a_failing_delivery_does_not_hold_up_the_next_deadline(clock, inbox):
    bot, inbox.is_down = await started(clock), True
    for clock.now in range(1060, 1121):
        await bot.run_due(inbox)
    assert (await bot.load("a")).waiting is None
    inbox.is_down, clock.now = False, 2000
    await bot.run_due(inbox)
    assert inbox.texts == ["Still there?", "Goodbye."]


async def test_the_next_message_is_answered_with_what_was_not_delivered(clock, inbox):
    bot, inbox.is_down = await started(clock), True
    clock.now += 60
    await bot.run_due(inbox)
    async with bot.stream("Guest", conversation_id="a") as chunks:
        assert "".join([chunk async for chunk in chunks]) == "Still there?"
    assert contents(chunks.result.memory).count("Still there?") == 1
    assert (await bot.reply("Guest", conversation_id="a"))[0] == "Hello, Guest."
    inbox.is_down, clock.now = False, 9999
    assert await bot.run_due(inbox) == 0


async def test_a_worker_that_stops_before_the_delivery_loses_nothing(clock, inbox):
    bot = await started(clock, lambda: sleeper())
    clock.now += 60
    with anyio.CancelScope() as scope:

        async def dying(id, result):
            scope.cancel()
            await anyio.sleep_forever()

        await bot.run_due(dying, deps=lambda id: 1)
    clock.now += 60
    await bot.run_due(inbox, deps=lambda id: 2)
    assert inbox.texts == ["woke with 1"]


@autograms_function()
async def sleeper():
    await wait_until(60, meanwhile="Asleep.")
    return f"woke with {1 // get_turn().deps}"


async def test_a_failing_turn_is_tried_again_and_holds_up_no_other(clock, inbox, caplog):
    bot = await started(clock, sleeper, "ab")
    clock.now += 60
    assert await bot.run_due(inbox, deps={"a": 0, "b": 1}.get) == 1
    assert "The timer of conversation 'a' failed" in caplog.text
    assert await bot.run_due(inbox, deps=lambda id: 1) == 0
    clock.now += 1
    assert await bot.run_due(inbox, deps=lambda id: 1) == 1
    assert [id for id, _ in inbox] == ["b", "a"]


async def test_a_timer_that_failed_after_a_checkpoint_goes_on_from_there(clock, inbox):
    @autograms_function()
    async def root():
        await wait_until(1)
        await say("Released.")
        await checkpoint()
        await say_instruction("Explain.")

    bot = await started(clock, root, model=ScriptedModel([OSError(), "Sorry."]))
    for clock.now in 1001, 1002, 1100:
        await bot.run_due(inbox)
    assert inbox.texts == ["Released.\n\nSorry."]


async def test_a_message_meanwhile_changes_neither_the_deadline_nor_the_key(clock, inbox):
    keys = []

    @autograms_function(on_message=lambda text: False)
    async def root():
        await wait_until(60)
        get_turn().deps.append(get_turn().key)
        raise OSError

    bot = await started(clock, root)
    for clock.now in 1060, 1100:
        await bot.run_due(inbox, deps=lambda id: keys)
        with pytest.raises(OSError):  # The deadline comes first.
            await bot.reply("well?", conversation_id="a", deps=keys)
        assert (await bot.load("a")).waiting.deadline == 1060
    assert keys == [keys[0]] * 4


async def test_run_due_ends_though_each_turn_is_due_again_at_once(clock, inbox):
    @autograms_function()
    async def root():
        for _ in range(9):
            await wait_until(0)

    bot = await started(clock, root, map(str, range(150)))
    assert [await bot.run_due(inbox) for _ in range(2)] == [150, 150]


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_awaiting_a_cancelled_task_stops_no_other_timer(clock, inbox, anyio_backend):
    async def deliver(id, result):
        if id == "a":
            (task := asyncio.create_task(asyncio.sleep(60))).cancel()
            await task
        await anyio.wait_all_tasks_blocked()
        await inbox(id, result)

    bot = await started(clock, ids="ab")
    clock.now += 60
    await bot.run_due(deliver)
    assert [id for id, _ in inbox] == ["b"]


async def test_an_archived_result_is_not_delivered_again(clock):
    bot = await started(clock, sleeper)
    clock.now += 60
    for _ in range(2):
        await bot.run_due(lambda id, r: bot.save(f"old {id}", r.memory), deps=lambda id: 1)
    assert await bot.store.conversations() == ["a", "old a"]


async def test_deliver_may_use_the_conversation(clock):
    bot = await started(clock)
    clock.now += 60
    await bot.run_due(lambda id, r: bot.reply("Guest", conversation_id=id, expect_turn=r.turn))
    assert contents(await bot.load("a"))[-1] == "Hello, Guest."


async def test_run_timers_goes_on_past_a_delivery_that_hangs(clock):
    bot, delivered = await started(clock, ids="a"), anyio.Event()

    async def deliver(id, result):
        if id == "a":
            await bot.reply("hi", conversation_id="b")
            clock.now += 60
            await anyio.sleep_forever()
        delivered.set()

    clock.now += 60
    with anyio.fail_after(60):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(bot.run_timers, deliver)
            await delivered.wait()
            tasks.cancel_scope.cancel()
    assert (await bot.load("b")).pending.text == "Still there?"


async def stop(text):
    if text == "stop":
        raise InterruptedError
    return False


@autograms_function(on_message=stop)
async def contested():
    try:
        winner = await wait_for_event("verdict", timeout=60)
    except WaitTimeout:
        winner = "deadline"
    except InterruptedError:
        winner = "message"
    await anyio.lowlevel.checkpoint()
    await say(f"{winner} won")
    while True:
        await wait_for_event("never")


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_of_a_message_an_event_and_a_deadline_exactly_one_wins(
    location, clock, inbox, anyio_backend
):
    rng = random.Random(0)

    async def enter(racer, id, delay):
        bot = Autogram(contested, store=stores[racer], clock=clock)
        await anyio.sleep(delay)
        try:
            if racer == "message":
                await bot.reply("stop", conversation_id=id)
            elif racer == "event":
                await bot.send_event(id, "verdict", "event")
            else:
                clock.now += 60
                await bot.run_due(inbox)
        except (NotWaitingError, InterruptedError):
            pass

    async with open_store(location) as a, open_store(location) as b, open_store(location) as c:
        stores = {"message": a, "event": b, "deadline": c}
        for number, order in enumerate(list(itertools.permutations(stores)) * 4):
            bot = await started(clock, contested, [id := str(number)], store=a)
            async with anyio.create_task_group() as tasks:
                for racer in order:
                    if number < 6:
                        await enter(racer, id, 0)
                    else:
                        tasks.start_soon(enter, racer, id, rng.random() / 200)
            (won,) = [text for text in contents(await bot.load(id)) if text.endswith("won")]
            assert number >= 6 or won == f"{order[0]} won"


@pytest.mark.parametrize(
    ("wait", "error", "words"),
    [
        (lambda: reply("?", timeout=-1), ValueError, "0 seconds or more"),
        (lambda: reply("?", timeout=timedelta(days=-1)), ValueError, "0 seconds or more"),
        (lambda: reply("?", timeout=math.nan), ValueError, "finite"),
        (lambda: wait_for_event("e", timeout=math.inf), ValueError, "finite"),
        (lambda: wait_for_event("e", timeout="1h"), TypeError, "seconds or a timedelta"),
        (lambda: wait_for_event("e", meanwhile=None), TypeError, "meanwhile"),
        (lambda: wait_until(datetime(2030, 1, 1)), ValueError, "no time zone"),
        (lambda: wait_until(time.time() + 60), ValueError, "looks like a timestamp"),
        (lambda: wait_until(True), TypeError, "seconds or a timedelta"),
    ],
)
async def test_a_bad_time_is_refused_and_nothing_is_kept(wait, error, words):
    @autograms_function()
    async def root():
        await wait()

    bot = Autogram(root)
    with pytest.raises(error, match=words):
        await bot.reply("hi", conversation_id="a")
    assert only_failure(await bot.load("a")) == error.__name__


class WithoutIndex:
    """A store as it could be written against the first release."""

    def __init__(self):
        inner = InMemoryStore()
        vars(self).update({name: getattr(inner, name) for name in vars(Store) if name[0] != "_"})


async def test_a_store_without_an_index_refuses_a_deadline_at_the_pause():
    with pytest.raises(PauseError, match=r"test_timers.py:\d+ in reminding: .*DueIndex"):
        await Autogram(reminding, store=WithoutIndex()).reply("hi", conversation_id="a")


async def test_a_store_without_an_index_refuses_to_save_a_deadline():
    bot = Autogram(reminding, store=WithoutIndex())
    with pytest.raises(StoreError, match="no index"):
        await bot.save("a", (await bot.reply("hi"))[1])


async def test_a_store_without_an_index_still_takes_events():
    @autograms_function()
    async def root():
        return await wait_for_event("go")

    bot = Autogram(root, store=WithoutIndex())
    await bot.reply("hi", conversation_id="a")
    assert (await bot.send_event("a", "go", "Gone.")).reply == "Gone."


async def test_the_deps_of_timers_are_a_function(inbox):
    with pytest.raises(TypeError, match="lambda id"):
        await Autogram(reminding).run_due(inbox, deps=object())
