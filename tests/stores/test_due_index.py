"""What the conformance suite cannot see of the due index: its cost, its failures, bad arguments."""

import asyncio
import contextlib
import math
import sqlite3

import pytest

from autograms_ctx import ConflictError
from autograms_ctx.stores import DueIndex, InMemoryStore, PostgresStore, RedisStore, SQLiteStore
from tests.stores.helpers import set_due, ticks_until
from tests.support.services import open_store

pytestmark = pytest.mark.asyncio
ASLEEP = 20_000


@pytest.mark.parametrize("cls", [InMemoryStore, SQLiteStore, PostgresStore, RedisStore])
@pytest.mark.parametrize(
    ("method", "arguments", "error", "words"),
    [
        ("set_due", ("a", "h", math.nan), ValueError, "at must be a finite time"),
        ("set_due", ("a", "h", 10**400), ValueError, "at must be a finite time"),
        ("set_due", ("a", "h", "soon"), TypeError, "at must be a time in seconds"),
        ("claim_due", (0, math.inf, 1), ValueError, "until must be a finite time"),
        ("claim_due", (1, 1, 1), ValueError, "until must be after now"),
        ("claim_due", (0, 1, -1), ValueError, "limit must be 0 or more"),
    ],
)
async def test_bad_arguments_are_refused_before_the_store_is_opened(
    request, cls, method, arguments, error, words
):
    if service := {PostgresStore: "postgres", RedisStore: "redis"}.get(cls):
        request.getfixturevalue(service)
    store = cls() if cls is InMemoryStore else cls("no/such/place")
    assert isinstance(store, DueIndex)
    with pytest.raises(error, match=words):
        await getattr(store, method)(*arguments)


@pytest.mark.parametrize(("limit", "expected"), [(0, []), (10**30, ["a"])])
async def test_whole_times_and_extreme_limits(location, limit, expected):
    async with open_store(location) as store:
        await set_due(store, "a", 10**20)
        assert await store.claim_due(10**20, 10**21, limit) == expected


async def test_workers_claim_different_ids(location):
    async def work(store):
        return [id for _ in ids for id in await store.claim_due(100.0, 200.0, 3)]

    ids = [f"{number:02}" for number in range(40)]
    async with contextlib.AsyncExitStack() as stack:
        stores = [await stack.enter_async_context(open_store(location)) for _ in range(4)]
        for id in ids:
            await set_due(stores[0], id, float(id))
        claimed = await asyncio.gather(*map(work, stores))
    assert sorted(id for some in claimed for id in some) == ids


async def test_an_idle_claim_needs_no_write(location):
    async with open_store(location) as store:
        await set_due(store, "a", 5.0)
        with contextlib.ExitStack() as stack:
            if location.startswith("postgres"):
                import psycopg

                connection = stack.enter_context(psycopg.connect(location))
                connection.execute("LOCK autograms_conversations, autograms_due IN EXCLUSIVE MODE")
            elif location.startswith("redis"):
                import redis

                client = stack.enter_context(redis.Redis.from_url(location))
                client.config_set("min-replicas-to-write", 1)  # It has none, so refuses writes.
                stack.callback(client.config_set, "min-replicas-to-write", 0)
            else:
                db = stack.enter_context(contextlib.closing(sqlite3.connect(location)))
                db.execute("BEGIN IMMEDIATE")
            assert await store.claim_due(1.0, 2.0, 10) == []


async def test_sqlite_claims_without_a_scan(tmp_path, monkeypatch):
    async with SQLiteStore(path := tmp_path / "chats.db") as store:
        await set_due(store, "a", 1.0)
    with contextlib.closing(sqlite3.connect(path)) as db, db:
        db.executemany(
            "INSERT INTO conversations (id, epoch, touched, holder, expires) "
            "VALUES (?, '', 0, '', 0)",
            [(b"%d" % number,) for number in range(ASLEEP)],
        )
        db.execute("INSERT OR IGNORE INTO due SELECT key, 100 + key FROM conversations")
    connect, steps = sqlite3.connect, []

    def counting(*arguments, **options):
        db = connect(*arguments, **options)
        db.set_progress_handler(lambda: steps.append(1), 1)
        return db

    monkeypatch.setattr(sqlite3, "connect", counting)
    async with store:
        assert [await store.claim_due(1.0, 2.0, 100) for _ in range(2)] == [["a"], []]
    assert 0 < len(steps) < ASLEEP / 10


@pytest.mark.parametrize("statistics", ["", "ANALYZE"])
async def test_postgres_claims_without_a_scan(postgres, statistics):
    import psycopg

    counts = """SELECT n_tup_upd, seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables
        WHERE relname = 'autograms_due'"""
    async with PostgresStore(url := postgres.fresh()) as store:
        await store.claim_due(1.0, 2.0, 10)
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"""
            INSERT INTO autograms_conversations (id, epoch, holder, expires)
            SELECT n::text::bytea, '', '', now() FROM generate_series(1, {ASLEEP}) n;
            INSERT INTO autograms_due SELECT n::text::bytea, n FROM generate_series(1, {ASLEEP}) n;
            {statistics}""")
        async with store:
            assert [await store.claim_due(2.0, 9.0, 100) for _ in range(2)] == [["1", "2"], []]
        await ticks_until(lambda: connection.execute(counts).fetchone()[0] == 2)
        assert connection.execute(counts).fetchone()[1] < 100


@pytest.mark.parametrize("key", ["autograms:c:61", "autograms:t:61"])
async def test_the_entry_of_an_evicted_conversation_is_claimed_and_cleared(redis, key):
    from redis.asyncio import Redis

    async with Redis.from_url(redis.fresh()) as client:
        store = RedisStore(client)
        read = (await store.acquire("a", "h", None)).version
        await store.set_due("a", "h", 1.0)
        await store.commit("a", "h", read, "state", "turn", replace=False, release=False)
        await client.delete(key)
        with pytest.raises(ConflictError):
            await store.set_due("a", "h", 5.0)
        assert await store.claim_due(1.0, 2.0, 10) == ["a"]
        assert await store.acquire("a", "waker", None) == (("waker", 0), "", [])
        await store.set_due("a", "waker", None)
        await store.release("a", "waker")
        assert (await store.claim_due(9.0, 10.0, 10), await store.prune(0)) == ([], 0)
        assert sorted(await client.keys()) == [b"autograms:events", b"autograms:schema"]


async def test_each_redis_prefix_has_its_own_index(redis):
    async with RedisStore(url := redis.fresh()) as one, RedisStore(url, prefix="other") as other:
        await set_due(other, "a", 1.0)
        assert [await store.claim_due(1.0, 2.0, 10) for store in (one, other)] == [[], ["a"]]


@pytest.mark.parametrize("kind", ["postgres", "redis"])
async def test_an_entry_outlives_a_killed_server(request, kind):
    server = request.getfixturevalue(kind)
    async with open_store(server.fresh()) as store:
        await set_due(store, "a", at := 0.1 + 0.2)
        server.kill()
        server.start()
        assert await store.claim_due(math.nextafter(at, 0), 2.0, 10) == []
        assert await store.claim_due(at, 2.0, 10) == ["a"]
