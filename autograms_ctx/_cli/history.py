"""A conversation's messages, calls and attachments, and its stack. None needs the bot's code."""

import json
from collections.abc import Iterator
from typing import Any

from .._context import MemoryObject, conversation_of
from .._history import (
    Attachment,
    StoredCall,
    ToolCall,
    ToolResult,
    ToolUse,
    UserMessage,
    attachments_of,
    is_said,
)
from .._state import PausedLoop
from .terminal import describe_wait, one_line, print_labelled

_BRIEF_CHARS = 200
_STATES = {"approve": "waiting for approval", "run": "running"}


def print_history(memory: MemoryObject) -> None:
    for entry in conversation_of(memory, "memory").log.since(0):
        if is_said(entry):
            print_labelled("user" if isinstance(entry, UserMessage) else " bot", entry.text)
        elif isinstance(entry, ToolUse):
            print_labelled("call", _written(entry.call))
            print_labelled("  failed" if entry.result.is_error else "  returned", entry.result.text)
        for file in attachments_of(entry):
            print(f"  attached: {describe_file(file)}")


def print_stack(memory: MemoryObject) -> None:
    for depth, scope in enumerate(memory.stack):
        indent = "  " * depth
        print(f"{indent}{one_line(scope.function)}, line {scope.line} ({scope.conv_scope})")
        if scope.system_prompt:
            print_labelled(f"{indent}  prompt", scope.system_prompt)
        for owner, call, state in _open_calls(memory):
            if owner == depth:
                print_labelled(f"{indent}  call, {state}", _written(call))
    if not memory.stack:
        print("The program is not paused.")
    if text := describe_wait(memory):
        print(text)


def _open_calls(memory: MemoryObject) -> Iterator[tuple[int, StoredCall, str]]:
    """Each with the place on the stack of the function that gave the tools, and its state."""
    pause = conversation_of(memory, "memory").pause
    for loop in pause.builtins if pause else ():
        if isinstance(loop, PausedLoop):
            for place, call in enumerate(loop.calls):
                yield loop.depth - 1, call, _STATES.get("" if place else loop.stage, "not started")


def _written(call: StoredCall) -> str:
    return f"{call.name}({call.arguments})"


def describe_file(file: Attachment) -> str:
    content = file.url if file.data is None else f"{len(file.data):,} bytes"
    return one_line(", ".join(filter(None, [file.name, file.media_type, content])))


def in_brief(event: ToolCall | ToolResult) -> str:
    """One line, for a call or a result as it happens."""
    if isinstance(event, ToolCall):
        text = f"calling {event.name}({json.dumps(event.arguments, ensure_ascii=False)})"
    else:
        shown = "; ".join(filter(None, [event.text, *map(describe_file, event.attachments)]))
        text = f"{event.name} {'failed' if event.is_error else 'returned'}: {shown}"
    return f"[{one_line(text[:_BRIEF_CHARS])}{'...' * (len(text) > _BRIEF_CHARS)}]"


def history_as_json(memory: MemoryObject) -> list[dict[str, Any]]:
    """What `print_history` shows. Of a file, it has the size and not the bytes."""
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
        rows.append(row | {"attachments": list(map(_file_as_json, attachments_of(entry)))})
    return rows


def open_calls_as_json(memory: MemoryObject) -> list[dict[str, Any]]:
    return [_call_as_json(call) | {"state": state} for _, call, state in _open_calls(memory)]


def _call_as_json(call: StoredCall) -> dict[str, Any]:
    return {"name": call.name, "arguments": call.public().arguments, "id": call.id}


def _file_as_json(file: Attachment) -> dict[str, Any]:
    size = None if file.data is None else len(file.data)
    return {"media_type": file.media_type, "name": file.name, "url": file.url, "bytes": size}
