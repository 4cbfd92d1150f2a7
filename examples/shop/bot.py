"""The support bot: all that it says and does. `get_deps(Office)` is the shop's own system."""

import re
import time

from autograms_ctx import (
    ModelError,
    ToolError,
    WaitTimeout,
    autograms_function,
    extract_last_attachments,
    get_deps,
    get_turn,
    reply,
    reply_instruction,
    say,
    say_instruction,
    set_system_prompt,
    tool,
    wait_for_event,
    yes_or_no,
)
from examples.shop.office import Office, Order

HOURS = "We are open from Monday to Friday, 9:00 to 17:00."


class Withdrawn(Exception):
    """The customer typed "cancel"."""


def policy() -> str:
    return (
        "You are the support assistant of a tea shop. Be brief, and use the tools. "
        f"Never promise a refund yourself. {HOURS}"
    )


def customer() -> str:
    """The demo has no login, so each conversation is a customer. The model never chooses this."""
    return get_turn().conversation_id or "guest"


async def cancel(text: str) -> bool:
    if re.fullmatch(r"\W*(please\W+)?cancel(\W+(it|that|please))*\W*", text, re.IGNORECASE):
        raise Withdrawn
    return False


async def side_question(text: str) -> bool:
    """Sees each message while a refund waits. After True, the refund waits on where it was."""
    await cancel(text)
    if "?" not in text or extract_last_attachments():
        return False
    try:
        if await yes_or_no("Is the customer asking about a refund, or for a person?"):
            return False
        await say_instruction("Answer the customer's last question.", tools=[find_order])
    except ModelError:
        await say("Sorry, I cannot answer questions just now.")
    return True


@tool(read_only=True)
async def find_order(order_id: str) -> Order:
    """Look up one of the customer's orders.

    Args:
        order_id: The order's number, such as 1042.
    """
    if order := await get_deps(Office).order(customer(), order_id):
        return order
    raise ToolError(f"There is no order {order_id}.")


@autograms_function()
async def ask_for_photo() -> bool:
    """Whether one came. It stays in the conversation, where the supervisor's page finds it."""
    question, is_reminded = "Please send a photo of the damage.", False
    while True:
        try:
            await reply(question, data={"buttons": ["Cancel"]}, timeout=get_deps(Office).patience)
        except WaitTimeout:
            if is_reminded:
                return False
            question, is_reminded = "Are you still there? I need a photo to go on.", True
        else:
            if extract_last_attachments():
                return True
            question = "I need a photo of the damage to go on."


def new_case(kind: str, title: str) -> tuple[str, dict]:
    """The event's name, which is the case's own so that a late one moves no other; and its data."""
    return f"{kind}:{get_turn().key}", {"title": title, "opened": time.time()}


@autograms_function()
async def ask_supervisor(order: Order) -> bool:
    event, case = new_case("verdict", str(order))
    await say("Thank you. I have asked a supervisor, and will write here when they decide.")
    meanwhile = (
        f"A supervisor is looking at order {order.id}. Until they decide, I can answer questions, "
        'but not start another refund or fetch a person. Type "cancel" to withdraw the request.'
    )
    timeout = get_deps(Office).verdict_time
    return await wait_for_event(event, timeout=timeout, meanwhile=meanwhile, data=case)


async def tell(outcome: str) -> str:
    """What happens to money is said by this code, and not in a model's words."""
    await say(outcome)
    return f"The customer has been told: {outcome}"


@autograms_function(on_message=side_question)
async def refund(order_id: str) -> str:
    """Ask for the refund of a damaged order. This collects a photo, and a supervisor decides.

    Args:
        order_id: The order's number, such as 1042.
    """
    order = await find_order(order_id)
    if order.status != "delivered":
        raise ToolError(
            f"Order {order.id} is {order.status}. Only a delivered one can be refunded."
        )
    try:
        if not await ask_for_photo():
            return await tell("I have closed the request, as no photo came.")
        if await ask_supervisor(order):
            await get_deps(Office).pay(customer(), order, key=get_turn().key_for("pay", order.id))
        refusal = f"Sorry, the refund of order {order.id} was declined."
    except WaitTimeout:
        refusal = "Sorry, no supervisor has decided in time. Please ask again."
    except Withdrawn:
        refusal = "I have withdrawn the request."
    # Only the office knows: a turn that was killed before its commit may have paid already.
    if (await find_order(order.id)).status == "refunded":
        return await tell(f"Your refund was approved: ${order.price} is on its way.")
    return await tell(refusal)


@autograms_function(on_message=cancel)
async def hand_over() -> str:
    """Pass the conversation to a person. Use this when the customer asks for one."""
    event, case = new_case("chat", "A customer asks for a person.")
    await say('I am passing you to a colleague. Type "cancel" to come back to me.')
    try:
        # The customer's messages are recorded meanwhile, and the supervisor's page shows them.
        timeout = get_deps(Office).colleague_time
        while text := await wait_for_event(event, timeout=timeout, data=case):
            await say(f"Colleague: {text}")
    except WaitTimeout:
        return await tell("Sorry, no colleague is answering now.")
    except Withdrawn:
        pass
    return await tell("You are talking to the assistant again.")


@autograms_function()
async def support() -> None:
    set_system_prompt(policy)
    await reply("Hello! I can look up an order, refund a damaged one, or fetch a colleague.")
    while True:
        await reply_instruction("Help the customer.", tools=[find_order, refund, hand_over])
