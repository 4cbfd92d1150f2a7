"""What the OpenAI and Anthropic adapters share: their SDKs have the same clients and errors."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from typing_extensions import override

from .._concurrency import PerLoop
from .._errors import ModelError, ModelErrorKind
from .._prompting import ModelRequest, ModelResponse
from ._settings import BaseModel

NO_KEY_NEEDED = "unused"  # The SDKs want a key even for a server that does not.
_TOO_LONG = re.compile(
    r"context[ _](length|size|window|limit)|prompt is too long|maximum (model )?length"
    r"|too many (input )?tokens|input (is )?too long|request_too_large|string_above_max_length",
    re.IGNORECASE,
)


class HostedModel(BaseModel):
    """Keeps an SDK's client for each event loop, and turns its errors into `ModelError`s."""

    _sdk: Any

    def _connect(self, client: Any, cls: type, make: Callable[[], Any], *settings: object) -> None:
        self._given = client
        if client is None:
            unused = [make()]  # Made now, so that a missing key is reported now.
            self._check(unused[0])
            self._clients = PerLoop(lambda: unused.pop() if unused else make())
        elif any(setting is not None for setting in settings):
            raise TypeError("With client=, set base_url, api_key and timeout on that client.")
        elif isinstance(client, cls) or not hasattr(client, "base_url"):
            raise TypeError(f"client must be an Async{cls.__name__}, not {type(client).__name__}.")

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
        client = self._given or self._clients.get()
        try:
            return await self._generate(client, request, on_text)
        except self._sdk.APIError as error:
            kind, detail = self._explain(error, client)
        except ModelError:
            raise
        except (AttributeError, LookupError, TypeError, ValueError, OSError) as error:
            kind, detail = (
                "provider",
                f"the exchange with the server went wrong ({type(error).__name__})",
            )
        except Exception as error:
            if not type(error).__module__.startswith(("httpx", "httpcore")):
                raise
            timed_out = "Timeout" in type(error).__name__
            kind, detail = ("timeout", "timed out") if timed_out else ("connection", BROKE_OFF)
        # Raised out here, with no chain: the SDK's error holds the request, and so the key.
        raise self._error(kind, _redact(detail, client))

    async def _generate(
        self, client: Any, request: ModelRequest, on_text: Callable[[str], None] | None
    ) -> ModelResponse:
        raise NotImplementedError

    def _error(self, kind: ModelErrorKind, detail: str, raw: str = "") -> ModelError:
        return ModelError(f"{self!r}: {detail}", kind, raw)

    def _explain(self, error: Any, client: Any) -> tuple[ModelErrorKind, str]:
        url = client.base_url
        server = f"{url.scheme}://{url.netloc.decode()}"
        if isinstance(error, self._sdk.APITimeoutError):
            return "timeout", f"the request to {server} timed out. Try again, or raise timeout."
        if isinstance(error, self._sdk.APIConnectionError):
            return "connection", f"the connection to {server} failed. Is the server running?"
        said = f"{error.message} {getattr(error, 'code', None) or ''}".strip()
        status = getattr(error, "status_code", None)
        if status in (401, 403):
            return "auth", f"the server did not accept the API key ({status}): {said}"
        if status == 413 or (status != 429 and _TOO_LONG.search(said)):
            return "context_length", said
        return "provider", f"the server answered with an error: {said}"


BROKE_OFF = "the connection broke off before the answer was complete."


def _redact(text: str, client: Any) -> str:
    keys = [getattr(client, name, None) for name in ("api_key", "auth_token")]
    for key in (*keys, client.base_url.password):
        if isinstance(key, str) and len(key := key.strip()) > 3 and key != NO_KEY_NEEDED:
            text = text.replace(key, "[key]")
    return re.sub(r"\bsk-[\w*-]{6,}", "[key]", text)[:1000]


def subschemas(schema: Any) -> Iterator[dict[str, Any]]:
    if isinstance(schema, dict):
        yield schema
        for key in ("properties", "$defs"):
            for part in schema.get(key, {}).values():
                yield from subschemas(part)
        for key in ("anyOf", "oneOf", "allOf", "prefixItems"):
            for part in schema.get(key, ()):
                yield from subschemas(part)
        yield from subschemas(schema.get("items"))


def can_be_enforced(schema: dict[str, Any]) -> bool:
    """Providers constrain only closed, typed objects. Other answers are checked afterwards."""
    for part in subschemas(schema):
        open_ended = part.get("type") == "object" and "properties" not in part
        untyped = not part.keys() & {"type", "$ref", "anyOf"}
        if open_ended or untyped or part.keys() & {"prefixItems", "uniqueItems"}:
            return False
    return schema.get("type") == "object"


def check_key(api_key: object) -> None:
    if api_key is not None and not isinstance(api_key, str):
        raise TypeError(f"api_key must be a str, not {type(api_key).__name__}.")
