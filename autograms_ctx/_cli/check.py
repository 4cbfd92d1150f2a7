"""`autograms-ctx check`"""

import argparse
import asyncio
import functools

from .._check import Outline
from ..testing import simulate
from .check_store import check_store
from .loading import load_bot, load_deps
from .progress import show_progress
from .terminal import Problem, safe


def check(arguments: argparse.Namespace) -> int:
    total = arguments.simulate
    if total is not None and total < 1:
        raise Problem("--simulate takes a number of conversations, 1 or more.")
    bot, deps = load_bot(arguments.target), load_deps(arguments.deps)
    outline = Outline(bot.root_function)
    refusals = outline.refusals()
    for place, (cause, remedy) in refusals:
        print(f"{place}: cannot pause: {cause}. {remedy}")
    print(f"{len(outline.questions())} awaits lead to a question, {len(refusals)} findings")
    stranded = arguments.store is not None and check_store(bot, arguments.store)
    if total is None:
        return int(bool(refusals or stranded))
    progress = functools.partial(show_progress, "simulated", total=total)
    run = simulate(bot, conversations=total, seed=arguments.seed, deps=deps, on_progress=progress)
    simulation = asyncio.run(run)
    print(safe(str(simulation)))
    return int(bool(refusals or stranded or simulation.findings))
