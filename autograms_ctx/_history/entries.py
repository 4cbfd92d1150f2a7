"""The kinds of entry in a conversation's log, and the tool calls and results that they hold.

Copies of a log share their entries, so never change one. Every entry has a `track`, which says
which scopes can see it (see `log`), and `attachments`, which may be empty.

A new kind of entry also needs a stored form in `_state/format_3.py`, a case in
`_state/redaction.py`, and a way to be shown to a model in `_llm/wording.py`.
"""

import json
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, TypeGuard, TypeVar, cast

from .._arguments import check_text, describe
from .._json import utf8_size
from .._pausing import Saved
from .attachments import Attachment

# The names of tools that every provider accepts.
SAFE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")


@dataclass(frozen=True)
class ToolCall:
    """A model's request to run a tool.

    Attributes:
        name: The name of the tool.
        arguments: The arguments, as a dict. If you write your own `Model`, it may give the JSON
            text that its provider sent instead.
        id: The provider's id for the call. It may be missing, and need not be unique.
    """

    name: str
    arguments: Any = field(default_factory=dict)
    id: str | None = None

    def __post_init__(self) -> None:
        check_text(self.name, "The name of a ToolCall")
        if not isinstance(self.arguments, dict | str):
            raise TypeError(f"arguments must be a dict, not {describe(self.arguments)}.")
        if self.id is not None:
            check_text(self.id, "The id of a ToolCall")


@dataclass(frozen=True)
class ToolResult:
    """The outcome of a tool call, as the model is told it.

    Attributes:
        name: The name of the tool.
        text: What the tool returned, or what went wrong.
        is_error: Whether the call failed.
        attachments: The files that the tool returned.
        id: The id of the call that this result answers.
    """

    name: str
    text: str
    is_error: bool = False
    attachments: tuple[Attachment, ...] = ()
    id: str | None = None


@dataclass(slots=True, kw_only=True)
class StoredCall:
    """A tool call as the log and a paused tool loop keep it.

    Unlike a `ToolCall`, it has its arguments as JSON text, so no tool or observer can alter them.
    """

    name: str
    arguments: str  # A JSON object. Until the call has a result, it is whatever the model wrote.
    id: str
    follows: bool = False  # True for all but the first of the calls in one response of a model.
    opaque: str = ""  # On the first call: JSON that the provider wants sent back with the calls.

    def public(self) -> ToolCall:
        """Return a `ToolCall` with newly parsed arguments, or with none if they are invalid."""
        try:
            return ToolCall(self.name, read_arguments(self.arguments), self.id)
        except ValueError:
            return ToolCall(self.name, {}, self.id)


def read_arguments(text: str) -> dict[str, Any]:
    """Parse the arguments of a tool call. Raises `ValueError` unless they are a JSON object.

    Blank text is accepted too, as that is what some providers send for a call without arguments.
    """
    try:
        arguments = _decode(text) if text.strip() else {}
    except RecursionError:
        raise ValueError("they are nested too deeply") from None
    if not isinstance(arguments, dict):
        raise ValueError("they must be an object")
    return arguments


def _finite_float(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text:.40} is not a finite number")
    return number


_decode = json.JSONDecoder(parse_float=_finite_float, parse_constant=_finite_float).decode


@dataclass(slots=True)
class UserMessage:
    """What the user sent, exactly as it came.

    An *echo* is a copy of an earlier message that only models see. It puts a question and its
    answer next to each other again when other messages, such as a handler's, came between them.

    A *burst* is several messages that one turn has taken together. The program and its models see
    one message, and only `parts` has the ids and times.
    """

    track: int
    text: str
    attachments: tuple[Attachment, ...] = ()
    crossed: bool = False  # The user sent it before they could see the question above it.
    is_echo: bool = False
    id: str = ""  # Its `message_id`, if it had one.
    time: float | None = None  # On the bot's clock.
    author: str | None = None
    parts: tuple["UserMessage", ...] = ()


