"""What is stored by name: every anchor, and every kind of step in a path."""

import functools
import os
from typing import ClassVar

from autograms_ctx import (
    AutogramResult,
    autograms_function,
    get_memory,
    get_turn,
    reply,
    user_globals,
)
from autograms_ctx.testing import Transcript

from ..sample import seen, story

LEDGER = []
RULES = {"double": lambda n: 2 * n, ("half", 2): [lambda n: n // 2]}
MARKS = [object()]


@story(("Number?", "8"), returns=(True, True, 16, 4, 16))
@autograms_function()
async def module_globals():
    ledger, environment = LEDGER, os.environ
    double, half = RULES["double"], RULES["half", 2][0]
    user_globals["rule"] = double
    n = int(seen(await reply("Number?")))
    return ledger is LEDGER, environment is os.environ, double(n), half(n), user_globals["rule"](n)


def factory():
    captured, default = [], MARKS[0]

    @autograms_function()
    async def helper():
        mine = captured
        seen(await reply("Closure?"))
        return mine is captured

    @autograms_function()
    async def closure(mark=default):
        mine, myself = captured, closure
        return await helper(), mine is captured, mark is MARKS[0], myself is closure

    return closure


story(("Closure?", "ok"), returns=(True, True, True, True))(factory())


class Desk:
    forms: ClassVar = []

    def __init__(self):
        self.tray = []

    @autograms_function()
    async def method(self):
        tray, forms = self.tray, self.forms
        return await self.ask(), self is DESKS[0], tray is self.tray, forms is Desk.forms

    @autograms_function()
    async def ask(self):
        return seen(await reply("Self?")), self is DESKS[0]


DESKS = [Desk()]
story(("Self?", "ok"), returns=(("ok", True), True, True, True))(DESKS[0].method)


class Services:
    def __init__(self):
        self.client, self.rows = object(), ["row"]


@story(("Deps?", "ok"), returns=(True, True, True, ["row"], False), deps=Services)
@autograms_function()
async def deps():
    services = get_turn().deps
    client, rows = services.client, services.rows
    user_globals["rows"] = rows
    seen(await reply("Deps?"))
    now, copy = get_turn().deps, user_globals["rows"]
    return services is now, client is now.client, rows is now.rows, copy, copy is now.rows


@autograms_function()
async def arguments(first, *, second):
    seen(await reply("Arguments?"))
    return first is GIVEN[0], second is GIVEN[1]


GIVEN = [object(), []]
story(("Arguments?", "ok"), returns=(True, True), name="names-arguments")(
    functools.partial(arguments, GIVEN[0], second=GIVEN[1])
)


@story(("Turn?", "ok"), returns=(True, True, True, True))
@autograms_function()
async def turn_and_memory():
    turn, memory = get_turn(), get_memory()
    holders = Transcript("id", memory=memory), AutogramResult("", [], 0, 0, False, False, memory)
    seen(await reply("Turn?"))
    return turn is get_turn(), memory is get_memory(), *(x.memory is memory for x in holders)
