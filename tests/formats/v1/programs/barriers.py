"""Pauses that come after awaits at which version 1 allows none, and which it does not number.

Each function has one kind of barrier. If its awaits were counted, the stored number would mean one
of them, and the function would end in another way.
"""

import contextlib

from autograms_ctx import autograms_function, reply, user_globals

from ..sample import seen, story

TWO = ("First?", "a"), ("Second?", "b")


async def echo(value):
    return value


async def numbers():
    yield 1
    yield 2


@story(("Want the newsletter?", "yes"), returns=["tidied", "subscribed"])
@autograms_function()
async def newsletter():
    done = []
    try:
        if user_globals.get("leaving") and await reply("Delete your account?") == "yes":
            done.append("deleted")
    finally:
        done.append("tidied")
    if seen(await reply("Want the newsletter?")) == "yes":
        done.append("subscribed")
    return done


@story(*TWO, returns=["with", "a", "b"])
@autograms_function()
async def after_with():
    got = []
    with contextlib.nullcontext():
        got.append(await echo("with"))
    got.append(seen(await reply("First?")))
    return [*got, seen(await reply("Second?"))]


@story(*TWO, returns=["a", "b"])
@autograms_function()
async def after_suppress():
    got = []
    with contextlib.suppress(KeyError):
        got.append(user_globals["absent"])
        got.append(("wrong", await reply("Never asked?")))
    got.append(seen(await reply("First?")))
    return [*got, seen(await reply("Second?"))]


@story(*TWO, returns=["header", "a", "b"])
@autograms_function()
async def after_with_header():
    got = []
    with contextlib.nullcontext(await echo("header")) as value:
        got.append(value)
    got.append(seen(await reply("First?")))
    return [*got, seen(await reply("Second?"))]


@story(*TWO, returns=["async with", "a", "b"])
@autograms_function()
async def after_async_with():
    got = []
    async with contextlib.nullcontext():
        got.append(await echo("async with"))
    got.append(seen(await reply("First?")))
    return [*got, seen(await reply("Second?"))]


@story(*TWO, returns=["body", "finally", "a", "b"])
@autograms_function()
async def after_finally():
    got = []
    try:
        got.append("body")
    finally:
        got.append(await echo("finally"))
    got.append(seen(await reply("First?")))
    return [*got, seen(await reply("Second?"))]


@story(*TWO, returns=["body", "else", "finally", "a", "b"])
@autograms_function()
async def after_whole_try():
    got = []
    try:
        got.append(await echo("body"))
    except KeyError:
        got.append(await reply("Never asked?"))
    else:
        got.append(await echo("else"))
    finally:
        got.append(await echo("finally"))
    got.append(seen(await reply("First?")))
    return [*got, seen(await reply("Second?"))]


@story(*TWO, returns=["star", "a", "b"])
@autograms_function()
async def after_except_star():
    got = []
    try:
        got.append(await echo("star"))
    except* KeyError:
        got.append(await reply("Never asked?"))
    got.append(seen(await reply("First?")))
    return [*got, seen(await reply("Second?"))]


@story(*TWO, returns=[1, 2, "a", "b"])
@autograms_function()
async def after_async_for():
    got = []
    async for number in await echo(numbers()):
        got.append(await echo(number))
    got.append(seen(await reply("First?")))
    return [*got, seen(await reply("Second?"))]


@story(*TWO, returns=[1, 2, "a", "b"])
@autograms_function()
async def after_comprehension():
    """The first iterable's await is numbered, and the other two are not."""
    got = [await echo(n) for n in await echo([0, 1, 2]) if await echo(n)]
    got.append(seen(await reply("First?")))
    return [*got, seen(await reply("Second?"))]


@story(*TWO, returns=[1, 3, "a", "b"])
@autograms_function()
async def after_targets():
    got = [0, 0]
    got[await echo(0)], _ = 1, 2
    for got[await echo(1)] in [3]:
        pass
    got.append(seen(await reply("First?")))
    return [*got, seen(await reply("Second?"))]


@story(*TWO, returns=["caught", "a", "b"])
@autograms_function()
async def after_except_type():
    got = []
    try:
        raise KeyError
    except await echo(KeyError):  # noqa: B030
        got.append("caught")
    got.append(seen(await reply("First?")))
    return [*got, seen(await reply("Second?"))]


@story(*TWO, returns=["default", "a", "b"])
@autograms_function()
async def after_definition():
    async def inner(value=await echo("default")):  # noqa: B008
        return await echo(value)

    got = [await inner()]
    got.append(seen(await reply("First?")))
    return [*got, seen(await reply("Second?"))]


@story(*TWO, returns=["'x'  ", "a", "b"])
@autograms_function()
async def after_format_spec():
    got = [f"{'x'!r:{await echo(5)}}"]
    got.append(seen(await reply("First?")))
    return [*got, seen(await reply("Second?"))]


@story(*TWO, returns=["a", "b"])
@autograms_function()
async def after_five_handlers():
    """The await in the fourth `except` is numbered, and the one in the fifth is not."""
    try:
        got = []
    except KeyError:
        try:
            got = [1]
        except KeyError:
            try:
                got = [2]
            except KeyError:
                try:
                    got = [3]
                except KeyError:
                    try:
                        got = [await reply("Fourth?")]
                    except KeyError:
                        got = [await reply("Fifth?")]
    got.append(seen(await reply("First?")))
    return [*got, seen(await reply("Second?"))]


@autograms_function()
async def callee():
    with contextlib.nullcontext():
        word = await echo("inner")
    return word, seen(await reply("First?"))


@story(*TWO, returns=["outer", ("inner", "a"), "between", "b"])
@autograms_function()
async def in_both_functions():
    with contextlib.nullcontext():
        got = [await echo("outer")]
    got.append(await callee())
    try:
        got.append(await echo("between"))
    finally:
        await echo(None)
    return [*got, seen(await reply("Second?"))]
