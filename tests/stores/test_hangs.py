"""A server or a file that does not answer."""

import asyncio
import contextlib
import sqlite3
import subprocess
import sys

import anyio
import pytest
import pytest_asyncio

from autograms_ctx import StoreError
from autograms_ctx.stores import Version
from tests.stores.helpers import ticks_until
from tests.stores.relay import Relay
from tests.support.services import ROOT, open_store

BEFORE = (("h", 1), "one", ["1"])
CALLS = {
    "acquire": lambda store: store.acquire("a", "h", None),
    "renew": lambda store: store.renew("a", "h"),
    "release": lambda store: store.release("a", "h"),
    "append": lambda store: store.commit(
        "a", "h", Version("h", 1), "two", "2", replace=False, release=True
    ),
    "replace": lambda store: store.commit(
        "a", "h", Version("h", 1), "two", "2", replace=True, release=True
    ),
    "read": lambda store: store.read("a", None),
    "delete": lambda store: store.delete("a"),
    "conversations": lambda store: store.conversations(),
    "prune": lambda store: store.prune(3600),
    "set_due": lambda store: store.set_due("a", "h", 1.0),
    "claim_due": lambda store: store.claim_due(1.0, 2.0, 10),
    "aclose": lambda store: store.aclose(),
}
AFTER = {
    "append": (("h", 2), "two", ["1", "2"]),
    "replace": (("h", 1), "two", ["2"]),
    "delete": None,
}


@pytest_asyncio.fixture
async def hanging(location):
    """A store with one connection and a held conversation, and a `with` in which it hangs."""

    @contextlib.contextmanager
    def locked():
        with contextlib.closing(sqlite3.connect(location)) as db:
            db.execute("BEGIN IMMEDIATE")
            yield

    @contextlib.contextmanager
    def frozen():
        relay.flowing.clear()
        try:
            yield
        finally:
            relay.flowing.set()

    async with contextlib.AsyncExitStack() as stack:
        if "://" in location:
            relay = await stack.enter_async_context(Relay(location))
            store = open_store(relay.url, lease_seconds=600, max_connections=1)
        else:
            relay, store = None, open_store(location, lease_seconds=600)
        async with store:
            read = (await store.acquire("a", "h", None)).version
            await store.commit("a", "h", read, "one", "1", replace=False, release=False)
            yield store, frozen if relay else locked
        await ticks_until(lambda: not (relay and relay.connections))


async def by_anyio(call):
    with anyio.move_on_after(0.05):
        await call


async def by_asyncio(call):
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(0.05):
            await call


@pytest.mark.asyncio
@pytest.mark.parametrize("cancelled", [by_anyio, by_asyncio])
@pytest.mark.parametrize("name", CALLS)
async def test_a_cancelled_call_returns_and_is_whole_or_not_at_all(hanging, name, cancelled):
    store, hung = hanging
    with hung():
        call = asyncio.create_task(cancelled(CALLS[name](store)))
        assert await ticks_until(call.done) < 10
        await call
    assert await store.read("a", None) in (BEFORE, AFTER.get(name, BEFORE))


@pytest.mark.asyncio
async def test_a_long_hang_leaves_no_task_and_costs_no_connection(hanging):
    store, hung = hanging
    before = asyncio.all_tasks()

    def ours():
        return [t for t in asyncio.all_tasks() - before if "Relay" not in repr(t.get_coro())]

    with hung():
        await asyncio.gather(*(by_anyio(store.acquire(id, "x", None)) for id in "bcdef"))
        assert await ticks_until(lambda: not ours()) < 40
    assert await store.read("a", None) == BEFORE


@pytest.mark.asyncio
@pytest.mark.parametrize("kind", ["postgres", "redis"])
async def test_a_release_does_not_overtake_a_cancelled_acquire(request, kind):
    async with (
        Relay(request.getfixturevalue(kind).fresh()) as relay,
        open_store(relay.url, lease_seconds=600) as store,
    ):
        await store.conversations()
        for id in "abcde":  # A stall may outlast the time that the cancelled call is given.
            (held := relay.flowing).clear()
            relay.holding.clear()
            acquire = asyncio.create_task(store.acquire(id, "cancelled", None))
            await relay.holding.wait()
            relay.flowing = asyncio.Event()
            relay.flowing.set()  # Only the acquire is held up.
            acquire.cancel()
            began = anyio.current_time()
            asyncio.get_running_loop().call_later(0.3, held.set)
            await asyncio.wait([acquire])
            await store.release(id, "cancelled")
            await held.wait()
            await asyncio.sleep(0.1)
            if anyio.current_time() - began < 2:
                assert await store.acquire(id, "next", None)
                return
    pytest.skip("the machine stalled in every attempt")


@pytest.mark.asyncio
async def test_a_slow_connection_after_an_outage_is_waited_for(postgres):
    async with Relay(postgres.fresh()) as relay, open_store(relay.url) as store:
        relay.down = True
        with pytest.raises(StoreError, match="connect"):
            await store.conversations()
        relay.down = False
        relay.flowing.clear()
        asyncio.get_running_loop().call_later(1.5, relay.flowing.set)
        assert await store.conversations() == []


SILENT = """
import asyncio, socket, sys
from tests.support.services import open_store

async def main(url):
    try:
        await asyncio.wait_for(open_store(url).conversations(), 0.5)
    except TimeoutError:
        print("gave up")

with socket.create_server(("127.0.0.1", 0)) as silent:
    asyncio.run(main(f"{sys.argv[1]}://127.0.0.1:{silent.getsockname()[1]}/0"))
"""


@pytest.mark.parametrize(("kind", "scheme"), [("postgres", "postgresql"), ("redis", "redis")])
def test_a_process_can_end_while_its_server_is_silent(request, kind, scheme):
    request.getfixturevalue(kind)
    command = [sys.executable, "-c", SILENT, scheme]
    assert subprocess.check_output(command, text=True, cwd=ROOT, timeout=50) == "gave up\n"
