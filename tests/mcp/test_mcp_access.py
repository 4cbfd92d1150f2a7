"""An MCP server in its own process, whose sessions and tokens expire and whose tools change."""

import logging
import sys
import uuid
from contextlib import asynccontextmanager
from functools import partial

import httpx2
import pytest
from mcp import Client
from mcp.client.oauth import BearerAuth
from mcp.client.streamable_http import streamable_http_client
from opentelemetry import baggage, context

from autograms_ctx import (
    Attachment,
    Autogram,
    ToolCall,
    ToolError,
    autograms_function,
    get_deps,
    reply,
    reply_instruction,
)
from autograms_ctx.mcp import MCPToolset
from autograms_ctx.stores import SQLiteStore
from autograms_ctx.testing import FunctionModel
from tests.mcp import mcp_gate
from tests.mcp.helpers import by_name, call, until
from tests.support.services import Server, free_port, listens
from tests.support.spans import Spans

pytestmark = [
    pytest.mark.anyio,
    # The SDK leaves these open when it reads an event stream, and trio warns of that.
    pytest.mark.filterwarnings("ignore:Async generator 'httpx2:ResourceWarning"),
    pytest.mark.filterwarnings("ignore:Async generator 'httpcore2:ResourceWarning"),
]
HEADERS = {"Authorization": "Bearer SECRET-first"}


@pytest.fixture(scope="module")
def address():
    port = free_port()
    with Server([sys.executable, mcp_gate.__file__, port], lambda: listens(port)):
        yield f"http://127.0.0.1:{port}"


class Gate:
    """The test's hand on the server."""

    def __init__(self, address, path, http):
        self.address, self.url, self.http = address, address + path, http
        self.is_old, self.token = path == "/old", "SECRET-first"
        faults = {"forgotten": [], "bad_gateway": False, "denial": 401, "status_of_probe": 400}
        self.set(token=self.token, paid=0, session=None, **faults)

    def set(self, **changes):
        return self.http.post(f"{self.address}/gate", json=changes).json()

    def expire_token(self):
        self.token = f"SECRET-{uuid.uuid4()}"
        self.set(token=self.token)

    def expire_session(self):
        """Protocol 2026-07-28 has none."""
        if self.is_old:
            headers = {"Authorization": f"Bearer {self.token}"}
            headers["Mcp-Session-Id"] = self.set()["session"]
            assert self.http.delete(self.url, headers=headers).status_code == 200

    def toolset(self, form="auth", **options):
        """Each form keeps its token until the server has rejected it."""
        held = [self.token]

        async def token():
            return held[-1]

        async def renew(rejected):
            held.append(self.token)

        @asynccontextmanager
        async def transport():
            async with (
                httpx2.AsyncClient(auth=BearerAuth(self.token)) as http,
                streamable_http_client(self.url, http_client=http) as streams,
            ):
                yield streams

        if form == "auth":
            options["auth"] = BearerAuth(token, on_unauthorized=renew)
        elif form == "headers":
            options["headers"] = HEADERS
        servers = {
            "function": lambda: Client(self.url, auth=BearerAuth(self.token)),
            "client": Client(self.url, auth=BearerAuth(token, on_unauthorized=renew)),
            "transport": transport,
        }
        return MCPToolset(servers.get(form, self.url), name="shop", **options)


@pytest.fixture(params=["/old", "/new"])
def gate(request, address, monkeypatch):
    monkeypatch.setattr("autograms_ctx.mcp._toolset._FRESH_SECONDS", 9_999)
    monkeypatch.setattr("autograms_ctx.mcp._toolset._PATIENCE_SECONDS", 60)
    with httpx2.Client(trust_env=False, timeout=60) as http:
        yield Gate(address, request.param, http)


on_asyncio = pytest.mark.parametrize("anyio_backend", ["asyncio"])
only_old = pytest.mark.parametrize("gate", ["/old"], indirect=True)
only_new = pytest.mark.parametrize("gate", ["/new"], indirect=True)


async def see_a_new_tool(toolset):
    """A change that is announced before the old protocol's stream has opened is lost."""
    offer, name = (await by_name(toolset))["offer"], f"new_{uuid.uuid4().hex}"

    async def is_seen():
        await call(offer, name=name)
        return (await by_name(toolset)).get(name)

    assert await call(await until(is_seen)) == name


