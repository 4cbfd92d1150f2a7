"""A turn whose event loop ends under it holds up no later message."""

import subprocess
import sys

import pytest

from tests.support.services import ROOT

# Each story has a process of its own, so that what the collector prints at its exit is seen too.
START = """
import asyncio, gc, sys, threading
import anyio
from autograms_ctx import *
from autograms_ctx.stores import InMemoryStore
from tests.support.services import open_store
from tests.support.talk import contents

@autograms_function()
async def root():
    await say("one")
    if extract_last_user_reply() == "hang":
        began.set()
        await asyncio.sleep(600)

began, place = threading.Event(), sys.argv[1]
where = {"memory_object": MemoryObject()} if place == "object" else {"conversation_id": "a"}
store = InMemoryStore() if place in ("object", "memory") else open_store(place)
bot, loop = Autogram(root, store=store), asyncio.new_event_loop()

async def chunks():
    async with bot.stream("hang", **where) as stream:
        async for chunk in stream:
            yield chunk

def read_one_chunk():
    reader = chunks()
    assert loop.run_until_complete(anext(reader)) == "one"
    return reader

def run(call, *args, **kwargs):
    async def main():
        async with store:
            with anyio.fail_after(30):
                return await call(*args, **kwargs)
    return asyncio.run(main())

def is_answered():
    print(contents(run(bot.reply, "next", **where)[1]))
"""

STORIES = {
    "the reader is kept": "reader = read_one_chunk(); loop.close(); is_answered()",
    "the reader is collected": """
reader = read_one_chunk(); loop.close()
del reader; gc.collect()
is_answered()
""",
    "the reader is closed from another loop": """
reader = read_one_chunk(); loop.close()
run(reader.aclose)
is_answered()
""",
    "the reader goes on in another loop": """
reader = read_one_chunk(); loop.close()
try:
    run(anext, reader)
except TurnError as error:
    assert "one loop" in str(error)
    is_answered()
""",
    "the stream is cancelled afterwards": """
stream = bot.stream("hang", **where)
loop.run_until_complete(stream.__aenter__()); loop.run_until_complete(anext(stream)); loop.close()
assert stream.cancel()
is_answered()
""",
    "the next message is on trio": """
reader = read_one_chunk(); loop.close()
async def main():
    with anyio.fail_after(30):
        print(contents((await bot.reply("next", **where))[1]))
anyio.run(main, backend="trio")
""",
    "the loop is closed while the next message waits": """
reader = read_one_chunk()
async def main():
    asyncio.get_running_loop().call_later(0.1, loop.close)
    print(contents((await bot.reply("next", **where))[1]))
run(main)
""",
    "the queue is full of such turns": """
bot = bot.replace(limits=Limits(waiting=1))
reader = read_one_chunk()
loop.run_until_complete(bot.stream("behind", **where).__aenter__()); loop.close()
is_answered()
""",
    "the loop is only stopped": """
bot = bot.replace(limits=Limits(turn_seconds=1))
reader = read_one_chunk()
bot = bot.replace(limits=Limits())
is_answered()
try:
    loop.run_until_complete(anext(reader))
except LimitError:
    loop.close()
""",
    "a reply's task is collected": """
loop.set_exception_handler(lambda *_: None)  # asyncio reports the caller's own task.
task = loop.create_task(bot.reply("hang", **where))
loop.run_until_complete(asyncio.to_thread(began.wait)); loop.close()
del task; gc.collect()
is_answered()
""",
}


def told(story, place):
    command = [sys.executable, "-c", START + story + "\ngc.collect()", place]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=120)
    return done.stdout, done.stderr


@pytest.mark.parametrize("place", ["memory", "object"])
@pytest.mark.parametrize("story", STORIES)
def test_the_next_message_is_answered_and_nothing_is_printed(story, place):
    assert told(STORIES[story], place) == ("['next', 'one']\n", "")


def test_the_lease_in_a_durable_store_is_given_back(location):
    story = "store.lease_seconds = 600\n" + STORIES["the reader is collected"]
    said, printed = told(story, location)
    assert said == "['next', 'one']\n"
    # asyncio reports the tasks of a psycopg pool that was not closed before its loop was.
    assert "autograms_ctx" not in printed if location.startswith("postgres") else printed == ""


@pytest.mark.parametrize("method", ["restart", "delete"])
def test_the_conversation_can_be_restarted_or_deleted(method):
    story = f"reader = read_one_chunk(); loop.close(); run(bot.{method}, 'a'); is_answered()"
    assert told(story, "memory") == ("['next', 'one']\n", "")
