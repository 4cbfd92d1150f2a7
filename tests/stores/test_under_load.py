"""Stores under a crowd, beside a frozen worker, on silent connections and with huge histories."""

import asyncio
import contextlib
import pickle

import pytest

from autograms_ctx import Autogram, LimitError, Limits, StoreError, autograms_function, wait_until
from autograms_ctx.stores import InMemoryStore, PostgresStore, RedisStore, SQLiteStore, Version
from tests.stores.relay import Relay
from tests.support.clock import Clock, Inbox
from tests.support.services import open_store, sized
from tests.support.talk import contents

pytestmark = pytest.mark.asyncio


PATIENCE = 25  # Seconds, for what would otherwise take a minute or for ever.


@pytest.fixture(params=["postgres", "redis"])
def url(request):
    return request.getfixturevalue(request.param).fresh()


async def put(store, id, turns, *, state="state", replace=False):
    version = (await store.acquire(id, holder := f"h{replace}", None)).version
    for turn in turns:
        await store.commit(id, holder, version, state, turn, replace=replace, release=False)
        version = version._replace(turns=version.turns + 1)
    await store.release(id, holder)


# A crowd


async def test_calls_that_wait_for_a_connection_ask_the_pool_once(postgres):
    from psycopg_pool import AsyncConnectionPool

    async with (
        Relay(postgres.fresh()) as relay,
        AsyncConnectionPool(relay.url, min_size=2, open=False) as pool,
    ):
        await (store := PostgresStore(pool)).conversations()
        pool.pop_stats()
        relay.flowing.clear()
        asyncio.get_running_loop().call_later(1.5, relay.flowing.set)
        assert all(await asyncio.gather(*(store.acquire(str(n), "h", None) for n in range(200))))
        assert pool.get_stats()["requests_num"] == 200


async def test_a_call_waits_for_as_long_as_the_server_answers_others(url):
    async with Relay(url) as relay, open_store(relay.url, max_connections=1) as store:
        await store.acquire("a", "h", None)
        relay.delay = 0.1  # Together they take longer than a renewal may.
        renewals = (store.renew("a", "h") for _ in range(45))
        assert await asyncio.gather(*renewals, return_exceptions=True) == [None] * 45


@pytest.mark.parametrize("call", ["renew", "commit"])
async def test_a_turn_under_way_goes_ahead_of_a_crowd(location, call):
    async with open_store(location) as store:
        read, served = (await store.acquire("a", "h", None)).version, []

        async def begin(id):
            served.append(await store.acquire(id, "other", None))

        crowd = asyncio.gather(*(begin(str(number)) for number in range(400)))
        await asyncio.sleep(0)
        if call == "renew":
            await store.renew("a", "h")
        else:
            await store.commit("a", "h", read, "state", "turn", replace=False, release=True)
        ahead = len(served)
        await crowd
    assert ahead < 200


async def test_a_whole_crowd_is_told_that_the_server_is_down(url):
    async with Relay(url) as relay, open_store(relay.url) as store, asyncio.timeout(PATIENCE):
        relay.down = True
        calls = (store.acquire(str(number), "h", None) for number in range(500))
        errors = await asyncio.gather(*calls, return_exceptions=True)
    assert {(type(error), "connect" in str(error).lower()) for error in errors} == {
        (StoreError, True)
    }


async def test_a_crowd_is_served_over_the_few_connections_that_the_server_allows(postgres):
    import psycopg

    with psycopg.connect(url := postgres.fresh(), autocommit=True) as owner:
        role = f"limited_{owner.info.dbname}"
        owner.execute(f"CREATE ROLE {role} LOGIN CONNECTION LIMIT 2")
        owner.execute(f"GRANT ALL ON SCHEMA public TO {role}")
    async with PostgresStore(url.replace("postgres@", f"{role}@")) as store:
        assert all(await asyncio.gather(*(store.acquire(str(n), "h", None) for n in range(200))))


# A frozen worker


async def freezes(relay, work, answers):
    """Whether `work`, a task, is still under way when the server's answers stop reaching it."""
    relay.answers_left = answers
    holding = asyncio.create_task(relay.holding.wait())
    await asyncio.wait([work, holding], return_when=asyncio.FIRST_COMPLETED)
    holding.cancel()
    return relay.holding.is_set()


@contextlib.asynccontextmanager
async def frozen_worker(url, answers, work, *, warm=True, own_pool=False):
    """Gives whether a worker froze in `work(store)`. It goes on after the block."""
    from psycopg_pool import AsyncConnectionPool

    async with Relay(url) as relay, contextlib.AsyncExitStack() as stack:
        given = relay.url
        if own_pool:
            given = await stack.enter_async_context(
                AsyncConnectionPool(given, min_size=1, open=False)
            )
        store = await stack.enter_async_context(PostgresStore(given, lease_seconds=0.2))
        if warm:
            await store.conversations()
        task = asyncio.create_task(work(store))
        try:
            yield await freezes(relay, task, answers)
        finally:
            relay.answers_left = float("inf")
            relay.flowing.set()
            with contextlib.suppress(StoreError):  # It may have lost its lease.
                await task


