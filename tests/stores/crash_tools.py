"""The conversations of the kill test that call tools, and what must hold of them.

Each lap has five jobs, such as `pay:3b`, which is a call of the tool `pay`. The model asks for each
until it sees its result. The tools and the model write what they do to a file, which a kill spares.
"""

import asyncio
import itertools
import random
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

from autograms_ctx import (
    Autogram,
    ToolCall,
    autograms_function,
    get_deps,
    get_turn,
    reply,
    say_instruction,
    tool,
)
from autograms_ctx.testing import FunctionModel


@dataclass
class Journal:
    path: Path

    def write(self, *words):
        with self.path.open("ab", buffering=0) as file:
            file.write(" ".join([get_turn().conversation_id, *words]).encode() + b"\n")


def jobs_of(lap):
    names = "mail", "pay", "mail", "book", "mail"
    return [f"{name}:{lap}{letter}" for name, letter in zip(names, "abcde", strict=True)]


async def mail(job: str) -> str:
    """Have an effect."""
    get_deps(Journal).write("begins", job, get_turn().key)
    await asyncio.sleep(random.random() / 20)  # Time to be killed.
    get_deps(Journal).write("finishes", job)
    return "Sent."


@autograms_function()
async def by_user(call):
    return bool(await reply(f"May I do {call.arguments['job']}?"))


@tool(approve=by_user)
async def pay(job: str) -> str:
    """Have an effect, if the user agrees."""
    return await mail(job)


@autograms_function()
async def book(job: str) -> str:
    """Ask the user, and then have an effect."""
    await reply(f"When shall I do {job}?")
    return await mail(job)


async def answer(request):
    steps = [item for item in request.items or () if hasattr(item, "results")]
    uses = [use for step in steps for use in zip(step.calls, step.results, strict=True)]
    done = Counter(call.arguments["job"] for call, result in uses if not result.is_error)
    jobs = request.instruction.split()
    for job in filter(done.get, jobs):
        get_deps(Journal).write("sees", job, str(done[job]))
    await asyncio.sleep(random.random() / 50)
    calls = [ToolCall(job.partition(":")[0], {"job": job}) for job in jobs if not done[job]]
    return calls[: random.choice([1, 2, 5])] or "Done."


@autograms_function()
async def tool_program():
    for lap in itertools.count():
        await say_instruction(" ".join(jobs_of(lap)), tools=[mail, pay, book], max_turns=60)
        await reply(f"Lap {lap} is over.")


def tool_bot(store, journal):
    return Autogram(tool_program, store=store, model=FunctionModel(answer), deps=lambda _: journal)


class Tools:
    """Each conversation has one client. Half of them never repeat a message, but send another."""

    def __init__(self, counts, journal):
        self.counts, self.journal = counts, journal
        self.ids = [f"t{number}{kind}" for number in range(3) for kind in ("", "n")]
        self.answers = {id: {} for id in self.ids}

    async def client(self, id, send, kills):
        """It stops at the end of a lap."""
        for number in range(1000 * kills):
            answer = await send(id, text := f"{id}.{number}", repeats=not id.endswith("n"))
            if answer is None:
                self.counts["messages given up"] += 1
                continue
            said, has_crossed = answer
            assert not has_crossed
            self.answers[id][text] = said
            if self.counts["kills"] >= kills and said.endswith("is over."):
                return
        raise AssertionError(f"{id} is stuck")

    async def check(self, store):
        lines = defaultdict(list)
        for id, *words in map(str.split, self.journal.path.read_text().splitlines()):
            lines[id].append(words)
        for id, answers in self.answers.items():
            history = (await tool_bot(store, self.journal).load(id)).to_messages()
            asked = [x["content"] for x in history if x["role"] == "user"]
            assert len(asked) == len(set(asked))
            assert [text for text in asked if text in answers] == list(answers)
            ends = [x["content"] for x in history if x["content"].endswith("is over.")]
            assert ends == [f"Lap {lap} is over." for lap in range(len(ends))]
            self._check_runs([job for lap in range(len(ends)) for job in jobs_of(lap)], lines[id])

    def _check_runs(self, jobs, lines):
        """A result is committed before the next tool begins, and before the model sees it."""
        keys, finished, seen, order = {}, set(), set(), []
        for verb, job, *rest in lines:
            if verb == "begins":
                assert job not in seen, f"{job} ran again after its commit"
                assert keys.setdefault(job, rest) == rest, f"{job} ran again with another key"
                order.append(job)
            elif verb == "finishes":
                finished.add(job)
            else:
                assert job in finished, f"{job} has a result, and never finished"
                assert rest == ["1"], f"{job} has two results"
                seen.add(job)
        assert [job for job, _ in itertools.groupby(order)] == jobs
        assert seen == set(jobs)
        assert len({key for (key,) in keys.values()}) == len(jobs)
        self.counts.update({"tool calls": len(jobs), "tools run again": len(order) - len(jobs)})
