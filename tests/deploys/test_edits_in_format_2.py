"""Release 0.2 stored too little to judge an edit by. What cannot be told is not guessed."""

import json
from pathlib import Path

import pytest

from autograms_ctx import MemoryObject, ToolCall
from autograms_ctx.testing import ScriptedModel
from tests.deploys.deploying import Deploys, pasted
from tests.support.programs import root

pytestmark = pytest.mark.asyncio

TOOLS = """\
@autograms_function()
async def ask() -> str:
    return await reply("Sure?")
def wipe() -> str:
    return "wiped"
def listed():
    return [ask, wipe]
TOOLS = [ask, wipe]
"""
# The release has answered "hi" in each of these. Its model called `ask`.
PROGRAMS = {
    "form": root("print('Charged.')\nreturn await reply('Name?')"),
    "loop": "FIELDS = ['name', 'city']\n" + root("for x in FIELDS:\n print(await reply(x), x)"),
    **{
        tools: TOOLS + root(f"await say_instruction('Help.', tools={tools})")
        for tools in ("[ask, wipe]", "TOOLS", "listed()")
    },
}


async def deployed(folder, name, old="", new="", **options):
    stored = json.loads(Path(__file__).with_name("edits_in_format_2.json").read_text())
    site = Deploys(folder).deploy(PROGRAMS[name], **options)
    await site.bot.save("a", MemoryObject.from_json(stored[name]))
    return site.deploy(PROGRAMS[name].replace(old, new), **options)


@pytest.mark.parametrize("question", ["Name?", "Your name?"])
async def test_a_function_that_is_at_most_reworded_goes_on(tmp_path, question):
    assert await (await deployed(tmp_path, "form", "Name?", question)).say("Ada") == "Ada"


async def test_any_other_edit_needs_a_migration(tmp_path):
    error = await (site := await deployed(tmp_path, "form", "print", "str")).refusal()
    assert "stored too little to tell what has moved" in error.cause
    assert await site.deploy(pasted(site.source, error.migration)).say("Ada") == "Ada"


async def test_a_loop_whose_item_has_left_its_index_is_refused(tmp_path):
    error = await (await deployed(tmp_path, "loop", "'name', ", "")).refusal()
    assert "skip or repeat" in error.cause


async def test_a_list_may_grow_at_its_end(tmp_path):
    assert await (await deployed(tmp_path, "loop", "'city'", "'city', 'zip'")).say("A") == "city"


@pytest.mark.parametrize(
    ("tools", "new", "runs"),
    [
        ("[ask, wipe]", "TOOLS = []", True),
        ("TOOLS", "TOOLS = [ask, wipe]", True),
        ("TOOLS", "TOOLS = [ask]", False),
        ("TOOLS", "TOOLS = [ask, tool(wipe, approve=lambda call: False)]", False),
        ("listed()", "TOOLS = []", False),
    ],
)
async def test_a_loop_keeps_only_tools_that_are_surely_todays(tmp_path, tools, new, runs):
    model = ScriptedModel([ToolCall("wipe"), "Done."])
    site = await deployed(tmp_path, tools, "TOOLS = [ask, wipe]", new, model=model)
    assert await site.say("yes") == "Done."
    assert (model.requests[-1].tool_results[-1].text == "wiped") == runs
