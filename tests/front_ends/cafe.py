"""The bot that the front ends talk to."""

import itertools
import threading

import anyio

from autograms_ctx import (
    Autogram,
    ToolCall,
    autograms_function,
    extract_last_attachments,
    get_deps,
    reply,
    reply_instruction,
    say,
    tool,
    wait_for_event,
)
from autograms_ctx.testing import FunctionModel

FAILURE = "That did not work."


class Kitchen:
    """What a test can see and set while the bot runs."""

    def __init__(self):
        self.broken = False
        self.open = threading.Event()  # Work waits for this.
        self.open.set()
        self.payments = 0

    async def work(self):
        await anyio.to_thread.run_sync(self.open.wait, 60, abandon_on_cancel=True)
        if self.broken:
            raise RuntimeError("The oven's secret fault.")


@tool(read_only=True)
@autograms_function()
async def ask_size() -> str:
    """Ask the customer for a size."""
    return "size=" + await reply("Which size?", choices=["Small", "Large"])


async def pay() -> str:
    """Take the customer's money."""
    get_deps(Kitchen).payments += 1
    return "secret receipt"


@autograms_function()
async def cafe():
    message = await reply("Welcome.")
    while True:
        if photos := extract_last_attachments():
            await get_deps(Kitchen).work()
            await say("Your copy.", attachments=photos)
            message = await reply(f"{message}: {photos[0].name}, {len(photos[0].data)} bytes.")
        elif message == "Book":
            await say("One moment.")
            await say("Booked!")
            await get_deps(Kitchen).work()
            message = await reply("See you.")
        elif message == "Manager":
            await say("I will ask.")
            verdict = await wait_for_event("verdict")
            message = await reply(f"The manager says {verdict}.", choices=["Thanks"])
        else:
            message = await reply_instruction("", tools=[ask_size, pay])


def make_bot(kitchen):
    """Its model numbers the answers that are plain text, so that a new one can be told apart."""
    numbers = itertools.count(1)

    async def answer(request):
        if request.tool_results:
            yield "Done: "
            await kitchen.work()
            yield request.tool_results[0].text.removeprefix("size=").replace("secret ", "")
            return
        said = request.items[-1].text
        if call := {"Order": "ask_size", "Pay": "pay"}.get(said):
            yield ToolCall(call, {})
            return
        yield f"Answer {next(numbers)}:"
        await kitchen.work()
        yield f" {said}"

    model = FunctionModel(answer)
    return Autogram(cafe, model=model, deps=lambda _: kitchen, undo=5, failure_text=FAILURE)
