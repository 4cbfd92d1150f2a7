"""Reduces the statements that hold an await to `if`, `while`, `try`, `with` and `match`.

Afterwards every await that can stop is a `Wait` statement, and no test or header holds one.
Statements that hold none are left exactly as they are.
"""

import ast
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from .positions import Speller
from .sites import Sites, is_repeatable
from .syntax import (
    COMPREHENSIONS,
    RUNTIME,
    Hold,
    Loop,
    Suppress,
    Wait,
    assign,
    attribute,
    branch,
    changed,
    helper,
    load,
    locals_of,
    locate,
    negation,
    standing_for,
    store,
)

# MERGED _resume/compiler/expressions: Takes the awaits out of an expression, in the order that Python evaluates it.
#
# `f(a(), await b(), c())` becomes `.1 = f; .2 = a(); .3 = await b()`, and leaves `.1(.2, .3, c())`.
# Whatever Python would have computed before an await is computed once, into a hidden local.

# The operands of each simple form, in order of evaluation.
_OPERANDS: dict[type, tuple[str, ...]] = {
    ast.Attribute: ("value",),
    ast.BinOp: ("left", "right"),
    ast.Compare: ("left", "comparators"),
    ast.FormattedValue: ("value", "format_spec"),
    ast.JoinedStr: ("values",),
    ast.List: ("elts",),
    ast.NamedExpr: ("value",),
    ast.Raise: ("exc", "cause"),
    ast.Set: ("elts",),
    ast.Slice: ("lower", "upper", "step"),
    ast.Starred: ("value",),
    ast.Subscript: ("value", "slice"),
    ast.Tuple: ("elts",),
    ast.UnaryOp: ("operand",),
    ast.keyword: ("value",),
}


