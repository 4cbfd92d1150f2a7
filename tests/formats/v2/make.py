"""Makes `stored/`, once: it refuses to overwrite, and the samples in it may never change.

It must be run with the package as it is at commit 3c51f59, release 0.2, which wrote format
version 2, and with PostgreSQL's and Redis's programs on PATH:

    python -m tests.formats.v2.make
"""

import asyncio
import json
import logging
import shutil
import sys
import tempfile
from pathlib import Path

import psycopg

from autograms_ctx import MemoryObject
from tests.formats.v1 import dumps
from tests.formats.v1.audit import check_no_paths
from tests.formats.v1.make import dump_sqlite
from tests.support import services

from .audit import check_coverage
from .catalogue import SAMPLES, STORED
from .chat import Chat
from .sample import MADE

_DUE = """\
CREATE TABLE autograms_due (
    id bytea PRIMARY KEY REFERENCES autograms_conversations ON DELETE CASCADE,
    due float8 NOT NULL);
CREATE INDEX autograms_due_order ON autograms_due (due);
"""


def dump_postgres(url):
    """The tables of version 1, and the due index, which every one of these databases has used."""
    with psycopg.connect(url) as connection:
        rows = sorted(connection.execute("SELECT id, due FROM autograms_due"))
    due = (f"INSERT INTO autograms_due VALUES ('{id.decode()}', {at});\n" for id, at in rows)
    return "".join([dumps.dump_postgres(url), _DUE, *due]).encode()


FILES = {
    "sqlite": ("chats.sqlite", dump_sqlite),
    "postgres": ("postgres.sql", dump_postgres),
    "redis": ("redis.json", lambda url: dumps.dump_redis(url).encode()),
}


async def begin(sample, store=None):
    memory = None if store or sample.needs_store else MemoryObject()
    chat = Chat(sample, sample.bot(store, MADE), memory)
    for step in sample.before:
        await chat.take(step)
    return chat


async def next_keys(sample, store=None, memory=None):
    """The keys that the release gives in the sample's next turn. This takes it to its end."""
    _, keys = await Chat(sample, sample.bot(store), memory).go_on()
    assert keys, sample.name
    return keys


async def make_json(folder):
    texts = {name: (await (await begin(s)).load()).to_json() for name, s in SAMPLES.items()}
    check_coverage(texts.values())
    folder.mkdir()
    for name, text in texts.items():
        (folder / f"{name}.json").write_bytes(text.encode())
    return {
        name: await next_keys(sample, memory=MemoryObject.from_json(texts[name]))
        for name, sample in SAMPLES.items()
        if not sample.needs_store
    }


async def make_store(samples, location, file, dump):
    async with services.open_store(location) as store:
        for sample in samples:
            await begin(sample, store)
    file.parent.mkdir(exist_ok=True)
    file.write_bytes(dump(location))
    async with services.open_store(location) as store:
        return {sample.name: await next_keys(sample, store) for sample in samples}


async def make(folder, postgres, redis):
    keys = {"json": await make_json(folder / "json")} | {place: {} for place in FILES}
    for database in sorted({sample.database for sample in SAMPLES.values()}):
        samples = [sample for sample in SAMPLES.values() if sample.database == database]
        locations = f"{folder.parent}/{database}.db", postgres.fresh(), redis.fresh()
        for (place, (file, dump)), location in zip(FILES.items(), locations, strict=True):
            keys[place] |= await make_store(samples, location, folder / database / file, dump)
    (folder / "keys.json").write_text(json.dumps(keys, indent=1) + "\n")
    check_no_paths(folder)


def main():
    if STORED.exists():
        sys.exit(f"{STORED} exists, and its samples may never change.")
    if json.loads(MemoryObject().to_json())["version"] != 2:
        sys.exit("This package does not write format version 2. Use commit 3c51f59.")
    logging.disable(logging.ERROR)  # Some timers and deliveries fail on purpose.
    with (
        tempfile.TemporaryDirectory() as scratch,
        services.database("postgres", "-c", "fsync=off") as postgres,
        services.database("redis") as redis,
    ):
        (folder := Path(scratch, "stored")).mkdir()
        asyncio.run(make(folder, postgres, redis))
        shutil.copytree(folder, STORED)


if __name__ == "__main__":
    main()
