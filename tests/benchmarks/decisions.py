"""Counts how often a model decides right, on labelled data.

    python -m tests.benchmarks.decisions DATA.jsonl BASE_URL MODEL

Each line of the data has `user` (a message), `options`, and `gold` (the index of the right option).
It may have `bot`, the message that the user answers. Options of "yes" and "no" go to `yes_or_no`,
and all others to `multiple_choice`. The server speaks OpenAI's chat completions.
"""

import asyncio
import json
import sys
from collections import Counter
from pathlib import Path

from autograms_ctx import Autogram, autograms_function, multiple_choice, reply, say, yes_or_no
from autograms_ctx.models import OpenAIModel

AT_ONCE = 4


def is_yes_or_no(case):
    return case["options"] == ["yes", "no"]


async def decide(model, case):
    """The index of the option that the model takes."""

    @autograms_function()
    async def root():
        await reply(case.get("bot", "How can I help you?"))
        if is_yes_or_no(case):
            chosen = 0 if await yes_or_no("Does the user's answer mean yes?") else 1
        else:
            chosen = await multiple_choice("What does the user want?", case["options"])
        await say(str(chosen))

    bot = Autogram(root, model=model)
    await bot.reply(conversation_id="a")
    text, _ = await bot.reply(case["user"], conversation_id="a")
    return int(text)


async def score(model, cases):
    """For each of the two calls, how many were asked, were right, and took the first option."""
    scores, left = {}, iter(cases)

    async def work():
        for case in left:
            chosen = await decide(model, case)
            call = "yes_or_no" if is_yes_or_no(case) else "multiple_choice"
            counts = scores.setdefault(call, Counter())
            counts.update(asked=1, right=int(chosen == case["gold"]), first=int(chosen == 0))
            print(call, dict(counts), file=sys.stderr, flush=True)

    await asyncio.gather(*(work() for _ in range(AT_ONCE)))
    return scores


async def main(data, base_url, name):
    cases = [json.loads(line) for line in Path(data).read_text(encoding="utf-8").splitlines()]
    async with OpenAIModel(name, base_url=base_url, temperature=0, timeout=600) as model:
        for call, counts in (await score(model, cases)).items():
            print(f"{call}: {counts['right']} of {counts['asked']} right,", end=" ")
            print(f"and the first option {counts['first']} times")


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    asyncio.run(main(*sys.argv[1:]))
