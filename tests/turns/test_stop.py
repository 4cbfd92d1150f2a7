"""`stream.stop()`: the model falls silent, no tool starts, and the turn commits."""

import json
import threading
from contextlib import suppress

import anyio
import pytest

from autograms_ctx import (
    Autogram,
    Message,
    MessageStart,
    ToolCall,
    ToolResult,
    TurnError,
    autograms_function,
    get_deps,
    reply,
    reply_instruction,
    say,
    say_instruction,
    thought,
    tool,
    yes_or_no,
)
from autograms_ctx.forms import confirm
from autograms_ctx.models import AnthropicModel, FallbackModel, ModelResponse, OpenAIModel
from autograms_ctx.testing import FunctionModel, ScriptedModel
from tests.support.providers import strict_answers
from tests.support.providers.stand_in import Handler, StandIn
from tests.support.providers.strict import ROUTES, Say, Strict, event_stream
from tests.support.talk import contents

pytestmark = pytest.mark.anyio

A = {"conversation_id": "a"}
PATIENCE = 30  # In seconds. Only a test that fails waits so long.


class User:
    """The reader of one turn. It is also the turn's deps, so that a tool can press Stop."""

    def __init__(self):
        self.events, self.ran = [], []

    async def send(self, bot, text="hi", *, stop_at=None, at_once=False, **options):
        """Read the turn, and stop it at the event `stop_at`."""
        with anyio.fail_after(PATIENCE):
            async with bot.stream(text, deps=self, **A | options) as self.stream:
                if at_once:
                    self.stream.stop()
                async for event in self.stream.events():
                    self.events.append(event)
                    if event == stop_at:
                        self.stream.stop()
        return self.stream.result

    @property
    def results(self):
        return [event for event in self.events if isinstance(event, ToolResult)]


async def test_a_stopped_iterator_is_closed():
    class Connection:
        is_open, pieces = True, ("Once",)

        def __aiter__(self):
            return self

        async def __anext__(self):
            if not self.pieces:
                await anyio.sleep_forever()
            (piece,), self.pieces = self.pieces, ()
            return piece

        async def aclose(self):
            await anyio.sleep(0)
            self.is_open = False

    connection = Connection()
    await User().send(Autogram(lambda: say(connection)), stop_at="Once")
    assert not connection.is_open


async def test_another_thread_may_stop_it():
    bot = Autogram(lambda: say(stalls("Once")))
    with anyio.fail_after(PATIENCE):
        async with bot.stream("hi") as stream:
            async for _ in stream:
                await anyio.to_thread.run_sync(stream.stop)
    assert stream.result.reply == "Once"


async def stalls(*pieces, closed=None):
    """An answer that never comes to its end."""
    try:
        for piece in pieces:
            yield piece
        await anyio.sleep_forever()
    finally:
        if closed is not None:
            closed.append(True)


def teller(*later, closed=None):
    """A model whose first answer stalls after "Once upon"."""
    answers = iter([stalls("Once", " upon", closed=closed), *later])
    return FunctionModel(lambda request: next(answers))


@autograms_function()
async def chat():
    while True:
        await reply_instruction("Talk.")


async def pay() -> str:
    get_deps(User).ran.append("pay")
    return "Paid."


async def slow() -> str:
    """Stop is pressed while it runs."""
    get_deps(User).stream.stop()
    await anyio.sleep(0)
    get_deps(User).ran.append("slow")
    return "Done."


@tool(read_only=True)
async def look() -> str:
    get_deps(User).ran.append("look")
    return "Found."


@autograms_function()
async def agreed(call):
    return await confirm("Shall I?")


@tool(approve=agreed)
async def refund() -> str:
    get_deps(User).ran.append("refund")
    return "Refunded."


@autograms_function()
async def agent():
    while True:
        await reply_instruction("Help.", tools=[pay, slow, look, refund])


def calls(*names):
    return [ToolCall(name, {}) for name in names]


# Text


