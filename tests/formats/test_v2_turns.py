"""What release 0.2 stored beside the paused program is still read, and still reaches the model."""

import pytest

from autograms_ctx import Usage
from tests.formats.same import assert_same
from tests.formats.v1.programs import values as v1
from tests.formats.v2.programs import history, values
from tests.support.talk import contents

pytestmark = pytest.mark.asyncio


@pytest.mark.parametrize(
    ("name", "waiting"),
    [
        ("deadlines-met", ("reply", None, 1100)),
        ("deadlines-of_an_event", ("event", "bell", 1100)),
        ("events-waited_for", ("event", "verdict:7", None)),
        ("handlers-over_event", ("reply", "parcel", 1100)),
        ("handlers-over_time", ("reply", None, 1100)),
    ],
)
async def test_what_it_waits_for(name, waiting, opened_v2):
    async with opened_v2(name) as chat:
        found = (await chat.load()).waiting
    assert (found.kind, found.event, found.deadline) == waiting


@pytest.mark.parametrize(
    ("name", "prompts"),
    [
        ("prompts-own", ["Own.\nMore."]),
        ("prompts-plain", ["Literal.", "Literal.\nBe brief.\nTalk to guest."]),
        ("prompts-functions", ["Hours: 9 to 5.\nText.", "Hours: 9 to 5.\nText.\nOpen 9 to 5."]),
    ],
)
async def test_the_paused_prompts_are_read_outside_a_turn(name, prompts, opened_v2):
    async with opened_v2(name) as chat:
        memory = await chat.load()
    assert [scope.system_prompt for scope in memory.stack] == prompts


async def test_data_and_user_globals_are_read_outside_a_turn(opened_v2):
    async with opened_v2("values-by_value") as chat:
        memory = await chat.load()
    assert_same(memory.pending.data, [v1.data(), values.data()])
    assert_same(memory.user_globals["data"], [v1.data(), values.data()])


async def test_an_old_receipt_gives_its_data(opened_v2):
    async with opened_v2("receipts") as chat:
        await chat.go_on()
        old = await chat.apply("tea", message_id="m2")
    assert (old.reply, old.replayed, old.finished) == ("Second?", True, False)
    assert_same(old.data, {"step": 2.0})


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("failed-message", ["Ready?", "go", "Charged.", "Receipt?", "no"]),
        ("failed-event", ["Charged.", "Receipt?", "no"]),
        ("failed-timer", ["Charged.", "Receipt?", "no"]),
        ("deadlines-undelivered", ["Time for tea.", "Milk?", "no"]),
        ("receipts", ["First?", "tea", "Second?", "Still there?", "milk"]),
    ],
)
async def test_a_retry_records_nothing_twice(name, said, opened_v2):
    async with opened_v2(name) as chat:
        await chat.go_on()
        assert contents(await chat.load())[1:] == said


async def test_usage_adds_up(opened_v2):
    async with opened_v2("tools-run") as chat:
        before = (await chat.load()).usage
        await chat.go_on()
        after = (await chat.load()).usage
    assert before == Usage(10, 2, cached_tokens=4)
    assert after == Usage(20, 4, cached_tokens=8)


async def next_request(chat):
    await chat.go_on()
    return chat.bot.model.requests[0]


async def test_the_model_gets_finished_and_resumed_calls(opened_v2):
    async with opened_v2("tools-run-between_calls") as chat:
        items = (await next_request(chat)).items
    calls = [(call.name, call.arguments) for item in items for call in getattr(item, "calls", ())]
    assert [name for name, _ in calls] == ["find", "find", "complain", "ship"]
    assert [arguments for _, arguments in calls] == [{"order": order} for order in "0172"]
    errors = [result.is_error for item in items for result in getattr(item, "results", ())]
    assert errors == [True, False, False, False]
    assert items[1].opaque == {"signature": "s"}


async def test_the_model_gets_the_summary_and_none_is_written_again(opened_v2):
    history.WRITER.requests.clear()
    async with opened_v2("summary") as chat:
        sent = (await next_request(chat)).messages
    assert "The order is 1042." in sent[0]["content"]
    assert "Order 1042. " not in str(sent)
    assert history.WRITER.requests == []


async def test_the_model_gets_the_attachments(opened_v2):
    async with opened_v2("attachments") as chat:
        items = (await next_request(chat)).items
    assert items[0].attachments == (history.PHOTO, history.LINK)
    assert items[1].results[0].attachments == (history.LABEL, history.MAP)


async def test_what_the_release_redacted_stays_out(opened_v2):
    async with opened_v2("redacted") as chat:
        memory = await chat.load()
    assert contents(memory)[1:] == ["Phone?", "[phone]", "Call [phone]?"]
    assert (memory.pending.text, memory.pending.data) == ("Call [phone]?", ["[phone]"])
    exported = str(memory.to_messages(full=True))
    assert (history.LINK.url in exported, "base64" in exported) == (True, False)
