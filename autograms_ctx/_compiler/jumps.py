"""The last step of the rewrite: lets a lowered function jump from its top to one of its awaits.

Python has no `goto`, so the jump is made of tests. The hidden local `.to` is the number of the
await to reach, or 0 while the function runs normally. While `.to` is set, plain statements are
skipped, and each `if`, `while`, `try` and `match` takes the branch that has that await, without
evaluating its own test. The await sets `.to` back to 0.

Awaits are numbered in order, so one test, `.to <= n`, admits both a normal run and a jump to any
await up to n. These numbers are never stored.

What is added here has no line number, so a debugger or a coverage tool sees only the lines that
really run.
"""

import ast
from collections.abc import Iterable, Sequence
from typing import Any

from .._code import own_nodes
from .nodes import (
    AWAIT_NUMBER,
    AWAITED,
    CELLS,
    FUNCTION,
    NOTES,
    RUNTIME,
    SAVED,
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
    store,
    with_location,
)

_TO = ".to"
_CASE = ".case"  # The number of the case that a `match` has chosen, or 0.
_BLOCKS = {"body", "handlers", "cases", "orelse", "finalbody"}


def add_jumps(
    function: ast.AsyncFunctionDef,
    body: list[ast.stmt],
    *,
    restored: Iterable[str],
    parameters: Iterable[str],
    cells: Iterable[str],
    every_local: Iterable[str],
) -> ast.AsyncFunctionDef:
    """Return `function` with the lowered `body`, able to start at the top or at any await.

    `restored` has the locals that a resumed call may be given. `cells` has the variables that
    closures share, and whose cells the runtime must be able to reach.
    """
    own = list(own_nodes(body))

    # What every call starts with. Declarations come first, as they must precede any use.
    start: list[ast.stmt] = [n for n in own if isinstance(n, ast.Global | ast.Nonlocal)]
    start.append(assign(NOTES, runtime_call("notes", load(FUNCTION), load(SAVED))))
    start += [assign(_TO, 0), *(assign(n.name, None) for n in own if isinstance(n, KeepException))]
    if shared := [load(name) for name in cells]:
        nothing = ast.arguments([], [], None, [], [], None, [])
        start.append(assign(CELLS, ast.Lambda(nothing, ast.Tuple([*shared], ast.Load()))))

    # What only a resumed call does. Its arguments are placeholders, so they are deleted.
    restore = [assign(_TO, attribute(SAVED, "number"))]
    restore += [ast.Delete([ast.Name(name, ast.Del())]) for name in parameters]
    restore += map(_restore, restored)
    for node in own:  # Done here, where no `except` clause could catch an error mid-jump.
        if isinstance(node, SuppressBlock) and node.recompute:
            again = with_location(assign(node.classes, node.recompute), node.recompute)
            restore.append(branch(_target_is_in(node.body), [again]))
    start.append(branch(load(SAVED), restore))

    # This never runs. It keeps every local a local, even if its only binding was in an annotation
    # that lowering has dropped.
    start.append(branch(ast.Constant(False), [assign(name, None) for name in every_local]))
    arguments = copy_with(
        function.args,
        kwonlyargs=[*function.args.kwonlyargs, *map(ast.arg, (RUNTIME, FUNCTION, SAVED))],
        kw_defaults=[*function.args.kw_defaults, None, None, None],
    )
    with_jumps = _Jumps(function).block(list(map(_adjust_statement, body)))
    return with_location(copy_with(function, args=arguments, body=start + with_jumps), None)


