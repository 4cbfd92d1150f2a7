"""What turns leave behind: checkpoints, receipts, asides, thoughts, usage, ends and imports."""

import contextlib

from autograms_ctx import (
    MemoryObject,
    autograms_function,
    checkpoint,
    extract_last_user_reply,
    get_system_prompt,
    get_turn,
    get_turn_history,
    reply,
    reply_instruction,
    say,
    set_system_prompt,
    thought,
    user_globals,
)

from ..sample import Sample, add, seen
from . import library, raised


class Outage(Exception):
    pass


def call_the_bank():
    if get_turn().deps == "down":
        raise Outage


@autograms_function()
async def payment():
    amount = await reply("How much?")
    user_globals["charges"] = user_globals.get("charges", 0) + 1
    await say(f"Charged {amount}.")
    await checkpoint()
    seen(call_the_bank())
    return amount, await reply("Receipt?", data=["yes", "no"]), user_globals["charges"]


async def fail_after_the_checkpoint(chat):
    await chat.apply("hi", message_id="m1")
    with contextlib.suppress(Outage):
        await chat.apply("5", message_id="m2", deps="down")


after = [("hello?", "Charged 5.\n\nReceipt?"), ("yes", "")]
add(Sample("turns-checkpoint", payment, [], after, ("5", "yes", 1), make=fail_after_the_checkpoint))


@autograms_function()
async def counter():
    seen(call_the_bank())
    before = get_system_prompt()
    set_system_prompt("Counting.")
    user_globals["count"] = user_globals.get("count", 0) + 1
    await say(f"{user_globals['count']}: {extract_last_user_reply()}")
    return before, get_turn_history().output_turns


async def finish_twice(chat):
    await chat.save(MemoryObject("Start."))
    await chat.apply("a", message_id="m1")
    await chat.apply("b", message_id="m2")


async def import_a_history(chat):
    history = [("system", "Imported."), ("user", "old"), ("assistant", "Older."), ("user", "late")]
    await chat.save(MemoryObject.from_messages({"role": r, "content": c} for r, c in history))


async def fail_at_once(chat):
    with contextlib.suppress(Outage):
        await chat.apply("a", deps="down")


returns = "Start.", ["1: a", "2: b", "3: c"]
add(Sample("turns-finished", counter, [], [("c", "3: c")], returns, make=finish_twice))
returns = "Imported.", ["Older.", "1: c"]
add(Sample("turns-imported", counter, [], [("c", "1: c")], returns, make=import_a_history))
add(
    Sample("turns-never-committed", counter, [], [("c", "1: c")], ("", ["1: c"]), make=fail_at_once)
)


@autograms_function()
async def adviser():
    await thought("Plan.")
    await say("Welcome.")
    first = await reply_instruction("Greet.", data={"step": 1})
    second = seen(await reply("And then?", data={"step": 2}))
    history = get_turn_history()
    return first, second, user_globals["reminders"], history.input_turns, history.output_turns


async def remind():
    user_globals["reminders"] = 1
    await say("Still there?")


async def talk_and_remind(chat):
    await chat.apply("hi", message_id="m1")
    await chat.apply("tea", message_id="m2")
    await chat.apply(func=remind, message_id="r1")


nothing = "INSTRUCTION: Reply to the user."
inputs = ["hi\n\nINSTRUCTION: Plan.", nothing, nothing, "tea", nothing, "milk"]
outputs = ["<Plan.>", "Welcome.", "<Greet.>", "And then?", "Still there?"]
returns = "tea", "milk", 1, inputs, outputs
add(Sample("turns-asides", adviser, [], [("milk", "")], returns, make=talk_and_remind))


@autograms_function()
async def old_data():
    """The library's values are left only in the receipts of questions that were answered."""
    await reply("Instances?", data=library.instances())
    await reply("Names?", data=library.public())
    await reply("Error?", data=await raised.caught(raised.unstorable))
    return [seen(await reply("Done?"))]


async def leave_receipts(chat):
    for number in range(1, 5):
        await chat.apply("next", message_id=f"m{number}")


add(Sample("turns-receipts", old_data, [], [("yes", "")], ["yes"], make=leave_receipts))
