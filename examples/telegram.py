"""A Telegram bot on aiogram. docs/how-to/telegram.md says how to run it."""

import asyncio
import hmac
import logging
import os
import traceback
from contextlib import suppress
from datetime import timedelta

from aiogram import Bot, Dispatcher, F, exceptions, methods, types
from aiogram.client.session.aiohttp import AiohttpSession
from aiogram.client.telegram import TelegramAPIServer
from aiohttp import web

from autograms_ctx import (
    Attachment,
    Autogram,
    DeliveryError,
    LimitError,
    StaleTurnError,
    WaitTimeout,
    autograms_function,
    reply,
    say_instruction,
)
from autograms_ctx.models import open_model
from autograms_ctx.stores import open_store

logger = logging.getLogger(__name__)

REFUSALS = (  # The same request would be refused again.
    exceptions.TelegramBadRequest,
    exceptions.TelegramEntityTooLarge,
    exceptions.TelegramForbiddenError,
    exceptions.TelegramMigrateToChat,
)


@autograms_function()
async def chatbot():
    while True:
        await say_instruction("Answer the user.")
        try:
            await reply("Did that help?", choices=["Yes", "No"], timeout=timedelta(hours=1))
        except WaitTimeout:
            await reply("I am still here if you need me.")


def conversation_of(message):
    """A chat is one conversation, and so is each topic of a forum."""
    in_topic = getattr(message, "is_topic_message", False)  # An inaccessible message lacks this.
    return f"{message.chat.id}/{message.message_thread_id if in_topic else ''}"


def address_of(conversation_id):
    chat, _, topic = conversation_id.partition("/")
    return {"chat_id": int(chat), "message_thread_id": int(topic) if topic else None}


def author_of(sender):
    return f"{sender.full_name} ({sender.id})"  # Anyone can take a name, but not an id.


def request_for(piece, to):
    """With `send_chars`, a piece of a message is one attachment, or text with any choices."""
    for file in piece.attachments:
        content = file.url or types.BufferedInputFile(file.data, file.name or "file")
        if file.media_type in ("image/jpeg", "image/png"):
            return methods.SendPhoto(photo=content, **to)
        return methods.SendDocument(document=content, **to)
    rows = [
        [types.InlineKeyboardButton(text=x.label, callback_data=x.token)] for x in piece.choices
    ]
    buttons = types.InlineKeyboardMarkup(inline_keyboard=rows) if rows else None
    plain = {"parse_mode": None, "link_preview_options": types.LinkPreviewOptions(is_disabled=True)}
    return methods.SendMessage(text=piece.text or "Choose:", reply_markup=buttons, **plain, **to)


class Telegram:
    """Connects a bot to Telegram. Serve `webhook` over HTTPS, and run `serve`."""

    def __init__(self, bot: Autogram, api: Bot, secret: str):
        if not secret:
            raise ValueError("The secret is empty, so anyone could post to the webhook. Set one.")
        self.api, self.secret = api, secret
        self.bot = bot.replace(send=self.send, send_chars=4096)
        self.dispatcher = Dispatcher(disable_fsm=True)
        self.dispatcher.message.register(self.on_message, F.text | F.photo | F.document)
        self.dispatcher.callback_query.register(self.on_tap, F.data & F.message)

    async def webhook(self, request):
        """Acknowledge only what is stored. aiogram's own handlers may acknowledge before that."""
        given = request.headers.get("X-Telegram-Bot-Api-Secret-Token", "")
        if not (given.isascii() and hmac.compare_digest(given, self.secret)):
            return web.Response(status=401)
        try:
            update = types.Update.model_validate(await request.json(), context={"bot": self.api})
        except ValueError:  # It would be no different the next time.
            logger.exception("An update is dropped, because aiogram cannot read it.")
            return web.Response()
        try:
            await self.dispatcher.feed_update(self.api, update)  # feed_raw_update logs the token.
        except Exception:  # Its text may have one of Telegram's URLs, and those have the token.
            trace = traceback.format_exc().replace(self.api.token.partition(":")[2], "...")
            logger.error("Telegram is to send this update again.\n%s", trace)
            return web.Response(status=503)
        return web.Response()

    async def on_message(self, message):
        files = []
        try:
            if file := message.photo[-1] if message.photo else message.document:
                data, name = await self.api.download(file), getattr(file, "file_name", None)
                files.append(Attachment("application/octet-stream", data.read(), name=name))
            await self.bot.submit(
                conversation_of(message),
                message.text or message.caption,
                message_id=str(message.message_id),
                author=author_of(message.sender_chat or message.from_user),
                attachments=files,
            )
        except (LimitError, exceptions.TelegramBadRequest) as error:
            if isinstance(error, LimitError) and error.limit == "inbox":
                raise  # There will be room later.
            with suppress(*REFUSALS):
                await message.reply("Sorry, I cannot take that. It may be too large.")

    async def on_tap(self, tap):
        id, author, notice = conversation_of(tap.message), author_of(tap.from_user), None
        try:
            await self.bot.submit(id, message_id=f"tap {tap.id}", author=author, choice=tap.data)
        except StaleTurnError:
            notice = "That question is closed."
        except LimitError:
            notice = "Sorry, I cannot take that now."
        with suppress(*REFUSALS):
            await tap.answer(notice)  # The button spins until then.

    async def call(self, request):
        try:
            await self.api(request)
        except exceptions.TelegramRetryAfter as error:
            raise DeliveryError("Rate limit", retry_after=error.retry_after) from None
        except REFUSALS as error:
            raise DeliveryError(error.message, permanent=True) from None
        except Exception as error:  # Its text may have the token.
            raise DeliveryError(type(error).__name__) from None

    async def send(self, conversation_id, piece):
        await self.call(request_for(piece, address_of(conversation_id)))

    async def typing(self, conversation_id):
        await self.call(methods.SendChatAction(action="typing", **address_of(conversation_id)))

    async def serve(self, gather_seconds=1.5):  # Time to download an album's next photo.
        await self.bot.serve(gather_seconds=gather_seconds, typing=self.typing)


async def main(env=os.environ):
    server = TelegramAPIServer.from_base(env.get("TELEGRAM_API", "https://api.telegram.org"))
    async with (
        Bot(env["TELEGRAM_TOKEN"], AiohttpSession(api=server)) as api,
        open_store(env.get("CHAT_STORE", "telegram.db")) as store,
    ):
        bot = Autogram(chatbot, model=open_model(env["CHAT_MODEL"]), store=store)
        telegram, app = Telegram(bot, api, env["TELEGRAM_SECRET"]), web.Application()
        app.router.add_post("/telegram", telegram.webhook)
        await (runner := web.AppRunner(app)).setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", int(env.get("PORT", 8080))).start()
            await telegram.serve()
        finally:
            await runner.cleanup()


if __name__ == "__main__":
    asyncio.run(main())
