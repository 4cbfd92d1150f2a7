"""How much of a full window llama.cpp finds in its cache. Run it with `pytest -s`."""

import json

import pytest

from autograms_ctx import Autogram, MemoryObject, say_instruction
from autograms_ctx.models import OpenAIModel

pytestmark = pytest.mark.asyncio


def long_words(number):
    """They fill a window with few tokens for the server to read."""
    return f"{number}{' international communication' * 3} responsibilities"


async def test_the_server_finds_most_of_a_full_window_in_its_cache(model_url):
    import httpx2
    import openai

    timings = []

    async def note(response):
        timings.append(json.loads(await response.aread())["timings"])

    http = httpx2.AsyncClient(event_hooks={"response": [note]})
    async with openai.AsyncOpenAI(
        base_url=f"{model_url}/v1", api_key="unused", http_client=http
    ) as client:
        model = OpenAIModel("smol", client=client, max_tokens=2, temperature=0, context_tokens=1100)
        bot = Autogram(lambda: say_instruction(""), model=model)
        turns = [[("user", long_words(n)), ("assistant", "I see")] for n in range(30)]
        old = [{"role": role, "content": text} for turn in turns for role, text in turn]
        memory = MemoryObject.from_messages(old)
        for number in range(30, 55):
            await bot.reply(long_words(number), memory)
    cached, read = (sum(one[name] for one in timings[1:]) for name in ("cache_n", "prompt_n"))
    print(f"cache_n {cached}, prompt_n {read}")
    assert read / (read + cached) <= 0.15
