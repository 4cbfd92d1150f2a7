"""The command line, and the command `check`."""

import argparse
import asyncio
import functools
import io
import os
import sys
import textwrap
from collections import defaultdict
from contextlib import aclosing

from .._bot import Autogram
from .._check import Outline
from .._errors import AutogramsError, ResumeError
from ..testing import simulate
from .chat import chat
from .loading import load_bot, load_deps, load_store
from .printing import UsageError, escaped, one_line, print_error, show_progress
from .show import show

_TARGET = "FILE.py[:NAME] or module:NAME, a function or an Autogram; NAME defaults to chatbot"
_DEPS = "FILE.py[:NAME] or module:NAME, the deps of every turn; NAME defaults to deps"
_STORE = "a SQLite file, or a postgresql:// or redis:// URL"
_IDS_SHOWN, _CAUSES_SHOWN = 3, 100  # By `check --store`.


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "autograms-ctx", description="Try, check and inspect chatbots."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    command = commands.add_parser("chat", help="talk to a bot")
    command.set_defaults(run=chat)
    command.add_argument("target", metavar="TARGET", help=_TARGET)
    command.add_argument("--model", help="openai:, openai-responses:, anthropic: or local:NAME")
    command.add_argument("--base-url", metavar="URL", help="the server, for openai: or anthropic:")
    command.add_argument("--store", metavar="PATH|URL", help=_STORE)
    command.add_argument("--deps", metavar="OBJECT", help=_DEPS)
    command.add_argument("--id", default="terminal", help="the conversation (default: terminal)")

    command = commands.add_parser("check", help="find what would not pause, or not resume")
    command.set_defaults(run=_check)
    command.add_argument("target", metavar="TARGET", help=_TARGET)
    command.add_argument(
        "--store", metavar="PATH|URL", help=f"also try the conversations in {_STORE}"
    )
    command.add_argument(
        "--simulate", type=int, metavar="N", help="also hold N random conversations"
    )
    command.add_argument("--deps", metavar="OBJECT", help=f"for --simulate: {_DEPS}")
    command.add_argument(
        "--seed",
        type=int,
        default=0,
        help="for --simulate: the first conversation's seed (default: 0)",
    )

    command = commands.add_parser("show", help="list stored conversations, or print one")
    command.set_defaults(run=show)
    command.add_argument("--store", required=True, metavar="PATH|URL", help=_STORE)
    command.add_argument("--id", help="the conversation to print")
    command.add_argument("--json", action="store_true", help="print JSON")
    return parser


def main() -> int:
    """Run the command, and return its exit status. An expected failure is printed as one line."""
    arguments = _parser().parse_args()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status: int = arguments.run(arguments)
        sys.stdout.flush()
    except (UsageError, AutogramsError) as error:
        print_error(error)
        return 2
    except KeyboardInterrupt:
        print(file=sys.stderr)
        return 130
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    return status


# autograms-ctx check


def _check(arguments: argparse.Namespace) -> int:
    """Print what cannot pause, would not resume or fails in simulation. Returns 1 if anything."""
    total = arguments.simulate
    if total is not None and total < 1:
        raise UsageError("--simulate takes a number of conversations, 1 or more.")
    bot, deps = load_bot(arguments.target), load_deps(arguments.deps)
    outline = Outline(bot.root_function)
    refusals = outline.refusals()
    for place, (cause, remedy) in refusals:
        print(f"{place}: cannot pause: {cause}. {remedy}")
    print(f"{len(outline.questions())} awaits lead to a question, {len(refusals)} findings")
    has_unresumable = arguments.store is not None and _check_store(bot, arguments.store)
    if total is None:
        return int(bool(refusals or has_unresumable))
    progress = functools.partial(show_progress, "simulated", total=total)
    run = simulate(bot, conversations=total, seed=arguments.seed, deps=deps, on_progress=progress)
    simulation = asyncio.run(run)
    print(escaped(str(simulation)))
    return int(bool(refusals or has_unresumable or simulation.findings))


def _check_store(bot: Autogram, location: str) -> bool:
    """Print the conversations that would not resume, by cause. Returns whether there are any."""
    total = 0

    def progress(done: int, of: int) -> None:
        nonlocal total
        total = of
        show_progress("checked", done, of)

    async def run() -> list[ResumeError]:
        async with aclosing(load_store(location, must_exist=True)) as store:
            return await bot.replace(store=store).check_stored(on_progress=progress)

    groups = defaultdict(list)
    for error in (errors := asyncio.run(run())):
        groups[error.function, error.line, error.cause].append(error)
    for group in sorted(groups.values(), key=len, reverse=True)[:_CAUSES_SHOWN]:
        _print_group(group)
    if len(groups) > _CAUSES_SHOWN:
        print(f"and {len(groups) - _CAUSES_SHOWN} more causes")
    print(f"{total} stored conversations, {len(errors)} would not resume")
    return bool(errors)


def _print_group(group: list[ResumeError]) -> None:
    """Print conversations that fail for one cause, and the migration that would mend them."""
    first = group[0]
    where = f" paused in {first.function} at line {first.line}" if first.function else ""
    print(one_line(f"{len(group)} conversation{'s' * (len(group) > 1)}{where}: {first.cause}"))
    ids = ", ".join(repr(error.conversation_id) for error in group[:_IDS_SHOWN])
    print(one_line(f"    {ids}{', ...' * (len(group) > _IDS_SHOWN)}"))
    if first.migration:
        print(f"\n{textwrap.indent(escaped(first.migration), '    ')}\n")
