"""A shop's bots, as a command that takes one turn of a conversation in SQLite and then exits.

python -m tests.tools.shop FOLDER ROOT ACTION [TEXT]
"""

import json
import os
import signal
import sys
import time
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import anyio

from autograms_ctx import (
    Attachment,
    Autogram,
    ToolCall,
    WaitTimeout,
    autograms_function,
    extract_last_attachments,
    get_deps,
    get_turn,
    reply,
    reply_instruction,
    say,
    set_system_prompt,
    tool,
    wait_for_event,
)
from autograms_ctx.stores import SQLiteStore
from autograms_ctx.testing import FunctionModel


@dataclass
class Hold:
    id: str


class Shop:
    """It writes down every request, and takes no notice of a repeated key."""

    def __init__(self, folder):
        self.ledger = Path(folder, "ledger")

    def note(self, *words):
        with self.ledger.open("a") as file:
            print(json.dumps(words), file=file)

    def notes(self):
        return [json.loads(line) for line in self.ledger.read_text().splitlines()]

    async def hold(self, order_id, key):
        self.note("hold", order_id, key)
        return Hold(f"H-{order_id}")

    async def ask_supervisor(self, hold, attachments):
        self.note("ask", hold.id, [one.name for one in attachments])

    async def pay(self, hold, key):
        self.note("pay", hold.id, key)
        return "Refunded."

    async def release(self, hold):
        self.note("release", hold.id)


async def find_order(item: str) -> str:
    """Find the order that an item was in."""
    return "A1"


@autograms_function()
async def refund(order_id: str) -> str:
    """Refund a damaged order."""
    hold = await get_deps(Shop).hold(order_id, key=get_turn().key)
    await reply("Please send a photo of the damage.")
    await get_deps(Shop).ask_supervisor(hold, extract_last_attachments())
    try:
        approved = await wait_for_event(
            f"verdict:{hold.id}",
            timeout=timedelta(days=3),
            meanwhile="A supervisor is looking at it.",
        )
        return await get_deps(Shop).pay(hold, key=get_turn().key) if approved else "Declined."
    except WaitTimeout:
        return "Nobody approved it in time."
    finally:
        await get_deps(Shop).release(hold)


async def opening_hours(text):
    if "open" in text:
        await say("We open at nine.")
    return "open" in text


@autograms_function(on_message=opening_hours)
async def support() -> None:
    set_system_prompt("Refund what is damaged.")
    while True:
        await reply_instruction("Help the customer.", tools=[find_order, refund])


async def charge(amount: int) -> str:
    get_deps(Shop).note("charge", amount, get_turn().key)
    return "Charged."


@autograms_function()
async def till():
    await reply("What will it be?")
    await reply_instruction("Take the money.", tools=[charge])


@autograms_function()
async def careless_till():
    await reply("What will it be?")
    await reply_instruction("Take the money.", tools=[tool(charge, checkpoint=False)])


def clerk(request, is_doomed):
    """Its ids are others in each process, as a provider's would be."""
    id, results = f"call_{os.getpid()}", request.tool_results
    if not results and request.tools[0].name == "charge":
        return ToolCall("charge", {"amount": 5}, id)
    if not results:
        return ToolCall("find_order", {"item": "vase"}, id)
    if results[-1].name == "find_order":
        return ToolCall("refund", {"order_id": results[-1].text}, id)
    if is_doomed:
        os.kill(os.getpid(), signal.SIGKILL)
    return f"The outcome: {results[-1].text}"


async def take_turn(folder, root, action, text=""):
    later = timedelta(days=4).total_seconds() * (action == "wait")
    model = FunctionModel(lambda request: clerk(request, is_doomed=action == "die"))
    lease = 0.5 if action == "die" else 15  # The next process waits for a dead one's to expire.
    async with SQLiteStore(Path(folder, "chats.db"), lease_seconds=lease) as store:
        bot = Autogram(globals()[root], model=model, store=store, clock=lambda: time.time() + later)
        options = {"conversation_id": "ann", "deps": Shop(folder)}
        if action == "approve":
            return (await bot.send_event(name="verdict:H-A1", data=True, **options)).reply
        if action == "wait":
            texts = []

            async def deliver(id, result):
                texts.append(result.reply)

            await bot.run_due(deliver, deps=lambda id: Shop(folder))
            return "\n".join(texts)
        photos = [Attachment("image/png", b"\x89PNG", name="vase.png")] * (action == "photo")
        return (await bot.reply(text, attachments=photos, message_id=text or None, **options))[0]


if __name__ == "__main__":
    print(anyio.run(take_turn, *sys.argv[1:]))
