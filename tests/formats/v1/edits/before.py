"""The program as it was when the samples were stored."""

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
    size = seen(await reply("Size?", label="size"))
    return item, size


@autograms_function()
async def by_label_with_a_twin():
    """The label is unique among the awaits that version 1 numbers."""
    got = []
    try:
        if got:
            got.append(("deleted", await reply("Delete?", label="sure")))
    finally:
        got.append("tidied")
    return got, seen(await reply("Subscribe?", label="sure"))


@autograms_function()
async def by_text():
    got = []
    for item in ("tea", "jam"):
        with contextlib.suppress(KeyError):
            await echo(item)
        if item != "milk":
            got.append((item, seen(await reply(f"Any {item}?"))))
    return got


@autograms_function()
async def by_text_with_a_twin():
    """The text is unique among the awaits that version 1 numbers."""
    got = []
    with contextlib.suppress(IndexError):
        got.pop()
        got.append(("deleted", await reply("Sure?")))
    answer = seen(await reply("Sure?"))
    return got, answer


@autograms_function()
async def by_place():
    try:
        got = [await echo("tea")]
    finally:
        await say("Hello.")
    set_system_prompt("Be brief.")
    got.append(seen(await reply("Size?")))
    got.append(await reply("Milk?"))
    return got, get_system_prompt()


@autograms_function()
async def reworded_reply():
    return await reply("Name?"), seen(await reply("Town?", data=1))


@autograms_function()
async def reworded_reply_instruction():
    return await reply_instruction("Ask."), seen(await reply_instruction("More.", 1))


@autograms_function()
async def reworded_say():
    return await say("Hello."), seen(await reply("Name?"))


@autograms_function()
async def reworded_say_instruction():
    return await say_instruction("Greet."), seen(await reply("Name?"))


@autograms_function()
async def reworded_log_chat_turn():
    return log_chat_turn("Hello."), seen(await reply("Name?"))


@autograms_function()
async def reworded_set_system_prompt():
    return set_system_prompt("Old."), seen(await reply("Name?")), get_system_prompt()


@autograms_function()
async def reworded_append_system_prompt():
    got = append_system_prompt("Old."), seen(await reply("Name?"))
    return *got, get_system_prompt()


@autograms_function()
async def reworded_in_every_form():
    n = 2
    return (
        await say(f"{n} left."),
        await say("Total: " + str(n)),
        await say("Some." if n else "None."),
        await say("{} more.".format(n)),  # noqa: UP032
        await say(text="Keyword."),
        await say_instruction(instruction="Greet."),
        seen(await reply(text="Name?")),
    )


@autograms_function()
async def reworded_twin():
    """Of two awaits that differ only in wording, the first is stored under its exact text."""
    return await reply("Name?"), await reply("Town?"), seen()


@autograms_function()
async def reworded_helper():
    name = await ask("Name?")
    return name, await ask("Town?")


@autograms_function()
async def beside_what_does_not_speak():
    """The text of these calls is part of the outline, and of the keys of their results."""
    return (
        await thought("Plan."),
        await silent_thought("Muse."),
        await yes_or_no("Well?"),
        log_thought_turn("Hm.", "Think."),
        await wait_for_event("Paid."),
        seen(await reply("Name?")),
    )


@autograms_function()
async def in_a_renamed_module():
    return "kept", await ask("Name?")


@autograms_function()
async def swapped():
    first = seen(await reply("Subscribe?"))
    return first, await reply("Delete?")


@autograms_function()
async def reworded_and_moved():
    return [seen(await reply("Subscribe?"))]


@autograms_function()
async def under_a_new_test():
    return [seen(await reply("Delete?", label="delete"))]
