"""Four workers share pausing conversations, and are killed at random. Messages are redelivered.

They also run timers, take the events of `crash_waits`, and call the tools of `crash_tools`.

python -m tests.stores.crash sqlite|postgres|redis KILLS
"""

import asyncio
import contextlib
import itertools
import json
import multiprocessing
import random
import socket
import sys
import tempfile
from collections import Counter
from pathlib import Path

from autograms_ctx import Autogram, StoreError, autograms_function, checkpoint, get_turn, reply
from tests.stores.crash_tools import Journal, Tools, tool_bot
from tests.stores.crash_waits import Waits, send_event, waiting_program
from tests.support.services import database, open_store
from tests.support.talk import contents

CONVERSATIONS, LEASE = 12, 0.4


@autograms_function(conv_scope="normal")
async def three(lap, heard):
    for step in range(3):
        heard = await reply(f"{lap}.{step} {heard}")
        if int(get_turn().conversation_id) % 2:
            await checkpoint()
        await asyncio.sleep(random.random() / 200)
    return heard


@autograms_function()
async def program():
    heard = "start"
    for lap in itertools.count():
        heard = await three(lap, heard)


def work(location, journal, line):
    async def answer(bot, writer, id, text):
        try:
            if text.startswith("event"):
                said = await send_event(bot, id, text)
            else:
                result = await bot.apply(text, conversation_id=id, message_id=text)
                said = result.reply, result.crossed
        except StoreError:
            said = None
        writer.write(json.dumps([text, said]).encode() + b"\n")

    async def serve():
        async def deliver(id, result):
            await asyncio.sleep(random.random() / 10)  # Time to be killed after the commit.
            writer.write(json.dumps([None, [id, result.message_id, result.reply]]).encode() + b"\n")
            await writer.drain()

        reader, writer = await asyncio.open_connection(sock=line)
        writer.transport.set_write_buffer_limits(0)
        async with open_store(location, lease_seconds=LEASE) as store, asyncio.TaskGroup() as tasks:
            asking, waiting = (Autogram(root, store=store) for root in (program, waiting_program))
            bots = {"w": waiting, "t": tool_bot(store, journal)}
            timers = tasks.create_task(waiting.run_timers(deliver))
            async for request in reader:
                id, text = json.loads(request)
                tasks.create_task(answer(bots.get(id[0], asking), writer, id, text))
            timers.cancel()

    asyncio.run(serve())


class Worker:
    def __init__(self, delivered):
        self.delivered = delivered

    async def start(self, location, journal, work=work):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["tests.stores.crash", "psycopg_pool", "redis.asyncio"])
        ours, theirs = socket.socketpair()
        self.process = context.Process(target=work, args=(location, journal, theirs))
        with theirs:
            self.process.start()
        reader, self.writer = await asyncio.open_connection(sock=ours)
        self.waiting, self.answered = {}, asyncio.Event()
        self.listener = asyncio.create_task(self.listen(reader))
        return self

    async def listen(self, reader):
        try:
            with contextlib.suppress(ConnectionError, ValueError):
                async for line in reader:
                    text, said = json.loads(line)
                    if text is None:
                        self.delivered(*said)
                        continue
                    self.waiting.pop(text).set_result(said)
                    self.answered.set()
        finally:
            for future in self.waiting.values():
                future.set_result(None)

    async def send(self, id, text):
        if self.listener.done():
            return await asyncio.sleep(0.001)
        self.waiting[text] = future = asyncio.get_running_loop().create_future()
        self.writer.write(json.dumps([id, text]).encode() + b"\n")
        return await future

    async def kill(self):
        self.process.kill()
        await self.listener
        self.writer.close()
        self.process.join()


async def crash_round(location, folder, kills, seed=0, midway=None):
    """Raises AssertionError if anything was lost, doubled or misplaced. Returns the counts."""
    rng, counts, answers = random.Random(seed), Counter(), {}
    journal = Journal(Path(folder, "journal.txt"))
    waits, tools = Waits(rng, counts), Tools(counts, journal)
    workers = [await Worker(waits.delivered).start(location, journal) for _ in range(4)]

    async def send(id, text, repeats=True):
        for _ in range(2000):
            if (said := await rng.choice(workers).send(id, text)) is not None or not repeats:
                return said
            counts["redeliveries"] += 1
        raise AssertionError(f"{text} was never answered")

    async def deliver(id, text):
        said = await send(id, text)
        answers.setdefault(id, {})[text] = said

    async def client(id, name):
        for number in range(100 * kills):
            if counts["kills"] < kills:
                await deliver(id, f"{id}{name}{number}")

    try:
        ids = list(map(str, range(CONVERSATIONS)))
        await asyncio.gather(*(deliver(id, f"{id}start") for id in ids))
        await asyncio.gather(*(send(id, f"{id}start") for id in waits.ids))
        async with asyncio.TaskGroup() as tasks:
            for id in waits.ids:
                tasks.create_task(waits.client(id, send, kills))
            for id in tools.ids:
                tasks.create_task(tools.client(id, send, kills))
            for id in ids:  # A message that meets another's checkpoint is no answer, so one client.
                for name in "a" if int(id) % 2 else "ab":
                    tasks.create_task(client(id, name))
            for kill in range(kills):
                victim = workers[place := rng.randrange(4)]
                await asyncio.wait_for(victim.answered.wait(), 60)
                await asyncio.sleep(rng.random() / 10)
                counts["kills with turns under way"] += bool(victim.waiting)
                await victim.kill()
                workers[place] = await Worker(waits.delivered).start(location, journal)
                counts["kills"] += 1
                if midway and kill == kills // 2:
                    await asyncio.to_thread(midway)
    finally:
        for worker in workers:
            worker.process.kill()  # All of them, even if a listener has failed.
        for worker in workers:
            await worker.kill()

    await asyncio.sleep(2 * LEASE)  # Until then, a delivery under way is left to its dead worker.
    async with open_store(location) as store:
        for id, answered in answers.items():
            history = contents(await Autogram(program, store=store).load(id))
            asked, said = history[::2], history[1::2]
            assert sorted(asked) == sorted(answered)
            assert said == [answered[text][0] for text in asked]
            crossed = {text for text in asked if answered[text][1]}
            assert said == list(questions_after(asked, crossed))
            assert not (crossed and int(id) % 2)  # A client that is alone sees each question.
            counts.update({"messages": len(asked), "crossing messages": len(crossed)})
        await waits.check(store)
        await tools.check(store)
    return counts


def questions_after(messages, crossed):
    """A message that crossed a question gets it again, and is no part of the next answer."""
    steps = itertools.count()
    for text in messages:
        if text not in crossed:
            step = next(steps)
            question = f"{step // 3}.{step % 3} {text if step else 'start'}"
        yield question


def main(kind, kills):
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        if kind == "sqlite":
            location = f"{folder}/chats.db"
        else:
            location = stack.enter_context(database(kind)).fresh()
        counts = asyncio.run(crash_round(location, folder, int(kills)))
        print(kind, dict(counts), "none lost or doubled")


if __name__ == "__main__":
    main(*sys.argv[1:])
