"""PostgreSQL's inbox, files and event index: stale snapshots, cost, older databases and roles."""

import asyncio
import contextlib
import random

import pytest

from autograms_ctx import ConflictError, StoreError
from autograms_ctx.stores import PostgresStore
from tests.formats.v1 import dumps
from tests.stores.helpers import set_due, ticks_until
from tests.support.services import ROOT, sized

pytestmark = pytest.mark.asyncio
psycopg = pytest.importorskip("psycopg")

SAMPLES = ROOT / "tests/formats"
RELEASE_1, RELEASE_2 = "v1/stored/postgres.sql", "v2/stored/shared/postgres.sql"
EVERY_SAMPLE = sorted(p.relative_to(SAMPLES).as_posix() for p in SAMPLES.glob("v[12]/**/*.sql"))


def restore(url, sample):
    dumps.load_postgres(url, (SAMPLES / sample).read_bytes().decode())
    return url


def post(store, key, record=None, *, id="a", limit=10):
    return store.post(id, key, record or key, {}, 1.0, limit)


async def in_line(url, *calls):
    """Each call takes its snapshot before any of them has run. They then run in this order."""
    waiting = """SELECT count(*) FROM pg_stat_activity
        WHERE wait_event_type = 'Lock' AND datname = current_database()"""
    tasks = []
    with psycopg.connect(url) as gate, psycopg.connect(url, autocommit=True) as watcher:
        gate.execute("SELECT FROM autograms_conversations FOR UPDATE")
        for call in calls:
            tasks.append(asyncio.create_task(call))
            await ticks_until(lambda: watcher.execute(waiting).fetchone()[0] == len(tasks))
    return await asyncio.gather(*tasks)


# Stale snapshots


@pytest.mark.parametrize("url", ["pgbouncer", "repeatable read"], indirect=True)
@pytest.mark.parametrize("done", [[], ["old"]], ids=["the first post", "a later post"])
@pytest.mark.parametrize("first", ["post", "settle"])
async def test_a_post_beside_a_settle_keeps_its_record_and_an_entry(postgres, url, done, first):
    direct = f"{postgres.url}/{url.rpartition('/')[2]}"
    async with PostgresStore(url) as store:
        await store.acquire("a", "h", None)
        for key in done:
            await post(store, key)
        calls = {"post": post(store, "new"), "settle": store.settle("a", "h", done, 1.0, None)}
        results = await in_line(direct, calls.pop(first), *calls.values())
        assert results == (["new", True] if first == "post" else [False, "new"])
        await store.prune(0)
        assert await store.inbox("a", 10) == ["new"]
        assert await store.claim_inboxes(1.0, 2.0, 10) == ["a"]


async def test_a_prune_behind_a_post_spares_the_record(postgres):
    async with PostgresStore(url := postgres.fresh()) as store:
        await set_due(store, "a", None)
        await in_line(url, post(store, "new"), store.prune(0))
        assert await store.inbox("a", 10) == ["new"]


@pytest.mark.parametrize("at", [None, 5.0])
async def test_a_deadline_that_ends_behind_a_post_does_not_expose_it_to_prune(postgres, at):
    async with PostgresStore(url := postgres.fresh()) as store:
        await store.acquire("a", "h", None)
        await in_line(url, post(store, "new"), store.set_due("a", "h", at))
        await set_due(store, "a", None)
        await store.prune(0)
        assert await store.inbox("a", 10) == ["new"]


@pytest.mark.parametrize(
    ("key", "limit", "result", "records"),
    [
        ("k", 10, "one", ["one"]),
        ("k", 1, "one", ["one"]),
        ("other", 1, None, ["one"]),
        ("other", 2, "two", ["one", "two"]),
    ],
)
async def test_a_post_behind_another_respects_key_and_limit(postgres, key, limit, result, records):
    async with PostgresStore(url := postgres.fresh()) as store:
        await store.acquire("a", "h", None)
        second = store.post("a", key, "two", {"f": b"two"}, 1.0, limit)
        assert await in_line(url, post(store, "k", "one"), second) == ["one", result]
        assert await store.inbox("a", 10) == records
        assert await store.file_keys("a") == (["f"] if result == "two" else [])


