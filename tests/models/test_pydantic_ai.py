import base64
import json
import subprocess
import sys
import traceback
from dataclasses import dataclass

import anthropic
import anyio
import httpx2
import openai
import pytest
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.fallback import FallbackModel as TheirFallback
from pydantic_ai.models.google import GoogleModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.deepseek import DeepSeekProvider
from pydantic_ai.providers.google import GoogleProvider
from pydantic_ai.providers.openai import OpenAIProvider

from autograms_ctx import (
    Attachment,
    Autogram,
    Limits,
    MemoryObject,
    ModelError,
    ToolCall,
    ToolError,
    Usage,
    autograms_function,
    generate_object,
    reply,
    say_instruction,
    yes_or_no,
)
from autograms_ctx.models import FallbackModel, ModelRequest, ModelResponse, PydanticAIModel
from autograms_ctx.stores import SQLiteStore
from tests.support.providers.gemini import KEY, Gemini, calls, fails, says
from tests.support.providers.hosted import answer, either_way, long_memory
from tests.support.providers.stand_in import StandIn
from tests.support.providers.strict import Say, Strict

pytestmark = [
    pytest.mark.anyio,
    pytest.mark.filterwarnings("ignore::pydantic_ai.exceptions.DeprecatedModelWarning"),
]

PNG = b"\x89PNG\r\n\x1a\n"
HELLO = ModelRequest([{"role": "user", "content": "Hi"}])


@pytest.fixture
def anyio_backend():
    return "asyncio"


def google(url):
    return GoogleModel("gemini-3-flash-preview", provider=GoogleProvider(api_key=KEY, base_url=url))


def gemini_at(url, **settings):
    return PydanticAIModel(google(url), settings={"max_retries": 0, **settings})


@pytest.fixture
def server():
    with Gemini() as server:
        yield server


@pytest.fixture
async def model(server):
    async with gemini_at(server.url) as model:
        yield model


@autograms_function()
async def get_weather(city: str) -> dict:
    """Get the current weather in a city."""
    if city == "Tokyo":
        await reply("Do you mean Tokyo in Japan?")
    return {"temperature_c": 27 if city == "Tokyo" else 18, "sky": "sunny"}


@autograms_function()
async def forecaster():
    await say_instruction("", tools=[get_weather], max_tokens=120)


async def turn_of_a_new_bot(model, path, text, streamed):
    async with model, SQLiteStore(path) as store:
        bot = Autogram(forecaster, model=model, store=store)
        if not streamed:
            return await bot.apply(text, conversation_id="a")
        async with bot.stream(text, conversation_id="a") as stream:
            assert "".join([piece async for piece in stream]) == stream.result.reply
        return stream.result


def parts_sent(server, key):
    return [p[key] for one in server.bodies[-1]["contents"] for p in one["parts"] if key in p]


@either_way
async def test_a_tool_pauses_with_a_real_model(tool_model_url, tmp_path, streamed):
    async def turn(text):
        provider = OpenAIProvider(base_url=f"{tool_model_url}/v1", api_key=KEY)
        model = PydanticAIModel(OpenAIChatModel("granite", provider=provider))
        return await turn_of_a_new_bot(model, tmp_path / "a.db", text, streamed)

    assert (await turn("What is the weather in Tokyo?")).reply == "Do you mean Tokyo in Japan?"
    result = await turn("Yes. How warm is it in Tokyo?")
    assert (result.finished, "27" in result.reply) == (True, True)
    assert result.memory.usage.input_tokens > 100


@either_way
@pytest.mark.parametrize("said", ["", "I will look."])
@pytest.mark.parametrize("cities", [("Tokyo", "Paris"), ("Paris", "Tokyo")], ids=" and ".join)
async def test_signatures_come_back_after_a_pause(server, tmp_path, streamed, said, cities):
    *together, later = (("get_weather", {"city": city}) for city in (*cities, "Oslo"))
    server.script = [calls(*together, said=said), calls(later), says("Warm ", "in Tokyo.")]

    def turn(text):
        return turn_of_a_new_bot(gemini_at(server.url), tmp_path / "a.db", text, streamed)

    assert (await turn("Weather?")).messages[-1] == "Do you mean Tokyo in Japan?"
    assert ((await turn("Yes.")).reply, server.refused) == ("Warm in Tokyo.", [])
    results = [json.dumps(result["response"]) for result in parts_sent(server, "functionResponse")]
    assert ["27" in result for result in results] == [x == "Tokyo" for x in (*cities, "Oslo")]
    sent = set(map(base64.urlsafe_b64decode, parts_sent(server, "thoughtSignature")))
    assert len(sent & server.issued) == 2


