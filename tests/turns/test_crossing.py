"""An answer belongs to a question that its sender could see, and an event to its own wait."""

import anyio
import pytest

from autograms_ctx import (
    Attachment,
    Autogram,
    MemoryObject,
    NotWaitingError,
    StaleTurnError,
    ToolCall,
    WaitTimeout,
    autograms_function,
    extract_last_attachments,
    extract_last_user_reply,
    get_deps,
    multiple_choice,
    reply,
    reply_instruction,
    say,
    tool,
    wait_for_event,
    wait_until,
    yes_or_no,
)
from autograms_ctx.stores import InMemoryStore
from autograms_ctx.testing import FunctionModel, ScriptedModel
from tests.support.clock import Clock, Inbox
from tests.support.services import open_store
from tests.support.talk import contents

pytestmark = pytest.mark.anyio
on_asyncio = pytest.mark.parametrize("anyio_backend", ["asyncio"])


async def at_once(*sends):
    """The result or the error of each, in the order in which they ended."""
    outcomes = []

    async def run(send):
        try:
            outcomes.append(await send())
        except Exception as error:
            outcomes.append(error)

    async with anyio.create_task_group() as tasks:
        for send in sends:
            tasks.start_soon(run, send)
    return outcomes


def message(bot, text, **options):
    return lambda: bot.apply(text, conversation_id="a", **options)


@autograms_function()
async def by_the_answer(call):
    return await reply(f"Delete {call.arguments['name']}?") == "yes"


@autograms_function()
async def by_the_history(call):
    await reply(f"Delete {call.arguments['name']}?")
    return extract_last_user_reply() == "yes"


async def delete(name: str) -> str:
    get_deps(list).append(name)
    return "Deleted."


ASKING = {x.__name__: tool(delete, approve=x) for x in (by_the_answer, by_the_history)}


@autograms_function()
async def cleaner():
    await reply_instruction("Help.", tools=[ASKING[extract_last_user_reply()]])


@pytest.mark.parametrize("approve", ASKING)
async def test_two_quick_answers_approve_one_call(approve):
    calls, deleted = [ToolCall("delete", {"name": x}) for x in ("tmp", "thesis")], []
    bot = Autogram(cleaner, model=ScriptedModel([calls, "Done."]))
    await message(bot, approve, deps=deleted)()
    results = await at_once(*[message(bot, "yes", deps=deleted)] * 2)
    assert deleted == ["tmp"]
    assert [(x.reply, x.crossed) for x in results] == [
        ("Delete thesis?", False),
        ("Delete thesis?", True),
    ]


@autograms_function()
async def form():
    name = await reply("Name?", data="name")
    return f"{name} at {await reply('Time?')}"


@on_asyncio
async def test_a_burst_answers_no_question_and_is_no_part_of_the_answer(anyio_backend):
    bot, burst = Autogram(form), ["hi", "I need a table", "for tonight"]
    results = await at_once(*(message(bot, text) for text in burst))
    assert [(x.reply, x.data, x.turn) for x in results] == [("Name?", "name", 1)] * 3
    await message(bot, "Guest")()
    result = await message(bot, "eight")()
    assert result.reply == "Guest at eight"
    assert contents(result.memory)[:6:2] == burst


async def test_a_burst_at_a_memory_object_crosses_too():
    bot, memory = Autogram(form), MemoryObject()
    await at_once(*[lambda: bot.apply("hi", memory)] * 2)
    assert memory.pending.text == "Name?"


@on_asyncio
async def test_a_burst_across_workers_answers_one_question(location, anyio_backend):
    async with open_store(location) as one, open_store(location) as two:
        first, second = Autogram(form, store=one), Autogram(form, store=two)
        await message(first, "hi")()
        results = await at_once(message(first, "Guest"), message(second, "Guest"))
    assert [(x.reply, x.crossed) for x in results] == [("Time?", False), ("Time?", True)]


class OtherWorker:
    """The same data, with no queue in common."""

    def __init__(self, store):
        self.store = store

    def __getattr__(self, name):
        return getattr(self.store, name)


