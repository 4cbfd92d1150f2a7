"""Going back to before a user's message: what the conversation is then, or why it cannot.

The result has a new `log.branch`, which tells its first commit to write the history anew.
"""

from dataclasses import dataclass

from typing_extensions import override

from .._errors import ConflictError, RewindError, StaleTurnError
from .._history import UserMessage, messages_in
from .._state import Barrier, Conversation, Letter, TurnId, UndoPoint, read_undo_point
from .cache import Cache
from .incoming import Incoming
from .settings import Settings
from .stored_check import misfit_of

_SINCE_THEN: dict[Barrier, str] = {
    "tool": "a tool that is not read-only has run",
    "confirm": "the user has said yes to a confirmation",
    "key": "the program has taken an idempotency key",
    "checkpoint": "a turn has committed at a checkpoint",
    "cleanup": "a `finally` that the program was paused in has run",
    "event": "an event has come",
    "timer": "a deadline has fired",
    "side": "apply(func=) has run",
    "push": "a message has been pushed to the user",
    "save": "save() has changed the conversation",
    "redact": "the conversation has been redacted",
    "restart": "the program has been restarted",
}


@dataclass(frozen=True, slots=True)
class Rewind:
    """One request to go back to just before the message `message_id`."""

    settings: Settings
    cache: Cache
    id: str
    message_id: str
    expect_turn: int | None

    async def of(self, now: Conversation) -> Conversation:
        """Return what is to take the place of `now`, whose lease is held."""
        if self.expect_turn not in (None, now.moves):
            raise StaleTurnError(
                f"This rewind was meant for turn {self.expect_turn}, and the conversation is at "
                f"turn {now.moves}. Nothing was changed. Show the user what has been said since."
            )
        message, point = _find(now, self.message_id, self.settings.undo)
        then = read_undo_point(point, now.log, f"Conversation {self.id!r}")
        deadline = then.pause.deadline if then.pause else None
        if deadline is not None and deadline <= self.settings.now():
            raise _refusal("the wait that the program was at then has since reached its deadline")
        if error := misfit_of(then, self.settings, self.cache, self.id):
            raise _refusal(f"the program as it was then no longer fits the code: {error.cause}")
        if any(map(now.has_answered, await self.cache.letters(self.id))):
            raise ConflictError(  # Without its receipt, such a message would be answered again.
                "A worker is still busy with this conversation's submitted messages, so nothing "
                "was changed. Try again shortly."
            )

        # The count of moves goes on, so that no `expect_turn` of a dropped turn fits a later one.
        then.failed_ids = then.failed_ids.later_by(now.moves + 1 - then.moves)
        then.moves, then.undone_moves = now.moves, now.moves + 1 - then.own_moves
        then.count_move()
        then.log.branch = then.undone_moves
        # None of this can be taken back.
        then.usage, then.outbox, then.is_pushed = now.usage, now.outbox, now.is_pushed
        then.inbox_retry = now.inbox_retry
        then.undo = now.undo._replace(points=now.undo.points[: now.undo.points.index(point)])
        if message.crossed:  # If it is sent again, it must not answer what it did not before.
            key = TurnId(self.message_id, Incoming.kind, "").key
            then.failed_ids = then.failed_ids.adding(key, then.moves - 1)
        return then


class Redo(Incoming):
    """A message in place of an earlier one. The rewind and the turn are one transaction."""

    def __init__(self, letter: Letter, rewind: Rewind) -> None:
        super().__init__([letter])
        self._rewind = rewind

    @override
    async def start_from(self, stored: Conversation) -> Conversation:
        conversation = await self._rewind.of(stored)
        self.sender_saw = conversation.moves
        return conversation


def _find(conversation: Conversation, id: str, most: int) -> tuple[UserMessage, UndoPoint]:
    """The entry of the user's message with that id, and the point just before it."""
    log, undo = conversation.log, conversation.undo
    sent = ((n, x) for n, x in log.newest_first() if isinstance(x, UserMessage) and not x.is_echo)
    for index, entry in sent:
        if id in (ids := [message.id for message in messages_in(log, index, entry)]):
            break
    else:
        raise _refusal(f"the user has sent no message with the id {id!r:.80}")
    if id != ids[0]:
        raise _refusal(f"it was answered together with the message {ids[0]!r}, which came first")
    if not most:
        raise _refusal("this bot keeps no points to go back to. Use Autogram(..., undo=5)")
    previous = next((n for n, _ in sent), -1)
    if points := [point for point in undo.points if previous < point.entries <= index]:
        return entry, points[-1]
    if undo.barrier and not (undo.points and undo.points[0].entries <= index):
        raise _refusal(f"{_SINCE_THEN[undo.barrier]} since then, which cannot be taken back")
    raise _refusal(
        f"no point was kept for it. This bot keeps those of the last undo={most} messages"
    )


def _refusal(cause: str) -> RewindError:
    return RewindError(f"Cannot go back to before that message, as {cause}. Nothing was changed.")
