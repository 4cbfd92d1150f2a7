"""`submit` stores a message or refuses it clearly, and those that wait together are one turn."""

import anyio
import pytest

from autograms_ctx import (
    LimitError,
    ReusedIdError,
    StaleTurnError,
    extract_last_attachments,
    extract_last_user_reply,
    say,
)

from .helpers import A, Chat, photo, quiz, running, texts, until

pytestmark = pytest.mark.anyio

BAD = {
    "an empty id": ({"message_id": ""}, ValueError, "message_id"),
    "no id": ({"message_id": None}, TypeError, "message_id"),
    "a number for an id": ({"message_id": 7}, TypeError, "message_id"),
    "a long id": ({"message_id": "x" * 257}, ValueError, "message_id"),
    "an id of the library's": ({"message_id": "~b1"}, ValueError, "message_id"),
    "a reused id": ({"message_id": "m1"}, ReusedIdError, "other content"),
    "no conversation": ({"conversation_id": ""}, ValueError, "conversation_id"),
    "bytes for a text": ({"text": b"hi"}, TypeError, "message"),
    "a long text": ({"text": "x" * 51}, LimitError, "message_chars"),
    "an empty author": ({"author": ""}, ValueError, "author"),
    "a number for an author": ({"author": 7}, TypeError, "author"),
    "bytes for a file": ({"attachments": [b"x"]}, TypeError, "Attachment"),
    "many files": ({"attachments": [photo(1)] * 3}, LimitError, "attachments=2"),
    "a large file": ({"attachments": [photo(1, 200)]}, LimitError, "attachment_bytes=200"),
    "large files": ({"attachments": [photo(1, 150)] * 2}, LimitError, "stored_attachment_bytes"),
    "a forged choice": ({"text": "", "choice": "x-0"}, StaleTurnError, "current question"),
}
SMALL = {"message_chars": 50, "attachments": 2, "attachment_bytes": 200}


@pytest.mark.parametrize("case", BAD)
async def test_bad_input_is_refused_and_nothing_is_lost(case):
    chat, (options, error, text) = Chat(**SMALL, stored_attachment_bytes=250), BAD[case]
    await chat.submit("one")
    with pytest.raises(error, match=text):
        await chat.bot.submit(**A | {"text": "bad", "message_id": "bad"} | options)
    assert await chat.bot.store.file_keys("a") == []
    assert await chat.tell("two", message_id="bad") == ["<one\n\ntwo>"]


async def test_a_refused_message_begins_no_conversation(store):
    chat = Chat(store=store)
    with pytest.raises(StaleTurnError):
        await chat.submit(choice="x-0")
    assert (await chat.bot.serve_pending(), await store.conversations()) == (0, [])


async def test_a_full_inbox_refuses_only_what_is_new(store):
    chat = Chat(store=store, inbox=2)
    await chat.submit("one", "two")
    with pytest.raises(LimitError, match="inbox=2"):
        await chat.submit("three", message_id="m3", attachments=[photo(1)])
    await chat.submit("two", message_id="m2")
    assert (await chat.serve(), await store.file_keys("a")) == (["<one\n\ntwo>"], [])
    assert await chat.tell("three", message_id="m3") == ["<three>"]


@pytest.mark.parametrize("when", ["waiting", "running", "answered", "answered directly"])
async def test_a_repeated_id_is_ignored(store, when):
    chat, options = Chat(store=store), {"message_id": "m", "attachments": [photo(1)]}
    if when == "answered directly":
        await chat.bot.reply("hi", **A, **options)
    else:
        await chat.submit("hi", **options)
    if when == "answered":
        await chat.serve()
    chat.world.gate = anyio.Event()
    async with anyio.create_task_group() as tasks:
        if when == "running":
            tasks.start_soon(chat.serve)
            await until(lambda: chat.world.calls)
        await chat.submit("hi", **options)
        chat.world.gate.set()
    await chat.serve()
    assert (texts(chat.sent), chat.world.calls, await chat.waiting()) == (["<hi>"], ["hi"], 0)
    assert len(await store.file_keys("a")) == 1


async def test_a_waiting_message_that_is_answered_directly_is_not_answered_again():
    chat = Chat()
    await chat.submit("one", "two")
    await chat.bot.reply("one", message_id="m1", **A)
    assert await chat.serve() == ["<one>", "<two>"]


