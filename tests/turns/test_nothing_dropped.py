"""A reused id, a stale `save` and a `restart` lose nothing without an error."""

import pytest

import autograms_ctx
from autograms_ctx import (
    Attachment,
    Autogram,
    MemoryObject,
    StaleTurnError,
    autograms_function,
    checkpoint,
    extract_last_user_reply,
    get_deps,
    reply,
    say,
    wait_for_event,
)
from tests.support.talk import contents

pytestmark = pytest.mark.anyio


def echo():
    return f"Noted {extract_last_user_reply()}."


def photo(data):
    return [Attachment("image/png", data)]


@pytest.mark.parametrize(("text", "files"), [("eggs", photo(b"1")), ("milk", photo(b"2"))])
async def test_an_id_with_other_content_is_an_error(text, files):
    bot = Autogram(echo)
    await bot.reply("milk", conversation_id="a", message_id="1", attachments=photo(b"1"))
    with pytest.raises(autograms_ctx.ReusedIdError):
        await bot.reply(text, conversation_id="a", message_id="1", attachments=files)
    assert contents(await bot.load("a")) == ["milk", "Noted milk."]


@autograms_function()
async def paying():
    await say("Paid.")
    await checkpoint()
    get_deps(str)
    await reply("More?")


async def failed_after_a_checkpoint():
    bot = Autogram(paying)
    with pytest.raises(autograms_ctx.TurnError):
        await bot.reply("milk", conversation_id="a", message_id="1")
    return bot


async def test_an_id_that_a_checkpoint_holds_takes_no_other_content():
    bot = await failed_after_a_checkpoint()
    with pytest.raises(autograms_ctx.ReusedIdError):
        await bot.reply("eggs", conversation_id="a", message_id="1", deps="")


@autograms_function()
async def listening():
    while True:
        await say(str(await wait_for_event("x", meanwhile="Heard.")))


async def test_an_events_id_takes_equal_data_alone():
    bot = Autogram(listening)
    await bot.reply("hi", conversation_id="a")
    await bot.send_event("a", "x", {"a": 1, "b": 2}, message_id="1")
    assert (await bot.send_event("a", "x", {"b": 2, "a": 1}, message_id="1")).replayed
    with pytest.raises(autograms_ctx.ReusedIdError):
        await bot.send_event("a", "x", {"a": 1}, message_id="1")


@pytest.mark.parametrize("id", ["42", "event 'x' 42"])
async def test_messages_events_and_side_turns_have_separate_ids(id):
    bot = Autogram(listening)
    await bot.reply("hi", conversation_id="a")
    await bot.apply(conversation_id="a", func=lambda: say("Notice."), message_id="42")
    await bot.send_event("a", "x", 1, message_id="42")
    assert (await bot.reply("well?", conversation_id="a", message_id=id))[0] == "Heard."


async def test_a_redacted_conversation_still_replays_and_has_no_digest_of_the_text():
    bot = Autogram(echo)
    await bot.reply("4111", conversation_id="a", message_id="m")
    await bot.redact("a", lambda text: text.replace("4111", "[card]"))
    assert (await bot.reply("4111", conversation_id="a", message_id="m"))[0] == "Noted [card]."
    assert '"content"' not in (await bot.load("a")).to_json()


CHANGES = {
    "a turn": lambda bot: bot.reply("eggs", conversation_id="a"),
    "a side turn": lambda bot: bot.apply(conversation_id="a", func=lambda: say("Notice.")),
    "a redaction": lambda bot: bot.redact("a", lambda text: text.replace("4111", "[card]")),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("expects", [False, True])
async def test_save_discards_no_commit(change, expects):
    bot = Autogram(echo)
    await bot.reply("4111", conversation_id="a")
    memory = await bot.load("a")
    await CHANGES[change](bot)
    stored = contents(await bot.load("a"))
    with pytest.raises(StaleTurnError):
        await bot.save("a", memory, expect_turn=memory.turn if expects else None)
    assert contents(await bot.load("a")) == stored


async def test_save_replaces_another_conversation_only_when_told_to():
    bot = Autogram(echo)
    await bot.reply("milk", conversation_id="a")
    with pytest.raises(StaleTurnError, match="overwrite=True"):
        await bot.save("a", MemoryObject())
    await bot.save("a", MemoryObject(), overwrite=True)
    assert contents(await bot.load("a")) == []


async def test_a_memory_that_holds_every_commit_is_saved_again_and_again():
    bot = Autogram(echo)
    _, memory = await bot.reply("milk", conversation_id="a")
    for text in "eggs", "tea":
        memory = MemoryObject.from_json(memory.to_json())
        await bot.reply(text, memory)
        await bot.save("a", memory)
    assert contents(await bot.load("a"))[::2] == ["milk", "eggs", "tea"]


async def test_text_that_a_checkpoint_committed_is_delivered_after_a_restart():
    bot = await failed_after_a_checkpoint()
    await bot.restart("a")
    result = await bot.apply("hi", conversation_id="a", deps="")
    assert result.messages == ["Paid.", "Paid.", "More?"]


async def test_save_brings_back_no_conversation_that_was_deleted_meanwhile():
    bot = Autogram(echo)
    await bot.reply("4111", conversation_id="a")
    memory = await bot.load("a")
    await bot.delete("a")
    with pytest.raises(StaleTurnError, match="deleted"):
        await bot.save("a", memory)
    assert await bot.load("a") is None


async def test_a_backup_does_not_make_a_memory_stale():
    bot = Autogram(echo)
    _, memory = await bot.reply("milk", conversation_id="a")
    for text in "eggs", "tea":
        memory.add_user_reply(text)
        for id in "backup", "a":
            await bot.save(id, memory)
    assert contents(await bot.load("a"))[2:] == ["eggs", "tea"]


@pytest.mark.parametrize("id", ["event '\\x' 4111", "timer-4111" + "0" * 28])
async def test_redact_reads_a_message_id_that_looks_like_one_of_ours(id):
    bot = Autogram(echo)
    await bot.reply("milk", conversation_id="a", message_id=id)
    with pytest.raises(autograms_ctx.RedactError):
        await bot.redact("a", lambda text: text.replace("4111", "[card]"))
