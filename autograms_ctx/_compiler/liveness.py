"""Works out which locals a pause must store: those that some path reads before it sets them.

This is the usual backward liveness analysis, run on the lowered function. When in doubt, it says
that a local is needed. A set of live variables holds three kinds of entry:

    "x"     The value of `x` may be read later.
    "?x"    The value is good to have, but a pause does not fail without it. Either it can be
            computed again, or it is read only if some `with` block swallows an exception.
    "=x"    `x` may be assigned later. That matters if a closure shares the variable.
"""

import ast
import re
from collections.abc import Sequence
from typing import NamedTuple

from .nodes import AwaitStatement, KeepException, SuppressBlock
from .variables import CURRENT_EXCEPTION, FIRST_ARGUMENT, binds, reads, surely_binds

_Live = frozenset[str]
_NOTHING: _Live = frozenset()
_OPTIONAL, _ASSIGNED = "?", "="
# Few context managers swallow exceptions. Those with such a name are taken to do so.
_SWALLOWS = re.compile("suppress|raises|move_on|CancelScope")


class Needs(NamedTuple):
    """What the rest of a function needs after one await. The names may include globals."""

    required: frozenset[str]
    optional: frozenset[str]
    assigned: frozenset[str]  # The variables that may be assigned later.
    # The hidden local that has the exception of each enclosing `except` clause, outermost first.
    exceptions: tuple[str, ...]


def needs_after_awaits(body: Sequence[ast.stmt], parameters: Sequence[str]) -> dict[int, Needs]:
    """Return the needs of each await in the lowered `body`, by the await's number."""
    needs = {}
    for number, (live, exceptions) in _Liveness(body).after_await.items():
        required = {name for name in live if not name.startswith((_OPTIONAL, _ASSIGNED))}
        if FIRST_ARGUMENT in required:
            required.update(parameters[:1])
        needs[number] = Needs(
            required=frozenset(required),
            optional=frozenset(name[1:] for name in live if name.startswith(_OPTIONAL)),
            assigned=frozenset(name[1:] for name in live if name.startswith(_ASSIGNED)),
            exceptions=exceptions,
        )
    return needs


class _Exits(NamedTuple):
    """What is live at the target of a `raise`, `return`, `break` or `continue` in some block."""

    raised: _Live = _NOTHING
    returned: _Live = _NOTHING
    broke: _Live = _NOTHING
    continued: _Live = _NOTHING
    exceptions: tuple[str, ...] = ()  # As in `Needs`, with "" for a clause that cannot pause.


