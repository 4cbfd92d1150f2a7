"""`AutogramResult`, made from a turn that has just run or from its receipt."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from .._context import MemoryObject
from .._errors import ReusedIdError
from .._history import Log, Message, Receipt, messages_at
from .._llm import NO_USAGE, Usage
from .._pausing import Saved, read_data
from .._state import Conversation, TurnId


@dataclass(slots=True)
class AutogramResult:
    """What one turn gave.

    Attributes:
        reply: The `messages`, joined by blank lines.
        messages: The texts of all that the program said.
        data: The `data` of the wait that the program paused at.
        func_return: What the root, or the `func` of `apply`, returned. It is not stored, so it is
            None if the result is `replayed`.
        finished: Whether the program has ended, and so is not paused.
        replayed: Whether this is an earlier answer, for which nothing ran now.
        memory: The conversation after the turn.
        message_id: The one that was given. A timer's turn has one that is the same at every
            delivery.
        usage: The tokens of this turn's model calls; zero if the result is `replayed`.
        turn: The `memory.turn` at which this was said, also if it is `replayed`. Send it to the
            client with the reply, and pass it back as `expect_turn`.
        crossed: Whether the message was sent before the question could be seen. It has then not
            answered it, and the reply asks again.
        said: Each `Message` of the bot's in this turn, with its id, attachments and choices.
    """

    reply: str
    messages: list[str]
    data: Any
    func_return: Any
    finished: bool
    replayed: bool
    memory: MemoryObject
    message_id: str | None = None
    usage: Usage = NO_USAGE
    turn: int = 0
    crossed: bool = False
    said: list[Message] = field(default_factory=list)


def result_of(
    receipt: Receipt,
    said: list[Message],
    memory: MemoryObject,
    message_id: str | None,
    *,
    replayed: bool,
) -> AutogramResult:
    texts = [message.text for message in said if message.text]
    return AutogramResult(
        reply="\n\n".join(texts),
        messages=texts,
        data=read_data(receipt.data),
        func_return=None,
        finished=receipt.finished,
        replayed=replayed,
        memory=memory,
        message_id=message_id,
        turn=receipt.turn,
        crossed=receipt.crossed,
        said=said,
    )


async def said_at(log: Log, indexes: Sequence[int]) -> list[Message]:
    """Return the bot's messages at these indexes, with the bytes of their files."""
    if log.bytes_apart:
        await log.read_files(log.bot_entries(indexes))
    return messages_at(log, indexes)


def receipt_for(id: TurnId, conversation: Conversation, message_id: str | None) -> Receipt | None:
    """How `id` was answered before, if it was. Raises if it came with other content then."""
    receipt = conversation.log.receipt(id.message_id, id.kind)
    if known := receipt or conversation.unfinished.find(id.message_id, id.kind):
        check_same_content(known.content, id, message_id)
    return receipt


def check_same_content(earlier: str, id: TurnId, message_id: str | None) -> None:
    """Redaction empties the digest of an earlier content, and so did older formats."""
    if earlier and id.content and earlier != id.content:
        raise ReusedIdError(
            f"The message_id {message_id!r} has already come with other content, so nothing was "
            "recorded. Give each message or event an id of its own, and repeat an id only with the "
            "same content."
        )


def new_receipt(
    conversation: Conversation, said: tuple[int, ...], data: Saved | None, *, crossed: bool
) -> Receipt:
    """The answer of a turn that leaves `conversation` as it is now. It has no id yet."""
    finished, turn = conversation.pause is None, conversation.moves
    return Receipt(
        message_id="", said=said, data=data, finished=finished, turn=turn, crossed=crossed
    )


def add_receipts(conversation: Conversation, ids: Iterable[TurnId], answer: Receipt) -> None:
    for id in ids:
        conversation.log.add(
            replace(answer, message_id=id.message_id, kind=id.kind, content=id.content)
        )
