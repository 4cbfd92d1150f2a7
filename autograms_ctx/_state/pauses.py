"""Where a program is paused: in which of the user's functions, and in which of the library's loops.

A *built-in frame* is a loop of the library's own that stands between two of the user's functions,
such as the tool loop between `support()` and its tool `refund()`. The user's functions are stored
by position and locals. A built-in frame is stored as a dataclass of its state instead, since a
position in the library's source would tie the conversation to one release. The states are here and
in `forms`, and `_context/builtin_frames.py` says how a loop goes on from one.

Copies of a conversation share these objects, so none is changed once it is part of a `Pause`.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Any, ClassVar, Literal, NamedTuple, Self

from .._errors import ResumeError
from .._history import StoredCall, ToolResult, ToolUse
from .._pausing import ExpectedWait, RestoredCall, Saved
from .._prompts import Prompt
from .waits import CheckpointWait, EventWait, Redactor, ReplyWait, Wait


@dataclass(slots=True, kw_only=True)
class PausedScope:
    """The scope of one paused function. Its position and locals are in `Conversation.saved`."""

    function: str
    conv_scope: str
    prompt: Prompt
    line: int
    tracks: tuple[int, ...]  # The tracks of the log that it sees. It writes on the last.


@dataclass(kw_only=True)
class PausedBuiltin(ABC):
    """The state of a built-in frame. Its fields are stored under their names, as a wait's are."""

    kinds: ClassVar[dict[str, type["PausedBuiltin"]]] = {}
    kind: ClassVar[str]  # Its name in stored data.
    # Whether it also keeps objects of the user's, which are stored together with the locals.
    has_values: ClassVar[bool] = False

    depth: int  # How many of the user's functions lie outside it.

    def __init_subclass__(cls) -> None:
        PausedBuiltin.kinds[vars(cls)["kind"]] = cls

    @property
    @abstractmethod
    def awaited(self) -> Wait | str:
        """What the user's function just outside it awaits: a wait, or the library's function."""

    @property
    def stored_data(self) -> Saved | None:
        """Any `data=` that it holds, which `check_stored` tries to load."""
        return None

    @property
    def is_digression(self) -> bool:
        """Whether the code inside it deals with a message on the side, as a handler does.

        That code is no part of a tool call around the frame.
        """
        return False

    def revised(self, values: Sequence[Any], caller: RestoredCall) -> list[Any]:
        """The values to go on with in today's code. Raises `ResumeError` if it cannot go on.

        A value that no longer loads is given as its `ResumeError`.
        """
        return list(values)

    @abstractmethod
    def redacted(self, redactor: Redactor) -> Self:
        """A copy in which all content has been through `redactor`."""


@dataclass(kw_only=True)
class PausedHandler(PausedBuiltin):
    """A message handler is dealing with the message `text`, and has interrupted `wait` for it."""

    kind = "handler"

    owner: int  # The depth of the function whose handler it is.
    text: str
    # The index in the log after the user's previous message. It differs for each message, and is
    # the same for each attempt at one.
    serial: int
    wait: Wait
    crossed: bool = False  # The message came before the question, so it must not answer `wait`.

    @property
    def awaited(self) -> Wait:
        return self.wait

    @property
    def stored_data(self) -> Saved | None:
        return self.wait.data

    @property
    def is_digression(self) -> bool:
        return True

    def redacted(self, redactor: Redactor) -> Self:
        return replace(self, text=redactor.text(self.text), wait=redact_wait(self.wait, redactor))


class LoopValues(NamedTuple):
    """The objects that a paused tool loop keeps. Only this class knows their stored order."""

    model: Any
    arguments: Any  # Those of the first open call, from their validation until the tool runs.
    tools: Sequence[Any]

    @classmethod
    def read(cls, values: Sequence[Any]) -> Self:
        model, arguments, *tools = values
        return cls(model, arguments, tools)

    def labelled(self) -> list[tuple[str, Any]]:
        """In stored order, each with what an error calls it if it cannot be stored."""
        tools = [(f"the tool {getattr(x, '__name__', type(x).__name__)}", x) for x in self.tools]
        return [("model=", self.model), ("an argument of the call", self.arguments), *tools]


