"""`redact`, `delete` and `prune` leave nothing in the inbox, the outbox or the files."""

import hashlib
import subprocess
from pathlib import Path

import anyio
import pytest

from autograms_ctx import (
    Attachment,
    NotWaitingError,
    autograms_function,
    extract_last_attachments,
    extract_last_user_reply,
    reply,
    say,
)

from .helpers import A, Chat, photo, quiz, texts, until

pytestmark = pytest.mark.anyio
CARD = "4111-1111"
SCAN = Attachment("image/png", photo(CARD).data, name=f"{CARD}.png")
NOTE = Attachment("text/plain", CARD.encode())
TRACES = CARD, CARD.encode().hex(), hashlib.sha256(SCAN.data).hexdigest()


def mask(text):
    return text.replace(CARD, "[card]")


async def raw(store, address):
    """All that the store holds. Another process reads SQLite's files, so that its locks stay."""
    if address is None:
        files = [(key, await store.read_file("a", key)) for key in await store.file_keys("a")]
        return repr([await store.read("a", None), await store.inbox("a", 100), files])
    if address.startswith("redis"):
        import redis

        with redis.Redis.from_url(address) as client:
            read = {
                b"hash": client.hgetall,
                b"string": client.get,
                b"set": client.smembers,
                b"list": lambda key: client.lrange(key, 0, -1),
                b"zset": lambda key: client.zrange(key, 0, -1),
            }
            return repr([(key, read[client.type(key)](key)) for key in client.scan_iter()])
    is_postgres = address.startswith("postgres")
    command = ["pg_dump", address] if is_postgres else ["cat", *Path(address).parent.iterdir()]
    return subprocess.run(command, capture_output=True, check=True).stdout.decode("latin-1")


async def traces(store, address):
    text = await raw(store, address)
    return [trace for trace in TRACES if trace in text]


@autograms_function()
async def mirror():
    while True:
        text = extract_last_user_reply()
        await say(text, attachments=extract_last_attachments())
        await reply("Which?", choices=[f"Use {text[-9:]}", "None"])


async def with_the_card_everywhere(store):
    """It is in a burst, an author, files, choices, the outbox and the inbox."""
    chat, options = Chat(mirror, store), {"author": f"Ann {CARD}", "attachments": [SCAN, NOTE]}
    await chat.tell(CARD, CARD, **options)
    await chat.submit(choice=chat.sent[-1].choices[0])
    await chat.submit(CARD, **options)
    await chat.bot.apply(func=lambda: say(CARD, attachments=[SCAN]), **A)
    chat.sent.clear()
    return chat


async def test_redact_leaves_nothing_and_both_boxes_go_on(store, address):
    chat = await with_the_card_everywhere(store)
    assert await traces(store, address)
    await chat.cold().redact("a", mask, attachments=lambda file: True)
    assert (await traces(store, address), await store.file_keys("a")) == ([], [])
    await chat.bot.serve_pending()
    assert texts(chat.sent) == ["[card]", "Use [card]", "Which?", "[card]", "Which?"]
    assert CARD not in repr(chat.sent) + (await chat.bot.load("a")).to_json()


async def test_redact_keeps_the_files_that_it_is_not_asked_to_drop(store):
    chat = Chat(mirror, store)
    await chat.tell("one", attachments=[SCAN, photo(1)])
    await chat.submit("two", attachments=[SCAN, photo(2)])
    await chat.cold().redact("a", mask, attachments=lambda file: CARD.encode() in file.data)
    await chat.serve()
    files = [file for x in (await chat.memory()).messages() for file in x.attachments]
    assert files == [photo(1), photo(1), photo(2), photo(2)]


async def test_a_message_that_waits_for_a_new_conversation_is_redacted(store, address):
    chat = Chat(store=store)
    await chat.submit(CARD, attachments=[SCAN])
    assert await chat.bot.redact("a", mask, attachments=lambda file: True)
    assert (await traces(store, address), await chat.serve()) == ([], ["<[card]>"])


