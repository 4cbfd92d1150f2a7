"""`redact` does its whole job, or raises and changes nothing."""

import base64
import functools

import pytest

from autograms_ctx import (
    Attachment,
    Autogram,
    RedactError,
    ToolCall,
    append_system_prompt,
    autograms_function,
    extract_last_attachments,
    extract_last_user_reply,
    reply,
    say_instruction,
    tool,
    wait_for_event,
)
from autograms_ctx.testing import ScriptedModel
from tests.erasure.shop import CARD, mask, stored
from tests.erasure.values import IN_HAND, keeping

pytestmark = pytest.mark.anyio
A = {"conversation_id": "a"}


async def assert_refused(bot, words, fn=mask):
    before = await bot.store.read("a", None)
    with pytest.raises(RedactError, match=words) as caught:
        await bot.redact("a", fn)
    assert CARD not in str(caught.value)
    assert await bot.store.read("a", None) == before


@pytest.mark.parametrize(
    "value",
    [
        "int(card)",
        "int(card * 2)",
        "float(card)",
        "decimal.Decimal(card)",
        "[{'card': int(card)}]",
        "{int(card): 'Ann'}",
        "Card(int(card))",
        "card.encode()",
        "bytearray(card.encode())",
        "re.compile(card)",
    ],
)
async def test_a_value_that_cannot_become_text_is_refused_until_a_restart(tmp_path, value):
    bot, _ = await keeping(tmp_path, value)
    await assert_refused(bot, "cannot become text")
    await bot.restart("a")
    await bot.redact("a", mask)
    assert CARD not in await stored(bot)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("datetime.date(1990, 1, 2)", "1990-01-02"),
        ("datetime.datetime(1990, 1, 2, 3, 4)", "1990-01-02"),
        ("uuid.UUID(int=1)", "00000000-0000-0000-0000-000000000001"),
    ],
)
async def test_a_date_or_a_uuid_is_seen_as_it_is_written(tmp_path, value, text):
    bot, _ = await keeping(tmp_path, value)
    await assert_refused(bot, "cannot become text", lambda x: x.replace(text, "[gone]"))


async def test_a_number_that_is_the_key_of_shared_data_is_refused(tmp_path):
    body = "BY_NUMBER[int(extract_last_user_reply())].append(await reply('?'))"
    bot, _ = await keeping(tmp_path, body, IN_HAND + "BY_NUMBER = {CARD: [0] * 5000}")
    await assert_refused(bot, "Nothing was redacted")


@autograms_function()
async def chat():
    while True:
        await reply("?")


async def test_a_number_in_user_globals_is_refused():
    bot = Autogram(chat, user_globals={"card": int(CARD)})
    await bot.reply("hi", **A)
    await assert_refused(bot, "user_globals")


async def test_an_old_answer_loses_data_that_cannot_be_redacted():
    @autograms_function()
    async def root():
        await reply("Is this it?", data={"card": int(extract_last_user_reply())})

    bot = Autogram(root)
    await bot.reply(CARD, message_id="m1", **A)
    await bot.reply("yes", **A)
    await bot.redact("a", mask)
    assert CARD not in await stored(bot)


@autograms_function()
async def files():
    kept = extract_last_attachments()
    await reply("?")
    return kept


@pytest.mark.parametrize(
    ("media_type", "encoding"),
    [
        ("text/plain", "utf-8"),
        ("text/csv", "utf-16"),
        ("text/csv", "latin-1"),
        ("application/json", "utf-8"),
        ("application/octet-stream", "utf-8"),
        ("image/svg+xml", "utf-8"),
    ],
)
async def test_a_text_attachment_is_rewritten(media_type, encoding):
    bot, data = Autogram(files), f"José,{CARD}".encode(encoding)
    await bot.reply("hi", attachments=[Attachment(media_type, data)], **A)
    await bot.redact("a", mask)
    assert base64.b64encode(data).decode() not in await stored(bot)
    (kept,) = (await bot.apply("go", **A)).func_return
    assert kept.data == "José,[card]".encode(encoding)


@pytest.mark.parametrize("media_type", ["application/pdf", "application/octet-stream"])
async def test_a_binary_attachment_that_shows_the_text_must_be_dropped(media_type):
    bot = Autogram(chat)
    await bot.reply("hi", attachments=[Attachment(media_type, b"\xff\0" + CARD.encode())], **A)
    await assert_refused(bot, "Drop it")
    assert await bot.redact("a", mask, attachments=lambda _: True)


