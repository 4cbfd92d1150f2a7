"""How much of each request repeats the one before, over 300 turns with a full window."""

import asyncio
import random
import statistics

from autograms_ctx import Autogram, MemoryObject, say_instruction
from autograms_ctx.testing import FunctionModel
from tests.history.support import missed_share


async def measure(lengths, max_tokens):
    chance = random.Random(1)

    def text(_=None):
        return f"{chance.random():x<{chance.randint(*lengths)}}"

    model, memory = FunctionModel(text, context_tokens=4000), MemoryObject()
    model.max_tokens = max_tokens
    bot = Autogram(
        lambda: say_instruction("Reply to the user."), model=model, system_prompt="Be kind."
    )
    for _ in range(340):
        await bot.reply(text(), memory)
    full = model.requests[40:]
    sent = statistics.mean(sum(len(m["content"]) // 3 + 5 for m in r.messages) for r in full)
    print(f"{lengths}, {max_tokens=}: {missed_share(full):.1%} missed, {sent:,.0f} tokens")


if __name__ == "__main__":
    for lengths in ((200, 200), (20, 380)):
        for max_tokens in (200, None):
            asyncio.run(measure(lengths, max_tokens))
