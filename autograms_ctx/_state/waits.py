"""What a paused program can be waiting for, and what waits for the program.

Copies of a conversation share these, so none is ever changed.

A wait's `deadline` is a time on the bot's clock. Its `move` is set once a message handler has run
above it: it is the count of moves when the wait began, which the next idempotency key is made from.

A new kind of wait needs a stored form in `formats`, and a turn that ends it.
"""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from .._pausing import Saved


@dataclass(slots=True)
class ReplyWait:
    """For the user's answer to `question`: their messages from the log index `since` on."""

    question: str
    data: Saved | None
    since: int
    deadline: float | None = None
    move: int | None = None


@dataclass(slots=True, kw_only=True)
class EventWait:
    """For the event `name`. A message is answered with `meanwhile`."""

    name: str
    meanwhile: str
    data: Saved | None
    deadline: float | None
    move: int | None = None


@dataclass(slots=True, kw_only=True)
class TimeWait:
    """For the deadline alone. A message is answered with `meanwhile`."""

    data: ClassVar[None] = None
    meanwhile: str
    deadline: float
    move: int | None = None


@dataclass(slots=True)
class CheckpointWait:
    """For nothing. The turn committed here and then failed, and the next turn goes on.

    The checkpoints around a tool call are no moves, so they keep what the keys are made from.
    """

    data: ClassVar[None] = None
    deadline: ClassVar[None] = None
    move: int | None = None
    salts: tuple[str, ...] = ()  # Those that the move's tool calls have had so far.


Wait = ReplyWait | EventWait | TimeWait | CheckpointWait


class Unanswered(NamedTuple):
    """The id of a message, an event or a timer that has no receipt yet. See `Receipt`."""

    message_id: str
    kind: str
    content: str
    is_taken: bool = True  # By the program that is paused now, and so at a checkpoint.

    @property
    def key(self) -> str:
        return f"{self.kind} {self.message_id}"


class UndeliveredOutput(NamedTuple):
    """What a failed turn had received and said, as far as that was kept.

    The next turn to finish answers for it.
    """

    ids: tuple[Unanswered, ...] = ()
    said: tuple[int, ...] = ()  # Indexes in the log.

    def find(self, message_id: str | None, kind: str) -> Unanswered | None:
        mine = (x for x in self.ids if x.message_id == message_id and x.kind in (kind, ""))
        return next(mine, None)


@dataclass(slots=True, kw_only=True)
class KeptEvent:
    """An event that came early, and is held for the next wait of its name."""

    name: str
    data: Saved | None
