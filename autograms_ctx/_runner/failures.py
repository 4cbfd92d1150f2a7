"""What is kept of a turn that has failed.

The conversation goes back to the turn's last commit, but the world does not. So one more commit
records what cannot be taken back:

- the failure itself, and the tokens that were paid for;
- each tool call that began with no commit to follow it, and the message that led to it;
- that the program has ended, if it stands in a `try` whose `finally` has run, or if it has
  let a time-out escape, as it would at every attempt.
"""

from dataclasses import dataclass, replace

from .._conversation import (
    Conversation,
    Failure,
    Mark,
    ReplyWait,
    ToolUse,
    Unanswered,
    UserMessage,
    mark_for,
    with_mark,
)
from .._errors import WaitTimeout

_TIMED_OUT = (
    "Nothing caught this, so the program has ended. The next message starts it afresh. To go on "
    "after a time-out, catch WaitTimeout around the wait."
)
_CLEANED_UP = (
    "The program was paused in a `try` whose `finally` has now run, so it cannot go on from there. "
    "The next message starts it afresh. To keep its place, catch this error inside the `try`."
)


def earlier_mark(conversation: Conversation, id: Unanswered | None) -> Mark | None:
    """If an attempt with this id has lately failed, its mark has the turn that the sender knew."""
    return id and mark_for(conversation.failed_ids, id.kind + id.message_id)


@dataclass(slots=True, kw_only=True)
class Fallback:
    """What a running turn would leave if it failed now."""

    conversation: Conversation  # As the turn found it, or as it was at the last checkpoint.
    id: Unanswered | None
    seen_turn: int  # The last move that the turn's sender knew of.
    is_unconfirmed: bool = False  # The checkpoint's commit may not have got through.
    is_in_try: bool = False  # The conversation is paused in a `try` that has a `finally`.
    has_cleaned_up: bool = False  # A `finally` has run since.
    message: UserMessage | None = None  # The turn's own, unless the conversation has it.

    def move_to(self, checkpoint: Conversation, *, is_in_try: bool) -> None:
        self.conversation, self.is_in_try, self.message = checkpoint, is_in_try, None
        self.is_unconfirmed = True

    def keep(self, calls: list[ToolUse], failure: Failure, error: BaseException) -> bool:
        """Add the failure. Returns whether more than that, and the tokens, is new to the store."""
        conversation, ending = self.conversation, ""
        conversation.last_failure = failure
        if self.id:
            name = self.id.kind + self.id.message_id
            conversation.failed_ids = with_mark(conversation.failed_ids, name, self.seen_turn)
        self._keep_calls(calls)
        if failure.kind == "timer" and isinstance(error, WaitTimeout):
            ending = _TIMED_OUT
        elif self.is_in_try and self.has_cleaned_up:
            ending = _CLEANED_UP
        if ending:
            error.add_note(ending)
            conversation.restart()
        return bool(calls or ending or self.is_unconfirmed)

    def _keep_calls(self, calls: list[ToolUse]) -> None:
        """Those that a paused loop has are left to it."""
        conversation, pause = self.conversation, self.conversation.pause
        known = [call for loop in pause.loops for call in loop.calls] if pause else []
        calls = [use for use in calls if not any(use.call is call for call in known)]
        if calls and self.message:
            self._keep_message(self.message)
        for use in calls:
            conversation.log.add(replace(use, track=conversation.tracks[-1]))

    def _keep_message(self, message: UserMessage) -> None:
        conversation = self.conversation
        conversation.pause = conversation.hear(message, conversation.pause)
        if (pause := conversation.pause) and isinstance(pause.wait, ReplyWait):
            # Another message must answer by itself. A repeat of this one brings its text again.
            conversation.pause = replace(
                pause, wait=replace(pause.wait, since=len(conversation.log))
            )
        if self.id:
            ids = (*conversation.undelivered.ids, self.id._replace(is_taken=False))
            conversation.undelivered = conversation.undelivered._replace(ids=ids)
