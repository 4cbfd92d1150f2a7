"""A deploy changes `tools=` while a loop is paused in one of them."""

import pytest

from autograms_ctx import Autogram, ToolCall
from autograms_ctx.testing import ScriptedModel
from tests.pausing.modules import HEADER

pytestmark = pytest.mark.asyncio

PROGRAM = """
class Bank:
    async def pay(self) -> str:
        return "paid"

bank = Bank()

@autograms_function()
async def ask() -> str:
    return await reply("Sure?")

def refuse(call):
    return False

def listed():
    return [bank.pay]

@autograms_function()
async def chatbot():
    mine = get_deps(Bank)
    while True:
        await reply_instruction("Help.", tools={})
"""
REFUSED, GONE = "This call was not approved", "There is no tool 'pay'"


@pytest.mark.parametrize(
    ("before", "after", "told"),
    [
        ("[ask, bank.pay]", "[ask]", GONE),
        ("[ask]", "[ask, bank.pay]", "paid"),
        ("[ask, mine.pay]", "[ask, tool(mine.pay, approve=refuse)]", REFUSED),
        ("[ask, mine.pay]", "[ask, tool(get_deps(Bank).pay, approve=lambda call: False)]", REFUSED),
        ("[ask] + listed()", "[ask] + listed()", "paid"),
        ("[ask] + listed()", "[ask, tool(bank.pay, approve=refuse), *list()]", REFUSED),
    ],
)
async def test_the_next_call_meets_todays_list(before, after, told, tmp_path):
    def deployed(tools):
        (path := tmp_path / f"{len(list(tmp_path.iterdir()))}.py").write_text(
            HEADER + PROGRAM.format(tools)
        )
        exec(compile(path.read_text(), str(path), "exec"), scope := {"__name__": "deployed"})
        return Autogram(scope["chatbot"], model=model), scope["Bank"]()

    model = ScriptedModel([ToolCall("ask"), ToolCall("pay"), "Done."])
    bot, deps = deployed(before)
    _, memory = await bot.reply("hi", deps=deps)
    bot, deps = deployed(after)
    await bot.reply("yes", memory, deps=deps)
    assert model.requests[-1].tool_results[0].text.startswith(told)
