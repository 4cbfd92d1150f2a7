"""The adapter for OpenAI's chat completions API."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from typing_extensions import override

from .._arguments import extra
from .._conversation import Usage
from .._prompting import ModelRequest, ModelResponse, sendable
from ._hosted import BROKE_OFF, NO_KEY_NEEDED, HostedModel, can_be_enforced, check_key, subschemas


class OpenAIModel(HostedModel):
    """A model behind OpenAI's chat completions API, or any server that is compatible with it.

    `base_url` and `api_key` default to the SDK's environment variables; a server of your own needs
    no key. Or pass an `AsyncOpenAI` as `client`. `timeout` is in seconds, for each of the SDK's
    attempts. `extra_body` is added to every request. See `Model` for `context_tokens`.
    """

    def __init__(
        self,
        name: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        client: Any = None,
        timeout: float | None = None,
        temperature: float | None = None,
        max_tokens: int | None = None,
        context_tokens: int | None = None,
        count_tokens: Callable[[str], int] | None = None,
        extra_body: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(name, temperature, max_tokens, context_tokens, count_tokens)
        check_key(api_key)
        with extra("openai", "OpenAIModel"):
            import openai
        self._sdk, self._extra_body = openai, dict(extra_body or {})

        def make() -> Any:
            url = base_url or os.environ.get("OPENAI_BASE_URL") or None
            key = api_key or os.environ.get("OPENAI_API_KEY") or (url and NO_KEY_NEEDED)
            if not key:
                raise self._error(
                    "auth", "there is no API key. Set OPENAI_API_KEY, or pass api_key=."
                )
            seconds = openai.not_given if timeout is None else timeout
            return openai.AsyncOpenAI(base_url=url, api_key=key.strip(), timeout=seconds)

        self._connect(client, openai.OpenAI, make, base_url, api_key, timeout)

    @override
    async def _generate(
        self, client: Any, request: ModelRequest, on_text: Callable[[str], None] | None
    ) -> ModelResponse:
        temperature = self.temperature if request.temperature is None else request.temperature
        options = {
            "model": self.name,
            "messages": sendable(request.messages),
            "temperature": temperature,
            "max_completion_tokens": request.max_tokens or self.max_tokens,
            "response_format": _response_format(sendable(request.output_schema)),
            "extra_body": self._extra_body or None,
        }
        options = {name: value for name, value in options.items() if value is not None}
        create = client.chat.completions.create
        if on_text is None:
            completion = await create(**options)
            if said := getattr(completion, "error", None):  # Some gateways send it with status 200.
                raise self._sdk.APIError(str(said), None, body=None)
            choice, usage = completion.choices[0], completion.usage
            text, refusal = choice.message.content or "", choice.message.refusal
            if isinstance(text, list):
                text = "".join(part["text"] for part in text if part["type"] == "text")
            reason = choice.finish_reason
        else:
            text, refusal, reason, usage = "", "", None, None
            stream = await create(**options, stream=True, stream_options={"include_usage": True})
            async with stream:
                async for chunk in stream:
                    usage = chunk.usage or usage
                    for choice in chunk.choices or ():
                        reason = choice.finish_reason or reason
                        refusal += getattr(choice.delta, "refusal", None) or ""
                        if piece := getattr(choice.delta, "content", None):
                            text += piece
                            on_text(piece)
            if reason is None:
                raise self._error("connection", BROKE_OFF, text)
        if refusal or reason == "content_filter":
            why = refusal or "the content filter stopped the answer"
            raise self._error("refusal", f"the model refused: {why}", refusal or text)
        used = Usage(usage.prompt_tokens or 0, usage.completion_tokens or 0) if usage else Usage()
        return ModelResponse(text, used, reason == "length")


def _response_format(schema: dict[str, Any] | None) -> dict[str, Any] | None:
    if schema is None:
        return None
    if strict := can_be_enforced(schema):
        for part in subschemas(schema):
            part.pop("default", None)
            if "$ref" in part:  # Strict mode allows nothing beside it.
                for key in part.keys() - {"$ref"}:
                    del part[key]
            elif part.get("type") == "object":
                part.update(required=list(part["properties"]), additionalProperties=False)
    return {
        "type": "json_schema",
        "json_schema": {"name": "answer", "schema": schema, "strict": strict},
    }
