"""Runs two conversations of one program in turn: as plain Python, and saved at every pause.

They share the module, so a write to a copy, or to the other one's data, shows as a difference.
The program gets `who()`, which is "ann" or "bob", and its `shared()` is compared at the end.
With `forgets`, each turn runs as in a new process that has the same data: it remembers no objects.

    python -m tests.pausing.interleaved COUNT [FIRST_SEED]
"""

import asyncio
import collections
import contextlib
import itertools
import sys
import tempfile
import types
from pathlib import Path

import autograms_ctx
from autograms_ctx import Autogram, AutogramsError, MemoryObject, ResumeError
from autograms_ctx._values.shared import remembered
from tests.pausing.differential import Wait, compiled, show
from tests.pausing.shared_generator import DATA, PRELUDE, SharedGenerator

MAX_QUESTIONS = 20
USERS = ("ann", "bob")
MODES = {"the same process": False, "a new process": True}


class Program:
    """A module, with the effects of the conversations that run in it."""

    def __init__(self, **names):
        self.module = types.ModuleType("generated")
        self.names = vars(self.module)
        self.names.update(names, fx=self.fx, who=lambda: self.who, exception=sys.exception)
        self.names.update(show=show, look=self.look)

    def load(self, *paths):
        """Run these files in the module, and begin afresh."""
        self.effects, self.who, self.done = [], None, 0
        sys.modules["generated"] = self.module
        for path in paths:
            exec(compiled(str(path), Path(path).read_text("utf-8")), self.names)
        return self

    def fx(self, tag, value):
        self.effects.append(f"{self.who} {tag}: {show(value)}")
        return value

    def look(self, items, *_):
        self.effects.append(f"{self.who} saw {items}")

    async def run(self, users=USERS):
        """`turn` gives how the turn ended, and whether the conversation goes on."""
        active = dict.fromkeys(users, True)
        for number, self.who in itertools.product(range(MAX_QUESTIONS), users):
            if active[self.who]:
                ending, active[self.who] = await self.turn(number)
                self.effects.append(f"{self.who} {ending}")
                self.done = len(self.effects)
        return [*self.effects, repr(self.names.get("shared", int)())]

    def answer(self, number):
        return self.who[0] * (1 + (number * 7 + USERS.index(self.who)) % 4)


class Plainly(Program):
    def __init__(self):
        class UserGlobals:
            __getitem__ = lambda _, key: self.own[self.who][key]  # noqa: E731
            __setitem__ = lambda _, key, new: self.own[self.who].update({key: new})  # noqa: E731

        async def reply(text):
            self.asked = text
            for items in self.lists:
                self.at_pauses[self.who, id(items)].add(f"{self.who} saw {items}")
            return await Wait()

        async def checkpoint():
            pass

        names = {"reply": reply, "checkpoint": checkpoint, "user_globals": UserGlobals()}
        names["track"] = lambda items: self.lists.append(items) or items
        super().__init__(autograms_function=lambda f="": f if callable(f) else _same, **names)

    def load(self, *paths):
        self.own, self.lists = collections.defaultdict(dict), []
        self.at_pauses = collections.defaultdict(set)
        self.of_copies = {}  # For each look, by its place among the effects: what a copy may show.
        return super().load(*paths)

    def look(self, items, *_):
        self.of_copies[len(self.effects)] = set(self.at_pauses[self.who, id(items)])
        super().look(items)

    async def turn(self, number):
        try:
            self.running[self.who].send(self.answer(number) if number else None)
        except StopIteration as end:
            return f"returned {end.value!r}", False
        except Exception as error:
            return f"raised {show(error)}", False
        return f"asked {self.asked}", True

    async def run(self, users=USERS):
        self.running = {user: self.names["main"]() for user in users}
        effects = await super().run(users)
        for coroutine in self.running.values():
            with contextlib.suppress(BaseException):
                for _ in range(10_000):  # The program may catch this, and ask again.
                    coroutine.throw(GeneratorExit())
        return effects


def _same(value):
    return value


class WithPauses(Program):
    def __init__(self):
        names = ("autograms_function", "reply", "checkpoint", "user_globals")
        super().__init__(track=_same, **{name: getattr(autograms_ctx, name) for name in names})

    async def run(self, users=USERS, forgets=False):
        self.bot, self.forgets = Autogram(self.names["main"]), forgets
        self.saved = dict.fromkeys(users)
        return await super().run(users)

    async def turn(self, number):
        saved = self.saved[self.who]
        memory = MemoryObject.from_json(saved) if saved else MemoryObject()
        if self.forgets:
            remembered.clear()
        try:
            result = await self.bot.apply(self.answer(number), memory)
        except AutogramsError:
            raise
        except Exception as error:
            return f"raised {show(error)}", False
        if result.finished:
            return f"returned {result.func_return!r}", False
        self.saved[self.who] = memory.to_json()
        return f"asked {result.reply}", True


def both_ways(path, forgets=False):
    """The effects in plain Python, and those with pauses. A refusal is raised."""
    expected = asyncio.run(Plainly().load(path).run())
    return expected, asyncio.run(WithPauses().load(path).run(forgets=forgets))


async def verdict(plain, expected, paused, users, forgets):
    """A program that fails must have been right in each turn before that.

    A list may also be seen exactly as it was at one of the conversation's pauses: that is the copy.
    """
    try:
        found, name = await paused.run(users, forgets), "same"
    except AutogramsError as error:
        found, expected = paused.effects[: paused.done], expected[: paused.done]
        name = "loud" if isinstance(error, ResumeError) else "refused"
    if found == expected:
        return name
    pairs = enumerate(itertools.zip_longest(found, expected))
    if all(a == b or a in plain.of_copies.get(place, ()) for place, (a, b) in pairs):
        return "read its copy" if name == "same" else name
    return "different"


async def compare(seeds, folder, users=USERS):
    """For each mode, the seeds by their verdict; and how many pauses there were in all."""
    verdicts, pauses = {mode: collections.defaultdict(list) for mode in MODES}, 0
    (prelude := Path(folder, "prelude.py")).write_text(PRELUDE)
    (data := Path(folder, "data.py")).write_text(DATA)
    plain, paused = Plainly().load(prelude), WithPauses().load(prelude)
    for seed in seeds:
        (path := Path(folder, f"shared_{seed}.py")).write_text(SharedGenerator(seed).program())
        expected = await plain.load(path, data).run(users)
        pauses += sum(" asked " in effect for effect in expected)
        paused.load(path)
        for mode, forgets in MODES.items():
            found = await verdict(plain, expected, paused.load(data), users, forgets)
            verdicts[mode][found].append(seed)
    return verdicts, pauses


def main(count, first="0"):
    with tempfile.TemporaryDirectory() as folder:
        verdicts, pauses = asyncio.run(compare(range(int(first), int(first) + int(count)), folder))
    print(f"{count} programs, {pauses} pauses")
    for mode, found in verdicts.items():
        for name, seeds in found.items():
            is_wrong = name in ("different", "refused") or (name != "same" and not MODES[mode])
            print(f"in {mode}: {len(seeds)} {name}", seeds[:20] if is_wrong else "")
    sys.exit(any("different" in found for found in verdicts.values()))


if __name__ == "__main__":
    main(*sys.argv[1:])
