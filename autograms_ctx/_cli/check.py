"""`autograms-ctx check`"""

import argparse
import asyncio
import sys

from .._analysis import Outline, notes_on
from ..testing import simulate
from .loading import load_bot
from .terminal import Problem, safe


def check(arguments: argparse.Namespace) -> int:
    total = arguments.simulate
    if total is not None and total < 1:
        raise Problem("--simulate takes a number of conversations, 1 or more.")
    bot = load_bot(arguments.target)
    outline = Outline(bot.root_function)
    refusals = outline.refusals()
    for place, (cause, remedy) in refusals:
        print(f"{place}: cannot pause: {cause}. {remedy}")
    for place, note in notes_on(outline):
        print(f"{place}: note: {note}")
    print(f"{len(outline.questions())} awaits lead to a question, {len(refusals)} findings")
    if total is None:
        return int(bool(refusals))

    def progress(done: int) -> None:
        if sys.stderr.isatty():
            print(f"\rsimulated {done} of {total}", end="\n" * (done == total), file=sys.stderr)
        elif done == total or done % max(total // 10, 1) == 0:
            print(f"simulated {done} of {total}", file=sys.stderr)

    run = simulate(bot, conversations=total, seed=arguments.seed, on_progress=progress)
    simulation = asyncio.run(run)
    print(safe(str(simulation)))
    return int(bool(refusals or simulation.findings))
