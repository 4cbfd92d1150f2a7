"""One run of the strain test: impatient clients of one conversation, on three workers."""

import asyncio
import contextlib
import itertools
import logging
import random
import tempfile
from dataclasses import dataclass, field, replace

import anyio

from autograms_ctx import Autogram, FormatError, NotWaitingError
from autograms_ctx.stores import InMemoryStore, SQLiteStore
from autograms_ctx.testing import FunctionModel
from tests.support.talk import contents
from tests.turns.strain.faults import FaultyStore, FaultyWitness, InjectedError, run_repeatably
from tests.turns.strain.program import END, SCENES, TIMEOUT, answer, program
from tests.turns.strain.witness import attempt_var, names

ID, WORKERS = "chat", 3


@dataclass
class Case:
    """All that decides a run. On SQLite, so does the timing of its threads."""

    seed: int
    scenes: list[str]
    faults: dict[int, str] = field(default_factory=dict)
    rate: float = 0
    backend: str = "asyncio"
    store: str = "memory"

    @classmethod
    def drawn(cls, seed, **options):
        rng = random.Random(f"case {seed}")
        scenes, rate = rng.choices(list(SCENES), k=3), rng.choice([0, 0.01, 0.03, 0.08])
        return cls(seed, scenes, rate=rate, **options)

    def run(self):
        """Raises AssertionError, with all that happened, if a rule is broken."""
        witness = FaultyWitness(self.seed, self.scenes, self.faults, self.rate)

        async def main():
            async with _new_store(self.store) as store:
                try:
                    await Clients(self, witness, store).run()
                except FormatError:
                    witness.require(False, "the stored conversation is damaged")

        with _watching_the_log(witness):
            if self.store == "sqlite":
                anyio.run(main, backend=self.backend)
            else:
                run_repeatably(main, self.backend, self.seed)
        if witness.broken:
            raise AssertionError("\n".join([witness.broken[0], repr(self), *witness.trace]))
        return witness

    def with_each_fault(self, kind):
        """The same case again for each of its awaits, with a fault there."""
        for point in range(self.run().stormy_points):
            yield replace(self, faults={point: kind})


@contextlib.asynccontextmanager
async def _new_store(kind):
    if kind == "memory":
        yield InMemoryStore()
        return
    with tempfile.TemporaryDirectory() as folder:
        async with SQLiteStore(f"{folder}/chats.db", lease_seconds=600) as store:
            yield store


def _check_error(witness, error):
    is_injected = "injected in" in str(error)
    witness.require(is_injected, f"an error was not the injected one: {type(error).__name__}")


@contextlib.contextmanager
def _watching_the_log(witness):
    """A timer's failure has no caller, and is only logged."""

    def check(record):
        if record.exc_info:
            witness.note(f"logs {record.exc_info[1]!r}")
            _check_error(witness, record.exc_info[1])
        return False

    logging.getLogger("autograms_ctx").addFilter(check)
    try:
        yield
    finally:
        logging.getLogger("autograms_ctx").removeFilter(check)


