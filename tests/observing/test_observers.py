"""What an observer is told, and that it cannot harm a turn."""

import asyncio
import functools
from contextlib import contextmanager, suppress

import anyio
import pytest

from autograms_ctx import (
    Autogram,
    LimitError,
    Limits,
    ModelError,
    NotWaitingError,
    PauseError,
    StoreError,
    ToolCall,
    ToolError,
    Usage,
    autograms_function,
    checkpoint,
    reply,
    say,
    say_instruction,
    thought,
    tool,
    use_memory,
    wait_for_event,
    wait_until,
    yes_or_no,
)
from autograms_ctx.observers import CommitStep, ModelStep, ScopeStep, ToolStep, TurnStep
from autograms_ctx.stores import InMemoryStore
from tests.observing.programs import TEN, Notes, paid, refunding, support, three_turns
from tests.support.clock import Clock, Inbox

pytestmark = pytest.mark.anyio


def watched(program, *answers, **options):
    return Autogram(program, model=paid(*answers), observers=[notes := Notes()], **options), notes


def path(step):
    return f"{path(step.parent)}/{step.name}" if step.parent else step.name


async def test_a_pause_ends_the_open_steps_and_the_next_turn_opens_them_again():
    await three_turns(Autogram(support, model=refunding(), observers=[notes := Notes()]))
    calls, scopes = notes.of(ToolStep), notes.of(ScopeStep)
    assert [(s.resumed, s.paused) for s in calls] == [(False, True), (True, True), (True, False)]
    assert [s.result and s.result.text for s in calls] == [None, None, "SECRET result"]
    assert [s.call.arguments for s in calls] == [{"order": "SECRET order"}] * 3
    assert [(s.resumed, s.paused) for s in scopes[::2]] == [(s.resumed, s.paused) for s in calls]
    assert [(s.kind, s.paused) for s in notes.of(TurnStep)] == [
        ("message", True),
        ("message", True),
        ("event", False),
    ]
    assert {(s.conversation_id, s.error) for s in notes} == {("a", None)}
    assert all(0 <= s.seconds <= s.parent.seconds for s in notes if s.parent)


@autograms_function()
async def sleeps():
    await wait_until(5)
    await say("Awake.")


async def test_a_timers_turn():
    (bot, notes), inbox = watched(sleeps, clock=(clock := Clock())), Inbox()
    await bot.reply("hi", conversation_id="a")
    clock.now += 5
    await bot.run_due(inbox)
    _, turn = notes.of(TurnStep)
    assert (turn.kind, turn.reply, turn.message_id) == ("timer", "Awake.", inbox[0][1].message_id)


async def test_a_wake_with_nothing_due_is_no_error():
    bot, notes = watched(sleeps)
    assert await bot.wake("a") is None
    assert [(s.kind, s.reply, s.error) for s in notes] == [("timer", None, None)]


async def test_a_side_turn_is_named_for_its_function_without_its_arguments():
    bot, notes = watched(sleeps)
    await bot.apply(conversation_id="a", func=functools.partial(say, "Notice."))
    assert [(s.kind, s.name, s.reply) for s in notes.of(TurnStep)] == [("side", "say", "Notice.")]


async def test_a_replayed_turn_has_no_steps_in_it():
    bot, notes = watched(lambda: say_instruction(""), "A")
    for _ in range(2):
        notes.clear()
        await bot.reply("hi", conversation_id="a", message_id="1")
    assert [(s.replayed, s.reply, s.message_id, s.usage) for s in notes] == [
        (True, "A", "1", Usage())
    ]


async def test_a_refused_event_and_a_kept_one():
    bot, notes = watched(sleeps)
    await bot.reply("hi", conversation_id="a")
    notes.clear()
    with pytest.raises(NotWaitingError) as caught:
        await bot.send_event("a", "paid")
    await bot.send_event("a", "paid", keep=True)
    refused, commit, kept = notes
    assert (refused.event, refused.error, commit.parent) == ("paid", caught.value, kept)


