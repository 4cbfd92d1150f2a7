"""What a person does on a page."""

from tests.examples.serving import PNG, TOKEN

POST = "**/chat/ai-sdk"


def button(page, label):
    return page.locator("#buttons").get_by_role("button", name=label, exact=True)


def box(page):
    return page.get_by_label("Message")


def wait_until_idle(page):
    page.locator("#log p").first.wait_for(state="attached")
    page.locator("#unsent p").first.wait_for(state="detached")


def wait_until_stored(page, thread):
    """The browser runs a read of the outbox only after the writes that came before it."""
    script = "async (thread) => (await import('/static/outbox.js')).openOutbox(thread).all()"
    page.evaluate(script, thread)


def type_at_once(page, text):
    box(page).fill(text)
    box(page).press("Enter")


def type_in(page, text):
    wait_until_idle(page)
    type_at_once(page, text)


def send_photo(page, name="teapot.png", data=PNG, media_type="image/png"):
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Photo").click()
    chooser.value.set_files({"name": name, "mimeType": media_type, "buffer": data})


def sign_in(page, url, token=TOKEN):
    page.goto(f"{url}supervisor")
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")
    return page


def not_sent(page):
    return page.locator('#unsent [data-note="Not sent"]')


def lose_the_answer(route):
    """For `page.route`: the server gets the request, and the page gets nothing."""
    route.fetch()
    route.abort()


def first_of(page, held):
    """The oldest request that a route has put in `held`, once there is one."""
    for _ in range(6000):
        if held:
            return held.pop(0)
        page.wait_for_timeout(10)
    raise AssertionError("The page has made no such request.")


def small_controls(page):
    """Those that are too small for a finger."""
    return page.locator("button:visible, input:visible, summary").evaluate_all(
        "all => all.filter(x => Math.min(x.offsetWidth, x.offsetHeight) < 44).map(x => x.outerHTML)"
    )


def last_answer(page):
    return page.locator("#log .bot").last