def through_pydantic_ai(strict):
    http = httpx2.AsyncClient(transport=httpx2.MockTransport(strict._handle), trust_env=False)
    options = {"base_url": "http://127.0.0.1:9", "api_key": KEY, "http_client": http}
    if strict.route == "anthropic":
        provider = AnthropicProvider(
            anthropic_client=anthropic.AsyncAnthropic(**options, timeout=9)
        )
        return AnthropicModel("claude-sonnet-4-6", provider=provider)
    client = openai.AsyncOpenAI(**options)
    if strict.route == "deepseek":
        return OpenAIChatModel("deepseek-v4-pro", provider=DeepSeekProvider(openai_client=client))
    return OpenAIResponsesModel("gpt-5", provider=OpenAIProvider(openai_client=client))


# In their other forms these mocks split a signature or leave out ids, which Pydantic AI needs.
@pytest.mark.parametrize(
    ("route", "streamed"),
    [("anthropic", False), ("responses", False), ("deepseek", True)],
)
async def test_reasoning_goes_back_to_other_providers(route, streamed):
    call = ToolCall("get_weather", {"city": "Oslo"})
    strict = Strict(route, lambda seen: "18." if seen.results else Say("I will look.", [call]))
    settings = {"max_tokens": 100}
    model = PydanticAIModel(through_pydantic_ai(strict), settings=settings)
    assert await answer(model, streamed, tools=[get_weather]) == "I will look.\n\n18."
    assert (strict.refused, strict.seen[-1].reasoning > 0) == ([], True)


async def test_the_mock_refuses_a_call_that_has_lost_its_signature(server, model):
    server.script = [calls(("get_weather", {"city": "Oslo"})), says("18.")]
    _, memory = await Autogram(forecaster, model=model).reply("Weather?")
    with pytest.raises(ModelError, match="missing a thought_signature"):
        await answer(model, memory=MemoryObject.from_messages(memory.to_messages(full=True)))


async def test_what_is_kept_for_a_call_is_plain_json(server, model):
    server.script = [calls(("get_weather", {"city": "Oslo"}))]
    seen = []

    class Responses:
        def observe(self, step):
            seen.append(step)

    server.script.append(says("18."))
    await Autogram(forecaster, model=model, observers=[Responses()]).reply("Weather?")
    signature = base64.b64encode(b'\xfb\xff\xfe["get_weather", {"city": "Oslo"}]').decode()
    assert next(step for step in seen if hasattr(step, "request")).response.opaque == {
        "provider": "pydantic-ai:google",
        "model": "gemini-3-flash-preview",
        "by": "google",
        "parts": [
            {"kind": "thinking", "text": "Let me think.", "signature": None},
            {
                "kind": "call",
                "name": "get_weather",
                "provider_name": "google",
                "provider_details": {"thought_signature": signature},
            },
        ],
    }


async def test_it_takes_over_a_loop_from_another_provider(server, model):
    class CallsThenFails:
        supports = ("tools",)

        async def generate(self, request, on_text=None):
            if request.tool_results:
                raise ModelError("Down.", "connection")
            call = ToolCall("get_weather", {"city": "Oslo"})
            return ModelResponse("", tool_calls=[call], opaque={"parts": ["its own"]})

    bot = Autogram(forecaster, model=FallbackModel(CallsThenFails(), model))
    assert ((await bot.reply("Weather?"))[0], server.refused) == ("Fine.", [])


async def test_the_last_request_of_a_loop_has_results_and_no_tools(server, model):
    server.script = [calls(("get_weather", {"city": "Oslo"})), says("18.")]
    bot = Autogram(forecaster, model=model, limits=Limits(tool_steps=1))
    assert ((await bot.reply("Weather?"))[0], server.refused) == ("18.", [])
    assert [bool(body.get("tools")) for body in server.bodies] == [True, False]
    assert len(parts_sent(server, "functionResponse")) == 1


