"""The kinds of entry in a conversation's log.

Copies of a log share its entries, so none is ever changed.

An *echo* repeats an earlier message for models alone. It puts a question next to its answer again,
when something else has come between them.

A new kind needs a stored form in `formats`, a case in `redaction`, and a way to be shown in
`_prompting.units`.
"""

from dataclasses import dataclass
from typing import ClassVar, TypeGuard

from .._resume import Saved
from .attachments import Attachment
from .calls import StoredCall, ToolResult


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