@pytest.mark.parametrize("holders", [(None, "h"), ("h", None)])
async def test_the_holders_names_win_over_those_filled_in_beside_them(postgres, holders):
    async with PostgresStore(url := restore(postgres.fresh(), RELEASE_1)) as store:
        id = min(await store.find_events("", prefix=True))
        await store.acquire(id, "h", None)
        await in_line(url, *(store.set_events(id, by, [f"by {by}"]) for by in holders))
        assert (await store.find_events("by h", prefix=False))[id] is True
        assert id not in await store.find_events("by None", prefix=False)


async def test_no_mix_of_calls_deadlocks_or_loses_a_record(postgres):
    posted, served = [], []

    async def visit(store, id, holder):
        if await store.acquire(id, holder, None):
            served.extend(done := await store.inbox(id, 3))
            await store.write_files(id, holder, {holder: b"", "shared": None})
            await store.set_events(id, holder, [holder])
            await store.settle(id, holder, done, 1.0, None)

    async def work(store, seed):
        dice = random.Random(seed)
        for step in range(sized(60, 600)):
            id, key = dice.choice("ab"), f"{seed}-{step}"
            match dice.randrange(6):
                case 0 | 1:
                    posted.append(await store.post(id, key, key, {"shared": b""}, 1.0, 5))
                case 2 | 3:
                    await visit(store, id, key)
                case 4:
                    await store.claim_inboxes(2.0, 3.0, 10)
                    await store.set_events(id, None, ["filled in"])
                case 5:
                    await store.prune(0)

    async with PostgresStore(url := postgres.fresh(), lease_seconds=600) as store:
        await asyncio.gather(*(work(store, seed) for seed in range(8)))
        for id in await store.claim_inboxes(9.0, 10.0, 10):
            served += await store.inbox(id, 10)
    assert sorted(served) == sorted(filter(None, posted))
    with psycopg.connect(url, autocommit=True) as watcher:
        here = "WHERE datname = current_database()"
        others = f"SELECT FROM pg_stat_activity {here} AND pid <> pg_backend_pid()"
        await ticks_until(lambda: not watcher.execute(others).fetchall())
        assert watcher.execute(f"SELECT deadlocks FROM pg_stat_database {here}").fetchone() == (0,)


# Cost


@pytest.mark.parametrize("statistics", ["none", "before the long inbox", "fresh"])
async def test_a_visit_reads_neither_a_long_inbox_nor_other_conversations(postgres, statistics):
    async with PostgresStore(url := postgres.fresh()) as store:
        await post(store, "first")
    numbers = "FROM generate_series(2, 5000) n, convert_to(n::text, 'UTF8') word"
    with psycopg.connect(url, autocommit=True) as owner:
        owner.execute(f"""
            INSERT INTO autograms_conversations (id, epoch, holder, expires)
            SELECT word, '', '', now() {numbers};
            INSERT INTO autograms_inboxes SELECT word, n, 1, 1 {numbers};
            INSERT INTO autograms_inbox SELECT word, word, 1, '' {numbers};
            INSERT INTO autograms_events SELECT word, word {numbers};
            {"ANALYZE;" if statistics == "before the long inbox" else ""}
            INSERT INTO autograms_inbox SELECT 'a', word, n, word {numbers};
            UPDATE autograms_inboxes SET size = 5000, posted = 5000 WHERE id = 'a';
            {"ANALYZE;" if statistics == "fresh" else ""}""")
    counts = """SELECT sum(n_tup_del), sum(seq_tup_read + coalesce(idx_tup_fetch, 0))
        FROM pg_stat_user_tables"""
    with psycopg.connect(url, autocommit=True) as owner:
        others = "SELECT FROM pg_stat_activity WHERE datname = current_database()"
        await ticks_until(lambda: len(owner.execute(others).fetchall()) == 1)
        before = owner.execute(counts).fetchone()[1]
        async with store:
            assert await post(store, "last", limit=9999) == "last"
            assert await store.claim_inboxes(1.0, 2.0, 100) == ["a"]
            await store.acquire("a", "h", None)
            assert len(await store.inbox("a", 50)) == 50
            assert await store.find_events("4999", prefix=True) == {"4999": True}
            await store.rewrite_inbox("a", "h", {"3": "new"})
            assert await store.settle("a", "h", ["first", "2"], 1.0, None)
        await ticks_until(lambda: len(owner.execute(others).fetchall()) == 1)
        await ticks_until(lambda: owner.execute(counts).fetchone()[0] == 2)
        assert owner.execute(counts).fetchone()[1] - before < 200


