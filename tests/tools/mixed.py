"""Random conversations with `mixed_program`, in which every request goes to every provider.

python -m tests.tools.mixed FIRST_SEED COUNT
"""

import functools
import itertools
import json
import logging
import operator
import random
import sys
from collections import Counter

import anyio

from autograms_ctx import Attachment, Autogram, Limits, MemoryObject, ModelError, ToolCall
from tests.support.clock import Clock
from tests.support.providers.strict import ROUTES, Say, Strict, refusal
from tests.tools.mixed_program import PHOTO, SECRET, World, beside, main

STEPS, ID = 14, "chat"
TEXTS = ["yes", "yes", "yes", "no", "hours", "cancel", "", "words " * 60]
FILES = [PHOTO, Attachment("application/pdf", b"%PDF"), Attachment("audio/ogg", b"Ogg")]
OUTAGE = "The provider is down."


def as_extra_body(create):
    """The SDKs are slow to copy a history, but send `extra_body` as it is."""

    def quick(**body):
        extra = {key: body[key] for key in ("messages", "input", "tools") if key in body}
        extra |= body.get("extra_body") or {}
        return create(**body | {key: [] for key in extra if key in body} | {"extra_body": extra})

    return quick


@functools.cache
def providers():
    found = {route: Strict(route) for route in ROUTES}
    for route, provider in found.items():
        path = {"anthropic": "messages", "responses": "responses"}.get(route, "chat.completions")
        resource = operator.attrgetter(path)(provider.model._given)
        resource.create = as_extra_body(resource.create)
    return found


class Panel:
    """A model that shows each request to all providers, and gives the answer of `route`."""

    def __init__(self, answer):
        self.answer, self.route, self.context_tokens = answer, ROUTES[0], None
        self.supports = providers()["anthropic"].model.supports

    async def generate(self, request, on_text=None):
        for route in sorted(ROUTES, key=lambda route: route == self.route):
            provider, is_asked = providers()[route], route == self.route
            provider.answer = self.answer if is_asked else lambda seen: "Fine."
            try:
                response = await provider.model.generate(request, on_text if is_asked else None)
            finally:
                refused, seen = provider.refused, provider.seen
                provider.refused, provider.seen = [], []
                assert refused == [], route
                assert SECRET not in repr([one.body for one in seen])
        return response


