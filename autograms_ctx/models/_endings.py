"""Whether an answer is complete. Only a finish reason that is known to mean so counts."""

import re
from dataclasses import dataclass, field
from typing import Any

from .._conversation import ToolCall, Usage
from .._errors import ModelError
from .._prompting import ModelRequest, ModelResponse, OffSchemaError

BROKE_OFF = "the connection broke off before the answer was complete."

_COMPLETE = {"stop", "stop_sequence", "end_turn", "end", "eos", "eos_token", "complete", "normal"}
_CALLED = {"tool_calls", "tool_call", "tool_use", "function_call"}
_AT_A_LIMIT = {"length", "max_tokens", "max_output_tokens"}
_CONTEXT_FULL = {"model_context_window_exceeded", "model_length"}
_REFUSED = re.compile(
    "refusal|filter|safety|recitation|blocklist|prohibited|spii|sensitive|guardrail|moderation"
)
_FEW_TOKENS = 64  # No context is filled by a request shorter than this.


@dataclass(slots=True, kw_only=True)
class Answer:
    """What a server sent, before it is judged."""

    text: str
    usage: Usage
    reason: str | None  # None if the answer arrived whole, and the server gave no reason.
    refusal: str = ""
    limit: int | None = None  # The most tokens that were asked for.
    uncounted: int = 0  # Tokens of reasoning that the limit covers, and `usage` does not.
    overran: bool = False  # The server ignored `max_completion_tokens`.
    hides_limit: bool = False  # The server may call an answer complete that `limit` ended.
    calls: list[ToolCall] = field(default_factory=list)
    opaque: dict[str, Any] = field(default_factory=dict)  # What it wants back with the calls.


class Endings:
    """Judges one model's answers, and remembers the size of a request that filled its context."""

    def __init__(self, model: str) -> None:
        self._model = model
        self._most_chars: float | None = None
        self._last_stub: Usage | None = None
        self._servers_limit: int | None = None

    def check_room(self, request: ModelRequest) -> None:
        """A streamed answer cannot be asked for again, so its history is shortened beforehand."""
        if self._most_chars is None or _chars(request) <= self._most_chars:
            return
        if any(message["role"] == "assistant" for message in request.messages):
            detail = "a request of this size left no room for the answer before."
            raise ModelError(f"{self._model}: {detail}", "context_length")

    def judge(self, answer: Answer, request: ModelRequest) -> ModelResponse:
        """The response, or a `ModelError` for an answer that must not be used."""
        reason, text = str(answer.reason or "stop").lower(), answer.text
        if answer.refusal or (_REFUSED.search(reason) and "malformed" not in reason):
            why = answer.refusal or f"its answer ended with {answer.reason!r}. {text}".strip()
            message = f"{self._model}: the model refused: {why}"
            raise ModelError(message, "refusal", answer.refusal or text)
        if reason in _COMPLETE or (answer.calls and reason in _CALLED):
            in_doubt = answer.hides_limit or bool(answer.calls)
            return _response(answer, in_doubt and answer.usage.output_tokens == answer.limit)
        if reason in _AT_A_LIMIT and not self._ran_out_of_room(answer):
            return _response(answer, cut_off=True)
        if reason in _AT_A_LIMIT | _CONTEXT_FULL:
            self._most_chars = _chars(request) * 0.75
            detail = "the context filled up while the model was answering."
            raise ModelError(f"{self._model}: {detail}", "context_length", text)
        message = f"{self._model}: the answer is not complete. It ended with {answer.reason!r}."
        if reason == "schema_enforcement_failed":
            raise OffSchemaError(message, "unparsable", text)
        raise ModelError(message, "provider", text)

    def _ran_out_of_room(self, answer: Answer) -> bool:
        """Most servers give one reason for the caller's limit, their own, and a full context."""
        read, written = answer.usage.input_tokens, answer.usage.output_tokens + answer.uncounted
        if answer.limit and written >= answer.limit * 0.9:  # Some stop a few tokens short of it.
            return False
        if read < max(written, _FEW_TOKENS):  # Less history would make little more room.
            return False
        last, self._last_stub = self._last_stub, Usage(read, written)
        if written and last and last.output_tokens == written and last.input_tokens != read:
            self._servers_limit, self._most_chars = written, None
        # A server's own limit makes the answer a round size, and a full context makes the sum one.
        is_round = written > 0 and (written % 64 == 0 or written % 50 == 0)
        sum_is_round = -(read + written) % 256 <= 1
        return written != self._servers_limit and (sum_is_round or not is_round)


def _response(answer: Answer, cut_off: bool) -> ModelResponse:
    opaque = answer.opaque or None
    return ModelResponse(answer.text, answer.usage, cut_off, tool_calls=answer.calls, opaque=opaque)


def _chars(request: ModelRequest) -> int:
    return sum(len(message["content"]) for message in request.messages)
