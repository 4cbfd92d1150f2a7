"""A store with only the methods of release 0.2 does all that it did, and refuses the rest."""

import pytest

from autograms_ctx import (
    Autogram,
    MemoryObject,
    autograms_function,
    extract_last_attachments,
    reply,
    say,
    wait_for_event,
    wait_until,
)
from autograms_ctx.stores import InMemoryStore
from tests.support.clock import Inbox

from .helpers import A, Chat, photo, plain_store

pytestmark = pytest.mark.anyio


@autograms_function()
async def desk():
    await say("Look.", attachments=extract_last_attachments())
    await say(await reply("Tea?", choices=["Yes", "No"]))
    await wait_for_event("boiled")
    await wait_until(10)
    return "Ready."


def chat_of():
    return Chat(desk, plain_store(), send=None)


async def test_choices_events_and_timers_work():
    chat, inbox = chat_of(), Inbox()
    first = await chat.bot.apply("hi", author="Ann", **A)
    await chat.cold().reply(choice=first.said[-1].choices[0], **A)
    await chat.cold().send_event("a", "boiled")
    chat.clock.now += 10
    await chat.cold().run_due(inbox)
    assert (inbox.texts, await chat.history()) == (
        ["Ready."],
        ["hi", "Look.", "Tea?", "Yes", "Yes", "Ready."],
    )


async def test_files_stay_in_its_records():
    chat = chat_of()
    first = await chat.bot.apply("hi", message_id="m", attachments=[photo(1)], **A)
    again = await chat.cold().apply("hi", message_id="m", attachments=[photo(1)], **A)
    memory = MemoryObject.from_json(again.memory.to_json())
    assert again.said == first.said == memory.messages()[1:]
    assert first.said[0].attachments == (photo(1),)


async def test_a_conversation_can_be_managed():
    chat = chat_of()
    await chat.bot.reply("secret", attachments=[photo(1)], **A)
    await chat.bot.redact("a", lambda x: x.replace("secret", "x"), attachments=lambda file: True)
    await chat.bot.save("b", await chat.memory())
    await chat.bot.restart("b")
    await chat.bot.delete("a")
    assert (await chat.bot.check_stored(), await chat.bot.store.conversations()) == ([], ["b"])
    first = (await chat.cold().load("b")).messages()[0]
    assert (first.text, first.attachments) == ("x", ())


NEEDS_MORE = {
    "submit": lambda bot: bot.submit("a", "hi", message_id="m"),
    "serve": lambda bot: bot.serve(),
    "serve_pending": lambda bot: bot.serve_pending(),
    "follow": lambda bot: bot.follow("a"),
    "find": lambda bot: bot.find(event="paid"),
    "send": lambda bot: Autogram(desk, store=bot.store, send=print),
    "replace send": lambda bot: bot.replace(send=print),
    "replace store": lambda bot: Chat().bot.replace(store=bot.store),
}


@pytest.mark.parametrize("call", NEEDS_MORE)
async def test_the_rest_says_what_the_store_lacks(call):
    with pytest.raises(TypeError, match=r"(?s)(?=.*PlainStore).*MessageStore"):
        await NEEDS_MORE[call](chat_of().bot)


class Scrambling(InMemoryStore):
    """A subclass from before `MessageStore`, which changes its records on their way in and out."""

    async def commit(self, id, holder, read, state, turn, **options):
        await super().commit(id, holder, read, state[::-1], turn[::-1], **options)

    async def acquire(self, id, holder, known):
        return self.plain(await super().acquire(id, holder, known))

    async def read(self, id, known):
        return self.plain(await super().read(id, known))

    def plain(self, x):
        return x and x._replace(state=x.state[::-1], turns=[turn[::-1] for turn in x.turns])


async def test_a_subclass_that_changes_its_records_is_never_bypassed():
    chat = Chat(store=(store := Scrambling()), send=None)
    await chat.bot.reply("hi", attachments=[photo(1)], **A)
    assert await store.file_keys("a") == []
    assert (await chat.memory()).messages()[0].attachments == (photo(1),)
    with pytest.raises(TypeError, match="MessageStore"):
        await chat.submit("hi")
