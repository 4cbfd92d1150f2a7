"""A request's tools and history in the form of Anthropic's messages API.

Claude binds a thinking block to all that came before it: the system prompt, the tools, the earlier
messages, and the earlier blocks of its own message. It refuses a block after any of that changed.
So an answer is kept up to its last thinking block, with a hash of the request that it answered,
and goes back only where both still match.
"""

import hashlib
import json
import re
from collections.abc import Sequence
from typing import Any

from .._conversation import Attachment, ToolCall, ToolResult, base64_of
from .._prompting import AssistantItem, ModelRequest, ToolSpec, UserItem, sendable
from ._history import function_of, system_messages
from ._routes import is_image
from ._tool_schemas import described

THINKING = ("thinking", "redacted_thinking")

_Block = dict[str, Any]
_PARAMETER = re.compile(r"[A-Za-z0-9_.-]{1,64}")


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
        elif block["type"] not in THINKING:
            return None
    if text.strip() and len(calls) < len(item.calls):  # No text may follow a call.
        return None
    blocks = [*head, *_blocks(text if text.strip() else ""), *calls]
    is_blank = any(block["type"] == "text" and not block["text"].strip() for block in head)
    return None if is_blank or blocks[-1]["type"] in THINKING else blocks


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
