"""The program's own words in a prompt follow a deploy, or the check says that they cannot."""

import sys
import textwrap
import types
from pathlib import Path

import pytest

from autograms_ctx import Autogram, MemoryObject, RedactError
from tests.support.programs import HEADER

pytestmark = pytest.mark.anyio


def program(body, top=""):
    loop = "\nwhile True:\n    await reply(get_system_prompt() or '-')"
    body = textwrap.indent(body.replace("SET", "set_system_prompt") + loop, "    ")
    source = f"{top}\n@autograms_function()\nasync def main():\n{body}\n"
    return source.replace("ADD", "append_system_prompt")


async def after(site, old, new, caplog):
    """The prompt after the deploy, and whether the check has spoken of it."""
    await site.deploy(old).say("hi")
    assert await site.deploy(new).bot.check_stored() == []
    return await site.say("again"), "prompt" in caplog.text


@pytest.mark.parametrize(
    ("old", "new"), [("30 days", "14 days"), ("", "14 days"), (lambda: "30 days", "14 days")]
)
async def test_the_bots_prompt_follows(site, old, new):
    source = program("ADD(extract_last_user_reply())")
    await site.deploy(source, system_prompt=old).say("Ann")
    assert await site.deploy(source, system_prompt=new).say("again") == "14 days\nAnn"


async def test_the_bots_prompt_follows_when_the_root_runs_again():
    memory = MemoryObject()
    for days in ("30 days", "14 days"):
        _, memory = await Autogram(lambda: None, system_prompt=days).reply("hi", memory)
    assert memory.system_prompt == "14 days"


async def test_a_bot_with_no_prompt_leaves_the_last_and_the_check_says_so(site, caplog):
    await site.deploy(program(""), system_prompt="30 days").say("hi")
    await site.deploy(program("")).bot.check_stored()
    assert 'system_prompt=lambda: ""' in caplog.text
    assert await site.say("again") == "30 days"
    assert await site.deploy(program(""), system_prompt=lambda: "").say("again") == "-"


@pytest.mark.parametrize(
    ("body", "top"),
    [
        ("SET('30 days')", ""),
        ("ADD(text='30 ' 'days')", ""),
        ("SET(\n    '30 days',\n)", ""),
        ("SET(POLICY)", "POLICY = '30 days'"),
        ("SET(policy)", "policy = f'{30} days'"),
        (
            "if extract_last_user_reply() == 'x':\n    SET('30 years')\nelse:\n    SET('30 days')",
            "",
        ),
        ("for _ in 'a':\n    try:\n        SET('30 days')\n    finally:\n        pass", ""),
        ("helper()", "def helper():\n    ADD('30 days')"),
        (
            "Shop.helper()",
            "class Shop:\n    @classmethod\n    def helper(_):\n        ADD('30 days')",
        ),
        ("make()()", "def make():\n    def helper():\n        ADD('30 days')\n    return helper"),
        ("tell('30 days')", "from autograms_ctx import ADD as tell"),
        ("ag.ADD('30 days')", "import autograms_ctx as ag"),
    ],
)
async def test_a_literal_or_a_constant_follows(site, caplog, body, top):
    old = program(body, top)
    assert await after(site, old, old.replace("30", "14"), caplog) == ("14 days", False)


async def test_a_constant_of_another_module_follows(site, monkeypatch):
    monkeypatch.setitem(sys.modules, "words", words := types.ModuleType("words"))
    for words.POLICY in ("30 days", "14 days"):
        site.deploy(program("SET(words.POLICY)", "import words"))
        assert await site.say("hi") == words.POLICY


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("ADD('a')\nADD('b')", "ADD('A')\nADD('B')", "A\nB"),
        ("ADD('a')\nADD('a')", "ADD('A')\nADD('B')", "A\nB"),
        ("ADD('a')\nADD('a')", "ADD('a')\nADD('B')", "a\nB"),
        ("ADD('a')\nADD('b')", "ADD('')\nADD('b')", "b"),
        ("ADD('a')", "x = 1\nADD('A')", "A"),
        ("ADD('a')", "ADD(WORDS)", "Words"),
        ("ADD('a')", "if sys:\n    ADD('a')", "a"),
        ("ADD('a')", "ADD('A')\nif not sys:\n    ADD('b')", "A"),
        ("ADD('a')\nADD(str(1))\nADD('b')", "ADD('a')\nADD(str(2))\nADD('B')", "a\n1\nB"),
    ],
)
async def test_an_edit_is_matched(site, caplog, old, new, expected):
    old, new = program(old), program(new, "WORDS = 'Words'")
    assert await after(site, old, new, caplog) == (expected, False)


BRANCHES = "if sys:\n    SET({!r})\nelse:\n    SET({!r})"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("ADD('a')", ""),
        ("ADD('a')", "ADD('A')\nADD('B')"),
        ("ADD('a')", "ADD(str('A'))"),
        ("ADD('a')", "SET('A')"),
        ("ADD('a')", "if not sys:\n    ADD('For staff alone')"),
        ("ADD('a')", "await say('Hello')\nADD('A')"),
        (BRANCHES.format("a", "b"), BRANCHES.format("b", "a")),
    ],
)
async def test_the_check_names_an_edit_that_cannot_be_matched(site, caplog, old, new):
    assert await after(site, program(old), program(new), caplog) == ("a", True)


