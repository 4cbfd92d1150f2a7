"""A bot whose MCP tools need the user's approval. As a command, it takes one turn in SQLite."""

import sys

import anyio

from autograms_ctx import Autogram, ToolCall, autograms_function, reply, reply_instruction
from autograms_ctx.mcp import MCPToolset
from autograms_ctx.stores import SQLiteStore
from autograms_ctx.testing import FunctionModel
from tests.mcp import mcp_server


@autograms_function()
async def confirm(call):
    return await reply(f"Run {call.name}?") == "yes"


shop = MCPToolset(mcp_server.server, name="shop", approve=confirm)


@autograms_function()
async def main():
    await reply_instruction("Help.", tools=[shop])


def answer(request):
    return request.tool_results[0].text if request.tool_results else ToolCall("pid")


async def take_turn(path, text):
    async with shop, SQLiteStore(path) as store:
        bot = Autogram(main, model=FunctionModel(answer), store=store)
        return (await bot.reply(text, conversation_id="ann"))[0]


if __name__ == "__main__":
    from tests.mcp import mcp_bot  # By the name that the stored conversation knows.

    print(anyio.run(mcp_bot.take_turn, *sys.argv[1:]))
