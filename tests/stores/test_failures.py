import asyncio
import contextlib
import sqlite3
import subprocess
import sys
import traceback

import anyio
import pytest

from autograms_ctx import Autogram, FormatError, MissingExtraError, StoreError, get_turn
from autograms_ctx.stores import PostgresStore, RedisStore, SQLiteStore
from tests.support.services import ROOT, free_port, open_store
from tests.support.talk import contents


async def root():
    if get_turn().deps:
        get_turn().deps()
    return "ok"


async def one_turn(location, text="hi"):
    async with open_store(str(location)) as store:
        return contents((await Autogram(root, store=store).reply(text, conversation_id="a"))[1])


def sql(path, *statements):
    with contextlib.closing(sqlite3.connect(path)) as db, db:
        for statement in statements:
            db.execute(statement)


@pytest.mark.asyncio
async def test_a_file_that_is_not_ours_is_left_alone(tmp_path):
    (text := tmp_path / "notes.txt").write_text("Not a database. " * 100)
    sql(other := tmp_path / "other.db", "CREATE TABLE users (name)")
    for path in (text, other):
        before = path.read_bytes()
        with pytest.raises(StoreError, match="a file of its own"):
            await one_turn(path)
        assert path.read_bytes() == before
    with pytest.raises(StoreError, match="folder exists"):
        await one_turn(tmp_path / "no" / "chats.db")
    with pytest.raises(ValueError, match="InMemoryStore"):
        SQLiteStore(":memory:")


@pytest.mark.asyncio
async def test_a_newer_schema(location):
    await one_turn(location)
    if location.startswith("postgres"):
        import psycopg

        with psycopg.connect(location) as connection:
            connection.execute("UPDATE autograms_schema SET version = 2")
    elif location.startswith("redis"):
        import redis

        with redis.Redis.from_url(location) as client:
            client.set("autograms:schema", 2)
    else:
        sql(location, "PRAGMA user_version = 2")
    with pytest.raises(StoreError, match=r"schema version 2.*Upgrade"):
        await one_turn(location)


@pytest.mark.asyncio
@pytest.mark.parametrize(
    ("damage", "words"),
    [
        ("UPDATE turns SET record = replace(record, 'hi', 'ho')", "damaged"),
        ("DELETE FROM turns WHERE number = 1", "2 of its 4 entries"),
        ("UPDATE conversations SET state = ''", "damaged"),
        ("UPDATE conversations SET state = '[4' || substr(state, 3)", "format version 4"),
    ],
)
async def test_damage_is_never_an_empty_conversation(tmp_path, damage, words):
    path = tmp_path / "chats.db"
    await one_turn(path), await one_turn(path)
    sql(path, damage)
    with pytest.raises(FormatError, match=f"Conversation 'a'.*{words}"):
        await one_turn(path)
    async with SQLiteStore(path) as store:
        await Autogram(root, store=store).delete("a")
    assert await one_turn(path) == ["hi", "ok"]


FULL_DISK = """
import asyncio, resource, signal, sys
from autograms_ctx import Autogram, StoreError
from autograms_ctx.stores import SQLiteStore

bot = Autogram(lambda: "ok", store=SQLiteStore(sys.argv[1]))
asyncio.run(bot.reply("before", conversation_id="a"))
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, resource.RLIM_INFINITY))
try:
    asyncio.run(bot.reply("x" * 900_000, conversation_id="a"))
except StoreError as error:
    print(error)
asyncio.run(bot.reply("after", conversation_id="a"))
"""


def test_a_disk_with_no_room(tmp_path):
    path = tmp_path / "chats.db"
    out = subprocess.check_output([sys.executable, "-c", FULL_DISK, path], text=True, cwd=ROOT)
    assert "full" in out
    assert asyncio.run(one_turn(path)) == ["before", "ok", "after", "ok", "hi", "ok"]


@pytest.mark.asyncio
async def test_a_redis_with_no_room(redis):
    from redis.asyncio import Redis

    async with Redis.from_url(redis.fresh(), decode_responses=True) as client:
        bot = Autogram(root, store=RedisStore(client))
        await client.config_set("maxmemory", 1)
        try:
            with pytest.raises(StoreError, match="maxmemory"):
                await bot.reply("lost", conversation_id="a")
        finally:
            await client.config_set("maxmemory", 0)
        assert contents((await bot.reply("é", conversation_id="a"))[1]) == ["é", "ok"]


@pytest.mark.asyncio
@pytest.mark.parametrize(("kind", "scheme"), [("postgres", "postgresql"), ("redis", "redis")])
@pytest.mark.parametrize(
    "rest",
    ["hunter2@127.0.0.1:{}/0", "hunter2%zz@127.0.0.1:{}/0?port=x", "a[hunter2]b@127.0.0.1:{}/0"],
)
async def test_a_server_that_is_down_or_a_bad_url(request, kind, scheme, rest, caplog):
    request.getfixturevalue(kind)
    url = f"{scheme}://user:{rest.format(free_port())}"
    with pytest.raises(StoreError, match=r"(?i)connect|invalid|address") as caught:
        await one_turn(url)
    shown = [*traceback.format_exception(caught.value), repr(open_store(url)), caplog.text]
    assert "hunter2" not in "".join(shown)


@pytest.mark.asyncio
@pytest.mark.parametrize("kind", ["postgres", "redis"])
async def test_after_a_restart_the_next_turn_works(request, kind):
    server = request.getfixturevalue(kind)
    async with open_store(server.fresh()) as store:
        bot = Autogram(root, store=store)
        await asyncio.gather(*(bot.reply("1", conversation_id=id) for id in "abcdefgh"))
        server.kill()
        server.start()
        await asyncio.sleep(0.01)
        await bot.reply("2", conversation_id="a")
        await bot.reply("3", conversation_id="a", deps=lambda: (server.kill(), server.start()))
        server.kill()
        try:
            with pytest.raises(StoreError, match=r"(?i)connect"):
                await bot.reply("lost", conversation_id="a")
        finally:
            server.start()
        _, memory = await bot.reply("4", conversation_id="a")
    assert contents(memory)[::2] == ["1", "2", "3", "4"]


@pytest.mark.parametrize(("cls", "module"), [(PostgresStore, "psycopg"), (RedisStore, "redis")])
def test_wrong_uses_of_a_server_store(cls, module, monkeypatch, postgres, redis):
    with pytest.raises(TypeError, match="takes a URL"):
        cls(object())
    with pytest.raises(StoreError, match="needs asyncio"):
        anyio.run(cls("unused").conversations, backend="trio")
    for name in (module, f"{module}.asyncio"):
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(MissingExtraError, match="pip install"):
        cls("unused")