async def test_a_failed_turn_has_its_tokens():
    @autograms_function()
    async def program():
        await thought("Think.")
        raise KeyError("lost")

    bot, notes = watched(program, "Hm.")
    with pytest.raises(KeyError) as caught:
        await bot.reply("hi")
    assert [step.error for step in notes] == [None, caught.value, caught.value]
    assert (notes[-1].usage, notes[-1].reply) == (TEN, None)


async def test_a_failed_commit():
    class Full(InMemoryStore):
        async def commit(self, *args, **kwargs):
            raise StoreError("full")

    bot, notes = watched(lambda: say_instruction(""), "A", store=Full())
    with pytest.raises(StoreError):
        await bot.reply("hi", conversation_id="a")
    _, commit, turn = notes
    assert (type(commit.error), type(turn.error), turn.usage) == (StoreError, StoreError, TEN)


async def test_a_cancelled_turn_has_its_tokens():
    async def program():
        await thought("Think.")
        scope.cancel()
        await anyio.sleep_forever()

    bot, notes = watched(program, "Hm.")
    with anyio.CancelScope() as scope:
        await bot.reply("hi")
    assert isinstance(notes[-1].error, anyio.get_cancelled_exc_class())
    assert notes[-1].usage == TEN


async def test_a_scope_that_a_refused_pause_unwinds_has_that_error():
    bot, notes = watched(sleeps)
    with pytest.raises(PauseError) as caught:
        await bot.apply(func=sleeps)
    assert [(step.error, step.paused) for step in notes] == [(caught.value, False)] * 2


async def test_each_attempt_of_a_model_is_a_step():
    too_long = ModelError("Too long.", "context_length")
    bot, notes = watched(lambda: yes_or_no("Is it?", max_turns=None), too_long, "dunno", "yes")
    await bot.apply(conversation_id="a", func=lambda: say("Earlier."))
    await bot.reply("hi", conversation_id="a")
    attempts = [(s.error, s.response and s.response.text, s.usage) for s in notes.of(ModelStep)]
    assert attempts == [(too_long, None, Usage()), (None, "dunno", TEN), (None, "yes", TEN)]


def missing() -> str:
    raise ToolError("Not there.")


def broken() -> str:
    raise KeyError("bug")


@pytest.mark.parametrize("neighbours", [0, 1])
@pytest.mark.parametrize(
    ("name", "known", "error", "told"),
    [
        ("missing", True, ToolError, True),
        ("x", False, ToolError, True),
        ("broken", True, KeyError, None),
    ],
)
async def test_a_tool_call_that_fails(neighbours, name, known, error, told):
    calls = [ToolCall(name)] * (1 + neighbours)
    tools = [tool(function, read_only=True) for function in (missing, broken)]
    bot, notes = watched(lambda: thought("", tools=tools), calls, "Done.")
    with suppress(KeyError):
        await bot.reply("hi")
    found = [(s.known, type(s.error), s.result and s.result.is_error) for s in notes.of(ToolStep)]
    assert found == [(known, error, told)] * len(calls)


@autograms_function()
async def asks(call):
    return await reply("Sure?") == "yes"


@tool(approve=asks)
def pay() -> str:
    return "Paid."


@autograms_function()
async def pays():
    await say_instruction("", tools=[pay])


async def test_a_call_has_its_approval_in_it_and_ends_before_its_checkpoint():
    bot, notes = watched(pays, [ToolCall("pay")], ModelError("Down."), "Done.")
    await bot.reply("hi", conversation_id="a")
    notes.clear()
    with pytest.raises(ModelError):
        await bot.reply("yes", conversation_id="a")
    approval, call, commit = "pays/pays/pay/asks", "pays/pays/pay", "pays/commit"
    assert list(map(path, notes[:4])) == [approval, commit, call, commit]
    assert notes[1].checkpoint and notes[3].checkpoint
    await bot.reply("again", conversation_id="a")
    assert len(notes.of(ToolStep)) == 1


@autograms_function()
async def saves():
    await checkpoint()


async def test_a_checkpoint_ends_no_scope():
    bot, notes = watched(saves)
    await bot.reply("hi")
    assert [type(step) for step in notes] == [CommitStep, ScopeStep, CommitStep, TurnStep]
    assert [step.checkpoint for step in notes.of(CommitStep)] == [True, False]


