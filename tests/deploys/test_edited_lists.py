"""A loop over a global list skips and repeats no item when a deploy edits the list."""

import asyncio
import subprocess
import sys

import pytest

from autograms_ctx import MemoryObject
from tests.deploys.deploying import Deploys, function, pasted
from tests.support.programs import HEADER, root

pytestmark = pytest.mark.asyncio

FIELD = "@dataclasses.dataclass\nclass Field:\n text: str\n asked: int = 0\n"
FORM = function("form(fields)", "for x in fields:\n await reply(x)")
LOOPS = {
    "plain": "FIELDS = ITEMS\n" + root("for x in FIELDS:\n await reply(x)"),
    "numbered": "FIELDS = ITEMS\n" + root("for _, x in enumerate(FIELDS):\n await reply(x)"),
    "backwards": "FIELDS = ITEMS[::-1]\n" + root("for x in reversed(FIELDS):\n await reply(x)"),
    "an argument": "FIELDS = ITEMS\n" + FORM + root("await form(FIELDS)"),
    "a dict": "FIELDS = dict.fromkeys(ITEMS)\n" + root("for x in FIELDS:\n await reply(x)"),
    "rows": f"{FIELD}FIELDS = [*map(Field, ITEMS)]\n"
    + root("for x in FIELDS:\n await reply(x.text)"),
}
ITEMS = ["name", "city", "consent", "zip"]
PAUSE = """
async def pause():
    _, memory = await Autogram(main).reply("hi")
    print((await Autogram(main).reply("Ada", memory))[1].to_json())
"""


def program(loop, items):
    return LOOPS.get(loop, loop).replace("ITEMS", repr(items))


@pytest.fixture(scope="module")
def paused(tmp_path_factory):
    """Gives a site whose conversation another process has paused at "city"."""
    stored = {}

    async def make(loop):
        folder = tmp_path_factory.mktemp("site")
        if loop not in stored:
            (folder / "bot.py").write_text(f"{HEADER}{program(loop, ITEMS)}\n{PAUSE}")
            code = f"import sys; sys.path[:0] = [{str(folder)!r}]; from bot import *\n"
            command = [sys.executable, "-B", "-c", code + "asyncio.run(pause())"]
            stored[loop] = await asyncio.to_thread(subprocess.check_output, command)
        site = Deploys(folder).deploy(program(loop, ITEMS))
        await site.bot.save("a", MemoryObject.from_json(stored[loop]))
        return site

    return make


@pytest.mark.parametrize(
    "items",
    [ITEMS[1:], ["title", *ITEMS], ["zip", "city", "consent", "name"], ["city"]],
    ids=["removed", "added", "swapped", "cut"],
)
@pytest.mark.parametrize("loop", LOOPS)
async def test_an_edit_of_the_items_that_were_passed_is_refused(paused, loop, items):
    if loop == "backwards" and items in (ITEMS[1:], ["title", *ITEMS]):
        items = [*ITEMS, "more"]  # Its index counts from the other end.
    error = await (await paused(loop)).deploy(program(loop, items)).refusal()
    assert "would skip or repeat an item, as FIELDS has changed" in error.cause


@pytest.mark.parametrize("loop", LOOPS)
async def test_the_same_list_goes_on_in_another_process(paused, loop):
    assert await (await paused(loop)).say("Bath") == "consent"


@pytest.mark.parametrize("loop", ["plain", "numbered", "an argument", "rows"])
async def test_the_items_to_come_are_todays(paused, loop):
    site = (await paused(loop)).deploy(program(loop, ["name", "city", "street", "zip", "land"]))
    assert await site.say("Bath") == "street"


async def test_a_list_that_a_helper_words_may_grow(paused):
    loop = LOOPS["an argument"].replace("reply(x)", "reply(f'Your {x}?')")
    site = (await paused(loop)).deploy(program(loop, [*ITEMS, "land"]))
    assert await site.say("Bath") == "Your consent?"


async def test_a_row_may_have_other_counts(paused):
    site = (await paused("rows")).deploy(program("rows", ITEMS).replace("int = 0", "int = 1"))
    assert await site.say("Bath") == "consent"


async def test_the_migration_that_is_shown_gives_the_rest(paused):
    site, after = await paused("plain"), program("plain", ITEMS[1:])
    error = await site.deploy(after).refusal()
    site.deploy(pasted(after, error.migration.replace("FILL_IN", "FIELDS[1:]")))
    assert [await site.say("Bath"), await site.say("yes")] == ["consent", "zip"]


async def test_a_copy_keeps_its_items(paused):
    loop = LOOPS["plain"].replace("in FIELDS", "in list(FIELDS)")
    assert await (await paused(loop)).deploy(program(loop, ITEMS[1:])).say("Bath") == "consent"


async def test_a_list_that_changes_in_one_process_does_so_as_in_plain_python(tmp_path):
    await (site := Deploys(tmp_path)).deploy(program("plain", ITEMS)).say("hi", "Ada")
    del site.module["FIELDS"][0]
    assert await site.say("Bath") == "zip"
