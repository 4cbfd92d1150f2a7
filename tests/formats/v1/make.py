"""Makes `stored/`, once: it refuses to overwrite, and the samples in it may never change.

Run it with the package as it is at commit 18ccbee, the release that wrote format version 1, and
with PostgreSQL's and Redis's programs on PATH:

    python -m tests.formats.v1.make
"""

import asyncio
import contextlib
import json
import pickle
import shutil
import sqlite3
import sys
import tempfile
from pathlib import Path

from autograms_ctx import MemoryObject, ModelError, Usage
from tests.support import services

from . import audit, dumps
from .catalogue import SAMPLES, STORED
from .chat import Chat
from .sample import KEYS


async def begin(sample, store=None):
    chat = Chat(sample, sample.bot(store, old=True), None if store else MemoryObject())
    if sample.make:
        await sample.make(chat)
    for message, text in sample.before:
        said = (await chat.apply(message)).reply
        assert said == text, (sample.name, said)
    return chat


async def next_key(sample, store=None, memory=None):
    """The key that the release gives in the sample's next turn, which this takes."""
    KEYS.clear()
    await Chat(sample, sample.bot(store), memory).apply(sample.after[0][0])
    assert len(set(KEYS)) == 1, (sample.name, KEYS)
    return KEYS[0]


async def make_json(folder):
    texts = {name: (await (await begin(s)).load()).to_json() for name, s in SAMPLES.items()}
    audit.check_coverage(texts.values())
    folder.mkdir()
    for name, text in texts.items():
        (folder / f"{name}.json").write_bytes(text.encode())
    return {
        name: await next_key(sample, memory=MemoryObject.from_json(texts[name]))
        for name, sample in SAMPLES.items()
        if sample.after
    }


async def make_store(location, file, dump):
    async with services.open_store(location) as store:
        for sample in SAMPLES.values():
            await begin(sample, store)
    file.write_bytes(dump(location))
    async with services.open_store(location) as store:
        return {name: await next_key(s, store) for name, s in SAMPLES.items() if s.after}


def dump_sqlite(path):
    with contextlib.closing(sqlite3.connect(path)) as connection:
        connection.execute("VACUUM")
    return Path(path).read_bytes()


async def make_pickle(file):
    sample = SAMPLES["barriers-newsletter-1"]
    result = await sample.bot().apply("hi")
    objects = [result.memory, Usage(3, 4), result, ModelError("Cut off.", "cut_off", "Once upon")]
    file.write_bytes(pickle.dumps(objects, protocol=4))
    return {sample.name: await next_key(sample, memory=result.memory)}


async def make(folder, sqlite, postgres, redis):
    keys = {
        "json": await make_json(folder / "json"),
        "pickle": await make_pickle(folder / "objects.pickle"),
        "sqlite": await make_store(sqlite, folder / "chats.sqlite", dump_sqlite),
        "postgres": await make_store(
            postgres, folder / "postgres.sql", lambda url: dumps.dump_postgres(url).encode()
        ),
        "redis": await make_store(
            redis, folder / "redis.json", lambda url: dumps.dump_redis(url).encode()
        ),
    }
    (folder / "keys.json").write_text(json.dumps(keys, indent=1) + "\n")
    audit.check_no_paths(folder)


def main():
    if STORED.exists():
        sys.exit(f"{STORED} exists, and its samples may never change.")
    if json.loads(MemoryObject().to_json())["version"] != 1:
        sys.exit("This package does not write format version 1. Use commit 18ccbee.")
    with (
        tempfile.TemporaryDirectory() as scratch,
        services.database("postgres", "-c", "fsync=off") as postgres,
        services.database("redis") as redis,
    ):
        (folder := Path(scratch, "stored")).mkdir()
        asyncio.run(make(folder, f"{scratch}/chats.db", postgres.fresh(), redis.fresh()))
        shutil.copytree(folder, STORED)


if __name__ == "__main__":
    main()
