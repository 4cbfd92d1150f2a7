"""Forms in tools, approvals and handlers, and what goes on inside a form."""

import pytest

from autograms_ctx import (
    Autogram,
    ModelError,
    RedactError,
    ToolCall,
    WaitTimeout,
    autograms_function,
    checkpoint,
    get_deps,
    reply,
    reply_instruction,
    say,
    tool,
)
from autograms_ctx.forms import Cancelled, ask, confirm, fill
from autograms_ctx.stores import open_store
from autograms_ctx.testing import FunctionModel
from tests.forms.talking import DAY, FILLED, SHOWN, TIME, UNCLEAR, Table, Talk, booking, times
from tests.messages.helpers import Chat
from tests.support.clock import Clock

pytestmark = pytest.mark.anyio
GIVEN = {"name": "Ann", "time": "11:30", "guests": 2}


class Ledger(list):
    is_down = False


def record(text):
    if (ledger := get_deps(Ledger)).is_down:
        raise ConnectionError
    ledger.append(text)
    return text


@autograms_function()
async def reserve() -> str:
    """Reserve a table."""
    return record(str(await fill(Table, given=GIVEN, confirm=lambda table: f"Book {table}?")))


@tool(approve=lambda call: confirm("Wipe it all?"))
async def wipe() -> str:
    """Wipe everything."""
    return record("wiped")


@autograms_function()
async def agent():
    while True:
        await reply_instruction("Help.", tools=[reserve, wipe])


def waiter(request):
    """Calls the tool that the user has named, and says its result. It can read no form."""
    if request.output_schema:
        raise ModelError("No connection.", "connection")
    said = [x["content"] for x in request.messages if x["role"] == "user"]
    if request.tool_results:
        return request.tool_results[-1].text
    return next((ToolCall(x) for x in ("reserve", "wipe") if x in said[-1]), "Hello.")


def with_tools():
    return Talk(agent, Ledger(), model=FunctionModel(waiter))


async def test_a_form_in_a_tool():
    talk = with_tools()
    assert await talk.say("reserve", "Monday", "actually Tuesday") == "Book Ann, Tuesday 11:30, 2?"
    assert (await talk.say("yes"), talk.deps) == (
        "Ann, Tuesday 11:30, 2",
        ["Ann, Tuesday 11:30, 2"],
    )


@pytest.mark.parametrize("name", ["reserve", "wipe"])
async def test_a_cancel_ends_only_the_call(name):
    talk = with_tools()
    assert "The user has cancelled" in await talk.say(name, "cancel")
    assert (talk.deps, talk.result.finished) == ([], False)


@pytest.mark.parametrize(("answer", "effects"), [("yes", ["wiped"]), ("no", []), ("yes but", [])])
async def test_a_form_as_an_approval(answer, effects):
    talk = with_tools()
    await talk.say("wipe", answer)
    assert talk.deps == effects


@pytest.mark.parametrize(("again", "effects"), [("yes", 1), ("hello", 0)])
async def test_a_call_that_failed_after_its_form_is_repeated_or_abandoned(again, effects):
    ledger = Ledger()
    bot = Autogram(agent, model=FunctionModel(waiter), deps=lambda _: ledger)
    for text in "reserve", "Monday":
        await bot.reply(text, conversation_id="a")
    ledger.is_down = True
    with pytest.raises(ConnectionError):
        await bot.reply("yes", conversation_id="a")
    ledger.is_down = False
    text, memory = await bot.reply(again, conversation_id="a")
    assert (len(ledger), len(memory.stack), "Book" in text) == (effects, 1, False)


@autograms_function()
async def side(text):
    if text == "Is there parking?":
        await say("Yes, there is.")
    elif text == "What does it cost?":
        return "Nothing."
    elif text == "Can I leave a note?":
        await say(f"Noted: {await ask('What note?')}")
    elif text == "Can we drop it?":
        raise Cancelled("Dropped.")


@autograms_function()
async def with_side():
    table = await fill(
        Table, options={"time": times}, confirm=lambda t: f"Book {t}?", otherwise=side
    )
    return f"Booked {table}"


@pytest.mark.parametrize(
    ("messages", "text"),
    [
        (["Is there parking?"], "Yes, there is."),
        (["yes. Is there parking?"], "Yes, there is."),
        (["What does it cost?"], "Nothing."),
        (["Can I leave a note?", "Window seat"], "Noted: Window seat"),
        (["Can I leave a note?", "cancel"], "Cancelled."),
        (["What is love?"], f"{UNCLEAR} Please choose one of these: Yes, No."),
    ],
)
async def test_the_form_goes_on_after_otherwise(messages, text):
    assert await Talk(with_side).say(*FILLED, *messages) == f"{text}\n\n{SHOWN}"


async def test_a_message_can_have_a_value_and_a_question():
    text = await Talk(with_side).say("hi", "Ann", "Monday. Is there parking?")
    assert text == f"Yes, there is.\n\n{TIME}"


@autograms_function()
async def slow_side(text):
    if text == "Can I rate you?":
        await reply("Stars?", timeout=60)
    else:
        await checkpoint()
        await say(record("Looked it up."))


@autograms_function()
async def with_slow_side():
    return record(str(await fill(Table, given=GIVEN, otherwise=slow_side)))


async def test_a_time_out_in_otherwise_ends_only_the_digression():
    talk = Talk(with_slow_side, clock=(clock := Clock()))
    await talk.say("hi", "Can I rate you?")
    clock.now += 60
    assert (await talk.bot.wake(talk.memory)).reply == DAY


