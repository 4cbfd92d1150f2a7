"""Writes random programs in every form that can pause. `fx` records an effect."""

import itertools
import random

HEADER = """\
import contextlib
from collections import deque
from contextlib import suppress, suppress as ignoring
from dataclasses import dataclass

class Oops(Exception): ...
class Other(Exception): ...
class Quiet(suppress): ...

@dataclass
class Loud:
    n: int
    def __bool__(self):
        return bool(fx("truth", self.n % 2))

def mix(*args, **kwargs):
    return sum(fx("mix", [*args, *kwargs.values()]))

def size(value):
    return len(fx("size", value))

async def nop(value):
    return fx("nop", value)
"""
SETUP = ["b, c, fuel = 1, 2, 3", "d = {0: 1, 1: 2}"]
ITERABLES = [
    *(
        "range({e} % 3)",
        "[{e}, 2]",
        "xs[:2]",
        "(1, {e})",
        "reversed([{e}, 5])",
        "map(abs, [-1, {e}])",
    ),
    *("d", "d.values()", "deque([1, {e}])", "b'ab'", "{{3, 1}}", "filter(None, [0, {e}])"),
]
SUPPRESSORS = [
    *("suppress(Oops)", "ignoring(Other, ArithmeticError)", "contextlib.suppress(BaseException)"),
    *("suppress(fx({n}, Oops))", "suppress(*[Oops, Other][b % 2:])", "suppress(Exception) as c"),
    "suppress(TimeoutError)",
]
PAIRS = ["enumerate(xs[:2], {e})", "zip(xs, (7, {e}))", "d.items()"]


TIMED = [
    *("len(await reply('q{n}', timeout=5))", "len(await wait_for_event('e{n}'))"),
    *("len(await wait_for_event('e{n}', timeout=5))", "(await wait_until(5) or 1)"),
]


