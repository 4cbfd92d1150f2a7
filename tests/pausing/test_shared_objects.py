"""Shared data that a pause keeps is that very object, an equal one, or a copy to be read only."""

import collections
import sys

import pytest

from autograms_ctx import Autogram, PauseError, ResumeError
from tests.support.programs import READING, TABLES, converse, module, root

pytestmark = pytest.mark.asyncio

DATA = """
import functools, heapq, itertools, queue, types
def order(id):
    return {"id": id, "status": "paid", "notes": []}
ORDERS = {id: order(id) for id in "ab"}
QUEUE = [order("x"), order("y")]
SHOP = types.SimpleNamespace(orders=list(ORDERS.values()), waiting=queue.Queue())
@dataclasses.dataclass
class Case:
    order: dict
CASES, PAIRS = [Case(ORDERS["a"])], [("a", ORDERS["a"])]
def find(id):
    return ORDERS[id.lower()]
def unpaid():
    return [x for x in ORDERS.values() if x["id"] == "a"]
def enqueue(ticket):
    QUEUE.insert(1, {"ticket": ticket})
@autograms_function()
async def cancel(it):
    await reply("?")
    it["status"] = "cancelled"
@autograms_function()
async def pick():
    return ORDERS[await reply("?")]
"""
CANCEL = "\nawait reply('?')\nit['status'] = 'cancelled'"
HOLDING = {
    "a local": "it = ORDERS['a']" + CANCEL,
    "an argument": "await cancel(ORDERS['a'])",
    "a loop's item": "for it in ORDERS.values():\n await cancel(it)\n break",
    "a loop's later item": "for it in SHOP.orders[::-1]:\n if it['id'] == 'a':\n"
    "  it['status'] = 'cancelled'\n else: await reply('?')",
    "a half-done statement": "ORDERS['a'].update(status=await reply('?') and 'cancelled')",
    "a helper's result": "it = find('A')" + CANCEL,
    "a list that a helper made": "mine = unpaid()\nawait reply('?')\n"
    "mine[0]['status'] = 'cancelled'",
    "a sorted list": "mine = sorted(SHOP.orders, key=len)\nawait reply('?')\n"
    "mine[0]['status'] = 'cancelled'",
    "an item of a copy": "mine = SHOP.orders[:1]\nit = mine.pop()" + CANCEL,
    "an item of a copied dict": "mine = dict(ORDERS)\nawait reply('?')\n"
    "mine['a']['status'] = 'cancelled'",
    "a pair": "mine = list(ORDERS.items())\nawait reply('?')\nmine[0][1]['status'] = 'cancelled'",
    "a pattern": "match CASES[0]:\n case Case(it): pass" + CANCEL,
    "an unpacked item": "for _, it in PAIRS:\n await reply('?')\n it['status'] = 'cancelled'",
    "a thread's result": "it = await asyncio.to_thread(find, 'A')" + CANCEL,
    "a dataclass": "case = Case(ORDERS['a'])\nawait reply('?')\ncase.order['status'] = 'cancelled'",
    "a partial": "go = functools.partial(ORDERS['a'].update)\nawait reply('?')\n"
    "go(status='cancelled')",
    "a closure": "it = ORDERS['a']\ngo = lambda: it.update(status='cancelled')\n"
    "await reply('?')\ngo()",
}


def program(folder, body):
    """A fresh load of the module, which shares no objects with an earlier one."""
    return module(folder, DATA + root(body))


@pytest.mark.parametrize("place", HOLDING)
async def test_a_change_reaches_the_very_object(tmp_path, place):
    scope = program(tmp_path, HOLDING[place])
    _, memory = await converse(scope["main"], "hi")
    scope["ORDERS"]["a"]["notes"].append("from someone else")
    await converse(scope["main"], "yes", memory=memory)
    assert scope["ORDERS"]["a"] == {
        "id": "a",
        "status": "cancelled",
        "notes": ["from someone else"],
    }


@pytest.mark.parametrize("place", HOLDING)
async def test_in_a_new_process_a_change_reaches_an_equal_object(tmp_path, place):
    _, memory = await converse(program(tmp_path, HOLDING[place])["main"], "hi")
    scope = program(tmp_path, HOLDING[place])
    await converse(scope["main"], "yes", memory=memory)
    assert scope["ORDERS"]["a"]["status"] == "cancelled"


