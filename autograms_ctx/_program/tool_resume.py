"""The tools that a paused loop goes on with: those that today's code gives it, where it can tell.

So a deploy that takes a tool off the list, or gives it an `approve`, holds from the next call on.
The list is read from the source of the paused await. A part that would run the program's own code
again, or needs a local that was not stored, is not read. The stored tools then stand in for it.
"""

import ast
import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from .._conversation import PausedLoop
from .._errors import ResumeError, TurnError
from .._resume import Reentry, callee_of, cell_contents, reads
from .._tools import identity_of, known_tools, refitted, tool
from .tool_calls import tool_named
from .tool_loop import ToolLoop
from .turn_access import get_deps, get_turn

_INERT = (ast.List, ast.Tuple, ast.Starred, ast.Attribute, ast.Constant, ast.keyword, ast.Load)
_WITHOUT_EFFECTS = (tool, get_deps, get_turn, functools.partial)


def loop_again(stored: PausedLoop, held: Sequence[Any], caller: Reentry) -> ToolLoop:
    """`held` has what the loop held, or in its place the reason that it no longer loads."""
    model, values, *items = held
    if any(isinstance(x, ResumeError) and x.cause == "this turn has no deps" for x in items):
        raise TurnError(  # To go on would lose those tools, as if a deploy had removed them.
            "The paused program has a tool from its deps, and this turn has none. Pass them with "
            "every turn: bot.reply(text, deps=...), and likewise to send_event() and run_timers()."
        )
    tools = [item for item in items if not isinstance(item, ResumeError)]
    loop = ToolLoop(replace(stored), tools, model)
    loop.values = None if isinstance(values, ResumeError) else values
    loop.todays_tools = functools.cache(_Source(caller, stored.purpose, tools).tools)
    return loop


def lost_approval(stored: PausedLoop, held: Sequence[Any], caller: Reentry) -> str | None:
    """Why a call that waits for its approval could not run, if that is certain before its turn."""
    if stored.stage != "approve":
        return None
    name = stored.calls[0].name
    try:
        loop = loop_again(stored, held, caller)
        if (tools := known_tools(loop.todays_tools())) is None:
            return None
        if (found := tool_named(tools, name)) is None:
            return f"there is no longer a tool {name!r}"
        wrong = ["they no longer load"] if loop.values is None else refitted(found, loop.values)[1]
    except Exception:  # The list or a default needs what only a turn has, such as its deps.
        return None
    return f"its arguments no longer fit {name!r}: {'; '.join(wrong)}" if wrong else None


class _Source:
    """The `tools=` of a paused await, with the variables that it can be read with."""

    def __init__(self, caller: Reentry, purpose: str, stored: list[Any]) -> None:
        self._call, self._purpose, self._stored = caller.stop.node.value, purpose, stored
        function = caller.function.function
        code = function.__code__
        self._own = {*code.co_varnames, *code.co_cellvars, *code.co_freevars}
        self._file, self._globals = code.co_filename, function.__globals__
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        self._locals = {
            name: x for name, cell in cells for x in cell_contents(cell)
        } | caller.values

    def tools(self) -> Sequence[Any]:
        if not isinstance(self._call, ast.Call) or callee_of(self._call) != self._purpose:
            return self._stored
        given = {keyword.arg: keyword.value for keyword in self._call.keywords}
        if "tools" not in given:
            return self._stored if None in given else ()
        parts = _parts(given["tools"])
        read = [self._value(ast.List([x], ast.Load())) for x in parts if self._is_inert(x)]
        found = [item for items in read for item in items]
        if len(read) == len(parts):
            return found
        known = set(map(identity_of, found))
        return found + [item for item in self._stored if identity_of(item) not in known]

    def _value(self, node: ast.expr) -> Any:
        code = compile(ast.fix_missing_locations(ast.Expression(node)), self._file, "eval")
        return eval(code, self._globals | self._locals)

    def _is_inert(self, node: ast.AST) -> bool:
        if isinstance(node, ast.Name):
            return node.id in (self._locals if node.id in self._own else self._globals)
        if isinstance(node, ast.Attribute) and node.attr.startswith("__"):  # Its class renames it.
            return False
        if isinstance(node, ast.Lambda):
            return not node.args.defaults and reads(node) & self._own <= self._locals.keys()
        if not all(map(self._is_inert, ast.iter_child_nodes(node))):
            return False
        if isinstance(node, ast.Call):
            return any(self._value(node.func) is x for x in _WITHOUT_EFFECTS)
        return isinstance(node, _INERT)


def _parts(node: ast.expr) -> list[ast.expr]:
    """The items of a list. Whatever is not written as one counts as one starred item."""
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
        return _parts(node.left) + _parts(node.right)
    if isinstance(node, ast.Constant):
        return []
    return node.elts if isinstance(node, ast.List | ast.Tuple) else [ast.Starred(node, ast.Load())]
