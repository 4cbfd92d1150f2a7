"""The manual's three pages, with their real packages, in Chromium before a real server."""

import importlib
import re
import sys

import pytest

from tests.front_ends.cafe import FAILURE
from tests.front_ends.sites import MANUAL, until

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))  # Only its first bytes are those of an image.
PHOTO = {"name": "mug.png", "mimeType": "image/png", "buffer": PNG}
SEEN = f"mug.png, {len(PNG)} bytes."
SIZES = ["Small", "Large"]
ASKED = ["Welcome.", "Order", "Which size?"]

either_way = pytest.mark.parametrize("following", [False, True], ids=["runs alone", "following"])


@either_way
def test_a_whole_conversation(cafe, visit, following):
    screen = visit(cafe.url, following)
    screen.shows("Welcome.")

    screen.send("Order", ends="choices")  # The model calls a tool, which pauses.
    screen.shows(*ASKED, choices=SIZES)
    screen.choose("Large")
    screen.shows(*(said := [*ASKED, "Large", "Done: Large"]))

    screen.send("Look", photo=PHOTO)
    screen.shows(*(said := [*said, "Look", "Your copy.", f"Look: {SEEN}"]))
    assert (screen.files("user"), screen.files("assistant")) == ([PNG], [PNG])

    cafe.kitchen.broken = True
    cafe.kitchen.open.clear()
    screen.send("Book", ends=None)
    screen.shows(*said, "Book", "One moment.", "Booked!")
    cafe.kitchen.open.set()
    screen.ends("failed")
    screen.shows(*said, "Book", error=FAILURE)
    assert cafe.stored() == said
    cafe.kitchen.broken = False
    screen.regenerate()
    screen.shows(*(said := [*said, "Book", "One moment.", "Booked!", "See you."]))

    screen.send("tea")
    screen.shows(*said, "tea", "Answer 1: tea")
    screen.edit("tea", "coffee")
    screen.shows(*said, "coffee", "Answer 2: coffee")
    screen.regenerate()
    screen.shows(*(said := [*said, "coffee", "Answer 3: coffee"]))

    screen.reload()
    screen.shows(*said)
    assert (screen.files("user"), screen.files("assistant")) == ([PNG], [PNG])
    screen.send("cake")
    screen.shows(*(said := [*said, "cake", "Answer 4: cake"]))
    assert cafe.stored() == said


def test_the_manuals_server(serve, visit, tmp_path, monkeypatch):
    (tmp_path / "cafe_server.py").write_text(re.search(r"```python\n(.*?)```", MANUAL, re.S)[1])
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "cafe_server", raising=False)
    url, _ = serve(importlib.import_module("cafe_server").app)
    screen = visit(url, following=True)
    screen.send("tea", ends="choices")
    screen.choose("Small")
    said = ["What would you like?", "tea", "Which size of tea?", "Small"]
    screen.shows(*said, "Small tea it is. Anything else?")


def test_typing_while_choices_are_shown(cafe, visit):
    screen = visit(cafe.url)
    screen.send("Order", ends="choices")
    screen.send("Huge")
    screen.shows(*ASKED, "Huge", "Done: Huge")


def test_an_edit_while_choices_are_shown(cafe, visit):
    screen = visit(cafe.url)
    screen.send("Order", ends="choices")
    screen.edit("Order", "tea")
    screen.shows("Welcome.", "tea", "Answer 1: tea")
    assert cafe.stored() == ["Welcome.", "tea", "Answer 1: tea"]


def test_regenerating_a_question_with_choices(cafe, visit):
    screen = visit(cafe.url)
    screen.send("Order", ends="choices")
    if screen.name == "assistant-ui":  # Its runtime refuses, so the page does not offer it.
        screen.expect(screen.button("Regenerate").last).to_be_disabled()
    else:
        screen.regenerate(ends="choices")
    screen.choose("Small")
    screen.shows(*ASKED, "Small", "Done: Small")


def test_a_choice_after_a_reload(cafe, visit):
    screen = visit(cafe.url)
    screen.send("Order", ends="choices")
    screen.reload()
    screen.shows(*ASKED, choices=SIZES)
    screen.choose("Small")
    screen.shows(*ASKED, "Small", "Done: Small")


def test_regenerating_the_answer_to_a_choice(cafe, visit):
    screen = visit(cafe.url)
    screen.send("Order", ends="choices")
    screen.choose("Small")
    screen.regenerate()
    screen.shows(*ASKED, "Small", "Done: Small")
    assert cafe.stored() == [*ASKED, "Small", "Done: Small"]


def test_a_choice_that_fails_can_be_tried_again(cafe, visit):
    screen = visit(cafe.url)
    screen.send("Order", ends="choices")
    cafe.kitchen.broken = True
    screen.choose("Small", ends="failed")
    screen.expect(screen.page.get_by_text("Done")).to_have_count(0)
    screen.expect(screen.page.get_by_role("alert")).to_have_text(FAILURE)
    cafe.kitchen.broken = False
    screen.regenerate()
    screen.shows(*ASKED, "Small", "Done: Small")


def test_another_message_after_a_failure(cafe, visit):
    screen = visit(cafe.url)
    cafe.kitchen.broken = True
    screen.send("Book", ends="failed")
    cafe.kitchen.broken = False
    screen.send("tea")
    screen.shows("Welcome.", "tea", "Answer 1: tea")


def test_a_photo_that_fails_can_be_tried_again(cafe, visit):
    screen = visit(cafe.url)
    cafe.kitchen.broken = True
    screen.send("Look", photo=PHOTO, ends="failed")
    cafe.kitchen.broken = False
    screen.regenerate()
    screen.shows("Welcome.", "Look", "Your copy.", f"Look: {SEEN}")


