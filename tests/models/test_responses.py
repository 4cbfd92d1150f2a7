"""`OpenAIModel(api="responses")` answers, ends and fails as chat completions do."""

import httpx2
import pytest

from autograms_ctx import ModelError, Usage, multiple_choice, use_memory
from autograms_ctx.models import OpenAIModel
from tests.models.typed_requests import generate, request
from tests.support.providers.hosted import answer, either_way, long_memory, on_asyncio
from tests.support.providers.strict import Strict, event_stream, refusal

pytestmark = on_asyncio


@pytest.fixture
def provider():
    yield (strict := Strict("responses"))
    assert strict.refused == []


def message(text, kind="output_text"):
    part = {"type": kind, "text" if kind == "output_text" else kind: text}
    return {"type": "message", "role": "assistant", "content": [part]}


def delta(text, place=0):
    return {"type": "response.output_text.delta", "delta": text, "output_index": place}


def answering(*output, status="completed", why=None, tokens=(7, 2), **fields):
    whole = {"status": status, "output": output, "incomplete_details": {"reason": why}, **fields}
    whole["usage"] = {"input_tokens": tokens[0], "output_tokens": tokens[1]}
    texts = [item["content"][0].get("text") for item in output]
    events = [
        *map(delta, texts, range(len(texts))),
        {"type": f"response.{status}", "response": whole},
    ]
    return lambda seen: (
        event_stream(events) if seen.body.get("stream") else httpx2.Response(200, json=whole)
    )


@either_way
async def test_a_turn(provider, streamed):
    memory = long_memory(1)
    assert await answer(provider.model, streamed, memory, temperature=0.5, max_tokens=5) == "Fine."
    seen = provider.seen[0]
    assert [event[0] for event in seen.history] == ["user", "assistant", "user"]
    assert (seen.body["temperature"], seen.body["max_output_tokens"]) == (0.5, 16)
    assert memory.usage == Usage(7, 2)


@either_way
async def test_several_messages_are_kept_apart(provider, streamed):
    provider.answer = answering(message("One."), message("Two."))
    assert await answer(provider.model, streamed) == "One.\n\nTwo."


async def test_a_decision_is_constrained_beside_the_settings_of_extra_body():
    provider = Strict("responses", lambda _: '{"answer": "b"}', extra_body={"text": {"x": 1}})
    with use_memory(model=provider.model):
        assert await multiple_choice("Which?", ["a", "b"]) == 1
    text = provider.seen[0].body["text"]
    assert (text["x"], text["format"]["type"], text["format"]["strict"]) == (1, "json_schema", True)
    assert provider.seen[0].schema["properties"]["answer"]["enum"] == ["a", "b"]


async def test_a_server_that_takes_no_schema(provider):
    provider.answer = lambda seen: refusal("text.format: no") if seen.schema else '{"answer": "b"}'
    with use_memory(model=provider.model):
        assert await multiple_choice("Which?", ["a", "b"]) == 1


async def test_a_model_that_has_no_encrypted_reasoning(provider):
    words = "Encrypted content is not supported with this model."
    provider.answer = lambda seen: refusal(words) if "include" in seen.body else "Fine."
    texts = [(await generate(provider.model, request())).text for _ in range(2)]
    assert (texts, len(provider.seen)) == (["Fine."] * 2, 3)


@either_way
@pytest.mark.parametrize("ending", [{"status": "incomplete", "why": "max_output_tokens"}, {}])
async def test_an_answer_that_reached_the_limit(provider, streamed, ending):
    provider.answer = answering(message("Half"), tokens=(7, 20), **ending)
    response = await generate(provider.model, request(max_tokens=20), streamed)
    assert (response.text, response.usage, response.cut_off) == ("Half", Usage(7, 20), True)


@either_way
@pytest.mark.parametrize(
    ("ending", "kind"),
    [
        ({"status": "incomplete", "why": "content_filter"}, "refusal"),
        ({"status": "incomplete", "why": "reasoning_deadline_exceeded"}, "provider"),
        ({"status": "incomplete"}, "provider"),
        ({"status": "failed", "error": {"code": "server_error", "message": "Oh."}}, "provider"),
        ({"status": "failed", "error": {"code": "bio_policy", "message": "No."}}, "refusal"),
    ],
)
async def test_half_an_answer_is_an_error(provider, streamed, ending, kind):
    provider.answer = answering(message("Half"), **ending)
    with pytest.raises(ModelError) as caught:
        await generate(provider.model, request(), streamed)
    assert caught.value.kind == kind


@either_way
async def test_a_refusal(provider, streamed):
    provider.answer = answering(message("I will not.", "refusal"))
    with pytest.raises(ModelError) as caught:
        await answer(provider.model, streamed)
    assert (caught.value.kind, caught.value.raw) == ("refusal", "I will not.")


@pytest.mark.parametrize(
    ("last", "kind"),
    [
        ([], "connection"),
        (
            [{"type": "error", "code": "context_length_exceeded", "message": "No."}],
            "context_length",
        ),
        ([{"type": "error", "error": {"message": "Oh."}}], "provider"),
    ],
)
async def test_a_stream_that_fails_midway(provider, last, kind):
    provider.answer = lambda seen: event_stream([delta("Half"), *last])
    with pytest.raises(ModelError) as caught:
        await answer(provider.model, streamed=True)
    assert (caught.value.kind, caught.value.raw) == (kind, "Half")


async def test_a_server_that_cannot_stream(provider):
    whole = {"status": "completed", "output": [message("Whole.")]}
    provider.answer = lambda seen: httpx2.Response(200, json=whole)
    assert await answer(provider.model, streamed=True) == "Whole."


@either_way
async def test_a_body_that_holds_no_answer(provider, streamed):
    provider.answer = lambda seen: httpx2.Response(200, json={"detail": "Not here."})
    with pytest.raises(ModelError, match="Not here"):
        await answer(provider.model, streamed)


async def test_an_unknown_api_is_refused():
    with pytest.raises(ValueError, match='"chat" or "responses"'):
        OpenAIModel("name", api="response")
