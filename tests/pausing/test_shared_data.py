"""A write to shared data reaches the object that plain Python would write to, or is refused."""

import gc
import re
import sys
import time

import pytest

from autograms_ctx import PauseError
from tests.pausing import interleaved
from tests.support.services import sized

PRELUDE = """\
import asyncio, collections, datetime, enum, functools, heapq, logging, sys, types, uuid
from dataclasses import dataclass, field
@dataclass
class User:
    name: str
    notes: list = field(default_factory=list)
    def note(self, text):
        self.notes.append(text)
    @A
    async def interview(self):
        self.notes.append(R)
        R
        self.name += R
DAY = datetime.date(2030, 1, 31)
USERS = {**{n: {"notes": []} for n in range(COUNT)}, "ann": {"notes": []}, "bob": {"notes": []}}
PEOPLE = [User("ann"), User("bob")]
db = sys.modules["generated_db"] = types.ModuleType("generated_db")
db.ORDERS = []
def add(items, text):
    items.append(text)
def shared():
    return USERS["ann"], USERS["bob"], PEOPLE, db.ORDERS, globals().get("T")
"""


@pytest.fixture(autouse=True)
def empty_the_big_table():
    """The library's caches keep a program's classes, and through them its 25,000 users."""
    yield
    getattr(sys.modules.get("generated"), "USERS", {}).clear()


def program(folder, source):
    """`R` asks, `@A` decorates, `main:` starts the root, and `T` is compared at the end."""
    users = sized(25_000 if "USERS" in source else 10, 25_000)
    source = PRELUDE.replace("COUNT", str(users)) + source
    source = re.sub(r"(?m)^main:", "@A\nasync def main():", source)
    source = re.sub(r"\bR\b", "(await reply('q'))", source).replace(
        "@A\n", "@autograms_function()\n"
    )
    (path := folder / "program.py").write_text(source + "\n")
    return path


def method(body, init="pass"):
    lines = ["class Bot:", " def __init__(self):", "  self.carts = T", f"  {init}"]
    lines += [" @A", " async def run(self):", *(f"  {line}" for line in body), "main = Bot().run"]
    return "T = {'ann': [], 'bob': []}\n" + "\n".join(lines)


def keyed_by(key):
    return f"T = {{{key}: []}}\nmain: T[{key}].append(R)"


