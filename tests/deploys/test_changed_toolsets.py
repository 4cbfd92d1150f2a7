"""A deploy changes the tools of a loop that is paused in one of them."""

import pytest

from autograms_ctx import ToolCall
from autograms_ctx.testing import ScriptedModel
from tests.deploys.deploying import Deploys, pasted
from tests.support.programs import root

pytestmark = pytest.mark.asyncio

PROGRAM = """\
import functools
from autograms_ctx import say_instruction as tell
RAN = []

@autograms_function()
async def ask() -> str:
    return await reply("Sure?")

def wipe(what: str = "all") -> str:
    RAN.append(what)
    return "wiped"

def basics():
    return [ask]

@autograms_function()
async def agent(offered):
    await say_instruction("Help.", tools=offered)
"""
GUARDED = "tool(wipe, approve=lambda call: False)"
# Each is the rest of the module, and the root's body.
WAYS = {
    "in the call": ("", "await say_instruction('Help.', tools=[ask, ITEM])"),
    "in a local": ("", "tools = [ask, ITEM]\nawait say_instruction('Help.', tools=tools)"),
    "appended": ("", "t = [ask]\nt.append(ITEM)\nawait say_instruction('Help.', tools=t)"),
    "under an alias": ("", "await tell('Help.', tools=[ask, ITEM])"),
    "beside a helper's": ("", "await say_instruction('Help.', tools=[*basics(), ITEM])"),
    "in a helper": ("def more(): return [ask, ITEM]", "await tell('Help.', tools=more())"),
    "in a global": ("TOOLS = [ask, ITEM]", "await say_instruction('Help.', tools=TOOLS)"),
    "in part of one": ("T = {'a': [ITEM]}", "await tell('Help.', tools=[ask, *T['a']])"),
    "from the caller": ("", "await agent([ask, ITEM])"),
    "in keywords": ("", "o = {'tools': [ask, ITEM]}\nawait say_instruction('Help.', **o)"),
    "in a partial": ("go = functools.partial(tell, tools=[ask, ITEM])", "await go('Help.')"),
    "in a class": ("class Kit: tools = [ask, ITEM]", "await tell('Help.', tools=Kit.tools)"),
}


def program(way, item):
    rest, body = WAYS[way]
    return f"{PROGRAM}{rest}\n{root(body)}".replace("ITEM", item)


async def ran(folder, before, after):
    """What `wipe` has done, if the model calls it after the deploy."""
    model = ScriptedModel([ToolCall("ask"), ToolCall("wipe"), "Done."])
    await (site := Deploys(folder)).deploy(before, model=model).say("hi")
    assert await site.deploy(after, model=model).bot.check_stored() == []
    assert await site.say("yes") == "Done."
    assert model.requests[1].tool_results[0].text == "yes"
    return site.module["RAN"]


def labelled(source):
    """An await of a helper is not found by a first argument that has changed."""
    source = source.replace("agent(offered)", "agent(offered, label)")
    return source.replace("])", "], label='l')") if "await agent" in source else source


@pytest.mark.parametrize("item", [GUARDED, "*[]"])
@pytest.mark.parametrize("way", WAYS)
async def test_a_tool_that_is_guarded_or_removed_does_not_run(tmp_path, way, item):
    before, after = program(way, "wipe"), program(way, item)
    after = after.replace("t.append(*[])", "pass")
    assert await ran(tmp_path, labelled(before), labelled(after)) == []


@pytest.mark.parametrize(
    ("old", "new"),
    [('    return "wiped"', '    return "gone"'), ("main():\n", "main():\n print('Began.')\n")],
)
@pytest.mark.parametrize("way", WAYS)
async def test_another_edit_leaves_the_loop_its_tools(tmp_path, way, old, new):
    before = labelled(program(way, "wipe"))
    assert await ran(tmp_path, before, before.replace(old, new)) == ["all"]


