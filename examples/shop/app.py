"""A shop's support bot, with a page for customers and one for the supervisor.

    uvicorn examples.shop.app:app

It is set up by environment variables, which docs/how-to/shop.md lists.
"""

import asyncio
import hashlib
import logging
import os
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import FastAPI
from fastapi.responses import FileResponse
from sqlalchemy import URL, make_url
from sqlalchemy.ext.asyncio import create_async_engine

from autograms_ctx import Autogram, AutogramResult, Limits, Summarizer
from autograms_ctx.models import open_model
from autograms_ctx.otel import Tracing
from autograms_ctx.stores import open_store
from autograms_ctx.web import chat_app
from examples.shop.bot import support
from examples.shop.desk import desk
from examples.shop.office import Office
from examples.shop.stand_in import StandIn
from examples.web.page import add_page

DATABASE = os.environ.get("SHOP_DATABASE") or "shop.db"
MODEL = os.environ.get("SHOP_MODEL")
TOKEN = os.environ.get("SHOP_TOKEN") or secrets.token_urlsafe(16)

if os.environ.get("SHOP_BASE_URL") and not MODEL:
    raise ValueError("SHOP_BASE_URL needs SHOP_MODEL too, such as openai:NAME.")

log = logging.getLogger("uvicorn.error")  # The one that uvicorn prints.


def office_url() -> URL:
    """The same PostgreSQL database as the conversations', or a SQLite file beside theirs."""
    if DATABASE.startswith(("postgres://", "postgresql://")):
        return make_url(DATABASE).set(drivername="postgresql+psycopg")
    if "://" in DATABASE:
        raise ValueError("SHOP_DATABASE must be a file's path, or a postgresql:// URL.")
    return URL.create("sqlite+aiosqlite", database=os.path.expanduser(f"{DATABASE}-office"))


office = Office(
    create_async_engine(office_url(), pool_pre_ping=True),
    patience=float(os.environ.get("SHOP_PATIENCE") or Office.patience),
)
bot = Autogram(
    support,
    model=open_model(MODEL, base_url=os.environ.get("SHOP_BASE_URL")) if MODEL else StandIn(),
    store=open_store(DATABASE),
    deps=lambda conversation_id: office,
    limits=Limits(attachment_bytes=5_000_000),
    history=Summarizer(after_tokens=2000),
    observers=[Tracing()],
)


async def deliver(conversation_id: str, result: AutogramResult) -> None:
    """An open page finds a timer's text by itself. To reach a closed one, send an email here."""
    log.info("A timer has written to conversation %s.", conversation_id)


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    await office.create_tables()
    if not os.environ.get("SHOP_TOKEN"):
        log.info("SHOP_TOKEN is not set. Until this worker stops, /supervisor takes: %s", TOKEN)
    async with bot.store, asyncio.TaskGroup() as tasks:
        timers = tasks.create_task(bot.run_timers(deliver))
        yield
        timers.cancel()
    await office.database.dispose()


app = FastAPI(lifespan=lifespan)
app.include_router(desk(bot, office, TOKEN))
conversation_of = add_page(
    app,
    bot,
    Path(__file__).with_name("index.html"),
    cookie="shop",
    # Ids show in logs and traces, so an id must not be the secret that opens its conversation.
    id_of=lambda secret: hashlib.sha256(secret.encode()).hexdigest(),
)
chat = chat_app(
    bot,
    conversation=conversation_of,
    greet=True,
    state=lambda memory: {"stand_in": not MODEL},
    stop_on_disconnect=False,  # The page has no Stop button, and a reload should not act as one.
    follow_seconds=2,  # Ctrl+C waits for the open responses.
)
app.mount("/chat", chat)


@app.get("/supervisor")
def supervisors_page() -> FileResponse:
    return FileResponse(Path(__file__).with_name("supervisor.html"))
