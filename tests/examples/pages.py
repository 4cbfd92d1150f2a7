"""What a person does on a chat page."""


def button(page, label):
    return page.locator("#buttons").get_by_role("button", name=label, exact=True)


def box(page):
    return page.get_by_label("Message")


def wait_until_idle(page):
    page.locator("#log p").first.wait_for(state="attached")
    page.locator("#unsent p").first.wait_for(state="detached")


def type_in(page, text):
    wait_until_idle(page)
    box(page).fill(text)
    box(page).press("Enter")


def last_answer(page):
    return page.locator("#log .assistant").last