def test_an_edit_after_a_reload_keeps_the_photo(cafe, visit):
    screen = visit(cafe.url)
    screen.send("Look", photo=PHOTO)
    screen.reload()
    screen.edit("Look", "See")
    screen.shows("Welcome.", "See", "Your copy.", f"See: {SEEN}")
    assert screen.files("user") == [PNG]


def test_regenerating_after_a_reload_keeps_the_photo(cafe, visit):
    screen = visit(cafe.url)
    screen.send("Look", photo=PHOTO)
    screen.reload()
    screen.regenerate()
    screen.shows("Welcome.", "Look", "Your copy.", f"Look: {SEEN}")
    assert screen.files("user") == [PNG]


def test_an_edit_of_an_earlier_message(cafe, visit):
    screen = visit(cafe.url)
    screen.send("tea")
    screen.send("cake")
    screen.edit("tea", "coffee")
    screen.shows("Welcome.", "coffee", "Answer 3: coffee")
    assert cafe.stored() == ["Welcome.", "coffee", "Answer 3: coffee"]


def test_regenerate_does_not_pay_twice(cafe, visit):
    screen = visit(cafe.url)
    screen.send("Pay")
    screen.regenerate(ends="cannot_rewind")
    screen.shows("Welcome.", "Pay", "Done: receipt", error=re.compile("."))
    assert cafe.kitchen.payments == 1


def test_a_refused_edit_brings_the_history_back(cafe, visit):
    screen = visit(cafe.url)
    screen.send("Pay")
    screen.edit("Pay", "tea", ends="cannot_rewind")
    screen.shows("Welcome.", "Pay", "Done: receipt", error=re.compile("."))
    screen.send("cake")
    assert cafe.stored() == ["Welcome.", "Pay", "Done: receipt", "cake", "Answer 1: cake"]


@either_way
def test_stop_keeps_what_was_shown(cafe, visit, following):
    screen = visit(cafe.url, following)
    cafe.kitchen.open.clear()
    screen.send("tea", ends=None)
    screen.shows(*(said := ["Welcome.", "tea", "Answer 1:"]))
    screen.stop()
    until(lambda: cafe.stored() == said)
    screen.shows(*said)
    cafe.kitchen.open.set()
    screen.send("cake")
    screen.shows(*said, "cake", "Answer 2: cake")


def test_a_message_after_a_stopped_choice(cafe, visit):
    screen = visit(cafe.url)
    screen.send("Order", ends="choices")
    cafe.kitchen.open.clear()
    screen.choose("Small", ends=None)
    screen.expect(screen.page.get_by_text("Done:")).to_be_visible()
    screen.stop()
    until(lambda: len(cafe.stored()) == 5)
    screen.shows(*ASKED, "Small", "Done:")
    cafe.kitchen.open.set()
    screen.send("cake")
    screen.shows(*ASKED, "Small", "Done:", "cake", "Answer 1: cake")


def test_a_pushed_question_arrives_and_can_be_answered(cafe, visit):
    screen = visit(cafe.url, following=True)
    screen.send("Manager")
    screen.shows(*(said := ["Welcome.", "Manager", "I will ask."]))
    cafe.call(cafe.bot.send_event("guest:main", "verdict", "yes"))
    screen.shows(*said, "The manager says yes.", choices=["Thanks"])
    screen.choose("Thanks")
    screen.shows(*said, "The manager says yes.", "Thanks", "Answer 1: Thanks")


def test_a_second_tab_follows_the_first(cafe, visit):
    first, second = visit(cafe.url, following=True), visit(cafe.url, following=True)
    first.send("Order", ends="choices")
    second.choose("Small")
    first.shows(*ASKED, "Small", "Done: Small")
    first.send("tea")
    second.edit("tea", "coffee")
    first.shows(*ASKED, "Small", "Done: Small", "coffee", "Answer 2: coffee")


def test_a_tab_that_is_behind_erases_nothing(cafe, visit):
    first, second = visit(cafe.url), visit(cafe.url)
    first.send("tea")
    second.send("cake")
    assert cafe.stored()[:4] == ["Welcome.", "tea", "Answer 1: tea", "cake"]
    second.shows(*cafe.stored())


def test_a_stale_choice_is_refused_and_the_tab_goes_on(cafe, visit):
    first = visit(cafe.url)
    first.send("Order", ends="choices")
    visit(cafe.url).choose("Small")
    first.choose("Large", ends="out_of_date")
    first.shows(*ASKED, "Small", "Done: Small", error=re.compile("."))
    first.send("tea")
    assert cafe.stored() == [*ASKED, "Small", "Done: Small", "tea", "Answer 1: tea"]


@pytest.mark.parametrize("show_tools", [["ask_size"]], ids=["shown"])
def test_a_tool_that_pauses_is_shown_once_it_has_finished(cafe, visit):
    screen = visit(cafe.url)
    results = screen.page.locator("code")
    screen.send("Order", ends="choices")
    screen.shows(*ASKED, choices=SIZES)
    screen.expect(results).to_have_count(0)
    screen.choose("Large")
    screen.expect(results).to_contain_text(["size=Large"])
    screen.send("Pay")
    assert "secret" not in str(screen.events())
    for _ in ("live", "after a reload"):
        screen.shows(*ASKED, "Large", "Done: Large", "Pay", "Done: receipt")
        screen.expect(results).to_have_count(1)
        screen.reload()
