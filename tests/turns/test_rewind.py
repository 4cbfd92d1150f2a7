"""`bot.rewind`: what it restores, what it keeps, and when it refuses."""

import json
from contextlib import suppress

import anyio
import pytest

from autograms_ctx import (
    Attachment,
    Autogram,
    ConflictError,
    Limits,
    MemoryObject,
    ModelError,
    RewindError,
    StaleTurnError,
    StoreError,
    ToolCall,
    TurnError,
    Usage,
    WaitTimeout,
    autograms_function,
    checkpoint,
    get_deps,
    get_turn,
    reply,
    say,
    say_instruction,
    tool,
    user_globals,
    wait_for_event,
)
from autograms_ctx.forms import confirm
from autograms_ctx.models import ModelResponse
from autograms_ctx.stores import InMemoryStore, SQLiteStore
from autograms_ctx.testing import FunctionModel, ScriptedModel
from tests.support.clock import Clock, Inbox
from tests.support.programs import module, root
from tests.support.services import databases, open_store

pytestmark = pytest.mark.anyio

A = {"conversation_id": "a"}
PLACES = [(kind, loop) for kind in ("memory", "sqlite") for loop in ("asyncio", "trio")]
PLACES += [(kind, "asyncio") for kind in databases()]
on_every_store = pytest.mark.parametrize(("kind", "anyio_backend"), PLACES)


@tool(read_only=True)
async def look() -> str:
    return "Found."


async def pay() -> str:
    return "Paid."


@tool(checkpoint=False)
async def ring() -> str:
    return "Rung."


@tool(read_only=True)
async def look_with_key() -> str:
    return get_turn().key


@tool(read_only=True)
@autograms_function()
async def enquire() -> str:
    return await reply("Which?")


@autograms_function()
async def book() -> str:
    return await reply("When?") + await reply("Where?")


@autograms_function()
async def agreed(call):
    return await confirm("Shall I?")


@tool(approve=agreed)
async def refund() -> str:
    return "Refunded."


def answer(request):
    if request.schema:
        raise ModelError("The form is to read this by its words.", "no_model")
    if request.tools and not request.tool_results:
        return ToolCall(request.instruction, {})
    return ModelResponse("Done.", Usage(5, 1))


@autograms_function()
async def desk():
    """It lists what it has heard, and does what each word of a message says."""
    heard = []
    while (text := await reply(f"Heard {heard}.", choices=["tea"])) != "bye":
        heard.append(text)
        user_globals["count"] += 1
        for word in text.split():
            if word in ("look", "pay", "ring", "look_with_key", "enquire", "book", "refund"):
                tools = [look, pay, ring, look_with_key, enquire, book, refund]
                await say_instruction(word, tools=tools)
            elif word == "key":
                get_deps(list).append(get_turn().key)
            elif word == "key_for":
                get_deps(list).append(get_turn().key_for("order"))
            elif word == "checkpoint":
                await checkpoint()
            elif word == "fail":
                raise ZeroDivisionError
            elif word in ("hurry", "wait"):
                try:
                    if word == "hurry":
                        await reply("Quick?", timeout=60)
                    else:
                        await wait_for_event("paid", meanwhile="Wait.")
                except WaitTimeout:
                    await say("Too late.")


class Chat:
    """The conversation "a". Its messages have the ids "m0", "m1" and so on."""

    def __init__(self, store=None, **options):
        self.clock, self.keys, self.model, self._sent = Clock(), [], FunctionModel(answer), 0
        self.store = store or InMemoryStore()
        self.bot = Autogram(
            desk,
            model=self.model,
            store=self.store,
            user_globals={"count": 0},
            clock=self.clock,
            deps=lambda id: self.keys,
            **{"undo": 3} | options,
        )

    async def tell(self, *texts, **options):
        for text in texts:
            id, self._sent = f"m{self._sent}", self._sent + 1
            result = await self.bot.apply(text, **A | {"message_id": id} | options)
        return result

    async def fail(self, text, **options):
        with pytest.raises(ZeroDivisionError):
            await self.tell(text, **options)

    def cold(self):
        """Another worker, which has nothing in its cache."""
        return self.bot.replace(store=self.store)

    async def rewind(self, id, **options):
        await self.bot.rewind("a", id, **options)
        return await self.cold().load("a")

    async def refuses(self, id, why, error=RewindError, **options):
        before = await self.store.read("a", None)
        with pytest.raises(error, match=why):
            await self.bot.rewind("a", id, **options)
        assert await self.store.read("a", None) == before


