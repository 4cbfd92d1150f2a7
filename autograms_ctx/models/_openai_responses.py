"""The Responses API: a history as its input items, and its answers, whole or streamed.

Nothing is stored at the provider, so reasoning items are sent back whole. The API refuses a
reasoning item without the item that followed it, and refuses that item's `id` without the
reasoning. The history may no longer have all of an answer, for instance if a call was abandoned. So
an answer goes back in its original form as far as the history agrees with it, and the rest without
ids.
"""

import json
from collections.abc import Callable, Sequence
from typing import Any

from .._history import Attachment, ToolCall, url_of
from .._llm import AssistantItem, ModelRequest, Usage, UserItem, sendable
from ._adapter import RawAnswer, as_plain_data, received_call
from ._failures import NoAnswerError
from ._openai_chat import StreamWatcher
from ._preparing import arguments_text, is_image, pdf_name, result_text, system_messages

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_BETWEEN_MESSAGES = "\n\n"


def input_items(request: ModelRequest) -> list[Any]:
    """Return the `input` for a prepared request."""
    items = system_messages(request)
    for item in request.items:
        if isinstance(item, UserItem):
            items.append({"role": "user", "content": _content(item.text, item.attachments)})
            continue
        items += _assistant(item)
        for result in item.results:
            output = _content(result_text(result), result.attachments)
            items.append({"type": "function_call_output", "call_id": result.id, "output": output})
    return [{"type": "message", **item} for item in items]  # llama.cpp assumes no type.


def _assistant(item: AssistantItem) -> list[dict[str, Any]]:
    """Return the input items for an answer, as the module's docstring describes."""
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
    if _words(kept):  # Only some of its messages precede the point where the history differs.
        return [text, *map(_call, item.calls)]
    return [text, *kept, *map(_call, calls)]


def _words(output: list[dict[str, Any]]) -> list[str]:
    """Return the words of the messages in `output`, to compare texts whatever their spacing."""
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


def read_response(
    response: Any, streamed_items: Sequence[Any] = (), final_only: bool = False
) -> RawAnswer:
    """Read a whole response. With `final_only`, leave out commentary that precedes the answer.

    `streamed_items` are the output items of a stream, which some servers do not repeat at its end.
    """
    if error := getattr(response, "error", None):
        raise NoAnswerError(as_plain_data(error))
    if response.output is None and not (streamed_items or response.status):
        raise NoAnswerError(response.model_extra)
    output = max(streamed_items, response.output or (), key=len)
    messages = [item for item in output if item.type == "message"]
    final = [one for one in messages if getattr(one, "phase", None) != "commentary"]
    shown = (final_only and final) or messages
    reason = None if response.status == "completed" else response.status
    read, written, total = (
        int(getattr(response.usage, f"{name}_tokens", None) or 0)
        for name in ("input", "output", "total")
    )
    cached = getattr(getattr(response.usage, "input_tokens_details", None), "cached_tokens", None)
    answer = RawAnswer(
        text=_BETWEEN_MESSAGES.join(filter(None, map(_text, shown))),
        usage=Usage(read, max(written, total - read), cached_tokens=int(cached or 0)),
        reason=getattr(response.incomplete_details, "reason", None) or reason,
        refusal="".join(_text(message, "refusal") for message in messages),
        hides_limit=True,
    )
    if calls := [item for item in output if item.type == "function_call"]:
        answer.calls = [received_call(call.name, call.arguments, call.call_id) for call in calls]
        answer.opaque = _opaque(output)
        if any(call.status in ("incomplete", "in_progress") for call in calls):
            answer.reason = answer.reason or "length"
    return answer


async def read_events(stream: Any, on_text: Callable[[str], None]) -> RawAnswer | None:
    """Pass the text on as it comes. Return the answer, or None if the stream broke off."""
    text, place, items, last = "", None, [], None
    watcher = StreamWatcher(getattr(stream, "response", None))
    async with stream:
        async for event in stream:
            if event.type == "response.output_text.delta" and event.delta:
                piece = _BETWEEN_MESSAGES * bool(text and event.output_index != place) + event.delta
                text, place = text + piece, event.output_index
                on_text(piece)
            elif event.type == "response.output_item.done":
                items.append(event.item)
            elif event.type == "error":
                raise NoAnswerError(as_plain_data(event))
            elif event.type in _LAST_EVENTS:
                last = event.response
    watcher.check()
    if watcher.document and not text:  # An error, or a server that cannot stream.
        from openai.types.responses import Response

        last = Response.construct(**json.loads(watcher.document))
    if last is None:
        return None
    answer = read_response(last, items)
    answer.text = text or answer.text
    return answer


def _text(message: Any, field: str = "text") -> str:
    kind = "output_text" if field == "text" else field
    return "".join(getattr(part, field) for part in message.content or () if part.type == kind)


def _opaque(output: Sequence[Any]) -> dict[str, Any]:
    """Return the output as it is to go back, less the calls' arguments, which the history has."""
    parts = []
    for item in output:
        known = {name: getattr(item, name, None) for name in ("type", "id", "name", "phase")}
        part = {name: value for name, value in known.items() if value}
        if item.type == "reasoning":
            if not (item.encrypted_content or item.content):
                return {}  # Only the provider's store would know it, and nothing was stored.
            part = {"summary": [], **as_plain_data(item)}
            part.pop("status", None)
        elif item.type == "message":
            content = [{"type": "output_text", "text": _text(item), "annotations": []}]
            part |= {"role": "assistant", "status": "completed", "content": content}
        parts.append(part)
    needed = any(part["type"] == "reasoning" or "phase" in part for part in parts)
    return {"output": parts} if needed else {}