@pytest.mark.parametrize("is_other_worker", [False, True])
async def test_a_message_that_comes_during_the_commit_crosses(is_other_worker):
    committing, go_on = anyio.Event(), anyio.Event()

    class Slow(InMemoryStore):
        async def commit(self, *args, **kwargs):
            committing.set()
            await go_on.wait()
            await super().commit(*args, **kwargs)

    first = Autogram(form, store=Slow())
    second = first.replace(store=OtherWorker(first.store)) if is_other_worker else first

    async def late():
        await committing.wait()
        return await message(second, "I need a table")()

    async def let_go():
        await anyio.wait_all_tasks_blocked()
        go_on.set()

    results = await at_once(message(first, "hi"), late, let_go)
    assert [x.reply for x in results if x] == ["Name?", "Name?"]


async def test_a_crossed_result_is_replayed_as_crossed():
    bot = Autogram(form)
    results = await at_once(*(message(bot, "hi", message_id=id) for id in "12"))
    again = await message(bot, "hi", message_id=results[1].message_id)()
    assert (again.replayed, again.crossed) == (True, True)


@autograms_function()
async def fragile():
    for question in "Pay 5?", "Pay 5000?":
        if await reply(question) == "yes":
            get_deps(dict)[question] += 1
    return "Done."


async def test_the_retry_of_a_failed_message_answers_no_later_question():
    bot, paid = Autogram(fragile), {"Pay 5?": 0, "Pay 5000?": 0}
    await message(bot, "hi")()
    with pytest.raises(KeyError):
        await message(bot, "yes", message_id="m1", deps={})()
    await message(bot, "no", message_id="m2", deps=paid)()
    assert (await message(bot, "yes", message_id="m1", deps=paid)()).reply == "Pay 5000?"
    assert paid == {"Pay 5?": 0, "Pay 5000?": 0}


async def test_a_replayed_result_names_the_question_that_it_shows():
    bot, paid = Autogram(fragile), {"Pay 5?": 0, "Pay 5000?": 0}
    await message(bot, "hi", message_id="m1")()
    await message(bot, "no", message_id="m2")()
    again = await message(bot, "hi", message_id="m1")()
    assert again.reply == "Pay 5?"
    with pytest.raises(StaleTurnError):
        await message(bot, "yes", expect_turn=again.turn, deps=paid)()


async def hears(text):
    get_deps(list).append(text)


@autograms_function(on_message=hears)
async def heard_form():
    return await form()


@on_asyncio
async def test_handlers_see_a_crossing_message(anyio_backend):
    bot, heard = Autogram(heard_form), []
    await at_once(*(message(bot, text, deps=heard) for text in ("hi", "one", "two")))
    assert (heard, (await bot.load("a")).pending.text) == (["one", "two"], "Name?")


@autograms_function()
async def chat():
    while True:
        await reply_instruction("Chat.")


@on_asyncio
async def test_a_chat_loop_moves_on_and_the_model_is_told(anyio_backend):
    bot = Autogram(chat, model=ScriptedModel(["One.", "Two.", "Three."]))
    results = await at_once(message(bot, "hi"), message(bot, "there"))
    assert [(x.reply, x.crossed) for x in results] == [("One.", False), ("Two.", False)]
    await message(bot, "later")()
    sent = [x["content"] for x in bot.model.requests[-1].messages if x["role"] == "user"]
    assert ["before the message above" in text for text in sent] == [False, True, False]


@autograms_function()
async def renewal():
    try:
        return f"Renewed: {await reply('Renew?', timeout=60)}"
    except WaitTimeout:
        return f"Closed: {await reply('Close your account?')}"


async def renewing():
    bot = Autogram(renewal, clock=Clock())
    await message(bot, "hi")()
    bot.clock.now += 60
    return bot


async def test_the_user_sees_an_undelivered_question_before_answering_it():
    bot, inbox = await renewing(), Inbox()
    inbox.is_down = True
    await bot.run_due(inbox)
    assert (await message(bot, "yes")()).reply == "Close your account?"
    result = await message(bot, "no")()
    assert contents(result.memory)[2:] == ["Close your account?", "yes", "no", "Closed: no"]


async def test_a_delivered_question_is_answered_at_once():
    bot = await renewing()
    await bot.run_due(Inbox())
    assert (await message(bot, "no")()).reply == "Closed: no"


async def test_an_empty_message_delivers_the_question():
    bot = await renewing()
    assert (await message(bot, "")()).reply == "Close your account?"
    assert (await message(bot, "no")()).reply == "Closed: no"


async def test_a_late_answer_finds_that_the_deadline_has_fired():
    bot, inbox = await renewing(), Inbox()
    result = await message(bot, "yes")()
    assert (result.reply, result.crossed) == ("Close your account?", True)
    await bot.run_due(inbox)
    assert inbox == []


