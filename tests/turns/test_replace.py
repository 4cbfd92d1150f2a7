import pytest

from autograms_ctx import (
    Autogram,
    LimitError,
    Limits,
    ModelError,
    get_system_prompt,
    say_instruction,
    use_memory,
    user_globals,
)
from autograms_ctx.testing import FunctionModel, intercept_models, play
from tests.support.talk import contents

pytestmark = pytest.mark.anyio


def saying(text):
    return FunctionModel(lambda _: text)


def greet():
    return say_instruction("Greet.")


async def test_another_model_goes_on_with_the_same_conversation():
    bot = Autogram(greet, model=saying("old"))
    for each in (bot, bot.replace(model=saying("new")), bot):
        _, memory = await each.reply(conversation_id="a")
    assert contents(memory) == ["old", "new", "old"]


async def test_no_model():
    with pytest.raises(ModelError, match="no model"):
        await Autogram(greet, model=saying("old")).replace(model=None).reply()


async def test_a_store_of_its_own_starts_from_the_same_defaults():
    def root():
        return f"{get_system_prompt()} {user_globals.pop('gift', 'none')}"

    bot = Autogram(root, system_prompt="Shop.", user_globals={"gift": "tea"})
    await bot.reply(conversation_id="a")
    assert (await bot.replace(store=None).reply(conversation_id="a"))[0] == "Shop. tea"
    assert (await bot.reply(conversation_id="a"))[0] == "Shop. none"


async def test_other_limits():
    bot = Autogram(lambda: "ok")
    with pytest.raises(LimitError, match="message_chars"):
        await bot.replace(limits=Limits(message_chars=2)).reply("long")
    assert (bot.limits, (await bot.reply("long"))[0]) == (Limits(), "ok")


@pytest.mark.parametrize("part", ["model", "store", "limits"])
async def test_a_wrong_part(part):
    with pytest.raises(TypeError, match=f"{part} must be a"):
        Autogram(greet).replace(**{part: "text"})


async def test_interception_reaches_a_named_model_and_ends_with_its_block():
    named, seen = saying("named"), []
    with use_memory():
        with intercept_models(lambda model: seen.append(model) or saying("stand-in")):
            inside = await say_instruction("", model=named), await greet()
        after = await say_instruction("", model=named)
    assert (inside, seen, after) == (("stand-in", "stand-in"), [named, None], "named")


async def test_play_asks_the_model_that_was_intercepted():
    with intercept_models(lambda model: saying("stand-in")):
        (transcript,) = await play(Autogram(greet, model=saying("real")), [["hi"]])
    assert (transcript.replies, len(transcript.requests)) == (["stand-in"], 1)


async def test_its_parts_cannot_be_set():
    with pytest.raises(AttributeError):
        Autogram(greet).model = saying("hello")
