"""A submitted message whose turn keeps failing is set aside, and the next one runs."""

import pytest

from autograms_ctx import (
    Failure,
    ToolCall,
    autograms_function,
    extract_last_user_reply,
    get_turn,
    reply,
    reply_instruction,
    wait_until,
)
from autograms_ctx.testing import FunctionModel

from .helpers import SORRY, A, Chat, photo, quiz, texts, work

pytestmark = pytest.mark.anyio


async def test_it_is_tried_four_times_and_then_the_next_runs(store):
    chat = Chat(store=store)
    await chat.tell("poison")
    await chat.submit("next")
    for attempts, delay in enumerate([1, 3, 9], 1):
        assert await chat.serve(after=delay - 0.5) == []
        assert chat.world.calls == ["poison"] * attempts
        await chat.serve(after=0.5)
    assert (texts(chat.sent), await chat.waiting()) == ([SORRY, "<next>"], 0)
    assert await chat.history() == ["poison", SORRY, "next", "<next>"]


async def test_the_failure_is_shown():
    chat = Chat(attempts=1)
    await chat.tell("poison")
    assert (await chat.memory()).last_failure == Failure(time=1000, kind="message", error="Outage")


async def test_a_retry_has_the_same_messages_and_the_same_key():
    async def root():
        await work(f"{extract_last_user_reply()} {get_turn().key}")

    chat = Chat(root)
    chat.world.is_down = True
    await chat.tell("one", "two")
    await chat.submit("three")
    chat.world.is_down = False
    await chat.serve(after=1)
    first, retry, later = (call.split() for call in chat.world.calls)
    assert (first, first[:2], later[0]) == (retry, ["one", "two"], "three")


async def test_the_count_of_attempts_starts_again_for_each_message():
    chat = Chat(attempts=2)
    for text in "one", "two":
        chat.world.is_down = True
        await chat.tell(text)
        chat.world.is_down = False
        assert await chat.serve(after=1) == [f"<{text}>"]


async def test_a_message_that_was_set_aside_is_no_part_of_the_next_answer():
    chat = Chat(quiz, attempts=1)
    await chat.tell("hi")
    assert (await chat.tell("poison"), await chat.tell("tea")) == ([SORRY], ["After tea?"])


async def test_a_whole_burst_is_kept_with_its_files_and_its_repeats_are_ignored(store):
    chat = Chat(store=store, attempts=1)
    for _ in range(2):
        await chat.submit("poison", message_id="1", attachments=[photo(1)])
        await chat.tell("more", message_id="2")
    messages = (await chat.memory()).messages()
    assert (texts(messages), messages[0].attachments) == (["poison", "more", SORRY], (photo(1),))


async def test_an_empty_failure_text_says_nothing():
    chat = Chat(attempts=1, failure_text="")
    assert (await chat.tell("poison"), await chat.tell("next")) == ([], ["<next>"])


async def test_without_send_the_failure_text_is_in_the_history():
    chat = Chat(attempts=1, send=None)
    await chat.tell("poison")
    assert await chat.history() == ["poison", SORRY]


async def test_deps_that_fail_count_as_a_failed_turn():
    chat = Chat(attempts=1)
    chat.bot = chat.bot.replace(deps=lambda id: 1 / 0)
    assert await chat.tell("hi") == [SORRY]


async def test_a_direct_turn_between_attempts_does_not_lose_the_message():
    chat = Chat()
    chat.world.is_down = True
    await chat.tell("one")
    chat.world.is_down = False
    await chat.bot.reply("two", **A)
    assert await chat.serve(after=1) == ["<two>", "<one>"]


async def pay() -> str:
    await work("paid")
    return "Paid."


@autograms_function()
async def cashier():
    while True:
        await reply_instruction("Help.", tools=[pay])


async def test_a_tool_that_has_finished_is_not_run_again_by_the_retries():
    def answer(request):
        if "next" in request.items[-1].text:
            return "Next."
        return 1 / 0 if request.tool_results else ToolCall("pay")

    chat = Chat(cashier, attempts=3, model=FunctionModel(answer))
    await chat.tell("Pay.", "Now.")
    assert await chat.serve(after=1) + await chat.serve(after=3) == [SORRY]
    assert (await chat.tell("next"), chat.world.calls) == (["Next."], ["paid"])
    assert await chat.history() == ["Pay.", "Now.", SORRY, "next", "Next."]


async def test_a_conversation_that_no_longer_fits_the_code_keeps_its_place():
    chat = Chat(quiz)
    await chat.tell("hi")
    other = Chat(cashier, chat.bot.store, attempts=1)
    assert await other.tell("lost", message_id="lost") == [SORRY]
    assert await chat.tell("tea") == ["After tea?"]


@autograms_function()
async def old_reminder():
    await wait_until(3600)


@autograms_function()
async def new_greeter():
    await reply("Hello again.")


@pytest.mark.parametrize("is_submitted", [False, True])
async def test_an_overdue_deadline_does_not_keep_a_program_from_restarting(is_submitted):
    await (old := Chat(old_reminder)).tell("hi")
    chat = Chat(new_greeter, old.bot.store, on_code_change="restart")
    chat.clock.now += 4000
    await chat.serve()
    call = (
        chat.bot.submit("a", "hi", message_id="new") if is_submitted else chat.bot.reply("hi", **A)
    )
    await call
    assert await chat.serve() == ["Hello again."]
