"""Writes random programs that also change shared data, and keep closures across their pauses."""

from tests.pausing.generator import HEADER, Generator, indent

COPY_MARK = "# changes a copy"
SHARED = """\
import sys, types
from datetime import date

@dataclass
class Account:
    notes: list
    n: int = 0
    def note(self, n):
        self.notes.append(n)

LOG = []
USERS = {name: {"notes": [], "n": 0} for name in ("ann", "bob")}
ACCOUNTS = [Account([]), Account([])]
BY_DAY = {date(2030, 1, day): [] for day in (1, 2)}
db = sys.modules["generated_db"] = types.ModuleType("generated_db")
db.ORDERS, db.COUNTS = [], {"n": 0}

class Poll:
    votes, seen = {"x": 0}, []

class Desk:
    def __init__(self):
        self.carts, self.latest, self.n = {"ann": [], "bob": []}, None, 0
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

def add(items, n):
    items.append(n)

def adder(n):
    return lambda more: fx("adder", n + more)

def shared():
    tables = LOG, USERS, ACCOUNTS, BY_DAY, db.ORDERS, db.COUNTS
    return tables, Poll.votes, Poll.seen, BOT.carts, BOT.n

@autograms_function()
async def checked(n, rule):
    return rule(n + len(await reply("rule?")))
"""
LISTS = [
    *("LOG", "USERS[who()]['notes']", "USERS.get(who())['notes']", "db.ORDERS", "orders()"),
    *("Poll.seen", "BY_DAY[date(2030, 1, 1 + b % 2)]", "ACCOUNTS[b % 2].notes", "account().notes"),
    *("SELF.carts[who()]", "SELF.cart(who())", "SELF.mine", "(LOG if b % 2 else Poll.seen)"),
]
NUMBERS = ["USERS[who()]['n']", "db.COUNTS['n']", "Poll.votes['x']", "account().n", "SELF.n"]
WRITES = [
    *("LIST.append({e})", "LIST.extend([{e}, {e}])", "add(LIST, {e})", "add(n={e}, items=LIST)"),
    *("NUMBER += {e}", "NUMBER = {e}", "USERS[who()]['notes'] += [{e}]", "account().note({e})"),
    *("SELF.latest = SELF.carts[who()]", "fx({n}, len(LIST))", "fx({n}, NUMBER)"),
]
CLOSURES = ["push({e})", "{v} = plus({e})", "{v} = twice({e})"]
LENT = ["{v} = await checked({e}, lambda n: n + b)", "{v} = await checked({e}, twice)"]
KEPT = ["push, plus = (lambda n: xs.append(n)), adder(2)", "def twice(n): return plus(plus(n))"]


class SharedGenerator(Generator):
    """One program in ten also changes shared data by way of a variable, which is then a copy."""

    waits = Generator.waits[:1]

    def __init__(self, seed):
        super().__init__(seed)
        self.depth = 2 if seed % 4 == 3 else 1
        self.self, self.copies = "BOT", seed % 10 == 0

    def program(self):
        return super().program().replace(HEADER, HEADER + SHARED)

    def function(self, signature, depth, *first):
        if signature != "main()":
            return super().function(signature, depth, *first, *KEPT)
        self.self = "self"
        method = super().function("run(self)", depth, *first, *KEPT)
        return ["class Bot(Desk):", *indent(method), "BOT = Bot()", "main = BOT.run"]

    def statement(self, depth, inside):
        if self.random.random() < 0.6:
            return super().statement(depth, inside)
        choice, pauses = self.random.choice, self.may_pause
        if self.copies and pauses and self.random.random() < 0.3:
            name = f"kept{next(self.numbers)}"
            lines = [f"{name} = USERS[who()]", "await reply('q{n}')"]
            lines.append(f"{name}['notes'].append(b)  {COPY_MARK}")
        elif self.random.random() < 0.1:
            name = f"row{next(self.numbers)}"
            lines = [f"{name} = LIST", f"{name}.append({{e}})"]
        else:
            lines = [choice(WRITES * 2 + CLOSURES + LENT * pauses)]
        parts = {"LIST": choice(LISTS), "NUMBER": choice(NUMBERS), "SELF": self.self}
        for mark, text in parts.items():
            lines = [line.replace(mark, text) for line in lines]
        return [self.fill(line, 2) for line in lines]
