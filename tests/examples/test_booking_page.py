"""Drives the booking page in headless Chromium. AUTOGRAMS_TEST_SCREENSHOT names a file to save."""

import os

import pytest

from tests.examples.pages import box, button, last_answer, type_in
from tests.examples.serving import clinic


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with clinic(tmp_path_factory.mktemp("clinic") / "web.db") as server:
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
        old_tab = page.context.new_page()
        old_tab.goto(first.url)
        expect(button(old_tab, "Friday")).to_be_visible()
        button(page, "Monday").click()
        expect(page.locator("#buttons button")).to_have_text(["09:00", "11:30"])
        expect(page.locator("#stack b")).to_have_text(["chatbot()", "book()"])
        expect(page.locator("#stack div").last).to_contain_text("Offer only free slots.")
        if path := os.environ.get("AUTOGRAMS_TEST_SCREENSHOT"):
            page.screenshot(path=path)
        button(old_tab, "Friday").click()
        expect(old_tab.locator("#notice")).to_contain_text("moved on")

        second.kill()
        button(page, "11:30").click()
        expect(page.locator("#notice")).to_contain_text("Send it again")
        second.start()
        page.get_by_role("button", name="Try again").click()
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
    button(page, "Book").click()
    expect(last_answer(page)).to_have_text("Who is the visit for?")
    return old_tab


def test_a_stale_press_is_ignored_and_leaves_the_box_empty(old_tab, expect):
    button(old_tab, "Show my visits").click()
    expect(old_tab.locator("#notice")).to_contain_text("press of “Show my visits” was ignored")
    expect(last_answer(old_tab)).to_have_text("Who is the visit for?")
    expect(box(old_tab)).to_have_value("")


def test_stale_text_goes_back_into_the_box(old_tab, expect):
    type_in(old_tab, "show")
    expect(old_tab.locator("#notice")).to_contain_text("was ignored")
    expect(box(old_tab)).to_have_value("show")


@pytest.mark.parametrize("press", [lambda it: it.click(), lambda it: it.press("Enter")])
def test_a_button_leaves_the_draft_and_the_focus_in_the_box(page, expect, url, press):
    page.goto(url)
    box(page).fill("Gue")
    press(button(page, "Book"))
    expect(last_answer(page)).to_have_text("Who is the visit for?")
    expect(box(page)).to_have_value("Gue")
    expect(box(page)).to_be_focused()


def test_a_server_that_hangs_is_shown_and_never_overwrites_the_draft(page, expect, url):
    page.clock.install()
    page.goto(url)
    held = []
    page.route("**/message", lambda route: held.append(route), times=1)
    type_in(page, "book")
    expect(page.locator("#status")).to_contain_text("Waiting")
    box(page).fill("a new draft")
    page.clock.fast_forward(61_000)
    expect(page.locator("#notice")).to_contain_text("“book” got no answer")
    expect(box(page)).to_have_value("a new draft")
    held[0].abort()
    page.get_by_role("button", name="Try again").click()
    expect(last_answer(page)).to_have_text("Who is the visit for?")
    expect(box(page)).to_have_value("a new draft")


def test_a_message_whose_answer_was_lost_is_answered_once(page, expect, url):
    page.goto(url)
    page.route("**/message", lambda route: (route.fetch(), route.abort()), times=1)
    type_in(page, "book")
    expect(page.locator("#notice")).to_contain_text("Send it again")
    expect(box(page)).to_have_value("book")
    box(page).press("Enter")
    expect(last_answer(page)).to_have_text("Who is the visit for?")
    expect(page.locator(".user")).to_have_text(["book"])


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
