"""Measures a turn that holds a table, or a row of one, as the table grows.

python -m tests.benchmarks.tables
"""

import asyncio
import tempfile
import time
from pathlib import Path
from statistics import median

from autograms_ctx import Autogram
from tests.support.programs import READING, TABLES, module, root

SIZES = (2_000, 200_000)


async def milliseconds(folder, body, size):
    bot = Autogram(module(folder, TABLES.replace("SIZE", str(size)) + root(body))["main"])
    times = []
    for turn in range(40):
        start = time.process_time()
        await bot.reply("More", conversation_id=str(turn // 8))
        times.append(time.process_time() - start)
    return 1000 * median(times)


async def main():
    print(f"{'ms of CPU for a turn that holds':32}", *(f"{size:>9,}" for size in SIZES), "rows")
    with tempfile.TemporaryDirectory() as folder:
        for held, body in READING.items():
            times = [await milliseconds(Path(folder), body, size) for size in SIZES]
            print(f"{held:32}", *(f"{ms:9.2f}" for ms in times))


if __name__ == "__main__":
    asyncio.run(main())
