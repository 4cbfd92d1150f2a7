"""The first step of the rewrite: makes each await that can pause a statement of its own.

Python keeps the values of a half-evaluated expression on the interpreter's stack, where they can be
neither read nor put back. So whatever Python would compute before an await is computed into a
*hidden local*, once, and in the same order:

    x = f(a(), await b(), c())          .1 = f
                                        .2 = a()
                                        .3 = await b()
                                        x = .1(.2, .3, c())

The statements around such an await are reduced to `if`, `while`, `try`, `with` and `match`, with no
await in any test or header. Statements that cannot pause are left exactly as they are.
"""

import ast
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from .hashing import AstHasher
from .nodes import (
    RUNTIME,
    AwaitStatement,
    ForLoop,
    KeepException,
    SuppressBlock,
    assign,
    attribute,
    branch,
    copy_with,
    load,
    negation,
    runtime_call,
    standing_for,
    store,
    with_location,
)
from .refusals import PausableAwaits
from .variables import COMPREHENSIONS, locals_of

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
_SIMPLE_STATEMENTS = (ast.Expr, ast.Assign, ast.AnnAssign, ast.AugAssign, ast.Delete)
_NAMING = (ast.Name, ast.Attribute, ast.Starred, ast.Tuple, ast.BinOp, ast.BitOr, ast.Load)


