"""Which locals are needed after each await: those that some path reads before it sets them.

The analysis runs backwards, and errs towards "needed". Beside each name `x` it tracks "=x", which
says that `x` may be set later on. That matters where a closure shares the variable. And "?x" says
that `x` is only good to have: it can be made again, or is needed only if a `with` block swallows
an exception, which few do.
"""

import ast
import re
from collections.abc import Sequence
from typing import NamedTuple

from .syntax import Hold, Suppress, Wait
from .variables import HANDLED, binds, reads, surely_binds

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
