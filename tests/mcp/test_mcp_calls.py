"""A call in which the server asks: where it can pause, and what failures and deploys do to it."""

import base64
from typing import Annotated

import anyio
import pytest
from mcp import Client, types
from mcp.server.mcpserver import MCPServer, Resolve

from autograms_ctx import (
    Autogram,
    Limits,
    ModelError,
    RedactError,
    ToolCall,
    ToolError,
    ToolResult,
    autograms_function,
    get_deps,
    reply,
    reply_instruction,
    say,
    say_instruction,
    thought,
    tool,
    use_memory,
)
from autograms_ctx.mcp import MCPToolset
from autograms_ctx.testing import FunctionModel
from tests.mcp import mcp_server
from tests.mcp.askers import NUMBER, TEXT, Asker, Chat, answer, asks, question
from tests.mcp.helpers import by_name
from tests.support.processes import run
from tests.support.services import ROOT

pytestmark = pytest.mark.anyio

HOW_MANY, ASKED = asks(q=question("How many?", count=NUMBER)), "shop asks: How many?"
TWO = {"q": {"action": "accept", "content": {"count": 2}}}
CANNOT_WAIT = (
    "Failed: The server 'shop' needs to ask the user a question, and the conversation cannot wait "
    "here. The call was not completed."
)


# Rounds.


async def test_each_round_has_the_same_arguments_and_the_last_state():
    async with Chat(server := Asker(HOW_MANY, asks("later", q=question("Sure?")))) as chat:
        assert await chat.says("pay to Zoë", "2", "yes") == [ASKED, "shop asks: Sure?", "Paid."]
    assert server.arguments == [{"to": "Zoë"}] * 3 and server.was_told == [True] * 3
    assert [state for state, _ in server.rounds] == [None, "state", "later"]


async def test_a_state_alone_is_sent_back():
    async with Chat(server := Asker(HOW_MANY, asks("busy"))) as chat:
        assert await chat.says("pay", "2") == [ASKED, "Paid."]
    assert server.rounds == [(None, {}), ("state", TWO), ("busy", {})]


async def test_a_server_that_is_never_ready_runs_out_of_rounds():
    async with Chat(server := Asker(*[asks()] * 9), limits=Limits(tool_rounds=3)) as chat:
        assert "tool_rounds). The tool may or may not have run." in await chat.send("pay")
    assert len(server.rounds) == 3


async def test_a_server_that_is_never_ready_runs_out_of_time():
    async with Chat(Asker(*[asks()] * 99), toolset={"timeout": 0.3}) as chat:
        await by_name(chat.toolset)
        assert "in 0.3 seconds. The tool may or may not have run." in await chat.send("pay")


async def test_a_call_is_approved_once():
    async with Chat(server := Asker(HOW_MANY), toolset={"approve": approve}) as chat:
        assert await chat.says("pay", "yes", "2") == ["May I?", ASKED, "Paid."]
    assert len(server.rounds) == 2


@autograms_function()
async def approve(call):
    return await reply("May I?") == "yes"


@autograms_function(conv_scope="local")
async def look():
    return await thought("pay", tools=[get_deps(MCPToolset)])


@autograms_function()
async def with_a_sub_agent():
    await say_instruction("", tools=[look])


async def test_a_question_in_a_sub_agent():
    async with Chat(server := Asker(HOW_MANY), with_a_sub_agent) as chat:
        assert await chat.says("look", "2") == [ASKED, "Paid."]
    assert server.responses == TWO


async def test_a_message_that_was_sent_before_the_question_does_not_answer_it():
    async def ask_after_a_message(context):
        await chat.bot.submit("a", "7", message_id="early")
        return HOW_MANY

    async with Chat(server := Asker(ask_after_a_message)) as chat:
        chat.bot = chat.bot.replace(deps=lambda id: chat.toolset, send=lambda id, message: None)
        for text in "pay", "2":
            await chat.bot.submit("a", text, message_id=text)
            await chat.bot.serve_pending()
    assert server.rounds == [(None, {}), ("state", TWO)]


# Other clients and protocols.


async def test_a_client_with_its_own_callback_answers_by_itself():
    async def callback(context, params):
        return types.ElicitResult(action="accept", content={"count": 2})

    server = Asker(HOW_MANY)
    async with Chat(Client(server.server, elicitation_callback=callback)) as chat:
        assert await chat.send("pay") == "Paid."
    assert server.responses == TWO


async def test_a_client_gives_its_roots_beside_the_users_answer():
    async def roots(context):
        return types.ListRootsResult(roots=[])

    server = Asker(asks(r=types.ListRootsRequest(), **HOW_MANY.input_requests))
    async with Chat(Client(server.server, list_roots_callback=roots)) as chat:
        assert await chat.says("pay", "2") == [ASKED, "Paid."]
    assert server.responses == TWO | {"r": {"roots": []}}


