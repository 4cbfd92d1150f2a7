"""examples/telegram.py with the real aiogram, against a fake Bot API."""

import asyncio
import contextlib
import importlib
import json
import logging

import httpx2
import pytest

from autograms_ctx import Autogram, Limits
from autograms_ctx.testing import FunctionModel
from tests.examples.platforms import (
    WORDS,
    FlakyStore,
    Platform,
    asks_at_length,
    offers_many,
    process,
    sends_files,
    until,
)
from tests.examples.serving import PNG
from tests.support.clock import Clock
from tests.support.services import ROOT, installed, need, sized

pytestmark = pytest.mark.anyio

KEY, SECRET = "the-key-of-the-bot", "the-secret"
TOKEN = f"42:{KEY}"
ANN = {"id": 7, "is_bot": False, "first_name": "Ann"}
PRIVATE, GROUP = {"id": 7, "type": "private"}, {"id": -100, "type": "supergroup"}
ANSWER = ["Hello.", "Did that help?"]


def failure(status, **parameters):
    return status, {
        "ok": False,
        "error_code": status,
        "description": "No",
        "parameters": parameters,
    }


def message(id, text=None, sender=ANN, chat=PRIVATE, **more):
    fields = {"message_id": id, "date": 1, "chat": chat, "from": sender, "text": text}
    return {"update_id": id, "message": fields | more}


def photo(id, **more):
    sizes = [{"file_id": x, "file_unique_id": x, "width": 1, "height": 1} for x in ("small", "big")]
    return message(id, photo=sizes, **more)


def tap(id, data, **more):
    query = {"id": str(id), "from": ANN, "chat_instance": "1", "data": data}
    return {"update_id": id, "callback_query": query | {"message": message(0, **more)["message"]}}


class BotApi(Platform):
    async def answer(self, method, request):
        assert f"/bot{TOKEN}/" in request.path
        if request.path.startswith("/file/"):
            return self.files[method]
        form = {}
        for name, value in (await request.post()).items():
            if isinstance(value, str):
                form[name] = value
            else:
                with value.file:
                    form["upload"] = value.filename, value.file.read()
        if method == "sendMessage":
            assert 0 < len(form["text"].strip().encode("utf-16-le")) <= 2 * 4096
        self.calls[method].append(form)
        if method == "getFile":
            result = {"file_id": "1", "file_unique_id": "1", "file_path": form["file_id"]}
        elif method in ("sendChatAction", "answerCallbackQuery"):
            result = True
        else:
            result = message(1)["message"]
        return {"ok": True, "result": result}

    @property
    def texts(self):
        return [call["text"] for call in self.calls["sendMessage"]]

    @property
    def buttons(self):
        rows = json.loads(self.calls["sendMessage"][-1]["reply_markup"])["inline_keyboard"]
        return {button["text"]: button["callback_data"] for (button,) in rows}


async def post(url, update, secret=SECRET):
    headers = {} if secret is None else {"X-Telegram-Bot-Api-Secret-Token": secret}
    async with httpx2.AsyncClient(trust_env=False, verify=False, timeout=120) as client:
        return (await client.post(f"{url}/telegram", json=update, headers=headers)).status_code


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def example():
    need("telegram", installed("aiogram"), "install aiogram, on Python 3.14 or earlier")
    return importlib.import_module("examples.telegram")


@pytest.fixture
async def api(example):
    async with BotApi().running() as api:
        api.files["big"] = PNG
        yield api


@pytest.fixture
async def start(example, api, tmp_path):
    """Starts a webhook. It gives the bot, with `post(update)` and its `typing` added."""
    from aiohttp import test_utils

    async def start(root=example.chatbot, answer=lambda request: "Hello.", **options):
        session = example.AiohttpSession(api=example.TelegramAPIServer.from_base(api.url))
        client = await stack.enter_async_context(example.Bot(TOKEN, session))
        store = await stack.enter_async_context(FlakyStore(tmp_path / "chats.db"))
        bot = Autogram(root, model=FunctionModel(answer), store=store, clock=Clock(), **options)
        bot, app, typing = example.connect(bot, client, SECRET)
        server = await stack.enter_async_context(test_utils.TestServer(app, host="127.0.0.1"))
        bot.post = lambda *given: post(f"http://127.0.0.1:{server.port}", *given)
        bot.typing = typing
        return bot

    async with contextlib.AsyncExitStack() as stack:
        yield start


