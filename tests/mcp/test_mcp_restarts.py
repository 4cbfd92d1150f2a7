"""A server in a process of its own asks two questions in one call, while processes come and go."""

import signal
import sys

import anyio
import pytest

from tests.mcp import booking_bot, booking_server
from tests.support.processes import run_module
from tests.support.services import Server, free_port, listens

FIRST, SECOND = "theatre asks: How many seats?", "theatre asks: Is 20 euros all right?"


class Theatre:
    def __init__(self, folder):
        self.folder, self.port = folder, free_port()
        command = [sys.executable, booking_server.__file__, folder, self.port]
        self.server = Server(command, lambda: listens(self.port))
        (folder / "bookings").touch()

    def in_new_process(self, text, id):
        return run_module(booking_bot.__name__, self.folder, str(self.port), text, id)

    def here(self, text, id):
        return anyio.run(booking_bot.take_turn, self.folder, self.port, text, id, backend="trio")

    def bookings(self):
        return (self.folder / "bookings").read_text().splitlines()


@pytest.fixture
def theatre(tmp_path):
    with (theatre := Theatre(tmp_path)).server:
        yield theatre


def test_each_step_in_a_new_process_has_its_effect_once(theatre):
    assert theatre.in_new_process("pay to Ann", "1") == FIRST
    assert theatre.in_new_process("2", "2") == SECOND and theatre.bookings() == []
    assert theatre.in_new_process("yes", "3") == "Booked 2."
    assert theatre.here("yes", "3") == "Booked 2." and theatre.bookings() == ["2 Ann"]


def test_a_late_answer_is_an_error_and_the_call_can_be_made_afresh(theatre):
    assert [theatre.here("pay to Ann", "1"), theatre.here("2", "2")] == [FIRST, SECOND]
    theatre.server.kill()
    theatre.server.start()
    text = theatre.here("yes", "3")
    assert text.startswith("Failed:") and "expired" in text and "may have come too late" in text
    assert theatre.bookings() == []
    said = [theatre.here(text, text) for text in ("pay to Ann", "two", "yes")]
    assert said == [FIRST, SECOND, "Booked 2."] and theatre.bookings() == ["2 Ann"]


def test_a_kill_between_the_effect_and_its_commit(theatre):
    assert [theatre.here("pay to Ann", "1"), theatre.here("2", "2")] == [FIRST, SECOND]
    arguments = theatre.folder, str(theatre.port), "yes", "3", "victim"
    run_module(booking_bot.__name__, *arguments, status=-signal.SIGKILL)
    assert "It may have had some of its effects" in theatre.here("yes", "3")
    assert theatre.bookings() == ["2 Ann"]
