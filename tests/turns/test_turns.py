import asyncio
import contextvars
import functools
import itertools
import threading

import anyio
import pytest

from autograms_ctx import (
    Autogram,
    ConflictError,
    LimitError,
    Limits,
    MemoryObject,
    NoMemoryError,
    StaleTurnError,
    TurnError,
    UnstorableError,
    append_system_prompt,
    autograms_function,
    extract_last_user_reply,
    get_memory,
    get_system_prompt,
    get_turn,
    get_turn_history,
    log_chat_turn,
    reply,
    say,
    use_memory,
    user_globals,
)
from tests.support.talk import but_for_failure, contents, only_failure

pytestmark = pytest.mark.anyio


@autograms_function()
async def echo():
    user_globals["count"] = user_globals.get("count", 0) + 1
    await anyio.sleep(0)
    if extract_last_user_reply() == "fail":
        await say("never seen")
        raise KeyError("the program's own")
    return f"re {extract_last_user_reply()}"


@pytest.mark.parametrize(
    ("returned", "messages"),
    [(None, ["a", "b"]), ("b", ["a", "b"]), ("a", ["a", "b", "a"]), (7, ["a", "b"])],
)
async def test_the_text_is_all_that_was_said(returned, messages):
    async def root():
        assert await say("a") == "a"
        await say("")
        log_chat_turn("b")
        return returned

    result = await Autogram(root).apply("hi")
    assert (result.reply, result.messages) == ("\n\n".join(messages), messages)
    assert (result.func_return, result.finished, result.replayed) == (returned, True, False)
    assert contents(result.memory) == ["hi", *messages]


async def test_saying_nothing():
    text, memory = await Autogram(lambda: None).reply()
    assert (text, contents(memory), memory.turn, memory.pending) == ("", [], 1, None)


async def test_a_turn_commits_to_the_given_memory_or_not_at_all():
    bot, memory = Autogram(echo), MemoryObject()
    values = memory.user_globals
    assert await bot.reply("one", memory) == ("re one", memory)
    before = but_for_failure(memory)
    with pytest.raises(KeyError, match="own"):
        await bot.reply("fail", memory)
    assert but_for_failure(memory) == before
    await bot.reply("two", memory)
    assert (contents(memory), values) == (["one", "re one", "two", "re two"], {"count": 2})


async def test_a_stored_conversation_is_handed_out_as_a_copy():
    bot = Autogram(echo, user_globals={"cart": []})
    assert await bot.load("a") is None
    with pytest.raises(KeyError):
        await bot.reply("fail", conversation_id="a")
    assert only_failure(await bot.load("a")) == "KeyError"
    for copy in ((await bot.reply("one", conversation_id="a"))[1], await bot.load("a")):
        copy.add_user_reply("stray")
        copy.user_globals["cart"].append(1)
    _, memory = await bot.reply("two", conversation_id="a")
    assert contents(memory) == ["one", "re one", "two", "re two"]
    assert memory.user_globals == {"cart": [], "count": 2}


async def test_save_restart_and_delete():
    @autograms_function()
    async def root():
        user_globals["runs"] = user_globals.get("runs", 0) + 1
        await reply(f"Second? {await reply('First?')}")

    bot = Autogram(root)
    _, earlier = await bot.reply(conversation_id="a")
    await bot.reply("x", conversation_id="a")
    await bot.save("a", earlier, overwrite=True)
    assert (await bot.reply("y", conversation_id="a"))[0] == "Second? y"
    await bot.restart("a")
    text, memory = await bot.reply("z", conversation_id="a")
    assert (text, memory.user_globals) == ("First?", {"runs": 2})
    assert contents(memory) == ["First?", "y", "Second? y", "z", "First?"]
    for _ in range(2):
        await bot.delete("a")
        await bot.restart("a")
        assert (await bot.load("a"), await bot.store.conversations()) == (None, [])


