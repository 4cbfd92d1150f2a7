"""Writes random programs that hold shared data across their pauses, and change it."""

import re

from tests.pausing.generator import HEADER, Generator, indent

# A program runs in a module that has `PRELUDE`, and is followed by a fresh load of `DATA`.
PRELUDE = (
    HEADER
    + """
import functools, itertools, sys, types
from datetime import date

def new_row():
    return {"id": tick(), "notes": track([]), "n": 0}

@dataclass
class Account:
    notes: list
    n: int = 0
    def note(self, n):
        self.notes.append(n)

@dataclass
class Box:
    n: int
    row: dict = None
    def add(self, n):
        self.n += n
        return fx("add", self.n)

class Desk:
    def __init__(self):
        self.carts, self.latest, self.n = {"ann": track([]), "bob": track([])}, None, 0
    def cart(self, name):
        self.latest = self.carts.setdefault(name, [])
        return self.carts[name]
    @property
    def mine(self):
        return self.carts[who()]

def orders():
    return db.ORDERS

def account():
    for place, found in enumerate(ACCOUNTS):
        if place == (who() == "bob"):
            return found

def user(name):
    return USERS[name]

def oldest():
    return min(QUEUE, key=lambda row: row["id"])

def waiting():
    return [row for row in QUEUE if row["id"]][:2]

def enqueue(row):
    QUEUE.insert(0, row)

def opened():
    row = new_row()
    SHOP.open[tick()] = row
    return row

def take_mine(rows):
    rows.append(USERS[who()])

def add(items, n):
    items.append(n)

def mark(row, n):
    row["notes"].append((tick(), n))

def adder(n):
    return lambda more: fx("adder", n + more)

def shared():
    tables = LOG, USERS, QUEUE, ACCOUNTS, BY_DAY, SHOP, db.ORDERS, db.COUNTS
    return tables, Poll.votes, Poll.seen, BOT.carts, BOT.n

@autograms_function()
async def checked(n, rule):
    return rule(n + len(await reply("rule?")))

@autograms_function()
async def visit(row):
    look(row["notes"])
    mark(row, len(await reply("visit?")))

@autograms_function()
async def pick():
    return QUEUE[len(await reply("which?")) % 2]

@autograms_function()
async def file(row):
    QUEUE.append(row)
    await checkpoint()
"""
)
DATA = """\
tick = functools.partial(next, itertools.count(1))
LOG = track([])
USERS = {name: new_row() for name in ("ann", "bob")}
QUEUE = [new_row(), new_row()]
ACCOUNTS = [Account(track([])), Account(track([]))]
BY_DAY = {date(2030, 1, day): track([]) for day in (1, 2)}
SHOP = types.SimpleNamespace(rows=[new_row(), new_row()], open={})
db = sys.modules["generated_db"] = types.ModuleType("generated_db")
db.ORDERS, db.COUNTS = track([]), {"n": 0}

class Poll:
    votes, seen = {"x": 0}, track([])

BOT = Bot()
main = BOT.run
"""
PARTS = {
    "ANY_LIST": [
        *("LOG", "db.ORDERS", "orders()", "Poll.seen", "BY_DAY[date(2030, 1, 1 + b % 2)]"),
        *("ACCOUNTS[b % 2].notes", "account().notes", "self.carts[who()]", "self.cart(who())"),
        *("self.mine", "(LOG if b % 2 else Poll.seen)", *("ANY_ROW['notes']", "notes") * 5),
    ],
    "NUMBER": ["ANY_ROW['n']", "db.COUNTS['n']", "Poll.votes['x']", "account().n", "self.n"],
    "ANY_ROW": [
        *("USERS[who()]", "USERS.get(who())", "USERS['ann']", "user(who())", "oldest()"),
        *("QUEUE[0]", "QUEUE[-1]", "QUEUE[{e} % 2]", "SHOP.rows[b % 2]", "waiting()[0]"),
        *("next(x for x in QUEUE if x['id'])", "opened()", *("row", "rows[-1]", "box.row") * 3),
    ],
    "SOME_ROWS": [
        *("QUEUE[:2]", "SHOP.rows", "USERS.values()", "reversed(SHOP.rows)", "waiting()"),
        *("sorted(SHOP.rows, key=len)", "[x for x in SHOP.rows if x['id']]", "rows[:2]"),
        *("(USERS[who()], row)", "[USERS[x] for x in ('bob', who())]"),
    ],
}
HOLDS = [
    *("row = ANY_ROW", "notes = ANY_LIST", "rows.append(ANY_ROW)", "rows = list(SOME_ROWS)"),
    *("box = Box(1, ANY_ROW)", "box.row = ANY_ROW", "row, notes = ANY_ROW, ANY_LIST"),
    *("take_mine(rows)", "rows = rows + QUEUE[:1]", "self.latest = notes = self.carts[who()]"),
    *("QUEUE.append(row := new_row())", "row = new_row(); enqueue(row)"),
    *("row = SHOP.open[tick()] = new_row()", "row = new_row(); QUEUE.extend([row])"),
    *("QUEUE.reverse()", "notes = self.latest = track([tick()])"),
]
WRITES = [
    *("ANY_LIST.append(NEW)", "ANY_LIST.extend([NEW, NEW])", "add(ANY_LIST, NEW)"),
    *("add(n=NEW, items=ANY_LIST)", "NUMBER += tick() + 0 * {e}", "ANY_ROW['notes'] += [NEW]"),
    *("account().note(NEW)", "mark(ANY_ROW, {e})", "look(ANY_LIST, {e})", "push({e})"),
    "{v} = twice({e})",
]
PAUSES = [
    *("await visit(ANY_ROW)", "row = await pick()", "row = new_row(); await file(row)"),
    *("{v} = await checked({e}, lambda n: n + b)", "{v} = await checked({e}, twice)"),
    *("await reply('q{n}'); USERS[who()] = new_row()", "await reply('q{n}'); del QUEUE[2:]"),
]
# Each line is written if what follows it uses one of the names that it sets.
START = {
    "a|b|c": "a, b, c = 0, 1, 2",
    "fuel": "fuel = 2",
    "d": "d = {0: 1, 1: 2}",
    "xs": "xs = user_globals['xs'] = [1, 2]",
    "row": "row = new_row()",
    "notes": "notes = track([])",
    "rows": "rows = [row]",
    "box": "box = Box(0, row)",
    "push": "push = lambda n: xs.append(n)",
    "twice": "plus = adder(2)\ndef twice(n): return plus(plus(n))",
}
ENDS = ["mark(row, 0)", "mark(rows[-1], 0)", "mark(box.row, 0)", "notes.append(tick())"]
ENDS += ["look(notes)", "look(row['notes'])", "look(rows[0]['notes'])"]