WRITES = {
    "a big table": "main: USERS[who()]['notes'].append(R)",
    "get": "main: USERS.get(who())['notes'].append(R)",
    "setdefault": "T = {}\nmain: T.setdefault(who(), []).append(R)",
    "a defaultdict": "T = collections.defaultdict(list)\nmain: T[who()].append(R)",
    "a UserDict": "T = collections.UserDict(ann=[], bob=[])\nmain: T[who()].append(R)",
    "a deque": "T = collections.deque([[], []])\nmain: T[who() == 'bob'].append(R)",
    "a module": "main: db.ORDERS.append(R)",
    "an import in the function": "main:\n from generated_db import ORDERS\n R\n ORDERS.append(R)",
    "cls": "T = []\nclass Shop:\n orders = T\n @classmethod\n @A\n async def take(cls):\n"
    "  cls.orders.append(R)\nmain: await Shop.take()",
    "a class": "class Poll: votes = {'x': 0}\nT = Poll.votes\nmain: Poll.votes['x'] += len(R)",
    "a date": keyed_by("DAY"),
    "a UUID": keyed_by("uuid.UUID(int=1)"),
    "a tuple": keyed_by("(DAY, -1.5, None)"),
    "an enum": "E = enum.Enum('E', 'A')\n" + keyed_by("E.A"),
    "an enum that is a str": "E = enum.StrEnum('E', 'A')\n" + keyed_by("E.A"),
    "a frozen dataclass": "@dataclass(frozen=True)\nclass K: n: int\n" + keyed_by("K(1)"),
    "the last item of a list that grows": "T = []\nmain:\n T.append([])\n T[-1].append(R)",
    "a call": "def orders(): return db.ORDERS\nmain: orders().append(R)",
    "an awaited call": "async def row(): return USERS[who()]\n"
    "main: (await row())['notes'].append(R)",
    "a call that looks for it": "def find(name): return next(p for p in PEOPLE if p.name == name)\n"
    "main: find(who()).note(R)",
    "an argument": "main: add(USERS[who()]['notes'], R)",
    "an argument that is passed on": "def file(row, text): add(row['notes'], text)\n"
    "main: file(USERS[who()], R)",
    "a keyword": "main: add(items=db.ORDERS, text=R)",
    "an argument in a list": "def each(lists, text):\n for items in lists: items.append(text)\n"
    "main: each([db.ORDERS, USERS[who()]['notes']], R)",
    "a heap": "main: heapq.heappush(db.ORDERS, R)",
    "setattr": "main: setattr(PEOPLE[who() == 'bob'], 'name', R)",
    "+= on a list": "main: db.ORDERS += [R]",
    "two pauses": "main: USERS[who()]['notes'].extend([R, R])",
    "a variable": "main:\n notes = USERS[who()]['notes']\n notes.append(R)\n return notes",
    "a loop's variable": "main:\n for person in sorted(PEOPLE, key=str): person.note(R); break",
    "what was just filed": "T = {}\nmain:\n T[who()] = cart = []\n cart.append(R)",
    "a list that is reordered meanwhile": "T = []\n"
    "def find(name): return next(row for row in T if row[0] == name)\n"
    "main:\n T.insert(0, [who()])\n find(who()).append(R)",
    "a row that is taken out meanwhile": "T = []\n"
    "main:\n T.append([who()])\n T[-1].append(R)\n return T.pop(0)",
    "what a callee has just added": "T = []\ndef new():\n row = []\n T.append(row)\n return row\n"
    "main: new().append(R)",
    "a walk down a tree": "T = {'kid': {'kid': {'hits': []}}}\n"
    "main:\n node = T\n while 'kid' in node: node = node['kid']\n node['hits'].append(R)",
    "an object's dict": "main: vars(PEOPLE[who() == 'bob']).update(name=R)",
    "an argument for a thread": "async def to_thread(function, *args): function(*args)\n"
    "main: await to_thread(add, db.ORDERS, R)",
    "a key that another conversation sets": "T = {}\n"
    "main:\n cart, day = [who()], 'mon'\n T[day] = cart\n cart.append(R)\n return cart",
    "a key that is removed meanwhile": "T = {}\n"
    "main:\n T.clear()\n T[who()] = [who()]\n T[who()].append(R)",
    "a dict with attributes": "class Attrs(dict): __getattr__ = dict.__getitem__\n"
    "T = Attrs(user=User('ann'))\nmain: T.user.note(R)",
    "__getattr__": "T = {'log': []}\nclass Proxy:\n def __getattr__(self, name): return T[name]\n"
    "P = Proxy()\nmain: P.log.append(R)",
    "a default": "T = []\ndef orders(all=T): return all\nmain: orders().append(R)",
    "+= in the callee": "def more(items, text): items += text.split()\nmain: more(db.ORDERS, R)",
    "a parameter from far up": "@A\nasync def down(n, items):\n"
    " await down(n - 1, items) if n else items.append(R)\nmain: await down(25, db.ORDERS)",
    "a client that is made on first use": "T = []\nclass Client:\n def send(self, x):\n"
    "  self.last = x\n  T.append(x)\nC = None\nmain:\n global C\n C = C or Client()\n C.send(R)",
    "a closure in a module": "def make():\n seen = []\n"
    " return lambda x: seen.append(x) or len(seen)\ndb.count = make()\nmain: return db.count(R)",
    "an attribute that another conversation sets": "T = User('ann')\n"
    "main:\n T.notes = []\n T.notes.append(R)\n return list(T.notes)",
    "an argument of a callee that cannot be read": "class Service:\n"
    " def add(self, items, text): items.append(text)\nfile = Service().add\n"
    "main: file(USERS[who()]['notes'], R)",
    "an argument that is read after another has changed it": "T = {'free': ['A1']}\n"
    "def is_free(seats, _): return 'A1' in seats\n"
    "main:\n if is_free(T['free'], R): return T['free'].pop()",
    "a closure in a big table": "def make():\n seen = []\n"
    " return lambda x: seen.append(x) or len(seen)\nD = {n: make() for n in range(2000)}\n"
    "main:\n count = D[1]\n R\n return count(0)",
    "a parameter": "@A\nasync def fill(items): items.append(R)\nmain: await fill(db.ORDERS)",
    "a paused method's self": "main: await PEOPLE[who() == 'bob'].interview()",
    "an alias on self": method(
        ["self.latest = self.carts[who()]", "self.carts[who()].append(R)"] * 2,
        "self.latest = self.carts['ann']",
    ),
    "a variable with an alias on self": method(
        ["cart = self.latest = self.carts[who()]", "R", "cart.append(who())"],
        "self.latest, self.other = T.values()",
    ),
    "a property": method(["self.cart.append(R)"], "Bot.cart = property(lambda s: s.carts[who()])"),
    "a private name": method(["self.__all[who()].append(R)"], "self.__all = T"),
    "an argument that is only read, and is then gone": "T = {}\n"
    "main:\n T[who()] = [1]\n return (lambda a, b: a)(T[who()], (T.clear(), R))",
    "a list on self that this turn has set": method(
        ["self.answers = T[who()] = []", "self.answers.append(R)"]
    ),
    "a global that this turn has set": "main:\n global T\n T = User('new')\n T.note(R)",
    "a key that has no name": "K = object()\nD = {K: []}\nT = D[K]\nmain: D[K].append(R)",
    "a list that is made from its own item": "main:\n rows = [[PEOPLE[0].notes]]\n"
    " rows = list(rows[0])\n rows = sorted([rows.pop()])\n R\n rows[0].append(who())",
    "a part of a row that a helper has fetched": "def take(rows): rows.append(USERS[who()])\n"
    "main:\n take(rows := [])\n rows[-1]['notes'].append(R)",
    "the first of two that are filed": "T = [[], []]\nmain:\n row = []\n T.extend([row])\n"
    " first, row = row, []\n T.extend([row])\n first.append(R)",
    "a new object": "def make(): return User('new')\n"
    "main: make().note(R); return sorted('ba').pop(len(R) % 2)",
    "the conversation's own, by a call": "def cart(): return user_globals['cart']\n"
    "main:\n user_globals['cart'] = []\n cart().append(R)\n return cart()",
    "a constant's identity": "@dataclass(frozen=True)\nclass Plan: n: int\n"
    "FREE, PAIR = Plan(0), (1, 2)\n"
    "def is_free(plan): return plan is FREE\ndef free(): return FREE\n"
    "main:\n plan, pair = free(), PAIR\n R\n return is_free(plan), pair is PAIR",
}
if sys.version_info >= (3, 15):
    WRITES["a lazy import"] = (
        "lazy from generated_db import ORDERS\nmain:\n mine = ORDERS\n R\n mine.append(R)"
    )

