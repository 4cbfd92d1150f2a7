"""`to_json()` survives the tools that JSON commonly passes through."""

import json
import shutil
import subprocess

import pytest

from autograms_ctx import Autogram, FormatError, MemoryObject, autograms_function, reply
from tests.support.services import need

pytestmark = pytest.mark.asyncio

VALUES = {
    "floats": [20.0, 20, -0.0, 1e16, 1e22, 1.5e300, 0.1, 5e-324, 2**53 + 1, 3 + 0j],
    "texts": ["a\0b", "\ud83d", "\ude00", "\ud83d\ude00", "😀", "\\ud83d|", {"$exact": "1.0"}],
}


def as_javascript_does(text):
    def number(digits):
        return int(value) if (value := float(digits)).is_integer() else value

    return json.dumps(json.loads(text, parse_float=number), indent=2, sort_keys=True)


def through_jq(text):
    need("jq", shutil.which("jq"), "install jq")
    command = ["jq", "--sort-keys", 'walk(if type == "number" then . + 0 else . end)']
    return subprocess.check_output(command, input=text.encode())


@pytest.fixture(params=["javascript", "jq", "jsonb"])
def tool(request):
    if request.param != "jsonb":
        return as_javascript_does if request.param == "javascript" else through_jq
    url = request.getfixturevalue("postgres").fresh()

    def through_jsonb(text):
        with pytest.importorskip("psycopg").connect(url) as connection:
            return connection.execute("SELECT %s::text::jsonb::text", [text]).fetchone()[0]

    return through_jsonb


@autograms_function()
async def keeping():
    price = 20.0
    await reply("?", data={"price": price})
    return repr(price)


@pytest.mark.parametrize("kind", VALUES)
async def test_values_come_back_exactly(kind, tool):
    memory = MemoryObject(user_globals={"kept": VALUES[kind]})
    memory.add_user_reply("".join(value for value in VALUES[kind] if isinstance(value, str)))
    loaded = MemoryObject.from_json(tool(memory.to_json()))
    assert ascii(loaded.user_globals["kept"]) == ascii(VALUES[kind])
    assert loaded.to_messages() == memory.to_messages()


async def test_a_paused_program_keeps_its_floats(tool):
    _, memory = await (bot := Autogram(keeping)).reply("hi", message_id="m")
    loaded = MemoryObject.from_json(tool(memory.to_json()))
    assert repr((await bot.apply("hi", loaded, message_id="m")).data) == "{'price': 20.0}"
    assert (await bot.reply("yes", loaded))[0] == "20.0"


async def test_a_float_that_was_edited_is_still_noticed():
    text = MemoryObject(user_globals={"price": 20.0}).to_json()
    with pytest.raises(FormatError, match="altered"):
        MemoryObject.from_json(text.replace("20.0", "20"))
