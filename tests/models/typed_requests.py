"""Requests with tools and attachments, to hand to an adapter directly."""

import json
import struct

from autograms_ctx import Attachment, ToolCall, ToolResult
from autograms_ctx.models import AssistantItem, ModelRequest, ToolSpec, UserItem

WEATHER = ToolSpec(
    name="get_weather",
    description="Get the current weather in a city.",
    parameters={"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
)
PARIS, TOKYO = (ToolCall("get_weather", {"city": city}) for city in ("Paris", "Tokyo"))
QUESTION = UserItem(text="What is the weather in Paris and in Tokyo?")


def request(*items, tools=(WEATHER,), system="", **fields):
    return ModelRequest(
        system_prompt=system, items=list(items or [QUESTION]), tools=tools, **fields
    )


def ran(*calls, text="", opaque=None, result="18", **fields):
    """The item for calls that have been run."""
    calls = tuple(
        ToolCall(call.name, arguments_of(call), call.id or f"id{number}")
        for number, call in enumerate(calls)
    )
    results = tuple(ToolResult(call.name, result, id=call.id, **fields) for call in calls)
    return AssistantItem(text=text, calls=calls, results=results, opaque=opaque)


def item_for(response, **fields):
    """With its opaque data as it comes back from a store."""
    opaque = json.loads(json.dumps(response.opaque))
    return ran(*response.tool_calls, **{"text": response.text, "opaque": opaque, **fields})


def arguments_of(call):
    return json.loads(call.arguments) if isinstance(call.arguments, str) else call.arguments


def called(response):
    return [ToolCall(call.name, arguments_of(call)) for call in response.tool_calls]


async def generate(model, asked, streamed=False):
    pieces = []
    response = await model.generate(asked, pieces.append if streamed else None)
    assert "".join(pieces) == (response.text if streamed else "")
    return response


def png(side=1, size=0, media_type="image/png", name=None):
    """Only the header of one."""
    header = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", side, 1)
    return Attachment(media_type, header.ljust(size, b"\0"), name=name)