def as_one(parts: Sequence[UserMessage], track: int = 0, crossed: bool = False) -> UserMessage:
    """Return the entry for these messages of one author: a burst, if there are several."""
    if len(parts) == 1:
        return replace(parts[0], track=track, crossed=crossed)
    text = "\n\n".join(part.text for part in parts if part.text)
    files = tuple(file for part in parts for file in part.attachments)
    return UserMessage(track, text, files, crossed, author=parts[0].author, parts=tuple(parts))


@dataclass(slots=True)
class BotMessage:
    """What the bot said."""

    track: int
    text: str
    aside: bool = False  # It came from outside the paused program, as from `apply(func=)`.
    is_echo: bool = False  # See `UserMessage`.
    id: str = ""  # Only if its place in the log does not give it.
    time: float | None = None
    attachments: tuple[Attachment, ...] = ()
    choices: tuple[str, ...] = ()  # Their labels.
    token: str = ""  # The random start of the choices' tokens.

    @property
    def is_empty(self) -> bool:
        return not (self.text or self.attachments or self.choices)


@dataclass(slots=True)
class Thought:
    """A model's answer to `instruction`. Later model calls see it, and the user does not."""

    attachments: ClassVar[tuple[Attachment, ...]] = ()
    track: int
    text: str
    instruction: str


@dataclass(slots=True)
class ToolUse:
    """A tool call with its result. Later model calls see it, and the user does not."""

    track: int
    call: StoredCall
    result: ToolResult
    # Set if the tool was interrupted: the call's idempotency key, which a repeat of it will reuse.
    key: str = ""

    @property
    def attachments(self) -> tuple[Attachment, ...]:
        return self.result.attachments


@dataclass(slots=True, kw_only=True)
class Receipt:
    """The answer to a message with an id. If the id comes again, the same answer is returned."""

    track: ClassVar[int] = -1  # No scope sees this track.
    attachments: ClassVar[tuple[Attachment, ...]] = ()
    message_id: str
    said: tuple[int, ...]  # The indexes in the log of the bot messages that made up the answer.
    data: Saved | None  # The `data` that came with the answer.
    finished: bool  # Whether the program had ended.
    kind: str = ""  # The kind of turn that had the id. It is "" in older formats.
    content: str = ""  # A digest of the message or event that had the id, or "" if not known.
    turn: int = 0  # The value of `MemoryObject.turn` after the answer, or 0 if not known.
    crossed: bool = False  # The message crossed the question, and so did not answer it.


@dataclass(slots=True, kw_only=True)
class Summary:
    """A text that a model is sent in place of older entries.

    It replaces the entries before the index `end`, on the track `covers` and on the tracks of the
    scopes around that track's scope.
    """

    track: ClassVar[int] = -1  # No scope sees it as history. `Log.summary_for` finds it.
    attachments: ClassVar[tuple[Attachment, ...]] = ()
    covers: int
    end: int
    text: str


Entry = UserMessage | BotMessage | Thought | ToolUse | Receipt | Summary
_E = TypeVar("_E", bound=Entry)

_FRAMING_BYTES = 12  # An allowance for the role and the punctuation around each message.


def size_of(entry: Entry) -> int:
    """Estimate the bytes that `entry` takes in a request to a model, without its attachments."""
    match entry:
        case Thought():
            text = entry.instruction + entry.text
        case ToolUse():
            text = entry.call.name + entry.call.arguments + entry.result.text
        case Receipt():
            return 0
        case _:
            text = entry.text
    return utf8_size(text) + _FRAMING_BYTES


def with_files(entry: _E, change: Callable[[Attachment], Attachment]) -> _E:
    """Return `entry` with `change(it)` in place of each attachment."""
    new: Any = entry
    if not entry.attachments:
        return entry
    if isinstance(entry, UserMessage) and entry.parts:
        new = as_one([with_files(x, change) for x in entry.parts], entry.track, entry.crossed)
    elif isinstance(entry, ToolUse):
        files = tuple(map(change, entry.attachments))
        new = replace(entry, result=replace(entry.result, attachments=files))
    else:
        new = replace(new, attachments=tuple(map(change, entry.attachments)))
    return cast(_E, new)


def is_said(entry: Entry) -> TypeGuard[UserMessage | BotMessage]:
    """Return whether `entry` is a message that the user really sent or received."""
    return isinstance(entry, UserMessage | BotMessage) and not entry.is_echo
