"""What the conformance suite cannot see of a `MessageStore`: costs, failures and bad arguments."""

import asyncio
import contextlib
import math
import sqlite3

import pytest
import pytest_asyncio

from autograms_ctx import ConflictError, StoreError
from autograms_ctx.stores import InMemoryStore, MessageStore, PostgresStore, RedisStore, SQLiteStore
from tests.support.services import open_store

pytestmark = pytest.mark.asyncio
MANY = 5000


async def fill(store, id="a"):
    """Give the id a commit, a record, a file and a name, and keep the lease as "h"."""
    read = (await store.acquire(id, "h", None)).version
    await store.commit(id, "h", read, "state", "turn", replace=False, release=False)
    await store.post(id, "k", "record", {"f": b"\xff\0"}, 1.0, 10)
    await store.set_events(id, "h", ["paid"])


@pytest.mark.parametrize("cls", [InMemoryStore, SQLiteStore, PostgresStore, RedisStore])
@pytest.mark.parametrize(
    ("method", "arguments", "error", "words"),
    [
        ("post", ("a", "k", "", {}, None, 1), TypeError, "at must be a time in seconds"),
        ("post", ("a", "k", "", {}, 1.0, -1), ValueError, "limit must be 0 or more"),
        ("inbox", ("a", -1), ValueError, "limit must be 0 or more"),
        ("settle", ("a", "h", [], math.nan, None), ValueError, "must be a finite time"),
        ("settle", ("a", "h", [], None, math.inf), ValueError, "must be a finite time"),
        ("claim_inboxes", (1, 1, 1), ValueError, "until must be after now"),
    ],
)
async def test_bad_arguments_are_refused_before_the_store_is_opened(
    request, cls, method, arguments, error, words
):
    if service := {PostgresStore: "postgres", RedisStore: "redis"}.get(cls):
        request.getfixturevalue(service)
    store = cls() if cls is InMemoryStore else cls("no/such/place")
    assert isinstance(store, MessageStore)
    with pytest.raises(error, match=words):
        await getattr(store, method)(*arguments)


async def test_calls_take_tens_of_thousands_of_values(location):
    many = list(map(str, range(40_000)))
    async with open_store(location) as store:
        await fill(store)
        assert await store.versions([*many, "a"]) == {"a": ("h", 1)}
        assert await store.inbox("a", 10**30) == ["record"]
        assert await store.settle("a", "h", [*many, "k"], 1.0, None) is False


async def test_workers_that_post_and_settle_lose_and_repeat_nothing(location):
    async def send(store, name):
        for number in range(15):
            assert await store.post("a", f"{name}-{number}", f"{name}-{number}", {}, 1.0, 100)

    async def work(store, name):
        for attempt in range(100_000):
            if len(served) == 30:
                return
            if await store.claim_inboxes(1.0, 9.0, 1):
                holder = f"{name}{attempt}"
                assert await store.acquire("a", holder, None)
                served.extend(keys := await store.inbox("a", 2))
                await store.settle("a", holder, keys, 1.0, None)

    served = []
    async with contextlib.AsyncExitStack() as stack:
        stores = [await stack.enter_async_context(open_store(location)) for _ in range(4)]
        await asyncio.gather(*map(send, stores[:2], "xy"), *map(work, stores[2:], "vw"))
    for name in "xy":
        assert [key for key in served if name in key] == [f"{name}-{n}" for n in range(15)]


# SQLite


async def test_an_idle_claim_takes_no_write_lock_in_sqlite(tmp_path):
    async with SQLiteStore(path := tmp_path / "chats.db") as store:
        await fill(store)
        with contextlib.closing(sqlite3.connect(path)) as db:
            db.execute("BEGIN IMMEDIATE")
            assert await store.claim_inboxes(0.0, 2.0, 10) == []
            assert await store.find_events("paid", prefix=False) == {"a": True}


async def test_sqlite_scans_no_table_and_no_inbox(tmp_path, monkeypatch):
    async with SQLiteStore(path := tmp_path / "chats.db") as store:
        await fill(store)
    with contextlib.closing(sqlite3.connect(path)) as db, db:
        db.executemany(
            "INSERT INTO conversations (id, epoch, touched, holder, expires) "
            "VALUES (?, '', 0, '', 0)",
            [(b"%d" % number,) for number in range(MANY)],
        )
        db.executescript(f"""
            INSERT INTO inbox SELECT NULL, 1, key, '' FROM conversations WHERE key > 1;
            UPDATE inboxes SET size = size + {MANY};
            INSERT INTO inboxes SELECT key, 1, 100 FROM conversations WHERE key > 1;
            INSERT INTO files SELECT key, 'f', x'' FROM conversations WHERE key > 1;
            INSERT INTO events SELECT key, id FROM conversations WHERE key > 1""")
    connect, steps = sqlite3.connect, []

    def counting(*arguments, **options):
        db = connect(*arguments, **options)
        db.set_progress_handler(lambda: steps.append(1), 1)
        return db

    monkeypatch.setattr(sqlite3, "connect", counting)
    async with store:
        assert await store.post("a", "new", "record", {}, 1.0, 2 * MANY) == "record"
        assert await store.claim_inboxes(1.0, 2.0, 10) == ["a"]
        assert (await store.inbox("a", 1), await store.file_keys("a")) == (["record"], ["f"])
        await store.set_events("a", "h", ["paid", "paid late"])
        assert await store.find_events("pa", prefix=True) == {"a": True}
        assert await store.versions(["a", "b"]) == {"a": ("h", 1)}
        assert await store.settle("a", "h", ["k"], 1.0, 1.0)
        await store.delete("7")
    assert 0 < len(steps) < MANY


