"""Anthropic's messages API: a request in its form, and its answers, whole or streamed.

Claude binds a thinking block to all that came before it: the system prompt, the tools, the earlier
messages, and the earlier blocks of its own message. It refuses a block after any of that changed.
So an answer is kept up to its last thinking block, with a hash of the request that it answered,
and goes back only where both still match.
"""

import hashlib
import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from .._history import Attachment, ToolCall, ToolResult, base64_of
from .._llm import AssistantItem, ModelRequest, ToolSpec, Usage, UserItem, sendable
from ._endings import Answer
from ._failures import NoAnswerError
from ._history import function_of, plain, received_call, system_messages
from ._routes import is_image
from ._tool_schemas import described

_THINKING = ("thinking", "redacted_thinking")

_Block = dict[str, Any]
_PARAMETER = re.compile(r"[A-Za-z0-9_.-]{1,64}")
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


class Prompt:
    """The `system`, `tools` and `messages` of a request. `extra_body` may add to the first two."""

    def __init__(self, request: ModelRequest, extra_body: dict[str, Any]) -> None:
        system = system_messages(request)
        self.system = system[0]["content"] if system else None
        self.tools = list(map(_tool, request.tools))
        self.messages: list[Any] = []
        self._start = [self.system, self.tools, extra_body.get("system"), extra_body.get("tools")]
        self._hash, self._hashed = hashlib.sha256(), 0
        if request.items is None:
            self.messages = sendable(request.messages[len(system) :])
        for item in request.items or ():
            if isinstance(item, UserItem):
                self._add("user", _blocks(item.text, item.attachments))
                continue
            blocks = None
            if item.opaque and item.opaque.get("prefix") == self.prefix():
                blocks = _after_thinking(item, sendable(item.opaque["blocks"]))
            self._add("assistant", blocks or [*_blocks(item.text), *map(_call, item.calls)])
            self._add("user", list(map(_result, item.results)))

    def prefix(self) -> str:
        """A hash of the request so far. Ask only where an assistant's message comes next."""
        parts = [self._start, *self.messages]
        for part in parts[self._hashed :]:
            self._hash.update(json.dumps(part, default=str).encode())
        self._hashed = len(parts)
        return self._hash.hexdigest()

    def _add(self, role: str, blocks: list[_Block]) -> None:
        if not blocks:
            return
        if self.messages and self.messages[-1]["role"] == role:
            before = self.messages.pop()["content"]
            blocks = (_blocks(before) if isinstance(before, str) else before) + blocks
        self.messages.append({"role": role, "content": _simplest(blocks)})


def _after_thinking(item: AssistantItem, head: list[_Block]) -> list[_Block] | None:
    """The item's blocks, starting with `head`. None if the item no longer starts that way."""
    text, calls = item.text, list(map(_call, item.calls))
    for block in head:
        if block["type"] == "text" and text.lstrip().startswith(said := block["text"].strip()):
            text = text.lstrip().removeprefix(said)
        elif calls and block == calls[0]:
            del calls[0]
        elif block["type"] not in _THINKING:
            return None
    if text.strip() and len(calls) < len(item.calls):  # No text may follow a call.
        return None
    blocks = [*head, *_blocks(text if text.strip() else ""), *calls]
    is_blank = any(block["type"] == "text" and not block["text"].strip() for block in head)
    return None if is_blank or blocks[-1]["type"] in _THINKING else blocks


def _tool(tool: ToolSpec) -> dict[str, Any]:
    definition = function_of(tool)
    schema = definition.pop("parameters")
    properties = schema["properties"]
    if odd := {name: form for name, form in properties.items() if not _PARAMETER.fullmatch(name)}:
        required = schema.get("required", [])
        schema = described(schema, {"properties": odd, "required": required}) | {
            "properties": {name: form for name, form in properties.items() if name not in odd},
            "required": [name for name in required if name not in odd],
            "additionalProperties": True,
        }
    return {**definition, "input_schema": schema}


def _call(call: ToolCall) -> _Block:
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments}


def _result(result: ToolResult) -> _Block:
    content = _simplest(_blocks(result.text, result.attachments))
    failed = {"is_error": True} if result.is_error else {}
    return {"type": "tool_result", "tool_use_id": result.id, "content": content, **failed}


def _simplest(blocks: list[_Block]) -> Any:
    return blocks[0]["text"] if len(blocks) == 1 and blocks[0]["type"] == "text" else blocks


def _blocks(text: str, files: Sequence[Attachment] = ()) -> list[_Block]:
    """Files come first, where Claude reads them best."""
    blocks: list[_Block] = []
    for file in files:
        if file.url:
            source = {"type": "url", "url": file.url}
        else:
            source = {"type": "base64", "media_type": file.media_type, "data": base64_of(file)}
        blocks.append({"type": "image" if is_image(file) else "document", "source": source})
    return [*blocks, {"type": "text", "text": text}] if text else blocks


def read_message(message: Any) -> tuple[Answer, list[Any]]:
    """The answer, and its blocks in the form in which they go back."""
    if (said := getattr(message, "error", None)) or not (message.content or message.stop_reason):
        raise NoAnswerError(said)
    blocks = list(map(_received, message.content or ()))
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
                blocks[index] = _received(event.content_block)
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


def _received(block: Any) -> dict[str, Any]:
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
        elif block["type"] in _THINKING:  # A server tool's result is large, and is not stored.
            head = blocks[: number + 1]
            answer.opaque["blocks"] = [b if b["type"] in _FIELDS else {"type": ""} for b in head]
        with suppress(ValueError):
            block["input"] = json.loads(streamed)
    return answer
