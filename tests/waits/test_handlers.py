import pytest

from autograms_ctx import (
    Autogram,
    MemoryObject,
    Waiting,
    WaitTimeout,
    autograms_function,
    checkpoint,
    get_system_prompt,
    get_turn,
    reply,
    say,
    set_system_prompt,
    user_globals,
    wait_for_event,
)

pytestmark = pytest.mark.anyio


class Cancelled(Exception):
    pass


@autograms_function()
async def side(text):
    user_globals.setdefault("seen", []).append(text)
    if text == "hours?":
        set_system_prompt("Hours.")
        await say("Nine to five.")
        return True
    if text == "cancel":
        try:
            if await reply("Really?", timeout=get_turn().deps) == "yes":
                raise Cancelled
        finally:
            await say("(asked)")
        return True
    if text == "rude":
        await reply("Pardon?")
    return False


@autograms_function(conv_scope="local")
async def form():
    set_system_prompt("Form.")
    return f"{await reply('Name?', data=['button'])} {get_system_prompt()}"


@autograms_function(on_message=side)
async def desk():
    try:
        await say(await form())
        return await wait_for_event("verdict", timeout=60, meanwhile="Wait.")
    except Cancelled:
        return "Cancelled."
    except WaitTimeout:
        return "Too late."


async def talk(*messages, root=desk, clock=lambda: 0, deps=None):
    """The bot, the memory and the last result. The memory goes through JSON at each pause."""
    bot, memory = Autogram(root, clock=clock), MemoryObject()
    for message in "hi", *messages:
        result = await bot.apply(message, memory, deps=deps)
        memory = MemoryObject.from_json(memory.to_json())
    return bot, memory, result


@pytest.mark.parametrize(
    ("messages", "said"),
    [
        (["Guest"], ["Guest Form."]),
        (["hours?"], ["Nine to five.", "Name?"]),
        (["hours?", "Guest"], ["Guest Form."]),
        (["cancel"], ["Really?"]),
        (["cancel", ""], ["Really?"]),
        (["cancel", "yes"], ["(asked)", "Cancelled."]),
        (["cancel", "no"], ["(asked)", "Name?"]),
        (["cancel", "no", "Guest"], ["Guest Form."]),
        (["rude", "sorry"], ["rude Form."]),
        (["Guest", "well?"], ["Wait."]),
        (["Guest", "hours?"], ["Nine to five."]),
        (["Guest", "rude", "sorry"], ["Wait."]),
        (["Guest", "cancel", "yes"], ["(asked)", "Cancelled."]),
    ],
    ids=str,
)
async def test_what_a_handler_makes_of_a_message(messages, said):
    assert (await talk(*messages))[2].messages == said


async def test_a_side_question_leaves_the_question_and_its_buttons_valid():
    *_, result = await talk("hours?")
    assert (result.data, result.memory.turn) == (["button"], 1)


async def test_a_handlers_own_question_makes_old_buttons_stale():
    assert (await talk("cancel", "no"))[1].turn == 3


async def test_no_handler_sees_the_answer_to_a_handlers_question():
    _, memory, _ = await talk("cancel", "hours?", "Guest")
    assert memory.user_globals["seen"] == ["cancel", "Guest"]


async def test_the_innermost_handler_is_first_and_each_is_asked_once():
    @autograms_function()
    async def inner(text):
        await say(f"inner {text} {await reply('Sure?')}")

    @autograms_function(on_message=inner)
    async def below(depth):
        return await (below(depth - 1) if depth else reply("Name?"))

    @autograms_function(on_message=side)
    async def root():
        return await below(2)

    *_, result = await talk("hours?", "yes", root=root)
    assert result.messages == ["inner hours? yes", "Nine to five.", "Name?"]


async def test_an_event_unwinds_a_paused_handler():
    bot, memory, _ = await talk("Guest", "cancel")
    assert memory.waiting == Waiting(kind="reply", event="verdict", deadline=60)
    assert (await bot.send_event(memory, "verdict", "Paid.")).messages == ["(asked)", "Paid."]


@pytest.mark.parametrize("own_timeout", [None, 100])
async def test_a_deadline_ends_the_wait_with_a_paused_handler(own_timeout, clock):
    bot, memory, _ = await talk("Guest", "cancel", clock=clock, deps=own_timeout)
    clock.now = memory.waiting.deadline
    assert clock.now == 1060
    assert (await bot.wake(memory)).messages == ["(asked)", "Too late."]


async def test_a_handlers_own_timeout_is_not_taken_for_the_programs(clock):
    bot, memory, _ = await talk("Guest", "cancel", clock=clock, deps=10)
    clock.now += 10
    assert (await bot.wake(memory)).messages == ["(asked)"]
    assert memory.waiting == Waiting(kind="event", event="verdict", deadline=1060)


async def test_each_message_has_its_own_key_and_the_program_keeps_its():
    keys = []

    @autograms_function()
    async def handler(text):
        get_turn().deps.append(get_turn().key)
        if text == "ask":
            await reply("Sure?")
        return True

    @autograms_function(on_message=handler)
    async def root():
        await wait_for_event("go")
        get_turn().deps.append(get_turn().key)
        raise OSError

    bot = Autogram(root)
    for message in "hi", "a", "a", "ask", "yes":
        await bot.reply(message, conversation_id="a", deps=keys)
        with pytest.raises(OSError):
            await bot.send_event("a", "go", deps=keys)
    program = [keys[n] for n in (0, 2, 4, 6, 7)]
    assert program == keys[:1] * 5
    assert len(set(keys)) == 4


async def test_a_handler_goes_on_from_its_checkpoint():
    @autograms_function()
    async def handler(text):
        await say("Filed.")
        await checkpoint()
        return 1 / get_turn().deps > 0

    @autograms_function(on_message=handler)
    async def root():
        await reply("Name?")

    bot, memory, _ = await talk(root=root)
    with pytest.raises(ZeroDivisionError):
        await bot.reply("complaint", memory, message_id="m", deps=0)
    assert (await bot.reply("complaint", memory, message_id="m", deps=1))[0] == "Filed.\n\nName?"


async def test_a_handler_that_returns_text_is_refused():
    @autograms_function(on_message=lambda text: "Nine to five.")
    async def root():
        try:
            await reply("Name?")
        except TypeError:
            return "hidden"

    with pytest.raises(TypeError, match="Return True"):
        await talk("hours?", root=root)


@pytest.mark.parametrize("handler", ["side", lambda self, text: True], ids=["text", "method"])
def test_what_cannot_be_a_handler_is_refused_at_once(handler):
    with pytest.raises(TypeError, match="on_message must"):

        @autograms_function(on_message=handler)
        async def root():
            pass
