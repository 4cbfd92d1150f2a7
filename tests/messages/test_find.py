"""`find` gives the conversations that wait for an event now."""

import contextlib

import pytest

from autograms_ctx import (
    MemoryObject,
    WaitTimeout,
    autograms_function,
    extract_last_user_reply,
    reply,
    wait_for_event,
)

from .helpers import Chat, Outage, counted, work

pytestmark = pytest.mark.anyio


@autograms_function()
async def side(text):
    if text == "ask":
        await reply("What?")
    elif text == "escalate":
        await wait_for_event("manager")
    return True


@autograms_function(on_message=side)
async def claim():
    name = extract_last_user_reply()
    with contextlib.suppress(WaitTimeout):
        await wait_for_event(name, timeout=60, data={"for": name})
    await work()


async def waiting(store=None, name="verdict:1", **options):
    chat = Chat(claim, store, **options)
    await chat.tell(name)
    return chat


async def found(chat, event="verdict:*"):
    return await chat.cold().find(event=event)


async def test_a_name_is_exact_and_a_star_is_any_rest(store):
    chat = Chat(claim, store)
    names = {"d": "verdict:1", "c": "verdict:12", "b": "Verdict:1", "a": "v%_\\?[x]\0\ud83d"}
    for id, name in names.items():
        await chat.bot.reply(name, conversation_id=id)
    patterns = "verdict:1", "verdict:*", "verdict:", "*", "v%*", "v_*", names["a"]
    assert ["".join(await found(chat, x)) for x in patterns] == [
        "d",
        "cd",
        "",
        "abcd",
        "a",
        "",
        "a",
    ]


async def test_what_was_found_says_what_it_waits_for(store):
    chat = await waiting(store)
    wait = (await chat.cold().load(*await found(chat))).waiting
    assert (wait.event, wait.data) == ("verdict:1", {"for": "verdict:1"})


ENDINGS = {
    "event": lambda chat: chat.bot.send_event("a", "verdict:1"),
    "timeout": lambda chat: chat.serve(after=60),
    "restart": lambda chat: chat.bot.restart("a"),
    "save": lambda chat: chat.bot.save("a", MemoryObject(), overwrite=True),
    "delete": lambda chat: chat.bot.delete("a"),
}


@pytest.mark.parametrize("ending", ENDINGS)
async def test_a_wait_that_has_ended_is_gone_from_the_index(store, ending):
    await ENDINGS[ending](chat := await waiting(store))
    assert (await found(chat), await store.find_events("", prefix=True)) == ([], {})


async def test_a_wait_under_a_handlers_question_is_found(store):
    chat = await waiting(store)
    assert (await chat.tell("ask"), await found(chat)) == (["What?"], ["a"])


async def test_a_handlers_own_wait_is_found_until_it_is_overtaken(store):
    chat = await waiting(store)
    await chat.tell("escalate")
    assert (await found(chat), await found(chat, "manager")) == (["a"], ["a"])
    await chat.bot.send_event("a", "verdict:1")
    assert await found(chat, "*") == []


async def test_a_wait_whose_event_has_failed_is_still_found():
    chat = await waiting()
    chat.world.is_down = True
    with pytest.raises(Outage):
        await chat.bot.send_event("a", "verdict:1")
    assert await found(chat) == ["a"]


async def test_a_saved_memory_is_found(store):
    chat = Chat(claim, store)
    await chat.bot.save("b", (await chat.bot.reply("verdict:1"))[1])
    assert await found(chat) == ["b"]


async def test_a_redacted_conversation_is_still_found(store):
    chat = await waiting(store)
    await chat.bot.redact("a", lambda text: text.replace("for", "x"))
    assert await found(chat) == ["a"]


async def test_a_kept_event_is_no_wait():
    chat = await waiting()
    await chat.bot.send_event("a", "later", keep=True)
    assert await found(chat, "later") == []


async def test_it_reads_no_other_conversation():
    chat = await waiting()
    for number in range(20):
        await chat.bot.reply("other", conversation_id=str(number))
    calls = counted(chat.bot.store, "read", "conversations")
    assert (await found(chat), calls) == (["a"], {"read": 1})


@pytest.mark.parametrize("event", ["", "a*b", "**", "x" * 300, None, 7], ids=lambda x: repr(x)[:9])
async def test_a_bad_pattern_is_refused(event):
    with pytest.raises((TypeError, ValueError), match=r"event|\*"):
        await found(Chat(), event)
