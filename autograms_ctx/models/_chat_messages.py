"""A request's history as the messages of chat completions."""

import re
from collections.abc import Sequence
from typing import Any

from .._history import Attachment, url_of
from .._llm import AssistantItem, ModelRequest, UserItem, sendable
from ._chat_calls import REASONING
from ._dialect import BLANK_REASONING, SHORT_IDS, SKIP_SIGNATURE, Options
from ._history import arguments_text, digest, result_text, system_messages
from ._routes import is_image, pdf_name

_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}


def chat_messages(request: ModelRequest, options: Options) -> list[Any]:
    if request.items is None:
        return list(sendable(request.messages))
    messages = system_messages(request)
    for item in request.items:
        if isinstance(item, UserItem):
            _add_user(messages, _parts(item.text, item.attachments))
            continue
        messages.append(_assistant(item, options))
        shown = []  # A result holds only text. Its files follow the last result, as the user's.
        for result in item.results:
            text = result_text(result)
            if result.attachments:
                text = f"{text}\n[Its attachments follow.]".lstrip()
                shown += _parts(f"[From the tool {result.name}:]", result.attachments)
            named = {"name": result.name} if SKIP_SIGNATURE in options else {}  # For Gemini.
            call_id = _id(result.id, options)
            messages.append({"role": "tool", "tool_call_id": call_id, **named, "content": text})
        _add_user(messages, shown)
    return messages


def _assistant(item: AssistantItem, options: Options) -> dict[str, Any]:
    message: dict[str, Any] = {"role": "assistant", "content": item.text or None}
    opaque = item.opaque or {}
    if BLANK_REASONING in options:
        message["reasoning_content"] = ""
    message |= {name: sendable(opaque[name]) for name in REASONING if name in opaque}
    signed = dict(enumerate(opaque.get("calls", ())))
    for number, call in enumerate(item.calls):
        sent: dict[str, Any] = {"id": _id(call.id, options), "type": "function"}
        sent["function"] = {"name": call.name, "arguments": arguments_text(call)}
        if (was := signed.get(number)) and was["name"] == call.name and was["extra_content"]:
            sent["extra_content"] = was["extra_content"]
        elif number == 0 and SKIP_SIGNATURE in options:
            sent["extra_content"] = _UNSIGNED
        message.setdefault("tool_calls", []).append(sent)
    return message


def _id(given: str | None, options: Options) -> str | None:
    is_refused = SHORT_IDS in options and not re.fullmatch(r"[A-Za-z0-9]{9}", given or "")
    return digest(given)[:9] if is_refused else given


def _add_user(messages: list[Any], parts: list[dict[str, Any]]) -> None:
    if not parts:
        return
    if messages and messages[-1]["role"] == "user":
        before = messages.pop()["content"]
        parts = (_parts(before, ()) if isinstance(before, str) else before) + parts
    is_plain = len(parts) == 1 and parts[0]["type"] == "text"
    messages.append({"role": "user", "content": parts[0]["text"] if is_plain else parts})


def _parts(text: str, files: Sequence[Attachment]) -> list[dict[str, Any]]:
    parts: list[dict[str, Any]] = [{"type": "text", "text": text}] if text else []
    for file in files:
        if is_image(file):
            parts.append({"type": "image_url", "image_url": {"url": url_of(file)}})
        else:
            data = {"filename": pdf_name(file), "file_data": url_of(file)}
            parts.append({"type": "file", "file": data})
    return parts
