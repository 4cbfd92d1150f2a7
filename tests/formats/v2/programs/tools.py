"""Tool loops: at each stage of a call, under each function that takes tools, with each tool."""

import functools

from autograms_ctx import (
    Tool,
    ToolCall,
    ToolError,
    autograms_function,
    get_deps,
    get_system_prompt,
    reply,
    reply_instruction,
    say_instruction,
    set_system_prompt,
    thought,
    tool,
    wait_for_event,
)
from autograms_ctx.testing import FunctionModel
from tests.formats.v1.sample import seen

from ..chat import event, in_an_outage, message, opening
from ..sample import Services, call_the_bank, did, sample


async def find(order: str) -> str:
    """Find an order."""
    if order == "0":
        raise ToolError("No order 0.")
    return did(f"found {order}")


async def ship(order: str) -> str:
    """Ship an order."""
    seen(call_the_bank())
    return did(f"shipped {order}")


@autograms_function()
async def complain(order: str) -> str:
    """Take a complaint."""
    did(f"opened {order}")
    reason = seen(await reply(f"What is wrong with {order}?"))
    return did(f"{order} {reason}")


@autograms_function()
async def ask_user(call):
    return seen(await reply(f"Pay {call.arguments['amount']}?")) == "yes" or "The user said no."


@autograms_function()
async def ask_supervisor(call):
    return seen(await wait_for_event("verdict", meanwhile="Wait.", data=call.arguments))


async def pay(amount: float, currency: str = "EUR") -> str:
    """Pay an amount."""
    return did(seen(f"paid {amount} {currency}"))


async def charge(amount: int) -> str:
    """Charge an amount."""
    return did(f"charged {amount}")


@autograms_function()
async def hold(amount: int) -> str:
    """Hold an amount."""
    return did(f"held {amount} for {seen(await reply('For whom?'))}")


PAY = tool(pay, approve=ask_user)
PAY_IF_ALLOWED = tool(pay, name="refund", approve=ask_supervisor)
CHARGE = tool(charge, checkpoint=True)
HOLD = tool(hold, approve=ask_user)
WRONG = "What is wrong with 7?"


def helps(*calls):
    """Each call is a tool's name and its arguments."""
    return {"Help.": [ToolCall(*call) for call in calls]}


COMPLAIN = "complain", {"order": "7"}
PAY_20 = "pay", {"amount": 20.0}
FIND_0, FIND_1, FIND_2 = (("find", {"order": order}) for order in "012")


@sample(
    "tools-run",
    [opening(WRONG)],
    [message("leaks", "<7 leaks>")],
    effects=["7 leaks"],
    calls=helps(COMPLAIN),
)
@sample(
    "tools-run-between_calls",
    [opening(WRONG)],
    [message("leaks", "<No order 0. | found 1 | 7 leaks | shipped 2>")],
    effects=["7 leaks", "shipped 2"],
    calls=helps(FIND_0, FIND_1, COMPLAIN, ("ship", {"order": "2"})),
)
@sample(
    "tools-run-second_of_twins",
    [opening(WRONG), message("leaks", WRONG)],
    [message("rusts", "<7 leaks | 7 rusts>")],
    effects=["7 rusts"],
    calls=helps(COMPLAIN, COMPLAIN),
)
@sample(
    "tools-run-after_approval",
    [opening("Pay 5?"), message("yes", "For whom?")],
    [message("the shop", "<held 5 for the shop>")],
    effects=["held 5 for the shop"],
    calls=helps(("hold", {"amount": 5})),
)
@sample(
    "tools-approve",
    [opening("Pay 20.0?")],
    [message("yes", "<found 1 | paid 20.0 EUR | found 2>")],
    effects=["paid 20.0 EUR", "found 2"],
    calls=helps(FIND_1, PAY_20, FIND_2),
)
@sample(
    "tools-approve-refused",
    [opening("Pay 20.0?")],
    [message("no", "<This call was not approved, and did not run. The user said no.>")],
    calls=helps(PAY_20),
)
@sample(
    "tools-approve-by_event",
    [opening(""), message("Well?", "Wait.")],
    [event("verdict", True, "<paid 20.0 EUR>")],
    effects=["paid 20.0 EUR"],
    calls=helps(("refund", {"amount": 20})),
)
@autograms_function()
async def desk():
    await say_instruction("Help.", tools=[find, ship, complain, PAY, PAY_IF_ALLOWED, HOLD])


CHARGE_5 = "charge", {"amount": 5}


@sample(
    "tools-checkpoint-with_open_calls",
    [opening("Ready?"), in_an_outage(message("go", None, message_id="m2"))],
    [message("go", "<charged 5 | shipped 1>", message_id="m2")],
    effects=["shipped 1"],
    calls=helps(CHARGE_5, ("ship", {"order": "1"})),
)
@autograms_function()
async def till():
    await reply("Ready?")
    await say_instruction("Help.", tools=[CHARGE, ship])


