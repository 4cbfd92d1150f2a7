"""A user's decorator can stand around a pause if its wrapper has @autograms_function."""

import json
import subprocess
import sys

import pytest

from autograms_ctx import Autogram, PauseError
from autograms_ctx.testing import simulate
from tests.support.programs import converse, module

pytestmark = pytest.mark.anyio

WRAPS, OURS = "@functools.wraps(fn)", "@autograms_function()"
ORDERS = {"wraps on top": (WRAPS, OURS), "ours on top": (OURS, WRAPS)}

DECORATOR = """
import functools
from autograms_ctx import autograms_function

LOG = []

def logged(fn):
    {}
    {}
    async def wrapper(*args, **kwargs):
        name = fn.__name__
        LOG.append(f"before {{name}}")
        result = await fn(*args, **kwargs)
        LOG.append(f"after {{name}}")
        return result
    return wrapper
"""

PROGRAM = '''
from autograms_ctx import *
from autograms_ctx.testing import ScriptedModel

@logged
@autograms_function()
async def ask_name(greeting):
    return await reply(f"{greeting} Name?")

class Form:
    @logged
    @autograms_function()
    async def ask_city(self):
        return await reply("City?")

@logged
@autograms_function()
async def refund(order: str) -> str:
    """Refund an order."""
    reason = await reply("Reason?")
    LOG.append(f"refund {order}: {reason}")
    return "Done."

@logged
@autograms_function()
async def main():
    name = await ask_name("Hello.")
    city = await Form().ask_city()
    await say_instruction("Help.", tools=[refund])
    return f"Bye, {name} of {city}."
'''

ONE_TURN = """
import asyncio, json, pathlib, sys
from autograms_ctx import *
from autograms_ctx.testing import ScriptedModel
import shop

text, saved = sys.argv[1], pathlib.Path("memory.json")
memory = MemoryObject.from_json(saved.read_text()) if saved.exists() else MemoryObject()
model = ScriptedModel([ToolCall("refund", {"order": "A1"}) if text == "Oslo" else "Refunded."])
answer, memory = asyncio.run(Autogram(shop.main, model=model).reply(text, memory))
saved.write_text(memory.to_json())
print(json.dumps([answer, shop.LOG]))
"""


@pytest.fixture(params=ORDERS)
def decorator(request):
    return DECORATOR.format(*ORDERS[request.param])


@pytest.fixture
def python(decorator, tmp_path):
    """Runs a new process in a folder that has the decorator and the program, as two modules."""
    (tmp_path / "decorators.py").write_text(decorator)
    (tmp_path / "shop.py").write_text(
        f"from decorators import LOG, logged\n{PROGRAM}\nbot = Autogram(main)"
    )

    def run(*arguments):
        done = subprocess.run(
            [sys.executable, *arguments], cwd=tmp_path, capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def test_each_part_of_a_wrapper_runs_once_though_each_turn_has_a_new_process(python):
    turns = [json.loads(python("-c", ONE_TURN, text)) for text in ("Hi", "Ann", "Oslo", "Broken")]
    assert turns == [
        ["Hello. Name?", ["before main", "before ask_name"]],
        ["City?", ["after ask_name", "before ask_city"]],
        ["Reason?", ["after ask_city", "before refund"]],
        ["Refunded.\n\nBye, Ann of Oslo.", ["refund A1: Broken", "after refund", "after main"]],
    ]


def test_check_finds_nothing(python):
    assert "0 findings" in python("-m", "autograms_ctx", "check", "shop:bot")


async def test_simulate_finds_nothing(decorator, tmp_path):
    bot = Autogram(module(tmp_path, decorator + PROGRAM)["main"])
    simulation = await simulate(bot, conversations=20, seed=1)
    assert (simulation.findings, list(simulation.unreached)) == ([], [])


SMALL = """
{}
@autograms_function({})
async def {name}():
    return await reply("Name?")

@autograms_function()
async def main():
    return await {name}()
"""


async def test_the_decorator_twice_on_one_function(decorator, tmp_path):
    source = decorator + SMALL.format("@logged\n@logged", "", name="ask")
    _, memory = await converse(module(tmp_path, source)["main"], "Hi")
    later = module(tmp_path, source)
    assert (await converse(later["main"], "Ann", memory=memory))[0] == ["Ann"]
    assert later["LOG"] == ["after ask", "after ask"]


async def test_the_function_is_renamed_under_its_decorator(decorator, tmp_path):
    old = module(tmp_path, decorator + SMALL.format("@logged", "", name="ask"))
    _, memory = await converse(old["main"], "Hi")
    new = module(tmp_path, decorator + SMALL.format("@logged", "was='ask'", name="ask_name"))
    assert (await converse(new["main"], "Ann", memory=memory))[0] == ["Ann"]


async def test_the_refusal_of_a_plain_wrapper_names_the_remedy(tmp_path):
    source = DECORATOR.format(WRAPS, "") + SMALL.format("@logged", "", name="ask")
    with pytest.raises(PauseError, match=r"in logged.<locals>.wrapper: .* on that decorator's wr"):
        await converse(module(tmp_path, source)["main"], "Hi")