async def test_the_answer_ends_where_it_is_and_is_committed():
    bot = Autogram(chat, model=teller(closed=(closed := [])))
    result = await (user := User()).send(bot, stop_at=" upon")
    (message,) = result.said
    assert user.events == [MessageStart(message.id), "Once", " upon", message]
    assert (message.text, result.finished, closed) == ("Once upon", False, [True])
    memory = await bot.replace(store=bot.store).load("a")
    assert (memory.messages()[-1], memory.last_failure) == (message, None)


async def test_the_next_turn_is_whole_and_its_model_sees_what_the_user_saw():
    bot = Autogram(chat, model=(model := teller("The end.")))
    await User().send(bot, stop_at=" upon")
    assert (await User().send(bot, "go on")).reply == "The end."
    assert [item.text for item in model.requests[-1].items[:-1]] == ["hi", "Once upon"]


async def test_a_replay_gives_the_stopped_answer():
    bot = Autogram(chat, model=teller())
    first = await User().send(bot, stop_at=" upon", message_id="m")
    again = await User().send(bot, message_id="m")
    assert (again.replayed, again.said) == (True, first.said)


async def test_a_replay_is_whole_although_it_is_stopped():
    bot = Autogram(chat, model=ScriptedModel(["Hello."]))
    await User().send(bot, message_id="m")
    assert (await User().send(bot, at_once=True, message_id="m")).reply == "Hello."


async def test_a_stopped_answer_can_be_regenerated():
    bot = Autogram(chat, model=teller("Better."), undo=1)
    await User().send(bot, stop_at=" upon", message_id="m")
    await bot.rewind("a", "m")
    assert contents((await User().send(bot, message_id="m")).memory) == ["hi", "Better."]


async def test_a_stop_before_the_turn_starts_keeps_the_message_and_asks_no_model():
    bot = Autogram(chat, model=(model := ScriptedModel(["Hello."])))
    result = await (user := User()).send(bot, at_once=True)
    assert (user.events, model.requests, contents(result.memory)) == ([], [], ["hi"])
    assert (await bot.reply("again", **A))[0] == "Hello."


async def test_a_stream_can_be_stopped_before_it_is_entered():
    (stream := Autogram(chat, model=teller()).stream("hi", **A)).stop()
    async with stream:
        assert [piece async for piece in stream] == []
    assert contents(stream.result.memory) == ["hi"]


async def test_a_stop_before_the_first_word_leaves_no_message():
    async def thinks(request):
        user.stream.stop()
        await anyio.sleep_forever()

    result = await (user := User()).send(Autogram(chat, model=FunctionModel(thinks)))
    assert (user.events, result.said, contents(result.memory)) == ([], [], ["hi"])


@pytest.mark.parametrize("piece", ["\n ", "<think>Hm"], ids=["space", "reasoning"])
async def test_a_stop_after_what_would_not_be_shown_leaves_no_message(piece):
    async def begins(request):
        yield piece
        user.stream.stop()
        await anyio.sleep_forever()

    result = await (user := User()).send(Autogram(chat, model=FunctionModel(begins)))
    assert contents(result.memory) == ["hi"]


async def test_what_a_model_writes_before_it_next_waits_is_both_streamed_and_stored():
    async def hasty(request):
        yield "Once"
        user.stream.stop()
        yield " upon"
        await anyio.sleep(0)
        yield " a time"

    result = await (user := User()).send(Autogram(chat, model=FunctionModel(hasty)))
    assert "".join(user.events[1:-1]) == contents(result.memory)[-1] == "Once upon"


async def test_the_program_gets_the_text_so_far_and_goes_on_to_its_pause():
    @autograms_function()
    async def root():
        texts = [await say_instruction("Tell."), await say_instruction("Tell more.")]
        await say("Fixed.")
        await reply("More?", data=texts, choices=["yes"])

    result = await User().send(Autogram(root, model=(model := teller())), stop_at=" upon")
    assert (result.messages, result.data) == (["Once upon", "Fixed.", "More?"], ["Once upon", ""])
    assert len(model.requests) == len(result.said[-1].choices) == 1


