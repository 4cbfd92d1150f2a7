"""Events, deadlines, handlers, receipts, and turns that failed after a checkpoint."""

import datetime as dt

from autograms_ctx import (
    WaitTimeout,
    autograms_function,
    checkpoint,
    get_turn,
    reply,
    say,
    wait_for_event,
    wait_until,
)
from tests.formats.v1.sample import KEYS, seen

from ..chat import event, in_an_outage, message, must_not_run, opening, timer
from ..sample import call_the_bank, did, sample


@sample(
    "events-waited_for",
    [opening("Asked.")],
    [
        message("Well?", "No news."),
        event("verdict:7", (1, 2), "Got (1, 2).\n\nThanks?"),
        message("yes", ""),
    ],
    [(1, 2), "yes"],
    effects=["verdict"],
)
@sample(
    "events-receipt",
    [opening("Asked."), event("verdict:7", 1, "Got 1.\n\nThanks?", message_id="e1")],
    [
        event("verdict:7", 1, "Got 1.\n\nThanks?", message_id="e1", replayed=True),
        message("yes", ""),
    ],
    [1, "yes"],
)
@autograms_function()
async def verdict():
    await say("Asked.")
    data = seen(await wait_for_event("verdict:7", meanwhile="No news.", data={"amount": 20.0}))
    KEYS.append(get_turn().key_for(did("verdict"), data, {"amount": 20.0}))
    return [data, seen(await reply(f"Got {data}.\n\nThanks?"))]


@sample(
    "events-kept",
    [
        opening("Ready?"),
        event("scan", {"on": dt.date(2030, 1, 31)}, "", keep=True, message_id="e1"),
        event("scan", 2.0, "", keep=True),
    ],
    [
        event("scan", {"on": dt.date(2030, 1, 31)}, "", keep=True, message_id="e1", replayed=True),
        message("go", ""),
        event("scan", "third", ""),
    ],
    [{"on": dt.date(2030, 1, 31)}, 2.0, "third"],
)
@autograms_function()
async def scans():
    seen(await reply("Ready?"))
    return [
        await wait_for_event("scan"),
        await wait_for_event("scan"),
        await wait_for_event("scan"),
    ]


@sample(
    "deadlines-met", [opening("Size?")], [timer(1099, None), message("big", "One big.")], "One big."
)
@sample(
    "deadlines-passed",
    [opening("Size?")],
    [timer(1099, None), timer(1100, "Too late.")],
    "Too late.",
    alone=True,
)
@autograms_function()
async def in_time():
    try:
        return seen(f"One {await reply('Size?', timeout=100)}.")
    except WaitTimeout:
        return seen("Too late.")


@sample("deadlines-of_an_event", [opening("")], [timer(1100, "Nobody came.")], "Nobody came.")
@autograms_function()
async def doorbell():
    try:
        await wait_for_event("bell", timeout=dt.timedelta(seconds=100))
    except WaitTimeout:
        return seen("Nobody came.")


@sample(
    "deadlines-undelivered",
    [opening(""), timer(1010, None, delivers=False)],
    [timer(1020, "Time for tea.\n\nMilk?", replayed=True), timer(1021, None), message("no", "")],
    ["no"],
    alone=True,
    needs_store=True,
)
@autograms_function()
async def reminder():
    await wait_until(10)
    await say(did("Time for tea."))
    return [seen(await reply("Milk?"))]


class Cancelled(Exception):
    pass


@autograms_function()
async def side(text):
    if text == "hours?":
        await say(seen("Nine to five."))
        return True
    if text != "cancel":
        return False
    if did(seen(await reply("Really?"))) == "yes":
        raise Cancelled
    await say("Going on.")
    return True


IN_HANDLER = [opening("Size?"), message("cancel", "Really?")]