class _Liveness:
    """The analysis. Each method is given what is live after a node, and returns what is before."""

    def __init__(self, body: Sequence[ast.stmt]) -> None:
        self.after_await: dict[int, tuple[_Live, tuple[str, ...]]] = {}
        self._loop_heads: dict[ast.stmt, _Live] = {}  # What is live at the top of each loop.
        self._effects: dict[ast.AST, tuple[set[str], set[str]]] = {}  # A cache for `_evaluate`.
        before = None
        while before != self._loop_heads:  # A loop's end leads to its top, so repeat until stable.
            before = dict(self._loop_heads)
            self._block(body, _NOTHING, _Exits())

    def _block(self, body: Sequence[ast.stmt], live: _Live, exits: _Exits) -> _Live:
        for statement in reversed(body):
            live = self._statement(statement, live, exits) | exits.raised  # Anything may raise.
        return live

    def _statement(self, node: ast.stmt, after: _Live, exits: _Exits) -> _Live:
        match node:
            case AwaitStatement():
                live = self._evaluate(node.target, after, exits) | exits.raised
                self.after_await[node.number] = live, exits.exceptions
                return self._evaluate(node.value, live, exits)
            case KeepException():
                return after - {node.name}
            case ast.Return():
                return self._evaluate(node, exits.returned, exits)
            case ast.Raise():
                return self._evaluate(node, _NOTHING, exits)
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
            case SuppressBlock(items=[item], body=body):
                # An exception in the block may lead to the statement after it.
                raised = (
                    exits.raised | after | {(_OPTIONAL if node.recompute else "") + node.classes}
                )
                live = self._block(body, after, exits._replace(raised=raised))
                return self._evaluate(item, live, exits)
            case ast.With(items, body) | ast.AsyncWith(items, body):
                swallowed = after
                if not any(_SWALLOWS.search(ast.unparse(item)) for item in items):
                    swallowed = frozenset(_made_optional(name) for name in after if name)
                live = self._block(body, after, exits._replace(raised=exits.raised | swallowed))
                for item in reversed(items):
                    live = self._evaluate(item, live, exits)
                return live
            case ast.Match(subject, cases):
                live = after
                for case in reversed(cases):
                    chosen = self._block(case.body, after, exits)
                    if case.guard:
                        chosen = self._test(case.guard, chosen, live, exits)
                    certain = isinstance(case.pattern, ast.MatchAs) and not case.pattern.pattern
                    live = self._evaluate(case.pattern, chosen, exits) | (
                        _NOTHING if certain else live
                    )
                return self._evaluate(subject, live, exits)
        return self._evaluate(node, after, exits)

    def _loop(self, node: ast.While | ast.For | ast.AsyncFor, after: _Live, exits: _Exits) -> _Live:
        head = self._loop_heads.get(node, _NOTHING)
        body = self._block(node.body, head, exits._replace(broke=after, continued=head))
        ended = self._block(node.orelse, after, exits)
        if isinstance(node, ast.While):
            head |= self._test(node.test, body, ended, exits) | exits.raised
        else:
            head |= self._evaluate(node.target, body, exits) | ended | exits.raised
        self._loop_heads[node] = head
        return head if isinstance(node, ast.While) else self._evaluate(node.iter, head, exits)

    def _try(self, node: ast.Try | ast.TryStar, after: _Live, exits: _Exits) -> _Live:
        if node.finalbody:  # Every way out of the statement leads through this clause first.
            after, raised, returned, broke, continued = (
                self._block(node.finalbody, target, exits) for target in (after, *exits[:4])
            )
            exits = _Exits(raised, returned, broke, continued, exits.exceptions)
        caught = exits.raised
        for handler in reversed(node.handlers):
            first = handler.body[0]
            inside = exits._replace(
                exceptions=(
                    *exits.exceptions,
                    first.name if isinstance(first, KeepException) else "",
                )
            )
            # After one `except*` clause, the later ones may run too.
            follows = after | caught if isinstance(node, ast.TryStar) else after
            live = self._block(handler.body, follows, inside) - {handler.name}
            caught |= live | {f"{_ASSIGNED}{handler.name}"}
            caught = self._evaluate(handler.type, caught, exits) if handler.type else caught
        finished = self._block(node.orelse, after, exits)
        return self._block(node.body, finished, exits._replace(raised=caught))

    def _evaluate(self, node: ast.AST, after: _Live, exits: _Exits) -> _Live:
        """Handle an expression, a pattern or a simple statement, which has no jumps to follow."""
        if node not in self._effects:
            may_set = {_ASSIGNED + name for name in binds([node])}
            killed = {prefix + name for name in surely_binds(node) for prefix in ("", _OPTIONAL)}
            self._effects[node] = killed, reads(node) | may_set
        killed, used = self._effects[node]
        live = after - killed | used
        return (
            live.union(exits.exceptions[-1:]) - {CURRENT_EXCEPTION}
            if CURRENT_EXCEPTION in used
            else live
        )

    def _test(self, node: ast.expr, yes: _Live, no: _Live, exits: _Exits) -> _Live:
        """Handle a condition, after which `yes` is live if it is true, and `no` if it is false.

        Short circuits are followed, so `if a and (m := f()): use(m)` does not need the old `m`.
        """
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
        return self._evaluate(node, yes | no, exits)


def _made_optional(entry: str) -> str:
    """Return "?x" for a variable "x" of the user's. Any other entry stays as it is."""
    return entry if entry.startswith((_OPTIONAL, _ASSIGNED, ".")) else _OPTIONAL + entry
