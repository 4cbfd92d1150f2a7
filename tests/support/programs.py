import textwrap

from autograms_ctx import Autogram, MemoryObject

HEADER = "import asyncio, dataclasses, sys\nfrom autograms_ctx import *\n"


def module(folder, source, name="bot"):
    """Write `source` to a file and run it as a module. Returns its globals."""
    path = folder / f"{name}.py"
    path.write_text(text := HEADER + textwrap.dedent(source))
    exec(compile(text, str(path), "exec"), scope := {"__name__": name})
    return scope


def root(body):
    return "@autograms_function()\nasync def main():\n" + textwrap.indent(
        textwrap.dedent(body), " "
    )


async def converse(function, *messages, memory=None, **options):
    """The bot's texts and the last memory, with a JSON save and load before each message."""
    bot, texts, memory = Autogram(function, **options), [], memory or MemoryObject()
    for message in messages:
        text, memory = await bot.reply(message, MemoryObject.from_json(memory.to_json()))
        texts.append(text)
    return texts, memory


TABLES = """
import types
ROWS = [{"id": n, "tags": []} for n in range(SIZE)]
BY_ID = {row["id"]: row for row in ROWS}
SHOP = types.SimpleNamespace(rows=ROWS[:], by_id=dict(BY_ID))
def row_of(id):
    return SHOP.by_id[id]
def describe(id):
    return {"id": BY_ID[id]["id"], "more": [len(ROWS)]}
"""


ASK = "\n own = [{'n': []}]\n await reply('?')\n own.append(held)"


READING = {
    "a global": "while True:\n held = BY_ID" + ASK,
    "a table in an object": "while True:\n held = SHOP.rows" + ASK,
    "a table in own data": "while True:\n held = {'rows': SHOP.rows}" + ASK,
    "a row": "for n in range(500, 600):\n held = BY_ID[n]" + ASK,
    "a row that is not there": "for n in range(9):\n held = BY_ID.get(-1, [])" + ASK,
    "a row from a helper": "for n in range(500, 600):\n held = row_of(n)" + ASK,
    "what a helper made of a row": "for n in range(500, 600):\n held = describe(n)" + ASK,
    "a page": "for n in range(9):\n held = ROWS[n : n + 3]" + ASK,
    "a loop over a list": "for held in SHOP.rows:" + ASK,
    "a loop over a dict": "for n, held in SHOP.by_id.items():" + ASK,
    "a loop that counts": "for n, held in enumerate(reversed(ROWS)):" + ASK,
}
