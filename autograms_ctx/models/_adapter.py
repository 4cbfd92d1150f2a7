"""What every adapter shares: its settings, and the rule for when an answer is complete."""

import json
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Self

from .._arguments import check_number, check_text, check_whole, describe
from .._errors import ModelError
from .._history import ToolCall
from .._llm import BadCallError, ModelRequest, ModelResponse, OffSchemaError, Usage
from ._preparing import PDF, TOOLS, ApiLimits, check_not_edited, prepare, with_own_opaque

OnText = Callable[[str], None] | None


class Adapter:
    """A model's name, and the defaults and limits of its calls."""

    def __init__(
        self,
        name: str,
        temperature: float | None,
        max_tokens: int | None,
        context_tokens: int | None,
        count_tokens: Callable[[str], int] | None,
        limits: ApiLimits,
        supports: Iterable[str] | None,
    ) -> None:
        if not check_text(name, "The model's name").strip():
            raise ValueError("The model's name is empty.")
        if temperature is not None:
            check_number(temperature, "temperature", zero=True)
        for value, what in ((max_tokens, "max_tokens"), (context_tokens, "context_tokens")):
            if value is not None:
                check_whole(value, what, 1)
        self.name, self.temperature, self.max_tokens = name, temperature, max_tokens
        self.context_tokens, self.count_tokens = context_tokens, count_tokens
        self._api_limits = limits
        self.supports = limits.supports if supports is None else _check_supports(supports)

    def _temperature(self, request: ModelRequest) -> float | None:
        return self.temperature if request.temperature is None else request.temperature

    def _prepare(self, request: ModelRequest, tag: dict[str, str] | None = None) -> ModelRequest:
        """Return a copy of `request` that the provider takes.

        `tag` is what this model has marked its own opaque data with. Any other is left out.
        """
        check_not_edited(request)
        if request.tools and TOOLS not in self.supports:
            detail = 'takes no tools, since its `supports` lacks "tools".'
            raise ModelError(f"{self!r} {detail}", "unsupported")
        return prepare(with_own_opaque(request, tag), self._api_limits, self.supports)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    async def aclose(self) -> None:
        """Let go of what the model has opened. The next call opens it again."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()


def _check_supports(supports: object) -> frozenset[str]:
    if isinstance(supports, str) or not isinstance(supports, Iterable):
        example = '{"tools", "image/png"}'
        raise TypeError(f"supports must be a set, such as {example}, not {describe(supports)}.")
    names = frozenset(check_text(name, "Each of supports") for name in supports)
    for name in sorted(names - {TOOLS, PDF}):
        if not re.fullmatch(r"image/[a-z0-9.+-]+", name):
            raise ValueError(
                f'supports takes "tools", "{PDF}" and types of image such as "image/png", '
                f"not {name!r}."
            )
    return names


# Finish reasons. An answer is complete only if its reason is known to mean that.
_COMPLETE = {"stop", "stop_sequence", "end_turn", "end", "eos", "eos_token", "complete", "normal"}
_CALLED = {"tool_calls", "tool_call", "tool_use", "function_call"}
_AT_A_LIMIT = {"length", "max_tokens", "max_output_tokens"}
_CONTEXT_FULL = {"model_context_window_exceeded", "model_length"}
_OUTAGE = {"error", "insufficient_system_resource"}
_REFUSED = re.compile(
    "refusal|filter|safety|recitation|blocklist|prohibited|spii|sensitive|guardrail|moderation"
)


@dataclass(slots=True, kw_only=True)
class RawAnswer:
    """What a server sent, before anyone has checked that it is complete."""

    text: str
    usage: Usage
    reason: str | None  # None if the answer arrived whole, and the server gave no reason.
    refusal: str = ""
    limit: int | None = None  # The most tokens that were asked for.
    hides_limit: bool = False  # This API may report an answer as complete that `limit` cut off.
    calls: list[ToolCall] = field(default_factory=list)
    opaque: dict[str, Any] = field(default_factory=dict)  # To send back with the calls.


def to_response(model: str, answer: RawAnswer) -> ModelResponse:
    """Return the response, or raise `ModelError` for an answer that must not be used."""
    try:
        return _checked(model, answer)
    except ModelError as error:
        error.usage = answer.usage
        raise


def _checked(model: str, answer: RawAnswer) -> ModelResponse:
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


def received_call(name: object, arguments: object, call_id: object) -> ToolCall:
    """Return a call, made from whatever a server has put in those fields."""
    if arguments is None or (isinstance(arguments, str) and arguments.strip() in ("", "null")):
        arguments = {}
    elif not isinstance(arguments, str | dict):
        arguments = json.dumps(arguments)
    return ToolCall(str(name or ""), arguments, str(call_id) if call_id else None)


def as_plain_data(value: Any) -> Any:
    """Return an SDK's object as JSON data."""
    if not hasattr(value, "to_dict"):
        return value
    return value.to_dict(mode="json", exclude_none=True, warnings=False)


def without_repeats(calls: Iterable[ToolCall]) -> list[ToolCall]:
    """Drop each call that repeats an earlier one, with the same id, name and arguments."""
    unique = {(c.id or n, c.name, str(c.arguments)): c for n, c in enumerate(calls)}
    return list(unique.values())