@pytest.fixture
def kind():
    return "memory"


@pytest.fixture
async def chat(kind, request, tmp_path):
    """It has had the message "m0", and asks its first question."""
    if kind in ("memory", "sqlite"):
        store = InMemoryStore() if kind == "memory" else SQLiteStore(tmp_path / "chats.db")
    else:
        store = open_store(request.getfixturevalue(kind).fresh())
    async with store:
        await (chat := Chat(store)).tell("hi")
        yield chat


def texts(memory):
    return [message.text for message in memory.messages()]


def picture(mark):
    return Attachment("image/png", b"\x89PNG\r\n" + mark.encode() * 2000)


# What goes back


@on_every_store
async def test_the_history_the_program_and_its_globals_go_back(chat):
    before = (await chat.tell("one")).memory
    await chat.tell("look", "three")
    after = await chat.rewind("m2")
    assert after.to_messages(full=True) == before.to_messages(full=True)
    assert (after.messages(), after.user_globals) == (before.messages(), {"count": 1})
    assert (await chat.tell("new")).reply == "Heard ['one', 'new']."


@on_every_store
async def test_a_worker_that_has_the_dropped_turns_cached_sees_the_rewind(chat):
    await chat.tell("one", "two")
    await chat.cold().rewind("a", "m1")
    await chat.cold().reply("new", **A)
    await chat.cold().reply("newer", **A)
    assert (await chat.tell("last")).reply == "Heard ['new', 'newer', 'last']."


async def test_the_model_is_sent_nothing_of_the_dropped_turns(chat):
    await chat.tell("look")
    first = chat.model.requests[0]
    await chat.tell("other")
    await chat.rewind("m1")
    await chat.tell("look")
    assert chat.model.requests[2].items == first.items


@on_every_store
async def test_before_the_first_message_the_program_starts_afresh(chat):
    await chat.tell("one")
    memory = await chat.rewind("m0")
    assert (memory.messages(), memory.stack) == ([], ())
    result = await chat.tell("hello", "two")
    assert (result.reply, result.memory.user_globals) == ("Heard ['two'].", {"count": 1})


async def test_a_greeting_stays_and_takes_no_point():
    await (chat := Chat(undo=1)).tell("", "one", "")
    assert texts(await chat.rewind("m1")) == ["Heard []."]


async def test_a_program_that_has_ended_is_paused_again(chat):
    assert (await chat.tell("one", "bye")).finished
    await chat.rewind("m2")
    assert (await chat.tell("two")).reply == "Heard ['one', 'two']."


async def test_the_same_id_is_answered_anew(chat):
    await chat.tell("one")
    await chat.rewind("m1")
    result = await chat.tell("edited", message_id="m1")
    assert (result.reply, result.replayed, result.crossed) == ("Heard ['edited'].", False, False)


async def test_an_earlier_id_is_still_replayed(chat):
    first = await chat.tell("one")
    await chat.tell("two")
    await chat.rewind("m2")
    again = await chat.tell("one", message_id="m1")
    assert (again.replayed, again.said) == (True, first.said)


async def test_a_message_that_had_no_id_goes_by_the_one_in_the_history(chat):
    memory = (await chat.tell("one", message_id=None)).memory
    assert texts(await chat.rewind(memory.messages()[-2].id)) == ["hi", "Heard []."]


async def test_one_rewind_can_follow_another(chat):
    await chat.tell("one", "two")
    await chat.rewind("m2")
    await chat.rewind("m1")
    assert (await chat.tell("new")).reply == "Heard ['new']."


class Shop:
    @tool(read_only=True)
    @autograms_function()
    async def enquire(self) -> str:
        return await reply("Which?")


async def test_a_program_that_holds_its_deps_goes_back_without_them():
    @autograms_function()
    async def program():
        shop = get_deps(Shop)
        await say_instruction("enquire", tools=[shop.enquire])
        await reply(f"{shop is get_deps(Shop)}")

    bot = Autogram(program, model=FunctionModel(answer), undo=3)
    for text in "hi", "this":
        await bot.reply(text, message_id=text, deps=Shop(), **A)
    await bot.rewind("a", "this")
    assert (await bot.reply("that", deps=Shop(), **A))[0] == "Done.\n\nTrue"


