"""Adds the tests that lead from the top of a function to one await, past all that lies before it.

`.to` is the number of the await to reach, or 0 while the function simply runs. These numbers are
the compiler's own, and are never stored. They are in order, so `.to <= n` lets through both a
normal run and a search for an await up to n.

What is added here has no line number, so a debugger or a coverage tool sees only the lines that
really run.
"""

import ast
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from .syntax import (
    AT,
    CELLS,
    FUNCTION,
    HANDLED,
    NOTES,
    RUNTIME,
    SAVED,
    SITE,
    Hold,
    Loop,
    Suppress,
    Wait,
    assign,
    attribute,
    binds,
    branch,
    changed,
    helper,
    load,
    locate,
    negation,
    own_nodes,
    reads,
    store,
    surely_binds,
)

# MERGED _resume/compiler/liveness: Which locals are needed after each await: those that some path reads before it sets them.
#
# The analysis runs backwards, and errs towards "needed". Beside each name `x` it tracks "=x", which
# says that `x` may be set later on. That matters where a closure shares the variable. And "?x" says
# that `x` is only good to have: it can be made again, or is needed only if a `with` block swallows
# an exception, which few do.

Live = frozenset[str]
MAYBE = "?"
_SWALLOWS = re.compile("suppress|raises|move_on|CancelScope")
_NOTHING: Live = frozenset()


class _Exits(NamedTuple):
    """What is needed at each place that control can jump to."""

    raised: Live = _NOTHING
    returned: Live = _NOTHING
    broke: Live = _NOTHING
    continued: Live = _NOTHING
    held: tuple[str, ...] = ()  # The hidden locals of the enclosing `except` clauses.