class Story:
    """One conversation, and what must be true of it."""

    def __init__(self, seed):
        self.random, self.clock = random.Random(seed), Clock()
        self.world, self.model = World(self.random), Panel(self.answer)
        limits = Limits(attachments_shown=2, tool_steps=100)
        self.bot = Autogram(main, model=self.model, clock=self.clock, limits=limits)
        self.numbers, self.calls_left, self.may_fail = itertools.count(), 0, False
        self.made = []  # The numbers of the calls in this attempt at a turn.
        self.certain = set()  # Those from the attempts that succeeded.
        self.done, self.tried = set(), {}  # Steps that must not run again; keys of those that may.
        self.seen = Counter()

    def answer(self, seen):
        chance = self.random.random
        if self.may_fail and chance() < 0.15:
            return refusal(OUTAGE, 503)
        if not seen.tools or self.calls_left <= 0 or chance() < 0.25:
            return "An answer."
        calls = [self.call(seen.tools) for _ in range(self.random.choice([1, 1, 2, 3]))]
        return Say("One moment." * (chance() < 0.3), calls, interleaved=chance() < 0.3)

    def call(self, names):
        self.calls_left -= 1
        self.made.append(n := next(self.numbers))
        name = "unknown" if self.random.random() < 0.04 else self.random.choice(names)
        arguments = {"n": n, **({"extra": 1} if self.random.random() < 0.04 else {})}
        return ToolCall(name, arguments, "same" if self.random.random() < 0.1 else None)

    async def play(self):
        for step in range(STEPS):
            if self.random.random() < 0.4:
                self.model.route = self.random.choice(ROUTES)
                self.model.context_tokens = self.random.choice([None, None, 700, 1500])
            memory, chance = await self.bot.load(ID), self.random.random()
            if memory and chance < 0.06:
                await self.bot.restart(ID)
                memory = None
            elif memory and chance < 0.3:
                await self.bot.save(ID, MemoryObject.from_json(memory.to_json()))
            await self.take(self.next_turn(memory and memory.waiting, f"message {step}"))
        await self.bot.restart(ID)
        self.check_results(await self.bot.load(ID))

    def next_turn(self, waiting, message_id):
        chance, options = self.random.random(), {"deps": self.world, "message_id": message_id}
        if waiting and waiting.kind == "event" and chance < 0.4:
            return functools.partial(self.bot.send_event, ID, "verdict", "Granted.", **options)
        if waiting and waiting.deadline and chance > (0.8 if waiting.kind == "reply" else 0.6):
            self.clock.now = max(self.clock.now, waiting.deadline)
            return functools.partial(self.bot.wake, ID, deps=self.world)
        options["conversation_id"] = ID
        if self.random.random() < 0.06:
            return functools.partial(self.bot.apply, func=beside, **options)
        options["attachments"] = self.random.sample(FILES, self.random.choice([0, 0, 0, 1, 2]))
        send = self.stream if self.random.random() < 0.4 else self.bot.apply
        return functools.partial(send, self.random.choice(TEXTS), **options)

    async def stream(self, text, **options):
        async with self.bot.stream(text, **options) as stream:
            pieces = [piece async for piece in stream]
        assert "".join(pieces) == stream.result.reply

    async def take(self, turn):
        """The first two attempts may meet an outage."""
        for attempt in range(3):
            self.made, self.calls_left, self.may_fail = [], 4, attempt < 2
            self.world.effects.clear()
            try:
                await turn()
            except ModelError as error:
                if OUTAGE not in str(error):
                    raise
                self.check_effects(has_failed=True)
            else:
                self.certain.update(self.made)
                return self.check_effects(has_failed=False)

    def check_effects(self, has_failed):
        """Only what a failed turn did may run again, with the same key, unless it was committed."""
        assert len({effect[:2] for effect in self.world.effects}) == len(self.world.effects)
        for n, step, key in self.world.effects:
            assert (n, step) not in self.done, f"{step} of call {n} ran twice"
            if step != "cleanup":  # An outage in the tool leads there sooner.
                assert self.tried.setdefault((n, step), key) == key, f"call {n} has a new key"
            if step == "commit" or not has_failed:
                self.done.add((n, step))
        owners = {(key, n) for (n, _), key in self.tried.items()}
        assert len(owners) == len(dict(owners)), "two calls share a key"
        self.seen["outage"] += has_failed

    def check_results(self, memory):
        results = list(results_in(json.loads(memory.to_json())))
        counts = Counter(n for n, _, _ in results)
        assert set(counts.values()) <= {1}, "a call has two results"
        assert self.certain <= set(counts), "a call has no result"
        assert {n for n, _ in self.done} <= set(counts), "an effect is not in the history"
        for n, name, text in results:
            has_run = any((n, step) in self.tried for step in ("run", "commit"))
            if any(words in text for words in ("did not run", "Invalid arg", "is no tool")):
                assert (n, "run") not in self.done and (n, "commit") not in self.done, text
            elif "no effect" in text:
                assert (n, "run") not in self.done and (n, "commit") not in self.done, text
                self.seen["not begun"] += 1
            else:
                assert has_run, text
                assert name != "pay" or (n, "approved") in self.tried
                self.seen["unfinished" if "did not finish" in text else name] += 1


def results_in(document):
    """The number, the tool's name and the result's text of each call, in hidden scopes too."""
    match document:
        case ["call", _, text, {"call": call}]:
            yield json.loads(call["arguments"])["n"], call["name"], text
        case list() | dict():
            for part in document.values() if isinstance(document, dict) else document:
                yield from results_in(part)


async def check(seed):
    """Returns how often each kind of outcome came up."""
    await (story := Story(seed)).play()
    return story.seen


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    first, count, total = int(sys.argv[1]), int(sys.argv[2]), Counter()
    for seed in range(first, first + count):
        try:
            total += anyio.run(check, seed, backend=("asyncio", "trio")[seed % 2])
        except BaseException as error:
            error.add_note(f"The seed is {seed}.")
            raise
        print(f"Seed {seed} passed.", flush=True)
    print(f"{count} conversations passed: {dict(total)}")
