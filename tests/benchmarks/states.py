"""Measures a turn with a big state, on this version and on another.

    python -m tests.benchmarks.states FOLDER

`FOLDER` holds the other version's `autograms_ctx` package. Each version has a process of its own,
and they take turns, so that both meet the same noise.
"""

import asyncio
import dataclasses
import gc
import os
import subprocess
import sys
import time
from operator import truediv
from pathlib import Path
from statistics import median

import pydantic

from autograms_ctx import Autogram, autograms_function, get_memory, reply

ROUNDS = 15


@dataclasses.dataclass
class Order:
    id: int
    item: str
    price: float
    paid: bool
    tags: list[str]


class Invoice(pydantic.BaseModel):
    id: int
    item: str
    price: float
    paid: bool
    tags: list[str]


@dataclasses.dataclass(eq=False)
class Station:
    neighbours: frozenset["Station"] = frozenset()


def records(make, count):
    return [
        make(id=n, item=f"item {n:06}", price=n % 100 + 0.5, paid=n % 2 == 0, tags=["new", "gift"])
        for n in range(count)
    ]


def ring(count):
    stations = [Station() for _ in range(count)]
    for n, station in enumerate(stations):
        station.neighbours = frozenset({stations[n - 1], stations[(n + 1) % count]})
    return stations


# How to make that many, and how many take about a megabyte in a store.
STATES = {
    "dicts": (lambda count: records(dict, count), 9_200),
    "dataclasses": (lambda count: records(Order, count), 8_400),
    "models": (lambda count: records(Invoice, count), 4_100),
    "frozensets": (ring, 14_000),
}


@autograms_function()
async def in_a_local(kind, count):
    state = STATES[kind][0](count)
    while True:
        await reply(str(len(state)))


@autograms_function()
async def in_user_globals(kind, count):
    get_memory().user_globals["state"] = STATES[kind][0](count)
    while True:
        await reply(str(len(get_memory().user_globals["state"])))


PLACES = {"a local": in_a_local, "user_globals": in_user_globals}


async def started(place, kind, count):
    @autograms_function()
    async def root():
        await PLACES[place](kind, count)

    bot = Autogram(root)
    await bot.reply("Hello", conversation_id="a")
    return bot


async def serve(place, kind):
    """For each line with a count, print the CPU time of a turn with that many in its state."""
    bots = {}
    for count in map(int, sys.stdin):
        if count not in bots:
            bots[count] = await started(place, kind, count)
        gc.collect()
        began = time.process_time()
        text, _ = await bots[count].reply("More", conversation_id="a")
        print(1000 * (time.process_time() - began), flush=True)
        assert text == str(count)


def start(folder, place, kind):
    """It is run as a file, so that `autograms_ctx` is imported from `folder`."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    environment = os.environ | {"PYTHONPATH": str(folder)}
    return subprocess.Popen([sys.executable, __file__, place, kind], env=environment, **pipes)


def ask(process, count):
    print(count, file=process.stdin, flush=True)
    return float(process.stdout.readline())


def row(folder, place, kind):
    count = STATES[kind][1]
    with start(Path(__file__).parents[2], place, kind) as ours, start(folder, place, kind) as other:
        small, big, others = [], [], []
        for _ in range(ROUNDS):
            small.append(ask(ours, count // 10))
            big.append(ask(ours, count))
            # Where cost grows with the square, frozensets would take minutes a turn.
            if kind != "frozensets":
                others.append(ask(other, count))
    cells = [f"{count:,} {kind} in {place}", f"{median(small):,.0f}", f"{median(big):,.0f}"]
    cells.append(f"{median(map(truediv, big, small)):.1f}")
    if not others:
        return [*cells, "not run", ""]
    return [*cells, f"{median(others):,.0f}", f"{median(map(truediv, big, others)):.3f}"]


def main(folder):
    if not Path(folder, "autograms_ctx").is_dir():
        sys.exit(f"{folder} holds no autograms_ctx package.")
    print("| CPU ms a turn | a tenth | all | growth | all, on the other version | share |")
    print("|---" * 6 + "|")
    for kind in STATES:
        for place in PLACES:
            print("|", " | ".join(row(Path(folder).resolve(), place, kind)), "|", flush=True)


if __name__ == "__main__":
    if len(sys.argv) == 3:
        asyncio.run(serve(*sys.argv[1:]))
    else:
        main(*sys.argv[1:])
