"""Makes the samples beside it, which may never change.

Run it in an empty folder, with an earlier checkout on PYTHONPATH. `release_0_2` is from commit
3c51f59, and `before_chat_app` from 14bd5ab. A conversation's name is the secret in its cookie.
"""

import asyncio
import contextlib
import hashlib

from sqlalchemy.ext.asyncio import create_async_engine

from autograms_ctx import Attachment, Autogram, ModelError
from autograms_ctx.stores import SQLiteStore
from autograms_ctx.testing import ScriptedModel
from examples.booking import chatbot
from examples.shop.bot import support
from examples.shop.office import Office
from examples.shop.stand_in import StandIn

CENTURY = 3e9  # So that no deadline passes.
SHOP = {
    "greeted": [],
    "chatting": ["Where is order 1044?"],
    "photo": ["Refund order 1042"],
    "verdict": ["Refund order 1042", "(Photo)"],
    "paid": ["Refund order 1042", "(Photo)"],
    "colleague": ["A person"],
}


def id_of(secret):
    return hashlib.sha256(secret.encode()).hexdigest()


async def main():
    times = dict.fromkeys(["patience", "verdict_time", "colleague_time"], CENTURY)
    office = Office(create_async_engine("sqlite+aiosqlite:///shop.sqlite-office"), **times)
    await office.create_tables()
    async with SQLiteStore("shop.sqlite") as store:
        bot = Autogram(support, model=StandIn(), store=store)
        for name, script in SHOP.items():
            for text in ["", *script]:
                files = [Attachment("image/png", b"a teapot")] if text == "(Photo)" else []
                await bot.reply(text, conversation_id=id_of(name), attachments=files, deps=office)
        event = (await bot.load(id_of("paid"))).waiting.event
        failing = Autogram(support, model=ScriptedModel([ModelError("It is down.")]), store=store)
        with contextlib.suppress(ModelError):
            await failing.send_event(id_of("paid"), event, True, deps=office)
    await office.database.dispose()

    async with SQLiteStore("web.sqlite") as store:
        for text in ["", "book", "Ann", "Monday", "09:00", "yes", "book", "Guest"]:
            await Autogram(chatbot, store=store).reply(text, conversation_id="patient")


if __name__ == "__main__":
    asyncio.run(main())
