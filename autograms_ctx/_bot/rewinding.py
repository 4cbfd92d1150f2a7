"""`bot.rewind`: what a conversation is to be afterwards, or why it cannot go back."""

from .._errors import RewindError
from .._history import UserMessage, messages_in
from .._state import Barrier, Conversation, TurnId, UndoPoint, read_undo_point
from .cache import Cache
from .incoming import Incoming
from .settings import Settings
from .stored_check import misfit_of

_SINCE_THEN: dict[Barrier, str] = {
    "tool": "a tool that is not read-only has run",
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


def rewound(
    now: Conversation, message_id: str, settings: Settings, cache: Cache, id: str
) -> Conversation:
    """Return the conversation as it was just before the user's message `message_id`."""
    message, point = _find(now, message_id, settings.undo)
    then = read_undo_point(point, now.log, f"Conversation {id!r}")
    if then.pause and (deadline := then.pause.deadline) is not None and deadline <= settings.now():
        raise _refusal("the wait that the program was at then has since reached its deadline")
    if error := misfit_of(then, settings, cache, id):
        raise _refusal(f"the program as it was paused then no longer fits the code: {error.cause}")

    # The count of moves goes on, so that no `expect_turn` of a dropped turn fits a later one.
    then.failed_ids = then.failed_ids.later_by(now.moves + 1 - then.moves)
    then.moves, then.undone_moves = now.moves, now.moves + 1 - then.own_moves
    then.count_move()
    then.log.branch = then.undone_moves
    # None of this can be taken back.
    then.usage, then.outbox, then.is_pushed = now.usage, now.outbox, now.is_pushed
    then.inbox_retry = now.inbox_retry
    then.undo = now.undo._replace(points=now.undo.points[: now.undo.points.index(point)])
    if message.crossed:  # If it is sent again, it must not answer what it did not the first time.
        key = TurnId(message_id, Incoming.kind, "").key
        then.failed_ids = then.failed_ids.adding(key, then.moves - 1)
    return then


def _find(conversation: Conversation, id: str, most: int) -> tuple[UserMessage, UndoPoint]:
    """The entry of the user's message with that id, and the point just before it."""
    log, undo = conversation.log, conversation.undo
    sent = (
        (index, entry, [message.id for message in messages_in(log, index, entry)])
        for index, entry in log.newest_first()
        if isinstance(entry, UserMessage) and not entry.is_echo
    )
    index, entry, ids = next((x for x in sent if id in x[2]), (0, None, []))
    if entry is None:
        raise _refusal(f"the user has sent no message with the id {id!r:.80}")
    if id != ids[0]:
        raise _refusal(f"it was answered together with the message {ids[0]!r}, which came first")
    if not most:
        raise _refusal("this bot keeps no points to go back to. Use Autogram(..., undo=5)")
    before = next(sent, (-1,))[0]
    if points := [point for point in undo.points if before < point.entries <= index]:
        return entry, points[-1]
    if undo.barrier and not (undo.points and undo.points[0].entries <= index):
        raise _refusal(f"{_SINCE_THEN[undo.barrier]} since then, which cannot be taken back")
    raise _refusal(f"no point was kept for it. Those of the last undo={most} messages are")


def _refusal(cause: str) -> RewindError:
    return RewindError(f"Cannot go back to before that message, as {cause}. Nothing was changed.")
