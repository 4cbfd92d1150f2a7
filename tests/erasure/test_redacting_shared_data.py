"""`redact` reaches the paths and the copies that a pause has stored."""

import pytest

from autograms_ctx import Autogram, RedactError
from tests.erasure.shop import CARD, mask, stored
from tests.support.programs import module

pytestmark = pytest.mark.anyio
A = {"conversation_id": "a"}

PROGRAM = """
@dataclasses.dataclass(frozen=True)
class Key:
    card: str
BY_TEXT, BY_NUMBER = {"CARD": {"plan": "gold"}}, {CARD: {"plan": "gold"}}
BY_KEY, BY_BYTES = {Key("CARD"): {"plan": "gold"}}, {b"CARD": {"plan": "gold"}}
ROWS = [{"card": "CARD"}]
@autograms_function()
async def main():
    card = extract_last_user_reply()
    BEFORE
    await reply("?")
    await reply("Again?")
    return AFTER
"""


async def paused(folder, before, after):
    source = PROGRAM.replace("BEFORE", before).replace("AFTER", after).replace("CARD", CARD)
    bot = Autogram(module(folder, source)["main"])
    await bot.reply(CARD, **A)
    return bot


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("row = BY_TEXT[card]", "row['plan']", "gold"),
        ("row = BY_NUMBER[int(card)]", "row['plan']", "gold"),
        ("row = BY_KEY[Key(card)]", "row['plan']", "gold"),
        ("row = BY_BYTES[card.encode()]", "row['plan']", "gold"),
        ("row = ROWS[0]", "row['card']", "[card]"),
    ],
)
async def test_the_text_is_gone_and_no_later_pause_brings_it_back(
    tmp_path, before, after, expected
):
    bot = await paused(tmp_path, before, after)
    await bot.redact("a", mask)
    await bot.reply("go", **A)
    assert CARD not in await stored(bot)
    assert (await bot.reply("go", **A))[0] == expected


async def test_a_copy_that_has_it_as_a_number_is_refused(tmp_path):
    bot = await paused(tmp_path, "ROWS[0]['card'] = int(card); row = ROWS[0]", "row['card']")
    with pytest.raises(RedactError, match="cannot become text"):
        await bot.redact("a", mask)
