"""One operation has one idempotency key, and another operation has another."""

import contextlib
import datetime as dt
import json
import os
import subprocess
import sys
import threading
from collections import Counter, OrderedDict, defaultdict
from dataclasses import dataclass
from decimal import Decimal

import pydantic
import pytest

from autograms_ctx import (
    Autogram,
    LimitError,
    MemoryObject,
    UnstorableError,
    autograms_function,
    extract_last_user_reply,
    get_turn,
    reply,
    user_globals,
)
from tests.support.saved_json import resealed
from tests.support.services import open_store

pytestmark = pytest.mark.asyncio


@dataclass
class Visit:
    day: str
    notes: object = None


class Order(pydantic.BaseModel):
    item: str
    count: int = 1


async def keys_for(*operations):
    result = await Autogram(lambda: [get_turn().key_for(*parts) for parts in operations]).apply()
    return result.func_return


SHARED, NOON = [1], dt.datetime(2030, 1, 1, 12, tzinfo=dt.UTC)
EQUAL = {
    "order of a dict": ({"a": 1, "b": [2]}, {"b": [2], "a": 1}),
    "order of a set": ({0, 8, 16}, {16, 8, 0}),
    "order inside an object": (Visit("Mon", {(0,), (8,)}), Visit("Mon", {(8,), (0,)})),
    "sharing": ([SHARED, SHARED], [[1], [1]]),
    "frozenset": ({1, 2}, frozenset({2, 1})),
    "defaultdict": ({"a": 1}, defaultdict(int, a=1)),
    "counter": ({"a": 1}, Counter("a")),
    "float": (20, 20.0),
    "decimal": (Decimal("20.50"), 20.5),
    "zero": (0, -0.0),
    "big number": (2**80, float(2**80)),
    "time zone": (NOON, NOON.astimezone(dt.timezone(dt.timedelta(hours=2)))),
    "a default that is given": (Order(item="tea"), Order(item="tea", count=1)),
}


@pytest.mark.parametrize("case", EQUAL)
async def test_equal_parts_give_the_same_key(case):
    one, other = EQUAL[case]
    first, second = await keys_for([one], [other])
    assert (one, first) == (other, second)


async def test_different_parts_give_different_keys():
    values = [None, "None", True, "True", 1, "1", b"1", 10, -1, 0.1, 2**80, 2**80 + 1, "", "\ud800"]
    values += [float("inf"), float("-inf"), [], (), {}, set(), [1, 2], [2, 1], [[1], 2], [[1, 2]]]
    values += [{1: 2}, {2: 1}, {1: 2, 3: 4}, {1: 4, 3: 2}, OrderedDict(a=1, b=2)]
    values += [OrderedDict(b=2, a=1), Visit("Mon"), Visit("Tue"), {"day": "Mon", "notes": None}]
    values += [NOON, NOON.replace(tzinfo=None), NOON + dt.timedelta(microseconds=1), Visit, Order]
    operations = [(), ("a", "b"), ("ab",), ("b", "a"), (1, 2), *((value,) for value in values)]
    assert len(set(await keys_for(*operations))) == len(operations)


IN_A_PROCESS = """
import asyncio, sys
from autograms_ctx import Autogram, MemoryObject, get_turn
bot = Autogram(lambda: get_turn().key_for("pay", set("abcdefgh"), {"price": 2.5}))
print(asyncio.run(bot.reply("hi", MemoryObject.from_json(sys.argv[1])))[0])
"""


@pytest.mark.parametrize("seed", ["1", "2"])
async def test_a_key_is_the_same_in_every_process_and_release(seed):
    document = json.loads(MemoryObject().to_json()) | {"id": "fixed"}
    command = [sys.executable, "-c", IN_A_PROCESS, resealed(document)]
    key = subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": seed}, text=True)
    assert key == "950ffe062c9cd63c68b70587911efcf9\n"


async def test_an_unstorable_part_is_named():
    with pytest.raises(UnstorableError, match=r"key_for\(\), parts\[1\]\.notes is a _thread"):
        await keys_for(["pay", Visit("Mon", threading.Lock())])


async def test_a_part_that_contains_itself_is_refused():
    visit = Visit("Mon")
    visit.notes = [visit]
    with pytest.raises(ValueError, match="contains itself"):
        await keys_for([visit])


async def test_huge_parts_are_refused():
    with pytest.raises(LimitError, match="parts of a key"):
        await keys_for([b"x" * 20_000_000])


