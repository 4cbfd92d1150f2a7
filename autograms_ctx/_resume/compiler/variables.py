"""Which names a piece of syntax reads and binds in the scope that it stands in."""

import ast
from collections.abc import Iterable, Iterator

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
