"""The points that `bot.rewind` can take a conversation back to.

A turn for a user's message adds one. Whatever cannot be taken back drops them all, by calling
`Conversation.end_undo`. So a rewind need only look whether its point is still there.
"""

from typing import Literal, NamedTuple

# Each is stored by its name.
Barrier = Literal[
    "tool",
    "confirm",
    "key",
    "checkpoint",
    "cleanup",
    "event",
    "timer",
    "side",
    "push",
    "save",
    "redact",
    "restart",
]


class UndoPoint(NamedTuple):
    """A conversation as it was just before a user's message."""

    entries: int  # The length of its log.
    record: str  # All else. It is decoded only to rewind.


class Undo(NamedTuple):
    points: tuple[UndoPoint, ...] = ()  # The oldest first.
    barrier: Barrier | None = None  # What has dropped the points before these, if anything.

    def adding(self, point: UndoPoint, most: int) -> "Undo":
        points = (*self.points, point)
        return Undo(points[-most:]) if len(points) > most else Undo(points, self.barrier)
