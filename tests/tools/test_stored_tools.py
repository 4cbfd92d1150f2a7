"""Tools and toolsets across a pause, and across a deploy during it."""

import json
import sys
import textwrap
import types

import pytest

from autograms_ctx import Autogram, MemoryObject, PauseError, ResumeError
from tests.support.programs import converse, module

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


SERVICES = """
import functools
from mcp import StdioServerParameters
from autograms_ctx.mcp import MCPToolset

def old(call): return True
def new(call): return True
def server(name): return MCPToolset("http://127.0.0.1:9/SECRET", name=name)

def plain(word: str): return "plain"

@tool(approve=old)
def decorated(word: str): return "decorated"

renamed = tool(plain, name="renamed", approve=old)

class Shop:
    def __init__(self, name):
        self.name, self.files = name, server("of_" + name)
        self.own = tool(self.method, name="own", approve=old)
    def method(self, word: str): return self.name
    @tool(approve=old)
    def marked(self, word: str): return self.name

shop = Shop("corner")
files = MCPToolset(StdioServerParameters(command="SECRET", env={"KEY": "SECRET"}), name="files")
"""
KEEPS = """
LISTED = [server("first"), server("second"), tool(plain, name="listed", approve=old)]

@autograms_function()
async def main():
    def nested(word: str, count: int = 1): return "nested"
    kept = ITEM
    await reply("?")
    if isinstance(kept, MCPToolset):
        return await say(kept.name)
    made = tool(kept)
    value = await made.run(made.validate({"word": "tea"}))
    kind = made.spec.parameters["properties"]["word"]["type"]
    await say(f"{made.spec.name} {value} {kind} {made.approve and made.approve.__name__}")
"""


async def across_a_deploy(folder, source, *edits):
    """The answer after the pause, from a new copy of the module with new deps."""
    before = module(folder, source)
    _, memory = await Autogram(before["main"]).reply("hi", **deps(before, "before"))
    assert "SECRET" not in memory.to_json()
    for old, new in edits:
        assert old in source
        source = source.replace(old, new)
    after = module(folder, source)
    memory = MemoryObject.from_json(memory.to_json())
    text, _ = await Autogram(after["main"]).reply("yes", memory, **deps(after, "after"))
    return text


def deps(scope, name):
    return {"deps": scope["Shop"](name)} if "Shop" in scope else {}


@pytest.mark.parametrize(
    ("item", "expected"),
    [
        ("plain", "plain plain string None"),
        ("decorated", "decorated decorated string new"),
        ("renamed", "renamed plain string new"),
        ("LISTED[2]", "listed plain string new"),
        ("tool(plain, approve=(old), name='inline')", "inline plain string old"),
        ("tool(plain, approve=lambda call: True)", "plain plain string <lambda>"),
        ("tool(decorated, name='again')", "again decorated string new"),
        ("functools.partial(decorated)", "decorated decorated string new"),
        ("nested", "nested nested string None"),
        ("tool(nested, approve=(old))", "nested nested string old"),
        ("shop.method", "method corner string None"),
        ("shop.marked", "marked corner string new"),
        ("get_deps(Shop).method", "method after string None"),
        ("get_deps(Shop).marked", "marked after string new"),
        ("get_deps(Shop).own", "own after string new"),
        ("tool(get_deps(Shop).method, approve=(old))", "method after string old"),
        ("files", "files"),
        ("shop.files", "of_corner"),
        ("LISTED[1]", "second"),
        ("get_deps(Shop).files", "of_after"),
    ],
)
async def test_an_item_of_tools_survives_with_todays_settings(tmp_path, item, expected):
    source = SERVICES + KEEPS.replace("ITEM", item)
    assert await across_a_deploy(tmp_path, source, ("approve=old", "approve=new")) == expected


@pytest.mark.parametrize(
    ("item", "edit", "expected"),
    [
        ("plain", ("def plain", "@tool(approve=new)\ndef plain"), "plain plain string new"),
        (
            "shop.method",
            ("    def method", "    @tool(approve=new)\n    def method"),
            "method corner string new",
        ),
        ("decorated", ("@tool(approve=old)\ndef", "def"), "decorated decorated string None"),
        ("LISTED[1]", ("LISTED = [", "LISTED = [server('added'), "), "second"),
        (
            "LISTED[2]",
            ("LISTED = [", "LISTED = [plain, plain, renamed, "),
            "listed plain string old",
        ),
    ],
)
async def test_an_item_is_found_after_an_edit(tmp_path, item, edit, expected):
    assert await across_a_deploy(tmp_path, SERVICES + KEEPS.replace("ITEM", item), edit) == expected


async def test_a_toolset_that_is_gone_is_not_taken_for_its_neighbour(tmp_path):
    source = SERVICES + KEEPS.replace("ITEM", "LISTED[0]")
    with pytest.raises(ResumeError, match="no longer toolset first"):
        await across_a_deploy(tmp_path, source, ('server("first"), ', ""))


async def test_a_toolset_with_no_name_cannot_be_kept(tmp_path):
    scope = module(tmp_path, SERVICES + KEEPS.replace("ITEM", "server('inline')"))
    with pytest.raises(PauseError, match=r"MCPToolset that no name leads to.*attribute of deps"):
        await converse(scope["main"], "hi")


@pytest.mark.parametrize("name", ["files", "renamed", "decorated"])
async def test_a_global_of_another_module_is_stored_by_its_name(tmp_path, monkeypatch, name):
    monkeypatch.setitem(sys.modules, "services", services := types.ModuleType("services"))
    exec("from autograms_ctx import *\n" + SERVICES, vars(services))
    services.__file__ = str(tmp_path / "services.py")
    source = f"""
        import services
        @autograms_function()
        async def main():
            kept = services.{name}
            await reply("?")
            await say(str(kept is services.{name}))
    """
    texts, _ = await converse(module(tmp_path, source)["main"], "hi", "yes")
    assert texts == ["?", "True"]


PAUSES = {
    "function": """
        @MARK
        @autograms_function()
        async def refund(amount: int):
            def double(): return 2 * amount
            return f"{await reply('Sure?')} {double()}"
    """,
    "method": """
        class Desk:
            @MARK
            @autograms_function()
            async def refund(self, amount: int):
                return f"{await reply('Sure?')} {2 * amount}"
        desk = Desk()
        refund = desk.refund
    """,
    "closure": """
        def make(factor):
            @autograms_function()
            async def refund(amount: int):
                return f"{await reply('Sure?')} {factor * amount}"
            return refund
        refund = MARK(make(2))
    """,
}
CALLS = """
def bare(function): return function

@autograms_function()
async def main():
    await say(await refund(5))
"""


@pytest.mark.parametrize(
    ("before", "after"), [("tool", "tool"), ("bare", "tool"), ("tool", "bare")]
)
@pytest.mark.parametrize("kind", PAUSES)
async def test_a_paused_function_is_found_behind_its_tool(tmp_path, kind, before, after):
    source = f"{CALLS}MARK = {before}\n{textwrap.dedent(PAUSES[kind])}"
    edit = f"MARK = {before}", f"MARK = {after}"
    assert await across_a_deploy(tmp_path, source, edit) == "yes 10"


async def test_a_tool_is_stored_by_public_names(tmp_path):
    scope = module(tmp_path, SERVICES + KEEPS.replace("ITEM", "tool(plain, name='inline')"))
    _, memory = await converse(scope["main"], "hi")
    assert '["name", "", "autograms_ctx", ".Tool"]' in json.dumps(json.loads(memory.to_json()))
