"""Reads an answer of the Responses API, whole or streamed."""

import json
from collections.abc import Callable, Sequence
from typing import Any

from .._conversation import NO_USAGE, Usage
from ._completions import Wire
from ._endings import Answer
from ._failures import NoAnswerError
from ._history import plain, received_call

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_BETWEEN_MESSAGES = "\n\n"


def read_response(
    response: Any, streamed_items: Sequence[Any] = (), *, final_only: bool = False
) -> Answer:
    """With `final_only`, the text lacks what the model said on its way to the answer."""
    if error := getattr(response, "error", None):
        raise NoAnswerError(plain(error))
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
    answer = Answer(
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


async def read_events(stream: Any, on_text: Callable[[str], None]) -> tuple[Answer, bool]:
    """The answer, and whether the stream came to its end."""
    text, place, items, last = "", None, [], None
    wire = Wire(getattr(stream, "response", None))
    async with stream:
        async for event in stream:
            if event.type == "response.output_text.delta" and event.delta:
                piece = _BETWEEN_MESSAGES * bool(text and event.output_index != place) + event.delta
                text, place = text + piece, event.output_index
                on_text(piece)
            elif event.type == "response.output_item.done":
                items.append(event.item)
            elif event.type == "error":
                raise NoAnswerError(plain(event))
            elif event.type in _LAST_EVENTS:
                last = event.response
    wire.check()
    if wire.document and not text:  # An error, or a server that cannot stream.
        from openai.types.responses import Response

        last = Response.construct(**json.loads(wire.document))
    if last is None:
        return Answer(text=text, usage=NO_USAGE, reason=None), False
    answer = read_response(last, items)
    answer.text = text or answer.text
    return answer, True


def _text(message: Any, field: str = "text") -> str:
    kind = "output_text" if field == "text" else field
    return "".join(getattr(part, field) for part in message.content or () if part.type == kind)


def _opaque(output: Sequence[Any]) -> dict[str, Any]:
    """The output in the form in which it goes back. The history has the calls' arguments."""
    parts = []
    for item in output:
        known = {name: getattr(item, name, None) for name in ("type", "id", "name", "phase")}
        part = {name: value for name, value in known.items() if value}
        if item.type == "reasoning":
            if not (item.encrypted_content or item.content):
                return {}  # Only the provider's store would know it, and nothing was stored.
            part = {"summary": [], **plain(item)}
            part.pop("status", None)
        elif item.type == "message":
            content = [{"type": "output_text", "text": _text(item), "annotations": []}]
            part |= {"role": "assistant", "status": "completed", "content": content}
        parts.append(part)
    needed = any(part["type"] == "reasoning" or "phase" in part for part in parts)
    return {"output": parts} if needed else {}
