"""Servers that take only a part of the protocol, or have their own form of error."""

import datetime
import json

import openai
import pytest

from autograms_ctx import ModelError, generate_list, multiple_choice, use_memory, yes_or_no
from autograms_ctx.models import AnthropicModel, OpenAIModel
from tests.support.providers.hosted import answer, either_way, rejection

pytestmark = pytest.mark.anyio

STYLES = pytest.mark.parametrize(
    "reject",
    [
        lambda field: rejection(f"Unrecognized request argument supplied: {field}"),
        lambda field: {"status": 422, "body": {"detail": [{"loc": ["body", field], "msg": "no"}]}},
    ],
    ids=["named", "located"],
)


@pytest.fixture
def anyio_backend():
    return "asyncio"


def rejecting(fields, reject, text="fine"):
    def rule(body):
        return next((reject(field) for field in fields if field in body), {"text": text})

    return rule


@STYLES
async def test_a_server_without_schemas_rejects_only_one_request(hosted, server, reject):
    server.rule = rejecting(["response_format", "output_config"], reject, "yes")
    with use_memory(model=hosted):
        assert await yes_or_no("?") is True
        assert await multiple_choice("?", ["maybe", "yes"]) == 1
    assert len(server.bodies) == 3


@STYLES
async def test_a_rejected_option_is_not_sent_again(gpt, server, reject):
    server.rule = rejecting(["stream_options"], reject)
    assert [await answer(gpt, True) for _ in range(2)] == ["fine"] * 2
    assert ["stream_options" in body for body in server.bodies] == [True, False, False]


@pytest.mark.parametrize(
    "step", [rejection("Invalid schema for 'answer'."), rejection("Failed to parse grammar", 500)]
)
async def test_one_rejected_schema_leaves_the_others_enforced(gpt, server, step):
    def rule(body):
        return step if "odd" in json.dumps(body.get("response_format")) else {"text": "yes"}

    server.rule = rule
    with use_memory(model=gpt):
        await multiple_choice("?", ["odd", "yes"])
        server.bodies.clear()
        assert await multiple_choice("?", ["odd", "yes"]) == 1
        assert await yes_or_no("?") is True
    assert ["response_format" in body for body in server.bodies] == [False, True]


async def test_an_error_with_another_cause_turns_nothing_off(gpt, server):
    server.rule = lambda _: rejection("Closed for the night.")
    with pytest.raises(ModelError, match="Closed for the night"):
        await answer(gpt, True, max_tokens=9)
    server.rule = lambda _: {"text": "fine"}
    await answer(gpt, True, max_tokens=9)
    assert server.bodies[-1] == server.bodies[0]


USE_THE_NEW_NAME = "'max_tokens' is not supported. Use 'max_completion_tokens' instead."


def limits(body):
    return {name: value for name, value in body.items() if name.startswith("max_")}


async def test_a_limit_is_never_dropped(gpt, server):
    server.rule = lambda _: rejection(USE_THE_NEW_NAME)
    with pytest.raises(ModelError, match="not supported"):
        await answer(gpt, max_tokens=9)
    assert list(map(limits, server.bodies)) == [{"max_tokens": 9}, {"max_completion_tokens": 9}]


def ignoring_the_new_limit(body):
    count = body.get("max_tokens", 60)
    return {"text": "x" * count, "reason": "length" if count < 60 else "stop", "tokens": (7, count)}


@either_way
async def test_max_tokens_holds_on_a_server_that_ignores_its_new_name(gpt, server, streamed):
    server.rule = ignoring_the_new_limit
    assert (await answer(gpt, streamed, max_tokens=5), len(server.bodies)) == ("xxxxx", 1)


async def test_a_server_that_asks_for_the_new_name_gets_it_from_then_on(gpt, server):
    server.rule = rejecting(["max_tokens"], lambda _: rejection(USE_THE_NEW_NAME))
    assert [await answer(gpt, max_tokens=9) for _ in range(2)] == ["fine"] * 2
    assert list(map(limits, server.bodies[1:])) == [{"max_completion_tokens": 9}] * 2


@pytest.mark.parametrize(
    "body",
    [
        [{"error": {"code": 400, "message": "Not in your region."}}],
        {"error": "Not in your region."},
        {"detail": "Not in your region."},
        {"why": "Not in your region."},
        '"Not in your region."',
        "Not in your region.",
    ],
)
async def test_an_error_is_given_in_the_servers_words(hosted, server, body):
    server.rule = lambda _: {"status": 400, "body": body}
    with pytest.raises(ModelError, match="Not in your region"):
        await answer(hosted)


@either_way
async def test_an_error_with_status_200(gpt, server, streamed):
    server.rule = lambda _: rejection("Not in your region.", 200)
    with pytest.raises(ModelError, match="Not in your region"):
        await answer(gpt, streamed)


@pytest.mark.parametrize(
    ("step", "kind"),
    [
        (rejection("The response was filtered.", code="content_filter", param="prompt"), "refusal"),
        (rejection("Output blocked by content filtering policy"), "refusal"),
        (rejection("This model requires moderation. Your input was flagged.", 403), "refusal"),
        (rejection("API key not valid. Please pass a valid API key."), "auth"),
        (rejection("Your prompt exceeds the rate limit of 9 tokens.", 429), "provider"),
        (rejection("Bad field.", input="what is a context window?"), "provider"),
    ],
)
async def test_the_kind_of_an_error(hosted, server, step, kind):
    server.rule = lambda _: step
    with pytest.raises(ModelError) as caught:
        await answer(hosted)
    assert caught.value.kind == kind


@pytest.mark.parametrize("adapter", [OpenAIModel, AnthropicModel])
@pytest.mark.parametrize("value", [{1}, object(), float("nan"), "\ud800", {(1, 2): 3}], ids=type)
def test_extra_body_that_is_not_json_is_the_callers_mistake(adapter, server, value):
    with pytest.raises(TypeError, match=r"extra_body\['seed'\] cannot be sent"):
        adapter("name", base_url=server.url, extra_body={"seed": value})


async def test_extra_body_may_hold_what_the_sdk_can_send(server):
    extra = {"stream_options": openai.omit, "at": datetime.datetime(2030, 1, 31)}
    async with OpenAIModel("name", base_url=server.url, extra_body=extra) as model:
        await answer(model, streamed=True)
    (body,) = server.bodies
    assert (body["at"], "stream_options" in body) == ("2030-01-31T00:00:00", False)


async def test_anthropics_output_config_is_merged(server):
    server.rule, extra = lambda _: {"text": "[]"}, {"output_config": {"effort": "low"}}
    async with AnthropicModel("name", base_url=server.url, extra_body=extra) as model:
        with use_memory(model=model):
            await generate_list("?")
        await answer(model)
    shaped, plain = (body["output_config"] for body in server.bodies)
    assert (shaped["effort"], shaped["format"]["type"]) == ("low", "json_schema")
    assert plain == {"effort": "low"}


async def test_stream_options_are_merged(server):
    extra = {"stream_options": {"include_obfuscation": False}}
    async with OpenAIModel("name", base_url=server.url, extra_body=extra) as model:
        await answer(model, streamed=True)
    expected = {"include_usage": True, "include_obfuscation": False}
    assert server.bodies[0]["stream_options"] == expected
