import asyncio
import contextvars
import enum
import functools
import inspect

import anyio
import pytest

import autograms_ctx
from autograms_ctx import (
    MemoryObject,
    NoMemoryError,
    append_system_prompt,
    autograms_function,
    extract_full_conv_history,
    extract_last_user_reply,
    get_memory,
    get_system_prompt,
    get_turn_history,
    log_chat_turn,
    log_thought_turn,
    set_system_prompt,
    use_memory,
    user_globals,
)

pytestmark = pytest.mark.anyio


def test_outside_a_function_the_prompt_is_the_memorys_own():
    with use_memory() as memory:
        append_system_prompt("a")
        assert get_system_prompt() == memory.system_prompt == "a"
        append_system_prompt("b")
        assert memory.system_prompt == "a\nb"
        set_system_prompt("c")
    assert memory.system_prompt == "c"


@pytest.mark.parametrize("ending", ["return", "raise", "cancel"])
async def test_the_callers_prompt_comes_back(ending):
    async def helper():
        append_system_prompt("helper")

    @autograms_function()
    async def inner(cancel):
        append_system_prompt("inner")
        await helper()
        assert get_system_prompt() == "base\nouter\ninner\nhelper"
        if ending == "raise":
            raise KeyError
        if ending == "cancel":
            cancel()
            await anyio.sleep_forever()

    @autograms_function
    async def outer():
        append_system_prompt("outer")
        try:
            with anyio.CancelScope() as scope:
                await inner(scope.cancel)
        except KeyError:
            assert ending == "raise"
        return get_system_prompt()

    with use_memory(MemoryObject("base")) as memory:
        assert await outer() == "base\nouter"
        assert get_system_prompt() == memory.system_prompt == "base"


@pytest.mark.parametrize(
    ("scope", "sees_callers", "caller_sees"),
    [("global", True, True), ("normal", True, False), ("local", False, False)],
)
async def test_what_each_scope_shows(scope, sees_callers, caller_sees):
    @autograms_function()
    async def nested():
        log_chat_turn("nested")

    @autograms_function(conv_scope=scope)
    async def callee():
        assert extract_last_user_reply() == "u0"
        get_memory().add_user_reply("u1")
        log_chat_turn("callee")
        await nested()
        return get_turn_history().output_turns

    with use_memory() as memory:
        memory.add_user_reply("u0")
        log_chat_turn("caller")
        assert await callee() == ["caller"] * sees_callers + ["callee", "nested"]
        assert get_turn_history().output_turns == ["caller"] + ["callee", "nested"] * caller_sees
        assert any("u1" in turn for turn in get_turn_history().input_turns) == caller_sees
        assert extract_last_user_reply() == "u1"
        said = [message["content"] for message in extract_full_conv_history()]
        assert said == ["u0", "caller", "u1", "callee", "nested"]


def test_a_conversation_inside_another_inherits_nothing():
    @autograms_function(conv_scope="local")
    def inside():
        set_system_prompt("outer")
        log_chat_turn("outer")
        with use_memory():
            assert get_turn_history() == ([""], [], "")
            assert dict(user_globals) == {}
            log_chat_turn("inner")
        return get_turn_history()[1:]

    with use_memory(MemoryObject(user_globals={"a": 1})):
        assert inside() == (["outer"], "outer")


def test_the_decorator_keeps_signature_and_kind():
    async def coroutine(a: int, *, b: str = "") -> bool:
        """Doc."""

    async def async_generator(a):
        yield

    def generator(a):
        yield

    def plain(a): ...

    kinds = (inspect.iscoroutinefunction, inspect.isasyncgenfunction, inspect.isgeneratorfunction)
    for function in (coroutine, async_generator, generator, plain):
        wrapper = autograms_function()(function)
        assert inspect.signature(wrapper) == inspect.signature(function)
        assert (wrapper.__name__, wrapper.__doc__) == (function.__name__, function.__doc__)
        assert [kind(wrapper) for kind in kinds] == [kind(function) for kind in kinds]