async def test_a_key_is_the_one_that_it_would_have_been_without_the_dropped_turns(chat):
    await chat.fail("key fail")
    await chat.tell("one", "two")
    await chat.rewind("m2")
    await chat.cold().reply("key", **A)
    assert chat.keys[0] == chat.keys[1]


async def test_a_key_that_was_used_before_the_point_is_not_given_again(chat):
    await chat.tell("key", "one")
    await chat.rewind("m2")
    await chat.tell("key", "key")
    assert len(set(chat.keys)) == 3


async def test_a_turn_that_left_no_trace_has_its_key_again(chat, monkeypatch):
    """As after a crash. The store cannot know of its effect, and only the key guards that."""

    async def lost(*arguments, **options):
        raise StoreError("The store is down.")

    await chat.tell("one")
    with monkeypatch.context() as patch, pytest.raises(StoreError):
        patch.setattr(chat.store, "commit", lost)
        await chat.tell("key")
    await chat.rewind("m1")
    await chat.tell("one", "key")
    assert chat.keys[0] == chat.keys[1]


async def test_a_failure_among_the_dropped_turns_is_forgotten(chat):
    await chat.tell("one")
    await chat.fail("fail")
    assert (await chat.rewind("m1")).last_failure is None


async def test_a_message_that_had_failed_before_the_point_can_be_retried(chat):
    await chat.fail("fail")
    await chat.tell("one")
    await chat.rewind("m2")
    await chat.fail("fail", message_id="m1")  # It reaches the program, and crosses nothing.


async def test_a_message_that_crossed_its_question_crosses_it_again(chat):
    async with chat.bot.stream("one", **A), chat.bot.stream("two", message_id="m", **A) as second:
        pass
    await chat.rewind("m")
    assert second.result.crossed and (await chat.tell("two", message_id="m")).crossed


async def test_a_kept_event_that_a_dropped_turn_took_is_kept_again(chat):
    await chat.bot.send_event("a", "paid", keep=True)
    await chat.tell("wait")
    await chat.rewind("m1")
    assert (await chat.tell("wait")).reply == "Heard ['wait']."


# What goes on counting


async def test_the_tokens_stay_paid_for(chat):
    await chat.tell("look")
    assert (await chat.rewind("m1")).usage == Usage(5, 1)


async def test_no_earlier_expect_turn_fits(chat):
    last = (await chat.tell("one", "two")).turn
    memory = await chat.rewind("m1")
    for turn in range(last + 1):
        with pytest.raises(StaleTurnError):
            await chat.tell("late", expect_turn=turn)
    assert (await chat.tell("new", expect_turn=memory.turn)).reply == "Heard ['new']."


async def test_a_rewind_for_another_turn_is_stale(chat):
    turn = (await chat.tell("one")).turn
    await chat.refuses("m1", "meant for turn", StaleTurnError, expect_turn=turn - 1)


async def test_a_rewind_for_this_turn_is_made(chat):
    turn = (await chat.tell("one")).turn
    assert texts(await chat.rewind("m1", expect_turn=turn)) == ["hi", "Heard []."]


@on_every_store
async def test_no_new_message_has_the_id_of_a_dropped_one(chat):
    ids = []
    for _ in range(3):
        memory = (await chat.cold().apply("one", **A)).memory
        ids += [message.id for message in memory.messages()[-2:]]
        assert (await chat.cold().load("a")).messages() == memory.messages()
        await chat.rewind(ids[-2])
    assert len(set(ids)) == 6


async def test_a_stream_gives_the_new_id(chat):
    dropped = (await chat.tell("one")).said[0].id
    await chat.rewind("m1")
    async with chat.bot.stream("one", **A) as stream:
        start, *_, message = [event async for event in stream.events()]
    assert start.id == message.id == (await chat.cold().load("a")).messages()[-1].id != dropped


async def test_an_id_that_the_library_may_give_is_not_a_message_id(chat):
    with pytest.raises(ValueError, match="message_id"):
        await chat.tell("one", message_id="~u4-2")


