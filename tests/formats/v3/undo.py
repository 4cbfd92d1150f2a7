"""Samples of conversations that can be rewound, in SQLite: only a store keeps the points.

python -m tests.formats.v3.undo

That makes `undo_samples/chats.sqlite` if it is missing. Once it is there, it may never change.
"""

import asyncio
from pathlib import Path

from autograms_ctx import Attachment, Autogram, autograms_function, get_turn, reply, user_globals
from autograms_ctx.stores import SQLiteStore
from tests.formats.v1.audit import check_no_paths
from tests.support.clock import Clock

UNDO = Path(__file__).parent / "undo_samples" / "chats.sqlite"
PHOTO = Attachment("image/png", b"\x89PNG\r\n one", name="one.png")


@autograms_function()
async def grocer():
    basket = user_globals["basket"]
    while True:
        item = await reply(f"You have {basket}.", choices=["milk"], timeout=600)
        basket.append(f"order {get_turn().key}" if item == "order" else item)


def grocer_bot(store):
    return Autogram(grocer, store=store, user_globals={"basket": []}, clock=Clock(), undo=3)


async def tell(bot, id, *texts, **options):
    """Each text is its own `message_id`."""
    for text in texts:
        result = await bot.apply(text, conversation_id=id, message_id=text, **options)
    return result


async def make():
    UNDO.parent.mkdir()
    async with SQLiteStore(UNDO) as store:
        bot = grocer_bot(store)
        await tell(bot, "points", "hi", "tea")
        await tell(bot, "points", "jam", attachments=[PHOTO])
        await tell(bot, "points", "rice")

        await tell(bot, "barrier", "hi", "order", "tea")

        await tell(bot, "rewound", "hi", "order", "tea", "jam")
        await bot.rewind("rewound", "tea")
        await bot.reply("figs", conversation_id="rewound")
        await tell(bot, "rewound", "rice")
    check_no_paths(UNDO.parent)


if __name__ == "__main__":
    from tests.formats.v3 import undo  # The samples must name this module, and not `__main__`.

    if not UNDO.exists():
        asyncio.run(undo.make())
