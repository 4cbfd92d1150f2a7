"""The `autograms-ctx` command, each time in a new process."""

import asyncio
import functools
import json
import os
import re
import select
import signal
import subprocess
import sys
import sysconfig
import venv

import pytest

from autograms_ctx import Autogram
from autograms_ctx.stores import SQLiteStore
from examples import booking
from tests.support.processes import run_cli
from tests.support.programs import HEADER
from tests.support.providers.stand_in import StandIn
from tests.support.services import ROOT

COMMAND = [sys.executable, "-m", "autograms_ctx"]
BOOKING = str(ROOT / "examples/booking.py")


@pytest.fixture
def cli(tmp_path):
    return functools.partial(run_cli, tmp_path)


def test_chat_goes_on_where_it_stopped(cli, location):
    first = cli("chat", BOOKING, "--store", location, input="\ufeffbook\r\n\r\nGuest\r\n")
    assert (first.returncode, first.stdout.splitlines()[0][:7]) == (0, "Welcome")
    lines = "/prompt\n/stack\nmon\n/undo\n/undo\n/what\nfri\nyes\n/history\n"
    out = cli("chat", BOOKING, "--store", location, input=lines).stdout
    question = 'Which day suits you?\n  choices: "Monday", "Tuesday", "Friday"\n'
    assert first.stdout.endswith(question) and out.startswith(question)
    for expected in (
        "Offer only free",
        "book, line",
        "Nothing to undo",
        "no /what",
        "user: fri",
    ):
        assert expected in out
    assert "user: mon" not in out
    assert cli("show", "--store", location).stdout == "terminal\n"
    shown = json.loads(cli("show", "--store", location, "--id", "terminal", "--json").stdout)
    assert (shown["stack"][-1]["function"], shown["pending"]) == (
        "book",
        "What time suits you?",
    )


def test_a_model_error_loses_nothing(cli):
    with StandIn() as server:
        server.script += [{"text": "no", "reason": "refusal"}, {"text": "Hi \x1b[2J"}]
        target = f"{ROOT}/examples/chat.py:chatbot"
        done = cli("chat", target, "--model", "openai:m", "--base-url", server.url, input="a\nb\n")
    assert (done.returncode, done.stdout.splitlines()[-1]) == (1, "Hi \\x1b[2J")
    assert re.fullmatch("autograms-ctx: .*refused.*send it again.\n", done.stderr)
    assert server.bodies[1]["messages"][-1]["content"] == "b"


OFFICE = """
class Office:
    name = "the office"

deps = Office()
"""
WITH_DEPS = """
@autograms_function()
async def chatbot():
    await reply(f"Ask {get_deps(Office).name}.")
    await wait_for_event("paid", timeout=60, meanwhile=f"Wait for {get_deps(Office).name}.")
    await wait_until(60, meanwhile=f"Thank {get_deps(Office).name}.")
    return f"Leave {get_deps(Office).name}."
"""


@pytest.mark.parametrize("deps", ["bot.py", "office.py", "office:deps"])
def test_chat_and_simulate_pass_deps_to_every_turn(cli, tmp_path, deps):
    (tmp_path / "office.py").write_text(OFFICE)
    office = OFFICE if deps == "bot.py" else "from office import Office"
    (tmp_path / "bot.py").write_text(HEADER + office + WITH_DEPS)
    done = cli("chat", "bot.py", "--deps", deps, input="hi\n/event paid\n/wake\n")
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "Leave the office.")
    checked = cli("check", "bot.py", "--simulate", "3", "--deps", deps)
    assert "TurnError" not in checked.stdout and "simulated 3 of 3" in checked.stderr


@pytest.mark.parametrize(("deps", "words"), [("app/office.py", "Ask the"), ("twin.py", "one name")])
def test_a_deps_file_that_the_bot_has_imported_is_not_imported_again(cli, tmp_path, deps, words):
    (tmp_path / "app").mkdir()
    for name in ("app/office.py", "twin.py"):
        (tmp_path / name).write_text(OFFICE)
    (tmp_path / "app/bot.py").write_text(HEADER + "from app.office import Office" + WITH_DEPS)
    done = cli("chat", "app/bot.py", "--deps", deps)
    assert words in done.stdout + done.stderr


SLOW = """
@autograms_function()
async def chatbot():
    while await reply("Ready?") == "slow":
        await say("Working")
        await asyncio.sleep(600)
    return "Done"
"""


def test_line_editing_and_ctrl_c_at_a_terminal(tmp_path):
    pty = pytest.importorskip("pty")
    (tmp_path / "slow.py").write_text(HEADER + SLOW)
    ours, theirs = pty.openpty()
    seen = ""

    def wait_for(text):
        nonlocal seen
        start = len(seen)
        while not re.search(text, seen[start:], re.S):
            assert select.select([ours], [], [], 60)[0], seen
            seen += os.read(ours, 4096).decode()

    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    default = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    process = subprocess.Popen(
        [*COMMAND, "chat", "slow:chatbot"], cwd=tmp_path, preexec_fn=default, **streams
    )
    try:
        wait_for(r"Ready\?.*> ")
        os.write(ours, b"low\x01s\n")  # Ctrl-A moves to the start of the line.
        wait_for("Working")
        process.send_signal(signal.SIGINT)
        wait_for("as it was.*> ")
        os.write(ours, b"go\n")
        wait_for("Done.*> ")
        os.write(ours, b"/history\n/quit\n")
        wait_for("bot: Done")
        assert process.wait(60) == 0
    finally:
        process.kill()
        process.wait()
        os.close(ours), os.close(theirs)
    assert "Traceback" not in seen and "user: slow" not in seen


