"""Which variables a piece of syntax reads and sets.

All of this is about the scope in which the syntax stands. The locals of a nested function do not
count, but the outer variables that a nested function reads do.
"""

import ast
from collections.abc import Iterable

from .._code import body_of, own_nodes

COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)

# Code can read two things without naming them. `reads` reports them under these made-up names.
CURRENT_EXCEPTION = "<the exception being handled>"  # By a bare `raise`, or `sys.exception()`.
FIRST_ARGUMENT = "<the first argument>"  # By `super()`, which looks at `self`.
_SEES_EXCEPTION = {"exception", "exc_info", "format_exc", "print_exc"}


def parameters(arguments: ast.arguments) -> list[str]:
    """Return the names of all parameters, with those of `*args` and `**kwargs` last."""
    named = [*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs]
    return [arg.arg for arg in (*named, arguments.vararg, arguments.kwarg) if arg]


def binds(nodes: Iterable[ast.AST]) -> set[str]:
    """Return the names that `nodes` may set or delete."""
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
    """Return the names that are set or deleted whenever `node` runs to its end.

    For `(a := f()) and (b := g())` that is only `a`, because the second operand may be skipped.
    """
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
    """Return the names of a function's local variables, including its parameters."""
    body = body_of(function)
    declared = [n for n in own_nodes(body) if isinstance(n, ast.Global | ast.Nonlocal)]
    return (binds(body) | set(parameters(function.args))) - {x for n in declared for x in n.names}


def reads(node: ast.AST) -> set[str]:
    """Return the names that `node` may read, at once or later through a closure that it creates."""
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
            return {CURRENT_EXCEPTION}
        case ast.Call(ast.Attribute(attr=name) | ast.Name(name)) if name in _SEES_EXCEPTION:
            return {CURRENT_EXCEPTION} | _reads_all(ast.iter_child_nodes(node))
    if isinstance(node, _FUNCTIONS):
        header = [child for child in ast.iter_child_nodes(node) if child not in body_of(node)]
        inside = _reads_all(body_of(node)) - locals_of(node) - {FIRST_ARGUMENT}
        return _reads_all(header) | inside
    if isinstance(node, COMPREHENSIONS):
        targets = binds(generator.target for generator in node.generators)
        return reads(node.generators[0].iter) | (_reads_all(ast.iter_child_nodes(node)) - targets)
    return _reads_all(ast.iter_child_nodes(node))


def _reads_all(nodes: Iterable[ast.AST]) -> set[str]:
    return {name for node in nodes for name in reads(node)}
