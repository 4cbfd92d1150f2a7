import pytest

from autograms_ctx import Attachment, Autogram, MemoryObject, autograms_function, reply, say
from autograms_ctx.testing import play, simulate

pytestmark = pytest.mark.anyio


@autograms_function()
async def order():
    if await reply("Which?", choices=["Green tea", "Black tea"]) == "Black tea":
        await reply("With milk?")
    return "Done."


@autograms_function()
async def gallery():
    for number in range(12):  # More than a turn has at hand.
        await say("", attachments=[Attachment("image/png", bytes([number]))])
        await reply("More?")


async def test_play_takes_a_choice_by_its_label():
    black, green = await play(Autogram(order), [["", "Black tea"], ["", "Green tea"]])
    assert (black.replies[-1], green.replies[-1]) == ("With milk?", "Done.")


async def test_simulate_tries_the_choices():
    assert (await simulate(Autogram(order), conversations=3)).unreached == []


async def test_a_transcript_has_all_its_files():
    (transcript,) = await play(Autogram(gallery), [["yes"] * 12])
    messages = MemoryObject.from_json(transcript.memory.to_json()).messages()
    assert b"".join(file.data for x in messages for file in x.attachments) == bytes(range(12))


async def test_simulate_saves_a_conversation_with_many_files():
    assert (await simulate(Autogram(gallery), conversations=1)).findings == []