class Liveness:
    """`needed[n]` is what await n needs, and `held[n]` has the exceptions being handled there."""

    def __init__(self, body: Sequence[ast.stmt]) -> None:
        self.needed: dict[int, Live] = {}
        self.held: dict[int, tuple[str, ...]] = {}
        self._loop_heads: dict[ast.stmt, Live] = {}
        self._effects: dict[ast.AST, tuple[set[str], set[str]]] = {}
        before = None
        while before != self._loop_heads:
            before = dict(self._loop_heads)
            self._block(body, _NOTHING, _Exits())

    def _block(self, body: Sequence[ast.stmt], live: Live, exits: _Exits) -> Live:
        for statement in reversed(body):
            live = self._statement(statement, live, exits) | exits.raised
        return live

    def _statement(self, node: ast.stmt, after: Live, exits: _Exits) -> Live:
        match node:
            case Wait():
                self.needed[node.number] = self._step(node.target, after, exits) | exits.raised
                self.held[node.number] = exits.held
                return self._step(node.value, self.needed[node.number], exits)
            case Hold():
                return after - {node.name}
            case ast.Return():
                return self._step(node, exits.returned, exits)
            case ast.Raise():
                return self._step(node, _NOTHING, exits)
            case ast.Break():
                return exits.broke
            case ast.Continue():
                return exits.continued
            case ast.If(test, body, orelse):
                yes, no = self._block(body, after, exits), self._block(orelse, after, exits)
                return self._test(test, yes, no, exits)
            case ast.While() | ast.For() | ast.AsyncFor():
                return self._loop(node, after, exits)
            case ast.Try() | ast.TryStar():
                return self._try(node, after, exits)
            case Suppress(items=[item], body=body):
                raised = exits.raised | after | {(MAYBE if node.afresh else "") + node.classes}
                live = self._block(body, after, exits._replace(raised=raised))
                return self._step(item, live, exits)
            case ast.With(items, body) | ast.AsyncWith(items, body):
                swallowed = after
                if not any(_SWALLOWS.search(ast.unparse(item)) for item in items):
                    swallowed = frozenset(x if x[0] in "=?." else MAYBE + x for x in after if x)
                live = self._block(body, after, exits._replace(raised=exits.raised | swallowed))
                for item in reversed(items):
                    live = self._step(item, live, exits)
                return live
            case ast.Match(subject, cases):
                live = after
                for case in reversed(cases):
                    chosen = self._block(case.body, after, exits)
                    if case.guard:
                        chosen = self._test(case.guard, chosen, live, exits)
                    certain = isinstance(case.pattern, ast.MatchAs) and not case.pattern.pattern
                    live = self._step(case.pattern, chosen, exits) | (_NOTHING if certain else live)
                return self._step(subject, live, exits)
        return self._step(node, after, exits)

    def _loop(self, node: ast.While | ast.For | ast.AsyncFor, after: Live, exits: _Exits) -> Live:
        head = self._loop_heads.get(node, _NOTHING)
        body = self._block(node.body, head, exits._replace(broke=after, continued=head))
        ended = self._block(node.orelse, after, exits)
        if isinstance(node, ast.While):
            head |= self._test(node.test, body, ended, exits) | exits.raised
        else:
            head |= self._step(node.target, body, exits) | ended | exits.raised
        self._loop_heads[node] = head
        return head if isinstance(node, ast.While) else self._step(node.iter, head, exits)

    def _try(self, node: ast.Try | ast.TryStar, after: Live, exits: _Exits) -> Live:
        if node.finalbody:
            after, raised, returned, broke, continued = (
                self._block(node.finalbody, target, exits) for target in (after, *exits[:4])
            )
            exits = _Exits(raised, returned, broke, continued, exits.held)
        caught = exits.raised
        for handler in reversed(node.handlers):
            first = handler.body[0]
            inside = exits._replace(
                held=(*exits.held, first.name if isinstance(first, Hold) else "")
            )
            # After one `except*` clause, the later ones may run too.
            follows = after | caught if isinstance(node, ast.TryStar) else after
            live = self._block(handler.body, follows, inside) - {handler.name}
            caught |= live | {f"={handler.name}"}
            caught = self._step(handler.type, caught, exits) if handler.type else caught
        finished = self._block(node.orelse, after, exits)
        return self._block(node.body, finished, exits._replace(raised=caught))

    def _step(self, node: ast.AST, after: Live, exits: _Exits) -> Live:
        if node not in self._effects:
            may_set = {"=" + name for name in binds([node])}
            killed = {prefix + name for name in surely_binds(node) for prefix in ("", MAYBE)}
            self._effects[node] = killed, reads(node) | may_set
        killed, used = self._effects[node]
        live = after - killed | used
        return live.union(exits.held[-1:]) - {HANDLED} if HANDLED in used else live

    def _test(self, node: ast.expr, yes: Live, no: Live, exits: _Exits) -> Live:
        """Follows short circuits: `if a and (m := f()): use(m)` does not need the old `m`."""
        match node:
            case ast.Constant(value):
                return yes if value else no
            case ast.UnaryOp(ast.Not(), operand):
                return self._test(operand, no, yes, exits)
            case ast.BoolOp(ast.And(), values):
                for operand in reversed(values):
                    yes = self._test(operand, yes, no, exits)
                return yes
            case ast.BoolOp(ast.Or(), values):
                for operand in reversed(values):
                    no = self._test(operand, yes, no, exits)
                return no
        return self._step(node, yes | no, exits)


# MERGED _resume/compiler/steering: Adds the tests that lead from the top of a function to one await, past all that lies before it.
#
# `.to` is the number of the await to reach, or 0 while the function simply runs. These numbers are
# the compiler's own, and are never stored. They are in order, so `.to <= n` lets through both a
# normal run and a search for an await up to n.
#
# What is added here has no line number, so a debugger or a coverage tool sees only the lines that
# really run.

_TO, _CASE = ".to", ".case"
_BLOCKS = {"body", "handlers", "cases", "orelse", "finalbody"}


