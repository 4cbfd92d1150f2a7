"""One measurement in a process of its own, printed as JSON: NAME [ARGUMENT...]. Linux only."""

import asyncio
import contextvars
import functools
import gc
import json
import resource
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import asynccontextmanager, closing
from pathlib import Path

from tests.benchmarks import contenders

MARKS = (10, 30, 100, 300, 1000)
CPU_SECONDS = 12  # A contender that has used this much stops where it is.


def message(number):
    return f"{number:u<200}"


def resident_kib():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 1024


@asynccontextmanager
async def contender(name, place, **options):
    model = contenders.Model()
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/chats.db" if place == "sqlite" else None
        async with asynccontextmanager(getattr(contenders, name))(model, path, **options) as turn:
            yield turn, model, path


async def timed(turn, id, number):
    text, start = message(number), time.process_time()
    await turn(id, text)
    return (time.process_time() - start) * 1e6


async def length(name, place):
    """CPU microseconds for a turn: the median of the ten turns around each mark."""
    costs, result = [], {}
    async with contender(name, place) as (turn, model, path):
        while len(costs) < MARKS[-1] + 5 and sum(costs) < CPU_SECONDS * 1e6:
            costs.append(await timed(turn, "a", len(costs)))
            assert model.sent == 2 * len(costs), "the whole history must be sent"
            if path and len(costs) == 100:
                with closing(sqlite3.connect(path)) as db:
                    size = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
                    (result["bytes"],) = db.execute(size).fetchone()
    reached = [mark for mark in MARKS if mark + 5 <= len(costs)]
    return result | {str(mark): statistics.median(costs[mark - 5 : mark + 5]) for mark in reached}


async def crowd(name, place):
    """1,000 conversations of five turns at once, with a model that takes 50 ms."""
    stalls = [0]

    async def converse(id):
        for number in range(5):
            await turn(id, message(number))

    async def watch():
        while True:
            before = time.perf_counter()
            await asyncio.sleep(0.001)
            stalls[0] = max(stalls[0], time.perf_counter() - before)

    async with contender(name, place) as (turn, model, _):
        await converse("warm")
        model.delay, before, start = 0.05, resident_kib(), time.perf_counter()
        watcher = asyncio.create_task(watch())
        await asyncio.gather(*map(converse, map(str, range(1000))))
        seconds, grown = time.perf_counter() - start, resident_kib() - before
        watcher.cancel()
    return {
        "turns_per_second": 5000 / seconds,
        "kib_each": grown / 1000,
        "stall_ms": stalls[0] * 1e3,
    }


async def window(place):
    """With max_turns=10. The two conversations take turns, so that both meet the same noise."""
    async with contender("autograms_ctx", place, max_turns=10) as (turn, _, _):
        for id, count in (("young", 50), ("old", 9950)):
            for number in range(count):
                await turn(id, message(number))
        pairs = [[await timed(turn, id, n) for id in ("young", "old")] for n in range(100)]
    return dict(
        zip(("100", "10000"), map(statistics.median, zip(*pairs, strict=True)), strict=True)
    )


async def stateful():
    model = contenders.Model()
    bots = {"plain": contenders.our_bot(model, None), "with state": contenders.waiter(model)}
    return await in_turn(bots)


async def catalogue():
    return await in_turn({str(items): contenders.shop(items) for items in (100, 100_000)})


async def in_turn(bots):
    """The programs take turns, so that all meet the same noise."""
    costs = {name: [] for name in bots}
    for id in map(str, range(20)):
        for name, bot in bots.items():
            turn = functools.partial(contenders.our_turn, bot)
            costs[name] += [await timed(turn, id, number) for number in range(20)]
    return {name: statistics.median(found) for name, found in costs.items()}


async def scope():
    """Nanoseconds to call an empty coroutine through each wrapper."""
    from autograms_ctx import autograms_function, use_memory

    variable = contextvars.ContextVar("bare")

    async def empty():
        pass

    async def bare(*args, **kwargs):
        token = variable.set(args)
        try:
            return await empty(*args, **kwargs)
        finally:
            variable.reset(token)

    wrappers = {"bare": bare} | {
        s: autograms_function(s)(empty) for s in ("global", "normal", "local")
    }
    costs = {name: [] for name in wrappers}
    with use_memory():
        for name, function in [*wrappers.items()] * 300:  # Briefly and in turn, for equal noise.
            start = time.process_time()
            for _ in range(1000):
                await function()
            costs[name].append((time.process_time() - start) / 1000 * 1e9)
    return {name: statistics.median(found) for name, found in costs.items()}


async def imports():
    """CPU milliseconds in a new interpreter, the least of eleven."""
    best = dict.fromkeys(("asyncio, anyio", "autograms_ctx"), float("inf"))
    for modules in [*best] * 11:
        code = f"from time import process_time as t; s = t(); import {modules}; print(t() - s)"
        spent = float(subprocess.check_output([sys.executable, "-E", "-c", code]))
        best[modules] = min(best[modules], spent * 1e3)
    return best


async def paused():
    async with contender("autograms_ctx", "memory") as (turn, _, _):
        before = resident_kib()
        for number in range(100_000):
            await turn(str(number), message(number))
        gc.collect()
        return {
            "kib_each": (resident_kib() - before) / 100_000,
            "tasks": len(asyncio.all_tasks()) - 1,
        }


async def idle():
    """KiB that a conversation of 100 turns keeps in memory, its 40,000 characters included."""
    async with contender("autograms_ctx", "memory") as (turn, _, _):
        before = resident_kib()
        for number in range(50_000):
            await turn(str(number // 100), message(number))
        return {"kib_each": (resident_kib() - before) / 500}


async def cold():
    """CPU milliseconds for a new worker to load a conversation from SQLite, the least of five."""
    from autograms_ctx.stores import SQLiteStore

    best = {}
    async with contender("autograms_ctx", "sqlite", max_turns=1) as (turn, model, path):
        for number in range(1, 10_001):
            await turn("a", message(number))
            for _ in range(5 * (number in (1000, 10_000))):
                async with SQLiteStore(path) as store:
                    bot, start = contenders.our_bot(model, store), time.process_time()
                    await bot.load("a")
                    best[number] = min(best.get(number, 1e9), (time.process_time() - start) * 1e3)
    return best


async def server(url, name, start_at):
    """Turns a second for five seconds, 50 conversations at once, with an instant model."""
    from tests.support.services import open_store

    model = contenders.Model()

    async def converse(id):
        while time.time() < float(start_at) + 5:
            await bot.reply(message(0), conversation_id=id)

    async with open_store(url) as store:
        bot = contenders.our_bot(model, store, max_turns=10)
        await bot.reply("warm", conversation_id=name)
        await asyncio.sleep(float(start_at) - time.time())
        await asyncio.gather(*(converse(f"{name} {number}") for number in range(50)))
    return model.calls / (time.time() - float(start_at))


if __name__ == "__main__":
    print(json.dumps(asyncio.run(globals()[sys.argv[1]](*sys.argv[2:]))))
