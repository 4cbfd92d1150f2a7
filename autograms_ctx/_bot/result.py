"""What the caller of a turn gets back."""

from dataclasses import dataclass
from typing import Any

from .._context import MemoryObject, read_data
from .._history import Log, Receipt
from .._llm import NO_USAGE, Usage


@dataclass(slots=True)
class AutogramResult:
    """What one turn gave.

    Attributes:
        reply: The `messages`, joined by blank lines.
        messages: All that the program said.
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


def replay(
    receipt: Receipt, log: Log, memory: MemoryObject, message_id: str | None
) -> AutogramResult:
    """The answer that a message was given before."""
    messages = log.bot_texts_at(receipt.said)
    return AutogramResult(
        reply="\n\n".join(messages),
        messages=messages,
        data=read_data(receipt.data),
        func_return=None,
        finished=receipt.finished,
        replayed=True,
        memory=memory,
        message_id=message_id,
        turn=receipt.turn,
        crossed=receipt.crossed,
    )
