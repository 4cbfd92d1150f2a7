"""Only an answer that is known to be complete is said and kept."""

import json

import pytest

from autograms_ctx import MemoryObject, ModelError, generate_list, use_memory
from tests.support.providers.hosted import answer, either_way
from tests.support.providers.stand_in import anthropic_answer, openai_answer

# On trio, the OpenAI SDK leaves a generator of its HTTP library unclosed after a stream.
pytestmark = [
    pytest.mark.anyio,
    pytest.mark.filterwarnings("ignore:Async generator 'httpcore2:ResourceWarning"),
]
DONE = "data: [DONE]\n\n"


def events(*chunks):
    return "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks)


def delta(content, **fields):
    return {"choices": [{"index": 0, "delta": {"content": content}, **fields}]}


@either_way
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize(
    ("reason", "kind"),
    [
        ("abort", "provider"),
        ("error", "provider"),
        ("not_invented_yet", "provider"),
        ("content_filter: RECITATION", "refusal"),
        ("SAFETY", "refusal"),
        ("schema_enforcement_failed", "unparsable"),
        ("model_context_window_exceeded", "context_length"),
    ],
)
async def test_half_an_answer_is_an_error(hosted, server, reason, kind, streamed, anyio_backend):
    server.rule = lambda _: {"text": "Your refund is", "reason": reason}
    with pytest.raises(ModelError) as caught:
        await answer(hosted, streamed, memory := MemoryObject())
    assert (caught.value.kind, caught.value.raw) == (kind, "Your refund is")
    assert memory.to_messages() == []


@pytest.mark.parametrize("reason", ["eos", "eos_token", "STOP", "end_turn", "stop_sequence", None])
async def test_other_servers_words_for_a_complete_answer(gpt, server, reason):
    server.script.append({"text": "whole", "reason": reason})
    assert await answer(gpt) == "whole"


async def test_an_answer_that_the_provider_disowns_is_asked_for_again(claude, server):
    server.script.append({"text": '["a"]', "reason": "schema_enforcement_failed"})
    server.script.append({"text": '["a", "b"]'})
    with use_memory(model=claude):
        assert await generate_list("?") == ["a", "b"]


async def test_three_disowned_answers_are_an_error(claude, server):
    server.rule = lambda _: {"text": '["a"]', "reason": "schema_enforcement_failed"}
    with use_memory(model=claude), pytest.raises(ModelError) as caught:
        await generate_list("?")
    assert (caught.value.kind, caught.value.raw, len(server.bodies)) == ("unparsable", '["a"]', 3)


async def test_a_filtered_answer_without_a_message(gpt, server):
    server.script.append({"body": {"choices": [{"finish_reason": "content_filter: OTHER"}]}})
    with pytest.raises(ModelError) as caught:
        await answer(gpt)
    assert caught.value.kind == "refusal"


USAGE = {"usage": {"prompt_tokens": 7, "completion_tokens": 2}}
THINKING = {"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]}


@pytest.mark.parametrize(
    "body",
    [
        events(delta("Hel"), delta("lo"), {"choices": [], **USAGE}) + DONE,
        events(delta("Hel"), delta("lo") | USAGE) + DONE,
        events(delta("Hel"), delta("lo")) + DONE,
        events(
            delta([THINKING]),
            delta([{"type": "text", "text": "Hel"}]),
            delta("lo", finish_reason="stop"),
        ),
        openai_answer("Hello", "stop", stream=False),
    ],
    ids=["usage last", "usage with text", "no usage", "lists of parts", "not streamed"],
)
async def test_streams_that_are_whole(gpt, server, body):
    server.script.append({"body": body})
    assert await answer(gpt, streamed=True) == "Hello"


async def test_a_whole_anthropic_stream_without_a_stop_reason(claude, server):
    stop = 'event: message_stop\ndata: {"type": "message_stop"}\n\n'
    server.script.append({"body": anthropic_answer("Hello", None, stream=True) + stop})
    assert await answer(claude, streamed=True) == "Hello"


@pytest.mark.parametrize("last", [delta("lo") | USAGE, delta("\ndata: [DONE]")])
async def test_a_stream_that_only_looks_whole(gpt, server, last):
    server.script.append({"body": events(delta("Hel"), last)})
    with pytest.raises(ModelError) as caught:
        await answer(gpt, streamed=True)
    assert caught.value.kind == "connection"


async def test_a_stream_is_not_sent_again_once_it_has_spoken(gpt, server):
    error = {"error": {"message": "bad stream_options", "code": 400}}
    server.script.append({"body": events(delta("Hel"), error)})
    with pytest.raises(ModelError, match="bad stream_options") as caught:
        await answer(gpt, streamed=True)
    assert (caught.value.raw, len(server.bodies)) == ("Hel", 1)
