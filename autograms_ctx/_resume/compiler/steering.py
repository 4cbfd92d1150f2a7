"""Adds the tests that lead from the top of a function to one await, past all that lies before it.

`.to` is the number of the await to reach, or 0 while the function simply runs. These numbers are
the compiler's own, and are never stored. They are in order, so `.to <= n` lets through both a
normal run and a search for an await up to n.

What is added here has no line number, so a debugger or a coverage tool sees only the lines that
really run.
"""

import ast
from collections.abc import Iterable, Sequence
from typing import Any

from .syntax import (
    AT,
    CELLS,
    FUNCTION,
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
    branch,
    changed,
    helper,
    load,
    locate,
    negation,
    store,
)
from .variables import own_nodes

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
