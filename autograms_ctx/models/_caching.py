"""The cache controls that `cache=True` sends.

A provider keeps a request up to each mark, and by default marks only its end. But a request ends
with the instruction, which the history does not keep, so the next turn's request would never start
that way. The marks therefore go where later requests agree: after the system prompt, and in the
last two exchanges. The earlier of those finds what the last turn wrote, however much came since.

No function here changes what it is given.
"""

import hashlib
import json
from typing import Any

from .._llm import ModelRequest

_EPHEMERAL = {"type": "ephemeral"}
_BREAKPOINT = {"prompt_cache_breakpoint": {"mode": "explicit"}}


def cache_key(request: ModelRequest) -> str:
    """The same for all requests of a conversation, whose id may be private and of any length."""
    shared = request.conversation_id or request.messages[:2]
    return hashlib.sha256(json.dumps(shared, default=str).encode()).hexdigest()[:32]


def with_breakpoints(messages: list[Any], text_type: str) -> list[Any]:
    """For OpenAI, which marks the end itself, and on Responses takes no mark in an answer."""
    users = [n for n, message in enumerate(messages) if message.get("role") == "user"]
    marked = {*users[-3:-1], *([0] if messages[0].get("role") == "system" else [])}
    return _with_marks(messages, marked, text_type, _BREAKPOINT)


def with_cache_control(body: dict[str, Any], given: object) -> dict[str, Any]:
    """For Anthropic, which takes four marks. One `given` in `extra_body` stands at the end."""
    mark, messages = {"cache_control": given or _EPHEMERAL}, body["messages"]
    marked = [n for n, message in enumerate(messages) if _is_answer(message)][-2:]
    if body["tools"] and not given:  # The next step of a tool loop does start with all of this.
        marked.append(len(messages) - 1)
    system = body["system"] and _marked(body["system"], "text", mark)
    return body | {"system": system, "messages": _with_marks(messages, {*marked}, "text", mark)}


def _is_answer(message: dict[str, Any]) -> bool:
    content = message["content"]
    is_text = isinstance(content, str) or content[-1]["type"] == "text"
    return message["role"] == "assistant" and is_text


def _with_marks(
    messages: list[Any], places: set[int], text_type: str, mark: dict[str, Any]
) -> list[Any]:
    return [
        message | {"content": _marked(message["content"], text_type, mark)}
        if n in places
        else message
        for n, message in enumerate(messages)
    ]


def _marked(content: Any, text_type: str, mark: dict[str, Any]) -> list[Any]:
    parts = [{"type": text_type, "text": content}] if isinstance(content, str) else content
    return [*parts[:-1], parts[-1] | mark]