async def test_the_choices_of_the_restored_question_work(chat):
    (tea,) = (await chat.bot.load("a")).messages()[-1].choices
    await chat.tell("", choice=tea)
    await chat.rewind("m1")
    assert (await chat.tell("", choice=tea)).reply == "Heard ['tea']."


async def test_the_choice_of_a_dropped_question_does_not_fit_the_one_in_its_place(chat):
    (tea,) = (await chat.tell("one")).said[-1].choices
    await chat.rewind("m1")
    await chat.tell("one", message_id="m1")
    with pytest.raises(StaleTurnError):
        await chat.tell("", choice=tea)


# What cannot be taken back


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("pay", "not read-only"),
        ("ring", "not read-only"),
        ("book", "not read-only"),
        ("key", "idempotency key"),
        ("key_for", "idempotency key"),
        ("look_with_key", "idempotency key"),
        ("checkpoint", "checkpoint"),
    ],
)
@pytest.mark.parametrize("id", ["m1", "m2"], ids=["earlier", "own"])
async def test_a_turn_that_may_have_had_an_effect_is_not_dropped(chat, text, why, id):
    await chat.tell("one", text)
    await chat.refuses(id, why)


@on_every_store
async def test_another_worker_knows_of_the_effect(chat):
    await chat.tell("one")
    await chat.cold().reply("key", **A)
    await chat.refuses("m1", "idempotency key")


@pytest.mark.parametrize(("word", "why"), [("ring", "not read-only"), ("key", "idempotency key")])
async def test_the_effect_of_a_failed_turn_counts(chat, word, why):
    await chat.tell("one")
    await chat.fail(f"{word} fail")
    await chat.refuses("m1", why)


async def test_the_key_of_a_cancelled_turn_counts():
    @autograms_function()
    async def program():
        await reply("Well?")
        await say(get_turn().key)
        await anyio.sleep_forever()

    bot = Autogram(program, undo=3)
    await bot.reply("hi", message_id="m0", **A)
    async with bot.stream("go", **A) as stream:
        await anext(aiter(stream))
        stream.cancel()
    with pytest.raises(RewindError, match="idempotency key"):
        await bot.rewind("a", "m0")


async def test_the_key_of_a_turn_whose_commit_was_lost_counts(chat, monkeypatch):
    async def lost(*arguments, **options):
        monkeypatch.undo()
        raise StoreError("The connection has broken.")

    monkeypatch.setattr(chat.store, "commit", lost)
    with pytest.raises(StoreError):
        await chat.tell("key")
    await chat.refuses("m0", "idempotency key")


async def test_a_paused_tool_that_has_gone_on_counts(chat):
    await chat.tell("book", "today")
    await chat.refuses("m2", "not read-only")


async def test_a_read_only_tool_is_paused_again(chat):
    await chat.tell("enquire", "this")
    await chat.rewind("m2")
    await chat.tell("that")
    assert [result.text for result in chat.model.requests[-1].tool_results] == ["that"]


async def test_a_message_that_a_failed_turn_has_kept_can_be_dropped(chat):
    before = (await chat.tell("enquire fail")).memory
    await chat.fail("this")
    assert texts(await chat.bot.load("a"))[-1] == "this"
    assert texts(await chat.rewind("m2")) == texts(before)


async def test_a_call_that_waits_for_approval_is_dropped(chat):
    await chat.tell("refund")
    await chat.rewind("m1")
    assert (await chat.tell("yes")).reply == "Heard ['yes']."


async def test_a_no_to_an_approval_can_be_taken_back(chat):
    await chat.tell("refund", "no")
    await chat.rewind("m2")
    await chat.tell("yes")
    assert [result.text for result in chat.model.requests[-1].tool_results] == ["Refunded."]


async def test_a_yes_to_an_approval_cannot(chat):
    await chat.tell("refund", "yes")
    await chat.refuses("m2", "yes to a confirmation")


async def test_the_messages_after_an_effect_can_be_dropped(chat):
    await chat.tell("pay", "two")
    await chat.rewind("m2")
    await chat.refuses("m1", "not read-only")


async def test_an_event_counts(chat):
    await chat.tell("wait")
    await chat.bot.send_event("a", "paid")
    await chat.refuses("m1", "an event")


async def test_an_event_that_is_only_kept_counts(chat):
    await chat.bot.send_event("a", "paid", keep=True)
    await chat.refuses("m0", "an event")


