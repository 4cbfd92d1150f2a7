"""Finds a prompt that is given as text above an endless loop, where no deploy will reach it."""

import ast
from collections.abc import Iterator

from .._program import append_system_prompt, set_system_prompt
from .._resume import own_nodes
from .functions import Place, ProgramFunction
from .outline import Outline
from .tools import has_any

_NOTE = (
    "this prompt is stored as text, and the loop below never ends, so a conversation will never "
    "see a change to it. Give a function that returns the text."
)


def frozen_prompts(outline: Outline) -> Iterator[tuple[Place, str]]:
    for function in outline.functions:
        loops = list(_endless(outline, function, {function}))
        for call in function.calls():
            is_prompt = _calls(outline, function, call, set_system_prompt, append_system_prompt)
            given = [*call.args, *(keyword.value for keyword in call.keywords)]
            is_above = any(call.lineno < loop.lineno for loop in loops)
            if is_prompt and is_above and any(_is_text(function, node) for node in given):
                yield function.place(call.lineno), _NOTE


def _endless(
    outline: Outline, function: ProgramFunction, seen: set[ProgramFunction]
) -> Iterator[ast.While | ast.Call]:
    """Its loops that pause for ever under one prompt, and its calls of functions that have one."""
    pauses = {stop.node for stop in outline.pauses_in(function)}
    for loop in own_nodes(function.node.body if function.node else []):
        if isinstance(loop, ast.While) and getattr(loop.test, "value", None) in (True, 1):
            inside = list(own_nodes(loop.body))
            is_set_again = any(_calls(outline, function, x, set_system_prompt) for x in inside)
            if not (pauses.isdisjoint(inside) or is_set_again or _can_end(inside)):
                yield loop
    for call in function.calls():
        callees = outline.callees(function, call.func)
        for other in outline.functions:
            if other not in seen and any(other.outer is callee for callee in callees):
                seen.add(other)
                if any(_endless(outline, other, seen)):
                    seen.remove(other)  # Another call of it counts too.
                    yield call


def _can_end(inside: list[ast.AST]) -> bool:
    loops = [node for node in inside if isinstance(node, ast.For | ast.AsyncFor | ast.While)]
    nested = {node for loop in loops for node in own_nodes(loop.body)}
    return any(
        isinstance(node, ast.Return) or (isinstance(node, ast.Break) and node not in nested)
        for node in inside
    )


def _calls(outline: Outline, function: ProgramFunction, node: ast.AST, *targets: object) -> bool:
    callees = outline.callees(function, node.func) if isinstance(node, ast.Call) else []
    return has_any(callees, targets)


def _is_text(function: ProgramFunction, node: ast.expr) -> bool:
    match node:
        case ast.Name(name):
            return isinstance(function.names.get(name), str)
        case ast.IfExp(_, yes, no):
            return _is_text(function, yes) or _is_text(function, no)
    return isinstance(node, ast.Constant | ast.JoinedStr | ast.BinOp | ast.Call)
