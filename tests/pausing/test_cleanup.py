"""Pauses inside `try`/`finally` and `contextlib.suppress`: when the cleanup runs, and when not."""

import contextlib
import contextvars
import gc
import json
import textwrap

import anyio
import pytest

from autograms_ctx import (
    Autogram,
    MemoryObject,
    PauseError,
    ResumeError,
    autograms_function,
    checkpoint,
    get_deps,
    reply,
)
from autograms_ctx._check import Outline
from autograms_ctx._compiler import rewriting
from autograms_ctx._compiler.numbering import RULES_BY_VERSION
from autograms_ctx._pausing import Resumable, Run, Suspension, Unwind, runtime
from tests.support.programs import converse, module, root

pytestmark = pytest.mark.anyio


@autograms_function()
async def holding():
    hold = "seat"
    try:
        with contextlib.suppress(KeyError):
            answer = await reply("Take it?")
            if answer == "fail":
                raise OSError(answer)
            if answer == "hang":
                get_deps(dict)["scope"].cancel()
                await anyio.sleep_forever()
            if answer == "commit":
                await checkpoint()
                get_deps(dict)["log"].append("committed")
    finally:
        with anyio.CancelScope(shield=True):
            await anyio.lowlevel.checkpoint()
        get_deps(dict)["log"].append(f"released {hold}")
    return answer


class Chat:
    """One conversation that is paused in `holding`, and the `log` of its effects."""

    def __init__(self):
        self.bot, self.log = Autogram(holding), []

    async def send(self, text):
        with anyio.CancelScope() as scope:
            deps = {"log": self.log, "scope": scope}
            return (await self.bot.reply(text, conversation_id="a", deps=deps))[0]


@pytest.fixture
async def chat():
    chat = Chat()
    assert await chat.send("hi") == "Take it?"
    return chat


async def test_neither_a_pause_nor_the_collector_cleans_up(chat):
    gc.collect()
    assert chat.log == []
    assert await chat.send("yes") == "yes"
    assert chat.log == ["released seat"]


async def test_a_checkpoint_does_not_clean_up(chat):
    await chat.send("commit")
    assert chat.log == ["committed", "released seat"]


async def test_the_programs_own_error_cleans_up_and_ends_it(chat):
    with pytest.raises(OSError, match="fail"):
        await chat.send("fail")
    assert await chat.send("yes") == "Take it?"
    assert chat.log == ["released seat"]


async def test_a_cancelled_turn_leaves_the_block_open(chat):
    assert await chat.send("hang") is None
    assert chat.log == []
    assert await chat.send("yes") == "yes"
    assert chat.log == ["released seat"]


@pytest.mark.parametrize("ending", ["restart", "delete"])
async def test_ending_a_conversation_skips_the_cleanup(chat, ending):
    await getattr(chat.bot, ending)("a")
    gc.collect()
    assert await chat.send("hi") == "Take it?"
    assert chat.log == []


async def test_another_unwind_runs_the_cleanup_and_the_caller_goes_on():
    class Interrupted(Unwind):
        pass

    async def inner(log):
        try:
            with contextlib.suppress(BaseException):
                try:
                    await Suspension()
                except:  # noqa: E722
                    log.append("caught")
            log.append("suppressed")
        finally:
            await anyio.lowlevel.checkpoint()
            log.append("cleaned up")

    async def outer(log):
        start = Resumable(inner).start
        with contextlib.suppress(Interrupted):
            await start(log)
        await start(log)

    run = Run(contextvars.copy_context())
    run.coroutine = outer(log := [])
    assert await run.advance()
    assert await run.advance(Interrupted())
    run.drop()
    assert log == ["cleaned up"]


def program(folder, body, name):
    source = "import contextlib\nLOG = []\n" + root(textwrap.dedent(body).strip("\n"))
    (folder / name).mkdir()
    return module(folder / name, source)


