"""One tool, from top to bottom. Each wait goes on from its own line."""

from autograms_ctx import (
    Autogram,
    autograms_function,
    reply,
    reply_instruction,
    say,
    wait_for_event,
)
from autograms_ctx.stores import SQLiteStore
from tests.benchmarks.comparison import shop


@autograms_function()
async def refund(order: str) -> str:
    """Refund an order."""
    hold = shop.place_hold(order)
    photo = await reply(shop.ASK_FOR_PHOTO)
    await say(shop.PLEASE_WAIT)
    approved = await wait_for_event("verdict", meanwhile=shop.PLEASE_WAIT)
    return shop.pay(hold, photo) if approved else "Declined."


@autograms_function()
async def chatbot():
    while True:
        await reply_instruction("Help the customer.", tools=[refund])


async def turn(model, message):
    async with SQLiteStore("chats.db") as store:
        bot = Autogram(chatbot, model=model, store=store)
        if isinstance(message, bool):
            return (await bot.send_event("customer", "verdict", message)).reply
        text, _ = await bot.reply(message, conversation_id="customer")
        return text
