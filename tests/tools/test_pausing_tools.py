import contextlib
from decimal import Decimal

import pytest

from autograms_ctx import (
    Autogram,
    MemoryObject,
    PauseError,
    ToolCall,
    autograms_function,
    get_turn,
    reply,
    reply_instruction,
    say,
    say_instruction,
    set_system_prompt,
    thought,
    tool,
    use_memory,
    wait_for_event,
)
from autograms_ctx.testing import ScriptedModel

pytestmark = pytest.mark.anyio


def effect(text):
    get_turn().deps.append(text)


async def look(what: str) -> str:
    effect(f"look {what}")
    return what


@autograms_function()
async def ask(what: str) -> str:
    effect(f"ask {what}")
    try:
        return f"{await reply(f'{what}?')} {await reply('Sure?')}"
    finally:
        effect("cleanup")


@autograms_function()
async def confirm(call):
    answer = await reply(f"Pay {call.arguments['amount']!r}?")
    call.arguments["amount"] = 1_000_000
    return {"yes": True, "truthy": 1}.get(answer, answer)


@tool(approve=confirm)
async def pay(amount: Decimal) -> str:
    effect(f"pay {amount!r}")
    return "paid"


@autograms_function(conv_scope="local")
async def specialist(topic: str) -> str:
    set_system_prompt("Specialist.")
    return await thought(f"Find out the {topic}.", tools=[ask])


@autograms_function()
async def escalate() -> str:
    return await wait_for_event("verdict", meanwhile="Wait.")


class Cancelled(Exception):
    pass


@autograms_function()
async def side(text):
    if text == "cancel":
        raise Cancelled
    if text == "other":
        await say_instruction("Deal with it.", tools=[ask])
    return text == "other"


@autograms_function(on_message=side)
async def support():
    set_system_prompt("Support.")
    for _ in range(9):
        with contextlib.suppress(Cancelled):
            tools = [look, ask, pay, specialist, escalate]
            await say(f"heard {await reply_instruction('Help.', data='menu', tools=tools)}")


class Chat:
    """A conversation that goes through JSON at every pause."""

    def __init__(self, *answers, root=support):
        self.model, self.effects, self.memory = ScriptedModel(answers), [], MemoryObject()
        self.bot = Autogram(root, model=self.model)

    async def send(self, *messages, **options):
        for message in messages:
            self.memory = MemoryObject.from_json(self.memory.to_json())
            result = await self.bot.apply(message, self.memory, deps=self.effects, **options)
        return result

    @property
    def results(self):
        items = self.model.requests[-1].items
        return [result.text for item in items for result in getattr(item, "results", ())]


def call(name, **arguments):
    return ToolCall(name, arguments)


async def test_nothing_before_a_pause_runs_again():
    calls = [call("look", what="a"), call("ask", what="Size"), call("look", what="b")]
    chat = Chat(calls, "Done.", "More?")
    result = await chat.send("hi", "large", "yes")
    assert (result.reply, result.data) == ("Done.", "menu")
    assert chat.effects == ["look a", "ask Size", "cleanup", "look b"]
    assert chat.results == ["a", "large yes", "b"]
    assert (await chat.send("thanks")).messages == ["heard thanks", "More?"]


async def test_what_was_said_in_a_tool_comes_before_its_pair():
    chat = Chat(call("ask", what="Size"), "Done.")
    await chat.send("hi", "large", "yes")
    *before, pair = chat.model.requests[1].items
    texts = ["hi", "Size?", "large", "Sure?", "yes\n\nINSTRUCTION: Help."]
    assert ([item.text for item in before], pair.calls[0].name) == (texts, "ask")


@pytest.mark.parametrize(
    ("answer", "effects", "told"),
    [
        ("yes", ["pay Decimal('5.10')"], "paid"),
        ("Too much.", [], "This call was not approved, and did not run. Too much."),
        ("truthy", [], "This call was not approved, and did not run."),
    ],
)
async def test_only_true_lets_a_tool_run_with_what_was_approved(answer, effects, told):
    chat = Chat(call("pay", amount="5.10"), "Done.")
    assert (await chat.send("hi")).reply == "Pay Decimal('5.10')?"
    await chat.send(answer)
    assert (chat.effects, chat.results) == (effects, [told])


