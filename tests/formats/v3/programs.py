"""The samples of version 3: those of version 2 again, and one for each thing that it has added."""

from contextvars import ContextVar
from pathlib import Path

import anyio

from autograms_ctx import (
    ToolCall,
    WaitTimeout,
    autograms_function,
    extract_last_user_reply,
    reply,
    say_instruction,
    tool,
    wait_until,
)
from tests.formats.v1.sample import seen
from tests.formats.v2 import catalogue
from tests.formats.v2.chat import Step, in_an_outage, message, opening, timer
from tests.formats.v2.sample import Sample, call_the_bank, did

STORED = Path(__file__).parent / "stored"
_REFUSED = ("receipts", "values-secret")  # One reuses an id, and the other keeps a secret.
SAMPLES = {name: one for name, one in catalogue.SAMPLES.items() if name not in _REFUSED}


def sample(name, before, after, returns=None, **options):
    def register(root):
        assert name not in SAMPLES, name
        SAMPLES[name] = Sample(name, root, before, after, returns, **options)
        return root

    return register


@sample(
    "crossed",
    [opening("Renew?"), timer(1100, None, delivers=False), message("yes", "Close it?")],
    [message("no", "")],
    ["no"],
    alone=True,
    needs_store=True,
)
@autograms_function()
async def crossed():
    try:
        await reply("Renew?", timeout=100)
    except WaitTimeout:
        return [seen(await reply("Close it?"))]


@autograms_function()
async def curious(text):
    return await reply("May I note that?") == "never"


@sample(
    "echo",
    [opening("Share?"), message("no", "May I note that?"), message("fine", "Sure?")],
    [message("yes", "May I note that?"), message("fine", "")],
    ["no", "yes"],
)
@autograms_function(on_message=curious)
async def echo():
    await reply("Share?")
    return [extract_last_user_reply(), seen(await reply("Sure?"))]


async def pay() -> str:
    seen(call_the_bank())
    return did("paid")


@autograms_function()
async def ask_and_pay() -> str:
    await reply("Sure?")
    return await pay()


PAY = tool(pay, checkpoint=True)
FAILED = in_an_outage(message("Pay.", None, message_id="m"))
UNFINISHED = "<This call began, but did not finish. It may have had some of its effects.>"


@sample(
    "begun",
    [FAILED],
    [message("Pay.", "<paid>", message_id="m")],
    effects=["paid"],
    calls={"Help.": [ToolCall("pay")]},
)
@autograms_function()
async def begun():
    await say_instruction("Help.", tools=[PAY])


@sample(
    "kept-call",
    [FAILED],
    [message("Pay.", UNFINISHED, message_id="m")],
    calls={"Help.": [ToolCall("pay")]},
)
async def kept_call():
    await say_instruction(seen("Help."), tools=[pay])


@sample(
    "failed-after-its-wait",
    [opening("Sure?"), FAILED],
    [message("Did it work?", UNFINISHED)],
    calls={"Help.": [ToolCall("ask_and_pay")]},
)
@autograms_function()
async def failed_after_its_wait():
    seen(await say_instruction("Help.", tools=[ask_and_pay]))


ROWS = [{"id": 1, "notes": []}, {"id": 2, "notes": []}]
TENANT = ContextVar("tenant", default="default")


@sample("shared-row", [opening("Note?")], [message("late", "")], [True, "acme"])
@autograms_function()
async def shared_row():
    row = ROWS[1]
    TENANT.set("acme")
    seen(await reply("Note?"))
    return [row is ROWS[1], TENANT.get()]


async def stop_in_a_delivery(chat):
    chat.bot.clock.now = 1005
    with anyio.CancelScope() as scope:

        async def deliver(id, result):
            scope.cancel()
            await anyio.sleep_forever()

        await chat.bot.run_due(deliver, deps=lambda _: chat.sample.deps())


TIMER_SAMPLES = {
    "sender": ([Step(stop_in_a_delivery)], [timer(1020, "Tea?", replayed=True)]),
    "outbox-retry": (
        [timer(now, None, delivers=False) for now in (1005, 1015)],
        [timer(1024, None), timer(1025, "Tea?", replayed=True)],
    ),
    "set-aside": (
        [timer(now, None, delivers=False) for now in (1005, 5000)],
        [timer(9000, None), message("Hello?", "Tea?")],
    ),
    "timer-retry": (
        [in_an_outage(timer(now, None)) for now in (1005, 1015)],
        [timer(1024, None), timer(1025, "Tea?")],
    ),
    "timer-set-aside": (
        [in_an_outage(timer(now, None)) for now in (1005, 5000)],
        [timer(9000, None), message("Hello?", "Tea?")],
    ),
}


@autograms_function()
async def reminder():
    await wait_until(5)
    call_the_bank()
    return [await reply("Tea?")]


for name, (before, after) in TIMER_SAMPLES.items():
    steps = [opening(""), *before], [*after, message("yes", "")]
    sample(name, *steps, ["yes"], alone=True, needs_store=True)(reminder)