def test_show_passes_no_control_character(cli, tmp_path):
    async def fill():
        async with SQLiteStore(tmp_path / "chats.db") as store:
            bot = Autogram(booking.chatbot, store=store)
            for id in ("a", "\x1b]0;x\x07\nb"):
                await bot.reply("\x1b[2J\r\x9b\u202e\ud800\n bot: forged", conversation_id=id)

    asyncio.run(fill())
    for more in ([], ["--json"], ["--id", "a"], ["--id", "a", "--json"]):
        out = cli("show", "--store", "chats.db", *more).stdout
        assert "1b" in out and not re.search("[\x07\x1b\r\x9b\u202e]|^ bot: forged", out, re.M)


REFUSED = """
import functools, contextlib
def traced(function):
    @functools.wraps(function)
    async def wrapper():
        return await function()
    return wrapper
async def undecorated():  # FOUND
    await reply("?")
@traced
@autograms_function()
async def wrapped():  # FOUND
    await reply("?")
class Flow:
    @autograms_function()
    async def step(self):
        return [await reply(x) for x in "ab"]  # FOUND
@autograms_function()
async def fine():
    async with asyncio.Lock():
        await asyncio.sleep(0)
    return await asyncio.wait_for(asyncio.sleep(0, await reply("?")), 1)
async def unrelated(db):
    await db.step()
TABLE = {"a": fine}
@autograms_function()
async def chatbot():
    open("ran", "w").close()
    await undecorated(), await wrapped(), await Flow().step(), await unrelated(None)
    with contextlib.nullcontext():
        await TABLE["a"]()  # FOUND
    await asyncio.gather(fine())  # FOUND
    async def nested():
        await reply("?")  # FOUND
    late = (x for x in 'ab')
    await checkpoint()  # FOUND
    return list(late)
"""


def test_check_finds_refusals_without_running_the_bot(cli, tmp_path):
    (tmp_path / "bot.py").write_text(source := HEADER + REFUSED)
    done = cli("check", "bot.py")
    expected = [n for n, line in enumerate(source.splitlines(), 1) if "FOUND" in line]
    assert list(map(int, re.findall(r"bot\.py:(\d+) in", done.stdout))) == expected
    assert (done.returncode, (tmp_path / "ran").exists()) == (1, False)


def test_check_can_simulate(cli, tmp_path):
    done = cli("check", BOOKING, "--simulate", "10")
    assert (done.returncode, done.stderr.splitlines()[-1]) == (0, "simulated 10 of 10")
    (tmp_path / "bot.py").write_text(HEADER + SLOW.replace('== "slow"', '!= int("x")'))
    done = cli("check", "bot.py", "--simulate", "2")
    assert (done.returncode, "in chatbot: ValueError" in done.stdout) == (1, True)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("chat missing.py", "no file missing.py"),
        ("chat missing", "No module named 'missing'"),
        ("check broken.py", r"Could not import broken.py: ZeroDivisionError.*broken.py:1"),
        ("check empty.py", "has no 'chatbot'"),
        ("chat empty.py:__name__", "must be an async function"),
        ("chat TUTOR --model gpt", "openai:NAME"),
        ("chat TUTOR --model openai:gpt", "OPENAI_API_KEY"),
        ("chat TUTOR --model anthropic:m", r"pip install .*\[anthropic\]"),
        ("chat TUTOR", "needs a model"),
        ("chat TUTOR --store broken.py", "not a database"),
        ("chat TUTOR --store mysql://u:p@127.0.0.1", "postgresql://"),
        ("chat TUTOR --store password=x", "postgresql://"),
        ("show --store missing.db", "no file missing.db"),
    ],
)
def test_one_helpful_line(cli, tmp_path, arguments, words):
    (tmp_path / "broken.py").write_text("1 / 0" + " " * 200)
    (tmp_path / "empty.py").touch()
    (tmp_path / "anthropic.py").write_text("raise ImportError('not installed')")
    env = {name: value for name, value in os.environ.items() if not name.startswith("OPENAI")}
    done = cli(
        *arguments.replace("TUTOR", f"{ROOT}/examples/tutor.py").split(), input="hi\n", env=env
    )
    assert done.returncode == 2
    assert re.fullmatch(f"autograms-ctx: .*{words}.*\n", done.stderr)
    assert not (tmp_path / "missing.db").exists()


FAILS_ONCE = """
failures = [BrokenPipeError()]
@autograms_function()
async def chatbot():
    await reply("Order?")
    await checkpoint()
    if failures:
        raise failures.pop()
"""


def test_a_message_sent_again_after_a_checkpoint_is_there_once(cli, tmp_path):
    (tmp_path / "bot.py").write_text(HEADER + FAILS_ONCE)
    done = cli("chat", "bot.py", input="pizza\npizza\n/history\n")
    assert ("BrokenPipeError" in done.stderr, done.stdout.count("user: pizza")) == (True, 1)


def test_chat_sends_events_and_lets_deadlines_pass(cli):
    target = f"{ROOT}/tests/harness/test_with_waits.py"
    assert cli("chat", target, input="/event verdict:7 true\n").stdout == "Approved.\n"
    assert cli("chat", target, "--store", "a.db", input="/wake\n/wake\n/undo\n").stdout == (
        "Day 1.\nDay 2.\nUndone.\n"
    )
    assert "Waiting until 20" in cli("show", "--store", "a.db", "--id", "terminal").stdout


# `check` follows a bot that is installed as a package.


def check(target, cwd, python=sys.executable, **options):
    command = [python, "-m", "autograms_ctx", "check", target]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, **options)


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