@autograms_function()
async def side_question(text):
    await reply("Which?")
    return True


@autograms_function(on_message=side_question)
async def waits():
    await wait_for_event("done")


async def test_a_handler_that_an_event_overtakes_has_no_error():
    bot, notes = watched(waits)
    for text in ("hi", "a question"):
        await bot.reply(text, conversation_id="a")
    notes.clear()
    await bot.send_event("a", "done")
    scopes = [(s.name, s.error, s.paused) for s in notes.of(ScopeStep)]
    assert scopes == [("side_question", None, False), ("waits", None, False)]


def passes_on(function):
    return functools.wraps(function)(lambda: function())


@autograms_function()
@passes_on
async def wrapped():
    await thought("Think.")


async def test_a_function_behind_a_plain_wrapper_is_one_scope():
    bot, notes = watched(lambda: wrapped(), "Hm.")
    await bot.reply("hi")
    assert list(map(path, notes[:2])) == ["<lambda>/wrapped/ScriptedModel", "<lambda>/wrapped"]
    assert len(notes.of(ScopeStep)) == 1


async def test_calls_on_another_memory_are_told():
    async def program():
        with use_memory(model=paid("Hm.")):
            await wrapped()

    bot, notes = watched(program)
    await bot.reply("hi")
    assert path(notes[0]) == "program/wrapped/ScriptedModel"


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_nothing_is_told_after_the_turn_has_ended(anyio_backend):
    go_on, tasks = anyio.Event(), []

    @autograms_function()
    async def job():
        with use_memory(model=paid("Hm.")):
            await go_on.wait()
            await wrapped()

    async def program():
        tasks.append(asyncio.create_task(job()))
        await anyio.sleep(0)

    bot, notes = watched(program)
    await bot.reply("hi")
    go_on.set()
    await tasks[0]
    assert list(map(path, notes)) == ["program/commit", "program/job", "program"]


class FailsAtOnce:
    def observe(self, step):
        raise asyncio.CancelledError


class FailsAtTheEnd:
    @contextmanager
    def observe(self, step):
        yield
        raise KeyError("bug")


class ReturnsNonsense:
    def observe(self, step):
        return 1


@pytest.mark.parametrize("faulty", [FailsAtOnce, FailsAtTheEnd, ReturnsNonsense])
async def test_an_observer_that_raises_fails_no_turn_and_no_other_observer(faulty, caplog):
    before, after = Notes(), Notes()
    await three_turns(Autogram(support, model=refunding(), observers=[before, faulty(), after]))
    assert before == after and before[-1].reply == "SECRET answer"
    assert caplog.text.count(f"The observer {faulty.__name__} failed") == len(before)


async def test_an_observer_cannot_swallow_an_error():
    class Swallows:
        def observe(self, step):
            return suppress(BaseException)

    bot = Autogram(support, model=refunding(), limits=Limits(depth=1), observers=[Swallows()])
    with pytest.raises(LimitError):
        await bot.reply("hi")


async def test_an_observer_is_not_told_of_what_it_does_itself(no_complaints):
    class Calls(list):
        def observe(self, step):
            if isinstance(step, ScopeStep):
                self.append(autograms_function(lambda: step.name)())

    await Autogram(saves, observers=[calls := Calls()]).reply("hi")
    assert calls == ["saves"]


class Awaits:
    async def observe(self, step): ...


class Yields:
    def observe(self, step):
        yield


@pytest.mark.parametrize(
    ("observers", "advice"),
    [
        (Yields(), "must be a list"),
        (None, "must be a list"),
        ([print], "method observe"),
        ([Notes], "method observe"),
        ([Awaits()], "cannot be async"),
        ([Yields()], "contextmanager"),
    ],
)
def test_what_is_no_observer_is_refused(observers, advice):
    with pytest.raises(TypeError, match=advice):
        Autogram(saves, observers=observers)


def test_replace_keeps_the_observers_unless_it_is_given_others():
    bot, notes = watched(saves)
    assert bot.replace(store=None).observers[0] is notes
    assert bot.replace(observers=[]).observers == ()