class Lowering:
    """Lowers one function. The result is `body`; the other attributes say what it contains.

    A method for a statement emits the lowered statements into the current block. A method for an
    expression emits whatever must run up to its last await, and returns the rest of the expression.
    """

    def __init__(self, awaits: PausableAwaits, hasher: AstHasher) -> None:
        self.awaits: list[AwaitStatement] = []  # In the order of their numbers.
        # These three go by the name of a hidden local, such as ".2".
        self.keys: dict[str, str] = {}  # The key that it is stored under.
        self.expressions: dict[str, ast.AST] = {}  # The user's expression whose value it holds.
        self.callees: dict[str, str] = {}  # "f", if it holds the `f` of `f(await x())`.

        self._pausable, self._pauses, self._hasher = awaits, awaits.can_pause_in, hasher
        self._keys_in_use: set[str] = set()
        self._out: list[ast.stmt] = []  # The block that is being written.
        self.body = self._statements(awaits.function.body)

    def _hidden_local(self, role: str, *original: ast.AST | None) -> str:
        """Make a hidden local for the value of `original`, and return its name, such as ".2".

        Names change with every edit, so the local is stored under a key that says what it holds:
        ".role:digest", with a prime added for each local in use that has the same key. Those keys
        are in stored data, so the `role` and `original` that a caller passes must never change.
        """
        key = f".{role}:{self._hasher.outline(original)}"
        while key in self._keys_in_use:
            key += "'"
        self._keys_in_use.add(key)
        name = f".{len(self.keys) + 1}"
        self.keys[name] = key
        return name

    def _emit(self, statement: ast.stmt, original: ast.AST) -> None:
        self._out.append(with_location(statement, original))

    @contextmanager
    def _new_block(self) -> Iterator[list[ast.stmt]]:
        """Collect what is emitted inside the `with` in a new list, and not the current block."""
        outer, self._out = self._out, []
        yield self._out
        self._out = outer

    # Statements

    def _statements(self, statements: Sequence[ast.stmt]) -> list[ast.stmt]:
        """Return the lowered form of a block."""
        with self._new_block() as out:
            for statement in statements:
                if not self._pauses(statement):
                    out.append(statement)
                    continue
                # Keys need only differ among hidden locals that are alive together: those of this
                # statement and of the statements around it. The next statement may reuse them.
                in_use, known = set(self._keys_in_use), len(self.keys)
                self._statement(statement)
                self._keys_in_use = in_use
                if isinstance(statement, _SIMPLE_STATEMENTS):  # Free values when Python would.
                    for name in list(self.keys)[known:]:
                        self._emit(assign(name, None), statement)
        return out

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Assign([ast.Name(name)], ast.Await() as awaited):
                self._await(awaited, name)
                # This statement does nothing but give `with_notes` a place to note the result.
                self._emit(ast.Expr(standing_for(awaited, load(name))), node)
            case ast.Expr(value) | ast.Return(value):
                self._emit(copy_with(node, value=self._expression(value)), node)
            case ast.Assign(targets, value):
                self._assign(node, targets, value)
            case ast.AnnAssign(target, _, ast.expr() as value):
                self._assign(node, [target], value)
            case ast.AugAssign():
                self._augmented_assign(node)
            case ast.Delete(targets):
                for place in targets:
                    self._emit(ast.Delete([self._expression(place)]), node)
            case ast.Raise():
                self._emit(self._operands(node), node)
            case ast.Assert():
                self._assert(node)
            case ast.If(test, body, orelse):
                self._emit(
                    branch(self._condition(test), self._statements(body), self._statements(orelse)),
                    node,
                )
            case ast.While():
                self._while(node)
            case ast.For():
                self._for(node)
            case ast.Try():
                self._try(node)
            case ast.With(items):
                self._suppress(node, items)
            case ast.Match(subject, cases):
                self._match(node, self._expression(subject), cases)
            case _:
                raise NotImplementedError(type(node).__name__)

    def _assign(self, node: ast.stmt, targets: Sequence[ast.expr], value: ast.expr) -> None:
        """Lower an assignment. Python evaluates the value first, and then each target in turn."""
        if not any(map(self._pauses, targets)):
            return self._emit(ast.Assign(list(targets), self._expression(value)), node)
        value = self._early_operand(value, "value")
        for target in targets:
            self._emit(ast.Assign([self._expression(target)], value), node)

    def _augmented_assign(self, node: ast.AugAssign) -> None:
        """Lower `a[k] += await f()`. Python evaluates `a` and `k` once, and reads `a[k]` first."""
        target = node.target
        if not isinstance(target, ast.Name):
            target = copy_with(target, value=self._early_operand(target.value, "owner"))
        if isinstance(target, ast.Subscript):
            target = copy_with(target, slice=self._early_operand(target.slice, "key"))
        old = self._hidden_local("old", node.target)
        self.expressions[old] = node.target
        self._emit(assign(old, copy_with(target, ctx=ast.Load())), node)
        self._emit(ast.AugAssign(store(old), node.op, self._expression(node.value)), node)
        self._emit(ast.Assign([target], load(old)), node)

    def _assert(self, node: ast.Assert) -> None:
        """Lower an `assert` to `if __debug__: if not test: assert False, message`."""
        with self._new_block() as checked:
            test = self._condition(node.test)
            with self._new_block() as failed:
                self._emit(ast.Assert(ast.Constant(False), self._expression(node.msg)), node)
            self._emit(branch(negation(test), failed), node)
        self._emit(branch(load("__debug__"), checked), node)

    def _while(self, node: ast.While) -> None:
        if not self._pauses(node.test):
            body = self._statements(node.body)
            return self._emit(
                copy_with(node, body=body, orelse=self._statements(node.orelse)), node
            )
        # The test moves into the body of a `while True`. The `else` clause goes after that loop,
        # so that a `break` in the clause still leaves the enclosing loop.
        ended = self._hidden_local("ended")
        with self._new_block() as body:
            leave = [assign(ended, True), ast.Break()]
            self._emit(branch(negation(self._condition(node.test)), leave), node)
        if node.orelse:
            self._emit(assign(ended, False), node)
        self._emit(ast.While(ast.Constant(True), body + self._statements(node.body), []), node)
        if node.orelse:
            self._emit(branch(load(ended), self._statements(node.orelse)), node)

    def _for(self, node: ast.For) -> None:
        """Lower a `for` to a `while`, so that its iterator is in a local that can be stored."""
        iterable = self._expression(node.iter)
        iterator, item = self._hidden_local("for", node.target), self._hidden_local("item")
        self.expressions[iterator] = node.iter
        self._emit(assign(iterator, runtime_call("iter", iterable)), node.iter)
        end = attribute(RUNTIME, "END")
        step = ast.NamedExpr(store(item), runtime_call("next", load(iterator), end))
        body = [ast.Assign([node.target], load(item)), assign(item, None)]
        body = [with_location(statement, node.target) for statement in body] + self._statements(
            node.body
        )
        test = with_location(ast.Compare(step, [ast.IsNot()], [end]), node.iter)
        loop = ForLoop(test, body, self._statements(node.orelse))
        loop.iterator = iterator
        self._emit(loop, node)

    def _try(self, node: ast.Try) -> None:
        body, handlers = self._statements(node.body), []
        for handler in node.handlers:
            if any(map(self._pauses, handler.body)):
                keep = with_location(
                    KeepException(self._hidden_local("except", handler.type)), handler
                )
                handler = copy_with(handler, body=[keep, *self._statements(handler.body)])
            handlers.append(handler)
        self._emit(
            copy_with(node, body=body, handlers=handlers, orelse=self._statements(node.orelse)),
            node,
        )

    def _suppress(self, node: ast.With, items: list[ast.withitem]) -> None:
        """Lower `with suppress(A), suppress(B):` to one nested block for each item."""
        manager, target = items[0].context_expr, items[0].optional_vars
        classes, entered = self._hidden_local("suppress", manager), self._hidden_local("entered")
        self._emit(assign(classes, runtime_call("suppressed", manager)), manager)
        with self._new_block() as body:
            if target:
                self._emit(ast.Assign([target], load(entered)), target)
            if items[1:]:
                self._suppress(node, items[1:])
            else:
                body += self._statements(node.body)
        block = SuppressBlock(
            [ast.withitem(runtime_call("suppressing", load(classes)), store(entered))], body
        )
        block.classes, block.recompute = classes, None
        named = ast.Tuple(manager.args, ast.Load()) if isinstance(manager, ast.Call) else manager
        if _only_names_outer_things(named, locals_of(self._pausable.function)):
            recompute = runtime_call("suppressed", manager) if named is manager else named
            block.recompute = with_location(recompute, manager)
        self._emit(block, node)

    def _match(self, node: ast.Match, subject: ast.expr, cases: list[ast.match_case]) -> None:
        split = next((n for n, case in enumerate(cases) if self._pauses(case.guard)), None)
        if split is None:
            new = [copy_with(case, body=self._statements(case.body)) for case in cases]
            return self._emit(ast.Match(subject, new), node)
        # A guard that can pause moves into the body of its case. If the guard is false, `more`
        # stays true, and a second `match` tries the later cases on the same subject.
        kept, more = (
            self._hidden_local("subject", node.subject),
            self._hidden_local("more", cases[split].pattern),
        )
        self._emit(assign(kept, subject), node.subject)
        self._emit(assign(more, True), node.subject)

        def chosen(case: ast.match_case) -> list[ast.stmt]:
            settled = [assign(kept, None), assign(more, False)]
            return [with_location(s, case.pattern) for s in settled] + self._statements(case.body)

        new = [copy_with(case, body=chosen(case)) for case in cases[:split]]
        guarded = cases[split]
        assert guarded.guard is not None
        with self._new_block() as body:
            self._emit(branch(self._condition(guarded.guard), chosen(guarded)), guarded.guard)
        self._emit(ast.Match(load(kept), [*new, ast.match_case(guarded.pattern, None, body)]), node)
        if later := cases[split + 1 :]:
            with self._new_block() as body:
                self._match(node, load(kept), later)
            self._emit(branch(load(more), body), node.subject)

    # Expressions

    def _evaluate_now(self, value: ast.expr, original: ast.AST, role: str) -> ast.expr:
        """Emit the evaluation of `value` into a hidden local, and return a read of that local."""
        if isinstance(value, ast.Constant):
            return value
        name = self._hidden_local(role, original)
        self.expressions[name] = original.value if isinstance(original, ast.keyword) else original
        self._emit(assign(name, value), original)
        return with_location(load(name), original)

    def _await(self, node: ast.Await, target: str) -> None:
        """Emit `target = await ...`, after any awaits that are inside `node`."""
        value = self._expression(node.value)
        self.awaits.append(AwaitStatement(len(self.awaits) + 1, target, value, node))
        self._emit(self.awaits[-1], node)

    def _expression(self, node: Any, role: str = "") -> Any:
        """Emit the part of `node` up to its last await, and return what is left to evaluate.

        `role` goes into the key of the hidden local, if the value of all of `node` needs one.
        """
        if not self._pauses(node):
            return node
        if isinstance(node, ast.Await):
            self._await(node, name := self._hidden_local(role, node))
            self.expressions[name] = node
            return with_location(standing_for(node, load(name)), node)
        if _short_circuits(node):
            self._short_circuit(node, name := self._hidden_local(role, node), None)
            return with_location(standing_for(node, load(name)), node)
        if isinstance(node, ast.Call):
            return self._call(node)
        if isinstance(node, ast.Dict):
            return self._dict(node)
        if isinstance(node, COMPREHENSIONS):
            first, *others = node.generators
            return copy_with(
                node, generators=[copy_with(first, iter=self._expression(first.iter)), *others]
            )
        return self._operands(node)

    def _condition(self, node: ast.expr) -> ast.expr:
        """Like `_expression`, for an expression of which only the truth is used."""
        if not self._pauses(node):
            return node
        # What follows the last await stays in the condition. There `Liveness` can see that in
        # `if await f() and (m := g()): use(m)`, no earlier value of `m` is needed.
        match node:
            case ast.UnaryOp(ast.Not(), operand):
                return copy_with(node, operand=self._condition(operand))
            case ast.BoolOp(_, [*early, last]) if not self._pauses(last):
                first = self._condition(
                    early[0] if len(early) == 1 else self._pausable.part_of(node, early)
                )
                return copy_with(node, values=[first, last])
            case _ if not _short_circuits(node):
                return self._expression(node)  # type: ignore[no-any-return]
        self._short_circuit(node, None, name := self._hidden_local("test", node))
        return with_location(load(name), node)

    def _operands(self, node: Any) -> Any:
        """Return a copy of `node`, whose type is in `_OPERANDS`, with its operands lowered."""
        fields = {name: getattr(node, name) for name in _OPERANDS[type(node)]}
        flat = [x for v in fields.values() for x in (v if isinstance(v, list) else [v])]
        new = iter(self._in_order(flat))
        for name, old in fields.items():
            fields[name] = [next(new) for _ in old] if isinstance(old, list) else next(new)
        return copy_with(node, **fields)

    def _in_order(self, nodes: list[Any]) -> list[Any]:
        """Lower operands that Python evaluates from left to right, and return their replacements.

        Those before the last one that can pause are evaluated now. Those after it are untouched.
        """
        last = max(place for place, node in enumerate(nodes) if self._pauses(node))
        waiting = [self._hasher.outline([n]) if self._pauses(n) else "" for n in nodes]
        early = []
        for place, node in enumerate(nodes[:last]):
            # An operand's role is its index. But in `f(await reply("A?"), await reply("B?"))` an
            # edit could swap the two without changing a key, so there the role is the full text.
            has_twin = waiting[place] and waiting.count(waiting[place]) > 1
            early.append(
                self._early_operand(node, self._hasher.digest(node) if has_twin else str(place))
            )
        return [*early, self._expression(nodes[last], str(last)), *nodes[last + 1 :]]

    def _early_operand(self, node: Any, role: str) -> Any:
        """Evaluate an operand that comes before an await, and return its replacement.

        Python unpacks `*items` and formats `{x}` at once, so a later change to the object does not
        show. The same is done here.
        """
        if node is None:
            return None
        new = self._expression(node, role)
        match new:
            case ast.Starred():
                return copy_with(
                    new, value=self._evaluate_now(ast.List([new], ast.Load()), node, role)
                )
            case ast.keyword(None, mapping):
                return copy_with(
                    new, value=self._evaluate_now(ast.Dict([None], [mapping]), node, "**")
                )
            case ast.keyword(str(name), value):
                return copy_with(new, value=self._evaluate_now(value, node, name))
            case ast.FormattedValue():
                text = self._evaluate_now(ast.JoinedStr([new]), node, role)
                return copy_with(new, value=text, conversion=-1, format_spec=None)
        return self._evaluate_now(new, node, role)

    def _call(self, node: ast.Call) -> ast.expr:
        match node.args:
            case [ast.Starred(value) as lone]:  # Python unpacks a lone *x after the keywords.
                func, value, *keywords = self._in_order([node.func, value, *node.keywords])
                return copy_with(
                    node, func=func, args=[copy_with(lone, value=value)], keywords=keywords
                )
        func, *rest = self._in_order([node.func, *node.args, *node.keywords])
        if isinstance(node.func, ast.Name):
            self.callees[func.id] = node.func.id
        count = len(node.args)
        return copy_with(node, func=func, args=rest[:count], keywords=rest[count:])

    def _dict(self, node: ast.Dict) -> ast.expr:
        items = list(zip(node.keys, node.values, strict=True))
        last = max(place for place, item in enumerate(items) if any(map(self._pauses, item)))
        new = []
        for key, value in items[:last]:
            if key is None:
                new.append(
                    (
                        None,
                        self._evaluate_now(
                            ast.Dict([None], [self._expression(value)]), value, "**"
                        ),
                    )
                )
            else:
                role = self._hasher.outline([key])
                new.append((self._early_operand(key, "key"), self._early_operand(value, role)))
        keys, values = zip(*new, self._in_order(list(items[last])), *items[last + 1 :], strict=True)
        return copy_with(node, keys=list(keys), values=list(values))

    def _short_circuit(self, node: ast.expr, value: str | None, truth: str | None) -> None:
        """Emit `and`, `or`, `x if c else y` or `a < b < c` as `if` statements.

        `value` and `truth` name the hidden locals that get the result and its truth. Either is None
        if it is not needed. They are separate so that `__bool__` runs just as often as in Python.
        """
        if value is None and not self._pauses(node):
            return self._set_result(node, node, value, truth)
        match node:
            case ast.BoolOp(op, [first, *rest]):
                go_on = truth or self._hidden_local("test", node)
                self._short_circuit(first, value, go_on)
                test = load(go_on) if isinstance(op, ast.And) else negation(load(go_on))
                for operand in rest:
                    with self._new_block() as body:
                        self._short_circuit(operand, value, truth if operand is rest[-1] else go_on)
                    self._emit(branch(test, body), operand)
            case ast.IfExp(condition, yes, no):
                test = self._condition(condition)
                with self._new_block() as body:
                    self._short_circuit(yes, value, truth)
                with self._new_block() as orelse:
                    self._short_circuit(no, value, truth)
                self._emit(branch(test, body, orelse), node)
            case ast.UnaryOp(ast.Not(), operand) if value is None and truth:
                self._short_circuit(operand, None, truth)
                self._emit(assign(truth, negation(load(truth))), node)
            case ast.Compare(left) if _short_circuits(node) and self._pauses(node):
                self._comparison_chain(node, self._early_operand(left, "left"), 0, value, truth)
            case _:
                self._set_result(self._expression(node), node, value, truth)

    def _comparison_chain(
        self, node: ast.Compare, left: ast.expr, place: int, value: str | None, truth: str | None
    ) -> None:
        """Emit the comparisons of `a < b < c` from number `place` on. `left` is evaluated."""
        right = self._early_operand(node.comparators[place], "right")
        link = ast.Compare(left, [node.ops[place]], [right])
        if place == len(node.ops) - 1:
            return self._set_result(link, node, value, truth)
        go_on = truth or self._hidden_local("test", node)
        self._set_result(link, node, value, go_on)
        with self._new_block() as body:
            self._comparison_chain(node, right, place + 1, value, truth)
        self._emit(branch(load(go_on), body), node)

    def _set_result(
        self, new: ast.expr, original: ast.AST, value: str | None, truth: str | None
    ) -> None:
        """Emit the evaluation of `new` into the locals `value` and `truth`, if they are given."""
        if value:
            self._emit(assign(value, new), original)
            new = load(value)
        if truth:
            self._emit(
                assign(truth, ast.IfExp(new, ast.Constant(True), ast.Constant(False))), original
            )


def _short_circuits(node: ast.AST) -> bool:
    return isinstance(node, ast.BoolOp | ast.IfExp) or (
        isinstance(node, ast.Compare) and len(node.ops) > 1
    )


def _only_names_outer_things(node: ast.expr, function_locals: set[str]) -> bool:
    """Return whether `node` is like `(KeyError, errors.Gone)`: it has no call, and no local."""
    parts = list(ast.walk(node))
    names = {part.id for part in parts if isinstance(part, ast.Name)}
    return all(isinstance(part, _NAMING) for part in parts) and names.isdisjoint(function_locals)
