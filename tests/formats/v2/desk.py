"""The program of the `desk-*.json` samples: each kind of entry, wait and built-in frame."""

from contextlib import suppress

from autograms_ctx import (
    WaitTimeout,
    append_system_prompt,
    autograms_function,
    get_system_prompt,
    reply,
    reply_instruction,
    say,
    tool,
    wait_for_event,
)


def policy():
    return "Be fair."


async def find(order: str) -> str:
    return f"Order {order} is late."


@autograms_function()
async def supervisor(call):
    try:
        with suppress(WaitTimeout):
            await wait_for_event("verdict", timeout=10)
        await say("Still waiting.")
        return await wait_for_event("verdict", timeout=100, meanwhile="Wait.", data=[1.0])
    finally:
        await say("Decided.")


@tool(approve=supervisor)
async def refund(amount: float) -> str:
    return f"{amount} {get_system_prompt()}"


@autograms_function()
async def side(text):
    return text == "cancel" and await reply("Really?") == "no"


@autograms_function(on_message=side)
async def chatbot():
    append_system_prompt(policy)
    while await reply_instruction("Help.", tools=[find, refund]) != "bye":
        pass
    return await wait_for_event("rating")
