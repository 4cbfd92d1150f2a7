"""What is kept of a turn that has failed.

The conversation goes back to the turn's last commit, but the world does not. So one more commit
records what cannot be taken back:

- the failure itself, and the tokens that were paid for;
- each tool call that began with no commit to follow it, and the message that led to it;
- that a tool which had paused has failed after its wait, and so may have had its effects;
- that no rewind may go back past the turn, if it has run a tool or taken a key;
- when the turn of a deadline is to be tried again;
- that the program has ended, if it could never go on from that commit.
"""

import ast
import functools
import sys
from collections.abc import Iterable
from dataclasses import dataclass, replace
from types import FrameType

import anyio

from .._code import own_nodes, value_of
from .._compiler import PausePoint
from .._context import ActiveTurn, frame_var
from .._errors import LimitError, ModelError, StoreError, WaitTimeout
from .._history import ToolUse, UserMessage, with_notes
from .._pausing import Resumable, Unwind
from .._state import Conversation, Failure, Retry, TurnId

_TIMED_OUT = (
    "Nothing caught this, so the program has ended. The next message starts it afresh. To go on "
    "after a time-out, catch WaitTimeout around the wait."
)
_FAILS_AGAIN = (
    "The program has now failed after the same tool loop for two different messages, and no answer "
    "can change what it holds. So it has ended, and the next message starts it afresh."
)
_GIVEN_UP = (
    "The turn of this deadline has been failing for longer than Limits.retry_seconds. So the "
    "program has ended, and the next message starts it afresh."
)
_CLEANED_UP = (
    "The program was paused in a `try` whose `finally` has now run, so it cannot go on from there. "
    "The next message starts it afresh. To keep its place, catch this error inside the `try`."
)


def _without_attachments(use: ToolUse) -> ToolUse:
    text = with_notes(use.result.text, use.result.attachments)
    return replace(use, result=replace(use.result, text=text, attachments=()))


@dataclass(slots=True, kw_only=True)
class Rollback:
    """What the conversation would be if the running turn failed now."""

    conversation: Conversation  # As the turn found it, or as it was at the last checkpoint.
    ids: tuple[TurnId, ...]
    seen_turn: int  # The last move that the turn's sender knew of.
    is_unconfirmed: bool = False  # The checkpoint's commit may not have got through.
    message: UserMessage | None = None  # The turn's message, unless `conversation` has it.
    is_repeat: bool = False  # `message` has no id, but equals the last one, whose turn failed.
    has_abandoned_calls: bool = False  # `message` has ended the calls of an earlier failed turn.
    has_given_up: bool = False  # This was the last attempt at the turn of a deadline.
    before_rewind: Conversation | None = None  # What is stored, while a rewind is uncommitted.
    is_full: bool = False  # There is no room for all that the turn has added.

    def move_to(self, checkpoint: Conversation, *, is_move: bool) -> None:
        """From now on, go back to `checkpoint`, which is about to be committed."""
        self.conversation, self.message, self.is_unconfirmed = checkpoint, None, True
        self.has_abandoned_calls &= not is_move
        self.before_rewind = None

    def count_attempt(self, failure: Failure, seconds: float, *, by_timers: bool) -> None:
        """Put off the next attempt at a deadline's turn, if that is what has failed.

        Timers stop trying after `seconds`. The program ends only if a later attempt, for a user's
        message or for `bot.wake`, fails too.
        """
        conversation = self.conversation
        # A message goes on with a timer's turn that has failed after a checkpoint.
        if failure.kind == "timer" or (conversation.timer_retry and failure.kind != "side"):
            conversation.timer_retry = Retry.after_failure(
                conversation.timer_retry, failure.time, seconds
            )
            self.has_given_up = conversation.timer_retry.at is None and not by_timers

    def add_failure(self, turn: ActiveTurn | None, failure: Failure, error: BaseException) -> bool:
        """Record the failure. Returns whether there is more to commit than it and its tokens."""
        conversation = self.conversation
        conversation.last_failure = failure
        if self.ids:
            conversation.failed_ids = conversation.failed_ids.adding(
                self.ids[0].key, self.seen_turn
            )
        has_calls = turn is not None and self._keep_calls(turn, failure)
        could_go_back = conversation.undo.points or self.before_rewind
        has_ended_undo = bool(could_go_back and turn and not turn.conversation.undo.points)
        if turn and (has_ended_undo or has_calls):  # With calls, its message is kept.
            conversation.undo = turn.conversation.undo
        if ending := self._ending(turn, failure, error):
            error.add_note(ending)
            conversation.restart()
        if has_calls or has_ended_undo or ending or self.is_unconfirmed:
            return True
        if old := self.before_rewind:  # The turn has had no effect, so its rewind has none either.
            old.last_failure, old.usage, self.conversation = failure, conversation.usage, old
        return False

    def _keep_calls(self, turn: ActiveTurn, failure: Failure) -> bool:
        """Record the tokens, and the tool calls that ran. Returns whether there were such calls."""
        conversation = self.conversation
        conversation.usage, pause = turn.conversation.usage, conversation.pause
        known = [call for loop in pause.loops for call in loop.calls] if pause else []
        calls = [x for x in turn.uncommitted_calls.values() if all(x.call is not y for y in known)]
        has_failed_call = turn.has_ended_wait and pause is not None and pause.waits_in_tool
        if (calls or has_failed_call) and self.message:
            self._keep_message(self.message)
        if has_failed_call:
            self._mark_failed_call(failure)
        for use in map(_without_attachments, calls) if self.is_full else calls:
            conversation.log.add(replace(use, track=conversation.tracks[-1]))
        return bool(calls or has_failed_call)

    def _ending(self, turn: ActiveTurn | None, failure: Failure, error: BaseException) -> str:
        """Why the program has to end, if it has."""
        if self.has_given_up:
            return _GIVEN_UP
        if turn is None:
            return ""
        if failure.kind == "timer" and isinstance(error, WaitTimeout):
            return _TIMED_OUT
        if turn.has_cleaned_up:
            return _CLEANED_UP
        if not isinstance(error, Exception) or isinstance(error, ModelError | StoreError):
            return ""  # A cancellation or an outage is no fault of the program's.
        return _FAILS_AGAIN if self.has_abandoned_calls and turn.has_left_loop else ""

    def _mark_failed_call(self, failure: Failure) -> None:
        """Note that a paused tool has failed after its wait ended.

        The message or event that ended the wait may be repeated. But it came in time, so the wait
        must no longer time out.
        """
        if pause := self.conversation.pause:
            wait = pause.wait
            if failure.kind != "timer" and wait.timeout_message is not None:
                wait = replace(wait, deadline=None)
            self.conversation.pause = replace(pause, wait=wait, has_failed=True)

    def _keep_message(self, message: UserMessage) -> None:
        """Log the failed turn's message, so that the calls which it led to have their cause."""
        conversation = self.conversation
        # Another message must answer by itself. A repeat of this one brings its text again.
        conversation.add_unanswered(message, is_repeat=self.is_repeat)
        ids = (*conversation.unfinished.ids, *(id._replace(is_taken=False) for id in self.ids))
        conversation.unfinished = conversation.unfinished._replace(ids=ids)