async def test_the_same_webhook_at_many_workers_is_one_message(store):
    chat = Chat(store=store)
    async with anyio.create_task_group() as tasks:
        for _ in range(8):
            tasks.start_soon(lambda: chat.cold().submit("a", "hi", message_id="m"))
    assert await chat.serve() == ["<hi>"]


async def test_it_does_not_wait_for_a_running_turn(store):
    chat = Chat(store=store)
    chat.world.gate = anyio.Event()
    async with running(lambda: chat.bot.reply("one", **A)):
        await until(lambda: chat.world.calls)
        await chat.submit("two")
        assert await chat.waiting() == 1


@pytest.mark.parametrize("text", ["\0", "\ud83d", "😀\u2028", "'\"\\"], ids=ascii)
async def test_odd_characters_are_stored_as_a_direct_turn_stores_them(store, text):
    chat = Chat(store=store)
    await chat.bot.submit(text, text, message_id=text, author=text)
    _, direct = await chat.bot.reply(text, message_id=text, author=text)
    await chat.serve()
    assert (chat.sent.ids, (await chat.cold().load(text)).messages()) == ([text], direct.messages())


async def test_an_empty_message_lets_the_bot_speak_first():
    chat = Chat(quiz)
    assert (await chat.tell(""), await chat.history()) == (["First?"], ["First?"])


async def test_an_empty_message_gets_the_question_again():
    chat = Chat(quiz)
    await chat.tell("hi")
    assert (await chat.tell(None), await chat.tell("x")) == (["First?"], ["After x?"])


async def test_a_burst_is_one_turn_and_separate_messages(store):
    chat = Chat(store=store)
    for text in "one", "two", "three":
        await chat.submit(text, author="Ann")
        chat.clock.now += 1
    assert await chat.serve() == ["<one\n\ntwo\n\nthree>"]
    memory = await chat.memory()
    assert [(x.id, x.text, x.time, x.author) for x in memory.messages()[:3]] == [
        ("m1", "one", 1000, "Ann"),
        ("m2", "two", 1001, "Ann"),
        ("m3", "three", 1002, "Ann"),
    ]
    assert memory.messages(after="m2") == memory.messages()[2:]


async def test_each_id_of_a_burst_replays_its_answer():
    chat = Chat()
    await chat.tell("one", "two")
    for id, text in ("m1", "one"), ("m2", "two"):
        result = await chat.bot.apply(text, message_id=id, **A)
        assert (result.replayed, result.said) == (True, chat.sent)


async def test_an_album_is_one_turn_with_all_its_files(store):
    async def root():
        await say(extract_last_user_reply(), attachments=extract_last_attachments())

    chat, album = Chat(root, store), [photo(1), photo(2), photo(1)]
    for text, file in zip(["", "Look.", ""], album, strict=True):
        await chat.submit(text, attachments=[file])
    assert (await chat.serve(), chat.sent[0].attachments) == (["Look."], tuple(album))
    assert [x.attachments for x in (await chat.memory()).messages()[:3]] == [(x,) for x in album]


async def test_authors_are_not_merged_and_keep_their_order(store):
    chat = Chat(store=store)
    for text, author in enumerate(["Ann", "Ann", "Bob", None, "Ann"]):
        await chat.submit(str(text), author=author)
    assert await chat.serve() == ["<0\n\n1>", "<2>", "<3>", "<4>"]


async def test_a_burst_stays_within_message_chars():
    chat = Chat(lambda: str(len(extract_last_user_reply())), message_chars=10)
    assert await chat.tell("aaaa", "bbbb", "c", "d" * 10) == ["10", "1", "10"]


async def test_an_album_stays_within_the_limit_on_attachments():
    chat = Chat(lambda: str(len(extract_last_attachments())), attachments=2)
    assert await chat.tell(*"abcde", attachments=[photo(1)]) == ["2", "2", "1"]


async def test_a_long_inbox_is_answered_whole_and_in_order():
    chat, numbers = Chat(inbox=250), [str(n) for n in range(250)]
    await chat.tell(*numbers)
    assert ("\n\n".join(chat.world.calls).split(), await chat.waiting()) == (numbers, 0)