# Redis


@pytest_asyncio.fixture
async def client(redis):
    from redis.asyncio import Redis

    async with Redis.from_url(redis.fresh()) as client:
        yield client


@contextlib.asynccontextmanager
async def configured(client, name, value):
    await client.config_set(name, value)
    try:
        yield
    finally:
        await client.config_set(name, 0)


def repeat_calls(client):
    """Make the client send each call twice, as it does when the first answer is lost."""
    evalsha = client.evalsha

    async def twice(*arguments):
        await evalsha(*arguments)
        return await evalsha(*arguments)

    client.evalsha = twice


async def test_an_idle_claim_writes_nothing_in_redis(client):
    await fill(store := RedisStore(client))
    async with configured(client, "min-replicas-to-write", 1):  # It has none, so refuses writes.
        assert await store.claim_inboxes(0.0, 2.0, 10) == []
        assert await store.find_events("paid", prefix=False) == {"a": True}


async def test_a_retried_post_adds_one_record(client):
    repeat_calls(client)
    assert await RedisStore(client).post("a", "k", "record", {"f": b""}, 1.0, 1) == "record"
    assert await RedisStore(client).inbox("a", 10) == ["record"]


@pytest.mark.parametrize(("done", "is_left"), [([], True), (["k"], False)])
async def test_a_retried_settle_gives_its_first_result(client, done, is_left):
    await (store := RedisStore(client)).acquire("a", "h", None)
    await store.post("a", "k", "record", {}, 1.0, 1)
    repeat_calls(client)
    assert await store.settle("a", "h", done, 1.0, None) is is_left
    [key] = await client.keys("autograms:settled:*")
    assert 0 < await client.ttl(key) <= 120


@pytest.mark.parametrize("protocol", [2, 3])
async def test_a_client_that_decodes_its_replies_reads_files(redis, protocol):
    from redis.asyncio import Redis

    async with Redis.from_url(redis.fresh(), decode_responses=True, protocol=protocol) as client:
        await fill(store := RedisStore(client))
        assert await store.read_file("a", "f") == b"\xff\0"
        assert await store.versions(["b", "a"]) == {"a": ("h", 1)}


async def test_a_full_redis_refuses_posts_whole_and_still_settles(client):
    await fill(store := RedisStore(client))
    async with configured(client, "maxmemory", 1):
        for id in "ab":
            with pytest.raises(StoreError, match="maxmemory"):
                await store.post(id, "new", "new", {"g": b""}, 1.0, 10)
        with pytest.raises(StoreError, match="maxmemory"):
            await store.write_files("a", "h", {"f": None, "g": b""})
        assert await store.settle("a", "h", ["k"], 1.0, None) is False
    assert [await store.file_keys(id) for id in "ab"] == [["f"], []]


async def test_more_files_than_redis_takes_at_once_are_refused(client):
    await fill(store := RedisStore(client))
    files = dict.fromkeys(map(str, range(54)), bytes(10_000_000))
    with pytest.raises(StoreError, match=r"was given 540,000,000\. Nothing was changed"):
        await store.write_files("a", "h", files)


async def test_deleting_leaves_no_trace_in_redis(client):
    await fill(store := RedisStore(client))
    await store.delete("a")
    assert sorted(await client.keys()) == [b"autograms:events", b"autograms:schema"]
    assert await client.zrange("autograms:events", 0, -1) == [b"ready"]


@pytest.mark.parametrize("key", ["c", "t"])
async def test_a_post_to_an_evicted_conversation_starts_afresh(client, key):
    await fill(store := RedisStore(client))
    await client.delete(f"autograms:{key}:61")
    assert (await store.inbox("a", 10), await store.versions(["a"])) == ([], {})
    with pytest.raises(ConflictError):
        await store.settle("a", "h", [], 1.0, None)
    assert await store.post("a", "k", "new", {"g": b""}, 5.0, 1) == "new"
    assert (await store.acquire("a", "next", None)).version.turns == 0
    assert (await store.inbox("a", 10), await store.file_keys("a")) == (["new"], ["g"])
    assert await store.find_events("paid", prefix=False) == {}


@pytest.mark.parametrize("key", ["i", "o"])
async def test_a_half_evicted_inbox_is_empty_and_takes_new_records(client, key):
    await fill(store := RedisStore(client))
    await client.delete(f"autograms:{key}:61")
    assert await store.inbox("a", 10) == []
    assert await store.post("a", "new", "new", {}, 1.0, 1) == "new"
    assert await store.inbox("a", 10) == ["new"]


@pytest.mark.parametrize("key", ["i", "o"])
async def test_a_half_evicted_inbox_is_settled_and_pruned(client, key):
    await fill(store := RedisStore(client))
    await client.delete(f"autograms:{key}:61")
    assert await store.settle("a", "h", [], 1.0, None) is False
    assert (await store.claim_inboxes(1.0, 2.0, 10), await store.prune(0)) == ([], 1)


async def test_an_evicted_event_index_makes_the_names_unknown(client):
    await fill(store := RedisStore(client))
    await client.delete("autograms:events")
    assert await store.find_events("paid", prefix=False) == {"a": False}


async def test_a_record_outlives_a_killed_redis(redis):
    async with RedisStore(redis.fresh()) as store:
        await fill(store)
        redis.kill()
        redis.start()
        assert await store.claim_inboxes(1.0, 2.0, 10) == ["a"]
        assert await store.inbox("a", 10) == ["record"]
        assert await store.read_file("a", "f") == b"\xff\0"
