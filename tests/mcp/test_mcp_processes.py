"""`MCPToolset` against a real server in a process of its own, over stdio and HTTP."""

import os
import signal
import sys

import anyio
import pytest
from mcp import StdioServerParameters

from autograms_ctx import Attachment, ToolError
from autograms_ctx.mcp import MCPToolset
from tests.mcp import mcp_server
from tests.mcp.helpers import Remote, by_name, call, exists, outcome, until

pytestmark = pytest.mark.anyio


@pytest.fixture
def remote(request, tmp_path):
    remote = Remote(tmp_path, request.param)
    if remote.http:
        with remote.http:
            yield remote
    else:
        yield remote
        assert remote.running() == []


@pytest.mark.parametrize(
    ("remote", "anyio_backend"), [("stdio", "trio"), ("http", "asyncio")], indirect=["remote"]
)
async def test_a_session_with_a_server_that_dies(remote, anyio_backend):
    """One test, since each start of the server costs seconds."""
    async with MCPToolset(remote.address, name="shop") as toolset:
        tools = await by_name(toolset)
        assert len(tools) == 7 and tools["add"].spec.description == "Add two numbers."
        assert await call(tools["add"], a=1, b=2) == "3"
        assert await call(tools["files"]) == [
            "Here.",
            Attachment("image/png", data=mcp_server.PHOTO),
            Attachment("application/pdf", data=b"%PDF", name="b.pdf"),
        ]
        with pytest.raises(ToolError, match="No order for Ann"):
            await call(list(tools.values())[1], name="Ann")
        with pytest.raises(ToolError, match="needs to ask the user"):
            await call(tools["ask"])

        with pytest.raises(ToolError, match="may or may not have run"):
            await call(tools["die"])
        assert [x.spec for x in await toolset.tools()] == [x.spec for x in tools.values()]
        remote.restart()
        assert await call(tools["add"], a=2, b=2) == "4"
        assert remote.events().count("die") == 1


@pytest.mark.parametrize(
    ("remote", "anyio_backend"), [("stdio", "asyncio"), ("http", "trio")], indirect=["remote"]
)
async def test_a_server_that_hangs_is_replaced(remote, anyio_backend):
    async with MCPToolset(remote.address, name="shop", timeout=1) as toolset:
        tools = await by_name(toolset)
        first = await until(lambda: outcome(tools["pid"]))
        with pytest.raises(ToolError, match="no result in 1 seconds"):
            await call(tools["hang"])
        assert list(await by_name(toolset)) == list(tools)
        remote.restart()
        assert await until(lambda: outcome(tools["pid"])) != first
        assert remote.events().count("hang") <= 1


@pytest.mark.parametrize("remote", ["stdio"], indirect=True)
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_server_that_died_between_calls_costs_no_call(remote, anyio_backend):
    async with MCPToolset(remote.address, name="shop") as toolset:
        tools = await by_name(toolset)
        os.kill(first := int(await call(tools["pid"])), signal.SIGKILL)

        async def is_reaped():
            return not exists(first)

        await until(is_reaped)
        for _ in range(50):  # A thread reaps it, perhaps before the loop reads the pipe's end.
            await anyio.sleep(0.005)
        assert int(await call(tools["pid"])) != first


MUTE = """import os, sys, time
print("started", os.getpid(), file=open(sys.argv[1], "a"), flush=True)
time.sleep(300)"""


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_the_end_of_the_event_loop_stops_even_a_server_that_never_answers(tmp_path, backend):
    remote = Remote(tmp_path, "stdio")
    (events := tmp_path / "events").touch()
    mute = StdioServerParameters(command=sys.executable, args=["-c", MUTE, str(events)])
    toolset = MCPToolset(mute, name="shop", timeout=0.05)

    async def has_started():
        assert await toolset.tools() == ()
        return events.read_text().endswith("\n")

    anyio.run(until, has_started, backend=backend)
    assert remote.events() and remote.running() == []