async def test_a_failed_call_is_marked(server, model):
    def find() -> str:
        """Find it."""
        raise ToolError("No such order.")

    server.script = [calls(("find", {})), says("Sorry.")]
    await answer(model, tools=[find])
    assert parts_sent(server, "functionResponse")[0]["response"] == {"error": "No such order."}


@either_way
async def test_text_and_usage(server, model, streamed):
    server.script = [
        {**says(), "parts": [{"text": "Hm.", "thought": True}, *says("A", "B")["parts"]]}
    ]
    pieces = []
    response = await model.generate(HELLO, pieces.append if streamed else None)
    assert (response.text, pieces) == ("AB", ["A", "B"] if streamed else [])
    assert response.usage == Usage(20, 5, cached_tokens=8)


async def test_the_prompt_and_the_settings_are_sent(server):
    async with gemini_at(server.url, max_tokens=50, temperature=1) as model:
        bot = Autogram(
            lambda: say_instruction("Greet.", temperature=0), model=model, system_prompt="Be kind."
        )
        await bot.reply("Hi\0")
    body = server.bodies[0]
    assert body["systemInstruction"]["parts"] == [{"text": "Be kind."}]
    assert parts_sent(server, "text") == ["Hi\ufffd\n\nINSTRUCTION: Greet."]
    config = body["generationConfig"]
    assert (config["maxOutputTokens"], config["temperature"]) == (50, 0)


async def test_a_decision_is_constrained(server, model):
    async def root():
        return str(await yes_or_no("Is it a greeting?"))

    server.script = [says('{"answer": "yes"}')]
    assert (await Autogram(root, model=model).reply("Hi"))[0] == "True"
    schema = server.bodies[0]["generationConfig"]["responseJsonSchema"]
    assert schema["properties"]["answer"]["enum"] == ["yes", "no"]


@dataclass
class Order:
    item: str
    count: int


async def test_a_wrong_object_is_corrected(server, model):
    async def root():
        return repr(await generate_object("What did they order?", Order))

    server.script = [says('{"item": "tea"}'), says('{"item": "tea", "count": 2}')]
    assert (await Autogram(root, model=model).reply("Two teas"))[0] == "Order(item='tea', count=2)"
    assert [one["role"] for one in server.bodies[1]["contents"]] == ["user", "model", "user"]


@pytest.mark.parametrize("file", [("image/png", PNG), ("application/pdf", b"%PDF-1.7")])
async def test_a_file_is_sent(server, model, file):
    bot = Autogram(lambda: say_instruction(""), model=model)
    await bot.reply("", attachments=[Attachment(*file)])
    (sent,) = parts_sent(server, "inlineData")
    assert base64.urlsafe_b64decode(sent["data"]) == file[1]


async def test_a_tools_image_is_sent(server, model):
    def camera() -> Attachment:
        """Take a photo."""
        return Attachment("image/png", PNG)

    server.script = [calls(("camera", {})), says("A cat.")]
    assert await answer(model, tools=[camera]) == "A cat."
    assert base64.b64encode(PNG).decode() in json.dumps(server.bodies[1])


async def test_a_url_is_noted_and_not_fetched(server, model):
    photo = Attachment("image/png", url=f"{server.url}/a.png", name="a.png")
    await Autogram(lambda: say_instruction(""), model=model).reply("Look", attachments=[photo])
    assert parts_sent(server, "text") == ["Look\n[Attachment, not shown: image/png, a.png]"]


@either_way
@pytest.mark.parametrize(
    ("step", "text", "cut_off"),
    [(says("Half", reason="MAX_TOKENS"), "Half", True), (says(), "", False)],
    ids=["cut off", "empty"],
)
async def test_an_answer_that_is_short_is_returned(server, model, streamed, step, text, cut_off):
    server.script = [step]
    response = await model.generate(HELLO, len if streamed else None)
    assert (response.text, response.cut_off) == (text, cut_off)


