"""The types that a form can ask for, their validation, and the options of a field."""

import enum
import uuid
from dataclasses import dataclass, field
from datetime import date, datetime, time
from decimal import Decimal
from typing import Annotated, Literal

import pydantic
import pytest
from pydantic import BaseModel, Field, SecretStr, field_validator, model_validator

from autograms_ctx import Limits, PauseError, autograms_function, get_deps, reply
from autograms_ctx.forms import Invalid, ask, choose, confirm, fill
from tests.forms.talking import DAY, FILLED, GUESTS, TIME, TIMES, Table, Talk, booking, last_reply

pytestmark = pytest.mark.anyio


class Size(enum.Enum):
    SMALL = "small"
    EXTRA_LARGE = 3


class Level(enum.IntEnum):
    LOW = 1


ID = uuid.UUID(int=7)
ANSWERS = [
    (str, "  12 Main St, Leeds ", "12 Main St, Leeds"),
    (int, "just one", 1),
    (int, "1,200", 1200),
    (Decimal, "$1,120.50", Decimal("1120.50")),
    (float, "-0.5", -0.5),
    (bool, "no thanks", False),
    (date, "2030-01-31", date(2030, 1, 31)),
    (time, "12 am", time(0)),
    (datetime, "2030-01-31T09:30", datetime(2030, 1, 31, 9, 30)),
    (Literal["A", "B"], "a", "A"),
    (Literal[1, 2], "two please", 2),
    (Size, "the small one", Size.SMALL),
    (Size, "extra large", Size.EXTRA_LARGE),
    (Level, "low", Level.LOW),
    (int | None, "skip", None),
    (list[Literal["ham", "egg"]], "egg and ham", ["egg", "ham"]),
    (list[Literal["ham", "egg"]], "none", []),
    (Literal["a", None], "none", None),
    (str, '"Stop"', "Stop"),
    (list[str], "1,000 nails, tape", ["1,000 nails", "tape"]),
    (list[int], "1, 2 and 3", [1, 2, 3]),
    (list[str], "ham, eggs", ["ham", "eggs"]),
    (uuid.UUID, str(ID), ID),
    (pydantic.HttpUrl, "https://a.example/?b=1", pydantic.HttpUrl("https://a.example/?b=1")),
    (Annotated[str, pydantic.AfterValidator(lambda text: text.upper())], "abc", "ABC"),
]
REFUSED = [
    *((int, text) for text in ("1.5", "1,5", "3 or 4", "not 3", "1/2", "\xb2", "5k", "9" * 5000)),
    *((Decimal, text) for text in ("NaN", "1e3", "12,34", "1 000", "10-20", "0,500")),
    (bool, "is it ok"),
    (list[Literal["ham", "egg"]], "ham but no egg"),
    (Literal["AB+", "O-"], "AB-"),
    (int, "5, no"),
    (int, "that one"),
    (Literal["Delete", "Keep"], "Delete 👎"),
    (Literal["$5", "$10"], "€5"),
    (date, "2030-02-30"),
    (date, "01/02/2030"),
    (time, "25:00"),
    (time, "13pm"),
    (uuid.UUID, "seven"),
]


DOUBTED = [
    (Literal["C", "C++"], "c+"),
    (Literal["Sugar free", "Regular"], "I want sugar"),
    (Literal["Ann", "Bob Smith"], "Ann Smith"),
    (list[Literal["Mon", "Wed", "Fri"]], "Mon to Fri"),
    (list[int], "1-3"),
    (list[int], "10 000"),
]


@autograms_function()
async def asking(place):
    return repr(await ask("Well?", [*ANSWERS, *REFUSED, *DOUBTED][place][0]))


@autograms_function()
async def ask_for_deps():
    return await asking(get_deps(int))


@pytest.mark.parametrize("place", range(len(ANSWERS)))
async def test_ask_returns_a_value_of_its_type(place):
    _, text, value = ANSWERS[place]
    assert await last_reply(ask_for_deps, "hi", text, deps=place) == repr(value)


@pytest.mark.parametrize("place", range(len(REFUSED)))
async def test_a_text_that_is_no_such_value_is_asked_for_again(place):
    text = await last_reply(ask_for_deps, "hi", REFUSED[place][1], deps=len(ANSWERS) + place)
    assert text.startswith("Sorry") and text.endswith("\n\nWell?")


@pytest.mark.parametrize("place", range(len(DOUBTED)))
async def test_a_text_that_is_only_like_a_value_is_asked_about(place):
    deps = len(ANSWERS) + len(REFUSED) + place
    text = await last_reply(ask_for_deps, "hi", DOUBTED[place][1], deps=deps)
    assert text.startswith("Do you mean")


@autograms_function()
async def code():
    return await ask("Code?", Annotated[str, Field(pattern="^x", max_length=3)])


async def test_constraints_that_are_written_in_the_call_outlast_the_pause():
    talk = Talk(code)
    assert await talk.say("hi", "abc") == "Sorry, that will not do.\n\nCode?"
    assert "at most 3" in await talk.say("xxxx")
    assert await talk.say("xyz") == "xyz"


class Payment(BaseModel, frozen=True):
    payee: str = Field(description="To whom?")
    cents: Decimal = Field(gt=0, description="How much?", alias="Amount")
    size: Size = Size.SMALL
    id: uuid.UUID = Field(default_factory=uuid.uuid4)
    notes: dict = {}

    @field_validator("cents")
    @classmethod
    def in_cents(cls, amount, info):
        if info.data["payee"] == "Bob" and amount > 10:
            raise ValueError("that is too much for Bob")
        return amount * 100

    @model_validator(mode="after")
    def not_to_me(self):
        if self.payee == "Myself":
            raise ValueError("you cannot pay yourself")
        return self