async def test_an_event_that_was_refused_does_not(chat):
    with suppress(Exception):
        await chat.bot.send_event("a", "paid")
    assert texts(await chat.rewind("m0")) == []


async def test_a_deadline_that_has_fired_counts(chat):
    await chat.tell("hurry")
    chat.clock.now += 60
    await chat.bot.run_due(Inbox())
    await chat.refuses("m1", "deadline has fired")


async def test_what_a_deadline_said_before_the_message_stays_and_is_not_delivered_again(chat):
    await chat.tell("hurry")
    chat.clock.now += 60
    await chat.tell("late")
    assert texts(await chat.rewind("m2"))[-2:] == ["Too late.", "Heard ['hurry']."]
    await chat.bot.run_due(inbox := Inbox())
    assert inbox == []


async def test_a_question_whose_deadline_has_passed_is_not_asked_again(chat):
    await chat.tell("hurry", "now")
    chat.clock.now += 60
    await chat.refuses("m2", "reached its deadline")


async def test_a_deadlines_turn_that_had_failed_is_due_again():
    @autograms_function()
    async def program():
        with suppress(WaitTimeout):
            await reply("Quick?", timeout=60)
        await checkpoint()
        await say_instruction("Say that it is too late.")
        await reply("More?")

    model = ScriptedModel([ModelError("The model is down."), "Too late.", "Too late."])
    bot = Autogram(program, model=model, clock=(clock := Clock()), undo=3)
    await bot.reply("hi", **A)
    clock.now += 60
    await bot.run_due(inbox := Inbox())
    await bot.reply("Anyone?", message_id="m", **A)
    with suppress(RewindError):
        await bot.rewind("a", "m")
    clock.now += 600
    await bot.run_due(inbox)
    assert texts(await bot.load("a"))[-1] == "More?"


async def test_the_program_does_not_go_back_into_a_try_whose_finally_has_run():
    @autograms_function()
    async def program():
        try:
            await reply("Which seat?")
        finally:
            get_deps(list).append("released")
        await reply("More?")

    bot = Autogram(program, deps=lambda id: [], undo=3)
    await bot.reply("hi", **A)
    await bot.reply("12A", message_id="m", **A)
    with pytest.raises(RewindError, match="finally"):
        await bot.rewind("a", "m")


async def test_a_pushed_message_counts():
    chat = Chat(send=Inbox())
    await chat.bot.submit("a", "hi", message_id="m0")
    await chat.bot.serve_pending()
    await chat.refuses("m0", "pushed")


async def test_a_side_turn_counts(chat):
    await chat.bot.apply(func=lambda: None, **A)
    await chat.refuses("m0", "func=")


async def test_a_restart_counts(chat):
    await chat.bot.restart("a")
    await chat.refuses("m0", "restarted")


@on_every_store
async def test_a_redaction_leaves_no_point_with_the_old_text(chat):
    await chat.tell("secret", "two")
    await chat.bot.redact("a", lambda text: text.replace("secret", "XXX"))
    assert "secret" not in repr(await chat.store.read("a", None))
    await chat.refuses("m2", "redacted")


async def test_a_save_that_changes_something_counts(chat):
    (memory := await chat.bot.load("a")).user_globals["count"] = 7
    await chat.bot.save("a", memory)
    await chat.refuses("m0", "save")


@pytest.mark.parametrize("by_json", [False, True])
async def test_a_save_that_changes_nothing_does_not(chat, by_json):
    memory = (await chat.tell("one")).memory
    await chat.bot.save("a", MemoryObject.from_json(memory.to_json()) if by_json else memory)
    assert texts(await chat.rewind("m1")) == ["hi", "Heard []."]


async def test_saving_an_old_copy_does_not_bring_its_points_back(chat):
    old = (await chat.tell("one")).memory
    await chat.tell("pay")
    await chat.bot.save("a", old, overwrite=True)
    await chat.refuses("m1", "save")


async def test_a_memory_from_before_the_rewind_is_not_saved_over_it(chat):
    old = (await chat.tell("one")).memory
    await chat.rewind("m1")
    with pytest.raises(StaleTurnError):
        await chat.bot.save("a", old)


# How many points there are, and where


async def test_only_the_last_messages_have_points(chat):
    await chat.tell("one", "two", "three")
    await chat.refuses("m0", "undo=3")
    assert texts(await chat.rewind("m1")) == ["hi", "Heard []."]


