"""Drives the booking page in headless Chromium."""

import pytest

from tests.examples.pages import (
    POST,
    box,
    button,
    first_of,
    last_answer,
    lose_the_answer,
    not_sent,
    small_controls,
    type_at_once,
    type_in,
    wait_until_stored,
)
from tests.examples.serving import clinic


@pytest.fixture(scope="module")
def url(shared_location):
    with clinic(shared_location) as server:
        yield server.url


@pytest.mark.parametrize("location", ["sqlite", "postgres"], indirect=True)
def test_a_booking_across_two_workers_and_a_restart(page, expect, location):
    last, sent = last_answer(page), page.locator("#log .user")
    with clinic(location) as first, clinic(location) as second:
        page.context.add_cookies([{"name": "conversation", "value": "chosen", "url": first.url}])
        page.goto(first.url)
        button(page, "Book").dblclick()
        expect(last).to_have_text("Who is the visit for?")
        (cookie,) = page.context.cookies()
        assert (cookie["httpOnly"], cookie["value"] != "chosen") == (True, True)

        page.goto(second.url)
        expect(sent).to_have_text(["Book"])
        type_in(page, name := "<b>Guest</b>")
        expect(button(page, "Monday")).to_be_visible()
        (other_tab := page.context.new_page()).goto(first.url)
        button(page, "Monday").click()
        expect(page.locator("#buttons button")).to_have_text(["09:00", "11:30"])
        expect(page.locator("#stack b")).to_have_text(["chatbot()", "book()"])
        expect(page.locator("#stack div").last).to_contain_text("Offer only free slots.")
        expect(other_tab.locator("#buttons button")).to_have_text(["09:00", "11:30"])

        second.kill()
        button(page, "11:30").click()
        expect(not_sent(page)).to_have_text(["11:30"])
        second.start()
        expect(last).to_contain_text(f"Book {name}, Monday at 11:30?")
        page.reload()
        button(page, "Yes").dblclick(delay=150)
        expect(page.locator("#log")).to_contain_text(f"Booked: {name}")
        page.goto(first.url)
        expect(sent).to_have_text(["Book", name, "Monday", "11:30", "Yes"])
        expect(page.locator("#log b")).to_have_count(0)


@pytest.fixture
def old_tab(page, expect, url):
    """It still shows the menu, while the conversation asks for a name."""
    page.goto(url)
    expect(button(page, "Book")).to_be_visible()
    (old_tab := page.context.new_page()).goto(url)
    expect(button(old_tab, "Book")).to_be_visible()
    old_tab.route("**/chat/messages*", lambda route: route.abort())
    expect(old_tab.locator("#status")).to_contain_text("does not answer")
    button(page, "Book").click()
    expect(last_answer(page)).to_have_text("Who is the visit for?")
    return old_tab


def test_a_stale_press_is_ignored_and_leaves_the_box_empty(page, old_tab, expect):
    button(old_tab, "Show my visits").click()
    expect(old_tab.locator("#notice")).to_contain_text("“Show my visits” was ignored")
    expect(box(old_tab)).to_have_value("")
    old_tab.unroute("**/chat/messages*")
    expect(last_answer(old_tab)).to_have_text("Who is the visit for?")
    expect(old_tab.locator(".user")).to_have_text(["Book"])


def test_text_from_a_tab_that_is_behind_answers_no_later_question(page, old_tab, expect):
    type_in(old_tab, "Guest")
    expect(page.locator("#log .user")).to_have_text(["Book", "Guest"])
    expect(last_answer(page)).not_to_contain_text("Which day")


def at_the_times(page, expect, url):
    page.goto(url)
    type_in(page, "book")
    type_in(page, "Guest")
    type_in(page, "Tuesday")
    expect(button(page, "14:00")).to_be_visible()


def test_a_second_message_waits_for_the_first_and_answers_no_unseen_question(page, expect, url):
    at_the_times(page, expect, url)
    held = []
    page.route(POST, lambda route: held.append(route), times=1)
    type_at_once(page, "14:00")
    type_at_once(page, "yes")
    expect(page.locator("#unsent p")).to_have_text(["14:00", "yes"])
    first_of(page, held).continue_()
    expect(page.locator("#log .user")).to_have_text(["book", "Guest", "Tuesday", "14:00", "yes"])
    expect(last_answer(page)).to_contain_text("Book Guest, Tuesday at 14:00?")
    expect(page.locator("#log")).not_to_contain_text("Booked")


