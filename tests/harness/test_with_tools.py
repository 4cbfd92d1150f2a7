"""`simulate`, `play` and the command line, on programs that have tools and attachments."""

import json
import re
from typing import Annotated, Literal

import pydantic
import pytest

from autograms_ctx import (
    Attachment,
    Autogram,
    Limits,
    autograms_function,
    extract_last_attachments,
    reply,
    reply_instruction,
    thought,
    tool,
)
from autograms_ctx.testing import play, simulate
from tests.support.processes import run_cli
from tests.support.programs import HEADER

pytestmark = pytest.mark.anyio


class Order(pydantic.BaseModel):
    id: str = pydantic.Field(pattern=r"^A\d+$", examples=["A1"])
    count: int = pydantic.Field(gt=100)


@autograms_function()
async def confirm(call):
    return await reply("Sure?", ["yes", "no"]) == "yes"


@tool(approve=confirm)
@autograms_function()
async def refund(order: Order, why: Literal["late", "broken"]):
    if await reply("Card or cash?", ["card", "cash"]) == "cash":
        raise KeyError(why)


@autograms_function()
async def support():
    while True:
        await reply_instruction("Help.", tools=[refund])


async def test_simulate_gets_through_approve_and_into_a_tool():
    simulation = await simulate(Autogram(support), conversations=6)
    [finding] = simulation.findings
    assert (type(finding.error), simulation.unreached) == (KeyError, [])
    assert 'refund({"order": {"id": "A1"' in str(finding)
    again = await simulate(Autogram(support), conversations=1, seed=finding.seed)
    assert again.findings[0].transcript == finding.transcript


@autograms_function()
async def track(order_id: Annotated[str, pydantic.Field(examples=["1042"])]):
    return await reply("By mail?") if order_id == "1042" else "There is no such order."


async def test_simulate_gets_past_a_look_up_by_a_parameters_examples():
    @autograms_function()
    async def root():
        await reply_instruction("Help.", tools=[track])

    assert (await simulate(Autogram(root), conversations=6, turn_seconds=60)).unreached == []


async def test_simulate_lists_the_unreached_questions_of_a_tool():
    simulation = await simulate(Autogram(support), conversations=1, turns=1)
    assert any("Card or cash?" in question for question in simulation.unreached)


@autograms_function()
async def delegate():
    return await thought("Solve it.", tools=[delegate])


@pytest.mark.parametrize("steps", [1, 2, 20])
async def test_simulated_loops_end(steps):
    bot = Autogram(delegate, limits=Limits(tool_steps=steps))
    simulation = await simulate(bot, conversations=5, turns=3, turn_seconds=100)
    assert (simulation.findings, simulation.turns) == ([], 15)


async def test_simulate_fills_a_schema_that_was_written_by_hand():
    seen = []
    properties = {"n": {"$ref": "#/definitions/n"}, "more": {"$ref": "#"}}
    schema = {"properties": properties, "required": ["n"]}
    schema["definitions"] = {"n": {"type": ["integer", "null"]}}
    note = tool(lambda n, more=None: seen.append(n), name="note", parameters=schema)
    await simulate(Autogram(lambda: thought("Note.", tools=[note])), conversations=1)
    assert set(map(type, seen)) == {int, type(None)}


async def test_a_script_sends_attachments():
    bot, photo = Autogram(lambda: str(len(extract_last_attachments()))), Attachment("a/b", b"1")
    [played] = await play(bot, [["hi", photo, ("two", photo, photo)]])
    assert played.replies == ["0", "1", "2"]
    assert [message["content"] for message in played.messages[::2]] == ["hi", "", "two"]


async def test_a_script_with_two_texts_in_a_message_is_refused():
    with pytest.raises(TypeError, match="a text and then attachments"):
        await play(Autogram(support), [[("a", "b")]])


