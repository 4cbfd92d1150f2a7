"""Decorated calls inside each other, in all three `conv_scope`s, with what each of them sees."""

from autograms_ctx import (
    append_system_prompt,
    autograms_function,
    get_system_prompt,
    get_turn_history,
    reply,
    set_system_prompt,
)

from ..sample import seen, story


def view():
    history = get_turn_history()
    return get_system_prompt(), history.output_turns


@autograms_function(conv_scope="global")
async def innermost():
    append_system_prompt("Global.")
    seen(await reply("Global?"))
    return [view()]


@autograms_function(conv_scope="local")
async def private():
    set_system_prompt("Local.")
    seen(await reply("Local?"))
    return [*await innermost(), view()]


@autograms_function(conv_scope="normal")
async def middle():
    append_system_prompt("Normal.")
    seen(await reply("Normal?"))
    return [*await private(), view()]


@story(
    *(("Root?", "1"), ("Normal?", "2"), ("Local?", "3"), ("Global?", "4"), ("Last?", "5")),
    returns=[
        ("Local.\nGlobal.", ["Local?", "Global?"]),
        ("Local.", ["Local?", "Global?"]),
        ("Root.\nNormal.", ["Root?", "Normal?"]),
        ("Root.", ["Root?", "Last?"]),
    ],
    at=(2, 3, 4, 5),
)
@autograms_function()
async def nested():
    set_system_prompt("Root.")
    await reply("Root?")
    views = await middle()
    seen(await reply("Last?"))
    return [*views, view()]


@autograms_function(conv_scope="normal")
async def countdown(number):
    if not number:
        return [seen(await reply("Bottom?"))]
    return [number, *await countdown(number - 1)]


@story(("Bottom?", "yes"), returns=[3, 2, 1, "yes"])
@autograms_function(conv_scope="local")
async def recursive():
    return await countdown(3)
