"""Runs a random program as plain Python, and again with a JSON save and load at every pause.

python -m tests.pausing.differential COUNT [FIRST_SEED]
"""

import asyncio
import functools
import gc
import json
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import anyio
import typing_extensions

import autograms_ctx
from autograms_ctx import Autogram, AutogramsError, MemoryObject, WaitTimeout
from tests.pausing.generator import Generator

MAX_QUESTIONS = 40
ROOT = Path(__file__).parents[2]


def answer(number):
    return "x" * (1 + number * 7 % 4)


def times_out(number):
    return number % 5 == 3


def show(value):
    if isinstance(value, BaseException):
        own = type(value).__module__ == "generated" or isinstance(value, AssertionError)
        chain = [show(value.__cause__), show(value.__context__), value.__suppress_context__]
        return f"{type(value).__name__}{value.args if own else ''}{chain}"
    return repr(value)


def write(seed, folder):
    path = Path(folder, f"program_{seed}.py")
    path.write_text(Generator(seed).program())
    return str(path)


@functools.lru_cache(maxsize=64)
def compiled(path, source):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* in a 'finally' block", SyntaxWarning)
        return compile(source, path, "exec")


def load(path, effects, **names):
    def fx(tag, value):
        effects.append(f"{tag}: {show(value)}")
        return value

    scope = {"__name__": "generated", "fx": fx, "exception": sys.exception, **names}
    scope["show"] = show
    exec(compiled(path, Path(path).read_text("utf-8")), scope)
    return scope["main"]


class Wait:
    """Gives the number of the turn that ends it."""

    def __await__(self):
        return (yield)


def run_plainly(path):
    effects = []

    async def reply(text, timeout=None):
        effects.append(f"asked {text}")
        number = await Wait()
        if timeout and times_out(number):
            raise WaitTimeout
        return answer(number)

    async def wait_until(seconds):
        effects.append("asked ")
        await Wait()

    async def checkpoint():
        pass

    names = {"reply": reply, "checkpoint": checkpoint, "user_globals": {}}
    names |= {"wait_for_event": reply, "wait_until": wait_until}
    program = load(
        path, effects, autograms_function=lambda f="": f if callable(f) else lambda g: g, **names
    )()
    try:
        for number in range(MAX_QUESTIONS):
            program.send(number or None)
    except StopIteration as end:
        return [*effects, f"returned {end.value!r}"]
    except Exception as error:
        return [*effects, f"raised {show(error)}"]
    before = list(effects)
    for _ in range(10_000):  # The program may catch this, and ask again.
        try:
            program.throw(GeneratorExit())
        except BaseException:
            break
    return before


def load_for_pausing(path):
    names = ("autograms_function", "reply", "checkpoint", "user_globals")
    names += ("wait_for_event", "wait_until")
    return load(path, effects := [], **{n: getattr(autograms_ctx, n) for n in names}), effects


async def end_the_wait(main, memory, number):
    waiting = memory.waiting
    deadline = waiting.deadline if waiting else None
    bot = Autogram(main, clock=lambda: deadline - 1 if deadline else 10 * number)
    if waiting and waiting.kind != "reply" and number % 2:
        await bot.apply("This must change nothing.", memory)
    if deadline and (waiting.kind == "time" or times_out(number)):
        return await Autogram(main, clock=lambda: deadline).wake(memory)
    if waiting and waiting.event:
        return await bot.send_event(memory, waiting.event, answer(number))
    return await bot.apply(answer(number), memory)


async def one_turn(path, saved, number, loaded=None):
    """The turn's effects, and the JSON to go on from. Unless `loaded`, the module is new."""
    main, effects = loaded or load_for_pausing(path)
    effects.clear()
    memory = MemoryObject.from_json(saved) if saved else MemoryObject()
    try:
        result = await end_the_wait(main, memory, number)
    except Exception as error:
        if isinstance(error, AutogramsError) and not isinstance(error, WaitTimeout):
            return [*effects, f"failed: {error!r}"], None
        return [*effects, f"raised {show(error)}"], None
    if result.finished:
        return [*effects, f"returned {result.func_return!r}"], None
    return [*effects, f"asked {memory.waiting.event or result.reply}"], memory.to_json()


async def run_with_pauses(path, saved="", first=0, loaded=None):
    effects = []
    for number in range(first, MAX_QUESTIONS):
        more, saved = await one_turn(path, saved, number, loaded)
        effects += more
        if saved is None:
            break
    return effects


def run_across_processes(paths, pythons, folder, rounds):
    """The first turns of each program run in a new process each, with other hash seeds."""
    for package in (anyio, typing_extensions):  # Pure Python, so any interpreter can use these.
        source = Path(package.__file__)
        source = source.parent if source.stem == "__init__" else source
        Path(folder, source.name).symlink_to(source)
    saved, effects = dict.fromkeys(paths, ""), {path: [] for path in paths}
    for number in range(rounds):
        env = {"PYTHONHASHSEED": str(number + 1), "PYTHONPATH": str(folder)}
        command = [pythons[number % len(pythons)], "-m", __spec__.name, "serve"]
        jobs = json.dumps([(path, text, number) for path, text in saved.items()])
        out = subprocess.check_output(command, input=jobs, text=True, env=env, cwd=ROOT)
        for path, (more, text) in zip(list(saved), json.loads(out), strict=True):
            effects[path] += more
            saved[path] = text
            if text is None:
                del saved[path]
    for path, text in saved.items():
        effects[path] += asyncio.run(run_with_pauses(path, text, rounds))
    return effects


def compare(seeds, folder):
    """The seeds whose two runs differ, and how many pauses there were in all."""
    mismatches, pauses = [], 0
    for seed in seeds:
        path = write(seed, folder)
        expected = run_plainly(path)
        pauses += sum(effect.startswith("asked") for effect in expected)
        if asyncio.run(run_with_pauses(path)) != expected:
            mismatches.append(seed)
    return mismatches, pauses


def main(count, first="0"):
    if count == "serve":  # One turn of each of the programs that standard input names.
        print(json.dumps([asyncio.run(one_turn(*job)) for job in json.load(sys.stdin)]))
        return
    gc.set_threshold(200_000)  # The syntax trees are many small objects.
    with tempfile.TemporaryDirectory() as folder:
        mismatches, pauses = compare(range(int(first), int(first) + int(count)), folder)
    print(f"{count} programs, {pauses} pauses, {len(mismatches)} mismatches {mismatches[:20]}")
    sys.exit(bool(mismatches))


if __name__ == "__main__":
    main(*sys.argv[1:])
