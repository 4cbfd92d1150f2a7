"""A served conversation with a clock and a channel that the test controls, and small programs."""

import itertools
import time
from collections import Counter
from contextlib import asynccontextmanager
from unittest import mock

import anyio

from autograms_ctx import (
    Attachment,
    Autogram,
    Limits,
    autograms_function,
    extract_last_user_reply,
    get_deps,
    reply,
)
from autograms_ctx.stores import DueIndex, InMemoryStore, Store
from tests.support.clock import Clock

A = {"conversation_id": "a"}
PATIENCE = 30  # In seconds. Only a test that fails waits so long.
SORRY = "Sorry."


def photo(mark, size=0):
    return Attachment("image/png", b"\x89PNG\r\n" + str(mark).encode() + bytes(size))


def texts(messages):
    return [message.text for message in messages]


class Outage(Exception):
    pass


class World:
    """A program's deps: a service that may be down, and a gate at which a turn can be held."""

    def __init__(self):
        self.is_down, self.calls, self.gate = False, [], None

    async def call(self, text=""):
        self.calls.append(text)
        if self.gate:
            await self.gate.wait()
        if self.is_down or "poison" in text:
            raise Outage


async def work(text=""):
    await get_deps(World).call(text)


@autograms_function()
async def echo():
    """It repeats every message, so none is taken for an answer and none can cross."""
    while True:
        await work(text := extract_last_user_reply())
        await reply(f"<{text}>")


@autograms_function()
async def quiz():
    """Each answer is used, and the next question repeats it."""
    answer = await reply("First?")
    while True:
        await work(answer)
        answer = await reply(f"After {answer}?")


class Channel(list):
    """A `send` that keeps each message. It first raises each of `errors` that is not None."""

    def __init__(self):
        self.errors, self.tried, self.ids, self.before = [], [], [], None

    async def __call__(self, id, message):
        self.tried.append(message)
        if self.before:
            await self.before(message)
        if self.errors and (error := self.errors.pop(0)):
            raise error
        self.append(message)
        self.ids.append(id)


class Chat:
    """The conversation "a" of a bot with `send`. Options that name a limit set that limit."""

    def __init__(self, root=echo, store=None, **options):
        limits = {name: options.pop(name) for name in list(options) if name in Limits.__slots__}
        self.clock, self.sent, self.world = Clock(), Channel(), World()
        options = {"send": self.sent, "failure_text": SORRY, "limits": Limits(**limits)} | options
        self.bot = Autogram(
            root, store=store, clock=self.clock, deps=lambda id: self.world, **options
        )
        self._numbers = itertools.count(1)

    def cold(self):
        """Another worker, which has nothing in its cache."""
        return self.bot.replace(store=self.bot.store)

    async def submit(self, *texts, **options):
        for text in texts or [""]:
            await self.bot.submit("a", text, **{"message_id": f"m{next(self._numbers)}"} | options)

    async def serve(self, after=0):
        """Move the clock on, let a new worker serve, and return the texts that it has sent."""
        self.clock.now, count = self.clock.now + after, len(self.sent)
        with anyio.fail_after(PATIENCE):
            await self.cold().serve_pending()
        return texts(self.sent[count:])

    async def tell(self, *texts, **options):
        await self.submit(*texts, **options)
        return await self.serve()

    async def memory(self):
        return await self.cold().load("a")

    async def history(self):
        return texts((await self.memory()).messages())

    async def waiting(self):
        """How many messages are in the inbox."""
        return len(await self.bot.store.inbox("a", 1000))


def a_minute_later():
    """Move real time on, in which an inbox's claims are kept. For a `with` block."""
    return mock.patch("time.time", lambda now=time.time: now() + 60)


async def until(condition):
    with anyio.fail_after(PATIENCE):
        while not condition():
            await anyio.sleep(0.002)


@asynccontextmanager
async def running(*functions):
    """Run each function in a task, and cancel those at the end of the block."""
    with anyio.fail_after(PATIENCE):
        async with anyio.create_task_group() as tasks:
            for function in functions:
                tasks.start_soon(function)
            yield tasks
            tasks.cancel_scope.cancel()


def counted(store, *names):
    """A counter of the calls of these methods from now on."""
    counts = Counter()

    def count(name, method):
        async def call(*arguments, **options):
            counts[name] += 1
            return await method(*arguments, **options)

        return call

    for name in names:
        setattr(store, name, count(name, getattr(store, name)))
    return counts


def plain_store():
    """A user's own store, with only the methods that release 0.2 asked for."""
    inner = InMemoryStore()
    names = [name for name in (*vars(Store), *vars(DueIndex)) if not name.startswith("_")]
    return type("PlainStore", (), {name: getattr(inner, name) for name in names})()
