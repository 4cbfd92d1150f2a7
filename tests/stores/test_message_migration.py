"""Inboxes, files and the event index are added to SQLite and Redis databases of older releases."""

import asyncio
import contextlib
import shutil
import sqlite3

import pytest

from tests.formats.v1 import dumps
from tests.stores.helpers import set_due
from tests.support.services import ROOT, open_store

pytestmark = pytest.mark.asyncio
FOLDERS = {"0.1": "v1/stored", "0.2": "v2/stored/shared"}


@pytest.fixture(params=["sqlite", "redis"])
def kind(request):
    return request.param


@pytest.fixture(params=FOLDERS)
def old(request, kind, tmp_path):
    """The location of a copy of a release's samples."""
    folder = ROOT / "tests/formats" / FOLDERS[request.param]
    if kind == "sqlite":
        return str(shutil.copy(folder / "chats.sqlite", tmp_path))
    url = request.getfixturevalue("redis").fresh()
    dumps.load_redis(url, (folder / "redis.json").read_bytes().decode())
    return url


def layout(location):
    """The schema version, and the names of the tables or keys."""
    if location.startswith("redis"):
        import redis

        with redis.Redis.from_url(location) as client:
            return int(client.get("autograms:schema")), sorted(client.keys())
    with contextlib.closing(sqlite3.connect(location)) as db:
        [(version,)] = db.execute("PRAGMA user_version")
        return version, sorted(db.execute("SELECT name FROM sqlite_master"))


async def commit(store, id):
    read = (await store.acquire(id, "h", None)).version
    await store.commit(id, "h", read, "state", "turn", replace=False, release=True)


async def test_reads_give_nothing_and_add_nothing(old):
    before = layout(old)
    async with open_store(old) as store:
        id, *_ = await store.conversations()
        assert (await store.inbox(id, 10), await store.claim_inboxes(1e300, 1e301, 10)) == ([], [])
        assert (await store.file_keys(id), await store.read_file(id, "f")) == ([], None)
        assert await store.versions([id]) == {id: (await store.read(id, None)).version}
    assert layout(old) == before


async def test_workers_add_them_at_once_and_every_sample_stays_whole(old):
    async with contextlib.AsyncExitStack() as stack:
        reader, *workers = [await stack.enter_async_context(open_store(old)) for _ in range(7)]
        ids = await reader.conversations()
        before = [await reader.read(id, None) for id in ids]
        await asyncio.gather(
            *(w.post(ids[n], "k", "record", {"f": b"data"}, n, 1) for n, w in enumerate(workers)),
            *(worker.find_events("paid", prefix=False) for worker in workers),
        )
        assert [await reader.read(id, None) for id in ids] == before
        assert await reader.claim_inboxes(9.0, 10.0, 99) == ids[:6]
        assert await reader.find_events("paid", prefix=False) == dict.fromkeys(ids, False)
    assert layout(old)[0] == 1


async def test_a_worker_that_was_already_running_sees_them(old):
    async with open_store(old) as early, open_store(old) as late:
        assert await early.claim_inboxes(1.0, 2.0, 10) == []
        await late.post("new", "k", "record", {}, 1.0, 1)
        await set_due(early, "new", None)
        await early.prune(0)
        assert await early.claim_inboxes(1.0, 2.0, 10) == ["new"]


async def test_only_what_had_a_commit_then_is_unknown(old):
    async with open_store(old) as store:
        await commit(store, "before")
        await set_due(store, "never committed", None)
        ids = await store.conversations()
        await store.post("posted", "k", "record", {}, 1.0, 1)
        for id in ("after", "posted", "before"):
            await commit(store, id)
        assert await store.find_events("", prefix=True) == dict.fromkeys(ids, False)


async def test_unknown_names_are_set_once_without_a_holder(old):
    async with open_store(old) as store:
        waiting, idle, *rest = await store.conversations()
        for id, names in (waiting, ["paid"]), (idle, []), (waiting, ["late"]), (idle, ["paid"]):
            await store.set_events(id, None, names)
        found = await store.find_events("paid", prefix=False)
        assert found == {waiting: True} | dict.fromkeys(rest, False)


async def test_a_holders_names_are_known(old):
    async with open_store(old) as store:
        id, *rest = await store.conversations()
        await store.acquire(id, "h", None)
        await store.set_events(id, "h", [])
        await store.set_events(id, None, ["stale"])
        assert await store.find_events("", prefix=True) == dict.fromkeys(rest, False)


async def test_a_conversation_that_is_begun_again_is_not_unknown(old):
    async with open_store(old) as store:
        id, *rest = await store.find_events("paid", prefix=False)
        await store.delete(id)
        await commit(store, id)
        assert await store.find_events("paid", prefix=False) == dict.fromkeys(rest, False)


async def test_settling_may_be_the_first_use(old):
    async with open_store(old) as store:
        id, *_ = await store.conversations()
        await store.acquire(id, "h", None)
        assert await store.settle(id, "h", ["k"], 1.0, -1e300) is False
        assert await store.claim_due(-1e300, 0.0, 10) == [id]
