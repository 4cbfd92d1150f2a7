"""One connection to an MCP server, from its opening to its end.

The SDK's client must be entered and left by the same task, and cancels that task when its transport
fails. So a background task holds the client and makes every request, and a turn only waits for the
outcome. That way no failure can cancel a turn, and nothing of a turn's context reaches the client,
except its current span.
"""

import contextvars
import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import anyio

from .._concurrency import Background, Channel, call_soon, current_loop
from .._errors import logger
from ._clients import ClientFactory
from ._rounds import keep_questions

TOOL_LEFT_OUT = "The tool %r of the MCP server %r is left out: %s"
_STARTING_SECONDS = 60  # The least time that a server gets to start, however short the timeout.
_SUBSCRIBING_SECONDS = 2  # How long requests wait for a new connection to subscribe to changes.
_LONGEST_RETRY_SECONDS = 60  # Between attempts to subscribe.


def in_background(function: Callable[[], Awaitable[None]]) -> Background:
    """Start a task that inherits none of the caller's context variables."""
    return contextvars.Context().run(Background, function)


class RequestFailed(Exception):
    """A request on `connection` failed because of `cause`. The message is safe to log.

    Attributes:
        may_have_run: Whether the request may have taken effect.
        was_refused: Whether it was sent and provably had no effect, so that it may be sent again.
        denial: Such as "denied access (HTTP 401)", if authorization failed. Otherwise empty.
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


# The request that the current task is sending.
_sending: contextvars.ContextVar[_Request] = contextvars.ContextVar("autograms_ctx.mcp")


def _is_refusal(error: Exception) -> bool:
    """Whether `error` proves that the server did not act on the message that was last sent."""
    from httpx2 import ConnectError, ConnectTimeout, PoolTimeout
    from mcp.client.oauth import OAuthError
    from mcp.shared.exceptions import SessionNotFoundError

    cause = error.__cause__
    return isinstance(error, OAuthError | SessionNotFoundError) or (
        isinstance(cause, ConnectError | ConnectTimeout | PoolTimeout)
        and cause.request.method == "POST"  # A GET resumes the answer to a call that has begun.
    )


class Connection:
    """A connection, which starts to open as soon as it is made.

    Once `is_open` is false, new requests need a new connection. `tools_changed` is set when the
    server announces a change to its tools, or when such an announcement may have been missed.
    """

    def __init__(self, clients: ClientFactory, name: str, timeout: float) -> None:
        self.is_open, self.has_ended, self.tools_changed = True, False, False
        self._clients, self._name, self._timeout = clients, name, timeout
        self._loop = current_loop()
        self._queue: Channel[_Request | None] = Channel()
        self._waiting: set[_Request] = set()
        self._task = in_background(self._hold_client)

    async def request(self, send: Callable[[Any], Awaitable[Any]], deadline: float) -> Any:
        """Return `await send(client)`, or raise `RequestFailed`. `send` is called at most once."""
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
            raise RequestFailed(request.error, request, self)
        return request.result

    def retire(self) -> None:
        """Take no more requests, and close when those that were made have ended."""
        self.is_open = False
        self._queue.put(None)

    def retire_soon(self) -> None:
        """Like `retire`, for the garbage collector, which runs at any moment and in any thread."""
        call_soon(self._loop, self.retire)

    def close(self) -> None:
        """Close now, and fail the requests that are under way."""
        self.is_open = False
        self._task.cancel()

    async def wait_closed(self) -> None:
        await self._task.wait()

    async def _hold_client(self) -> None:
        """Open the client, and send each request from the queue, until retired or closed."""
        from mcp.client import NotificationFilter

        error: BaseException = ConnectionError("the connection was closed")
        middleware = [keep_questions, self._on_request, NotificationFilter(self._on_notification)]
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
                            del request  # It refers to the toolset, which must stay collectable.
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
        """Stay subscribed to changes of the tools, for as long as the connection lasts.

        From protocol 2026-07-28 on, a server announces changes only to a subscriber.
        """
        tools, delay = client.server_capabilities.tools, 1
        while client.session.discover_result and tools and tools.list_changed:
            retry_at = anyio.current_time() + delay
            with suppress(Exception):  # The next request will show what is wrong.
                async with client.listen(tools_list_changed=True) as changes:
                    # Unless this is the first subscription, a change may have been missed.
                    self.tools_changed |= subscribed.is_set()
                    subscribed.set()
                    async for _ in changes:
                        pass  # `_on_notification` has already noted the change.
            subscribed.set()
            await anyio.sleep_until(retry_at)
            delay = min(2 * delay, _LONGEST_RETRY_SECONDS)
        subscribed.set()

    async def _send(self, request: _Request, client: Any) -> None:
        from mcp.shared.exceptions import ConnectionClosedError
        from opentelemetry import trace

        if request not in self._waiting:  # Its caller has given up.
            return
        _sending.set(request)
        with request.scope, trace.use_span(request.span):
            request.was_sent = True
            try:
                request.result = await request.send(client)
            except Exception as error:
                request.error = error
                request.was_refused = _is_refusal(error) and not request.has_run
                is_unusable = request.was_refused or isinstance(error, ConnectionClosedError)
                if is_unusable and not self._clients.is_single_use:
                    self.retire()
            request.done.set()

    async def _on_request(self, message: Any, call_next: Callable[[Any], Awaitable[Any]]) -> Any:
        """Middleware for the SDK: note that a tool has run, and drop invalid tools from a list."""
        result = await call_next(message)
        if message.method == "tools/call":
            # The SDK may send several rounds. If a later one is refused, the tool has still run.
            _sending.get().has_run = True
        elif message.method == "tools/list" and isinstance(tools := result.get("tools"), list):
            version = message.context.protocol_version
            return result | {"tools": [t for t in tools if self._is_valid(t, result, version)]}
        return result

    def _is_valid(self, tool: Any, page: dict[str, Any], version: str) -> bool:
        """Whether the SDK accepts `tool`. It would refuse a whole page for one that it does not."""
        from mcp_types.methods import validate_server_result
        from pydantic import ValidationError

        try:
            validate_server_result("tools/list", version, page | {"tools": [tool]})
        except ValidationError as error:
            name, first = tool.get("name") if isinstance(tool, dict) else None, error.errors()[0]
            logger.warning(TOOL_LEFT_OUT, name, self._name, f"{first['loc'][-1]}: {first['msg']}")
            return False
        return True

    def _on_notification(self, message: Any) -> Any:
        self.tools_changed |= message.method == "notifications/tools/list_changed"
        return message