@pytest.mark.parametrize(
    ("form", "anyio_backend"),
    [("auth", "asyncio"), ("auth", "trio"), ("function", "asyncio"), ("client", "trio")],
)
async def test_no_call_fails_as_the_session_and_the_token_expire_and_the_tools_change(
    gate, form, anyio_backend
):
    async with gate.toolset(form) as toolset:
        tools = await by_name(toolset)
        assert await call(tools["protocol"]) == ("2025-11-25" if gate.is_old else "2026-07-28")
        session, token = gate.expire_session, gate.expire_token
        for expiries in [session], [token], [session, token]:
            for expire in expiries:
                expire()
            assert await call(tools["pay"]) == "Paid."
            await see_a_new_tool(toolset)
    assert gate.set()["paid"] == 3


@on_asyncio
async def test_a_change_of_tools_is_seen(gate, anyio_backend):
    async with gate.toolset("function") as toolset:
        await see_a_new_tool(toolset)


@on_asyncio
async def test_a_transport_of_ones_own_is_made_again_for_a_new_token(gate, anyio_backend):
    async with gate.toolset("transport") as toolset:
        tools = await by_name(toolset)
        gate.expire_token()
        assert (await call(tools["pay"]), gate.set()["paid"]) == ("Paid.", 1)


@on_asyncio
@only_old
async def test_a_listing_survives_a_lost_session(gate, anyio_backend, monkeypatch, caplog):
    monkeypatch.setattr("autograms_ctx.mcp._toolset._FRESH_SECONDS", 0)
    async with gate.toolset("function") as toolset:
        await by_name(toolset)
        first = gate.set()["session"]
        gate.expire_session()
        assert await toolset.tools()
        assert gate.set()["session"] != first
    assert "did not list" not in caplog.text


@on_asyncio
@only_old
async def test_a_server_that_answers_a_lost_session_with_400_costs_one_call(gate, anyio_backend):
    async with gate.toolset("function") as toolset:
        pay = (await by_name(toolset))["pay"]
        gate.set(forgotten=[gate.set()["session"]])
        with pytest.raises(ToolError, match="may or may not"):
            await call(pay)
        assert await call((await by_name(toolset))["pay"]) == "Paid."


@on_asyncio
@only_old
async def test_an_old_server_may_deny_the_probe_for_the_new_protocol(gate, anyio_backend):
    gate.set(status_of_probe=403)
    async with gate.toolset("headers") as toolset:
        assert "pay" in [one.spec.name for one in await toolset.tools()]


@on_asyncio
@pytest.mark.parametrize(
    ("form", "status"), [("headers", 401), ("headers", 403), ("function", 401)]
)
async def test_a_denial_that_stays_is_named(gate, form, status, anyio_backend, caplog):
    async with gate.toolset(form) as toolset:
        pay = (await by_name(toolset))["pay"]
        gate.set(token="another", denial=status)
        with pytest.raises(ToolError) as caught:
            await call(pay)
        gate.set(token=gate.token)
        assert (await call(pay), gate.set()["paid"]) == ("Paid.", 1)
    told = f"The server 'shop' denied access (HTTP {status}). The tool did not run."
    assert str(caught.value) == told
    assert f"denied access (HTTP {status}); check" in caplog.text


@on_asyncio
async def test_a_missing_token_is_named_in_the_log(gate, anyio_backend, caplog):
    async with MCPToolset(gate.url, name="shop") as toolset:
        assert await toolset.tools() == ()
    assert "did not list its tools (it denied access (HTTP 401)" in caplog.text


@on_asyncio
@only_old
async def test_a_call_whose_answer_is_lost_is_not_sent_again(gate, anyio_backend):
    async with gate.toolset("function") as toolset:
        pay = (await by_name(toolset))["pay"]
        gate.set(bad_gateway=True)
        with pytest.raises(ToolError, match="may or may not have run"):
            await call(pay)
    assert gate.set()["paid"] == 1


@on_asyncio
@only_new
async def test_a_call_that_is_denied_in_its_second_round_goes_on_from_there(gate, anyio_backend):
    async with gate.toolset("function") as toolset:
        pay = (await by_name(toolset))["pay_in_rounds"]
        gate.token = "SECRET-next"  # A new connection is let in.
        assert await call(pay) == "Paid."
    assert gate.set()["paid"] == 1


@on_asyncio
@only_new
async def test_a_call_that_stays_denied_in_its_second_round_may_have_run(gate, anyio_backend):
    async with gate.toolset("function") as toolset:
        pay = (await by_name(toolset))["pay_in_rounds"]
        with pytest.raises(ToolError, match=r"HTTP 401\)\. The tool may or may not have run"):
            await call(pay)
    assert gate.set()["paid"] == 1


