"""The due index is added to a database that release 0.1 made."""

import asyncio
import contextlib
import shutil

import pytest

from autograms_ctx import Autogram, StoreError
from autograms_ctx.stores import PostgresStore
from tests.formats.v1 import dumps
from tests.formats.v1.catalogue import STORED
from tests.stores.helpers import set_due, ticks_until
from tests.support.services import ROOT, open_store

pytestmark = pytest.mark.asyncio


def restore(location):
    if location.startswith("postgres"):
        dumps.load_postgres(location, (STORED / "postgres.sql").read_bytes().decode())
    elif location.startswith("redis"):
        dumps.load_redis(location, (STORED / "redis.json").read_bytes().decode())
    else:
        shutil.copy(STORED / "chats.sqlite", location)
    return location


async def migrate_at_once(location):
    async with contextlib.AsyncExitStack() as stack:
        reader, *workers = [await stack.enter_async_context(open_store(location)) for _ in range(7)]
        ids = await reader.conversations()
        before = [await reader.read(id, None) for id in ids]
        await asyncio.gather(*(set_due(w, ids[n], float(n)) for n, w in enumerate(workers)))
        assert [await reader.read(id, None) for id in ids] == before
        assert await reader.prune(0) == len(ids) - 6
        await reader.delete(ids[0])
        assert await reader.claim_due(9.0, 10.0, 99) == ids[1:6]


async def test_workers_add_the_index_at_once_and_every_sample_stays_whole(location):
    await migrate_at_once(restore(location))


@pytest.mark.parametrize("url", ["pgbouncer", "serializable", "SQL_ASCII"], indirect=True)
async def test_so_do_workers_on_other_postgres_setups(url):
    await migrate_at_once(restore(url))


async def test_nothing_is_due_in_an_old_database(location):
    async with open_store(restore(location)) as store:
        assert await store.claim_due(1e300, 1e301, 10) == []


async def test_the_index_is_added_through_the_users_own_pool(postgres):
    from psycopg_pool import AsyncConnectionPool

    async with AsyncConnectionPool(restore(postgres.fresh()), min_size=1, open=False) as pool:
        await set_due(store := PostgresStore(pool), "a", 1.0)
        assert await store.claim_due(1.0, 2.0, 10) == ["a"]


@pytest.fixture
def restricted(postgres):
    """An old database: its owner's connection, and the URL of a role that may only change rows."""
    import psycopg

    location = restore(postgres.fresh())
    with psycopg.connect(location, autocommit=True) as owner:
        role = f"worker_{owner.info.dbname}"
        owner.execute(f"""
            CREATE ROLE {role} LOGIN; REVOKE CREATE ON SCHEMA public FROM PUBLIC;
            GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO {role}""")
        yield owner, location, location.replace("postgres@", f"{role}@")


@pytest.mark.parametrize("sleepers", [[], ["asleep"]])
async def test_a_restricted_role_does_all_that_needs_no_index(restricted, sleepers):
    _, location, theirs = restricted
    async with PostgresStore(location) as store:
        for id in sleepers:
            await Autogram(lambda: "ok", store=store).reply("hi", conversation_id=id)
            await set_due(store, id, 1.0)
    async with PostgresStore(theirs) as store:
        bot = Autogram(lambda: "ok", store=store)
        assert (await bot.reply("hi", conversation_id="a"))[0] == "ok"
        assert await store.prune(0) > 1
        assert await store.conversations() == sleepers
        await bot.delete("asleep")
        assert await store.conversations() == []


@pytest.mark.parametrize("table_exists", [False, True])
@pytest.mark.parametrize("method", ["set_due", "claim_due"])
async def test_a_restricted_role_is_told_the_sql_that_it_needs(restricted, method, table_exists):
    owner, location, theirs = restricted
    if table_exists:
        async with PostgresStore(location) as store:
            await store.claim_due(1.0, 2.0, 10)
    async with PostgresStore(theirs) as store:
        with pytest.raises(StoreError, match="may not create or use") as caught:
            await (set_due(store, "a", 1.0) if method == "set_due" else store.claim_due(1, 2, 10))
        sql = str(caught.value).partition("run:\n\n")[2]
        owner.execute(sql)
        await set_due(store, "a", 1.0)
        assert await store.claim_due(1.0, 2.0, 10) == ["a"]
    page = (ROOT / "docs/reference/stores.md").read_text("utf-8")
    assert sql.replace(f"_{owner.info.dbname}", "") in page


async def test_the_table_is_put_beside_the_conversations(postgres):
    import psycopg

    with psycopg.connect(location := restore(postgres.fresh()), autocommit=True) as owner:
        owner.execute("CREATE SCHEMA postgres")  # A role's own schema comes first on its path.
        async with PostgresStore(location) as store:
            await set_due(store, "a", 1.0)
        assert owner.execute("SELECT due FROM public.autograms_due").fetchall() == [(1.0,)]


async def test_turns_go_on_while_the_table_waits_for_a_long_write(postgres):
    import psycopg

    waiting = "SELECT 1 FROM pg_locks WHERE mode = 'ShareRowExclusiveLock' AND NOT granted"
    async with PostgresStore(location := restore(postgres.fresh())) as store:
        with psycopg.connect(location) as writer:
            writer.execute("LOCK autograms_conversations IN ROW EXCLUSIVE MODE")
            claim = asyncio.create_task(store.claim_due(1.0, 2.0, 10))
            await ticks_until(lambda: writer.execute(waiting).fetchall())
            bot = Autogram(lambda: "ok", store=store)
            assert (await bot.reply("hi", conversation_id="a"))[0] == "ok"
        assert await claim == []
