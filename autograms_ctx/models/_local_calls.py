"""Tools for a local model: its chat template writes them, and transformers reads calls."""

import importlib
from collections.abc import Callable
from typing import Any

from .._history import ToolCall
from .._llm import ModelRequest, UserItem, sendable
from ._history import received_call, result_text, system_messages


def find_template(tokenizer: Any, config: Any) -> Any:
    """The description of this model's answers that transformers parses them by, or None."""
    if template := getattr(tokenizer, "response_template", None):
        return template
    try:  # Its server has templates for some families whose tokenizers bring none.
        serving = importlib.import_module("transformers.cli.serving.utils")
        return serving.get_response_template(tokenizer, config)
    except (ImportError, AttributeError):
        return None


def template_messages(request: ModelRequest) -> list[Any]:
    if request.items is None:
        return list(sendable(request.messages))
    messages = system_messages(request)
    for item in request.items:
        if isinstance(item, UserItem):
            messages.append({"role": "user", "content": item.text})
            continue
        calls = [
            {"type": "function", "id": c.id, "function": {"name": c.name, "arguments": c.arguments}}
            for c in item.calls
        ]
        called = {"tool_calls": calls} if calls else {}
        messages.append({"role": "assistant", "content": item.text, **called})
        messages += [
            {"role": "tool", "tool_call_id": r.id, "name": r.name, "content": result_text(r)}
            for r in item.results
        ]
    return messages


class CallReader:
    """Sorts the tokens of one answer into `text` and `calls`, and passes the text on."""

    def __init__(
        self, parser: Any, names: list[str], on_text: Callable[[str], None] | None
    ) -> None:
        self._parser, self._names, self._on_text = parser, names, on_text
        self._open_call = ""
        self.text, self.calls = "", list[ToolCall]()

    def feed(self, token: int) -> None:
        self._step(lambda: self._parser.feed([token]))

    def end(self) -> None:
        self._step(lambda: self._parser.finalize()[1])

    def _step(self, parse: Callable[[], list[dict[str, Any]]]) -> None:
        if self._parser is None:
            return
        try:
            events = parse()
        except (ValueError, KeyError):
            if not self._open_call:
                raise
            # It goes on as it was written, so that the model is told that it is not valid JSON.
            written, self._parser = self._open_call, None
            name = max((name for name in self._names if name in written), key=len, default="")
            self.calls.append(ToolCall(name, written))
            return
        for event in events:
            match event:
                case {"type": "region_chunk", "field": "content", "text": piece}:
                    self.text += piece
                    if self._on_text:
                        self._on_text(piece)
                case {"type": "region_open", "field": "tool_calls"}:
                    self._open_call = "\n"
                case {"type": "region_chunk", "field": "tool_calls", "text": piece}:
                    self._open_call += piece
                case {"type": "region_close", "field": "tool_calls", "value": value}:
                    self.calls += map(_call, value if isinstance(value, list) else [value])
                    self._open_call = ""


def _call(value: Any) -> ToolCall:
    function = value.get("function", value) if isinstance(value, dict) else value
    if not isinstance(function, dict):
        return received_call("", function, None)
    return received_call(function.get("name"), function.get("arguments"), None)