@pytest.mark.parametrize("wrapping", ["decorated", "undecorated", "traced"])
async def test_the_memory_keeps_the_roots_prompt_and_appends_do_not_pile_up(wrapping):
    async def root():
        append_system_prompt("root")
        autograms_function(append_system_prompt)("callee")

    if wrapping != "undecorated":
        inner = root = autograms_function(root)
    if wrapping == "traced":
        root = functools.wraps(inner)(lambda: inner())
    bot, memory = Autogram(root, system_prompt="base"), MemoryObject()
    for _ in range(3):
        _, memory = await bot.reply("hi", MemoryObject.from_json(memory.to_json()))
        assert memory.system_prompt == "base\nroot"
    memory.system_prompt = "outside"
    for _ in range(2):
        assert (await bot.reply("hi", memory))[1].system_prompt == "outside\nroot"


async def test_defaults_are_each_conversations_own_and_never_override():
    async def root():
        user_globals["cart"].append(get_system_prompt())

    bot = Autogram(root, system_prompt="bot", user_globals={"cart": []})
    for name in "ab":
        assert (await bot.reply(conversation_id=name))[1].user_globals == {"cart": ["bot"]}
    _, memory = await bot.reply("", MemoryObject("own", user_globals={"cart": [0]}))
    assert memory.user_globals == {"cart": [0, "own"]}


async def test_a_message_id_is_answered_once():
    @autograms_function()
    async def root():
        for n in itertools.count():
            await say("ok")
            await reply(f"q{n}", data={"n": n})

    bot = Autogram(root)
    for n in range(3):
        await bot.reply("hi", conversation_id="a", message_id=f"m{n}")
    memory = MemoryObject.from_json((await bot.load("a")).to_json())
    for where in ({"conversation_id": "a"}, {"memory_object": memory}):
        again = await bot.apply("hi", message_id="m1", expect_turn=1, **where)
        assert (again.messages, again.data, again.replayed) == (["ok", "q1"], {"n": 1}, True)
        assert (again.memory.turn, len(contents(again.memory))) == (3, 9)
    assert not (await bot.apply("hi", conversation_id="b", message_id="m1")).replayed


async def test_a_fork_does_not_see_the_other_branchs_message_ids():
    bot, memory = Autogram(echo), MemoryObject()
    fork = memory.fork()
    await bot.reply("a", memory, message_id="m")
    assert (await bot.reply("b", fork, message_id="m"))[0] == "re b"


async def test_a_double_tap_is_stale():
    bot = Autogram(echo)
    await bot.reply("yes", conversation_id="a", expect_turn=0)
    with pytest.raises(StaleTurnError, match=r"turn 0.*turn 1"):
        await bot.reply("yes", conversation_id="a", expect_turn=0)
    assert (await bot.reply("next", conversation_id="a", expect_turn=1))[1].turn == 2


@pytest.mark.parametrize("stored", [True, False])
async def test_the_key_lasts_until_the_program_moves_and_is_never_reused(stored):
    keys = []

    async def root():
        keys.append(get_turn().key)
        return await echo()

    bot, memory = Autogram(root), MemoryObject()
    where = {"conversation_id": "a"} if stored else {"memory_object": memory}
    for _ in range(2):
        with pytest.raises(KeyError):
            await bot.reply("fail", **where)
        _, memory = await bot.reply("ok", **where)
        assert keys.pop() == keys[-1]
    await bot.reply("fork", memory.fork())
    await bot.reply("next", **where)
    for _ in range(2):
        await bot.save("a", memory, overwrite=True)
        await bot.reply("undone", conversation_id="a")
    await bot.delete("a")
    await bot.reply("again", conversation_id="a")
    assert len(set(keys)) == len(keys) == 7