async def served(url, id):
    async with PostgresStore(url) as store, asyncio.timeout(PATIENCE):
        await store.claim_due(1.0, 2.0, 10)
        return (await Autogram(lambda: "ok", store=store).reply("next", conversation_id=id))[1]


async def test_a_worker_that_freezes_anywhere_in_its_first_use_locks_nobody_out(postgres):
    for answers in range(40):
        url = postgres.fresh()
        first_use = frozen_worker(url, answers, lambda s: s.claim_due(1.0, 2.0, 10), warm=False)
        async with first_use as froze:
            assert contents(await served(url, "a")) == ["next", "ok"]
        if not froze:
            break
    assert 3 < answers < 39


@pytest.mark.parametrize("setup", ["direct", "pgbouncer", "own pool"])
async def test_a_worker_that_freezes_anywhere_in_redact_locks_nobody_out(postgres, request, setup):
    url = postgres.fresh()
    if setup == "pgbouncer":
        url = url.replace(postgres.url, request.getfixturevalue("pgbouncer"))
    for answers in range(40):
        await served(url, id := str(answers))

        def redact(store, id=id):
            bot = Autogram(lambda: "ok", store=store)
            return bot.redact(id, lambda text: text.replace("next", "[gone]"))

        async with frozen_worker(url, answers, redact, own_pool=setup == "own pool") as froze:
            history = contents(await served(url, id))
        assert history in ([first, "ok", "next", "ok"] for first in ("next", "[gone]"))
        if not froze:
            break
    assert history[0] == "[gone]"
    assert 2 < answers < 39


async def test_a_worker_that_freezes_while_it_is_sent_a_large_state_locks_nobody_out(postgres):
    async with PostgresStore(url := postgres.fresh()) as store:
        await put(store, "a", ["turn"], state=(state := "s" * 15_000_000))
        async with frozen_worker(url, 0, lambda s: s.acquire("a", "frozen", None)) as froze:
            assert froze
            async with asyncio.timeout(PATIENCE):
                while not (record := await store.acquire("a", "next", None)):
                    await asyncio.sleep(0.05)
    assert record.state == state


# Silent connections


async def fill_and_silence(relay, store):
    relay.delay = 0.05
    for _ in range(20):
        await asyncio.gather(*(store.conversations() for _ in range(20)))
        if len(relay.connections) >= 5:
            break
    assert len(relay.connections) >= 5
    relay.delay = 0
    relay.silence()


async def test_silent_connections_cost_one_time_out_together(url):
    async with Relay(url) as relay, open_store(relay.url) as store:
        await fill_and_silence(relay, store)
        with pytest.raises(StoreError, match="did not answer"):
            await store.renew("a", "h")
        async with asyncio.timeout(PATIENCE):
            assert all(await asyncio.gather(*(store.acquire(id, "h", None) for id in "bcdefghi")))


@autograms_function()
async def sleeper():
    await wait_until(2000)
    return "Awake."


async def test_every_timer_fires_after_one_search_has_met_silence(url):
    async with Relay(url) as relay, open_store(relay.url) as store:
        bot = Autogram(sleeper, store=store, clock=(clock := Clock()))
        for number in range(30):
            await bot.reply("hi", conversation_id=str(number))
        clock.now = 3000
        await fill_and_silence(relay, store)
        hasty = Autogram(sleeper, store=store, clock=clock, limits=Limits(turn_seconds=0.1))
        with pytest.raises(LimitError, match="did not answer"):
            await hasty.run_due(inbox := Inbox())
        async with asyncio.timeout(PATIENCE):
            await bot.run_due(inbox)
    assert inbox.texts == ["Awake."] * 30


async def test_a_queue_before_a_silent_server_fails_together(url):
    async with Relay(url) as relay, open_store(relay.url, max_connections=1) as store:
        await store.conversations()
        relay.flowing.clear()
        async with asyncio.timeout(PATIENCE):
            renewals = (store.renew(str(number), "h") for number in range(50))
            errors = await asyncio.gather(*renewals, return_exceptions=True)
        relay.flowing.set()
        assert await store.conversations() == []
    assert {type(error) for error in errors} == {StoreError}


# Huge histories

LONG = [letter * 5_000_000 for letter in "abcde"]


async def test_postgres_puts_no_long_history_in_one_answer(postgres):
    """No value may pass 1 GB, and no answer may take a minute."""
    from psycopg import AsyncCursor
    from psycopg_pool import AsyncConnectionPool

    sizes = []

    class Measured(AsyncCursor):
        async def fetchall(self):
            rows = await super().fetchall()
            sizes.append(len(pickle.dumps(rows)))
            return rows

    options = {"kwargs": {"cursor_factory": Measured}, "min_size": 1, "open": False}
    async with AsyncConnectionPool(postgres.fresh(), **options) as pool:
        await put(store := PostgresStore(pool), "a", LONG)
        assert len((await store.read("a", None)).turns) == 5
    assert max(sizes) < 11_000_000


