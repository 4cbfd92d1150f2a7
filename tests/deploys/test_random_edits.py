"""Random programs are edited at random while they are paused.

To try more, set AUTOGRAMS_TEST_EDITS to a number of programs.
"""

import os
from collections import Counter

import pytest

from autograms_ctx import ResumeError
from tests.deploys.editor import Program
from tests.support.programs import HEADER
from tests.support.services import sized

pytestmark = pytest.mark.asyncio

PROGRAMS = int(os.environ.get("AUTOGRAMS_TEST_EDITS", sized(15, 40)))


def deploy(site, program):
    """Returns the id of the statement on each line."""
    source, ids = program.source()
    site.deploy(source, program.functions[0].name)
    return {line + HEADER.count("\n"): id for line, id in ids.items()}


async def finish(site, id, ids):
    """The statements that run from here to the program's end."""
    site.module["LANDED"].clear()
    for _ in range(1000):
        if (await site.bot.apply("y", conversation_id=id)).finished:
            return [ids[line] for line in site.module["LANDED"]]
    raise AssertionError("It does not end.")


async def outcomes(site, seed):
    old, paused = Program(seed), {}
    ids, memory = deploy(site, old), None
    for number in range(8):
        _, memory = await site.bot.reply("x", memory)
        if not memory.stack:
            break
        await site.bot.save(f"c{number}", memory)
        done = [ids[line] for line in site.module["LANDED"]]
        paused[f"c{number}"] = [ids[scope.line] for scope in memory.stack], done
    ids = deploy(site, new := old.edited())
    before, after = Counter(old.trace()), Counter(new.trace())
    repurposed = {node.id for _, _, node in new.places() if getattr(node, "meaning", 0)}
    foreseen = {error.conversation_id: str(error) for error in await site.bot.check_stored()}
    for id, (awaits, done) in paused.items():
        try:
            rest = await finish(site, id, ids)
        except ResumeError as error:
            assert (str(error), site.module["LANDED"]) == (foreseen.get(id), []), seed
            yield "refused"
        else:
            assert id not in foreseen, seed
            assert (rest[0], set(awaits) - set(rest)) == (awaits[-1], set()), seed
            assert awaits[-1] not in repurposed, seed
            # An edit may change how often a statement runs. Going on adds no run, and loses none.
            runs = Counter(done + rest)
            for each in before & after:
                least, most = sorted([before[each], after[each]])
                assert least <= runs[each] <= most, (seed, id, each)
            yield "resumed"
        await site.bot.delete(id)


async def test_the_check_agrees_and_no_statement_runs_twice_or_never(site):
    counts = Counter()
    for seed in range(PROGRAMS):
        counts.update([outcome async for outcome in outcomes(site, seed)])
    print(dict(counts))
    assert min(counts["resumed"], counts["refused"]) > PROGRAMS / 2
