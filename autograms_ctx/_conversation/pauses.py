"""Where a program is paused: in which of the user's functions, and in which of the library's.

Copies of a conversation share these, so none is ever changed.

A *built-in frame* is a loop of the library's own that stands between two of the user's functions.
It is stored as plain data. A position in the library's source would tie it to this release.
"""

from dataclasses import dataclass
from typing import Literal

from .._resume import Saved
from .calls import StoredCall, ToolResult
from .entries import ToolUse
from .prompts import Prompt
from .waits import EventWait, OpenWait, Wait


@dataclass(slots=True, kw_only=True)
class PausedScope:
    """The scope of one paused function. Its position and locals are in the saved stack."""

    function: str
    conv_scope: str
    prompt: Prompt
    line: int
    tracks: tuple[int, ...]  # Those that it sees. It writes on the last.


@dataclass(slots=True, kw_only=True)
class PausedHandler:
    """The built-in frame of a message handler, which has interrupted `wait` to deal with `text`."""

    depth: int  # How many scopes lie outside it.
    owner: int  # The depth of the function whose handler it is.
    text: str
    serial: int  # Another for each message, and the same for each attempt at one.
    wait: OpenWait


Purpose = Literal["say_instruction", "reply_instruction", "thought"]
Stage = Literal["new", "approve", "run", "checkpoint"]


@dataclass(slots=True, kw_only=True)
class PausedLoop:
    """The built-in frame of a tool loop. A running loop changes a copy of its own."""

    depth: int  # How many scopes lie outside it.
    purpose: Purpose  # The function that was given the tools, and then its arguments.
    instruction: str
    max_turns: int | Literal["question"] | None
    temperature: float | None
    max_tokens: int | None
    data: Saved | None
    timeout: float | None
    start: int  # The length of the log when it began.
    steps: int = 0  # Its model calls so far.
    calls: tuple[StoredCall, ...] = ()  # Those that have no result yet.
    stage: Stage = "new"  # Of the first of them; or "checkpoint", after the one before it.
    salt: str = ""  # For that call's idempotency key.
    checkpoint: bool = False  # Whether one follows it.
    is_withdrawn: bool = False  # A deploy has changed its `tools=`, so it begins no more calls.


def abandoned(loop: PausedLoop, track: int) -> list[ToolUse]:
    """The truth about each open call of a loop that will not go on."""
    return [
        ToolUse(track, call, unfinished(call, has_started=not place and loop.stage == "run"))
        for place, call in enumerate(loop.calls)
    ]


def unfinished(call: StoredCall, *, has_started: bool) -> ToolResult:
    text = "This call was abandoned before it began. It had no effect."
    if has_started:
        text = "This call began, but did not finish. It may have had some of its effects."
    return ToolResult(call.name, text, is_error=True, id=call.id)


PausedBuiltin = PausedHandler | PausedLoop


@dataclass(slots=True)
class Pause:
    """A stopped program: its frames, the outermost first, and what the innermost waits for."""

    scopes: tuple[PausedScope, ...]
    wait: Wait
    builtins: tuple[PausedBuiltin, ...] = ()

    @property
    def waits(self) -> tuple[Wait, ...]:
        """The program's own wait; and then, if a handler has interrupted that, the handler's."""
        for frame in self.builtins:
            if isinstance(frame, PausedHandler):
                return frame.wait, self.wait
        return (self.wait,)

    @property
    def deadline(self) -> float | None:
        return min((w.deadline for w in self.waits if w.deadline is not None), default=None)

    @property
    def events(self) -> list[EventWait]:
        return [wait for wait in self.waits if isinstance(wait, EventWait)]