@contextlib.contextmanager
def storing_by(version, monkeypatch):
    """Version 1 stopped only at the awaits that it counts."""
    rules, pausable = RULES_BY_VERSION[version], rewriting.PausableAwaits

    class Counted(pausable):
        def __init__(self, node, suppress):
            super().__init__(node, suppress, {wait for wait, _ in rules.awaits(node.body)})

    with monkeypatch.context() as patch:
        patch.setattr(runtime, "CURRENT_VERSION", version)
        patch.setattr(rewriting, "PausableAwaits", Counted)
        yield
    rewriting._rewrite.cache_clear()


ASK = "n += int(await reply('How many?', label='n'))"


@pytest.fixture(params=[1, 3], ids="version {}".format)
async def deploy(request, tmp_path, monkeypatch):
    """Pauses at `ASK`, and gives a function that answers under code with `block` in its place."""
    whole = "n, unused = 1, KeyError\nif not n: await checkpoint()\n{}\nreturn str(n)"
    with storing_by(request.param, monkeypatch):
        _, memory = await converse(program(tmp_path, whole.format(ASK), "old")["main"], "hi")

    async def answer(block, text):
        new = program(tmp_path, whole.format(block), "new")
        return (await converse(new["main"], text, memory=memory))[0] + new["LOG"]

    return answer


async def test_a_deploy_adds_a_finally(deploy):
    assert await deploy(f"try: {ASK}\nfinally: LOG.append(len(LOG))", "2") == ["3", 0]


async def test_a_deploy_adds_a_suppress(deploy):
    block = f"with contextlib.suppress(OSError, ValueError):\n {ASK}\n LOG.append(n)\nn = 'on'"
    assert await deploy(block, "many") == ["on"]


@pytest.mark.parametrize(
    ("block", "words"),
    [
        (f"try: {ASK}\nfinally: LOG.append(unused)", "now needs unused"),
        (f"with contextlib.suppress(unused): {ASK}\nn = 0", "exceptions to suppress"),
        (f"with contextlib.nullcontext(): {ASK}", "the await"),
        (f"try: pass\nfinally: {ASK}", "the await"),
    ],
)
async def test_a_deploy_adds_a_block_that_cannot_be_entered(deploy, block, words):
    with pytest.raises(ResumeError, match=words):
        await deploy(block, "2")


@pytest.mark.parametrize(
    "body",
    [
        """
        answer = await reply('?')
        try:
            if answer and (found := await say(answer)):
                LOG.append(found)
        finally:
            pass
        """,
        """
        try:
            raise OSError('yes')
        except KeyError:
            with contextlib.suppress(OSError):
                await asyncio.sleep(0)
        except OSError as error:
            try:
                raise KeyError(*error.args)
            except KeyError:
                await reply('?')
                return sys.exception().args[0]
        """,
    ],
    ids=["no more locals are needed", "an exception keeps its key"],
)
async def test_version_1_resumes_beside_awaits_that_it_refused(body, tmp_path, monkeypatch):
    with storing_by(1, monkeypatch):
        _, memory = await converse(program(tmp_path, body, "old")["main"], "hi")
    assert json.loads(memory.to_json())["values"]["stack"][0]["position"][0] == 1
    main = program(tmp_path, body, "new")["main"]
    assert (await converse(main, "yes", memory=memory))[0] == ["yes"]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("try: await reply('?')\nfinally: pass", None),
        ("with contextlib.suppress(KeyError): await reply('?')", None),
        ("from contextlib import suppress as s\nwith s(KeyError): await reply('?')", None),
        ("try: pass\nfinally: await reply('?')", "`finally` clause"),
        ("suppress = contextlib.nullcontext\nwith suppress(KeyError): await reply('?')", "`with`"),
        ("with contextlib.nullcontext():\n try: await reply('?')\n finally: pass", "`with`"),
    ],
)
async def test_check_agrees_with_the_turn(body, cause, tmp_path):
    main = program(tmp_path, body, "bot")["main"]
    foreseen = [
        f"Cannot pause at {at}: {x.cause}. {x.remedy}" for at, x in Outline(main).refusals()
    ]
    found = []
    try:
        await Autogram(main).reply("hi", MemoryObject())
    except PauseError as error:
        found.append(str(error))
    assert foreseen == found
    assert [cause in text for text in found] == ([True] if cause else [])