async def talk(bot, *updates):
    for update in updates:
        assert await bot.post(update) == 200
    await bot.serve_pending()


@contextlib.asynccontextmanager
async def serving(bot):
    task = asyncio.create_task(bot.serve(gather_seconds=0, typing=bot.typing))
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])


async def heard(bot, id="7/"):
    return [x for x in (await bot.load(id)).messages() if x.role == "user"]


async def test_a_repeated_webhook_is_answered_once(start, api):
    bot = await start()
    await talk(bot, message(1, "Hi"), message(1, "Hi"))
    await talk(bot, message(1, "Hi"))
    assert api.texts == ANSWER


@pytest.mark.parametrize("secret", [None, "", "wrong", "é".encode()])
async def test_an_update_without_the_secret_is_refused(start, secret):
    bot = await start()
    assert await bot.post(message(1, "Hi"), secret) == 401
    assert await bot.serve_pending() == 0


def test_an_empty_secret_is_refused(example):
    with pytest.raises(ValueError, match="secret is empty"):
        example.connect(Autogram(example.chatbot), None, "")


async def test_telegram_is_to_retry_while_the_store_fails(start, api):
    bot = await start()
    bot.store.is_down = True
    assert await bot.post(message(1, "Hi")) == 503
    bot.store.is_down = False
    await talk(bot, message(1, "Hi"))
    assert api.texts == ANSWER


async def test_telegram_is_to_retry_while_the_inbox_is_full(start):
    bot = await start(limits=Limits(inbox=1))
    assert [await bot.post(message(id, "Hi")) for id in (1, 2)] == [200, 503]
    await bot.serve_pending()
    await talk(bot, message(2, "Hi"))
    assert [x.id for x in await heard(bot)] == ["1", "2"]


async def test_an_album_is_one_turn(start, api):
    bot = await start()
    first = photo(1, media_group_id="a", caption="Look")
    await talk(bot, first, photo(2, media_group_id="a"), first, photo(3, media_group_id="a"))
    (request,) = bot.model.requests
    assert [(x.media_type, x.data) for x in request.items[0].attachments] == [
        ("image/png", PNG)
    ] * 3
    assert [x.text for x in await heard(bot)] == ["Look", "", ""]
    assert api.texts == ANSWER


async def test_a_document_is_taken_whatever_type_its_sender_gave(start):
    bot = await start()
    document = {"file_id": "big", "file_unique_id": "1", "file_name": "a.png", "mime_type": "?"}
    await talk(bot, message(1, document=document))
    (file,) = (await heard(bot))[0].attachments
    assert (file.name, file.media_type) == ("a.png", "image/png")


@pytest.mark.parametrize("data", [b"", b"\xff\x00"], ids=["empty", "unknown"])
@pytest.mark.parametrize("name", [None, "a\nb", "x" * 255], ids=["unnamed", "lines", "long"])
async def test_an_odd_document_does_not_hold_up_the_chat(start, api, data, name):
    api.files["odd"] = data
    document = {"file_id": "odd", "file_unique_id": "1", "file_name": name}
    sender = ANN | {"first_name": "😀" * 64, "last_name": "😀" * 64}
    await talk(await start(), message(1, None, sender, document=document))
    assert api.texts


@pytest.mark.parametrize("refuser", ["the bot", "Telegram"])
async def test_the_user_is_told_of_a_file_that_is_too_large(start, api, refuser):
    bot = await start(limits=Limits(attachment_bytes=10))
    api.script["getFile"] = [failure(400)] if refuser == "Telegram" else []
    await talk(bot, photo(1))
    assert api.texts == ["Sorry, I cannot take that. It may be too large."]


async def test_a_refusal_that_cannot_be_told_is_not_retried(start, api):
    api.script.update(getFile=[failure(400)], sendMessage=[failure(403)])
    assert await (await start()).post(photo(1)) == 200


async def test_other_updates_are_acknowledged_and_ignored(start):
    bot = await start()
    edit = {"update_id": 2, "edited_message": message(2, "Hi")["message"]}
    assert [await bot.post(x) for x in (message(1, new_chat_title="New"), edit)] == [200, 200]
    assert await bot.serve_pending() == 0


