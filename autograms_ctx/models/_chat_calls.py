"""Gathers the tool calls of a chat completion, and what the server wants back with them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from .._llm import ToolSpec
from ._endings import Answer
from ._history import received_call

REASONING = ("reasoning_content", "reasoning", "reasoning_details")


@dataclass(slots=True)
class _Call:
    """As much of one call as has arrived."""

    index: int | None
    id: str | None
    name: str
    extra_content: Any  # Gemini's thought signature.
    pieces: list[str] = field(default_factory=list)  # Of the arguments.

    def arguments(self) -> str:
        """Most servers send each piece once. Some send all so far each time, or all of it again."""
        joined = "".join(self.pieces)
        if not joined or _is_whole(joined):
            return joined
        if all(self.pieces[-1].startswith(piece) for piece in self.pieces):
            return self.pieces[-1]
        once = joined[: (joined * 2).index(joined, 1)]  # The shortest text that it is repeats of.
        return once if _is_whole(once) else joined


class Calls:
    """Takes a whole message, or each delta of a stream."""

    def __init__(self, tools: Sequence[ToolSpec] = ()) -> None:
        self._names = [tool.name for tool in tools]
        self._calls: list[_Call] = []
        self._reasoning: dict[str, Any] = {}

    def add(self, message: Any, *, whole: bool = False) -> None:
        for name in REASONING:
            if isinstance(more := getattr(message, name, None), str):
                self._reasoning[name] = self._reasoning.get(name, "") + more
            elif more and isinstance(more, list):
                details = self._reasoning.setdefault(name, [])
                for detail in more:
                    if whole or not _continues(details, detail):
                        details.append(detail)
        for part in getattr(message, "tool_calls", None) or ():
            function = getattr(part, "function", None)
            piece = _Call(
                getattr(part, "index", None),
                getattr(part, "id", None),
                getattr(function, "name", None) or "",
                getattr(part, "extra_content", None),
            )
            if given := getattr(function, "arguments", None):
                piece.pieces.append(given if isinstance(given, str) else json.dumps(given))
            if whole or (call := self._continued_by(piece)) is None:
                self._calls.append(piece)
                continue
            if not call.name or self._goes_on(call, piece.name):
                call.name += piece.name
            call.id = call.id or piece.id
            call.extra_content = call.extra_content or piece.extra_content
            call.pieces += piece.pieces

    def _goes_on(self, call: _Call, more: str) -> bool:
        return not call.pieces and any(name.startswith(call.name + more) for name in self._names)

    def _continued_by(self, piece: _Call) -> _Call | None:
        """Servers omit `index` and `id`, give all calls the same, or repeat the name each time."""
        calls = [call for call in self._calls if piece.index in (None, call.index)]
        same_id = [call for call in calls if piece.id and call.id == piece.id]
        if not calls:
            return None
        if piece.index is None and not (same_id or piece.name or piece.pieces):
            return calls[0]  # A signature by itself. Of parallel calls, the first has it.
        call = (same_id or calls)[-1]
        if not (piece.name and call.name):
            return call
        if piece.id and call.id and not same_id:
            return None
        if piece.name != call.name:
            return call if self._goes_on(call, piece.name) else None
        if piece.pieces and _is_whole(so_far := call.arguments()):
            return call if call.id and piece.pieces == [so_far] else None
        return call

    def give_to(self, answer: Answer) -> Answer:
        calls = [call for call in self._calls if call.name or call.pieces]
        answer.calls = [received_call(call.name, call.arguments(), call.id) for call in calls]
        answer.opaque |= self._reasoning
        if any(call.extra_content for call in calls):
            answer.opaque["calls"] = [
                {"name": call.name, "extra_content": call.extra_content} for call in calls
            ]
        return answer


def _continues(details: list[Any], piece: dict[str, Any]) -> bool:
    """Joins `piece` to the last block if it is part of that. A signature covers the whole text."""
    last = details[-1] if details else {}
    text = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(piece.get("type", ""))
    is_same = all(last.get(key) == piece.get(key) for key in ("type", "index"))
    if not (text and is_same) or last.get("signature"):
        return False
    whole = (last.get(text) or "") + (piece.get(text) or "")
    last |= {key: value for key, value in piece.items() if value} | {text: whole}
    return True


def _is_whole(arguments: str) -> bool:
    try:
        return arguments.rstrip().endswith("}") and isinstance(json.loads(arguments), dict)
    except ValueError:
        return False
