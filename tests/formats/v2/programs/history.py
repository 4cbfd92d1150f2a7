"""What a model is sent: prompts, summaries and attachments. And a redacted conversation."""

from autograms_ctx import (
    Attachment,
    MemoryObject,
    Summarizer,
    ToolCall,
    append_system_prompt,
    autograms_function,
    extract_last_attachments,
    get_deps,
    get_system_prompt,
    reply,
    reply_instruction,
    set_system_prompt,
    thought,
    user_globals,
)
from autograms_ctx.testing import FunctionModel
from tests.formats.v1.sample import seen

from ..chat import Step, message, opening
from ..sample import Services, sample

ASKED, LATER = [opening("Ready?")], [message("go", "", deps=Services(hours="8 to 6"))]
TONE = "Be brief."


def hours():
    return f"Hours: {get_deps(Services).hours}."


def own_prompt(text):
    return Step(lambda chat: chat.save(MemoryObject(text)))


@sample("prompts-of_the_bot", ASKED, LATER, ["Bot.\nMore."], options={"system_prompt": "Bot."})
@sample(
    "prompts-function_of_the_bot",
    ASKED,
    LATER,
    ["Hours: 8 to 6.\nMore."],
    options={"system_prompt": hours},
)
@sample(
    "prompts-own",
    [own_prompt("Own."), *ASKED],
    LATER,
    ["Own.\nMore."],
    options={"system_prompt": "Bot."},
)
@sample(
    "prompts-between_runs",
    [*ASKED, message("go", "")],
    [message("again", "Ready?"), *LATER],
    ["Bot.\nMore."],
    options={"system_prompt": "Bot."},
)
@autograms_function()
async def appends():
    append_system_prompt("More.")
    seen(await reply("Ready?"))
    return [get_system_prompt()]


@autograms_function()
async def computed(name):
    append_system_prompt(TONE)
    append_system_prompt(f"Talk to {name}.")
    seen(await reply("Ready?"))
    return get_system_prompt()


@sample(
    "prompts-plain",
    ASKED,
    LATER,
    ["Literal.\nBe brief.\nTalk to guest.", "Literal."],
    options={"system_prompt": "Bot."},
)
@autograms_function()
async def plain():
    set_system_prompt("Literal.")
    return [await computed("guest"), get_system_prompt()]


@autograms_function()
async def with_a_method():
    append_system_prompt(get_deps(Services).opening_hours)
    seen(await reply("Ready?"))
    return get_system_prompt()


@sample(
    "prompts-functions",
    ASKED,
    LATER,
    ["Hours: 8 to 6.\nText.\nOpen 8 to 6.", "Hours: 8 to 6.\nText."],
)
@autograms_function()
async def functions():
    set_system_prompt(hours)
    append_system_prompt("Text.")
    return [await with_a_method(), get_system_prompt()]


WRITER = FunctionModel(lambda request: "The order is 1042.")


@sample(
    "summary",
    [
        opening("<Chat.>"),
        message("Order 1042. " * 150, "<Chat.>"),
        *[message("Well?", "<Chat.>")] * 2,
    ],
    [message("So?", "<Chat.>"), message("bye", "")],
    options={"history": Summarizer(after_tokens=300, keep_turns=1, model=WRITER)},
)
@autograms_function()
async def long_chat():
    for _ in range(6):
        if seen(await reply_instruction("Chat.")) == "bye":
            break


PHOTO = Attachment("image/png", b"\x89PNG\0\xff", name="leak.png")
LINK = Attachment("image/jpeg", url="https://example.com/box.jpg")
LABEL = Attachment("application/pdf", b"%PDF\0\xfe", name="label.pdf")
MAP = Attachment("image/png", url="https://example.com/map.png", name="map.png")


async def label() -> list:
    """Make a label."""
    return [LABEL, MAP]


@sample(
    "attachments",
    [opening("Ready?", attachments=[PHOTO, LINK])],
    [message("go", "")],
    [PHOTO, LINK],
    calls={"Label.": [ToolCall("label")]},
)
@autograms_function()
async def files():
    kept = list(extract_last_attachments())
    await thought("Label.", tools=[label])
    seen(await reply("Ready?"))
    await thought("Look.")
    return kept


PHONE = "555-0100"


async def without_phone_and_photo(chat):
    await chat.bot.redact(
        chat.where,
        lambda text: text.replace(PHONE, "[phone]"),
        attachments=lambda file: file == PHOTO,
    )


@sample(
    "redacted",
    [
        opening("Phone?"),
        message(PHONE, f"Call {PHONE}?", attachments=[PHOTO, LINK]),
        Step(without_phone_and_photo),
    ],
    [message("yes", "")],
    ["[phone]", {"[phone]": "mobile"}],
    needs_store=True,
)
@autograms_function()
async def call_back():
    phone = await reply("Phone?")
    user_globals["phones"] = {phone: "mobile"}
    seen(await reply(f"Call {phone}?", data=[phone]))
    return [phone, user_globals["phones"]]
