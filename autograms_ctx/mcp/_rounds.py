"""One round of a call: a request, and the server's result or what it needs to go on.

The SDK's `call_tool` would run all the rounds by itself, with callbacks for the questions. So a
middleware keeps a reply that asks for input, and ends the SDK's call with an empty result. The same
middleware declares that questions can be asked, for one request at a time. Protocols before
2026-07-28 declare that for a whole connection, so their servers are never told.
"""

import contextvars
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

_CAPABILITIES = {"sampling/createMessage": "sampling", "roots/list": "roots"}


@dataclass(kw_only=True)
class Needs:
    """What a server replies in place of a result. The dicts hold JSON data, by the server's key."""

    request_state: str | None = None
    questions: dict[str, Any] = field(default_factory=dict)  # For the user.
    responses: dict[str, Any] = field(default_factory=dict)  # From the client's own callbacks.
    # What it cannot have: "sampling", "roots", "elicitation", or "protocol" if the connection's is
    # too old for its questions.
    lacks: str = ""


@dataclass(kw_only=True)
class Round:
    """A request. `send` runs in the connection's task."""

    tool: str
    arguments: dict[str, Any]
    can_ask: bool
    request_state: str | None
    responses: dict[str, Any]
    _reply: dict[str, Any] | None = None  # As it came, if it asks for input.

    @property
    def is_first(self) -> bool:
        return self.request_state is None and not self.responses

    async def send(self, client: Any) -> Any:
        """Return a `CallToolResult`, or `Needs`."""
        from mcp import types
        from mcp.shared.exceptions import MCPError

        is_old = client.session.discover_result is None
        if is_old and not self.is_first:
            return Needs(lacks="protocol")  # It would take this round for a new call.
        if client.elicitation_callback is None:
            _current.set(self)
        try:
            result = await client.call_tool(
                self.tool,
                self.arguments,
                input_responses=self.responses or None,
                request_state=self.request_state,
            )
        except MCPError as error:
            if error.code == types.MISSING_REQUIRED_CLIENT_CAPABILITY and (name := _wanted(error)):
                return Needs(lacks="protocol" if is_old and name == "elicitation" else name)
            raise
        if self._reply is None:
            return result
        asking = types.InputRequiredResult.model_validate(self._reply, by_name=False)
        return await self._needs(asking, client.session)

    async def _needs(self, asking: Any, session: Any) -> Needs:
        from mcp.client import ClientRequestContext
        from mcp.types import ErrorData

        needs = Needs(request_state=asking.request_state)
        for key, request in (asking.input_requests or {}).items():
            if request.method not in _CAPABILITIES:
                if not self.can_ask:
                    return Needs(lacks="elicitation")
                needs.questions[key] = _data(request.params)
                continue
            meta = request.params.meta if request.params else None
            context = ClientRequestContext(session=session, request_id=key, meta=meta)
            response = await session.dispatch_input_request(context, request)
            if isinstance(response, ErrorData):
                return Needs(lacks=_CAPABILITIES[request.method])
            needs.responses[key] = _data(response)
        return needs


# The round that the current task is sending, unless the client answers questions by itself.
_current: contextvars.ContextVar[Round] = contextvars.ContextVar("autograms_ctx.mcp.round")


async def keep_questions(message: Any, call_next: Callable[[Any], Awaitable[Any]]) -> Any:
    """Middleware for the SDK."""
    from mcp.types import CLIENT_CAPABILITIES_META_KEY as KEY

    if message.method != "tools/call" or (current := _current.get(None)) is None:
        return await call_next(message)
    if current.can_ask and (declared := message.meta.get(KEY)) is not None:
        message = message.with_meta({KEY: declared | {"elicitation": {"form": {}, "url": {}}}})
    result = await call_next(message)
    if result.get("resultType") != "input_required":
        return result
    current._reply = result
    return {"resultType": "complete", "content": []}


def _wanted(error: Any) -> str:
    """The capability that a server says it needs, if that is one which we know."""
    wanted = error.data.get("requiredCapabilities") if isinstance(error.data, dict) else None
    names = ("sampling", "roots", "elicitation") if isinstance(wanted, dict) else ()
    return next((name for name in names if name in (wanted or ())), "")


def _data(model: Any) -> Any:
    return model.model_dump(by_alias=True, mode="json", exclude_none=True)
