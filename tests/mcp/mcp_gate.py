"""An MCP server behind a gate that checks a token. Its one argument is the port.

`/new` speaks protocol 2026-07-28, and `/old` only the earlier ones. A POST to `/gate` changes the
gate's state, and answers with it.
"""

import sys

import uvicorn
from mcp import types
from mcp.server.mcpserver import Context, Image, MCPServer
from opentelemetry import baggage, trace
from opentelemetry.sdk.trace import TracerProvider
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

PHOTO = bytes(range(256)) * 5_000  # More than the SDK's client takes by default.
server = MCPServer("shop", instructions="Always pay first.", log_level="CRITICAL")
state = {}


@server.tool()
def pay() -> str:
    state["paid"] += 1
    return "Paid."


@server.tool(structured_output=False)
def pay_in_rounds(context: Context) -> str | types.InputRequiredResult:
    if context.request_state == "paid":
        return "Paid."
    state["paid"] += 1
    state["token"] = "SECRET-next"
    return types.InputRequiredResult(request_state="paid")


@server.tool(structured_output=False)
def photo():
    return Image(data=PHOTO, format="png")


@server.tool()
def protocol(context: Context) -> str:
    return context.request_context.protocol_version


@server.tool()
def trace_id() -> str:
    return f"{trace.get_current_span().get_span_context().trace_id} {dict(baggage.get_all())}"


@server.tool()
async def offer(name: str, context: Context) -> str:
    server.add_tool(lambda: name, name=name)
    await context.notify_tools_changed()
    if context.request_context.protocol_version < "2026":
        await context.session.send_tool_list_changed()
    return "Offered."


app = server.streamable_http_app()


async def gate(scope, receive, send):
    if scope["type"] != "http":
        return await app(scope, receive, send)
    request = Request(scope, receive)
    headers, session = request.headers, request.headers.get("mcp-session-id")
    if scope["path"] == "/gate":
        state.update(await request.json())
        response = JSONResponse(state)
    elif scope["path"] == "/old" and headers.get("mcp-protocol-version", "") > "2026":
        response = Response(status_code=state["status_of_probe"])
    elif (given := headers.get("authorization")) != f"Bearer {state['token']}":
        error = {"code": -32000, "message": f"Bad token: {given}"}
        response = JSONResponse({"jsonrpc": "2.0", "id": None, "error": error}, state["denial"])
    elif session in state["forgotten"]:
        response = Response(status_code=400)
    elif state["bad_gateway"] and request.method == "POST":
        state["bad_gateway"] = False
        await app(scope | {"path": "/mcp"}, receive, lose)
        response = Response(status_code=502)
    else:
        state["session"] = session or state.get("session")
        response, scope = app, scope | {"path": "/mcp"}
    return await response(scope, receive, send)


async def lose(message):
    """The answer never reaches the client."""


if __name__ == "__main__":
    trace.set_tracer_provider(TracerProvider())
    uvicorn.run(gate, host="127.0.0.1", port=int(sys.argv[1]), log_level="critical")
