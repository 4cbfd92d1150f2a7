"""A tool that ran is never forgotten, and a failed turn leaves nothing that blocks the next."""

import asyncio
from contextlib import asynccontextmanager, nullcontext, suppress

import anyio
import pytest

import autograms_ctx
from autograms_ctx import (
    Autogram,
    ModelError,
    StoreError,
    ToolCall,
    Usage,
    WaitTimeout,
    autograms_function,
    checkpoint,
    get_deps,
    get_turn,
    reply,
    reply_instruction,
    say,
    say_instruction,
    tool,
    wait_for_event,
)
from autograms_ctx.models import ModelResponse
from autograms_ctx.stores import InMemoryStore
from autograms_ctx.testing import FunctionModel, ScriptedModel
from tests.support.clock import Clock, Inbox
from tests.support.talk import contents

pytestmark = pytest.mark.anyio
TIMEOUT = ModelError("The model timed out.", "timeout")


class World:
    """What the tools have done. A call whose argument is in `failing` raises after its effect."""

    def __init__(self):
        self.done, self.keys, self.failing, self.balance = [], [], set(), 100
        self.hanging = anyio.Event()


async def mail(to: str) -> str:
    world = get_deps(World)
    world.done.append(to)
    world.keys.append(get_turn().key)
    if to in world.failing:
        raise ConnectionError
    if to == "slow":
        world.hanging.set()
        await anyio.sleep_forever()
    return "Sent."


@autograms_function()
async def supervisor(call):
    for _ in range(2):
        try:
            return await wait_for_event("verdict", timeout=60)
        except WaitTimeout:
            await say("Still waiting.")


PAY = tool(mail, name="pay", approve=supervisor)
SURE = tool(mail, name="sure", checkpoint=True)


async def look_up(what: str) -> str:
    return {"tea": "Found."}[what]


async def withdraw(amount: int) -> str:
    world = get_deps(World)
    if world.balance < amount:
        return "Refused."
    await anyio.lowlevel.checkpoint()
    world.balance -= amount
    return "Paid."


@autograms_function()
async def helper() -> str:
    await say_instruction("Help.", tools=[mail])
    raise KeyError


class Cancelled(Exception):
    pass


def cancels(text):
    if text == "cancel":
        raise Cancelled


@autograms_function(on_message=cancels)
async def agent():
    try:
        while True:
            await reply_instruction("Help.", tools=[mail, PAY, SURE, look_up, withdraw, helper])
    except Cancelled:
        return "Cancelled."


async def plain_agent():
    await say_instruction("Help.", tools=[mail])


@autograms_function()
async def agent_in_a_block():
    with nullcontext():
        await say_instruction("Help.", tools=[mail])


class Chat:
    def __init__(self, *answers, root=agent, **options):
        self.bot = Autogram(root, model=ScriptedModel(answers), clock=Clock(), **options)
        self.world = World()

    async def send(self, text, id=None):
        return await self.bot.apply(text, conversation_id="a", message_id=id, deps=self.world)

    async def fails(self, error, text, id=None):
        with pytest.raises(error) as caught:
            await self.send(text, id)
        return caught.value

    def verdict(self):
        return self.bot.send_event("a", "verdict", True, message_id="click", deps=self.world)

    @property
    def told(self):
        """The results in the model's last request."""
        items = self.bot.model.requests[-1].items
        return [result.text for item in items for result in getattr(item, "results", ())]


def call(name, to):
    return ToolCall(name, {"to": to})


@pytest.mark.parametrize("root", [agent, plain_agent, agent_in_a_block])
@pytest.mark.parametrize(("text", "id"), [("Mail it.", "m1"), ("Well?", "m2")])
async def test_the_model_sees_a_call_that_ran_before_it_timed_out(root, text, id):
    chat = Chat(call("mail", "x"), TIMEOUT, "Done.", root=root)
    await chat.fails(ModelError, "Mail it.", "m1")
    result = await chat.send(text, id)
    assert (chat.world.done, chat.told) == (["x"], ["Sent."])
    assert contents(result.memory) == [*dict.fromkeys(["Mail it.", text]), "Done."]


