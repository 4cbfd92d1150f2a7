"""Runs one step of one program in this process, and records the reply.

    python -m tests.benchmarks.comparison.step LIBRARY VERSION MESSAGE

`MESSAGE` is JSON: a string from the customer, or the supervisor's `true` or `false`.
"""

import asyncio
import importlib
import inspect
import json
import sys

from tests.benchmarks.comparison import models, shop


def main(library, version, message):
    program = importlib.import_module(f"{__package__}.{library}_{version}")
    shop.record("step")
    reply = program.turn(getattr(models, library)(), json.loads(message))
    shop.record("reply", text=asyncio.run(reply) if inspect.iscoroutine(reply) else reply)


if __name__ == "__main__":
    main(*sys.argv[1:])
