import collections
import contextlib
import dataclasses
import enum
import functools
import re
import threading
import types

import anyio
import pytest

from autograms_ctx import (
    Autogram,
    LimitError,
    Limits,
    MemoryObject,
    ModelError,
    PauseError,
    UnstorableError,
    append_system_prompt,
    autograms_function,
    checkpoint,
    get_system_prompt,
    get_turn,
    get_turn_history,
    reply,
    reply_instruction,
    say,
    user_globals,
)
from autograms_ctx.testing import ScriptedModel
from tests.support.programs import converse
from tests.support.talk import contents

pytestmark = pytest.mark.anyio


@autograms_function()
async def collect():
    answers = user_globals["answers"] = []
    for _ in range(9):
        answers.append(await reply(f"{answers}", data={"buttons": ("a", "b")}))


async def test_the_answer_is_every_message_since_the_pause():
    bot = Autogram(collect)
    _, memory = await bot.reply("not an answer")
    assert memory.pending == ("[]", {"buttons": ("a", "b")})
    again = await bot.apply("", memory)
    assert (again.reply, again.data, again.replayed, memory.turn) == (
        "[]",
        memory.pending.data,
        True,
        1,
    )
    memory.add_user_reply("one")
    await bot.reply("two", memory)
    memory.add_user_reply("three")
    await bot.reply(None, memory)
    assert memory.user_globals["answers"] == ["one\n\ntwo", "three"]


async def test_a_fork_of_a_paused_memory_goes_its_own_way():
    bot = Autogram(collect)
    _, (memory) = await converse(collect, "", "shared")
    memory.user_globals["answers"].append("from outside")
    fork = memory.fork()
    for _ in range(2):
        left, right = [(await bot.reply(text, m))[0] for text, m in (("L", memory), ("R", fork))]
    assert left == "['shared', 'from outside', 'L', 'L']"
    assert right == "['shared', 'from outside', 'R', 'R']"


@pytest.mark.parametrize(
    "scopes", [("global", "normal", "local"), ("local", "global", "normal"), ("normal",) * 3]
)
async def test_prompts_and_scopes_survive_pauses_at_any_depth(scopes):
    seen = []

    async def level(depth):
        append_system_prompt(f"p{depth}")
        await reply(f"in{depth}")
        if depth < 2:
            await levels[depth + 1](depth + 1)
        await reply(f"out{depth}")
        history = get_turn_history()
        seen.append((get_system_prompt(), history.output_turns, history.input_turns[-1]))

    levels = [autograms_function(scope)(level) for scope in scopes]
    _, memory = await converse(functools.partial(levels[0], 0), *"abc")
    assert [scope[1:3] for scope in memory.stack] == list(
        zip(scopes, ["p0", "p0\np1", "p0\np1\np2"], strict=True)
    )
    await converse(functools.partial(levels[0], 0), *"defg", memory=memory)
    inner = ["in0", "in1"] * (scopes[2] != "local") + ["in2", "out2"]
    outer = ["in0", *["in1", "out1"] * (scopes[1] == "global"), "out0"]
    middle = ["in0", "in1", "out1"]
    assert seen == [("p0\np1\np2", inner, "e"), ("p0\np1", middle, "f"), ("p0", outer, "g")]


@pytest.mark.parametrize("stored", [True, False])
@pytest.mark.parametrize("comes_next", [("refund", "m1"), ("hello?", "m2"), ("", None)])
async def test_a_refund_is_paid_once_whatever_follows_a_failure(stored, comes_next):
    paid = []

    @autograms_function()
    async def root():
        await reply("What can I do?")
        paid.append(key := get_turn().key)
        await say("Refunded.")
        await checkpoint()
        assert (paid, get_turn().key != key) == ([key], True)
        await reply_instruction("Confirm.")

    bot = Autogram(root, model=ScriptedModel([ModelError("down"), "Anything else?"]))
    where = {"conversation_id": "a"} if stored else {"memory_object": MemoryObject()}
    await bot.reply(**where)
    with pytest.raises(ModelError):
        await bot.reply("refund", message_id="m1", expect_turn=1, **where)
    text, message_id = comes_next
    expect_turn = 1 if message_id == "m1" else None
    async with bot.stream(text, message_id=message_id, expect_turn=expect_turn, **where) as chunks:
        assert [piece async for piece in chunks] == ["Refunded.", "\n\nAnything else?"]
    again = await bot.apply("refund", message_id="m1", **where)
    assert (again.replayed, again.reply, len(paid)) == (True, chunks.result.reply, 1)
    later = ["hello?"] * (text == "hello?")
    assert contents(again.memory) == [
        "What can I do?",
        "refund",
        "Refunded.",
        *later,
        "Anything else?",
    ]