ToolLoopFunction = Literal["say_instruction", "reply_instruction", "thought"]


@dataclass(kw_only=True)
class PausedLoop(PausedBuiltin):
    """The state of a tool loop. A running loop changes a copy of its own.

    `stage` says how far the first of the open `calls` has come:

        new         nothing has been done for it
        approve     its arguments are valid, and its `approve` is being asked
        begun       it is about to run, and so may have run
        run         its tool is running
        checkpoint  the call before it has just finished, and no call is under way
        abandoned   another message has put an end to all the calls
    """

    kind, has_values = "tools", True

    # The function that was given the tools, and its arguments.
    function: ToolLoopFunction = field(metadata={"stored_as": "purpose"})
    instruction: str
    max_turns: int | Literal["question"] | None
    temperature: float | int | None
    max_tokens: int | None
    data: Saved | None
    timeout: float | None

    start: int  # The length of the log when the loop began.
    steps: int = 0  # How often it has asked the model.
    calls: tuple[StoredCall, ...] = ()  # The open calls: those that have no result yet.
    stage: Literal["new", "approve", "begun", "run", "checkpoint", "abandoned"] = "new"
    # At "checkpoint": how many of the calls will begin with no further commit, being read-only.
    may_have_begun: int = field(default=0, metadata={"stored_as": "unsure"})
    # A deploy has changed the loop's `tools=`, so it begins no more calls.
    tools_have_changed: bool = field(default=False, metadata={"stored_as": "is_withdrawn"})

    # About the first open call:
    key_suffix: str = field(default="", metadata={"stored_as": "salt"})
    own_key: str = ""  # The idempotency key that its suffix gives it.
    key: str = ""  # The key that it uses: its own, or that of an unfinished call that it repeats.
    checkpoint: bool = False  # Whether the turn commits after it.

    @property
    def awaited(self) -> str:
        return self.function

    @property
    def stored_data(self) -> Saved | None:
        return self.data

    def revised(self, values: Sequence[Any], caller: RestoredCall) -> list[Any]:
        """A loop can go on without one of its tools, but not without its model."""
        if isinstance(model := LoopValues.read(values).model, ResumeError):
            raise model
        return list(values)

    def redacted(self, redactor: Redactor) -> Self:
        return replace(
            self,
            instruction=redactor.text(self.instruction),
            data=redactor.data(self.data),
            calls=tuple(map(redactor.open_call, self.calls)),
        )

    def abandoned_calls(self, track: int) -> list[ToolUse]:
        """What to record for each open call if the loop does not go on."""
        uses = []
        for place, call in enumerate(self.calls):
            if place == 0 and self.stage in ("begun", "run"):
                uses.append(unfinished_call(call, track, self.key))
                continue
            text = "This call was abandoned before it began. It had no effect."
            if place < self.may_have_begun:
                text = "This call was abandoned. It may have begun, and had some of its effects."
            result = ToolResult(call.name, text, is_error=True, id=call.id)
            uses.append(ToolUse(track, call, result))
        return uses


def unfinished_call(call: StoredCall, track: int, key: str = "", why: str = "") -> ToolUse:
    """What to record for a call that has begun, and has no result."""
    text = f"This call began, but did not finish. It may have had some of its effects. {why}"
    return ToolUse(track, call, ToolResult(call.name, text.strip(), is_error=True, id=call.id), key)


def redact_wait(wait: Wait, redactor: Redactor) -> Wait:
    return replace(wait.redacted(redactor), data=redactor.data(wait.data))


