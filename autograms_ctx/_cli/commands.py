"""The command line, and the commands `check` and `show`."""

import argparse
import asyncio
import dataclasses
import functools
import io
import json
import os
import sys
import textwrap
from collections import defaultdict
from contextlib import aclosing
from typing import Any

from .._arguments import check_id
from .._bot import Autogram
from .._check import Outline
from .._context import MemoryObject, conversation_of
from .._errors import AutogramsError, ResumeError
from .._history import Attachment, StoredCall, ToolUse, UserMessage, is_said
from ..testing import simulate
from .chat import chat
from .loading import arguments_checked, load_bot, load_deps, load_store
from .printing import (
    UsageError,
    escaped,
    one_line,
    open_calls,
    print_error,
    print_history,
    print_labelled,
    print_stack,
    show_progress,
)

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
    command.set_defaults(run=_show)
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


# autograms-ctx show. It needs none of the bot's code.


def _show(arguments: argparse.Namespace) -> int:
    asyncio.run(_print_stored(arguments.store, arguments.id, arguments.json))
    return 0


async def _print_stored(location: str, id: str | None, as_json: bool) -> None:
    """Print one conversation, or all ids if `id` is None."""
    async with aclosing(load_store(location, must_exist=True)) as store:
        if id is None:
            ids = await store.conversations()
            print(
                json.dumps(ids) if as_json else "\n".join(map(one_line, ids)) or "No conversations."
            )
            return
        with arguments_checked():
            check_id(id, "--id")
        memory = await Autogram(lambda: None, store=store).load(id)
    if memory is None:
        raise UsageError(f"There is no conversation {id!r}. Leave out --id to list them.")
    if as_json:
        print(json.dumps(_conversation_as_json(id, memory), indent=2))
    else:
        print_labelled("turn", str(memory.turn))
        print_history(memory)
        print()
        print_stack(memory)


def _conversation_as_json(id: str, memory: MemoryObject) -> dict[str, object]:
    # Not `memory.pending`, which decodes the question's data, and may need the bot's code for that.
    wait = conversation_of(memory, "memory").reply_wait
    usage = dataclasses.asdict(memory.usage)
    if not usage["cached_tokens"]:
        del usage["cached_tokens"]
    return {
        "id": id,
        "turn": memory.turn,
        "system_prompt": memory.system_prompt,
        "messages": memory.to_messages(),
        "history": _history_as_json(memory),
        "open_calls": _open_calls_as_json(memory),
        "pending": wait.question if wait else None,
        "waiting": memory.waiting and dataclasses.asdict(memory.waiting),
        "stack": [scope._asdict() for scope in memory.stack],
        "usage": usage,
    }


def _history_as_json(memory: MemoryObject) -> list[dict[str, Any]]:
    """Return what `print_history` shows. A file is given with its size, and not its bytes."""
    rows = []
    for entry in conversation_of(memory, "memory").log.since(0):
        row: dict[str, Any]
        if is_said(entry):
            row = {"kind": "user" if isinstance(entry, UserMessage) else "bot", "text": entry.text}
        elif isinstance(entry, ToolUse):
            result = {"text": entry.result.text, "is_error": entry.result.is_error}
            row = {"kind": "call", **_call_as_json(entry.call), **result}
        else:
            continue
        rows.append(row | {"attachments": list(map(_file_as_json, entry.attachments))})
    return rows


def _open_calls_as_json(memory: MemoryObject) -> list[dict[str, Any]]:
    return [_call_as_json(call) | {"state": state} for _, call, state in open_calls(memory)]


def _call_as_json(call: StoredCall) -> dict[str, Any]:
    return {"name": call.name, "arguments": call.public().arguments, "id": call.id}


def _file_as_json(file: Attachment) -> dict[str, Any]:
    size = None if file.data is None else len(file.data)
    return {"media_type": file.media_type, "name": file.name, "url": file.url, "bytes": size}