async def test_a_tool_that_is_put_under_a_condition_does_not_run(tmp_path):
    before = program("appended", "wipe")
    assert await ran(tmp_path, before, before.replace("t.append", "if RAN: t.append")) == []


async def test_a_tool_follows_a_decorator_that_it_is_given(tmp_path):
    before = program("in a local", "wipe")
    after = before.replace("def wipe", "@tool(approve=lambda call: False)\ndef wipe")
    assert await ran(tmp_path, before, after) == []


async def test_a_tool_that_a_decorator_no_longer_lists_does_not_run(tmp_path):
    listing = "TOOLS = [ask]\ndef listed(f):\n TOOLS.append(f)\n return f\n@listed\ndef wipe"
    before = PROGRAM.replace("def wipe", listing) + root("await tell('Help.', tools=TOOLS)")
    assert await ran(tmp_path, before, before.replace("@listed\n", "")) == []


async def test_a_bound_value_is_the_stored_one(tmp_path, monkeypatch):
    monkeypatch.setenv("WHAT", "tmp")
    source = program("in the call", "functools.partial(wipe, WHAT)")
    source = "import os\nWHAT = os.environ['WHAT']\nos.environ['WHAT'] = 'thesis'\n" + source
    assert await ran(tmp_path, source, source) == ["tmp"]


async def test_the_next_loop_has_the_new_list(tmp_path):
    before = PROGRAM + root("while True:\n await reply_instruction('Help.', tools=[ask])")
    model = ScriptedModel([ToolCall("ask"), "Done.", ToolCall("wipe"), "Wiped."])
    await (site := Deploys(tmp_path)).deploy(before, model=model).say("hi")
    await site.deploy(before.replace("tools=[ask]", "tools=[ask, wipe]"), model=model).say(
        "y", "go"
    )
    assert [len(request.tools) for request in model.requests] == [1, 0, 2, 2]


CHAT = "while True:\n await reply_instruction('Help.', tools={})"
CHATTING = PROGRAM.replace(
    'await say_instruction("Help.", tools=offered)',
    "while True: await reply_instruction('Help.', tools=offered)",
)


async def chatted(folder, before, after, first):
    """The site after the deploy. The model has begun with `first`, and will call `wipe`."""
    model = ScriptedModel([first, ToolCall("wipe"), "Done.", ToolCall("wipe"), "Done."])
    await (site := Deploys(folder)).deploy(before, model=model).say("hi")
    return site.deploy(after, model=model), model


@pytest.mark.parametrize("first", ["Hello.", ToolCall("ask")])
@pytest.mark.parametrize(
    "body",
    [
        "tools = [ask, ITEM]\n" + CHAT.format("tools"),
        "one = ITEM\n" + CHAT.format("[ask, one]"),
        "tools = [ask, ITEM]\nawait agent(tools)",
    ],
)
async def test_tools_that_a_variable_keeps_for_later_loops_need_a_migration(tmp_path, body, first):
    before, after = (CHATTING + root(body.replace("ITEM", x)) for x in ("tool(wipe)", GUARDED))
    site, model = await chatted(tmp_path, before, after, first)
    error = await site.refusal()
    assert "holds the tools that an earlier version" in error.cause
    new = GUARDED if "one" in body else f"[ask, {GUARDED}]"
    await site.deploy(pasted(after, error.migration.replace("FILL_IN", new)), model=model).say("y")
    await site.say("again")
    assert "not approved" in model.requests[-1].tool_results[-1].text
    assert site.module["RAN"] == []


async def test_a_variable_that_holds_a_global_list_needs_no_migration(tmp_path):
    body = root("tools = TOOLS\n" + CHAT.format("tools"))
    before, after = (f"{CHATTING}TOOLS = [{x}]\n{body}" for x in ("wipe", GUARDED))
    site, _ = await chatted(tmp_path, before, after, "Hello.")
    assert (await site.say("y"), site.module["RAN"]) == ("Done.", [])
