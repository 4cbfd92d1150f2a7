"""What both protocols do. tests/front_ends has the same with their official clients."""

import json

import anyio
import pytest

from autograms_ctx import (
    Autogram,
    Limits,
    ModelError,
    StoreError,
    ToolCall,
    autograms_function,
    extract_last_user_reply,
    say,
    say_instruction,
    thought,
)
from autograms_ctx.forms import confirm
from autograms_ctx.models import ModelResponse
from autograms_ctx.stores import InMemoryStore
from autograms_ctx.testing import ScriptedModel
from tests.web.site import ID, PNG, AgUiTab, AiSdkTab, Office, Site, clerk

pytestmark = pytest.mark.anyio


@pytest.fixture(params=[AgUiTab, AiSdkTab])
def Tab(request):
    return request.param


async def talk(tab, *texts):
    for text in texts:
        assert (await tab.send(text)).error is None
    return tab


async def test_a_conversation_with_a_choice_a_photo_an_edit_and_a_reload(Tab, store):
    tab = await talk(Tab(site := Site(store=store)), "drink")
    await tab.choose("Tea")
    await tab.send("look", PNG)
    await talk(tab, "tea")
    await tab.edit("tea", "coffee")
    said = ["drink", "Which?", "Tea", "Tea it is.", "look", f"You said look [{len(PNG)}]"]
    assert tab.texts == await site.texts() == [*said, "coffee", "You said coffee"]
    assert (await tab.reload()).texts == await site.texts()


async def test_a_request_that_comes_twice_is_answered_once(Tab):
    tab = await talk(Tab(site := Site()), "a", "b")
    again, before = Tab(site), await site.stored()
    again.messages, again.state = tab.last_body["messages"], tab.last_body.get("state")
    assert (await again.run()).texts == tab.texts and again.streamed == "You said b"
    assert await site.stored() == before


async def test_a_choice_that_comes_twice_is_answered_once(Tab):
    tab = await talk(Tab(site := Site()), "drink")
    await tab.choose("Tea")
    before = await site.stored()
    events = await site.post(tab.protocol, tab.last_body)
    assert events[-1]["type"] in ("RUN_FINISHED", "finish") and "Tea it is." in json.dumps(events)
    assert await site.stored() == before


async def test_a_question_with_choices_takes_typed_text(Tab):
    tab = await talk(Tab(Site()), "drink", "Water")
    assert tab.texts[-1] == "Water it is."


async def test_a_failed_turn_leaves_only_the_message_and_can_be_tried_again(Tab):
    tab = await talk(Tab(site := Site()), "a")
    site.office.is_down = True
    assert (await tab.send("book")).error == "failed"
    assert tab.streamed == "Booked!" and tab.texts == ["a", "You said a", "book"]
    assert "secret" not in json.dumps(tab.events) and "something went wrong" in str(tab.events[-1])
    site.office.is_down = False
    assert (await tab.regenerate()).texts == await site.texts()
    assert tab.texts[2:] == ["book", "Booked!", "Anything else?"]


async def test_the_application_may_word_a_failure(Tab):
    site = Site(error_text=lambda error: f"Oops: {error}")
    site.office.is_down = True
    assert "Oops: secret failure" in (await Tab(site).send("book")).events[-1].values()


async def test_a_retry_goes_on_after_a_tool_and_repeats_no_text(Tab):
    call = ModelResponse("One moment.", tool_calls=[ToolCall("pay")])
    site = Site(model=ScriptedModel([call, ModelError("down"), "Done."]))
    assert (tab := await Tab(site).send("ask")).error == "failed"
    assert (await tab.regenerate()).texts == ["ask", "One moment.", "Done."]
    assert len(site.office.paid) == 1


async def test_regenerate_asks_the_model_again(Tab):
    tab = await talk(Tab(site := Site(model=ScriptedModel(["First.", "Second."]))), "ask")
    assert (await tab.regenerate()).texts == await site.texts() == ["ask", "Second."]


