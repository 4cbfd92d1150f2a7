"""A conversation goes on when it outgrows the context."""

import pytest

from autograms_ctx import ModelError
from tests.support.providers.hosted import answer, either_way, long_memory, rejection

pytestmark = pytest.mark.anyio

WORDINGS = [
    "The input token count (9000) exceeds the maximum number of tokens allowed (8192).",
    "This model's maximum prompt length is 8192 but the request contains 9000 tokens.",
    "Please reduce the length of the messages or completion.",
    "Your request exceeded model token limit: 8192",
    "`inputs` tokens + `max_new_tokens` must be <= 8192.",
]


@pytest.fixture
def anyio_backend():
    return "asyncio"


@either_way
@pytest.mark.parametrize("words", WORDINGS[:2])
async def test_history_is_shortened_when_it_is_too_long(hosted, server, words, streamed):
    server.rule = lambda body: rejection(words) if len(body["messages"]) > 25 else {"text": "ok"}
    assert await answer(hosted, streamed, memory := long_memory()) == "ok"
    assert 15 < len(server.bodies[-1]["messages"]) <= 25
    assert len(memory.to_messages()) == 42


@pytest.mark.parametrize("words", WORDINGS)
async def test_a_message_that_is_too_long_alone(gpt, server, words):
    server.rule = lambda _: rejection(words)
    with pytest.raises(ModelError, match="newest message alone") as caught:
        await answer(gpt)
    assert caught.value.kind == "context_length"


@pytest.mark.parametrize(
    "step",
    [
        rejection("'temperature' does not support 0 with this model."),
        rejection("Your credit balance is too low."),
        rejection("No such model.", 404),
    ],
)
async def test_a_rejection_that_explains_itself_is_raised_at_once(gpt, server, step):
    server.rule = lambda _: step
    with pytest.raises(ModelError) as caught:
        await answer(gpt, memory=long_memory(), temperature=0)
    assert (caught.value.kind, len(server.bodies)) == ("provider", 1)


def small_context(body):
    """41 messages leave room for 9 tokens, of an answer that has 60."""
    read = len(body["messages"]) * 20 + 195
    if read + 60 > 1024:
        reason = "model_context_window_exceeded"
        return {"text": "Well,", "reason": reason, "tokens": (read, 1024 - read)}
    return {"text": "whole", "tokens": (read, 60)}


@pytest.mark.parametrize("max_tokens", [None, 100])
async def test_a_context_that_fills_during_the_answer(hosted, server, max_tokens):
    server.rule = small_context
    assert await answer(hosted, memory=long_memory(), max_tokens=max_tokens) == "whole"


async def test_a_stream_that_fills_the_context_fails_only_once(hosted, server):
    server.rule, memory = small_context, long_memory()
    with pytest.raises(ModelError) as caught:
        await answer(hosted, True, memory)
    assert (caught.value.kind, len(memory.to_messages())) == ("context_length", 40)
    assert [await answer(hosted, True, memory) for _ in range(3)] == ["whole"] * 3


@either_way
@pytest.mark.parametrize(("max_tokens", "written"), [(77, 77), (77, 75), (None, 256)])
async def test_text_that_reaches_a_limit_is_kept(hosted, server, max_tokens, written, streamed):
    server.rule = lambda _: {"text": "so far", "reason": "length", "tokens": (900, written)}
    assert await answer(hosted, streamed, long_memory(), max_tokens=max_tokens) == "so far"
    assert len(server.bodies) == 1
