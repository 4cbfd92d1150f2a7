"""`check`, `show` and `chat`, on programs that have forms."""

import asyncio
import functools
import json
import os
import re
import subprocess
import sys

import pytest

from autograms_ctx import ResumeError
from tests.support.processes import run_cli
from tests.support.programs import HEADER, converse, module

FORMS = """
import functools
from typing import Literal
from autograms_ctx import forms
from autograms_ctx.forms import *

@dataclasses.dataclass
class Order:
    name: str
    note: str | None
    size: Literal["S", "L"]
    count: int
"""


@pytest.fixture
def cli(tmp_path):
    return functools.partial(run_cli, tmp_path)


def write(folder, source):
    (folder / "bot.py").write_text(text := HEADER + FORMS + source)
    return text.splitlines()


REFUSED = """
async def plain(): await confirm("?")  # not decorated
async def aside(text): await ask("?")  # not decorated
async def approve(call): return await confirm("?")  # not decorated
async def handler(text): await choose("?", ["a"])  # not decorated
def pay(): "Pay."
@autograms_function()
async def asks(*values): await reply("?")

@autograms_function(on_message=handler)
async def chatbot():
    await plain()
    await fill(Order, otherwise=aside)
    await say_instruction("Help.", tools=[tool(pay, approve=approve)])
    await asyncio.gather(forms.ask("?"))  # another task
    await fill(Order, check=asks)  # each message
    await fill(Order, options={"name": functools.partial(asks, 1)})  # each message
    await fill(Order, confirm=lambda order: confirm("?"))  # each message
"""
ALLOWED = """
def pay(): "Pay."
def refund(): "Refund."
REFUND = tool(refund, approve=lambda call: confirm("?"))
async def ask(question): return "a"
async def names(values): return [await ask("?")]
@autograms_function()
async def job(*text): await reply("?")
JOBS = {"Job": job}

@autograms_function()
async def chatbot():
    await say_instruction("Help.", tools=[tool(pay, approve=lambda call: confirm("?")), REFUND])
    await fill(Order, options={"name": names}, confirm=ask, otherwise=job)
    await fill(Order, options={"name": {"Job": job}, "note": JOBS, "size": lambda values: JOBS})
    await ask("?")
"""


def test_check_finds_each_form_that_cannot_pause(cli, tmp_path):
    lines, done = write(tmp_path, REFUSED), cli("check", "bot.py")
    found = {int(n): cause for n, cause in re.findall(r"bot.py:(\d+) in (.*)", done.stdout)}
    marked = {n: line.partition("  # ")[2] for n, line in enumerate(lines, 1) if "  # " in line}
    assert (done.returncode, found.keys()) == (1, marked.keys())
    assert all(marked[n] in found[n] for n in marked)


def test_check_counts_forms_and_raises_no_false_alarm(cli, tmp_path):
    write(tmp_path, ALLOWED)
    done = cli("check", "bot.py")
    assert (done.returncode, done.stdout) == (0, "4 awaits lead to a question, 0 findings\n")


MAIN = "\n@autograms_function()\nasync def main():\n    x = await {}\n    return repr(x)\n"
MENDED = """
{migration}
@autograms_function(migrate=mend_main)
async def main():
    if False:
        x = await {old}
    else:
        x = await {new}
    return repr(x)
"""


@pytest.mark.parametrize(
    ("old", "new", "result"),
    [
        ("reply('Age?')", "ask('Age?', int)", "'30'"),
        ("ask('Age?', int)", "reply('Age?')", "30"),
        ("reply('Age?')", "fill(Order)", "'30'"),
        ("ask('Age?', int)", "choose('Age?', ['30'])", "30"),
    ],
)
def test_the_advice_mends_a_question_that_is_now_of_another_kind(tmp_path, old, new, result):
    def talk(source, message, memory=None):
        main = module(tmp_path, FORMS + source)["main"]
        return asyncio.run(converse(main, message, memory=memory))

    _, memory = talk(MAIN.format(old), "")
    with pytest.raises(ResumeError) as raised:
        talk(MAIN.format(new), "30", memory)
    migration = raised.value.migration
    callee, label = re.search(r"await (\w+)\(\.\.\., (label=.*)\)", migration).groups()
    assert old.startswith(callee) and ("Keep its arguments" in migration) == (callee != "reply")
    mended = MENDED.format(migration=migration, old=f"{old[:-1]}, {label})", new=new)
    assert talk(mended, "30", memory)[0] == [result]