@pytest.mark.parametrize("had", [0, 1, 4])
@pytest.mark.parametrize("call", ["read", "acquire"])
async def test_a_long_history_is_read_whole_and_in_order(location, call, had):
    async with open_store(location) as store:
        await put(store, "a", LONG)
        known = Version("hFalse", had)
        record = await (
            store.read("a", known) if call == "read" else store.acquire("a", "h", known)
        )
    assert record.version.turns == 5
    assert [LONG.index(turn) for turn in record.turns] == list(range(had, 5))


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda store: put(store, "a", ["f"], state="new"), ("new", list("abcdef"))),
        (lambda store: put(store, "a", ["z"], state="new", replace=True), ("new", ["z"])),
        (lambda store: store.delete("a"), None),
    ],
    ids=["added to", "replaced", "deleted"],
)
async def test_a_long_history_that_changes_while_it_is_read_is_not_mixed(url, change, expected):
    async with open_store(url) as writer, Relay(url) as relay, open_store(relay.url) as reader:
        await put(writer, "a", LONG)
        await reader.conversations()
        read = asyncio.create_task(reader.read("a", None))
        assert await freezes(relay, read, 0)
        await change(writer)
        relay.answers_left = float("inf")
        relay.flowing.set()
        record = await read
    found = record and (record.state, [turn[0] for turn in record.turns])
    assert found in (expected, ("state", list("abcde")))


async def test_redis_copies_no_long_history_in_one_script(redis):
    from redis.asyncio import Redis

    sizes = []

    class Measured(Redis):
        async def evalsha(self, *arguments):
            reply = await super().evalsha(*arguments)
            sizes.extend(sum(map(len, part)) for part in reply if isinstance(part, list))
            return reply

    async with Measured.from_url(redis.fresh()) as client:
        await put(store := RedisStore(client), "a", LONG)
        assert len((await store.read("a", None)).turns) == 5
    assert max(sizes) == 10_000_000


@pytest.mark.parametrize("location", ["memory", "sqlite", "postgres", "redis"])
async def test_a_lease_can_be_taken_without_reading_the_history(request, tmp_path, location):
    if location in ("postgres", "redis"):
        store = open_store(request.getfixturevalue(location).fresh())
    else:
        store = open_store(str(tmp_path / "a.db")) if location == "sqlite" else InMemoryStore()
    async with store:
        await put(store, "a", ["1", "2"], state=(state := "s" * 20_000))
        assert await store.acquire("a", "h", Version("*", 0)) == (("hFalse", 2), state, [])


async def test_a_record_that_redis_cannot_hold_is_refused_with_its_size(redis):
    async with RedisStore(redis.fresh()) as store:
        await put(store, "a", ["kept"])
        with pytest.raises(StoreError, match=r"needs 540,000,005\. Nothing was changed"):
            await put(store, "a", ["x" * 540_000_000], replace=True)
        assert (await store.read("a", None)).turns == ["kept"]


# Many ids, many turns at once, and long records.


@pytest.mark.parametrize("method", ["conversations", "prune"])
async def test_redis_goes_through_its_ids_in_pages(redis, method):
    from redis.asyncio import Redis

    sizes = []

    class Measured(Redis):
        async def evalsha(self, *arguments):
            reply = await super().evalsha(*arguments)
            sizes.extend(len(part) for part in reply if isinstance(part, list))
            return reply

    ids = sorted(map(str, range(2500)))
    async with Measured.from_url(redis.fresh()) as client:
        for index in ("listed", "touched"):
            await client.zadd(f"autograms:{index}", {id.encode().hex(): 0 for id in ids})
        if method == "prune":
            assert await RedisStore(client).prune(60) == len(ids)
        else:
            assert await RedisStore(client).conversations() == ids
    assert max(sizes) < 1500


@pytest.mark.parametrize("options", [{}, {"max_connections": 2}])
async def test_turns_wait_for_a_connection_of_the_users_redis_client(redis, options):
    from redis.asyncio import Redis

    async with Redis.from_url(redis.fresh(), **options) as client:
        bot = Autogram(lambda: "ok", store=RedisStore(client))
        turns = (bot.reply("hi", conversation_id=str(number)) for number in range(300))
        results = await asyncio.gather(*turns, return_exceptions=True)
    assert [result for result in results if isinstance(result, Exception)] == []


@pytest.mark.parametrize("length", sized([1400, 2100], [500, 1100, 1400, 2100, 4200]))
async def test_a_sqlite_file_is_under_twice_its_records(tmp_path, length):
    async with SQLiteStore(path := tmp_path / "chats.db") as store:
        bot = Autogram(lambda: "x" * length, store=store)
        for number in range(300):
            await bot.reply("hi", conversation_id=str(number % 3))
        records = [turn for id in "012" for turn in (await store.read(id, None)).turns]
    assert path.stat().st_size < 2 * sum(map(len, records))
