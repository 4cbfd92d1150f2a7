"""What the OpenAI and Anthropic adapters share: their SDKs have the same clients and errors.

Compatible servers differ in which optional parts of a request they take. `_ServerOptions` finds
that out from a server's errors.
"""

import inspect
import json
import re
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from datetime import datetime
from typing import Any

from typing_extensions import override

from .._arguments import check_flag
from .._concurrency import PerLoop
from .._errors import ModelError, ModelErrorKind, logger
from .._llm import ModelRequest, ModelResponse, error_mentions, sendable
from ._adapter import Adapter, OnText, RawAnswer, to_response, without_repeats
from ._failures import BROKE_OFF, NoAnswerError, error_for, servers_words, status_in, without_keys
from ._preparing import (
    assistant_items,
    calls_in_words,
    has_calls,
    with_given_names,
    with_own_opaque,
)

Options = frozenset[str]

# The options. Each value is what the log calls that option.
MAX_COMPLETION_TOKENS = "max_completion_tokens"  # Without it, the limit is `max_tokens`.
STREAM_USAGE = "stream_options"
SCHEMA = "a schema"
ENCRYPTED = "encrypted reasoning"  # Older servers give it only if asked, and for some models.
OLD_CALLS = "old calls without tools"  # Without it, they are described in words.
SKIP_SIGNATURE = "a stand-in for thought signatures"  # Gemini wants one on calls not its own.
BLANK_REASONING = "blank reasoning_content"  # DeepSeek wants the field on every answer.
SHORT_IDS = "call ids of nine characters"  # Mistral takes no others.
CACHE_KEY = "prompt_cache_key"
CACHE_MARKS = "cache marks"

# An error that names an option turns it off. If it names one of these while off, it turns it on.
_EITHER_WAY = {MAX_COMPLETION_TOKENS, SKIP_SIGNATURE, BLANK_REASONING, SHORT_IDS}

# The words that name each option. If an error names several, the first of them is changed.
_NAMES = {
    MAX_COMPLETION_TOKENS: r"max_?completion_?tokens",
    STREAM_USAGE: r"stream_?options|include_usage",
    CACHE_KEY: r"prompt_?cache_?key",
    CACHE_MARKS: r"cache_?(control|breakpoint)",
    ENCRYPTED: r"encrypted.content",
    SKIP_SIGNATURE: r"thought.?signature|extra_content",
    BLANK_REASONING: r"reasoning_content",
    SHORT_IDS: r"tool.call.id.*length (of )?9",
    SCHEMA: r"schema|grammar|response.?format|text\.format|output_config|structured.output",
    OLD_CALLS: r"tool_?config|\btools\b|\btool_use\b|\brole\W+tool\b",
}
_REASONING = r"signature|encrypted|thinking|reasoning(?![_.]effort)"
# With these words, a server refuses one schema, and not schemas in general.
_THIS_SCHEMA = re.compile(
    r"invalid (json )?schema|grammar|conversion|recursi|too (many|complex|large|deep)|\$ref", re.I
)


def _is_rejected_for(error: ModelError, pattern: str) -> bool:
    """Return whether the server turned the request down, before any answer, in matching words."""
    is_plain = type(error) is ModelError and error.kind in ("provider", "unsupported")
    return is_plain and not error.raw and error_mentions(error, pattern)


class _ServerOptions:
    """Which options one server takes, as far as that is known.

    A request is sent again only if the error names an option, and then with that option changed.
    Nothing is remembered until a request succeeds, so an error with another cause changes nothing.
    Calls may overlap: each records only what has worked for it.
    """

    def __init__(self, model: str) -> None:
        self._model = model
        self.takes = {SHORT_IDS: False}  # An option that is missing here is sent.
        self._bad_schemas = deque[str](maxlen=256)

    async def send(
        self, wanted: Options, schema: str, attempt: Callable[[Options], Awaitable[RawAnswer]]
    ) -> RawAnswer:
        """Call `attempt` with as many of the `wanted` options as the server takes.

        `schema` is the JSON of the answer's schema. A server may take some schemas and not others.
        """
        wanted -= {SCHEMA} if schema in self._bad_schemas else set()
        usual = frozenset(option for option in wanted if self.takes.get(option, True))
        changed: dict[str, str] = {}  # Each option, with the error that named it.
        while True:
            try:
                result = await attempt(usual.symmetric_difference(changed))
                break
            except ModelError as error:
                left = (usual | (wanted & _EITHER_WAY)).difference(changed)
                named = [
                    one for one in _NAMES if one in left and _is_rejected_for(error, _NAMES[one])
                ]
                if not named:
                    for earlier in changed.values():
                        error.add_note(f"Before that: {earlier}")
                    raise
                changed[named[0]] = str(error)
        for option, why in changed.items():
            logger.info("%s changes its use of %s, after: %s", self._model, option, why)
            if option == SCHEMA and (self.takes.get(SCHEMA) or _THIS_SCHEMA.search(why)):
                self._bad_schemas.append(schema)
            else:
                self.takes[option] = option not in usual
        if SCHEMA in usual and SCHEMA not in changed:
            self.takes[SCHEMA] = True
        return result


