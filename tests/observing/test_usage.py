"""`Usage`, and `result.usage`."""

import copy
import dataclasses
import pickle

import anyio
import pytest

from autograms_ctx import (
    Autogram,
    MemoryObject,
    ModelError,
    ToolCall,
    Usage,
    autograms_function,
    checkpoint,
    get_memory,
    reply,
    say_instruction,
    thought,
    use_memory,
    user_globals,
    wait_until,
    yes_or_no,
)
from autograms_ctx.models import ModelResponse
from autograms_ctx.stores import SQLiteStore
from tests.observing.programs import TEN, counts, paid
from tests.support.clock import Clock, Inbox

pytestmark = pytest.mark.anyio


def test_every_count_is_a_field():
    assert dataclasses.asdict(TEN) == {"input_tokens": 10, "output_tokens": 2, "cached_tokens": 4}
    assert TEN.total_tokens == 12
    assert len({TEN, Usage(10, 2, cached_tokens=4), Usage(10, 2)}) == 2


def test_responses_with_different_calls_differ():
    first, second = (ModelResponse("", tool_calls=[ToolCall(name, {})]) for name in "ab")
    assert first != second
    assert dataclasses.replace(first, text="Hm.").tool_calls == (ToolCall("a", {}),)


def test_it_adds_up():
    assert counts(TEN + Usage(1, 1, cached_tokens=1)) == (11, 3, 5)
    assert counts(sum([TEN, TEN, Usage(1, 1)])) == (21, 5, 8)


def test_it_does_not_add_to_a_number():
    with pytest.raises(TypeError):
        1 + TEN


def test_it_cannot_be_changed():
    with pytest.raises(AttributeError):
        TEN.cached_tokens = 1


def test_it_shows_its_counts():
    assert repr(TEN) == "Usage(input_tokens=10, output_tokens=2, cached_tokens=4)"


def test_replace_keeps_what_it_is_not_given():
    assert counts(dataclasses.replace(TEN, output_tokens=3)) == (10, 3, 4)
    assert counts(dataclasses.replace(TEN, cached_tokens=0)) == (10, 2, 0)


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_a_pickle_keeps_cached_tokens(protocol):
    assert counts(pickle.loads(pickle.dumps(TEN, protocol))) == (10, 2, 4)


def test_a_copy_keeps_cached_tokens():
    assert counts(copy.copy(TEN)) == counts(copy.deepcopy(TEN)) == (10, 2, 4)


@autograms_function()
async def keeps():
    await thought("Think.")
    local = user_globals["spent"] = get_memory().usage
    response = ModelResponse("text", local + local)
    await reply("Go on?")
    return [counts(local), counts(user_globals["spent"]), counts(response.usage)]


async def test_json_keeps_cached_tokens():
    bot = Autogram(keeps, model=paid("Hm."))
    memory = MemoryObject.from_json((await bot.apply("hi")).memory.to_json())
    assert counts(memory.usage) == (10, 2, 4)
    assert (await bot.apply("yes", memory)).func_return == [(10, 2, 4), (10, 2, 4), (20, 4, 8)]


async def test_a_store_keeps_cached_tokens(tmp_path):
    async with SQLiteStore(tmp_path / "chats.db") as store:
        await Autogram(keeps, model=paid("Hm."), store=store).reply("hi", conversation_id="a")
        result = await Autogram(keeps, store=store).apply("yes", conversation_id="a")
    assert counts(result.memory.usage) == result.func_return[0] == (10, 2, 4)


async def test_a_result_has_its_own_turns_tokens():
    async def program():
        await yes_or_no("Is it?")
        await checkpoint()
        await say_instruction("Answer.")

    bot = Autogram(autograms_function(program), model=paid("yes", "A", "dunno", "no", "B"))
    first, second = [await bot.apply("hi", conversation_id="a") for _ in range(2)]
    assert (counts(first.usage), counts(second.usage)) == ((20, 4, 8), (30, 6, 12))
    assert counts(second.memory.usage) == (50, 10, 20)


async def test_a_replayed_answer_costs_nothing():
    bot = Autogram(lambda: say_instruction(""), model=paid("A"))
    results = [await bot.apply("hi", conversation_id="a", message_id="1") for _ in range(2)]
    assert [counts(result.usage) for result in results] == [(10, 2, 4), (0, 0, 0)]


async def test_a_stream_and_a_side_turn_have_theirs():
    bot = Autogram(lambda: say_instruction(""), model=paid("A", "B"))
    async with bot.stream("hi", conversation_id="a") as stream:
        pass
    side = await bot.apply(conversation_id="a", func=lambda: thought("Think."))
    assert counts(stream.result.usage) == counts(side.usage) == (10, 2, 4)


@autograms_function()
async def reminds():
    await wait_until(5)
    await say_instruction("Remind.")


async def test_a_timers_result_has_its_tokens():
    bot, inbox = Autogram(reminds, model=paid("A"), clock=(clock := Clock())), Inbox()
    await bot.reply("hi", conversation_id="a")
    clock.now += 5
    await bot.run_due(inbox)
    assert [counts(result.usage) for _, result in inbox] == [(10, 2, 4)]


async def test_calls_on_other_memories_are_the_turns_too():
    async def aside():
        with use_memory(model=paid("Hm.")):
            await thought("Think.")

    async def program():
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(aside)
            tasks.start_soon(aside)

    result = await Autogram(program).apply("hi")
    assert (counts(result.usage), result.memory.usage) == ((20, 4, 8), Usage())


@pytest.mark.parametrize("reported", [Usage(3, 1), (3, 1), Usage(3.0, 1, cached_tokens=None)])
async def test_a_model_may_report_a_plain_pair(reported):
    bot = Autogram(lambda: say_instruction(""), model=paid(ModelResponse("A", reported)))
    assert counts((await bot.apply("hi")).usage) == (3, 1, 0)


async def test_an_answer_that_was_paid_for_and_refused_counts():
    async def program():
        with pytest.raises(ModelError):
            await thought("Think.")

    refusal = ModelError("No.", "refusal")
    refusal.usage = TEN
    assert counts((await Autogram(program, model=paid(refusal)).apply("hi")).usage) == (10, 2, 4)
