"""`Tracing`, with OpenTelemetry's own SDK."""

import asyncio
import gc
import json
import sys
import threading
from contextlib import suppress

import anyio
import pytest
from opentelemetry import trace

from autograms_ctx import (
    Autogram,
    MissingExtraError,
    ModelError,
    ToolCall,
    ToolError,
    autograms_function,
    say,
    say_instruction,
    thought,
    tool,
)
from autograms_ctx.otel import Tracing
from tests.observing.programs import paid, refunding, support, three_turns
from tests.support.providers.strict import Strict
from tests.support.spans import Spans

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("no_complaints")]
CHAT = "chat ScriptedModel"


@pytest.fixture
def spans():
    return Spans()


def tokens(span):
    names = ("input_tokens", "output_tokens", "cache_read.input_tokens")
    return tuple(span.attributes[f"gen_ai.usage.{name}"] for name in names)


async def test_a_refund_that_pauses_twice_gives_three_traces(spans):
    await three_turns(spans.bot(support, refunding()))
    call = {"execute_tool refund": ["refund"]}
    assert spans.trees() == [
        {"invoke_agent support": [{"support": inside}, *["commit"] * commits]}
        for inside, commits in (([CHAT, call], 1), ([call], 1), ([call, CHAT], 2))
    ]
    assert len({span.context.trace_id for span in spans.all()}) == 3
    assert {span.attributes["gen_ai.conversation.id"] for span in spans.all()} == {"a"}
    assert list(map(tokens, spans.all("invoke_agent"))) == [(10, 2, 4), (0, 0, 0), (10, 2, 4)]
    assert list(map(tokens, spans.all("chat"))) == [(10, 2, 4)] * 2
    calls = [span.attributes for span in spans.all("execute_tool")]
    assert [call.get("autograms.paused") for call in calls] == [True, True, None]
    assert {call["gen_ai.tool.call.id"] for call in calls} == {"c1"}
    assert all(span.status.is_unset for span in spans.all())
    assert "SECRET" not in spans.text()


@pytest.mark.parametrize(
    "what", ["message", "instruction", "order", "question", "photo", "verdict", "result", "answer"]
)
async def test_content_is_recorded_on_request(spans, what):
    await three_turns(spans.bot(support, refunding(), content=True))
    assert f"SECRET {what}" in spans.text().replace("SECRET-", "SECRET ")


async def test_content_has_the_form_of_the_conventions(spans):
    await spans.bot(support, refunding(), content=True).reply("é \ud800")
    [said] = json.loads(spans.all("invoke_agent")[0].attributes["gen_ai.input.messages"])
    [answer] = json.loads(spans.all("chat")[0].attributes["gen_ai.output.messages"])
    assert said == {"role": "user", "parts": [{"type": "text", "content": "é \ufffd"}]}
    assert (answer["finish_reason"], answer["parts"][0]["type"]) == ("tool_call", "tool_call")


def declines() -> str:
    raise ToolError("SECRET reason")


def crashes() -> str:
    raise KeyError("SECRET key")


@pytest.mark.parametrize("content", [False, True])
@pytest.mark.parametrize(
    ("second", "error"),
    [
        (ModelError("SECRET words", "refusal", "SECRET raw"), "ModelError"),
        ([ToolCall("crashes")], "KeyError"),
    ],
)
async def test_a_failed_turn_has_its_tokens_and_the_type_of_its_error(
    spans, second, error, content
):
    model = paid([ToolCall("declines"), ToolCall("SECRET_name")], second)
    bot = spans.bot(lambda: thought("", tools=[declines, crashes]), model, content)
    with pytest.raises((ModelError, KeyError)):
        await bot.reply("hi")
    [turn] = spans.all("invoke_agent")
    assert (turn.attributes["error.type"], turn.status.is_ok) == (error, False)
    assert tokens(turn) == ((10, 2, 4) if error == "ModelError" else (20, 4, 8))
    assert spans.all("execute_tool declines")[0].attributes["error.type"] == "ToolError"
    assert ("SECRET" in spans.text(), len(turn.events)) == (content, content)


@pytest.mark.parametrize("streamed", [False, True])
async def test_a_turn_hangs_under_the_callers_span_and_leaves_that_current(spans, streamed):
    bot = spans.bot(lambda: say_instruction(""), paid("A"))
    with spans.own("request") as request:
        if streamed:
            async with bot.stream("hi") as stream:
                async for _ in stream:
                    assert trace.get_current_span() is request
        else:
            await bot.reply("hi")
        assert trace.get_current_span() is request
    assert spans.trees() == [{"request": [{"invoke_agent <lambda>": [CHAT, "commit"]}]}]


