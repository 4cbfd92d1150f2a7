"""One call of `send` or `deliver`, and what its outcome does to the outbox."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from .._context import as_memory
from .._errors import DeliveryError
from .._history import Message, next_piece
from .._state import Conversation, Delivery, Failure, Outbox, Retry
from .results import AutogramResult, result_of, said_at
from .settings import Settings

Deliver = Callable[[str, AutogramResult], object]


class Outcome(NamedTuple):
    """How the delivery of `item`, or of its first message, has gone."""

    item: Delivery
    error: BaseException | None
    time: float
    done: int | None  # As in `Delivery`, if it was a piece and others follow.


def take_next(conversation: Conversation, sender: str, now: float) -> None:
    """Name `sender` on the next item, unless there is none or it waits for a retry."""
    outbox, item, due = conversation.outbox, conversation.next_delivery, conversation.send_due
    if item and due is not None and not outbox.sending and (outbox.retry is None or due <= now):
        conversation.outbox = outbox.replacing(replace(item, sender=sender))


async def next_to_send(
    settings: Settings, conversation: Conversation, item: Delivery
) -> tuple[Message | None, int | None]:
    """The first of the item's messages, or its next piece; and what is then `Outcome.done`."""
    receipt = conversation.receipt_of(item)
    assert receipt is not None
    message = next(iter(await said_at(conversation.log, receipt.said[:1])), None)
    if message and (settings.send_chars or item.done):
        return next_piece(message, item.done, settings.send_chars or settings.limits.message_chars)
    return message, None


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


async def call(function: Callable[..., Any], *arguments: object) -> Any:
    """Call a function of the application's, which may or may not be async."""
    result = function(*arguments)
    return await result if inspect.isawaitable(result) else result


def note_outcome(conversation: Conversation, outcome: Outcome, settings: Settings) -> None:
    """Take what was delivered or is given up out of the outbox, or else put off the next try."""
    outbox, error, now = conversation.outbox, outcome.error, settings.now()
    item = outbox.sending
    if not item or _identity(item) != _identity(outcome.item):
        return  # The conversation was replaced, or this worker has been taken for dead.
    receipt, retry = conversation.receipt_of(item), None
    rest = receipt.said[outcome.done is None :] if receipt and settings.sends else ()
    shown = conversation.moves if conversation.shows_last_move(item) else 0
    item = replace(item, sender="")
    if error:
        conversation.last_failure = Failure(time=now, kind="delivery", error=type(error).__name__)
        retry = _next_try(outbox.retry, error, now, settings.limits.retry_seconds)
    if retry and retry.at is not None:
        outbox = outbox.replacing(item)
    elif error and not settings.sends:
        outbox = outbox.replacing(replace(item, is_set_aside=True))
    elif rest:
        outbox = outbox.replacing(replace(item, said=rest, done=outcome.done or 0, turn=shown))
    else:
        outbox = outbox.without([item.message_id])
        if shown and error:
            outbox = replace(outbox, lost_turn=shown)
        elif shown:
            outbox = replace(outbox, sent_at=outcome.time)
    conversation.outbox = replace(outbox, retry=retry if outbox.items else None)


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
    return (
        retry
        if retry.at is None or error.retry_after is None
        else Retry(retry.since, now + error.retry_after)
    )
