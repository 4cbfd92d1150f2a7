"""Adds to `stored/` each sample that it lacks. Those that are there may never change.

python -m tests.formats.v3.make
"""

import asyncio
import json
import logging
import sys

from autograms_ctx import MemoryObject
from tests.formats.v1.audit import check_no_paths
from tests.formats.v2.make import begin, next_keys

from .programs import SAMPLES, STORED


async def make():
    STORED.mkdir(exist_ok=True)
    for name, sample in SAMPLES.items():
        if not (file := STORED / f"{name}.json").exists():
            text = (await (await begin(sample)).load()).to_json()
            memory = MemoryObject.from_json(text)
            keys = None if sample.needs_store else await next_keys(sample, memory=memory)
            file.write_text(json.dumps({"keys": keys, "memory": json.loads(text)}) + "\n")
    check_no_paths(STORED)


if __name__ == "__main__":
    if json.loads(MemoryObject().to_json())["version"] != 3:
        sys.exit("This package does not write format version 3.")
    logging.disable(logging.ERROR)  # Some timers and deliveries fail on purpose.
    asyncio.run(make())
