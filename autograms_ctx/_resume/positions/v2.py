"""The rules of format version 2: every await of the function counts, in the order of its tree.

So to allow a stop in one more kind of statement changes the number of no await.
"""

import ast
from collections.abc import Iterable, Iterator

from .position import Branch, Branches, Rules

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
