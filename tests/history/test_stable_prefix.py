"""A full window drops its oldest turns in blocks, and a context error is paid for once."""

import random
import statistics

import pytest

from autograms_ctx import (
    Autogram,
    MemoryObject,
    ModelError,
    ToolCall,
    say_instruction,
    thought,
    use_memory,
)
from autograms_ctx.testing import FunctionModel
from tests.support.history import message, missed_share, old_memory, talker, text_of, tokens

pytestmark = pytest.mark.asyncio


def chat():
    return say_instruction("Reply to the user.")


def words(text):
    return len(text.split())


@pytest.mark.parametrize("lengths", [(200, 200), (20, 380), (40, 80)])
async def test_most_of_a_full_window_repeats_the_request_before(lengths):
    chance = random.Random(1)

    def text(_=None):
        return f"{chance.random():x<{chance.randint(*lengths)}}"

    model = FunctionModel(text, context_tokens=4000)
    model.max_tokens = 200
    bot, memory = Autogram(chat, model=model, system_prompt="Be kind."), old_memory(100)
    for _ in range(300):
        await bot.reply(text(), memory)
    assert missed_share(model.requests) <= 0.15
    used = [sum(len(m["content"]) // 3 + 5 for m in r.messages) for r in model.requests]
    assert statistics.mean(used) >= 4000 * 2 / 3
    assert max(used) <= 3800


@pytest.mark.parametrize("count", [words, len], ids=["sparse", "dense"])
async def test_blocks_hold_with_a_models_own_count(count):
    model = talker(context_tokens=4000 if count is len else 1500, count_tokens=count)
    bot, memory = Autogram(chat, model=model), old_memory(100)
    for number in range(100):
        await bot.reply(message(number), memory)
    assert missed_share(model.requests) <= 0.2
    assert min(len(request.messages) for request in model.requests) >= 15


async def test_the_window_depends_on_the_log_alone():
    warm, cold, memory = talker(context_tokens=1500), talker(context_tokens=1500), old_memory(30)
    for number in range(30):
        copy = MemoryObject.from_json(memory.to_json())
        await Autogram(chat, model=cold).reply(message(number), copy)
        await Autogram(chat, model=warm).reply(message(number), memory)
    assert list(map(text_of, warm.requests)) == list(map(text_of, cold.requests))


async def test_the_steps_of_a_tool_loop_share_a_prefix():
    async def look() -> str:
        return "Nothing new."

    model = FunctionModel(
        lambda request: "Done." if request.tool_results else ToolCall("look"), context_tokens=4000
    )
    bot = Autogram(lambda: say_instruction("Help.", tools=[look]), model=model)
    memory = old_memory(100)
    for number in range(60):
        await bot.reply(message(number), memory)
    assert len({request.items[0].text for request in model.requests}) <= 6  # Of 120.


async def test_a_long_train_of_thought_keeps_its_question_and_its_prefix():
    with use_memory(model=(model := talker(context_tokens=2000))) as memory:
        memory.add_user_reply("The question.")
        for number in range(150):
            await thought(f"Step {number}.")
    assert all(text_of(request).startswith("user: The question.") for request in model.requests)
    assert missed_share(model.requests[60:]) <= 0.15


def refusing(most, **options):
    def answer(request):
        if tokens(request) > most:
            model.refused += 1
            raise ModelError("Too long.", "context_length")
        return "Quite so. " * 6

    model = FunctionModel(answer, **options)
    model.refused = 0
    return model


@pytest.mark.parametrize("declared", [None, 100_000])
async def test_a_context_error_is_remembered(declared):
    bot = Autogram(chat, model=(model := refusing(2000, context_tokens=declared)))
    for number in range(150):
        await bot.reply(message(number), conversation_id="a")
    assert model.refused == 1
    assert missed_share(model.requests[-80:]) <= 0.15
    assert max(map(tokens, model.requests[-80:])) > 1400


async def test_a_context_error_is_remembered_across_json():
    model, text = refusing(500), old_memory(20).to_json()
    for number in range(20):
        with use_memory(MemoryObject.from_json(text), model=model) as memory:
            memory.add_user_reply(message(number))
            await chat()
        text = memory.to_json()
    assert model.refused <= 3


async def test_a_context_error_shortens_no_other_conversation_or_model():
    bot, memory = Autogram(chat, model=(model := refusing(500))), old_memory(20)
    await bot.reply("Hello.", memory)
    asked = len(model.requests)
    await bot.reply("Hello.", old_memory(20))
    await bot.replace(model=(roomy := talker())).reply("Hello.", memory)
    assert (len(model.requests[asked].messages), len(roomy.requests[0].messages)) == (41, 43)