def steer(
    function: ast.AsyncFunctionDef,
    body: list[ast.stmt],
    restored: Iterable[str],
    parameters: Iterable[str],
    cells: Iterable[str],
    every_local: Iterable[str],
) -> ast.AsyncFunctionDef:
    """`function` with `body`, able to start at any await with the locals in `restored` set."""
    own = list(own_nodes(body))
    start: list[ast.stmt] = [n for n in own if isinstance(n, ast.Global | ast.Nonlocal)]
    start.append(assign(NOTES, helper("notes", load(FUNCTION), load(SAVED))))
    start += [assign(_TO, 0), *(assign(n.name, None) for n in own if isinstance(n, Hold))]
    if shared := [load(name) for name in cells]:
        nothing = ast.arguments([], [], None, [], [], None, [])
        start.append(assign(CELLS, ast.Lambda(nothing, ast.Tuple([*shared], ast.Load()))))
    restore = [assign(_TO, attribute(SAVED, "number"))]
    restore += [ast.Delete([ast.Name(name, ast.Del())]) for name in parameters]
    restore += map(_restore, restored)
    for node in own:  # Up here, where no clause could catch an error while `.to` is set.
        if isinstance(node, Suppress) and node.afresh:
            again = locate(assign(node.classes, node.afresh), node.afresh)
            restore.append(branch(_within(node.body), [again]))
    start.append(branch(load(SAVED), restore))
    # This never runs. It keeps a name local even if the rewrite dropped its only annotation.
    start.append(branch(ast.Constant(False), [assign(name, None) for name in every_local]))
    arguments = changed(
        function.args,
        kwonlyargs=[*function.args.kwonlyargs, *map(ast.arg, (RUNTIME, FUNCTION, SAVED))],
        kw_defaults=[*function.args.kw_defaults, None, None, None],
    )
    steered = _Steering(function).block(list(map(_adjusted, body)))
    return locate(changed(function, args=arguments, body=start + steered), None)


def _adjusted(node: Any) -> Any:
    """Two changes that reach into the statements that hold no await."""
    if isinstance(node, ast.Global | ast.Nonlocal):  # These now stand at the top of the function.
        return ast.copy_location(ast.Pass(), node)
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return node
    blocks = {name: list(map(_adjusted, getattr(node, name))) for name in _BLOCKS & {*node._fields}}
    if isinstance(node, ast.TryStar):  # Python goes on to later clauses, whatever one raises.
        guard = branch(helper("unwinding"), [ast.Raise()])
        blocks["handlers"] = [changed(h, body=[guard, *h.body]) for h in blocks["handlers"]]
    return changed(node, **blocks) if blocks else node


