import asyncio
import gc

import anyio
import pytest

from autograms_ctx import (
    MemoryObject,
    append_system_prompt,
    autograms_function,
    get_system_prompt,
    set_system_prompt,
    use_memory,
)


@autograms_function()
async def prompts(name, cleanups):
    set_system_prompt(name)
    try:
        for _ in range(10):
            await anyio.sleep(0)
            yield get_system_prompt()
            append_system_prompt("+")
    finally:
        cleanups.append(get_system_prompt())


async def in_new_task(function):
    results = []

    async def run():
        results.append((await function(), get_system_prompt()))

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(run)
    return results[0]


@pytest.mark.anyio
async def test_stepped_and_closed_from_new_tasks(caplog):
    with use_memory(MemoryObject("base")):
        generator = prompts("g", cleanups := [])
        assert await in_new_task(generator.__anext__) == ("g", "base")
        assert await in_new_task(generator.__anext__) == ("g\n+", "base")
        assert await in_new_task(generator.aclose) == (None, "base")
    assert cleanups == ["g\n+"]
    assert not caplog.records


@pytest.mark.parametrize("kept_until_shutdown", [False, True])
def test_dropped_after_break(caplog, kept_until_shutdown):
    cleanups, kept = [], []

    async def main():
        with use_memory():
            for _ in range(20):
                kept.append(prompts("g", cleanups))
                async for _ in kept[-1]:
                    break
        if not kept_until_shutdown:
            kept.clear()
            gc.collect()
            await asyncio.sleep(0.01)

    asyncio.run(main())
    assert cleanups == ["g"] * 20
    assert not caplog.records


@pytest.mark.anyio
async def test_two_stepped_in_turn():
    with use_memory(MemoryObject("base")):
        first, second = prompts("a", []), prompts("b", [])
        for step in range(10):
            assert await anext(first) == "a" + "\n+" * step
            assert get_system_prompt() == "base"
            assert await anext(second) == "b" + "\n+" * step
        assert [x async for x in first] == [x async for x in second] == []


@pytest.mark.anyio
async def test_send_and_throw_reach_an_async_generator():
    @autograms_function()
    async def echo():
        try:
            set_system_prompt((yield))
            yield
        except KeyError:
            yield get_system_prompt()

    with use_memory():
        generator = echo()
        await generator.asend(None)
        await generator.asend("sent")
        assert await generator.athrow(KeyError()) == "sent"
        with pytest.raises(IndexError):
            await generator.athrow(IndexError())
        assert get_system_prompt() == ""


def test_a_plain_generator_keeps_its_conversation():
    cleanups = []

    @autograms_function()
    def lines():
        try:
            append_system_prompt((yield))
            yield get_system_prompt()
            return "done"
        finally:
            cleanups.append(get_system_prompt())

    with use_memory(MemoryObject("first")):
        finished, closed = lines(), lines()
        next(finished), next(closed)
    with use_memory(MemoryObject("second")):
        assert finished.send("x") == "first\nx"
        with pytest.raises(StopIteration, match="done"):
            next(finished)
        closed.close()
        assert get_system_prompt() == "second"
    assert cleanups == ["first\nx", "first"]


@pytest.mark.anyio
async def test_a_generator_behind_a_plain_wrapper():
    async def lines():
        set_system_prompt("inner")
        yield get_system_prompt()

    with use_memory(MemoryObject("base")) as memory:
        assert [line async for line in autograms_function(lambda: lines())()] == ["inner"]
    assert memory.system_prompt == "base"
