"""The call that has the tools is edited while one of them is paused."""

import pytest

from autograms_ctx import ToolCall
from autograms_ctx.testing import FunctionModel
from tests.deploys.deploying import function, pasted
from tests.support.programs import root

pytestmark = pytest.mark.asyncio

HOURS = "def hours() -> str:\n return 'nine to five'\n"
PROGRAM = (
    HOURS
    + function("ask()", "return await reply('Why?')")
    + root("while True:\n await reply_instruction('Help.', tools=[hours, ask])")
)
MODEL = FunctionModel(lambda r: r.tool_results[0].text if r.tool_results else ToolCall("ask", {}))


def edited(changes):
    source = PROGRAM
    for old, new in changes.items():
        source = source.replace(old, new)
    return source


@pytest.mark.parametrize(
    "changes",
    [
        {HOURS: HOURS + "def town() -> str:\n return 'Bath'\n", "[hours": "[town, hours"},
        {HOURS: "", "hours, ": ""},
        {", ask]": "]"},
        {"ask])": "ask], timeout=1e6)"},
        {"Help.": "Assist."},
    ],
)
async def test_needs_nothing(site, changes):
    assert await site.deploy(PROGRAM, model=MODEL).say("hi") == "Why?"
    assert await site.deploy(edited(changes), model=MODEL).bot.check_stored() == []
    assert await site.say("X") == "X"


@pytest.mark.parametrize(
    "changes",
    [{"ask": "enquire"}, {"Help.": "Assist.", "hours, ": ""}, {"ask": "enquire", "hours, ": ""}],
)
async def test_needs_what_is_shown(site, changes):
    await site.deploy(PROGRAM, model=MODEL).say("hi")
    error = await site.deploy(edited(changes), model=MODEL).refusal()
    assert await site.deploy(pasted(edited(changes), error.migration), model=MODEL).say("X") == "X"


async def test_the_loop_does_not_go_on_at_another_kind_of_call(site):
    labelled = PROGRAM.replace("ask])", "ask], label='l')")
    await site.deploy(labelled, model=MODEL).say("hi")
    plain = labelled.replace("reply_instruction('Help.', tools=[hours, ask]", "reply('Sure?'")
    error = await site.deploy(plain, model=MODEL).refusal()
    assert error.cause == (
        "the conversation waits in reply_instruction(), "
        "but the await at line 11 of the new code now calls reply()"
    )


GRANT = "from pydantic import Field\ndef grant(system: str) -> str:\n return 'granted'\n"
APPROVED = (
    function("manager(call)", "return await wait_for_event('verdict')")
    + GRANT
    + root("await say_instruction('Help.', tools=[tool(grant, approve=manager)])")
)


@pytest.mark.parametrize(
    ("old", "new", "warning"),
    [
        ("'granted'", "'granted' + ''", None),
        ("system: str", "system: str, days: int = 1", None),
        (
            "system: str",
            "system: str, by: str = Field(default_factory=lambda: get_turn().key)",
            None,
        ),
        ("grant(system", "allow(system", "no longer a tool 'grant'"),
        ("system: str", "name: str", "no longer fit 'grant'"),
    ],
)
async def test_the_check_warns_of_an_approval_that_would_be_lost(site, caplog, old, new, warning):
    call = ToolCall("grant", {"system": "wiki"})
    model = FunctionModel(lambda r: r.tool_results[0].text if r.tool_results else call)
    await site.deploy(APPROVED, model=model).say("hi")
    source = APPROVED.replace(old, new)
    source = source.replace("tool(grant", "tool(allow") if "allow" in new else source
    bot = site.deploy(source, model=model).bot
    assert await bot.check_stored() == []
    assert [warning in text for text in caplog.messages] == [True] * bool(warning)
    assert ((await bot.send_event("a", "verdict", True)).reply == "granted") == (not warning)