async def test_a_replay_or_a_failure_uses_up_no_point():
    await (chat := Chat(undo=1)).tell("hi", "one")
    await chat.tell("one", message_id="m1")
    await chat.fail("fail")
    assert texts(await chat.rewind("m1")) == ["hi", "Heard []."]


async def test_by_default_there_are_none():
    bot = Autogram(desk)
    await bot.reply("hi", message_id="m0", **A)
    with pytest.raises(RewindError, match="undo=5"):
        await bot.rewind("a", "m0")


async def test_a_turn_of_a_bot_without_undo_drops_the_points(chat):
    await chat.bot.replace(undo=0).reply("one", **A)
    await chat.refuses("m0", "no point")


async def test_a_message_from_before_undo_was_set_has_none():
    await (chat := Chat(undo=0)).tell("hi")
    chat.bot = chat.bot.replace(undo=3)
    await chat.tell("one")
    await chat.refuses("m0", "no point")


async def test_the_state_stops_growing_with_its_points():
    @autograms_function()
    async def program():
        while True:
            await reply("Well?")

    bot, sizes = Autogram(program, undo=2), []
    for _ in range(12):
        await bot.reply("x" * 500, **A)
        sizes.append(len((await bot.store.read("a", None)).state))
    assert sizes[-1] < sizes[2] + 100


async def test_json_has_no_points(chat):
    plain = Chat(undo=0)
    await plain.tell("hi")
    ours, theirs = [json.loads((await x.tell("one")).memory.to_json()) for x in (chat, plain)]
    assert (ours.keys(), ours["state"].keys()) == (theirs.keys(), theirs["state"].keys())


async def test_json_of_a_rewound_conversation_goes_on_with_new_ids(chat):
    dropped = (await chat.tell("one")).said[0].id
    memory = MemoryObject.from_json((await chat.rewind("m1")).to_json())
    (message,) = (await chat.bot.apply("new", memory, deps=[])).said
    assert message.text == "Heard ['new']." and message.id != dropped


@pytest.mark.parametrize("forks", [False, True])
async def test_a_copy_under_another_id_has_no_points(chat, forks):
    memory = (await chat.tell("one")).memory
    await chat.bot.save("b", memory.fork() if forks else memory)
    with pytest.raises(RewindError):
        await chat.bot.rewind("b", "m1")
    assert texts(await chat.rewind("m1")) == ["hi", "Heard []."]


async def test_a_memory_that_was_loaded_before_is_unchanged(chat):
    memory = (await chat.tell("one")).memory
    await chat.rewind("m1")
    await chat.tell("new")
    assert (await chat.bot.apply("two", memory.fork(), deps=[])).reply == "Heard ['one', 'two']."


# The rest of the store


@on_every_store
async def test_no_dropped_text_is_left(chat):
    await chat.tell("secret", "two")
    await chat.rewind("m1")
    assert "secret" not in repr(await chat.store.read("a", None))


@on_every_store
async def test_only_the_files_of_dropped_messages_are_removed(chat):
    await chat.tell("one", attachments=[picture("kept")])
    kept = await chat.store.file_keys("a")
    await chat.tell("two", attachments=[picture("kept"), picture("dropped")])
    assert len(await chat.store.file_keys("a")) == 2
    memory = await chat.rewind("m2")
    assert await chat.store.file_keys("a") == kept
    assert memory.messages()[2].attachments == (picture("kept"),)


@on_every_store
async def test_the_model_is_still_shown_an_earlier_file(chat):
    await chat.tell("one", attachments=[picture("kept")])
    await chat.tell("two")
    await chat.rewind("m2")
    await chat.tell("look")
    files = [file for x in chat.model.requests[0].items for file in getattr(x, "attachments", ())]
    assert files == [picture("kept")]


async def test_dropped_files_free_their_room():
    await (chat := Chat(limits=Limits(stored_attachment_bytes=10_000))).tell("hi")
    await chat.tell("one", attachments=[picture("aaaa")])
    await chat.rewind("m1")
    assert (await chat.tell("two", attachments=[picture("bbbb")])).reply == "Heard ['two']."