async def test_a_regeneration_that_fails_keeps_the_old_answer(Tab, store):
    model = ScriptedModel(["First.", ModelError("down"), "Second."])
    tab = await Tab(site := Site(store=store, model=model)).send("ask", PNG)
    assert (await tab.regenerate()).error == "failed"
    assert tab.texts == await site.texts() == ["ask", "First."]
    assert (await tab.regenerate()).texts == await site.texts() == ["ask", "Second."]
    assert (await site.bot.load(ID)).messages()[0].attachments[0].data == PNG


async def test_an_edit_that_fails_keeps_the_old_turns(Tab):
    tab = await talk(Tab(site := Site()), "tea", "b")
    site.office.is_down = True
    assert (await tab.edit("tea", "book")).error == "failed"
    await talk(tab, "c")
    assert tab.texts == await site.texts() and tab.texts[::2] == ["tea", "b", "c"]


async def test_an_edit_stands_although_the_old_photo_cannot_be_removed(Tab):
    class Stubborn(InMemoryStore):
        async def write_files(self, id, holder, files):
            if None in files.values():
                raise StoreError("The connection has broken.")
            await super().write_files(id, holder, files)

    tab = await Tab(Site(store=(store := Stubborn()))).send("tea", PNG)
    assert (await tab.edit("tea", "milk")).error is None
    assert await Site(store=store).texts() == ["milk", "You said milk"]


async def test_an_edit_has_the_room_of_what_it_drops_and_no_more(Tab):
    bot = Site().bot.replace(limits=Limits(stored_attachment_bytes=100))
    tab = await Tab(site := Site(bot)).send("look", PNG)
    assert (await tab.regenerate()).error is None
    assert (await tab.edit("look", "see", PNG + bytes(100))).error == "failed"
    assert (await site.texts())[0] == "look"


async def test_regenerate_undoes_no_edit_of_another_tabs(Tab):
    old = await talk(Tab(site := Site()), "tea")
    await (await Tab(site).reload()).edit("tea", "milk")
    await old.regenerate()
    assert (await site.texts())[:2] == ["milk", "You said milk"]


async def test_an_edit_that_fails_after_a_tool_goes_on_from_there(Tab, store):
    model = ScriptedModel([ToolCall("pay"), ModelError("down"), "Paid."])
    tab = await talk(Tab(site := Site(store=store, model=model)), "tea")
    assert (await tab.edit("tea", "ask", PNG)).error == "failed"
    assert (await tab.regenerate()).texts == await site.texts() == ["ask", "Paid."]
    assert len(site.office.paid) == 1


async def test_an_edit_that_runs_a_tool_keeps_its_photo(Tab, store):
    site = Site(store=store, model=ScriptedModel([ToolCall("pay"), "Paid."]))
    await (await talk(Tab(site), "tea")).edit("tea", "ask", PNG)
    asked, answer = (await Site(store=store).bot.load(ID)).messages()
    assert (asked.attachments[0].data, answer.text) == (PNG, "Paid.")


async def test_regenerate_drops_nothing_that_was_written_in_another_tab(Tab):
    old = await talk(Tab(site := Site()), "a")
    await talk(await Tab(site).reload(), "b")
    assert (await old.regenerate()).error == "out_of_date" and "b" in await site.texts()


async def test_an_edit_waits_for_a_stopped_turn_to_commit(Tab):
    has_begun, go = anyio.Event(), anyio.Event()

    async def slow():
        has_begun.set()
        await go.wait()
        await say(f"Got {extract_last_user_reply()}")

    tab = Tab(site := Site(Autogram(slow, undo=1)))
    tab.messages.append(tab.user_message("typo"))
    async with site.open(f"/chat/{tab.protocol}", tab.body()) as response:
        for _ in range(2 if Tab is AgUiTab else 1):
            tab.take(await response.next())
        await has_begun.wait()
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(tab.edit, "typo", "fixed")
            await anyio.sleep(0.05)
            go.set()
    assert await site.texts() == ["fixed", "Got fixed"]


