"""From what the user gave as `server` to a new client of the SDK's."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, Self

import anyio

from .._arguments import extra

_MOST_EVENT_BYTES = 64 * 2**20  # The SDK's own limit of 1 MiB is less than one photo.


class Clients:
    """Makes a client for each connection to one server."""

    def __init__(self, server: Any) -> None:
        with extra("mcp", "MCPToolset"):
            from mcp import StdioServerParameters
            from mcp.server import Server
            from mcp.server.mcpserver import MCPServer

        # No error quotes the server, as a command or a URL may hold a secret.
        if isinstance(server, str) and not server.lower().startswith(("http://", "https://")):
            raise ValueError(
                "As a str, server must be an http(s) URL. For a command, pass "
                "mcp.StdioServerParameters(command=..., args=[...])."
            )
        self._is_single_use = hasattr(server, "__aenter__")
        self._is_function = callable(server) and not self._is_single_use
        is_known = isinstance(server, str | StdioServerParameters | Server | MCPServer)
        if isinstance(server, type) or not (is_known or self._is_single_use or self._is_function):
            raise TypeError(
                "server must be a URL, mcp.StdioServerParameters, a server object, a transport, or "
                f"a function that returns one; not {type(server).__name__}."
            )
        self._server, self._is_used = server, False

    def new(self, on_message: Callable[..., Any], on_end: Callable[[], None]) -> Any:
        """A client that is yet to be entered. `on_end` is called if the server hangs up."""
        from mcp import Client, StdioServerParameters, stdio_client
        from mcp.client.streamable_http import streamable_http_client

        if self._is_single_use and self._is_used:
            raise RuntimeError("a transport opens only once: pass a function that makes one")
        self._is_used = True
        server = self._server() if self._is_function else self._server
        if isinstance(server, Client):
            return server
        if isinstance(server, StdioServerParameters):
            server = stdio_client(server)
        elif isinstance(server, str):
            server = streamable_http_client(
                server, max_sse_event_size=_MOST_EVENT_BYTES, keep_open_on_network_error=True
            )
        if hasattr(server, "__aenter__"):
            server = _watched(server, on_end)
        # A tool that has run must not be reported as failed for the shape of its result.
        return Client(server, message_handler=on_message, cache=None, validate_tool_results=False)


@asynccontextmanager
async def _watched(transport: Any, on_end: Callable[[], None]) -> AsyncIterator[tuple[Any, Any]]:
    async with transport as (incoming, outgoing):
        yield _Watched(incoming, on_end), outgoing


class _Watched:
    """A transport's incoming stream, which reports its end.

    The SDK tells only the next request that a server has died. That request could not be sent
    again, since it would be unknown whether it had reached the server.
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
