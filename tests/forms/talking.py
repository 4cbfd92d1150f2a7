"""A conversation that goes through JSON after every message, and a form that many tests use."""

from dataclasses import dataclass, field
from typing import Literal

from autograms_ctx import Autogram, MemoryObject, autograms_function
from autograms_ctx.forms import Invalid, fill

TIMES = {"Monday": ["09:00", "11:30"], "Tuesday": ["11:30", "16:15"], "Friday": ["08:45"]}
NAME, DAY, TIME, GUESTS = "Who is it for?", "Which day?", "What time?", "How many guests?"
UNCLEAR = "Sorry, I did not understand that."


@dataclass
class Table:
    name: str = field(metadata={"description": NAME})
    day: Literal["Monday", "Tuesday", "Friday"] = field(metadata={"description": DAY})
    time: str = field(metadata={"description": TIME})
    guests: int = field(metadata={"description": GUESTS})

    def __str__(self):
        return f"{self.name}, {self.day} {self.time}, {self.guests}"


def times(values):
    return TIMES[values["day"]]


def fits(values):
    if values["guests"] > 6:
        raise Invalid("guests", "Six at most.")


@autograms_function()
async def booking():
    table = await fill(Table, options={"time": times}, check=fits, confirm=lambda t: f"Book {t}?")
    return f"Booked {table}"


FILLED = "hi", "Ann", "Monday", "09:00", "2"
SHOWN = "Book Ann, Monday 09:00, 2?"


class Talk:
    def __init__(self, root, deps=None, **options):
        self.bot, self.memory, self.deps = Autogram(root, **options), MemoryObject(), deps

    async def say(self, *messages, **options):
        """The reply to the last of them."""
        for message in messages:
            self.result = await self.bot.apply(message, self.memory, deps=self.deps, **options)
            self.memory = MemoryObject.from_json(self.result.memory.to_json())
        return self.result.reply

    @property
    def choices(self):
        return [choice.label for choice in self.result.said[-1].choices]


async def last_reply(root, *messages, **options):
    return await Talk(root, **options).say(*messages)