async def test_a_question_that_the_page_shows_is_seen_although_send_has_yet_to_deliver_it(Tab):
    bot = Site().bot.replace(send=lambda id, message: None)
    assert (await talk(Tab(Site(bot)), "drink", "Tea")).texts[-1] == "Tea it is."


async def test_the_state_may_read_the_bots_default_globals(Tab):
    bot = Autogram(clerk, user_globals={"basket": [1]}, deps=lambda _: Office())
    tab = await Tab(Site(bot, state=lambda memory: memory.user_globals["basket"])).reload()
    assert "[1]" in json.dumps((await talk(tab, "a")).events)


async def test_a_state_that_is_not_json_is_named_in_the_log(Tab, caplog):
    tab = await Tab(Site(state=lambda memory: {1})).send("a")
    assert tab.error == "failed" and tab.texts == ["a", "You said a"] and "state=" in caplog.text


async def test_regenerate_after_a_reload_keeps_the_photo(Tab):
    tab = await Tab(site := Site()).send("look", PNG)
    await (await tab.reload()).regenerate()
    assert site.office.runs == 2 and tab.texts == ["look", f"You said look [{len(PNG)}]"]


async def test_an_edit_may_keep_the_photo_by_its_url(Tab):
    tab = await Tab(site := Site()).send("look", PNG)
    (file,) = (await site.history())["messages"][0]["attachments"]
    await tab.edit("look", "see", file["url"])
    assert await site.texts() == ["see", f"You said see [{len(PNG)}]"]


async def test_regenerate_takes_a_message_that_came_with_no_id(Tab):
    await (site := Site()).bot.reply("a", conversation_id=ID)
    tab = await (await Tab(site).reload()).regenerate()
    assert tab.error is None and site.office.runs == 2 and await site.texts() == ["a", "You said a"]


@pytest.mark.parametrize("how", ["edit", "regenerate"])
async def test_nothing_goes_back_past_an_effect(Tab, how):
    tab = await talk(Tab(site := Site(model=ScriptedModel([ToolCall("pay"), "Paid."]))), "ask")
    before = await site.stored()
    await (tab.edit("ask", "other") if how == "edit" else tab.regenerate())
    assert tab.error == "cannot_rewind" and tab.texts == ["ask", "Paid."]
    assert await site.stored() == before and len(site.office.paid) == 1


async def test_without_undo_an_edit_is_refused_and_the_log_says_why(Tab, caplog):
    tab = await talk(Tab(Site(undo=0)), "tea")
    assert (await tab.edit("tea", "coffee")).error == "cannot_rewind"
    assert "undo=5" in caplog.text and "undo" not in json.dumps(tab.events)


async def test_an_edit_that_is_too_long_rewinds_nothing(Tab):
    site = Site(Autogram(clerk, undo=5, deps=lambda _: Office(), limits=Limits(message_chars=20)))
    tab = await talk(Tab(site), "tea")
    assert (await tab.edit("tea", "x" * 21)).error == "too_large"
    assert await site.texts() == ["tea", "You said tea"]


async def test_a_tab_that_is_behind_drops_nothing_and_answers_no_unseen_question(Tab):
    old = await talk(Tab(site := Site()), "a")
    await talk(await Tab(site).reload(), "drink")
    await talk(old, "Tea")
    assert await site.texts() == ["a", "You said a", "drink", "Which?", "Tea", "Which?"]
    assert (await old.choose("Coffee")).texts[-1] == "Coffee it is."


async def test_a_pushed_message_comes_with_the_next_answer(Tab):
    tab = await talk(Tab(site := Site()), "refund")
    await site.bot.send_event(ID, "verdict", "Approved.")
    assert "Approved." in (await tab.send("well?")).texts


async def test_a_notice_that_the_page_lacks_does_not_spoil_its_answer(Tab):
    tab = await talk(Tab(site := Site()), "drink")
    await site.bot.apply(conversation_id=ID, func=lambda: say("We close at five."))
    assert (await tab.send("Tea")).texts[-1] == "Tea it is."


