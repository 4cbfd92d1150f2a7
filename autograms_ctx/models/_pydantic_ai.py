"""The adapter for every provider that Pydantic AI has. That library knows their quirks."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from typing import Any

from typing_extensions import override

from .._arguments import describe, extra
from .._concurrency import current_loop
from .._errors import ModelError
from .._history import Attachment, with_notes
from .._llm import AssistantItem, ModelRequest, ModelResponse, Usage, UserItem, sendable
from ._adapter import Adapter, RawAnswer, received_call, to_response, without_repeats
from ._failures import error_for, servers_words, without_keys
from ._preparing import PDF, TOOLS, ApiLimits, with_given_names
from ._schemas import strict_schema

_IMAGES = ("image/png", "image/jpeg", "image/webp", "image/gif")
_MARKS = ("id", "provider_name", "provider_details")  # What a provider knows a part by.
# Pydantic AI's finish reasons for an answer that can be used, each with its name in `_adapter`.
_USABLE = {"stop": "stop", "tool_call": "stop", "length": "length"}
_NEEDS_REASON = "openai_chat_streaming_requires_finish_reason"
_LIKE_A_KEY = re.compile(r"(?<![\w-])(?=[\w-]*\d)[\w-]*[^\W_]{20}[\w-]*")


class PydanticAIModel(Adapter):
    """A model of Pydantic AI's, asked through its `direct` API.

    Args:
        model: A `pydantic_ai.models.Model`, or a name such as "google:gemini-3-flash-preview".
        settings: Pydantic AI's `ModelSettings`, such as `max_tokens`, `timeout` or `thinking`.
            They are added to the model's own.
        context_tokens: The size of the context. Old turns are left out until a request fits.
        count_tokens: Measures a text. Without it, sizes are estimated.
        supports: What it takes beyond text. The default is the tools, images and PDFs that the
            model's profile allows.

    Attributes:
        provider (str): What traces call the provider.
    """

    def __init__(
        self,
        model: Any,
        *,
        settings: Mapping[str, Any] | None = None,
        context_tokens: int | None = None,
        count_tokens: Callable[[str], int] | None = None,
        supports: Iterable[str] | None = None,
    ) -> None:
        with extra("pydantic-ai", "PydanticAIModel"):
            import pydantic_ai.direct
            import pydantic_ai.models.fallback
        self._ai: Any = pydantic_ai
        if not isinstance(model, str | pydantic_ai.models.Model):
            raise TypeError(f"model must be a model of Pydantic AI's, not {describe(model)}.")
        if isinstance(model, pydantic_ai.models.fallback.FallbackModel):
            raise TypeError(
                "Give each of these models a PydanticAIModel, and pass those to FallbackModel from "
                "autograms_ctx.models."
            )
        self._model: Any = pydantic_ai.models.infer_model(model)
        classes, profile = _classes_of(self._model), self._model.profile
        # We override two of Pydantic AI's defaults: it lets OpenAI store each response, and it
        # takes a stream that stops with no finish reason for a whole answer.
        private = {"openai_store": False} if "OpenAIResponsesModel" in classes else {}
        self._needs_reason = "OpenAIChatModel" in classes and profile.get(_NEEDS_REASON, True)
        self._settings = {**private, **(self._model.settings or {}), **(settings or {})}
        self._open, self._loop = AsyncExitStack(), None
        self.provider: str = self._model.system
        temperature, max_tokens = map(self._settings.get, ("temperature", "max_tokens"))
        name, limits = self._model.model_name, ApiLimits(supports=_supports(profile))
        super().__init__(
            name, temperature, max_tokens, context_tokens, count_tokens, limits, supports
        )

    @override
    async def aclose(self) -> None:
        """Close the connections, unless their client was passed in. The next call opens more."""
        self._loop = None
        await self._open.aclose()

    async def _keep_open(self) -> None:
        """Enter the model for this event loop. Pydantic AI then keeps its connections."""
        if self._loop is not (loop := current_loop()):
            self._loop = loop
            with suppress(RuntimeError):  # Their loop has ended.
                await self._open.aclose()
            await self._open.enter_async_context(self._model)

    async def generate(
        self, request: ModelRequest, on_text: Callable[[str], None] | None = None
    ) -> ModelResponse:
        """Answer `request`, as the `Model` protocol says."""
        tag = {"provider": f"pydantic-ai:{self.provider}", "model": self.name}
        await self._keep_open()
        try:
            async with self._model:
                answer = await self._ask(self._prepare(request, tag), on_text)
        except (self._ai.AgentRunError, self._ai.UserError) as error:
            failed = self._explain(error)
        else:
            return self._read(answer, request, tag, is_streamed=bool(on_text))
        raise failed  # Out here it has no chain. The SDK's error holds the request, and so the key.

    async def _ask(self, request: ModelRequest, on_text: Callable[[str], None] | None) -> Any:
        ai, history = self._ai, self._history(request)
        own = {"temperature": request.temperature, "max_tokens": request.max_tokens}
        options = {
            "model_settings": self._settings | {k: v for k, v in own.items() if v is not None},
            "model_request_parameters": self._parameters(request),
        }
        if on_text is None:
            return await ai.direct.model_request(self._model, history, **options)
        async with ai.direct.model_request_stream(self._model, history, **options) as stream:
            async for event in stream:
                match event:
                    case (
                        ai.PartStartEvent(part=ai.TextPart(content=piece))
                        | ai.PartDeltaEvent(delta=ai.TextPartDelta(content_delta=piece))
                    ) if piece:
                        on_text(piece)
            return stream.get()

    def _parameters(self, request: ModelRequest) -> Any:
        ai = self._ai
        parameters = ai.models.ModelRequestParameters(
            function_tools=[
                ai.ToolDefinition(
                    name=tool.name,
                    description=tool.description,
                    parameters_json_schema=tool.parameters,
                    strict=False,
                )
                for tool in request.tools
            ]
        )
        schema = request.output_schema and strict_schema(request.output_schema)
        if schema and self._model.profile.get("supports_json_schema_output"):
            wanted = ai.output.OutputObjectDefinition(schema, name="answer")
            return replace(parameters, output_mode="native", output_object=wanted)
        return parameters

    def _history(self, request: ModelRequest) -> list[Any]:
        ai, prompt = self._ai, request.system_prompt
        history = [ai.ModelRequest([ai.SystemPromptPart(prompt)] if prompt else [])]
        for item in request.items:
            if isinstance(item, UserItem):
                content = self._content(item.text, item.attachments)
                history[-1].parts.append(ai.UserPromptPart(content))
                continue
            results = [
                ai.ToolReturnPart(
                    result.name,
                    self._content(result.text, result.attachments),
                    result.id,
                    outcome="failed" if result.is_error else "success",
                )
                for result in item.results
            ]
            history += [self._earlier_answer(item), ai.ModelRequest(results)]
        return history

    def _content(self, text: str, files: Sequence[Attachment]) -> Any:
        """Return the content of a message or a result.

        A URL becomes a note: for some providers, Pydantic AI would fetch it from this process.
        """
        text = with_notes(text, [file for file in files if file.url])
        sent = [self._ai.BinaryContent(x.data, media_type=x.media_type) for x in files if x.data]
        return [*filter(None, [text]), *sent] if sent else text

    def _earlier_answer(self, item: AssistantItem) -> Any:
        """Return the item's text and calls, with the reasoning and marks that they came with."""
        ai, opaque = self._ai, item.opaque or {}
        text = [ai.TextPart(item.text)] if item.text else []
        calls = [ai.ToolCallPart(call.name, call.arguments, call.id) for call in item.calls]
        parts: list[Any] = []
        for kept in sendable(opaque.get("parts", [])):
            marks = {name: kept.get(name) for name in _MARKS}
            if kept["kind"] == "thinking":
                parts.append(ai.ThinkingPart(kept["text"], signature=kept["signature"], **marks))
            elif kept["kind"] == "text":
                parts += [replace(text.pop(), **marks)] if text else []
            elif calls and calls[0].tool_name == kept["name"]:
                parts, text = [*parts, *text, replace(calls.pop(0), **marks)], []
            else:
                break
        while parts and isinstance(parts[-1], ai.ThinkingPart):  # What it led to is gone.
            parts.pop()
        source = {"provider_name": opaque["by"], "model_name": self.name} if opaque else {}
        return ai.ModelResponse([*parts, *text, *calls], **source)

    def _read(
        self, answer: Any, request: ModelRequest, tag: dict[str, str], *, is_streamed: bool
    ) -> ModelResponse:
        text = "".join(part.content for part in answer.parts if part.part_kind == "text")
        used, details = answer.usage, answer.provider_details or {}
        usage = Usage(used.input_tokens, used.output_tokens, cached_tokens=used.cache_read_tokens)
        given = details.get("finish_reason") or details.get("block_reason")  # The provider's word.
        if answer.finish_reason == "content_filter":
            why = details.get("refusal") or given
            error = ModelError(f"{self!r}: the model refused: {why}", "refusal", text)
        elif not given and (answer.state == "incomplete" or (is_streamed and self._needs_reason)):
            error = ModelError(f"{self!r}: the answer broke off.", "connection", text)
        else:
            calls = [received_call(x.tool_name, x.args, x.tool_call_id) for x in answer.tool_calls]
            reason = _USABLE.get(answer.finish_reason, given or answer.finish_reason)
            read = RawAnswer(text=text, usage=usage, reason=reason)
            if calls and request.tools:
                read.calls = with_given_names(without_repeats(calls), request)
                read.opaque = tag | {"by": answer.provider_name, "parts": _kept(answer.parts)}
            return to_response(repr(self), read)
        error.usage = usage
        raise error

    def _explain(self, error: Any) -> ModelError:
        """Return the `ModelError` for `error`, by its class or else by the server's words."""
        errors = self._ai.exceptions
        is_unreadable = isinstance(error, errors.UnexpectedModelBehavior)  # Its body is an answer.
        body = None if is_unreadable else getattr(error, "body", None)
        said = self._without_keys(servers_words(body) or error.message)
        message = f"{self!r}: {said[:1000]}"
        match error:
            case errors.ModelTimeoutError() | errors.ModelRequestTimeout():
                return ModelError(message, "timeout")
            case errors.ModelConnectionError():
                return ModelError(message, "connection")
            case errors.ModelContextWindowExceededError():
                return ModelError(message, "context_length")
            case errors.ContentFilterError():
                return ModelError(message, "refusal")
            case errors.UserError():
                return ModelError(message, "unsupported")
            case (
                errors.ModelRateLimitError()
                | errors.ModelQuotaExceededError()
                | errors.ModelUnavailableError()
                | errors.ModelEmptyResponseError()
            ):
                return ModelError(message, transient=True)
        if is_unreadable:
            return ModelError(message)
        known = {errors.ModelAuthenticationError: 401, errors.ModelServerError: 500}
        status = next((code for cls, code in known.items() if isinstance(error, cls)), None)
        return error_for(repr(self), getattr(error, "status_code", status), said)

    def _without_keys(self, text: str) -> str:
        """Mask the key, and whatever looks like one: not every provider's client shows its key."""
        provider = self._model.provider
        text = without_keys(text, provider, getattr(provider, "client", None))
        return _LIKE_A_KEY.sub("[key]", text[:10_000])


