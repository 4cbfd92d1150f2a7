"""A turn that moves the program: from its top or its pause, to its next question or its end."""

import functools
from collections.abc import Coroutine
from typing import Any, assert_never

from typing_extensions import override

from .._context import ActiveTurn, Frame, Session, current_frame
from .._conversation import (
    GLOBALS,
    NOTHING_UNDELIVERED,
    CheckpointWait,
    Conversation,
    Log,
    Pause,
    ReplyWait,
    UserMessage,
    Wait,
)
from .._errors import ResumeError
from .._resume import Reentry, save
from .driver import Stopped, call, resume
from .transaction import Transaction, logger


class MessageTurn(Transaction):
    """Records the user's message, and runs the program with it."""

    @override
    def unanswered(self, conversation: Conversation) -> ReplyWait | None:
        wait = conversation.reply_wait
        if wait is None or self._new_text(conversation):
            return None
        return None if conversation.log.user_text_since(wait.since) else wait

    def _new_text(self, conversation: Conversation) -> str:
        """The message, unless a checkpoint has recorded it in a turn that then failed."""
        is_recorded = self.request.message_id in conversation.undelivered.message_ids
        return "" if is_recorded else self.request.text

    @override
    def start(self, session: Session, turn: ActiveTurn) -> tuple[Frame, Coroutine[Any, Any, Any]]:
        conversation, text = turn.conversation, self._new_text(turn.conversation)
        pause, stack = self._take_stack(turn)
        self.settings.fill_in_defaults(conversation, turn.names)
        if text:
            track = pause.scopes[-1].tracks[-1] if pause else 0
            conversation.log.add(UserMessage(track, text))
        if (undelivered := conversation.undelivered) != NOTHING_UNDELIVERED:
            self.message_ids = tuple(dict.fromkeys(undelivered.message_ids + self.message_ids))
            turn.output.deliver_again(undelivered.said)
        outside = Frame(session, conversation.start_prompt, (0,))
        if pause is None:
            return outside, call(self.settings.root.function)
        outcome = functools.partial(_outcome, pause.wait, conversation.log)
        return outside, resume(stack, pause.scopes, outcome)

    def _take_stack(self, turn: ActiveTurn) -> tuple[Pause | None, list[Reentry]]:
        """Decode the paused program. If it no longer fits the code, restart it or raise."""
        conversation, id = turn.conversation, turn.conversation_id
        try:
            return conversation.pause, conversation.take_stack(turn.names)
        except ResumeError as caught:
            error = caught
        which = f"Conversation {id!r}" if id else "This conversation"
        if self.settings.restart_on_code_change and conversation.pause:
            logger.warning("%s no longer fits the code, so its program restarts. %s", which, error)
            conversation.drop_pause()
            try:
                return None, conversation.take_stack(turn.names)
            except ResumeError as caught:  # It is `user_globals` that does not fit.
                error = caught
        advice = "Put the old code back, or delete the conversation."
        if conversation.pause:
            advice = "Put the old code back, or start the program afresh with "
            advice += 'bot.restart(id) or on_code_change="restart".'
        raise ResumeError(f"{which} no longer fits the code. {error} {advice}") from error.__cause__

    @override
    def finish(self, turn: ActiveTurn, stopped: Stopped | None) -> None:
        conversation = turn.conversation
        if stopped:
            return conversation.advance(stopped.saved, stopped.pause)
        returned = turn.run.result
        if isinstance(returned, str) and returned and [returned] != turn.output.texts()[-1:]:
            turn.output.say(0, str.__str__(returned))
        # A root with no decorator has no scope of its own, and sets the prompt outside all scopes.
        outside = turn.run.context.run(current_frame).system_prompt
        conversation.prompt = outside if turn.root_prompt is None else turn.root_prompt
        saved = save(conversation.user_globals, GLOBALS, turn.names, room=turn.room(None))
        conversation.advance(saved, None)


async def _outcome(wait: Wait, log: Log) -> object:
    """What the await that the program is paused at returns, or raises."""
    match wait:
        case ReplyWait():
            return log.user_text_since(wait.since)
        case CheckpointWait():
            return None
    assert_never(wait)
