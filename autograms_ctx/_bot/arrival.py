"""What the sender of a message or an event could have known of the conversation.

A turn may wait before it runs, and the conversation may move meanwhile. Two things show that a move
came after a turn's arrival, and either is enough:

1. The conversation had not made the move when the turn first looked at it. A turn that queues
   behind another in this process shares what that one has seen.
2. The time of the move lies between the arrival and now. That covers a store that was slow to give
   the first look. A time outside that span says nothing, so workers' clocks need not agree.
"""

import time
from dataclasses import dataclass

from .._state import Conversation


@dataclass(slots=True)
class Look:
    """A conversation's counts as they were committed at one moment; None until it is read."""

    moves: int | None = None
    seen_turn: int | None = None


class Arrival:
    """One turn's arrival at a conversation."""

    def __init__(self) -> None:
        self._time = time.time()
        self._first = self._latest = Look()

    def queue_behind(self, running: "Arrival") -> None:
        self._first = running._latest

    def look_at(self, conversation: Conversation) -> None:
        for look in self._first, self._latest:
            if look.moves is None:
                look.moves, look.seen_turn = conversation.moves, conversation.seen_turn
        self._latest = Look(conversation.moves, conversation.seen_turn)

    def precedes(self, move: int, at: float) -> bool:
        """Whether it came before the move of that number, which was made at that time."""
        return move > (self._first.moves or 0) or self._time < at <= time.time()

    def crosses(self, conversation: Conversation) -> bool:
        """Whether it was sent before its sender could see what the last move has said."""
        seen = min(self._first.seen_turn or 0, conversation.seen_turn)
        return seen < conversation.moves or self.precedes(conversation.moves, conversation.moved_at)