class Generator:
    waits = ("len(await reply('q{n}'))",) * 4 + tuple(TIMED)

    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), itertools.count()
        self.callees, self.may_pause = [], True
        self.depth = 1 + seed % 3  # How deeply the root nests its statements.

    def program(self):
        lines = [HEADER, "@dataclass", "class Box:", "    n: int"]
        lines += [
            "    def add(self, n):",
            "        self.n += n",
            "        return fx('add', self.n)",
        ]
        lines += indent(self.function("talk(self, a, xs, box)", 1))
        self.callees.append("box.talk({}, xs, box)")
        lines += ["def make(c0):", *indent(self.function("inner(a, xs, box)", 1, "fx('c0', c0)"))]
        lines += ["    return inner", "TABLE = [make(1), make(2)]"]
        self.callees.append("TABLE[fx('pick', b) % 2]({}, xs, box)")
        again = "if 0 < a < 3: a += await down(a - 1, xs, box)"
        lines += self.function("down(a, xs, box)", 1, again)
        self.callees.append("down({}, xs, box)")
        lines += self.function(
            "main()", self.depth, "a, xs, box = 0, [1, 2], Box(0)", "user_globals['xs'] = xs"
        )
        return "\n".join(lines) + "\n"

    def function(self, signature, depth, *first):
        scope = self.random.choice(["global", "normal", "local"])
        body = [*first, *SETUP, *self.block(depth, frozenset()), "xs.append(b)"]
        body.append(f"return fx('end', [a, b, xs, box.n, {self.expr(1)}])[-1]")
        return [f"@autograms_function({scope!r})", f"async def {signature}:", *indent(body)]

    def fill(self, template, depth):
        """Put a fresh expression for each {e}, a test for each {t} and a number for each {n}."""
        fields = {"e": self.expr, "t": self.test, "n": lambda _: next(self.numbers)}
        fields["v"] = lambda _: self.random.choice("abc")

        class Fresh(dict):
            def __missing__(self, key):
                return fields[key](depth - 1)

        return template.format_map(Fresh())

    def expr(self, depth):
        roll = self.random.random()
        if depth <= 0 or roll < 0.2:
            if self.may_pause and self.random.random() < 0.3:
                return self.fill(self.random.choice(self.waits), 0)
            return self.fill(self.random.choice(["{v}", "2", "0", "fx({n}, {v})", "box.n"]), 0)
        if self.may_pause and self.callees and roll < 0.27:
            return f"(await {self.random.choice(self.callees).format(self.expr(depth - 1))})"
        forms = [
            *("({e} + {e})", "({e} - {e} * {e})", "(-{e})", "({e} and {e})", "({e} or {e} or {e})"),
            *(
                "({e} if {t} else {e})",
                "({e} < {e})",
                "({e} <= {e} < {e})",
                "(not {e})",
                "({v} := {e})",
            ),
            *("fx({n}, {e})", "(await nop({e}))", "box.add({e})", "xs[{e} % 2]", "(6 // {e})"),
            *("mix({e}, *xs, {e}, k={e})", "mix(*xs, k={e})", "mix(**{{'p': {e}}}, q={e})"),
            *("size(xs[{e}:{e}])", "size([*xs, {e}])", "size(({e}, xs, {e}))", "len({{{e}, {e}}})"),
            *("size({{**d, {e}: {e}, 9: {e}}})", "(Loud({e}) or Loud({e}) or box).n"),
            "sum([x + 1 for x in (b, fx({n}, 1))])",
        ]
        if self.may_pause:
            forms.append("size(f\"{{xs}} {{a!r:>3}} {{await reply('q{n}')}} {{b}}\")")
            forms.append("sum(ord(x) for x in await reply('q{n}'))")
        return self.fill(self.random.choice(forms), depth)

    def test(self, depth):
        forms = ["{e}", "{e} % 2", "Loud({e})"]
        if depth > 0:
            forms += ["({t} and {t})", "({t} or {t})", "(not {t})", "({t} if {t} else {t})"]
        return self.fill(self.random.choice(forms), depth + 1 if depth <= 0 else depth)

    def block(self, depth, inside):
        count = self.random.randint(1, 3 if depth == self.depth else 2)
        return [line for _ in range(count) for line in self.statement(depth, inside)]

    def statement(self, depth, inside):
        if depth > 0 and self.random.random() < 0.6:
            forms = [self.if_, self.while_, self.for_, self.try_, self.match, self.opaque]
            forms += [self.finally_, self.suppress]
            return self.random.choice(forms)(depth, inside)
        forms = [
            *("{v} = {e}", "{v}, {v} = {e}, {e}", "{v} = box.n = {e}", "{v}: int = {e}", "{e}"),
            *("{v} += {e}", "box.n -= {e}", "xs[{e} % 2] += {e}", "d[{e} % 2] = {e}"),
            *("xs.append({e})", "xs[2:] += [{e}]", "del xs[2 + abs({e}):]", "fx({n}, (a, b, xs))"),
            *("user_globals['xs'][0] = {e}", "a = (lambda: b + 1)()", "if {t}: return {e}"),
            *("assert {t} or b, {e}", "if {t}: raise Oops({e}) from Other({e})", "if {t}: del c"),
        ]
        forms += ["await checkpoint()", "{v} = len(await reply('q{n}'))"] * self.may_pause
        forms += ["if {t}: break", "if {t}: continue"] * 2 * ("loop" in inside)
        forms += ["if {t}: raise", "fx({n}, exception())"] * 3 * ("except" in inside)
        forms += ["raise Oops({e})", "raise Other({e})"] * 3 * ("try" in inside)
        return [self.fill(self.random.choice(forms), 3)]

    def clause(self, header, depth, inside, *first):
        return [self.fill(header, 2), *indent([*first, *self.block(depth - 1, inside)])]

    def maybe(self, header, depth, inside):
        return self.clause(header, depth, inside) if self.random.random() < 0.5 else []

    def if_(self, depth, inside):
        lines = self.clause("if {t}:", depth, inside) + self.maybe("elif {t}:", depth, inside)
        return lines + self.maybe("else:", depth, inside)

    def while_(self, depth, inside):
        test = self.random.choice(["(fuel := fuel - 1) > 0 and {t}", "(fuel := fuel - 1) > 0"])
        lines = self.clause(f"while {test}:", depth, inside | {"loop"})
        return lines + self.maybe("else:", depth, inside)

    def for_(self, depth, inside):
        iterable = self.random.choice(ITERABLES + PAIRS)
        header = f"for {'a, c' if iterable in PAIRS else '{v}'} in {iterable}:"
        return self.clause(header, depth, inside | {"loop"}) + self.maybe("else:", depth, inside)

    def try_(self, depth, inside):
        lines = self.clause("try:", depth, inside | {"try"})
        name = f"e{next(self.numbers)}"
        lines += reading(
            self.clause(f"except fx({{n}}, Oops) as {name}:", depth, inside | {"except"})
        )
        lines.append(f"    fx('caught', {name})")
        catch_all = self.random.choice(
            ["except:", "except BaseException:", "except Exception:", "except TimeoutError:"]
        )
        lines += reading(self.maybe(catch_all, depth, inside | {"except"}))
        return lines + self.maybe("else:", depth, inside)

    def finally_(self, depth, inside):
        if self.random.random() < 0.5:
            lines = self.try_(depth, inside)
        else:
            lines = self.clause("try:", depth, inside | {"try"})
        before, self.may_pause = self.may_pause, False
        effect = self.fill("fx('finally {n}', ({v}, show(exception())))", 0)
        lines += self.clause("finally:", depth, inside, effect)
        self.may_pause = before
        return lines

    def suppress(self, depth, inside):
        items = self.random.sample(SUPPRESSORS, self.random.randint(1, 2))
        first = ["c = c or 0"] * any(item.endswith(" as c") for item in items)
        return self.clause(f"with {', '.join(items)}:", depth, inside | {"try"}, *first)

    def match(self, depth, inside):
        patterns = ["[0, {v}]", "[{v}, 1] if {t}", "[_, {v}] if {t}", "[1 | 2, _]"]
        cases = [self.random.choice(patterns) for _ in range(2)] + [self.random.choice(["_", "[]"])]
        lines = [line for case in cases for line in self.clause(f"case {case}:", depth, inside)]
        return [self.fill("match ({e} % 3, {e}):", 2), *indent(lines)]

    def opaque(self, depth, inside):
        """A statement that cannot pause, in a function that pauses elsewhere."""
        before, self.may_pause = self.may_pause, False
        if self.random.random() < 0.5:
            lines = self.clause("with Quiet(Oops):", depth, inside | {"try"})
        else:
            lines = [*self.clause("try:", depth, inside), "finally:", "    fx('finally', b)"]
        self.may_pause = before
        return lines


def reading(clause):
    """An `except` clause that reads its exception however it ends. Any other does not keep it."""
    body = ["try:", *clause[1:], "finally:", "    fx('handling', exception())"]
    return clause and [clause[0], *indent(body)]


def indent(lines):
    return ["    " + line for line in lines]
