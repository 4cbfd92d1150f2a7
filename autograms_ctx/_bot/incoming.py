"""The cause of a turn for a user's message: one that a caller gives, or some from the inbox."""

import ast
from collections.abc import Iterable, Sequence
from dataclasses import replace

from typing_extensions import override

from .._arguments import check_id, check_text, describe
from .._context import ActiveTurn
from .._errors import StaleTurnError
from .._history import (
    Attachment,
    BotMessage,
    Choice,
    Entry,
    Message,
    UserMessage,
    as_message,
    as_one,
    check_attachments,
    check_message_id,
    digest_of,
)
from .._limits import Limits, exceeded
from .._program import Waking, digest
from .._state import CheckpointWait, Conversation, Delivery, Letter, Pause, ReplyWait, Stack, TurnId
from .backends import Backend
from .causes import Cause, Shortcut
from .failures import Rollback


def checked_letter(
    text: str | None,
    limits: Limits,
    now: float,
    message_id: str | None = None,
    attachments: Iterable[Attachment] = (),
    author: str | None = None,
    choice: str | Choice | None = None,
) -> Letter:
    """Check the arguments that make up a user's message."""
    text = "" if text is None else check_text(text, "A user message")
    if len(text) > limits.message_chars:
        raise exceeded(limits, "message_chars", f"The message has {len(text):,} characters")
    files = check_attachments(attachments, limits)
    id = "" if message_id is None else check_message_id(message_id)
    author = None if author is None else check_id(author, "author")
    token = choice.token if isinstance(choice, Choice) else choice
    if token is not None:
        if not isinstance(token, str):
            raise TypeError(f"choice must be a Choice or its token, not {describe(choice)}.")
        if files:
            raise ValueError(
                "A choice cannot have attachments. Give them in a message of their own."
            )
    letter = Letter(
        message=UserMessage(0, text, files, id=id, time=now, author=author), choice=token
    )
    if id:
        parts = [text, *(file.url or digest_of(file) for file in files)]
        parts = parts if token is None else ["", f"choice {token}"]
        letter.content = digest(*parts, *([] if author is None else [f"by {author}"]))[:16]
    return letter


def turn_id(letter: Letter) -> TurnId:
    return TurnId(letter.message.id, Incoming.kind, letter.content)


def with_label(letter: Letter, conversation: Conversation) -> Letter:
    """Return a choice with its label as its text. Raises unless it fits the current question."""
    assert letter.choice is not None
    choice = (wait := conversation.reply_wait) and wait.choice(letter.choice)
    if not choice:
        raise StaleTurnError(
            "This choice is not one of the current question's, so nothing was recorded. Its "
            "question may have been answered already. Drop it, or tell the user it is too late."
        )
    if letter.message.text not in ("", choice.label):
        raise ValueError(
            "A choice answers with its label. Give other text in a message of its own."
        )
    return replace(letter, message=replace(letter.message, text=choice.label))


class Incoming(Cause):
    """A user's message. It starts the program, or goes to the await that it is paused at."""

    kind = "message"

    def __init__(
        self,
        letters: Sequence[Letter],
        *,
        deps: object = None,
        expect_turn: int | None = None,
        sender_saw: int | None = None,
    ) -> None:
        """`sender_saw` is the last move that the sender could know of, if the caller can tell."""
        super().__init__(deps, letters[0].message.id or None)
        self.expect_turn, self.arrived = expect_turn, letters[0].message.time
        self.sender_saw = sender_saw
        self._ids = tuple(map(turn_id, letters)) if self.message_id else ()
        self.id = self._ids[0] if self._ids else None
        self._take(letters)

    def _take(self, letters: Sequence[Letter]) -> None:
        self.letters, parts = letters, [letter.message for letter in letters]
        self._parts = [part for part in parts if part.text or part.attachments] or parts[:1]
        message = self._parts[0] if len(self._parts) == 1 else as_one(self._parts)
        self.text, self._is_choice = message.text, letters[0].choice is not None
        self._is_empty = not (message.text or message.attachments)

    @property
    @override
    def ids(self) -> tuple[TurnId, ...]:
        return self._ids

    def _check_choice(self, conversation: Conversation) -> None:
        if self._is_choice and not self.is_retry(conversation):
            self._take([with_label(self.letters[0], conversation)])

    @override
    async def shortcut(self, conversation: Conversation, backend: Backend) -> Shortcut | None:
        """An empty message gives a waiting program nothing to go on with, and gets a reminder."""
        self._check_choice(conversation)
        if conversation.pause is None or not self._is_empty or _unsent(conversation):
            return None
        wait = conversation.pause.wait
        has_answer = isinstance(wait, ReplyWait) and conversation.log.user_messages_end > wait.since
        if has_answer or isinstance(wait, CheckpointWait):
            return None
        return Shortcut(_reminder(conversation, conversation.pause), wait.data)

    @override
    def seen_turn(self, conversation: Conversation, backend: Backend) -> int:
        if self._is_choice or self.expect_turn == conversation.moves:
            return conversation.moves
        if (earlier := self.seen_at_first_attempt(conversation)) is not None:
            return earlier
        if self.sender_saw is not None:
            return self.sender_saw
        return conversation.moves - backend.arrival.crosses(conversation)

    @override
    def new_entries(self, conversation: Conversation) -> list[Entry]:
        return [] if self._is_empty or self.earlier_attempt(conversation) else list(self._parts)

    @override
    def wake(
        self, turn: ActiveTurn, pause: Pause | None, stack: Stack, rollback: Rollback
    ) -> Waking | None:
        conversation = turn.conversation
        is_question = pause is not None and isinstance(pause.wait, ReplyWait)
        crosses = is_question and rollback.seen_turn < conversation.moves
        if pause and self._is_choice and isinstance(pause.wait, ReplyWait):
            pause = replace(pause, wait=replace(pause.wait, since=len(conversation.log)))
        if self.earlier_attempt(conversation):  # The log has this message already.
            turn.messages_before = conversation.log.earlier_user_messages_end
        elif not self._is_empty:
            message = as_one(self._parts, pause.scopes[-1].tracks[-1] if pause else 0, crosses)
            rollback.message, rollback.is_repeat = message, self._is_repeat(conversation)
            after = conversation.add_message(message, pause, is_repeat=rollback.is_repeat)
            rollback.has_abandoned_calls, pause = after is not pause, after
        # The answer begins with what the user has yet to get, unless that is left to `send`.
        if delivered := [x for x in _unsent(conversation) if x.is_set_aside or not turn.is_pushed]:
            for receipt in filter(None, map(conversation.receipt_of, delivered)):
                turn.output.deliver_again(receipt.said)
            conversation.outbox = conversation.outbox.without([x.message_id for x in delivered])
        if pause is None:
            return None
        is_checkpoint = isinstance(pause.wait, CheckpointWait)
        if is_checkpoint and (self._is_empty or self.is_retry(conversation)):
            return Waking.by_retry(pause)
        if self._is_empty and (delivered or turn.is_pushed or not self.has_caller):
            return Waking.to_wait_again(pause)
        is_answer = not (self._is_empty or rollback.has_abandoned_calls)
        turn.crossed = crosses and is_answer and _uses_answer(pause, stack)
        return Waking.by_message(pause, self.text, crossed=turn.crossed)

    def _is_repeat(self, conversation: Conversation) -> bool:
        """With no id to go by: whether it is just like the last message, whose turn has failed."""
        failure = conversation.last_failure
        if self.id or not (failure and failure.kind == "message"):
            return False
        last, new = conversation.log.last_user_message(), self._parts[0]
        return bool(last) and _content(last) == _content(new)


