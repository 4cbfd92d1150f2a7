"""A choice answers the question that offered it, and no other."""

import re

import pytest

from autograms_ctx import (
    Autogram,
    Choice,
    MemoryObject,
    ReusedIdError,
    StaleTurnError,
    ToolCall,
    WaitTimeout,
    autograms_function,
    checkpoint,
    get_turn,
    reply,
    say,
    thought,
)
from autograms_ctx.testing import FunctionModel

from .helpers import A, Chat, Outage, photo, texts, work

pytestmark = pytest.mark.anyio


@autograms_function()
async def side(text):
    if text == "hours?":
        await say("Nine to five.")
    elif text == "cancel":
        await say(f"Cancel: {await reply('Really?', choices=['Yes', 'No'])}")
    return text in ("hours?", "cancel")


@autograms_function(on_message=side)
async def poll():
    while True:
        answer = await reply("Tea?", choices=["Yes", "No"])
        await work(answer)
        await say(f"Got {answer}")


async def asked(root=poll, store=None, **options):
    """A chat with no `send`, and the choices of its first question."""
    chat = Chat(root, store, send=None, **options)
    return chat, (await chat.bot.apply("hi", **A)).said[-1].choices


async def choose(chat, choice, **options):
    return (await chat.cold().apply(choice=choice, **A, **options)).messages


@pytest.mark.parametrize("form", ["choice", "token"])
async def test_a_choice_answers_with_its_label(store, form):
    chat, (_, no) = await asked(store=store)
    assert await choose(chat, no if form == "choice" else no.token) == ["Got No", "Tea?"]
    assert await chat.history() == ["hi", "Tea?", "No", "Got No", "Tea?"]


async def test_typed_text_still_answers():
    chat, _ = await asked()
    assert (await chat.bot.apply("Maybe", **A)).messages[0] == "Got Maybe"


async def test_tokens_are_short_and_plain_whatever_the_labels():
    async def root():
        await reply("", choices=[f"{n} {'🫖' * 100}" for n in range(100)])

    _, choices = await asked(autograms_function()(root))
    assert len({choice.token for choice in choices}) == 100
    assert all(re.fullmatch(r"[A-Za-z0-9-]{1,64}", choice.token) for choice in choices)


async def test_the_label_that_comes_with_a_token_is_not_trusted():
    chat, (yes, _) = await asked()
    assert (await choose(chat, Choice("Refund", yes.token)))[0] == "Got Yes"


@pytest.mark.parametrize(
    "form",
    ["", "Yes", "{}", "{}-", "{}-2", "{}--1", "{}-00", "{}-\u0660", "{}-0 ", "-0", "x{}-0", "\0"],
)
async def test_a_forged_token_is_refused_and_leaves_nothing(form):
    chat, (yes, _) = await asked()
    before = await chat.bot.store.read("a", None)
    with pytest.raises(StaleTurnError, match="not one of the current question's"):
        await choose(chat, form.format(yes.token.rpartition("-")[0]))
    assert await chat.bot.store.read("a", None) == before


@pytest.mark.parametrize("since", ["answer", "delete", "restart", "prune"])
async def test_a_choice_does_not_fit_the_same_question_asked_later(store, since):
    chat, (yes, _) = await asked(store=store)
    if since == "prune":
        assert await store.prune(0) == 1
    elif since != "answer":
        await getattr(chat.bot, since)("a")
    assert (await chat.bot.apply("hi", **A)).messages[-1] == "Tea?"
    with pytest.raises(StaleTurnError):
        await choose(chat, yes)


async def test_a_choice_does_not_fit_a_question_asked_after_a_rollback():
    chat, _ = await asked()
    earlier = await chat.memory()
    yes, _ = (await chat.bot.apply("Yes", **A)).said[-1].choices
    await chat.bot.save("a", earlier, overwrite=True)
    await chat.bot.reply("No", **A)
    with pytest.raises(StaleTurnError):
        await choose(chat, yes)


async def test_a_choice_neither_fits_nor_starts_another_conversation(store):
    chat, (yes, _) = await asked(store=store)
    await chat.bot.reply("hi", conversation_id="b")
    for id in "bc":
        with pytest.raises(StaleTurnError):
            await chat.bot.reply(choice=yes, conversation_id=id)
    assert await store.conversations() == ["a", "b"]


async def test_a_choice_fits_a_memory_that_has_been_through_json():
    chat, (yes, _) = await asked()
    memory = MemoryObject.from_json((await chat.memory()).to_json())
    assert (await chat.bot.reply("", memory, choice=yes))[0] == "Got Yes\n\nTea?"


async def test_a_question_that_is_asked_again_keeps_its_choices():
    chat, choices = await asked()
    again = await chat.bot.apply("hours?", **A)
    assert (again.messages, again.said[-1].choices) == (["Nine to five.", "Tea?"], choices)
    assert (await choose(chat, choices[0]))[0] == "Got Yes"


