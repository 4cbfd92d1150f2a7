"""Which of a function's arguments and variables may hold tools."""

import ast
import functools

from .definitions import Function, Scope
from .flow import called
from .spelling import callee_of

_WITHOUT_TOOLS = ("reply", "wait_for_event", "wait_until", "checkpoint")
_OPTIONS = {"instruction", "data", "label", "timeout"}
_OPTIONS |= {"model", "max_turns", "temperature", "max_tokens"}


def tool_arguments(call: ast.expr, scope: Scope) -> list[ast.expr]:
    """The callee may be an alias, or a helper that has the loop."""
    if not isinstance(call, ast.Call) or callee_of(call) in _WITHOUT_TOOLS:
        return []
    keywords = [k.value for k in call.keywords if k.arg not in _OPTIONS]
    if called(call, scope):
        return [*call.args, *keywords]
    return [call.func, *keywords]  # It may be a `partial` that has them.


@functools.lru_cache(maxsize=1024)
def tool_variables(scope: Scope, *, by_helpers: bool = True) -> list[str]:
    """The variables and parameters whose values become `tools=`, or items of it."""
    todo = [x for call in _awaited_calls(scope) for x in _given(call, scope, by_helpers)]
    names: list[str] = []
    for node in todo:
        if not isinstance(node, ast.Name):
            todo += _items_of(node)
        elif node.id not in names and (
            own := [x for x in scope.bindings(node) if x.scope is scope]
        ):
            names.append(node.id)
            todo += [binding.value for binding in own if binding.value]
    return sorted(names)


def _awaited_calls(scope: Scope) -> list[ast.Call]:
    awaited = [node.value for node in ast.walk(scope.node) if isinstance(node, ast.Await)]
    return [node for node in awaited if isinstance(node, ast.Call)]


def _given(call: ast.Call, scope: Scope, by_helpers: bool) -> list[ast.expr]:
    """What `call` is given as tools, itself or by way of one helper."""
    helpers = called(call, scope)
    given = [k.value for k in call.keywords if k.arg == "tools" or not (k.arg or helpers)]
    for helper in helpers if by_helpers else ():
        assert isinstance(helper.node, Function)
        wanted, declared = tool_variables(helper, by_helpers=False), helper.node.args
        names = [x.arg for x in (*declared.posonlyargs, *declared.args)]
        names = names[1:] if names[:1] in (["self"], ["cls"]) else names
        pairs = [*zip(names, call.args, strict=False), *((k.arg, k.value) for k in call.keywords)]
        given += [value for name, value in pairs if name in wanted]
    return given


def _items_of(node: ast.expr) -> list[ast.expr]:
    """The parts of `node` that are tools or lists of them, and not values that are bound to one."""
    match node:
        case ast.List(items) | ast.Tuple(items) | ast.BoolOp(_, items) | ast.Dict(_, items):
            return items
        case ast.BinOp(first, _, second) | ast.IfExp(_, first, second):
            return [first, second]
        case ast.Starred(value) | ast.Subscript(value):
            return [value]
        case ast.Call(_, arguments) if callee_of(node) in ("tool", "partial", "list", "tuple"):
            return arguments[:1]
        case ast.ListComp(_, loops):
            return [loop.iter for loop in loops]
    return []