async def test_methods_and_callables_without_source():
    def passing(function):
        return functools.wraps(function)(lambda: function())

    async def change(*_):
        append_system_prompt("in")
        return get_system_prompt()

    class Bot:
        method = autograms_function(change)
        below = classmethod(autograms_function(change))
        above = autograms_function(classmethod(change))
        static = autograms_function()(staticmethod(change))
        __call__ = change

    scope = {"change": change}
    exec("async def made(): return await change()", scope)
    others = [scope["made"], Bot(), functools.partial(change, 1), passing(change)]
    with use_memory(MemoryObject("out")):
        for call in (Bot().method, Bot.below, Bot.above, Bot().static):
            assert (await call(), get_system_prompt()) == ("out\nin", "out")
        for call in map(autograms_function, others):
            assert (await call(), get_system_prompt()) == ("out\nin", "out")


def test_a_scope_that_closes_in_another_context_leaves_it_alone():
    @autograms_function()
    async def waits():
        set_system_prompt("inside")
        await asyncio.sleep(0)

    with use_memory(MemoryObject("first")):
        coroutine = waits()
        contextvars.copy_context().run(coroutine.send, None)
        coroutine.close()
        assert get_system_prompt() == "first"
        coroutine = waits()
        contextvars.copy_context().run(coroutine.send, None)
    with use_memory(MemoryObject("second")):
        coroutine.close()
        assert get_system_prompt() == "second"


def test_user_globals_belong_to_one_conversation():
    defaults = {"cart": []}
    with use_memory(MemoryObject(user_globals=defaults)) as first:
        user_globals["cart"].append("tea")
        user_globals["n"] = 1
        del user_globals["n"]
        assert user_globals == first.user_globals == {"cart": ["tea"]}
    with use_memory(MemoryObject(user_globals=defaults)):
        assert user_globals["cart"] == defaults["cart"] == []
    assert "outside" in repr(user_globals)


@pytest.mark.parametrize(
    "call",
    [
        get_memory,
        get_system_prompt,
        get_turn_history,
        extract_full_conv_history,
        extract_last_user_reply,
        lambda: set_system_prompt("x"),
        lambda: append_system_prompt("x"),
        lambda: log_chat_turn("x"),
        lambda: log_thought_turn("x", "y"),
        lambda: user_globals.get("x"),
        autograms_function(lambda: None),
    ],
)
def test_outside_a_conversation(call):
    with pytest.raises(NoMemoryError, match="use_memory"):
        call()
    assert issubclass(NoMemoryError, autograms_ctx.AutogramsError)


@pytest.mark.parametrize("value", [3, b"x", ["x"], False])
def test_text_must_be_text(value):
    with use_memory(MemoryObject("P")) as memory:
        before = memory.to_json()
        calls = [set_system_prompt, append_system_prompt, log_chat_turn, memory.add_user_reply]
        calls += [
            MemoryObject,
            lambda v: log_thought_turn(v, ""),
            lambda v: log_thought_turn("", v),
        ]
        for call in calls:
            with pytest.raises(TypeError, match=f"must be a str, not {type(value).__name__}"):
                call(value)
        assert memory.to_json() == before


def test_a_str_enum_is_taken_as_its_value():
    class Prompt(str, enum.Enum):  # noqa: UP042
        BRIEF = "Be brief."

    with use_memory():
        append_system_prompt(Prompt.BRIEF)
        assert repr(get_system_prompt()) == "'Be brief.'"


def test_bad_uses_of_the_decorator_and_the_block():
    with pytest.raises(ValueError, match=r'"global", "normal" or "local", not .locl'):
        autograms_function(conv_scope="locl")
    with pytest.raises(TypeError, match="conv_scope"):
        autograms_function(conv_scope=None)
    for target in (dict, property(print)):
        with pytest.raises(TypeError, match="function or method"):
            autograms_function(target)
    with pytest.raises(TypeError, match="MemoryObject"), use_memory("prompt"):
        pass
    with pytest.raises(TypeError, match="must be a Model"), use_memory(model="gpt"):
        pass
