"""Four workers take webhooks and run `serve`, and are killed at random.

Webhooks are repeated and reordered, and `send` fails, is rate-limited and hangs. Every process
writes what it does to one journal, by which `crash_oracle` judges the stored histories.

python -m tests.stores.crash_serving sqlite|postgres|redis KILLS
"""

import asyncio
import contextlib
import itertools
import json
import logging
import os
import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from autograms_ctx import (
    Attachment,
    Autogram,
    DeliveryError,
    LimitError,
    Limits,
    StaleTurnError,
    StoreError,
    ToolCall,
    WaitTimeout,
    autograms_function,
    extract_last_attachments,
    get_deps,
    get_turn,
    reply,
    say,
    say_instruction,
)
from autograms_ctx.testing import FunctionModel
from tests.stores import crash
from tests.stores.crash_oracle import Journal, Oracle, content_of, photo_of
from tests.support.services import database, open_store

CONVERSATIONS, LEASE = 24, 1.5
SPEED = 10  # Of the bot's clock, so that retries come soon.
LIMITS = Limits(attempts=100, inbox=12, outbox=3)


def clock():
    return time.time() * SPEED


# The bot.


async def pay(job: str) -> str:
    """Have an effect."""
    get_deps(Journal).write(get_turn().conversation_id, "pays", job, get_turn().key)
    await asyncio.sleep(random.random() / 5)  # Time to be killed.
    return "Paid."


async def answer(request):
    job, journal = request.instruction, get_deps(Journal)
    steps = [item for item in request.items if hasattr(item, "results")]
    uses = [use for step in steps for use in zip(step.calls, step.results, strict=True)]
    is_paid = any(call.arguments["job"] == job and not result.is_error for call, result in uses)
    if is_paid:
        journal.write(request.conversation_id, "sees", job)
    await asyncio.sleep(random.random() / 20)
    if random.random() < 0.05:
        journal.write(request.conversation_id, "model fails", job)
        raise ConnectionError("The model is down.")
    return f"paid {job}" if is_paid else ToolCall("pay", {"job": job})


@autograms_function(conv_scope="normal")
async def ask(name, **options):
    """Say which messages, and which photos, the program got as the answer."""
    try:
        text = await reply(f"ask {name}", **options)
    except WaitTimeout:
        await say(f"late {name}")
    else:
        await say(f"got {name} {text}", attachments=extract_last_attachments())


@autograms_function()
async def program():
    for lap in itertools.count():
        await ask(f"{lap}a")
        await ask(f"{lap}b", choices=[f"yes-{lap}", f"no-{lap}"])
        await ask(f"{lap}c", timeout=0.7 * SPEED)
        await say_instruction(str(lap), tools=[pay], max_turns=20)


# A worker's process.


async def send(journal, id, message):
    """The platform. A call that fails or hangs may have got through, or not."""
    luck, note = random.random(), lambda *words: journal.write(id, *words)
    note("sending", message.id)
    try:
        await asyncio.sleep(random.random() / 50)
        if luck < 0.03:
            raise DeliveryError("Too many requests.", retry_after=random.random() * SPEED / 4)
        if luck > 0.07 or random.random() < 0.5:
            note("arrives", message.id, content_of(message), [x.token for x in message.choices])
        await asyncio.sleep(random.random() / 50)
        if luck < 0.06:
            raise ConnectionError("The platform hung up.")
        if luck < 0.07:
            note("hangs", message.id)
            await asyncio.sleep(1.5 * LEASE)  # Other workers must not take it for dead.
            raise TimeoutError
    except BaseException as error:
        note("fails", message.id, type(error).__name__)
        raise
    asyncio.get_running_loop().call_soon(note, "sent", message.id)  # Once the caller knows too.


async def take_webhook(bot, journal, id, message_id, text, token, has_photo):
    photos = [Attachment("image/png", photo_of(message_id))] * has_photo
    journal.write(id, "submitting", message_id)
    asyncio.get_running_loop().call_soon(journal.write, id, "has begun", message_id)
    try:
        await bot.submit(id, text, message_id=message_id, choice=token, attachments=photos)
    except StaleTurnError:
        return "refused"
    except (StoreError, LimitError):
        return None
    journal.write(id, "submitted", message_id)
    await asyncio.sleep(random.random() / 50)  # Time to be killed before the acknowledgement.
    return "acknowledged"


async def note_stalls(store, journal):
    """On an overloaded machine a worker cannot renew its leases in time, and is taken for dead."""
    last = time.time()
    while True:
        await asyncio.sleep(LEASE / 10)
        began = time.time()
        await store.renew("probe", "nobody")
        if time.time() - last > LEASE * 2 / 3:  # Leases are renewed with that much left.
            journal.write("", "stalls", last)
        last = began


def work(location, journal, line):
    async def respond(bot, writer, id, request):
        status = await take_webhook(bot, journal, id, *json.loads(request)[1:])
        writer.write(json.dumps([request, status]).encode() + b"\n")

    async def serve():
        reader, writer = await asyncio.open_connection(sock=line)
        async with open_store(location, lease_seconds=LEASE) as store, asyncio.TaskGroup() as tasks:
            bot = Autogram(
                program,
                model=FunctionModel(answer),
                store=store,
                limits=LIMITS,
                clock=clock,
                deps=lambda _: journal,
                send=lambda id, message: send(journal, id, message),
            )
            serving = tasks.create_task(bot.serve(gather_seconds=0.03))
            watching = tasks.create_task(note_stalls(store, journal))
            async for request in reader:
                tasks.create_task(respond(bot, writer, *json.loads(request)))
            serving.cancel()
            watching.cancel()

    logging.basicConfig(filename=journal.path.with_name("workers.log"))
    asyncio.run(serve())


