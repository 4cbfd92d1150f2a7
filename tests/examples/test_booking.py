"""What the booking bot understands, and its routes."""

import asyncio

import pytest

from autograms_ctx import Autogram
from autograms_ctx.stores import SQLiteStore
from autograms_ctx.testing import play
from examples.booking import chatbot
from tests.examples.serving import Client, clinic

BOOK = ["", "book", "Guest", "Monday", "09:00", "yes"]


async def last_reply(*script):
    (transcript,) = await play(Autogram(chatbot), [script])
    return transcript.replies[-1]


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("step", "text", "answer"),
    [
        (1, "Book a visit", "Who is"),
        (2, "cancel it", "Cancelled. No new visit"),
        (2, "Cancel.", "Cancelled. No new visit"),
        (2, "🦷🦷", "Please give a name"),
        (2, "李明", "Which day"),
        (3, "Monday.", "What time on Monday?"),
        (3, "not Monday", "Sorry"),
        (4, "9:00", "Book Guest, Monday at 09:00?"),
        (4, "at 9", "Book Guest, Monday at 09:00?"),
        (4, "9:30", "Sorry"),
        (4, "1", "Sorry"),
        (5, "yes please", "Booked: Guest, Monday at 09:00."),
        (5, "No, thanks!", "Cancelled."),
        (6, "cancel", "Your visits stay booked."),
    ],
)
async def test_what_a_person_types(step, text, answer):
    assert (await last_reply(*BOOK[:step], text)).startswith(answer)


@pytest.mark.anyio
async def test_a_taken_slot_is_not_offered():
    assert await last_reply(*BOOK, "book", "Guest", "Monday") == "What time on Monday? (11:30)"


@pytest.mark.anyio
async def test_a_full_day_is_not_offered_and_a_full_week_is_said():
    script = [""]
    for day, time in [("fri", "8"), ("mon", "9"), ("mon", "11"), ("tue", "14"), ("tue", "16")]:
        script += ["book", "Guest", day, time, "yes"]
    assert await last_reply(*script[:8]) == "Which day suits you? (Monday, Tuesday)"
    assert (await last_reply(*script, "book")).startswith("Sorry, there is no free slot")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with clinic(tmp_path_factory.mktemp("clinic") / "web.db") as server:
        yield server


@pytest.fixture
def client(server):
    with Client(server) as client:
        client.get("state")
        yield client


def test_two_users_cannot_book_one_slot(server, client):
    with Client(server) as other:
        other.get("state")
        for text in BOOK[1:-1]:
            client.say(text), other.say(text)
        assert client.say("yes").startswith("Booked")
        assert other.say("yes").startswith("Sorry, that slot has been taken.")
        other.say("book"), other.say("Guest")
        assert other.say("Monday") == "What time on Monday? (11:30)"
        other.cookies.clear()
        stranger = other.get("state", headers={"Cookie": 'conversation="the calendar"'})
        assert stranger.cookies["conversation"] != '"the calendar"'


def test_a_visit_from_before_the_calendar_keeps_its_slot(tmp_path):
    old = Autogram(chatbot, store=SQLiteStore(tmp_path / "web.db"))
    for text in BOOK:
        asyncio.run(old.reply(text, conversation_id="earlier"))
    asyncio.run(old.store.aclose())
    with clinic(tmp_path / "web.db") as server, Client(server) as client:
        client.get("state"), client.say("book"), client.say("Guest")
        assert client.say("Monday") == "What time on Monday? (11:30)"


@pytest.mark.parametrize("method", ["GET", "POST"])
def test_each_use_renews_the_cookie(client, method):
    secret, route = client.cookies["conversation"], "state" if method == "GET" else "message"
    response = client.request(method, route, json={"text": "hi", "id": "1", "turn": 1})
    assert response.cookies["conversation"] == secret
    assert f"Max-Age={30 * 86400}" in response.headers["Set-Cookie"]


@pytest.mark.parametrize("body", ['"text": "\\ud83d", "id": "1"', '"text": "hi", "id": "\\ud83d"'])
def test_a_lone_surrogate_is_refused_with_its_cause(client, body):
    headers = {"Content-Type": "application/json"}
    response = client.post("message", content=f'{{{body}, "turn": 1}}', headers=headers)
    assert (response.status_code, response.json()["detail"][0]["type"]) == (422, "string_unicode")
