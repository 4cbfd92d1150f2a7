"""A summary by a small real model, through llama.cpp."""

import json

import pytest

from autograms_ctx import Autogram, MemoryObject, Summarizer, say_instruction
from autograms_ctx.models import OpenAIModel

pytestmark = pytest.mark.asyncio


async def test_a_real_summary_keeps_a_fact(tool_model_url):
    memory = MemoryObject.from_messages(
        [
            {"role": "user", "content": "Hello, my order number is 4817."},
            {"role": "assistant", "content": "Thank you. How can I help?"},
            {"role": "user", "content": "The kettle leaks."},
            {"role": "assistant", "content": "I am sorry to hear that."},
        ]
    )
    async with OpenAIModel("granite", base_url=f"{tool_model_url}/v1", max_tokens=150) as model:
        history = Summarizer(30, keep_turns=0)
        bot = Autogram(lambda: say_instruction("", max_tokens=16), model=model, history=history)
        await bot.reply("What is my order number?", memory)
    kind, _, summary, _ = json.loads(memory.to_json())["entries"][-2]
    assert (kind, "4817" in summary) == ("summary", True)
