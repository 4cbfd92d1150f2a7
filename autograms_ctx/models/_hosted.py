"""What the OpenAI and Anthropic adapters share: their SDKs have the same clients and errors."""

import inspect
import json
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any

from typing_extensions import override

from .._arguments import check_flag
from .._concurrency import PerLoop
from .._errors import ModelError, ModelErrorKind
from .._llm import ModelRequest, ModelResponse, sendable
from ._dialect import OLD_CALLS, SCHEMA, Dialect, Options, names
from ._endings import BROKE_OFF, Answer, judge
from ._failures import NoAnswerError, failure, servers_words, status_in, without_keys
from ._history import (
    assistant_items,
    calls_in_words,
    has_calls,
    keep_opaque,
    with_given_names,
    without_repeats,
)
from ._schemas import portable
from ._settings import BaseModel

_REASONING = r"signature|encrypted|thinking|reasoning(?![_.]effort)"

OnText = Callable[[str], None] | None


class HostedModel(BaseModel):
    """Keeps an SDK's client for each event loop, and turns its errors into `ModelError`s."""

    def _use(self, sdk: Any, api: str, extra_body: Mapping[str, Any] | None, cache: bool) -> None:
        self._api, self._sends_cache_controls = api, check_flag(cache, "cache")
        self._sdk, self._extra_body = sdk, dict(extra_body or {})
        _check_extra_body(self._extra_body, sdk)
        self._dialect = Dialect(repr(self))

    def _connect(self, client: Any, cls: type, make: Callable[[], Any], *settings: object) -> Any:
        """Returns the first client."""
        self._given = client
        if client is None:
            unused = [client := make()]  # Made now, so that a missing key is reported now.
            self._check(client)
            self._clients = PerLoop(lambda: unused.pop() if unused else make())
        elif any(setting is not None for setting in settings):
            raise TypeError("With client=, set base_url, api_key and timeout on that client.")
        elif not inspect.iscoroutinefunction(getattr(client, "close", None)):
            raise TypeError(
                f"client must be an async client of the SDK, such as Async{cls.__name__}, "
                f"not {type(client).__name__}."
            )
        return client

    def _check(self, client: Any) -> None:
        key = client.api_key or ""
        if not (key.isascii() and key.isprintable()):
            raise self._error("auth", "the API key has an invisible or foreign character in it.")
        if client.base_url.scheme not in ("http", "https"):
            raise ValueError("base_url must start with http:// or https://.")

    @override
    async def aclose(self) -> None:
        """Close the connections, unless the client was passed in. The next call opens new ones."""
        if self._given is None and (client := self._clients.pop()):
            await client.close()

    async def generate(
        self, request: ModelRequest, on_text: Callable[[str], None] | None = None
    ) -> ModelResponse:
        """Answer `request`, as the `Model` protocol says."""
        tag = {"provider": self._api, "model": self.name}
        own = keep_opaque(request, tag)
        own_ids = {id for item in assistant_items(own) for id in (item.opaque or {}).get("ids", ())}
        answer = await self._ask_with_reasoning(self._prepare(own, own_ids), on_text)
        calls = without_repeats(answer.calls) if request.tools else []
        answer.calls = with_given_names(calls, request)
        if odd := [c.id for c in calls if c.id and not self._route.call_id.fullmatch(c.id)]:
            answer.opaque["ids"] = sendable(odd)  # Kimi reads the tool's name in its long ids.
        answer.opaque = answer.opaque and tag | answer.opaque
        return judge(repr(self), answer)

    async def _ask_with_reasoning(self, request: ModelRequest, on_text: OnText) -> Answer:
        """Reasoning is also bound to what cannot be seen from here, such as the key's account."""
        try:
            return await self._ask(request, on_text)
        except ModelError as error:
            has_reasoning = any(item.opaque for item in assistant_items(request))
            if not (has_reasoning and names(error, _REASONING)):
                raise
        return await self._ask(keep_opaque(request, None), on_text)

    async def _ask(self, request: ModelRequest, on_text: OnText) -> Answer:
        client, heard = self._given or self._clients.get(), list[str]()
        schema = self._constraint(portable(sendable(s))) if (s := request.output_schema) else None

        def hear(piece: str) -> None:
            heard.append(piece)
            if on_text:
                on_text(piece)

        async def attempt(options: Options) -> Answer:
            constraint = schema if SCHEMA in options else None
            sent = calls_in_words(request) if OLD_CALLS in wanted - options else request
            try:
                return await self._exchange(client, sent, constraint, options, on_text and hear)
            except Exception as error:
                if (failed := self._explain(error, client)) is None:
                    raise
            # Raised out here, with no chain: the SDK's error holds the request, and so the key.
            failed.raw = "".join(heard)  # Once text has been passed on, nobody asks again.
            raise failed

        wanted = self._wanted(request, bool(on_text)) | ({SCHEMA} if schema else set())
        if not request.tools and has_calls(request):
            wanted |= {OLD_CALLS}
        return await self._dialect.send(wanted, json.dumps(schema), attempt)

    def _constraint(self, schema: dict[str, Any]) -> dict[str, Any] | None:
        """The provider's form of `schema`, or None if it cannot enforce it."""
        raise NotImplementedError

    def _wanted(self, request: ModelRequest, streamed: bool) -> Options:
        """The options, other than a schema, that this request has a use for."""
        return frozenset()

    async def _exchange(
        self,
        client: Any,
        request: ModelRequest,
        constraint: dict[str, Any] | None,
        options: Options,
        on_text: OnText,
    ) -> Answer:
        """Send one request, and read the whole answer."""
        raise NotImplementedError

    def _with_extra_body(self, body: dict[str, Any]) -> dict[str, Any]:
        """The SDK's arguments. It replaces whole fields, so groups of settings are merged here."""
        body = {name: value for name, value in body.items() if value is not None}
        extra = dict(self._extra_body)
        for group in ("output_config", "stream_options", "text"):
            if group in body and isinstance(extra.get(group), dict):
                extra[group] = body[group] | extra[group]
        for group in ("tools", "include"):
            if group in body and isinstance(extra.get(group), list):
                extra[group] = body[group] + [one for one in extra[group] if one not in body[group]]
        return {**body, "extra_body": extra} if extra else body

    def _limit(self, asked: int | None) -> int | None:
        """The lowest limit on the answer that the server is sent."""
        names = ("max_tokens", "max_completion_tokens", "max_output_tokens")
        limits = [asked, *map(self._extra_body.get, names)]
        return min((limit for limit in limits if isinstance(limit, int)), default=None)

    def _error(self, kind: ModelErrorKind, detail: str) -> ModelError:
        return ModelError(f"{self!r}: {detail}", kind)

    def _explain(self, error: Exception, client: Any) -> ModelError | None:
        """None for an error that the exchange did not cause."""
        if isinstance(error, ModelError):
            return error
        if isinstance(error, (self._sdk.APIError, NoAnswerError)):
            return self._explain_sdks(error, client)
        if isinstance(error, AttributeError | LookupError | TypeError | ValueError | OSError):
            detail = f"the exchange with the server went wrong ({type(error).__name__})"
            return self._error("provider", detail)
        if not type(error).__module__.startswith(("httpx", "httpcore")):
            return None
        if "Timeout" in type(error).__name__:
            return self._error("timeout", "timed out")
        return self._error("connection", BROKE_OFF)

    def _explain_sdks(self, error: Any, client: Any) -> ModelError:
        server = f"{client.base_url.scheme}://{client.base_url.netloc.decode()}"
        if isinstance(error, self._sdk.APITimeoutError):
            advice = "Try again, or raise timeout."
            return self._error("timeout", f"the request to {server} timed out. {advice}")
        if isinstance(error, self._sdk.APIConnectionError):
            advice = "Is the server running?"
            return self._error("connection", f"the connection to {server} failed. {advice}")
        status = getattr(error, "status_code", 200)
        status = status_in(error.body) if status == 200 else status
        said = without_keys(servers_words(error.body) or error.message, client)
        return failure(repr(self), status, said)


def _check_extra_body(extra_body: dict[str, Any], sdk: Any) -> None:
    def left_to_the_sdk(value: object) -> None:
        known = isinstance(value, (datetime, sdk.Omit, sdk.NotGiven))
        if not (known or hasattr(value, "model_dump")):
            raise TypeError(f"it holds a value of type {type(value).__name__}")

    encoder = json.JSONEncoder(allow_nan=False, ensure_ascii=False, default=left_to_the_sdk)
    for name, value in extra_body.items():
        try:
            encoder.encode({name: value}).encode()
        except (TypeError, ValueError) as error:
            raise TypeError(
                f"extra_body[{name!r}] cannot be sent as JSON: {error}. "
                "Use dicts, lists, strings, finite numbers, booleans and None."
            ) from None


def check_key(api_key: object) -> None:
    if api_key is not None and not isinstance(api_key, str):
        raise TypeError(f"api_key must be a str, not {type(api_key).__name__}.")
