"""The life of one turn.

A turn waits in its conversation's queue, runs the program on a working copy, and commits that copy
whole. Until it begins to commit, it can be *doomed* by a refused pause or a limit, or *cancelled*
by the reader of its stream. The program cannot undo either by catching an exception, since neither
state has a way to a commit. A doomed program is stopped at its next call of the library, while a
cancelled one may still clean up.

`_NEXT` is the table of states: for each, the events that can happen, and where they lead.

DROPPED is also the end of a turn whose program raised, and of one that only repeated an earlier
answer. ENDED does not say that the store took the commit: the caller's result or error does.
"""

from typing import Literal

_State = Literal["QUEUED", "RUNNING", "DOOMED", "CANCELLED", "COMMITTING", "DROPPED", "ENDED"]
_Event = Literal["start", "doom", "cancel", "checkpoint", "commit", "end"]
_NEXT: dict[_State, dict[_Event, _State]] = {
    "QUEUED": {"start": "RUNNING", "cancel": "CANCELLED", "end": "DROPPED"},
    "RUNNING": {
        "doom": "DOOMED",
        "cancel": "CANCELLED",
        "checkpoint": "RUNNING",
        "commit": "COMMITTING",
        "end": "DROPPED",
    },
    "DOOMED": {"end": "DROPPED"},
    "CANCELLED": {"doom": "DOOMED", "end": "DROPPED"},
    "COMMITTING": {"end": "ENDED"},
    "DROPPED": {},
    "ENDED": {},
}


class TurnStatus:
    """One turn's `state`, and the `failure` that doomed or cancelled it, if one did."""

    def __init__(self) -> None:
        self.state: _State = "QUEUED"
        self.failure: Exception | None = None
        self.was_cancelled = False
        self.is_over = False  # The program's part is done, so tasks that it left may not act.

    def go(self, event: _Event) -> None:
        """Take one step in the table. A turn that may not go on raises its failure."""
        if self.failure and event not in _NEXT[self.state]:
            raise self.failure
        self.state = _NEXT[self.state][event]
        self.is_over = event in ("commit", "end")

    def stop(self, event: Literal["doom", "cancel"], failure: Exception) -> bool:
        """Make sure that the turn commits nothing more. False if it is too late for that."""
        if event in _NEXT[self.state]:
            self.state, self.failure = _NEXT[self.state][event], failure
            self.was_cancelled |= event == "cancel"
        return self.state not in ("COMMITTING", "ENDED")
