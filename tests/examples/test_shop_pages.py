"""Drives both of the shop's pages in headless Chromium."""

import hashlib
import json
import shutil
import sqlite3
import time
from contextlib import closing

import pytest

from tests.examples.pages import (
    POST,
    box,
    button,
    last_answer,
    lose_the_answer,
    not_sent,
    send_photo,
    sign_in,
    small_controls,
    type_at_once,
    type_in,
    wait_until_stored,
)
from tests.examples.serving import PHOTO, PNG, TOKEN, Client, shop
from tests.support.providers.stand_in import StandIn
from tests.support.services import ROOT

REFUND = "Refund order 1042"


@pytest.fixture(scope="module")
def server(shared_location):
    with shop(shared_location) as server:
        yield server


@pytest.fixture
def url(server):
    return server.url


@pytest.mark.parametrize("location", ["sqlite", "postgres"], indirect=True)
def test_a_refund_across_two_workers_and_a_restart(page, new_page, expect, location):
    with shop(location) as first, shop(location) as second:
        page.goto(first.url)
        expect(page.get_by_text("a rule-based stand-in answers")).to_be_visible()
        type_in(page, "My teapot from order 1042 is broken")
        expect(last_answer(page)).to_have_text("Please send a photo of the damage.")
        type_in(page, "When are you open?")
        expect(page.locator("#log")).to_contain_text("Monday to Friday")
        send_photo(page)
        expect(page.locator("#log img")).to_have_js_property("naturalWidth", 1)
        expect(last_answer(page)).to_contain_text("I have asked a supervisor")
        box(page).fill("a draft")

        first.kill()
        expect(page.locator("#status")).to_contain_text("does not answer")
        desk = sign_in(new_page(), second.url)
        expect(desk.get_by_role("heading", name="Order 1042: glass teapot, $38")).to_be_visible()
        expect(desk.get_by_alt_text("The newest photo")).to_have_js_property("naturalWidth", 1)
        second.kill()
        desk.get_by_role("button", name="Approve").click()
        expect(desk.get_by_role("alert")).to_contain_text("Try again")
        second.start()
        desk.get_by_role("button", name="Approve").dblclick()
        expect(desk.locator("#status")).to_have_text("Nothing is waiting.")

        first.start()
        expect(page.locator("#log").get_by_text("Your refund was approved: $38")).to_have_count(1)
        expect(box(page)).to_have_value("a draft")
        type_in(page, "Where is order 1042?")
        expect(last_answer(page)).to_contain_text("is refunded")


@pytest.mark.parametrize("location", ["sqlite", "postgres"], indirect=True)
def test_a_reminder_and_a_time_out_reach_the_open_page(page, expect, location):
    with shop(location, SHOP_PATIENCE="0.5") as server:
        page.goto(server.url)
        type_in(page, REFUND)
        expect(page.locator("#log")).to_contain_text("Are you still there?")
        expect(page.locator("#log")).to_contain_text("I have closed the request")
        expect(button(page, "Cancel")).to_have_count(0)


@pytest.mark.parametrize("location", ["sqlite", "postgres"], indirect=True)
def test_what_is_sent_to_a_server_that_is_down_stays_and_goes_in_order(page, expect, location):
    with shop(location) as server:
        page.goto(server.url)
        type_in(page, REFUND)
        expect(button(page, "Cancel")).to_be_visible()
        server.kill()
        type_at_once(page, "When are you open?")
        for count, name in enumerate(["first.png", "second.png"], 2):
            send_photo(page, name)
            expect(not_sent(page)).to_have_count(count)

        page.route(POST, lambda route: route.abort())
        server.start()
        wait_until_stored(page, "shop")
        page.reload()
        expect(not_sent(page)).to_have_text(["When are you open?", "", ""])
        page.unroute(POST)
        expect(page.locator("#log .user")).to_have_text([REFUND, "When are you open?", "", ""])
        names = page.locator("#log img").evaluate_all("all => all.map(x => x.alt)")
        assert names == ["first.png", "second.png"]
        expect(page.locator("#log")).to_contain_text("I have asked a supervisor")
        expect(page.locator("#unsent p")).to_have_count(0)


