"""Attachments are stored apart from the log, and a turn reads only those that it may use."""

import pytest

from autograms_ctx import (
    Attachment,
    MemoryObject,
    StoreError,
    ToolCall,
    autograms_function,
    extract_last_attachments,
    get_memory,
    reply,
    reply_instruction,
    say,
    wait_for_event,
)
from autograms_ctx.testing import FunctionModel

from .helpers import A, Chat, counted, photo, plain_store

pytestmark = pytest.mark.anyio


async def scan() -> Attachment:
    return photo(f"scan {get_memory().turn}")


@autograms_function("local")
async def hidden():
    for _ in range(3):
        await reply("Hidden?")


@autograms_function()
async def album():
    while True:
        if await reply_instruction("Look.", tools=[scan]) == "hide":
            await hidden()


def answer(request):
    asks = request.items[-1].text.startswith("scan") and not request.tool_results
    return ToolCall("scan") if asks else "Seen."


def chat_of(store=None, root=album, **options):
    return Chat(root, store, model=FunctionModel(answer), attachments_shown=2, send=None, **options)


async def with_photos(count, store=None, **options):
    chat = chat_of(store, **options)
    for number in range(count):
        await chat.bot.reply(str(number), attachments=[photo(number, 1000)], **A)
    return chat


def files_in(memory):
    return [file for message in memory.messages() for file in message.attachments]


def shown(request):
    holders = [x for item in request.items for x in getattr(item, "results", [item])]
    return [file for holder in holders for file in holder.attachments]


PHOTOS = [photo(number, 1000) for number in range(6)]


async def test_the_records_have_no_bytes_and_load_reads_them_all(store):
    chat = await with_photos(6, store)
    assert "AAAAAAAA" not in repr(await store.read("a", None))
    assert files_in(await chat.memory()) == PHOTOS


async def test_load_without_attachments_reads_none(store):
    chat = await with_photos(3, store)
    reads = counted(store, "read_file")
    for bot in chat.bot, chat.cold():
        files = files_in(await bot.load("a", attachments=False))
        assert [(x.data, x.size) for x in files] == [(None, 1007)] * 3
    assert not reads


@pytest.mark.parametrize("form", ["json", "messages"])
async def test_an_export_that_would_lack_files_is_refused(form):
    memory = await (await with_photos(1)).bot.load("a", attachments=False)
    with pytest.raises(StoreError, match=r"bot\.load"):
        memory.to_json() if form == "json" else memory.to_messages(full=True)


@pytest.mark.parametrize("count", [3, 30])
async def test_a_cold_turn_reads_only_what_it_shows(count):
    chat = await with_photos(count)
    reads = counted(chat.bot.store, "read_file")
    await chat.cold().reply("more", **A)
    assert reads["read_file"] == len(shown(chat.bot.model.requests[-1])) == 2


async def test_a_warm_turn_and_submit_read_none():
    chat = await with_photos(5)
    reads = counted(chat.bot.store, "read_file")
    await chat.bot.reply("more", **A)
    await chat.cold().submit("a", "more", message_id="m")
    assert not reads


SCRIPT = ["a", "scan", "b", "hide", "c", "d", "e", "g", "scan", "f"]


async def requests_of(chat, send):
    """The texts and the files of each request."""
    for place, text in enumerate(SCRIPT):
        files = [] if text in ("scan", "hide") else [photo(place), photo(f"{place}b")][: place % 3]
        await send(text, attachments=files)
    return [([item.text for item in x.items], shown(x)) for x in chat.bot.model.requests]


@pytest.mark.parametrize("way", ["warm", "cold", "served"])
async def test_a_model_is_sent_the_same_as_with_no_store(store, way):
    own, chat, memory = chat_of(), chat_of(store), MemoryObject()
    send = {
        "warm": lambda text, **options: chat.bot.reply(text, **A, **options),
        "cold": lambda text, **options: chat.cold().reply(text, **A, **options),
        "served": chat.tell,
    }[way]
    expected = await requests_of(own, lambda text, **x: own.bot.reply(text, memory, **x))
    assert await requests_of(chat, send) == expected


async def test_files_behind_those_of_a_hidden_scope_are_still_shown():
    chat = await with_photos(2)
    await chat.bot.reply("hide", **A)
    for text in "abc":
        await chat.cold().reply(text, attachments=[photo(text)], **A)
    assert shown(chat.bot.model.requests[-1]) == PHOTOS[:2]


async def test_a_tools_file_is_stored_apart(store):
    chat = chat_of(store)
    await chat.bot.reply("scan", **A)
    await chat.cold().reply("more", **A)
    assert (shown(chat.bot.model.requests[-1]), len(await store.file_keys("a"))) == (
        [photo("scan 0")],
        1,
    )


