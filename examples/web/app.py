"""The booking bot as a web page. Any number of workers can serve it.

    pip install . fastapi uvicorn
    uvicorn examples.web.app:app --workers 2

CHAT_STORE is a SQLite file (web.db by default) or a postgresql:// URL.
"""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import FastAPI
from fastapi.responses import FileResponse

from autograms_ctx import Autogram, MemoryObject, get_turn, user_globals
from autograms_ctx.stores import open_store
from examples.booking import Calendar, Visit, chatbot
from examples.web.routes import add_chat

store = open_store(os.environ.get("CHAT_STORE", "web.db"))
bot = Autogram(chatbot, store=store)


class SharedCalendar(Calendar):
    """Stands in for the clinic's own system, with one more conversation in the same store.

    Its `user_globals` map each taken slot to the user who has it. Turns of one conversation run one
    at a time on all workers, so two users cannot get the same slot.
    """

    ID = "the calendar"  # No cookie can name it, as it has a space.

    async def taken(self) -> set[tuple[str, str]]:
        memory, user = await bot.load(self.ID), get_turn().conversation_id
        owners = memory.user_globals if memory else {}
        return {tuple(slot.split()) for slot, owner in owners.items() if owner != user}

    async def reserve(self, visit: Visit) -> bool:
        return await self._give(visit, get_turn().conversation_id)

    async def fill_if_new(self) -> None:
        """A store may have visits from before it had a calendar."""
        if await bot.load(self.ID) is None:
            for user in await store.conversations():
                for visit in (await bot.load(user) or MemoryObject()).user_globals.get(
                    "visits", []
                ):
                    await self._give(visit, user)

    async def _give(self, visit: Visit, user: str | None) -> bool:
        slot = f"{visit.day} {visit.time}"
        result = await bot.apply(
            conversation_id=self.ID, func=lambda: user_globals.setdefault(slot, user) == user
        )
        return result.func_return


def side_panel(memory: MemoryObject) -> dict:
    """The prompts are here to be looked at. A real site would keep them to itself."""
    return {"stack": [scope._asdict() for scope in memory.stack]}


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with store:
        await SharedCalendar().fill_if_new()
        yield


app = FastAPI(lifespan=lifespan)
add_chat(app, bot, deps=SharedCalendar(), extras=side_panel)


@app.get("/")
def page() -> FileResponse:
    return FileResponse(Path(__file__).with_name("index.html"))
