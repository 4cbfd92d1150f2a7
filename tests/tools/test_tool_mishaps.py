"""What a tool loop leaves behind when a tool, a model or a provider does something odd."""

import threading
from typing import Annotated

import pytest
from pydantic import AfterValidator

from autograms_ctx import (
    Attachment,
    Autogram,
    MemoryObject,
    ModelError,
    PauseError,
    ToolCall,
    autograms_function,
    get_turn,
    get_turn_history,
    reply,
    reply_instruction,
    say_instruction,
    thought,
    tool,
)
from autograms_ctx.testing import FunctionModel, ScriptedModel

pytestmark = pytest.mark.anyio

PHOTO = Attachment("image/png", b"\x89PNG\r\n\x1a\n")


@tool(checkpoint=True)
async def pay() -> object:
    get_turn().deps.append("pay")
    return object()


@tool(checkpoint=True)
async def lock(door: Annotated[str, AfterValidator(lambda _: threading.Lock())]) -> str:
    return "Locked."


@tool(checkpoint=True)
async def scan() -> Attachment:
    return PHOTO


@tool(checkpoint=False)
async def note() -> str:
    get_turn().deps.append(get_turn().key)
    return "Noted."


async def undecorated() -> str:
    return await reply("Size?")


@autograms_function()
async def main():
    await say_instruction("Help.", tools=[pay, lock, scan, note, undecorated])


def bot_with(*answers):
    return Autogram(main, model=ScriptedModel(answers))


async def test_a_tool_whose_result_is_not_json_is_still_committed():
    bot, memory, effects = bot_with(ToolCall("pay"), "Done."), MemoryObject(), []
    with pytest.raises(TypeError, match="cannot be JSON"):
        await bot.reply("hi", memory, deps=effects, message_id="m")
    await bot.reply("hi", memory, deps=effects, message_id="m")
    told = [result.text for result in bot.model.requests[-1].tool_results]
    assert (effects, told) == (["pay"], ["This call finished, but its result cannot be shown."])


async def test_a_checkpoint_needs_no_storable_arguments():
    await (bot := bot_with(ToolCall("lock", {"door": "front"}), "Done.")).reply("hi")
    assert bot.model.requests[-1].tool_results[0].text == "Locked."


async def test_a_call_with_bad_json_changes_no_other_calls_key():
    bot = bot_with(ToolCall("note", "{"), ToolCall("note"), OSError(), ToolCall("note"), "Done.")
    memory, keys = MemoryObject(), []
    with pytest.raises(OSError):
        await bot.reply("hi", memory, deps=keys)
    await bot.reply("hi", memory, deps=keys)
    assert keys == [keys[0]] * 2


@pytest.mark.parametrize("neighbours", [0, 1])
async def test_a_tool_that_pauses_without_the_decorator_is_told_to_have_it(neighbours):
    bot = bot_with([ToolCall("undecorated"), *[ToolCall("note")] * neighbours])
    with pytest.raises(PauseError, match="@autograms_function"):
        await bot.reply("hi", deps=[])


@pytest.mark.parametrize("from_user", [True, False])
async def test_a_refused_photo_that_a_checkpoint_has_kept_breaks_no_later_turn(from_user):
    first = iter([ToolCall("lock", {"door": "back"}) if from_user else ToolCall("scan")])

    def answer(request):
        if call := next(first, None):
            return call
        if "Attachment(" in repr(request.items):
            raise ModelError("The content filter has refused it.", "refusal")
        return "Done."

    bot, memory = Autogram(main, model=FunctionModel(answer)), MemoryObject()
    with pytest.raises(ModelError, match="content filter"):
        await bot.reply("hi", memory, attachments=[PHOTO] * from_user)
    assert (await bot.reply("hello?", memory))[0] == "Done."


# The message that abandons a sub-agent's call is not hidden with that call's own history.


OUTAGE = ModelError("It is down.", "connection")
seen_by_handler = []


async def refund() -> str:
    return "Refunded."


@autograms_function(conv_scope="local")
async def local() -> str:
    return await thought("Refund it.", tools=[refund])


@autograms_function(conv_scope="normal")
async def normal() -> str:
    return await thought("Refund it.", tools=[refund])


async def listen(text):
    seen_by_handler.append(str(get_turn_history().messages()))
    return False


@autograms_function(on_message=listen)
async def chat():
    while True:
        await reply_instruction("Help.", tools=[local, normal])


@pytest.mark.parametrize("failures", [1, 2])
@pytest.mark.parametrize("agent", ["local", "normal"])
async def test_the_model_and_handlers_hear_the_next_message(agent, failures):
    model = ScriptedModel([ToolCall(agent), ToolCall("refund"), *[OUTAGE] * failures, "Stopped."])
    bot, memory = Autogram(chat, model=model), MemoryObject()
    for text in ["Refund 1042.", "Stop!"][:failures]:
        with pytest.raises(ModelError):
            await bot.reply(text, memory)
        memory = MemoryObject.from_json(memory.to_json())
    assert (await bot.reply("Stop!", memory))[0] == "Stopped."
    assert str(model.requests[-1].messages).count("Stop!") == 1
    assert "Stop!" in seen_by_handler[-1]