async def test_thoughts_and_decisions_are_still_made():
    @autograms_function()
    async def root():
        await say_instruction("Tell.")
        await reply(f"{await thought('Think.')} {await yes_or_no('Is it so?')}")

    result = await User().send(Autogram(root, model=teller("Hm.", "Yes")), stop_at=" upon")
    assert result.messages == ["Once upon", "Hm. True"]


async def test_answers_that_are_written_side_by_side_all_end():
    @autograms_function()
    async def root():
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(say_instruction, "One.")
            tasks.start_soon(say_instruction, "Two.")
        await reply("More?")

    async def answer(request):
        await anyio.sleep(0)
        return stalls("Once")

    result = await User().send(Autogram(root, model=FunctionModel(answer)), stop_at="Once")
    assert result.messages[-1] == "More?"


async def test_a_program_that_waits_for_some_text_fails_and_does_not_spin():
    @autograms_function()
    async def root():
        for _ in range(10_000):
            with suppress(TurnError):
                if await say_instruction("Tell."):
                    break

    with pytest.raises(TurnError, match="was stopped"):
        await User().send(Autogram(root, model=teller()), at_once=True)


async def test_an_async_iterable_ends_and_is_closed():
    @autograms_function()
    async def root():
        await reply("More?", data=await say(stalls("Once", " upon", closed=get_deps(User).ran)))

    result = await (user := User()).send(Autogram(root), stop_at=" upon")
    assert (result.messages, result.data, user.ran) == (["Once upon", "More?"], "Once upon", [True])


async def test_a_question_that_is_cut_off_keeps_its_choices():
    @autograms_function()
    async def root():
        return await reply(stalls("Tea or"), choices=["tea"])

    (message,) = (await User().send(bot := Autogram(root), stop_at="Tea or")).said
    assert (await bot.reply(choice=message.choices[0], **A))[0] == "tea"


async def test_an_iterable_that_comes_after_the_stop_says_nothing():
    @autograms_function()
    async def root():
        await reply("More?", data=await say(stalls("Once")))

    result = await User().send(Autogram(root), at_once=True)
    assert (result.messages, result.data) == (["More?"], "")


async def test_a_fallback_is_not_asked():
    model = FallbackModel(teller(), other := ScriptedModel(["Other."]))
    assert (await User().send(Autogram(chat, model=model), stop_at=" upon")).reply == "Once upon"
    assert other.requests == []


async def test_a_stop_after_the_end_changes_nothing():
    bot = Autogram(chat, model=ScriptedModel(["Hello.", "Again."]))
    await (user := User()).send(bot)
    user.stream.stop()
    assert (user.stream.result.reply, (await User().send(bot)).reply) == ("Hello.", "Again.")


async def test_a_stop_leaves_the_turn_ahead_of_it_alone():
    async def answer(request):
        await go_on.wait()
        return "Hello."

    bot, go_on = Autogram(chat, model=FunctionModel(answer)), anyio.Event()
    async with bot.stream("one", **A) as first, bot.stream("two", **A) as second:
        second.stop()
        go_on.set()
    assert (first.result.reply, second.result.reply) == ("Hello.", "")


async def test_a_cancel_after_a_stop_still_rolls_back():
    bot = Autogram(chat, model=teller())
    async with bot.stream("hi", **A) as stream:
        await anext(stream)
        stream.stop()
        assert stream.cancel()
    assert (memory := await bot.load("a")) is None or contents(memory) == []


async def test_a_failure_after_a_stop_is_still_a_failure():
    @autograms_function()
    async def root():
        await say_instruction("Tell.")
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        await User().send(Autogram(root, model=teller()), stop_at=" upon")


async def test_a_memory_without_an_id_gets_the_stopped_turn():
    bot = Autogram(chat, model=teller())
    result = await User().send(bot, stop_at=" upon", conversation_id=None)
    assert contents(result.memory) == ["hi", "Once upon"]


# Tools


async def test_a_running_tool_finishes_and_the_model_is_not_asked_again():
    bot = Autogram(agent, model=(model := ScriptedModel([calls("slow")])))
    result = await (user := User()).send(bot)
    assert ([x.text for x in user.results], result.said, len(model.requests)) == (["Done."], [], 1)