TOO_LONG = "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576)."
FAILURES = {
    "a wrong key": (fails(400, "INVALID_ARGUMENT", f"API key not valid: {KEY}"), "auth", False),
    "no permission": (fails(403, "PERMISSION_DENIED", f"{KEY} is suspended."), "auth", False),
    "too long": (fails(400, "INVALID_ARGUMENT", TOO_LONG), "context_length", False),
    "a rate limit": (fails(429, "RESOURCE_EXHAUSTED", "Slow down."), "provider", True),
    "overloaded": (fails(503, "UNAVAILABLE", "The model is overloaded."), "provider", True),
    "a crash": (fails(500, "INTERNAL", "Something broke."), "provider", True),
    "a gateway's page": ({"status": 502, "body": "<html>Bad gateway</html>"}, "provider", True),
    "not JSON": ({"body": "<html>Welcome</html>"}, "provider", False),
    "no such model": (fails(404, "NOT_FOUND", "No such model."), "provider", False),
    "a bad request": (fails(400, "INVALID_ARGUMENT", "Too many tools."), "provider", False),
    "a filtered answer": (says("So", reason="SAFETY"), "refusal", False),
    "another ending": (says("So", reason="OTHER"), "provider", False),
}


@either_way
@pytest.mark.parametrize(("step", "kind", "transient"), FAILURES.values(), ids=FAILURES)
async def test_errors_have_our_kinds_and_no_key(server, model, streamed, step, kind, transient):
    server.script = [step]
    with pytest.raises(ModelError) as caught:
        await model.generate(HELLO, len if streamed else None)
    error = caught.value
    assert (error.kind, error.transient, len(server.bodies)) == (kind, transient, 1)
    assert (error.__cause__, error.__context__) == (None, None)
    assert KEY not in "".join(traceback.format_exception(error)) + repr(vars(error))


async def test_words_in_an_unreadable_answer_are_not_taken_for_an_error():
    with StandIn() as server:  # Its answers have no id.
        server.script = [{"text": "That exceeds the context window."}]
        provider = OpenAIProvider(base_url=server.url, api_key=KEY)
        async with PydanticAIModel(OpenAIChatModel("name", provider=provider)) as model:
            with pytest.raises(ModelError, match="Invalid response") as caught:
                await model.generate(HELLO)
    assert (caught.value.kind, caught.value.transient) == ("provider", False)


async def test_an_error_of_the_listener_passes_through(server, model):
    def refuse(piece):
        raise LookupError(piece)

    server.script = [says("One ", "two.")]
    with pytest.raises(LookupError, match="One"):
        await model.generate(HELLO, refuse)


async def test_a_key_that_the_client_does_not_show_is_hidden_too(server, model):
    server.script = [fails(401, "UNAUTHENTICATED", "Bad token gsk_" + "a1B2" * 8 + " for model-2.")]
    with pytest.raises(ModelError, match=r"Bad token \[key\] for model-2\."):
        await model.generate(HELLO)


async def test_a_blocked_prompt_is_a_refusal_that_was_paid_for(server, model):
    blocked = {
        "promptFeedback": {"blockReason": "SAFETY"},
        "usageMetadata": {"promptTokenCount": 9},
    }
    server.script = [{"body": blocked}]
    with pytest.raises(ModelError, match="SAFETY") as caught:
        await model.generate(HELLO)
    assert (caught.value.kind, caught.value.usage) == ("refusal", Usage(9, 0))


async def test_a_stream_that_breaks_off_is_no_answer(server, model):
    server.script = [says("Half ", "an", reason=None)]
    with pytest.raises(ModelError) as caught:
        await answer(model, streamed=True)
    assert (caught.value.kind, caught.value.raw) == ("connection", "Half an")


@pytest.mark.parametrize("needs_reason", [None, False])
async def test_a_chat_stream_needs_a_finish_reason_unless_the_profile_says_not(needs_reason):
    flag = "openai_chat_streaming_requires_finish_reason"
    with StandIn() as server:
        server.script = [{"text": "Half an", "reason": None}]
        provider = OpenAIProvider(base_url=server.url, api_key=KEY)
        profile = None if needs_reason is None else {flag: needs_reason}
        model = PydanticAIModel(OpenAIChatModel("name", provider=provider, profile=profile))
        async with model:
            try:
                outcome = await answer(model, streamed=True)
            except ModelError as error:
                outcome = error.kind
    assert outcome == ("connection" if needs_reason is None else "Half an")