async def test_an_update_that_cannot_be_read_is_logged_and_not_retried(start, caplog):
    assert await (await start()).post({"update_id": 1, "message": {}}) == 200
    assert "aiogram cannot read it" in caplog.text


async def test_a_double_tap_is_one_answer(start, api):
    bot = await start()
    await talk(bot, message(1, "Hi"))
    await talk(bot, tap(2, api.buttons["No"]), tap(3, api.buttons["No"]))
    assert api.texts == ANSWER * 2
    assert (await heard(bot))[1].text == "No"
    assert [x["callback_query_id"] for x in api.calls["answerCallbackQuery"]] == ["2", "3"]


@pytest.mark.parametrize("kind", ["old", "forged"])
async def test_the_user_is_told_of_a_button_that_does_not_fit(start, api, kind):
    bot = await start()
    await talk(bot, message(1, "Hi"))
    old = api.buttons["No"]
    await talk(bot, tap(2, old))
    await talk(bot, tap(3, old if kind == "old" else "forged"))
    notices = [x.get("text") for x in api.calls["answerCallbackQuery"]]
    assert (notices, api.texts) == ([None, "That question is closed."], ANSWER * 2)


async def test_a_tap_counts_although_it_is_too_late_to_stop_its_spinner(start, api):
    bot, api.script["answerCallbackQuery"] = await start(), [failure(400)]
    await talk(bot, message(1, "Hi"))
    await talk(bot, tap(2, api.buttons["No"]))
    assert api.texts == ANSWER * 2


async def test_two_people_of_one_name_are_two_authors(start):
    bot = await start()
    await talk(bot, message(1, "Hi", ANN, GROUP), message(2, "Ho", ANN | {"id": 8}, GROUP))
    assert [x.author for x in await heard(bot, "-100/")] == ["Ann (7)", "Ann (8)"]


async def test_a_topic_is_a_conversation_with_buttons_of_its_own(start, api):
    bot, topic = await start(), {"chat": GROUP, "message_thread_id": 5, "is_topic_message": True}
    await talk(bot, message(1, "Hi", **topic))
    await talk(bot, tap(2, api.buttons["Yes"], **topic))
    await talk(bot, message(3, "A reply, in no topic", chat=GROUP, message_thread_id=1))
    places = [(x["chat_id"], x.get("message_thread_id")) for x in api.calls["sendMessage"]]
    assert places == [("-100", "5")] * 4 + [("-100", None)] * 2


async def test_text_stays_text(start, api):
    text = "<b>*a*</b> [b](tg://user?id=1)"
    await talk(await start(answer=lambda request: text), message(1, "Hi"))
    call = api.calls["sendMessage"][0]
    assert (call["text"], call.get("parse_mode")) == (text, None)
    assert json.loads(call["link_preview_options"]) == {"is_disabled": True}


@pytest.mark.parametrize("method", ["sendPhoto", "sendMessage"])
@pytest.mark.parametrize(
    "fault", [failure(429, retry_after=1), failure(500), (502, "")], ids=["429", "500", "proxy"]
)
async def test_a_failure_between_two_pieces_repeats_none(start, api, method, fault):
    api.script[method] = [None, fault]
    await talk(await start(asks_at_length), message(1, "Hi"))
    assert len(api.calls[method]) == 1
    bot = await start(asks_at_length)  # Another worker goes on.
    bot.clock.now += 60
    await bot.serve_pending()
    assert [x["upload"][0] for x in api.calls["sendPhoto"]] == ["a.png", "b.png"]
    assert " ".join(api.texts).split() == WORDS
    assert ["reply_markup" in x for x in api.calls["sendMessage"]] == [False, False, True]


async def test_a_refused_photo_does_not_take_the_text_with_it(start, api):
    api.script["sendPhoto"] = [failure(400)]
    await talk(await start(asks_at_length), message(1, "Hi"))
    assert [x["upload"][0] for x in api.calls["sendPhoto"]] == ["b.png"]
    assert " ".join(api.texts).split() == WORDS


