"""A prompt that is set without the decorator reaches the scope that it runs in, or is refused."""

import anyio
import pytest

from autograms_ctx import (
    Autogram,
    ToolCall,
    ToolError,
    TurnError,
    append_system_prompt,
    autograms_function,
    get_system_prompt,
    reply,
    say_instruction,
    set_system_prompt,
    tool,
    use_memory,
    user_globals,
)
from autograms_ctx.models import ModelResponse
from autograms_ctx.testing import ScriptedModel

pytestmark = pytest.mark.anyio
A = {"conversation_id": "a"}


async def learn(skill: str):
    append_system_prompt(skill)


def learn_in_thread(skill: str):
    append_system_prompt(skill)


def learn_and_fail(skill: str):
    append_system_prompt(skill)
    raise ToolError("No more.")


@autograms_function()
async def learn_for_itself(skill: str):
    append_system_prompt(skill)


async def learn_in_a_task(skill: str):
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(learn, skill)


def calls(*skills):
    return ModelResponse("", tool_calls=[ToolCall("learn", {"skill": x}) for x in skills])


async def prompt_after(function, *responses, **options):
    """That of the model's last request, which the scope must still have after a pause."""
    skills = tool(function, name="learn", **options)

    @autograms_function()
    async def root():
        await say_instruction("Help.", tools=[skills])
        await reply("?")
        return [get_system_prompt()]

    bot = Autogram(root, model=ScriptedModel([*responses, "Done"]), system_prompt="Base")
    await bot.reply("hi", **A)
    sent = bot.model.requests[-1].messages[0]["content"]
    assert (await bot.apply("go", **A)).func_return == [sent]
    return sent


@pytest.mark.parametrize("function", [learn, learn_in_thread, learn_and_fail])
@pytest.mark.parametrize(
    "responses", [[calls("A"), calls("B")], [calls("A", "B")]], ids=["apart", "together"]
)
async def test_a_plain_tool_adds_to_its_scopes_prompt(function, responses):
    assert await prompt_after(function, *responses) == "Base\nA\nB"


@pytest.mark.parametrize("function", [learn, learn_in_thread])
async def test_read_only_tools_that_run_together_add_in_the_models_order(function):
    assert await prompt_after(function, calls("A", "B", "C"), read_only=True) == "Base\nA\nB\nC"


async def test_a_plain_tool_replaces_its_scopes_prompt():
    def become(skill: str):
        set_system_prompt(skill)

    assert await prompt_after(become, calls("A", "B")) == "B"


@pytest.mark.parametrize("function", [learn_for_itself, learn_in_a_task])
async def test_a_decorated_tool_and_a_tools_task_keep_their_prompt_to_themselves(function):
    assert await prompt_after(function, calls("A")) == "Base"


async def test_a_tool_adds_to_the_prompt_with_no_bot():
    @autograms_function()
    async def scope():
        await say_instruction("Help.", tools=[tool(learn_in_thread, name="learn")])
        return get_system_prompt()

    with use_memory(model=ScriptedModel([calls("A", "B"), "Done"])):
        set_system_prompt("Base")
        assert (await scope(), get_system_prompt()) == ("Base\nA\nB", "Base")


async def test_a_tools_prompt_stays_in_the_task_that_runs_its_loop():
    async def helper():
        await say_instruction("Help.", tools=[learn])

    @autograms_function()
    async def root():
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(helper)
        return [get_system_prompt()]

    bot = Autogram(root, model=ScriptedModel([calls("A"), "Done"]))
    assert (await bot.apply("hi")).func_return == [""]
    assert bot.model.requests[-1].messages[0]["content"] == "A"


@autograms_function()
async def checkpointed():
    await say_instruction("Help.", tools=[tool(learn_in_thread, name="learn", checkpoint=True)])


async def test_the_commit_after_a_tool_has_its_prompt():
    bot = Autogram(checkpointed, model=ScriptedModel([calls("A"), OSError("down"), "Done"]))
    with pytest.raises(OSError, match="down"):
        await bot.reply("hi", message_id="m1", **A)
    await bot.reply("hi", message_id="m1", **A)
    assert bot.model.requests[-1].messages[0]["content"] == "A"


@pytest.mark.parametrize("is_handled", [True, False])
async def test_a_plain_handler_adds_to_the_waiting_functions_prompt(is_handled):
    def notice(text):
        if text == "Bonjour":
            append_system_prompt("Speak French.")
        return is_handled and text == "Bonjour"

    @autograms_function(on_message=notice)
    async def root():
        while True:
            await reply(get_system_prompt())

    bot = Autogram(root, system_prompt="Base")
    texts = [(await bot.reply(text, **A))[0] for text in ("hi", "Bonjour", "Merci")]
    assert texts[-1] == "Base\nSpeak French."


@autograms_function()
async def chat():
    while True:
        await reply(get_system_prompt())


async def test_a_side_turn_is_told_that_it_cannot_change_a_paused_prompt():
    bot = Autogram(chat, system_prompt="Base")
    await bot.reply("hi", **A)
    with pytest.raises(TurnError, match="put @autograms_function on func"):
        await bot.apply(func=lambda: append_system_prompt("VIP"), **A)


async def test_a_decorated_side_turn_has_a_prompt_of_its_own():
    @autograms_function()
    def notice():
        append_system_prompt("Remind them.")
        return get_system_prompt()

    bot = Autogram(chat, system_prompt="Base")
    await bot.reply("hi", **A)
    assert (await bot.apply(func=notice, **A)).func_return == "Base\nRemind them."


async def test_a_prompt_function_is_told_that_it_cannot_set_the_prompt():
    def policy():
        append_system_prompt("More")
        return "Policy"

    with pytest.raises(TurnError, match="cannot read or set"):
        await Autogram(chat, system_prompt=policy).reply("hi")


def language():
    return f"Speak {user_globals.get('language', 'English')}."


def switch(to: str):
    user_globals["language"] = to


@pytest.mark.parametrize("is_the_bots", [True, False])
async def test_a_prompt_function_is_called_for_each_request(is_the_bots):
    @autograms_function()
    async def root():
        if not is_the_bots:
            set_system_prompt(language)
        await say_instruction("Help.", tools=[switch])

    model = ScriptedModel([ToolCall("switch", {"to": "French"}), "Voilà"])
    await Autogram(root, model=model, system_prompt=language if is_the_bots else "").reply("hi")
    sent = [request.messages[0]["content"] for request in model.requests]
    assert sent == ["Speak English.", "Speak French."]