async def test_deps_and_their_clients_are_each_turns_own_even_in_a_local():
    class Pool:
        def __init__(self, secret):
            self.secret = secret

    @autograms_function()
    async def root():
        turn, pool = get_turn(), get_turn().deps.pool
        await reply("?")
        return f"{pool is turn.deps.pool} {turn.deps.name}"

    def deps(name):
        return types.SimpleNamespace(pool=Pool(name), name=name)

    _, memory = await Autogram(root).reply(deps=deps("first"))
    assert "first" not in memory.to_json()
    assert (await Autogram(root).reply("x", memory, deps=deps("second")))[0] == "True second"


async def test_two_bots_from_one_factory():
    def factory(name):
        @autograms_function()
        async def step():
            return await reply("?") + name

        @autograms_function()
        async def root():
            return await step()

        return root

    roots = [factory(name) for name in "ab"]
    paused = [(await converse(root, ""))[1] for root in roots]
    assert [(await converse(r, "x", memory=m))[0] for r, m in zip(roots, paused, strict=True)] == [
        ["xa"],
        ["xb"],
    ]


async def test_a_refused_pause_leaves_the_earlier_state():
    @autograms_function()
    async def root():
        match await reply("?"):
            case "local":
                lock = threading.Lock()
                return await reply("?"), lock
            case "globals":
                user_globals["lock"] = threading.Lock()
                await reply("?")
            case "data":
                await reply("?", data=threading.Lock())
            case "big":
                big = list(range(10**6))
                return await reply("?"), big
            case "task":
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(reply, "?")
        return "fine"

    bot = Autogram(root, limits=Limits(state_bytes=10_000))
    await bot.reply(conversation_id="a")
    failures = {"local": PauseError, "globals": PauseError, "task": PauseError}
    for text, error in (failures | {"data": UnstorableError, "big": LimitError}).items():
        with pytest.raises(error):
            await bot.reply(text, conversation_id="a")
    with pytest.raises(PauseError, match="apply"):
        await bot.apply(conversation_id="a", func=root)
    assert contents((await bot.reply("x", conversation_id="a"))[1]) == ["?", "x", "fine"]


async def test_a_pause_that_no_function_awaits():
    with pytest.raises(PauseError, match="@autograms_function"):
        await Autogram(lambda: reply("?")).reply()


async def test_the_stored_state_does_not_grow_with_age():
    @autograms_function()
    async def root():
        while True:
            await reply(await reply("?"))

    bot, states = Autogram(root), []
    for _ in range(301):
        await bot.reply("x", conversation_id="a")
        await bot.apply(conversation_id="a", func=lambda: user_globals.update(seen=[[1], [2]]))
        states.append((await bot.store.read("a", None)).state)
    # Only numbers may differ: counts, checksums and a time, each of up to ten digits.
    young, old = (re.sub(r"\d{1,10}", "0", states[turn]) for turn in (2, 300))
    assert young == old


LAST = None


async def test_an_object_that_the_program_has_published_is_still_its_own():
    class Bot:
        @autograms_function()
        async def run(self):
            global LAST
            self.last, LAST = mine = [get_turn().conversation_id], [get_turn().conversation_id]
            await reply("?")
            return str(mine)

    bot = Autogram(Bot().run)
    for id in "ab":
        await bot.reply(conversation_id=id)
    assert (await bot.reply("x", conversation_id="a"))[0] == "(['a'], ['a'])"


