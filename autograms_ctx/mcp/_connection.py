"""One connection to a server, from its opening to its end.

The SDK's client must be entered and left by one task, and cancels that task when its transport
fails. So a task of its own holds it, and makes every request. A turn only waits for the outcome:
no failure can cancel it, and nothing of its context reaches the client.
"""

import contextvars
import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import anyio

from .._concurrency import Background, Channel, current_loop, is_asyncio
from ._clients import Clients

_STARTING_SECONDS = 60  # A server may take longer to start than any request waits for it.


def in_background(function: Callable[[], Awaitable[None]]) -> Background:
    """Start a task that has none of its starter's context."""
    return contextvars.Context().run(Background, function)


class Failed(Exception):
    """A request came to nothing, because of `cause`. If it `was_sent`, it may have taken effect."""

    def __init__(self, cause: BaseException, *, was_sent: bool) -> None:
        while isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        super().__init__(f"{type(cause).__name__}: {cause}")
        self.cause, self.was_sent = cause, was_sent


class _Request:
    """One use of the client, and what came of it."""

    def __init__(self, send: Callable[[Any], Awaitable[Any]]) -> None:
        self.send, self.was_sent = send, False
        self.scope, self.done = anyio.CancelScope(), anyio.Event()
        self.result: Any = None
        self.error: BaseException | None = None


class Connection:
    """It starts to connect at once. When `is_open` is false, new requests need a new connection.

    `tools_changed` is set when the server says so.
    """

    def __init__(self, clients: Clients, timeout: float) -> None:
        self.is_open, self.has_ended, self.tools_changed = True, False, False
        self._clients, self._timeout, self._loop = clients, timeout, current_loop()
        self._queue: Channel[_Request | None] = Channel()
        self._waiting: set[_Request] = set()
        self._task = in_background(self._own)

    async def request(self, send: Callable[[Any], Awaitable[Any]]) -> Any:
        """The result of `send(client)`, which is called at most once. Raises `Failed`."""
        self._waiting.add(request := _Request(send))
        self._queue.put(request)
        try:
            with anyio.move_on_after(self._timeout):
                await request.done.wait()
        finally:
            self._waiting.discard(request)
            request.scope.cancel()
        if not request.done.is_set():
            request.error = TimeoutError(f"no answer in {self._timeout:g} seconds")
        if request.error is not None:
            raise Failed(request.error, was_sent=request.was_sent)
        return request.result

    def retire(self) -> None:
        """Take no more requests, and close when those that were made have ended."""
        self.is_open = False
        self._queue.put(None)

    def retire_soon(self) -> None:
        """Like `retire`, for the garbage collector, which runs at any moment and in any thread."""
        loop = self._loop
        with suppress(RuntimeError):  # The loop has ended.
            (loop.call_soon_threadsafe if is_asyncio(loop) else loop.run_sync_soon)(self.retire)

    def close(self) -> None:
        self.is_open = False
        self._task.cancel()

    async def wait_closed(self) -> None:
        await self._task.wait()

    async def _own(self) -> None:
        error: BaseException = ConnectionError("the connection was closed")
        try:
            with anyio.fail_after(max(self._timeout, _STARTING_SECONDS)) as connecting:
                async with self._clients.new(self._on_message, self.retire) as client:
                    connecting.deadline = math.inf
                    async with anyio.create_task_group() as group:
                        while request := await self._queue.get():
                            group.start_soon(self._send, request, client)
                            del request  # It would keep a dropped toolset alive.
        except Exception as failure:
            error = failure
        finally:
            self.is_open, self.has_ended = False, True
            for request in self._waiting:
                if not request.done.is_set():
                    request.error = error
                    request.done.set()

    async def _send(self, request: _Request, client: Any) -> None:
        from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

        if request not in self._waiting:
            return
        with request.scope:
            request.was_sent = True
            try:
                request.result = await request.send(client)
            except Exception as error:
                request.error = error
                if isinstance(error, ConnectionClosedError | SessionNotFoundError):
                    self.retire()
            request.done.set()

    async def _on_message(self, message: object) -> None:
        if getattr(message, "method", None) == "notifications/tools/list_changed":
            self.tools_changed = True