class SharedGenerator(Generator):
    """Each write adds something new, and shared lists are read only by `look`."""

    waits = Generator.waits[:1]

    def __init__(self, seed):
        super().__init__(seed)
        self.depth = 1

    def program(self):
        body = [self.written(HOLDS), *self.block(1, frozenset()), self.written(HOLDS)]
        body += ["await reply('last')", *self.random.sample(ENDS, 2)]
        for names, lines in reversed(START.items()):
            if re.search(rf"(?<!\.)\b({names})\b(?!'\])|user_globals\['({names})", "\n".join(body)):
                body[:0] = lines.splitlines()
        method = ["@autograms_function()", "async def run(self):", *indent(body)]
        return "\n".join(["class Bot(Desk):", *indent(method), ""])

    def written(self, forms):
        line = self.random.choice(forms).replace("NEW", "(tick(), {e})")
        for mark, texts in PARTS.items():
            while mark in line:
                line = line.replace(mark, self.random.choice(texts), 1)
        return self.fill(line, 1)

    def expr(self, depth):
        return super().expr(min(depth, 1))

    def statement(self, depth, inside):
        roll = self.random.random()
        if roll < 0.2:
            return super().statement(depth, inside)
        if roll < 0.35 and depth:
            return [self.written(["for row in SOME_ROWS:"]), *indent(self.block(0, {"loop"}))]
        return [self.written(HOLDS + WRITES * 2 + PAUSES * 2 * self.may_pause)]
