"""Reduces the statements that hold an await to `if`, `while`, `try`, `with` and `match`.

Afterwards every await that can stop is a `Wait` statement, and no test or header holds one.
Statements that hold none are left exactly as they are.
"""

import ast
from collections.abc import Sequence

from .expressions import Expressions
from .suppress import is_repeatable
from .syntax import (
    RUNTIME,
    Hold,
    Loop,
    Suppress,
    assign,
    attribute,
    branch,
    changed,
    helper,
    load,
    locate,
    negation,
    standing_for,
    store,
)
from .variables import locals_of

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