def _adjust_statement(node: Any) -> Any:
    """Make the two changes that also apply to statements which cannot pause.

    `global` and `nonlocal` become `pass`, as `add_jumps` has copied them to the top. And each
    `except*` clause starts by raising again if the runtime is ending the coroutine. One extra first
    clause, as `except` gets, would not do: Python goes on to later `except*` clauses in any case.
    """
    if isinstance(node, ast.Global | ast.Nonlocal):  # These now stand at the top of the function.
        return ast.copy_location(ast.Pass(), node)
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return node
    blocks = {
        name: list(map(_adjust_statement, getattr(node, name)))
        for name in _BLOCKS & {*node._fields}
    }
    if isinstance(node, ast.TryStar):
        guard = branch(runtime_call("unwinding"), [ast.Raise()])
        blocks["handlers"] = [copy_with(h, body=[guard, *h.body]) for h in blocks["handlers"]]
    return copy_with(node, **blocks) if blocks else node


class _Jumps:
    """Adds the tests of `.to` to the statements of one function."""

    def __init__(self, function: ast.AsyncFunctionDef) -> None:
        self._function = function  # Its line is given to added code that must have one.

    def block(self, body: Sequence[ast.stmt]) -> list[ast.stmt]:
        """Return `body` with each statement guarded, so that a jump skips what is before its await.

        The statements after the block's last await need no guard: no jump gets that far.
        """
        out: list[ast.stmt] = []
        plain: list[ast.stmt] = []
        for statement in body:
            if isinstance(statement, KeepException):
                keep = assign(statement.name, runtime_call("exception"))
                plain.append(with_location(keep, statement))
            elif numbers := _await_numbers([statement]):
                out += [_unless_jumping(plain)] if plain else []
                out.append(branch(_target_at_most(max(numbers)), self._statement(statement)))
                plain = []
            else:
                plain.append(statement)
        return out + plain

    def _statement(self, node: ast.stmt) -> list[ast.stmt]:
        """Return real Python for one statement that contains an await."""
        match node:
            case AwaitStatement():
                # After a jump, the runtime supplies what to await: the user's answer, for instance.
                resumed = ast.Call(attribute(SAVED, "then"), [], [])
                return [
                    assign(AWAITED, ast.IfExp(load(_TO), resumed, node.value)),
                    assign(_TO, 0),
                    assign(AWAIT_NUMBER, node.number),
                    with_location(ast.Assign([node.target], ast.Await(load(AWAITED))), node),
                ]
            case ast.If(test, body, orelse):
                return [branch(_jump_or_test(body, test), self.block(body), self.block(orelse))]
            case ast.While(test, body, orelse):
                loop = ast.While(_jump_or_test(body, test), self.block(body), self.block(orelse))
                if isinstance(node, ForLoop):  # Free the iterator at the end, as `for` does.
                    return [ast.Try([loop], [], [], [assign(node.iterator, None)])]
                return [loop]
            case ast.Try():
                return self._try(node)
            case SuppressBlock(items=items, body=body):  # Entering it again is harmless.
                return [ast.copy_location(ast.With(items, self.block(body)), node)]
            case ast.Match():
                return self._match(node)
        raise NotImplementedError(type(node).__name__)

    def _match(self, node: ast.Match) -> list[ast.stmt]:
        """Split a `match` in two: one that only picks a case, and an `if` chain with the bodies.

        A jump skips the first part, so no pattern or guard is evaluated again.
        """
        choices, bodies = list[ast.match_case](), list[ast.stmt]()
        for number, case in reversed(list(enumerate(node.cases, 1))):
            choose = with_location(assign(_CASE, number), case.pattern)
            choices.insert(0, copy_with(case, body=[choose]))
            chosen = ast.Compare(load(_CASE), [ast.Eq()], [ast.Constant(number)])
            bodies = [branch(_jump_or_test(case.body, chosen), self.block(case.body), bodies)]
        return [_unless_jumping([assign(_CASE, 0), copy_with(node, cases=choices)]), *bodies]

    def _try(self, node: ast.Try) -> list[ast.stmt]:
        """Rewrite a `try`. Its `finally` is skipped when the block goes on in a later turn."""
        out = self._except(node) if node.handlers else self.block(node.body)
        if node.finalbody:
            cleanup = branch(negation(runtime_call("dropping")), node.finalbody)
            # This test gets a line number, because Python 3.15 cannot always compile it without.
            out = [ast.Try(out, [], [], [with_location(cleanup, node)])]
        # The `pass` lets a debugger or a coverage tool see the line of the `try`.
        return [_unless_jumping([ast.copy_location(ast.Pass(), node)]), *out]

    def _except(self, node: ast.Try) -> list[ast.stmt]:
        """Rewrite a `try` with `except` clauses.

        A jump enters a clause by raising the stored exception again at the end of the `try` body.
        An extra first clause lets `Unwind` pass, so that the program cannot catch its own ending.
        """
        body = [
            branch(
                _target_at_most(max(_await_numbers(node.body), default=0)), self.block(node.body)
            )
        ]
        handlers = [ast.ExceptHandler(attribute(RUNTIME, "Unwind"), None, [ast.Raise()])]
        without_exception = []
        for handler in node.handlers:
            wanted = handler.type or with_location(attribute(RUNTIME, "BaseException"), handler)
            caught: ast.expr = ast.Tuple([], ast.Load())  # What the clause catches during a jump.
            clause = handler.body
            if isinstance(keep := clause[0], KeepException):
                inside = _target_is_in(clause)
                caught = ast.IfExp(inside, attribute(RUNTIME, "BaseException"), caught)
                again = ast.Call(attribute(SAVED, "to_raise"), [load(keep.name)], [])
                body.append(branch(inside, [with_location(ast.Raise(again), self._function)]))
                # Undo the chaining that raising it again has done, and restore the `as` name.
                mend: list[ast.stmt] = [ast.Expr(ast.Call(attribute(SAVED, "caught"), [], []))]
                mend += [_restore(handler.name)] if handler.name else []
                with_jumps = self.block(clause)
                clause = [branch(load(_TO), mend), *with_jumps]
                # If the exception was not stored, a second copy of the body runs outside any `try`.
                lost = ast.Compare(load(keep.name), [ast.Is()], [ast.Constant(None)])
                without_exception.append((ast.BoolOp(ast.And(), [inside, lost]), with_jumps))
            test = ast.IfExp(load(_TO), caught, wanted)
            handlers.append(ast.ExceptHandler(test, handler.name, clause))
        out: list[ast.stmt] = [ast.Try(body, handlers, self.block(node.orelse), [])]
        for condition, with_jumps in without_exception:
            out = [branch(condition, with_jumps, out)]
        return out