@pytest.mark.parametrize("later", [["pay"], ["look", "look"], ["refund"]], ids="-".join)
async def test_later_calls_do_not_start_and_the_next_turns_model_is_told(later):
    bot = Autogram(agent, model=(model := ScriptedModel([calls("slow", *later), "Fine."])))
    result = await (user := User()).send(bot)
    assert (user.ran, result.said) == (["slow"], [])
    await user.send(bot, "and?")
    done, *others = [x for item in model.requests[-1].items for x in getattr(item, "results", ())]
    assert (done.text, user.ran, len(others)) == ("Done.", ["slow"], len(later))
    assert all(x.is_error and "stopped" in x.text and "did not run" in x.text for x in others)


async def test_the_next_turn_has_its_tools_again():
    bot = Autogram(agent, model=ScriptedModel([calls("slow", "pay"), calls("pay"), "Fine."]))
    await (user := User()).send(bot)
    assert ((await user.send(bot, "go on")).reply, user.ran) == ("Fine.", ["slow", "pay"])


async def test_the_calls_of_an_answer_that_was_cut_off_are_not_made():
    model = FunctionModel(lambda request: stalls(ToolCall("pay", {}), "Paying"))
    result = await (user := User()).send(Autogram(agent, model=model), stop_at="Paying")
    assert (result.reply, user.ran, user.results) == ("Paying", [], [])


async def test_what_was_said_with_a_call_is_the_loops_result():
    @autograms_function()
    async def root():
        await reply("More?", data=await say_instruction("Help.", tools=[slow]))

    model = ScriptedModel([ModelResponse("A moment.", tool_calls=calls("slow"))])
    result = await User().send(Autogram(root, model=model))
    assert (result.messages, result.data) == (["A moment.", "More?"], "A moment.")


async def test_a_call_does_not_start_if_the_stop_came_during_its_approval():
    async def check(call):
        get_deps(User).stream.stop()
        return True

    bot = Autogram(
        lambda: say_instruction("Help.", tools=[tool(pay, approve=check)]),
        model=ScriptedModel([calls("pay")]),
    )
    await (user := User()).send(bot)
    assert (user.ran, [x.is_error for x in user.results]) == ([], [True])


async def test_a_yes_that_is_stopped_at_once_does_not_run_the_call():
    bot = Autogram(agent, model=ScriptedModel([calls("refund"), "Fine."]))
    await (user := User()).send(bot)
    await user.send(bot, "yes", at_once=True)
    assert ((await user.send(bot, "yes")).reply, user.ran) == ("Fine.", [])


async def test_an_approval_that_was_asked_for_stays_open():
    bot = Autogram(agent, model=ScriptedModel([calls("refund"), "Fine."]))
    await (user := User()).send(bot, stop_at="Shall I?")
    assert ((await user.send(bot, "yes")).reply, user.ran) == ("Fine.", ["refund"])


async def test_an_approval_whose_question_was_never_said_takes_no_yes():
    @autograms_function()
    async def asks(call):
        get_deps(User).stream.stop()
        await reply_instruction("Ask whether to pay.")
        return True

    @autograms_function()
    async def root():
        while True:
            await reply_instruction("Help.", tools=[tool(pay, approve=asks)])

    bot = Autogram(root, model=ScriptedModel([calls("pay"), "Fine.", "Fine."]))
    await (user := User()).send(bot)
    assert not any(isinstance(event, Message) for event in user.events)
    await bot.reply("yes", deps=user, **A)
    assert user.ran == []


async def test_a_paused_tool_goes_on_to_its_end():
    @autograms_function()
    async def book() -> str:
        return f"Booked for {await reply('When?')}."

    @autograms_function()
    async def root():
        await reply_instruction("Help.", tools=[book])

    await (user := User()).send(bot := Autogram(root, model=ScriptedModel([calls("book")])))
    await user.send(bot, "today", at_once=True)
    assert [x.text for x in user.results] == ["Booked for today."]


