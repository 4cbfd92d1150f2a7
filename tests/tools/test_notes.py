"""`check` points at the lines that meet an exception to the law, and at no others."""

import os
import re
import subprocess
import sys
import sysconfig
import venv

import pytest

from tests.pausing.modules import HEADER
from tests.support.services import ROOT

PROGRAM = """
import json
TABLE, ROWS, LOG = {}, [], []
def row_of(key):
    return TABLE[key]
def add(items, item):
    items.append(item)
@autograms_function()
async def fill(row, own):
    row["n"] = await reply("?")  # COPY
    own["n"] = await reply("?")
@autograms_function()
async def chatbot():
    notes, published = TABLE["k"], []
    found, deps = row_of("k"), get_turn().deps
    photos = get_turn().deps.photos  # DEPS
    client = deps.client  # DEPS
    notes.append("before the pause")
    TABLE["mine"] = published
    await reply("?")
    notes.append(1)  # COPY
    add(found["notes"], 1)  # COPY
    published.append(1)  # COPY
    return photos, client, deps, await rest(), await fill(TABLE["k"], {})
@autograms_function()
async def rest():
    log, own, loaded, done = LOG, {}, json.loads("[]"), False
    asyncio.get_running_loop().call_later(1, lambda: done)  # CLOSURE
    for row in ROWS:
        row["n"] = await reply("?")  # COPY
    for item in ROWS:
        item.append(await reply("?"))
    for each in TABLE["k"].values():
        each.append(await reply("?"))  # COPY
    log.append(1), loaded.append(1)
    own["n"], done = 1, True
    again = TABLE["k"]
    again.append(await reply("?"))
    early, cart = TABLE["k"], get_turn().deps.carts.find("ann")
    saved = get_turn().deps.users.find("ann")
    await reply("?")
    early["notes"].append(await reply("?"))  # COPY
    cart.append(1)  # COPY
    saved.name = "Ann"
    get_turn().deps.users.save(saved)
"""


def check(target, cwd, python=sys.executable, **options):
    command = [python, "-m", "autograms_ctx", "check", target]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, **options)


@pytest.fixture(scope="module")
def checked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("notes")
    (folder / "bot.py").write_text(HEADER + PROGRAM)
    return check("bot.py", folder)


@pytest.mark.parametrize(
    ("mark", "words"),
    [("COPY", "it is a copy"), ("DEPS", "next turn's deps"), ("CLOSURE", "may outlive the turn")],
)
def test_the_lines_that_are_noted(checked, mark, words):
    lines = enumerate((HEADER + PROGRAM).splitlines(), 1)
    noted = re.findall(rf"bot\.py:(\d+) in \w+: note: .*{words}", checked.stdout)
    assert list(map(int, noted)) == [number for number, line in lines if line.endswith(mark)]


def test_a_note_is_no_failure(checked):
    assert (checked.returncode, checked.stderr) == (0, "")


def test_a_bot_that_is_installed_among_the_libraries(tmp_path):
    venv.create(env := tmp_path / "env")
    (package := next(env.glob("lib/*/site-packages")) / "shop").mkdir()
    (package / "steps.py").write_text(HEADER + "async def ask():\n await reply('?')\n")
    bot = "from . import steps\n@autograms_function()\nasync def chatbot():\n await steps.ask()\n"
    (package / "__init__.py").write_text(HEADER + bot)
    path = os.pathsep.join([str(ROOT), sysconfig.get_path("purelib")])
    done = check("shop", tmp_path, env / "bin/python", env=os.environ | {"PYTHONPATH": path})
    assert re.search(r"steps.py:3 in ask: cannot pause: .*not decorated", done.stdout)
    assert done.returncode == 1