REFUSED = """
import functools
def plain(): ...
@autograms_function()
async def asks():
    return await reply("?")
async def undecorated():  # FOUND
    await reply("?")
async def may(call):  # FOUND
    return await reply("?") == "yes"
@tool(approve=may)
@autograms_function()
async def locked():
    async with asyncio.Lock():
        await reply("?")  # FOUND
class Shop:
    @tool(checkpoint=True)
    def pay(self): ...
    @autograms_function()
    async def ask(self):
        await reply("?")
class Set:
    async def tools(self):
        return [asks]
SHOP, SET, TOOLS = Shop(), Set(), [plain, tool(asks, name="other")]
LAMBDA = tool(plain, approve=lambda call: asks(), checkpoint=False)
async def caller():  # FOUND
    await thought("", tools=[tool(plain, checkpoint=True)])
async def fine():
    await thought("", tools=[plain, tool(plain, name="b", approve=bool, checkpoint=False)])
    SHOP.pay()
@autograms_function()
async def chatbot():
    await reply_instruction("", tools=[undecorated, locked, *TOOLS])
    await caller(), await fine()
    mine = [plain]
    mine.append(functools.partial(asks))
    async with asyncio.Lock():
        await say_instruction("", tools=[plain])
        await say_instruction("", tools=[asks])  # FOUND
        await thought("", tools=[plain] + TOOLS)  # FOUND
        await thought("", tools=mine)  # FOUND
        await thought("", tools=[SHOP.pay])  # FOUND CHECKPOINT
        await thought("", tools=[get_deps(Shop).pay])  # FOUND CHECKPOINT
        await thought("", tools=[SHOP.ask])  # FOUND
        await thought("", tools=[SET])  # FOUND
        await thought("", tools=[LAMBDA])  # FOUND
        await thought("", tools=[tool(plain, approve=bool)])  # FOUND CHECKPOINT
        await locked()  # FOUND
    await asyncio.gather(thought("", tools=[plain]))
    await asyncio.gather(thought("", tools=TOOLS))  # FOUND
"""


def test_check_follows_tools(tmp_path):
    (tmp_path / "bot.py").write_text(source := HEADER + REFUSED)
    done = run_cli(tmp_path, "check", "bot.py")
    found = dict(re.findall(r"bot\.py:(\d+) in (.*)", done.stdout))
    lines = {str(n): line for n, line in enumerate(source.splitlines(), 1) if "FOUND" in line}
    assert (done.returncode, list(found)) == (1, list(lines))
    assert all("checkpoint=False" in found[n] for n in lines if "CHECKPOINT" in lines[n])


SHOP = """
from autograms_ctx.testing import FunctionModel
def find(id: str):
    return "Found \\x1b[2J"
@autograms_function()
async def refund():
    await reply("Photo?")
    return [file.name for file in extract_last_attachments()]
@autograms_function()
async def support():
    await reply("Hello.")
    await say("One moment.")
    await reply_instruction("Help.", tools=[find, refund])
CALLS = [ToolCall("find", {"id": "A1"}), ToolCall("refund"), ToolCall("gone")]
chatbot = Autogram(support, model=FunctionModel(lambda r: "Done." if r.tool_results else CALLS))
"""


def test_chat_and_show_have_calls_and_attachments(tmp_path):
    (tmp_path / "bot.py").write_text(HEADER + SHOP)
    (tmp_path / "my box.png").write_bytes(b"1234")
    chat, show = ["chat", "bot.py", "--store", "a.db"], ["show", "--store", "a.db", "--id=terminal"]
    first = run_cli(tmp_path, *chat, input="Broken\n/stack\n").stdout.splitlines()
    assert first[1:6] == [
        "One moment.",
        '[calling find({"id": "A1"})]',
        "[find returned: Found \\x1b[2J]",
        "[calling refund({})]",
        "Photo?",
    ]
    assert first[7:9] == ["  call, running: refund({})", "  call, not started: gone({})"]
    paused = json.loads(run_cli(tmp_path, *show, "--json").stdout)
    assert [call["state"] for call in paused["open_calls"]] == ["running", "not started"]
    assert [row["name"] for row in paused["history"] if row["kind"] == "call"] == ["find"]

    second = run_cli(tmp_path, *chat, input="/attach none.png\n/attach 'my box.png'\n\n")
    assert (second.returncode, second.stderr) == (1, "autograms-ctx: There is no file none.png.\n")
    assert '[refund returned: ["my box.png"]]' in second.stdout
    (tmp_path / "bot.py").unlink()
    shown = run_cli(tmp_path, *show).stdout
    assert 'call: find({"id": "A1"})\n  returned: Found \\x1b[2J\n' in shown
    assert "  attached: my box.png, image/png, 4 bytes\n" in shown
    assert "call: gone({})\n  failed: There is no tool" in shown
