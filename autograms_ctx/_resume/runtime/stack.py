"""Reads a stack of suspended coroutines, and refuses one that could not be resumed faithfully."""

import sys
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from types import CellType, CodeType, CoroutineType
from typing import Any

from ..._errors import PauseError
from ..compiler import AT, CELLS, GENERATOR, SITE, UNDECORATED, WITH, Refusal, Stop
from .function import Resumable
from .helpers import OtherManager

_SPARE_FRAMES = 150  # The next turn may be called from further down than this one was.


@dataclass(slots=True, kw_only=True)
class Activation:
    """One function that stands at an await, with the values of the locals that it still needs."""

    function: Resumable
    stop: Stop
    values: dict[str, Any]
    variables: Mapping[str, Any]  # All of its locals, needed or not.
    rebound_cells: dict[str, CellType]  # Those that closures share, and that may yet be set.

    def refuse(self, cause: str, remedy: str) -> PauseError:
        return refuse(self.function.function.__code__, self.stop.line, Refusal(cause, remedy))


def refuse(code: CodeType, line: int | None, refusal: Refusal) -> PauseError:
    where = f"{code.co_filename}:{line} in {code.co_qualname}"
    return PauseError(f"Cannot pause at {where}: {refusal.cause}. {refusal.remedy}")


def capture(coroutine: Any, functions: list[Resumable], ours: Collection[int]) -> list[Activation]:
    """Read the coroutines from `coroutine` inwards.

    Each must be the next that is popped off `functions`, but for those that keep no state: `ours`
    has their code's id.
    """
    stack: list[Activation] = []
    arrived = False
    while type(coroutine) is CoroutineType:
        if not (arrived := id(coroutine.cr_code) in ours):
            function = functions.pop() if functions else None
            stack.append(_read(coroutine.cr_frame, coroutine.cr_await, function))
        coroutine = coroutine.cr_await
    if not arrived:
        raise stack[-1].refuse(*GENERATOR)
    _drop_unread_exceptions(stack)
    if stack and 2 * len(stack) + _SPARE_FRAMES > sys.getrecursionlimit():
        raise stack[-1].refuse(f"{len(stack)} calls are too many to rebuild", "Use a loop.")
    return stack


def _drop_unread_exceptions(stack: list[Activation]) -> None:
    """An exception may hold anything, such as a key in a URL. It is kept only to be read."""
    is_read_further_in = False
    for call in reversed(stack):
        for local in call.stop.locals:
            if local.key.startswith(".except") and not (local.required or is_read_further_in):
                call.values[local.name] = None
        syntax = call.function.rewritten.syntax
        is_read_further_in |= bool(syntax and syntax.reads_callers_exception)


def _read(frame: Any, awaited: object, function: Resumable | None) -> Activation:
    code: CodeType = frame.f_code
    if function is None or code is not getattr(function.start, "__code__", None):
        raise refuse(code, frame.f_lineno, UNDECORATED)
    variables = frame.f_locals
    if variables.get(AT) is not awaited:
        raise refuse(code, frame.f_lineno, function.rewritten.refusal_at(frame.f_lineno))
    stop = function.rewritten.stops[variables[SITE] - 1]
    values, cells = {}, {}
    for local in stop.locals:
        if type(variables.get(local.variable)) is OtherManager:
            raise refuse(code, stop.line, WITH)
        if local.variable in variables and not local.repeatable:
            values[local.name] = variables[local.variable]
    if stop.rebound:
        holder = variables[CELLS]
        shared = zip(holder.__code__.co_freevars, holder.__closure__, strict=True)
        cells = {name: cell for name, cell in shared if name in stop.rebound}
    return Activation(
        function=function, stop=stop, values=values, variables=variables, rebound_cells=cells
    )