@pytest.mark.parametrize("in_threads", [False, True])
async def test_a_tools_own_spans_hang_under_its_call_while_others_run(spans, in_threads):
    barrier, arrived = threading.Barrier(2), {"a": anyio.Event(), "b": anyio.Event()}

    def blocks(name: str) -> None:
        with spans.own(f"query {name}"):
            barrier.wait(60)

    async def awaits(name: str) -> None:
        with spans.own(f"query {name}"):
            arrived[name].set()
            for event in arrived.values():
                await event.wait()

    function = tool(blocks if in_threads else awaits, read_only=True)
    model = paid([ToolCall(function.__name__, {"name": name}, name) for name in "ab"], "Done.")
    await spans.bot(lambda: thought("", tools=[function]), model).reply("hi")
    calls, [turn] = spans.all("execute_tool"), spans.all("invoke_agent")
    ids = {call.context.span_id: call.attributes["gen_ai.tool.call.id"] for call in calls}
    assert {q.name: ids[q.parent.span_id] for q in spans.all("query")} == {
        "query a": "a",
        "query b": "b",
    }
    assert {span.parent.span_id for span in calls + spans.all("chat")} == {turn.context.span_id}


async def test_steps_hang_under_the_programs_own_span_and_so_does_another_bots_turn(spans):
    async def program():
        with spans.own("mine"):
            await thought("Think.")
            await spans.bot(lambda: None).reply("hi")

    await spans.bot(program, paid("Hm.")).reply("hi")
    inner = {"invoke_agent <lambda>": ["commit"]}
    assert spans.trees() == [{"invoke_agent program": [{"mine": [CHAT, inner]}, "commit"]}]


async def test_turns_that_run_at_once_are_kept_apart(spans):
    @autograms_function()
    async def program():
        await anyio.sleep(0)
        await thought("Think.")

    bot = spans.bot(program, paid(*"abcde"))
    async with anyio.create_task_group() as tasks:
        for _ in range(5):
            tasks.start_soon(bot.reply, "hi")
    assert spans.trees() == [{"invoke_agent program": [{"program": [CHAT]}, "commit"]}] * 5


@autograms_function()
async def pieces():
    for _ in range(2):
        yield await thought("Think.")


async def test_a_generator_is_one_span_wherever_it_is_read(spans):
    async def program():
        generator = pieces()
        await anext(generator)
        await thought("Between.")
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(say, generator)

    await spans.bot(program, paid(*"abc")).reply("hi")
    assert spans.trees() == [{"invoke_agent program": [{"pieces": [CHAT, CHAT]}, CHAT, "commit"]}]
    assert all(span.status.is_unset for span in spans.all())


async def test_a_generator_that_is_left_open_ends_with_the_turn(spans):
    @autograms_function()
    def numbers():
        yield from range(3)

    generator = numbers()
    await spans.bot(lambda: next(generator)).reply("hi")
    assert list(generator) == [1, 2]
    assert spans.trees() == [{"invoke_agent <lambda>": ["numbers", "commit"]}]


@autograms_function()
async def hangs():
    await say("Wait.")
    await anyio.sleep_forever()


async def test_a_cancelled_stream_ends_its_spans(spans):
    async with spans.bot(hangs).stream("hi") as stream:
        async for _ in stream:
            stream.cancel()
    assert spans.trees() == [{"invoke_agent hangs": ["hangs"]}]
    assert [span.status.is_ok for span in spans.all()] == [False, False]


def test_a_turn_that_the_collector_closes_ends_its_spans(spans):
    loop = asyncio.new_event_loop()
    loop.set_exception_handler(lambda loop, context: None)  # It reports the pending task.
    task = loop.create_task(spans.bot(hangs).reply("hi"))
    loop.run_until_complete(asyncio.sleep(0))
    loop.close()
    with suppress(RuntimeError):
        task.get_coro().close()
    del task
    gc.collect()
    assert spans.trees() == [{"invoke_agent hangs": ["hangs"]}]


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize(("route", "provider"), [("chat", "openai"), ("anthropic", "anthropic")])
async def test_a_model_call_names_its_provider_and_settings(spans, route, provider, anyio_backend):
    model = Strict(route, name="small", max_tokens=50).model
    await spans.bot(lambda: thought("Think.", temperature=0), model).reply("hi")
    [span] = spans.all("chat small")
    assert span.kind is trace.SpanKind.CLIENT
    assert {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": provider,
        "gen_ai.request.model": "small",
        "gen_ai.request.max_tokens": 50,
        "gen_ai.request.temperature": 0,
        "gen_ai.response.finish_reasons": ("stop",),
    }.items() <= dict(span.attributes).items()


async def test_it_works_with_no_sdk_set_up():
    bot = Autogram(lambda: say_instruction(""), model=paid("A"), observers=[Tracing()])
    assert (await bot.reply("hi"))[0] == "A"


@pytest.mark.parametrize("wrong", [{"content": "false"}, {"tracer_provider": "otlp"}])
def test_a_wrong_setting_is_refused(wrong):
    with pytest.raises(TypeError, match=f"{next(iter(wrong))} must be"):
        Tracing(**wrong)


def test_without_the_extra_it_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "opentelemetry", None)
    with pytest.raises(MissingExtraError, match=r"autograms-ctx\[otel\]"):
        Tracing()
