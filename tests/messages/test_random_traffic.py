"""Random messages, repeats and failures: each message is kept once, and each reply sent once."""

import random

import pytest

from autograms_ctx import (
    DeliveryError,
    StaleTurnError,
    WaitTimeout,
    autograms_function,
    checkpoint,
    get_turn,
    reply,
    say,
)
from tests.support.services import sized

from .helpers import Chat, photo, work

pytestmark = pytest.mark.anyio


@autograms_function()
async def side(text):
    if "side" in text:
        await reply("Aside?", timeout=20)
    return "side" in text


@autograms_function(on_message=side)
async def survey():
    for number in range(1000):
        try:
            answer = await reply(f"Q{number}", choices=["Yes", "No"], timeout=50)
        except WaitTimeout:
            continue
        if number % 2:
            await say("Saving.")
            await checkpoint()
        await work()
        await say(f"Q{number} got {answer}")
        get_turn().deps.answers.append((number, answer))


async def stir(chat, chance, acknowledged, seen):
    """Take one random step. `seen` gets the texts that had been sent when each message came."""
    step, id = chance.random(), f"m{len(seen)}"
    if step < 0.5:
        options = {"text": chance.choice([id, id, id, f"side {id}"]), "message_id": id}
        options["author"] = chance.choice(["Ann", "Ann", "Bob"])
        if step < 0.1 and (asked := [x for x in chat.sent if x.choices]):
            options |= {"text": "", "choice": chance.choice(asked[-2:]).choices[0]}
        elif step < 0.2:
            options["attachments"] = [photo(chance.randrange(3))]
        seen[id] = {message.text for message in chat.sent}
        try:
            await chat.bot.submit("a", **options)
        except StaleTurnError:
            return
        acknowledged.append(options)
    elif step < 0.55 and acknowledged:
        await chat.cold().submit("a", **chance.choice(acknowledged))
    elif step < 0.62:
        chat.sent.errors += [None, chance.choice([OSError(), DeliveryError(retry_after=5)])]
    elif step < 0.7:
        chat.world.is_down = chance.random() < 0.5
    elif step < 0.73:
        await chat.bot.redact("a", str)
    else:
        await chat.serve(after=chance.choice([0, 1, 5, 30]))


@pytest.mark.parametrize("seed", range(sized(6, 100)))
async def test_nothing_is_lost_repeated_or_answered_unseen(seed):
    chance, acknowledged, seen = random.Random(seed), [], {}
    chat = Chat(survey, attempts=chance.choice([1, 2]), outbox=chance.choice([1, 3, 20]))
    chat.world.answers = []
    for _ in range(80):
        await stir(chat, chance, acknowledged, seen)
    chat.world.is_down, chat.sent.errors = False, []
    for _ in range(4):
        await chat.serve(after=300)
    messages = (await chat.memory()).messages()
    assert [x.id for x in messages if x.role == "user"] == [x["message_id"] for x in acknowledged]
    assert ([x for x in messages if x.role == "bot"], await chat.waiting()) == (chat.sent, 0)
    for number, answer in chat.world.answers:
        assert all(f"Q{number}" in seen[id] for id in answer.split() if id in seen)
