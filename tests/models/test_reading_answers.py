"""Calls, reasoning and usage, in the forms in which providers really send them."""

import json

import anthropic
import httpx2
import openai
import pytest

from autograms_ctx import ModelError, ToolCall, generate_list, use_memory
from autograms_ctx.models import AnthropicModel, OpenAIModel
from tests.models.typed_requests import PARIS, QUESTION, called, generate, item_for, request
from tests.support.providers.hosted import answer, either_way, on_asyncio
from tests.support.providers.strict import Strict, event_stream

pytestmark = on_asyncio
NAME, ARGUMENTS = "get_weather", '{"city": "Paris"}'
CALL = {"id": "a", "type": "function", "function": {"name": NAME, "arguments": ARGUMENTS}}
LOOPBACK = {"base_url": "http://127.0.0.1:9"}


def serving(api, *responses, **options):
    """A model whose server gives these responses in turn, and the bodies that it was sent."""
    bodies = []

    def handle(sent):
        bodies.append(json.loads(sent.content))
        response = responses[min(len(bodies), len(responses)) - 1]
        is_stream = isinstance(response, list)
        return event_stream(response) if is_stream else httpx2.Response(200, json=response)

    http = httpx2.AsyncClient(transport=httpx2.MockTransport(handle), trust_env=False)
    settings = {"api_key": "unused", "http_client": http, **LOOPBACK}
    if api == "anthropic":
        return AnthropicModel("m", client=anthropic.AsyncAnthropic(**settings), **options), bodies
    return OpenAIModel("m", api=api, client=openai.AsyncOpenAI(**settings), **options), bodies


def deltas(*parts):
    chunks = [{"choices": [{"delta": part}]} for part in parts]
    return [*chunks, {"choices": [{"finish_reason": "stop"}]}]