async def test_a_tool_without_a_checkpoint_is_forgotten():
    async def root():
        await say_instruction("Help.", tools=[tool(mail, checkpoint=False)])

    chat = Chat(call("mail", "x"), TIMEOUT, call("mail", "x"), "Done.", root=root)
    await chat.fails(ModelError, "Mail it.", "m1")
    await chat.send("Mail it.", "m1")
    assert (chat.told, len(set(chat.world.keys))) == (["Sent."], 1)


@autograms_function()
async def donation():
    amount = await reply("How much?")
    await plain_agent()
    return f"Gave {amount}."


@pytest.mark.parametrize(("text", "id"), [("20", "m1"), ("50", "m2")])
async def test_a_message_that_was_kept_with_its_calls_joins_no_other_answer(text, id):
    chat = Chat(call("mail", "x"), TIMEOUT, "Mailed.", root=donation)
    await chat.send("hi")
    await chat.fails(ModelError, "20", "m1")
    assert (await chat.send(text, id)).messages == ["Mailed.", f"Gave {text}."]


async def test_a_plain_call_that_raised_may_have_run_and_keeps_its_key():
    chat = Chat(call("mail", "x"), "I cannot tell. Again?", call("mail", "x"), "Done.")
    chat.world.failing = {"x"}
    await chat.fails(ConnectionError, "Mail it.")
    await chat.send("Did it work?")
    assert "may have had" in chat.told[0]
    chat.world.failing = set()
    await chat.send("yes")
    assert chat.world.keys == [chat.world.keys[0]] * 2


async def test_the_same_call_after_one_that_finished_has_a_new_key():
    chat = Chat(call("mail", "x"), TIMEOUT, call("mail", "x"), "Done.")
    await chat.fails(ModelError, "Mail it twice.", "m1")
    await chat.send("Mail it twice.", "m1")
    assert len(set(chat.world.keys)) == 2


async def failed_payment(*later):
    chat = Chat(call("pay", "x"), *later)
    await chat.send("Pay.")
    chat.world.failing = {"x"}
    with pytest.raises(ConnectionError):
        await chat.verdict()
    chat.world.failing = set()
    return chat


async def test_an_approved_call_that_raised_may_have_run():
    chat = await failed_payment("I cannot tell.")
    assert (await chat.send("Did it work?")).reply == "I cannot tell."
    assert (chat.world.done, "may have had" in chat.told[0]) == (["x"], True)


async def test_a_reminder_does_not_change_the_key_of_an_approved_call():
    chat = await failed_payment("Paid.")
    chat.bot.clock.now += 60
    await chat.bot.run_due(Inbox())
    assert (await chat.verdict()).reply == "Paid."
    assert chat.world.keys == [chat.world.keys[0]] * 2


@autograms_function(on_message=cancels)
async def order():
    try:
        await reply("Ship it?")
        await checkpoint()
        await say_instruction("Say that it ships.")
        await mail("shipping")
    except Cancelled:
        return "Cancelled."


async def test_a_handler_hears_a_message_after_a_checkpoint():
    chat = Chat(TIMEOUT, "It ships.", root=order)
    await chat.send("hi")
    await chat.fails(ModelError, "yes", "m1")
    assert ((await chat.send("cancel", "m2")).reply, chat.world.done) == ("Cancelled.", [])


async def test_another_message_calls_off_what_a_cancelled_stream_left_open():
    chat = Chat([call("sure", "x"), call("mail", "slow"), call("mail", "z")], "Stopped.")
    async with chat.bot.stream("Mail them.", conversation_id="a", deps=chat.world) as stream:
        await chat.world.hanging.wait()
        stream.cancel()
    with anyio.fail_after(60):
        assert (await chat.send("No, stop!")).reply == "Stopped."
    assert chat.world.done == ["x", "slow"]
    assert [text[:20] for text in chat.told] == [
        "Sent.",
        "This call began, but",
        "This call was abando",
    ]
    assert chat.bot.model.requests[-1].items[-1].text.startswith("No, stop!")


