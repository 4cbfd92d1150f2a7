"""A bot for `booking_server`. As a command, it takes one turn in SQLite.

Its arguments: a folder, a port, the message and its id, and optionally "victim".
"""

import os
import sys
from pathlib import Path

import anyio

from autograms_ctx import Autogram
from autograms_ctx.mcp import MCPToolset
from autograms_ctx.stores import SQLiteStore
from autograms_ctx.testing import FunctionModel
from tests.mcp.askers import answer, main


async def take_turn(folder, port, text, id, *flags):
    if "victim" in flags:
        Path(folder, "victim").write_text(str(os.getpid()))
    toolset = MCPToolset(f"http://127.0.0.1:{port}/mcp", name="theatre")
    async with toolset, SQLiteStore(Path(folder, "chats.db"), lease_seconds=1) as store:
        bot = Autogram(main, model=FunctionModel(answer), store=store)
        return (await bot.reply(text, conversation_id="ann", message_id=id, deps=toolset))[0]


if __name__ == "__main__":
    print(anyio.run(take_turn, *sys.argv[1:]))
