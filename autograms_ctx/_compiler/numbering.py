"""How each format version numbers the awaits of a function, and names the branches around them.

A stored position says which version's rules it follows, and is compared with today's code under
those same rules. So released rules are frozen. With any other numbering, the answer to a stored
question would go to a different await.

    version 1    Counts only the awaits at which release 0.1 could pause, in order of evaluation.
    version 2    Counts every await, in the order of the syntax tree. So when a release allows a
                 pause in one more kind of statement, no number changes.
    version 3    Counts as version 2 does. Its positions also have the fields of `surroundings`.
"""

import ast
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple


class Branch(NamedTuple):
    """A branch or a loop body that an await stands in."""

    kind: str  # if, else, for, while, case, except or finally; "always" if nothing is tested.
    header: tuple[ast.AST | None, ...]  # What decides whether it runs, such as the `if` test.


Branches = tuple[Branch, ...]  # The outermost first.
_Awaits = Iterator[tuple[ast.Await, Branches]]
_Parts = dict[ast.AST | None, Branch]


class Rules(NamedTuple):
    """What a position means in one format version."""

    version: int
    awaits: Callable[[Iterable[ast.AST]], _Awaits]  # Lists the awaits of a body, in number order.
    ignored_fields: tuple[str, ...] = ()  # Fields of nodes that only some versions of Python have.


# Versions 2 and 3


def _every_await(nodes: Iterable[ast.AST], around: Branches = ()) -> _Awaits:
    """Yield each await in `nodes` with the branches around it. Nested functions are left out."""
    for node in nodes:
        if isinstance(node, ast.Await):
            yield node, around
        branches = _branches_of(node)
        inner = node.body if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) else ()
        for child in ast.iter_child_nodes(node):
            if child not in inner:
                branch = branches.get(child)
                yield from _every_await([child], (*around, branch) if branch else around)


def _branches_of(node: ast.AST) -> _Parts:
    """Return the children of `node` that stand in a branch of it, each with that branch."""

    def under(kind: str, header: Iterable[ast.AST | None], *children: ast.AST | None) -> _Parts:
        return dict.fromkeys(children, Branch(kind, tuple(header)))

    match node:
        case ast.If(test, body, orelse):
            return under("if", [test], *body) | under("else", [test], *orelse)
        case ast.IfExp(test, yes, no):
            return under("if", [test], yes) | under("else", [test], no)
        case ast.BoolOp(op, values):
            return {values[n]: Branch("if", (op, *values[:n])) for n in range(1, len(values))}
        case ast.Compare(left, ops, rest):
            return {rest[n]: Branch("if", (left, *ops[:n], *rest[:n])) for n in range(1, len(rest))}
        case ast.Assert(test, message):
            return under("else", [test], message)
        case ast.While(test, body, orelse):
            inside = under("always" if isinstance(test, ast.Constant) else "while", [test], *body)
            return under("always", [], test) | inside | under("else", [test], *orelse)
        case ast.For(target, items, body, orelse) | ast.AsyncFor(target, items, body, orelse):
            return under("for", [target, items], *body) | under("else", [target, items], *orelse)
        case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
            results = [n for n in ast.iter_child_nodes(node) if n is not node.generators[0]]
            return under("for", node.generators, *results)
        case ast.comprehension(target, items, tests):
            return under("for", [target, items], *tests)
        case ast.With(_, body) | ast.AsyncWith(_, body):
            return under("always", [], *body)
        case ast.Try(finalbody=cleanup) | ast.TryStar(finalbody=cleanup):
            return under("finally", [], *cleanup)
        case ast.ExceptHandler(caught, _, body):
            return under("except", [caught], *body)
        case ast.Match(subject, cases):
            return {case: Branch("case", (subject, case.pattern)) for case in cases}
        case ast.match_case(_, ast.expr() as guard, body):
            return under("if", [guard], *body)
    return {}


# Version 1

_V1_MOST_HANDLERS = 4
_V1_ALL_CHILDREN = (
    *(ast.Await, ast.Expr, ast.Return, ast.AugAssign, ast.Delete, ast.Raise, ast.Assert, ast.If),
    *(ast.While, ast.IfExp, ast.BoolOp, ast.Compare, ast.NamedExpr, ast.BinOp, ast.UnaryOp),
    *(ast.Set, ast.Call, ast.keyword, ast.Starred, ast.Attribute, ast.Subscript, ast.Slice),
    ast.JoinedStr,
)


def _v1_awaits(nodes: Iterable[ast.AST], around: Branches = ()) -> _Awaits:
    """Yield the awaits that version 1 counts, each after any awaits inside it."""
    for node in nodes:
        branches = _branches_of(node)
        if isinstance(node, ast.Match):  # Here a guard is part of its case, not a branch within it.
            for case in node.cases:
                header = node.subject, case.pattern
                branches[case.guard] = Branch("case", header)
                branches |= dict.fromkeys(case.body, Branch("case", (*header, case.guard)))
        for child in filter(None, _v1_children(node, around)):
            branch = branches.get(child)
            yield from _v1_awaits([child], (*around, branch) if branch else around)
        if isinstance(node, ast.Await):
            yield node, around


def _v1_children(node: ast.AST, around: Branches) -> Iterable[ast.AST | None]:
    """Return the parts of `node` in which release 0.1 could pause, in order of evaluation."""
    match node:
        case ast.Assign(targets, value):
            return [value, *targets]
        case ast.AnnAssign(target, _, ast.expr() as value):
            return [value, target]
        case ast.Dict(keys, values):
            return [x for pair in zip(keys, values, strict=True) for x in pair]
        case ast.Tuple(items, ast.Load()) | ast.List(items, ast.Load()):
            return items
        case ast.FormattedValue(value, conversion, spec):
            waits_in_spec = spec and any(isinstance(n, ast.Await) for n in ast.walk(spec))
            return [] if conversion != -1 and waits_in_spec else [value, spec]
        case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
            return [node.generators[0].iter]
        case ast.For(_, iterable, body, orelse):
            return [iterable, *body, *orelse]
        case ast.Try(body, handlers, orelse, finalbody=[]):
            return [*body, *handlers, *orelse]
        case ast.ExceptHandler(_, _, body):
            depth = sum(branch.kind == "except" for branch in around)
            return body if depth < _V1_MOST_HANDLERS else []
        case ast.Match(subject, cases):
            return [subject, *(x for case in cases for x in (case.guard, *case.body))]
    return ast.iter_child_nodes(node) if isinstance(node, _V1_ALL_CHILDREN) else []


RULES_BY_VERSION = {
    1: Rules(1, _v1_awaits),
    2: Rules(2, _every_await, ignored_fields=("is_lazy",)),
    3: Rules(3, _every_await, ignored_fields=("is_lazy",)),
}
CURRENT_VERSION = 3  # The one that this release writes.
