"""Tools with a real, small model. This shows the protocol, and not the quality."""

import pytest

from autograms_ctx import (
    Autogram,
    MemoryObject,
    ToolCall,
    ToolResult,
    autograms_function,
    get_turn,
    reply,
    say_instruction,
)
from autograms_ctx.models import AnthropicModel, OpenAIModel
from tests.support.providers.hosted import on_asyncio

pytestmark = on_asyncio


@autograms_function()
async def get_weather(city: str) -> dict:
    """Get the current weather in a city."""
    get_turn().deps.append(city)
    if city == "Tokyo":
        await reply("Do you mean Tokyo in Japan?")
    return {"temperature_c": 27 if city == "Tokyo" else 18, "sky": "sunny"}


@autograms_function()
async def main():
    await say_instruction("", tools=[get_weather], max_tokens=120)


@pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
async def test_two_calls_of_which_one_pauses(tool_model_url, api):
    if api == "anthropic":
        model = AnthropicModel("granite", base_url=tool_model_url)
    else:
        model = OpenAIModel("granite", api=api, base_url=f"{tool_model_url}/v1")
    bot, cities = Autogram(main, model=model), []
    async with model:
        async with bot.stream("What is the weather in Paris and in Tokyo?", deps=cities) as stream:
            events = [
                event async for event in stream.events() if isinstance(event, ToolCall | ToolResult)
            ]
        assert list(map(type, events)) == [ToolCall, ToolResult, ToolCall]
        assert stream.result.messages[-1] == "Do you mean Tokyo in Japan?"
        stored = stream.result.memory.to_json()
        assert '"follows":true' in stored.replace(" ", "")  # Both came in one response.
        # After a bare "Yes.", a near tie decides which cities it names, and so the CPU does.
        answer = "Yes. How warm is it in Tokyo?"
        result = await bot.apply(answer, MemoryObject.from_json(stored), deps=cities)
    assert (cities, result.finished) == (["Paris", "Tokyo"], True)
    assert "27" in result.reply