@autograms_function()
async def sleeper():
    await wait_until(60, meanwhile="Asleep.")
    await reply("Awake. Tea?")


async def test_a_message_ends_a_wait_whose_time_has_come():
    bot, memory = Autogram(sleeper, clock=Clock()), MemoryObject()
    await bot.reply("hi", memory)
    bot.clock.now += 60
    assert (await bot.reply("well?", memory))[0] == "Awake. Tea?"


@autograms_function()
async def careless():
    await reply("Name?", timeout=60)


async def test_a_time_out_that_nothing_catches_blocks_no_message():
    bot = Autogram(careless, clock=Clock())
    await message(bot, "hi")()
    bot.clock.now += 60
    result = await message(bot, "Guest")()
    assert (result.reply, result.memory.last_failure.error) == ("Name?", "WaitTimeout")


@autograms_function()
async def refunds():
    for amount in 5, 500:
        try:
            await wait_for_event("verdict", timeout=60)
            await say(f"Paid {amount}.")
        except WaitTimeout:
            await say(f"Dropped {amount}.")


async def test_a_late_event_is_refused_and_the_time_out_is_delivered():
    bot, inbox = Autogram(refunds, clock=Clock()), Inbox()
    await message(bot, "hi")()
    bot.clock.now += 60
    with pytest.raises(NotWaitingError):
        await bot.send_event("a", "verdict")
    await bot.run_due(inbox)
    assert inbox.texts == ["Dropped 5."]


async def test_a_double_click_ends_one_wait():
    bot = Autogram(refunds)
    await message(bot, "hi")()
    first, second = await at_once(*[lambda: bot.send_event("a", "verdict")] * 2)
    assert (first.reply, type(second)) == ("Paid 5.", NotWaitingError)


async def test_events_that_are_sent_to_be_kept_each_end_a_wait():
    bot = Autogram(refunds)
    await message(bot, "hi")()
    results = await at_once(*[lambda: bot.send_event("a", "verdict", keep=True)] * 2)
    assert [x.reply for x in results] == ["Paid 5.", "Paid 500."]


@on_asyncio
async def test_events_behind_the_turn_that_first_waits_end_that_wait_alone(anyio_backend):
    bot = Autogram(refunds)
    clicks = [lambda: bot.send_event("a", "verdict")] * 2
    _, first, second = await at_once(message(bot, "hi"), *clicks)
    assert (first.reply, type(second)) == ("Paid 5.", NotWaitingError)


@autograms_function()
async def jobs():
    for number in 1, 2:
        get_deps(dict)["start"](number)
        await anyio.wait_all_tasks_blocked()
        await say(f"Job {await wait_for_event('done')}.")


async def test_each_job_that_the_program_starts_ends_its_own_wait():
    bot, deps = Autogram(jobs), {}

    async def job(number):
        await bot.send_event("a", "done", number, deps=deps)

    async with anyio.create_task_group() as tasks:
        deps["start"] = lambda number: tasks.start_soon(job, number)
        await message(bot, "hi", deps=deps)()
    assert contents(await bot.load("a")) == ["hi", "Job 1.", "Job 2."]


@autograms_function()
async def curious(text):
    await reply("May I note that?")
    return False


@autograms_function(on_message=curious)
async def deciding():
    await reply("Share your data?")
    await get_deps(dict)["decide"]()
    return f"{extract_last_user_reply()} {[x.name for x in extract_last_attachments()]}"


@pytest.mark.parametrize(
    "decide", [lambda: yes_or_no("Agreed?"), lambda: multiple_choice("Agreed?", ["yes", "no"])]
)
async def test_the_program_judges_its_own_answer_and_not_the_handlers(decide):
    bot = Autogram(deciding, model=FunctionModel(lambda request: "no"))
    photo = Attachment("image/png", b"png", name="id.png")
    await message(bot, "hi")()
    await message(bot, "No, never!", attachments=[photo])()
    result = await message(bot, "Of course.", deps={"decide": decide})()
    sent = str(bot.model.requests[0].messages)
    assert "Share your data?" in sent and "No, never!" in sent and "Of course" not in sent
    assert contents(result.memory)[2:] == [
        "No, never!",
        "May I note that?",
        "Of course.",
        "No, never! ['id.png']",
    ]