@autograms_function()
async def ponder():
    await reply(await thought("Think.", tools=[slow, pay]))


async def test_a_thought_is_finished_from_the_results_that_it_has():
    model = ScriptedModel([calls("slow", "pay"), "Half done."])
    result = await (user := User()).send(Autogram(ponder, model=model))
    assert (result.reply, user.ran, list(model.requests[-1].tools)) == ("Half done.", ["slow"], [])


async def test_the_calls_that_a_thought_was_already_asking_for_do_not_start():
    def answer(request):
        user.stream.stop()
        return calls("pay") if request.tools else "Not done."

    result = await (user := User()).send(Autogram(ponder, model=FunctionModel(answer)))
    assert (result.reply, user.ran) == ("Not done.", [])


async def test_a_loop_inside_a_tool_starts_no_tool_either():
    async def helper() -> str:
        return await thought("Think.", tools=[slow, pay])

    model = ScriptedModel([calls("helper"), calls("slow", "pay"), "Half done."])
    bot = Autogram(lambda: say_instruction("Help.", tools=[helper]), model=model)
    await (user := User()).send(bot)
    assert (user.ran, user.results[-1].text) == (["slow"], "Half done.")


async def test_a_call_that_never_started_does_not_stand_in_the_way_of_a_rewind():
    def answer(request):
        user.stream.stop()
        return calls("pay") if request.tools else "Not done."

    bot = Autogram(ponder, model=FunctionModel(answer), undo=1)
    await (user := User()).send(bot, message_id="m")
    await bot.rewind("a", "m")
    assert contents(await bot.load("a")) == []


# Observers


async def test_observers_see_a_turn_that_succeeded_and_no_error():
    class Steps(list):
        def observe(self, step):
            self.append(step)

    await User().send(Autogram(chat, model=teller(), observers=[steps := Steps()]), stop_at=" upon")
    assert [type(x).__name__ for x in steps] == ["TurnStep", "ScopeStep", "ModelStep", "CommitStep"]
    assert (steps[0].reply, [step.error for step in steps]) == ("Once upon", [None] * 4)


# Providers


class StallingHandler(Handler):
    """It sends an answer up to its first text, and then waits for the client to hang up."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        _, events = self.server.write(body, Say("Once upon a time"))
        dumps = enumerate(map(json.dumps, events))
        first = next(place for place, event in dumps if '"Once' in event and "delta" in event)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        self.wfile.write(event_stream(events[: first + 1]).content)
        self.connection.settimeout(PATIENCE)
        with suppress(ConnectionError):
            self.connection.recv(1)
        self.server.hung_up.set()


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
async def test_the_connection_to_the_provider_is_closed(api):
    with StandIn() as server:
        server.RequestHandlerClass, server.hung_up = StallingHandler, threading.Event()
        server.write = getattr(strict_answers, api)
        if api == "anthropic":
            model = AnthropicModel("name", base_url=server.url)
        else:
            model = OpenAIModel("name", api=api, base_url=server.url)
        async with model:
            async with Autogram(chat, model=model).stream("hi", **A) as stream:
                piece = await anext(stream)
                stream.stop()
            assert stream.result.reply == piece
            assert await anyio.to_thread.run_sync(server.hung_up.wait, PATIENCE)


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("at_once", [True, False], ids=["at once", "between calls"])
async def test_each_provider_takes_the_history_that_a_stop_leaves(route, at_once):
    provider = Strict(route, lambda seen: calls("slow", "pay"))
    await User().send(bot := Autogram(agent, model=provider.model), at_once=at_once)
    provider.answer = lambda seen: "Fine."
    assert ((await bot.reply("and?", **A))[0], provider.refused) == ("Fine.", [])


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("route", ROUTES)
async def test_each_provider_takes_the_last_request_of_a_stopped_thought(route):
    provider = Strict(route, lambda seen: "Half." if provider.seen[1:] else calls("slow", "pay"))
    result = await User().send(Autogram(ponder, model=provider.model))
    assert (result.reply, provider.refused) == ("Half.", [])
