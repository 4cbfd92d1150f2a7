"""A message has one id: live, in a replay and in the history."""

import anyio
import pytest

from autograms_ctx import (
    Autogram,
    MemoryObject,
    Message,
    MessageStart,
    ToolCall,
    ToolResult,
    autograms_function,
    checkpoint,
    get_turn,
    reply,
    say,
    say_instruction,
    thought,
)
from autograms_ctx.testing import FunctionModel, ScriptedModel

from .helpers import A, Chat, Outage, photo, texts, work

pytestmark = pytest.mark.anyio


@autograms_function()
async def talker():
    while True:
        await say("One.")
        await say("", attachments=[photo(1)])
        await say_instruction("Go on.")
        await reply("More?", choices=["Yes", "No"])


async def in_pieces(request):
    for piece in request.instruction.split("|"):
        yield piece
        for _ in range(3):
            await anyio.lowlevel.checkpoint()


def chat_of(root, store=None):
    return Chat(root, store, send=None, model=FunctionModel(in_pieces))


async def events_of(bot, text, **options):
    async with bot.stream(text, **A, **options) as stream:
        events = [event async for event in stream.events()]
    return events, stream.result


def messages_in(events):
    """The streamed messages. Each must come as its start, its pieces and then itself."""
    messages, start, text = [], None, ""
    for event in events:
        if isinstance(event, MessageStart):
            assert start is None
            start, text = event, ""
        elif isinstance(event, str):
            assert start is not None
            text += event
        elif isinstance(event, Message):
            assert (event.id, event.text) == (start.id, text)
            messages.append(event)
            start = None
    assert start is None
    return messages


def by_the_bot(memory):
    return [message for message in memory.messages() if message.role == "bot"]


async def test_messages_are_equal_live_in_a_replay_and_in_the_history(store):
    chat = chat_of(talker, store)
    events, result = await events_of(chat.bot, "hi", message_id="m")
    chat.clock.now += 5
    again, replay = await events_of(chat.cold(), "hi", message_id="m")
    assert (replay.replayed, texts(result.said)) == (True, ["One.", "", "Go on.", "More?"])
    assert messages_in(events) == result.said == messages_in(again) == replay.said
    assert by_the_bot(await chat.memory()) == result.said


async def test_a_users_message_has_its_id_time_author_and_files(store):
    chat = chat_of(talker, store)
    await chat.bot.reply("hi", message_id="m", author="Ann", attachments=[photo(2)], **A)
    assert (await chat.memory()).messages()[0] == Message(
        id="m", role="user", text="hi", time=1000, author="Ann", attachments=(photo(2),)
    )


@pytest.mark.parametrize("change", ["json", "fork", "redact", "restart", "save"])
async def test_ids_are_unique_and_outlast(change):
    chat = chat_of(talker)
    for text in "hi", "hi", "hi":
        _, memory = await chat.bot.reply(text, **A)
    before = (memory := await chat.memory()).messages()
    if change in ("json", "fork"):
        memory = memory.fork() if change == "fork" else MemoryObject.from_json(memory.to_json())
    else:
        arguments = {"redact": [str], "restart": [], "save": [memory]}[change]
        await getattr(chat.bot, change)("a", *arguments)
        memory = await chat.memory()
    assert memory.messages() == before
    assert len({message.id for message in before}) == 15


@autograms_function()
async def chorus():
    async with anyio.create_task_group() as tasks:
        for instruction in get_turn().deps:
            tasks.start_soon(say_instruction if "|" in instruction else say, instruction)
    await reply("Done?")


@pytest.mark.parametrize(
    "voices", ["a|b|c|d e|f", "a|b c|d|e|f", "a|b|c|d|e f g|h i", "a|b|c d|e|f|g|h|i j|k l m|n|o|p"]
)
async def test_messages_that_are_streamed_at_once_keep_their_ids(voices):
    chat = chat_of(chorus)
    events, result = await events_of(chat.bot, "hi", message_id="m", deps=voices.split())
    again, _ = await events_of(chat.cold(), "hi", message_id="m")
    history = by_the_bot(await chat.memory())
    assert messages_in(events) == result.said == messages_in(again)
    assert set(history) == set(result.said)
    assert len({message.id for message in history}) == len(voices.split()) + 1


