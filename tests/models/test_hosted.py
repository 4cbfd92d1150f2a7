import asyncio
import dataclasses
import logging
import sys
import traceback

import openai
import pytest

from autograms_ctx import (
    Autogram,
    MissingExtraError,
    ModelError,
    Usage,
    generate_list,
    generate_object,
    multiple_choice,
    say_instruction,
    use_memory,
)
from autograms_ctx.models import AnthropicModel, LocalModel, OpenAIModel
from tests.support.services import free_port
from tests.support.talk import contents

pytestmark = pytest.mark.anyio
KEY = "key-that-is-secret"


@pytest.fixture(params=[OpenAIModel, AnthropicModel])
def adapter(request):
    return request.param


@pytest.fixture
async def model(adapter, server):
    async with adapter("name", base_url=server.url, api_key=KEY) as model:
        yield model


async def turn(bot, text, streamed):
    if not streamed:
        return await bot.apply(text, conversation_id="a")
    async with bot.stream(text, conversation_id="a") as chunks:
        assert "".join([piece async for piece in chunks]) == chunks.result.reply
    return chunks.result


@pytest.mark.parametrize("streamed", [False, True])
async def test_chat_and_text_that_cannot_be_sent(model, server, streamed):
    bot = Autogram(lambda: say_instruction("", max_tokens=9), model=model, system_prompt="P")
    result = await turn(bot, text := "a\0\ud800 \ud83d\ude00", streamed)
    usage = Usage(7, 2, cached_tokens=3 if isinstance(model, AnthropicModel) else 0)
    assert (contents(result.memory), result.memory.usage) == ([text, "fine"], usage)
    (body,) = server.bodies
    assert body["messages"][-1] == {"role": "user", "content": "a\ufffd\ufffd \U0001f600"}
    if isinstance(model, OpenAIModel):
        assert (body["messages"][0]["content"], body["max_tokens"]) == ("P", 9)
        assert "max_completion_tokens" not in body
    else:
        assert (body["system"], len(body["messages"]), body["max_tokens"]) == ("P", 1, 9)


def error_body(message):
    return {"error": {"type": "invalid_request_error", "message": message}}


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    ("step", "kind"),
    [
        ({"text": "I cannot", "reason": "refusal"}, "refusal"),
        ({"text": ""}, "empty"),
        ({"text": "<think>on and on", "reason": "length"}, "cut_off"),
        ({"status": 401, "body": error_body(f"Incorrect key: {KEY}")}, "auth"),
        ({"status": 404, "body": error_body("no such model")}, "provider"),
        ({"status": 400, "body": error_body("prompt is too long: 9 > 8")}, "context_length"),
    ],
)
async def test_failures_say_which_and_roll_back(model, server, step, kind, streamed, caplog):
    caplog.set_level(logging.DEBUG, "autograms_ctx")
    bot = Autogram(lambda: say_instruction(""), model=model)
    server.script.append(step)
    with pytest.raises(ModelError) as caught:
        await turn(bot, "first", streamed)
    assert caught.value.kind == kind
    memory = (await turn(bot, "next", streamed)).memory
    assert contents(memory) == ["next", "fine"]
    shown = [*traceback.format_exception(caught.value), repr(model), caplog.text, memory.to_json()]
    assert KEY not in "".join(shown)


@pytest.mark.parametrize(
    ("step", "streamed", "kind"),
    [
        ({"text": "half", "reason": None}, True, "connection"),
        ({"body": "<html>"}, False, "provider"),
    ],
)
async def test_a_server_that_breaks_the_protocol(model, server, step, streamed, kind):
    server.script.append(step)
    with pytest.raises(ModelError) as caught:
        await turn(Autogram(lambda: say_instruction(""), model=model), "hi", streamed)
    assert caught.value.kind == kind


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("kind", ["timeout", "connection"])
async def test_a_slow_or_dead_server(adapter, server, kind, anyio_backend):
    server.script.append({"hang": True})
    url = server.url if kind == "timeout" else f"http://user:{KEY}@127.0.0.1:{free_port()}"
    seconds = 0.2 if kind == "timeout" else 60  # A refusal must not lose a race with the clock.
    async with adapter("name", base_url=url, timeout=seconds) as model:
        with use_memory(model=model), pytest.raises(ModelError, match=r"127\.0\.0\.1") as caught:
            await say_instruction("")
    assert (caught.value.kind, KEY in str(caught.value)) == (kind, False)


@dataclasses.dataclass
class Line:
    item: str
    count: int = 1


@dataclasses.dataclass
class Order:
    lines: list[Line]


@dataclasses.dataclass
class Stock:
    counts: dict[str, int]


def constraint(body):
    if "response_format" in body:
        asked = body["response_format"]["json_schema"]
        return asked["schema"] if asked["strict"] else None
    return body.get("output_config", {}).get("format", {}).get("schema")


async def test_constrained_output(model, server):
    answers = ['{"answer": "b\ufffd"}', '{"lines": []}', '{"counts": {"tea": 2}}']
    server.script += [{"text": text} for text in answers]
    server.script.append({"text": '{"items": ["a', "reason": "length"})
    with use_memory(model=model):
        assert await multiple_choice("?", ["a", "b\0"], temperature=0) == 1
        assert await generate_object("?", Order) == Order([])
        assert await generate_object("?", Stock) == Stock({"tea": 2})
        with pytest.raises(ModelError, match="cut off") as caught:
            await generate_list("?")
    assert caught.value.raw == '{"items": ["a'
    choice, order, stock, _ = map(constraint, server.bodies)
    assert choice["properties"]["answer"]["enum"] == ["a", "b\ufffd"]
    assert order["additionalProperties"] is order["$defs"]["Line"]["additionalProperties"] is False
    assert stock is None
    assert ("temperature" in server.bodies[0]) == isinstance(model, OpenAIModel)


def test_one_model_in_one_event_loop_after_another(adapter, server):
    bot = Autogram(lambda: say_instruction(""), model=adapter("name", base_url=server.url))
    assert [asyncio.run(bot.reply("hi"))[0] for _ in range(3)] == ["fine"] * 3


async def test_a_client_of_ones_own_stays_open(server):
    async with openai.AsyncOpenAI(base_url=server.url, api_key=KEY) as client:
        async with OpenAIModel("name", client=client) as model:
            assert (await Autogram(lambda: say_instruction(""), model=model).reply())[0] == "fine"
        assert not client.is_closed()
    with openai.OpenAI(base_url=server.url, api_key=KEY) as blocking:  # noqa: SIM117
        with pytest.raises(TypeError, match="AsyncOpenAI"):
            OpenAIModel("name", client=blocking)


def test_a_missing_key(adapter, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL"):
        monkeypatch.delenv(name)
    with pytest.raises(ModelError, match="_API_KEY"):
        adapter("name")


@pytest.mark.parametrize(
    ("cls", "module", "extra"),
    [
        (OpenAIModel, "openai", "openai"),
        (AnthropicModel, "anthropic", "anthropic"),
        (LocalModel, "torch", "local"),
    ],
)
def test_a_missing_extra_gives_the_install_command(cls, module, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(MissingExtraError, match=rf"pip install .*\[{extra}\]"):
        cls("name")


def test_a_key_or_url_that_was_pasted_badly(adapter, server):
    with pytest.raises(ModelError, match="invisible") as caught:
        adapter("name", base_url=server.url, api_key=f"{KEY}\u200b")
    assert KEY not in str(caught.value)
    with pytest.raises(ValueError, match="http://"):
        adapter("name", base_url="127.0.0.1/v1")
