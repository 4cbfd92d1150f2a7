"""Paused programs that hold a card number in their values."""

from autograms_ctx import Autogram
from tests.erasure.shop import CARD
from tests.support.programs import module

PROGRAM = """
import collections, datetime, decimal, enum, functools, ipaddress, pathlib, re, typing, uuid
import zoneinfo, pydantic
@dataclasses.dataclass(frozen=True)
class Card:
    number: str
class Pair(typing.NamedTuple):
    number: str
class Form(pydantic.BaseModel):
    number: str
    other: str = ""
    _seen: int = 1
class Size(enum.Enum):
    LARGE = "large"
@storable(dump=lambda day: day.date.isoformat(), load=lambda text: Day(text))
class Day:
    def __init__(self, text):
        self.date = datetime.date.fromisoformat(text)
ROWS = {"CARD": {"notes": []}, "ann": {"card": "CARD"}}
def make(card):
    return VALUE
@autograms_function()
async def main():
    value = make(extract_last_user_reply())
    await reply("?")
    return [value]
"""


async def keeping(folder, value, program=PROGRAM, **options):
    scope = module(folder, program.replace("VALUE", value).replace("CARD", CARD))
    bot = Autogram(scope["main"])
    await bot.reply(CARD, conversation_id="a", **options)
    return bot, scope


IN_HAND = (
    PROGRAM.partition("def make")[0]
    + """
@autograms_function()
async def main():
    VALUE
    return [ROWS]
"""
)
