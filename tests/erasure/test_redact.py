"""`redact` reaches all content, and leaves all else."""

import re

import pytest

from autograms_ctx import (
    Attachment,
    Autogram,
    MemoryObject,
    RedactError,
    StaleTurnError,
    ToolCall,
    autograms_function,
    get_turn,
    reply,
    say_instruction,
)
from autograms_ctx.testing import ScriptedModel
from tests.erasure.shop import CARD, SCAN, make_bot, mask, stored
from tests.support.clock import Clock, Inbox

pytestmark = pytest.mark.anyio
A = {"conversation_id": "a"}


async def paused(place, **options):
    bot = make_bot(**options)
    await bot.reply(f"{place} {CARD}", attachments=[SCAN], message_id="m1", **A)
    return bot


@pytest.mark.parametrize("in_handler", [False, True])
@pytest.mark.parametrize("place", ["reply", "event", "time"])
async def test_no_record_has_it_and_the_conversation_stands_where_it_did(place, in_handler):
    bot = await paused(place)
    await bot.send_event("a", "later", {"card": CARD}, keep=True)
    if in_handler:
        await bot.reply(f"help {CARD}", **A)
    before = await bot.load("a")
    assert "OPAQUE" in await stored(bot)
    assert await bot.redact("a", mask) is True
    assert CARD not in await stored(bot)
    assert "OPAQUE" not in await stored(bot)
    after = await bot.replace(store=bot.store).load("a")
    assert (after.turn, after.waiting) == (before.turn, before.waiting)
    assert [x.system_prompt for x in after.stack] == [mask(x.system_prompt) for x in before.stack]
    assert await bot.check_stored() == []


async def test_a_call_that_has_run_is_redacted():
    bot = await paused("tool")
    await bot.reply("yes", **A)
    await bot.redact("a", mask)
    assert CARD not in await stored(bot)


async def test_a_function_that_erases_all_that_it_can_leaves_a_program_that_goes_on():
    bot = await paused("reply")
    await bot.redact(
        "a", lambda x: x if x in ("card", "m1") else "gone", attachments=lambda _: True
    )
    assert (await bot.reply("yes", **A))[0] == "Very well\n\nDone with gone"


async def test_the_deadline_fires_with_the_key_that_it_would_have_had():
    clock, inbox = Clock(), Inbox()
    bot = await paused("event", clock=clock)
    key = (await bot.store.read("a", None)).version.epoch + "-1"
    await bot.redact("a", mask)
    await bot.redact("a", mask)
    clock.now += 60
    assert await bot.run_due(inbox) == 1
    assert (inbox.texts, inbox[0][1].data) == (["Very well\n\nDone with [card]"], key)


async def test_a_result_that_awaits_delivery_is_redacted_and_delivered():
    clock, inbox = Clock(), Inbox()
    bot = await paused("time", clock=clock)
    clock.now, inbox.is_down = clock.now + 60, True
    await bot.run_due(inbox)
    await bot.redact("a", mask)
    clock.now, inbox.is_down = clock.now + 3600, False
    await bot.run_due(inbox)
    assert inbox.texts == ["Very well\n\nDone with [card]"]


@pytest.mark.parametrize(
    ("arguments", "result", "secret"),
    [
        ('{"text": "Jos\\u00e9"}', '{"who": "Jos\\u00e9"}', "José"),
        ('{"text": "say \\"Jos\\""}', 'say "Jos"', '"Jos"'),
        ('{"text": "x", "Jos": 1}', "fine", "Jos"),
        ('{"text": "Jos', "fine", "Jos"),
    ],
)
async def test_json_hides_nothing(arguments, result, secret):
    def note(text: str):
        return result

    model = ScriptedModel([ToolCall("note", arguments), "Noted"])
    bot = Autogram(lambda: say_instruction("", tools=[note]), model=model)
    await bot.reply("hi", **A)
    await bot.redact("a", lambda text: text.replace(secret, 'a "name"'))
    assert "Jos" not in await stored(bot)


@pytest.mark.parametrize(
    "result",
    [
        {"note": f"card:\n{CARD} " + "x" * 100_000},
        {"body": f'{{"note": "card:\\n{CARD}"}}'},
        f'```json\n{{"note": "card:\\t{CARD}"}}\n```',
    ],
    ids=["cut", "nested", "fenced"],
)
async def test_an_escape_hides_nothing_in_what_is_not_plain_json(result):
    def note():
        return result

    model = ScriptedModel([ToolCall("note"), "Noted"])
    bot = Autogram(lambda: say_instruction("", tools=[note]), model=model)
    await bot.reply("hi", **A)
    await bot.redact("a", lambda text: re.sub(r"\b\d{16}\b", "[card]", text))
    assert CARD not in await stored(bot)
    assert "[card]" in await stored(bot)


async def test_a_message_that_was_only_an_attachment_leaves_a_valid_request():
    photo, model = Attachment("image/png", b"face"), ScriptedModel(["One", "Two"])
    bot = Autogram(lambda: say_instruction(""), model=model)
    await bot.reply("", attachments=[photo], **A)
    await bot.redact("a", str, attachments=lambda one: one == photo)
    await bot.reply("hi", **A)
    assert "ZmFjZQ" not in await stored(bot)
    assert all(message["content"] for message in model.requests[-1].messages)


@pytest.mark.parametrize(
    ("fn", "options", "error"),
    [
        (lambda text: 1 / (CARD not in text) and text, {}, ZeroDivisionError),
        (lambda text: None, {}, TypeError),
        (CARD, {}, TypeError),
        (mask, {"attachments": True}, TypeError),
        (lambda text: text.replace("https", "gone"), {}, RedactError),
    ],
)
async def test_a_failure_changes_nothing_and_does_not_quote_the_text(fn, options, error):
    bot = await paused("reply")
    before = await bot.store.read("a", None)
    with pytest.raises(error) as caught:
        await bot.redact("a", fn, **options)
    assert CARD not in str(caught.value)
    assert await bot.store.read("a", None) == before


async def test_an_unknown_conversation_is_not_created():
    bot = make_bot()
    assert await bot.redact("a", mask) is False
    assert await bot.store.conversations() == []


@autograms_function()
async def counter():
    while True:
        await reply(get_turn().key)


async def test_save_refuses_to_overwrite_a_later_turn():
    bot = Autogram(counter)
    _, old = await bot.reply("one", **A)
    await bot.reply("two", **A)
    with pytest.raises(StaleTurnError, match="is at turn 2"):
        await bot.save("a", old, expect_turn=old.turn)
    assert (await bot.load("a")).turn == 2
    await bot.save("a", old, expect_turn=2, overwrite=True)
    assert (await bot.load("a")).turn == 1


async def test_save_takes_a_missing_conversation_to_be_at_turn_0():
    bot = Autogram(counter)
    with pytest.raises(StaleTurnError, match="is not there"):
        await bot.save("a", MemoryObject("P"), expect_turn=1)
    assert await bot.load("a") is None
    await bot.save("a", MemoryObject("P"), expect_turn=0)
    assert (await bot.load("a")).system_prompt == "P"


@pytest.mark.parametrize(("turn", "error"), [("1", TypeError), (True, TypeError), (-1, ValueError)])
async def test_expect_turn_is_checked(turn, error):
    with pytest.raises(error, match="expect_turn"):
        await Autogram(counter).save("a", MemoryObject(), expect_turn=turn)