def test_a_button_that_has_only_just_appeared_takes_no_tap(page, expect, url):
    page.clock.install(time=0)
    at_the_times(page, expect, url)
    page.clock.pause_at(3600)
    button(page, "14:00").click()
    expect(button(page, "Yes")).to_be_visible()
    page.clock.run_for(400)
    button(page, "Yes").click(force=True)
    page.clock.run_for(400)
    button(page, "No").click()
    expect(last_answer(page)).to_have_text("What would you like to change?")


@pytest.mark.parametrize("press", [lambda it: it.click(), lambda it: it.press("Enter")])
def test_a_button_leaves_the_draft_and_the_focus_in_the_box(page, expect, url, press):
    page.goto(url)
    box(page).fill("Gue")
    expect(button(page, "Book")).to_be_enabled()
    press(button(page, "Book"))
    expect(last_answer(page)).to_have_text("Who is the visit for?")
    expect(box(page)).to_have_value("Gue")
    expect(box(page)).to_be_focused()


def test_a_server_that_hangs_is_given_up_and_tried_again(page, expect, url):
    page.clock.install()
    page.goto(url)
    held = []
    page.route(POST, lambda route: held.append(route))
    type_in(page, "book")
    hung = first_of(page, held)
    box(page).fill("a new draft")
    page.clock.fast_forward(61_000)
    expect(not_sent(page)).to_have_text(["book"])
    hung.abort()
    first_of(page, held).continue_()
    expect(page.locator("#log .user")).to_have_text(["book"])
    expect(box(page)).to_have_value("a new draft")


def test_a_message_whose_answer_was_lost_is_answered_once(page, expect, url):
    page.goto(url)
    page.route(POST, lose_the_answer, times=1)
    type_in(page, "book")
    expect(last_answer(page)).to_have_text("Who is the visit for?")
    type_in(page, "Guest")
    expect(last_answer(page)).to_have_text("Which day suits you?")
    expect(page.locator(".user")).to_have_text(["book", "Guest"])


def test_a_discarded_message_is_never_sent(page, expect, url):
    page.goto(url)
    page.route(POST, lambda route: route.abort())
    type_in(page, "book")
    button(page, "Discard").click()
    expect(button(page, "Book")).to_be_visible()
    wait_until_stored(page, "clinic")
    page.unroute(POST)
    page.reload()
    type_in(page, "show")
    expect(page.locator("#log .user")).to_have_text(["show"])


def test_a_page_whose_cookie_has_gone_starts_afresh(page, expect, url):
    page.goto(url)
    type_in(page, "book")
    expect(last_answer(page)).to_have_text("Who is the visit for?")
    page.context.clear_cookies()
    expect(button(page, "Book")).to_be_visible()
    expect(page.locator(".user")).to_have_count(0)


def test_a_turn_adds_only_its_own_messages_to_the_log(page, expect, url):
    page.goto(url)
    expect(button(page, "Book")).to_be_visible()
    page.evaluate("""() => {
        window.changes = [];
        const added = (change) => change.addedNodes[0]?.textContent;
        new MutationObserver((all) => changes.push(...all.map(added)))
            .observe(log, {childList: true, subtree: true, characterData: true});
    }""")
    button(page, "Book").click()
    expect(last_answer(page)).to_have_text("Who is the visit for?")
    assert page.evaluate("changes") == ["Book", "Who is the visit for?"]


def test_half_an_emoji_is_sent_as_a_replacement_character(page, expect, url):
    page.goto(url)
    expect(button(page, "Book")).to_be_visible()
    box(page).evaluate("(box) => box.value = 'hi \\ud83d'")
    box(page).press("Enter")
    expect(page.locator("#log .user")).to_have_text(["hi \ufffd"])


def test_the_side_panel_opens_on_a_phone(new_page, expect, url):
    (phone := new_page(360, 640)).goto(url)
    expect(button(phone, "Book")).to_be_visible()
    expect(phone.locator("#stack")).to_be_hidden()
    phone.get_by_text("Paused stack and prompts").click()
    expect(phone.locator("#stack b").first).to_be_in_viewport()
    expect(box(phone)).to_be_in_viewport()
    assert small_controls(phone) == []