class Expressions:
    """Appends statements to `self.out`, and returns what is left of each expression."""

    def __init__(self, sites: Sites, speller: Speller) -> None:
        self.sites = sites
        self.out: list[ast.stmt] = []
        self.waits: list[Wait] = []
        self.keys: dict[str, str] = {}  # Each hidden local, and what it is stored as.
        self.callees: dict[str, str] = {}  # Those that hold what a bare name was to call.
        self.origins: dict[str, ast.AST] = {}  # Those that hold the value of an expression.
        self._speller = speller
        self._taken: set[str] = set()

    def hidden(self, role: str, *origin: ast.AST | None) -> str:
        """A new hidden local. It is stored by what it holds, so an edit cannot swap two of them.

        That key is in stored data, so the `role` and `origin` of a released form may not change.
        """
        key = f".{role}:{self._speller.outline(origin)}"
        while key in self._taken:
            key += "'"
        self._taken.add(key)
        name = f".{len(self.keys) + 1}"
        self.keys[name] = key
        return name

    def emit(self, statement: ast.stmt, origin: ast.AST) -> None:
        self.out.append(locate(statement, origin))

    @contextmanager
    def block(self) -> Iterator[list[ast.stmt]]:
        outer, self.out = self.out, []
        yield self.out
        self.out = outer

    def keep(self, value: ast.expr, origin: ast.AST, role: str) -> ast.expr:
        """Evaluate `value` now."""
        if isinstance(value, ast.Constant):
            return value
        name = self.hidden(role, origin)
        self.origins[name] = origin.value if isinstance(origin, ast.keyword) else origin
        self.emit(assign(name, value), origin)
        return locate(load(name), origin)

    def wait(self, node: ast.Await, target: str) -> None:
        value = self.value(node.value)
        self.waits.append(Wait(len(self.waits) + 1, target, value, node))
        self.emit(self.waits[-1], node)

    def value(self, node: Any, role: str = "") -> Any:
        if not self.sites.within(node):
            return node
        if isinstance(node, ast.Await):
            self.wait(node, name := self.hidden(role, node))
            self.origins[name] = node
            return locate(standing_for(node, load(name)), node)
        if _short_circuits(node):
            self._logic(node, name := self.hidden(role, node), None)
            return locate(standing_for(node, load(name)), node)
        if isinstance(node, ast.Call):
            return self._call(node)
        if isinstance(node, ast.Dict):
            return self._dict(node)
        if isinstance(node, COMPREHENSIONS):
            first, *others = node.generators
            return changed(node, generators=[changed(first, iter=self.value(first.iter)), *others])
        return self.operands(node)

    def test(self, node: ast.expr) -> ast.expr:
        """Like `value`, for an expression of which only the truth is used."""
        if not self.sites.within(node):
            return node
        match node:  # What follows the last await stays in the test, where liveness can follow it.
            case ast.UnaryOp(ast.Not(), operand):
                return changed(node, operand=self.test(operand))
            case ast.BoolOp(_, [*early, last]) if not self.sites.within(last):
                first = self.test(early[0] if len(early) == 1 else self.sites.part_of(node, early))
                return changed(node, values=[first, last])
            case _ if not _short_circuits(node):
                return self.value(node)  # type: ignore[no-any-return]
        self._logic(node, None, name := self.hidden("test", node))
        return locate(load(name), node)

    def operands(self, node: Any) -> Any:
        fields = {name: getattr(node, name) for name in _OPERANDS[type(node)]}
        flat = [x for v in fields.values() for x in (v if isinstance(v, list) else [v])]
        new = iter(self._in_order(flat))
        for name, old in fields.items():
            fields[name] = [next(new) for _ in old] if isinstance(old, list) else next(new)
        return changed(node, **fields)

    def _in_order(self, nodes: list[Any]) -> list[Any]:
        last = max(place for place, node in enumerate(nodes) if self.sites.within(node))
        waiting = [self._speller.outline([n]) if self.sites.within(n) else "" for n in nodes]
        early = []
        for place, node in enumerate(nodes[:last]):
            # Of awaits that differ only in their wording, an edit could swap two unnoticed.
            has_twin = waiting[place] and waiting.count(waiting[place]) > 1
            early.append(self._early(node, self._speller.text(node) if has_twin else str(place)))
        return [*early, self.value(nodes[last], str(last)), *nodes[last + 1 :]]

    def _early(self, node: Any, role: str) -> Any:
        """An operand that comes before an await: unpack or format it now, as Python would."""
        if node is None:
            return None
        new = self.value(node, role)
        match new:
            case ast.Starred():
                return changed(new, value=self.keep(ast.List([new], ast.Load()), node, role))
            case ast.keyword(None, mapping):
                return changed(new, value=self.keep(ast.Dict([None], [mapping]), node, "**"))
            case ast.keyword(str(name), value):
                return changed(new, value=self.keep(value, node, name))
            case ast.FormattedValue():
                text = self.keep(ast.JoinedStr([new]), node, role)
                return changed(new, value=text, conversion=-1, format_spec=None)
        return self.keep(new, node, role)

    def _call(self, node: ast.Call) -> ast.expr:
        match node.args:
            case [ast.Starred(value) as lone]:  # Python unpacks a lone *x after the keywords.
                func, value, *keywords = self._in_order([node.func, value, *node.keywords])
                return changed(
                    node, func=func, args=[changed(lone, value=value)], keywords=keywords
                )
        func, *rest = self._in_order([node.func, *node.args, *node.keywords])
        if isinstance(node.func, ast.Name):
            self.callees[func.id] = node.func.id
        count = len(node.args)
        return changed(node, func=func, args=rest[:count], keywords=rest[count:])

    def _dict(self, node: ast.Dict) -> ast.expr:
        items = list(zip(node.keys, node.values, strict=True))
        last = max(place for place, item in enumerate(items) if any(map(self.sites.within, item)))
        new = []
        for key, value in items[:last]:
            if key is None:
                new.append((None, self.keep(ast.Dict([None], [self.value(value)]), value, "**")))
            else:
                role = self._speller.outline([key])
                new.append((self._early(key, "key"), self._early(value, role)))
        keys, values = zip(*new, self._in_order(list(items[last])), *items[last + 1 :], strict=True)
        return changed(node, keys=list(keys), values=list(values))

    def _logic(self, node: ast.expr, value: str | None, truth: str | None) -> None:
        """Evaluate `node` into `value` and its truth into `truth`, testing each operand once."""
        if value is None and not self.sites.within(node):
            return self._result(node, node, value, truth)
        match node:
            case ast.BoolOp(op, [first, *rest]):
                go_on = truth or self.hidden("test", node)
                self._logic(first, value, go_on)
                test = load(go_on) if isinstance(op, ast.And) else negation(load(go_on))
                for operand in rest:
                    with self.block() as body:
                        self._logic(operand, value, truth if operand is rest[-1] else go_on)
                    self.emit(branch(test, body), operand)
            case ast.IfExp(condition, yes, no):
                test = self.test(condition)
                with self.block() as body:
                    self._logic(yes, value, truth)
                with self.block() as orelse:
                    self._logic(no, value, truth)
                self.emit(branch(test, body, orelse), node)
            case ast.UnaryOp(ast.Not(), operand) if value is None and truth:
                self._logic(operand, None, truth)
                self.emit(assign(truth, negation(load(truth))), node)
            case ast.Compare(left) if _short_circuits(node) and self.sites.within(node):
                self._chain(node, self._early(left, "left"), 0, value, truth)
            case _:
                self._result(self.value(node), node, value, truth)

    def _chain(
        self, node: ast.Compare, left: ast.expr, place: int, value: str | None, truth: str | None
    ) -> None:
        right = self._early(node.comparators[place], "right")
        link = ast.Compare(left, [node.ops[place]], [right])
        if place == len(node.ops) - 1:
            return self._result(link, node, value, truth)
        go_on = truth or self.hidden("test", node)
        self._result(link, node, value, go_on)
        with self.block() as body:
            self._chain(node, right, place + 1, value, truth)
        self.emit(branch(load(go_on), body), node)

    def _result(self, new: ast.expr, origin: ast.AST, value: str | None, truth: str | None) -> None:
        if value:
            self.emit(assign(value, new), origin)
            new = load(value)
        if truth:
            self.emit(
                assign(truth, ast.IfExp(new, ast.Constant(True), ast.Constant(False))), origin
            )