async def test_a_statement_that_has_moved_can_be_reworded_by_the_next_deploy(site):
    for body in ("ADD('a')", "if sys:\n    ADD('a')", "if sys:\n    ADD('A')"):
        text = await site.deploy(program(body)).say("hi")
    assert text == "A"


async def test_a_renamed_root_follows(site):
    await site.deploy(program("SET('30 days')")).say("hi")
    site.deploy(program("SET('14 days')").replace("main", "start"), root="start")
    assert await site.say("again") == "14 days"


NESTED = """
@autograms_function()
async def inner():
    append_system_prompt("Inner 30")
    await reply("?")
    await say(get_system_prompt())
"""


async def test_each_paused_scope_follows(site):
    old = program("SET('Outer 30')\nawait inner()", NESTED)
    await site.deploy(old).say("hi")
    assert await site.deploy(old.replace("30", "14")).say("go") == "Outer 14\nInner 14\n\nOuter 14"


async def test_a_function_that_says_its_earlier_name_follows(site):
    old = program("await inner()", NESTED)
    await site.deploy(old).say("hi")
    new = old.replace("inner()", "other()").replace("()\nasync def o", "(was='inner')\nasync def o")
    assert await site.deploy(new.replace("30", "14")).say("go") == "Inner 14\n\n-"


@pytest.mark.parametrize(
    ("body", "top"),
    [
        ("SET(f'{DAYS} days')", "DAYS = 30"),
        ("POLICY = str(30) + ' days'\nSET(POLICY)", "POLICY = '30 days'"),
        ("helper('30 days')", "POLICY = '30 days'\ndef helper(POLICY):\n    ADD(POLICY)"),
        ("global last\nlast = f'{30} days'\nSET(last)", "last = 'Another user'"),
        ("SET(user.name)", "class user:\n    name = '30 days'"),
    ],
)
async def test_a_computed_prompt_stays(site, caplog, body, top):
    old = program(body, top)
    assert await after(site, old, old.replace("30", "14"), caplog) == ("30 days", False)


async def test_a_file_that_is_newer_than_the_running_code_changes_nothing(site, tmp_path):
    old = program("helper()", "def helper():\n    ADD('30 days')")
    site.deploy(old)
    (tmp_path / "bot.py").write_text(HEADER + old.replace("30 days", "two weeks"))
    assert await site.say("hi", "again") == "30 days"
    assert await site.deploy(old.replace("30", "14")).say("again") == "14 days"


# Release 0.2 stored this, for OLD with system_prompt="Shop 30", after the message "Ann 30".
OLD = program("ADD('Outer 30')\nADD(extract_last_user_reply())\nawait inner()", NESTED)
STORED = Path(__file__).with_name("prompts_in_format_2.json").read_text()


@pytest.fixture
async def old_site(site):
    await site.deploy(OLD, system_prompt="Shop 30").bot.save("a", MemoryObject.from_json(STORED))
    return site


async def prompt_in(site):
    return (await site.bot.load("a")).stack[-1].system_prompt


async def test_an_old_conversation_follows_once_it_has_had_a_turn(old_site, caplog):
    await old_site.bot.check_stored()
    await old_site.bot.apply(func=lambda: None, conversation_id="a")
    old_site.deploy(OLD.replace("30", "14"), system_prompt="Shop 14")
    assert (await old_site.say("go")).startswith("Shop 14\nOuter 14\nAnn 30\nInner 14\n")
    assert not caplog.text


async def test_the_check_names_an_edit_that_comes_before_that_turn(old_site, caplog):
    await old_site.deploy(OLD.replace("30", "14"), system_prompt="Shop 14").bot.check_stored()
    assert "the prompt of inner" in caplog.text
    assert (await old_site.say("go")).startswith("Shop 14\nOuter 30\nAnn 30\nInner 30\n")


async def test_redact_spares_the_bots_words_in_an_old_conversation(old_site):
    await old_site.bot.redact("a", lambda text: text.replace("30", "#"))
    assert await prompt_in(old_site) == "Shop 30\nOuter 30\nAnn #\nInner 30"


async def test_redact_needs_the_code_to_change_an_old_conversations_prompt(old_site):
    eraser = Autogram(lambda: None, store=old_site.store)
    with pytest.raises(RedactError, match="the Autogram that runs"):
        await eraser.redact("a", lambda text: text.replace("30", "#"))


async def test_a_prompt_of_unknown_origin_in_format_1_stays(caplog):
    from tests.formats.v1 import program

    bot = Autogram(program.chatbot, system_prompt="Store.")
    sample = Path(program.__file__).with_name("memory.json").read_text()
    await bot.save("a", MemoryObject.from_json(sample))
    await bot.check_stored()
    assert "release 0.1" in caplog.text
    assert (await bot.reply("milk", conversation_id="a"))[1].system_prompt.startswith("Shop.")


@pytest.mark.parametrize(
    ("beside", "top"),
    [("if False: ADD('never')", ""), ("made()", "made = eval('lambda: None', {})")],
    ids=["a statement that is never reached", "a call of a function with no module"],
)
async def test_a_prompt_follows_whatever_stands_beside_it(site, caplog, beside, top):
    old, new = (program(f"SET({days!r})\n{beside}", top) for days in ("30 days", "14 days"))
    assert await after(site, old, new, caplog) == ("14 days", False)
