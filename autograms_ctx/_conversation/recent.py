"""What has lately happened to a conversation, for the turns that were on their way meanwhile."""

import time
import zlib
from dataclasses import dataclass
from typing import Literal, NamedTuple

TurnKind = Literal["message", "event", "timer", "side"]
MOST_MARKS = 8


@dataclass(frozen=True, kw_only=True)
class Failure:
    """A turn or a delivery that has failed.

    Attributes:
        time: When, in seconds on the bot's clock.
        kind: Whether it was the turn of a message, an event, a deadline or `apply(func=)`; or the
            "delivery" of a timer's result.
        error: The name of the exception's class. Its text may hold secrets, and is not kept.
    """

    time: float
    kind: TurnKind | Literal["delivery"]
    error: str


class Mark(NamedTuple):
    """Something that has a name happened at this count of moves, and at this `time.time()`."""

    name: int  # From `checksum`, so that there is no text here to redact.
    turn: int
    time: float


def checksum(name: str) -> int:
    """Tells a few names apart, and is too short to give one away."""
    return zlib.crc32(name.encode(errors="surrogatepass")) >> 8


def with_mark(marks: tuple[Mark, ...], name: str, turn: int) -> tuple[Mark, ...]:
    """The newest marks, the oldest first, with one for `name` in place of any that it had."""
    new = Mark(checksum(name), turn, time.time())
    return (*(mark for mark in marks if mark.name != new.name), new)[-MOST_MARKS:]


def mark_for(marks: tuple[Mark, ...], name: str) -> Mark | None:
    return next((mark for mark in marks if mark.name == checksum(name)), None)