async def test_files_with_no_text_are_sent(start, api):
    await talk(await start(sends_files), message(1, "Hi"))
    photos = [x.get("upload") or x["photo"] for x in api.calls["sendPhoto"]]
    assert photos == [("dot.png", PNG), "http://127.0.0.1:9/dot.png"]
    assert [x["upload"] for x in api.calls["sendDocument"]] == [("table.csv", b"a,b\n")]
    assert api.texts == []


async def test_choices_with_no_text_are_sent(start, api):
    await talk(await start(offers_many), message(1, "Hi"))
    assert (api.texts, len(api.buttons)) == (["Please choose."], 30)


async def test_the_chat_shows_typing_while_a_turn_runs(start, api):
    async def answer(request):
        await until(lambda: api.calls["sendChatAction"])
        return "Hello."

    async with serving(bot := await start(answer=answer)):
        await bot.post(message(1, "Hi"))
        await until(lambda: api.texts == ANSWER)
    assert api.calls["sendChatAction"][0] == {"chat_id": "7", "action": "typing"}


async def test_a_failure_of_typing_stops_no_reply_and_logs_no_token(start, api, caplog):
    async def answer(request):
        await until(lambda: "ClientDecodeError" in caplog.text)
        return "Hello."

    api.script["sendChatAction"] = [(502, f"A proxy could not reach /bot{TOKEN}/")]
    async with serving(bot := await start(answer=answer)):
        await bot.post(message(1, "Hi"))
        await until(lambda: api.texts == ANSWER)
    assert KEY not in caplog.text


async def test_a_reminder_is_sent(start, api):
    bot = await start()
    await talk(bot, message(1, "Hi"))
    bot.clock.now += 3600
    await bot.serve_pending()
    assert api.texts == [*ANSWER, "I am still here if you need me."]


async def test_a_rate_limit_is_waited_out(start, api):
    bot, api.script["sendMessage"] = await start(), [failure(429, retry_after=30)]
    await talk(bot, message(1, "Hi"))
    for seconds, texts in [(29, []), (1, ANSWER)]:
        bot.clock.now += seconds
        await bot.serve_pending()
        assert api.texts == texts


@pytest.mark.parametrize(("status", "given_up"), [(400, 1), (403, 1), (413, 1), (401, 0), (500, 0)])
async def test_only_a_refused_message_is_given_up(start, api, status, given_up):
    bot, api.script["sendMessage"] = await start(), [failure(status)]
    await talk(bot, message(1, "Hi"))
    bot.clock.now += 60
    await bot.serve_pending()
    assert api.texts == ANSWER[given_up:]


async def test_the_token_is_neither_logged_nor_stored(start, api, caplog, tmp_path):
    caplog.set_level(logging.DEBUG)
    caplog.set_level(logging.ERROR, "aiohttp.access")  # That is the fake's own log.
    page = (502, f"A proxy could not reach /bot{TOKEN}/")
    api.script.update(big=[page], sendMessage=[page])
    bot = await start()
    caplog.handler.setLevel(logging.DEBUG)
    assert await bot.post(photo(1)) == 503
    await talk(bot, photo(1))
    assert "/file/bot42:.../big" in caplog.text and "ClientDecodeError" in caplog.text
    assert KEY not in caplog.text
    assert not any(
        KEY.encode() in file.read_bytes() for file in tmp_path.glob("chats.db*") if file.is_file()
    )


async def test_a_reply_that_was_not_sent_goes_out_after_a_restart(start, api):
    api.is_down = True
    await talk(await start(), message(1, "Hi"))
    api.is_down, bot = False, await start()
    bot.clock.now += 60
    await bot.serve_pending()
    assert (api.texts, bot.model.requests) == (ANSWER, [])


@pytest.mark.skipif(sized(True, False), reason="at full size only: aiogram is slow to import")
async def test_the_file_runs_and_a_kill_loses_no_acknowledged_message(api, tmp_path):
    settings = {"TELEGRAM_TOKEN": TOKEN, "TELEGRAM_SECRET": SECRET, "TELEGRAM_API": api.url}
    script, api.is_down = ROOT / "examples/telegram.py", True
    async with process(script, api, tmp_path, **settings) as url:
        assert await post(url, message(1, "Hi")) == 200
    api.is_down = False
    async with process(script, api, tmp_path, **settings):
        await until(lambda: len(api.texts) >= 2)
    assert api.texts == ANSWER
