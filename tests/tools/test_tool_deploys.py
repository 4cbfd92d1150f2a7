"""The tools of a paused loop, in the ways that programs write them, across a deploy."""

import pytest

from autograms_ctx import Autogram, MemoryObject, ToolCall, TurnError
from autograms_ctx.testing import ScriptedModel
from tests.support.programs import module

pytestmark = [pytest.mark.anyio, pytest.mark.parametrize("anyio_backend", ["asyncio"])]

SOURCE = """
import contextlib, functools

@autograms_function()
async def ask() -> str:
    return f"{await reply('Size?')} {await reply('Sure?')}"

async def pay(where: str = "till") -> str: return "paid"
async def wrap() -> str: return "wrapped"

class Shop:
    task = "Help."
    async def pay(self) -> str: return "paid"
    def all(self): return [ask, self.pay]

    @autograms_function()
    async def main(self):
        for _ in range(9):
            with contextlib.suppress(Exception):
                await reply_instruction(self.task, tools=TOOLS)
"""
NO_PAY = "There is no tool 'pay'. There are: none."


class Chat:
    """The model calls `ask` and `pay` together. Each message goes to a new copy of the module."""

    def __init__(self, folder):
        self.folder, self.memory = folder, MemoryObject()
        self.model = ScriptedModel([[ToolCall("ask"), ToolCall("pay")], "Done."])

    async def send(self, text, tools, with_deps=True):
        shop = module(self.folder, SOURCE.replace("TOOLS", tools))["Shop"]
        self.memory = MemoryObject.from_json(self.memory.to_json())
        bot = Autogram(shop().main, model=self.model)
        await bot.reply(text, self.memory, deps=shop() if with_deps else None)

    async def finish(self, tools):
        """What the model is told of `pay`."""
        await self.send("large", tools)
        await self.send("yes", tools)
        return self.model.requests[-1].tool_results[-1].text


WAYS = [
    "pay",
    "self.pay",
    "get_deps(Shop).pay",
    "get_turn().deps.pay",
    "functools.partial(pay, where='door')",
    "tool(pay, approve=lambda call: True)",
    "*[tool(self.pay, checkpoint=True)]",
]


@pytest.mark.parametrize("item", WAYS)
async def test_a_tool_that_a_deploy_takes_off_the_list_does_not_start(tmp_path, item):
    kept = item.replace("pay", "wrap") if "lambda" in item else "wrap"
    await (chat := Chat(tmp_path)).send("hi", f"[ask, {item}, {kept}]")
    assert await chat.finish(f"[ask, {kept}]") == NO_PAY


@pytest.mark.parametrize("item", WAYS)
async def test_an_unchanged_list_keeps_its_tools(tmp_path, item):
    await (chat := Chat(tmp_path)).send("hi", f"[ask, {item}]")
    assert await chat.finish(f"[ask, {item}]") == "paid"


@pytest.mark.parametrize("before", ["self.pay", "tool(self.pay, approve=lambda call: True)"])
async def test_a_tool_with_a_new_approve_does_not_start(tmp_path, before):
    await (chat := Chat(tmp_path)).send("hi", f"[ask, {before}]")
    told = await chat.finish("[ask] + [tool(self.pay, approve=lambda call: 'Not today.')]")
    assert told == NO_PAY


@pytest.mark.parametrize(
    "tools", ["get_deps(Shop).all()", "[ask, tool(pay, approve=lambda call: bool(self))]"]
)
async def test_a_computed_list_keeps_its_tools(tmp_path, tools):
    await (chat := Chat(tmp_path)).send("hi", tools)
    assert await chat.finish(tools) == "paid"


@pytest.mark.parametrize("tools", ["[ask, get_deps(Shop).pay]", "get_deps(Shop).all()"])
async def test_a_turn_that_lacks_its_deps_fails_and_loses_no_tool(tmp_path, tools):
    await (chat := Chat(tmp_path)).send("hi", tools)
    with pytest.raises(TurnError, match=r"deps=\.\.\."):
        await chat.send("large", tools, with_deps=False)
    assert await chat.finish(tools) == "paid"
