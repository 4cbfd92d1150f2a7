"""A running turn, as the program's own calls see it."""

import time
from dataclasses import dataclass, field
from typing import Any

from .._conversation import Conversation, Pause, ReplyWait
from .._jsontext import utf8_size
from .._limits import Limits, exceeded
from .._resume import Names, Resumable, Run, Unwind
from .keys import digest, digest_values
from .output import Output
from .turn_state import TurnStatus


class Turn:
    """What `get_turn()` returns."""

    __slots__ = ("_active",)

    def __init__(self, active: "ActiveTurn") -> None:
        self._active = active

    @property
    def deps(self) -> Any:
        """What the caller passed as `deps` for this turn. `get_deps` also checks their class.

        They are never stored. A local that holds them, or one of their attributes, across a pause
        has the next turn's value afterwards.
        """
        return self._active.deps

    @property
    def conversation_id(self) -> str | None:
        """The id of a stored conversation; otherwise None."""
        return self._active.conversation_id

    @property
    def key(self) -> str:
        """An idempotency key: the same for every attempt at the program's next move.

        So a message that fails and a different one after it share it. `key_for` tells them apart.
        A turn of `apply(func=)` has its own, which is the same again for the same `message_id`.
        """
        active = self._active
        if active.is_side_turn:
            return digest(active.identity, active.side_id)
        return f"{active.identity}-{active.conversation.moves}"

    def key_for(self, *parts: object) -> str:
        """An idempotency key for one operation, made from `key` and the values that describe it.

        Equal parts give the same 32 hex digits in any process, and other parts give others. Each
        part must be storable, or this raises `UnstorableError`.
        """
        return digest(self.key, digest_values(parts, self._active.limits))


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
    side_id: str = ""  # What tells a side turn from all others: its message id, if it has one.
    root_prompt: str | None = None  # The prompt that it had when it returned.
    started: float = field(default_factory=time.monotonic)
    public: Turn = field(init=False)
    names: Names = field(init=False)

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
        used, outer = 0 if pause else utf8_size(self.conversation.prompt), ""
        for scope in pause.scopes if pause else ():  # What two prompts share is stored once.
            used, outer = used + utf8_size(scope.prompt.removeprefix(outer)), scope.prompt
        if pause and isinstance(pause.wait, ReplyWait) and pause.wait.data:
            used += pause.wait.data.size()
        return self.limits.state_bytes - used

    def end(self) -> None:
        """Break the cycles that lead back here, so that `deps` does not wait for the collector."""
        self.output.close()
        del self.run, self.public, self.names