class Clients:
    def __init__(self, case, witness, store):
        self.case, self.witness = case, witness
        self.random, self.serials = random.Random(f"clients {case.seed}"), itertools.count()
        parts = {"model": FunctionModel(answer), "clock": witness.clock}
        self.bots = [Autogram(program, store=FaultyStore(store), **parts) for _ in range(WORKERS)]
        self.reader = Autogram(program, store=store)
        self.has_timers = self.random.random() < 0.7
        self.sent, self.put_off, self.replies, self.is_stormy = [], [], {}, True

    async def run(self):
        for _ in range(6 * len(self.case.scenes)):
            if (kind := await self._waiting_for()) == "nothing":
                break
            async with anyio.create_task_group() as tasks:
                for action in self._burst(kind):
                    tasks.start_soon(self._soon, self.random.random() ** 2 / 50, *action)
        self.witness.stormy_points, self.is_stormy = self.witness.points, False
        self.witness.calm_down()
        await self._finish()
        await self._check_messages()

    async def _waiting_for(self):
        if (memory := await self.reader.load(ID)) is None:
            return "reply"
        if any(END in text for text in contents(memory)):
            return "nothing"
        return memory.waiting.kind if memory.waiting else "reply"

    def _message(self, word="yes"):
        self.sent.append(f"{word} <M{next(self.serials)}>")
        return self.sent[-1]

    def _event(self):
        self.sent.append(f"<E{next(self.serials)}>")
        return self.sent[-1]

    def _burst(self, kind):
        rng, actions = self.random, []
        while self.put_off and rng.random() < 0.5:
            actions.append((self._send, self.put_off.pop()))
        for _ in range(rng.choice([1, 1, 2, 3])):
            draw = rng.random()
            if draw < 0.1 and self.sent:
                actions.append((self._send, rng.choice(self.sent[-3:])))
            elif draw < 0.25:
                actions.append((self._pass_time,))
            elif draw < (0.75 if kind == "event" else 0.3):
                actions += [(self._send, self._event()) for _ in range(rng.choice([1, 2]))]
            else:
                word = rng.choice(["yes"] * 7 + ["help", "aside", "note"])
                actions.append((self._send, self._message(word)))
        return actions

    async def _soon(self, delay, action, *arguments):
        await anyio.sleep(delay)
        await action(*arguments)

    async def _pass_time(self):
        self.witness.clock.now += self.random.choice([TIMEOUT / 2 + 1, TIMEOUT + 1, TIMEOUT + 1])
        self.witness.note(f"It is {self.witness.clock.now}.")
        if self.has_timers:
            await self._attempt("timers", lambda bot, _: bot.run_due(self._deliver))

    async def _deliver(self, id, result):
        await self.witness.point("deliver, before")
        if self.is_stormy and self.random.random() < 0.3:
            raise InjectedError("injected in the channel")
        self.witness.delivered(result.reply)
        await self.witness.point("deliver, after")

    async def _send(self, text):
        """After a failure, try again at once or later, or send another message, or give up."""
        for _ in range(3):
            if await self._send_once(text):
                return
            choice = self.random.choice(["again", "again", "later", "other", "never"])
            if choice == "other":
                text = self._message()
            elif choice != "again":
                self.put_off += [text] * (choice == "later")
                return

    async def _send_once(self, text):
        name, is_streamed = text.split()[-1], self.random.random() < 0.3

        async def call(bot, attempt):
            if name.startswith("<E"):
                return await bot.send_event(ID, "verdict", name, message_id=name)
            if not is_streamed:
                return await bot.apply(text, conversation_id=ID, message_id=name)
            async with bot.stream(text, conversation_id=ID, message_id=name) as stream:
                cancelled = []
                attempt.cancel = lambda: cancelled.append(stream.cancel())
                async for _ in stream:
                    pass
            return None if any(cancelled) else stream.result

        try:
            result = await self._attempt(name, call)
        except NotWaitingError:
            self.witness.require(text not in self.replies, "a repeat of a taken event was refused")
            return True
        if result is not None:
            self.witness.note(f"{text!r} gets {result.reply!r}")
            is_same = self.replies.setdefault(text, result.reply) == result.reply
            self.witness.require(is_same, "a repeat got another reply")
        return result is not None

    async def _attempt(self, name, call):
        """What `call(bot, attempt)` returns; or None, if it fails or is cancelled."""
        attempt = self.witness.begin(name, self.random.randrange(WORKERS))
        try:
            async with self._cancellable(attempt):
                return await call(self.bots[attempt.worker], attempt)
        except NotWaitingError:
            self.witness.note("is refused")
            raise
        except Exception as error:
            self.witness.note(f"fails with {error!r}")
            _check_error(self.witness, error)
        return None

    @contextlib.asynccontextmanager
    async def _cancellable(self, attempt):
        """The cancellation of asyncio differs from that of anyio, so both are tried."""
        if self.case.backend == "trio" or self.random.random() < 0.5:
            with anyio.CancelScope() as scope:
                attempt.cancel = scope.cancel
                yield
        else:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(None) as timeout:
                    attempt.cancel = lambda: timeout.expired() or timeout.reschedule(0)
                    yield

    async def _finish(self):
        """One patient client must bring the conversation to its end."""
        for _ in range(4 * len(self.case.scenes) + 4):
            if (kind := await self._waiting_for()) == "nothing":
                return
            await self._send_once(self._event() if kind == "event" else self._message())
        self.witness.require(False, "the conversation is stuck")

    async def _check_messages(self):
        attempt_var.set(None)
        history = (await self.reader.load(ID)).to_messages()
        kept = names("M", " ".join(x["content"] for x in history if x["role"] == "user"))
        self.witness.require(len(kept) == len(set(kept)), "a message is in the history twice")
        answered = set(names("M", " ".join(self.replies)))
        self.witness.require(answered <= set(kept), "an answered message is not in the history")
