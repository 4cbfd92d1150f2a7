import contextlib
import shutil
from types import SimpleNamespace

import pytest
from starlette.applications import Starlette

from autograms_ctx.web import chat_app
from tests.front_ends import screens, sites
from tests.front_ends.cafe import Kitchen, make_bot
from tests.support.services import installed, need

LIMIT = 60_000  # Milliseconds, for a busy machine. Nothing waits this long.


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    present = shutil.which("node") and (sites.HERE / "node_modules/.bin/esbuild").exists()
    need("node", present, "put node on PATH, and run `npm ci --ignore-scripts` in tests/front_ends")
    return sites.build(tmp_path_factory.mktemp("front_ends"))


@pytest.fixture(scope="module")
def tabs(site):
    """All tests share these two, as a new one is slow to open. The pages store nothing in them."""
    chromium = shutil.which("chromium")
    need("browser", chromium and installed("playwright"), "install chromium and playwright")
    from playwright.sync_api import sync_playwright

    options = ["--disable-quic", "--disable-gpu", "--disable-software-rasterizer"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=options)
        context = browser.new_context()
        context.set_default_timeout(LIMIT)
        context.add_init_script(path=sites.HERE / "record.js")
        yield [context.new_page(), context.new_page()]
        browser.close()


@pytest.fixture
def serve(site):
    with contextlib.ExitStack() as stack:
        yield lambda app: stack.enter_context(sites.serve(app, site))


@pytest.fixture
def show_tools():
    return ()


@pytest.fixture
def cafe(serve, show_tools):
    kitchen = Kitchen()
    bot, app = make_bot(kitchen), Starlette()

    async def conversation_of(request, thread_id):
        return f"guest:{thread_id}"

    chat = chat_app(bot, conversation=conversation_of, greet=True, show_tools=show_tools)
    app.mount("/chat", chat)
    url, call = serve(app)

    def stored():
        return [message.text for message in call(bot.load("guest:main")).messages()]

    yield SimpleNamespace(url=url, call=call, bot=bot, kitchen=kitchen, stored=stored)
    kitchen.open.set()


@pytest.fixture(
    params=[screens.AgUi, screens.AssistantUi, screens.UseChat], ids=lambda cls: cls.name
)
def visit(request, tabs, serve):  # After `serve`, so that the pages leave before the server stops.
    """Loads the page in the next tab. An uncaught exception in its script fails the test."""
    from playwright.sync_api import expect

    expect.set_options(timeout=LIMIT)
    errors, used = [], []

    def note(error):
        errors.append(error)

    def visit(url, following=False):
        used.append(page := tabs[len(used)])
        page.bring_to_front()  # A tab in the background is drawn seldom.
        page.on("pageerror", note)
        screen = request.param(page, expect)
        screen.open(url, following)
        return screen

    yield visit
    for page in used:
        page.remove_listener("pageerror", note)
        page.goto("about:blank")
    assert errors == []
