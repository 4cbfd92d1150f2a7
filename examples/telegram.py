"""A Telegram bot on aiogram. docs/how-to/telegram.md says how to run it."""

import asyncio
import hmac
import logging
import os
import traceback
from contextlib import suppress
from datetime import timedelta
from functools import partial

from aiogram import Bot, exceptions, methods, types
from aiogram.client.session.aiohttp import AiohttpSession
from aiogram.client.telegram import TelegramAPIServer
from aiohttp import web

import autograms_ctx as ag
from autograms_ctx.models import open_model
from autograms_ctx.stores import open_store

REFUSALS = (exceptions.TelegramBadRequest, exceptions.TelegramEntityTooLarge)  # No retry helps.
REFUSALS += (exceptions.TelegramForbiddenError, exceptions.TelegramMigrateToChat)
PLAIN = {"parse_mode": None, "link_preview_options": {"is_disabled": True}}


@ag.autograms_function()
async def chatbot():
    while True:
        await ag.say_instruction("Answer the user.")
        try:
            await ag.reply("Did that help?", choices=["Yes", "No"], timeout=timedelta(hours=1))
        except ag.WaitTimeout:
            await ag.reply("I am still here if you need me.")


async def call(api, method, conversation_id, **fields):
    chat, _, topic = conversation_id.partition("/")
    try:
        await api(method(chat_id=chat, message_thread_id=topic or None, **fields))
    except exceptions.TelegramRetryAfter as error:
        raise ag.DeliveryError("Rate limit", retry_after=error.retry_after) from None
    except REFUSALS as error:
        raise ag.DeliveryError(error.message, permanent=True) from None
    except Exception as error:  # Its text may have one of Telegram's URLs, which hold the token.
        raise ag.DeliveryError(type(error).__name__) from None


async def send(api, id, piece):
    """With `send_chars`, a piece of a message is one attachment, or text with any choices."""
    for file in piece.attachments:
        content = file.url or types.BufferedInputFile(file.data, file.name or "file")
        if file.media_type in ("image/jpeg", "image/png"):
            return await call(api, methods.SendPhoto, id, photo=content)
        return await call(api, methods.SendDocument, id, document=content)
    rows = [[{"text": x.label, "callback_data": x.token}] for x in piece.choices]
    text, buttons = piece.text or "Please choose.", {"inline_keyboard": rows} if rows else None
    await call(api, methods.SendMessage, id, text=text, reply_markup=buttons, **PLAIN)


async def submit(bot, message, sender, **fields):
    """A chat is one conversation, and so is each topic of a forum."""
    topic = message.message_thread_id if getattr(message, "is_topic_message", False) else ""
    author = f"{sender.full_name} ({sender.id})"  # Anyone can take a name, but not an id.
    await bot.submit(f"{message.chat.id}/{topic}", author=author, **fields)


async def on_message(bot, message):
    files, sender = [], message.sender_chat or message.from_user
    try:
        if file := message.photo[-1] if message.photo else message.document:
            data, name = await message.bot.download(file), getattr(file, "file_name", None)
            files.append(ag.Attachment("application/octet-stream", data.read(), name=name))
        id, text = str(message.message_id), message.text or message.caption
        await submit(bot, message, sender, message_id=id, text=text, attachments=files)
    except (ag.LimitError, exceptions.TelegramBadRequest) as error:
        if isinstance(error, ag.LimitError) and error.limit == "inbox":
            raise  # There will be room later.
        await message.reply("Sorry, I cannot take that. It may be too large.")


async def on_tap(bot, tap):
    try:
        await submit(bot, tap.message, tap.from_user, message_id=f"tap {tap.id}", choice=tap.data)
        await tap.answer()  # The button spins until then.
    except ag.StaleTurnError:
        await tap.answer("That question is closed.")
    except ag.LimitError:
        await tap.answer("Sorry, I cannot take that now.")


async def webhook(bot, api, secret, request):
    """Acknowledge only what is stored. aiogram's own handlers may acknowledge before that."""
    given = request.headers.get("X-Telegram-Bot-Api-Secret-Token", "")
    if not (given.isascii() and hmac.compare_digest(given, secret)):
        return web.Response(status=401)
    try:
        update = types.Update.model_validate(await request.json(), context={"bot": api})
    except ValueError:  # It would be no different the next time.
        logging.exception("An update is dropped, because aiogram cannot read it.")
        return web.Response()
    try:
        with suppress(*REFUSALS):  # Of a notice to the user.
            if (message := update.message) and (message.text or message.photo or message.document):
                await on_message(bot, message)
            elif (tap := update.callback_query) and tap.data and tap.message:
                await on_tap(bot, tap)
    except Exception:
        trace = traceback.format_exc().replace(api.token.partition(":")[2], "...")
        logging.error("Telegram is to send this update again.\n%s", trace)
        return web.Response(status=503)
    return web.Response()


def connect(bot, api, secret):
    """Return the bot with its `send`, the web app that takes updates, and `serve`'s `typing`."""
    if not secret:
        raise ValueError("The secret is empty, so anyone could post to the webhook. Set one.")
    bot, app = bot.replace(send=partial(send, api), send_chars=4096), web.Application()
    app.router.add_post("/telegram", partial(webhook, bot, api, secret))
    return bot, app, partial(call, api, methods.SendChatAction, action="typing")


async def main(env=os.environ):
    server = TelegramAPIServer.from_base(env.get("TELEGRAM_API", "https://api.telegram.org"))
    api = Bot(env["TELEGRAM_TOKEN"], AiohttpSession(api=server))
    async with api, open_store(env.get("CHAT_STORE", "telegram.db")) as store:
        bot = ag.Autogram(chatbot, model=open_model(env["CHAT_MODEL"]), store=store)
        bot, app, typing = connect(bot, api, env["TELEGRAM_SECRET"])
        await (runner := web.AppRunner(app)).setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", int(env.get("PORT", 8080))).start()
            await bot.serve(typing=typing, gather_seconds=1.5)  # Time to get an album's next photo.
        finally:
            await runner.cleanup()


if __name__ == "__main__":
    asyncio.run(main())