class Worker(crash.Worker):
    async def start(self, location, journal):
        return await super().start(location, journal, work)


# The users, and the platform's webhooks.


class Platform:
    def __init__(self, workers, journal, rng, counts):
        self.workers, self.journal, self.rng, self.counts = workers, journal, rng, counts
        self.is_open, self._requests = True, itertools.count()

    async def user(self, id):
        """Writes messages, alone or in bursts, and taps buttons, old ones too."""
        rng, names = self.rng, (f"{id}.{number}" for number in itertools.count())
        async with asyncio.TaskGroup() as tasks:
            while self.is_open:
                seen = self.last_arrival(id)
                buttons = self.last_arrival(id, lambda content, tokens: tokens)
                for name in itertools.islice(names, rng.choice([1, 1, 1, 2, 3])):
                    hook = name, name, None, rng.random() < 0.1
                    if buttons and rng.random() < 0.3:
                        hook = name, "", rng.choice(buttons.details[1]), False
                    self.journal.write(id, "writes", *hook)
                    for _ in range(rng.choice([1, 1, 1, 2, 3])):
                        tasks.create_task(self.webhook(id, hook))
                for _ in range(rng.choice([0, 60, 60, 60])):  # Most often it waits for a question.
                    if self.is_open and self.last_arrival(id) is seen:
                        await asyncio.sleep(0.05)
                await asyncio.sleep(rng.random() ** 2)

    def last_arrival(self, id, fits=lambda content, tokens: content[0].startswith("ask")):
        lines = reversed(self.journal.read()[id])
        return next((x for x in lines if x.verb == "arrives" and fits(*x.details)), None)

    async def webhook(self, id, hook):
        await asyncio.sleep(self.rng.random() ** 4)  # Some overtake others.
        for _ in range(600):
            request = json.dumps([next(self._requests), *hook])
            if status := await self.rng.choice(self.workers).send(id, request):
                self.counts["webhooks"] += 1
                return self.journal.write(id, status, hook[0])
            self.counts["webhooks tried again"] += 1
            await asyncio.sleep(0.1)
        raise AssertionError(f"{hook} was never acknowledged")


async def until_quiet(bot, ids):
    """Wait until no inbox or outbox has anything in it, and no deadline is to come."""

    async def is_busy(id):
        if await bot.store.inbox(id, 1):
            return True
        record, memory = await bot.store.read(id, None), await bot.load(id, attachments=False)
        if not (memory and memory.waiting) or memory.waiting.deadline:
            return True
        return '"outbox"' in record.state or record != await bot.store.read(id, None)

    for _ in range(300):
        if not (ids := [id for id in ids if await is_busy(id)]):
            return
        await asyncio.sleep(0.2)
    raise AssertionError(f"{ids} are stuck")


async def serving_round(location, folder, kills, seed=0, conversations=CONVERSATIONS):
    """Raises AssertionError if anything was lost, doubled or misplaced. Returns the counts."""
    rng, counts, journal = random.Random(seed), Counter(), Journal(Path(folder, "journal.txt"))
    ids = [f"c{number}" for number in range(conversations)]
    workers = [await Worker(None).start(location, journal) for _ in range(4)]
    platform = Platform(workers, journal, rng, counts)
    async with open_store(location) as store:
        bot = Autogram(program, store=store, clock=clock)
        try:
            async with asyncio.TaskGroup() as tasks:
                for id in ids:
                    tasks.create_task(platform.user(id))
                for _ in range(kills):
                    victim = workers[place := rng.randrange(4)]
                    await asyncio.wait_for(victim.answered.wait(), 60)
                    await asyncio.sleep(rng.random() * 0.8)
                    journal.write("", "kills", victim.process.pid)
                    await victim.kill()
                    workers[place] = await Worker(None).start(location, journal)
                    counts["kills"] += 1
                platform.is_open = False
            await until_quiet(bot, ids)
        finally:
            for worker in workers:
                worker.process.kill()  # All of them, even if a listener has failed.
            for worker in workers:
                await worker.kill()
        lines = journal.read()
        for id in ids:
            Oracle(id, lines, (await bot.load(id)).messages(), counts).check()
    return counts


def main(kind, kills):
    with contextlib.ExitStack() as stack:
        # To look into a failure, name an empty folder in which the journal and the log are to stay.
        folder = os.environ.get("AUTOGRAMS_TEST_KEEP") or stack.enter_context(
            tempfile.TemporaryDirectory()
        )
        if kind == "sqlite":
            location = f"{folder}/chats.db"
        else:
            location = stack.enter_context(database(kind)).fresh()
        counts = asyncio.run(serving_round(location, folder, int(kills)))
        print(kind, dict(sorted(counts.items())), "none lost, doubled or misplaced")


if __name__ == "__main__":
    main(*sys.argv[1:])