async def test_data_from_deps_is_copied_into_user_globals():
    @autograms_function()
    async def root():
        while True:
            if get_turn().deps:
                user_globals.setdefault("seen", []).append(get_turn().deps["update"])
            await reply("?")

    bot = Autogram(root)
    for deps in ({"update": [1]}, {"update": [2]}, None):
        _, memory = await bot.reply("x", conversation_id="a", deps=deps)
    assert memory.user_globals == {"seen": [[1], [2]]}


async def test_frozen_deps_are_not_stored_either():
    @dataclasses.dataclass(frozen=True)
    class Deps:
        token: str

    @autograms_function()
    async def root():
        deps = get_turn().deps
        await reply("?")
        return deps.token

    _, memory = await Autogram(root).reply(deps=Deps("first"))
    assert "first" not in memory.to_json()
    assert (await Autogram(root).reply("x", memory, deps=Deps("second")))[0] == "second"


async def test_a_class_made_at_run_time_is_refused():
    with pytest.raises(UnstorableError, match="no name leads to"):
        await Autogram(lambda: user_globals.update(x=enum.Enum("Made", "A").A)).reply()


async def test_a_restart_keeps_what_a_failed_turn_owed():
    @autograms_function()
    async def root():
        await say("Charged.")
        await checkpoint()
        assert get_turn().deps

    bot = Autogram(root)
    with pytest.raises(AssertionError):
        await bot.reply("pay", conversation_id="a", message_id="m")
    await bot.restart("a")
    assert (await bot.reply("new", conversation_id="a", deps=True))[0] == "Charged.\n\nCharged."


@pytest.mark.parametrize("data", [{}, [], "", 0, False])
async def test_empty_data_is_not_no_data(data):
    @autograms_function()
    async def root():
        await reply("?", data)

    result = await Autogram(root).apply()
    assert result.data == MemoryObject.from_json(result.memory.to_json()).pending.data == data


@autograms_function()
async def ask_once(addition="added"):
    append_system_prompt(addition)
    await reply("?")


@pytest.mark.parametrize(("root", "kept"), [(ask_once, "P\nadded"), (lambda: ask_once(), "P")])
async def test_only_the_root_itself_leaves_its_prompt_after_a_pause(root, kept):
    bot = Autogram(root, system_prompt="P")
    _, memory = await bot.reply()
    await bot.reply("x", memory)
    assert (memory.pending, memory.system_prompt) == (None, kept)


async def test_a_resumed_root_that_pauses_in_a_task_is_told_its_line():
    @autograms_function()
    async def root():
        await reply("?")
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(reply, "in a task")

    _, memory = await Autogram(root).reply()
    with pytest.raises(PauseError, match=r"test_conversations.py:\d+ in .*root: it is in another"):
        await Autogram(root).reply("x", memory)


@pytest.mark.parametrize(
    ("value", "fits"),
    [
        ("a" * 4_900_000, True),
        ("\0" * 900_000, False),  # Six bytes each in JSON.
        ([0.1234567890123] * 320_000, False),
    ],
    ids=["plain", "escaped", "numbers"],
)
async def test_a_large_state_is_measured_as_it_would_be_stored(value, fits):
    @autograms_function()
    async def root():
        kept = get_turn().deps()
        await reply("?")
        return len(kept)

    bot = Autogram(root, limits=Limits(state_bytes=5_000_000))
    with contextlib.nullcontext() if fits else pytest.raises(LimitError, match="state_bytes"):
        await bot.reply(conversation_id="a", deps=lambda: value[:])
    assert len((await bot.load("a")).stack) == fits


async def test_an_iterator_whose_deque_changed_still_fails_after_user_globals_is_edited():
    @autograms_function()
    async def root():
        queue = collections.deque([1, 2, 3])
        rest = user_globals["rest"] = iter(queue)
        queue.rotate()
        await reply("Ready?")
        try:
            next(rest)
        except RuntimeError as error:
            return str(error)

    bot = Autogram(root)
    _, memory = await bot.reply()
    memory.user_globals["plan"] = "gold"
    text, _ = await bot.reply("Yes", MemoryObject.from_json(memory.to_json()))
    assert text == "deque mutated during iteration"