@pytest.mark.parametrize("place", HOLDING)
async def test_a_change_to_a_copy_fails(tmp_path, place):
    _, memory = await converse(program(tmp_path, HOLDING[place])["main"], "hi")
    scope = program(tmp_path, HOLDING[place])
    scope["ORDERS"]["a"]["status"] = "shipped"
    with pytest.raises(ResumeError, match=r"changes a copy of bot\.\w+.*Fetch it again"):
        await converse(scope["main"], "yes", memory=memory)
    assert scope["ORDERS"]["a"]["status"] == "shipped"


async def test_a_copy_can_be_read_and_is_still_a_copy_after_the_next_pause(tmp_path):
    body = "it = ORDERS['a']\nawait reply('?')\nawait reply(it['status'])\nit['notes'].append(1)"
    _, memory = await converse(program(tmp_path, body)["main"], "hi")
    del (scope := program(tmp_path, body))["ORDERS"]["a"]
    texts, memory = await converse(scope["main"], "yes", memory=memory)
    assert texts == ["paid"]
    with pytest.raises(ResumeError, match="changes a copy"):
        await converse(scope["main"], "yes", memory=memory)


async def test_a_redacted_copy_does_not_give_way_to_the_row(tmp_path):
    scope = program(tmp_path, "it = ORDERS['a']\nawait reply('?')\nreturn it['status']")
    await (bot := Autogram(scope["main"])).reply("hi", conversation_id="c")
    await bot.redact("c", lambda text: text.replace("paid", "[gone]"))
    assert (await bot.reply("yes", conversation_id="c"))[0] == "[gone]"


async def test_a_restart_frees_a_copy_that_user_globals_holds_too(tmp_path):
    body = """
        it = user_globals.setdefault("it", ORDERS["a"])
        it["notes"].append(1)
        await reply(str(len(it["notes"])))
        it["notes"].append(1)
    """
    _, memory = await converse(program(tmp_path, body)["main"], "hi")
    await (bot := Autogram(program(tmp_path, body)["main"])).save("c", memory)
    with pytest.raises(ResumeError, match="changes a copy"):
        await bot.reply("yes", conversation_id="c")
    await bot.restart("c")
    assert (await bot.reply("hi", conversation_id="c"))[0] == "2"


async def test_a_row_that_has_moved_is_stored_by_its_new_place(tmp_path):
    body = "it = QUEUE[0]\nawait reply('?')\nQUEUE.reverse()" + CANCEL
    _, memory = await converse(program(tmp_path, body)["main"], "hi", "yes")
    (scope := program(tmp_path, body))["QUEUE"].reverse()
    await converse(scope["main"], "yes", memory=memory)
    assert scope["QUEUE"][1] == {"id": "x", "status": "cancelled", "notes": []}


async def test_a_row_that_was_picked_by_an_answer(tmp_path):
    scope = program(tmp_path, "it = await pick()" + CANCEL)
    await converse(scope["main"], "hi", "b", "yes")
    assert scope["ORDERS"]["b"]["status"] == "cancelled"


FILING = {
    "QUEUE.append(it)": "QUEUE[-1]",
    "QUEUE.extend([it])": "QUEUE[-1]",
    "enqueue(it)": "QUEUE[1]['ticket']",
    "ORDERS['new'] = Case(it)": "ORDERS['new'].order",
    "SHOP.latest = it": "SHOP.latest",
    "SHOP.waiting.put(it)": "SHOP.waiting.get_nowait()",
}


@pytest.mark.parametrize("filing", FILING)
async def test_own_data_that_is_filed_is_shared_from_then_on(tmp_path, filing):
    body = (
        f"it = order('new')\nawait reply('?')\n{filing}{CANCEL}\nreturn {FILING[filing]}['status']"
    )
    texts, _ = await converse(program(tmp_path, body)["main"], "hi", "yes", "yes")
    assert texts[-1] == "cancelled"


async def test_a_seat_that_is_checked_after_the_pause_is_sold_once(tmp_path):
    body = """
        seat = ORDERS["a"]
        await reply("Take it?")
        if seat["notes"]:
            return "Taken."
        seat["notes"].append("sold")
        return "Yours."
    """
    bot = Autogram(program(tmp_path, body)["main"])
    for user in "xy":
        await bot.reply("hi", conversation_id=user)
    answers = [(await bot.reply("yes", conversation_id=user))[0] for user in "xy"]
    assert answers == ["Yours.", "Taken."]


async def test_a_global_that_is_set_again_is_still_the_old_object(tmp_path):
    scope = program(tmp_path, "mine = QUEUE\nawait reply('?')\nreturn str(len(mine))")
    _, memory = await converse(scope["main"], "hi")
    scope["QUEUE"] = []
    assert (await converse(scope["main"], "yes", memory=memory))[0] == ["2"]


