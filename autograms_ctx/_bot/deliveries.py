"""One call of `send` or `deliver`, and what its outcome does to the outbox."""

from collections.abc import Callable
from dataclasses import replace
from itertools import accumulate
from typing import Any, NamedTuple

from .._concurrency import call
from .._context import as_memory
from .._errors import DeliveryError
from .._history import BotMessage, Message, UnreadAttachment
from .._state import Conversation, Delivery, Failure, Outbox, Retry
from .results import AutogramResult, result_of, said_at
from .settings import Settings

Deliver = Callable[[str, AutogramResult], object]


class Piece(NamedTuple):
    """A piece of the message `of` that others follow. `done` is as in `Delivery`, after it."""

    of: BotMessage
    done: int


class Outcome(NamedTuple):
    """How the delivery of `item`, or of its first message, has gone."""

    item: Delivery
    error: BaseException | None
    time: float
    piece: Piece | None  # None if nothing is left of the message.


def take_next(conversation: Conversation, sender: str, now: float) -> None:
    """Name `sender` on the next item, unless there is none or it waits for a retry."""
    outbox, item, due = conversation.outbox, conversation.next_delivery, conversation.send_due
    if item and due is not None and not outbox.sending and (outbox.retry is None or due <= now):
        conversation.outbox = outbox.replacing(replace(item, sender=sender))


async def next_to_send(
    settings: Settings, conversation: Conversation, item: Delivery
) -> tuple[Message | None, Piece | None]:
    """The first of the item's messages, or its next piece. There is none if it is blank."""
    receipt, log = conversation.receipt_of(item), conversation.log
    assert receipt is not None
    message = next(iter(await said_at(log, receipt.said[:1])), None)
    if not (message and (settings.send_chars or item.done)):
        return message, None
    max_chars = settings.send_chars or settings.limits.message_chars
    message, done = _next_piece(message, item.done, max_chars)
    return message, None if done is None else Piece(log.bot_entries(receipt.said[:1])[0], done)


def _next_piece(message: Message, done: int, max_chars: int) -> tuple[Message | None, int | None]:
    """Return the next piece of a message that is sent in pieces, and `done` for the one after.

    A piece is one attachment, or else a part of the text. The last part has the choices. `done`
    counts the files and the characters that have gone, and is None once all have. There is no piece
    if the rest is blank.
    """
    files, text = message.attachments, message.text.rstrip()
    piece = replace(message, id=f"{message.id}+{done}" if done else message.id, choices=())
    if done < len(files):
        is_last = done + 1 == len(files) and not (text or message.choices)
        return replace(piece, text="", attachments=(files[done],)), None if is_last else done + 1
    rest = text[done - len(files) :].lstrip("\n")
    while not (part := _first_part(rest, max_chars)).strip() and rest:
        rest = rest[len(part) :]
    piece = replace(piece, text=part.rstrip(), attachments=())
    if len(part) < len(rest):
        return piece, len(files) + len(text) - len(rest) + len(part)
    return replace(piece, choices=message.choices) if part or message.choices else None, None


def _first_part(text: str, max_chars: int) -> str:
    """It ends at a paragraph, a line or a word if it can. Platforms count an emoji as two."""
    units = accumulate(1 + (char > "\uffff") for char in text[:max_chars])
    part = text[: sum(count <= max_chars for count in units)]
    ends = (part.rfind(gap, len(part) // 2) + 1 for gap in ("\n\n", "\n", " "))
    return part if part == text else part[: next(filter(None, ends), None)]


async def send(settings: Settings, id: str, message: Message | None) -> None:
    if message and settings.send is not None:
        if any(isinstance(file, UnreadAttachment) for file in message.attachments):
            raise DeliveryError("The store has lost one of its attachments.", permanent=True)
        await call(settings.send, id, message)


async def result_to_deliver(
    settings: Settings, conversation: Conversation, item: Delivery, fresh: AutogramResult | None
) -> AutogramResult:
    """The whole item, as `deliver` takes it. `fresh` is the result of the worker's own turn."""
    receipt, copy = conversation.receipt_of(item), conversation.copy()
    assert receipt is not None
    copy.outbox = Outbox()  # Otherwise a save under another id would deliver it again.
    await copy.log.read_files(copy.entries_in_use(settings.limits.attachments_shown))
    said = await said_at(copy.log, receipt.said)
    result = result_of(receipt, said, as_memory(copy), item.message_id, replayed=True)
    if fresh and fresh.message_id == item.message_id:
        result.func_return, result.usage, result.replayed = fresh.func_return, fresh.usage, False
    return result


def note_outcome(conversation: Conversation, outcome: Outcome, settings: Settings) -> None:
    """Take what was delivered or is given up out of the outbox, or else put off the next try."""
    outbox, error, now = conversation.outbox, outcome.error, settings.now()
    item = outbox.sending
    if not item or _identity(item) != _identity(outcome.item):
        return  # The conversation was replaced, or this worker has been taken for dead.
    shown = conversation.moves if conversation.shows_last_move(item) else 0
    item, retry = replace(item, sender=""), None
    if error:
        conversation.last_failure = Failure(time=now, kind="delivery", error=type(error).__name__)
        retry = _next_try(outbox.retry, error, now, settings.limits.retry_seconds)
    if retry and retry.at is not None:
        outbox = outbox.replacing(item)
    elif error and not settings.sends:
        outbox = outbox.replacing(replace(item, is_set_aside=True))
    else:
        receipt = conversation.receipt_of(item)
        said = receipt.said if receipt and settings.sends else ()
        if shown and len(said) <= 1:  # This was the question, or a piece of it.
            change: dict[str, Any] = {"lost_turn": shown} if error else {"sent_at": outcome.time}
            outbox = replace(outbox, **change)
        said, done = _rest(conversation, said, outcome.piece)
        if said:
            outbox = outbox.replacing(replace(item, said=said, done=done, turn=shown))
        else:
            outbox = outbox.without([item.message_id])
    conversation.outbox = replace(outbox, retry=retry if outbox.items else None)


def _rest(
    conversation: Conversation, said: tuple[int, ...], piece: Piece | None
) -> tuple[tuple[int, ...], int]:
    """An item's `said` and `done`, after its first message or a `piece` of that."""
    if piece is None:
        return said[1:], 0
    is_redacted = conversation.log.bot_entries(said[:1]) != [piece.of]
    return said, 0 if is_redacted else piece.done


def _identity(item: Delivery) -> object:
    return item.message_id, item.sender, item.done


def _next_try(
    earlier: Retry | None, error: BaseException, now: float, seconds: float
) -> Retry | None:
    """None if this message will never go, which says nothing of the next one.

    Once deliveries have been failing for `seconds`, each message gets one attempt.
    """
    retry = Retry.after_failure(earlier, now, seconds)
    if not isinstance(error, DeliveryError):
        return retry
    if error.permanent:
        return None
    if retry.at is not None and error.retry_after is not None:
        return Retry(retry.since, now + error.retry_after)
    return retry
