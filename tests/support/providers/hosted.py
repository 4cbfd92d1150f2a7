"""What the tests of the hosted adapters share."""

import pytest

from autograms_ctx import Autogram, MemoryObject, say_instruction

either_way = pytest.mark.parametrize("streamed", [False, True])


def rejection(message, status=400, **fields):
    return {"status": status, "body": {"error": {"message": message, **fields}}}


def long_memory(turns=20):
    roles = ["user", "assistant"] * turns
    return MemoryObject.from_messages(
        {"role": role, "content": f"message {n} " * 5} for n, role in enumerate(roles)
    )


async def answer(model, streamed=False, memory=None, **options):
    """What a user gets in one turn."""
    bot = Autogram(lambda: say_instruction("", **options), model=model)
    if not streamed:
        return (await bot.reply("hi", memory))[0]
    async with bot.stream("hi", memory) as chunks:
        text = "".join([piece async for piece in chunks])
    assert text == chunks.result.reply
    return text


def on(*routes):
    """Runs a test on these of the strict providers."""
    return pytest.mark.parametrize("provider", routes, indirect=True)


on_asyncio = [pytest.mark.anyio, pytest.mark.parametrize("anyio_backend", ["asyncio"])]
