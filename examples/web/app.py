"""The booking bot as a web page. Any number of workers can serve it.

    pip install ".[web]" fastapi uvicorn
    uvicorn examples.web.app:app --workers 2

CHAT_STORE is a SQLite file (web.db by default) or a postgresql:// URL.
"""

import os
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import FastAPI

from autograms_ctx import Autogram, MemoryObject, get_turn, user_globals
from autograms_ctx.stores import open_store
from autograms_ctx.web import chat_app
from examples.booking import Calendar, Visit, chatbot
from examples.web.page import add_page

store = open_store(os.environ.get("CHAT_STORE", "web.db"))
bot = Autogram(chatbot, store=store, deps=lambda id: SharedCalendar(), on_code_change="restart")
HOLD_SECONDS = 2 * bot.limits.turn_seconds  # By then, a turn has either committed or failed.


class SharedCalendar(Calendar):
    """Stands in for the clinic's own system, with one more conversation in the same store.

    Its `user_globals` map each slot to the user who last reserved it, and the end of that hold.
    After that, only a visit in the user's conversation keeps the slot, so a crash blocks none.
    Turns of one conversation run one at a time on all workers, so two users cannot get one slot.
    """

    ID = "the reservations"  # No cookie can name it, as it has a space.

    async def taken(self) -> set[tuple[str, str]]:
        holds = (await bot.load(self.ID) or MemoryObject()).user_globals
        return await taken_from(get_turn().conversation_id, holds)

    async def reserve(self, visit: Visit) -> bool:
        user, slot = get_turn().conversation_id, (visit.day, visit.time)

        async def hold() -> bool:
            if is_free := slot not in await taken_from(user, user_globals):
                user_globals[" ".join(slot)] = user, bot.clock() + HOLD_SECONDS
            return is_free

        return (await bot.apply(conversation_id=self.ID, func=hold)).func_return

    async def fill_if_new(self) -> None:
        """A store may have visits from before it had this calendar."""

        async def fill() -> None:
            for user in () if user_globals else await store.conversations():
                for slot in await slots_of(user):
                    user_globals.setdefault(" ".join(slot), (user, 0))

        await bot.apply(conversation_id=self.ID, func=fill)


async def slots_of(user: str) -> set[tuple[str, str]]:
    memory = await bot.load(user) or MemoryObject()
    return {(visit.day, visit.time) for visit in memory.user_globals.get("visits", [])}


async def taken_from(user: str | None, holds: Mapping) -> set[tuple[str, str]]:
    """The slots that other users hold or have booked."""
    others = {tuple(slot.split()): hold for slot, hold in holds.items() if hold[0] != user}
    return {
        slot
        for slot, (owner, until) in others.items()
        if bot.clock() < until or slot in await slots_of(owner)
    }


def side_panel(memory: MemoryObject) -> dict:
    """The prompts are here to be looked at. A real site would keep them to itself."""
    return {"stack": [scope._asdict() for scope in memory.stack]}


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with store:
        await SharedCalendar().fill_if_new()
        yield


app = FastAPI(lifespan=lifespan)
chat = chat_app(
    bot,
    conversation=add_page(app, bot, Path(__file__).with_name("index.html"), cookie="conversation"),
    greet=True,
    state=side_panel,
    stop_on_disconnect=False,  # The page has no Stop button, and a reload should not act as one.
    follow_seconds=2,  # Ctrl+C waits for the open responses.
)
app.mount("/chat", chat)