@on_asyncio
@only_old
async def test_a_large_image_comes_through_a_client_of_ones_own(gate, anyio_backend):
    async with gate.toolset("function") as toolset:
        photo = await call((await by_name(toolset))["photo"])
    assert photo == [Attachment("image/png", data=mcp_gate.PHOTO)]


@autograms_function()
async def confirm(call):
    return await reply("Sure?") == "yes"


@autograms_function()
async def main():
    for _ in range(9):
        await reply_instruction("Help.", tools=[get_deps(MCPToolset)])


def calling(name):
    def answer(request):
        return request.tool_results[0].text if request.tool_results else ToolCall(name)

    return FunctionModel(answer)


class Careless(httpx2.Auth):
    """It quotes its token in an exception."""

    def auth_flow(self, request):
        request.headers.update(HEADERS)
        if (yield request).status_code == 401:
            raise ValueError(f"Rejected: {HEADERS}")


@on_asyncio
@pytest.mark.parametrize(
    "access", [{"headers": HEADERS}, {"auth": BearerAuth("SECRET-first")}, {"auth": Careless()}]
)
async def test_a_token_reaches_only_the_server(gate, access, anyio_backend, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    toolset = MCPToolset(gate.url, name="shop", approve=confirm, **access)
    async with toolset, SQLiteStore(tmp_path / "chats.db") as store:
        bot = (spans := Spans()).bot(main, model := calling("pay"), content=True)
        send = partial(bot.replace(store=store).reply, conversation_id="a", deps=toolset)
        said = [(await send(text))[0] for text in ("hi", "yes", "more")]
        gate.set(token="another")
        said += [(await send("yes"))[0]]
    assert said[:3] == ["Sure?", "Paid.", "Sure?"] and said[3].startswith("The server 'shop'")
    stored = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    places = stored, caplog.text, spans.text(), model.requests, toolset, vars(toolset), said
    assert ["SECRET" in repr(place) for place in places] == [False] * 7


class Garbled(httpx2.Auth):
    """Its token was read from a file, with the line break."""

    def auth_flow(self, request):
        request.headers["Authorization"] = "Bearer SECRET-first\n"
        yield request


@on_asyncio
@only_new
async def test_a_token_that_cannot_be_sent_is_not_logged(gate, anyio_backend, caplog):
    async with MCPToolset(gate.url, name="shop", auth=Garbled()) as toolset:
        assert await toolset.tools() == ()
    assert "AuthFailed" in caplog.text and "SECRET" not in caplog.text


@on_asyncio
async def test_instructions_are_offered_to_the_program_alone(gate, anyio_backend):
    async with gate.toolset() as toolset:
        assert toolset.instructions is None
        await Autogram(main, model=(model := calling("pay"))).reply("hi", deps=toolset)
    assert toolset.instructions == "Always pay first."
    assert "Always pay" not in repr(model.requests)


async def test_the_server_works_in_the_trace_of_each_turn_and_gets_no_baggage(gate):
    async with gate.toolset("function") as toolset:
        bot = (spans := Spans()).bot(main, calling("trace_id"))
        token = context.attach(baggage.set_baggage("customer", "Ann"))
        try:
            said = [(await bot.reply("hi", deps=toolset))[0] for _ in range(2)]
        finally:
            context.detach(token)
    assert said == [f"{turn.context.trace_id} {{}}" for turn in spans.all("invoke_agent")]


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"headers": {"X-Key": "SECRET\nmore"}}, ValueError, "line break"),
        ({"headers": {"X-Key": "SECRET é"}}, ValueError, "HTTP forbids"),
        ({"headers": {"X-Key: SECRET": ""}}, ValueError, "HTTP forbids"),
        ({"headers": {"X-Key": b"SECRET"}}, TypeError, "dict of str"),
        ({"headers": "X-Key: SECRET"}, TypeError, "dict of str"),
        ({"auth": "SECRET"}, TypeError, "BearerAuth"),
        ({"headers": HEADERS, "server": mcp_gate.server}, ValueError, "as its URL"),
        ({"auth": Careless(), "server": lambda: None}, ValueError, "as its URL"),
    ],
)
def test_bad_credentials_are_refused_without_being_quoted(options, error, words):
    with pytest.raises(error, match=words) as caught:
        MCPToolset(**{"server": "http://127.0.0.1:9", "name": "shop", **options})
    assert "SECRET" not in str(caught.value)