def _await_numbers(body: Iterable[ast.AST]) -> list[int]:
    """Return the numbers of all the awaits in `body`."""
    numbers = []
    for node in body:
        if isinstance(node, AwaitStatement):
            numbers.append(node.number)
        for field in _BLOCKS:
            numbers += _await_numbers(getattr(node, field, ()))
    return numbers


def _target_at_most(number: int) -> ast.expr:
    return ast.Compare(load(_TO), [ast.LtE()], [ast.Constant(number)])


def _target_is_in(body: Sequence[ast.stmt]) -> ast.expr:
    """Return a test of whether the await to jump to is in `body`."""
    if not (numbers := _await_numbers(body)):
        return ast.Constant(False)
    first, last = ast.Constant(min(numbers)), ast.Constant(max(numbers))
    return ast.Compare(first, [ast.LtE(), ast.LtE()], [load(_TO), last])


def _jump_or_test(body: Sequence[ast.stmt], test: ast.expr) -> ast.expr:
    """Return a test that is the user's `test` in a normal run, and leads to the await in a jump."""
    return ast.IfExp(load(_TO), _target_is_in(body), test)


def _unless_jumping(body: list[ast.stmt]) -> ast.stmt:
    return branch(negation(load(_TO)), body)


def _restore(name: str) -> ast.stmt:
    """Return a statement that gives the local `name` its stored value, if it has one."""
    values = attribute(SAVED, "values")
    value = ast.Subscript(values, ast.Constant(name), ast.Load())
    stored = ast.Compare(ast.Constant(name), [ast.In()], [values])
    return branch(stored, [ast.Assign([store(name)], value)])
