"""Samples of a bot with `send`. `served_samples/` has each as JSON, and all in one SQLite file.

Only the SQLite file has the inboxes, and the files apart from the log. `pushed.json` is the steps
of `chosen` with the optional key `pushed`, and is not in that file.
"""

from pathlib import Path

from autograms_ctx import (
    Attachment,
    Autogram,
    DeliveryError,
    autograms_function,
    extract_last_attachments,
    get_turn,
    reply,
    say,
    wait_for_event,
)
from tests.support.clock import Clock

SERVED = Path(__file__).parent / "served_samples"
PHOTO = Attachment("image/png", b"\x89PNG\r\n one", name="one.png")
OTHER_PHOTO = Attachment("image/png", b"\x89PNG\r\n two")
NOTE = Attachment("text/plain", b"No sugar.", name="note.txt")


@autograms_function()
async def cafe():
    await say("Welcome.", attachments=extract_last_attachments())
    drink = await reply("Tea or coffee?", choices=["Tea", "Coffee"])
    if get_turn().deps == "down":
        raise ConnectionError
    await say(f"{drink}, then.", attachments=extract_last_attachments())
    await wait_for_event("paid:1", data={"drink": drink})


class Cafe:
    """A worker for one conversation. `send` raises each of `errors` that is not None."""

    def __init__(self, id, store=None, now=1000.0):
        self.id, self.sent, self.errors, self.deps = id, [], [], "up"
        self.bot = Autogram(
            cafe, store=store, clock=Clock(now), send=self._send, deps=lambda _: self.deps
        )

    async def _send(self, id, message):
        if self.errors and (error := self.errors.pop(0)):
            raise error
        if id == self.id:
            self.sent.append(message)

    async def submit(self, message_id, text="", **options):
        await self.bot.submit(self.id, text, message_id=message_id, **options)

    async def tell(self, message_id, text="", **options):
        await self.submit(message_id, text, **options)
        await self.bot.serve_pending()


async def burst(chat):
    await chat.submit("m1", "Hello.", author="Ann", attachments=[PHOTO])
    await chat.tell("m2", "Look.", author="Ann", attachments=[NOTE])


async def authors(chat):
    await chat.submit("m1", "Hello.", author="Ann")
    await chat.tell("m2", "Me too.", author="Bob")


async def chosen(chat):
    await chat.tell("m1", "Hello.")
    await chat.tell("m2", choice=chat.sent[-1].choices[1])


async def outbox_retry(chat):
    chat.errors = [None, DeliveryError(retry_after=30)]
    await chat.tell("m1", "Hello.")


async def lost_question(chat):
    chat.errors = [None, DeliveryError(permanent=True)]
    await chat.tell("m1", "Hello.")


async def inbox_retry(chat):
    await chat.tell("m1", "Hello.")
    chat.deps = "down"
    await chat.tell("m2", "Water", attachments=[OTHER_PHOTO])
    await chat.submit("m3", "Anyone?", author="Bob")


async def waiting_choice(chat):
    await chat.tell("m1", "Hello.")
    await chat.submit("m2", choice=chat.sent[-1].choices[0])


# In this order, so that no worker serves what another sample has left waiting.
STEPS = {
    steps.__name__: steps
    for steps in (burst, authors, chosen, outbox_retry, lost_question, inbox_retry, waiting_choice)
}