def _classes_of(model: Any) -> set[str]:
    """Return the names of the classes of `model`, and of any model that it wraps.

    Names are used because importing such a class needs its provider's SDK.
    """
    inner = _classes_of(model.wrapped) if hasattr(model, "wrapped") else set()
    return inner | {cls.__name__ for cls in type(model).__mro__}


def _supports(profile: Mapping[str, Any]) -> frozenset[str]:
    found = {TOOLS} if profile.get("supports_tools", True) else set()
    if profile.get("supports_image_input", True):
        found.update(profile.get("supported_image_media_types", _IMAGES))
    if profile.get("supports_document_input", True):
        found.update({PDF}.intersection(profile.get("supported_document_media_types", [PDF])))
    return frozenset(found)


def _kept(parts: Iterable[Any]) -> list[dict[str, Any]]:
    """Return an answer's reasoning, and the provider's marks on its parts, as opaque data.

    This is stored with the conversation, so its form is ours and not Pydantic AI's.
    """
    from pydantic_core import to_jsonable_python

    kept = []
    for part in parts:
        match part.part_kind:
            case "thinking":
                own = {"kind": "thinking", "text": part.content, "signature": part.signature}
            case "text":
                own = {"kind": "text"}
            case "tool-call":
                own = {"kind": "call", "name": part.tool_name}
            case _:
                continue
        marks = {name: value for name in _MARKS if (value := getattr(part, name))}
        kept.append(own | to_jsonable_python(marks, bytes_mode="base64"))
    return kept
