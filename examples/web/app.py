"""The booking bot as a web page. Any number of workers can serve it.

    pip install . fastapi uvicorn
    uvicorn examples.web.app:app --workers 2

CHAT_STORE is a SQLite file (web.db by default) or a postgresql:// URL.
"""

import json
import logging
import os
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated

from fastapi import Cookie, FastAPI, HTTPException, Request, Response
from fastapi.responses import FileResponse, StreamingResponse
from pydantic import BaseModel, Field

from autograms_ctx import Autogram, MemoryObject, StaleTurnError
from autograms_ctx.stores import PostgresStore, SQLiteStore
from examples.booking import chatbot

LOCATION = os.environ.get("CHAT_STORE", "web.db")
store = (
    PostgresStore(LOCATION)
    if LOCATION.startswith("postgres") and "://" in LOCATION
    else SQLiteStore(LOCATION)
)
bot = Autogram(chatbot, store=store)


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with store:
        yield


app = FastAPI(lifespan=lifespan)
ConversationId = Annotated[str, Cookie()]


class Message(BaseModel):
    text: str = Field(min_length=1, max_length=2000)
    id: str = Field(min_length=1, max_length=100)  # A retry has the same, and is answered once.
    turn: int = Field(ge=0)  # What the page was showing. An old tab's buttons do nothing.


def view(memory: MemoryObject) -> dict:
    """The prompts are here for the side panel. A real site would keep them to itself."""
    return {
        "turn": memory.turn,
        "messages": memory.to_messages(),
        "buttons": memory.pending.data["buttons"] if memory.pending else [],
        "stack": [scope._asdict() for scope in memory.stack],
    }


async def load(conversation: str) -> MemoryObject | None:
    return await bot.load(conversation) if 0 < len(conversation) <= 64 else None


@app.get("/")
def page() -> FileResponse:
    return FileResponse(Path(__file__).with_name("index.html"))


@app.get("/state")
async def state(request: Request, response: Response, conversation: ConversationId = "") -> dict:
    """Whoever has an id has the conversation, so only ids that this server made are taken."""
    response.headers["Cache-Control"] = "no-store"
    if (memory := await load(conversation)) is None:
        conversation = secrets.token_urlsafe(24)
        _, memory = await bot.reply(conversation_id=conversation)
        secure = request.url.scheme == "https"
        response.set_cookie("conversation", conversation, 30 * 86400, httponly=True, secure=secure)
    return view(memory)


@app.post("/message")
async def send(message: Message, conversation: ConversationId = "") -> StreamingResponse:
    """Streams lines of JSON: each {"text"}, and at last a {"state"} or an {"error"}."""
    if await load(conversation) is None:
        raise HTTPException(401, "Reload the page to start a conversation.")

    async def events() -> AsyncIterator[str]:
        try:
            async with bot.stream(
                message.text,
                conversation_id=conversation,
                message_id=message.id,
                expect_turn=message.turn,
            ) as chunks:
                async for text in chunks:
                    yield json.dumps({"text": text}) + "\n"
            last = {"state": view(chunks.result.memory)}
        except StaleTurnError:
            last = {"state": view(await bot.load(conversation)), "stale": True}
        except Exception:
            logging.exception("A turn failed.")
            last = {"error": True}
        yield json.dumps(last) + "\n"

    return StreamingResponse(events(), media_type="application/x-ndjson")