async def test_a_request_may_bring_the_new_message_alone(Tab):
    await talk(Tab(site := Site()), "drink")
    await talk(Tab(site), "Tea")
    assert (await site.texts())[-1] == "Tea it is."


async def test_thoughts_prompts_and_tools_stay_on_the_server(Tab):
    @autograms_function()
    async def thinker():
        await thought("secret instruction")
        await clerk()

    office, answers = Office(), ["secret idea", ToolCall("look_up", {"order": "7"}), "Done."]
    bot = Autogram(thinker, model=ScriptedModel(answers), deps=lambda _: office)
    tab = await talk(Tab(site := Site(bot)), "ask")
    everything = json.dumps([tab.events, await site.history(f"&format={tab.protocol}")])
    assert "Done." in everything and "secret" not in everything and "look_up" not in everything


async def test_only_the_named_tools_are_shown(Tab):
    model = ScriptedModel([[ToolCall("look_up", {"order": "7"}), ToolCall("pay")], "Done."])
    tab = await talk(Tab(site := Site(model=model, show_tools=["look_up"])), "ask")
    for shown in tab.events, await site.history(), await site.history(f"&format={tab.protocol}"):
        assert "secret row of 7" in json.dumps(shown) and "pay" not in json.dumps(shown)


async def test_the_state_is_that_after_the_turn(Tab):
    tab = await talk(Tab(Site(state=lambda memory: {"moves": memory.turn})), "a", "b")
    assert '{"moves": 2}' in json.dumps(tab.events[-3:])


async def test_text_cannot_end_an_event(Tab):
    text = '\n\ndata: {"type":"finish"}\r\n\u2028</script> \ud83d'
    assert (await talk(Tab(Site()), text)).texts == [text, f"You said {text}"]


class SlowModel:
    """Writes one piece, and the rest only after `go`."""

    supports = frozenset({"tools"})

    def __init__(self):
        self.go = anyio.Event()

    async def generate(self, request, on_text=None):
        on_text("Once")
        await self.go.wait()
        on_text(" upon a time")
        return ModelResponse("Once upon a time")


async def leave_at_first_piece(tab, then=lambda: None):
    tab.messages.append(tab.user_message("ask"))
    async with tab.site.open(f"/chat/{tab.protocol}", tab.body()) as response:
        async for event in response:
            tab.take(event)
            if "delta" in event:
                break
        then()


async def test_a_closed_connection_stops_the_answer(Tab):
    await leave_at_first_piece(tab := Tab(site := Site(model=SlowModel())))
    assert await site.texts() == ["ask", "Once"]
    assert (await tab.send("b")).texts == ["ask", "Once", "b", "You said b"]


async def test_a_connection_that_closes_during_a_payment_is_still_told_of_it(Tab):
    has_begun, go, paid = anyio.Event(), anyio.Event(), []

    async def pay(amount: int) -> str:
        has_begun.set()
        await go.wait()
        paid.append(amount)
        return "paid"

    async def root():
        await say_instruction("Help.", tools=[pay])

    async def go_soon():
        await anyio.sleep(0.05)  # The app has to see the closed connection first.
        go.set()

    calls = [ToolCall("pay", {"amount": amount}) for amount in (5, 6)]
    tab = Tab(site := Site(Autogram(root, model=ScriptedModel([calls, "I have paid 5."]))))
    tab.messages.append(tab.user_message("pay"))
    async with anyio.create_task_group() as tasks, site.open(f"/chat/{tab.protocol}", tab.body()):
        await has_begun.wait()
        tasks.start_soon(go_soon)
    assert paid == [5] and await site.texts() == ["pay", "I have paid 5."]


@pytest.mark.parametrize(("answer", "error"), [("Yes", "cannot_rewind"), ("No", None)])
async def test_a_yes_to_a_confirmation_is_not_regenerated(Tab, answer, error):
    @autograms_function()
    async def transfer():
        await say("Sent." if await confirm("Send it?") else "Not sent.")

    tab = await talk(Tab(Site(Autogram(transfer, undo=5))), "Hi")
    await tab.choose(answer)
    assert (await tab.regenerate()).error == error