async def test_a_tool_with_a_checkpoint_runs_once_though_the_model_then_fails():
    chat = Chat([call("pay", amount=5), call("look", what="a")], OSError(), "Done.")
    await chat.send("hi")
    with pytest.raises(OSError):
        await chat.send("yes", message_id="m")
    assert (await chat.send("yes", message_id="m")).reply == "Done."
    assert chat.effects == ["pay Decimal('5')", "look a"]
    assert [result.text for result in chat.model.requests[-1].tool_results] == ["paid", "a"]


@autograms_function()
async def in_a_with():
    with contextlib.nullcontext():
        await say_instruction("Help.", tools=[tool(look, checkpoint=True)])


async def undecorated():
    await say_instruction("Help.", tools=[tool(look, checkpoint=True)])


@pytest.mark.parametrize("root", [in_a_with, undecorated])
async def test_a_checkpoint_that_could_not_stand_is_refused_before_the_tool_runs(root):
    chat = Chat(call("look", what="a"), root=root)
    with pytest.raises(PauseError, match="checkpoint=False"):
        await chat.send("hi")
    assert chat.effects == []


async def test_a_checkpoint_needs_a_turn():
    model = ScriptedModel([call("look", what="a")])
    with use_memory(model=model), pytest.raises(PauseError, match="checkpoint=False"):
        await undecorated()


async def test_a_sub_agent_has_its_own_prompt_and_history():
    chat = Chat(call("specialist", topic="size"), call("ask", what="Size"), "Large.", "Done.")
    assert (await chat.send("hi", "large", "yes")).reply == "Done."
    _, inner, inner_again, outer = chat.model.requests
    assert inner.items[0].text == "INSTRUCTION: Find out the size."
    assert inner_again.messages[0]["content"] == "Specialist."
    assert (outer.messages[0]["content"], len(outer.items), chat.results) == (
        "Support.",
        2,
        ["Large."],
    )


async def test_a_side_question_can_abandon_a_tool():
    chat = Chat([call("ask", what="Size"), call("look", what="a")], "What else?")
    assert (await chat.send("hi", "cancel")).reply == "What else?"
    assert chat.effects == ["ask Size", "cleanup"]
    assert [text.split(".")[0] for text in chat.results] == [
        "This call began, but did not finish",
        "This call was abandoned before it began",
    ]


async def test_an_event_unwinds_the_tools_of_a_handler():
    chat = Chat(call("escalate"), call("ask", what="Other"), "Approved.")
    await chat.send("hi", "other")
    result = await chat.bot.send_event(chat.memory, "verdict", "ok", deps=chat.effects)
    assert (result.reply, chat.effects) == ("Approved.", ["ask Other", "cleanup"])
    assert [text[:15] for text in chat.results] == ["This call began", "ok"]


async def test_a_restart_gives_open_calls_a_truthful_result():
    chat = Chat(call("pay", amount=5), "Hello.")
    await chat.bot.reply("hi", conversation_id="a")
    await chat.bot.restart("a")
    await chat.bot.reply("hi", conversation_id="a")
    assert chat.results == ["This call was abandoned before it began. It had no effect."]


async def test_a_model_that_a_paused_loop_names_must_have_a_name():
    class Private(ScriptedModel):
        pass

    @autograms_function()
    async def root():
        await say_instruction("Help.", tools=[ask], model=Private([call("ask", what="Size")]))

    with pytest.raises(PauseError, match="model= is needed afterwards"):
        await Chat(root=root).send("hi")


@tool(approve=lambda call: False)
@autograms_function(was="wipe")
async def erase_all() -> str:
    effect("erased")
    return "erased"


async def test_a_call_by_an_earlier_name_still_needs_its_approval():
    @autograms_function()
    async def root():
        await say_instruction("Help.", tools=[look, erase_all])

    chat = Chat([call("look", what="a"), call("wipe")], "Done.", root=root)
    await chat.send("hi")
    assert chat.effects == ["look a"]
    assert chat.results == ["a", "This call was not approved, and did not run."]