@dataclass(slots=True)
class Pause:
    """A paused program: its frames, the outermost first, and what the innermost waits for."""

    scopes: tuple[PausedScope, ...]
    wait: Wait
    builtins: tuple[PausedBuiltin, ...] = ()
    has_failed: bool = False  # The wait is inside a tool. A turn has ended it, and has then failed.

    @property
    def waits(self) -> tuple[Wait, ...]:
        """The program's own wait; and then that of each handler that has interrupted the last."""
        interrupted = (x.awaited for x in self.builtins if isinstance(x.awaited, Wait))
        return *interrupted, self.wait

    @property
    def deadline(self) -> float | None:
        return min((w.deadline for w in self.waits if w.deadline is not None), default=None)

    @property
    def events(self) -> list[EventWait]:
        return [wait for wait in self.waits if isinstance(wait, EventWait)]

    def with_values(self, stored: Sequence[list[Any]]) -> list[tuple[PausedBuiltin, list[Any]]]:
        """Pair each built-in frame with its values. `stored` skips the frames that keep none."""
        if len(stored) != sum(frame.has_values for frame in self.builtins):
            raise ValueError("the built-in frames and their values do not match")
        values = iter(stored)
        return [(frame, next(values) if frame.has_values else []) for frame in self.builtins]

    def expected_waits(self) -> list[ExpectedWait]:
        """What each of the user's functions awaits, so that today's code can be checked for it."""
        expected: list[ExpectedWait] = []
        question: str | None = None
        for depth in range(len(self.scopes), 0, -1):
            # What stands inside this function, from the innermost out. The last is what it awaits.
            inside: list[Wait | str] = [self.wait] if depth == len(self.scopes) else []
            inside += [x.awaited for x in reversed(self.builtins) if x.depth == depth]
            for wait in inside:
                if isinstance(wait, Wait):
                    question = wait.question if isinstance(wait, ReplyWait) else None
            awaited = inside[-1] if inside else None  # None: the next of the user's functions.
            waits_for = awaited.kind if isinstance(awaited, Wait) else awaited
            event = awaited.name if isinstance(awaited, EventWait) else None
            scope = self.scopes[depth - 1]
            expected.append(ExpectedWait(scope.function, scope.line, waits_for, event, question))
        return expected[::-1]

    # Tool loops, and what becomes of their calls after a failure.

    @property
    def loops(self) -> list[PausedLoop]:
        return [frame for frame in self.builtins if isinstance(frame, PausedLoop)]

    @property
    def _loops_around_wait(self) -> list[PausedLoop]:
        """Those that are further in than any digression, the outermost first."""
        inner = takewhile(lambda frame: not frame.is_digression, reversed(self.builtins))
        return [frame for frame in inner if isinstance(frame, PausedLoop)][::-1]

    @property
    def is_after_failure(self) -> bool:
        return self.has_failed or isinstance(self.wait, CheckpointWait)

    @property
    def waits_in_tool(self) -> bool:
        """Whether the wait is a tool's own, and not that of an `approve` or a handler."""
        is_in_tool = any(loop.stage == "run" for loop in self._loops_around_wait[-1:])
        return is_in_tool and not isinstance(self.wait, CheckpointWait)

    def abandoned_calls(self, loops: list[PausedLoop]) -> list[ToolUse]:
        """What to record if `loops` do not go on, the innermost first."""
        return [
            use
            for loop in reversed(loops)
            for use in loop.abandoned_calls(self.scopes[loop.depth - 1].tracks[-1])
        ]

    def without_failed_calls(self) -> tuple["Pause", list[ToolUse]]:
        """Abandon the calls that the failed turn was in. Returns the new pause, and what to record.

        A call further out than a digression was already waiting when that turn came. It did
        not fail, and goes on waiting.
        """
        if not (failed := self._loops_around_wait):
            return self, []
        emptied = {
            id(x): replace(x, calls=(), stage="checkpoint", may_have_begun=0, steps=0)
            for x in failed
        }
        emptied[id(failed[0])].stage = "abandoned"
        frames = [emptied.get(id(frame), frame) for frame in self.builtins]
        # The scopes inside those calls are about to end. They must not hide the next message.
        outer, inner = self.scopes[: failed[0].depth], self.scopes[failed[0].depth :]
        scopes = (*outer, *(replace(scope, tracks=outer[-1].tracks) for scope in inner))
        return Pause(scopes, self.wait, tuple(frames)), self.abandoned_calls(failed)