def _content(message: UserMessage | None) -> object:
    return message and (message.text, message.attachments, message.author)


class Submitted(Incoming):
    """Letters from the inbox that make one turn. What their sender knew is written on them."""

    has_caller = False

    @override
    async def shortcut(self, conversation: Conversation, backend: Backend) -> Shortcut | None:
        """A choice that fitted when it was submitted, like a second tap, may no longer fit."""
        try:
            self._check_choice(conversation)
        except StaleTurnError:
            self.log_unanswered(conversation, crossed=True)
            return Shortcut([], None, has_changes=True)
        return None

    @override
    def seen_turn(self, conversation: Conversation, backend: Backend) -> int:
        moves = conversation.moves
        return moves - 1 if crosses(self.letters[0], conversation) else moves

    @override
    def after_run(self, turn: ActiveTurn, answered: Iterable[TurnId]) -> None:
        super().after_run(turn, answered)
        turn.conversation.inbox_retry = None

    def log_unanswered(self, conversation: Conversation, *, crossed: bool = False) -> None:
        """Keep the messages in the history, although the program will not get them."""
        if not (self.earlier_attempt(conversation) or self._is_empty):
            message = as_one(self._parts, conversation.tracks[-1], crossed)
            conversation.add_unanswered(message, is_repeat=True)
        own = {id.key for id in self.ids}
        others = tuple(id for id in conversation.unfinished.ids if id.key not in own)
        conversation.unfinished = conversation.unfinished._replace(ids=others)
        conversation.inbox_retry = None


def crosses(letter: Letter, conversation: Conversation) -> bool:
    """Whether a letter was submitted before the user could see what the last move said."""
    if letter.choice is not None:  # Only someone who has seen the question has its token.
        return False
    if letter.moved_at != conversation.moved_at:  # Another move, even if `save` kept the count.
        return True
    was_sent_later = letter.is_during_send and conversation.outbox.sent_at > letter.posted_at
    return was_sent_later or not letter.turn == conversation.seen_turn == conversation.moves


def _unsent(conversation: Conversation) -> list[Delivery]:
    """The items in the outbox that no worker is delivering just now."""
    return [item for item in conversation.outbox.items if not item.sender]


def _reminder(conversation: Conversation, pause: Pause) -> list[Message]:
    """The question, as it was last asked. `meanwhile` is not in the log, and gets a new id."""
    log, wait = conversation.log, pause.wait
    asked = BotMessage(0, wait.reminder, id=f"{log.next_id()}.0")
    if isinstance(wait, ReplyWait):
        asked.choices, asked.token = wait.choices, wait.token
    if isinstance(wait, ReplyWait) and not asked.is_empty:
        for index, x in log.newest_first():
            if isinstance(x, BotMessage) and not (x.is_echo or x.aside) and x.text == asked.text:
                return [as_message(log, index, x)]
    return [] if asked.is_empty else [as_message(log, 0, asked)]


def _uses_answer(pause: Pause, stack: Stack) -> bool:
    """Whether anything depends on the answer. Not if `await reply(...)` is a statement by itself.

    Under an `approve` something always does, since a tool is to run because of the answer.
    """
    is_approval = any(loop.stage == "approve" for loop in pause.loops)
    is_asked_by_library = any(frame.depth == len(pause.scopes) for frame in pause.builtins)
    innermost = stack.calls[-1]
    syntax = innermost.function.rewritten.syntax
    is_statement = syntax is not None and isinstance(syntax.parents[innermost.point.node], ast.Expr)
    return is_approval or is_asked_by_library or not is_statement
