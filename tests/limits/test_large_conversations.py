"""A conversation has two limits on its size, and a large one costs the others nothing."""

import pytest

from autograms_ctx import (
    Attachment,
    Autogram,
    LimitError,
    Limits,
    MemoryObject,
    StoreError,
    ToolCall,
    autograms_function,
    reply,
    reply_instruction,
    tool,
)
from autograms_ctx.stores import InMemoryStore
from autograms_ctx.testing import FunctionModel, ScriptedModel
from tests.support.services import open_store
from tests.support.talk import contents

pytestmark = pytest.mark.anyio
on_asyncio = pytest.mark.parametrize("anyio_backend", ["asyncio"])
MOST = 100_000


def photo(size):
    return Attachment("image/png", bytes(size))


@autograms_function()
async def album():
    while True:
        await reply("Next?")


@autograms_function()
async def chat():
    while True:
        await reply_instruction("Chat.")


def bounded(root, **options):
    limits = Limits(conversation_bytes=MOST, stored_attachment_bytes=MOST)
    return Autogram(root, limits=limits, **options)


def document(size):
    return Attachment("text/plain", b"x" * size)


# A photo is stored apart, and a text file stays in the log.
FILES = {"stored_attachment_bytes": photo, "conversation_bytes": document}
on_each_limit = pytest.mark.parametrize("limit", FILES)


async def stored_bytes(store):
    record = await store.read("a", None)
    return len("".join([record.state, *record.turns]).encode())


@on_each_limit
async def test_a_message_that_does_not_fit_is_refused_before_a_model_is_paid(limit):
    bot = bounded(chat, model=ScriptedModel(["One.", "Two."]))
    await bot.reply("first", conversation_id="a", attachments=[FILES[limit](60_000)])
    with pytest.raises(LimitError) as caught:
        await bot.reply("second", conversation_id="a", attachments=[FILES[limit](60_000)])
    assert (caught.value.limit, len(bot.model.requests)) == (limit, 1)
    _, memory = await bot.reply("third", conversation_id="a")
    assert contents(memory)[1:] == ["One.", "third", "Two."]


@pytest.mark.parametrize("answer", ["x" * MOST, "€" * (MOST // 2), '"' * (MOST // 2)], ids=len)
async def test_an_answer_that_does_not_fit_is_not_stored(answer):
    bot = bounded(chat, model=ScriptedModel([answer, "Short."]))
    with pytest.raises(LimitError, match="conversation_bytes"):
        await bot.reply("first", conversation_id="a")
    text, memory = await bot.reply("second", conversation_id="a")
    assert (text, memory.last_failure.error) == ("Short.", "LimitError")
    assert await stored_bytes(bot.store) < MOST


async def scan(limit: str) -> Attachment:
    return FILES[limit](MOST + 1)


@on_each_limit
@pytest.mark.parametrize(
    ("checkpoint", "result"), [(None, "Attachment, not shown"), (True, "may have had some")]
)
async def test_a_call_whose_file_does_not_fit_is_kept_without_it(checkpoint, result, limit):
    @autograms_function()
    async def root():
        while True:
            await reply_instruction("Help.", tools=[tool(scan, checkpoint=checkpoint)])

    def answer(request):
        results = [one for item in request.items for one in getattr(item, "results", ())]
        return results[0].text or "Scanned." if results else ToolCall("scan", {"limit": limit})

    bot = bounded(root, model=FunctionModel(answer))
    with pytest.raises(LimitError, match=limit):
        await bot.reply("Scan it.", conversation_id="a")
    assert result in (await bot.reply("Well?", conversation_id="a"))[0]
    assert await bot.store.file_keys("a") == []
    assert await stored_bytes(bot.store) < MOST


@on_each_limit
async def test_a_memory_that_does_not_fit_is_not_saved(limit):
    bot, memory = bounded(album), MemoryObject()
    await bot.reply("hi", memory, attachments=[FILES[limit](MOST + 1)])
    with pytest.raises(LimitError, match=limit):
        await bot.save("a", memory)
    assert await bot.load("a") is None


async def above(limit):
    earlier, files = Autogram(album), [FILES[limit](MOST + 1)]
    await earlier.reply("4111", conversation_id="a", message_id="m", attachments=files)
    return bounded(album, store=earlier.store)


@on_each_limit
async def test_one_that_was_stored_above_the_limit_can_be_redacted_and_saved(limit):
    bot = await above(limit)
    await bot.redact("a", lambda text: text.replace("4111", "[a card number]"))
    await bot.save("a", await bot.load("a"))
    assert contents(await bot.load("a"))[0].startswith("[a card number]")


@on_each_limit
async def test_one_that_was_stored_above_the_limit_goes_on_once_it_has_room(limit):
    bot = await above(limit)
    with pytest.raises(LimitError, match=limit):
        await bot.reply("more", conversation_id="a", attachments=[FILES[limit](10)])
    await bot.redact("a", str, attachments=lambda attachment: True)
    text, _ = await bot.reply("more", conversation_id="a", attachments=[FILES[limit](10)])
    assert text == "Next?"


async def test_one_that_has_too_many_files_still_takes_text():
    bot = await above("stored_attachment_bytes")
    assert (await bot.reply("more", conversation_id="a"))[0] == "Next?"


async def test_files_that_are_stored_apart_leave_room_for_the_history():
    bot = Autogram(album, limits=Limits(conversation_bytes=MOST))
    await bot.reply("hi", conversation_id="a", attachments=[photo(10 * MOST)])
    assert await stored_bytes(bot.store) < MOST


def metered(store):
    """A list that gets the number of turn records of each read."""
    counts = []

    def meter(method):
        async def call(*arguments):
            record = await method(*arguments)
            counts.append(len(record.turns) if record else 0)
            return record

        return call

    store.acquire, store.read = meter(store.acquire), meter(store.read)
    return counts


@on_asyncio
async def test_delete_reads_no_history(location, anyio_backend):
    async with open_store(location) as store:
        await Autogram(album, store=store).reply("hi", conversation_id="a")
        counts = metered(store)
        await Autogram(album, store=store).delete("a")
        assert (sum(counts), await store.conversations()) == (0, [])


async def test_check_stored_reports_what_it_cannot_read_and_goes_on():
    class Failing(InMemoryStore):
        async def read(self, id, known):
            if id in "ac":
                raise StoreError("out of memory")
            return await super().read(id, known)

    bot = Autogram(album, store=Failing())
    for id in "abc":
        await bot.reply("hi", conversation_id=id)
    found = [(error.conversation_id, error.cause) for error in await bot.check_stored()]
    assert found == [(id, "it could not be read: out of memory") for id in "ac"]


@on_asyncio
async def test_a_large_conversation_and_small_ones_all_stay_in_the_cache(anyio_backend):
    bot = Autogram(album)
    for id in "ab":
        await bot.reply("hi", conversation_id=id)
    for _ in range(3):
        await bot.reply("", conversation_id="large", attachments=[photo(2_000_000)] * 10)
    counts = metered(bot.store)
    for id in "a", "large", "b", "large":
        await bot.reply("more", conversation_id=id)
    assert counts == [0, 0, 0, 0]