@pytest.mark.parametrize(("settings", "stores"), [(None, False), ({"openai_store": True}, True)])
async def test_openai_keeps_no_response_unless_asked(settings, stores):
    with StandIn() as server:
        server.script = [{"status": 400, "body": {"error": {"message": "No."}}}]
        theirs = OpenAIResponsesModel("gpt-5", provider=OpenAIProvider(server.url, KEY))
        async with PydanticAIModel(theirs, settings=settings) as model:
            with pytest.raises(ModelError):
                await model.generate(HELLO)
    assert server.bodies[0]["store"] is stores


@pytest.mark.parametrize(
    ("reason", "outcome"),
    [
        ("eos", "Hi"),
        ("insufficient_system_resource", ("provider", True)),
        ("model_length", ("context_length", False)),
    ],
)
async def test_a_finish_reason_means_what_it_does_to_our_own_adapter(reason, outcome):
    choice = {"index": 0, "delta": {"content": "Hi"}, "finish_reason": reason}
    with StandIn() as server:
        server.script = [{"body": f"data: {json.dumps({'choices': [choice]})}\n\n"}]
        theirs = OpenAIChatModel("name", provider=OpenAIProvider(server.url, KEY))
        async with PydanticAIModel(theirs) as model:
            try:
                got = (await model.generate(HELLO, len)).text
            except ModelError as error:
                got = error.kind, error.transient
    assert got == outcome


async def test_a_malformed_call_is_asked_for_again(server, model):
    server.script = [says(reason="MALFORMED_FUNCTION_CALL"), says("Fine.")]
    assert await answer(model, tools=[get_weather]) == "Fine."


async def test_history_is_cut_when_it_is_too_long(server, model):
    server.script = [fails(400, "INVALID_ARGUMENT", TOO_LONG), says("Fine.")]
    assert await answer(model, memory=long_memory()) == "Fine."
    first, second = (len(body["contents"]) for body in server.bodies)
    assert second < first


@either_way
@pytest.mark.parametrize("setting", ["timeout", "request_timeout"])
async def test_a_silent_server_is_a_timeout(server, streamed, setting):
    server.script = [{"hang": True}]
    async with gemini_at(server.url, **{setting: 0.2}) as model:
        with pytest.raises(ModelError) as caught:
            await answer(model, streamed)
    assert (caught.value.kind, caught.value.transient) == ("timeout", True)


@either_way
async def test_a_server_that_has_stopped_is_a_connection_error(streamed):
    with Gemini() as server:
        pass
    async with gemini_at(server.url) as model:
        with pytest.raises(ModelError) as caught:
            await answer(model, streamed)
    assert (caught.value.kind, caught.value.transient) == ("connection", True)


async def test_calls_share_a_connection_until_it_is_closed(server, model):
    await answer(model)
    await answer(model)
    assert len(server.peers) == 1
    await model.aclose()
    async with anyio.create_task_group() as tasks:
        for _ in range(3):
            tasks.start_soon(answer, model)
    assert len(server.bodies) == 5


def test_one_model_serves_one_event_loop_after_another(server):
    code = f"""
import asyncio
from tests.models.test_pydantic_ai import answer, gemini_at
model = gemini_at({server.url!r})
print([asyncio.run(answer(model)) for _ in range(3)])
"""
    out = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert out == "['Fine.', 'Fine.', 'Fine.']\n"


@either_way
@pytest.mark.parametrize("anyio_backend", ["trio"])
async def test_on_trio(server, streamed):
    async with gemini_at(server.url) as model:
        assert await answer(model, streamed) == "Fine."


async def test_a_name_is_looked_up_by_pydantic_ai():
    model = PydanticAIModel("test")
    assert (model.name, model.provider) == ("test", "test")
    assert await answer(model) == "success (no tool calls)"


def test_what_is_no_model_is_refused():
    with pytest.raises(TypeError, match="a model of Pydantic AI's"):
        PydanticAIModel(FallbackModel)


def test_their_fallback_is_refused_for_ours(server):
    with pytest.raises(TypeError, match="FallbackModel from autograms_ctx"):
        PydanticAIModel(TheirFallback(google(server.url), google(server.url)))
