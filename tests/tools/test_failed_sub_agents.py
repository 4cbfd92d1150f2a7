"""The message that abandons a sub-agent's call is not hidden with that call's own history."""

import pytest

from autograms_ctx import (
    Autogram,
    MemoryObject,
    ModelError,
    ToolCall,
    autograms_function,
    get_turn_history,
    reply_instruction,
    thought,
)
from autograms_ctx.testing import ScriptedModel

pytestmark = pytest.mark.anyio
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