@autograms_function()
async def waits():
    return await wait_for_event(f"paid:{extract_last_user_reply()}")


async def test_the_name_of_an_awaited_event_is_refused_until_the_event_has_come():
    bot = Autogram(waits)
    await bot.reply(CARD, **A)
    await assert_refused(bot, "awaited or kept event")
    await bot.send_event("a", f"paid:{CARD}", "Paid")
    await bot.redact("a", mask)
    assert CARD not in await stored(bot)


async def test_the_name_of_a_kept_event_is_refused():
    bot = Autogram(chat)
    await bot.reply("hi", **A)
    await bot.send_event("a", f"paid:{CARD}", keep=True)
    await assert_refused(bot, "awaited or kept event")


async def test_the_name_of_an_event_that_had_an_id_is_refused():
    bot = Autogram(waits)
    await bot.reply(CARD, **A)
    await bot.send_event("a", f"paid:{CARD}", "Paid", message_id="e1")
    await assert_refused(bot, "message id")


async def test_a_message_id_is_refused():
    bot = Autogram(chat)
    await bot.reply("hi", message_id=f"sms-{CARD}", **A)
    await assert_refused(bot, "message id")


@autograms_function()
async def ask(call):
    return await reply("Sure?") == "yes"


def refund(card: str):
    return f"Refunded to {card}"


def refund_number(card: int):
    return f"Refunded to {card}"


@autograms_function()
async def asking_refund():
    card = extract_last_user_reply()
    await reply("Sure?")
    return f"Refunded to {card}"


@autograms_function()
async def desk():
    bound = functools.partial(refund, extract_last_user_reply())
    tools = [tool(refund, approve=ask), tool(refund_number, approve=ask), asking_refund]
    await say_instruction("Help.", tools=[*tools, tool(bound, name="bound", approve=ask)])


@pytest.mark.parametrize(
    ("message", "call"),
    [
        ("hi", ToolCall("refund", {"card": CARD})),
        ("hi", ToolCall("refund_number", {"card": int(CARD)})),
        (CARD, ToolCall("bound")),
        (CARD, ToolCall("asking_refund")),
    ],
    ids=["argument", "number", "bound value", "local"],
)
async def test_a_waiting_call_is_never_changed(message, call):
    bot = Autogram(desk, model=ScriptedModel([call, "Done"]))
    await bot.reply(message, **A)
    await assert_refused(bot, "still waiting")
    await bot.reply("yes", **A)
    assert bot.model.requests[-1].tool_results[0].text == f"Refunded to {CARD}"
    await bot.redact("a", mask)
    assert CARD not in await stored(bot)


async def test_a_waiting_call_that_lacks_the_text_is_no_obstacle():
    @autograms_function()
    async def root():
        await say_instruction("Help.", tools=[tool(refund, approve=ask)])

    bot = Autogram(root, model=ScriptedModel([ToolCall("refund", {"card": "other"}), "Done"]))
    await bot.reply(CARD, **A)
    await bot.redact("a", mask)
    assert CARD not in await stored(bot)
    await bot.reply("yes", **A)
    assert bot.model.requests[-1].tool_results[0].text == "Refunded to other"


FOOTER = "Or to sales@shop.example."


@autograms_function()
async def support():
    append_system_prompt("Write to help@shop.example.")
    append_system_prompt(FOOTER)
    append_system_prompt(f"The user is {extract_last_user_reply()}.")
    while True:
        await reply("?")


@pytest.mark.parametrize("has_the_code", [True, False])
async def test_the_bots_own_prompt_stays(has_the_code):
    bot = Autogram(support, system_prompt="You are bot@shop.example.")
    await bot.reply("ann@home.example", **A)
    eraser = bot if has_the_code else Autogram(lambda: None, store=bot.store)
    await eraser.redact("a", lambda text: text.replace("@", " at "))
    assert (await bot.load("a")).system_prompt.splitlines() == [
        "You are bot@shop.example.",
        "Write to help@shop.example.",
        "Or to sales@shop.example.",
        "The user is ann at home.example.",
    ]
