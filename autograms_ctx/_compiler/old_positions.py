"""The rules of format version 2: every await of the function counts, in the order of its tree.

So to allow a stop in one more kind of statement changes the number of no await.
"""

import ast
from collections.abc import Iterable, Iterator

from .positions import Branch, Branches, Rules

# MERGED _resume/positions/v1: The rules of format version 1. They are frozen: stored conversations depend on every line.
#
# Version 1 counted only the awaits at which its release could stop, in the order of evaluation. By
# any other count, an old answer would go to another question.

_SPEAKERS_1 = frozenset(
    {"reply", "reply_instruction", "say", "say_instruction", "log_chat_turn"}
    | {"set_system_prompt", "append_system_prompt"}
)
_MOST_HANDLERS = 4
_FIELD_BY_FIELD = (
    *(ast.Expr, ast.Return, ast.AugAssign, ast.Delete, ast.Raise, ast.NamedExpr, ast.BinOp),
    *(ast.UnaryOp, ast.Set, ast.Call, ast.keyword, ast.Starred, ast.Attribute, ast.Subscript),
    *(ast.Slice, ast.JoinedStr),
)
_Found = Iterator[tuple[ast.Await, Branches]]


def _counted(nodes: Iterable[ast.AST | None], around: Branches = ()) -> _Found:
    for node in filter(None, nodes):
        yield from _counted_in(node, around)


def _counted_in(node: ast.AST, around: Branches) -> _Found:
    """Nothing is counted inside a form that is not named here."""

    def under(kind: str, header: Iterable[ast.AST | None], *nodes: ast.AST | None) -> _Found:
        return _counted(nodes, (*around, Branch(kind, tuple(header))))

    def plain(*nodes: ast.AST | None) -> _Found:
        return _counted(nodes, around)

    match node:
        case ast.Await(value):
            yield from plain(value)
            yield node, around
        case ast.Assign(targets, value):
            yield from plain(value, *targets)
        case ast.AnnAssign(target, _, ast.expr() as value):
            yield from plain(value, target)
        case ast.Dict(keys, values):
            for key, value in zip(keys, values, strict=True):
                yield from plain(key, value)
        case ast.Tuple(items, ast.Load()) | ast.List(items, ast.Load()):
            yield from plain(*items)
        case ast.FormattedValue(value, conversion, spec):
            waits_in_spec = spec and any(isinstance(n, ast.Await) for n in ast.walk(spec))
            if conversion == -1 or not waits_in_spec:
                yield from plain(value, spec)
        case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
            yield from plain(node.generators[0].iter)
        case ast.If(test, body, orelse):
            yield from plain(test)
            yield from under("if", [test], *body)
            yield from under("else", [test], *orelse)
        case ast.IfExp(test, yes, no):
            yield from plain(test)
            yield from under("if", [test], yes)
            yield from under("else", [test], no)
        case ast.BoolOp(op, values):
            yield from plain(values[0])
            for place in range(1, len(values)):
                yield from under("if", [op, *values[:place]], values[place])
        case ast.Compare(left, ops, others):
            yield from plain(left, others[0])
            for place in range(1, len(others)):
                yield from under("if", [left, *ops[:place], *others[:place]], others[place])
        case ast.Assert(test, message):
            yield from plain(test)
            yield from under("else", [test], message)
        case ast.While(test, body, orelse):
            yield from under("always", [], test)
            yield from under("always" if isinstance(test, ast.Constant) else "while", [test], *body)
            yield from under("else", [test], *orelse)
        case ast.For(target, iterable, body, orelse):
            yield from plain(iterable)
            yield from under("for", [target, iterable], *body)
            yield from under("else", [target, iterable], *orelse)
        case ast.Try(body, handlers, orelse, finalbody=[]):
            yield from plain(*body)
            if sum(branch.kind == "except" for branch in around) < _MOST_HANDLERS:
                for handler in handlers:
                    yield from under("except", [handler.type], *handler.body)
            yield from plain(*orelse)
        case ast.Match(subject, cases):
            yield from plain(subject)
            for case in cases:
                yield from under("case", [subject, case.pattern], case.guard)
                yield from under("case", [subject, case.pattern, case.guard], *case.body)
        case _ if isinstance(node, _FIELD_BY_FIELD):
            yield from plain(*ast.iter_child_nodes(node))


V1_RULES = Rules(version=1, speakers=_SPEAKERS_1, awaits=_counted)


# MERGED _resume/positions/v2: The rules of format version 2: every await of the function counts, in the order of its tree.
#
# So to allow a stop in one more kind of statement changes the number of no await.

_SPEAKERS = frozenset(
    {"reply", "reply_instruction", "say", "say_instruction", "log_chat_turn"}
    | {"set_system_prompt", "append_system_prompt"}
)
_Parts = dict[ast.AST | None, Branch]


def _every_await(
    nodes: Iterable[ast.AST], around: Branches = ()
) -> Iterator[tuple[ast.Await, Branches]]:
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
    """The children of `node` that stand in a branch, each with that branch."""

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


V2_RULES = Rules(version=2, speakers=_SPEAKERS, awaits=_every_await, ignored=frozenset({"is_lazy"}))