async def test_deps_and_the_callers_context_variables_are_this_turns():
    request, step = contextvars.ContextVar("request"), contextvars.ContextVar("step", default=None)

    @autograms_function()
    async def root():
        for _ in range(3):
            seen = f"{get_turn().deps} {get_turn().conversation_id} {request.get()}"
            step.set("the program's")
            await reply(seen)

    bot = Autogram(root)
    for n in range(2):
        request.set(n)
        text, _ = await bot.reply("hi", conversation_id="a", deps=f"pool{n}")
        assert (text, request.get(), step.get()) == (f"pool{n} a {n}", n, None)
    with use_memory(), pytest.raises(TurnError):
        get_turn()


async def test_a_function_beside_the_program():
    @autograms_function(conv_scope="local")
    async def ask():
        append_system_prompt("asking")
        cart = user_globals["cart"]
        return f"{await reply('Which?')} {cart}"

    async def remind():
        assert get_turn_history()[1:] == (["Which?"], "asking")
        user_globals["cart"].append("gift")
        await say("Still there?")
        return "not said"

    @autograms_function()
    async def root():
        return await ask()

    bot = Autogram(root, user_globals={"cart": []})
    await bot.reply("hi", conversation_id="a")
    result = await bot.apply(conversation_id="a", func=remind, message_id="r")
    assert (result.reply, result.func_return) == ("Still there?", "not said")
    assert (result.memory.turn, result.memory.pending.text, result.finished) == (1, "Which?", False)
    assert (await bot.apply(conversation_id="a", func=remind, message_id="r")).replayed
    assert (await bot.reply("tea", conversation_id="a"))[0] == "tea ['gift']"


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_task_that_outlives_its_turn(anyio_backend):
    go, tasks = asyncio.Event(), []

    async def late():
        await go.wait()
        with pytest.raises(NoMemoryError, match="over"):
            log_chat_turn("late")
        return (await bot.apply(conversation_id="a", func=lambda: say("reminder"))).memory

    bot = Autogram(lambda: tasks.append(asyncio.create_task(late())))
    await bot.reply("hi", conversation_id="a")
    go.set()
    assert contents(await tasks[0]) == ["hi", "reminder"]


async def test_a_turn_that_waits_on_its_own_conversation():
    async def root():
        await get_turn().deps()

    bot, memory = Autogram(root), MemoryObject()
    other = Autogram(echo, store=bot.store)
    for where, inner in [
        ({"conversation_id": "a"}, lambda: other.reply(conversation_id="a")),
        ({"conversation_id": "a"}, lambda: bot.delete("a")),
        ({"memory_object": memory}, lambda: other.reply("", memory)),
        ({"memory_object": memory}, lambda: other.reply("", get_memory())),
    ]:
        with pytest.raises(TurnError, match="its own conversation"):
            await bot.reply(deps=inner, **where)
    await bot.reply(conversation_id="a", deps=lambda: other.reply("x", conversation_id="b"))
    assert contents(await bot.load("b")) == ["x", "re x"]


async def test_a_change_from_outside_during_a_turn_is_not_lost():
    memory = MemoryObject()
    with pytest.raises(ConflictError, match="from outside"):
        await Autogram(lambda: memory.add_user_reply("outside")).reply("hi", memory)
    await Autogram(echo).reply("hi", memory)
    assert contents(memory) == ["outside", "hi", "re hi"]


async def test_user_globals_must_be_storable():
    bot = Autogram(lambda: user_globals.update(value=get_turn().deps and [threading.Lock()]))
    with pytest.raises(UnstorableError, match=r"user_globals\['value'\]\[0\]"):
        await bot.reply(conversation_id="a", deps=True)
    assert (await bot.reply(conversation_id="a"))[1].turn == 1


@autograms_function()
async def misbehave():
    match extract_last_user_reply():
        case "depth":
            await misbehave()
        case "state":
            user_globals["big"] = "é" * 600
        case "sleep":
            await anyio.sleep_forever()
        case "spin":
            for _ in range(10**8):
                try:  # noqa: SIM105
                    await say("")
                except Exception:
                    pass
        case "long":
            await say("x" * 11)
    return "fine"


