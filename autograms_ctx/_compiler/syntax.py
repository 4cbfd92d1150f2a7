"""Which names a piece of syntax reads and binds in the scope that it stands in."""

import ast
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

# MERGED _resume/compiler/syntax: The statements that exist only between the steps of the rewrite, and ways to build others.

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


# MERGED _resume/compiler/variables: Which names a piece of syntax reads and binds in the scope that it stands in.

COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
HANDLED = "<the exception being handled>"
FIRST_ARGUMENT = "<the first argument>"
_SEES_EXCEPTION = {"exception", "exc_info", "format_exc", "print_exc"}


def mangle(name: str, class_name: str) -> str:
    """What the compiler calls `name` inside that class."""
    owner = class_name.lstrip("_")
    private = name.startswith("__") and not name.endswith("__")
    return f"_{owner}{name}" if owner and private else name


def parameters(arguments: ast.arguments) -> list[str]:
    named = [*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs]
    return [arg.arg for arg in (*named, arguments.vararg, arguments.kwarg) if arg]


def own_nodes(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """`nodes` and all below them, but for what belongs to a nested scope."""
    todo = list(nodes)[::-1]
    while todo:
        yield (node := todo.pop())
        children = list(ast.iter_child_nodes(node))
        if isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
            children = [child for child in children if child not in _body(node)]
        elif isinstance(node, ast.comprehension):
            children.remove(node.target)
        todo += children[::-1]


def binds(nodes: Iterable[ast.AST]) -> set[str]:
    """The names that may be set or deleted."""
    names = set()
    for node in own_nodes(nodes):
        match node:
            case ast.Name(name, ast.Store() | ast.Del()):
                names.add(name)
            case ast.alias(module, alias):
                names.add(alias or module.partition(".")[0])
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                names.add(name)
            case ast.ExceptHandler(name=str(name)) | ast.MatchMapping(rest=str(name)):
                names.add(name)
            case ast.MatchAs(name=str(name)) | ast.MatchStar(str(name)):
                names.add(name)
    return names


def surely_binds(node: ast.AST) -> set[str]:
    """The names that are set or deleted whenever `node` runs to its end."""
    match node:
        case ast.AnnAssign(value=None) | ast.Assert() | ast.Lambda():
            return set()
        case ast.BoolOp(_, [first, *_]) | ast.IfExp(first):
            return surely_binds(first)
        case ast.Compare(left, _, [first, *_]):
            return surely_binds(left) | surely_binds(first)
        case ast.Name() | ast.alias() | ast.pattern():
            return binds([node])
        case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
            return {name}
    if isinstance(node, COMPREHENSIONS):
        return set()
    return {name for child in ast.iter_child_nodes(node) for name in surely_binds(child)}


def locals_of(function: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> set[str]:
    body = _body(function)
    declared = [n for n in own_nodes(body) if isinstance(n, ast.Global | ast.Nonlocal)]
    return (binds(body) | set(parameters(function.args))) - {x for n in declared for x in n.names}


def reads(node: ast.AST) -> set[str]:
    """The names whose values may be used, now or by a scope that `node` creates."""
    match node:
        case ast.Name("super"):
            return {"super", FIRST_ARGUMENT}
        case ast.Name(name, ast.Load() | ast.Del()):
            return {name}
        case ast.Nonlocal(names):
            return set(names)
        case ast.AugAssign(ast.Name(name), _, value):
            return {name} | reads(value)
        case ast.AnnAssign(target, _, given):  # A local's annotation is never evaluated.
            return _reads_all([target, given] if given else [target])
        case ast.Raise(None):
            return {HANDLED}
        case ast.Call(ast.Attribute(attr=name) | ast.Name(name)) if name in _SEES_EXCEPTION:
            return {HANDLED} | _reads_all(ast.iter_child_nodes(node))
    if isinstance(node, _FUNCTIONS):
        header = [child for child in ast.iter_child_nodes(node) if child not in _body(node)]
        inside = _reads_all(_body(node)) - locals_of(node) - {FIRST_ARGUMENT}
        return _reads_all(header) | inside
    if isinstance(node, COMPREHENSIONS):
        targets = binds(generator.target for generator in node.generators)
        return reads(node.generators[0].iter) | (_reads_all(ast.iter_child_nodes(node)) - targets)
    return _reads_all(ast.iter_child_nodes(node))


def _reads_all(nodes: Iterable[ast.AST]) -> set[str]:
    return {name for node in nodes for name in reads(node)}


def _body(
    node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda | ast.ClassDef,
) -> list[ast.AST]:
    return list(node.body) if isinstance(node.body, list) else [node.body]
