import asyncio

import anyio
import pytest

from autograms_ctx import (
    Autogram,
    ModelError,
    TurnError,
    autograms_function,
    log_chat_turn,
    reply,
    say,
    say_instruction,
    thought,
    use_memory,
    yes_or_no,
)
from autograms_ctx.testing import FunctionModel
from tests.support.talk import contents, only_failure

pytestmark = pytest.mark.anyio


async def letters(text, closed=None):
    try:
        for letter in text:
            await anyio.sleep(0)
            if letter == "!":
                raise ModelError("broke")
            yield letter
    finally:
        if closed is not None:
            closed.append(text)


async def read(bot, text="hi", **options):
    async with bot.stream(text, conversation_id="a", **options) as chunks:
        pieces = [piece async for piece in chunks]
    assert "".join(pieces) == chunks.result.reply
    return pieces, chunks.result


async def test_only_what_is_said_is_streamed():
    @autograms_function()
    async def root():
        await thought("secret")
        await yes_or_no("yes")
        await say_instruction("ab")
        await anyio.to_thread.run_sync(log_chat_turn, "logged")
        await reply(letters("cd"), data=[1])

    bot = Autogram(root, model=FunctionModel(lambda request: letters(request.instruction)))
    pieces, result = await read(bot, message_id="m")
    assert (pieces, result.data) == (["a", "b", "\n\nlogged", "\n\nc", "d"], [1])
    assert (await read(bot, message_id="m"))[0] == ["ab", "\n\nlogged", "\n\ncd"]
    assert (await read(bot, ""))[0] == ["cd"]


async def test_messages_written_at_once_are_streamed_one_after_another():
    async def root():
        async with anyio.create_task_group() as tasks:
            for text in ("a long one", "short"):
                tasks.start_soon(say, letters(text))

    bot = Autogram(root)
    _, result = await read(bot, message_id="m")
    assert sorted(result.messages) == ["a long one", "short"]
    assert (await read(bot, message_id="m"))[1].messages == result.messages


async def test_a_stream_that_fails_after_one_chunk_and_an_apology():
    async def root():
        try:
            await say_instruction("a!b")
        except ModelError:
            await say("Sorry.")

    bot = Autogram(root, model=FunctionModel(lambda request: letters(request.instruction)))
    assert (await read(bot))[0] == ["a", "\n\nSorry."]
    assert contents(await bot.load("a")) == ["hi", "a", "Sorry."]


@pytest.mark.parametrize("leaving", ["break", "raise", "cancelled", "chunks.cancel"])
async def test_the_client_leaves_after_two_of_five_chunks(leaving):
    closed = []
    model = FunctionModel(lambda _: letters("12345", closed))
    bot = Autogram(lambda: say_instruction("count"), model=model)
    try:
        with anyio.CancelScope() as scope:
            async with bot.stream("hi", conversation_id="a") as chunks:
                assert [await anext(chunks), await anext(chunks)] == ["1", "2"]
                if leaving == "raise":
                    raise ConnectionError
                if leaving == "cancelled":
                    scope.cancel()
                    await anyio.sleep_forever()
                if leaving == "chunks.cancel":
                    chunks.cancel()
                    assert [piece async for piece in chunks] == []
    except ConnectionError:
        assert leaving == "raise"
    assert closed == ["12345"]
    _, memory = await bot.reply("next", conversation_id="a")
    kept = [] if leaving == "chunks.cancel" else ["hi", "12345"]
    assert contents(memory) == [*kept, "next", "12345"]


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_web_frameworks_generator_is_closed_from_another_task(anyio_backend):
    bot = Autogram(lambda: say(letters("12345")))

    async def body():
        async with bot.stream("hi", conversation_id="a") as chunks:
            async for piece in chunks:
                yield piece

    response = body()
    assert await anext(response) == "1"
    await asyncio.ensure_future(response.aclose())
    assert contents(await bot.load("a")) == ["hi", "12345"]


@pytest.mark.parametrize("reads", [True, False])
async def test_a_failure_reaches_the_reader_as_itself(reads):
    bot = Autogram(lambda: say(letters("a!")))
    with pytest.raises(ModelError, match="broke"):
        async with bot.stream("hi", conversation_id="a") as chunks:
            if reads:
                [piece async for piece in chunks]
    with pytest.raises(TurnError, match="no result"):
        _ = chunks.result
    assert only_failure(await bot.load("a")) == "ModelError"


async def test_a_stream_takes_its_place_when_it_is_entered():
    bot = Autogram(lambda: None)
    with pytest.raises(TurnError, match="async with"):
        await anext(bot.stream("never", conversation_id="a"))
    async with bot.stream("first", conversation_id="a"):
        _, memory = await bot.reply("second", conversation_id="a")
    assert contents(memory) == ["first", "second"]


async def test_saying_under_plain_use_memory():
    with use_memory(model=FunctionModel(lambda _: letters("model"))) as memory:
        said = [await say("text"), await say(letters("pieces")), await say_instruction("x")]
        with pytest.raises(TypeError, match="async iterable"):
            await say(["a"])
    assert said == contents(memory) == ["text", "pieces", "model"]


async def test_the_cleanup_of_a_cancelled_turn_may_speak_and_commits_nothing():
    cleaned = []

    async def root():
        try:
            await say("Working.")
            await anyio.sleep_forever()
        finally:
            with anyio.CancelScope(shield=True):
                cleaned.append(await say("Stopped."))

    bot = Autogram(root)
    async with bot.stream("hi", conversation_id="a") as chunks:
        assert (await anext(chunks), chunks.cancel()) == ("Working.", True)
    assert (cleaned, await bot.load("a")) == (["Stopped."], None)
