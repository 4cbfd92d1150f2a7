"""One connection to a server, from its opening to its end.

The SDK's client must be entered and left by one task, and cancels that task when its transport
fails. So a task of its own holds it, and makes every request. A turn only waits for the outcome:
no failure can cancel it, and of its context only the current span reaches the client.
"""

import contextvars
import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import anyio

from .._concurrency import Background, Channel, call_soon, current_loop
from .._errors import logger
from ._clients import Clients

LEFT_OUT = "The tool %r of the MCP server %r is left out: %s"
_STARTING_SECONDS = 60  # A server may take longer to start than any request waits for it.
_SUBSCRIBING_SECONDS = 2  # How long a new connection's requests wait for its subscription.
_LONGEST_PAUSE = 60  # Between attempts to subscribe.


def in_background(function: Callable[[], Awaitable[None]]) -> Background:
    """Start a task that has none of its starter's context."""
    return contextvars.Context().run(Background, function)


class Failed(Exception):
    """A request on `connection` came to nothing, because of `cause`. The message is fit for a log.

    Attributes:
        may_have_run: Whether it may have taken effect.
        was_refused: Whether it was sent and provably had no effect, so that it may be sent again.
        denial: If it failed for want of authorization, words that say so.
    """

    def __init__(self, cause: BaseException, request: "_Request", connection: "Connection") -> None:
        from mcp.client.oauth import AuthorizationRequiredError, OAuthError
        from mcp.shared.exceptions import MCPError

        while isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        self.cause, self.connection = cause, connection
        self.was_refused, self.denial = request.was_refused, ""
        self.may_have_run = request.was_sent and not request.was_refused
        if isinstance(cause, AuthorizationRequiredError) and cause.response is not None:
            self.denial = f"denied access (HTTP {cause.response.status_code})"
        # Any other exception, such as one from the user's `auth`, could quote a token.
        words = f": {cause}" if isinstance(cause, MCPError | OAuthError | OSError) else ""
        advice = self.denial and f"it {self.denial}; check the toolset's headers= or auth="
        super().__init__(advice or type(cause).__name__ + words)


class _Request:
    """One use of the client, and what came of it."""

    def __init__(self, send: Callable[[Any], Awaitable[Any]]) -> None:
        from opentelemetry import trace  # The SDK requires it.

        self.send, self.span = send, trace.get_current_span()
        self.was_sent = self.was_refused = self.has_run = False
        self.scope, self.done = anyio.CancelScope(), anyio.Event()
        self.result: Any = None
        self.error: BaseException | None = None


_sending: contextvars.ContextVar[_Request] = contextvars.ContextVar("autograms_ctx.mcp")


def _is_refusal(error: Exception) -> bool:
    """Whether it proves that the server did not act on the message that was last sent."""
    from httpx2 import ConnectError, ConnectTimeout, PoolTimeout
    from mcp.client.oauth import OAuthError
    from mcp.shared.exceptions import SessionNotFoundError

    cause = error.__cause__
    return isinstance(error, OAuthError | SessionNotFoundError) or (
        isinstance(cause, ConnectError | ConnectTimeout | PoolTimeout)
        and cause.request.method == "POST"  # A GET resumes the answer to a call that has begun.
    )


