"""What each paused function waits for, in the terms by which `_resume` checks today's code."""

from dataclasses import dataclass, replace
from typing import Literal

from .._history import StoredCall, ToolResult, ToolUse
from .._pausing import Saved, Standing
from .prompts import Prompt
from .waits import CheckpointWait, EventWait, ReplyWait, TimeWait, Wait

# MERGED _conversation/pauses: Where a program is paused: in which of the user's functions, and in which of the library's.
#
# Copies of a conversation share these, so none is ever changed.
#
# A *built-in frame* is a loop of the library's own that stands between two of the user's functions.
# It is stored as plain data. A position in the library's source would tie it to this release.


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
    wait: Wait
    crossed: bool = False  # The message is not to end the wait, whatever the handlers say.


Purpose = Literal["say_instruction", "reply_instruction", "thought"]
# How far the first open call has come. At "begun" it is about to run, and may have. At the last
# two, no call is under way: one has just finished, or another message has put an end to them all.
Stage = Literal["new", "approve", "begun", "run", "checkpoint", "abandoned"]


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
    stage: Stage = "new"
    unsure: int = 0  # At "checkpoint", how many of the calls begin with no commit to say so.
    salt: str = ""  # For the first call's idempotency key.
    own_key: str = ""  # The key that its salt gives it as it begins to run.
    key: str = ""  # The one that it has in place of that: see `ToolUse.key`.
    checkpoint: bool = False  # Whether one follows it.
    is_withdrawn: bool = False  # A deploy has changed its `tools=`, so it begins no more calls.


def abandoned(loop: PausedLoop, track: int) -> list[ToolUse]:
    """The truth about each open call of a loop that will not go on."""
    uses = []
    for place, call in enumerate(loop.calls):
        if not place and loop.stage in ("begun", "run"):
            uses.append(unfinished(call, track, loop.key))
            continue
        text = "This call was abandoned before it began. It had no effect."
        if place < loop.unsure:
            text = "This call was abandoned. It may have begun, and had some of its effects."
        uses.append(ToolUse(track, call, ToolResult(call.name, text, is_error=True, id=call.id)))
    return uses


def unfinished(call: StoredCall, track: int, key: str = "", why: str = "") -> ToolUse:
    text = f"This call began, but did not finish. It may have had some of its effects. {why}"
    return ToolUse(track, call, ToolResult(call.name, text.strip(), is_error=True, id=call.id), key)


PausedBuiltin = PausedHandler | PausedLoop


@dataclass(slots=True)
class Pause:
    """A stopped program: its frames, the outermost first, and what the innermost waits for."""

    scopes: tuple[PausedScope, ...]
    wait: Wait
    builtins: tuple[PausedBuiltin, ...] = ()
    has_failed: bool = False  # A turn has ended this wait, inside a tool, and has then failed.

    @property
    def is_after_failure(self) -> bool:
        return self.has_failed or isinstance(self.wait, CheckpointWait)

    @property
    def waits_in_tool(self) -> bool:
        """Whether the wait is a tool's own, and not that of an `approve` or a handler."""
        is_in_tool = any(isinstance(x, PausedLoop) and x.stage == "run" for x in self.builtins[-1:])
        return is_in_tool and not isinstance(self.wait, CheckpointWait)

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

    @property
    def loops(self) -> list[PausedLoop]:
        return [frame for frame in self.builtins if isinstance(frame, PausedLoop)]

    def open_calls(self, loops: list[PausedLoop]) -> list[ToolUse]:
        """What is to be recorded if those of its loops do not go on, the innermost first."""
        tracks = [self.scopes[loop.depth - 1].tracks[-1] for loop in loops]
        return [use for x in [*zip(loops, tracks, strict=True)][::-1] for use in abandoned(*x)]

    def without_failed_calls(self) -> tuple["Pause", list[ToolUse]]:
        """This pause with none of the calls that its failed turn was in, and their results.

        A call outside a message handler was waiting when the turn came, and goes on waiting.
        """
        frames, failed = list(self.builtins), list[PausedLoop]()
        while frames and isinstance(loop := frames[-1], PausedLoop):
            failed.insert(0, loop)
            frames.pop()
        if not failed:
            return self, []
        for loop in failed:
            stage: Stage = "abandoned" if loop is failed[0] else "checkpoint"
            frames.append(replace(loop, calls=(), stage=stage, unsure=0, steps=0))
        # The scopes inside those calls are about to end. They must not hide what comes now.
        outer, inner = self.scopes[: failed[0].depth], self.scopes[failed[0].depth :]
        scopes = (*outer, *(replace(scope, tracks=outer[-1].tracks) for scope in inner))
        return Pause(scopes, self.wait, tuple(frames)), self.open_calls(failed)


# MERGED _conversation/standings: What each paused function waits for, in the terms by which `_resume` checks today's code.

_WAITS_IN = {
    ReplyWait: ("reply", "reply_instruction"),
    EventWait: ("wait_for_event",),
    TimeWait: ("wait_until",),
    CheckpointWait: ("checkpoint",),
}


def standings_of(pause: Pause | None) -> list[Standing]:
    """One for each scope, the outermost first."""
    if pause is None:
        return []
    standings: list[Standing] = []
    wait, waits_here = pause.wait, True
    for depth in range(len(pause.scopes), 0, -1):
        for frame in pause.builtins:
            if isinstance(frame, PausedHandler) and frame.depth == depth:
                wait, waits_here = frame.wait, True
        scope, waits_in = pause.scopes[depth - 1], _WAITS_IN[type(wait)] if waits_here else ()
        event = wait.name if waits_here and isinstance(wait, EventWait) else None
        for frame in pause.builtins:
            if isinstance(frame, PausedLoop) and frame.depth == depth:
                waits_in, event = (frame.purpose,), None
        question = wait.question if isinstance(wait, ReplyWait) else None
        standings.append(Standing(scope.function, scope.line, waits_in, event, question))
        waits_here = False
    return standings[::-1]
