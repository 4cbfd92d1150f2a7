"""A running turn, as the program's own calls see it, and the states that it goes through.

A turn waits in its conversation's queue, runs the program on a working copy, and commits that copy
whole. Until it begins to commit, it can be *doomed* by a refused pause or a limit, or *cancelled*
by the reader of its stream. The program cannot undo either by catching an exception, since neither
state has a way to a commit. A doomed program is stopped at its next call of the library, while a
cancelled one may still clean up.

The reader of a stream can also *cut it short*. That is no failure, and changes no state.
"""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

from .._history import ToolUse, log_lock
from .._json import utf8_size
from .._limits import Limits, exceeded
from .._llm import NO_USAGE, Usage
from .._observing import TurnObservers
from .._pausing import Resumable, Run, Unwind
from .._prompts import Prompt
from .._state import Conversation, Pause
from .._values import References
from .output import Output

# For each state, the events that can happen and where they lead. DROPPED is also the end of a turn
# whose program raised, and of one that only repeated an earlier answer. ENDED does not say that the
# store took the commit: the caller's result or error does.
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
        self.is_cut_short = False  # No model is to speak any more.
        self.starts_tools = True
        self.has_run_tool = False  # One that is not read-only.
        self._speakers: list[Callable[[], None]] = []  # Each cancels a text that is being written.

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

    def cut_short(self) -> None:
        self.is_cut_short, self.starts_tools = True, False
        for cancel in self._speakers:
            cancel()

    @contextmanager
    def until_cut_short(self) -> Iterator[None]:
        """A block that `cut_short` ends early, with no error."""
        import anyio  # Only now, as it is slow to import.

        with anyio.CancelScope() as scope:
            self._speakers.append(scope.cancel)
            try:
                yield
            finally:
                self._speakers.remove(scope.cancel)


@dataclass(slots=True, kw_only=True, eq=False, repr=False)
class ActiveTurn:
    """What the calls of a program share during one turn. `Transaction` makes it, and ends it."""

    conversation: Conversation  # The working copy.
    conversation_id: str | None
    deps: object
    limits: Limits
    clock: Callable[[], float]
    status: TurnStatus
    output: Output
    observers: TurnObservers
    run: Run  # Steps the program's coroutine.
    root: Resumable | None  # The root function, if that is decorated.
    base_prompt: Callable[[], str] | None  # The bot's system prompt, if that is a function.
    is_side_turn: bool  # It runs a function beside the program, and so cannot pause.
    is_pushed: bool  # Its messages go into the outbox, for the bot's `send`.
    keeps_deadlines: bool  # Whether anything could find the conversation when a deadline is due.
    messages_before: int  # The index in the log after the last user message of earlier turns.
    public: object = field(init=False)  # The `Turn` that `get_turn()` returns.
    references: References = field(init=False)  # Finds the objects that are stored by name.
    stale_prompts: list[str] = field(init=False)  # Why some prompts could not follow a deploy.
    started: float = field(default_factory=time.monotonic)

    # What `Turn.key` makes idempotency keys from.
    identity: str  # The conversation's random part.
    key_move: int | None = None  # Stands in for the count of moves: see `Wait.move`.
    side_id: str = ""  # For a side turn, its message id, or else a random one.
    used_suffixes: set[str] = field(default_factory=set)  # By the tool calls of this move.
    # By a call's own key, the key that it uses. They differ if it repeats an unfinished call.
    earlier_keys: dict[str, str] = field(default_factory=dict)

    # What has happened since the last commit. `_bot/failures.py` needs it if the turn fails.
    # By the id of its `StoredCall`, each call that may have had an effect.
    uncommitted_calls: dict[int, ToolUse] = field(default_factory=dict)
    running_calls: set[int] = field(default_factory=set)  # Those of them that are not in the log.
    has_cleaned_up: bool = False  # The `finally` of a `try` that the commit is inside has run.
    has_left_loop: bool = False  # An outermost tool loop has returned its text.
    has_ended_wait: bool = False  # The paused await has been given its outcome.

    # The text that a form which begins now is to read. None stands for the turn's own message.
    opening: str | None = None
    # Its message, if the program has gone on from a checkpoint without reading it.
    unheard: str = ""

    silenced_calls: int = 0  # Those that have said nothing, because it was cut short.

    # For the result.
    crossed: bool = False  # The message came before the question, and so has not answered it.
    root_prompt: Prompt | None = None  # The prompt that the root function had when it returned.
    usage: Usage = NO_USAGE

    def add_usage(self, usage: Usage) -> None:
        with log_lock:
            self.usage += usage

    def begin_move(self, open_suffixes: Iterable[str]) -> None:
        """Count a move in mid-turn. Keys are then those of a turn that began here."""
        self.conversation.count_move()
        self.key_move, self.used_suffixes = None, set(open_suffixes)

    def after_commit(self) -> None:
        """Forget what a checkpoint has now stored: all but the calls that are still running."""
        self.has_left_loop = self.has_ended_wait = False
        self.uncommitted_calls = {
            id: x for id, x in self.uncommitted_calls.items() if id in self.running_calls
        }

    def can_pause_here(self) -> bool:
        """Whether a request to pause would reach the driver. That may still refuse it."""
        is_open = not (self.is_side_turn or self.status.is_over or self.status.state == "DOOMED")
        return is_open and self.run.is_current()

    def fail(self, error: Exception) -> Unwind:
        """Doom the turn, whatever the program catches. Raise the result."""
        self.status.stop("doom", error)
        return Unwind(str(error))

    def too_slow(self) -> Exception:
        return exceeded(self.limits, "turn_seconds", "The turn ran too long")

    def check(self) -> None:
        """End a late or doomed turn here. A program that never really waits cannot be cancelled."""
        is_late = time.monotonic() - self.started > self.limits.turn_seconds
        if is_late or self.status.state == "DOOMED":
            raise self.fail(self.too_slow())

    def budget(self, pause: Pause | None) -> int:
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
        del self.run, self.public, self.references
