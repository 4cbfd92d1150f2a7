"""Tools reach each provider in a form that it takes, and its calls come back."""

import random
from dataclasses import replace

import anyio
import httpx2
import pytest

from autograms_ctx import Attachment, ModelError, ToolCall, Usage
from autograms_ctx.models import AnthropicModel, AssistantItem, OpenAIModel, UserItem
from tests.models.typed_requests import (
    PARIS,
    QUESTION,
    TOKYO,
    WEATHER,
    called,
    generate,
    item_for,
    png,
    ran,
    request,
)
from tests.support.providers.hosted import either_way, on, on_asyncio
from tests.support.providers.strict import ROUTES, Say, Strict, event_stream, refusal

pytestmark = on_asyncio


@either_way
async def test_calls_and_then_the_answer(provider, streamed):
    provider.answer = lambda seen: "Warm." if seen.results else ["Let me see.", PARIS, TOKYO]
    first = await generate(provider.model, request(system="Be brief."), streamed)
    assert (first.text, first.cut_off, called(first)) == ("Let me see.", False, [PARIS, TOKYO])
    assert first.usage == Usage(7, 2)
    asked = request(QUESTION, item_for(first), system="Be brief.")
    second = await generate(provider.model, asked, streamed)
    assert (second.text, second.tool_calls) == ("Warm.", ())
    seen = provider.seen[-1]
    assert (seen.system, seen.tools) == ("Be brief.", ["get_weather"])
    assert seen.history == [
        ("user", QUESTION.text),
        ("assistant", "Let me see."),
        ("call", "get_weather", {"city": "Paris"}),
        ("call", "get_weather", {"city": "Tokyo"}),
        ("result", "18"),
        ("result", "18"),
    ]


async def test_a_stream_of_calls_on_trio(provider):
    provider.answer = lambda seen: [PARIS, TOKYO]

    def run():
        return anyio.run(generate, provider.model, request(), True, backend="trio")

    assert called(await anyio.to_thread.run_sync(run)) == [PARIS, TOKYO]


@either_way
async def test_a_call_with_no_arguments_and_no_text(provider, streamed):
    provider.answer = lambda seen: ToolCall("get_weather")
    response = await generate(provider.model, request(), streamed)
    assert (response.text, called(response)) == ("", [ToolCall("get_weather")])


async def test_invalid_json_is_passed_on_as_it_came(provider):
    provider.answer = lambda seen: ToolCall("get_weather", '{"city": Paris')
    response = await generate(provider.model, request(), streamed=True)
    assert [call.arguments for call in response.tool_calls] == ['{"city": Paris']


@either_way
async def test_a_call_that_was_cut_off(provider, streamed):
    provider.answer = lambda seen: Say(calls=[ToolCall("get_weather", '{"ci')], cut_off=True)
    assert (await generate(provider.model, request(), streamed)).cut_off


@on("chat", "anthropic")
async def test_calls_that_used_up_the_limit_are_cut_off_whatever_the_server_says(provider):
    provider.answer = lambda seen: PARIS
    assert (await generate(provider.model, request(max_tokens=2))).cut_off


@pytest.mark.parametrize("name", ["files.read", "9 lives", "größe", "x" * 128])
async def test_a_tool_whose_name_providers_refuse(provider, name):
    tools = [replace(WEATHER, name=name), replace(WEATHER, name=f"{name}!")]
    provider.answer = lambda seen: ToolCall(seen.tools[0])
    response = await generate(provider.model, request(QUESTION, ran(ToolCall(name)), tools=tools))
    assert called(response) == [ToolCall(name)]
    assert provider.seen[0].history[1] == ("call", provider.seen[0].tools[0], {})


async def test_old_calls_of_any_name_and_id_without_tools(provider):
    ids = ["functions.f:0", "functions.f;0", "x" * 65, "x" * 66, "\ud800"]
    old = ran(
        *(ToolCall(name, {"a\0": ["\ud800", 1e999]}, name) for name in ids),
        ToolCall(""),
        result=" ",
    )
    asked = request(QUESTION, old, UserItem(text="Thanks."), tools=())
    await generate(provider.model, asked)
    await generate(provider.model, asked)
    first, second = provider.seen
    assert first.body == second.body
    assert (first.tools, first.history.count(("result", "(no output)"))) == ([], 6)


async def test_old_calls_go_in_words_to_a_server_that_wants_tools_with_them(provider):
    provider.answer = lambda seen: refusal("toolConfig is missing") if seen.results else "Fine."
    for _ in range(2):
        response = await generate(provider.model, request(QUESTION, ran(PARIS), tools=()))
    assert (response.text, [bool(s.results) for s in provider.seen]) == (
        "Fine.",
        [True, False, False],
    )


async def test_a_failed_call_is_marked(provider):
    await generate(provider.model, request(QUESTION, ran(PARIS, result="No.", is_error=True)))
    seen = provider.seen[0]
    if provider.route == "anthropic":
        assert seen.body["messages"][-1]["content"][0]["is_error"] is True
    else:
        assert seen.results == ["Error: No."]


@on("chat", "anthropic")
async def test_calls_that_nobody_asked_for_are_no_answer(provider):
    provider.answer = lambda seen: ["One moment", PARIS]
    with pytest.raises(ModelError, match="not complete"):
        await generate(provider.model, request(tools=()))


async def test_the_tools_of_extra_body_stand_beside_the_programs():
    own = {"name": "search", "input_schema": {"type": "object", "properties": {}}}
    provider = Strict("anthropic", extra_body={"tools": [own]})
    await generate(provider.model, request())
    assert provider.seen[0].tools == ["get_weather", "search"]


def piece(name=None, arguments=None, **fields):
    return {"function": {"name": name, "arguments": arguments}, **fields}


