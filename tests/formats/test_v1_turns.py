"""What the release stored beside the paused program can still be read, and still has its effect."""

import pytest

from autograms_ctx import StaleTurnError, Usage
from tests.formats.same import assert_same
from tests.formats.v1.programs import library, raised, values
from tests.support.talk import contents

pytestmark = pytest.mark.asyncio


def answer(result):
    return result.messages, result.data, result.finished, result.replayed


@pytest.mark.parametrize(
    ("name", "key", "make"),
    [
        ("values-by_value-1", "data", values.data),
        ("library-values-1", "kept", library.instances),
        ("library-code-1", "kept", library.public),
    ],
)
async def test_data_and_user_globals_are_read_outside_a_turn(name, key, make, opened):
    async with opened(name) as chat:
        memory, repeated = await chat.load(), await chat.apply()
    assert repeated.replayed
    for found in (memory.pending.data, repeated.data, memory.user_globals[key]):
        assert_same(found, make())


async def test_raised_errors_are_read_outside_a_turn(opened):
    async with opened("raised-kept-1") as chat:
        memory = await chat.load()
    for errors in (memory.pending.data, memory.user_globals["kept"]):
        assert list(map(raised.outline, errors)) == raised.OUTLINES


async def test_old_receipts_give_their_data(opened):
    async with opened("turns-receipts") as chat:
        await chat.apply("yes")
        first, second, third = [await chat.apply("next", message_id=f"m{n}") for n in (1, 2, 3)]
    assert [old.reply for old in (first, second, third)] == ["Instances?", "Names?", "Error?"]
    assert_same(first.data, library.instances())
    assert_same(second.data, library.public())
    assert raised.outline(third.data) == raised.RAISED[raised.unstorable]


async def test_a_retry_gets_what_a_checkpoint_left_undelivered(opened):
    async with opened("turns-checkpoint") as chat:
        memory = await chat.load()
        assert (memory.pending, memory.turn, len(memory.stack)) == (None, 2, 1)
        owed = ["Charged 5.", "Receipt?"], ["yes", "no"], False
        assert answer(await chat.apply("5", message_id="m2", expect_turn=1)) == (*owed, False)
        assert answer(await chat.apply("5", message_id="m2")) == (*owed, True)
        result = await chat.apply("no")
    assert result.func_return == ("5", "no", 1)
    assert contents(result.memory) == ["hi", "How much?", "5", "Charged 5.", "Receipt?", "no"]


async def test_another_message_settles_what_a_checkpoint_owed(opened):
    async with opened("turns-checkpoint") as chat:
        await chat.apply("hello?", message_id="m3")
        old = await chat.apply("5", message_id="m2")
    assert answer(old) == (["Charged 5.", "Receipt?"], ["yes", "no"], False, True)
    assert contents(old.memory) == ["hi", "How much?", "5", "Charged 5.", "hello?", "Receipt?"]


async def test_receipts_asides_thoughts_and_usage(opened):
    async with opened("turns-asides") as chat:
        memory = await chat.load()
        assert (memory.usage, memory.turn) == (Usage(20, 4), 2)
        assert memory.pending == ("And then?", {"step": 2})
        said = ["hi", "Welcome.", "<Greet.>", "tea", "And then?", "Still there?"]
        assert contents(memory) == said
        first = await chat.apply("hi", message_id="m1")
        assert answer(first) == (["Welcome.", "<Greet.>"], {"step": 1}, False, True)
        reminder = await chat.apply(func=lambda: pytest.fail("It ran again."), message_id="r1")
        assert answer(reminder) == (["Still there?"], None, False, True)
        with pytest.raises(StaleTurnError):
            await chat.apply("milk", expect_turn=1)
        result = await chat.apply("milk", expect_turn=2)
    assert (result.finished, result.memory.usage) == (True, Usage(20, 4))


async def test_a_finished_conversation(opened):
    async with opened("turns-finished") as chat:
        memory, old = await chat.load(), await chat.apply("a", message_id="m1")
    assert (memory.pending, memory.stack, memory.turn) == (None, (), 2)
    assert (memory.system_prompt, memory.user_globals["count"]) == ("Counting.", 2)
    assert contents(memory) == ["a", "1: a", "b", "2: b"]
    assert answer(old) == (["1: a"], None, True, True)


async def test_an_imported_conversation(opened):
    async with opened("turns-imported") as chat:
        memory = await chat.load()
    assert (memory.system_prompt, memory.turn, memory.stack) == ("Imported.", 0, ())
    said = [(message["role"], message["content"]) for message in memory.to_messages()]
    assert said == [("user", "old"), ("assistant", "Older."), ("user", "late")]


async def test_the_paused_scopes(opened):
    async with opened("scopes-nested-4") as chat:
        memory = await chat.load()
    assert list(memory.stack) == [
        ("nested", "global", "Root.", 55),
        ("middle", "normal", "Root.\nNormal.", 38),
        ("private", "local", "Local.", 31),
        ("innermost", "global", "Local.\nGlobal.", 23),
    ]
