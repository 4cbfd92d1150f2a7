"""Spans for OpenTelemetry, by its GenAI conventions. It is imported when a `Tracing` is made."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from ._arguments import check_flag, describe, extra
from ._conversation import ToolCall, Usage
from ._errors import ModelError
from ._observing import CommitStep, ModelStep, ScopeStep, Step, ToolStep, TurnStep
from ._prompting import sendable

__all__ = ["Tracing"]

_Attributes = dict[str, Any]  # One that is None is left out.


class Tracing:
    """An observer that makes a span of each step, under the span that is current where it begins.

    Only with `content` does it record the text of messages, arguments, results, events and
    exceptions. `tracer_provider` defaults to OpenTelemetry's global one.
    """

    def __init__(self, content: bool = False, *, tracer_provider: Any = None) -> None:
        check_flag(content, "content")
        if tracer_provider is not None and not hasattr(tracer_provider, "get_tracer"):
            given = describe(tracer_provider)
            raise TypeError(f"tracer_provider must be a TracerProvider, not {given}.")
        with extra("otel", "Tracing"):
            from opentelemetry import trace
        self.content, self._trace = content, trace
        self._tracer = trace.get_tracer("autograms_ctx", tracer_provider=tracer_provider)

    @contextmanager
    def observe(self, step: Step) -> Iterator[None]:
        """Keep a span current for `step`, as the `Observer` protocol says."""
        name, attributes = _beginning(step)
        attributes["gen_ai.conversation.id"] = step.conversation_id
        kinds = self._trace.SpanKind
        with self._tracer.start_as_current_span(
            sendable(name),
            kind=kinds.CLIENT if isinstance(step, ModelStep) else kinds.INTERNAL,
            attributes=_present(attributes),
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            yield
            if span.is_recording():
                self._finish(span, step)

    def _finish(self, span: Any, step: Step) -> None:
        span.set_attributes(_present(_outcome(step)))
        if step.error is not None:
            span.set_status(self._trace.StatusCode.ERROR)
        if self.content:
            span.set_attributes(_present(_content(step)))
            if step.error is not None:
                span.record_exception(step.error)


def _beginning(step: Step) -> tuple[str, _Attributes]:
    """The span's name, and the attributes that a sampler may go by."""
    match step:
        case TurnStep():
            return f"invoke_agent {step.name}", {
                "gen_ai.operation.name": "invoke_agent",
                "gen_ai.provider.name": "autograms_ctx",
                "gen_ai.agent.name": step.name,
                "autograms.turn.kind": step.kind,
            }
        case ScopeStep():
            return step.name, {
                "code.function.name": step.name,
                "autograms.conv_scope": step.conv_scope,
                "autograms.resumed": step.resumed,
            }
        case ModelStep():
            provider = getattr(step.model, "provider", None)
            return f"chat {step.name}", {
                "gen_ai.operation.name": "chat",
                "gen_ai.provider.name": provider if isinstance(provider, str) else "custom",
                "gen_ai.request.model": step.name,
                "gen_ai.request.max_tokens": _setting(step, "max_tokens"),
                "gen_ai.request.temperature": _setting(step, "temperature"),
                "gen_ai.request.stream": step.streamed,
            }
        case ToolStep():  # A name that the model made up is its text, like any other.
            return f"execute_tool {step.name}" if step.known else "execute_tool", {
                "gen_ai.operation.name": "execute_tool",
                "gen_ai.tool.name": step.name if step.known else None,
                "gen_ai.tool.call.id": step.call.id,
                "gen_ai.tool.type": "function",
                "autograms.resumed": step.resumed,
            }
        case CommitStep():
            return step.name, {"autograms.checkpoint": step.checkpoint}
    return step.name, {}


def _setting(step: ModelStep, name: str) -> float | None:
    """The call's own, or else the model's."""
    values = getattr(step.request, name), getattr(step.model, name, None)
    return next((value for value in values if isinstance(value, int | float)), None)


def _outcome(step: Step) -> _Attributes:
    found: _Attributes = {"autograms.paused": step.paused or None}
    if step.error is not None:
        found["error.type"] = type(step.error).__name__
    if isinstance(step.error, ModelError):
        found["autograms.error.kind"] = step.error.kind
    if isinstance(step, TurnStep):
        found |= {"autograms.message.id": step.message_id, "autograms.replayed": step.replayed}
    if isinstance(step, ModelStep) and step.response:
        found["gen_ai.response.finish_reasons"] = [_finish_reason(step)]
    return found | _tokens(step.usage) if isinstance(step, TurnStep | ModelStep) else found


def _finish_reason(step: ModelStep) -> str:
    assert step.response is not None
    return (
        "length" if step.response.cut_off else "tool_call" if step.response.tool_calls else "stop"
    )


def _tokens(usage: Usage) -> _Attributes:
    return {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens,
    }


def _content(step: Step) -> _Attributes:
    """All that is recorded only with `content`, but for the exception."""
    match step:
        case TurnStep():
            said = [_message("assistant", step.reply, finish_reason="stop")] if step.reply else None
            return {
                "autograms.event.name": step.event,
                "gen_ai.input.messages": _json(
                    [_message("user", step.text)] if step.text else None
                ),
                "gen_ai.output.messages": _json(said),
            }
        case ModelStep():
            sent, got = [_message(m["role"], m["content"]) for m in step.request.messages], None
            if response := step.response:
                reason = _finish_reason(step)
                got = [
                    _message("assistant", response.text, response.tool_calls, finish_reason=reason)
                ]
            return {"gen_ai.input.messages": _json(sent), "gen_ai.output.messages": _json(got)}
        case ToolStep():
            return {
                "gen_ai.tool.name": step.name,
                "gen_ai.tool.call.arguments": _json(step.call.arguments),
                "gen_ai.tool.call.result": step.result.text if step.result else None,
            }
    return {}


def _message(role: str, text: str, calls: Iterable[ToolCall] = (), **more: str) -> dict[str, Any]:
    parts: list[Any] = [{"type": "text", "content": text}] if text else []
    for call in calls:
        named = {"id": call.id, "name": call.name, "arguments": call.arguments}
        parts.append({"type": "tool_call", **named})
    return {"role": role, "parts": parts, **more}


def _json(value: object) -> str | None:
    return None if value is None else json.dumps(value, ensure_ascii=False, default=str)


def _present(attributes: _Attributes) -> _Attributes:
    """An exporter cannot encode a lone surrogate, and would lose the whole batch."""
    return {name: sendable(value) for name, value in attributes.items() if value is not None}
