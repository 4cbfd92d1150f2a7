"""A booking bot that needs no model. Quit at any question, run it again, and it goes on.

python examples/booking.py
"""

import asyncio
import contextlib
from dataclasses import dataclass

from autograms_ctx import (
    Autogram,
    append_system_prompt,
    autograms_function,
    checkpoint,
    get_turn,
    reply,
    say,
    set_system_prompt,
    user_globals,
)
from autograms_ctx.stores import SQLiteStore

SLOTS = {"Monday": ["09:00", "11:30"], "Tuesday": ["14:00", "16:15"], "Friday": ["08:45"]}


@dataclass
class Visit:
    name: str
    day: str
    time: str

    def __str__(self) -> str:
        return f"{self.name}, {self.day} at {self.time}"


class Cancelled(Exception):
    """The user typed "cancel". It unwinds the sub-flows like any other exception."""


async def reserve(visit: Visit, key: str) -> None:
    """Stands in for the clinic's own system, which would use `key` to ignore a repeat."""


@autograms_function()
async def ask(question: str, buttons: list[str]) -> str:
    answer = (await reply(question, data={"buttons": buttons})).strip()
    if answer.lower() == "cancel":
        raise Cancelled
    return answer


@autograms_function()
async def choose(question: str, options: list[str]) -> str:
    while True:
        answer = (await ask(f"{question} ({', '.join(options)})", options)).lower()
        matches = [option for option in options if answer and option.lower().startswith(answer)]
        if len(matches) == 1:
            return matches[0]
        await say("Sorry, that is not one of the options.")


@autograms_function(conv_scope="normal")
async def pick_slot() -> tuple[str, str]:
    append_system_prompt("Offer only free slots.")
    day = await choose("Which day suits you?", list(SLOTS))
    return day, await choose(f"What time on {day}?", SLOTS[day])


@autograms_function()
async def book() -> None:
    append_system_prompt("You are booking a visit.")
    while len(name := await ask("Who is the visit for?", [])) < 2:
        await say("Please give a name of two letters or more.")
    visit = Visit(name, *await pick_slot())
    if await choose(f"Book {visit}?", ["Yes", "No"]) == "No":
        raise Cancelled
    await reserve(visit, get_turn().key_for("reserve", visit))
    user_globals.setdefault("visits", []).append(visit)
    await say(f"Booked: {visit}.")
    await checkpoint()  # Whatever fails after this, the visit is not booked again.


@autograms_function()
async def chatbot() -> None:
    set_system_prompt("You are the front desk of a dental clinic.")
    await say('Welcome to the clinic. Type "cancel" at any question to start over.')
    while True:
        try:
            if await choose("What would you like to do?", ["Book", "Show my visits"]) == "Book":
                await book()
            else:
                await say("\n".join(map(str, user_globals.get("visits", []))) or "No visits yet.")
        except Cancelled:
            await say("Cancelled.")


if __name__ == "__main__":
    bot, message = Autogram(chatbot, store=SQLiteStore("booking.db")), ""
    with contextlib.suppress(EOFError, KeyboardInterrupt):
        while True:
            text, _ = asyncio.run(bot.reply(message, conversation_id="terminal"))
            message = input(f"{text}\n> ")
