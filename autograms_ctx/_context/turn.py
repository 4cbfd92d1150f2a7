"""A running turn, as the program's own calls see it."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from .._history import ToolUse, log_lock
from .._json import utf8_size
from .._limits import Limits, exceeded
from .._llm import NO_USAGE, Usage
from .._pausing import Resumable, Run, Unwind
from .._state import Conversation, Pause, Prompt
from .._values import Names
from .output import Output

# MERGED _context/turn_state: The life of one turn.
#
# A turn waits in its conversation's queue, runs the program on a working copy, and commits that copy
# whole. Until it begins to commit, it can be *doomed* by a refused pause or a limit, or *cancelled*
# by the reader of its stream. The program cannot undo either by catching an exception, since neither
# state has a way to a commit. A doomed program is stopped at its next call of the library, while a
# cancelled one may still clean up.
#
# `_NEXT` is the table of states: for each, the events that can happen, and where they lead.
#
# DROPPED is also the end of a turn whose program raised, and of one that only repeated an earlier
# answer. ENDED does not say that the store took the commit: the caller's result or error does.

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


# MERGED _context/turn: A running turn, as the program's own calls see it.

if TYPE_CHECKING:
    from .._observing import Watch


@dataclass(slots=True, kw_only=True, eq=False, repr=False)
class ActiveTurn:
    """What the calls of a program share during one turn. The runner makes it, and ends it."""

    conversation: Conversation  # The working copy.
    conversation_id: str | None
    identity: str  # The random part of the conversation's idempotency keys.
    deps: object
    limits: Limits
    status: TurnStatus
    output: Output
    run: Run
    is_side_turn: bool  # It runs a function beside the program, and so cannot pause.
    root: Resumable | None  # The root function, if that is decorated.
    clock: Callable[[], float]
    keeps_deadlines: bool  # Whether anything could find the conversation when it is due.
    messages_before: int  # The index in the log after the last user message of earlier turns.
    base_prompt: Callable[[], str] | None  # The bot's, if that is a function.
    stale_prompts: list[str] = field(init=False)  # Why some have not followed a deploy.
    key_move: int | None = None  # What its key is made from, if not the count of moves.
    call_salts: set[str] = field(default_factory=set)  # Those that this move's tool calls have.
    earlier_keys: dict[str, str] = field(default_factory=dict)  # See `ToolUse.key`.
    # By the id of its `StoredCall`, each call that may have had an effect since the last commit.
    uncommitted_calls: dict[int, ToolUse] = field(default_factory=dict)
    running_calls: set[int] = field(default_factory=set)  # Those of them that are not in the log.
    has_cleaned_up: bool = False  # It has left a `try` with `finally` that its last commit is in.
    has_left_loop: bool = False  # Likewise a tool loop, which has returned its text.
    has_ended_wait: bool = False  # Likewise the wait that it came to.
    crossed: bool = False  # Its message has crossed the question, and so has not answered it.
    side_id: str = ""  # What tells a side turn from all others: its message id, if it has one.
    root_prompt: Prompt | None = None  # The prompt that it had when it returned.
    usage: Usage = NO_USAGE
    watch: "Watch | None" = None  # None unless the bot has observers.
    started: float = field(default_factory=time.monotonic)
    public: object = field(init=False)  # The `Turn` that shows this one to the program.
    names: Names = field(init=False)

    def add_usage(self, usage: Usage) -> None:
        with log_lock:
            self.usage += usage

    def begin_move(self, open_salts: Iterable[str]) -> None:
        """The count of moves has gone up. Keys go on as in a turn that began here."""
        self.key_move, self.call_salts = None, set(open_salts)

    def after_commit(self) -> None:
        """It has the calls that have ended, however they did."""
        self.has_left_loop = self.has_ended_wait = False
        self.uncommitted_calls = {
            id: x for id, x in self.uncommitted_calls.items() if id in self.running_calls
        }

    def can_pause_here(self) -> bool:
        """Whether a request to pause would reach the runner. That may still refuse it."""
        is_open = not (self.is_side_turn or self.status.is_over or self.status.state == "DOOMED")
        return is_open and self.run.is_current()

    def fail(self, error: Exception) -> Unwind:
        """Doom the turn, whatever the program catches. Raise the result."""
        self.status.stop("doom", error)
        return Unwind(str(error))

    def too_slow(self) -> Exception:
        return exceeded(self.limits, "turn_seconds", "The turn ran too long")

    def check(self) -> None:
        """End a doomed turn here. A loop that never really waits cannot be cancelled otherwise."""
        is_late = time.monotonic() - self.started > self.limits.turn_seconds
        if is_late or self.status.state == "DOOMED":
            raise self.fail(self.too_slow())

    def room(self, pause: Pause | None) -> int:
        """The bytes that `state_bytes` leaves for locals and `user_globals`."""
        text_of = self.conversation.last_text
        used, outer = 0 if pause else utf8_size(text_of(self.conversation.prompt)), ""
        for scope in pause.scopes if pause else ():  # What two prompts share is stored once.
            text = text_of(scope.prompt)
            used, outer = used + utf8_size(text.removeprefix(outer)), text
        for wait in pause.waits if pause else ():
            used += wait.data.size() if wait.data else 0
        return self.limits.state_bytes - used

    def end(self) -> None:
        """Break the cycles that lead back here, so that `deps` does not wait for the collector."""
        self.output.close()
        del self.run, self.public, self.names