def _short_circuits(node: ast.AST) -> bool:
    return isinstance(node, ast.BoolOp | ast.IfExp) or (
        isinstance(node, ast.Compare) and len(node.ops) > 1
    )


# MERGED _resume/compiler/statements: Reduces the statements that hold an await to `if`, `while`, `try`, `with` and `match`.
#
# Afterwards every await that can stop is a `Wait` statement, and no test or header holds one.
# Statements that hold none are left exactly as they are.

_SIMPLE = (ast.Expr, ast.Assign, ast.AnnAssign, ast.AugAssign, ast.Delete)


class Statements(Expressions):
    """Reduces one function's body, and collects its `waits` and hidden locals on the way."""

    def body(self, statements: Sequence[ast.stmt]) -> list[ast.stmt]:
        with self.block() as out:
            for statement in statements:
                if not self.sites.within(statement):
                    out.append(statement)
                    continue
                # A key has only to differ from those of the same statement and the ones around it.
                taken, known = set(self._taken), len(self.keys)
                self._statement(statement)
                self._taken = taken
                if isinstance(statement, _SIMPLE):  # Let go of values when Python would.
                    for name in list(self.keys)[known:]:
                        self.emit(assign(name, None), statement)
        return out

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Assign([ast.Name(name)], ast.Await() as awaited):
                self.wait(awaited, name)
                self.emit(ast.Expr(standing_for(awaited, load(name))), node)
            case ast.Expr(value) | ast.Return(value):
                self.emit(changed(node, value=self.value(value)), node)
            case ast.Assign(targets, value):
                self._assign(node, targets, value)
            case ast.AnnAssign(target, _, ast.expr() as value):
                self._assign(node, [target], value)
            case ast.AugAssign():
                self._augment(node)
            case ast.Delete(targets):
                for place in targets:
                    self.emit(ast.Delete([self.value(place)]), node)
            case ast.Raise():
                self.emit(self.operands(node), node)
            case ast.Assert():
                self._assert(node)
            case ast.If(test, body, orelse):
                self.emit(branch(self.test(test), self.body(body), self.body(orelse)), node)
            case ast.While():
                self._while(node)
            case ast.For():
                self._for(node)
            case ast.Try():
                self._try(node)
            case ast.With(items):
                self._suppress(node, items)
            case ast.Match(subject, cases):
                self._match(node, self.value(subject), cases)
            case _:
                raise NotImplementedError(type(node).__name__)

    def _assign(self, node: ast.stmt, targets: Sequence[ast.expr], value: ast.expr) -> None:
        if not any(map(self.sites.within, targets)):
            return self.emit(ast.Assign(list(targets), self.value(value)), node)
        value = self._early(value, "value")
        for target in targets:
            self.emit(ast.Assign([self.value(target)], value), node)

    def _augment(self, node: ast.AugAssign) -> None:
        target = node.target
        if not isinstance(target, ast.Name):
            target = changed(target, value=self._early(target.value, "owner"))
        if isinstance(target, ast.Subscript):
            target = changed(target, slice=self._early(target.slice, "key"))
        old = self.hidden("old", node.target)
        self.origins[old] = node.target
        self.emit(assign(old, changed(target, ctx=ast.Load())), node)
        self.emit(ast.AugAssign(store(old), node.op, self.value(node.value)), node)
        self.emit(ast.Assign([target], load(old)), node)

    def _assert(self, node: ast.Assert) -> None:
        with self.block() as checked:
            test = self.test(node.test)
            with self.block() as failed:
                self.emit(ast.Assert(ast.Constant(False), self.value(node.msg)), node)
            self.emit(branch(negation(test), failed), node)
        self.emit(branch(load("__debug__"), checked), node)

    def _while(self, node: ast.While) -> None:
        if not self.sites.within(node.test):
            body = self.body(node.body)
            return self.emit(changed(node, body=body, orelse=self.body(node.orelse)), node)
        # The `else` goes after the loop, where a `break` in it still means the loop around this.
        ended = self.hidden("ended")
        with self.block() as body:
            leave = [assign(ended, True), ast.Break()]
            self.emit(branch(negation(self.test(node.test)), leave), node)
        if node.orelse:
            self.emit(assign(ended, False), node)
        self.emit(ast.While(ast.Constant(True), body + self.body(node.body), []), node)
        if node.orelse:
            self.emit(branch(load(ended), self.body(node.orelse)), node)

    def _for(self, node: ast.For) -> None:
        iterable = self.value(node.iter)
        cursor, item = self.hidden("for", node.target), self.hidden("item")
        self.origins[cursor] = node.iter
        self.emit(assign(cursor, helper("iter", iterable)), node.iter)
        end = attribute(RUNTIME, "END")
        step = ast.NamedExpr(store(item), helper("next", load(cursor), end))
        body = [ast.Assign([node.target], load(item)), assign(item, None)]
        body = [locate(statement, node.target) for statement in body] + self.body(node.body)
        test = locate(ast.Compare(step, [ast.IsNot()], [end]), node.iter)
        loop = Loop(test, body, self.body(node.orelse))
        loop.cursor = cursor
        self.emit(loop, node)

    def _try(self, node: ast.Try) -> None:
        body, handlers = self.body(node.body), []
        for handler in node.handlers:
            if any(map(self.sites.within, handler.body)):
                hold = locate(Hold(self.hidden("except", handler.type)), handler)
                handler = changed(handler, body=[hold, *self.body(handler.body)])
            handlers.append(handler)
        self.emit(changed(node, body=body, handlers=handlers, orelse=self.body(node.orelse)), node)

    def _suppress(self, node: ast.With, items: list[ast.withitem]) -> None:
        """Each item becomes a statement of its own, around those of the later ones."""
        manager, target = items[0].context_expr, items[0].optional_vars
        classes, entered = self.hidden("suppress", manager), self.hidden("entered")
        self.emit(assign(classes, helper("suppressed", manager)), manager)
        with self.block() as body:
            if target:
                self.emit(ast.Assign([target], load(entered)), target)
            if items[1:]:
                self._suppress(node, items[1:])
            else:
                body += self.body(node.body)
        block = Suppress([ast.withitem(helper("suppressing", load(classes)), store(entered))], body)
        block.classes, block.afresh = classes, None
        named = ast.Tuple(manager.args, ast.Load()) if isinstance(manager, ast.Call) else manager
        if is_repeatable(named, locals_of(self.sites.function)):
            afresh = helper("suppressed", manager) if named is manager else named
            block.afresh = locate(afresh, manager)
        self.emit(block, node)

    def _match(self, node: ast.Match, subject: ast.expr, cases: list[ast.match_case]) -> None:
        split = next((n for n, case in enumerate(cases) if self.sites.within(case.guard)), None)
        if split is None:
            new = [changed(case, body=self.body(case.body)) for case in cases]
            return self.emit(ast.Match(subject, new), node)
        # The guard moves into its case's body. If it fails, a second `match` tries the later cases.
        kept, more = self.hidden("subject", node.subject), self.hidden("more", cases[split].pattern)
        self.emit(assign(kept, subject), node.subject)
        self.emit(assign(more, True), node.subject)

        def chosen(case: ast.match_case) -> list[ast.stmt]:
            settled = [assign(kept, None), assign(more, False)]
            return [locate(s, case.pattern) for s in settled] + self.body(case.body)

        new = [changed(case, body=chosen(case)) for case in cases[:split]]
        guarded = cases[split]
        assert guarded.guard is not None
        with self.block() as body:
            self.emit(branch(self.test(guarded.guard), chosen(guarded)), guarded.guard)
        self.emit(ast.Match(load(kept), [*new, ast.match_case(guarded.pattern, None, body)]), node)
        if later := cases[split + 1 :]:
            with self.block() as body:
                self._match(node, load(kept), later)
            self.emit(branch(load(more), body), node.subject)
