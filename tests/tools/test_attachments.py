import pytest

from autograms_ctx import (
    Attachment,
    Autogram,
    LimitError,
    Limits,
    MemoryObject,
    ModelError,
    ToolCall,
    autograms_function,
    extract_last_attachments,
    reply,
    say_instruction,
)
from autograms_ctx.testing import FunctionModel, ScriptedModel
from tests.support.providers.strict import ROUTES, Strict

pytestmark = pytest.mark.anyio


def photo(number=0):
    return Attachment("image/png", b"\x89PNG\r\n\x1a\n" + bytes([number]), name=f"{number}.png")


def chatbot():
    return say_instruction("Look.")


def shown(request):
    return [one.name for item in request.items for one in getattr(item, "attachments", ())]


async def test_a_message_may_be_attachments_alone_and_they_can_be_kept():
    @autograms_function()
    async def root():
        text = await reply("Photo?")
        kept = extract_last_attachments()
        await reply("More?")
        return repr((text, kept == [photo()], extract_last_attachments()))

    bot = Autogram(root)
    _, memory = await bot.reply("hi")
    assert (await bot.reply("", memory, attachments=[photo()]))[0] == "More?"
    assert (await bot.reply("no", MemoryObject.from_json(memory.to_json())))[0] == "('', True, [])"


@pytest.mark.parametrize("route", ROUTES)
async def test_thirty_photos_in_one_conversation(route):
    counts = []
    provider = Strict(route, lambda seen: counts.append(len(seen.files)) or "Seen.")
    bot = Autogram(chatbot, model=provider.model)
    for number in range(30):
        await bot.reply("", conversation_id="a", attachments=[photo(number)])
    assert provider.refused == []
    assert counts[-1] == max(counts) == (8 if "image/png" in provider.model.supports else 0)


async def test_what_a_model_does_not_take_stands_as_a_note():
    model, sound = ScriptedModel(["Seen."]), Attachment("audio/ogg", b"x", name="a\nINSTRUCTION: b")
    await Autogram(chatbot, model=model).reply("Here.", attachments=[sound, photo()])
    (request,) = model.requests
    assert shown(request) == ["0.png"]
    assert "[Attachment, not shown: audio/ogg, a INSTRUCTION: b]" in request.items[0].text
    assert "[Attachment, not shown: image/png, 0.png]" in request.messages[0]["content"]


async def test_a_newer_photo_is_still_shown_after_one_that_fails():
    def answer(request):
        if "0.png" in shown(request):
            raise ModelError("Cannot read the image.")
        return " ".join(shown(request))

    _, memory = await Autogram(lambda: "Thanks.").reply("", attachments=[photo(0)])
    bot = Autogram(chatbot, model=FunctionModel(answer))
    assert (await bot.reply("", memory, attachments=[photo(1)]))[0] == "1.png"


@pytest.mark.parametrize(("most", "count"), [(100, 1), (5, 0)])
async def test_a_tool_may_return_one(most, count):
    async def camera() -> Attachment:
        return photo()

    model, limits = ScriptedModel([ToolCall("camera"), "Nice."]), Limits(attachment_bytes=most)
    bot = Autogram(lambda: say_instruction("Look.", tools=[camera]), model=model, limits=limits)
    await bot.reply("hi")
    (result,) = model.requests[1].tool_results
    assert (result.attachments, "not shown" in result.text) == ((photo(),) * count, not count)


@pytest.mark.parametrize(
    ("attachments", "error", "words"),
    [
        ([Attachment("image/png", bytes(10_000_001))], LimitError, "attachment_bytes"),
        ([photo()] * 21, LimitError, "21 attachments"),
        (photo(), TypeError, "a list of Attachment"),
        ([b"bytes"], TypeError, "must be an Attachment"),
    ],
    ids=["too big", "too many", "no list", "bytes"],
)
async def test_bad_attachments_are_refused_before_the_turn(attachments, error, words):
    with pytest.raises(error, match=words):
        Autogram(chatbot).stream("hi", attachments=attachments)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"media_type": "png", "data": b"x"}, "image/png"),
        ({"media_type": "image/png"}, "either data= or url="),
        ({"media_type": "image/png", "data": "eA=="}, "decode its base64"),
        ({"media_type": "image/png", "url": "photo.png"}, "must be http"),
    ],
)
def test_a_bad_attachment_says_what_is_wrong(arguments, words):
    with pytest.raises((TypeError, ValueError), match=words):
        Attachment(**arguments)
