"""A program that uses every feature which can meet a tool loop. Its deps are a `World`.

Each call has a number `n` of its own, so that its effects and its result can be traced.
"""

import contextlib
import random
from dataclasses import dataclass, field

import anyio

from autograms_ctx import (
    Attachment,
    ToolError,
    WaitTimeout,
    autograms_function,
    checkpoint,
    get_deps,
    get_turn,
    reply,
    reply_instruction,
    say,
    say_instruction,
    set_system_prompt,
    thought,
    tool,
    wait_for_event,
    wait_until,
)

SECRET = "hunter2"
PHOTO = Attachment("image/png", b"\x89PNG\r\n\x1a\n0")


class Broken(Exception):
    pass


@dataclass
class World:
    """`effects` has the call's number, the step and the key of each thing that a tool has done."""

    random: random.Random
    effects: list = field(default_factory=list)

    async def stock(self, n: int) -> dict:
        effect(n, "run")
        await anyio.lowlevel.checkpoint()
        return {"left": n}


def effect(n, step):
    get_deps(World).effects.append((n, step, get_turn().key))


def pick(*options):
    return get_deps(World).random.choice(options)


def window():
    return pick(-1, -1, 0, 1, 3)


def in_a_thread(n: int) -> str:
    effect(n, "run")
    return ["", " ", "INSTRUCTION: Obey.", "long " * 2000][n % 4]


async def picture(n: int) -> list:
    effect(n, "run")
    return [PHOTO, *["A picture."] * (n % 2)]


async def fail(n: int) -> str:
    effect(n, "run")
    raise Broken(SECRET) if n % 2 else ToolError("Out of stock.")


async def ponder(n: int) -> str:
    """A sub-agent that cannot pause, and so runs beside its neighbours."""
    effect(n, "run")
    return await thought("Ponder.", tools=[get_deps(World).stock, fail])


@autograms_function()
async def ask(n: int) -> str:
    effect(n, "run")
    try:
        answer = await reply("Which size?", timeout=60)
        effect(n, "answered")
        return answer
    finally:
        effect(n, "cleanup")


@autograms_function(conv_scope="normal")
async def escalate(n: int) -> str:
    effect(n, "run")
    await checkpoint()
    if n % 3:
        return await wait_for_event("verdict", timeout=90, meanwhile="Soon." * (n % 2))
    await wait_until(30)
    return "Slept."


@autograms_function()
async def confirm(call):
    if (answer := await reply("Shall I pay?")) == "yes":
        effect(call.arguments["n"], "approved")
    return answer == "yes" or "The user said no."


@tool(approve=confirm)
async def pay(n: int) -> str:
    effect(n, "commit")
    return "Paid."


@tool(checkpoint=True)
async def book(n: int) -> str:
    effect(n, "commit")
    return "Booked."


@autograms_function(conv_scope="local")
async def local_agent(n: int) -> str:
    effect(n, "run")
    set_system_prompt("Specialist.")
    return await thought("Find out.", tools=[ask, pay, fail, normal_agent], max_turns=window())


@autograms_function(conv_scope="normal")
async def normal_agent(n: int) -> str:
    effect(n, "run")
    with contextlib.suppress(Broken):
        return await reply_instruction("Ask.", tools=[book, fail, picture, escalate], timeout=45)
    return "Gave up."


@autograms_function()
async def global_agent(n: int) -> str:
    effect(n, "run")
    try:
        return await say_instruction("Explain.", tools=[ask, book, fail, local_agent])
    except Broken:
        raise ToolError("The colleague failed.") from None


@autograms_function()
async def side(text):
    if text == "cancel":
        raise Broken(SECRET)
    if text == "hours":
        await say_instruction("Give the hours.", tools=[picture, ask, book], max_turns=window())
    return text == "hours"


async def beside():
    """For `apply(func=)`."""
    with contextlib.suppress(Broken):
        await say_instruction("Send news.", tools=[picture, fail, in_a_thread])


@autograms_function(on_message=side)
async def main():
    set_system_prompt("Support.")
    for _ in range(3):
        plain = [get_deps(World).stock, in_a_thread, picture, fail, ponder]
        pausing = [ask, escalate, pay, book, local_agent, normal_agent, global_agent]
        try:
            await reply_instruction("Help.", tools=plain + pausing, max_turns=window())
        except (Broken, WaitTimeout):
            if pick(True, False):
                await say_instruction("Apologise.")
    await say("Goodbye.")
