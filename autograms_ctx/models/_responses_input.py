"""A request's history as the input items of the Responses API.

Nothing is stored at the provider, so reasoning items go back whole. The API refuses one without
the item that followed it, and that item's `id` without the reasoning. So an answer goes back in
its own form for as far as the history still agrees with it, and the rest goes without ids.
"""

from collections.abc import Sequence
from typing import Any

from .._conversation import Attachment, ToolCall, url_of
from .._prompting import AssistantItem, ModelRequest, UserItem, sendable
from ._history import arguments_text, result_text, system_messages
from ._routes import is_image, pdf_name


def input_items(request: ModelRequest) -> list[Any]:
    items = sendable(request.messages) if request.items is None else _typed(request)
    return [{"type": "message", **item} for item in items]  # llama.cpp assumes no type.


def _typed(request: ModelRequest) -> list[Any]:
    items = system_messages(request)
    for item in request.items or ():
        if isinstance(item, UserItem):
            items.append({"role": "user", "content": _content(item.text, item.attachments)})
            continue
        items += _assistant(item)
        for result in item.results:
            output = _content(result_text(result), result.attachments)
            items.append({"type": "function_call_output", "call_id": result.id, "output": output})
    return items


def _assistant(item: AssistantItem) -> list[dict[str, Any]]:
    output = sendable((item.opaque or {}).get("output", []))
    calls, kept = list(item.calls), list[dict[str, Any]]()
    same_text = _words(output) == item.text.split()
    for part in output:
        if part["type"] == "function_call" and calls and part["name"] == calls[0].name:
            kept.append(part | _call(calls.pop(0)))
        elif part["type"] == "reasoning" or (same_text and _words([part])):
            kept.append(part)
        else:
            break
    while kept and kept[-1]["type"] == "reasoning":
        kept.pop()
    if _words(kept) == item.text.split():
        return [*kept, *map(_call, calls)]
    text = {"role": "assistant", "content": item.text}
    if _words(kept):  # Only some of its messages came before the history parted from it.
        return [text, *map(_call, item.calls)]
    return [text, *kept, *map(_call, calls)]


def _words(output: list[dict[str, Any]]) -> list[str]:
    messages = [part["content"] for part in output if part["type"] == "message"]
    return [word for content in messages for word in content[0]["text"].split()]


def _call(call: ToolCall) -> dict[str, Any]:
    fields = {"call_id": call.id, "name": call.name, "arguments": arguments_text(call)}
    return {"type": "function_call", **fields}


def _content(text: str, files: Sequence[Attachment]) -> str | list[dict[str, str]]:
    if not files:
        return text
    parts = [{"type": "input_text", "text": text}] if text else []
    for file in files:
        if is_image(file):
            parts.append({"type": "input_image", "image_url": url_of(file), "detail": "auto"})
        elif file.url:
            parts.append({"type": "input_file", "file_url": file.url})
        else:
            data = {"filename": pdf_name(file), "file_data": url_of(file)}
            parts.append({"type": "input_file", **data})
    return parts
