"""Reads an argument of a paused await from today's source, where that takes no evaluation.

The source alone shows the value of a literal, of a global name and of a lambda. Any other argument
was computed when the call began, and only its stored value can tell.
"""

import ast
from collections.abc import Mapping
from contextlib import suppress
from types import CellType, FunctionType
from typing import Any

from .._code import nested_code, value_of
from .._compiler import syntax_of
from .runtime import RestoredCall

COMPUTED: Any = object()


def written_value(call: RestoredCall, node: ast.expr, variables: Mapping[str, Any]) -> Any:
    """Return the value of `node`, a part of the await of `call`; or `COMPUTED`.

    `variables` has the values that a lambda may capture, besides the locals of `call`.
    """
    if isinstance(node, ast.Lambda):
        return _lambda(call.function.function, node, {**variables, **call.values})
    with suppress(ValueError, TypeError):
        return ast.literal_eval(node)
    value = value_of(call.function.function, node)
    return COMPUTED if value is None else value


def captured_by(function: object) -> dict[str, Any]:
    """Return the variables that a lambda has captured, for a later version of it to have."""
    found = {}
    if type(function) is FunctionType and function.__name__ == "<lambda>":
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            with suppress(ValueError):  # The cell is empty.
                found[name] = cell.cell_contents
    return found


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
