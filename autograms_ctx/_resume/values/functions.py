"""Lambdas and nested functions, which have no name to be found by.

One is stored as the function that it is written in, which of that function's it is, and the
variables that it has captured. Its code always comes from today's program, never from the data.
"""

import ast
import inspect
from types import CellType, CodeType, FunctionType
from typing import Any

from ..._user_code import nested_code
from ..compiler import syntax_of
from ..errors import CannotEncode, CannotResolve
from ..positions import Speller
from .kinds import Kind, define

_ATTRIBUTES = ("__name__", "__qualname__", "__doc__")  # `functools.wraps` may have set them.


def function_parts(function: FunctionType, outer: Any) -> list[Any]:
    """What `function` is stored as, if it is written inside `outer`."""
    code = function.__code__
    if (key := _key(code)) is None:
        raise CannotEncode(f"{code.co_qualname}, whose source is not at hand", NAME_IT)
    state = {name: getattr(function, name) for name in _ATTRIBUTES} | function.__dict__
    return [
        outer,
        key,
        function.__defaults__,
        function.__kwdefaults__,
        state,
        *(function.__closure__ or ()),
    ]


def _key(code: CodeType) -> str | None:
    """A `def` is known by its name, and so may be edited. A lambda is known by its text."""
    syntax = syntax_of(code, code.co_filename)
    if syntax is None:
        return None
    return f"{code.co_name} {','.join(code.co_freevars)} {Speller(()).text(syntax.node)}"


def _function(outer: Any, key: str, defaults: Any, keywords: Any, state: Any, *cells: Any) -> Any:
    outer, name = inspect.unwrap(outer), key.partition(" ")[0]
    _, *inner = nested_code(outer.__code__)
    named = [(code, _key(code) or "") for code in inner if code.co_name == name]
    found = [code for code, its_key in named if its_key == key]
    if not found and len(named) == 1 and name != "<lambda>":
        found = [code for code, its_key in named if its_key.split(" ")[:2] == key.split(" ")[:2]]
    if not found:
        what = "a lambda" if name == "<lambda>" else f"the function {name}"
        raise CannotResolve(f"{what} in {outer.__qualname__} is gone, or has changed")
    function = FunctionType(found[0], outer.__globals__, None, defaults, cells)
    function.__kwdefaults__ = keywords
    function.__annotations__ = _annotations(found[0])
    for attribute, value in state.items():
        setattr(function, attribute, value)
    return function


def _annotations(code: CodeType) -> dict[str, str]:
    """Its parameters' types, as text from today's source. A tool's schema is made from them."""
    syntax = syntax_of(code, code.co_filename)
    nodes = ast.iter_child_nodes(syntax.node.args) if syntax else ()
    return {n.arg: ast.unparse(n.annotation) for n in nodes if type(n) is ast.arg and n.annotation}


def cell_contents(cell: CellType) -> list[Any]:
    """A list of the cell's one value, or an empty one."""
    try:
        return [cell.cell_contents]
    except ValueError:
        return []


def _fill_cell(cell: CellType, parts: list[Any]) -> None:
    for value in parts:
        cell.cell_contents = value


NAME_IT = "Give it a name at the top of a module, or make it only after the pause."
# The encoder finds the outer function, and so makes the parts itself.
FUNCTION = define(Kind("function", lambda _: [], _function, frozen=False))
CELL = define(Kind("cell", cell_contents, CellType, _fill_cell), CellType)
