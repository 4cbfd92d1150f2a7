"""The program that the samples beside it are paused in. Neither it nor they may ever change."""

import collections
import dataclasses
import datetime
import decimal
import enum
import pathlib
import uuid
import zoneinfo

from autograms_ctx import (
    append_system_prompt,
    autograms_function,
    get_system_prompt,
    get_turn_history,
    log_thought_turn,
    reply,
    user_globals,
)

SHARED = []
Size = enum.Enum("Size", "SMALL LARGE", module=__name__)


@dataclasses.dataclass
class Cart:
    items: list


def assorted():
    when = datetime.datetime(2030, 1, 31, tzinfo=zoneinfo.ZoneInfo("Europe/Lisbon"))
    scalars = 10**30, float("inf"), b"\0", "\ud83d\ude00", decimal.Decimal("1.10"), uuid.UUID(int=1)
    containers = {(1,): {2}}, collections.deque("a", 2), collections.defaultdict(list)
    return when, scalars, containers, Size.LARGE, pathlib.PurePosixPath("a/b")


@autograms_function(conv_scope="local")
async def ask(number):
    append_system_prompt(f"Question {number}.")
    log_thought_turn("thought", "Think.")
    try:
        raise KeyError(number)
    except KeyError as error:
        answer = await reply(f"Item {number}?", data={"number": number})
        return answer, error.args, get_system_prompt(), get_turn_history().output_turns


@autograms_function()
async def chatbot():
    cart = user_globals["cart"] = Cart([])
    values, shared = assorted(), SHARED
    for number, _ in enumerate({"a": 0, "b": 0, "c": 0}.items()):
        cart.items.append(await ask(number))
    return values == assorted(), shared is SHARED, cart is user_globals["cart"]
