"""What is stored now depends on no internals, and what a later release adds is never dropped."""

import inspect
import json
import pickle
import re
import zlib
from pathlib import Path

import pytest

from autograms_ctx import (
    Autogram,
    FormatError,
    MemoryObject,
    Usage,
    autograms_function,
    log_thought_turn,
    reply,
    say,
)
from autograms_ctx.models import ModelResponse
from autograms_ctx.stores import InMemoryStore
from tests.formats.v1.catalogue import SAMPLES, STORED
from tests.support.programs import converse, module, root
from tests.support.public_names import PUBLIC
from tests.support.saved_json import resealed

pytestmark = pytest.mark.asyncio

PRIVATE = re.compile(r"autograms_ctx[.\w]*\._")


@autograms_function()
async def chatbot():
    log_thought_turn("thought", "Think.")
    kept = [1]
    return kept, await reply("?", data=[2])


LATER = {
    "a key of the document": lambda d: d.update(new=1),
    "a key of the state": lambda d: d["state"].update(new=1),
    "a kind of entry": lambda d: d["entries"][0].__setitem__(0, "new"),
    "a key of a message": lambda d: d["entries"][0][3].update(new=1),
    "a key of a thought": lambda d: d["entries"][1][3].update(new=1),
    "a key of a receipt": lambda d: d["entries"][-1][3].update(new=1),
    "a kind of wait": lambda d: d["state"]["wait"].update(kind="new"),
    "a key of the wait": lambda d: d["state"]["wait"].update(new=1),
    "a key of the data": lambda d: d["state"]["wait"]["data"].update(new=1),
    "a field of a scope": lambda d: d["state"]["scopes"][0].append("new"),
    "a field of the usage": lambda d: d["state"].update(usage=[1, 2, "new"]),
    "a key of the values": lambda d: d["values"].update(new=1),
    "a kind of frame": lambda d: d["values"]["stack"][0].update(kind="new"),
    "a key of a frame": lambda d: d["values"]["stack"][0].update(new=1),
    "a field of a position": lambda d: d["values"]["stack"][0]["position"].append("new"),
    "the rules of a position": lambda d: d["values"]["stack"][0]["position"].__setitem__(0, 4),
    "a key of a box": lambda d: d["values"]["nodes"][0].append({"$exact": "1.0", "new": 1}),
    "a type of value": lambda d: d["values"]["nodes"][0].__setitem__(0, "new"),
}


@pytest.mark.parametrize("addition", LATER)
async def test_what_a_later_release_adds_says_to_upgrade(addition):
    _, memory = await Autogram(chatbot).reply("hi", message_id="m")
    LATER[addition](document := json.loads(memory.to_json()))
    with pytest.raises(FormatError, match=r"('new'|version 4).*Upgrade"):
        MemoryObject.from_json(resealed(document))


async def test_a_store_keeps_a_record_that_says_to_upgrade():
    store = InMemoryStore()
    await Autogram(chatbot, store=store).reply("hi", conversation_id="a")
    record = await store.acquire("a", "later", None)
    body = json.dumps(json.loads(record.state)[2] | {"new": 1})
    state = f"[2,{zlib.crc32(body.encode())},{body}]"
    await store.commit(
        "a", "later", record.version, state, record.turns[0], replace=True, release=True
    )
    with pytest.raises(FormatError, match=r"Conversation 'a' has the key 'new'.*Upgrade"):
        await Autogram(chatbot, store=store).reply("yes", conversation_id="a")
    assert (await store.read("a", None)).state == state


@pytest.mark.parametrize("name", PUBLIC)
async def test_a_public_thing_is_stored_by_its_public_name(name):
    memory = MemoryObject()
    memory.user_globals["kept"] = PUBLIC[name]
    assert not PRIVATE.search(saved := memory.to_json())
    assert MemoryObject.from_json(saved).user_globals["kept"] is PUBLIC[name]


CLASSES = {name: value for name, value in PUBLIC.items() if isinstance(value, type)}
ERRORS = {name: cls for name, cls in CLASSES.items() if issubclass(cls, Exception)}


async def test_every_error_shows_its_public_module():
    assert {f"{cls.__module__}.{cls.__name__}" for cls in ERRORS.values()} <= ERRORS.keys()


@pytest.mark.parametrize("name", sorted(CLASSES.keys() - ERRORS.keys()))
async def test_the_source_of_every_other_class_is_found(name):
    assert f"class {CLASSES[name].__name__}" in inspect.getsource(CLASSES[name])


@pytest.mark.parametrize("name", [n for n in SAMPLES if n.startswith(("library", "raised"))])
async def test_an_old_sample_is_written_again_with_no_private_name(name):
    old = (STORED / "json" / f"{name}.json").read_text("utf-8")
    assert not PRIVATE.search(MemoryObject.from_json(old).to_json())


@pytest.mark.parametrize(
    "before",
    [
        "with contextlib.nullcontext(): await asyncio.sleep(0)",
        "try: await asyncio.sleep(0)\nfinally: pass",
        "[await asyncio.sleep(0) for _ in 'a']",
        "await asyncio.sleep(0)",
    ],
)
async def test_an_await_counts_whether_or_not_it_could_pause(before, tmp_path):
    program = module(tmp_path, "import contextlib\n" + root(f"{before}\nreturn await reply('?')"))
    _, memory = await converse(program["main"], "hi")
    rules, _, number, *_ = json.loads(memory.to_json())["values"]["stack"][0]["position"]
    assert (rules, number) == (3, 2)
    assert (await converse(program["main"], "yes", memory=memory))[0] == ["yes"]


quietly = autograms_function("normal")(say)


@autograms_function()
async def with_a_wrapped_function():
    await quietly(await reply("?"))


async def test_a_wrapper_of_a_library_function_is_the_users_own():
    texts, memory = await converse(with_a_wrapped_function, "hi")
    assert not PRIVATE.search(memory.to_json())
    assert texts + (await converse(with_a_wrapped_function, "yes", memory=memory))[0] == [
        "?",
        "yes",
    ]


async def test_a_pickled_memory_opens():
    memory = pickle.loads((Path(__file__).parent / "v2/stored/memory.pickle").read_bytes())
    assert (memory.system_prompt, memory.to_messages()[-1]["content"]) == ("Be brief.", "hi")
    assert memory.user_globals == {
        "spent": Usage(10, 2, cached_tokens=4),
        "answer": ModelResponse("Hi.", Usage(1, 2), True),
    }