@on_every_store
async def test_find_forgets_a_dropped_wait(chat):
    await chat.tell("wait")
    await chat.rewind("m1")
    assert await chat.store.find_events("paid", prefix=False) == {}
    assert await chat.bot.find(event="paid") == []


@on_every_store
async def test_find_has_a_restored_wait(kind, chat):
    @autograms_function()
    async def leave(text):
        raise KeyError

    @autograms_function(on_message=leave)
    async def waiting():
        await wait_for_event("paid", meanwhile="Wait.")

    @autograms_function()
    async def program():
        with suppress(KeyError):
            await waiting()

    bot = Autogram(program, store=chat.store, undo=1)
    await bot.reply("hi", conversation_id="b")
    await bot.reply("leave", conversation_id="b", message_id="m")
    assert await bot.find(event="paid") == []
    await bot.rewind("b", "m")
    assert await bot.find(event="paid") == ["b"]


@on_every_store
async def test_a_dropped_deadline_leaves_the_due_index(chat):
    await chat.tell("hurry")
    await chat.rewind("m1")
    assert await chat.store.claim_due(9000.0, 9001.0, 10) == []


@on_every_store
async def test_a_restored_deadline_fires_at_its_first_time(chat):
    await chat.tell("hurry", "now")
    chat.clock.now += 59
    await chat.rewind("m2")
    chat.clock.now += 1
    await chat.cold().run_due(inbox := Inbox())
    assert inbox.texts == ["Too late.\n\nHeard ['hurry']."]


@on_every_store
async def test_a_rewound_conversation_is_pruned(chat):
    await chat.tell("hurry")
    await chat.rewind("m1")
    assert await chat.store.prune(0) == 1


@on_every_store
async def test_delete_takes_the_points_too(chat):
    await chat.bot.delete("a")
    await chat.refuses("m0", "no message")
    assert await chat.store.conversations() == []


@on_every_store
async def test_a_follower_that_has_given_a_dropped_message_is_stale(chat):
    await chat.tell("one")
    follower = chat.bot.follow("a", after="m1")
    with anyio.fail_after(30):
        await anext(follower)
        await chat.cold().rewind("a", "m1")
        await chat.cold().reply("one", message_id="m1", **A)
        with pytest.raises(StaleTurnError):
            await anext(follower)


@on_every_store
async def test_a_follower_that_has_given_none_goes_on(chat):
    follower = chat.bot.follow("a", after="m0")
    with anyio.fail_after(30):
        await anext(follower)
        await chat.tell("one")
        await chat.rewind("m1")
        await chat.tell("new")
        assert (await anext(follower)).text == "new"


async def test_a_submitted_message_that_waits_keeps_its_file_and_crosses(chat):
    await chat.tell("one")
    served = chat.bot.replace(send=(sent := Inbox()))
    await served.submit("a", "two", message_id="s", attachments=[picture("waiting")])
    await chat.rewind("m1")
    await served.serve_pending()
    assert [message.text for _, message in sent] == ["Heard []."]
    assert (await served.load("a")).messages()[2].attachments == (picture("waiting"),)


async def test_a_burst_goes_back_only_as_a_whole(chat):
    for id in "first", "second":
        await chat.bot.submit("a", id, message_id=id)
    await chat.bot.serve_pending()
    await chat.refuses("second", "together with the message 'first'")
    assert "second" not in texts(await chat.rewind("first"))


async def test_an_answered_message_that_is_still_in_the_inbox_is_not_answered_again(chat):
    await chat.bot.submit("a", "one", message_id="s")
    await chat.bot.reply("one", message_id="s", **A)
    await chat.refuses("s", "Try again", ConflictError)


async def test_a_rewind_waits_for_the_running_turn_and_sees_its_effect():
    started, go_on = anyio.Event(), anyio.Event()

    async def work():
        started.set()
        await go_on.wait()

    async def rewind():
        with pytest.raises(RewindError, match="idempotency key"):
            await bot.rewind("a", "m0")

    @autograms_function()
    async def program():
        await reply("Well?")
        await get_turn().deps()
        await reply(get_turn().key)

    bot = Autogram(program, undo=3)
    await bot.reply("hi", message_id="m0", **A)
    with anyio.fail_after(30):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(lambda: bot.reply("go", deps=work, **A))
            await started.wait()
            tasks.start_soon(rewind)
            await anyio.wait_all_tasks_blocked()
            go_on.set()


