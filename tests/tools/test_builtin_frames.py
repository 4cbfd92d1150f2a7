"""A pause can stand inside the library's own loops only where they can go on from it."""

import pytest

from autograms_ctx import (
    Autogram,
    MemoryObject,
    PauseError,
    ToolCall,
    autograms_function,
    reply,
    say_instruction,
)
from autograms_ctx.models import ModelResponse
from autograms_ctx.testing import ScriptedModel

pytestmark = pytest.mark.anyio


@autograms_function()
async def ask_why() -> str:
    """Ask for a reason."""
    return await reply("Why?")


class AsksTheUser:
    supports = frozenset({"tools"})

    @autograms_function()
    async def generate(self, request, on_text=None):
        return ModelResponse(await reply("What shall I say?"))

    @autograms_function()
    async def tools(self):
        await reply("Which tools?")
        return [ask_why]


@autograms_function()
async def with_a_model_that_asks():
    await say_instruction("Help.", tools=[ask_why], model=AsksTheUser())


@autograms_function()
async def with_a_toolset_that_asks():
    await say_instruction("Help.", tools=[AsksTheUser()])


@pytest.mark.parametrize("root", [with_a_model_that_asks, with_a_toolset_that_asks])
async def test_a_loop_cannot_pause_outside_a_call(root):
    with pytest.raises(PauseError, match="Cannot pause at"):
        await Autogram(root, model=ScriptedModel(["Hello."])).reply("hi")


def plain_handler(text):
    return helps(text) if text == "help" else False


@autograms_function()
async def helps(text):
    await say_instruction("Help.", tools=[ask_why])
    return True


@autograms_function(on_message=plain_handler)
async def asks_name():
    return "Hello, " + await reply("Name?")


async def test_a_tool_loop_goes_on_inside_the_loop_over_handlers():
    bot = Autogram(asks_name, model=ScriptedModel([ToolCall("ask_why", {}), "I see."]))
    memory, said = MemoryObject(), []
    for text in ["hi", "help", "I am lost.", "Ann"]:
        result = await bot.apply(text, MemoryObject.from_json(memory.to_json()))
        memory = result.memory
        said.append(result.messages)
    assert said == [["Name?"], ["Why?"], ["I see.", "Name?"], ["Hello, Ann"]]
