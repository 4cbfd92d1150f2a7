import asyncio
import contextvars
import sys
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest
import pytest_asyncio

from autograms_ctx import (
    MemoryObject,
    NoMemoryError,
    append_system_prompt,
    autograms_function,
    extract_full_conv_history,
    get_memory,
    get_system_prompt,
    get_turn_history,
    log_chat_turn,
    set_system_prompt,
    use_memory,
    user_globals,
)
from tests.support.services import sized


@pytest.mark.anyio
async def test_thousands_of_conversations_do_not_mix():
    seen, count = {}, sized(2000, 10_000)

    @autograms_function(conv_scope="normal")
    async def inner(n):
        append_system_prompt(f"inner {n}")
        await anyio.sleep(0)
        log_chat_turn(f"b{n}")
        await anyio.sleep(0)
        return get_turn_history(), user_globals["n"]

    async def converse(n):
        with use_memory(MemoryObject(f"p{n}")) as memory:
            memory.add_user_reply(f"u{n}")
            user_globals["n"] = n
            await anyio.sleep(0)
            seen[n] = await inner(n), get_turn_history()

    async with anyio.create_task_group() as tasks:
        for n in range(count):
            tasks.start_soon(converse, n)
    for n in range(count):
        inside = [f"u{n}", ""], [f"b{n}"], f"p{n}\ninner {n}"
        assert seen[n] == ((inside, n), ([f"u{n}"], [], f"p{n}"))


@pytest.mark.anyio
async def test_a_task_or_thread_gets_a_snapshot_of_the_frame():
    def work(name):
        append_system_prompt(name)
        log_chat_turn(get_system_prompt())

    async def child(name):
        await anyio.sleep(0)
        work(name)

    @autograms_function(conv_scope="normal")
    async def parent():
        set_system_prompt("before")
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(child, "a")
            tasks.start_soon(child, "b")
            tasks.start_soon(anyio.to_thread.run_sync, work, "c")
            set_system_prompt("after")
        return get_system_prompt(), sorted(get_turn_history().output_turns)

    with use_memory():
        assert await parent() == ("after", ["before\na", "before\nb", "before\nc"])
        assert get_turn_history().output_turns == []
        assert len(extract_full_conv_history()) == 3


@pytest.mark.asyncio
async def test_a_task_keeps_its_memory_after_the_block():
    async def later():
        return get_memory()

    with use_memory() as memory:
        task = asyncio.create_task(later())
    assert await task is memory


@pytest.mark.asyncio
async def test_two_conversations_on_one_thread():
    loop = asyncio.get_running_loop()
    loop.set_default_executor(ThreadPoolExecutor(1))

    async def converse(name):
        with use_memory(MemoryObject(name)):
            with pytest.raises(NoMemoryError, match=r"to_thread.*copy_context"):
                await loop.run_in_executor(None, get_system_prompt)
            return await asyncio.to_thread(get_system_prompt)

    assert await asyncio.gather(converse("a"), converse("b")) == ["a", "b"]


def test_threads_that_log_at_once_lose_nothing():
    @autograms_function(conv_scope="local")
    def work(name):
        for n in range(2000):
            log_chat_turn(f"{name} {n}")
        return get_turn_history().output_turns == [f"{name} {n}" for n in range(2000)]

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with use_memory() as memory, ThreadPoolExecutor(8) as pool:
            jobs = [pool.submit(contextvars.copy_context().run, work, n) for n in range(8)]
    finally:
        sys.setswitchinterval(interval)
    assert all(job.result() for job in jobs)
    assert len(memory.to_messages()) == 16_000


def opened():
    with use_memory() as memory:
        memory.add_user_reply("hello")
        yield memory


async def opened_async():
    for memory in opened():
        yield memory


plain_fixture = pytest.fixture(opened, name="plain_fixture")
asyncio_fixture = pytest_asyncio.fixture(opened_async, name="asyncio_fixture")


@pytest.fixture
async def anyio_fixture():
    with use_memory() as memory:
        memory.add_user_reply("hello")
        yield memory


def check_fresh(memory):
    assert get_memory() is memory
    assert extract_full_conv_history() == [{"role": "user", "content": "hello"}]
    log_chat_turn("dirty")


@pytest.mark.parametrize("again", range(2))
class TestFixtures:
    @pytest.mark.asyncio
    async def test_plain_under_pytest_asyncio(self, plain_fixture, again):
        check_fresh(plain_fixture)

    @pytest.mark.asyncio
    async def test_async_under_pytest_asyncio(self, asyncio_fixture, again):
        check_fresh(asyncio_fixture)

    @pytest.mark.anyio
    async def test_plain_under_anyio(self, plain_fixture, again):
        check_fresh(plain_fixture)

    @pytest.mark.anyio
    async def test_async_under_anyio(self, anyio_fixture, again):
        check_fresh(anyio_fixture)

    def test_nothing_is_left(self, again):
        with pytest.raises(NoMemoryError):
            get_memory()
