"""A thousand conversations at once, with nested scopes. Prints what some would send to a model."""

import asyncio
import random

from autograms_ctx import (
    MemoryObject,
    append_system_prompt,
    autograms_function,
    extract_last_user_reply,
    get_turn_history,
    log_chat_turn,
    log_thought_turn,
    set_system_prompt,
    use_memory,
)


async def call_model(instruction: str, answer: str, requests: list) -> str:
    """Stands in for a model: notes the request, and takes a moment over a canned answer."""
    requests.append(get_turn_history(instruction).messages())
    await asyncio.sleep(random.random() / 20)
    return answer


@autograms_function(conv_scope="normal")  # Sees the conversation. Its own turns stay private.
async def triage(requests: list) -> str:
    set_system_prompt("You sort support tickets.")
    topic = await call_model("Name the topic.", "delivery", requests)
    log_thought_turn(topic, "Name the topic.")
    return topic


@autograms_function()
async def handle(requests: list) -> None:
    append_system_prompt(f"The topic is {await triage(requests)}.")
    log_chat_turn(await call_model("", f"You asked: {extract_last_user_reply()}", requests))


async def converse(number: int) -> list:
    requests: list = []
    with use_memory(MemoryObject(f"You help customer {number}.")) as memory:
        memory.add_user_reply(f"Where is parcel {number}?")
        await handle(requests)
    return requests


async def main() -> None:
    conversations = await asyncio.gather(*map(converse, range(1000)))
    for number in (7, 42):
        for step, messages in zip(("triage", "handle"), conversations[number], strict=True):
            print(f"conversation {number}, in {step}():")
            for message in messages:
                print(f"  {message['role']:>6}: {message['content']!r}")
    own = sum(
        all(f"parcel {number}?" in request[1]["content"] for request in requests)
        for number, requests in enumerate(conversations)
    )
    print(f"{own} of {len(conversations)} conversations sent their own message.")


if __name__ == "__main__":
    asyncio.run(main())
