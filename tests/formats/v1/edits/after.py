"""The program as it is when the samples go on."""

import contextlib

from autograms_ctx import (
    append_system_prompt,
    autograms_function,
    get_system_prompt,
    log_chat_turn,
    log_thought_turn,
    reply,
    reply_instruction,
    say,
    say_instruction,
    set_system_prompt,
    silent_thought,
    thought,
    yes_or_no,
)
from tests.formats.v1.sample import seen


async def echo(value):
    return value


async def wait_for_event(text):
    """The program's own, under a name that a later release may treat as speaking."""
    return text


@autograms_function()
async def ask(question):
    return seen(await reply(question))


@autograms_function()
async def by_label():
    with contextlib.nullcontext():
        item = await echo("tea")
    await say("Added.")
    size = seen(await reply(f"How big a {item}?", data=["S", "L"], label="size"))
    return item, size, "edited"


@autograms_function()
async def by_label_with_a_twin():
    """The label is unique among the awaits that version 1 numbers."""
    got = []
    try:
        if got:
            got.append(("deleted", await reply("Delete?", label="sure")))
    finally:
        got.append("tidied")
    await say("Added.")
    return got, seen(await reply("Sign up?", label="sure"))


@autograms_function()
async def by_text():
    got = []
    got.append(await reply("Added?"))
    for item in ("tea", "jam"):
        with contextlib.suppress(KeyError):
            await echo(item)
        if item != "milk":
            await echo("added")
            got.append((item, seen(await reply(f"Any {item}?"))))
    return got, "edited"


@autograms_function()
async def by_text_with_a_twin():
    """The text is unique among the awaits that version 1 numbers."""
    got = []
    with contextlib.suppress(IndexError):
        got.pop()
        got.append(("deleted", await reply("Sure?")))
    await say("Added.")
    answer = seen(await reply("Sure?"))
    return got, answer


@autograms_function()
async def by_place():
    try:
        got = [await echo("tea")]
    finally:
        await say("Welcome.")
    set_system_prompt("Be kind.")
    got.append(seen(await reply("How big?")))
    got.append(await reply("With milk?"))
    return got, get_system_prompt()


@autograms_function()
async def reworded_reply():
    return await reply("Your name?"), seen(await reply("Your town?", data=1))


@autograms_function()
async def reworded_reply_instruction():
    return await reply_instruction("Enquire."), seen(await reply_instruction("Again.", 1))


@autograms_function()
async def reworded_say():
    return await say("Welcome."), seen(await reply("Your name?"))


@autograms_function()
async def reworded_say_instruction():
    return await say_instruction("Wave."), seen(await reply("Your name?"))


@autograms_function()
async def reworded_log_chat_turn():
    return log_chat_turn("Welcome."), seen(await reply("Your name?"))


@autograms_function()
async def reworded_set_system_prompt():
    return set_system_prompt("New."), seen(await reply("Your name?")), get_system_prompt()


@autograms_function()
async def reworded_append_system_prompt():
    got = append_system_prompt("New."), seen(await reply("Your name?"))
    return *got, get_system_prompt()


@autograms_function()
async def reworded_in_every_form():
    n = 2
    return (
        await say(f"Only {n} to go."),
        await say("Sum: " + str(n)),
        await say("A few." if n else "Nothing."),
        await say("Another {}.".format(n)),  # noqa: UP032
        await say(text="By name."),
        await say_instruction(instruction="Wave."),
        seen(await reply(text="Your name?")),
    )


@autograms_function()
async def reworded_twin():
    """Of two awaits that differ only in wording, the first is stored under its exact text."""
    return await reply("Name?"), await reply("Your town?"), seen()


@autograms_function()
async def reworded_helper():
    name = await ask("Your name?")
    return name, await ask("Your town?")


@autograms_function()
async def beside_what_does_not_speak():
    """The text of these calls is part of the outline, and of the keys of their results."""
    return (
        await thought("Plan."),
        await silent_thought("Muse."),
        await yes_or_no("Well?"),
        log_thought_turn("Hm.", "Think."),
        await wait_for_event("Paid."),
        seen(await reply("Your name?")),
    )


@autograms_function()
async def in_a_renamed_module():
    return "kept", await ask("Name?")


@autograms_function()
async def swapped():
    first = seen(await reply("Delete?"))
    return first, await reply("Subscribe?")


@autograms_function()
async def reworded_and_moved():
    await say("Added.")
    return [seen(await reply("Delete?"))]


@autograms_function()
async def under_a_new_test():
    if get_system_prompt() == "Admin.":
        return [seen(await reply("Delete?", label="delete"))]