async def test_the_form_hears_the_message_after_a_failure_in_otherwise():
    ledger = Ledger()
    bot = Autogram(with_slow_side, deps=lambda _: ledger)
    await bot.reply("hi", conversation_id="a")
    ledger.is_down = True
    with pytest.raises(ConnectionError):
        await bot.reply("Monday. Is it far?", conversation_id="a")
    ledger.is_down = False
    text, _ = await bot.reply("cancel", conversation_id="a")
    assert (text, ledger) == ("Looked it up.\n\nCancelled.", ["Looked it up."])


def checker(key):
    return lambda values: key and None


CHECK = checker("a secret key")


@autograms_function()
async def with_global_check():
    await fill(Table, check=CHECK)


async def test_what_a_global_function_has_captured_is_not_stored():
    talk = Talk(with_global_check)
    await talk.say("hi")
    assert "secret" not in talk.memory.to_json()


async def test_a_question_that_is_sent_again_may_be_the_text():
    text = await Talk(with_side).say("hi", "Is there parking?", "Is there parking?")
    assert text.endswith('Is "Is there parking?" your answer?')


async def test_otherwise_can_cancel_the_form():
    assert await Talk(with_side).say(*FILLED, "Can we drop it?") == "Dropped."


@autograms_function()
async def closing(text):
    if text != "close my account":
        return False
    await say(f"Closed: {await confirm('Really?')}")
    return True


@autograms_function(on_message=closing)
async def with_handler():
    return await booking()


@pytest.mark.parametrize(("answer", "text"), [("yes", "Closed: True"), ("cancel", "Cancelled.")])
async def test_a_form_in_a_handler_leaves_the_interrupted_form_as_it_was(answer, text):
    talk = Talk(with_handler)
    assert await talk.say(*FILLED, "close my account", answer) == f"{text}\n\n{SHOWN}"


async def cross(chat, first, second):
    await chat.submit(first, author="Ann")
    await chat.submit(second, author="Bob")
    return await chat.serve()


async def filled_but_for_guests():
    chat = Chat(booking)
    for text in FILLED[:4]:
        await chat.tell(text)
    return chat


async def test_a_crossing_yes_does_not_confirm():
    chat = await filled_but_for_guests()
    assert set(await cross(chat, "2", "yes")) == {SHOWN}
    assert await chat.tell("yes") == ["Booked Ann, Monday 09:00, 2"]


async def test_a_crossing_message_changes_a_value():
    chat = await filled_but_for_guests()
    assert (await cross(chat, "2", "actually 11:30"))[-1] == "Book Ann, Monday 11:30, 2?"


async def test_a_crossing_text_is_not_taken_for_the_answer():
    chat = Chat(booking)
    assert set(await cross(chat, "hi", "anyone there")) == {"Who is it for?"}


@autograms_function()
async def unconfirmed():
    return str(await fill(Table, given=GIVEN))


async def test_a_crossing_message_does_not_end_a_form_that_has_no_confirmation():
    chat = Chat(unconfirmed)
    assert await cross(chat, "hi", "Monday") == [DAY, "Do you mean Monday?"]
    assert await chat.tell("yes") == ["Ann, Monday 11:30, 2"]


@autograms_function()
async def hurried():
    try:
        return str(await ask("How many?", int, timeout=60))
    except WaitTimeout:
        return "Too late."


async def test_each_question_has_its_time_out():
    talk = Talk(hurried, clock=(clock := Clock()))
    await talk.say("hi")
    clock.now += 50
    await talk.say("many")
    assert talk.memory.waiting.deadline == clock.now + 60
    clock.now += 60
    assert (await talk.bot.wake(talk.memory)).reply == "Too late."


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_form_goes_on_in_each_store(location):
    for text in *FILLED, "actually 3", "yes":
        async with open_store(location) as store:
            bot = Autogram(booking, store=store)
            assert await bot.check_stored() == []
            reply, _ = await bot.reply(text, conversation_id="a")
    assert reply == "Booked Ann, Monday 09:00, 3"


async def test_a_redacted_answer_is_gone_and_is_asked_for_again():
    bot = Autogram(booking)
    for text in FILLED:
        await bot.reply(text, conversation_id="a")
    await bot.redact("a", lambda text: text.replace("Ann", "[name]"))
    assert "Ann" not in (await bot.load("a")).to_json()
    assert (await bot.reply("yes", conversation_id="a"))[0] == "Who is it for?"


@autograms_function()
async def for_someone():
    await fill(Table, given={"name": await reply("Name?")})


async def test_the_message_that_began_a_form_is_redacted():
    bot = Autogram(booking)
    await bot.reply("my number is 555", conversation_id="a")
    await bot.redact("a", lambda text: text.replace("number", "[x]"))
    assert "number" not in (await bot.load("a")).to_json()


async def test_a_given_value_is_redacted():
    bot = Autogram(for_someone)
    assert [(await bot.reply(x, conversation_id="a"))[0] for x in ("hi", "Ann")][-1] == DAY
    await bot.redact("a", lambda text: text.replace("Ann", "[name]"))
    assert "Ann" not in (await bot.load("a")).to_json()


async def test_redact_does_not_change_what_a_tool_has_given_its_form():
    bot = Autogram(agent, model=FunctionModel(waiter), deps=lambda _: Ledger())
    await bot.reply("reserve", conversation_id="a")
    with pytest.raises(RedactError, match="tool call"):
        await bot.redact("a", lambda text: text.replace("Ann", "[name]"))
