"""`GET /messages` and `GET /files`."""

import anyio
import pytest

from autograms_ctx import Attachment, Autogram, ToolCall, say, say_instruction
from autograms_ctx.stores import InMemoryStore
from autograms_ctx.testing import ScriptedModel
from tests.web.site import ID, PNG, AgUiTab, Site

pytestmark = pytest.mark.anyio
URL = "/chat/messages?thread=t"


def texts(event):
    return event["reset"], [message["text"] for message in event["messages"]]


async def test_it_gives_the_history_and_then_what_another_worker_commits(store):
    site, other = Site(store=store), Site(store=store)
    await site.bot.reply("refund", conversation_id=ID)
    async with site.open(URL) as response:
        assert texts(await response.next()) == (True, ["refund", "I have asked."])
        await other.bot.send_event(ID, "verdict", "Approved.")
        assert texts(await response.next()) == (False, ["Approved."])


async def test_a_first_turn_that_fails_resets_nothing():
    (site := Site()).office.is_down = True
    async with site.open(URL) as response:
        await response.next()
        await AgUiTab(site).send("book")
        assert texts(await response.next()) == (False, [])


async def test_it_follows_a_store_that_has_only_the_basic_methods():
    class Basic(InMemoryStore):
        commit, read = InMemoryStore.commit, InMemoryStore.read

    site = Site(store=Basic())
    async with site.open(URL) as response:
        assert texts(await response.next()) == (True, [])
        await site.bot.reply("a", conversation_id=ID)
        assert texts(await response.next())[1] == ["a", "You said a"]


@pytest.mark.parametrize(
    ("change", "left"),
    [
        (lambda bot: bot.rewind(ID, "2"), ["a", "You said a"]),
        (
            lambda bot: bot.redact(ID, lambda x: x.replace("b", "*")),
            ["a", "You said a", "*", "You said *"],
        ),
        (lambda bot: bot.delete(ID), []),
    ],
    ids=["rewind", "redact", "delete"],
)
async def test_a_history_that_is_written_anew_is_sent_anew(change, left, store):
    site = Site(store=store)
    for id, text in ("1", "a"), ("2", "b"):
        await site.bot.reply(text, conversation_id=ID, message_id=id)
    async with site.open(URL) as response:
        await response.next()
        await change(site.bot)
        assert texts(await response.next()) == (True, left)


async def test_a_response_ends_and_the_next_goes_on_from_its_last_event():
    site = Site(follow_seconds=0.01)
    await site.bot.reply("a", conversation_id=ID)
    async with site.open(URL) as response:
        assert len(await response.rest()) == 1
    await site.bot.reply("b", conversation_id=ID)
    assert texts(await site.history(last_event_id=response.last_id)) == (False, ["b", "You said b"])


@pytest.mark.parametrize("last", ["", "x", "-", "0-1", "a-" + "9" * 5000], ids=range(5))
async def test_an_unknown_last_event_gets_the_whole_history(last):
    await (site := Site()).bot.reply("a", conversation_id=ID)
    assert texts(await site.history(last_event_id=last)) == (True, ["a", "You said a"])


async def test_the_open_choices_outlast_a_notice_and_not_their_answer():
    result = await (site := Site()).bot.apply("drink", conversation_id=ID)
    await site.bot.apply(conversation_id=ID, func=lambda: say("We close at five."))
    assert (await site.history())["choices"] == [vars(x) for x in result.said[0].choices]
    await site.bot.reply("Tea", conversation_id=ID)
    assert (await site.history())["choices"] == []


async def test_two_pages_that_open_together_are_greeted_once(store):
    site = Site(store=store, greet=True)
    async with anyio.create_task_group() as tasks:
        for _ in range(2):
            tasks.start_soon(site.history)
    assert await site.texts() == ["Hello."]


async def test_reading_creates_no_conversation():
    assert texts(await (site := Site()).history()) == (True, [])
    assert await site.bot.store.conversations() == []


@pytest.mark.parametrize(
    ("url", "user", "status"),
    [(URL, "bob", 403), ("/chat/messages", "ann", 400), (f"{URL}&format=x", "ann", 400)],
)
async def test_a_bad_request_has_a_status(url, user, status):
    assert (await Site().get(url, x_user=user)).status == status


async def url_of_file(site):
    (url,) = (x["url"] for y in (await site.history())["messages"] for x in y["attachments"])
    return url


async def test_a_photo_is_served_to_its_owner_alone_until_it_is_erased(store):
    await AgUiTab(site := Site(store=store)).send("look", PNG)
    response = await site.get(url := await url_of_file(site))
    assert (response.body, response.headers["content-type"]) == (PNG, "image/png")
    assert (await site.get(url, x_user="bob")).status == 403
    assert (await site.get(url.replace("thread=t", "thread=other"))).status == 404
    await site.bot.redact(ID, str, attachments=lambda file: True)
    assert (await site.get(url)).status == 404


async def test_a_file_cannot_run_as_a_page():
    await AgUiTab(site := Site()).send("receipt")
    response = await site.get(await url_of_file(site))
    assert response.body == b"<b>4</b>"
    assert response.headers["content-disposition"] == "attachment; filename*=UTF-8''a%22b.html"
    assert response.headers["content-security-policy"] == "sandbox"


async def scan() -> Attachment:
    return Attachment("image/png", PNG)


async def test_a_tools_file_is_not_served():
    await AgUiTab(first := Site()).send("look", PNG)

    async def root():
        await say_instruction("Scan it.", tools=[scan])

    site = Site(Autogram(root, model=ScriptedModel([ToolCall("scan"), "Done."])))
    await site.bot.reply("go", conversation_id=ID)
    assert (await site.get(await url_of_file(first))).status == 404
