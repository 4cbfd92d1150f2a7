"""The adapter for Anthropic's messages API."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from typing_extensions import override

from .._arguments import extra
from .._llm import NO_USAGE, ModelRequest, sendable
from ._caching import with_cache_control
from ._claude import Prompt, after_server_tools, read_message, read_message_stream, text_of
from ._dialect import CACHE_MARKS, Options
from ._endings import BROKE_OFF, Answer
from ._failures import NO_KEY_NEEDED
from ._hosted import HostedModel, OnText, check_key
from ._routes import ANTHROPIC
from ._schemas import is_closed, is_recursive

_MOST_PAUSES = 10


class AnthropicModel(HostedModel):
    """A model behind Anthropic's messages API. The arguments are those of `OpenAIModel`.

    That API requires `max_tokens` and has no `temperature`, so a call's `temperature` is ignored.

    Attributes:
        provider (str): What traces call the provider.
    """

    provider = "anthropic"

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
        supports: Iterable[str] | None = None,
        cache: bool = False,
    ) -> None:
        super().__init__(name, None, max_tokens, context_tokens, count_tokens, ANTHROPIC, supports)
        check_key(api_key)
        with extra("anthropic", "AnthropicModel"):
            import anthropic
        self._use(anthropic, "anthropic", extra_body, cache)

        def make() -> Any:
            seconds = anthropic.not_given if timeout is None else timeout
            key = api_key.strip() if api_key else None
            made = anthropic.AsyncAnthropic(base_url=base_url or None, api_key=key, timeout=seconds)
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
    def _wanted(self, request: ModelRequest, streamed: bool) -> Options:
        return frozenset([CACHE_MARKS] if self._sends_cache_controls else [])

    @override
    async def _exchange(
        self,
        client: Any,
        request: ModelRequest,
        constraint: dict[str, Any] | None,
        options: Options,
        on_text: OnText,
    ) -> Answer:
        prompt, limit = Prompt(request, self._extra_body), request.max_tokens or self.max_tokens
        body: dict[str, Any] = {
            "model": self.name,
            "system": prompt.system,
            "messages": prompt.messages,
            "tools": prompt.tools or None,
            "max_tokens": limit,
            "output_config": constraint,
        }
        if CACHE_MARKS in options:
            body = with_cache_control(body, self._extra_body.get("cache_control"))
        # Unless it is given a timeout, the SDK refuses a large max_tokens that is not streamed.
        body = self._with_extra_body(body) | {"timeout": client.timeout}
        text, usage, blocks = "", NO_USAGE, list[Any]()
        for _ in range(1 + _MOST_PAUSES):
            if on_text is None:
                read = read_message(await client.messages.create(**body))
            else:
                stream = await client.messages.create(**body, stream=True)
                if not (streamed := await read_message_stream(stream, on_text)):
                    raise self._error("connection", BROKE_OFF)
                read = streamed
            answer, more = read
            text, usage = text + answer.text, usage + answer.usage
            blocks += [block for block in more if block != {"type": "text", "text": ""}]
            if answer.reason != "pause_turn":  # In a long run of the provider's own tools.
                break
            so_far = {"role": "assistant", "content": sendable(blocks)}
            body["messages"] = [*body["messages"][: len(prompt.messages)], so_far]
        if len(blocks) > len(more):  # Its thinking is bound to blocks that the history will lack.
            answer.opaque.clear()
        answer.text = text_of(after_server_tools(blocks)) if request.output_schema else text
        answer.usage = usage
        if answer.calls and answer.opaque:
            answer.opaque["prefix"] = prompt.prefix()
        answer.limit = self._limit(limit)
        return answer
