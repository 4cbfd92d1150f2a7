"""Drives the web example in headless Chromium. AUTOGRAMS_TEST_SCREENSHOT names a file to save."""

import os
import shutil
import sys

import pytest

from tests.support.services import ROOT, Server, answers, free_port, installed, need


def worker(location):
    port = free_port()
    command = [sys.executable, "-m", "uvicorn", "examples.web.app:app", "--host", "127.0.0.1"]
    url, env = f"http://127.0.0.1:{port}/", os.environ | {"CHAT_STORE": location}
    server = Server([*command, "--port", port], lambda: answers(url), cwd=ROOT, env=env)
    server.url = url
    return server


@pytest.fixture
def page():
    chromium = shutil.which("chromium")
    need("browser", chromium and installed("playwright"), "install chromium and playwright")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])
        yield browser.new_context(viewport={"width": 900, "height": 500}).new_page()
        browser.close()


@pytest.mark.parametrize("location", ["sqlite", "postgres"], indirect=True)
def test_a_booking_across_two_workers_and_a_restart(page, location):
    from playwright.sync_api import expect

    def button(label, on=page):
        return on.locator("#buttons").get_by_role("button", name=label, exact=True)

    def type_in(text):
        page.get_by_label("Message").fill(text)
        page.keyboard.press("Enter")

    last, sent = page.locator(".assistant").last, page.locator(".user")
    with worker(location) as first, worker(location) as second:
        page.context.add_cookies([{"name": "conversation", "value": "chosen", "url": first.url}])
        page.goto(first.url)
        button("Book").dblclick()
        expect(last).to_have_text("Who is the visit for?")
        (cookie,) = page.context.cookies()
        assert (cookie["httpOnly"], cookie["value"] != "chosen") == (True, True)

        page.goto(second.url)
        expect(sent).to_have_text(["Book"])
        type_in(name := "<b>Guest</b>")
        expect(button("Monday")).to_be_visible()
        old_tab = page.context.new_page()
        old_tab.goto(first.url)
        expect(button("Friday", old_tab)).to_be_visible()
        button("Monday").click()
        expect(page.locator("#buttons button")).to_have_text(["09:00", "11:30"])
        stack = ["chatbot()", "book()", "pick_slot()", "choose()", "ask()"]
        expect(page.locator("#stack b")).to_have_text(stack)
        expect(page.locator("#stack div").last).to_contain_text("Offer only free slots.")
        if path := os.environ.get("AUTOGRAMS_TEST_SCREENSHOT"):
            page.screenshot(path=path)
        button("Friday", old_tab).click()
        expect(old_tab.locator("#notice")).to_contain_text("moved on")

        second.kill()
        button("11:30").click()
        expect(page.locator("#notice")).to_contain_text("Send it again")
        second.start()
        page.get_by_role("button", name="Send").click()
        expect(last).to_contain_text(f"Book {name}, Monday at 11:30?")
        page.reload()
        button("Yes").dblclick(delay=150)
        expect(page.locator("#log")).to_contain_text(f"Booked: {name}")
        page.goto(first.url)
        expect(sent).to_have_text(["Book", name, "Monday", "11:30", "Yes"])
        expect(page.locator("#log b")).to_have_count(0)
