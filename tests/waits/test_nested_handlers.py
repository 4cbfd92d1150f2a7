"""What a handler sees, which handlers are active while one is paused, and what is said after."""

import pytest

from autograms_ctx import (
    Autogram,
    MemoryObject,
    WaitTimeout,
    autograms_function,
    get_memory,
    reply,
    reply_instruction,
    say,
    wait_for_event,
)
from autograms_ctx.testing import ScriptedModel
from tests.forms.talking import Talk
from tests.support.clock import Clock

pytestmark = pytest.mark.anyio


class Stop(Exception):
    pass


@autograms_function()
async def outer(text):
    memory = get_memory()
    if text == "stop":
        raise Stop
    if text == "where":
        await say(f"At {memory.pending}, {memory.waiting.kind} {memory.waiting.event}.")
    if text == "rate":
        await say(f"Rated {await reply('Stars?')}.")
    return text in ("where", "rate")


@autograms_function()
async def inner(text):
    if text == "note":
        try:
            await say(f"Noted {await reply('Which note?', data=1)}.")
        finally:
            await say("Pen down.")
    return text == "note"


@autograms_function(on_message=inner)
async def ordering():
    return f"Paid {await wait_for_event('paid', timeout=60, meanwhile='Waiting.')}."


@autograms_function(on_message=outer)
async def shop():
    try:
        return await ordering()
    except Stop:
        return "Stopped."
    except WaitTimeout:
        return "Too late."


@pytest.mark.parametrize(
    ("messages", "text"),
    [
        (["where"], "At None, event paid."),
        (["note", "where"], "At Pending(text='Which note?', data=1), reply paid.\n\nWhich note?"),
        (["note", "stop"], "Pen down.\n\nStopped."),
        (["note", "note"], "Noted note.\n\nPen down."),
        (["note", "rate", "5"], "Rated 5.\n\nWhich note?"),
        (["note", "rate", "5", "milk"], "Noted milk.\n\nPen down."),
        (["rate", "note"], "Rated note."),
    ],
)
async def test_handlers_further_out_stay_active(messages, text):
    assert await Talk(shop).say("hi", *messages) == text


async def test_an_event_unwinds_two_paused_handlers():
    talk = Talk(shop)
    await talk.say("hi", "note", "rate")
    assert (await talk.bot.send_event(talk.memory, "paid", 5)).reply == "Pen down.\n\nPaid 5."


async def test_a_deadline_unwinds_two_paused_handlers():
    talk = Talk(shop, clock=(clock := Clock()))
    await talk.say("hi", "note", "rate")
    clock.now += 60
    assert (await talk.bot.wake(talk.memory)).reply == "Pen down.\n\nToo late."


@autograms_function()
async def looks():
    return str((get_memory().pending, get_memory().waiting))


async def test_the_running_program_waits_for_nothing():
    assert (await Autogram(looks).apply("hi", MemoryObject())).reply == "(None, None)"


async def hours(text):
    return text == "hours?" and bool(await say("Nine to five."))


@autograms_function(on_message=hours)
async def chat():
    while True:
        await reply_instruction("Help.")


@pytest.mark.parametrize(
    ("answer", "repeated"),
    [
        ("Take the bus. It is quick.", ""),
        ("Why walk? Take the bus.", ""),
        (
            "Take the bus.\nIt costs 2.50. Shall I book it, e.g. for 9?",
            "Shall I book it, e.g. for 9?",
        ),
    ],
)
async def test_a_models_answer_is_not_said_again_but_for_its_closing_question(answer, repeated):
    talk = Talk(chat, model=ScriptedModel([answer, "Done."]))
    assert await talk.say("hi", "hours?") == f"Nine to five.\n\n{repeated}".strip()
    assert (talk.memory.pending.text, await talk.say("yes")) == (answer, "Done.")
