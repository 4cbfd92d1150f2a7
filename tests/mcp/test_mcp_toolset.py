"""`MCPToolset`'s list and settings, against the SDK's server in this process."""

import contextlib
import gc
import re
import subprocess
import sys

import anyio
import pytest
from mcp import Client, StdioServerParameters
from mcp.server import Server

from autograms_ctx import Autogram, ToolError, autograms_function, reply, say
from autograms_ctx.mcp import MCPToolset
from tests.mcp.helpers import CALLERS, Shop, by_name, call, outcome, until
from tests.support.services import free_port

pytestmark = pytest.mark.anyio


async def test_names_that_providers_refuse_are_mapped():
    names = ["a_b", "a.b", "a/b", "1st", "x" * 100, "x" * 101]
    async with MCPToolset(Shop(*names).server, name="shop") as toolset:
        tools = await by_name(toolset)
        assert [await call(one) for one in tools.values()] == names
    assert next(iter(tools)) == "a_b"
    assert all(re.fullmatch(r"[A-Za-z_][\w-]{0,63}", name) for name in tools)


async def test_include_and_approve(caplog):
    options = {"include": ["b", "typo"], "approve": (approve := lambda call: True)}
    async with MCPToolset(Shop("a", "b").server, name="shop", **options) as toolset:
        (only,) = await toolset.tools()
    assert (only.spec.name, only.approve, only.checkpoint) == ("b", approve, True)
    assert "no tool named typo" in caplog.text


async def test_many_turns_share_one_connection_and_one_listing():
    shop, found = Shop("a"), []

    async def turn():
        found.append(await call((await toolset.tools())[0]))

    async with MCPToolset(shop.connect, name="shop") as toolset, anyio.create_task_group() as group:
        for _ in range(20):
            group.start_soon(turn)
    assert (found, shop.connections, shop.listings) == (["a"] * 20, 1, 1)


async def test_an_old_list_is_fetched_again(monkeypatch):
    monkeypatch.setattr("autograms_ctx.mcp._toolset._FRESH_SECONDS", 0)
    async with MCPToolset((shop := Shop("a")).server, name="shop") as toolset:
        assert list(await by_name(toolset)) == ["a"]
        shop.names = ["b"]

        async def has_changed():
            return list(await by_name(toolset)) == ["b"]

        await until(has_changed)


@pytest.mark.parametrize("cursors", [["same"] * 9, range(1, 9_999)], ids=["repeats", "counts"])
async def test_a_list_that_never_ends(cursors, caplog):
    (shop := Shop("a")).cursor = map(str, cursors).__next__
    async with MCPToolset(shop.server, name="shop") as toolset:
        assert list(await by_name(toolset)) == ["a"]
    assert "never ends" in caplog.text


async def test_a_listing_that_hangs_does_not_hold_up_later_turns(monkeypatch):
    monkeypatch.setattr("autograms_ctx.mcp._toolset._FRESH_SECONDS", 0)
    monkeypatch.setattr("autograms_ctx.mcp._toolset._PATIENCE_SECONDS", 0.01)
    async with MCPToolset((shop := Shop("a")).server, name="shop", timeout=9_999) as toolset:
        known, shop.hangs = await toolset.tools(), True
        with anyio.fail_after(120):
            assert [await toolset.tools() for _ in range(5)] == [known] * 5
    assert shop.listings <= 2


async def test_a_call_that_times_out_is_not_sent_again():
    async with MCPToolset((shop := Shop("slow", "a")).server, name="shop", timeout=0.2) as toolset:
        tools = await by_name(toolset)
        with pytest.raises(ToolError, match=r"0\.2 seconds"):
            await call(tools["slow"])
        assert await until(lambda: outcome(tools["a"])) == "a"
    assert shop.calls.count("slow") <= 1


async def test_closing_ends_a_call_with_an_error_and_the_next_call_reconnects():
    async def is_called():
        return shop.calls

    async def close():
        await until(is_called)
        await toolset.aclose()

    async with MCPToolset((shop := Shop("slow", "a")).connect, name="shop") as toolset:
        tools = await by_name(toolset)
        async with anyio.create_task_group() as group:
            group.start_soon(close)
            with pytest.raises(ToolError, match="may or may not"):
                await call(tools["slow"])
        assert (await call(tools["a"]), shop.connections) == ("a", 2)


async def test_a_toolset_that_is_dropped_closes_its_connection():
    closed = anyio.Event()

    @contextlib.asynccontextmanager
    async def lifespan(server):
        try:
            yield
        finally:
            closed.set()

    server = Server("shop", on_list_tools=Shop("a").list, lifespan=lifespan)
    assert await MCPToolset(server, name="shop").tools()

    async def is_closed():
        gc.collect()
        return closed.is_set()

    await until(is_closed)


async def test_nothing_of_a_turns_context_reaches_the_connection():
    CALLERS.set("the turn's")
    async with MCPToolset(Shop("context").server, name="shop") as toolset:
        assert await call((await toolset.tools())[0]) == '{"is": "unset"}'


async def test_a_function_may_make_the_sdks_client():
    async with MCPToolset(lambda: Client(Shop("a").server, mode="legacy"), name="shop") as toolset:
        assert await call((await toolset.tools())[0]) == "a"


@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_a_server_that_is_not_there_gives_no_tools(transport, tmp_path, caplog):
    server = StdioServerParameters(command=str(tmp_path / "missing"))
    server = f"http://127.0.0.1:{free_port()}/mcp" if transport == "http" else server
    async with MCPToolset(server, name="shop") as toolset:
        assert await toolset.tools() == ()
    assert "'shop' did not list its tools" in caplog.text


async def test_the_model_is_not_told_why_a_connection_failed():
    servers = [Shop("a").server]
    async with MCPToolset(servers.pop, name="shop") as toolset:
        (only,) = await toolset.tools()
        await toolset.aclose()
        with pytest.raises(ToolError) as caught:
            await call(only)
    assert str(caught.value) == "The server 'shop' could not be reached. The tool did not run."


SHOP = MCPToolset(Shop("a", "b").server, name="shop")


@autograms_function()
async def keeps_one_tool():
    kept = (await SHOP.tools())[1]
    await reply("?")
    await say(await call(kept))


async def test_one_of_its_tools_survives_a_pause():
    async with SHOP:
        _, memory = await (bot := Autogram(keeps_one_tool)).reply("hi")
        assert (await bot.reply("yes", memory))[0] == "b"


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"server": "npx some-server"}, ValueError, "StdioServerParameters"),
        ({"server": ["npx"]}, TypeError, "server must be"),
        ({"name": ""}, ValueError, "name must"),
        ({"include": "a"}, TypeError, "include must"),
        ({"approve": True}, TypeError, "approve must"),
        ({"timeout": 0}, ValueError, "timeout must"),
    ],
)
def test_bad_arguments(options, error, words):
    with pytest.raises(error, match=words):
        MCPToolset(**{"server": "http://127.0.0.1:9", "name": "shop", **options})


def test_the_sdk_is_needed_only_to_make_a_toolset():
    code = """if True:
        import sys
        sys.modules["mcp"] = None
        from autograms_ctx.mcp import MCPToolset
        MCPToolset("http://127.0.0.1:9", name="shop")"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "pip install 'autograms-ctx[mcp]'" in done.stderr
