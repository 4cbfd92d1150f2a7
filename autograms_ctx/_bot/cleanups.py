"""The program never goes on inside a `try` whose `finally` has run.

A turn that fails goes back to its last commit, which may be in such a block. So:

1. If the model or the store fails in the block, or the turn is cancelled, and the program has no
   clause that could catch that, the cleanup is skipped. The block is still open, as after a pause.
2. Otherwise the cleanup runs. The turn then commits before it next asks a model to write.
3. If it fails before it has got that far, `failures` ends the program.
"""

import ast
import builtins
import functools
import sys
from collections.abc import Iterable
from types import FrameType

import anyio

from .._compiler import Stop, own_nodes
from .._context import ActiveTurn, frame_var
from .._errors import LimitError, ModelError, StoreError
from .._pausing import Resumable, Unwind, named_by

_Block = ast.Try | ast.With  # No other `with` than `suppress` can be around a pause.


def watch_cleanups(turn: ActiveTurn, stack: Iterable[tuple[Resumable, Stop]]) -> None:
    """From now on, the turn's last commit stands at those awaits."""
    turn.has_cleaned_up = False
    turn.run.before_cleanups(_OpenBlocks(turn, stack).skips)


class _OpenBlocks:
    """The blocks around each await of the stack that a turn's last commit has."""

    def __init__(self, turn: ActiveTurn, stack: Iterable[tuple[Resumable, Stop]]) -> None:
        self._turn, self._stack = turn, stack

    @functools.cached_property
    def _blocks(self) -> list[tuple[int, Resumable, _Block]]:
        """The outermost first, each with its function and the depth of that."""
        return [
            (depth, function, block)
            for depth, (function, stop) in enumerate(self._stack, 1)
            for block in _blocks_around(function, stop)
        ]

    def skips(self, running: FrameType) -> bool:
        """`running` is about to run the `finally` of the `try` on its current line."""
        frame = frame_var.get()
        if frame is None or self._turn.status.is_over or not self._turn.run.is_current():
            return False
        # The call that asks has the whole statement's lines. Pythons differ in which they report.
        found = [
            place
            for place, (depth, _, x) in enumerate(self._blocks)
            if depth == frame.depth and getattr(x, "finalbody", None)
            if running.f_lineno in (x.lineno, x.end_lineno)
        ]
        if not found:
            return False
        error, outward = sys.exception(), self._blocks[: found[-1] + 1]
        is_interrupted = error is not None and _interrupts(error, outward[-1][2], running)
        if is_interrupted and not any(_may_catch(error, *x[1:]) for x in outward):
            return True
        self._blocks, self._turn.has_cleaned_up = outward[:-1], True
        return False


def _interrupts(error: BaseException, block: _Block, running: FrameType) -> bool:
    """Whether `error` is leaving `block`, and is one that another attempt need not meet."""
    top, passing = error.__traceback__, (ModelError, StoreError, LimitError)
    if top is None or top.tb_frame is not running:
        return False
    is_inside = block.lineno <= (top.tb_lineno or 0) <= (block.end_lineno or 0)
    is_cancelled = type(error) is Unwind or isinstance(error, anyio.get_cancelled_exc_class())
    return is_inside and (is_cancelled or isinstance(error, passing))


def _may_catch(error: object, function: Resumable, block: _Block) -> bool:
    if isinstance(error, Unwind):
        return False
    if isinstance(block, ast.With):
        return True
    jumps = ast.Return, ast.Break, ast.Continue
    if any(isinstance(node, jumps) for node in own_nodes(block.finalbody)):
        return True
    classes = [
        x for handler in block.handlers for x in getattr(handler.type, "elts", [handler.type])
    ]
    found = (node and _class_at(function, node) for node in classes)
    return any(not isinstance(cls, type) or isinstance(error, cls) for cls in found)


def _class_at(function: Resumable, node: ast.expr) -> object:
    return named_by(function, node) or vars(builtins).get(getattr(node, "id", ""))


def _blocks_around(function: Resumable, stop: Stop) -> list[_Block]:
    assert function.rewritten.syntax is not None  # It has paused.
    parents, path = function.rewritten.syntax.parents, list[ast.AST]([stop.node])
    while parent := parents.get(path[-1]):
        path.append(parent)
    return [node for node in reversed(path) if isinstance(node, ast.Try | ast.With)]
