"""Conversations that are paused in a call to an MCP server. Stored samples name this module.

python -m tests.formats.v3.server_calls adds each sample that is missing.
"""

import contextlib
from pathlib import Path

import anyio

from autograms_ctx import autograms_function, get_deps, reply_instruction
from autograms_ctx.mcp import MCPToolset
from tests.formats.v1.audit import check_no_paths
from tests.mcp.askers import NUMBER, TEXT, Asker, Chat, asks, link, question

FOLDER = Path(__file__).with_name("server_call_samples")
ORDER = question("Your order.", count=NUMBER, size=TEXT | {"enum": ["small", "large"]})

# By its name: the server's replies, and the messages up to the pause. The turn of a message that
# the server has no reply for is cancelled.
SAMPLES = {
    "fields": (
        [
            asks("first", q=question("Sure?")),
            asks("second", age=question("Age?", age=NUMBER), order=ORDER),
        ],
        ["pay to Ann", "yes", "30", "2"],
    ),
    "link": ([asks("first", q=link("https://shop.example/in"))], ["pay to Ann"]),
    "sent": ([asks("first", q=question("Sure?"))], ["pay to Ann", "yes"]),
}


@autograms_function()
async def main():
    await reply_instruction("", tools=[get_deps(MCPToolset)])


async def make(name, replies, messages):
    async def cancel(context):
        scope.cancel()
        await anyio.sleep_forever()

    async with Chat(Asker(*replies, cancel), main) as chat:
        with anyio.CancelScope() as scope:
            for number, text in enumerate(messages):
                await chat.send(text, message_id=str(number))
    with contextlib.suppress(FileExistsError), (FOLDER / f"{name}.json").open("x") as file:
        print(chat.memory.to_json(), file=file)


if __name__ == "__main__":
    from tests.formats.v3 import server_calls  # By the name that the samples are to know.

    for name, sample in SAMPLES.items():
        anyio.run(server_calls.make, name, *sample)
    check_no_paths(FOLDER)
