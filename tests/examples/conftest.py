import shutil

import pytest

from tests.support.services import installed, need


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def shared_location(request, tmp_path_factory):
    """The store of a server that a module's tests share."""
    if request.param == "sqlite":
        return tmp_path_factory.mktemp("store") / "chats.db"
    return request.getfixturevalue("postgres").fresh()


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    need("browser", chromium and installed("playwright"), "install chromium and playwright")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])
        yield browser
        browser.close()


@pytest.fixture
def new_page(browser):
    """Opens a page that has cookies of its own. An error in a page's script fails the test."""
    contexts, errors = [], []

    def new_page(width=900, height=500):
        contexts.append(browser.new_context(viewport={"width": width, "height": height}))
        contexts[-1].set_default_timeout(60_000)
        contexts[-1].on("weberror", lambda error: errors.append(error.error))
        return contexts[-1].new_page()

    yield new_page
    for context in contexts:
        context.close()
    assert errors == []


@pytest.fixture
def page(new_page):
    return new_page()


@pytest.fixture
def expect(browser):
    from playwright.sync_api import expect

    expect.set_options(timeout=60_000)  # A limit for a busy machine; nothing waits this long.
    return expect
