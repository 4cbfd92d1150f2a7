"""Times `check_stored` on a SQLite file of paused conversations, after two edits.

python -m tests.benchmarks.check_stored [CONVERSATIONS]
"""

import asyncio
import resource
import sys
import tempfile
import time
from contextlib import aclosing
from pathlib import Path

from autograms_ctx import Autogram
from autograms_ctx.stores import SQLiteStore
from tests.support.programs import module

PROGRAM = """
@dataclasses.dataclass
class Order:
    item: str
    notes: list

@autograms_function()
async def refund(order):
    amount = 120
    for _ in range(50):
        if amount > 100:
            order.notes.append(await reply("Anything else?"))
    return amount

@autograms_function()
async def main():
    set_system_prompt("You help with refunds. " * 20)
    await refund(Order("tea", []))
"""
EDITS = {
    "a threshold": ("> 100", "> 110"),
    "a renamed class": ("Order", "Purchase"),
}
TURNS = 10


async def main(folder, conversations):
    async with aclosing(SQLiteStore(folder / "chats.db")) as store:
        bot = Autogram(module(folder, PROGRAM)["main"], store=store)
        for _ in range(TURNS):
            await bot.reply("The box was wet.", conversation_id="0")
        memory = await bot.load("0")
        for number in range(1, conversations):
            await bot.save(str(number), memory)
        for name, change in EDITS.items():
            bot = Autogram(module(folder, PROGRAM.replace(*change))["main"], store=store)
            wall, cpu = time.perf_counter(), time.process_time()
            failed = len(await bot.check_stored())
            wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
            print(f"{name}: {failed} fail, {wall:.1f} s, {cpu:.1f} s of CPU, peak {peak} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        asyncio.run(main(Path(name), int(sys.argv[1]) if sys.argv[1:] else 10_000))
