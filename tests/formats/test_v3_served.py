"""What a bot with `send` has stored in format version 3 loads, and is served to its right end."""

import shutil

import pytest
import pytest_asyncio

from autograms_ctx import MemoryObject, say
from autograms_ctx.stores import SQLiteStore
from tests.formats.v3.served import NOTE, OTHER_PHOTO, PHOTO, SERVED, Cafe

pytestmark = pytest.mark.asyncio
on_both = pytest.mark.parametrize("place", ["json", "sqlite"])
on_sqlite = pytest.mark.parametrize("place", ["sqlite"])


@pytest_asyncio.fixture
async def opened(place, tmp_path):
    """`await opened(name)` gives a worker for a copy of that sample, as of its making."""
    async with SQLiteStore(shutil.copy(SERVED / "chats.sqlite", tmp_path)) as store:

        async def open_sample(name):
            chat = Cafe(name, store if place == "sqlite" else None)
            if place == "json":
                memory = MemoryObject.from_json((SERVED / f"{name}.json").read_bytes())
                await chat.bot.save(name, memory)
            return chat

        yield open_sample


async def messages_of(chat):
    return (await chat.bot.load(chat.id)).messages()


async def served(chat, now):
    chat.bot.clock.now = now
    await chat.bot.serve_pending()
    return [message.text for message in chat.sent]


@on_both
async def test_a_burst_has_its_messages_and_their_files(opened):
    messages = await messages_of(await opened("burst"))
    assert [(x.id, x.text, x.author, x.time, x.attachments) for x in messages] == [
        ("m1", "Hello.", "Ann", 1000, (PHOTO,)),
        ("m2", "Look.", "Ann", 1000, (NOTE,)),
        ("~b1", "Welcome.", None, 1000, (PHOTO, NOTE)),
        ("~b2", "Tea or coffee?", None, 1000, ()),
    ]


@on_both
async def test_a_stored_choice_answers_its_question(opened):
    chat = await opened("authors")
    messages = await messages_of(chat)
    assert [x.author for x in messages if x.role == "user"] == ["Ann", "Bob"]
    await chat.tell("m3", choice=messages[2].choices[0])
    assert await served(chat, 1000) == ["Tea, then."]


@on_both
async def test_a_choice_that_was_answered_is_replayed_and_its_wait_is_found(opened):
    chat = await opened("chosen")
    await chat.tell("m2", choice=(await messages_of(chat))[2].choices[1])
    assert (chat.sent, await served(chat, 1000)) == ([], [])
    assert "chosen" in await chat.bot.find(event="paid:*")


@on_both
async def test_the_rest_of_an_outbox_is_sent_at_its_retry(opened):
    chat = await opened("outbox_retry")
    assert (await served(chat, 1029), await served(chat, 1030)) == ([], ["Tea or coffee?"])


@on_both
async def test_a_question_that_was_given_up_is_asked_again(opened):
    chat = await opened("lost_question")
    await chat.tell("m2", "Anyone?")
    assert await served(chat, 1000) == ["Tea or coffee?"]


@pytest.mark.parametrize("place", ["json"])
async def test_a_retry_whose_inbox_was_left_behind_holds_nothing_up(opened):
    chat = await opened("inbox_retry")
    await chat.tell("m4", "Milk")
    assert await served(chat, 1000) == ["Milk, then."]


@on_sqlite
async def test_an_inbox_is_served_at_its_retry(opened):
    chat = await opened("inbox_retry")
    assert (await served(chat, 1000.5), await served(chat, 1001)) == ([], ["Water, then."])
    assert chat.sent[0].attachments == (OTHER_PHOTO,)
    assert (await messages_of(chat))[-1].author == "Bob"


@on_sqlite
async def test_a_choice_that_waits_is_answered(opened):
    assert await served(await opened("waiting_choice"), 1000) == ["Tea, then."]


@pytest.mark.parametrize("place", ["json"])
async def test_a_pushed_conversation_is_sent_what_a_bot_without_send_says(opened):
    chat = await opened("pushed")
    webhook = chat.bot.replace(send=None, store=chat.bot.store)
    await webhook.apply(func=lambda: say("Ready."), conversation_id="pushed")
    assert await served(chat, 1000) == ["Ready."]