@autograms_function()
async def in_two_steps():
    await say("Before.")
    await checkpoint()
    await say("After.")
    await work()
    await reply("Done?")


async def test_a_message_before_a_checkpoint_keeps_its_id_through_a_failure(store):
    chat, events = chat_of(in_two_steps, store), []
    chat.world.is_down = True
    with pytest.raises(Outage):
        async with chat.bot.stream("hi", message_id="m", **A) as stream:
            async for event in stream.events():
                events.append(event)
    chat.world.is_down, chat.clock.now = False, 2000
    again, result = await events_of(chat.cold(), "hi", message_id="m")
    assert messages_in(again) == result.said == by_the_bot(await chat.memory())
    assert (result.said[0], len(result.said)) == (messages_in(events)[0], 3)
    assert await chat.history() == ["hi", "Before.", "After.", "Done?"]


async def test_a_failed_turn_leaves_no_messages():
    async def root():
        await say("Lost.")
        await work()

    chat = chat_of(root)
    chat.world.is_down = True
    with pytest.raises(Outage):
        await chat.bot.reply("hi", message_id="m", **A)
    assert await chat.history() == []


async def look() -> str:
    await say("Looking.")
    return "Found."


async def test_tool_events_come_between_messages_and_thoughts_are_no_messages():
    async def root():
        await thought("Think.")
        await say_instruction("Help.", tools=[look])

    bot = Autogram(root, model=ScriptedModel(["Hm.", ToolCall("look"), "Here."]))
    events, result = await events_of(bot, "hi")
    kinds = [type(event) for event in events if not isinstance(event, str)]
    assert kinds == [ToolCall, MessageStart, Message, ToolResult, MessageStart, Message]
    assert texts(result.memory.messages()) == ["hi", "Looking.", "Here."]


@pytest.mark.parametrize("times", [1, 2])
async def test_plain_chunks_add_up_to_the_reply(times):
    bot = chat_of(talker).bot
    for _ in range(times):
        async with bot.stream("hi", message_id="m", **A) as stream:
            chunks = [chunk async for chunk in stream]
    assert "".join(chunks) == stream.result.reply == "One.\n\nGo on.\n\nMore?"


async def test_an_empty_message_gets_the_question_under_its_own_id():
    bot = chat_of(talker).bot
    first = await bot.apply("hi", **A)
    events, reminder = await events_of(bot, "")
    assert messages_in(events) == reminder.said == first.said[-1:]


async def test_after_gives_what_follows_each_id():
    bot = chat_of(talker).bot
    await bot.reply("hi", **A)
    await bot.apply(func=lambda: say("Aside."), **A)
    _, memory = await bot.reply("Yes", message_id="m", **A)
    messages = memory.messages()
    assert "Aside." in texts(messages)
    for place, message in enumerate(messages, 1):
        assert memory.messages(after=message.id) == messages[place:]


async def test_after_an_unknown_id_is_an_error():
    _, memory = await chat_of(talker).bot.reply("hi")
    with pytest.raises(ValueError, match="no message with the id 'gone'"):
        memory.messages(after="gone")


@pytest.mark.parametrize("id", ["~b1", "~u0", "~b3.1"])
async def test_a_message_id_cannot_pass_for_one_of_the_librarys(id):
    with pytest.raises(ValueError, match="Use another"):
        await chat_of(talker).bot.reply("hi", message_id=id)


async def test_what_a_hidden_scope_says_is_in_the_history():
    @autograms_function("local")
    async def aside():
        return await reply("Name?")

    @autograms_function()
    async def root():
        await reply(f"Hello, {await aside()}.")

    chat = chat_of(root)
    for text in "hi", "Ann":
        await chat.bot.reply(text, **A)
    assert await chat.history() == ["hi", "Name?", "Ann", "Hello, Ann."]


def test_an_imported_history_has_ids_and_no_times():
    turns = [{"role": role, "content": "x"} for role in ("user", "assistant") * 2]
    messages = MemoryObject.from_messages(turns).messages()
    assert [(x.role, x.time) for x in messages] == [("user", None), ("bot", None)] * 2
    assert len({message.id for message in messages}) == 4
