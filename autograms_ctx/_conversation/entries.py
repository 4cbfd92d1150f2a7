"""The kinds of entry in a conversation's log.

Copies of a log share its entries, so none is ever changed.

A new kind needs a stored form in `formats`, and a way to be shown in `_prompting.units`.
"""

from dataclasses import dataclass
from typing import ClassVar

from .._resume import Saved


@dataclass(slots=True)
class UserMessage:
    """What the user sent, exactly as it came."""

    track: int
    text: str


@dataclass(slots=True)
class BotMessage:
    """What the bot said. An `aside`, such as a reminder, came from outside the paused program."""

    track: int
    text: str
    aside: bool = False


@dataclass(slots=True)
class Thought:
    """A model's answer to `instruction`, which only later calls of a model see."""

    track: int
    text: str
    instruction: str


@dataclass(slots=True, kw_only=True)
class Receipt:
    """How a message with an id was answered, so that the answer can be given again."""

    track: ClassVar[int] = -1  # No scope sees this one.
    message_id: str
    said: tuple[int, ...]  # The places in the log of the answer's messages.
    data: Saved | None
    finished: bool


Entry = UserMessage | BotMessage | Thought | Receipt
