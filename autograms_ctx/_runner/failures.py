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
    ReplyWait,
    ToolUse,
    Unanswered,
    UserMessage,
)

TIMED_OUT = (
    "Nothing caught this, so the program has ended. The next message starts it afresh. To go on "
    "after a time-out, catch WaitTimeout around the wait."
)
CLEANED_UP = (
    "The program was paused in a `try` whose `finally` has now run, so it cannot go on from there. "
    "The next message starts it afresh. To keep its place, catch this error inside the `try`."
)


@dataclass(slots=True)
class Fallback:
    """The conversation as the turn found it, or as it was at the turn's last checkpoint."""

    conversation: Conversation
    is_unconfirmed: bool = False  # The checkpoint's commit may not have got through.
    is_in_try: bool = False  # It is paused in a `try` that has a `finally`.
    message: UserMessage | None = None  # The turn's own, unless the conversation has it.

    def keep_calls(self, calls: list[ToolUse], id: Unanswered | None) -> None:
        """Add the message, whose id is `id`, and those of the calls that it does not know of."""
        conversation, pause = self.conversation, self.conversation.pause
        known = [call for loop in pause.loops for call in loop.calls] if pause else []
        calls = [use for use in calls if not any(use.call is call for call in known)]
        if calls and self.message:
            self._keep_message(self.message, id)
        for use in calls:
            conversation.log.add(replace(use, track=conversation.tracks[-1]))

    def _keep_message(self, message: UserMessage, id: Unanswered | None) -> None:
        conversation = self.conversation
        conversation.pause = conversation.hear(message, conversation.pause)
        if (pause := conversation.pause) and isinstance(pause.wait, ReplyWait):
            # Another message must answer by itself. A repeat of this one brings its text again.
            conversation.pause = replace(
                pause, wait=replace(pause.wait, since=len(conversation.log))
            )
        if id:
            ids = (*conversation.undelivered.ids, id._replace(is_taken=False))
            conversation.undelivered = conversation.undelivered._replace(ids=ids)
