"""What is kept of a turn that has failed.

The conversation goes back to the turn's last commit, but the world does not. So one more commit
records what cannot be taken back:

- the failure itself, and the tokens that were paid for;
- each tool call that began with no commit to follow it, and the message that led to it;
- that a tool which had paused has failed after its wait, and so may have had its effects;
- when the turn of a deadline is to be tried again;
- that the program has ended, if it could never go on from that commit.
"""

from dataclasses import dataclass, replace

from .._context import ActiveTurn
from .._errors import ModelError, StoreError, WaitTimeout
from .._history import ToolUse, UserMessage, with_notes
from .._state import (
    Conversation,
    EventWait,
    Failure,
    Mark,
    ReplyWait,
    Unanswered,
    mark_for,
    retry_after,
    with_mark,
)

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


def earlier_mark(conversation: Conversation, id: Unanswered | None) -> Mark | None:
    """If an attempt with this id has lately failed, its mark has the turn that the sender knew."""
    return id and mark_for(conversation.failed_ids, id.key)


def _without_attachments(use: ToolUse) -> ToolUse:
    text = with_notes(use.result.text, use.result.attachments)
    return replace(use, result=replace(use.result, text=text, attachments=()))


@dataclass(slots=True, kw_only=True)
class Fallback:
    """What a running turn would leave if it failed now."""

    conversation: Conversation  # As the turn found it, or as it was at the last checkpoint.
    id: Unanswered | None
    seen_turn: int  # The last move that the turn's sender knew of.
    is_unconfirmed: bool = False  # The checkpoint's commit may not have got through.
    message: UserMessage | None = None  # The turn's own, unless the conversation has it.
    is_repeat: bool = False  # That has no id, but is just like the one whose turn had failed.
    has_abandoned: bool = False  # It came as another message to a tool loop whose turn had failed.
    has_given_up: bool = False  # This was the last attempt at the turn of a deadline.
    is_full: bool = False  # There is no room for all that the turn has added.

    def move_to(self, checkpoint: Conversation, *, is_move: bool) -> None:
        self.conversation, self.message, self.is_unconfirmed = checkpoint, None, True
        self.has_abandoned &= not is_move

    def count_attempt(self, failure: Failure, seconds: float, *, is_polled: bool) -> None:
        """After `seconds`, timers stop. The program ends only if another turn then fails too."""
        conversation = self.conversation
        # A message goes on with a timer's turn that has failed after a checkpoint.
        if failure.kind == "timer" or (conversation.timer_retry and failure.kind != "side"):
            conversation.timer_retry = retry_after(conversation.timer_retry, failure.time, seconds)
            self.has_given_up = conversation.timer_retry.at is None and not is_polled

    def keep(self, turn: ActiveTurn | None, failure: Failure, error: BaseException) -> bool:
        """Add the failure. Returns whether more than that, and the tokens, is new to the store."""
        conversation = self.conversation
        conversation.last_failure = failure
        if self.id:
            conversation.failed_ids = with_mark(
                conversation.failed_ids, self.id.key, self.seen_turn
            )
        has_calls = turn is not None and self._keep_calls(turn, failure)
        if ending := self._ending(turn, failure, error):
            error.add_note(ending)
            conversation.restart()
        return bool(has_calls or ending or self.is_unconfirmed)

    def _keep_calls(self, turn: ActiveTurn, failure: Failure) -> bool:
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
        is_its_own = isinstance(error, Exception) and not isinstance(error, ModelError | StoreError)
        return _FAILS_AGAIN if self.has_abandoned and turn.has_left_loop and is_its_own else ""

    def _mark_failed_call(self, failure: Failure) -> None:
        """Its wait is over, but for a repeat of what ended it. So no deadline is to end it too."""
        if pause := self.conversation.pause:
            wait = pause.wait
            if failure.kind != "timer" and isinstance(wait, ReplyWait | EventWait):
                wait = replace(wait, deadline=None)
            self.conversation.pause = replace(pause, wait=wait, has_failed=True)

    def _keep_message(self, message: UserMessage) -> None:
        conversation = self.conversation
        conversation.pause = conversation.hear(
            message, conversation.pause, is_repeat=self.is_repeat
        )
        if (pause := conversation.pause) and isinstance(pause.wait, ReplyWait):
            # Another message must answer by itself. A repeat of this one brings its text again.
            conversation.pause = replace(
                pause, wait=replace(pause.wait, since=len(conversation.log))
            )
        if self.id:
            ids = (*conversation.undelivered.ids, self.id._replace(is_taken=False))
            conversation.undelivered = conversation.undelivered._replace(ids=ids)
