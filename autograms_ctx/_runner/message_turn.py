"""The turn of a user's message."""

import functools

from typing_extensions import override

from .._context import ActiveTurn
from .._conversation import Conversation, EventWait, Pause, ReplyWait, TimeWait, UserMessage, Wait
from .._program import Outcome, on_message
from .program_turn import ProgramTurn
from .result import AutogramResult


class MessageTurn(ProgramTurn):
    """Records the user's message, and runs the program with it."""

    may_restart = True

    @override
    async def without_running(self, conversation: Conversation) -> AutogramResult | None:
        """With no message, there is nothing to go on with. Repeat what the program waits for."""
        if conversation.pause is None or self._is_new(conversation):
            return None
        match wait := conversation.pause.wait:
            case ReplyWait() if conversation.log.user_messages_end <= wait.since:
                text = wait.question
            case EventWait() | TimeWait():
                text = wait.meanwhile
            case _:
                return None
        return self.result(conversation, [text] if text else [], wait.data, finished=False)

    def _is_new(self, conversation: Conversation) -> bool:
        """Whether there is a message, which no checkpoint of a failed turn has recorded."""
        request = self.request
        return bool(request.text or request.attachments) and not self.is_retry(conversation)

    @override
    def wake(self, turn: ActiveTurn, pause: Pause | None) -> tuple[Wait, Outcome] | None:
        conversation, text = turn.conversation, self.request.text
        if self._is_new(conversation):
            track = pause.scopes[-1].tracks[-1] if pause else 0
            conversation.log.add(UserMessage(track, text, self.request.attachments))
        for receipt in conversation.deliveries():
            turn.output.deliver_again(receipt.said)
        conversation.outbox = ()
        return (pause.wait, functools.partial(on_message, pause.wait, text)) if pause else None
