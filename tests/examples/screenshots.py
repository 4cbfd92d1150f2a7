"""Renews docs/shop.png and docs/web.png: python -m tests.examples.screenshots"""

import shutil
import tempfile

from playwright.sync_api import expect, sync_playwright

from tests.examples.pages import button, send_photo, sign_in, type_in
from tests.examples.serving import clinic, shop
from tests.support.services import ROOT

TEAPOT = """<body style="margin: 0; background: #e9dfd0"><svg viewBox="0 0 160 120">
  <g fill="#bfe0e6" stroke="#39707c" stroke-width="3" stroke-linejoin="round">
    <path d="M112 52c32-8 32 40 0 36" fill="none"/><path d="M50 84 16 46h14l24 16z"/>
    <circle cx="82" cy="30" r="5"/><ellipse cx="82" cy="70" rx="38" ry="34"/>
    <path d="m90 37-9 18 12 10-13 16 6 22" fill="none" stroke="#222" stroke-width="2"/>
  </g></svg>"""


def of_the_shop(browser, url):
    (drawing := browser.new_page(viewport={"width": 320, "height": 240})).set_content(TEAPOT)
    (page := browser.new_page(viewport={"width": 800, "height": 810})).goto(url)
    type_in(page, "My teapot is broken")
    button(page, "1042 glass teapot").click()
    type_in(page, "When are you open?")
    expect(page.locator("#log")).to_contain_text("Monday to Friday")
    send_photo(page, data=drawing.screenshot())
    sign_in(browser.new_page(), url).get_by_role("button", name="Approve").click()
    expect(page.locator("#log")).to_contain_text("anything else?")
    page.screenshot(path=ROOT / "docs/shop.png")


def of_the_clinic(browser, url):
    (page := browser.new_page(viewport={"width": 900, "height": 560})).goto(url)
    button(page, "Book").click()
    type_in(page, "Ann Lee")
    button(page, "Monday").click()
    expect(button(page, "11:30")).to_be_enabled()
    page.mouse.move(0, 0)
    page.screenshot(path=ROOT / "docs/web.png")


if __name__ == "__main__":
    with sync_playwright() as playwright, tempfile.TemporaryDirectory() as folder:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        with shop(f"{folder}/shop.db") as server:
            of_the_shop(browser, server.url)
        with clinic(f"{folder}/web.db") as server:
            of_the_clinic(browser, server.url)