class Connection:
    """It starts to connect at once. When `is_open` is false, new requests need a new connection.

    `tools_changed` is set when the server says so, or may have said so unheard.
    """

    def __init__(self, clients: Clients, name: str, timeout: float) -> None:
        self.is_open, self.has_ended, self.tools_changed = True, False, False
        self._clients, self._name, self._timeout = clients, name, timeout
        self._loop = current_loop()
        self._queue: Channel[_Request | None] = Channel()
        self._waiting: set[_Request] = set()
        self._task = in_background(self._own)

    async def request(self, send: Callable[[Any], Awaitable[Any]], deadline: float) -> Any:
        """The result of `send(client)`, which is called at most once. Raises `Failed`."""
        self._waiting.add(request := _Request(send))
        self._queue.put(request)
        try:
            with anyio.CancelScope(deadline=deadline):
                await request.done.wait()
        finally:
            self._waiting.discard(request)
            request.scope.cancel()
        if not request.done.is_set():
            request.error = TimeoutError(f"no answer in {self._timeout:g} seconds")
        if request.error is not None:
            raise Failed(request.error, request, self)
        return request.result

    def retire(self) -> None:
        """Take no more requests, and close when those that were made have ended."""
        self.is_open = False
        self._queue.put(None)

    def retire_soon(self) -> None:
        """Like `retire`, for the garbage collector, which runs at any moment and in any thread."""
        call_soon(self._loop, self.retire)

    def close(self) -> None:
        self.is_open = False
        self._task.cancel()

    async def wait_closed(self) -> None:
        await self._task.wait()

    async def _own(self) -> None:
        from mcp.client import NotificationFilter

        error: BaseException = ConnectionError("the connection was closed")
        middleware = [self._on_request, NotificationFilter(self._on_notification)]
        try:
            with anyio.fail_after(max(self._timeout, _STARTING_SECONDS)) as connecting:
                async with (
                    self._clients.new(middleware, self.retire) as client,
                    anyio.create_task_group() as listening,
                ):
                    connecting.deadline = math.inf
                    listening.start_soon(self._listen, client, subscribed := anyio.Event())
                    with anyio.move_on_after(_SUBSCRIBING_SECONDS):
                        await subscribed.wait()
                    subscribed.set()
                    async with anyio.create_task_group() as group:
                        while request := await self._queue.get():
                            group.start_soon(self._send, request, client)
                            del request  # It would keep a dropped toolset alive.
                    listening.cancel_scope.cancel()
        except Exception as failure:
            error = failure
        finally:
            self.is_open, self.has_ended = False, True
            for request in self._waiting:
                if not request.done.is_set():
                    request.error = error
                    request.done.set()

    async def _listen(self, client: Any, subscribed: anyio.Event) -> None:
        """From protocol 2026-07-28 on, a server announces changes only to a subscriber."""
        tools, pause = client.server_capabilities.tools, 1
        while client.session.discover_result and tools and tools.list_changed:
            again = anyio.current_time() + pause
            with suppress(Exception):  # The next request will show what is wrong.
                async with client.listen(tools_list_changed=True) as changes:
                    self.tools_changed |= subscribed.is_set()
                    subscribed.set()
                    async for _ in changes:
                        pass  # `_on_notification` has seen it.
            subscribed.set()
            await anyio.sleep_until(again)
            pause = min(2 * pause, _LONGEST_PAUSE)
        subscribed.set()

    async def _send(self, request: _Request, client: Any) -> None:
        from mcp.shared.exceptions import ConnectionClosedError
        from opentelemetry import trace

        if request not in self._waiting:
            return
        _sending.set(request)
        with request.scope, trace.use_span(request.span):
            request.was_sent = True
            try:
                request.result = await request.send(client)
            except Exception as error:
                request.error = error
                request.was_refused = _is_refusal(error) and not request.has_run
                is_spent = request.was_refused or isinstance(error, ConnectionClosedError)
                if is_spent and not self._clients.is_single_use:
                    self.retire()
            request.done.set()

    async def _on_request(self, message: Any, call_next: Callable[[Any], Awaitable[Any]]) -> Any:
        result = await call_next(message)
        if message.method == "tools/call":  # It may take more rounds, and one may be refused.
            _sending.get().has_run = True
        elif message.method == "tools/list" and isinstance(tools := result.get("tools"), list):
            version = message.context.protocol_version
            return result | {"tools": [t for t in tools if self._is_valid(t, result, version)]}
        return result

    def _is_valid(self, tool: Any, page: dict[str, Any], version: str) -> bool:
        """The SDK would refuse the whole page for one tool."""
        from mcp_types.methods import validate_server_result
        from pydantic import ValidationError

        try:
            validate_server_result("tools/list", version, page | {"tools": [tool]})
        except ValidationError as error:
            name, first = tool.get("name") if isinstance(tool, dict) else None, error.errors()[0]
            logger.warning(LEFT_OUT, name, self._name, f"{first['loc'][-1]}: {first['msg']}")
            return False
        return True

    def _on_notification(self, message: Any) -> Any:
        self.tools_changed |= message.method == "notifications/tools/list_changed"
        return message