@pytest.mark.parametrize("when", ["waiting", "answered"])
async def test_a_repeated_webhook_does_not_bring_it_back(when):
    chat = Chat()
    await chat.submit(CARD, message_id="m", attachments=[SCAN])
    if when == "answered":
        await chat.serve()
    await chat.bot.redact("a", mask, attachments=lambda file: True)
    await chat.tell(CARD, message_id="m", attachments=[SCAN])
    assert await traces(chat.bot.store, None) == []


async def test_a_redaction_that_fails_changes_neither_box():
    chat = await with_the_card_everywhere(None)
    before = await raw(chat.bot.store, None)
    with pytest.raises(ZeroDivisionError):
        await chat.bot.redact("a", mask, attachments=lambda file: 1 / 0)
    assert await raw(chat.bot.store, None) == before


async def test_send_is_not_given_a_message_that_redact_has_emptied():
    chat = Chat(lambda: say("", attachments=[SCAN]))
    await chat.bot.reply("hi", **A)
    await chat.bot.redact("a", mask, attachments=lambda file: True)
    assert await chat.serve() == []


async def test_delete_leaves_nothing(store, address):
    chat = await with_the_card_everywhere(store)
    await chat.cold().delete("a")
    assert (await traces(store, address), await chat.bot.serve_pending()) == ([], 0)
    assert await chat.tell("new", message_id="m1") == ["new", "Which?"]


async def test_delete_removes_a_conversation_that_is_only_an_inbox(store, address):
    chat = Chat(store=store)
    await chat.submit(CARD, attachments=[SCAN])
    await chat.bot.delete("a")
    assert (await traces(store, address), await chat.serve()) == ([], [])


async def test_delete_during_a_served_turn_leaves_nothing(store, address):
    chat = Chat(store=store)
    chat.world.gate = anyio.Event()
    await chat.submit(CARD, attachments=[SCAN], author="Ann")
    await chat.submit(CARD, author="Bob")
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(chat.bot.serve_pending)
        await until(lambda: chat.world.calls)
        tasks.start_soon(chat.bot.delete, "a")
        chat.world.gate.set()
    assert (await traces(store, address), await store.conversations()) == ([], [])


async def test_prune_spares_what_waits_in_either_box(store):
    chat = Chat(store=store)
    await chat.submit("one")
    await chat.bot.reply("two", conversation_id="b")
    assert (await store.prune(0), sorted(await chat.serve())) == (0, ["<one>", "<two>"])


async def test_prune_removes_the_files(store):
    await Chat(store=store).tell(CARD, attachments=[SCAN])
    assert (await store.prune(0), await store.file_keys("a")) == (1, [])


async def test_restart_keeps_both_boxes(store):
    chat = Chat(quiz, store)
    await chat.bot.reply("hi", **A)
    await chat.submit("waits")
    await chat.bot.restart("a")
    assert (await chat.serve(), chat.world.calls) == (["First?", "First?"], [])


@pytest.mark.parametrize("call", ["restart", "wake", "event", "aside"])
async def test_a_call_on_a_conversation_that_is_only_an_inbox_loses_nothing(store, call):
    chat = Chat(store=store)
    await chat.submit("hi", attachments=[photo(1)])
    if call == "event":
        with pytest.raises(NotWaitingError):
            await chat.bot.send_event("a", "paid")
    elif call == "aside":
        await chat.bot.apply(func=lambda: None, **A)
    else:
        await getattr(chat.bot, call)("a")
    assert await chat.serve() == ["<hi>"]
    assert (await chat.memory()).messages()[0].attachments == (photo(1),)


async def test_check_stored_changes_and_sends_nothing(store):
    chat = await with_the_card_everywhere(store)
    await chat.bot.submit("new", "hi", message_id="m")
    before = await store.read("a", None), await store.inbox("a", 10)
    assert (await chat.cold().check_stored(), chat.sent) == ([], [])
    assert (await store.read("a", None), await store.inbox("a", 10)) == before