def sdk_server():
    server = MCPServer("shop", log_level="CRITICAL")

    @server.tool()
    def pay(answer: Annotated[mcp_server.Answer, Resolve(mcp_server.question)]) -> str:
        return "Paid."

    return server


async def test_a_question_on_an_old_protocol_is_an_error():
    async with Chat(Client(sdk_server(), mode="legacy")) as chat:
        assert "its version of MCP is too old" in await chat.send("pay")


async def test_a_server_on_an_old_protocol_is_not_told_that_it_may_ask():
    async with Chat(Client((server := Asker()).server, mode="legacy")) as chat:
        assert await chat.send("pay") == "Paid."
    assert server.was_told == [False]


async def test_an_answer_is_not_sent_to_a_server_that_has_gone_back_to_an_old_protocol():
    server, modes = Asker(HOW_MANY), ["auto", "legacy"]
    async with Chat(lambda: Client(server.server, mode=modes.pop(0))) as chat:
        await chat.send("pay")
        await chat.toolset.aclose()
        assert "too old" in await chat.send("2")
    assert len(server.rounds) == 1


# Where a call cannot pause.


async def plain():
    await say_instruction("", tools=[get_deps(MCPToolset)])


@autograms_function()
async def under_a_plain_function():
    await plain()


@autograms_function()
async def with_a_timeout():
    await say_instruction(
        "", tools=[tool(x, timeout=60) for x in await get_deps(MCPToolset).tools()]
    )


@autograms_function()
async def directly():
    try:
        await say(await (await get_deps(MCPToolset).tools())[0]())
    except ToolError as error:
        await say(f"Failed: {error}")


@autograms_function()
async def pay():
    return await (await get_deps(MCPToolset).tools())[0]()


@autograms_function()
async def inside_a_tool():
    await say_instruction("", tools=[pay])


@autograms_function()
async def with_a_local_that_cannot_be_stored():
    event = anyio.Event()
    await say_instruction("", tools=[get_deps(MCPToolset)])
    event.set()


ROOTS = [
    plain,
    under_a_plain_function,
    with_a_timeout,
    directly,
    inside_a_tool,
    with_a_local_that_cannot_be_stored,
]


@pytest.mark.parametrize("root", ROOTS, ids=lambda root: root.__name__)
async def test_a_question_is_an_error_where_the_call_cannot_pause(root, caplog):
    async with Chat(server := Asker(HOW_MANY), root) as chat:
        assert await chat.send("pay") == CANNOT_WAIT
    assert server.was_told == [False] and "the call cannot pause" in caplog.text


async def test_a_question_is_an_error_under_use_memory():
    model = FunctionModel(lambda x: answer(x) if x.tool_results else ToolCall("pay"))
    async with MCPToolset(sdk_server(), name="shop") as toolset:
        with use_memory():
            assert await say_instruction("", tools=[toolset], model=model) == CANNOT_WAIT


async def test_a_read_only_call_beside_others_is_run_again_alone():
    async with Chat(server := Asker(HOW_MANY, HOW_MANY)) as chat:
        async with chat.bot.stream("peek look peek", chat.memory, deps=chat.toolset) as stream:
            events = [x async for x in stream.events() if isinstance(x, ToolCall | ToolResult)]
        assert (stream.result.reply, await chat.send("2")) == (ASKED, "Paid. Seen.")
    assert [type(x) for x in events] == [ToolCall] * 3 + [ToolResult]
    assert server.was_told == [False, True, True]


async def test_read_only_calls_that_can_never_pause_each_get_the_error():
    async with Chat(server := Asker(*[HOW_MANY] * 9), plain) as chat:
        assert await chat.send("look look look") == " ".join([CANNOT_WAIT] * 3)
    assert len(server.rounds) == 6


# Failures after the answer.


async def interrupted(server):
    """A chat whose turn was cancelled while the server had the answer."""

    async def cancel(context):
        scope.cancel()
        await anyio.sleep_forever()

    server.replies = [HOW_MANY, cancel]
    await (chat := Chat(server)).send("pay")
    with anyio.CancelScope() as scope:
        await chat.send("2", message_id="m")
    return chat


async def test_an_answer_that_may_have_been_sent_is_not_sent_again():
    async with await interrupted(server := Asker()) as chat:
        assert "It may have had some of its effects" in await chat.send("2", message_id="m")
    assert len(server.rounds) == 2


async def test_a_call_that_may_have_its_answer_cannot_be_cancelled():
    async with await interrupted(server := Asker()) as chat:
        await chat.send("cancel")
    items = chat.bot.model.requests[-1].items
    assert "It may have had some of its effects" in str(items) and len(server.rounds) == 2


