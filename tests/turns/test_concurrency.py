import asyncio
import gc
import random
import types
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from autograms_ctx import (
    Autogram,
    LimitError,
    Limits,
    MemoryObject,
    TurnError,
    autograms_function,
    extract_last_user_reply,
    get_turn,
    reply_instruction,
    say_instruction,
    thought,
    user_globals,
)
from autograms_ctx.stores import InMemoryStore
from autograms_ctx.testing import FunctionModel
from tests.support.services import sized
from tests.support.talk import contents


async def slow_echo(request):
    await anyio.sleep(random.random() / 200)
    return f"re {extract_last_user_reply()}"


@autograms_function()
async def chat():
    await say_instruction("")


@pytest.mark.anyio
async def test_five_messages_at_once_to_each_of_many_conversations():
    count = sized(200, 1000)
    bot, arrived, answers = Autogram(chat, model=FunctionModel(slow_echo)), {}, {}

    async def send(id, text):
        arrived.setdefault(id, []).append(text)
        answers[text], _ = await bot.reply(text, conversation_id=id)

    async with anyio.create_task_group() as tasks:
        for n in range(5 * count):
            tasks.start_soon(send, str(n % count), f"m{n}")
    assert answers == {f"m{n}": f"re m{n}" for n in range(5 * count)}
    for id, texts in arrived.items():
        assert contents(await bot.load(id)) == [x for text in texts for x in (text, f"re {text}")]


@pytest.mark.parametrize("stored", [True, False])
def test_threads_with_event_loops_of_their_own(stored):
    bot, memory = Autogram(chat, model=FunctionModel(slow_echo)), MemoryObject()
    where = {"conversation_id": "a"} if stored else {"memory_object": memory}

    def send(n):
        return anyio.run(lambda: bot.reply(f"m{n}", **where), backend=["asyncio", "trio"][n % 2])

    with ThreadPoolExecutor(6) as pool:
        assert [text for text, _ in pool.map(send, range(60))] == [f"re m{n}" for n in range(60)]
    said = contents(asyncio.run(bot.load("a")) or memory)
    assert (len(said), said[1::2]) == (120, [f"re {text}" for text in said[::2]])


@pytest.mark.anyio
async def test_only_the_same_conversation_waits_and_only_so_many():
    async def root():
        await get_turn().deps()

    bot, gate = Autogram(root, limits=Limits(waiting=1)), anyio.Event()
    async with anyio.create_task_group() as tasks:
        for _ in range(2):
            tasks.start_soon(lambda: bot.reply("x", conversation_id="a", deps=gate.wait))
        await anyio.wait_all_tasks_blocked()
        await bot.reply("y", conversation_id="b", deps=anyio.lowlevel.checkpoint)
        with pytest.raises(LimitError, match="waiting=1"):
            await bot.reply("z", conversation_id="a")
        gate.set()
    assert contents(await bot.load("a")) == ["x", "x"]


@pytest.mark.anyio
async def test_nothing_is_kept_for_a_conversation_that_is_gone():
    bot = Autogram(lambda: None)

    async def objects_after(ids):
        for id in map(str, ids):
            await bot.reply(conversation_id=id)
            await bot.delete(id)
        gc.collect()
        return len(gc.get_objects())

    before = await objects_after(range(50))
    assert await objects_after(range(50, 1050)) - before < 200


class Waits:
    """Counts the waits of the store and the model, and makes one of them go wrong."""

    def __init__(self):
        self.left, self.fault = -1, None

    async def __call__(self):
        self.left -= 1
        if self.left == 0:
            self.fault()
        await anyio.lowlevel.checkpoint()


def waiting_store(wait):
    inner = InMemoryStore(lease_seconds=3600)

    def method(name):
        async def call(*args, **kwargs):
            if name != "release":  # If a release fails, only the lease's expiry can help.
                await wait()
            result = await getattr(inner, name)(*args, **kwargs)
            await wait()
            return result

        return call

    names = ("acquire", "renew", "release", "commit", "read")
    return types.SimpleNamespace(lease_seconds=3600, **{name: method(name) for name in names})


@autograms_function()
async def busy():
    while True:
        user_globals["turns"] = user_globals.get("turns", 0) + 1
        await thought("think")
        await say_instruction("say")
        await reply_instruction("ask")


@pytest.mark.anyio
@pytest.mark.parametrize("how", ["cancel", "fail", "native cancel", "stream cancel"])
async def test_a_turn_that_goes_wrong_at_each_of_its_awaits(how, anyio_backend):
    if how == "native cancel" and anyio_backend == "trio":
        how = "cancel"
    wait, outcomes = Waits(), []

    async def answer(request):
        for piece in (request.instruction, "!"):
            await wait()
            yield piece

    def fail():
        raise OSError("injected")

    async def attempt():
        if how == "stream cancel":
            async with bot.stream("hit", conversation_id=id) as chunks:
                wait.fault = chunks.cancel
        elif how == "native cancel":
            task = asyncio.create_task(bot.reply("hit", conversation_id=id))
            wait.fault = task.cancel
            await asyncio.wait([task])
        else:
            with anyio.CancelScope() as scope:
                wait.fault = fail if how == "fail" else scope.cancel
                await bot.reply("hit", conversation_id=id)

    bot = Autogram(busy, model=FunctionModel(answer), store=waiting_store(wait))
    for place in range(1, 50):
        id = str(place)
        await bot.reply("first", conversation_id=id)
        wait.left = place
        try:
            await attempt()
        except OSError:
            assert how == "fail"
        reached, wait.left = wait.left <= 0, -1
        with anyio.fail_after(60):
            _, memory = await bot.reply("last", conversation_id=id)
        users = contents(memory)[::3]
        assert users in (["first", "last"], ["first", "hit", "last"])
        assert contents(memory) == [x for user in users for x in (user, "say!", "ask!")]
        assert memory.user_globals["turns"] == memory.turn == len(users)
        outcomes.append(len(users))
        if not reached:
            break
    assert not reached
    assert outcomes == sorted(outcomes)
    assert outcomes.count(2) >= 8


@pytest.mark.anyio
async def test_each_of_many_turns_has_its_own_time_limit():
    ended, go_on = [], anyio.Event()

    async def turn(seconds):
        bot = Autogram(go_on.wait, limits=Limits(turn_seconds=seconds))
        try:
            await bot.reply()
        except LimitError:
            ended.append(seconds)
        if len(ended) == 3:
            go_on.set()

    with anyio.fail_after(30):
        async with anyio.create_task_group() as tasks:
            for seconds in (600, 0.1, 0.01, 600, 0.05):
                tasks.start_soon(turn, seconds)
    assert sorted(ended) == [0.01, 0.05, 0.1]


@pytest.mark.asyncio
async def test_a_task_left_by_a_finished_turn_still_counts_for_the_turn_that_called_it():
    tasks, inner_is_over = [], asyncio.Event()

    async def call_back():
        await inner_is_over.wait()
        await outer.reply(conversation_id="a")

    async def ask_inner():
        await Autogram(lambda: tasks.append(asyncio.create_task(call_back()))).reply()
        inner_is_over.set()
        await tasks[0]

    outer = Autogram(ask_inner, limits=Limits(turn_seconds=20))
    with pytest.raises(TurnError, match="its own conversation"):
        await outer.reply(conversation_id="a")
