"""A server whose replies a test writes out, and a conversation whose model calls its tools."""

import json
import re

from mcp import types
from mcp.server import Server

from autograms_ctx import (
    Autogram,
    MemoryObject,
    ToolCall,
    autograms_function,
    get_deps,
    reply_instruction,
)
from autograms_ctx.mcp import MCPToolset
from autograms_ctx.testing import FunctionModel

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}


def question(message, required=None, **properties):
    """Unless `required` says otherwise, each field is."""
    required = list(properties) if required is None else required
    schema = {"type": "object", "properties": properties, "required": required}
    params = types.ElicitRequestFormParams(message=message, requested_schema=schema)
    return types.ElicitRequest(params=params)


def link(url):
    return types.ElicitRequest(params=types.ElicitRequestURLParams(message="Sign in.", url=url))


def asks(state="state", **requests):
    return types.InputRequiredResult(input_requests=requests or None, request_state=state)


class Asker:
    """Gives each of `replies` in turn, and then "Paid.". A function is called for its reply.

    `rounds` has the state and the responses of each request. Its tool "look" is read-only, and so
    is "peek", which never asks.
    """

    def __init__(self, *replies):
        self.replies, self.rounds, self.arguments, self.was_told = list(replies), [], [], []
        self.server = Server("shop", on_list_tools=self.list, on_call_tool=self.call)

    async def list(self, context, params):
        hints = {
            x: types.ToolAnnotations(read_only_hint=x != "pay") for x in ("pay", "look", "peek")
        }
        schema = {"type": "object"}
        tools = [types.Tool(name=x, input_schema=schema, annotations=hints[x]) for x in hints]
        return types.ListToolsResult(tools=tools)

    async def call(self, context, params):
        if params.name == "peek":
            return types.CallToolResult(content=[types.TextContent(text="Seen.")])
        sent = params.model_dump(mode="json", exclude_none=True).get("input_responses", {})
        self.rounds.append((params.request_state, sent))
        self.arguments.append(params.arguments)
        declared = context.session.client_capabilities
        self.was_told.append(bool(declared and declared.elicitation))
        reply = self.replies.pop(0) if self.replies else None
        reply = await reply(context) if callable(reply) else reply
        return reply or types.CallToolResult(content=[types.TextContent(text="Paid.")])

    @property
    def responses(self):
        return self.rounds[-1][1]


def answer(request):
    """It calls the tools that the user names, and repeats their results.

    For a form it reads a whole message as the value of the first field that has none.
    """
    if request.output_schema:
        known = "".join(re.findall("^Known already: .*", request.instruction, re.MULTILINE))
        names = request.output_schema["properties"]["values"]["properties"]
        fields = [name for name in names if f'"{name}": ' not in known]
        text = json.loads(request.instruction.rpartition("\nMessage: ")[2])
        return json.dumps({"values": dict.fromkeys(fields[:1], text), "intent": "answer"})
    if results := request.tool_results:
        return " ".join("Failed: " * x.is_error + x.text for x in results)
    words = request.items[-1].text.split()
    arguments = {"to": words[-1]} if "to" in words else {}
    return [ToolCall(x, arguments) for x in words if x in ("pay", "look", "peek")] or "Hello."


@autograms_function()
async def main():
    for _ in range(9_999):
        await reply_instruction("", tools=[get_deps(MCPToolset)])


class Chat:
    """`async with` it. Its conversation goes through JSON before each message."""

    def __init__(self, server, root=main, toolset=None, **options):
        self.toolset = MCPToolset(
            server.server if type(server) is Asker else server, name="shop", **(toolset or {})
        )
        options.setdefault("model", FunctionModel(answer))
        self.bot, self.memory = Autogram(root, **options), MemoryObject()

    async def send(self, text, **options):
        self.memory = MemoryObject.from_json(self.memory.to_json())
        self.result = await self.bot.apply(text, self.memory, deps=self.toolset, **options)
        return self.result.reply

    async def says(self, *texts):
        return [await self.send(text) for text in texts]

    async def __aenter__(self):
        return self

    async def __aexit__(self, *error):
        await self.toolset.aclose()