class _Steering:
    """Steers the statements of `function`, whose first line stands for what has none."""

    def __init__(self, function: ast.AsyncFunctionDef) -> None:
        self._function = function

    def block(self, body: Sequence[ast.stmt]) -> list[ast.stmt]:
        out: list[ast.stmt] = []
        plain: list[ast.stmt] = []
        for statement in body:
            if isinstance(statement, Hold):
                plain.append(locate(assign(statement.name, helper("exception")), statement))
            elif numbers := _numbers([statement]):
                out += [_unless_steering(plain)] if plain else []
                out.append(branch(_at_most(max(numbers)), self._statement(statement)))
                plain = []
            else:
                plain.append(statement)
        return out + plain

    def _statement(self, node: ast.stmt) -> list[ast.stmt]:
        match node:
            case Wait():
                resumed = ast.Call(attribute(SAVED, "then"), [], [])
                return [
                    assign(AT, ast.IfExp(load(_TO), resumed, node.value)),
                    assign(_TO, 0),
                    assign(SITE, node.number),
                    locate(ast.Assign([node.target], ast.Await(load(AT))), node),
                ]
            case ast.If(test, body, orelse):
                return [branch(_either(body, test), self.block(body), self.block(orelse))]
            case ast.While(test, body, orelse):
                loop = ast.While(_either(body, test), self.block(body), self.block(orelse))
                if isinstance(node, Loop):  # Drop the iterator on the way out, as `for` does.
                    return [ast.Try([loop], [], [], [assign(node.cursor, None)])]
                return [loop]
            case ast.Try():
                return self._try(node)
            case Suppress(items=items, body=body):  # To enter it again has no effect.
                return [ast.copy_location(ast.With(items, self.block(body)), node)]
            case ast.Match():
                return self._match(node)
        raise NotImplementedError(type(node).__name__)

    def _match(self, node: ast.Match) -> list[ast.stmt]:
        choices, bodies = list[ast.match_case](), list[ast.stmt]()
        for number, case in reversed(list(enumerate(node.cases, 1))):
            choices.insert(0, changed(case, body=[locate(assign(_CASE, number), case.pattern)]))
            chosen = ast.Compare(load(_CASE), [ast.Eq()], [ast.Constant(number)])
            bodies = [branch(_either(case.body, chosen), self.block(case.body), bodies)]
        return [_unless_steering([assign(_CASE, 0), changed(node, cases=choices)]), *bodies]

    def _try(self, node: ast.Try) -> list[ast.stmt]:
        out = self._except(node) if node.handlers else self.block(node.body)
        if node.finalbody:  # If this test has no line, Python 3.15 cannot always compile it.
            cleanup = locate(branch(negation(helper("dropping")), node.finalbody), node)
            out = [ast.Try(out, [], [], [cleanup])]
        return [_unless_steering([ast.copy_location(ast.Pass(), node)]), *out]

    def _except(self, node: ast.Try) -> list[ast.stmt]:
        """An `except` clause is entered by raising its stored exception again."""
        body = [branch(_at_most(max(_numbers(node.body), default=0)), self.block(node.body))]
        handlers = [ast.ExceptHandler(attribute(RUNTIME, "Unwind"), None, [ast.Raise()])]
        without_exception = []
        for handler in node.handlers:
            wanted = handler.type or locate(attribute(RUNTIME, "BaseException"), handler)
            caught: ast.expr = ast.Tuple([], ast.Load())
            clause = handler.body
            if isinstance(hold := clause[0], Hold):
                inside = _within(clause)
                caught = ast.IfExp(inside, attribute(RUNTIME, "BaseException"), caught)
                again = ast.Call(attribute(SAVED, "to_raise"), [load(hold.name)], [])
                body.append(branch(inside, [locate(ast.Raise(again), self._function)]))
                mend: list[ast.stmt] = [ast.Expr(ast.Call(attribute(SAVED, "caught"), [], []))]
                mend += [_restore(handler.name)] if handler.name else []
                steered = self.block(clause)
                clause = [branch(load(_TO), mend), *steered]
                # If the exception could not be stored, the clause goes on with none in hand.
                lost = ast.Compare(load(hold.name), [ast.Is()], [ast.Constant(None)])
                without_exception.append((ast.BoolOp(ast.And(), [inside, lost]), steered))
            test = ast.IfExp(load(_TO), caught, wanted)
            handlers.append(ast.ExceptHandler(test, handler.name, clause))
        out: list[ast.stmt] = [ast.Try(body, handlers, self.block(node.orelse), [])]
        for condition, steered in without_exception:
            out = [branch(condition, steered, out)]
        return out


def _numbers(body: Iterable[ast.AST]) -> list[int]:
    numbers = []
    for node in body:
        if isinstance(node, Wait):
            numbers.append(node.number)
        for field in _BLOCKS:
            numbers += _numbers(getattr(node, field, ()))
    return numbers


def _at_most(number: int) -> ast.expr:
    return ast.Compare(load(_TO), [ast.LtE()], [ast.Constant(number)])


def _within(body: Sequence[ast.stmt]) -> ast.expr:
    """Whether the await to reach is in `body`."""
    if not (numbers := _numbers(body)):
        return ast.Constant(False)
    first, last = ast.Constant(min(numbers)), ast.Constant(max(numbers))
    return ast.Compare(first, [ast.LtE(), ast.LtE()], [load(_TO), last])


def _either(body: Sequence[ast.stmt], test: ast.expr) -> ast.expr:
    return ast.IfExp(load(_TO), _within(body), test)


def _unless_steering(body: list[ast.stmt]) -> ast.stmt:
    return branch(negation(load(_TO)), body)


def _restore(name: str) -> ast.stmt:
    values = attribute(SAVED, "values")
    value = ast.Subscript(values, ast.Constant(name), ast.Load())
    stored = ast.Compare(ast.Constant(name), [ast.In()], [values])
    return branch(stored, [ast.Assign([store(name)], value)])
