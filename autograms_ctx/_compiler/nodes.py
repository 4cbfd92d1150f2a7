"""The syntax that the rewrite builds: its hidden names, its own statements, and shorthands.

Every name that the rewrite adds to a function starts with ".". Python source cannot contain such a
name, so none can clash with a variable of the user's.
"""

import ast
from collections.abc import Mapping
from typing import Any, TypeVar

N = TypeVar("N", bound=ast.AST)

# The keyword-only parameters that a rewritten function gains.
RUNTIME = ".rt"  # The helpers that rewritten code calls. Built-in names could be hidden by a local.
FUNCTION = ".function"  # The runtime's object for this function, which its notes are filed under.
SAVED = ".saved"  # None for a call from the top; or else the await to resume at, and the locals.

# The locals through which the runtime reads a paused frame.
AWAITED = ".at"  # The object that is being awaited.
AWAIT_NUMBER = ".site"  # The number of that await.
NOTES = ".notes"  # The values that expressions have had: see `with_notes`.
CELLS = ".cells"  # A lambda whose closure has the cells of variables that nested functions share.


# Statements that `lowering` makes, and that `jumps` turns into real Python


class AwaitStatement(ast.stmt):
    """`target = await value`: the only place where a rewritten function can pause."""

    _fields = ("target", "value")

    def __init__(self, number: int, target: str, value: ast.expr, original: ast.Await) -> None:
        self.number = number  # From 1, in the order of evaluation.
        self.target = store(target)
        self.value = value
        self.original = original  # The await as it was parsed.


class KeepException(ast.stmt):
    """Puts the exception being handled in the hidden local `name`, so that a pause can store it.

    It is the first statement of each `except` clause that can pause.
    """

    _fields = ()

    def __init__(self, name: str) -> None:
        self.name = name


class ForLoop(ast.While):
    """A `for` loop, written as a `while` that calls `next` on an iterator."""

    iterator: str  # The hidden local that holds the iterator.


class SuppressBlock(ast.With):
    """A `with contextlib.suppress(...)` block that can pause."""

    classes: str  # The hidden local that holds the exception classes.
    # An expression with no effects that gives the classes again, such as `(KeyError, OSError)`.
    # If there is none, a pause has to store the classes.
    recompute: ast.expr | None


# Shorthands for building nodes


def load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def store(name: str) -> ast.Name:
    return ast.Name(name, ast.Store())


def assign(name: str, value: ast.expr | bool | int | None) -> ast.stmt:
    return ast.Assign([store(name)], value if isinstance(value, ast.expr) else ast.Constant(value))


def attribute(name: str, field: str) -> ast.expr:
    return ast.Attribute(load(name), field, ast.Load())


def runtime_call(name: str, *arguments: ast.expr) -> ast.expr:
    """Return a call of one of the runtime's helpers, as in `.rt.iter(cart)`."""
    return ast.Call(attribute(RUNTIME, name), list(arguments), [])


def negation(test: ast.expr) -> ast.expr:
    return ast.UnaryOp(ast.Not(), test)


def branch(test: ast.expr, body: list[ast.stmt], orelse: list[ast.stmt] | None = None) -> ast.stmt:
    """Return an `if` statement. `body` may be empty."""
    return ast.If(test, body or [ast.Pass()], orelse or [])


def with_location(node: N, original: Any) -> N:
    """Give `original`'s line and column to each part of `node` that has none, and return `node`.

    If `original` is None, those parts get line -1, which Python compiles as "no line".
    """
    todo: list[ast.AST] = [node]
    while todo:
        part = todo.pop()
        for field in part._attributes:
            if getattr(part, field, None) is None:
                setattr(part, field, -1 if original is None else getattr(original, field))
        todo += ast.iter_child_nodes(part)
    return node


# Copying the user's nodes


def copy_with(node: N, **fields: Any) -> N:
    """Return a copy of `node` with some fields replaced. Never edit the shared, parsed tree."""
    new = type(node).__new__(type(node))
    vars(new).update(vars(node), **fields)
    return standing_for(node, new)


def standing_for(original: ast.AST, new: N) -> N:
    """Mark `new` as having the value of the parsed node `original`, and return `new`.

    `with_notes` then notes the value of `new` under the number of `original`.
    """
    vars(new)["stands_for"] = vars(original).get("stands_for", original)
    return new


def with_notes(body: list[ast.stmt], numbers: Mapping[Any, int]) -> list[ast.stmt]:
    """Return a copy of `body` that notes the value of each parameter and expression in `numbers`.

    If `USERS[id]` has number 3, it becomes `.notes.note(3, USERS[id])`, which returns its second
    argument. At a pause, `_values` reads the notes to learn how the program came by each object.
    """

    def note(original: ast.AST, value: ast.expr) -> ast.expr:
        return ast.Call(attribute(NOTES, "note"), [ast.Constant(numbers[original]), value], [])

    def copy(node: Any) -> Any:
        if isinstance(node, list):
            return [copy(item) for item in node]
        if not isinstance(node, ast.AST) or not (node._fields or isinstance(node, ast.stmt)):
            return node
        new = copy_with(node, **{name: copy(value) for name, value in ast.iter_fields(node)})
        original = vars(new)["stands_for"]
        if isinstance(new, ast.expr) and original in numbers:
            return with_location(note(original, new), original)
        return new

    parameters = [node for node in numbers if isinstance(node, ast.arg)]
    return [*(ast.Expr(note(node, load(node.arg))) for node in parameters), *copy(body)]
