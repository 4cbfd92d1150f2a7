"""The kinds of entry in a conversation's log.

Copies of a log share its entries, so none is ever changed.

An *echo* repeats an earlier message for models alone. It puts a question next to its answer again,
when something else has come between them.

A new kind needs a stored form in `formats`, a case in `redaction`, and a way to be shown in
`_prompting.units`.
"""

import json
import math
import re
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeGuard

from .._arguments import check_text, describe
from .._pausing import Saved
from .attachments import Attachment

# MERGED _conversation/calls: A model's call of a tool, and what came of it.

SAFE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")  # What every provider accepts for a tool.


@dataclass(frozen=True)
class ToolCall:
    """A model's request to run a tool.

    Attributes:
        name: The name of the tool.
        arguments: A dict. A `Model` may give the JSON text instead, as its provider sent it.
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
    """What the model is told of a tool call.

    Attributes:
        name: The name of the tool.
        text: Its result, or what went wrong.
        is_error: Whether the call failed.
        attachments: The files that it returned.
        id: The id of the call.
    """

    name: str
    text: str
    is_error: bool = False
    attachments: tuple[Attachment, ...] = ()
    id: str | None = None


@dataclass(slots=True, kw_only=True)
class StoredCall:
    """A call as the log and a paused loop keep it. Nothing in it can change, as JSON is text."""

    name: str
    arguments: str  # A JSON object, or in a call that is still open whatever the model wrote.
    id: str
    follows: bool = False  # It is not the first call of its response.
    opaque: str = ""  # In the first, the JSON that the provider wants back with the calls.

    def public(self) -> ToolCall:
        """With arguments of its own; none, if they are not a JSON object."""
        try:
            return ToolCall(self.name, read_arguments(self.arguments), self.id)
        except ValueError:
            return ToolCall(self.name, {}, self.id)


def read_arguments(text: str) -> dict[str, Any]:
    """Raises `ValueError` unless it is a JSON object. Providers write none as no text."""
    try:
        arguments = _decode(text) if text.strip() else {}
    except RecursionError:
        raise ValueError("they are nested too deeply") from None
    if not isinstance(arguments, dict):
        raise ValueError("they must be an object")
    return arguments


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text:.40} is not a finite number")
    return number


_decode = json.JSONDecoder(parse_float=_finite, parse_constant=_finite).decode


# MERGED _conversation/entries: The kinds of entry in a conversation's log.
#
# Copies of a log share its entries, so none is ever changed.
#
# An *echo* repeats an earlier message for models alone. It puts a question next to its answer again,
# when something else has come between them.
#
# A new kind needs a stored form in `formats`, a case in `redaction`, and a way to be shown in
# `_prompting.units`.


@dataclass(slots=True)
class UserMessage:
    """What the user sent, exactly as it came."""

    track: int
    text: str
    attachments: tuple[Attachment, ...] = ()
    crossed: bool = False  # It was sent before its sender could see the question above it.
    is_echo: bool = False


@dataclass(slots=True)
class BotMessage:
    """What the bot said. An `aside`, such as a reminder, came from outside the paused program."""

    track: int
    text: str
    aside: bool = False
    is_echo: bool = False


@dataclass(slots=True)
class Thought:
    """A model's answer to `instruction`, which only later calls of a model see."""

    track: int
    text: str
    instruction: str


@dataclass(slots=True)
class ToolUse:
    """A call that has finished, with its result. Only later calls of a model see it."""

    track: int
    call: StoredCall
    result: ToolResult
    key: str = ""  # If it began and did not finish, its idempotency key, for the next such call.


@dataclass(slots=True, kw_only=True)
class Receipt:
    """How a message with an id was answered, so that the answer can be given again."""

    track: ClassVar[int] = -1  # No scope sees this one.
    message_id: str
    said: tuple[int, ...]  # The places in the log of the answer's messages.
    data: Saved | None
    finished: bool
    kind: str = ""  # The kind of turn that the id belongs to. Older formats do not say.
    content: str = ""  # A digest of what came with the id, if that is known.
    turn: int = 0  # The count of moves after the answer, if that is known.
    crossed: bool = False


@dataclass(slots=True, kw_only=True)
class Summary:
    """What may be sent in place of all that comes before `end`, on `covers` and tracks outside."""

    track: ClassVar[int] = -1  # It is no part of the history. `Log.summary_for` finds it.
    covers: int
    end: int  # A place in the log.
    text: str


Entry = UserMessage | BotMessage | Thought | ToolUse | Receipt | Summary

_FRAMING_BYTES = 12


def size_of(entry: Entry) -> int:
    """About how many bytes the entry takes in a request."""
    match entry:
        case Thought():
            text = entry.instruction + entry.text
        case ToolUse():
            text = entry.call.name + entry.call.arguments + entry.result.text
        case Receipt():
            return 0
        case _:
            text = entry.text
    return len(text.encode(errors="replace")) + _FRAMING_BYTES


def is_said(entry: Entry) -> TypeGuard[UserMessage | BotMessage]:
    """Whether `entry` is a message that the user has sent or been sent."""
    return isinstance(entry, UserMessage | BotMessage) and not entry.is_echo


def attachments_of(entry: Entry) -> tuple[Attachment, ...]:
    if isinstance(entry, ToolUse):
        return entry.result.attachments
    return entry.attachments if isinstance(entry, UserMessage) else ()
