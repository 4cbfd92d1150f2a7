"""An MCP server for the tests. Its arguments: a folder for its notes, and for HTTP a port."""

import base64
import os
import sys
import time
from pathlib import Path
from typing import Annotated

from mcp import types
from mcp.server.mcpserver import Elicit, Image, MCPServer, Resolve
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel

PHOTO = bytes(range(256)) * 5_000  # More than the SDK's client takes by default.


class Paged(MCPServer):
    """Lists three tools to a page."""

    async def _handle_list_tools(self, ctx, params):
        tools = (await super()._handle_list_tools(ctx, params)).tools
        start = int(params.cursor or 0) if params else 0
        cursor = str(start + 3) if tools[start + 3 :] else None
        return types.ListToolsResult(tools=tools[start : start + 3], next_cursor=cursor)


server = Paged("shop", log_level="CRITICAL")


def note(event):
    with Path(sys.argv[1], "events").open("a") as file:
        print(event, file=file)


@server.tool()
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool(name="orders.find")
def find(name: str) -> str:
    raise ToolError(f"No order for {name}.")


@server.tool()
def pid() -> int:
    return os.getpid()


@server.tool(structured_output=False)
def files():
    blob = base64.b64encode(b"%PDF").decode()
    resource = types.BlobResourceContents(uri="a:///b.pdf", mime_type="application/pdf", blob=blob)
    return ["Here.", Image(data=PHOTO, format="png"), types.EmbeddedResource(resource=resource)]


@server.tool()
def die() -> None:
    note("die")
    os._exit(1)


@server.tool()
async def hang() -> None:
    """Blocks the whole server, which then does not even notice the end of its input."""
    note("hang")
    time.sleep(300)


class Answer(BaseModel):
    is_sure: bool


def question() -> Elicit[Answer]:
    return Elicit("Sure?", Answer)


@server.tool()
def ask(answer: Annotated[Answer, Resolve(question)]) -> bool:
    return answer.is_sure


if __name__ == "__main__":
    note(f"started {os.getpid()}")
    if sys.argv[2:]:
        server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[2]))
    else:
        server.run()