@sample(
    "handlers-over_reply",
    IN_HANDLER,
    [message("no", "Going on.\n\nSize?"), message("big", "One big.")],
    "One big.",
    effects=["no"],
)
@sample(
    "handlers-raising", IN_HANDLER, [message("yes", "Cancelled.")], "Cancelled.", effects=["yes"]
)
@sample(
    "handlers-returned",
    [*IN_HANDLER, message("no", "Going on.\n\nSize?")],
    [message("big", "One big.")],
    "One big.",
)
@sample(
    "handlers-next_message",
    [opening("Size?"), message("hours?", "Nine to five.\n\nSize?")],
    [message("hours?", "Nine to five.\n\nSize?"), message("big", "One big.")],
    "One big.",
)
@autograms_function(on_message=side)
async def coffee():
    try:
        return seen(f"One {await reply('Size?')}.")
    except Cancelled:
        return seen("Cancelled.")


IN_HANDLER_OVER_SILENCE = [opening(""), message("cancel", "Really?")]


@autograms_function()
async def parcel():
    return seen(await wait_for_event("parcel", timeout=100, meanwhile="On its way."))


@sample(
    "handlers-over_event",
    IN_HANDLER_OVER_SILENCE,
    [message("no", "Going on."), message("Well?", "On its way."), event("parcel", 7, "")],
    [7],
    effects=["no"],
)
@sample("handlers-over_event-which_comes", IN_HANDLER_OVER_SILENCE, [event("parcel", 7, "")], [7])
@autograms_function(on_message=side)
async def post():
    return [await parcel()]


@sample(
    "handlers-over_time",
    IN_HANDLER_OVER_SILENCE,
    [message("no", "Going on."), message("Well?", "Asleep."), timer(1100, "Awake.")],
    "Awake.",
    effects=["no"],
)
@sample(
    "handlers-over_time-which_comes", IN_HANDLER_OVER_SILENCE, [timer(1100, "Awake.")], "Awake."
)
@sample(
    "deadlines-time", [opening("")], [message("Well?", "Asleep."), timer(1100, "Awake.")], "Awake."
)
@autograms_function(on_message=side)
async def nap():
    await wait_until(dt.datetime.fromtimestamp(1100, dt.UTC), meanwhile="Asleep.")
    return seen("Awake.")


async def remind():
    await say(did("Still there?"))


@sample(
    "receipts",
    [
        opening("First?"),
        message("tea", "Second?", message_id="m2"),
        message("", "Still there?", func=remind, message_id="r1"),
    ],
    [
        message("tea", "Second?", message_id="m2", replayed=True),
        message("", "Still there?", func=must_not_run, message_id="r1", replayed=True),
        message("milk", "", message_id="m3", expect_turn=2),
    ],
    ["tea", "milk"],
)
@autograms_function()
async def two_questions():
    return [await reply("First?"), seen(await reply("Second?", data={"step": 2.0}))]


@autograms_function()
async def settle():
    await say(did("Charged."))
    await checkpoint()
    seen(call_the_bank())
    did("booked")
    return [await reply("Receipt?")]


OWED = "Charged.\n\nReceipt?"


@sample(
    "failed-message",
    [opening("Ready?"), in_an_outage(message("go", None, message_id="m2"))],
    [
        message("go", OWED, message_id="m2"),
        message("go", OWED, message_id="m2", replayed=True),
        message("no", ""),
    ],
    ["no"],
    effects=["booked"],
)
@autograms_function()
async def after_a_message():
    await reply("Ready?")
    return await settle()


@sample(
    "failed-event",
    [opening(""), in_an_outage(event("paid", 5, None, message_id="e1"))],
    [
        event("paid", 5, OWED, message_id="e1"),
        event("paid", 5, OWED, message_id="e1", replayed=True),
        message("no", ""),
    ],
    [5, ["no"]],
    effects=["booked"],
)
@autograms_function()
async def after_an_event():
    return [await wait_for_event("paid"), await settle()]


@sample(
    "failed-timer",
    [opening(""), in_an_outage(timer(1010, None))],
    [timer(1020, OWED), timer(1021, None), message("no", "")],
    ["no"],
    effects=["booked"],
    alone=True,
)
@autograms_function()
async def after_a_timer():
    await wait_until(10)
    return await settle()
