"""Whether a crowd of conversations all finish, also when their process gets little of a core.

python -m tests.benchmarks.crowd [--stores sqlite redis] [--shares 1 0.1] [--model-seconds 1]

Each run is a child process with default settings. This one stops and continues the child, and
looks into the database for leases that have run out, which another worker could have taken.
Run it in the foreground: a stopped child is hung up on when the shell that started it ends.
"""

import argparse
import asyncio
import collections
import contextlib
import json
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time

from autograms_ctx import Autogram, autograms_function, reply_instruction
from autograms_ctx.stores import InMemoryStore
from autograms_ctx.testing import FunctionModel
from tests.support.services import database, open_store

STORES = ("memory", "sqlite", "postgres", "redis")
TURNS, LEASE_SECONDS, PERIOD_SECONDS, PATIENCE_SECONDS = 2, 15, 0.2, 600
REDIS_LEASES = """
local found = {}
for _, key in ipairs(redis.call('KEYS', 'autograms:c:*')) do
    local lease = redis.call('HMGET', key, 'holder', 'expires')
    if lease[1] then table.insert(found, lease) end
end
return found"""


@autograms_function()
async def chat():
    while True:
        await reply_instruction("Answer.")


async def crowd(location, conversations, model_seconds):
    """The child's work. It prints how the turns ended."""
    outcomes = collections.Counter()

    async def model(request):
        await asyncio.sleep(float(model_seconds))
        return request.conversation_id

    async def talk(id):
        for turn in range(1, TURNS + 1):
            try:
                text, memory = await bot.reply("Hello.", conversation_id=id)
                outcomes["right" if (text, memory.turn) == (id, turn) else "out of step"] += 1
            except Exception as error:
                outcomes[f"{type(error).__name__}: {error}"[:90]] += 1

    async with InMemoryStore() if location == "memory" else open_store(location) as store:
        bot = Autogram(chat, model=FunctionModel(model), store=store)
        print("ready", flush=True)
        began, cpu = time.monotonic(), time.process_time()
        await asyncio.gather(*(talk(str(number)) for number in range(int(conversations))))
        print(json.dumps([outcomes, time.monotonic() - began, time.process_time() - cpu]))


@contextlib.contextmanager
def watched(kind):
    """An empty store's location, and a function that gives each lease's holder and end."""
    if kind == "memory":  # Its leases never end.
        yield kind, list
        return
    query = "SELECT holder, {} FROM {}conversations WHERE holder <> ''"
    with contextlib.ExitStack() as stack:
        enter = stack.enter_context
        if kind == "sqlite":
            location = f"{enter(tempfile.TemporaryDirectory())}/chats.db"
        else:
            location = enter(database(kind)).fresh()
        asyncio.run(create(location))
        if kind == "redis":
            import redis

            client = enter(redis.Redis.from_url(location))
            yield location, lambda: client.eval(REDIS_LEASES, 0)
            return
        if kind == "sqlite":
            db = enter(contextlib.closing(sqlite3.connect(location, timeout=0)))
            query = query.format("expires", "")
        else:
            import psycopg

            db = enter(psycopg.connect(location, autocommit=True))
            query = query.format("extract(epoch FROM expires)", "autograms_")
        yield location, lambda: db.execute(query).fetchall()


async def create(location):
    async with open_store(location) as store:
        await store.conversations()


def run(kind, share, options):
    oldest, lost = 0, set()
    with watched(kind) as (location, leases):
        work = [location, str(options.conversations), str(options.model_seconds)]
        command = [sys.executable, "-m", __spec__.name, "--child", *work]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
            try:
                child.stdout.readline()
                for _ in range(int(PATIENCE_SECONDS / PERIOD_SECONDS)):
                    time.sleep(PERIOD_SECONDS * share)
                    if child.poll() is not None:
                        break
                    if share < 1:
                        child.send_signal(signal.SIGSTOP)
                    now = time.time()
                    with contextlib.suppress(sqlite3.OperationalError):  # It stopped in a lock.
                        for holder, end in leases():
                            oldest = max(oldest, age := now - float(end) + LEASE_SECONDS)
                            lost.update([holder] if age > LEASE_SECONDS else [])
                    time.sleep(max(0, now + PERIOD_SECONDS * (1 - share) - time.time()))
                    child.send_signal(signal.SIGCONT)
            finally:
                child.kill()
            report = child.stdout.read()
    unfinished = {f"no result; the child's exit code was {child.returncode}": 1}, 0, 0
    outcomes, seconds, cpu = json.loads(report) if report else unfinished
    right, turns = outcomes.pop("right", 0), options.conversations * TURNS
    cells = [kind, f"{share:.0%}", f"{right:,} of {turns:,}", f"{seconds:.1f}", f"{cpu:.1f}"]
    print_row(*cells, f"{len(lost):,}", f"{oldest:.1f}")
    for outcome, count in outcomes.items():
        print(f"    {count:,} times {outcome}", file=sys.stderr)
    return right == turns and not lost


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--stores", nargs="+", choices=STORES, default=STORES)
    parser.add_argument("--shares", nargs="+", type=float, default=[1, 0.1])
    parser.add_argument("--conversations", type=int, default=2000)
    parser.add_argument("--model-seconds", type=float, default=1)
    parser.add_argument("--child", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        return asyncio.run(crowd(*options.child))
    heads = "store", "share of a core", "right turns", "seconds", "CPU seconds", "leases lost"
    print_row(*heads, "longest without renewal, s")
    print_row(*["---"] * 7)
    results = [run(kind, share, options) for kind in options.stores for share in options.shares]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
