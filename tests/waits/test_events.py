import asyncio
import threading
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import anyio
import pytest

from autograms_ctx import (
    Autogram,
    LimitError,
    Limits,
    MemoryObject,
    NotWaitingError,
    ResumeError,
    TurnError,
    UnstorableError,
    Waiting,
    WaitTimeout,
    autograms_function,
    checkpoint,
    extract_last_user_reply,
    get_deps,
    get_turn,
    reply,
    say,
    say_instruction,
    wait_for_event,
    wait_until,
)
from autograms_ctx.testing import ScriptedModel
from tests.support.talk import contents

pytestmark = pytest.mark.anyio


@dataclass
class Verdict:
    amount: int


@autograms_function()
async def approval():
    await say("Asked.")
    verdict = await wait_for_event("verdict", meanwhile="Still waiting.", data={"spinner": True})
    return f"{verdict} {await reply('Anything else?')}"


async def waiting(root=approval, **options):
    bot = Autogram(root, **options)
    await bot.reply("hi", conversation_id="a")
    return bot


async def test_an_event_gives_its_data_to_the_wait():
    bot = await waiting()
    assert (await bot.load("a")).waiting == Waiting(kind="event", event="verdict")
    assert (await bot.send_event("a", "verdict", Verdict(5))).reply == "Anything else?"
    assert (await bot.reply("no", conversation_id="a"))[0] == "Verdict(amount=5) no"


async def test_a_message_is_recorded_and_answers_no_later_question():
    bot = await waiting()
    result = await bot.apply("well?", conversation_id="a")
    assert (result.reply, result.data) == ("Still waiting.", {"spinner": True})
    assert (result.memory.turn, result.memory.pending) == (1, None)
    await bot.send_event("a", "verdict", True)
    assert (await bot.reply("", conversation_id="a"))[0] == "Anything else?"
    text, memory = await bot.reply("no", conversation_id="a")
    assert text == "True no"
    assert contents(memory)[:4] == ["hi", "Asked.", "well?", "Still waiting."]


async def test_an_empty_message_repeats_meanwhile_and_records_nothing():
    result = await (await waiting()).apply("", conversation_id="a")
    assert (result.reply, result.replayed) == ("Still waiting.", True)
    assert contents(result.memory) == ["hi", "Asked."]


async def test_neither_history_nor_the_model_sees_an_event():
    @autograms_function()
    async def root():
        await wait_for_event("paid")
        await say_instruction("Thank them.")
        return extract_last_user_reply()

    bot = await waiting(root, model=ScriptedModel(["Thanks."]))
    result = await bot.send_event("a", "paid", "secret")
    assert contents(result.memory) == ["hi", "Thanks.", "hi"]
    assert bot.model.requests[0].messages == [
        {"role": "user", "content": "hi\n\nINSTRUCTION: Thank them."}
    ]


async def test_an_event_is_answered_once_for_its_id():
    bot = await waiting()
    first = await bot.send_event("a", "verdict", 1, message_id="e")
    again = await bot.send_event("a", "verdict", 1, message_id="e")
    assert (again.reply, again.replayed, again.message_id) == (first.reply, True, "e")
    assert (await bot.reply("no", conversation_id="a"))[0] == "1 no"


@pytest.mark.parametrize(
    ("name", "data", "error", "words"),
    [
        ("other", None, NotWaitingError, "it waits for 'verdict'"),
        ("verdict", threading.Lock(), UnstorableError, "cannot be stored"),
        ("verdict", "x" * 2_000_000, LimitError, "event_bytes"),
        ("", None, ValueError, "name of an event"),
        (5, None, TypeError, "name of an event"),
    ],
    ids=["not awaited", "unstorable", "too big", "no name", "not a name"],
)
async def test_a_bad_event_changes_nothing(name, data, error, words):
    bot = await waiting()
    before = await bot.store.read("a", None)
    with pytest.raises(error, match=words):
        await bot.send_event("a", name, data)
    assert await bot.store.read("a", None) == before


@pytest.mark.parametrize("keep", [False, True])
async def test_an_unknown_conversation_is_not_created(keep):
    bot = Autogram(approval)
    with pytest.raises(NotWaitingError, match="There is no conversation 'a'"):
        await bot.send_event("a", "verdict", keep=keep)
    assert await bot.store.conversations() == []


@autograms_function()
async def two_payments():
    await reply("Pay now.")
    return f"{await wait_for_event('paid')} {await wait_for_event('paid')}"


async def test_kept_events_are_taken_oldest_first_and_once_for_an_id():
    bot = await waiting(two_payments)
    for name, number in ("paid", 1), ("paid", 1), ("other", 0), ("paid", 2):
        kept = await bot.send_event("a", name, number, keep=True, message_id=str(number))
    assert (kept.reply, kept.replayed, kept.memory.turn) == ("", False, 1)
    memory = MemoryObject.from_json(kept.memory.to_json())
    assert (await bot.reply("done", memory))[0] == "1 2"


