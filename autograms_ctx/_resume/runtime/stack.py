"""Reads a stack of suspended coroutines, and refuses one that could not be resumed faithfully."""

import gc
import sys
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from types import CellType, CodeType, CoroutineType, FrameType
from typing import Any

from ..._errors import PauseError
from ..compiler import AT, CELLS, GENERATOR, SITE, UNDECORATED, Refusal, Stop
from .function import Resumable
from .running import Run

_SPARE_FRAMES = 150  # The next turn may be called from further down than this one was.


@dataclass(slots=True, kw_only=True)
class Activation:
    """One function that stands at an await, with the values of the locals that it still needs."""

    function: Resumable
    stop: Stop
    values: dict[str, Any]
    frame: FrameType

    def refuse(self, cause: str, remedy: str) -> PauseError:
        return refuse(self.function.function.__code__, self.stop.line, Refusal(cause, remedy))


_SharedCell = tuple[Activation, str, list[CellType]]  # In a list, so that no variable holds it.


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
    if stack and 2 * len(stack) + _SPARE_FRAMES > sys.getrecursionlimit():
        raise stack[-1].refuse(f"{len(stack)} calls are too many to rebuild", "Use a loop.")
    return stack


def _read(frame: Any, awaited: object, function: Resumable | None) -> Activation:
    code: CodeType = frame.f_code
    if function is None or code is not getattr(function.start, "__code__", None):
        raise refuse(code, frame.f_lineno, UNDECORATED)
    variables = frame.f_locals
    if variables.get(AT) is not awaited:
        raise refuse(code, frame.f_lineno, function.rewritten.refusal_at(frame.f_lineno))
    stop = function.rewritten.stops[variables[SITE] - 1]
    values = {x.name: variables[x.variable] for x in stop.locals if x.variable in variables}
    return Activation(function=function, stop=stop, values=values, frame=frame)


def release(stack: Sequence[Activation], run: Run) -> None:
    """End the coroutines, and refuse a closure that lives on with a variable that may yet be set.

    The resumed function gets a new variable, so the two would silently drift apart.
    """
    cells = [cell for call in stack if call.stop.rebound for cell in _shared_cells(call)]
    run.drop()
    if cells:
        _refuse_escaped(stack, cells)


def _shared_cells(call: Activation) -> list[_SharedCell]:
    holder = call.frame.f_locals[CELLS]
    cells = zip(holder.__code__.co_freevars, holder.__closure__, strict=True)
    return [(call, name, [cell]) for name, cell in cells if name in call.stop.rebound]


def _refuse_escaped(stack: Sequence[Activation], cells: list[_SharedCell]) -> None:
    for call in stack:
        call.frame.clear()
        call.frame.f_locals  # noqa: B018  (before 3.13, this empties a copy of them)
    control = [CellType()]
    for call, name, held in cells:
        # A closure may be garbage in a cycle, or a worker thread may be about to drop it.
        for patience in (0, 0.005, 0.05):
            if sys.getrefcount(held[0]) > sys.getrefcount(control[0]):
                time.sleep(patience)
            if sys.getrefcount(held[0]) > sys.getrefcount(control[0]):
                gc.collect()
        if sys.getrefcount(held[0]) > sys.getrefcount(control[0]):
            raise call.refuse(
                f"a nested function that is kept elsewhere shares the variable {name!r}",
                "Pass it the value as an argument, or keep the value in user_globals.",
            )