A, B = '{"city": "Paris"}', '{"city": "Tokyo"}'
W = "get_weather"


@on("chat")
@pytest.mark.parametrize(
    "pieces",
    [
        [piece(W, A), piece(W, B)],
        [piece(W, A, index=0, id=""), piece(W, B, index=0, id="")],
        [piece(W, A, index=0, id="a"), piece(W, B, index=0, id="b")],
        [piece(W, A, id="same"), piece(W, B, id="same")],
        [piece(W, id="a"), piece(None, A[:5]), piece(None, A[5:]), piece(W, B, id="b")],
        [piece(W, A[:5], index=0, id="a"), piece(W, A[5:], index=0, id="a"), piece(W, B, index=1)],
        [piece(W, index=0), piece(W, index=1), piece(None, B, index=1), piece(None, A, index=0)],
        [piece(W, {"city": "Paris"}, index=0), piece(W, {"city": "Tokyo"}, index=1)],
    ],
)
async def test_the_ways_in_which_servers_stream_calls(provider, pieces):
    chunks = [{"choices": [{"delta": {"tool_calls": [one]}}]} for one in pieces]
    provider.answer = lambda _: event_stream([*chunks, {"choices": [{"finish_reason": "stop"}]}])
    assert called(await generate(provider.model, request(), streamed=True)) == [PARIS, TOKYO]


@on("gemini")
async def test_a_malformed_call_is_no_refusal(provider):
    choice = {"message": {}, "finish_reason": "function_call_filter: MALFORMED_FUNCTION_CALL"}
    provider.answer = lambda seen: httpx2.Response(200, json={"choices": [choice]})
    with pytest.raises(ModelError) as caught:
        await generate(provider.model, request())
    assert caught.value.kind == "provider"


@on("chat")
@pytest.mark.parametrize(
    ("status", "words", "kind"),
    [
        (400, "library/gemma:2b does not support tools", "unsupported"),
        (500, "tools param requires --jinja flag", "unsupported"),
        (400, '"auto" tool choice requires --enable-auto-tool-choice', "unsupported"),
        (404, "No endpoints found that support tool use.", "unsupported"),
        (400, "Unrecognized request argument supplied: tools", "unsupported"),
        (400, "Function calling is not enabled for this model", "unsupported"),
        (400, "`tool calling` is not supported with this model", "unsupported"),
        (422, "tools: Extra inputs are not permitted", "unsupported"),
        (400, "Unknown parameter: 'tools[0].function.x'", "provider"),
        (400, "This model does not support images in tool calls", "provider"),
    ],
)
async def test_a_server_that_takes_no_tools(provider, status, words, kind):
    provider.answer = lambda seen: refusal(words, status)
    with pytest.raises(ModelError) as caught:
        await generate(provider.model, request())
    assert (caught.value.kind, words in str(caught.value)) == (kind, True)


@on("chat")
async def test_a_reasoning_model_on_chat_completions_points_to_responses(provider):
    provider.answer = lambda seen: refusal(
        "Function tools with reasoning_effort are not supported for gpt-6 in /v1/chat/completions. "
        "To use function tools, use /v1/responses or set reasoning_effort to 'none'."
    )
    with pytest.raises(ModelError, match='api="responses"') as caught:
        await generate(provider.model, request())
    assert (caught.value.kind, len(provider.seen)) == ("unsupported", 1)


async def test_a_model_that_is_declared_to_take_no_tools():
    provider = Strict("chat", supports=[])
    with pytest.raises(ModelError, match="supports") as caught:
        await generate(provider.model, request())
    assert (caught.value.kind, provider.seen) == ("unsupported", [])


@pytest.mark.parametrize("adapter", [OpenAIModel, AnthropicModel])
@pytest.mark.parametrize("supports", ["tools", 3, {"tool"}, {"audio/wav"}, {"image/*"}, [None]])
async def test_a_wrong_supports_is_refused(adapter, supports):
    with pytest.raises((TypeError, ValueError), match="supports"):
        adapter("name", supports=supports)


@pytest.mark.parametrize("seed", range(3))
async def test_a_history_that_is_cut_split_and_moved_between_providers_stays_valid(seed):
    rng = random.Random(seed)
    files = [png(), png(9000), Attachment("application/pdf", url="https://example.com/a.pdf")]

    def some(things):
        return tuple(rng.sample(things, rng.choice([0, 0, 1, 2])))

    def answer(seen):
        text, calls = rng.choice(["", " ", "Well. "]), some([PARIS, TOKYO]) if seen.tools else ()
        return Say(text if calls else "Done.", calls, interleaved=rng.random() < 0.5)

    providers = [Strict(route, answer) for route in ROUTES]
    provider, items = providers[seed - 2], [QUESTION]
    for _ in range(50):
        provider = rng.choice(providers) if rng.random() < 0.2 else provider
        asked = request(*items, tools=[WEATHER] * (rng.random() < 0.9))
        response = await generate(provider.model, asked, rng.random() < 0.5)
        text = rng.choice([response.text, response.text.strip(), "", f"So. {response.text}"])
        if not (calls := response.tool_calls):
            items += [AssistantItem(text="Done."), UserItem(text="More.", attachments=some(files))]
        else:
            split = rng.randint(1, len(calls))
            items.append(
                ran(*calls[:split], text=text, opaque=response.opaque, attachments=some(files))
            )
            items += [UserItem(text="Yes.")] * (rng.random() < 0.3)
            items += [ran(*calls[split:])] * (split < len(calls))
        starts = [number for number, item in enumerate(items) if isinstance(item, UserItem)]
        items = items[starts[-2] :] if len(starts) > 4 else items
    assert [error for provider in providers for error in provider.refused] == []
    assert any(seen.reasoning for provider in providers for seen in provider.seen)