class HostedModel(Adapter):
    """Keeps an SDK's client for each event loop, and turns its errors into `ModelError`s."""

    def _set_up(
        self, sdk: Any, api: str, extra_body: Mapping[str, Any] | None, cache: bool
    ) -> None:
        self._api, self._sends_cache_controls = api, check_flag(cache, "cache")
        self._sdk, self._extra_body = sdk, dict(extra_body or {})
        _check_extra_body(self._extra_body, sdk)
        self._server_options = _ServerOptions(repr(self))

    def _connect(self, client: Any, cls: type, make: Callable[[], Any], *settings: object) -> Any:
        """Set up the clients, and return the first: the user's `client`, or else `make()`.

        `cls` is the SDK's class of client. `settings` are the arguments that `client` excludes.
        """
        self._given = client
        if client is None:
            unused = [client := make()]  # Made now, so that a missing key is reported now.
            self._check_client(client)
            self._clients = PerLoop(lambda: unused.pop() if unused else make())
        elif any(setting is not None for setting in settings):
            raise TypeError("With client=, set base_url, api_key and timeout on that client.")
        elif not inspect.iscoroutinefunction(getattr(client, "close", None)):
            raise TypeError(
                f"client must be an async client of the SDK, such as Async{cls.__name__}, "
                f"not {type(client).__name__}."
            )
        return client

    def _check_client(self, client: Any) -> None:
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
        answer = await self._ask_with_reasoning(self._prepare(request, tag), on_text)
        calls = without_repeats(answer.calls) if request.tools else []
        answer.calls = with_given_names(calls, request)
        # Record the ids that `prepare` would otherwise replace in later requests. A model must get
        # its own ids back: Kimi, for one, reads the tool's name from them.
        if odd := [c.id for c in calls if c.id and not self._api_limits.call_id.fullmatch(c.id)]:
            answer.opaque["ids"] = sendable(odd)
        answer.opaque = answer.opaque and tag | answer.opaque
        return to_response(repr(self), answer)

    async def _ask_with_reasoning(self, request: ModelRequest, on_text: OnText) -> RawAnswer:
        """Ask with the model's earlier reasoning, and again without it if the server refuses that.

        Reasoning may be bound to something that is not known here, such as the key's account.
        """
        try:
            return await self._ask(request, on_text)
        except ModelError as error:
            has_reasoning = any(item.opaque for item in assistant_items(request))
            if not (has_reasoning and _is_rejected_for(error, _REASONING)):
                raise
        return await self._ask(with_own_opaque(request, None), on_text)

    async def _ask(self, request: ModelRequest, on_text: OnText) -> RawAnswer:
        """Send a prepared request with the options that the server takes."""
        client, heard = self._given or self._clients.get(), list[str]()
        schema = request.output_schema and self._answer_constraint(request.output_schema)

        def hear(piece: str) -> None:
            heard.append(piece)
            if on_text:
                on_text(piece)

        async def attempt(options: Options) -> RawAnswer:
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
        return await self._server_options.send(wanted, json.dumps(schema), attempt)

    def _answer_constraint(self, schema: dict[str, Any]) -> dict[str, Any] | None:
        """Return the request's field that enforces `schema`, or None if the provider cannot."""
        raise NotImplementedError

    def _wanted(self, request: ModelRequest, streamed: bool) -> Options:
        """Return the options, other than a schema, that this request has a use for."""
        return frozenset()

    async def _exchange(
        self,
        client: Any,
        request: ModelRequest,
        constraint: dict[str, Any] | None,
        options: Options,
        on_text: OnText,
    ) -> RawAnswer:
        """Send one request, and read the whole answer."""
        raise NotImplementedError

    def _with_extra_body(self, body: dict[str, Any]) -> dict[str, Any]:
        """Return the SDK's arguments.

        The SDK's `extra_body` replaces whole fields, so some are merged here.
        """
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
        """Return the lowest limit on the answer that the server is sent."""
        names = ("max_tokens", "max_completion_tokens", "max_output_tokens")
        limits = [asked, *map(self._extra_body.get, names)]
        return min((limit for limit in limits if isinstance(limit, int)), default=None)

    def _error(self, kind: ModelErrorKind, detail: str) -> ModelError:
        return ModelError(f"{self!r}: {detail}", kind)

    def _explain(self, error: Exception, client: Any) -> ModelError | None:
        """Return the `ModelError` for `error`, or None if the exchange did not cause it."""
        if isinstance(error, ModelError):
            return error
        if isinstance(error, (self._sdk.APIError, NoAnswerError)):
            return self._explain_sdk_error(error, client)
        if isinstance(error, AttributeError | LookupError | TypeError | ValueError | OSError):
            detail = f"the exchange with the server went wrong ({type(error).__name__})"
            return self._error("provider", detail)
        if not type(error).__module__.startswith(("httpx", "httpcore")):
            return None
        if "Timeout" in type(error).__name__:
            return self._error("timeout", "timed out")
        return self._error("connection", BROKE_OFF)

    def _explain_sdk_error(self, error: Any, client: Any) -> ModelError:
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
        return error_for(repr(self), status, said)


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


# The marks that `cache=True` sends.
#
# A provider keeps a request up to each mark, and by default marks only its end. But a request ends
# with the instruction, which the history does not keep, so the next turn's request would never
# start that way. The marks therefore go where later requests agree: after the system prompt, and in
# the last two exchanges. The earlier of those finds what the last turn wrote to the cache, however
# much has come since.


def with_cache_marks(
    messages: list[Any], places: set[int], text_type: str, mark: dict[str, Any]
) -> list[Any]:
    """Return a copy of `messages` in which those at `places` end with `mark`."""
    return [
        message | {"content": with_cache_mark(message["content"], text_type, mark)}
        if n in places
        else message
        for n, message in enumerate(messages)
    ]


def with_cache_mark(content: Any, text_type: str, mark: dict[str, Any]) -> list[Any]:
    """Return a message's content as a list of parts, the last of which has `mark`."""
    parts = [{"type": text_type, "text": content}] if isinstance(content, str) else content
    return [*parts[:-1], parts[-1] | mark]
