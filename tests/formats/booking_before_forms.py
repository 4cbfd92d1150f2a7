"""A booking bot that needs no model. Quit at any question, run it again, and it goes on.

python examples/booking.py
"""

import asyncio
import contextlib
import re
from dataclasses import dataclass

from autograms_ctx import (
    Autogram,
    PausedCall,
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
FILLERS = {"a", "at", "it", "on", "please", "thank", "thanks", "visit", "you"}


@dataclass
class Visit:
    name: str
    day: str
    time: str

    def __str__(self) -> str:
        return f"{self.name}, {self.day} at {self.time}"


class Cancelled(Exception):
    """The user typed "cancel". It unwinds the sub-flows like any other exception."""


class Unavailable(Exception):
    """There is no slot for this booking. The message is for the user."""


class Calendar:
    """The `deps` of a clinic that has one user. The web example has one that many can share."""

    async def taken(self) -> set[tuple[str, str]]:
        """The days and times that other users have."""
        return set()

    async def reserve(self, visit: Visit) -> bool:
        """Take the slot, unless another user has it. A repeat changes nothing."""
        return True


def calendar() -> Calendar:
    return get_turn().deps or Calendar()


def visits() -> list[Visit]:
    return user_globals.setdefault("visits", [])


async def taken() -> set[tuple[str, str]]:
    return await calendar().taken() | {(visit.day, visit.time) for visit in visits()}


async def free_slots(*days: str) -> dict[str, list[str]]:
    """The free times of each of those days that has any."""
    busy = await taken()
    free = {day: [time for time in SLOTS[day] if (day, time) not in busy] for day in days}
    if not any(free.values()):
        raise Unavailable(f"Sorry, there is no free slot on {' or '.join(days)}.")
    return {day: times for day, times in free.items() if times}


def plain(text: str) -> str:
    """Only the words that count: "Monday, please." is "monday", and "09:00" is as "9:00"."""
    words = [word for word in re.findall(r"\w+", text.casefold()) if word not in FILLERS]
    return "".join(f"{word.lstrip('0')} " if word.isdecimal() else word for word in words)


async def cancel(text: str) -> bool:
    """Sees every message first, so that "cancel" works at any question."""
    if plain(text) == "cancel":
        raise Cancelled
    return False


@autograms_function()
async def ask(question: str, buttons: list[str]) -> str:
    return (await reply(question, data={"buttons": buttons})).strip()


@autograms_function()
async def choose(question: str, options: list[str]) -> str:
    while True:
        answer = plain(await ask(f"{question} ({', '.join(options)})", options))
        matches = [option for option in options if answer and plain(option).startswith(answer)]
        if len(matches) == 1:
            return matches[0]
        await say("Sorry, that is not one of the options.")


def same_question(call: PausedCall) -> None:
    """Finds the place of a conversation that an earlier version of this file has paused."""
    for words in ("Who is the visit for?", "Which day", "What time on"):
        if (call.question or "").startswith(words):
            call.resume_at(words)


@autograms_function(conv_scope="normal", migrate=same_question)
async def pick_slot() -> tuple[str, str]:
    append_system_prompt("Offer only free slots.")
    day = await choose("Which day suits you?", list(await free_slots(*SLOTS)))
    return day, await choose(f"What time on {day}?", (await free_slots(day))[day])


@autograms_function(migrate=same_question)
async def book() -> None:
    append_system_prompt("You are booking a visit.")
    await free_slots(*SLOTS)  # With none left, say so before asking anything.
    while True:
        name = await ask("Who is the visit for?", [])
        if sum(map(str.isalpha, name)) >= 2:
            break
        await say("Please give a name of two letters or more.")
    visit = Visit(name, *await pick_slot())
    if await choose(f"Book {visit}?", ["Yes", "No"]) == "No":
        raise Cancelled
    if (visit.day, visit.time) in await taken() or not await calendar().reserve(visit):
        raise Unavailable("Sorry, that slot has been taken. Nothing was booked.")
    visits().append(visit)
    await say(f"Booked: {visit}.")
    await checkpoint()  # Whatever fails after this, the visit is not booked again.


def front_desk() -> str:
    return "You are the front desk of a dental clinic."


@autograms_function(on_message=cancel)
async def chatbot() -> None:
    set_system_prompt(front_desk)
    await say('Welcome to the clinic. Type "cancel" at any question to start over.')
    while True:
        try:
            if await choose("What would you like to do?", ["Book", "Show my visits"]) == "Book":
                try:
                    await book()
                except Cancelled:
                    await say("Cancelled. No new visit was booked.")
                except Unavailable as reason:
                    await say(str(reason))
            else:
                await say("\n".join(map(str, visits())) or "No visits yet.")
        except Cancelled:  # At the menu.
            if visits():
                await say("Your visits stay booked. To cancel one, please call the clinic.")
            else:
                await say("Cancelled. You have no visits booked.")


if __name__ == "__main__":
    bot, message = Autogram(chatbot, store=SQLiteStore("booking.db")), ""
    with contextlib.suppress(EOFError, KeyboardInterrupt):
        while True:
            text, _ = asyncio.run(bot.reply(message, conversation_id="terminal"))
            message = input(f"{text}\n> ")
