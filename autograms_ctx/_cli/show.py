"""`autograms-ctx show`: what a store holds, as text or as JSON.

It needs none of the bot's code, so it decodes no stored values, not even the `data` of a wait.
It reads none of the files that are stored apart.
"""

import argparse
import asyncio
import dataclasses
import json
from collections.abc import Iterator
from contextlib import aclosing
from typing import Any

from .._arguments import check_id
from .._bot import Autogram, Cache
from .._context import MemoryObject, conversation_of, waiting_of
from .._history import (
    Attachment,
    Message,
    StoredCall,
    ToolUse,
    as_message,
    messages_at,
    messages_in,
    size_of_file,
)
from .._state import Conversation, PausedForm, PausedHandler, Retry
from ..stores import Store
from .loading import arguments_checked, load_store
from .printing import (
    UsageError,
    describe_time,
    form_as_json,
    handler_as_json,
    one_line,
    open_calls,
    paused_in,
    print_history,
    print_labelled,
    print_messages,
    print_stack,
)


def show(arguments: argparse.Namespace) -> int:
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
        memory, inbox = await _read(store, id)
    if as_json:
        print(json.dumps(_as_json(id, memory, inbox), indent=2))
    else:
        _print_text(memory, inbox)


async def _read(store: Store, id: str) -> tuple[MemoryObject, list[Message]]:
    """Return the conversation, and the messages in its inbox that it has not answered.

    The inbox is read first, so a message that is answered meanwhile is in the history.
    """
    letters = await Cache(store).letters(id)
    memory = await Autogram(lambda: None, store=store).load(id, attachments=False)
    if memory is None and not letters:
        raise UsageError(f"There is no conversation {id!r}. Leave out --id to list them.")
    memory = memory or MemoryObject()
    conversation = conversation_of(memory, "memory")
    waiting = (letter.message for letter in letters if not conversation.has_answered(letter))
    return memory, [as_message(conversation.log, 0, message) for message in waiting]


def _outbox(conversation: Conversation) -> Iterator[tuple[str, list[Message]]]:
    """Yield the state of each turn in the outbox, with the messages that it has yet to deliver."""
    for item in conversation.outbox.items:
        receipt = conversation.receipt_of(item)
        state = "being sent" if item.sender else "held" if item.is_set_aside else "waiting"
        yield state, messages_at(conversation.log, receipt.said if receipt else ())


# As text


def _print_text(memory: MemoryObject, inbox: list[Message]) -> None:
    conversation = conversation_of(memory, "memory")
    print_labelled("turn", str(memory.turn))
    print_history(memory)
    print()
    print_stack(memory)
    _print_retry("The deadline's turn", conversation.timer_retry)
    if inbox:
        print("\nIn the inbox:")
        print_messages(inbox)
        if retry := conversation.inbox_retry:
            print(f"Attempt {retry.attempts} has failed. The next is at {describe_time(retry.at)}.")
    for state, messages in _outbox(conversation):
        print(f"\nIn the outbox, {state}:" + ("" if messages else " a timer's result with no text"))
        print_messages(messages)
    _print_retry("Delivery", conversation.outbox.retry)
    if failure := memory.last_failure:
        when = describe_time(failure.time)
        print(f"\nLast failure: {one_line(failure.error)} ({failure.kind}), at {when}.")


def _print_retry(what: str, retry: Retry | None) -> None:
    if retry:
        then = "Workers have given up"
        if retry.at is not None:
            then = f"The next attempt is at {describe_time(retry.at)}"
        print(f"{what} has been failing since {describe_time(retry.since)}. {then}.")


# As JSON


def _as_json(id: str, memory: MemoryObject, inbox: list[Message]) -> dict[str, object]:
    conversation = conversation_of(memory, "memory")
    question, wait = conversation.reply_wait, waiting_of(conversation)
    usage, failure = dataclasses.asdict(memory.usage), memory.last_failure
    if not usage["cached_tokens"]:
        del usage["cached_tokens"]
    retry = conversation.inbox_retry
    return {
        "id": id,
        "turn": memory.turn,
        "system_prompt": memory.system_prompt,
        "messages": memory.to_messages(),
        "history": list(_history_as_json(conversation)),
        "open_calls": [_call_as_json(call) | {"state": x} for _, call, x in open_calls(memory)],
        "forms": list(map(form_as_json, paused_in(memory, PausedForm))),
        "handlers": list(map(handler_as_json, paused_in(memory, PausedHandler))),
        "pending": question.question if question else None,
        "waiting": wait and {"kind": wait.kind, "event": wait.event, "deadline": wait.deadline},
        "stack": [scope._asdict() for scope in memory.stack],
        "usage": usage,
        "inbox": list(map(_message_as_json, inbox)),
        "outbox": [
            {"state": state, "messages": list(map(_message_as_json, messages))}
            for state, messages in _outbox(conversation)
        ],
        "inbox_retry": retry and {"attempts": retry.attempts, "at": retry.at},
        "outbox_retry": conversation.outbox.retry and conversation.outbox.retry._asdict(),
        "timer_retry": conversation.timer_retry and conversation.timer_retry._asdict(),
        "last_failure": failure and dataclasses.asdict(failure),
    }


def _history_as_json(conversation: Conversation) -> Iterator[dict[str, Any]]:
    """Yield what `print_history` shows."""
    for index, entry in enumerate(conversation.log.since(0)):
        yield from map(_message_as_json, messages_in(conversation.log, index, entry))
        if isinstance(entry, ToolUse):
            result = {"text": entry.result.text, "is_error": entry.result.is_error}
            files = list(map(_file_as_json, entry.attachments))
            yield {"kind": "call", **_call_as_json(entry.call), **result, "attachments": files}


def _message_as_json(message: Message) -> dict[str, Any]:
    return {
        "kind": message.role,
        "id": message.id,
        "time": message.time,
        "author": message.author,
        "text": message.text,
        "choices": list(map(dataclasses.asdict, message.choices)),
        "attachments": list(map(_file_as_json, message.attachments)),
    }


def _call_as_json(call: StoredCall) -> dict[str, Any]:
    return {"name": call.name, "arguments": call.public().arguments, "id": call.id}


def _file_as_json(file: Attachment) -> dict[str, Any]:
    size = None if file.url else size_of_file(file)
    return {"media_type": file.media_type, "name": file.name, "url": file.url, "bytes": size}