def completion(usage=None, **message):
    return {"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage}


def piece(name=None, arguments=None, index=0, **fields):
    function = {"name": name, "arguments": arguments}
    return {"tool_calls": [{"index": index, "function": function, **fields}]}


START, END = ARGUMENTS[:9], ARGUMENTS[9:]
STREAMS = {
    "call again": [piece(NAME, ARGUMENTS, id="a")] * 2,
    "call again at another index": [piece(NAME, ARGUMENTS, n, id="a") for n in (0, 1)],
    "call again without its id": [piece(NAME, ARGUMENTS, id="a"), piece(NAME, ARGUMENTS)],
    "pieces, then the call": [piece(NAME, START, id="a"), piece(None, END), piece(NAME, ARGUMENTS)],
    "pieces, then the arguments": [piece(NAME, START), piece(None, END), piece(None, ARGUMENTS)],
    "arguments again": [piece(NAME, ARGUMENTS, id="a"), piece(None, ARGUMENTS)],
    "accumulated": [piece(NAME, "{", id="a"), piece(None, START), piece(None, ARGUMENTS)],
    "accumulated with names": [piece(NAME, so_far, id="a") for so_far in (START, ARGUMENTS)],
    "name in pieces": [piece("get", id="a"), piece("_wea"), piece("ther"), piece(None, ARGUMENTS)],
}


@pytest.mark.parametrize("pieces", STREAMS.values(), ids=STREAMS)
async def test_a_call_that_is_streamed_oddly_runs_once(pieces):
    cities = []

    async def get_weather(city: str) -> str:
        cities.append(city)
        return "Warm."

    model, bodies = serving("chat", deltas(*pieces), deltas({"content": "Fine."}))
    assert await answer(model, True, tools=[get_weather]) == "Fine."
    results = [message["content"] for message in bodies[1]["messages"] if message["role"] == "tool"]
    assert (cities, results) == (["Paris"], ["Warm."])


async def test_equal_calls_with_ids_of_their_own_are_two_calls():
    model, _ = serving("chat", deltas(*(piece(NAME, ARGUMENTS, id=id) for id in "ab")))
    assert called(await generate(model, request(), True)) == [PARIS, PARIS]


async def test_nested_arguments_that_repeat_their_start_are_not_taken_for_accumulated():
    model, _ = serving("chat", deltas(piece(NAME, '{"a":'), piece(None, '{"a":1}}')))
    assert called(await generate(model, request(), True)) == [ToolCall(NAME, {"a": {"a": 1}})]


@pytest.mark.parametrize("route", ["chat", "responses"])
@either_way
async def test_null_arguments_are_no_arguments(route, streamed):
    provider = Strict(route, lambda seen: ToolCall(NAME, "null"))
    assert called(await generate(provider.model, request(), streamed)) == [ToolCall(NAME)]


TEXT = {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0}
ENCRYPTED = {"type": "reasoning.encrypted", "data": "c2ln", "id": "a", "index": 0}
DETAILS = [TEXT | {"text": "Let me see.", "signature": "s"}, ENCRYPTED, ENCRYPTED | {"id": "b"}]
FRAGMENTS = [TEXT | {"text": "Let me"}, TEXT | {"text": " see."}, TEXT | {"signature": "s"}]


@either_way
@pytest.mark.parametrize(
    ("field", "whole", "pieces"),
    [
        ("reasoning", "Let me see.", ["Let me", " see."]),
        ("reasoning_details", DETAILS, [[part] for part in FRAGMENTS + DETAILS[1:]]),
    ],
    ids=["reasoning", "reasoning_details"],
)
async def test_reasoning_beside_a_call_goes_back_unchanged(field, whole, pieces, streamed):
    stream = deltas(*({field: part} for part in pieces), {"tool_calls": [CALL]})
    first = stream if streamed else completion(tool_calls=[CALL], **{field: whole})
    model, bodies = serving("chat", first, completion(content="Fine."))
    await generate(model, request(QUESTION, item_for(await generate(model, request(), streamed))))
    assert bodies[1]["messages"][1][field] == whole


async def test_a_long_call_id_goes_back_unchanged_only_to_the_model_that_made_it():
    call = CALL | {"id": "functions.get_the_weather_in_any_city_of_the_world:0"}
    kimi, bodies = serving("chat", completion(tool_calls=[call]), completion(content="Fine."))
    asked, other = request(QUESTION, item_for(await generate(kimi, request()))), Strict("chat")
    await generate(kimi, asked)
    await generate(other.model, asked)
    _, calling, result = bodies[1]["messages"]
    assert (calling["tool_calls"], result["tool_call_id"]) == ([call], call["id"])
    assert other.refused == []


def message(text, **fields):
    return {"type": "message", "content": [{"type": "output_text", "text": text}], **fields}


@pytest.mark.parametrize("api", ["chat", "responses"])
async def test_reasoning_that_only_the_total_counts_is_output(api):
    usage = {"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 352}
    body = completion(usage, content="Fine.")
    if api == "responses":
        usage = {"input_tokens": 10, "output_tokens": 2, "total_tokens": 352}
        body = {"status": "completed", "output": [message("Fine.")], "usage": usage}
    used = (await generate(serving(api, body)[0], request())).usage
    assert (used.input_tokens, used.output_tokens) == (10, 342)


@pytest.mark.parametrize("field", ["num_cached_tokens", "cached_tokens"])
async def test_cached_tokens_under_another_name(field):
    body = completion({"prompt_tokens": 10, "completion_tokens": 2, field: 8}, content="Fine.")
    assert (await generate(serving("chat", body)[0], request())).usage.cached_tokens == 8


async def test_commentary_is_no_part_of_an_object():
    output = [message("I will list [them].", phase="commentary"), message('{"items": ["tea"]}')]
    model, bodies = serving("responses", {"status": "completed", "output": output})
    with use_memory(model=model):
        assert (await generate_list("?"), len(bodies)) == (["tea"], 1)


SEARCH = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": "tea"}}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "s", "content": []}


def text(words):
    return {"type": "text", "text": words}


def claudes(reason, *blocks, streamed=False):
    usage = {"input_tokens": 7, "output_tokens": 2}
    if not streamed:
        return {"content": list(blocks), "stop_reason": reason, "usage": usage}
    events = []
    for index, block in enumerate(blocks):
        start, delta = block, None
        if "text" in block:
            start, delta = text(""), {"type": "text_delta", "text": block["text"]}
        elif "input" in block:
            start = block | {"input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [{"type": "content_block_delta", "index": index, "delta": delta}] * bool(delta)
    return [*events, {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}]


@either_way
async def test_an_answer_that_claude_pauses_is_continued(streamed):
    model, bodies = serving(
        "anthropic",
        claudes("pause_turn", text("Looking. "), SEARCH, streamed=streamed),
        claudes("pause_turn", FOUND, streamed=streamed),
        claudes("end_turn", text("Tea."), streamed=streamed),
    )
    response = await generate(model, request(), streamed)
    assert (response.text, response.usage.total_tokens) == ("Looking. Tea.", 27)
    so_far = {"role": "assistant", "content": [text("Looking. "), SEARCH, FOUND]}
    assert bodies[2]["messages"] == [*bodies[0]["messages"], so_far]


async def test_an_answer_that_claude_pauses_for_ever_is_an_error():
    model, bodies = serving("anthropic", claudes("pause_turn", SEARCH))
    with pytest.raises(ModelError, match="pause_turn") as caught:
        await answer(model)
    assert (len(bodies), caught.value.usage.output_tokens) == (11, 22)


async def test_what_claude_says_before_a_search_is_no_part_of_an_object():
    blocks = text("I will list [them]."), SEARCH, FOUND, text('{"items": ["tea"]}')
    model, bodies = serving("anthropic", claudes("end_turn", *blocks))
    with use_memory(model=model):
        assert (await generate_list("?"), len(bodies)) == (["tea"], 1)


async def test_a_client_with_the_default_timeout_takes_a_large_limit():
    model, bodies = serving("anthropic", claudes("end_turn", text("Fine.")), max_tokens=32_000)
    assert (await answer(model), bodies[0]["max_tokens"]) == ("Fine.", 32_000)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("AnthropicBedrock", {"aws_region": "us-east-1"}),
        ("AnthropicVertex", {"region": "us-east5", "project_id": "p"}),
    ],
)
async def test_only_the_async_client_of_a_cloud_is_taken(name, settings):
    async with getattr(anthropic, f"Async{name}")(**settings, **LOOPBACK) as client:
        AnthropicModel("m", client=client)
    with getattr(anthropic, name)(**settings, **LOOPBACK) as client:  # noqa: SIM117
        with pytest.raises(TypeError, match=f"async client.*not {name}"):
            AnthropicModel("m", client=client)
