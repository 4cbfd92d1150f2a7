"""What the booking bot understands, and its routes."""

import asyncio
from types import SimpleNamespace

import anyio
import pytest

from autograms_ctx import Autogram
from autograms_ctx.stores import SQLiteStore
from examples.booking import SLOTS, Calendar, chatbot
from examples.web import app
from tests.examples.serving import Client, clinic
from tests.support.processes import run
from tests.support.services import ROOT

BOOK = ["", "book", "Guest", "Monday", "09:00", "yes"]


async def talk(bot, *texts, user="guest", deps=None):
    """The answer to the last text, with its choices in brackets."""
    for text in texts:
        result = await bot.apply(text, conversation_id=user, deps=deps)
    labels = ", ".join(choice.label for choice in result.said[-1].choices)
    return result.reply + f" ({labels})" * bool(labels)


async def last_reply(*script):
    return await talk(Autogram(chatbot), *script)


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("step", "text", "answer"),
    [
        (1, "Book a visit", "Who is"),
        (2, "cancel it", "Cancelled. No new visit"),
        (2, "Cancel.", "Cancelled. No new visit"),
        (2, "🦷🦷", "Please give a name"),
        (2, "李明", "Which day"),
        (2, "I want to cancel", "Cancelled. No new visit"),
        (2, "Ann Lee, Tuesday at 16:15", "Book Ann Lee, Tuesday at 16:15?"),
        (3, "Monday.", "What time suits you? (09:00, 11:30)"),
        (3, "mon", "Do you mean Monday?"),
        (3, "not Monday", "Sorry"),
        (4, "9:00", "Book Guest, Monday at 09:00?"),
        (4, "at 9", "Book Guest, Monday at 09:00?"),
        (4, "9am", "Book Guest, Monday at 09:00?"),
        (4, "actually Tuesday", "What time suits you? (14:00, 16:15)"),
        (4, "9:30", "Sorry"),
        (4, "1", "Sorry"),
        (5, "yes please", "Booked: Guest, Monday at 09:00."),
        (5, "ok", "Booked: Guest, Monday at 09:00."),
        (5, "no, 11:30", "Book Guest, Monday at 11:30?"),
        (5, "No, thanks!", "What would you like to change? (Name, Day, Time, Cancel)"),
        (6, "cancel", "Your visits stay booked."),
    ],
)
async def test_what_a_person_types(step, text, answer):
    assert (await last_reply(*BOOK[:step], text)).startswith(answer)


@pytest.mark.anyio
@pytest.mark.parametrize("step", [4, 5])
async def test_another_day_keeps_the_name_and_asks_for_a_time(step):
    bot = Autogram(chatbot)
    answer = await talk(bot, *BOOK[:step], "actually Tuesday")
    assert answer.endswith("What time suits you? (14:00, 16:15)")
    assert (await talk(bot, "16:15", "yes")).startswith("Booked: Guest, Tuesday at 16:15.")


@pytest.mark.anyio
async def test_a_no_can_end_the_booking():
    bot = Autogram(chatbot)
    assert (await talk(bot, *BOOK[:5], "No, thanks!", "Cancel")).startswith("Cancelled.")
    assert (await talk(bot, "show")).startswith("No visits yet.")


@pytest.mark.anyio
async def test_a_taken_slot_is_not_offered():
    assert await last_reply(*BOOK, "book", "Guest", "Monday") == "What time suits you? (11:30)"


@pytest.mark.anyio
async def test_a_full_day_is_not_offered_and_a_full_week_is_said():
    script = [""]
    for day, time in [("fri", "8"), ("mon", "9"), ("mon", "11"), ("tue", "14"), ("tue", "16")]:
        script += ["book", "Guest", day, "yes", time, "yes"]
    assert await last_reply(*script[:9]) == "Which day suits you? (Monday, Tuesday)"
    assert (await last_reply(*script, "book")).startswith("Sorry, there is no free slot")


class Contested(Calendar):
    """Others have the slots in `lost`. Unless `is_known`, that shows only when reserving."""

    def __init__(self, lost, is_known):
        self.lost, self.is_known = lost, is_known

    async def taken(self):
        return self.lost if self.is_known else set()

    async def reserve(self, visit):
        self.is_known = True
        return (visit.day, visit.time) not in self.lost


def all_of(*days):
    return {(day, time) for day in days for time in SLOTS[day]}


@pytest.mark.anyio
@pytest.mark.parametrize("is_known", [True, False], ids=["before the yes", "after the yes"])
class TestASlotThatIsTakenMeanwhile:
    async def lose(self, lost, is_known):
        self.bot, self.calendar = Autogram(chatbot), Contested(lost, is_known)
        await talk(self.bot, *BOOK[:5])
        return await self.say("yes")

    async def say(self, *texts):
        return await talk(self.bot, *texts, deps=self.calendar)

    async def test_only_the_time_is_asked_again(self, is_known):
        answer = await self.lose({("Monday", "09:00")}, is_known)
        assert answer.startswith("Sorry") and answer.endswith("What time suits you? (11:30)")
        assert await self.say("11:30") == "Book Guest, Monday at 11:30? (Yes, No)"
        assert (await self.say("yes", "show")).startswith("Guest, Monday at 11:30\n\n")

    async def test_the_day_is_asked_again_if_it_is_full(self, is_known):
        answer = await self.lose(all_of("Monday"), is_known)
        assert answer.startswith("Sorry")
        assert answer.endswith("Which day suits you? (Tuesday, Friday)")
        assert await self.say("Friday", "08:45") == "Book Guest, Friday at 08:45? (Yes, No)"

    async def test_the_booking_ends_if_the_week_is_full(self, is_known):
        answer = await self.lose(all_of(*SLOTS), is_known)
        assert "no free slot this week. No new visit was booked." in answer
        assert (await self.say("show")).startswith("No visits yet.")


