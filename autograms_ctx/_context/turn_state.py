"""The life of one turn.

A turn waits in its conversation's queue, runs the program on a working copy, and commits that copy
whole. Until it begins to commit it can be *doomed*: by a refused pause, a limit or a cancelled
stream. The program cannot undo that by catching an exception, since a doomed turn has no way to
COMMITTING.

                 start     doom     commit       end
    QUEUED       RUNNING   DOOMED   .            DROPPED
    RUNNING      .         DOOMED   COMMITTING   DROPPED
    DOOMED       .         .        .            DROPPED
    COMMITTING   .         .        .            ENDED

DROPPED is also the end of a turn whose program raised, and of one that only repeated an earlier
answer. ENDED does not say that the store took the commit: the caller's result or error does.
A checkpoint commits while the turn stays RUNNING.
"""

import enum
from typing import Literal


class TurnState(enum.Enum):
    """See the table above."""

    QUEUED = enum.auto()
    RUNNING = enum.auto()
    DOOMED = enum.auto()
    COMMITTING = enum.auto()
    DROPPED = enum.auto()
    ENDED = enum.auto()


_Event = Literal["start", "doom", "commit", "end"]
_NEXT: dict[TurnState, dict[_Event, TurnState]] = {
    TurnState.QUEUED: {
        "start": TurnState.RUNNING,
        "doom": TurnState.DOOMED,
        "end": TurnState.DROPPED,
    },
    TurnState.RUNNING: {
        "doom": TurnState.DOOMED,
        "commit": TurnState.COMMITTING,
        "end": TurnState.DROPPED,
    },
    TurnState.DOOMED: {"end": TurnState.DROPPED},
    TurnState.COMMITTING: {"end": TurnState.ENDED},
    TurnState.DROPPED: {},
    TurnState.ENDED: {},
}


class TurnStatus:
    """One turn's `state`, and the `failure` that doomed it, if one did."""

    def __init__(self) -> None:
        self.state = TurnState.QUEUED
        self.failure: Exception | None = None

    def go(self, event: _Event) -> None:
        """Take one step in the table. A doomed turn that tries to go on raises its failure."""
        if self.failure and event not in _NEXT[self.state]:
            raise self.failure
        self.state = _NEXT[self.state][event]

    def doom(self, failure: Exception) -> bool:
        """Make sure that the turn commits nothing more. False if it is too late for that."""
        if "doom" in _NEXT[self.state]:
            self.state, self.failure = TurnState.DOOMED, failure
        return self.state in (TurnState.DOOMED, TurnState.DROPPED)

    @property
    def is_over(self) -> bool:
        """Whether the program's part is done, so that the tasks it left may no longer act."""
        return self.state not in (TurnState.RUNNING, TurnState.DOOMED)
