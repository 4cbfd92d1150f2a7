"""A response of server-sent events, whose writer never waits for its reader."""

import json
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress

import anyio
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from .._concurrency import Channel

_QUIET_SECONDS = 15  # After this long it sends a comment, as proxies close a silent connection.
_HEADERS = {
    "content-type": "text/event-stream",
    "cache-control": "no-store, no-transform",
    "x-accel-buffering": "no",  # For nginx.
}


class EventStream(Response):
    """Sends what `await write(self)` puts. That runs to its end even if the reader leaves."""

    def __init__(
        self,
        write: Callable[["EventStream"], Awaitable[None]],
        headers: Mapping[str, str] | None = None,
    ) -> None:
        self.status_code, self.background = 200, None
        self.init_headers({**_HEADERS, **(headers or {})})
        self._write = write
        self._texts: Channel[str | None] = Channel()
        self._has_left = False
        self._on_leaving: Callable[[], None] = lambda: None

    def put(self, data: object, id: str = "") -> None:
        """Add an event. Its JSON is one line of ASCII, so no text can end it or forge another."""
        text = json.dumps(data, separators=(",", ":"), allow_nan=False)
        self.put_line(f"id: {id}\ndata: {text}" if id else f"data: {text}")

    def put_line(self, line: str) -> None:
        if not self._has_left:
            self._texts.put(f"{line}\n\n")

    def when_reader_leaves(self, function: Callable[[], None]) -> None:
        self._on_leaving = function
        if self._has_left:
            function()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with anyio.create_task_group() as listening:
            listening.start_soon(self._listen, receive)
            async with anyio.create_task_group() as sending:
                sending.start_soon(self._send, send)
                await self._write(self)
                self._texts.put(None)
            listening.cancel_scope.cancel()

    async def _listen(self, receive: Receive) -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        self._leave()

    async def _send(self, send: Send) -> None:
        with suppress(OSError):  # Some servers raise it for a closed connection.
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            while (text := await self._next_text()) is not None:
                await send({"type": "http.response.body", "body": text.encode(), "more_body": True})
            await send({"type": "http.response.body"})
        self._leave()

    async def _next_text(self) -> str | None:
        with anyio.move_on_after(_QUIET_SECONDS):
            return await self._texts.get()
        return ":\n\n"

    def _leave(self) -> None:
        self._has_left = True
        self._on_leaving()
