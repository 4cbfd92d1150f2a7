"""What a user does and sees on each of the manual's pages."""

import contextlib
import json
import re

ANY_TEXT = re.compile(r"\w")
CHOICES = re.compile("^(Small|Large|Thanks)$")


class Screen:
    """Each action waits for its run, and asserts the run's last event."""

    def __init__(self, page, expect):
        self.page, self.expect = page, expect

    def open(self, url, following):
        self.page.goto(f"{url}/{self.name}-page.html" + ("?following" if following else ""))
        self.page.wait_for_function("window.loaded")

    def reload(self):
        self.page.reload()
        self.page.wait_for_function("window.loaded")

    def button(self, label):
        return self.page.get_by_role("button", name=label, exact=True)

    def events(self):
        lines = self.page.evaluate("runs.at(-1).text").splitlines()
        return [json.loads(line[5:]) for line in lines if line.startswith("data: {")]

    @contextlib.contextmanager
    def run(self, ends):
        """`ends` is "success", "choices" or an error's code. None does not wait for the end."""
        self.page.bring_to_front()
        before = self.page.evaluate("runs.length")
        yield
        self.page.wait_for_function(f"runs.length == {before + 1}")
        if ends:
            self.ends(ends)

    def ends(self, expected):
        self.page.wait_for_function(f"{self.last_event}.test(runs.at(-1).text)")
        assert self.ending(self.events()) == expected, self.page.evaluate("runs.at(-1)")
        self.idle()

    def idle(self):
        self.expect(self.button("Regenerate")).to_be_visible()

    def send(self, text, photo=None, ends="success"):
        if photo:
            self.attach(photo)
        with self.run(ends):
            self.page.get_by_label("Message").fill(text)
            self.page.get_by_label("Message").press("Enter")

    def attach(self, photo):
        self.page.locator("input[type=file]").set_input_files(photo)

    def choose(self, label, ends="success"):
        with self.run(ends):
            self.button(label).click()

    def edit(self, old, new, ends="success"):
        with self.run(ends):
            self.page.once("dialog", lambda dialog: dialog.accept(new))
            self.page.locator(".user", has_text=old).get_by_role("button", name="Edit").click()

    def regenerate(self, ends="success"):
        with self.run(ends):
            self.button("Regenerate").last.click()

    def stop(self):
        self.button("Stop").click()
        self.idle()

    def shows(self, *texts, choices=(), error=None):
        # assistant-ui puts a dot after the text that it is streaming.
        patterns = [re.compile(rf"^{re.escape(text)}[ ●]*$") for text in texts]
        self.expect(self.page.locator("article p").filter(has_text=ANY_TEXT)).to_have_text(patterns)
        self.expect(self.page.get_by_role("button", name=CHOICES)).to_have_text([*choices])
        self.expect(self.page.get_by_role("alert")).to_have_text([error] if error else [])

    def files(self, role):
        """The bytes behind each link or image in that side's messages."""
        read = """nodes => Promise.all(nodes.map(async node =>
            [...new Uint8Array(await (await fetch(node.href ?? node.src)).arrayBuffer())]))"""
        return list(map(bytes, self.page.locator(f".{role} :is(a, img)").evaluate_all(read)))


class AgUi(Screen):
    name, last_event = "plain", r"/RUN_(FINISHED|ERROR).*\n\n$/"

    def ending(self, events):
        if events[-1]["type"] == "RUN_ERROR":
            return events[-1]["code"]
        assert events[-1]["type"] == "RUN_FINISHED"
        outcome = events[-1].get("outcome", {"type": "success"})["type"]
        return "choices" if outcome == "interrupt" else outcome


class AssistantUi(AgUi):
    name = "assistant-ui"

    def idle(self):
        self.expect(self.button("Stop")).to_be_disabled()

    def attach(self, photo):
        with self.page.expect_file_chooser() as chooser:
            self.button("Attach").click()
        chooser.value.set_files(photo)

    def edit(self, old, new, ends="success"):
        with self.run(ends):
            self.page.locator(".user", has_text=old).get_by_role("button", name="Edit").click()
            self.page.get_by_label("New text").fill(new)
            self.page.get_by_label("New text").press("Enter")


class UseChat(Screen):
    name, last_event = "use-chat", r'/"type": ?"(finish|error)".*\n\n/'

    def ending(self, events):
        if events[-1]["type"] == "error":
            return next(x["data"]["code"] for x in events if x["type"] == "data-error")
        assert events[-1]["type"] == "finish"
        return "choices" if any(x["type"] == "data-choices" for x in events) else "success"
