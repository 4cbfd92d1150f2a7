"""Pausing under the tools and circumstances that change how code is loaded or run."""

import bdb
import decimal
import json
import subprocess
import sys
import traceback

import pytest

from autograms_ctx import (
    AutogramsError,
    Limits,
    MemoryObject,
    PauseError,
    ResumeError,
    autograms_function,
    reply,
    use_memory,
)
from tests.support.programs import HEADER, converse, module, root
from tests.support.services import installed, need

DRIVE = """
async def drive():
    bot, memory = Autogram(main), MemoryObject()
    for text in ("hi", "a", "b"):
        said, memory = await bot.reply(text, MemoryObject.from_json(memory.to_json()))
    print("said", said)
"""
PROGRAM = root("""\
    total = ""
    for n in range(2):
        try:
            assert (answer := await reply("?")), "blank"
        except OSError:
            total = "never"
        if asyncio.iscoroutine(n):
            total = "never"
        total += answer if __debug__ else await reply("optimised")
    return total
""")


def python(*arguments, cwd):
    return subprocess.check_output([sys.executable, *arguments], cwd=cwd, text=True)


@pytest.mark.asyncio
async def test_with_asserts_that_pytest_has_rewritten():
    @autograms_function()
    async def main():
        first = await reply("1")
        assert first == "a" and len(first) > -1
        assert await reply("2") == "b", "wrong"
        return first

    assert (await converse(main, "", "a", "b"))[0] == ["1", "2", "a"]
    with pytest.raises(AssertionError, match="wrong"):
        await converse(main, "", "a", "c")


def test_optimised(tmp_path):
    (tmp_path / "bot.py").write_text(HEADER + PROGRAM + DRIVE + "asyncio.run(drive())")
    assert python("-O", "bot.py", cwd=tmp_path) == "said ab\n"


def test_under_coverage(tmp_path):
    need("tools", installed("coverage"), "install coverage")
    source = HEADER + PROGRAM + DRIVE + "asyncio.run(drive())"
    (tmp_path / "bot.py").write_text(source)
    assert (
        python("-m", "coverage", "run", "--include=bot.py", "bot.py", cwd=tmp_path) == "said ab\n"
    )
    report = json.loads(python("-m", "coverage", "json", "-q", "-o", "-", cwd=tmp_path))
    missing = [
        source.splitlines()[n - 1].strip() for n in report["files"]["bot.py"]["missing_lines"]
    ]
    assert missing == ["except OSError:", 'total = "never"', 'total = "never"']


def test_in_notebook_cells(tmp_path):
    need("tools", installed("IPython"), "install ipython")
    first = HEADER + root("return f'{asyncio.iscoroutine(0)} ' + await reply('?')")
    cells = [
        first + "\n_, memory = await Autogram(main).reply()",
        "# run again\n" + first + "\nprint((await Autogram(main).reply('a', memory))[0])",
    ]
    script = (
        "from IPython import InteractiveShell\nshell = InteractiveShell.instance(ipython_dir='.')\n"
    )
    script += f"for cell in {cells!r}: shell.run_cell(cell).raise_error()"
    assert python("-c", script, cwd=tmp_path) == "False a\n"


@pytest.mark.asyncio
async def test_a_debugger_sees_only_the_lines_that_run(tmp_path):
    main, lines = module(tmp_path, PROGRAM)["main"], []
    source = (tmp_path / "bot.py").read_text().splitlines()

    class Debugger(bdb.Bdb):
        def user_line(self, frame):
            if frame.f_code.co_name == "main" and frame.f_lineno > frame.f_code.co_firstlineno + 1:
                lines.append(source[frame.f_lineno - 1].split()[0])

    _, memory = await converse(main, "hi")
    debugger, tracer = Debugger(), sys.gettrace()
    debugger.reset()
    sys.settrace(debugger.trace_dispatch)
    try:
        await converse(main, "a", memory=memory)
    finally:
        sys.settrace(tracer)
    assert list(dict.fromkeys(lines)) == ["assert", "if", "total", "for", "try:"]


@pytest.mark.asyncio
async def test_a_traceback_keeps_line_and_column(tmp_path):
    main = module(tmp_path, root("return 1 + int(await reply('?')) + 2"))["main"]
    with pytest.raises(ValueError, match="literal") as caught:
        await converse(main, "", "x")
    last = traceback.extract_tb(caught.tb)[-1]
    line = (tmp_path / "bot.py").read_text().splitlines()[last.lineno - 1]
    assert line[last.colno : last.end_colno] == "int(await reply('?'))"


@pytest.mark.asyncio
@pytest.mark.parametrize("change", ["edit", "reorder", "delete"])
async def test_the_file_changes_after_the_import(tmp_path, change):
    source = root("await reply('old')\nreturn 'old'")
    factory = (
        "def make():\n" + "".join(f" {line}\n" for line in source.splitlines()) + " return main"
    )
    scope, path = module(tmp_path, f"{source}\n{factory}"), tmp_path / "bot.py"
    if change == "delete":
        path.unlink()
    else:
        path.write_text("\n" * 5 * (change == "reorder") + path.read_text().replace("old", "newer"))
    assert (await converse(scope["main"], "", "x"))[0] == ["old", "old"]
    with pytest.raises(PauseError, match=r"no source|not the code that was imported"):
        await converse(scope["make"](), "")


@pytest.mark.asyncio
async def test_a_module_that_the_new_process_has_not_imported(tmp_path, monkeypatch):
    main = module(tmp_path, root("import colorsys\nawait reply('?')\nreturn colorsys.__name__"))[
        "main"
    ]
    _, memory = await converse(main, "")
    monkeypatch.delitem(sys.modules, "colorsys")
    with pytest.raises(ResumeError, match="colorsys is not imported"):
        await converse(main, "x", memory=memory)
    assert "colorsys" not in sys.modules


@pytest.mark.asyncio
async def test_each_turn_has_its_callers_context():
    @autograms_function()
    async def main():
        decimal.setcontext(decimal.Context(prec=3))
        await reply(str(decimal.getcontext().prec))
        return str(decimal.getcontext().prec)

    assert (await converse(main, "", "x"))[0] == ["3", "28"]


@pytest.mark.asyncio
async def test_recursion_is_never_saved_deeper_than_it_can_resume():
    @autograms_function()
    async def down(n=0):
        return await down(n + 1) if n % 50 or await reply(str(n)) else None

    memory = MemoryObject()
    with pytest.raises(AutogramsError, match="too many to rebuild"):
        for _ in range(13):
            _, memory = await converse(down, "x", memory=memory, limits=Limits(depth=1000))
    assert len(memory.stack) == 401


@pytest.mark.asyncio
async def test_outside_a_turn_even_in_a_retry_loop():
    @autograms_function()
    async def main():
        for _ in range(3):
            try:
                return await reply("?")
            except Exception:
                pass

    with use_memory() as memory:
        for call in (main, lambda: reply("?")):
            with pytest.raises(PauseError, match=r"test_environments.py:\d+.*no Autogram"):
                await call()
    assert memory.to_messages() == []