def test_a_message_whose_turn_fails_stays_until_it_is_tried_again(page, expect, tmp_path):
    with StandIn() as model:
        model.rule = lambda body: {"status": 400, "body": {"error": {"message": "It is down."}}}
        with shop(tmp_path / "shop.db", SHOP_MODEL="openai:m", SHOP_BASE_URL=model.url) as server:
            page.goto(server.url)
            type_in(page, "Hello")
            expect(not_sent(page)).to_have_text(["Hello"])
            expect(page.locator("#notice")).to_contain_text("Sorry")
            model.rule = lambda body: {"text": "Good day."}
            button(page, "Try again").click()
            expect(page.locator("#log p").last).to_have_text("Good day.")
            expect(page.locator(".user")).to_have_text(["Hello"])


def test_text_that_a_failed_turn_has_streamed_is_taken_back(page, expect, url):
    events = [
        {"type": "text-delta", "id": "~b9", "delta": "Refunded!"},
        {"type": "data-error", "data": {"code": "failed"}},
        {"type": "error", "errorText": "Sorry."},
    ]
    body = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
    page.route(POST, lambda route: route.fulfill(body=body))
    page.goto(url)
    type_in(page, "Hello")
    expect(page.locator("#notice")).to_have_text("Sorry.")
    expect(page.locator("#unsent p")).to_have_text(["Hello"])


@pytest.mark.parametrize(
    ("data", "media_type"),
    [(b"Only text.", "image/png"), (PNG[:20], "image/png"), (PNG, "application/pdf")],
    ids=["text", "cut off", "another type"],
)
def test_what_is_no_photo_is_refused(page, expect, url, data, media_type):
    page.goto(url)
    send_photo(page, "fake.png", data, media_type)
    expect(page.locator("#notice")).to_contain_text("“fake.png” was not sent.")
    expect(page.locator(".user")).to_have_count(0)


def name_of(secret):
    return f"Customer {hashlib.sha256(secret.encode()).hexdigest()[:6]}"


def card_of(page, desk):
    """The supervisor's card for the customer at `page`."""
    (cookie,) = page.context.cookies()
    return desk.locator("section", has_text=name_of(cookie["value"]))


def press(card, label):
    card.get_by_role("button", name=label).click()


@pytest.fixture
def desk(new_page, url):
    return sign_in(new_page(height=1200), url)


@pytest.fixture
def refund(page, desk, expect, url):
    """The card of a refund that waits for its verdict."""
    page.goto(url)
    type_in(page, "My teapot is broken")
    button(page, "1042 glass teapot").click()
    expect(button(page, "Cancel")).to_be_visible()
    send_photo(page)
    expect(card_of(page, desk)).to_be_visible()
    return card_of(page, desk)


@pytest.fixture
def chat(page, desk, expect, url):
    """The card of a hand-over."""
    page.goto(url)
    type_in(page, "I want a person")
    expect(card_of(page, desk)).to_be_visible()
    return card_of(page, desk)


def test_a_declined_refund(page, desk, expect, refund):
    refund.get_by_alt_text("The newest photo").click()
    desk.get_by_alt_text("The photo, enlarged").click()
    press(refund, "Decline")
    for place in refund.get_by_role("status"), page.locator("#log"):
        expect(place).to_contain_text("the refund of order 1042 was declined")


def test_a_withdrawn_refund(page, expect, refund):
    type_in(page, "Cancel my refund")
    expect(refund.get_by_role("status")).to_contain_text("I have withdrawn the request.")


def test_a_no_to_withdrawing_leaves_the_case_open(page, expect, refund):
    type_in(page, "Maybe I should keep it")
    button(page, "No").click()
    expect(last_answer(page)).to_contain_text("A supervisor is looking")
    press(refund, "Approve")
    expect(page.locator("#log")).to_contain_text("Your refund was approved")


