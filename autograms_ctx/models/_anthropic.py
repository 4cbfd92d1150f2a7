"""The adapter for Anthropic's messages API."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from typing_extensions import override

from .._arguments import extra
from .._conversation import Usage
from .._prompting import ModelRequest, sendable
from ._dialect import Options
from ._endings import BROKE_OFF, Answer
from ._failures import NoAnswerError
from ._hosted import NO_KEY_NEEDED, HostedModel, OnText, check_key
from ._schemas import is_closed, is_recursive

_INPUT = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")


class AnthropicModel(HostedModel):
    """A model behind Anthropic's messages API. The arguments are those of `OpenAIModel`.

    That API requires `max_tokens` and has no `temperature`, so a call's `temperature` is ignored.
    """

    def __init__(
        self,
        name: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        client: Any = None,
        timeout: float | None = None,
        max_tokens: int = 4096,
        context_tokens: int | None = None,
        count_tokens: Callable[[str], int] | None = None,
        extra_body: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(name, None, max_tokens, context_tokens, count_tokens)
        check_key(api_key)
        with extra("anthropic", "AnthropicModel"):
            import anthropic
        self._use(anthropic, extra_body)

        def make() -> Any:
            # With the SDK's default timeout, it refuses a large max_tokens unless it is streamed.
            seconds = 600 if timeout is None else timeout
            key = api_key.strip() if api_key else None
            made = anthropic.AsyncAnthropic(base_url=base_url, api_key=key, timeout=seconds)
            if not (made.api_key or made.auth_token or made.credentials):
                if not (base_url or os.environ.get("ANTHROPIC_BASE_URL")):
                    advice = "Set ANTHROPIC_API_KEY, or pass api_key=."
                    raise self._error("auth", f"there is no API key. {advice}")
                made.api_key = NO_KEY_NEEDED
            return made

        self._connect(client, anthropic.Anthropic, make, base_url, api_key, timeout)

    @override
    def _constraint(self, schema: dict[str, Any]) -> dict[str, Any] | None:
        if not is_closed(schema) or is_recursive(schema):
            return None
        return {"format": {"type": "json_schema", "schema": self._sdk.transform_schema(schema)}}

    @override
    async def _exchange(
        self,
        client: Any,
        request: ModelRequest,
        constraint: dict[str, Any] | None,
        options: Options,
        on_text: OnText,
    ) -> Answer:
        messages, limit = sendable(request.messages), request.max_tokens or self.max_tokens
        system = messages.pop(0)["content"] if messages[0]["role"] == "system" else None
        body = self._with_extra_body(
            {
                "model": self.name,
                "system": system,
                "messages": messages,
                "max_tokens": limit,
                "output_config": constraint,
            }
        )
        if on_text is None:
            message = await client.messages.create(**body)
            if said := getattr(message, "error", None):
                raise NoAnswerError(said)
            text = "".join(block.text for block in message.content if block.type == "text")
            reason, usages = message.stop_reason, [message.usage]
        else:
            text, reason, usages, stopped = "", None, [], False
            async with await client.messages.create(**body, stream=True) as stream:
                async for event in stream:
                    if event.type == "message_start":
                        usages.append(event.message.usage)
                    elif event.type == "message_delta":
                        reason = event.delta.stop_reason or reason
                        usages.append(event.usage)
                    elif event.type == "message_stop":
                        stopped = True
                    elif event.type == "content_block_delta" and event.delta.type == "text_delta":
                        text += event.delta.text
                        on_text(event.delta.text)
            if not (reason or stopped):
                raise self._error("connection", BROKE_OFF, text)

        def total(name: str) -> int:  # A stream's counts are running totals.
            return max((getattr(usage, name, None) or 0 for usage in usages), default=0)

        used = Usage(sum(map(total, _INPUT)), total("output_tokens"))
        return Answer(text=text, usage=used, reason=reason, limit=self._limit(limit))