async def test_a_choice_does_not_answer_a_handlers_question():
    chat, (yes, _) = await asked()
    await chat.bot.reply("cancel", **A)
    with pytest.raises(StaleTurnError):
        await choose(chat, yes)


async def test_after_a_handlers_question_only_the_outer_choices_fit():
    chat, (yes, _) = await asked()
    _, inner_no = (await chat.bot.apply("cancel", **A)).said[-1].choices
    assert await choose(chat, inner_no) == ["Cancel: No", "Tea?"]
    with pytest.raises(StaleTurnError):
        await choose(chat, inner_no)
    assert (await choose(chat, yes))[0] == "Got Yes"


async def test_a_repeat_of_its_id_is_replayed():
    chat, (yes, _) = await asked()
    assert await choose(chat, yes, message_id="m") == await choose(chat, yes, message_id="m")
    assert chat.world.calls == ["Yes"]


async def test_its_id_cannot_come_again_with_another_choice():
    chat, (yes, no) = await asked()
    await choose(chat, yes, message_id="m")
    with pytest.raises(ReusedIdError):
        await choose(chat, no, message_id="m")


@autograms_function()
async def with_a_checkpoint():
    answer = await reply("Tea?", choices=["Yes", "No"])
    await checkpoint()
    await work()
    await say(f"Got {answer}")


async def brew() -> str:
    await work()
    return "Brewed."


@autograms_function()
async def with_a_tool():
    answer = await reply("Tea?", choices=["Yes", "No"])
    await thought("Brew.", tools=[brew])
    await say(f"Got {answer}")


@pytest.mark.parametrize("root", [poll, with_a_checkpoint, with_a_tool])
@pytest.mark.parametrize("id", ["m", None])
async def test_a_choice_can_be_repeated_after_its_turn_has_failed(root, id):
    model = FunctionModel(lambda request: "Ok." if request.tool_results else ToolCall("brew"))
    chat, (yes, _) = await asked(root, model=model)
    chat.world.is_down = True
    with pytest.raises(Outage):
        await choose(chat, yes, message_id=id)
    chat.world.is_down = False
    if root is with_a_checkpoint and id is None:  # It has been taken, so the question is over.
        with pytest.raises(StaleTurnError):
            await choose(chat, yes)
    else:
        assert (await choose(chat, yes, message_id=id))[0] == "Got Yes"


@autograms_function()
async def hurried():
    try:
        await say(await reply("Tea?", choices=["Yes", "No"], timeout=10))
    except WaitTimeout:
        await say(await reply("Close the account?", choices=["Yes", "No"]))


async def test_a_choice_after_the_deadline_does_not_answer_the_next_question():
    chat, (yes, _) = await asked(hurried)
    chat.clock.now += 11
    with pytest.raises(StaleTurnError):
        await choose(chat, yes)
    assert (await chat.memory()).pending is not None


async def test_a_double_tap_is_one_answer(store):
    chat = Chat(poll, store)
    await chat.tell("hi")
    for _ in range(2):
        await chat.submit(choice=chat.sent[-1].choices[0])
    assert (await chat.serve(), chat.world.calls) == (["Got Yes", "Tea?"], ["Yes"])
    assert (await chat.tell("No"), await chat.waiting()) == (["Got No", "Tea?"], 0)


@pytest.mark.parametrize("when", ["waiting", "answered"])
async def test_a_repeated_webhook_of_a_choice_is_ignored(when):
    chat = Chat(poll)
    await chat.tell("hi")
    await chat.submit(choice=(yes := chat.sent[-1].choices[0]), message_id="tap")
    if when == "answered":
        await chat.serve()
    await chat.tell(choice=yes, message_id="tap")
    assert texts(chat.sent) == ["Tea?", "Got Yes", "Tea?"]


async def test_a_choice_is_not_merged_with_the_text_around_it():
    chat = Chat(poll)
    await chat.tell("hi")
    await chat.submit("hours?")
    await chat.submit(choice=chat.sent[-1].choices[1])
    await chat.tell("thanks")
    assert chat.world.calls == ["No"]


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"user_reply": "No"}, ValueError),
        ({"attachments": [photo(1)]}, ValueError),
        ({"choice": 0}, TypeError),
        ({"func": print}, TypeError),
    ],
    ids=["text", "file", "number", "func"],
)
async def test_a_choice_comes_alone(options, error):
    chat, (yes, _) = await asked()
    with pytest.raises(error):
        await chat.bot.apply(**{"choice": yes} | options, **A)
    assert await chat.history() == ["hi", "Tea?"]


@pytest.mark.parametrize(
    ("choices", "error"),
    [("Yes", TypeError), ([1], TypeError), (["a", "a"], ValueError), ([" "], ValueError)],
    ids=repr,
)
async def test_a_program_cannot_offer_bad_choices(choices, error):
    @autograms_function()
    async def root():
        await reply("?", choices=get_turn().deps)

    with pytest.raises(error, match="choice"):
        await Autogram(root).reply("hi", deps=choices)
