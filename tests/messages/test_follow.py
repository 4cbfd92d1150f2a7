"""`follow` gives each message once, as any worker commits it."""

from functools import partial

import anyio
import pytest

from autograms_ctx import (
    MemoryObject,
    StaleTurnError,
    autograms_function,
    checkpoint,
    extract_last_attachments,
    get_turn,
    say,
)
from tests.support.services import open_store

from .helpers import PATIENCE, A, Chat, Outage, counted, photo, running, texts, until, work

pytestmark = pytest.mark.anyio


async def take(follower, count):
    with anyio.fail_after(PATIENCE):
        return [await anext(follower) for _ in range(count)]


async def collect(follower, into):
    async for message in follower:
        into.append(message)


async def test_it_gives_the_past_and_then_each_new_message(store):
    chat, got = Chat(store=store), []
    await chat.tell("one", attachments=[photo(1)])
    async with running(partial(collect, chat.bot.follow("a"), got)):
        await until(lambda: len(got) == 2)
        await chat.tell("two", "three", attachments=[photo(2)])
        await chat.bot.apply(func=lambda: say("Aside."), **A)
        await until(lambda: len(got) >= 6)
    assert got == (await chat.memory()).messages()


async def test_it_hears_of_another_workers_commits(location):
    async with open_store(location) as store, open_store(location) as other:
        got, polls = [], counted(store, "versions")
        async with running(partial(collect, Chat(store=store).bot.follow("a"), got)):
            await until(lambda: polls)
            await Chat(store=other).tell("hi")
            await until(lambda: len(got) == 2)
    assert texts(got) == ["hi", "<hi>"]


async def test_it_can_begin_inside_a_burst():
    chat = Chat()
    await chat.tell("one", "two")
    assert texts(await take(chat.bot.follow("a", after="m1"), 2)) == ["two", "<one\n\ntwo>"]


async def test_after_an_unknown_id_is_an_error():
    chat = Chat()
    await chat.tell("one")
    with pytest.raises(ValueError, match="no message with the id"):
        await take(chat.bot.follow("a", after="gone"), 1)


async def test_it_gives_a_checkpoints_messages_and_nothing_that_was_rolled_back():
    @autograms_function()
    async def root():
        await say("Kept.")
        await checkpoint()
        await say(f"Down: {get_turn().deps.is_down}")
        await work()

    chat = Chat(root)
    follower, chat.world.is_down = chat.bot.follow("a"), True
    with pytest.raises(Outage):
        await chat.bot.reply("hi", message_id="m", **A)
    assert texts(await take(follower, 2)) == ["hi", "Kept."]
    chat.world.is_down = False
    await chat.bot.reply("hi", message_id="m", **A)
    assert texts(await take(follower, 1)) == ["Down: False"]


async def test_a_cancelled_wait_loses_nothing():
    chat = Chat()
    follower = chat.bot.follow("a")
    with anyio.move_on_after(0.01):
        await anext(follower)
    await chat.tell("hi")
    assert texts(await take(follower, 2)) == ["hi", "<hi>"]


async def test_many_followers_share_one_poll():
    chat, asked = Chat(), []
    store, versions = chat.bot.store, chat.bot.store.versions
    reads = counted(store, "read")

    async def poll(ids):
        asked.append(len(ids))
        return await versions(ids)

    store.versions = poll
    async with running(*(partial(collect, chat.bot.follow(str(n)), []) for n in range(300))):
        await until(lambda: asked.count(300) >= 1)
    assert (len(asked) < 10, reads["read"]) == (True, 300)


async def test_many_followers_of_one_conversation_share_one_read():
    chat, got = Chat(), []
    await chat.tell("one")
    async with running(*(partial(collect, chat.bot.follow("a"), got) for _ in range(100))):
        await until(lambda: len(got) == 200)
        reads = counted(chat.bot.store, "read")
        await chat.cold().reply("two", **A)
        await until(lambda: len(got) == 400)
    assert reads["read"] == 1


async def test_another_follower_takes_over_the_poll():
    chat, got = Chat(), []
    polls = counted(chat.bot.store, "versions")
    async with running() as outer:
        async with running(partial(collect, chat.bot.follow("b"), [])):
            await until(lambda: polls)
            outer.start_soon(collect, chat.bot.follow("a"), got)
            await anyio.wait_all_tasks_blocked()
        await chat.tell("hi")
        await until(lambda: len(got) == 2)


async def followed(chat, *messages, **options):
    """A follower that has given all that there is."""
    for text in messages:
        await chat.tell(text, **options)
    await take(follower := chat.bot.follow("a"), len(await chat.history()))
    return follower


async def test_it_ends_at_delete(store):
    follower = await followed(chat := Chat(store=store), "hi")
    await chat.cold().delete("a")
    with anyio.fail_after(PATIENCE):
        assert [message async for message in follower] == []


async def test_it_goes_on_through_redact(store):
    follower = await followed(chat := Chat(store=store), "secret")
    await chat.cold().redact("a", lambda text: text.replace("secret", "x"))
    await chat.tell("more")
    assert texts(await take(follower, 2)) == ["more", "<more>"]


async def test_it_goes_on_although_redact_has_emptied_its_last_message():
    chat = Chat(lambda: say("", attachments=extract_last_attachments()))
    follower = await followed(chat, "hi", attachments=[photo(1)])
    await chat.bot.redact("a", str, attachments=lambda file: True)
    await chat.tell("more")
    assert texts(await take(follower, 1)) == ["more"]


async def test_it_goes_on_through_a_save_that_only_adds():
    follower = await followed(chat := Chat(), "one")
    await chat.bot.reply("two", memory := await chat.memory())
    await chat.bot.save("a", memory)
    assert texts(await take(follower, 2)) == ["two", "<two>"]


@pytest.mark.parametrize("count", [0, 1, 2])
async def test_a_save_that_replaces_what_it_gave_is_an_error(count):
    follower = await followed(chat := Chat(), "one")
    other, chat.clock.now = MemoryObject(), 2000
    for _ in range(count):
        await chat.bot.reply("other", other, message_id=str(other.turn))
    await chat.bot.save("a", other, overwrite=True)
    with pytest.raises(StaleTurnError, match="Follow it again"):
        await take(follower, 1)


async def test_it_may_follow_a_message_that_is_still_in_the_inbox(store):
    chat, got = Chat(store=store), []
    await chat.submit("earlier", author="Ann")
    await chat.submit("hi", message_id="mine", author="Bob")

    async def follow():
        got.append(await anext(chat.bot.follow("a", after="mine")))

    calls = counted(store, "versions")
    async with running(follow):
        await until(lambda: calls["versions"])
        await chat.serve()
        await until(lambda: got)
    assert texts(got) == ["<hi>"]


async def test_it_waits_for_a_conversation_that_was_pruned():
    await (chat := Chat(send=None)).bot.reply("hi", **A)
    await chat.bot.store.prune(0)
    calls, got = counted(chat.bot.store, "read", "versions"), []

    async def follow():
        got.append(await anext(chat.bot.follow("a")))

    async with running(follow):
        await until(lambda: calls["versions"])
        assert calls["read"] == 1
        await chat.bot.reply("again", **A)
        await until(lambda: got)
    assert texts(got) == ["again"]


async def test_it_may_follow_an_empty_message():
    chat = Chat(lambda: "Welcome.")
    await chat.tell("earlier")
    await chat.tell("", message_id="empty")
    first = await anext(chat.bot.follow("a", after="empty"))
    assert first == chat.sent[1]
