"""What a model gets of an MCP server's list and results, against a server in this process."""

import base64
import json

import pytest
from mcp import Client, types
from mcp.server import Server
from mcp.server.mcpserver import MCPServer
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged
from pydantic import BaseModel

from autograms_ctx import Attachment, Autogram, ToolCall, ToolError, say_instruction
from autograms_ctx.mcp import MCPToolset
from autograms_ctx.testing import ScriptedModel
from tests.mcp.helpers import Shop, by_name, call, until

pytestmark = pytest.mark.anyio
PHOTO = Attachment("image/png", data=bytes(range(256)) * 300)
BASE64 = base64.b64encode(PHOTO.data).decode()
IMAGE = {"type": "image", "data": BASE64, "mimeType": "image/png"}
LINK = {"type": "resource_link", "name": "a", "uri": "file:///a", "title": "Late", "size": 9}


def answering(*blocks, **result):
    content = [{"type": "text", "text": b} if isinstance(b, str) else b for b in blocks]

    async def answer(context, params):
        return types.CallToolResult.model_validate({"content": content, **result})

    server = Server("shop", on_list_tools=Shop("a").list, on_call_tool=answer)
    return MCPToolset(server, name="shop")


async def result_of(toolset):
    async with toolset:
        return await call((await toolset.tools())[0])


@pytest.mark.parametrize(
    ("blocks", "data", "expected"),
    [
        (["Found 2."], {"ids": [7, 8]}, 'Found 2.\n{"ids": [7, 8]}'),
        (["Done."], {"deleted": []}, 'Done.\n{"deleted": []}'),
        (["Ann"], {"name": "Ann", "mail": None}, 'Ann\n{"name": "Ann", "mail": null}'),
        (["Ann", "Bob"], {"by": "Ann", "to": "Bob"}, 'Ann\nBob\n{"by": "Ann", "to": "Bob"}'),
        (["Found.", '{"b":2,\n"a":1}'], {"a": 1, "b": 2}, 'Found.\n{"b":2,\n"a":1}'),
        (["A file."], {"content": [{"type": "text", "text": "A file."}]}, "A file."),
        (
            [LINK],
            {"title": "Late", "size": 9},
            '[Link: a, file:///a]\n{"title": "Late", "size": 9}',
        ),
        ([IMAGE], IMAGE, [PHOTO]),
        ([IMAGE], {"content": [IMAGE]}, [PHOTO]),
        ([IMAGE], {"png": BASE64}, [PHOTO]),
        ([IMAGE], {"png": BASE64, "dpi": 72}, ['{"png": "[attached]", "dpi": 72}', PHOTO]),
        (
            [IMAGE],
            {"url": f"data:image/png;base64,{BASE64}"},
            ['{"url": "data:image/png;base64,[attached]"}', PHOTO],
        ),
    ],
)
async def test_structured_content_is_given_once(blocks, data, expected):
    assert await result_of(answering(*blocks, structuredContent=data)) == expected


async def test_an_error_keeps_its_structured_content():
    toolset = answering("Declined.", structuredContent={"code": 51}, isError=True)
    with pytest.raises(ToolError, match=r'Declined\.\n\{"code": 51\}'):
        await result_of(toolset)


class Order(BaseModel):
    id: int
    note: str | None = None


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (int, 77),
        (str, "77"),
        (list[int], [77, 8]),
        (Order, Order(id=77)),
        (list[Order], [Order(id=77), Order(id=8)]),
        (dict[str, int], {"id": 77}),
    ],
)
async def test_what_the_sdks_server_sends_twice_is_given_once(kind, value):
    def find() -> kind:
        return value

    (server := MCPServer("shop", log_level="CRITICAL")).add_tool(find)
    assert (await result_of(MCPToolset(server, name="shop"))).count("77") == 1


async def test_a_blob_of_text_reaches_the_model_as_text():
    blob = base64.b64encode("Café opens at 9.".encode()).decode()
    resource = {"uri": "file:///hours.txt", "mimeType": "text/plain", "blob": blob}
    model = ScriptedModel([ToolCall("a"), "At 9."])
    async with answering({"type": "resource", "resource": resource}) as toolset:
        await Autogram(lambda: say_instruction("", tools=[toolset]), model=model).reply("When?")
    assert "Café opens at 9." in model.requests[-1].tool_results[0].text


@pytest.mark.parametrize("mode", ["legacy", "auto"])
@pytest.mark.parametrize(
    "bad",
    [{"name": "bad"}, {"name": "bad", "inputSchema": None}, {"inputSchema": {}}, "bad"],
    ids=json.dumps,
)
async def test_one_malformed_tool_leaves_the_others(bad, mode, caplog):
    async def spoil(message, call_next):
        result = await call_next(message)
        is_list = message.method == "tools/list"
        return result | {"tools": [bad, *result["tools"]]} if is_list else result

    def client():
        return Client(Shop("a", "b").server, mode=mode, middleware=[spoil])

    async with MCPToolset(client, name="shop") as toolset:
        assert [one.spec.name for one in await toolset.tools()] == ["a", "b"]
    assert "of the MCP server 'shop' is left out" in caplog.text


@pytest.mark.parametrize("is_heard", [True, False], ids=["announced", "between subscriptions"])
async def test_a_change_is_seen_through_a_subscription(is_heard, monkeypatch):
    monkeypatch.setattr("autograms_ctx.mcp._toolset._FRESH_SECONDS", 9_999)
    shop, listen = Shop("a"), ListenHandler(bus := InMemorySubscriptionBus())
    server = Server("shop", on_list_tools=shop.list, on_subscriptions_listen=listen)

    async def has_changed():
        return list(await by_name(toolset)) == ["b"]

    async with MCPToolset(server, name="shop") as toolset:
        assert not await has_changed()
        shop.names = ["b"]
        await bus.publish(ToolsListChanged()) if is_heard else listen.close()
        await until(has_changed)


@pytest.mark.parametrize("prefix", ["eu", "eu_"])
async def test_a_prefix_keeps_two_servers_apart(prefix):
    eu, us = Shop("pay", "x" * 64, "other"), Shop("pay")
    model = ScriptedModel([ToolCall("eu_pay"), "Paid."])
    async with (
        MCPToolset(eu.server, name="eu", prefix=prefix, include=eu.names[:2]) as first,
        MCPToolset(us.server, name="us") as second,
    ):
        await Autogram(lambda: say_instruction("", tools=[first, second]), model=model).reply("hi")
    short, long, plain = (spec.name for spec in model.requests[0].tools)
    assert (short, long[:5], len(long), plain) == ("eu_pay", "eu_xx", 64, "pay")
    assert (eu.calls, us.calls) == (["pay"], [])


@pytest.mark.parametrize("prefix", ["", "eu.", "1st"])
def test_a_prefix_that_providers_refuse_is_refused(prefix):
    with pytest.raises(ValueError, match="prefix must"):
        MCPToolset(Shop().server, name="shop", prefix=prefix)
