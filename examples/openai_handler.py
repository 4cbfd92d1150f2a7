"""An async chat handler on the official OpenAI SDK, holding several conversations at once.

    pip install ".[openai]"
    OPENAI_API_KEY=... python examples/openai_handler.py MODEL

For another compatible server, also set OPENAI_BASE_URL.
"""

import asyncio
import sys

from openai import AsyncOpenAI

from autograms_ctx import (
    MemoryObject,
    append_system_prompt,
    autograms_function,
    get_turn_history,
    log_chat_turn,
    use_memory,
)

CITIES = ["Lisbon", "Oslo", "Kyoto", "Nairobi"]


@autograms_function()
async def answer(client: AsyncOpenAI, model: str) -> str:
    append_system_prompt("Answer in one sentence.")
    messages = get_turn_history(max_turns=20).messages()
    completion = await client.chat.completions.create(
        model=model, messages=messages, max_completion_tokens=40
    )
    text = completion.choices[0].message.content or ""
    log_chat_turn(text)
    return text


async def handle(client: AsyncOpenAI, model: str, memory: MemoryObject, message: str) -> str:
    """What a web framework would call for each message."""
    with use_memory(memory):
        memory.add_user_reply(message)
        return await answer(client, model)


async def visit(client: AsyncOpenAI, model: str, city: str) -> MemoryObject:
    memory = MemoryObject(f"You are a tour guide in {city}.")
    for message in (f"What should I see in {city}?", f"What should I eat in {city}?"):
        print(f"[{city}] {await handle(client, model, memory, message)}")
    return memory


async def main(client: AsyncOpenAI, model: str) -> list[MemoryObject]:
    async with client:
        return await asyncio.gather(*(visit(client, model, city) for city in CITIES))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    asyncio.run(main(AsyncOpenAI(), sys.argv[1]))