def failing_once():
    failures = [ModelError("It is down.", "unavailable")]

    def fail_once(request):
        if request.tool_results and failures:
            raise failures.pop()
        return answer(request)

    return FunctionModel(fail_once)


@pytest.mark.parametrize(("name", "rounds"), [("pay", 2), ("look", 3)])
async def test_after_a_model_fails_only_a_read_only_call_is_sent_again(name, rounds):
    async with Chat(server := Asker(HOW_MANY), model=failing_once()) as chat:
        await chat.send(name)
        with pytest.raises(ModelError):
            await chat.send("2", message_id="m")
        assert await chat.send("2", message_id="m") == "Paid."
    assert len(server.rounds) == rounds


async def test_after_a_model_fails_another_message_abandons_a_read_only_call():
    async with Chat(server := Asker(HOW_MANY), model=failing_once()) as chat:
        await chat.send("look")
        with pytest.raises(ModelError):
            await chat.send("2")
        assert await chat.send("3") == "Hello."
    assert len(server.rounds) == 2


async def test_a_server_that_cannot_be_reached_for_the_answer():
    servers = [Asker(HOW_MANY).server]
    async with Chat(lambda: servers.pop()) as chat:
        await chat.send("pay")
        await chat.toolset.aclose()
        assert (await chat.send("2")).endswith("could not be reached. The call was not completed.")


# Handlers.


@autograms_function()
async def help_out(text):
    if text == "help":
        await say(f"Noted: {await reply('With what?')}.")
    return text == "help"


@autograms_function(on_message=help_out)
async def with_a_handler():
    await reply_instruction("", tools=[get_deps(MCPToolset)])


async def test_a_handler_can_have_a_conversation_during_the_question():
    async with Chat(server := Asker(HOW_MANY), with_a_handler) as chat:
        said = await chat.says("pay", "help", "7", "2")
    assert said == [ASKED, "With what?", f"Noted: 7.\n\n{ASKED}", "Paid."]
    assert server.responses == TWO


# Deploys and redaction.

shop = None


@autograms_function()
async def with_a_global():
    await reply_instruction("", tools=[*filter(None, [globals().get("shop")])])


@pytest.fixture
async def stored(monkeypatch):
    """A bot, with a stored conversation "a" that waits for the second round of its server."""
    state = base64.b64encode(b"ann@a.example").decode() + " for Dora"
    first = asks(q=question("Your email?", email=TEXT))
    second = asks(state, q=question("Is it for Carl?", name=TEXT, count=NUMBER))
    async with MCPToolset((server := Asker(first, second)).server, name="shop") as toolset:
        monkeypatch.setitem(globals(), "shop", toolset)
        bot = Autogram(with_a_global, model=FunctionModel(answer))
        for text in "Fay wants you to pay to Bob", "ann@a.example", "Eve":
            await bot.reply(text, conversation_id="a")
        yield bot, server


async def test_a_paused_call_passes_the_check(stored, caplog):
    assert await stored[0].check_stored() == [] and not caplog.text


async def test_a_deploy_that_removes_the_toolset(stored, monkeypatch, caplog):
    bot, server = stored
    monkeypatch.delitem(globals(), "shop")
    assert await bot.check_stored() == [] and "its MCP server will not get" in caplog.text
    text, _ = await bot.reply("2", conversation_id="a")
    assert "no longer there to take the answer" in text and len(server.rounds) == 2


def test_a_paused_call_can_go_on_although_the_program_imports_no_mcp():
    code = "from autograms_ctx import Autogram; import sys; print(*sys.modules)"
    modules = run(ROOT, "-c", code, cwd=ROOT).stdout.split()
    assert "autograms_ctx.mcp" in modules and "mcp" not in modules


@pytest.mark.parametrize("secret", ["Bob", "Carl", "Dora", "ann@a.example"])
async def test_redact_refuses_to_change_the_call(stored, secret):
    with pytest.raises(RedactError, match="a tool call that is still waiting"):
        await stored[0].redact("a", lambda text: text.replace(secret, "***"))


@pytest.mark.parametrize(("secret", "answers"), [("Fay", ["2"]), ("Eve", ["2", "Eve"])])
async def test_redact_of_anything_else_leaves_the_call_as_it_was(stored, secret, answers):
    bot, server = stored
    await bot.redact("a", lambda text: text.replace(secret, "***"))
    assert secret not in (await bot.load("a")).to_json()
    for text in answers:
        await bot.reply(text, conversation_id="a")
    assert server.responses["q"]["content"] == {"name": "Eve", "count": 2}
