"""Samples of paused forms and nested handlers, which are in `form_samples/`.

python -m tests.formats.v3.forms

That adds each sample that is missing. Those that are there may never change.
"""

import asyncio
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import Literal

from autograms_ctx import Autogram, MemoryObject, autograms_function, reply_instruction, say
from autograms_ctx.forms import Phrases, ask, choose, confirm, fill
from autograms_ctx.testing import FunctionModel
from tests.formats.v1.audit import check_no_paths

FORMS = Path(__file__).parent / "form_samples"
MODEL = FunctionModel(lambda request: "All set. Anything else?")


@dataclass
class Gift:
    sender: str
    to: str
    note: str | None
    wrap: Literal["paper", "box"]
    amount: Decimal
    tags: list[str] = field(default_factory=list)


@autograms_function()
async def aside(text):
    await say(f"Rated {await ask('Stars?', Literal[1, 2, 3])}.")


@autograms_function()
async def inner(text):
    return text == "tea" and bool(await say(await choose("Which tea?", ["Green", "Black"])))


@autograms_function()
async def outer(text):
    phrases = Phrases(yes="Ja", no="Nein")
    return text == "leave" and bool(await say(str(await confirm("Sicher?", phrases=phrases))))


@autograms_function(on_message=inner)
async def giving():
    shop = "Deli"
    return await fill(
        Gift,
        given={"sender": "Ann"},
        options={"to": lambda values: ["Bob", "Cleo"]},
        confirm=lambda gift: f"{shop}: {gift.amount} to {gift.to}?",
        otherwise=aside,
    )


@autograms_function(on_message=outer)
async def gift_shop():
    gift = await giving()
    await say(f"{gift.sender} {gift.to} {gift.note} {gift.wrap} {gift.amount} {gift.tags}")
    await reply_instruction("Close.", model=MODEL)


FILLED = "hi", "Bob", "skip", "box", "5"
DONE = "Ann Bob None box 5 []\n\nAll set. Anything else?"
# By name: the messages that have made the sample, those that follow, and the last reply.
SAMPLES = {
    "field": (FILLED[:3], ["box", "5", "yes"], DONE),
    "guess": ([*FILLED[:4], "5 euros?", "3", "5 euros"], ["yes", "yes"], DONE),
    "confirm": (FILLED, ["yes"], DONE),
    "change": ([*FILLED, "no"], ["amount", "5", "yes"], DONE),
    "cancel": ([*FILLED, "cancel this nonsense"], ["yes"], "Cancelled."),
    "aside": ([*FILLED, "Can I rate you?"], ["2"], "Rated 2.\n\nDeli: 5 to Bob?"),
    "handlers": ([*FILLED, "tea", "leave"], ["ja", "green", "yes"], DONE),
    "by_model": ([*FILLED, "yes"], ["leave", "nein"], "False\n\nAnything else?"),
}


async def talk(memory, messages):
    for message in messages:
        result = await Autogram(gift_shop).apply(message, memory)
        memory = result.memory
    return result


async def make():
    FORMS.mkdir(exist_ok=True)
    for name, (messages, _, _) in SAMPLES.items():
        if not (file := FORMS / f"{name}.json").exists():
            file.write_text((await talk(MemoryObject(), messages)).memory.to_json() + "\n")
    check_no_paths(FORMS)


if __name__ == "__main__":
    from tests.formats.v3 import forms  # The samples must name this module, and not `__main__`.

    asyncio.run(forms.make())
