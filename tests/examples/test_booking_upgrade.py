"""Conversations that an earlier booking example has stored start over, and keep their visits."""

import shutil

import pytest

from tests.examples.serving import Client, clinic
from tests.support.processes import run
from tests.support.services import ROOT

FIRST_VISIT = ["book", "Ann", "Monday", "09:00", "yes"]
SECOND_VISIT = ["book", "Guest", "Friday", "08:45", "yes"]
EXPLANATION = "Sorry, I was updated and must start over."
at_each_question = pytest.mark.parametrize("answered", range(len(SECOND_VISIT)))

STORE = f"""
import asyncio, contextlib
from autograms_ctx import Autogram
from autograms_ctx.stores import SQLiteStore
from examples import booking

async def main():
    async with SQLiteStore("web.db") as store:
        bot = Autogram(booking.chatbot, store=store)
        for answered in range({len(SECOND_VISIT)}):
            for text in ["", *{FIRST_VISIT}, *{SECOND_VISIT}[:answered]]:
                await bot.reply(text, conversation_id=str(answered))
        for text in ["", "book", "Bo", "Tuesday", "14:00"]:
            await bot.reply(text, conversation_id="checkpoint")
        booking.reply = None  # The turn books the visit, and then fails at the menu.
        with contextlib.suppress(TypeError):
            await bot.reply("yes", conversation_id="checkpoint")

asyncio.run(main())
"""


@pytest.fixture(scope="module", params=["release", "before forms"])
def earlier(request, tmp_path_factory):
    """A folder with an earlier example, and a library that runs it."""
    folder = tmp_path_factory.mktemp("earlier")
    if request.param == "release":
        library = request.getfixturevalue("release")
        example = f"{library}/examples/booking.py"
    else:
        library, example = ROOT, ROOT / "tests/formats/booking_before_forms.py"
    (folder / "examples").mkdir()
    (folder / "examples/__init__.py").touch()
    shutil.copy(example, folder / "examples/booking.py")
    return folder, library


@at_each_question
def test_in_the_terminal(earlier, tmp_path, answered):
    folder, library = earlier
    first = "\n".join([*FIRST_VISIT, *SECOND_VISIT[:answered]])
    rest = "\n".join([SECOND_VISIT[answered], *SECOND_VISIT, "show"])
    begun = run(library, folder / "examples/booking.py", cwd=tmp_path, lines=first)
    ended = run(ROOT, ROOT / "examples/booking.py", cwd=tmp_path, lines=rest)
    assert (begun.stderr, ended.stderr) == ("", "")
    assert ended.stdout.split("> ")[1].startswith(EXPLANATION)
    assert ended.stdout.count(EXPLANATION) == 1
    assert "> Ann, Monday at 09:00\nGuest, Friday at 08:45\n\n" in ended.stdout


@pytest.fixture(scope="module")
def server(earlier):
    folder, library = earlier
    assert run(library, "-c", STORE, cwd=folder).stderr == ""
    with clinic(folder / "web.db") as server:
        yield server


@at_each_question
def test_on_the_web(server, answered):
    with Client(server, conversation=str(answered)) as client:
        assert "Booked: Ann, Monday at 09:00." in "".join(client.texts())
        assert client.say(SECOND_VISIT[answered]).startswith(EXPLANATION)
        assert client.choices() == ["Book", "Show my visits"]
        assert client.say("show").startswith("Ann, Monday at 09:00\n\n")


def test_a_visit_whose_turn_failed_after_its_checkpoint_is_booked_once(server):
    with Client(server, conversation="checkpoint") as client:
        assert EXPLANATION in client.say("hello")
        assert client.texts().count("Booked: Bo, Tuesday at 14:00.") == 1
        assert client.say("show").startswith("Bo, Tuesday at 14:00\n\n")


def test_an_earlier_visit_keeps_its_slot(server):
    with Client(server) as client:
        client.visit(), client.say("book"), client.say("Guest"), client.say("Monday")
        assert client.choices() == ["11:30"]
