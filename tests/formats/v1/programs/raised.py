"""Errors that the library really raised, kept across a pause with all that they are chained to."""

import asyncio
import contextvars
import sys
from unittest import mock

import autograms_ctx as lib
from autograms_ctx import autograms_function, get_memory, reply, use_memory, user_globals
from autograms_ctx.stores import InMemoryStore, RedisStore, Version
from autograms_ctx.testing import ScriptedModel

from ..sample import seen, story


@autograms_function()
async def waits():
    await reply("Here?")


@autograms_function()
async def does_not_wait():
    pass


async def unstorable():
    await reply("Never asked.", data=[object()])


async def too_big():
    await reply("Never asked.", data="x" * 17_000_000)


async def damaged():
    lib.MemoryObject.from_json("{")


async def no_memory():
    contextvars.Context().run(get_memory)


async def no_turn():
    with use_memory():
        lib.get_turn()


async def cannot_pause():
    scope = {"reply": reply}  # The message has the file's name, so this one is made up.
    exec(compile("async def ask(): await reply('?')", "shop.py", "exec"), scope)
    with use_memory():
        # In a thread, or the error would pass every `except` in the decorated functions above.
        await asyncio.to_thread(scope["ask"]().send, None)


async def stale():
    await lib.Autogram(waits).reply("hi", expect_turn=5)


async def edited():
    _, memory = await lib.Autogram(waits).reply("hi")
    await lib.Autogram(does_not_wait).reply("hi", memory)


async def unparsable():
    await lib.yes_or_no("Well?", model=ScriptedModel(["Perhaps."] * 3))


async def conflict():
    await InMemoryStore().commit("id", "me", Version("e", 1), "", "", replace=False, release=True)


async def no_extra():
    with mock.patch.dict(sys.modules, {"redis": None, "redis.asyncio": None}):
        RedisStore("redis://127.0.0.1:9")


async def caught(function):
    try:
        await function()
    except lib.AutogramsError as error:
        return error


def outline(error):
    """Its class, and the first two words of it and of each error in its `__context__` chain."""
    words, link = [], error
    while link is not None and len(words) < 9:
        words.append(" ".join(str(link).split()[:2]))
        link = link.__context__
    return type(error), words, error.__suppress_context__, error.__cause__ is not None


RAISED = {
    unstorable: (lib.UnstorableError, ["data[0] is", "a object"], True, False),
    too_big: (lib.LimitError, ["The question's", ""], True, False),
    damaged: (lib.FormatError, ["This JSON", "Expecting property"], True, True),
    no_memory: (lib.NoMemoryError, ["No conversation"], False, False),
    no_turn: (lib.TurnError, ["get_turn() works"], False, False),
    cannot_pause: (lib.PauseError, ["Cannot pause"], False, False),
    stale: (lib.StaleTurnError, ["This message"], False, False),
    edited: (
        lib.ResumeError,
        ["This conversation", "Cannot restore", "in does_not_wait,", "the await"],
        True,
        False,
    ),
    unparsable: (lib.ModelError, ["The model's"], False, False),
    conflict: (lib.ConflictError, ["Conversation 'id'"], False, False),
    no_extra: (lib.MissingExtraError, ["RedisStore needs", "import of"], True, True),
}
OUTLINES = list(RAISED.values())


@story(("Errors?", "ok"), returns=(OUTLINES, OUTLINES, "state_bytes", "unparsable", "Perhaps."))
@autograms_function()
async def kept():
    local = [await caught(function) for function in RAISED]
    user_globals["kept"] = list(local)
    seen(await reply("Errors?", data=local))
    outlines = [list(map(outline, errors)) for errors in (local, user_globals["kept"])]
    return *outlines, local[1].limit, local[8].kind, local[8].raw


@story(("Try again?", "no"), returns=RAISED[unstorable])
@autograms_function()
async def being_handled():
    try:
        try:
            await reply("Never asked.", data=[object()])
        except lib.UnstorableError:
            if seen(await reply("Try again?")) == "no":
                raise
    except lib.UnstorableError as error:
        return outline(error)