@sample(
    "tools-checkpoint-last_call",
    [opening("Ready?"), in_an_outage(message("go", None, message_id="m2"))],
    [message("go", "<charged 5>", message_id="m2")],
    calls=helps(CHARGE_5),
)
@autograms_function()
async def till_and_bank():
    await reply("Ready?")
    await say_instruction("Help.", tools=[CHARGE])
    seen(call_the_bank())


@sample(
    "tools-under_thought",
    [opening(WRONG)],
    [message("leaks", "")],
    ["<7 leaks>"],
    effects=["7 leaks"],
    calls=helps(COMPLAIN),
)
@autograms_function()
async def thinker():
    return [await thought("Help.", tools=[complain])]


@sample(
    "tools-under_reply_instruction",
    [opening(WRONG)],
    [message("leaks", "<7 leaks>"), message("bye", "")],
    ["bye"],
    effects=["7 leaks"],
    calls=helps(COMPLAIN),
)
@sample(
    "tools-finished",
    [opening(WRONG), message("leaks", "<7 leaks>")],
    [message("bye", "")],
    ["bye"],
    calls=helps(COMPLAIN),
)
@autograms_function()
async def asker():
    answer = await reply_instruction("Help.", data={"step": 1}, tools=[complain], timeout=100)
    return [seen(answer)]


def technician(request):
    if request.tool_results:
        return f"Cause: {request.tool_results[0].text}."
    return ToolCall(*COMPLAIN)


TECHNICIAN = FunctionModel(technician)


@autograms_function(conv_scope="local")
async def diagnose(problem: str) -> str:
    """Find the cause of a problem."""
    set_system_prompt("Technician.")
    cause = await thought("Diagnose.", tools=[complain], model=TECHNICIAN)
    return f"{get_system_prompt()} {problem}. {cause}"


@sample(
    "tools-sub_agent",
    [opening(WRONG)],
    [message("leaks", "<Technician. Wet. Cause: 7 leaks. | found 2>")],
    effects=["7 leaks", "found 2"],
    calls=helps(("diagnose", {"problem": "Wet"}), FIND_2),
)
@autograms_function()
async def manager():
    await say_instruction("Help.", tools=[diagnose, find])


class Kit:
    async def tools(self):
        return [find]


class Shop(Services):
    def __init__(self):
        super().__init__()
        self.kit = Kit()

    @autograms_function()
    async def track(self, order: str) -> str:
        """Track an order."""
        place = seen(await reply("Where to?"))
        return did(f"{order} to {place}, {self is get_deps(Shop)}")


@sample(
    "tools-from_deps",
    [opening("Where to?")],
    [message("home", "<7 to home, True | found 2>")],
    effects=["7 to home, True", "found 2"],
    calls=helps(("track", {"order": "7"}), FIND_2),
    deps=Shop,
)
@autograms_function()
async def from_deps():
    await say_instruction("Help.", tools=[get_deps(Shop).track, get_deps(Shop).kit])


@autograms_function()
async def note(account: str, topic: str, *, tags: list[str]) -> str:
    """Take a note."""
    return did(f"{account} {topic} {tags} {seen(await reply('Your note?'))}")


@sample(
    "tools-partial",
    [opening("Your note?")],
    [message("late", "Your note?"), message("dear", "<a1 post ['x'] late | a1 price ['x'] dear>")],
    effects=["a1 post ['x'] late", "a1 price ['x'] dear"],
    calls=helps(("note", {"topic": "post"}), ("note", {"topic": "price"})),
)
@autograms_function()
async def with_a_partial():
    account = "a1"
    await say_instruction("Help.", tools=[functools.partial(note, account, tags=["x"])])


SCHEMA = {"type": "object", "properties": {"amount": {"type": "number"}}, "required": ["amount"]}


@sample(
    "tools-in_a_local-before_the_loop",
    [opening("Ready?")],
    [message("go", "Pay 3?"), message("yes", "<paid 3 GBP>")],
    (True, "send", "Send money."),
    effects=["paid 3 GBP"],
    calls=helps(("send", {"amount": 3})),
)
@sample(
    "tools-in_a_local-in_the_loop",
    [opening("Ready?"), message("go", "Pay 3?")],
    [message("yes", "<paid 3 GBP>")],
    (True, "send", "Send money."),
    effects=["paid 3 GBP"],
    calls=helps(("send", {"amount": 3})),
)
@autograms_function()
async def in_a_local():
    in_pounds = functools.partial(pay, currency="GBP")
    send = tool(
        in_pounds, name="send", description="Send money.", approve=ask_user, parameters=SCHEMA
    )
    seen(await reply("Ready?"))
    await say_instruction("Help.", tools=[send])
    return isinstance(send, Tool), send.spec.name, send.spec.description
