"""Reads an argument of a paused await from today's source, where that takes no evaluation.

The source alone shows the value of a literal, of a lambda, and of the name of code or of a
constant, which is written in capitals. Any other argument is what it was when the call began.
"""

import ast
from collections.abc import Mapping
from contextlib import suppress
from types import CellType, FunctionType
from typing import Any

from .._code import nested_code, value_of
from .._compiler import syntax_of
from .._values import cell_contents
from .runtime import RestoredCall

COMPUTED: Any = object()


def written_value(call: RestoredCall, node: ast.expr, variables: Mapping[str, Any]) -> Any:
    """Return the value of `node`, a part of the await of `call`; or `COMPUTED`.

    `variables` has the values that a lambda may capture, besides the locals of `call`.
    """
    if isinstance(node, ast.Lambda):
        outer = call.function.function
        return _lambda(outer, node, {**variables, **call.values}) if call.is_edited else COMPUTED
    with suppress(ValueError, TypeError):
        return ast.literal_eval(node)
    value = value_of(call.function.function, node)
    is_code = isinstance(value, type | FunctionType)
    is_constant = value is not None and ast.unparse(node).rpartition(".")[2].isupper()
    return value if is_code or is_constant else COMPUTED


def captured_by(function: object, outer: FunctionType) -> dict[str, Any]:
    """Return what `function` has captured if it is a lambda in `outer`, for its later versions."""
    own_name = f"{outer.__code__.co_qualname}.<locals>.<lambda>"
    if type(function) is not FunctionType or function.__code__.co_qualname != own_name:
        return {}
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: value for name, cell in cells for value in cell_contents(cell)}


def _lambda(outer: FunctionType, node: ast.Lambda, variables: Mapping[str, Any]) -> Any:
    if node.args.defaults or any(node.args.kw_defaults):
        return COMPUTED
    for code in (x for x in nested_code(outer.__code__) if x.co_name == "<lambda>"):
        syntax = syntax_of(code, code.co_filename)
        place = syntax and (syntax.node.lineno, syntax.node.col_offset)
        if place == (node.lineno, node.col_offset) and variables.keys() >= {*code.co_freevars}:
            cells = tuple(CellType(variables[name]) for name in code.co_freevars)
            return FunctionType(code, outer.__globals__, None, None, cells)
    return COMPUTED