def note():
    get_turn().deps.append(get_turn().key)
    if extract_last_user_reply() == "fail":
        raise KeyError


def note_and_fail():
    note()
    raise KeyError


@autograms_function()
async def noting():
    user_globals["seen"] = set(range(0, 800, 8)) - set(range(0, 760, 8))
    while True:
        note()
        await reply("?", data=[1.0])


async def failing_key(bot):
    with pytest.raises(KeyError):
        await bot.reply("fail", conversation_id="a", deps=(keys := []))
    return keys[0]


async def test_messages_after_a_failure_share_the_key_but_not_the_keys_for_their_operations():
    def book():
        seen.append((get_turn().key, get_turn().key_for("seat", extract_last_user_reply())))
        if len(seen) < 3:
            raise KeyError

    bot, seen = Autogram(book), []
    for seat in ("A1", "B2", "A1", "A1"):
        with contextlib.suppress(KeyError):
            await bot.reply(seat, conversation_id="a")
    keys, for_seat = zip(*seen, strict=True)
    assert [keys.index(key) for key in keys] == [0, 0, 0, 3]
    assert [for_seat.index(key) for key in for_seat] == [0, 1, 0, 3]


@pytest.mark.parametrize("stored", [True, False])
@pytest.mark.parametrize("ids", [(None, None), ("m1", "m2")])
async def test_each_function_beside_the_program_has_its_own_key(stored, ids):
    where = {"conversation_id": "a"} if stored else {"memory_object": MemoryObject()}
    bot, keys = Autogram(noting), []
    for id in ids:
        await bot.apply(func=note, message_id=id, deps=keys, **where)
    await bot.reply("hi", deps=keys, **where)
    assert len(set(keys)) == 3


async def test_a_function_that_is_retried_has_the_same_key_though_the_program_has_moved():
    bot, keys = Autogram(noting), []
    with pytest.raises(KeyError):
        await bot.apply(func=note_and_fail, conversation_id="a", message_id="m", deps=keys)
    await bot.reply("hi", conversation_id="a", deps=[])
    for id in "ab":
        await bot.apply(func=note, conversation_id=id, message_id="m", deps=keys)
    assert keys[0] == keys[1] != keys[2]


def read_globals(memory):
    assert len(memory.user_globals["seen"]) == 5
    return memory


UNCHANGED = {
    "as loaded": lambda memory: memory,
    "read": read_globals,
    "through JSON": lambda memory: MemoryObject.from_json(memory.to_json()),
}


@pytest.mark.parametrize("how", UNCHANGED)
async def test_saving_a_conversation_unchanged_keeps_its_key(how):
    bot = Autogram(noting)
    await bot.reply("hi", conversation_id="a", message_id="m", deps=[])
    before = await failing_key(bot)
    await bot.save("a", UNCHANGED[how](await bot.load("a")))
    assert await failing_key(bot) == before


async def test_kept_keys_reach_other_workers_and_outlast_later_turns_and_saves(location):
    async with open_store(location) as store:
        keys = []
        for _ in range(3):
            bot = Autogram(noting, store=store)
            await bot.reply("hi", conversation_id="a", deps=keys)
            await bot.reply("hi", conversation_id="a", deps=keys)
            await bot.save("a", await bot.load("a"))
    assert keys == [f"{keys[0].removesuffix('-0')}-{move}" for move in range(6)]


CHANGES = {
    "a value": lambda memory: memory.user_globals.update(new=1),
    "the prompt": lambda memory: setattr(memory, "system_prompt", "new"),
    "the history": lambda memory: memory.add_user_reply("new"),
}


@pytest.mark.parametrize("change", CHANGES)
async def test_saving_a_changed_conversation_gives_new_keys(change):
    bot = Autogram(noting)
    await bot.reply("hi", conversation_id="a", deps=[])
    await bot.save("a", await bot.load("a"))
    before = await failing_key(bot)
    CHANGES[change](memory := await bot.load("a"))
    await bot.save("a", memory)
    assert await failing_key(bot) != before


async def test_a_copy_under_another_id_has_keys_of_its_own():
    bot, keys = Autogram(noting), []
    await bot.reply("hi", conversation_id="a", deps=[])
    for id in "ab":
        await bot.save(id, await bot.load("a"))
    for id in "ab":
        await bot.reply("hi", conversation_id=id, deps=keys)
    assert keys[0] != keys[1]
