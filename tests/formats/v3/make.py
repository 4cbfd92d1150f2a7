"""Adds each sample that is missing. Those that are there may never change.

python -m tests.formats.v3.make
"""

import asyncio
import json
import logging
import sys
import time
from unittest import mock

from autograms_ctx import MemoryObject
from autograms_ctx.stores import SQLiteStore
from tests.formats.v1.audit import check_no_paths
from tests.formats.v2.make import begin, next_keys

from .programs import SAMPLES, STORED
from .served import SERVED, STEPS, Cafe


async def make():
    STORED.mkdir(exist_ok=True)
    for name, sample in SAMPLES.items():
        if not (file := STORED / f"{name}.json").exists():
            text = (await (await begin(sample)).load()).to_json()
            memory = MemoryObject.from_json(text)
            keys = None if sample.needs_store else await next_keys(sample, memory=memory)
            file.write_text(json.dumps({"keys": keys, "memory": json.loads(text)}) + "\n")
    check_no_paths(STORED)
    if not SERVED.exists():
        await make_served()


async def make_served():
    """An inbox is in real time. That is put back, so that it has passed on every machine."""
    SERVED.mkdir()
    now, shift = time.time, time.time() - 1e9
    with mock.patch("time.time", lambda: now() - shift):
        async with SQLiteStore(SERVED / "chats.sqlite") as store:
            for name, steps in STEPS.items():
                await steps(chat := Cafe(name, store))
                (SERVED / f"{name}.json").write_text((await chat.bot.load(name)).to_json() + "\n")
    check_no_paths(SERVED)


if __name__ == "__main__":
    if json.loads(MemoryObject().to_json())["version"] != 3:
        sys.exit("This package does not write format version 3.")
    logging.disable(logging.ERROR)  # Some timers and deliveries fail on purpose.
    asyncio.run(make())
