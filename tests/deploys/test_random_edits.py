"""Random programs are edited at random while they are paused.

To try more, set AUTOGRAMS_TEST_EDITS to a number of programs.
"""

import os
from collections import Counter

import pytest

from autograms_ctx import ResumeError
from tests.deploys.editor import Program
from tests.pausing.modules import HEADER

pytestmark = pytest.mark.asyncio

PROGRAMS = int(os.environ.get("AUTOGRAMS_TEST_EDITS", "25"))


def deploy(site, program):
    """Returns the id of the await on each line."""
    source, ids = program.source()
    site.deploy(source, program.functions[0].name)
    return {line + HEADER.count("\n"): id for line, id in ids.items()}


async def outcomes(site, seed):
    program, paused = Program(seed), {}
    ids = deploy(site, program)
    memory = None
    for number in range(8):
        _, memory = await site.bot.reply("x", memory)
        if memory.stack:
            await site.bot.save(f"c{number}", memory)
            paused[f"c{number}"] = [ids[scope.line] for scope in memory.stack]
    ids = deploy(site, program.edited())
    foreseen = {error.conversation_id: str(error) for error in await site.bot.check_stored()}
    for id, awaits in paused.items():
        site.module["LANDED"].clear()
        try:
            _, memory = await site.bot.reply("y", conversation_id=id)
        except ResumeError as error:
            assert (str(error), site.module["LANDED"]) == (foreseen.get(id), []), seed
            yield "refused"
        else:
            assert id not in foreseen, seed
            landed = [ids[line] for line in site.module["LANDED"]]
            assert landed[0] == awaits[-1], seed
            # Each caller has had its result at its own await, or is still waiting there.
            waiting = [ids[scope.line] for scope in memory.stack]
            assert all(each in landed + waiting for each in awaits), seed
            yield "resumed"
        await site.bot.delete(id)


async def test_the_check_agrees_and_no_resume_lands_elsewhere(site):
    counts = Counter()
    for seed in range(PROGRAMS):
        counts.update([outcome async for outcome in outcomes(site, seed)])
    assert min(counts["resumed"], counts["refused"]) > PROGRAMS