@pytest.mark.parametrize(
    ("message", "limit"),
    [
        ("x" * 11, "message_chars"),
        ("long", "message_chars"),
        ("state", "state_bytes"),
        ("depth", "depth"),
        ("sleep", "turn_seconds"),
        ("spin", "turn_seconds"),
    ],
)
async def test_limits(message, limit):
    seconds = 0.05 if limit == "turn_seconds" else 60
    limits = Limits(message_chars=10, state_bytes=1000, depth=5, turn_seconds=seconds)
    bot = Autogram(misbehave, limits=limits)
    with pytest.raises(LimitError, match=limit) as caught:
        await bot.reply(message, conversation_id="a")
    assert caught.value.limit == limit
    _, memory = await Autogram(misbehave, store=bot.store).reply("hi", conversation_id="a")
    assert contents(memory) == ["hi", "fine"]


async def test_wrong_arguments():
    async def takes_one(message): ...

    async def generator():
        yield

    bot = Autogram(echo)
    for error, words, make in [
        (TypeError, "no arguments", lambda: Autogram(takes_one)),
        (TypeError, "no arguments", lambda: Autogram(autograms_function(takes_one))),
        (TypeError, "generator", lambda: Autogram(generator)),
        (TypeError, "must be a Store", lambda: Autogram(echo, store="chats.db")),
        (TypeError, "must be a Model", lambda: Autogram(echo, model="gpt")),
        (ValueError, "on_code_change", lambda: Autogram(echo, on_code_change="ignore")),
        (ValueError, "depth", lambda: Limits(depth=0)),
        (TypeError, "not both", lambda: bot.reply("", MemoryObject(), conversation_id="a")),
        (TypeError, "conversation_id='a'", lambda: bot.reply("hi", "a")),
        (TypeError, "conversation_id must be a str", lambda: bot.reply(conversation_id=42)),
        (ValueError, "conversation_id", lambda: bot.reply(conversation_id="")),
        (TypeError, "must be a str", lambda: bot.reply({"text": "hi"})),
        (TypeError, "expect_turn", lambda: bot.reply(expect_turn="1")),
        (TypeError, "not both", lambda: bot.apply("hi", func=echo)),
        (TypeError, "MemoryObject", lambda: bot.save("a", "{}")),
    ]:
        with pytest.raises(error, match=words):
            await make()
    assert await bot.store.conversations() == []


async def test_reading_the_memory_during_a_turn_is_harmless():
    saved = MemoryObject(user_globals={"letters": set("abcdefghijk")}).to_json()
    memory = MemoryObject.from_json(saved)
    assert (await Autogram(lambda: str(len(memory.user_globals))).reply("hi", memory))[0] == "1"


async def test_two_turns_that_wait_for_each_other():
    entered, outcomes = {id: anyio.Event() for id in "ab"}, []

    async def root():
        entered[get_turn().conversation_id].set()
        await entered[get_turn().deps].wait()
        try:
            outcomes.append(
                (await bot.apply(conversation_id=get_turn().deps, func=lambda: 1)).func_return
            )
        except TurnError:
            outcomes.append("refused")

    bot = Autogram(root)
    with anyio.fail_after(60):
        async with anyio.create_task_group() as tasks:
            for id, other in ("ab", "ba"):
                tasks.start_soon(functools.partial(bot.reply, conversation_id=id, deps=other))
    assert outcomes == ["refused", 1]


async def test_a_function_beside_a_finished_program_sets_the_memorys_prompt():
    result = await Autogram(echo, system_prompt="old").apply(
        func=lambda: append_system_prompt("new")
    )
    assert result.memory.system_prompt == "old\nnew"


async def test_a_forgotten_await():
    async def root():
        return say("hi")

    with pytest.raises(TypeError, match=r"say\(...\) without `await`"):
        await Autogram(root).reply()
