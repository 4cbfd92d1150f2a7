"""How a form reads a message when there is no model."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

import pytest

from autograms_ctx import autograms_function, reply
from autograms_ctx.forms import Cancelled, Phrases, ask, choose, confirm, fill
from tests.forms.talking import (
    DAY,
    FILLED,
    GUESTS,
    NAME,
    SHOWN,
    TIME,
    UNCLEAR,
    Table,
    Talk,
    booking,
    last_reply,
    times,
)

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(
    "text",
    [
        "yes",
        "Yes!",
        "ok",
        "OK, thanks",
        "👍",
        "that's right",
        "yes, Monday",
        "yes, book it",
        "\uff39es",
    ],
)
async def test_a_plain_yes_ends_the_form(text):
    assert await last_reply(booking, *FILLED, text) == "Booked Ann, Monday 09:00, 2"


@pytest.mark.parametrize(
    "text",
    [
        *("yes?", "yes but", "yes 👎", "yes\n\nno", "yes\n\nwait", "not ok", "yes, for Bob"),
        *("ok if it is free", "yes, can it be a day earlier?", "yes, not Monday", "thanks", " "),
        *(
            "yes, 3",
            "yes, Tuesday",
            "yes and no",
            "is it ok",
            "ok is that right",
            "you sure",
            "Monday",
        ),
    ],
)
async def test_nothing_else_ends_it(text):
    talk = Talk(booking)
    await talk.say(*FILLED, text)
    assert not talk.result.finished


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("actually make it 5", "Monday 09:00, 5"),
        ("yes, but make it five", "Monday 09:00, 5"),
        ("no, 11:30", "Monday 11:30, 2"),
        ("no, Tuesday at 4:15 pm for 3", "Tuesday 16:15, 3"),
    ],
)
async def test_a_correction_at_the_confirmation_is_shown(text, shown):
    assert await last_reply(booking, *FILLED, text) == f"Book Ann, {shown}?"


async def test_a_value_that_no_longer_fits_is_asked_for_and_the_rest_stay():
    talk = Talk(booking)
    assert (
        await talk.say(*FILLED, "actually Tuesday") == f'Sorry, "09:00" is not available.\n\n{TIME}'
    )
    assert talk.choices == ["11:30", "16:15"]
    assert await talk.say("11:30") == "Book Ann, Tuesday 11:30, 2?"


async def test_no_asks_what_to_change():
    talk = Talk(booking)
    assert await talk.say(*FILLED, "no") == "What would you like to change?"
    assert talk.choices == ["Name", "Day", "Time", "Guests", "Cancel"]
    assert (await talk.say("yes")).endswith("What would you like to change?")
    assert await talk.say("the name") == NAME
    assert await talk.say("Bob") == "Book Bob, Monday 09:00, 2?"


async def test_back_keeps_the_value_until_it_is_replaced():
    talk = Talk(booking)
    assert [await talk.say(*FILLED, "back"), await talk.say("back")] == [GUESTS, TIME]
    assert await talk.say("actually 4 guests") == "Book Ann, Monday 09:00, 4?"


async def test_several_values_follow_a_text():
    assert await last_reply(booking, "hi", "Ann Lee, Tuesday at 16:15") == GUESTS


@pytest.mark.parametrize(
    "text",
    [
        "Tuesday",
        "hello",
        "ok",
        "I don't know",
        "Ann\n\nLeeds",
        "Who wants to know?",
        "cancel for Bob",
    ],
)
async def test_a_text_that_may_be_something_else_is_asked_about(text):
    talk = Talk(booking)
    assert await talk.say("hi", text) == f'{NAME}\nIs "{text}" your answer?'
    assert await talk.say("no") == NAME
    assert await talk.say(text, "yes", "Monday", "9am", "2") == f"Book {text}, Monday 09:00, 2?"


@pytest.mark.parametrize("text", ["Monday is bad for me", "mon", "Monday?"])
async def test_an_option_among_other_words_is_asked_about(text):
    talk = Talk(booking)
    assert await talk.say("hi", "Ann", text) == "Do you mean Monday?"
    assert await talk.say("yes") == TIME


@pytest.mark.parametrize("text", ["not Monday", "Monday or Friday", "Sunday", "no Monday"])
async def test_an_unclear_answer_gives_no_value(text):
    talk = Talk(booking)
    await talk.say("hi", "Ann", text)
    assert talk.result.reply.endswith(DAY) or talk.result.reply.startswith("Do you mean")


async def test_a_number_among_other_words_changes_nothing_unasked():
    talk = Talk(booking)
    assert await talk.say(*FILLED, "no, 5 Oak Road") == "Do you mean 5 (guests)?"
    assert await talk.say("no") == SHOWN


async def test_a_guess_is_not_dropped_by_the_answer_to_the_question_before_it():
    talk = Talk(booking)
    assert await talk.say(*FILLED[:4], "11:30 seems smarter", "3") == "Do you mean 11:30 (time)?"
    assert await talk.say("yes") == "Book Ann, Monday 11:30, 3?"


@pytest.mark.parametrize("messages", [["yes, as I said"], ["cancel this nonsense", "no"]])
async def test_a_guess_stays_until_it_is_settled(messages):
    text = await last_reply(booking, *FILLED[:4], "11:30 seems smarter", "3", *messages)
    assert text.endswith("Do you mean 11:30 (time)?")


@autograms_function()
async def again():
    await fill(Table, given={"name": "Ann", "time": "11:30"}, confirm=str)
    with suppress(Cancelled):
        await choose("Receipt by?", ["Post", "Email"])
    await fill(Table, given={"name": "Ann", "time": "11:30"}, confirm=str)


async def test_an_old_message_does_not_begin_a_form():
    assert await last_reply(again, "Monday for 2", "yes", "cancel that rubbish", "yes") == DAY


async def test_a_very_long_text_is_taken_whole():
    talk = Talk(booking)
    assert await talk.say("hi", name := "name is " * 100_000 + "x") == DAY
    assert await talk.say(*FILLED[2:], "yes") == f"Booked {name}, Monday 09:00, 2"


async def test_a_correction_that_is_not_understood_asks_what_to_change():
    talk = Talk(booking)
    assert (
        await talk.say("hi", "Ann", "actually Bob")
        == f"{UNCLEAR}\n\nWhat would you like to change?"
    )
    assert await talk.say("nothing") == DAY


async def test_a_message_that_is_sent_twice_counts_once():
    assert await last_reply(booking, "hi", "Ann\n\nAnn", *FILLED[2:]) == SHOWN


CITY = Literal["Paris", "London", "York"]


@dataclass
class Trip:
    origin: CITY = field(metadata={"description": "Where do you leave from?"})
    destination: CITY
    meals: list[Literal["tea", "cake"]]


@autograms_function()
async def trip():
    await fill(Trip, confirm=lambda x: f"{x.origin}-{x.destination} {x.meals}?")


@dataclass
class Journey:
    day: Literal["Monday", "Friday"]
    sleeper_car: bool = False


@autograms_function()
async def journey():
    return str(await fill(Journey))


async def test_a_message_that_names_a_bool_is_no_bare_answer():
    assert await last_reply(journey, "hi", "Friday, in the sleeper car") == "Do you mean Friday?"


async def test_a_value_that_may_be_for_another_field_is_not_taken():
    assert (await last_reply(trip, "hi", "to Paris")).startswith(UNCLEAR)


async def test_a_word_of_a_question_says_which_field_is_meant():
    text = await last_reply(trip, "hi", "from London", "Paris", "tea", "actually from York")
    assert text == "York-Paris ['tea']?"


@pytest.mark.parametrize("text", ["add cake", "no tea", "remove tea"])
async def test_a_change_to_a_list_asks_for_the_whole_list(text):
    assert await last_reply(trip, "hi", "York", "Paris", "tea", text) == "What is the meals?"


async def test_a_stray_number_is_not_put_into_another_field():
    assert await last_reply(booking, "hi", "Ann", "2") == "Do you mean 2 (guests)?"


@pytest.mark.parametrize("text", ["cancel", "I want to cancel", "hello\n\ncancel", "Ann\n\nstop"])
async def test_cancelling_ends_a_program_that_does_not_catch_it(text):
    talk = Talk(booking)
    assert (await talk.say("hi", text), talk.result.finished) == ("Cancelled.", True)


async def test_cancel_among_other_words_is_asked_about():
    talk = Talk(booking)
    assert await talk.say(*FILLED, "cancel this nonsense") == "Do you want to cancel?"
    assert await talk.say("no") == SHOWN
    assert await talk.say("don't cancel") == "What would you like to change?"
    assert await talk.say("cancel this nonsense", "yes") == "Cancelled."


async def test_the_message_that_began_the_form_gives_values():
    assert await last_reply(booking, "book a table on Friday for 3", "Ann") == TIME


async def test_it_gives_an_option_that_is_known_only_later():
    assert await last_reply(booking, "book Tuesday at 16:15", "Ann") == GUESTS


@autograms_function()
async def two_tables():
    given = {"name": "Ann", "time": "11:30"}
    first = await fill(Table, given=given | {"guests": 2})
    return f"{first}; {await fill(Table, given=given | {'guests': 3})}"


async def test_a_forms_last_answer_does_not_begin_the_next_form():
    assert await last_reply(two_tables, "hi", "Monday") == DAY


async def test_what_the_program_gave_wins_over_the_first_message():
    assert await last_reply(two_tables, "Friday for 6", "Monday") == (
        "Ann, Friday 11:30, 2; Ann, Monday 11:30, 3"
    )


@autograms_function()
async def after_a_number():
    await reply("How old are you?")
    return str(await fill(Table, options={"time": times}))


async def test_a_number_that_answered_another_question_gives_no_value():
    assert await last_reply(after_a_number, "hi", "4", "Ann", "Friday", "8:45") == GUESTS


@autograms_function()
async def menu():
    await choose("What now?", ["Book a table", "Show my tables"])
    return await booking()


async def test_the_answer_to_a_menu_begins_the_form_that_it_leads_to():
    talk = Talk(menu)
    assert await talk.say("hi", "book something on Friday") == "Do you mean Book a table?"
    assert await talk.say("yes", "My name is Ann", "8", "2") == "Book Ann, Friday 08:45, 2?"


async def test_a_text_is_corrected_by_its_name():
    text = await last_reply(booking, *FILLED, "no, change the name to Bo Li")
    assert text == "Book Bo Li, Monday 09:00, 2?"


@autograms_function()
async def cancelling():
    return str(await confirm("Cancel your order?"))


@pytest.mark.parametrize(
    ("text", "result"), [("Yes", "True"), ("yes, cancel it", "True"), ("nope", "False")]
)
async def test_confirm_returns_the_answer(text, result):
    assert await last_reply(cancelling, "hi", text) == result


@pytest.mark.parametrize("text", ["cancel", "yes, but only the tea", "ok, send it", "hmm"])
async def test_confirm_asks_again_when_unsure(text):
    assert (await last_reply(cancelling, "hi", text)).endswith("\n\nCancel your order?")


@autograms_function()
async def language():
    return await choose("Which?", ["C", "C++", "C#", "No preference", "Cancel", "日本語"])


@pytest.mark.parametrize("label", ["C", "C++", "C#", "No preference", "Cancel", "日本語"])
async def test_an_option_is_never_taken_for_another_or_for_a_command(label):
    assert await last_reply(language, "hi", label.lower()) == label


GERMAN = Phrases(
    yes="Ja", no="Nein", unclear="Wie bitte?", number="Eine Zahl, bitte.", decimal_point=","
)


@autograms_function()
async def german():
    amount = await ask("Wie viel?", float, phrases=GERMAN)
    return f"{amount} {await confirm('Sicher?', phrases=GERMAN)}"


async def test_phrases_give_another_language():
    talk = Talk(german)
    assert await talk.say("hi", "viel") == "Wie bitte? Eine Zahl, bitte.\n\nWie viel?"
    assert (await talk.say("1.200,5"), talk.choices) == ("Sicher?", ["Ja", "Nein"])
    assert await talk.say("ja!") == "1200.5 True"


@pytest.mark.parametrize(
    "options", [{"unclear": "{what}"}, {"yes_words": "ja"}, {"yes": None}, {"decimal_point": ";"}]
)
def test_bad_phrases_are_refused(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        Phrases(**options)