@autograms_function()
async def paying():
    payment = await fill(
        Payment, confirm=lambda x: f"{x.cents} to {x.payee}, {x.size.name} {x.id}?"
    )
    return f"{payment.cents} to {payment.payee}, {payment.size.name} {payment.id}?"


@pytest.mark.parametrize(
    ("text", "reason"),
    [("0", "Input should be greater than 0."), ("11", "That is too much for Bob.")],
)
async def test_a_value_that_does_not_validate_is_asked_for_with_the_reason(text, reason):
    reply = await last_reply(paying, "hi", "Bob", text)
    assert reply == f"Sorry, that will not do. {reason}\n\nHow much?"


async def test_a_validator_changes_a_value_once_and_a_made_default_stays_as_it_was_shown():
    talk = Talk(paying)
    shown = await talk.say("hi", "Ann", "5", "make it extra large")
    assert shown.startswith("500 to Ann, EXTRA_LARGE")
    assert (await talk.say("yes"), talk.result.finished) == (shown, True)


async def test_a_validator_waits_for_the_field_that_it_reads():
    assert "too much for Bob" in await last_reply(paying, "hi", "actually 50", "Bob")


async def test_values_that_do_not_validate_together_are_to_be_changed():
    talk = Talk(paying)
    assert (await talk.say("hi", "Myself", "5")).endswith(
        "yourself.\n\nWhat would you like to change?"
    )
    assert (await talk.say("payee", "Ann")).startswith("500 to Ann")


async def test_check_refuses_a_value():
    assert await last_reply(booking, *FILLED[:4], "7") == f"Six at most.\n\n{GUESTS}"


class Diary(dict):
    """The free times of each day."""


@autograms_function()
async def from_diary():
    options = {"time": free_times}
    return str(await fill(Table, options=options, confirm=lambda table: f"Book {table}?"))


async def free_times(values):
    return get_deps(Diary)[values["day"]]


@pytest.mark.parametrize("steps", [3, 5])
async def test_an_option_that_has_gone_is_asked_for_again(steps):
    talk = Talk(from_diary, Diary(TIMES))
    await talk.say(*FILLED[:steps])
    talk.deps["Monday"] = ["11:30"]
    text = await talk.say("09:00" if steps == 3 else "yes")
    assert (text, talk.choices) == (f'Sorry, "09:00" is not available.\n\n{TIME}', ["11:30"])


async def test_a_field_with_no_options_left_sends_the_user_to_the_one_before():
    talk = Talk(from_diary, Diary(TIMES, Monday=[]))
    assert (await talk.say(*FILLED[:3])).endswith(f"for the time.\n\n{DAY}")
    assert await talk.say("Friday") == TIME


@dataclass
class Room:
    number: int

    def __str__(self):
        return f"Room {self.number}"


@autograms_function()
async def rooms():
    one = await choose("Which?", (Room(n) for n in range(200)))
    return repr([one, await choose("And?", {"The attic": Room(-1)})])


async def test_choose_returns_the_option_itself_and_too_many_are_typed():
    talk = Talk(rooms)
    assert (await talk.say("hi"), talk.choices) == ("Which?", [])
    assert await talk.say("room 150", "attic", "yes") == "[Room(number=150), Room(number=-1)]"


@dataclass
class Nested:
    room: Room


@dataclass
class Login:
    password: SecretStr


@dataclass
class Misdeclared:
    count: int = field(default=Field(gt=0))


MISTAKES = {
    "Nested.room cannot be asked": lambda: fill(Nested),
    "Login.password cannot be asked": lambda: fill(Login),
    "That type cannot be asked": lambda: ask("Well?", dict),
    "a plain dataclass ignores": lambda: fill(Misdeclared),
    "dataclass or a pydantic model": lambda: fill(Room(1)),
    "no field 'size'": lambda: fill(Room, given={"size": 1}),
    "no field 'day'": lambda: fill(Room, options={"day": []}),
    "Options must be a list": lambda: choose("Well?", "ab"),
    "at least one": lambda: choose("Well?", []),
    "no text to show": lambda: choose("Well?", [Nested(Room(1))]),
    "a label of its own": lambda: choose("Well?", [1, "1"]),
    "confirm must be a function": lambda: fill(Room, confirm="Sure?"),
    "needs a question": lambda: confirm(" "),
    "must raise Invalid": lambda: fill(Room, check=lambda values: False),
    "names the field 'size'": lambda: fill(Room, check=lambda values: _refuse("size")),
}


def _refuse(name):
    raise Invalid(name, "No.")


@autograms_function()
async def mistaken():
    await MISTAKES[get_deps(str)]()


@pytest.mark.parametrize("words", MISTAKES)
async def test_a_mistake_is_an_error_at_the_call(words):
    with pytest.raises((TypeError, ValueError), match=words):
        await last_reply(mistaken, "hi", deps=words)


@autograms_function()
async def with_a_room():
    given = await fill(Nested, given={"room": Room(1)})
    return repr([given, await fill(Nested, options={"room": [Room(2)]})])


async def test_a_field_of_any_type_can_be_given_or_have_options():
    text = await last_reply(with_a_room, "hi", "Room 2")
    assert text == "[Nested(room=Room(number=1)), Nested(room=Room(number=2))]"


@autograms_function()
async def asks_in_check():
    await fill(Room, check=lambda values: reply("Really?"))


async def test_check_cannot_pause():
    with pytest.raises(PauseError, match="cannot wait"):
        await last_reply(asks_in_check, "hi")


async def test_the_reason_leaves_out_options_that_are_too_many():
    text = await last_reply(booking, "hi", "Ann", "Sunday", limits=Limits(choices=2))
    assert text == f"Sorry, I did not understand that.\n\n{DAY}"