CRASH = """
import asyncio, os
from autograms_ctx.stores import SQLiteStore
from examples.web import app

class Dying(app.SharedCalendar):
    async def reserve(self, visit):
        os._exit(9 if await super().reserve(visit) else 1)

app.bot = app.bot.replace(store=SQLiteStore("web.db", lease_seconds=1))
asyncio.run(app.bot.reply("yes", conversation_id="guest", deps=Dying()))
"""


@pytest.fixture
async def web(tmp_path, monkeypatch):
    """The web example's bot and calendar, in this process. `web.later()` lets a hold run out."""
    async with SQLiteStore(tmp_path / "web.db") as store:
        bot = app.bot.replace(store=store)
        monkeypatch.setattr(app, "bot", bot)

        def later():
            then = bot.clock() + app.HOLD_SECONDS
            app.bot = bot.replace(clock=lambda: then)

        yield SimpleNamespace(bot=bot, later=later)


@pytest.fixture
async def crashed(web, tmp_path):
    """The process that had the guest's yes has died between the reservation and the commit."""
    await talk(web.bot, *BOOK[:5])
    assert run(ROOT, "-c", CRASH, cwd=tmp_path).returncode == 9
    return web


async def times_on_monday(bot):
    return await talk(bot, *BOOK[:4], user="other")


@pytest.mark.anyio
async def test_after_a_crash_cancel_is_told_that_the_visit_is_booked(crashed):
    assert (await talk(crashed.bot, "cancel")).startswith("Booked: Guest, Monday at 09:00.")
    assert (await talk(crashed.bot, "show")).startswith("Guest, Monday at 09:00\n\n")
    crashed.later()
    assert await times_on_monday(crashed.bot) == "What time suits you? (11:30)"


@pytest.mark.anyio
async def test_a_slot_is_held_for_a_turn_that_may_still_commit(crashed):
    assert await times_on_monday(crashed.bot) == "What time suits you? (11:30)"


@pytest.mark.anyio
async def test_after_a_crash_the_slot_of_a_user_who_stays_away_comes_free(crashed):
    crashed.later()
    assert (await talk(crashed.bot, *BOOK, user="other")).startswith("Booked")
    answer = await talk(crashed.bot, "hello")
    assert answer == "Sorry, that slot has just been taken.\n\nWhat time suits you? (11:30)"


@pytest.mark.anyio
async def test_of_many_who_say_yes_at_once_one_gets_the_slot(web):
    answers = []

    async def agree(user):
        answers.append(await talk(web.bot, "yes", user=user))

    for user in "abcd":
        await talk(web.bot, *BOOK[:5], user=user)
    async with anyio.create_task_group() as tasks:
        for user in "abcd":
            tasks.start_soon(agree, user)
    assert sum(x.startswith("Booked") for x in answers) == 1
    assert sum(x.endswith("What time suits you? (11:30)") for x in answers) == 3


def test_the_terminal_shows_the_choices_also_after_a_restart(tmp_path):
    first = run(ROOT, ROOT / "examples/booking.py", cwd=tmp_path, lines="book\nGuest\n")
    second = run(ROOT, ROOT / "examples/booking.py", cwd=tmp_path)
    assert (first.stderr, second.stderr) == ("", "")
    assert second.stdout == "Which day suits you? [Monday] [Tuesday] [Friday]\n> "
    assert first.stdout.endswith(second.stdout)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with clinic(tmp_path_factory.mktemp("clinic") / "web.db") as server:
        yield server


@pytest.fixture
def client(server):
    with Client(server) as client:
        client.visit()
        yield client


def question(client):
    return client.texts()[-1], client.choices()


def test_two_users_cannot_book_one_slot(server, client):
    with Client(server) as other:
        other.visit()
        for text in BOOK[1:-1]:
            client.say(text), other.say(text)
        assert client.say("yes").startswith("Booked")
        assert other.say("yes").startswith("Sorry")
        assert question(other) == ("What time suits you?", ["11:30"])


def test_no_cookie_names_the_calendar(server):
    with Client(server, conversation='"the reservations"') as stranger:
        assert stranger.refusal("hi") == "forbidden"


def test_a_visit_from_before_the_calendar_keeps_its_slot(tmp_path):
    old = Autogram(chatbot, store=SQLiteStore(tmp_path / "web.db"))
    for text in BOOK:
        asyncio.run(old.reply(text, conversation_id="earlier"))
    asyncio.run(old.store.aclose())
    with clinic(tmp_path / "web.db") as server, Client(server) as client:
        client.visit(), client.say("book"), client.say("Guest")
        client.say("Monday")
        assert question(client) == ("What time suits you?", ["11:30"])


def test_each_visit_renews_the_cookie(client):
    secret, response = client.cookies["conversation"], client.get("")
    assert response.cookies["conversation"] == secret
    assert f"Max-Age={30 * 86400}" in response.headers["Set-Cookie"]
