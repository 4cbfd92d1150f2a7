"""The turn of a user's message."""

import ast
import functools
import hashlib

from typing_extensions import override

from .._context import ActiveTurn
from .._history import Entry, UserMessage
from .._program import digest, on_checkpoint, on_message, on_nothing
from .._state import CheckpointWait, Conversation, EventWait, Pause, ReplyWait, Stack, TimeWait
from .backends import Backend
from .failures import earlier_mark
from .program_turn import Waking
from .result import AutogramResult
from .settings import Settings, TurnRequest
from .timer_turn import AfterDeadlines


class MessageTurn(AfterDeadlines):
    """Records the user's message, and runs the program with it."""

    kind, may_restart = "message", True

    def __init__(self, settings: Settings, backend: Backend, request: TurnRequest) -> None:
        super().__init__(settings, backend, request)
        self._is_empty = not (request.text or request.attachments)
        self.identify(self._content)

    def _content(self) -> str:
        files = (
            x.url or hashlib.sha256(x.data or b"").hexdigest() for x in self.request.attachments
        )
        return digest(self.request.text, *files)

    def _is_repeat(self, conversation: Conversation) -> bool:
        """With no id to go by, whether it is just like the last message, whose turn has failed."""
        last, failure = conversation.log.last_user_message(), conversation.last_failure
        if self.id or not (last and failure and failure.kind == "message"):
            return False
        return (last.text, last.attachments) == (self.request.text, self.request.attachments)

    @override
    def seen_turn(self, conversation: Conversation) -> int:
        if self.request.expect_turn == conversation.moves:
            return conversation.moves
        if earlier := earlier_mark(conversation, self.id):
            return earlier.turn
        return conversation.moves - self.backend.arrival.crosses(conversation)

    @override
    def incoming(self, conversation: Conversation) -> list[Entry]:
        if self.earlier_attempt(conversation):
            return []
        return [UserMessage(0, self.request.text, self.request.attachments)]

    @override
    async def without_running(self, conversation: Conversation) -> AutogramResult | None:
        """With no message, there is nothing to go on with. Repeat what the program waits for."""
        if conversation.pause is None or not self._is_empty or _unsent(conversation):
            return None
        match wait := conversation.pause.wait:
            case ReplyWait() if conversation.log.user_messages_end <= wait.since:
                text = wait.question
            case EventWait() | TimeWait():
                text = wait.meanwhile
            case _:
                return None
        return self.result(conversation, [text] if text else [], wait.data)

    @override
    def wake(self, turn: ActiveTurn, pause: Pause | None, stack: Stack) -> Waking | None:
        conversation, request, fallback = turn.conversation, self.request, self.fallback
        is_question = pause is not None and isinstance(pause.wait, ReplyWait)
        crosses = is_question and fallback.seen_turn < conversation.moves
        if self.earlier_attempt(conversation):
            turn.messages_before = conversation.log.earlier_user_messages_end
        elif not self._is_empty:
            track = pause.scopes[-1].tracks[-1] if pause else 0
            fallback.message = UserMessage(track, request.text, request.attachments, crosses)
            fallback.is_repeat = self._is_repeat(conversation)
            before, pause = (
                pause,
                conversation.hear(fallback.message, pause, is_repeat=fallback.is_repeat),
            )
            fallback.has_abandoned = pause is not before
        for receipt in conversation.deliveries(but=conversation.outbox.sending):
            turn.output.deliver_again(receipt.said)
        if delivered := _unsent(conversation):
            conversation.outbox = conversation.outbox.without(delivered)
        if pause is None:
            return None
        wait = pause.wait
        if isinstance(wait, CheckpointWait) and (self._is_empty or self.is_retry(conversation)):
            return pause, wait, functools.partial(on_checkpoint, wait)
        if self._is_empty and delivered:
            return pause, wait, functools.partial(on_nothing, wait)
        is_answer = not (self._is_empty or fallback.has_abandoned)
        turn.crossed = crosses and is_answer and _uses_answer(pause, stack)
        return pause, wait, functools.partial(on_message, wait, request.text, crossed=turn.crossed)


def _unsent(conversation: Conversation) -> list[str]:
    """The results that an answer begins with. One that is being sent is left to its sender."""
    return [item.message_id for item in conversation.outbox.items if not item.sender]


def _uses_answer(pause: Pause, stack: Stack) -> bool:
    """Under an `approve` it always does, since a tool is to run on the strength of it."""
    innermost, is_approval = stack[0][-1], any(loop.stage == "approve" for loop in pause.loops)
    is_the_librarys = any(frame.depth == len(pause.scopes) for frame in pause.builtins)
    syntax = innermost.function.rewritten.syntax
    is_alone = syntax is not None and isinstance(syntax.parents[innermost.stop.node], ast.Expr)
    return is_approval or is_the_librarys or not is_alone