SHOP = """
@autograms_function()
async def outer(text):
    return text == "help" and bool(await reply("With what?"))

@autograms_function()
async def inner(text):
    return text == "rate" and bool(await ask("Stars?", int))

@autograms_function(on_message=inner)
async def order():
    return await fill(Order, given={"size": "S"}, confirm=lambda order: "Send it?")

@autograms_function(on_message=outer)
async def chatbot():
    await order()
"""


def shown(cli, tmp_path, messages, *options):
    write(tmp_path, SHOP)
    cli("chat", "bot.py", "--store", "s.db", input=messages)
    (tmp_path / "bot.py").unlink()
    return cli("show", "--store", "s.db", "--id", "terminal", *options).stdout


def test_show_prints_a_form_without_its_code(cli, tmp_path):
    assert shown(cli, tmp_path, "Ann\x1b[2J\nSkip\n").splitlines()[-4:] == [
        "    fill(), asking for count",
        '      name: "Ann\\u001b[2J"',
        "      note: skipped",
        "      size: given by the program",
    ]


def test_show_gives_a_form_as_json(cli, tmp_path):
    assert json.loads(shown(cli, tmp_path, "Ann\nSkip\n2\n", "--json"))["forms"] == [
        {
            "depth": 1,
            "function": "fill",
            "stage": "confirm",
            "field": None,
            "answers": {"name": "Ann", "note": None, "count": "2"},
            "guess": {},
            "given": ["size"],
        }
    ]


def test_show_prints_nested_handlers(cli, tmp_path):
    stack = re.sub(", line.*", "", shown(cli, tmp_path, "rate\nhelp\n").rpartition("\n\n")[2])
    assert stack.splitlines()[4:] == [
        '    handler of order, with the message "rate"',
        '      interrupted: "What is the name?"',
        "    inner",
        "      ask(), asking",
        '      handler of chatbot, with the message "help"',
        '        interrupted: "Stars?"',
        "      outer",
    ]


def test_show_gives_nested_handlers_as_json(cli, tmp_path):
    common = {"interrupted": "reply"}
    assert json.loads(shown(cli, tmp_path, "rate\nhelp\n", "--json"))["handlers"] == [
        {"depth": 1, "owner": 1, "message": "rate", "question": "What is the name?"} | common,
        {"depth": 2, "owner": 0, "message": "help", "question": "Stars?"} | common,
    ]


NUMBERS = """
@autograms_function()
async def chatbot():
    return f"Got {await choose('How many?', [2, 1, 4])}"
"""


@pytest.mark.parametrize(("line", "last"), [("1", "Got 1"), ("/1", "Got 2"), ("/3 ", "Got 4")])
def test_chat_tells_the_number_of_a_choice_from_an_answer(cli, tmp_path, line, last):
    write(tmp_path, NUMBERS)
    assert cli("chat", "bot.py", input=f"{line}\n").stdout.splitlines()[-1] == last


@pytest.mark.parametrize("line", ["/0", "/4"])
def test_chat_sends_nothing_for_a_choice_that_is_not_offered(cli, tmp_path, line):
    write(tmp_path, NUMBERS)
    done = cli("chat", "bot.py", input=f"{line}\n")
    assert (done.returncode, done.stdout) == (1, 'How many?\n  choices: "2", "1", "4"\n')
    assert f"no choice {line}" in done.stderr


def test_chat_numbers_the_choices_at_a_terminal(tmp_path):
    write(tmp_path, NUMBERS)
    ours, theirs = pytest.importorskip("pty").openpty()
    try:
        os.write(ours, b"/quit\n")
        command = [sys.executable, "-m", "autograms_ctx", "chat", "bot.py"]
        done = subprocess.run(command, cwd=tmp_path, stdin=theirs, capture_output=True, timeout=120)
    finally:
        os.close(ours), os.close(theirs)
    assert b'choices: /1 "2", /2 "1", /3 "4"' in done.stdout