async def test_the_last_messages_files_are_at_hand_even_if_none_is_shown():
    @autograms_function()
    async def root():
        await wait_for_event("go")
        return extract_last_attachments()

    chat = Chat(root, attachments_shown=0)
    await chat.tell("hi", attachments=PHOTOS)
    assert list((await chat.cold().send_event("a", "go")).func_return) == PHOTOS


async def test_a_text_file_and_a_link_stay_in_the_log():
    chat = chat_of()
    files = [Attachment("text/csv", b"a,b"), Attachment("image/png", url="http://127.0.0.1:9/a")]
    await chat.tell("hi", attachments=files)
    assert files_in(await chat.cold().load("a", attachments=False)) == files
    assert await chat.bot.store.file_keys("a") == []


async def test_the_same_bytes_keep_each_of_their_names(store):
    chat, files = chat_of(store), [Attachment("image/png", b"\xff", name=x) for x in "ab"]
    files += [Attachment("application/zip", b"\xff"), Attachment("image/png", b"")]
    await chat.bot.reply("hi", attachments=files, **A)
    await chat.tell("more", attachments=files)
    assert files_in(await chat.memory()) == files * 2


@pytest.mark.parametrize("source", ["whole", "unread", "result", "fork"])
@pytest.mark.parametrize("target", ["same", "other", "plain"])
async def test_a_saved_copy_has_its_own_files(store, source, target):
    chat = await with_photos(6, store)
    _, result = await chat.cold().reply("more", **A)
    memory = await chat.cold().load("a", attachments=source == "whole")
    memory = {"result": result, "fork": result.fork()}.get(source, memory)
    other = chat_of({"same": store, "other": None, "plain": plain_store()}[target])
    await other.bot.save("b", memory)
    await chat.bot.delete("a")
    assert files_in(await other.cold().load("b")) == PHOTOS


@pytest.mark.parametrize("target", ["other", "plain"])
async def test_a_copy_whose_files_have_gone_is_not_saved(target):
    chat = await with_photos(2)
    memory = await chat.bot.load("a", attachments=False)
    await chat.bot.delete("a")
    other = chat_of(plain_store() if target == "plain" else None)
    with pytest.raises(StoreError, match="attachment"):
        await other.bot.save("b", memory)
    assert await other.bot.load("b") is None


async def test_a_turn_on_an_unread_copy_reads_what_it_shows():
    chat = await with_photos(4)
    await chat.bot.reply("more", await chat.cold().load("a", attachments=False))
    assert shown(chat.bot.model.requests[-1]) == PHOTOS[2:4]


async def test_a_rollback_removes_later_files_but_not_those_that_wait(store):
    chat = await with_photos(1, store)
    earlier = await chat.memory()
    await chat.bot.reply("later", attachments=[PHOTOS[1]], **A)
    await chat.submit("waits", attachments=[PHOTOS[2]])
    await chat.bot.save("a", earlier, overwrite=True)
    await chat.serve()
    assert files_in(await chat.memory()) == [PHOTOS[0], PHOTOS[2]]
    assert len(await store.file_keys("a")) == 2


async def lose_files(store):
    await store.acquire("a", "h", None)
    await store.write_files("a", "h", dict.fromkeys(await store.file_keys("a")))
    await store.release("a", "h")


async def test_a_lost_file_is_a_note_to_the_model():
    await lose_files((chat := await with_photos(1)).bot.store)
    await chat.cold().reply("more", **A)
    request = chat.bot.model.requests[-1]
    assert (shown(request), "not shown: image/png" in request.items[0].text) == ([], True)


async def test_a_lost_file_can_be_dropped_as_its_error_says():
    await lose_files((chat := await with_photos(1)).bot.store)
    with pytest.raises(StoreError, match="redact"):
        (await chat.memory()).to_json()
    await chat.cold().redact("a", str, attachments=lambda file: file.data is None)
    assert files_in(MemoryObject.from_json((await chat.memory()).to_json())) == []


async def test_a_redaction_that_would_keep_a_lost_file_says_to_drop_it():
    await lose_files((chat := await with_photos(1)).bot.store)
    with pytest.raises(StoreError, match="lost the file: drop it"):
        await chat.cold().redact("a", lambda text: text.replace("Seen", "x"))
    assert await chat.history() == ["0", "Seen."]


async def test_a_message_whose_file_is_lost_is_given_up():
    chat = Chat(lambda: say("Here.", attachments=[photo(1)]))
    await chat.bot.reply("hi", **A)
    await lose_files(chat.bot.store)
    await chat.serve()
    assert (chat.sent.tried, (await chat.memory()).last_failure.error) == ([], "DeliveryError")
