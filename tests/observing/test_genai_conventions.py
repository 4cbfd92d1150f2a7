"""The parts and metrics that OpenTelemetry's GenAI conventions ask for."""

import json
from contextlib import suppress

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

from autograms_ctx import (
    Attachment,
    Autogram,
    ModelError,
    ToolCall,
    autograms_function,
    say_instruction,
    set_system_prompt,
    thought,
    yes_or_no,
)
from autograms_ctx.otel import Tracing
from autograms_ctx.testing import ScriptedModel
from tests.observing.programs import paid
from tests.support.spans import Spans

pytestmark = pytest.mark.anyio
PHOTO = Attachment("image/png", data=b"\x89PNG\r\n\x1a\n")
BLOB = {"type": "blob", "modality": "image", "mime_type": "image/png", "content": ""}


def find(order: int) -> list[str | Attachment]:
    """Find an order."""
    return ["Shipped.", PHOTO]


@autograms_function()
async def helps():
    set_system_prompt("Be kind.")
    await say_instruction("", tools=[find])


def text(content):
    return {"type": "text", "content": content}


def recorded(span, name):
    return json.loads(span.attributes[f"gen_ai.{name}"])


async def test_calls_results_and_files_are_recorded_as_they_were_sent():
    model = ScriptedModel([ToolCall("find", {"order": 7}, "c1"), "It has shipped."])
    bot = (spans := Spans()).bot(helps, model, content=True)
    link = Attachment("application/pdf", url="http://127.0.0.1:9/bill.pdf")
    await bot.reply("Where is it?", attachments=[PHOTO, link])
    uri = {"type": "uri", "modality": "document", "mime_type": "application/pdf", "uri": link.url}
    asked = {"type": "tool_call", "id": "c1", "name": "find", "arguments": {"order": 7}}
    result = {"type": "tool_call_response", "id": "c1", "response": "Shipped."}
    assert recorded(spans.all("chat")[1], "input.messages") == [
        {"role": "system", "parts": [text("Be kind.")]},
        {"role": "user", "parts": [text("Where is it?"), BLOB, uri]},
        {"role": "assistant", "parts": [asked]},
        {"role": "tool", "parts": [result, BLOB]},
    ]


@pytest.mark.parametrize(("written", "shown"), [('{"order": 7}', {"order": 7}), ("{oh", "{oh")])
async def test_arguments_that_came_as_text_are_recorded_as_an_object(written, shown):
    model = ScriptedModel([ToolCall("find", written), "Done."])
    await (spans := Spans()).bot(helps, model, content=True).reply("hi")
    [answer] = recorded(spans.all("chat")[0], "output.messages")
    assert answer["parts"][0]["arguments"] == shown


async def test_the_tools_on_offer_are_content():
    for content in (True, False):
        await (spans := Spans()).bot(helps, model := paid("Hello."), content).reply("hi")
        tools = json.loads(spans.all("chat")[0].attributes.get("gen_ai.tool.definitions", "[]"))
        spec = {"type": "function", "name": "find", "description": "Find an order."}
        assert tools == [spec | {"parameters": model.requests[0].tools[0].parameters}] * content


@pytest.mark.parametrize(("ask", "kind"), [(thought, "text"), (yes_or_no, "json")])
async def test_a_model_call_names_the_type_of_output(ask, kind):
    await (spans := Spans()).bot(lambda: ask("Is it?"), paid("yes")).reply("hi")
    assert spans.all("chat")[0].attributes["gen_ai.output.type"] == kind


async def measured(model):
    """Each metric of one turn, by name. No span is recorded meanwhile."""
    provider = MeterProvider([reader := InMemoryMetricReader()], shutdown_on_exit=False)
    bot = Autogram(helps, model=model, observers=[Tracing(meter_provider=provider)])
    with suppress(ModelError):
        await bot.reply("hi", conversation_id="a")
    [scope] = reader.get_metrics_data().resource_metrics[0].scope_metrics
    return {metric.name.removeprefix("gen_ai."): metric for metric in scope.metrics}


def points(metric, value):
    return [
        ({k.removeprefix("gen_ai."): v for k, v in point.attributes.items()}, getattr(point, value))
        for point in metric.data.data_points
    ]


CHAT = {"operation.name": "chat", "provider.name": "custom", "request.model": "ScriptedModel"}
TURN = {"operation.name": "invoke_agent", "provider.name": "autograms_ctx", "agent.name": "helps"}
TOOL = {"operation.name": "execute_tool", "tool.type": "function"}


async def test_a_turn_has_its_durations_and_tokens():
    metrics = await measured(paid([ToolCall("find", {"order": 7})], "Done."))
    tokens = metrics.pop("client.token.usage")
    assert points(tokens, "sum") == [
        (CHAT | {"token.type": "input"}, 20),
        (CHAT | {"token.type": "output"}, 4),
    ]
    assert {name: points(metric, "count") for name, metric in metrics.items()} == {
        "client.operation.duration": [(CHAT, 2)],
        "execute_tool.duration": [(TOOL | {"tool.name": "find"}, 1)],
        "invoke_agent.duration": [(TURN, 1)],
    }
    assert (tokens.unit, {metric.unit for metric in metrics.values()}) == ("{token}", {"s"})
    [point] = metrics["client.operation.duration"].data.data_points
    assert point.sum > 0 and (point.explicit_bounds[0], point.explicit_bounds[-1]) == (0.01, 81.92)


async def test_a_failure_is_measured_with_its_type_and_no_made_up_tokens():
    metrics = await measured(ScriptedModel([ModelError("No.", "refusal")]))
    assert {name: points(metric, "count") for name, metric in metrics.items()} == {
        "client.operation.duration": [(CHAT | {"error.type": "ModelError"}, 1)],
        "invoke_agent.duration": [(TURN | {"error.type": "ModelError"}, 1)],
    }


async def test_a_name_that_the_model_made_up_is_no_dimension():
    metrics = await measured(paid([ToolCall("made_up")], "Done."))
    [(dimensions, _)] = points(metrics["execute_tool.duration"], "count")
    assert "made_up" not in dimensions.values()


def test_a_wrong_meter_provider_is_refused():
    with pytest.raises(TypeError, match="meter_provider must be a MeterProvider"):
        Tracing(meter_provider="otlp")
