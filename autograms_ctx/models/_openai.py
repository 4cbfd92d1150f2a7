"""The adapter for OpenAI's chat completions API."""

import os
import re
from collections.abc import Callable, Mapping
from typing import Any

from typing_extensions import override

from .._arguments import extra
from .._prompting import ModelRequest, sendable
from ._completions import read_completion, read_stream
from ._dialect import NEW_LIMIT, STREAM_USAGE, Options
from ._endings import BROKE_OFF, Answer
from ._hosted import NO_KEY_NEEDED, HostedModel, OnText, check_key
from ._schemas import is_closed, literals, subschemas

_NEEDS_ESCAPE = re.compile(r'["\\\x00-\x1f]')  # Strict mode takes no key or choice with one.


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
        self._use(openai, extra_body)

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
    def _constraint(self, schema: dict[str, Any]) -> dict[str, Any]:
        """What OpenAI cannot enforce is sent as not strict. Local servers enforce it even so."""
        if strict := is_closed(schema) and not any(map(_NEEDS_ESCAPE.search, literals(schema))):
            for part in subschemas(schema):
                if "$ref" in part:  # Strict mode allows nothing beside it.
                    for key in part.keys() - {"$ref"}:
                        del part[key]
                elif part.get("type") == "object":
                    part.update(required=list(part["properties"]), additionalProperties=False)
        return {
            "type": "json_schema",
            "json_schema": {"name": "answer", "schema": schema, "strict": strict},
        }

    @override
    def _wanted(self, request: ModelRequest, streamed: bool) -> Options:
        uses = {NEW_LIMIT: request.max_tokens or self.max_tokens, STREAM_USAGE: streamed}
        return frozenset(option for option, used in uses.items() if used)

    @override
    async def _exchange(
        self,
        client: Any,
        request: ModelRequest,
        constraint: dict[str, Any] | None,
        options: Options,
        on_text: OnText,
    ) -> Answer:
        temperature = self.temperature if request.temperature is None else request.temperature
        limit = request.max_tokens or self.max_tokens
        body = self._with_extra_body(
            {
                "model": self.name,
                "messages": sendable(request.messages),
                "temperature": temperature,
                NEW_LIMIT if NEW_LIMIT in options else "max_tokens": limit,
                "response_format": constraint,
                "stream_options": {"include_usage": True} if STREAM_USAGE in options else None,
            }
        )
        # A server may take the limit's new name and ignore it, which shows only in the answer.
        in_doubt = NEW_LIMIT in options and not self._dialect.ignores_new_limit
        watched = limit if in_doubt and NEW_LIMIT not in self._extra_body else None
        if on_text is None:
            answer = read_completion(await client.chat.completions.create(**body), watched)
        else:
            stream = await client.chat.completions.create(**body, stream=True)
            answer, whole = await read_stream(stream, watched, on_text)
            if not whole:
                raise self._error("connection", BROKE_OFF, answer.text)
        answer.limit = self._limit(limit)
        return answer
