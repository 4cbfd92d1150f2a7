"""The statements that exist only between the steps of the rewrite, and ways to build others."""

import ast
from collections.abc import Mapping
from typing import Any, TypeVar

N = TypeVar("N", bound=ast.AST)

RUNTIME = ".rt"  # The hidden parameter through which rewritten code reaches its helpers.
SAVED = ".saved"  # The hidden parameter that says where to resume.
AT, SITE = ".at", ".site"  # What is being awaited, and the number of that await.
FUNCTION = ".function"  # The hidden parameter that says whose notes these are.
NOTES = ".notes"  # Where the values of its chains and keys are noted.
CELLS = ".cells"  # A closure over the variables that nested functions share.


class Wait(ast.stmt):
    """`target = await value`: the only place where a rewritten function can stop."""

    _fields = ("target", "value")

    def __init__(self, number: int, target: str, value: ast.expr, origin: ast.Await) -> None:
        self.number, self.target, self.value, self.origin = number, store(target), value, origin


class Hold(ast.stmt):
    """Opens an `except` clause that can stop: keep the exception in the hidden local `name`."""

    _fields = ()

    def __init__(self, name: str) -> None:
        self.name = name


class Loop(ast.While):
    """A `for` loop, as a `while` that steps the iterator in the hidden local `cursor`."""

    cursor: str


class Suppress(ast.With):
    """`with contextlib.suppress(...)`, of the exception classes in the hidden local `classes`."""

    classes: str
    afresh: ast.expr | None  # What gives them again with no effect. Without it they are stored.


def load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def store(name: str) -> ast.Name:
    return ast.Name(name, ast.Store())


def assign(name: str, value: ast.expr | bool | int | None) -> ast.stmt:
    return ast.Assign([store(name)], value if isinstance(value, ast.expr) else ast.Constant(value))


def attribute(name: str, field: str) -> ast.expr:
    return ast.Attribute(load(name), field, ast.Load())


def helper(name: str, *arguments: ast.expr) -> ast.expr:
    return ast.Call(attribute(RUNTIME, name), list(arguments), [])


def negation(test: ast.expr) -> ast.expr:
    return ast.UnaryOp(ast.Not(), test)


def branch(test: ast.expr, body: list[ast.stmt], orelse: list[ast.stmt] | None = None) -> ast.stmt:
    return ast.If(test, body or [ast.Pass()], orelse or [])


def changed(node: N, **fields: Any) -> N:
    """A copy of `node` with other children. The parsed tree is shared, and is never changed."""
    new = type(node).__new__(type(node))
    vars(new).update(vars(node), **fields)
    return standing_for(node, new)


def standing_for(origin: ast.AST, new: N) -> N:
    """`new`, which has the value of `origin` in the parsed tree, and so is noted in its place."""
    vars(new)["stands_for"] = vars(origin).get("stands_for", origin)
    return new


def noting(body: list[ast.stmt], numbers: Mapping[Any, int]) -> list[ast.stmt]:
    """A copy of `body` that notes the value of each of these parameters and expressions."""

    def note(origin: ast.AST, value: ast.expr) -> ast.expr:
        return ast.Call(attribute(NOTES, "note"), [ast.Constant(numbers[origin]), value], [])

    def copy(node: Any) -> Any:
        if isinstance(node, list):
            return [copy(item) for item in node]
        if not isinstance(node, ast.AST) or not (node._fields or isinstance(node, ast.stmt)):
            return node
        new = changed(node, **{name: copy(value) for name, value in ast.iter_fields(node)})
        origin = vars(new)["stands_for"]
        if isinstance(new, ast.expr) and origin in numbers:
            return locate(note(origin, new), origin)
        return new

    parameters = [node for node in numbers if isinstance(node, ast.arg)]
    return [*(ast.Expr(note(node, load(node.arg))) for node in parameters), *copy(body)]


def locate(node: N, origin: Any) -> N:
    """Give the parts of `node` that have no position that of `origin`; with None, no line."""
    todo: list[ast.AST] = [node]
    while todo:
        part = todo.pop()
        for field in part._attributes:
            if getattr(part, field, None) is None:
                setattr(part, field, -1 if origin is None else getattr(origin, field))
        todo += ast.iter_child_nodes(part)
    return node
