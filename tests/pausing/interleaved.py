"""Runs two conversations of one program in turn: as plain Python, and saved at every pause.

They share the module, so a write to a copy, or to the other one's data, shows as a difference.
The program gets `who()`, which is "ann" or "bob", and its `shared()` is compared at the end.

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
from autograms_ctx import Autogram, AutogramsError, MemoryObject, PauseError
from tests.pausing.differential import Wait, compiled, show
from tests.pausing.shared_generator import COPY_MARK, SharedGenerator

MAX_QUESTIONS = 20
USERS = ("ann", "bob")


class Program:
    """One load of the module at `path`, with the effects of both conversations."""

    def __init__(self, path, **names):
        self.effects, self.who = [], None
        module = sys.modules["generated"] = types.ModuleType("generated")
        self.names = vars(module)
        self.names.update(names, fx=self.fx, who=lambda: self.who, exception=sys.exception)
        self.names.update(show=show)
        exec(compiled(str(path), Path(path).read_text("utf-8")), self.names)

    def fx(self, tag, value):
        self.effects.append(f"{self.who} {tag}: {show(value)}")
        return value

    async def run(self):
        """`turn` gives how the turn ended, and whether the conversation goes on."""
        active = dict.fromkeys(USERS, True)
        for number, self.who in itertools.product(range(MAX_QUESTIONS), USERS):
            if active[self.who]:
                ending, active[self.who] = await self.turn(number)
                self.effects.append(f"{self.who} {ending}")
        return [*self.effects, repr(self.names.get("shared", int)())]

    def answer(self, number):
        return self.who[0] * (1 + (number * 7 + USERS.index(self.who)) % 4)


class Plainly(Program):
    def __init__(self, path):
        own = collections.defaultdict(dict)

        class UserGlobals:
            __getitem__ = lambda _, key: own[self.who][key]  # noqa: E731
            __setitem__ = lambda _, key, value: own[self.who].update({key: value})  # noqa: E731

        async def reply(text):
            self.asked = text
            return await Wait()

        async def checkpoint():
            pass

        names = {"reply": reply, "checkpoint": checkpoint, "user_globals": UserGlobals()}
        super().__init__(path, autograms_function=lambda f="": f if callable(f) else _same, **names)
        self.running = {user: self.names["main"]() for user in USERS}

    async def turn(self, number):
        try:
            self.running[self.who].send(self.answer(number) if number else None)
        except StopIteration as end:
            return f"returned {end.value!r}", False
        except Exception as error:
            return f"raised {show(error)}", False
        return f"asked {self.asked}", True

    async def run(self):
        effects = await super().run()
        for coroutine in self.running.values():
            with contextlib.suppress(BaseException):
                for _ in range(10_000):  # The program may catch this, and ask again.
                    coroutine.throw(GeneratorExit())
        return effects


def _same(function):
    return function


class WithPauses(Program):
    def __init__(self, path):
        names = ("autograms_function", "reply", "checkpoint", "user_globals")
        super().__init__(path, **{name: getattr(autograms_ctx, name) for name in names})
        self.bot = Autogram(self.names["main"])
        self.saved = {user: MemoryObject().to_json() for user in USERS}

    async def turn(self, number):
        memory = MemoryObject.from_json(self.saved[self.who])
        try:
            result = await self.bot.apply(self.answer(number), memory)
        except AutogramsError:
            raise
        except Exception as error:
            return f"raised {show(error)}", False
        self.saved[self.who] = memory.to_json()
        if result.finished:
            return f"returned {result.func_return!r}", False
        return f"asked {result.reply}", True


def both_ways(path):
    """The effects in plain Python, and those with pauses. A refusal is raised."""
    return asyncio.run(Plainly(path).run()), asyncio.run(WithPauses(path).run())


def verdict(path):
    """A program that changes a copy may differ, but `check` must point at each line that does."""
    lines = Path(path).read_text("utf-8").splitlines()
    copies = {number for number, line in enumerate(lines, 1) if line.endswith(COPY_MARK)}
    try:
        expected, found = both_ways(path)
    except PauseError:
        return "refused", 0
    pauses = sum(" asked " in effect for effect in expected)
    if found == expected:
        return "same", pauses
    return "noted" if copies else "different", pauses


def compare(seeds, folder):
    """The seeds by their verdict, and how many pauses there were in all."""
    verdicts, pauses = collections.defaultdict(list), 0
    for seed in seeds:
        path = Path(folder, f"shared_{seed}.py")
        path.write_text(SharedGenerator(seed).program())
        found, more = verdict(path)
        verdicts[found].append(seed)
        pauses += more
    return verdicts, pauses


def main(count, first="0"):
    with tempfile.TemporaryDirectory() as folder:
        verdicts, pauses = compare(range(int(first), int(first) + int(count)), folder)
    print(f"{count} programs, {pauses} pauses")
    for name, seeds in verdicts.items():
        print(f"{len(seeds)} {name}", seeds[:20] if name in ("different", "refused") else "")
    sys.exit("different" in verdicts)


if __name__ == "__main__":
    main(*sys.argv[1:])