ASK = "@A\nasync def ask(rule):\n while not rule(text := R): pass\n return text\n"
LOOP = "main:\n for _ in range(3):\n  text = R\n"
CLOSURES = {
    "a lambda as a validator": ASK + "main: return await ask(lambda t: len(t) > 2)",
    "two on a line": ASK
    + "main: return await ask(lambda t: len(t) > 2), await ask(lambda t: len(t) < 2)",
    "a nested def": ASK
    + "main:\n least = 3\n def long(t, *, more=0): return len(t) >= least + more\n"
    " return await ask(long)",
    "one from a factory": ASK
    + "def longer(n): return lambda t: len(t) > n\nmain: return await ask(longer(2))",
    "one that is lent in a loop": ASK
    + "main:\n for n in (1, 3): fx(n, await ask(lambda t: len(t) == n))",
    "one that calls itself": "main:\n def down(n): return n and n + down(n - 1)\n"
    " R\n return down(3)",
    "one that shares a list": "main:\n xs = []\n push = lambda x: xs.append(x)\n"
    " push(R)\n push(R)\n return xs",
    "two that share a counter": "def counter():\n n = 0\n def up():\n  nonlocal n\n  n += 1\n"
    " return up, lambda: n\nmain:\n up, read = counter()\n up(), R, up()\n return read()",
    "a thread's error": LOOP + "  try: fx('n', run(asyncio.to_thread(lambda: int(text))))\n"
    "  except ValueError as error: KEPT.append(error)\n"
    "KEPT = []\ndef run(coroutine):\n from concurrent.futures import ThreadPoolExecutor\n"
    " with ThreadPoolExecutor(1) as pool: return pool.submit(asyncio.run, coroutine).result()",
    "a nested decorated function": LOOP
    + "  @A\n  async def inner(): return text\n  fx('t', await inner())",
    "a log handler that keeps records": "import logging.handlers\nlog = logging.Logger('kept')\n"
    "log.addHandler(logging.handlers.BufferingHandler(100))\n"
    + LOOP
    + "  try: (lambda: int(text))()\n  except ValueError: log.exception('bad')",
    "one that was put away and taken back": "HOOKS = []\n"
    + LOOP
    + "  HOOKS.append(lambda: text)\n  fx('t', HOOKS.pop()())",
}


