"""`fill` under random orders of values, corrections, "back", digressions and crossing messages.

A `Customer` keeps its own account of what the form should hold. A new worker serves each step.
"""

from collections import Counter
from random import Random

import pytest

from autograms_ctx import Autogram, autograms_function, get_deps, say
from autograms_ctx.forms import ask, fill
from tests.forms.talking import DAY, GUESTS, NAME, TIME, TIMES, Table, fits, times
from tests.messages.helpers import Channel
from tests.support.services import sized

pytestmark = pytest.mark.anyio
QUESTIONS = {"name": NAME, "day": DAY, "time": TIME, "guests": GUESTS}
ORDER = list(QUESTIONS)
ROOM = "Which room?"


def ran(what):
    get_deps(Counter)[what] += 1


@autograms_function()
async def digression(what):
    ran(f"{what} began")
    await ask(ROOM, int)
    ran(f"{what} ended")
    await say("Noted.")


@autograms_function()
async def handler(text):
    if text == "help":
        await digression("help")
    return text == "help"


@autograms_function()
async def otherwise(text):
    if text == "Is there parking?":
        await digression("parking")


@autograms_function(on_message=handler)
async def restaurant():
    ran("before")
    table = await fill(
        Table,
        options={"time": times},
        check=fits,
        confirm=lambda table: f"Book {table}?",
        otherwise=otherwise,
    )
    ran("after")
    return f"Booked {table}"


class Customer:
    def __init__(self, seed):
        self.random, self.sent, self.runs = Random(seed), Channel(), Counter()
        self.bot = Autogram(restaurant, send=self.sent, deps=lambda _: self.runs)
        self.values, self.expected_runs, self.count = {}, Counter(before=1), 0
        self.asked_again = None  # The field that it has gone back to.

    async def send(self, *texts):
        """Each message after the first crosses the reply to the first."""
        for author, text in enumerate(texts):
            self.count += 1
            await self.bot.submit("a", text, message_id=str(self.count), author=str(author))
        await self.bot.replace(store=self.bot.store).serve_pending()

    @property
    def asked(self):
        return self.asked_again or next((x for x in ORDER if x not in self.values), None)

    @property
    def summary(self):
        return str(Table(**self.values))

    def give(self, **values):
        if any(self.values.get(x) != value for x, value in values.items()) or self.asked in values:
            self.asked_again = None
        self.values |= values
        if "time" in self.values and self.values["time"] not in TIMES[self.values["day"]]:
            del self.values["time"]
            self.asked_again = "time"
        if self.values.get("guests", 0) > 6:
            del self.values["guests"]
            self.asked_again = self.asked_again or "guests"

    def value_for(self, name):
        options = {
            "name": ["Ann Lee", "Bob", "Zoë O'Hara"],
            "day": list(TIMES),
            "time": TIMES.get(self.values.get("day")),
            "guests": [1, 2, 5, 6, 9] if self.asked == "guests" else [1, 2, 5, 6],
        }
        return self.random.choice(options[name])

    def correction(self):
        """The text of a message that gives one or more fields, which it then counts as given."""
        values = {x: self.value_for(x) for x in ("day", "guests") if self.random.random() < 0.6}
        values = values or {"day": self.value_for("day")}
        if "day" in values and "name" in self.values and self.random.random() < 0.5:
            values["time"] = self.random.choice(TIMES[values["day"]])
        if values.get("guests") == 9:
            values["guests"] = 3
        parts = [f"{x} guests" if name == "guests" else x for name, x in values.items()]
        self.random.shuffle(parts)
        self.give(**values)
        return f"{self.random.choice(['actually', 'sorry, make it', 'yes but'])} {', '.join(parts)}"

    def answer(self):
        value = self.value_for(name := self.asked)
        self.give(**{name: value})
        return str(value)

    async def step(self):
        move = self.random.choice(["answer"] * 4 + ["correct", "back", "aside", "cross", "rubbish"])
        if move == "answer" and self.asked:
            await self.send(self.answer())
        elif move == "correct":
            await self.send(self.correction())
        elif move == "back":
            earlier = ORDER[: ORDER.index(self.asked)] if self.asked else ORDER
            self.asked_again = earlier[-1] if earlier else self.asked
            await self.send("go back")
        elif move == "aside":
            what, text = self.random.choice([("help", "help"), ("parking", "Is there parking?")])
            await self.send(text)
            assert self.sent[-1].text == ROOM
            await self.send(ending := self.random.choice(["12", "cancel"]))
            self.expected_runs.update([f"{what} began", *[f"{what} ended"] * (ending == "12")])
        elif move == "cross":
            first = self.answer() if self.asked else self.correction()
            await self.send(first, "yes" if self.random.random() < 0.5 else self.correction())
        elif move == "rubbish" and not self.asked:
            await self.send(self.random.choice(["no", "yes, but not yet", "wait"]))
            self.asked_again = self.random.choice(ORDER)
            await self.send(self.asked_again)
        elif move == "rubbish" and self.asked != "name":
            await self.send(self.random.choice(["not Friday", "yes", "blue"]))


@pytest.mark.parametrize("seed", range(sized(25, 300)))
async def test_a_form_returns_what_was_last_shown_and_confirmed(seed):
    customer = Customer(seed)
    await customer.send("hi")
    for steps in range(200):
        question = QUESTIONS[customer.asked] if customer.asked else f"Book {customer.summary}?"
        history = [x.text for x in (await customer.bot.load("a")).messages()]
        assert customer.sent[-1].text == question, history[-8:]  # It never asks for what it has.
        assert customer.runs == customer.expected_runs
        if customer.asked is None and steps > 12:
            break
        await customer.step()
    await customer.send("yes")
    assert customer.sent[-1].text == f"Booked {customer.summary}"
    assert customer.runs == customer.expected_runs + Counter(after=1)
