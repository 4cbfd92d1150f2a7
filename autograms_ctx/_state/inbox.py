"""The inbox: messages that have been submitted, and wait for their turn.

They are in the store beside the conversation, and not in it, so that adding one needs no lease.
"""

import hashlib
from dataclasses import dataclass
from typing import NamedTuple

from .._history import UserMessage


@dataclass(slots=True, kw_only=True)
class Letter:
    """A user's message with its checked arguments, before it is in the log."""

    message: UserMessage
    content: str = ""  # As in `Receipt`.
    choice: str | None = None  # The token, if it is a choice.

    # The rest is set only in an inbox.
    posted_at: float = 0.0  # The `time.time()` of its arrival.
    turn: int = 0  # The last move that its sender may have known of.
    moved_at: float = 0.0  # The conversation's. It tells that move from one that replaced it.
    # The move's last message was being sent just then. `send` may have returned already, with no
    # commit yet to say so. `Outbox.sent_at` will tell.
    is_during_send: bool = False

    @property
    def key(self) -> str:
        """What the store keeps it under."""
        return hashlib.sha256(self.message.id.encode(errors="surrogatepass")).hexdigest()[:32]

    def is_after(self, deadline: float | None) -> bool:
        return deadline is not None and deadline <= (self.message.time or 0)


class InboxRetry(NamedTuple):
    """The turn of the letters with these keys has failed."""

    keys: tuple[str, ...]
    attempts: int
    at: float  # The time of the next attempt, on the bot's clock.
