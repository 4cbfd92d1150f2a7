"""Gives a parameter that is new since the pause its default, where that is surely right."""

import ast
import inspect
from collections.abc import Collection

from ..compiler import Local, Stop, argument_chains, own_nodes, parameters
from ..positions import Position, callee_of
from .function import Resumable

NO_DEFAULT = inspect.Parameter.empty


def default_of(function: Resumable, stop: Stop, local: Local) -> object:
    """`NO_DEFAULT` too if the function may have set the parameter again by then."""
    parameter = inspect.signature(function.function).parameters.get(local.variable)
    assert function.rewritten.syntax is not None
    is_set_again = any(
        isinstance(node, ast.Name)
        and node.id == local.name
        and not isinstance(node.ctx, ast.Load)
        and node.lineno <= stop.line
        for node in own_nodes(function.rewritten.syntax.node.body)  # type: ignore[arg-type]
    )
    return NO_DEFAULT if parameter is None or is_set_again else parameter.default


def is_new(function: Resumable, name: str, old: Position, passed: Collection[str] | None) -> bool:
    """Whether the stored call cannot have been given a value for that parameter, by any name.

    A position of version 1 does not list the parameters. Then `passed` decides: those that today's
    caller gives, or None if that cannot be told.
    """
    if not old.parameters:
        return passed is not None and name not in passed
    assert function.rewritten.syntax is not None
    before = set(old.parameters[1:-1].split())
    return name not in before and before <= set(parameters(function.rewritten.syntax.node.args))


def passed_at(stop: Stop, function: Resumable) -> set[str] | None:
    """The parameters of `function` that a caller may give at `stop`, if its source shows that."""
    call, syntax = stop.node.value, function.rewritten.syntax
    if not isinstance(call, ast.Call) or callee_of(call) != function.function.__name__:
        return None
    if any(isinstance(x, ast.Starred) for x in call.args) or any(not k.arg for k in call.keywords):
        return None
    assert syntax is not None
    ways = {False, isinstance(call.func, ast.Attribute)}
    return {name for way in ways for name in argument_chains(call, syntax, is_bound=way)}
