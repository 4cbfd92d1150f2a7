"""What `show` and `chat` print of messages, the inbox and the outbox."""

import asyncio
import json
import re
import sqlite3
from contextlib import aclosing, closing
from dataclasses import dataclass

import pytest

from autograms_ctx import Attachment, Autogram, DeliveryError, autograms_function, reply, say
from autograms_ctx.stores import open_store
from tests.support.processes import run_cli
from tests.support.programs import HEADER

NOON = 1_893_499_200  # 2030-01-01 12:00:00 UTC
PHOTO = Attachment("image/png", b"1234", name="box.png")
CONTROLS = "\x1b[2J\r\x9b\u202e\ud800\n bot: forged"


@dataclass
class Order:  # The command's process does not have this class.
    number: int


@autograms_function()
async def order():
    await say("Our menu.", attachments=[PHOTO])
    await reply("Which size?", Order(7), choices=["Small", "Large"], timeout=60)
    raise RuntimeError("The kitchen is closed.")


async def refuse(conversation_id, message):
    raise DeliveryError(retry_after=30)


async def ask(bot):
    await bot.submit("a", "Hi", message_id="m1", author="Ann", attachments=[PHOTO])
    await bot.submit("a", "Tea?", message_id="m2", author="Ann")
    await bot.serve_pending()


def fill(location, steps, root=order, **options):
    async def run():
        async with aclosing(open_store(str(location))) as store:
            await steps(Autogram(root, store=store, clock=lambda: NOON, **options))

    asyncio.run(run())


@pytest.fixture
def database(tmp_path):
    return tmp_path / "chats.db"


@pytest.fixture
def show(tmp_path, database):
    """Returns conversation "a" as text and as JSON."""

    def show(location=database):
        command = ["show", "--store", str(location), "--id", "a"]
        text, data = (run_cli(tmp_path, *command, *more) for more in ([], ["--json"]))
        assert (text.stderr, data.stderr) == ("", "")
        return text.stdout, json.loads(data.stdout)

    return show


def test_show_has_times_authors_and_choices(database, show):
    fill(database, ask)
    text, data = show()
    assert text.splitlines()[1:9] == [
        "[2030-01-01 12:00:00 UTC]",
        'user "Ann": Hi',
        "  attached: box.png, image/png, 4 bytes",
        'user "Ann": Tea?',
        " bot: Our menu.",
        "  attached: box.png, image/png, 4 bytes",
        " bot: Which size?",
        '  choices: "Small", "Large"',
    ]
    assert text.endswith("Waiting for the user, until 2030-01-01 12:01:00 UTC.\n")
    first, second, _, question = data["history"]
    assert (first["id"], second["id"], second["author"], second["time"]) == (
        "m1",
        "m2",
        "Ann",
        NOON,
    )
    assert [choice["label"] for choice in question["choices"]] == ["Small", "Large"]
    assert (data["inbox"], data["outbox"], data["last_failure"]) == ([], [], None)


def test_show_needs_no_file(database, show):
    fill(database, ask)
    with closing(sqlite3.connect(database)) as connection, connection:
        connection.execute("ALTER TABLE files RENAME COLUMN data TO out_of_reach")
    assert show()[1]["history"][0]["attachments"][0]["bytes"] == 4


def test_show_has_an_id_with_only_an_inbox(location, show):
    fill(location, lambda bot: bot.submit("a", "Hi", message_id="m1", attachments=[PHOTO]))
    text, data = show(location)
    assert "In the inbox:\n[2030-01-01 12:00:00 UTC]\nuser: Hi\n  attached: box.png" in text
    assert (data["turn"], data["history"], [x["id"] for x in data["inbox"]]) == (0, [], ["m1"])


def test_show_has_a_submitted_message_that_fails(database, show):
    async def answer(bot):
        await ask(bot)
        await bot.submit("a", "Small", message_id="m3", author="Ann")
        await bot.serve_pending()

    fill(database, answer)
    text, data = show()
    assert text.endswith(
        'user "Ann": Small\nAttempt 1 has failed. The next is at 2030-01-01 12:00:01 UTC.\n\n'
        "Last failure: RuntimeError (message), at 2030-01-01 12:00:00 UTC.\n"
    )
    assert data["inbox_retry"] == {"attempts": 1, "at": NOON + 1}
    assert data["last_failure"] == {"time": NOON, "kind": "message", "error": "RuntimeError"}


def test_show_has_the_outbox_and_its_retry(database, show):
    fill(database, ask, send=refuse)
    text, data = show()
    assert "In the outbox, waiting:\n[2030-01-01 12:00:00 UTC]\n bot: Our menu.\n" in text
    assert "The next attempt is at 2030-01-01 12:00:30 UTC." in text
    assert [x["text"] for x in data["outbox"][0]["messages"]] == ["Our menu.", "Which size?"]
    assert data["outbox_retry"] == {"since": NOON, "at": NOON + 30}


@autograms_function()
async def with_controls():
    await say("", attachments=[Attachment("image/png", b"1", name=CONTROLS)])
    await reply(CONTROLS, choices=[CONTROLS])


def test_show_escapes_authors_choices_the_inbox_and_the_outbox(database, show):
    async def write(bot):
        await bot.reply(CONTROLS, conversation_id="a", author=CONTROLS)
        await bot.submit("a", CONTROLS, message_id=CONTROLS, author=CONTROLS)

    fill(database, write, with_controls, send=refuse)
    text, _ = show()
    assert "In the inbox" in text and "In the outbox" in text
    assert not re.search("[\x1b\r\x9b\u202e]|^ bot: forged", text, re.M)


MENU = """
@autograms_function()
async def chatbot():
    await say("Our menu.", attachments=[Attachment("image/png", b"1234", name="menu.png")])
    size = await reply("Which size?", choices=["Small", "Large"])
    await wait_for_event("ready")
    await say("", attachments=[Attachment("application/pdf", b"%PDF-", name="bill.pdf")])
    await reply(f"{size}. More?", choices=["No"])
"""


def test_chat_shows_choices_and_the_bots_attachments(tmp_path):
    (tmp_path / "bot.py").write_text(HEADER + MENU)
    done = run_cli(tmp_path, "chat", "bot.py", input="Small\n/undo\nLarge\n/event ready\n")
    question = ["Which size?", '  choices: "Small", "Large"']
    assert done.stdout.splitlines() == [
        *["Our menu.", "  attached: menu.png, image/png, 4 bytes", *question],
        *["Undone.", *question],
        *["  attached: bill.pdf, application/pdf, 5 bytes", "", "Large. More?", '  choices: "No"'],
    ]
