"""Drives both of the shop's pages in headless Chromium."""

import os

import pytest

from tests.examples.pages import box, button, last_answer, type_in, wait_until_idle
from tests.examples.serving import PNG, TOKEN, shop


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with shop(tmp_path_factory.mktemp("shop") / "shop.db") as server:
        yield server.url


def send_photo(page, media_type="image/png"):
    wait_until_idle(page)
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Photo").click()
    chooser.value.set_files({"name": "teapot.png", "mimeType": media_type, "buffer": PNG})


def sign_in(page, url, token=TOKEN):
    page.goto(f"{url}supervisor")
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")
    return page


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
        expect(last_answer(page)).to_contain_text("I have asked a supervisor")
        box(page).fill("a draft")

        first.kill()
        expect(page.locator("#status")).to_contain_text("does not answer")
        desk = sign_in(new_page(), second.url)
        expect(desk.get_by_role("heading", name="Order 1042: glass teapot, $38")).to_be_visible()
        expect(desk.get_by_alt_text("The newest photo")).to_have_js_property("naturalWidth", 1)
        second.kill()
        desk.get_by_role("button", name="Approve").click()
        expect(desk.locator("#notice")).to_contain_text("Try again")
        second.start()
        desk.get_by_role("button", name="Approve").dblclick()
        expect(desk.locator("#status")).to_have_text("Nothing is waiting.")

        first.start()
        expect(page.locator("#log").get_by_text("Your refund was approved: $38")).to_have_count(1)
        expect(box(page)).to_have_value("a draft")
        if path := os.environ.get("AUTOGRAMS_TEST_SHOP_SCREENSHOT"):
            page.set_viewport_size({"width": 800, "height": 700})
            box(page).clear()
            page.screenshot(path=path)
        type_in(page, "Where is order 1042?")
        expect(last_answer(page)).to_contain_text("is refunded")


def test_a_reminder_and_a_time_out_reach_the_open_page(page, expect, tmp_path):
    with shop(tmp_path / "shop.db", SHOP_PATIENCE="0.5") as server:
        page.goto(server.url)
        type_in(page, "Refund order 1042")
        expect(page.locator("#log")).to_contain_text("Are you still there?")
        expect(page.locator("#log")).to_contain_text("I have closed the request")
        expect(button(page, "Cancel")).to_have_count(0)


def test_a_declined_refund(page, new_page, expect, url):
    page.goto(url)
    type_in(page, "Refund order 1043")
    expect(button(page, "Cancel")).to_be_visible()
    send_photo(page, "application/pdf")
    expect(page.locator("#notice")).to_contain_text("Choose a JPEG")
    send_photo(page)
    (desk := sign_in(new_page(), url)).get_by_alt_text("The newest photo").click()
    desk.get_by_alt_text("The photo, enlarged").click()
    desk.get_by_role("button", name="Decline").click()
    expect(desk.locator(".note")).to_have_text("You declined it.")
    expect(page.locator("#log")).to_contain_text("the refund of order 1043 was declined")


def test_a_hand_over_and_back(page, new_page, expect, url):
    page.goto(url)
    type_in(page, "I want a person")
    expect(last_answer(page)).to_contain_text("passing you to a colleague")
    desk = sign_in(new_page(), url)
    type_in(page, "<img src=x> My parcel is lost")
    expect(desk.locator(".user").last).to_have_text("<img src=x> My parcel is lost")
    desk.get_by_label("Answer").fill("I have found it.")
    desk.keyboard.press("Enter")
    expect(last_answer(page)).to_have_text("Colleague: I have found it.")
    expect(desk.get_by_label("Answer")).to_have_value("")
    desk.get_by_role("button", name="Hand back").click()
    expect(page.locator("#log")).to_contain_text("You are talking to the assistant again.")
    expect(desk.locator("#status")).to_have_text("Nothing is waiting.")


def test_a_case_that_closes_moves_no_other_under_the_pointer(new_page, expect, url):
    customers = [new_page(), new_page()]
    for page in customers:
        page.goto(url)
        type_in(page, "A person")
        expect(last_answer(page)).to_contain_text("passing you to a colleague")
    desk = sign_in(new_page(height=1200), url)
    expect(desk.locator("#status")).to_have_text("Waiting: 2")
    expect(desk.get_by_label("Token")).to_be_hidden()
    first, second = desk.get_by_role("button", name="Hand back").all()
    place = second.bounding_box()
    type_in(customers[0], "cancel")
    expect(first).to_be_disabled()
    assert second.bounding_box() == place
    second.click()
    expect(desk.locator("#status")).to_have_text("Nothing is waiting.")
    desk.get_by_role("button", name="Clear the closed cases").click()
    expect(desk.locator("section")).to_have_count(0)


def test_a_lost_answer_is_found_by_the_page(page, expect, url):
    page.goto(url)
    page.route("**/message", lambda route: (route.fetch(), route.abort()), times=1)
    type_in(page, "When are you open?")
    expect(last_answer(page)).to_contain_text("Monday to Friday")
    expect(page.locator("#notice")).to_be_empty()
    expect(box(page)).to_have_value("")


def test_a_wrong_token_is_said(page, expect, url):
    sign_in(page, url, "wrong")
    expect(page.locator("#status")).to_have_text("That is not the supervisor's token.")
    expect(page.get_by_label("Token")).to_be_visible()
