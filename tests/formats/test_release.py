"""The last release and this code, each in its own process, on the same data."""

import pytest

from autograms_ctx import Autogram
from tests.support.processes import run
from tests.support.services import ROOT, open_store
from tests.support.talk import contents

# The release's example after many edits, with a migration. Today's example starts such
# conversations over, as tests/examples/test_booking_upgrade.py shows.
EDITED_BOOKING = ROOT / "tests/formats/booking_before_forms.py"

ONE_TURN = """
import asyncio, sys
from autograms_ctx import Autogram
from tests.support.services import open_store

async def main():
    async with open_store(sys.argv[1]) as store:
        await Autogram(lambda: "old", store=store).reply("hi", conversation_id="a")

asyncio.run(main())
"""


@pytest.mark.asyncio
async def test_the_release_refuses_a_store_that_has_moved_on(release, location, tmp_path):
    assert run(release, "-c", ONE_TURN, location, cwd=tmp_path).stderr == ""
    async with open_store(location) as store:
        bot = Autogram(lambda: "new", store=store)
        await bot.reply("hi", conversation_id="a")
        before = await store.read("a", None)
        refused = run(release, "-c", ONE_TURN, location, cwd=tmp_path).stderr
        assert await store.read("a", None) == before
        _, memory = await bot.reply("hi", conversation_id="a")
    assert refused.endswith("version 3, and this release reads up to 1. Upgrade autograms-ctx.\n")
    assert [record[:3] for record in before.turns] == ["[1,", "[3,"]
    assert contents(memory)[1::2] == ["old", "new", "new"]


@pytest.mark.asyncio
async def test_the_release_refuses_new_json(release, tmp_path):
    _, memory = await Autogram(lambda: "new").reply("hi")
    code = "from autograms_ctx import MemoryObject; MemoryObject.from_json(input())"
    refused = run(release, "-c", code, cwd=tmp_path, lines=memory.to_json()).stderr
    assert refused.endswith("Upgrade autograms-ctx.\n")


def test_a_booking_that_the_release_began_goes_on(release, tmp_path):
    first, rest = "book\nGuest\nTuesday\n", "16\nyes\nshow\n"
    begun = run(release, f"{release}/examples/booking.py", cwd=tmp_path, lines=first)
    ended = run(ROOT, EDITED_BOOKING, cwd=tmp_path, lines=rest)
    assert (begun.stderr, ended.stderr) == ("", "")
    assert ended.stdout.startswith("What time on Tuesday?")
    assert "Booked: Guest, Tuesday at 16:15." in ended.stdout
    assert "> Guest, Tuesday at 16:15\n" in ended.stdout


@pytest.mark.parametrize("answered", range(6))
def test_an_edited_booking_example_goes_on_from_each_of_the_releases_questions(
    release, tmp_path, answered
):
    lines = ["book\n", "Guest\n", "Friday\n", "08:45\n", "yes\n", "show\n"]
    first, rest = "".join(lines[:answered]), "".join(lines[answered:])
    run(release, f"{release}/examples/booking.py", cwd=tmp_path, lines=first)
    ended = run(ROOT, EDITED_BOOKING, cwd=tmp_path, lines=rest)
    assert (ended.stderr, "> Guest, Friday at 08:45\n" in ended.stdout) == ("", True)
