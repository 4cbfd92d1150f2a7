"""Whole conversations with MCP servers that misbehave."""

import os

import pytest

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
from tests.mcp import mcp_bot
from tests.mcp.helpers import Remote, Shop, until
from tests.support.processes import run_module

pytestmark = pytest.mark.anyio


@autograms_function()
async def main():
    for _ in range(9_999):
        await reply_instruction("", tools=[get_deps(MCPToolset)])


class Chat:
    """Its model calls the tool that the user names, and then repeats the result."""

    def __init__(self, toolset):
        self.toolset, self.memory, self.turns = toolset, MemoryObject(), 0
        self.bot = Autogram(main, model=FunctionModel(self.answer))

    def answer(self, request):
        if not request.tool_results:
            return ToolCall(request.items[-1].text)
        (result,) = request.tool_results
        return "Failed: " * result.is_error + result.text

    async def send(self, name):
        self.turns += 1
        return (await self.bot.reply(name, self.memory, deps=self.toolset))[0]

    async def pid(self):
        """That of the server, once it answers in time."""

        async def attempt():
            return (text := await self.send("pid")).isdigit() and text

        return await until(attempt)


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_server_that_pages_dies_and_hangs(tmp_path, anyio_backend):
    """One test, since each start of the server costs seconds."""
    remote = Remote(tmp_path, "stdio")
    async with MCPToolset(remote.address, name="shop", timeout=2) as toolset:
        await until(toolset.tools)
        pids = [await (chat := Chat(toolset)).pid()]
        for name in ("die", "hang"):
            assert (await chat.send(name)).startswith("Failed: The server 'shop' gave no result")
            pids.append(await chat.pid())
    assert len(chat.bot.model.requests[-1].tools) == 7  # From three pages.
    assert len(set(pids)) == 3 and chat.memory.turn == chat.turns
    assert [event for event in remote.events() if " " not in event] == ["die", "hang"]
    assert remote.running() == []


async def test_a_server_that_repeats_its_cursor():
    (shop := Shop("find", "pay")).cursor = lambda: "again"
    async with MCPToolset(shop.server, name="shop") as toolset:
        chat = Chat(toolset)
        assert [await chat.send("find"), await chat.send("pay")] == ["find", "pay"]
    assert [tool.name for tool in chat.bot.model.requests[-1].tools] == ["find", "pay"]


@pytest.mark.parametrize("anyio_backend", ["trio"])
async def test_an_approval_resumes_in_another_process(tmp_path, anyio_backend):
    assert await mcp_bot.take_turn(path := tmp_path / "chats.db", "hi") == "Run pid?"
    assert int(run_module(mcp_bot.__name__, path, "yes")) != os.getpid()