async def test_a_call_that_its_caller_cancels_is_remembered():
    chat = Chat(call("mail", "slow"), "I cannot tell.")
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(chat.send, "Mail it.")
        await chat.world.hanging.wait()
        tasks.cancel_scope.cancel()
    await chat.send("Well?")
    assert "may have had" in chat.told[0]


@pytest.mark.parametrize(
    "answers",
    [
        [[call("sure", "x"), ToolCall("look_up", {"what": "typo"})]],
        [ToolCall("helper"), call("sure", "x"), call("mail", "x"), "Mailed."],
    ],
    ids=["a neighbour", "a sub-agent"],
)
async def test_a_call_that_always_raises_blocks_no_later_message(answers):
    chat = Chat(*answers, "Sorry.")
    await chat.fails(KeyError, "Do it.")
    assert (await chat.send("Hello?")).messages[-1] == "Sorry."
    assert chat.world.done == ["x"]


async def test_calls_run_one_after_another():
    chat = Chat([ToolCall("withdraw", {"amount": 80})] * 2, "Done.")
    await chat.send("Twice.")
    assert (chat.told, chat.world.balance) == (["Paid.", "Refused."], 20)


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_tool_that_awaits_a_cancelled_task_stops_no_neighbour(anyio_backend):
    steps = []

    async def stray() -> None:
        (future := asyncio.Future()).cancel()
        await future

    async def count() -> None:
        for step in range(3):
            await asyncio.sleep(0)
            steps.append(step)

    async def root():
        await say_instruction("Help.", tools=[tool(x, read_only=True) for x in (count, stray)])

    chat = Chat([ToolCall("count"), ToolCall("stray")], "Done.", root=root)
    await chat.fails(asyncio.CancelledError, "Go.")
    assert steps == [0, 1, 2]


class Counting(InMemoryStore):
    commits = 0

    async def commit(self, *args, **kwargs):
        self.commits += 1
        await super().commit(*args, **kwargs)


READING = tool(look_up, read_only=True)


@autograms_function()
async def reader():
    await reply_instruction("Help.", tools=[READING])


async def test_read_only_calls_need_no_commit():
    chat = Chat([ToolCall("look_up", {"what": "tea"})] * 2, "Done.", root=reader, store=Counting())
    await chat.send("Look.")
    assert (chat.told, chat.bot.store.commits) == (["Found."] * 2, 1)


@pytest.mark.parametrize("got_through", [False, True])
async def test_a_call_is_kept_though_its_commit_failed(got_through):
    class Flaky(Counting):
        async def commit(self, *args, **kwargs):
            if self.commits or got_through:
                await super().commit(*args, **kwargs)
            if self.commits <= 1 and not self.has_failed:
                self.has_failed, self.commits = True, 1
                raise StoreError

        has_failed = False

    chat = Chat(call("mail", "x"), "Done.", store=Flaky())
    await chat.fails(StoreError, "Mail it.", "m1")
    result = await chat.send("Mail it.", "m1")
    assert (chat.told, result.memory.last_failure.error) == (["Sent."], "StoreError")


@autograms_function()
async def booking():
    await mail("hold")
    try:
        await reply("Book it?")
        await say_instruction("Confirm.")
        await mail("book")
    except Cancelled:
        pass
    finally:
        await mail("release")
    await say_instruction("Thank them.")


