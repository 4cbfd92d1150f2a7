"""`autograms-ctx show`. It needs none of the program's code."""

import argparse
import asyncio
import dataclasses
import json
from contextlib import aclosing

from .._arguments import check_id
from .._bot import Autogram
from .._context import MemoryObject, conversation_of
from .history import history_as_json, open_calls_as_json, print_history, print_stack
from .loading import arguments_checked, load_store
from .terminal import Problem, one_line, print_labelled


def show(arguments: argparse.Namespace) -> int:
    asyncio.run(_show(arguments.store, arguments.id, arguments.json))
    return 0


async def _show(location: str, id: str | None, as_json: bool) -> None:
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
        raise Problem(f"There is no conversation {id!r}. Leave out --id to list them.")
    if as_json:
        print(json.dumps(_summary(id, memory), indent=2))
    else:
        print_labelled("turn", str(memory.turn))
        print_history(memory)
        print()
        print_stack(memory)


def _summary(id: str, memory: MemoryObject) -> dict[str, object]:
    wait = conversation_of(
        memory, "memory"
    ).reply_wait  # Not `pending`, whose data may need the code.
    return {
        "id": id,
        "turn": memory.turn,
        "system_prompt": memory.system_prompt,
        "messages": memory.to_messages(),
        "history": history_as_json(memory),
        "open_calls": open_calls_as_json(memory),
        "pending": wait.question if wait else None,
        "waiting": memory.waiting and dataclasses.asdict(memory.waiting),
        "stack": [scope._asdict() for scope in memory.stack],
        "usage": {
            x: n for x, n in dataclasses.asdict(memory.usage).items() if n or x != "cached_tokens"
        },
    }
