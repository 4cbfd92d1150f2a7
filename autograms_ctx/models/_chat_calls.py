"""Gathers the tool calls of a chat completion, and what the server wants back with them."""

import json
from dataclasses import dataclass
from typing import Any

from ._endings import Answer
from ._history import received_call


@dataclass(slots=True)
class _Call:
    """As much of one call as has arrived."""

    index: int | None
    id: str | None = None
    name: str = ""
    arguments: Any = ""
    extra_content: Any = None  # Gemini's thought signature.


class Calls:
    """Takes a whole message, or each delta of a stream."""

    def __init__(self) -> None:
        self._calls: list[_Call] = []
        self._reasoning: str | None = None

    def add(self, message: Any, *, whole: bool = False) -> None:
        if isinstance(reasoning := getattr(message, "reasoning_content", None), str):
            self._reasoning = (self._reasoning or "") + reasoning
        for part in getattr(message, "tool_calls", None) or ():
            function = getattr(part, "function", None)
            piece = _Call(
                getattr(part, "index", None),
                getattr(part, "id", None),
                getattr(function, "name", None) or "",
                getattr(function, "arguments", None) or "",
                getattr(part, "extra_content", None),
            )
            if whole or (call := self._continued_by(piece)) is None:
                self._calls.append(piece)
                continue
            call.id, call.name = call.id or piece.id, call.name or piece.name
            call.extra_content = call.extra_content or piece.extra_content
            if piece.arguments:
                is_text = isinstance(piece.arguments, str)
                call.arguments = call.arguments + piece.arguments if is_text else piece.arguments

    def _continued_by(self, piece: _Call) -> _Call | None:
        """Servers omit `index` and `id`, give all calls the same, or repeat the name each time."""
        calls = [call for call in self._calls if piece.index in (None, call.index)]
        same_id = [call for call in calls if piece.id and call.id == piece.id]
        if not calls:
            return None
        if piece.index is None and not (same_id or piece.name or piece.arguments):
            return calls[0]  # A signature by itself. Of parallel calls, the first has it.
        call = (same_id or calls)[-1]
        if not (piece.name and call.name):
            return call
        is_other = piece.name != call.name or (piece.id and call.id and not same_id)
        return None if is_other or (piece.arguments and _is_whole(call.arguments)) else call

    def give_to(self, answer: Answer) -> Answer:
        calls = [call for call in self._calls if call.name or call.arguments]
        answer.calls = [received_call(call.name, call.arguments, call.id) for call in calls]
        if self._reasoning is not None:
            answer.opaque["reasoning_content"] = self._reasoning
        if any(call.extra_content for call in calls):
            answer.opaque["calls"] = [
                {"name": call.name, "extra_content": call.extra_content} for call in calls
            ]
        return answer


def _is_whole(arguments: object) -> bool:
    if not isinstance(arguments, str):
        return True
    try:
        return arguments.rstrip().endswith("}") and isinstance(json.loads(arguments), dict)
    except ValueError:
        return False