def test_an_approval_whose_answer_is_lost_shows_its_outcome(desk, expect, refund):
    desk.route("**/verdict", lose_the_answer)
    press(refund, "Approve")
    expect(refund.get_by_role("status")).to_contain_text("Your refund was approved: $38")
    expect(refund.get_by_text("Try again")).to_be_hidden()


def test_an_approval_that_loses_to_a_colleagues_decline_says_so(desk, expect, refund, server):
    def decline_first(route):
        with Client(server, TOKEN) as colleague:
            colleague.post(route.request.url, json={"id": "1", "approved": False})
        route.continue_()

    desk.route("**/verdict", decline_first)
    press(refund, "Approve")
    expect(refund.get_by_role("status")).to_contain_text("was declined")
    expect(refund.get_by_text("That came too late")).to_be_visible()


def test_cases_for_one_order_number_show_their_customers_and_ages(tmp_path, page, expect):
    old = shutil.copytree(ROOT / "tests/examples/stored/release_0_2", tmp_path / "old")
    with closing(sqlite3.connect(old / "shop.sqlite-office", isolation_level=None)) as office:
        office.execute("UPDATE shop_cases SET opened = ?", [time.time() - 3 * 3600])
    with shop(old / "shop.sqlite") as server, Client(server) as customer:
        customer.visit(), customer.say(REFUND), customer.say("Here.", PHOTO)
        cards = sign_in(page, server.url).locator("section", has_text="Order 1042: glass teapot")
        notes = [f"{name_of('verdict')}, opened 3 h ago", name_of(customer.cookies["shop"])]
        expect(cards.locator(".note")).to_contain_text(notes)


def test_a_hand_over_and_back(page, expect, chat):
    chat.get_by_label("Answer").fill("<b>Keep</b> it or cancel it?")
    press(chat, "Send")
    expect(last_answer(page)).to_have_text("Colleague: <b>Keep</b> it or cancel it?")
    expect(chat.get_by_label("Answer")).to_have_value("")
    for text in "Please cancel it.", "<img src=x>":
        type_in(page, text)
        expect(chat.locator(".user").last).to_have_text(text)
    chat.get_by_label("Answer").fill("It is cancelled.")
    press(chat, "Hand back")
    expect(page.locator("#log")).to_contain_text("cancelled.You are talking to the assistant again")
    expect(chat.get_by_role("status")).to_contain_text("You are talking to the assistant again.")


def test_an_answer_that_cannot_be_sent_is_kept_and_nothing_is_handed_back(page, desk, expect, chat):
    desk.route("**/answer", lambda route: route.abort())
    chat.get_by_label("Answer").fill("One more thing.")
    press(chat, "Hand back")
    expect(chat.get_by_role("alert")).to_contain_text("Try again")
    type_in(page, "Back to the assistant")
    expect(chat.get_by_role("status")).to_contain_text("You have left my colleague.")
    press(desk, "Clear the closed cases")
    expect(chat.get_by_label("Answer")).to_have_value("One more thing.")


def test_a_case_that_closes_moves_no_other_under_the_pointer(
    page, new_page, desk, expect, chat, url
):
    (other := new_page()).goto(url)
    type_in(other, "A person")
    second = card_of(other, desk).get_by_role("button", name="Hand back")
    place = second.bounding_box()
    type_in(page, "back to the assistant")
    expect(chat.get_by_role("button", name="Hand back")).to_be_disabled()
    assert second.bounding_box() == place
    press(desk, "Clear the closed cases")
    expect(chat).to_have_count(0)


def test_on_a_phone_each_control_is_large_enough(page, desk, expect, chat):
    for one in page, desk:
        one.set_viewport_size({"width": 360, "height": 640})
        assert small_controls(one) == []
        assert one.evaluate("document.documentElement.scrollWidth") == 360


def test_a_wrong_token_is_said(page, expect, url):
    sign_in(page, url, "wrong")
    expect(page.locator("#status")).to_have_text("That is not the supervisor's token.")
    expect(page.get_by_label("Token")).to_be_visible()
