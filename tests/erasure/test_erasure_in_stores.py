"""After `redact` or `delete`, no store, file or worker has the old text."""

import asyncio
import contextlib
import random
import shutil
import sqlite3
import subprocess
import sys

import pytest

from autograms_ctx import Autogram, StoreError
from autograms_ctx.stores import SQLiteStore, _sqlite
from tests.erasure.shop import CARD, make_bot, mask, stored
from tests.formats.v1 import program
from tests.support.services import ROOT, open_store
from tests.support.talk import contents

pytestmark = pytest.mark.asyncio
A = {"conversation_id": "a"}


async def test_no_worker_brings_it_back(location):
    async with open_store(location) as store, open_store(location) as other:
        worker, eraser = make_bot(store), make_bot(other)
        first = await worker.apply(f"reply {CARD}", message_id="m1", **A)
        await eraser.redact("a", mask)
        worker.model.requests.clear()
        again = await worker.apply("", message_id="m1", **A)
        text, _ = await worker.reply("yes", **A)
        assert CARD not in await stored(worker) + repr(worker.model.requests)
    assert (again.replayed, again.reply, again.data) == (
        True,
        mask(first.reply),
        {"card": "[card]"},
    )
    assert text == "Very well\n\nDone with [card]"


async def test_a_conversation_that_the_release_stored_goes_on(tmp_path):
    sample = shutil.copy(ROOT / "tests/formats/v1/chats.sqlite", tmp_path)
    async with SQLiteStore(sample) as store:
        bot, where = Autogram(program.chatbot, store=store), {"conversation_id": "sample"}
        await bot.redact("sample", lambda text: text.replace("Question 0", "Gone"))
        assert b"Question 0" not in files(tmp_path)
        assert (await bot.apply("tea", message_id="m1", **where)).replayed
        await bot.reply("milk", **where)
        result = await bot.apply("jam", **where)
    assert result.func_return == (True, True, True)
    assert result.memory.user_globals["cart"].items[0][2] == "Shop.\nGone."


def files(folder):
    """Read by another process, as to close a file here would drop SQLite's locks on it."""
    return subprocess.run(["cat", *folder.iterdir()], capture_output=True, check=True).stdout


@pytest.mark.parametrize("erase", [lambda bot: bot.redact("a", mask), lambda bot: bot.delete("a")])
async def test_sqlites_files_no_longer_hold_it(tmp_path, erase):
    async with SQLiteStore(tmp_path / "db") as store, SQLiteStore(tmp_path / "db") as other:
        await make_bot(other).reply(f"event {CARD}", **A)
        await make_bot(other).reply(CARD * 2000, **A)
        await Autogram(lambda: "Kept", store=other).reply("hi", conversation_id="b")
        assert CARD.encode() in files(tmp_path)
        await erase(make_bot(store))
        assert CARD.encode() not in files(tmp_path)
        assert contents(await make_bot(other).load("b")) == ["hi", "Kept"]


async def test_scrubbing_can_be_put_off(tmp_path):
    async with SQLiteStore(tmp_path / "db", scrubs=False) as store:
        await make_bot(store).reply(f"reply {CARD}", **A)
        await make_bot(store).delete("a")
        assert CARD.encode() in files(tmp_path)
        await store.scrub()
        assert CARD.encode() not in files(tmp_path)


async def test_a_reader_that_pins_the_log_is_reported(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(_sqlite, "_SCRUB_SECONDS", 0)
    async with SQLiteStore(tmp_path / "db") as store:
        bot = make_bot(store)
        await bot.reply(f"reply {CARD}", **A)
        with contextlib.closing(sqlite3.connect(tmp_path / "db")) as reader:
            reader.execute("BEGIN")
            reader.execute("SELECT count(*) FROM turns").fetchall()
            with pytest.raises(StoreError, match="may still hold the old text"):
                await bot.redact("a", mask)
            assert CARD not in await stored(bot)
            await bot.delete("a")
    assert "may still hold the old text" in caplog.text


SWAPPING = """
import asyncio, sys
from autograms_ctx import Autogram, stores

def swap(text):
    return text.translate(str.maketrans("<>", "><"))

async def main():
    async with getattr(stores, sys.argv[1])(sys.argv[2], lease_seconds=0.3) as store:
        bot = Autogram(lambda: None, store=store)
        for _ in range(100_000):
            await bot.redact("a", swap)
            print(flush=True)

asyncio.run(main())
"""


async def test_a_kill_leaves_the_old_conversation_or_the_new(location):
    chance = random.Random(1)
    async with open_store(location) as store:
        bot = Autogram(lambda: "<", store=store, user_globals={"value": "<"})
        for _ in range(20):
            await bot.reply("<" * 2000, **A)
        for _ in range(2):
            child = await asyncio.create_subprocess_exec(
                sys.executable,
                "-c",
                SWAPPING,
                type(store).__name__,
                location,
                cwd=ROOT,
                stdout=subprocess.PIPE,
            )
            try:
                assert await child.stdout.readline()
                await asyncio.sleep(chance.uniform(0, 0.05))
            finally:
                child.kill()
                await child.communicate()
            memory = await bot.replace(store=store).load("a")
            texts = [message["content"] for message in memory.to_messages()]
            assert len(texts) == 40
            assert set("".join(texts)) == {memory.user_globals["value"]}
        assert (await bot.reply("hi", **A))[1].turn == 21