async def test_a_stopped_answer_can_be_regenerated(Tab):
    await leave_at_first_piece(tab := Tab(Site(model=(model := SlowModel()))))
    model.go.set()
    assert (await tab.regenerate()).texts == ["ask", "Once upon a time"]


async def test_the_application_may_let_an_answer_outlive_its_connection(Tab):
    site = Site(model=(model := SlowModel()), stop_on_disconnect=False)

    async def go_soon():
        await anyio.sleep(0.05)  # The app has to see the closed connection first.
        model.go.set()

    async with anyio.create_task_group() as tasks:
        await leave_at_first_piece(tab := Tab(site), lambda: tasks.start_soon(go_soon))
    assert await site.texts() == ["ask", "Once upon a time"]
    assert (await tab.send("b")).error is None


# AG-UI alone.


async def test_a_run_with_no_messages_greets_only_if_asked():
    assert (await AgUiTab(site := Site()).reload()).texts == [] and await site.stored() is None
    site = Site(greet=True)
    assert [(await AgUiTab(site).reload()).texts for _ in range(2)] == [["Hello."]] * 2


async def test_an_open_question_is_an_interrupt_also_after_a_reload():
    tab = await talk(AgUiTab(Site()), "drink")
    (interrupt,) = tab.events[-1]["outcome"]["interrupts"]
    assert interrupt["responseSchema"] == {"type": "string", "enum": ["Tea", "Coffee"]}
    assert (await tab.reload()).events[-1]["outcome"]["interrupts"] == [interrupt]
    assert (await tab.choose("Tea")).events[-1]["outcome"] == {"type": "success"}


async def test_missed_messages_end_up_in_their_order():
    old = await talk(AgUiTab(site := Site()), "a")
    await talk(await AgUiTab(site).reload(), "b")
    assert (await old.send("c")).texts == await site.texts()


async def test_a_short_transcript_without_state_is_refused_and_can_be_sent_again():
    tab = await talk(AgUiTab(site := Site()), "a", "b")
    tab.state, before = None, await site.stored()
    assert (await tab.edit("b", "c")).error == "out_of_date" and await site.stored() == before
    assert tab.texts == ["a", "You said a", "b", "You said b", "c"]
    assert (await tab.run()).texts[-1] == "You said c"


async def test_an_edit_drops_nothing_that_was_written_in_another_tab():
    old = await talk(AgUiTab(site := Site()), "a")
    await talk(await AgUiTab(site).reload(), "b")
    assert (await old.edit("a", "c")).error == "out_of_date"
    assert old.texts == await site.texts() and "b" in old.texts


async def test_the_same_id_with_new_text_is_an_edit_even_without_state():
    tab = await talk(AgUiTab(site := Site()), "tea")
    tab.messages, tab.state = [tab.user_message("coffee", id=tab.messages[0]["id"])], None
    assert (await tab.run()).texts == await site.texts() == ["coffee", "You said coffee"]


async def test_dropping_the_last_of_two_bot_messages_regenerates_the_turn():
    tab = await talk(AgUiTab(site := Site()), "book")
    tab.messages.pop()
    assert (await tab.run()).texts == ["book", "Booked!", "Anything else?"]
    assert site.office.runs == 2


# The AI SDK alone.


async def test_a_client_that_keeps_withdrawn_text_can_go_on():
    tab = await talk(AiSdkTab(site := Site()), "a")
    tab.obeys, site.office.is_down = False, True
    assert (await tab.send("book")).error == "failed"
    assert (await tab.send("b")).error is None and (await tab.send("c")).error is None


async def test_a_reused_id_is_no_edit_unless_the_request_says_so():
    tab = await talk(AiSdkTab(site := Site()), "tea")
    tab.messages = [tab.user_message("coffee", id=tab.messages[0]["id"])]
    assert (await tab.run()).error == "bad_request" and await site.texts() == [
        "tea",
        "You said tea",
    ]