@pytest.mark.parametrize("limit", [{"kept_events": 1}, {"event_bytes": 250}], ids=str)
async def test_only_so_much_is_kept(limit):
    bot = await waiting(two_payments, limits=Limits(**limit))
    await bot.send_event("a", "paid", "x" * 100, keep=True)
    with pytest.raises(LimitError, match=next(iter(limit))):
        await bot.send_event("a", "paid", "y" * 100, keep=True)
    assert (await bot.reply("done", conversation_id="a"))[1].waiting.event == "paid"


@pytest.mark.parametrize("is_early", [False, True])
async def test_each_event_gives_the_program_a_new_key(is_early):
    @autograms_function()
    async def root():
        await reply("Pay now.")
        for _ in range(2):
            await wait_for_event("paid")
            await say(get_turn().key.rpartition("-")[2])

    bot = await waiting(root)
    for step in ("paid", "paid", "done") if is_early else ("done", "paid", "paid"):
        if step == "done":
            await bot.reply(step, conversation_id="a")
        else:
            await bot.send_event("a", step, keep=True)
    assert contents(await bot.load("a"))[-2:] == ["2", "3"]


async def test_an_event_may_have_the_id_of_a_message():
    bot = Autogram(approval)
    await bot.reply("hi", conversation_id="a", message_id="1")
    assert (await bot.send_event("a", "verdict", message_id="1")).reply == "Anything else?"


async def test_a_restart_drops_kept_events():
    bot = await waiting(two_payments)
    for number in 1, 2:
        await bot.send_event("a", "paid", number, keep=True)
    await bot.restart("a")
    await bot.reply("hi", conversation_id="a")
    assert (await bot.reply("done", conversation_id="a"))[1].waiting.event == "paid"


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_an_event_from_a_job_that_the_turn_started_queues_behind_it(anyio_backend):
    jobs = []

    @autograms_function()
    async def root():
        jobs.append(asyncio.create_task(get_deps(Autogram).send_event("a", "done", 7)))
        await asyncio.sleep(0)
        return f"got {await wait_for_event('done')}"

    bot = Autogram(root)
    await bot.reply("hi", conversation_id="a", deps=bot)
    assert (await jobs[0]).reply == "got 7"


async def test_a_turn_cannot_await_its_own_event():
    bot = Autogram(lambda: bot.send_event("a", "done"))
    with pytest.raises(TurnError, match="its own conversation"):
        await bot.reply("hi", conversation_id="a")


async def test_an_event_that_is_sent_during_the_first_turn_is_not_early():
    running = anyio.Event()

    @autograms_function()
    async def root():
        running.set()
        await anyio.wait_all_tasks_blocked()
        return await wait_for_event("done")

    bot = Autogram(root)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(lambda: bot.reply("hi", conversation_id="a"))
        await running.wait()
        assert (await bot.send_event("a", "done", "yes")).reply == "yes"


async def test_an_event_that_failed_after_a_checkpoint_goes_on_by_its_id():
    paid = []

    @autograms_function()
    async def root():
        amount = await wait_for_event("verdict")
        await say("Paid.")
        get_turn().deps.append(amount)
        await checkpoint()
        await say_instruction("Go on.")

    bot = await waiting(root, model=ScriptedModel([OSError(), "Bye."]))
    with pytest.raises(OSError):
        await bot.send_event("a", "verdict", 5, message_id="e", deps=paid)
    with pytest.raises(NotWaitingError, match="after a checkpoint"):
        await bot.send_event("a", "verdict", 5, deps=paid)
    result = await bot.send_event("a", "verdict", 5, message_id="e", deps=paid)
    assert (result.messages, paid) == (["Paid.", "Bye."], [5])


async def test_an_event_never_restarts_a_program_that_no_longer_fits():
    bot = await waiting()
    changed = Autogram(two_payments, store=bot.store, on_code_change="restart")
    with pytest.raises(ResumeError):
        await changed.send_event("a", "verdict")
    assert (await bot.send_event("a", "verdict")).reply == "Anything else?"


async def test_the_owner_of_a_memory_sends_its_events_and_fires_its_deadline(clock):
    @autograms_function()
    async def root():
        await say(await wait_for_event("go"))
        try:
            await wait_for_event("go", timeout=timedelta(minutes=1))
        except WaitTimeout as error:
            await wait_until(datetime.fromtimestamp(5000, UTC))
            return str(error)

    bot = Autogram(root, clock=clock)
    _, memory = await bot.reply("hi")
    assert (await bot.send_event(memory, "go", "Gone.")).reply == "Gone."
    memory = MemoryObject.from_json(memory.to_json())
    assert memory.waiting == Waiting(kind="event", event="go", deadline=1060)
    assert await bot.wake(memory) is None
    clock.now = 1060
    assert (await bot.wake(memory)).memory.waiting == Waiting(kind="time", deadline=5000)
    clock.now = 5000
    assert (await bot.wake(memory)).reply == "The event 'go' did not come in time."
    assert (await bot.reply("hi", memory))[0] == ""
