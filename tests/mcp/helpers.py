"""MCP servers for the tests, in this process and in others, and ways to call their tools."""

import contextvars
import os
import sys

import anyio
from mcp import StdioServerParameters, types
from mcp.server import Server as MCPServer

from autograms_ctx import ToolError
from tests.mcp import mcp_server
from tests.support.services import Server, free_port, listens


class Remote:
    """A server's address and notes. Over stdio, it is the toolset that starts the process."""

    def __init__(self, folder, transport):
        self.folder, self.http = folder, None
        arguments = [mcp_server.__file__, str(folder)]
        self.address = StdioServerParameters(command=sys.executable, args=arguments)
        if transport == "http":
            self.port = free_port()
            self.address = f"http://127.0.0.1:{self.port}/mcp"
            self.http = Server([sys.executable, *arguments, self.port], lambda: listens(self.port))

    def restart(self):
        if self.http:
            self.http.kill()
            self.http.start()

    def events(self):
        return (self.folder / "events").read_text().splitlines()

    def running(self):
        pids = [int(event.split()[1]) for event in self.events() if event.startswith("started")]
        return list(filter(exists, pids))


def exists(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


async def until(condition):
    for _ in range(2400):
        if found := await condition():
            return found
        await anyio.sleep(0.05)
    raise AssertionError("it never happened")


async def by_name(toolset):
    return {one.spec.name: one for one in await until(toolset.tools)}


async def call(tool, **arguments):
    return await tool.run(tool.validate(arguments))


async def outcome(tool):
    """The result, or None for an error."""
    try:
        return await call(tool)
    except ToolError:
        return None


CALLERS = contextvars.ContextVar("callers", default="unset")


class Shop:
    """A server whose tools answer with their own names, and whose list a test can change."""

    def __init__(self, *names):
        self.names, self.cursor, self.hangs = list(names), None, False
        self.listings, self.calls, self.connections = 0, [], 0
        self.server = MCPServer("shop", on_list_tools=self.list, on_call_tool=self.call)

    def connect(self):
        self.connections += 1
        return self.server

    async def list(self, context, params):
        self.listings += 1
        if self.hangs:
            await anyio.sleep_forever()
        tools = [types.Tool(name=name, input_schema={"type": "object"}) for name in self.names]
        return types.ListToolsResult(tools=tools, next_cursor=self.cursor and self.cursor())

    async def call(self, context, params):
        self.calls.append(params.name)
        if params.name == "slow":
            await anyio.sleep_forever()
        if params.name == "context":
            return types.CallToolResult(content=[], structured_content={"is": CALLERS.get()})
        return types.CallToolResult(content=[types.TextContent(text=params.name)])