@pytest.mark.parametrize(
    "answers",
    [[TIMEOUT, "Booked.", "Thanks."], ["Booked.", TIMEOUT, "Thanks."]],
    ids=["in the block", "after it"],
)
async def test_a_model_that_fails_leaves_a_cleanup_to_run_once(answers):
    chat = Chat(*answers, root=booking)
    await chat.send("hi")
    await chat.fails(ModelError, "yes", "m1")
    assert (await chat.send("yes", "m1")).messages == ["Booked.", "Thanks."]
    assert chat.world.done == ["hold", "book", "release"]


async def test_the_programs_own_error_runs_the_cleanup_and_ends_it():
    chat = Chat("Booked.", root=booking)
    await chat.send("hi")
    chat.world.failing = {"book"}
    error = await chat.fails(ConnectionError, "yes", "m1")
    assert "starts it afresh" in error.__notes__[0]
    assert (await chat.send("yes", "m1")).reply == "Book it?"
    assert chat.world.done == ["hold", "book", "release", "hold"]


@autograms_function()
async def forgiving():
    try:
        await booking()
    except (Cancelled, autograms_ctx.AutogramsError):
        return "Sorry."


async def test_a_cleanup_runs_if_the_program_catches_the_models_error():
    chat = Chat(TIMEOUT, root=forgiving)
    await chat.send("hi")
    assert ((await chat.send("yes")).reply, chat.world.done) == ("Sorry.", ["hold", "release"])


@autograms_function()
async def ask_and_mail(to: str) -> str:
    return await mail(to) if await reply("Sure?", timeout=60) == "yes" else "Nothing was sent."


@autograms_function()
async def asking_agent():
    await reply_instruction("Help.", tools=[ask_and_mail])


async def failed_after_its_question(id):
    chat = Chat(call("ask_and_mail", "x"), "Done.", root=asking_agent)
    await chat.send("Mail it.")
    chat.world.failing = {"x"}
    await chat.fails(ConnectionError, "yes", id)
    chat.world.failing, chat.bot.clock.now = set(), 9999
    await chat.bot.run_due(Inbox())
    return chat


async def test_a_tool_that_failed_after_its_question_takes_no_other_answer():
    chat = await failed_after_its_question("m1")
    result = await chat.send("Did it work?", "m2")
    assert (chat.world.done, "may have had" in chat.told[0]) == (["x"], True)
    assert contents(result.memory)[2:] == ["yes", "Did it work?", "Done."]


@pytest.mark.parametrize("id", ["m1", None])
async def test_a_tool_that_failed_after_its_question_goes_on_with_the_same_answer(id):
    chat = await failed_after_its_question(id)
    await chat.send("yes", id)
    assert (chat.told, chat.world.keys) == (["Sent."], [chat.world.keys[0]] * 2)


async def test_a_call_that_the_user_called_off_leaves_its_key_to_no_other():
    @autograms_function()
    async def hold(to: str) -> str:
        await mail(to)
        return await reply("Sure?")

    @autograms_function(on_message=cancels)
    async def root():
        for _ in range(2):
            with suppress(Cancelled):
                await say_instruction("Help.", tools=[hold])

    chat = Chat(*[call("hold", "x")] * 2, root=root)
    for text in "Hold it.", "cancel":
        await chat.send(text)
    assert len(set(chat.world.keys)) == 2


@autograms_function()
async def pricing():
    item = await reply("Which item?")
    await say_instruction("Note it.", tools=[mail])
    return {"tea": "2"}[item]


async def test_a_bad_answer_that_a_commit_holds_does_not_block_the_conversation():
    chat = Chat(call("mail", "x"), *["Noted."] * 3, root=pricing)
    await chat.send("hi")
    for _ in range(2):
        assert not hasattr(await chat.fails(KeyError, "tae"), "__notes__")
    assert "starts it afresh" in (await chat.fails(KeyError, "tea")).__notes__[0]
    assert ((await chat.send("hi")).reply, chat.world.done) == ("Which item?", ["x"])


