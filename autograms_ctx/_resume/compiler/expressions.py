"""Takes the awaits out of an expression, in the order that Python evaluates it.

`f(a(), await b(), c())` becomes `.1 = f; .2 = a(); .3 = await b()`, and leaves `.1(.2, .3, c())`.
Whatever Python would have computed before an await is computed once, into a hidden local.
"""

import ast
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..positions import Speller
from .sites import Sites
from .syntax import Wait, assign, branch, changed, load, locate, negation, standing_for
from .variables import COMPREHENSIONS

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
