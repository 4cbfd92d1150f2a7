"""Makes the SDK's client from whatever the user gave `MCPToolset` as `server`."""

import dataclasses
import re
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Any, Self

import anyio

from .._arguments import extra

_MAX_EVENT_BYTES = 64 * 2**20  # The SDK's own limit of 1 MiB is less than one photo.
_HEADER_NAME, _HEADER_VALUE = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.A), re.compile("[ -~]*")


class ClientFactory:
    """Checks the arguments that describe a server, and makes a client for each connection to it.

    `is_single_use` is true if the server was given as a transport, which can be opened only once.
    """

    def __init__(self, server: Any, headers: Any, auth: Any, timeout: float) -> None:
        with extra("mcp", "MCPToolset"):
            import httpx2
            from mcp import Client, StdioServerParameters
            from mcp.server import Server
            from mcp.server.mcpserver import MCPServer

        # No error quotes the server, the headers or the auth, as each may hold a secret.
        if isinstance(server, str) and not server.lower().startswith(("http://", "https://")):
            raise ValueError(
                "As a str, server must be an http(s) URL. For a command, pass "
                "mcp.StdioServerParameters(command=..., args=[...])."
            )
        inner = server.server if isinstance(server, Client) else server
        self.is_single_use = hasattr(inner, "__aenter__")
        self._is_function = callable(server) and not self.is_single_use
        is_known = isinstance(inner, str | StdioServerParameters | Server | MCPServer)
        if isinstance(server, type) or not (is_known or self.is_single_use or self._is_function):
            raise TypeError(
                "server must be a URL, mcp.StdioServerParameters, a server object, a transport, or "
                f"a function that returns one; not {type(server).__name__}."
            )
        if not isinstance(server, str) and (headers is not None or auth is not None):
            raise ValueError("headers= and auth= need a server that is given as its URL.")
        if not isinstance(auth, httpx2.Auth | None):
            raise TypeError(
                "auth must be an httpx2.Auth, such as BearerAuth(token) from mcp.client.oauth; "
                f"not {type(auth).__name__}."
            )
        self._server, self._is_used = server, False
        self._headers, self._auth, self._timeout = _check_headers(headers), auth, timeout

    def new(self, middleware: list[Any], on_end: Callable[[], None]) -> Any:
        """Return a client that is yet to be entered. `on_end` is called if the server hangs up."""
        from mcp import Client, StdioServerParameters, stdio_client

        if self.is_single_use and self._is_used:
            raise ConnectionError("a transport opens only once: pass a function that makes one")
        self._is_used = True
        given = self._server() if self._is_function else self._server
        client = given if isinstance(given, Client) else Client(given, auth=self._auth)
        server: Any = client.server
        if isinstance(server, StdioServerParameters):
            server = stdio_client(server)
        elif isinstance(server, str):
            server = self._http(server, client.auth)
        return dataclasses.replace(
            client,
            server=_watched(server, on_end) if hasattr(server, "__aenter__") else server,
            middleware=[*middleware, *(client.middleware or ())],
            cache=None,
            validate_tool_results=False,  # A tool that ran must not fail for its result's shape.
            auth=None,  # `_http` has given this option and the next to the transport.
            keep_open_on_network_error=False,
        )

    @asynccontextmanager
    async def _http(self, url: str, auth: Any) -> AsyncIterator[Any]:
        """Open the transport to `url`, with the toolset's headers."""
        import httpx2
        from mcp.client.oauth import AuthorizationRequiredError, OAuthError
        from mcp.client.streamable_http import streamable_http_client

        class AuthFailed(httpx2.RequestError):
            """Replaces an exception from `auth`, which may quote a token that the SDK logs."""

        class HTTP(httpx2.AsyncClient):
            """Raises on 401 and 403, as the SDK's transport would hide the status."""

            async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
                try:
                    response = await super().send(request, **options)
                except Exception as error:
                    is_safe = isinstance(error, OAuthError | httpx2.RequestError)
                    if is_safe and not isinstance(error, httpx2.LocalProtocolError):
                        raise
                    raise AuthFailed(type(error).__name__) from None
                # After any answer to this probe, the SDK must go on to try the older protocol.
                is_probe = request.headers.get("mcp-method") == "server/discover"
                if response.status_code in (401, 403) and not is_probe:
                    await response.aclose()
                    raise AuthorizationRequiredError(response=response)
                return response

        timeout = httpx2.Timeout(30, read=max(300, self._timeout))  # At least the SDK's own.
        async with (
            HTTP(headers=self._headers, auth=auth, timeout=timeout) as http,
            streamable_http_client(
                url,
                http_client=http,
                max_sse_event_size=_MAX_EVENT_BYTES,
                keep_open_on_network_error=True,
            ) as streams,
        ):
            yield streams


def _check_headers(headers: object) -> dict[str, str]:
    """Check the headers now. The HTTP client would do so later, and its error would quote them."""
    headers = {} if headers is None else headers
    if not isinstance(headers, Mapping) or not all(
        isinstance(text, str) for pair in headers.items() for text in pair
    ):
        raise TypeError('headers must be a dict of str, such as {"X-API-Key": key}.')
    for name, value in headers.items():
        if not (_HEADER_NAME.fullmatch(name) and _HEADER_VALUE.fullmatch(value.strip())):
            raise ValueError("headers has a character that HTTP forbids, such as a line break.")
    return {name: value.strip() for name, value in headers.items()}


@asynccontextmanager
async def _watched(transport: Any, on_end: Callable[[], None]) -> AsyncIterator[tuple[Any, Any]]:
    async with transport as (incoming, outgoing):
        yield _WatchedStream(incoming, on_end), outgoing


class _WatchedStream:
    """A transport's incoming stream, which calls `on_end` when it ends.

    Without this, we would learn that a server has died only when the next request fails. That
    request could not be retried, since nobody would know whether it had reached the server.
    """

    def __init__(self, stream: Any, on_end: Callable[[], None]) -> None:
        self._stream, self._on_end = stream, on_end

    async def receive(self) -> Any:
        try:
            return await self._stream.receive()
        except (anyio.EndOfStream, anyio.ClosedResourceError):
            self._on_end()
            raise

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        try:
            return await self.receive()
        except anyio.EndOfStream:
            raise StopAsyncIteration from None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self._stream.aclose()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