async def test_a_row_of_deps(tmp_path):
    scope = program(tmp_path, "it = get_turn().deps['orders']['a']" + CANCEL)
    bot = Autogram(scope["main"])
    for text in ("hi", "yes"):
        await bot.reply(text, conversation_id="a", deps={"orders": scope["ORDERS"]})
    assert scope["ORDERS"]["a"]["status"] == "cancelled"


@pytest.mark.parametrize("kind", ["dict", "Plain"])
async def test_another_order_of_a_list_gives_no_one_else_the_note(tmp_path, kind):
    source = f"""
class Plain:
    def __init__(self, **fields):
        vars(self).update(fields)
    def __getitem__(self, name):
        return getattr(self, name)
ROWS = [{kind}(user=name, notes=[]) for name in ("ann", "bob")]
""" + root("ROWS[0]['notes'].append(await reply('?'))")
    _, memory = await converse(module(tmp_path, source)["main"], "hi")
    (scope := module(tmp_path, source))["ROWS"].reverse()
    with pytest.raises(ResumeError, match=r"ROWS\[0\]"):
        await converse(scope["main"], "private", memory=memory)
    assert [row["notes"] for row in scope["ROWS"]] == [[], []]


@pytest.mark.parametrize(
    "statement", ["cached(1).rename(await reply('?'))", "cached(1).name += await reply('?')"]
)
async def test_a_statement_on_an_object_from_an_unknown_place_is_refused(tmp_path, statement):
    source = """
import functools
@dataclasses.dataclass
class Profile:
    name: str
    def rename(self, name):
        self.name = name
cached = functools.cache(lambda id: Profile("old"))
"""
    with pytest.raises(PauseError, match=r"a copy of `cached\(1\)`"):
        await converse(module(tmp_path, source + root(statement))["main"], "hi")


TENANT = """
import contextvars, threading
TENANT = contextvars.ContextVar("tenant", default="default")
def enter(name):
    TENANT.set(name)
def tenant():
    return TENANT.get()
"""


@pytest.mark.parametrize(
    ("write", "read"), [("TENANT.set('acme')", "TENANT.get()"), ("enter('acme')", "tenant()")]
)
async def test_a_context_variable_is_kept(tmp_path, write, read):
    source = TENANT + root(f"{write}\nawait reply('?')\nawait reply('?')\nreturn {read}")
    _, memory = await converse(module(tmp_path, source)["main"], "hi", "yes")
    assert (await converse(module(tmp_path, source)["main"], "yes", memory=memory))[0] == ["acme"]


@pytest.mark.parametrize(("first", "expected"), [("pass", "bob"), ("TENANT.set(tenant())", "ann")])
async def test_the_callers_context_variable_is_kept_only_if_it_is_set(tmp_path, first, expected):
    scope = module(tmp_path, TENANT + root(f"{first}\nawait reply('?')\nreturn TENANT.get()"))
    scope["TENANT"].set("ann")
    _, memory = await converse(scope["main"], "hi")
    scope["TENANT"].set("bob")
    assert (await converse(scope["main"], "yes", memory=memory))[0] == [expected]


async def test_a_context_variable_that_cannot_be_stored_is_refused(tmp_path):
    scope = module(tmp_path, TENANT + root("TENANT.set(threading.Lock())\nawait reply('?')"))
    with pytest.raises(PauseError, match="the ContextVar 'tenant' is set to a _thread"):
        await converse(scope["main"], "hi")


async def work_of_two_turns(folder, body, size):
    """How many lines of Python run, and the size of the state."""
    bot = Autogram(module(folder, TABLES.replace("SIZE", str(size)) + root(body))["main"])
    await bot.reply("hi", conversation_id="warm")
    events, before = collections.Counter(), sys.gettrace()

    def count(frame, event, argument):
        events[event] += 1
        return count

    sys.settrace(count)
    try:
        for text in ("hi", "more"):
            _, memory = await bot.reply(text, conversation_id="a")
    finally:
        sys.settrace(before)
    return events["line"], len(memory.to_json())


@pytest.mark.parametrize("held", READING)
async def test_a_turn_costs_the_same_however_big_a_table_is(tmp_path, held):
    small, big = [await work_of_two_turns(tmp_path, READING[held], n) for n in (2_000, 20_000)]
    assert big[0] < 1.05 * small[0]
    assert big[1] < 1.05 * small[1] < 4_000