# The program never goes on inside a `try` whose `finally` has run. A failed turn goes back to its
# last commit, which may be inside such a block. So:
#
# 1. If the model or the store fails in the block, or the turn is cancelled, and no clause of the
#    program could catch that, the cleanup is skipped. The block is still open, as after a pause.
# 2. Otherwise the cleanup runs, and the turn commits before it next asks a model to write.
# 3. If the turn fails before that commit, `Rollback` ends the program.

_Block = ast.Try | ast.With  # The only `with` that may be around a pause is `suppress`.


def watch_cleanups(turn: ActiveTurn, stack: Iterable[tuple[Resumable, PausePoint]]) -> None:
    """The turn's last commit is now at these awaits. Watch the `finally` clauses around them."""
    turn.has_cleaned_up = False
    turn.run.before_cleanups(_OpenBlocks(turn, stack).skips)


class _OpenBlocks:
    """The `try` and `with` blocks that a turn's last commit is inside."""

    def __init__(self, turn: ActiveTurn, stack: Iterable[tuple[Resumable, PausePoint]]) -> None:
        self._turn, self._stack = turn, stack

    @functools.cached_property
    def _blocks(self) -> list[tuple[int, Resumable, _Block]]:
        """The outermost first, each with its function and that function's depth."""
        return [
            (depth, function, block)
            for depth, (function, stop) in enumerate(self._stack, 1)
            for block in _blocks_around(function, stop)
        ]

    def skips(self, running: FrameType) -> bool:
        """Whether to skip the `finally` that the frame `running` has come to."""
        frame = frame_var.get()
        if frame is None or self._turn.status.is_over or not self._turn.run.is_current():
            return False
        # The frame is at the `try` statement's first line or at its last, depending on the Python.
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
        self._turn.conversation.end_undo("cleanup")
        return False


def _interrupts(error: BaseException, block: _Block, running: FrameType) -> bool:
    """Whether `error` is leaving `block`, and might not happen at another attempt."""
    top, passing = error.__traceback__, (ModelError, StoreError, LimitError)
    if top is None or top.tb_frame is not running:
        return False
    is_inside = block.lineno <= (top.tb_lineno or 0) <= (block.end_lineno or 0)
    is_cancelled = type(error) is Unwind or isinstance(error, anyio.get_cancelled_exc_class())
    return is_inside and (is_cancelled or isinstance(error, passing))


def _may_catch(error: object, function: Resumable, block: _Block) -> bool:
    """Whether `block` could stop `error`. If its clauses cannot be read, assume that it could."""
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
    found = (node and value_of(function.function, node) for node in classes)
    return any(not isinstance(cls, type) or isinstance(error, cls) for cls in found)


def _blocks_around(function: Resumable, stop: PausePoint) -> list[_Block]:
    assert function.rewritten.syntax is not None  # It has paused.
    parents, path = function.rewritten.syntax.parents, list[ast.AST]([stop.node])
    while parent := parents.get(path[-1]):
        path.append(parent)
    return [node for node in reversed(path) if isinstance(node, _Block)]
