"""`simulate`, `play` and `ScriptedModel`, on programs that have forms."""

import json
from dataclasses import dataclass
from datetime import date, datetime, time
from decimal import Decimal
from typing import Annotated, Literal
from uuid import UUID

import pytest
from pydantic import BaseModel, Field

from autograms_ctx import (
    Autogram,
    ModelError,
    autograms_function,
    generate_object,
    reply,
    say_instruction,
    thought,
    tool,
)
from autograms_ctx.forms import Invalid, Phrases, ask, choose, confirm, fill
from autograms_ctx.testing import ScriptedModel, play, simulate

pytestmark = pytest.mark.anyio


class Reached(Exception):
    pass


@dataclass
class Visit:
    name: str
    day: Literal["Monday", "Friday"]
    guests: int


class Order(BaseModel):
    name: str = Field(min_length=2, max_length=20)
    size: Literal["S", "M"]
    count: int = Field(ge=100, le=120, alias="howMany")
    price: Decimal = Field(gt=50, decimal_places=2)
    code: str = Field(pattern=r"^[A-Z]{3}\d$", examples=["ABC1"])
    day: date
    at: time
    when: datetime
    reference: UUID
    extras: list[Literal["milk", "sugar"]] = Field(min_length=2)
    note: str | None
    is_gift: bool


def at_least_500(values):
    if values["guests"] < 500:
        raise Invalid("guests", "We take 500 guests or more.")


def never(values):
    if "guests" in values:
        raise Invalid("guests", "We are full.")


def summary(visit):
    return thought(f"Sum up {visit}.")


GERMAN = Phrases(yes="Ja", no="Nein", yes_words=[], no_words=[], decimal_point=",")
FORMS = {
    "constraints": lambda: fill(Order, confirm=repr),
    "a check": lambda: fill(Visit, check=at_least_500),
    "many options": lambda: fill(Visit, options={"name": range(1000, 1200)}),
    "a model's question": lambda: fill(Visit, confirm=summary),
    "ask": lambda: ask("How long?", Annotated[float, Field(gt=0.2, lt=0.8)], phrases=GERMAN),
    "choose": lambda: choose("Which?", ["Tea", "Coffee"]),
    "confirm": lambda: confirm("Sicher?", phrases=GERMAN),
}


def bot_with(form, model=None):
    @autograms_function()
    async def main():
        await form()
        raise Reached

    return Autogram(main, model=model)


@pytest.mark.parametrize("has_model", [False, True])
@pytest.mark.parametrize("name", FORMS)
async def test_simulate_finds_a_crash_after_a_form(name, has_model, caplog):
    bot = bot_with(FORMS[name], ScriptedModel([]) if has_model else None)
    simulation = await simulate(bot, conversations=3, turns=40)
    (finding,) = simulation.findings
    assert isinstance(finding.error, Reached)
    assert {speaker for speaker, _ in finding.transcript} == {"user", "bot"}
    assert not (simulation.unfinished or caplog.records)


async def test_the_seed_of_a_finding_repeats_it():
    bot = bot_with(FORMS["a check"])
    (finding,) = (await simulate(bot, conversations=3, seed=1)).findings
    (again,) = (await simulate(bot, conversations=1, seed=finding.seed)).findings
    assert again.transcript == finding.transcript


async def test_simulate_reports_a_form_that_it_never_finishes():
    simulation = await simulate(bot_with(lambda: fill(Visit, check=never)), conversations=2)
    (form,) = simulation.unfinished
    assert form.startswith("fill() in ") and "We are full." in form
    assert f"never finished: {form}" in str(simulation)


@autograms_function()
async def questions(text):
    await reply("What do you want to know?")


def pay():
    """Pay."""
    raise Reached


@autograms_function()
async def booking():
    await fill(Visit, confirm=lambda visit: "Book it?", otherwise=questions)


@autograms_function()
async def paying():
    await say_instruction("Help.", tools=[tool(pay, approve=lambda call: confirm("Pay?"))])


async def test_simulate_also_corrects_goes_back_cancels_and_digresses():
    heard = []

    class Listener:
        def observe(self, step):
            heard.append(getattr(step, "text", ""))

    bot = Autogram(booking, model=ScriptedModel([]), observers=[Listener()])
    simulation = await simulate(bot, conversations=20)
    assert {"Yes", "No", "back", "Cancel", "actually Monday"} <= set(heard)
    assert not (simulation.findings or simulation.unreached or simulation.unfinished)


async def test_simulate_gets_through_an_approval():
    (finding,) = (await simulate(Autogram(paying), conversations=5)).findings
    assert isinstance(finding.error, Reached)


class Note(BaseModel):
    text: str


@autograms_function()
async def greeted():
    await fill(Visit, confirm=lambda visit: f"{visit.name}, {visit.day}?")
    note = await generate_object("Write a note.", Note)
    await say_instruction(f"Say {note.text}.")


SCRIPT = ["hello there", "Ann Lee", "Monday", "2", "actually Friday", "Yes"]
ANSWERS = ['{"text": "welcome"}', "Welcome!"]


async def test_a_form_leaves_a_scripted_model_the_answers_for_other_calls(caplog):
    (played,) = await play(Autogram(greeted, model=ScriptedModel(ANSWERS)), [SCRIPT])
    assert played.replies[-3:] == ["Ann Lee, Monday?", "Ann Lee, Friday?", "Welcome!"]
    assert not caplog.records


async def test_a_form_takes_a_scripted_exception_and_says_so(caplog):
    model = ScriptedModel([ModelError("Down."), *ANSWERS])
    (played,) = await play(Autogram(greeted, model=model), [SCRIPT])
    assert played.replies[-1] == "Welcome!"
    assert "the model failed" in caplog.text


async def test_a_form_takes_a_scripted_answer_that_has_the_keys_of_its_schema():
    (first,) = await play(Autogram(booking, model=ScriptedModel([])), [["hello there"]])
    reading = json.dumps(dict.fromkeys(first.requests[0].schema["properties"]))
    model = ScriptedModel([reading, *ANSWERS])
    (played,) = await play(Autogram(greeted, model=model), [SCRIPT])
    assert played.replies[-1] == "Welcome!"


async def test_a_transcript_has_the_choices_of_each_question():
    (played,) = await play(Autogram(booking), [["", "Ann", "Monday", "2"]])
    assert played.choices == [[], ["Monday", "Friday"], [], ["Yes", "No"]]
