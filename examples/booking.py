"""A booking bot that needs no model. Quit at any question, run it again, and it goes on.

python examples/booking.py
"""

import asyncio
import contextlib
import logging
from dataclasses import dataclass, field

import autograms_ctx as ag
from autograms_ctx.forms import Cancelled, Invalid, choose, fill
from autograms_ctx.stores import SQLiteStore

SLOTS = {"Monday": ["09:00", "11:30"], "Tuesday": ["14:00", "16:15"], "Friday": ["08:45"]}


@dataclass
class Visit:
    name: str = field(metadata={"description": "Who is the visit for?"})
    day: str = field(metadata={"description": "Which day suits you?"})
    time: str = field(metadata={"description": "What time suits you?"})

    def __str__(self) -> str:
        return f"{self.name}, {self.day} at {self.time}"


class Calendar:
    """The `deps` of a clinic that has one user. The web example has one that many can share."""

    async def taken(self) -> set[tuple[str, str]]:
        """The days and times that other users have."""
        return set()

    async def reserve(self, visit: Visit) -> bool:
        """Take the slot, unless another user has it. It is safe to repeat."""
        return True


def calendar() -> Calendar:
    return ag.get_turn().deps or Calendar()


def visits() -> list[Visit]:
    return ag.user_globals.setdefault("visits", [])


async def free_slots() -> dict[str, list[str]]:
    """The free times of each day that has any. If no day has, the booking ends."""
    taken = await calendar().taken() | {(visit.day, visit.time) for visit in visits()}
    free = {day: [time for time in SLOTS[day] if (day, time) not in taken] for day in SLOTS}
    if not any(free.values()):
        raise Cancelled("Sorry, there is no free slot this week.")
    return {day: times for day, times in free.items() if times}


async def free_days(values: dict) -> list[str]:
    return list(await free_slots())


async def free_times(values: dict) -> list[str]:
    return (await free_slots()).get(values["day"], [])


def check_name(values: dict) -> None:
    if sum(map(str.isalpha, values["name"])) < 2:
        raise Invalid("name", "Please give a name of two letters or more.")


@ag.autograms_function()
async def book() -> None:
    ag.append_system_prompt("You are booking a visit. Offer only free slots.")
    await free_slots()  # With none left, say so before asking anything.
    given = {}
    while True:
        visit = await fill(
            Visit,
            given=given,
            options={"day": free_days, "time": free_times},
            check=check_name,
            confirm=lambda visit: f"Book {visit}?",
        )
        await ag.checkpoint()  # Keep the yes. After a crash, any message finishes the booking.
        if await calendar().reserve(visit):
            break
        await ag.say("Sorry, that slot has just been taken.")
        given = {"name": visit.name, "day": visit.day}
    visits().append(visit)
    await ag.say(f"Booked: {visit}.")


@ag.autograms_function()
async def chatbot() -> None:
    ag.set_system_prompt("You are the front desk of a dental clinic.")
    if ag.get_memory().turn:  # It was paused in other code, and `on_code_change` has restarted it.
        await ag.say("Sorry, I was updated and must start over. Your last message did nothing.")
    await ag.say('Welcome to the clinic. Type "cancel" at any question to start over.')
    while True:
        try:
            wish = await choose("What would you like to do?", ["Book", "Show my visits"])
        except Cancelled:
            stay = "Your visits stay booked. To cancel one, please call the clinic."
            await ag.say(stay if visits() else "Cancelled. You have no visits booked.")
            continue
        if wish == "Book":
            try:
                await book()
            except Cancelled as reason:
                await ag.say(f"{reason} No new visit was booked.")
        else:
            await ag.say("\n".join(map(str, visits())) or "No visits yet.")


if __name__ == "__main__":
    logging.basicConfig(level=logging.ERROR)  # The warning about a restart is not for patients.
    bot = ag.Autogram(chatbot, store=SQLiteStore("booking.db"), on_code_change="restart")
    message = ""
    with contextlib.suppress(EOFError, KeyboardInterrupt):
        while True:
            result = asyncio.run(bot.apply(message, conversation_id="terminal"))
            choices = "".join(f" [{choice.label}]" for choice in result.said[-1].choices)
            message = input(f"{result.reply}{choices}\n> ")
