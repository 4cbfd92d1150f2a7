"""How a tool loop ends when the model has no more to say, never stops, or waits for a slow tool."""

import threading
from datetime import timedelta

import anyio
import pytest

from autograms_ctx import (
    Autogram,
    Limits,
    MemoryObject,
    ModelError,
    ToolCall,
    autograms_function,
    get_turn,
    reply,
    reply_instruction,
    say_instruction,
    thought,
    tool,
)
from autograms_ctx.models import ModelResponse
from autograms_ctx.testing import FunctionModel, ScriptedModel

pytestmark = pytest.mark.anyio

SAVE = ToolCall("save")


async def save() -> str:
    return "Saved."


@autograms_function()
async def ask_name() -> str:
    return await reply("Name?")


async def hang() -> str:
    await anyio.sleep_forever()


@autograms_function()
async def chat():
    while True:
        await reply_instruction("Help.", tools=[save, ask_name, tool(hang, timeout=0.01)])


def bot_with(model, *tools):
    return Autogram(lambda: say_instruction("Help.", tools=tools), model=model)


async def said(bot, text, is_streamed):
    if not is_streamed:
        return (await bot.reply(text, conversation_id="a"))[0]
    async with bot.stream(text, conversation_id="a") as stream:
        return "".join([piece async for piece in stream])


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize("empty", ["", "\n", "<think>Done.</think>", ModelError("None.", "empty")])
async def test_an_empty_answer_ends_the_loop_with_what_was_said(empty, is_streamed):
    model = ScriptedModel([ModelResponse("I will save it.", tool_calls=[SAVE]), empty, "Bye."])
    bot = Autogram(chat, model=model)
    assert await said(bot, "Save it.", is_streamed) == "I will save it."
    assert await said(bot, "Thanks.", is_streamed) == "Bye."


@pytest.mark.parametrize("is_streamed", [False, True])
async def test_the_model_is_asked_again_if_nothing_was_said(is_streamed):
    model = ScriptedModel([SAVE, "", "It is saved."])
    assert await said(Autogram(chat, model=model), "Save it.", is_streamed) == "It is saved."
    assert [result.text for result in model.requests[2].tool_results] == ["Saved."]


async def test_what_was_said_before_a_pause_is_no_answer_to_the_next_message():
    asking = ModelResponse("Let me ask.", tool_calls=[ToolCall("ask_name")])
    bot = Autogram(chat, model=ScriptedModel([asking, "", "Hello, Ann."]))
    await said(bot, "hi", False)
    assert await said(bot, "Ann", False) == "Hello, Ann."


async def test_the_text_beside_a_call_is_not_the_result_of_a_thought():
    model = ScriptedModel([ModelResponse("Let me see.", tool_calls=[SAVE]), "", "Seven."])
    result = await Autogram(lambda: thought("Count.", tools=[save]), model=model).apply("hi")
    assert result.func_return == "Seven."


async def test_a_model_that_stays_silent_is_an_error():
    model = ScriptedModel([SAVE, *[""] * 9])
    with pytest.raises(ModelError) as raised:
        await said(Autogram(chat, model=model), "Save it.", False)
    assert (raised.value.kind, len(model.requests)) == ("empty", 4)


@pytest.mark.parametrize("is_streamed", [False, True])
async def test_at_the_last_step_the_model_answers_without_tools(is_streamed):
    model = FunctionModel(lambda request: SAVE if request.tools else "I gave up.")
    bot = Autogram(chat, model=model, limits=Limits(tool_steps=3))
    for _ in range(2):
        assert await said(bot, "Save it.", is_streamed) == "I gave up."
    assert [bool(request.tools) for request in model.requests] == [True, True, True, False] * 2
    assert model.requests[3].tool_results[0].text == "Saved."
    assert "No more tools" in model.requests[3].items[0].text


async def test_the_model_is_told_of_a_call_that_timed_out():
    model = ScriptedModel([[ToolCall("hang"), SAVE], "Sorry."])
    assert await said(Autogram(chat, model=model), "hi", False) == "Sorry."
    late, saved = model.requests[1].tool_results
    assert late.is_error and "timed out" in late.text and "may have had" in late.text
    assert saved.text == "Saved."


async def test_a_time_out_is_kept_across_a_pause():
    model = ScriptedModel([[ToolCall("ask_name"), ToolCall("hang")], "Sorry."])
    _, memory = await Autogram(chat, model=model).reply("hi")
    with anyio.fail_after(60):
        await Autogram(chat, model=model).reply("Ann", MemoryObject.from_json(memory.to_json()))
    assert "timed out" in model.requests[1].tool_results[1].text


async def test_a_call_that_is_repeated_after_its_time_out_has_the_same_key():
    keys = []

    @tool(timeout=timedelta(milliseconds=10))
    async def pay() -> None:
        keys.append(get_turn().key)
        await anyio.sleep_forever()

    await bot_with(ScriptedModel([ToolCall("pay"), ToolCall("pay"), "Sorry."]), pay).reply("hi")
    assert len(keys) == 2 and keys[0] == keys[1]


@pytest.mark.parametrize("read_only", [False, True])
async def test_a_plain_function_times_out_too(read_only):
    done = threading.Event()
    model = ScriptedModel([[ToolCall("wait")] * 2, "Sorry."])
    wait = tool(lambda: done.wait(60), name="wait", timeout=0.01, read_only=read_only)
    await bot_with(model, wait).reply("hi")
    done.set()
    assert ["timed out" in x.text for x in model.requests[1].tool_results] == [True, True]


async def test_the_wait_for_an_approval_is_not_timed():
    async def slowly(call):
        await anyio.sleep(0.05)
        return True

    model = ScriptedModel([SAVE, "Done."])
    await bot_with(model, tool(save, approve=slowly, timeout=0.01, checkpoint=False)).reply("hi")
    assert model.requests[1].tool_results[0].text == "Saved."


async def test_a_tools_own_timeout_error_is_not_taken_for_its_time_out():
    async def fetch() -> None:
        raise TimeoutError("its own")

    with pytest.raises(TimeoutError, match="its own"):
        await bot_with(ScriptedModel([ToolCall("fetch")]), tool(fetch, timeout=60)).reply("hi")


@pytest.mark.parametrize(
    ("function", "timeout", "words"),
    [(ask_name, 5, "its waits"), (save, 0, "above 0"), (save, "5", "seconds or a timedelta")],
)
def test_a_time_out_that_cannot_work_is_refused(function, timeout, words):
    with pytest.raises((TypeError, ValueError), match=words):
        tool(function, timeout=timeout)


async def test_one_conversations_slow_plain_functions_hold_up_no_other():
    begun, done = [], threading.Event()

    @tool(read_only=True)
    def wait() -> bool:
        begun.append(None)
        return done.wait(20)

    def release() -> None:
        done.set()

    slow = ScriptedModel([[ToolCall("wait")] * 40, "Done."])
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(bot_with(slow, wait).reply, "hi")
        with anyio.fail_after(20):
            while len(begun) < 40:
                await anyio.sleep(0.01)
        await bot_with(ScriptedModel([ToolCall("release"), "Done."]), release).reply("hi")
    assert {result.text for result in slow.requests[1].tool_results} == {"true"}


async def test_a_call_that_timed_out_is_in_the_history_once_though_the_turn_fails_later():
    model = ScriptedModel([ToolCall("hang"), ModelError("It is down.", "connection"), "Sorry."])
    bot = Autogram(chat, model=model)
    with pytest.raises(ModelError):
        await said(bot, "hi", False)
    await said(bot, "Well?", False)
    assert str(model.requests[-1].items).count("timed out") == 1