async def test_a_program_cannot_rewind_its_own_conversation():
    bot = Autogram(lambda: bot.rewind("a", "m"), undo=1)
    with anyio.fail_after(30), pytest.raises(TurnError):
        await bot.reply("hi", message_id="m", **A)


async def test_a_rewind_whose_commit_is_lost_changes_nothing(chat, monkeypatch):
    async def lost(*arguments, **options):
        monkeypatch.undo()
        raise ConflictError("Another worker has taken over.")

    await chat.tell("hurry", attachments=[picture("kept")])
    monkeypatch.setattr(chat.store, "commit", lost)
    await chat.refuses("m1", "taken over", ConflictError)
    assert (await chat.cold().load("a")).messages()[2].attachments == (picture("kept"),)
    assert await chat.store.claim_due(1060.0, 1061.0, 10) == ["a"]


# Deploys

BEFORE = 'name = await reply("Name?")\ncity = await reply("City?")\nawait reply(f"{name}, {city}")'


async def deployed(folder, body):
    """A bot with that body, whose conversation has answered both questions of `BEFORE`."""
    store = InMemoryStore()
    old = Autogram(module(folder, root(BEFORE))["main"], store=store, undo=3)
    for text in "hi", "Ann", "Oslo":
        await old.reply(text, message_id=text, **A)
    return Autogram(module(folder, root(body))["main"], store=store, undo=3)


async def test_a_point_goes_on_in_the_new_code(tmp_path):
    bot = await deployed(tmp_path, BEFORE.replace("{name}, {city}", "{name} of {city}"))
    await bot.rewind("a", "Oslo")
    assert await bot.check_stored() == []
    assert (await bot.reply("Rome", **A))[0] == "Ann of Rome"


async def test_a_point_that_no_longer_fits_is_refused(tmp_path):
    bot = await deployed(tmp_path, BEFORE.replace('await reply("City?")', '"Oslo"'))
    with pytest.raises(RewindError, match="no longer fits"):
        await bot.rewind("a", "Oslo")
    assert texts(await bot.load("a"))[-1] == "Ann, Oslo"


async def test_check_stored_does_not_mind_such_a_point(tmp_path):
    bot = await deployed(tmp_path, BEFORE.replace('"City?"', '"Town?", label="town"'))
    assert await bot.check_stored() == []


async def test_a_conversation_that_no_longer_fits_can_go_back_to_a_point_that_does(tmp_path):
    bot = await deployed(tmp_path, 'name = await reply("Name?")\nreturn f"Hello, {name}."')
    assert len(await bot.check_stored()) == 1
    await bot.rewind("a", "Ann")
    assert (await bot.reply("Bo", **A))[0] == "Hello, Bo."


# Bad arguments


async def test_an_unknown_id_is_refused(chat):
    await chat.refuses("other", "no message with the id 'other'")


async def test_the_id_of_a_bots_message_is_refused(chat):
    await chat.refuses((await chat.tell("one")).said[0].id, "no message")


async def test_a_dropped_id_is_refused(chat):
    await chat.tell("one", "two")
    await chat.rewind("m1")
    await chat.refuses("m2", "no message")


@on_every_store
async def test_an_unknown_conversation_is_refused_and_not_created(chat):
    with pytest.raises(RewindError, match="no message"):
        await chat.bot.rewind("b", "m0")
    assert await chat.store.conversations() == ["a"]


@pytest.mark.parametrize(
    ("arguments", "options", "name"),
    [
        ((None, "m0"), {}, "conversation_id"),
        (("", "m0"), {}, "conversation_id"),
        (("a", None), {}, "message_id"),
        (("a", ""), {}, "message_id"),
        (("a", "m0"), {"expect_turn": "1"}, "expect_turn"),
    ],
)
async def test_a_bad_argument_is_named(chat, arguments, options, name):
    with pytest.raises((TypeError, ValueError), match=name):
        await chat.bot.rewind(*arguments, **options)


@pytest.mark.parametrize("undo", [-1, 1.5, "5", None, True])
def test_undo_is_a_count(undo):
    with pytest.raises((TypeError, ValueError), match="undo"):
        Autogram(desk, undo=undo)
    with pytest.raises((TypeError, ValueError), match="undo"):
        Autogram(desk).replace(undo=undo)
