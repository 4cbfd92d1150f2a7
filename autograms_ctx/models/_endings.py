"""Whether an answer is complete. Only a finish reason that is known to mean so counts."""

import re
from dataclasses import dataclass, field
from typing import Any

from .._errors import ModelError
from .._history import ToolCall
from .._llm import BadCallError, ModelResponse, OffSchemaError, Usage

BROKE_OFF = "the connection broke off before the answer was complete."

_COMPLETE = {"stop", "stop_sequence", "end_turn", "end", "eos", "eos_token", "complete", "normal"}
_CALLED = {"tool_calls", "tool_call", "tool_use", "function_call"}
_AT_A_LIMIT = {"length", "max_tokens", "max_output_tokens"}
_CONTEXT_FULL = {"model_context_window_exceeded", "model_length"}
_OUTAGE = {"error", "insufficient_system_resource"}
_REFUSED = re.compile(
    "refusal|filter|safety|recitation|blocklist|prohibited|spii|sensitive|guardrail|moderation"
)


@dataclass(slots=True, kw_only=True)
class Answer:
    """What a server sent, before it is judged."""

    text: str
    usage: Usage
    reason: str | None  # None if the answer arrived whole, and the server gave no reason.
    refusal: str = ""
    limit: int | None = None  # The most tokens that were asked for.
    hides_limit: bool = False  # The server may call an answer complete that `limit` ended.
    calls: list[ToolCall] = field(default_factory=list)
    opaque: dict[str, Any] = field(default_factory=dict)  # What it wants back with the calls.


def judge(model: str, answer: Answer) -> ModelResponse:
    """The response, or a `ModelError` for an answer that must not be used."""
    try:
        return _judge(model, answer)
    except ModelError as error:
        error.usage = answer.usage
        raise


def _judge(model: str, answer: Answer) -> ModelResponse:
    reason, text, usage = str(answer.reason or "stop").lower(), answer.text, answer.usage
    message = f"{model}: the answer is not complete. It ended with {answer.reason!r}."
    if "malformed" in reason or (reason in _CALLED and not answer.calls):
        raise BadCallError(message, raw=text)
    if answer.refusal or _REFUSED.search(reason):
        why = answer.refusal or f"its answer ended with {answer.reason!r}. {text}".strip()
        raise ModelError(f"{model}: the model refused: {why}", "refusal", answer.refusal or text)
    if reason in _CONTEXT_FULL and usage.input_tokens >= usage.output_tokens:
        detail = "the context filled up while the model was answering."
        raise ModelError(f"{model}: {detail}", "context_length", text)
    if reason == "schema_enforcement_failed":
        raise OffSchemaError(message, "unparsable", text)
    cut_off = reason in _AT_A_LIMIT or reason in _CONTEXT_FULL  # The answer itself filled it.
    if not (cut_off or reason in _COMPLETE or reason in _CALLED):
        raise ModelError(message, "provider", text, transient=reason in _OUTAGE)
    if answer.hides_limit or answer.calls:
        cut_off = cut_off or usage.output_tokens == answer.limit
    opaque = answer.opaque or None
    return ModelResponse(text, usage, cut_off, tool_calls=answer.calls, opaque=opaque)
