"""Where a program is paused, and what it waits for.

Copies of a conversation share these, so none is ever changed.

A new kind of wait needs a stored form in `formats`, and an outcome in `_runner.message_turn`.
"""

from dataclasses import dataclass
from typing import NamedTuple

from .._resume import Saved


@dataclass(slots=True)
class ReplyWait:
    """For the user's answer to `question`: their messages from the log index `since` on."""

    question: str
    data: Saved | None
    since: int


@dataclass(slots=True)
class CheckpointWait:
    """For nothing. The turn committed here and then failed, and the next turn simply goes on."""


Wait = ReplyWait | CheckpointWait


@dataclass(slots=True, kw_only=True)
class PausedScope:
    """The scope of one paused function. Its position and locals are in the saved stack."""

    function: str
    conv_scope: str
    prompt: str
    line: int
    tracks: tuple[int, ...]  # Those that it sees. It writes on the last.


@dataclass(slots=True)
class Pause:
    """A stopped program: its scopes, the root's first, and what the innermost waits for."""

    scopes: tuple[PausedScope, ...]
    wait: Wait


class UndeliveredOutput(NamedTuple):
    """What a turn had received and said by its checkpoint. The next to finish answers for it."""

    message_ids: tuple[str, ...] = ()
    said: tuple[int, ...] = ()  # Indexes in the log.
