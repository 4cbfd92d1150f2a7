"""The proof that a function's source is the imported code, when other tools have had their say."""

import importlib.util
import marshal
import os
import py_compile
import subprocess
import sys
import types

import pytest

from tests.support.programs import HEADER, root
from tests.support.services import installed, need

PROGRAM = HEADER + root("""\
    answer = await reply("?")
    if answer:  #...
        return "old " + answer
    return "nothing"
""")
DRIVE = """
import asyncio, os, pathlib, bot
from autograms_ctx import *
{}
async def drive():
    _, memory = await Autogram(bot.make()).reply("hi")
    return (await Autogram(bot.make()).reply("a", memory))[0]
try:
    print(asyncio.run(drive()))
except PauseError as error:
    print(error)
"""
EDIT = """
path = pathlib.Path("bot.py")
second = int(path.stat().st_mtime)
path.write_text(path.read_text().replace({!r}, {!r}))
os.utime(path, (second + 0.9, second + 0.9))
"""


def python(script, folder):
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONPYCACHEPREFIX"}
    command = [sys.executable, "-c", script]
    return subprocess.check_output(command, cwd=folder, env=environment, text=True).strip()


def otherwise(code):
    """Code that does the same, with an exception table that this compiler would not write."""
    constants = [otherwise(c) if isinstance(c, types.CodeType) else c for c in code.co_consts]
    unreachable = bytes([0x80 | 0x7F, 0x3F, 1, 0, 0])
    table = code.co_exceptiontable + unreachable
    return code.replace(co_consts=tuple(constants), co_exceptiontable=table)


def cache_as_another_patch_version(folder, mode=py_compile.PycInvalidationMode.TIMESTAMP):
    header, _, function = PROGRAM.partition("@")
    lines = "".join(f" {line}\n" for line in f"@{function}".splitlines())
    (path := folder / "bot.py").write_text(f"{header}def make():\n{lines} return main\n")
    os.utime(path, (1e9, 1e9))
    cache = folder / "__pycache__" / os.path.basename(importlib.util.cache_from_source(path))
    py_compile.compile(path, cache, doraise=True, invalidation_mode=mode)
    data = cache.read_bytes()
    cache.write_bytes(data[:16] + marshal.dumps(otherwise(marshal.loads(data[16:]))))
    os.utime(cache, (1e9 + 0.5, 1e9 + 0.5))


@pytest.mark.parametrize("mode", py_compile.PycInvalidationMode)
def test_a_pyc_from_another_patch_version(tmp_path, mode):
    cache_as_another_patch_version(tmp_path, mode)
    assert python(DRIVE.format(""), tmp_path) == "old a"


@pytest.mark.parametrize("mode", py_compile.PycInvalidationMode)
@pytest.mark.parametrize("edit", [("old", "new"), ("if answer:  #...", "if not answer: #")])
def test_an_edit_of_the_same_size_and_second_is_still_refused(tmp_path, edit, mode):
    cache_as_another_patch_version(tmp_path, mode)
    assert "not the code that was imported" in python(DRIVE.format(EDIT.format(*edit)), tmp_path)


RELOADED = (
    HEADER
    + '''
@autograms_function()
async def helper():
    # A comment, which autoreload leaves out.
    answer = await reply("helper v1")
    return f"{answer} v1"

@autograms_function()
async def main():
    set_system_prompt("prompt")
    first = await reply("main v1")
    return f"{first} {await helper()} v1"

class Bot:
    @autograms_function()
    async def run(self):
        """Asks,
        and asks again."""
        set_system_prompt("prompt")
        first = await reply("main v1")
        return f"{first} {await helper()} v1"
'''
)
NOTEBOOK = """
import os, pathlib
from IPython import InteractiveShell
shell = InteractiveShell.instance(ipython_dir=".")
def cell(text):
    shell.run_cell(text).raise_error()
def edit(number):
    path = pathlib.Path("bot.py")
    later = path.stat().st_mtime + 10
    text = path.read_text().replace(f"main v{{number - 1}}", f"main v{{number}}")
    path.write_text("# More.\\n" + text.replace(f"helper v{{number - 1}}", f"helper v{{number}}"))
    os.utime(path, (later, later))
cell("%load_ext autoreload")
cell("%autoreload {mode}")
cell("import bot; from autograms_ctx import *; kept = Autogram({root})")
cell("_, memory = await kept.reply('hi')")
for number in (2, 3):
    edit(number)
    cell("for text in 'ab': print((await {bot}.reply(text, memory))[0])")
    cell("print(memory.system_prompt, (await {bot}.reply('again', memory))[0])")
"""


@pytest.mark.parametrize("bot", ["kept", "Autogram({})"])
@pytest.mark.parametrize("function", ["bot.main", "bot.Bot().run"])
@pytest.mark.parametrize("mode", ["2", "2 --full"])
def test_autoreload_counts_as_an_edit(tmp_path, mode, function, bot):
    need("tools", installed("IPython"), "install ipython")
    (tmp_path / "bot.py").write_text(RELOADED)
    said = python(NOTEBOOK.format(mode=mode, root=function, bot=bot.format(function)), tmp_path)
    assert said.splitlines() == [
        line for n in (2, 3) for line in (f"helper v{n}", "a b v1 v1", f"prompt main v{n}")
    ]