async def test_the_retry_of_an_event_that_came_in_time_still_counts():
    @autograms_function()
    async def root():
        await wait_for_event("verdict", timeout=60)
        await say_instruction("Tell them.")

    chat = Chat(TIMEOUT, "Approved.", root=root)
    await chat.send("hi")
    with pytest.raises(ModelError):
        await chat.verdict()
    chat.bot.clock.now += 60
    assert (await chat.verdict()).reply == "Approved."


async def test_a_failed_turn_leaves_its_tokens_and_what_failed():
    async def root():
        await say_instruction("Greet.")
        raise KeyError("secret")

    chat = Chat(ModelResponse("Hi.", usage=Usage(7, 2)), root=root)
    await chat.fails(KeyError, "hi")
    memory = await chat.bot.load("a")
    assert (memory.usage, contents(memory), "secret" in memory.to_json()) == (
        Usage(7, 2),
        [],
        False,
    )
    assert memory.last_failure == autograms_ctx.Failure(time=1000, kind="message", error="KeyError")


@autograms_function()
async def refund():
    await wait_for_event("verdict")
    return f"Paid {get_deps(str)}."


@pytest.mark.parametrize("form", ["plain", "async", "block"])
async def test_each_turn_has_the_deps_of_its_conversation(form):
    async def fetch(id):
        return f"customer {id}"

    @asynccontextmanager
    async def block(id):
        yield f"customer {id}"

    deps = {"plain": "customer {}".format, "async": fetch, "block": block}[form]
    bot = Autogram(refund, deps=deps)
    await bot.reply("hi", conversation_id="a")
    assert (await bot.send_event("a", "verdict")).reply == "Paid customer a."


async def test_a_calls_own_deps_win():
    bot = Autogram(lambda: get_deps(str), deps=lambda id: 1 / 0)
    assert (await bot.reply("hi", deps="own"))[0] == "own"


@pytest.mark.parametrize("fails_at", ["open", "run", "close"])
async def test_a_turn_fails_with_its_deps_and_they_cannot_hide_its_failure(fails_at):
    @asynccontextmanager
    async def deps(id):
        if fails_at == "open":
            raise OSError
        try:
            yield 1
        except OSError:
            return
        raise OSError

    def answer(request):
        if fails_at == "run":
            raise OSError
        return "Booked."

    bot = Autogram(lambda: say_instruction("Book."), model=FunctionModel(answer), deps=deps)
    with pytest.raises(OSError):
        await bot.reply("hi", conversation_id="a")
    memory = await bot.load("a")
    assert (contents(memory), memory.last_failure.error) == ([], "OSError")


def test_a_bots_deps_must_be_a_function():
    with pytest.raises(TypeError, match="function of a conversation's id"):
        Autogram(refund, deps={"user": 1})


@autograms_function()
async def timed():
    await reply("Mail?", timeout=60)
    await plain_agent()
    await reply("More?")


async def test_a_cancellation_just_after_the_last_commit_takes_nothing_back():
    class Store(InMemoryStore):
        async def set_due(self, id, holder, at):
            if at is None:
                scope.cancel()
                await anyio.lowlevel.checkpoint()
            await super().set_due(id, holder, at)

    chat = Chat(call("mail", "x"), "Sent.", root=timed, store=Store())
    await chat.send("hi")
    with anyio.CancelScope() as scope:
        await chat.send("yes")
    memory = await Autogram(timed, store=chat.bot.store).load("a")
    assert contents(memory)[2:] == ["yes", "Sent.", "More?"]


@autograms_function()
async def one_refund():
    await wait_for_event("verdict")
    await checkpoint()
    await mail("refund")


async def test_an_event_that_an_ended_program_took_ends_no_wait_of_the_next():
    chat = Chat(root=one_refund)
    await chat.send("hi")
    chat.world.failing = {"refund"}
    with pytest.raises(ConnectionError):
        await chat.verdict()
    await chat.bot.restart("a")
    await chat.send("hi")
    assert ((await chat.verdict()).replayed, chat.world.done) == (True, ["refund"])
