"""What the tests of usage, observers and spans share."""

from contextlib import contextmanager

from autograms_ctx import (
    ToolCall,
    Usage,
    autograms_function,
    reply,
    say_instruction,
    wait_for_event,
)
from autograms_ctx.models import ModelResponse
from autograms_ctx.testing import ScriptedModel

TEN = Usage(10, 2, cached_tokens=4)


def counts(usage):
    return (usage.input_tokens, usage.output_tokens, usage.cached_tokens)


def paid(*answers):
    """A model whose answers, each a text or a list of calls, cost `TEN`."""

    def response(answer):
        if isinstance(answer, list):
            return ModelResponse("", TEN, tool_calls=answer)
        return ModelResponse(answer, TEN) if isinstance(answer, str) else answer

    return ScriptedModel(list(map(response, answers)))


class Notes(list):
    """An observer that keeps each step as it ends."""

    @contextmanager
    def observe(self, step):
        yield
        self.append(step)

    def of(self, cls):
        return [step for step in self if isinstance(step, cls)]


@autograms_function()
async def refund(order: str) -> str:
    """Refund an order."""
    await reply("SECRET question?")
    await wait_for_event("SECRET-verdict")
    return "SECRET result"


@autograms_function()
async def support():
    await say_instruction("SECRET instruction", tools=[refund])


def refunding():
    return paid([ToolCall("refund", {"order": "SECRET order"}, "c1")], "SECRET answer")


async def three_turns(bot):
    await bot.reply("SECRET message", conversation_id="a")
    await bot.reply("SECRET photo", conversation_id="a")
    await bot.send_event("a", "SECRET-verdict", "SECRET data")
