"""Reads an answer of Anthropic's messages API, whole or streamed."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from .._conversation import Usage
from ._claude_messages import THINKING
from ._endings import Answer
from ._failures import NoAnswerError
from ._history import plain, received_call

_INPUT = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
_FIELDS = {
    "text": ("text",),
    "thinking": ("thinking", "signature"),
    "redacted_thinking": ("data",),
    "tool_use": ("id", "name", "input"),
}
_DELTAS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}


def read_message(message: Any) -> tuple[Answer, list[Any]]:
    """The answer, and its blocks in the form in which they go back."""
    if (said := getattr(message, "error", None)) or not (message.content or message.stop_reason):
        raise NoAnswerError(said)
    blocks = list(map(_block, message.content or ()))
    return _answer(text_of(blocks), blocks, message.stop_reason, [message.usage]), blocks


async def read_message_stream(
    stream: Any, on_text: Callable[[str], None]
) -> tuple[Answer, list[Any]] | None:
    """The same, or None if the stream did not come to its end."""
    text, reason, usages, stopped = "", None, [], False
    blocks: dict[int | None, dict[str, Any]] = {}
    async with stream:
        async for event in stream:
            index = getattr(event, "index", None)
            if event.type == "message_start":
                usages.append(event.message.usage)
            elif event.type == "message_delta":
                reason = event.delta.stop_reason or reason
                usages.append(event.usage)
            elif event.type == "message_stop":
                stopped = True
            elif event.type == "content_block_start":
                blocks[index] = _block(event.content_block)
            elif event.type == "content_block_delta" and (field := _DELTAS.get(event.delta.type)):
                piece = getattr(event.delta, field) or ""
                if block := blocks.get(index):
                    block[field] = block.get(field, "") + piece
                if field == "text":
                    text += piece
                    on_text(piece)
    whole = list(blocks.values())
    return (_answer(text, whole, reason, usages), whole) if reason or stopped else None


def text_of(blocks: list[Any]) -> str:
    return "".join(block["text"] for block in blocks if block["type"] == "text")


def after_server_tools(blocks: list[Any]) -> list[Any]:
    """What follows the last use of a tool that the provider runs itself, such as a search."""
    ends = [number + 1 for number, block in enumerate(blocks) if block["type"] not in _FIELDS]
    return blocks[max(ends, default=0) :]


def _block(block: Any) -> dict[str, Any]:
    if (kind := getattr(block, "type", None)) not in _FIELDS:
        return {"type": kind, **plain(block)}
    fields = {name: getattr(block, name, None) for name in _FIELDS[kind]}
    return {"type": kind} | {name: "" if got is None else got for name, got in fields.items()}


def _answer(text: str, blocks: list[Any], reason: str | None, usages: Sequence[Any]) -> Answer:
    def total(name: str) -> int:  # A stream's counts are running totals.
        return max((getattr(usage, name, None) or 0 for usage in usages), default=0)

    used = Usage(
        sum(map(total, _INPUT)),
        total("output_tokens"),
        cached_tokens=total("cache_read_input_tokens"),
    )
    answer = Answer(text=text, usage=used, reason=reason)
    for number, block in enumerate(blocks):
        streamed = block.pop("partial_json", "")
        if block["type"] == "tool_use":
            answer.calls.append(
                received_call(block["name"], streamed or block["input"], block["id"])
            )
        elif block["type"] in THINKING:  # A server tool's result is large, and is not stored.
            head = blocks[: number + 1]
            answer.opaque["blocks"] = [b if b["type"] in _FIELDS else {"type": ""} for b in head]
        with suppress(ValueError):
            block["input"] = json.loads(streamed)
    return answer
