"""A program that puts a card number in every place that a conversation has."""

from autograms_ctx import (
    Attachment,
    Autogram,
    ToolCall,
    WaitTimeout,
    append_system_prompt,
    autograms_function,
    extract_last_user_reply,
    get_turn,
    log_thought_turn,
    reply,
    reply_instruction,
    say_instruction,
    tool,
    user_globals,
    wait_for_event,
    wait_until,
)
from autograms_ctx.models import ModelResponse
from autograms_ctx.testing import FunctionModel

CARD = "4111111111111111"
SCAN = Attachment("image/png", url=f"https://example.com/{CARD}.png", name=f"{CARD}.png")


def mask(text):
    return text.replace(CARD, "[card]")


def on_file():
    return f"On file: {user_globals['card']}"


def look_up(card: str, number: int):
    return [f"Found {card}", SCAN]


@autograms_function()
async def ask_first(call):
    return await reply(f"Charge {call.arguments['card']}?") == "yes"


@tool(approve=ask_first)
def charge(card: str):
    return f"Charged {card}"


@autograms_function()
async def side_question(text):
    if text.startswith("help"):
        await reply(f"About {text}?", data=text)
    return text.startswith("help")


@autograms_function(on_message=side_question)
async def chatbot():
    place, card = extract_last_user_reply().split()
    user_globals.update({"card": card, card: {card}})
    append_system_prompt(f"The card is {card}.")
    append_system_prompt(on_file)
    log_thought_turn(f"It is {card}", f"Is it {card}?")
    await say_instruction(f"Find {card}", tools=[look_up])
    try:
        if place == "reply":
            await reply(f"Is it {card}?", data={"card": card}, timeout=60)
        elif place == "event":
            await wait_for_event("paid", meanwhile=f"Wait, {card}", data=[card], timeout=60)
        elif place == "time":
            await wait_until(60, meanwhile=f"Wait, {card}")
        else:
            await reply_instruction(f"Charge {card}", tools=[charge], data=card)
    except WaitTimeout:
        pass
    await say_instruction("Thank them")
    await reply(f"Done with {card}", data=get_turn().key)


def answer(request):
    verb, _, card = request.instruction.partition(" ")
    if request.tool_results or not request.tools:
        return "Very well"
    call = ToolCall("charge", {"card": card})
    if verb == "Find":
        call = ToolCall("look_up", {"card": card, "number": int(card)})
    return ModelResponse("", tool_calls=[call], opaque={"sealed": "OPAQUE"})


def make_bot(store=None, **options):
    return Autogram(chatbot, model=FunctionModel(answer), store=store, **options)


async def stored(bot, id="a"):
    record = await bot.store.read(id, None)
    return record.state + "".join(record.turns)