@pytest.mark.parametrize("name", WRITES | CLOSURES)
def test_as_in_plain_python(name, tmp_path, monkeypatch):
    for owner, function in (gc, "collect"), (time, "sleep"), (sys, "getrefcount"):
        monkeypatch.setattr(owner, function, pytest.fail)
    expected, found = interleaved.both_ways(program(tmp_path, (WRITES | CLOSURES)[name]))
    monkeypatch.undo()
    assert found == expected
    assert "bob asked q" in found and not any(" raised " in effect for effect in found)


REFUSED = {
    "a call that cannot be followed": (
        "@functools.cache\ndef orders(): return []\nmain: orders().append(R)",
        r"a copy of `orders\(\)`",
    ),
    "a closure whose variable is set again": (
        "main:\n n = 1\n read = lambda: n\n R\n n = 2\n return read()",
        "shares the variable 'n'",
    ),
    "a lent closure that sets a variable": (
        ASK + "main:\n n = 0\n def count(t):\n  nonlocal n\n  n += 1\n await ask(count)\n return n",
        "shares the variable 'n'",
    ),
    "a closure that a callee keeps": (
        "T = {}\ndef on(name, hook): T[name] = hook\n"
        "main:\n n = 1\n on(who(), lambda: n)\n R\n n = 2",
        "kept elsewhere shares the variable 'n'",
    ),
    "a closure that a decorator keeps": (
        "T = collections.deque()\ndef on(hook): T.append(hook)\n"
        "main:\n n = 1\n @on\n def read(): return n\n R\n n = 2",
        "kept elsewhere shares the variable 'n'",
    ),
    "a closure that is kept in a wrapper": (
        "T = {}\ndef wrap(hook): return lambda: hook()\n"
        "main:\n n = 1\n T[who()] = wrap(lambda: n)\n R\n n = 2",
        "kept elsewhere shares the variable 'n'",
    ),
    "a closure in user_globals": (
        "main:\n rules = user_globals['rules'] = [lambda: 1]\n R\n return rules",
        "user_globals is a value with a nested function",
    ),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refused(name, tmp_path):
    source, words = REFUSED[name]
    with pytest.raises(PauseError, match=rf"program.py:\d+ in .*{words}"):
        interleaved.both_ways(program(tmp_path, source))


@pytest.mark.asyncio
async def test_random_programs_that_share_data(tmp_path):
    verdicts, pauses = await interleaved.compare(range(sized(30, 100)), tmp_path)
    assert verdicts["the same process"].keys() == {"same"}
    assert verdicts["a new process"].keys() <= {"same", "loud", "read its copy"}
    assert len(verdicts["a new process"]["same"]) > sized(15, 50)
    assert pauses > sized(105, 350)