async def test_each_call_of_a_visit_is_one_request(postgres):
    from psycopg_pool import AsyncConnectionPool

    async with AsyncConnectionPool(postgres.fresh(), min_size=1, open=False) as pool:
        read = (await (store := PostgresStore(pool)).acquire("a", "h", None)).version
        await store.commit("a", "h", read, "state", "turn", replace=False, release=True)
        pool.pop_stats()
        await store.post("a", "k", "record", {"f": b"file"}, 1.0, 10)
        await store.claim_inboxes(1.0, 2.0, 10)
        assert (await store.acquire("a", "next", read)).turns == ["turn"]
        await store.inbox("a", 10)
        await store.settle("a", "next", ["k"], 1.0, 5.0)
        assert pool.get_stats()["requests_num"] == 5


async def test_a_lease_taken_behind_a_commit_comes_with_that_turn(postgres):
    async with PostgresStore(url := postgres.fresh()) as store:
        read = (await store.acquire("a", "h", None)).version
        await store.commit("a", "h", read, "one", "1", replace=False, release=False)
        commit = store.commit(
            "a", "h", read._replace(turns=1), "two", "2", replace=False, release=True
        )
        _, record = await in_line(url, commit, store.acquire("a", "next", read))
    assert record == (("h", 2), "two", ["1", "2"])


async def test_an_idle_claim_locks_and_writes_no_row(postgres):
    async with PostgresStore(url := postgres.fresh()) as store:
        await post(store, "k")
        assert await store.claim_inboxes(0.0, 2.0, 10) == []
    with psycopg.connect(url) as owner:
        assert owner.execute("SELECT xmax::text, due FROM autograms_inboxes").fetchall() == [
            ("0", 1.0)
        ]


async def test_a_file_is_not_compressed(postgres):
    async with PostgresStore(url := postgres.fresh()) as store:
        await store.post("a", "k", "record", {"f": (data := bytes(10_000_000))}, 1.0, 10)
        assert await store.read_file("a", "f") == data
    with psycopg.connect(url) as owner:
        [(size,)] = owner.execute("SELECT pg_column_size(data) FROM autograms_files")
    assert size == len(data)


# Older databases


@pytest.mark.parametrize("sample", EVERY_SAMPLE)
async def test_workers_add_the_tables_at_once_and_all_names_are_unknown(postgres, sample):
    url = restore(postgres.fresh(), sample)
    async with contextlib.AsyncExitStack() as stack:
        reader, *workers = [await stack.enter_async_context(PostgresStore(url)) for _ in range(5)]
        before = {id: await reader.read(id, None) for id in await reader.conversations()}
        await reader.acquire("never committed", "h", None)
        await asyncio.gather(*(post(worker, str(n)) for n, worker in enumerate(workers)))
        assert sorted(await reader.inbox("a", 10)) == list("0123")
        assert await reader.find_events("any", prefix=False) == dict.fromkeys(before, False)
        assert {id: await reader.read(id, None) for id in before} == before


@pytest.mark.parametrize("url", ["serializable"], indirect=True)
async def test_a_conversation_committed_while_the_tables_wait_is_marked(url):
    waiting = "SELECT FROM pg_locks WHERE mode = 'ShareRowExclusiveLock' AND NOT granted"
    async with PostgresStore(restore(url, RELEASE_1)) as store:
        with psycopg.connect(url) as writer:
            writer.execute("""
                INSERT INTO autograms_conversations (id, epoch, turns, holder, expires)
                VALUES ('late', 'e', 1, '', now())""")
            search = asyncio.create_task(store.find_events("any", prefix=False))
            await ticks_until(lambda: writer.execute(waiting).fetchall())
        assert (await search)["late"] is False


async def test_unknown_names_are_filled_in_once(postgres):
    async with PostgresStore(restore(postgres.fresh(), RELEASE_2)) as store:
        id = min(await store.conversations())
        await store.set_events(id, None, ["first"])
        await store.set_events(id, None, ["second"])
        assert (await store.find_events("first", prefix=False))[id] is True
        assert id not in await store.find_events("second", prefix=False)


# Roles


@pytest.fixture(params=["release 0.1", "release 0.2", "tables without rights"])
def restricted(request, postgres):
    """The owner's connection and URL, and the URL of a role with no rights on the newer tables."""
    url = restore(postgres.fresh(), RELEASE_1 if request.param == "release 0.1" else RELEASE_2)
    with psycopg.connect(url, autocommit=True) as owner:
        role = f"worker_{owner.info.dbname}"
        owner.execute(f"""
            CREATE ROLE {role} LOGIN; REVOKE CREATE ON SCHEMA public FROM PUBLIC;
            GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO {role}""")

        async def add_tables():
            async with PostgresStore(url) as store:
                await store.post("mail", "k", "record", {"f": b"file"}, 1.0, 10)

        if request.param == "tables without rights":
            asyncio.run(add_tables())
        yield owner, url.replace("postgres@", f"{role}@")


WITHOUT_TABLES = pytest.mark.parametrize(
    "restricted", ["release 0.1", "release 0.2"], indirect=True
)
WITHOUT_RIGHTS = pytest.mark.parametrize("restricted", ["tables without rights"], indirect=True)


@WITHOUT_TABLES
async def test_missing_tables_read_as_empty(restricted):
    async with PostgresStore(restricted[1]) as store:
        found = (
            await store.inbox("a", 9),
            await store.file_keys("a"),
            await store.read_file("a", "f"),
        )
    assert found == ([], [], None)


@WITHOUT_RIGHTS
async def test_tables_that_a_role_may_not_read_do_not_pass_for_empty(restricted):
    async with PostgresStore(restricted[1]) as store:
        with pytest.raises(StoreError, match="GRANT"):
            await store.file_keys("mail")


async def test_a_restricted_role_settles_an_unknown_id_away(restricted):
    owner, theirs = restricted
    async with PostgresStore(theirs) as store:
        await store.acquire("a", "h", None)
        with pytest.raises(ConflictError):
            await store.settle("a", "other", [], None, None)
        assert await store.settle("a", "h", [], None, None) is False
    assert not owner.execute("SELECT FROM autograms_conversations WHERE id = 'a'").fetchall()


async def test_a_restricted_role_settles_a_conversation_and_ends_its_lease(restricted):
    async with PostgresStore(restricted[1]) as store:
        read = (await store.acquire("a", "h", None)).version
        await store.commit("a", "h", read, "state", "turn", replace=False, release=False)
        assert await store.settle("a", "h", [], None, None) is False
        assert (await store.acquire("a", "next", None)).turns == ["turn"]


@WITHOUT_RIGHTS
async def test_a_restricted_role_does_not_settle_an_inbox_that_it_cannot_see(restricted):
    async with PostgresStore(restricted[1]) as store:
        await store.acquire("mail", "h", None)
        with pytest.raises(StoreError, match="GRANT"):
            await store.settle("mail", "h", [], None, None)


@WITHOUT_RIGHTS
async def test_a_restricted_role_spares_an_inbox_in_prune_and_removes_it_in_delete(restricted):
    owner, theirs = restricted
    async with PostgresStore(theirs) as store:
        assert await store.prune(0)
        assert owner.execute("SELECT FROM autograms_inbox").fetchall()
        await store.delete("mail")
    for table in ("inbox", "inboxes", "files"):
        assert not owner.execute(f"SELECT FROM autograms_{table} WHERE id = 'mail'").fetchall()


@pytest.mark.parametrize("restricted", ["release 0.2", "tables without rights"], indirect=True)
async def test_a_role_that_had_deadlines_keeps_them(restricted):
    async with PostgresStore(restricted[1]) as store:
        await set_due(store, "a", 1.0)
        assert await store.claim_due(1.0, 2.0, 10) == ["a"]
        await set_due(store, "a", None)


NEED_TABLES = {
    "post": lambda store: post(store, "k"),
    "claim_inboxes": lambda store: store.claim_inboxes(1.0, 2.0, 10),
    "settle": lambda store: store.settle("a", "h", ["k"], None, None),
    "write_files": lambda store: store.write_files("a", "h", {"f": b""}),
    "set_events": lambda store: store.set_events("a", "h", ["name"]),
}


@pytest.mark.parametrize("name", sized(["post", "settle"], NEED_TABLES))
async def test_a_restricted_role_is_told_the_sql_that_it_needs(restricted, name):
    owner, theirs = restricted
    async with PostgresStore(theirs) as store:
        await store.acquire("a", "h", None)
        with pytest.raises(StoreError, match="may not create or use") as caught:
            await NEED_TABLES[name](store)
        owner.execute(str(caught.value).partition("run:\n\n")[2])
        await NEED_TABLES[name](store)
        unknown = dict.fromkeys(await store.conversations(), False)
        assert await store.find_events("any", prefix=False) == unknown
