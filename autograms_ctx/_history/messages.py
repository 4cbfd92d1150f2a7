"""`Message`: what the user or the bot said, as an application sees it. It is made from the log."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from .._arguments import check_id, check_text, describe
from .._limits import Limits, exceeded
from .attachments import Attachment
from .entries import BotMessage, Entry, Receipt, UserMessage, is_said
from .log import Log, place_id

_PLACE_ID = re.compile(r"~[buc]\d+(-\d+)?(\.\d+)?")


@dataclass(frozen=True)
class Choice:
    """One of the answers that a question offers, as on a button.

    Attributes:
        label: What to show, and what the program gets if it is chosen.
        token: What to give back as `choice=`. It is at most 64 ASCII letters, digits and hyphens,
            and fits no other question.
    """

    label: str
    token: str


@dataclass(frozen=True, kw_only=True)
class Message:
    """One thing that the user or the bot said.

    Attributes:
        id: Names it within its conversation, the same in a stream, a replay and the history. A
            user's message has its `message_id`, if it came with one.
        role: "user" or "bot".
        text: It may be empty beside attachments or choices.
        time: When it arrived or was said, in seconds on the bot's clock. None if it was imported,
            or stored by release 0.2 or earlier.
        author: The `author` that a user's message came with, or None.
        attachments: The files that came with it.
        choices: The answers that it offers, if it is a question.
    """

    id: str
    role: Literal["user", "bot"]
    text: str
    time: float | None = None
    author: str | None = None
    attachments: tuple[Attachment, ...] = ()
    choices: tuple[Choice, ...] = ()


@dataclass(frozen=True)
class MessageStart:
    """In `Stream.events`: one of the bot's messages begins.

    Attributes:
        id: That of the `Message`, which comes after its pieces of text.
    """

    id: str


def is_place_id(id: str) -> bool:
    return _PLACE_ID.fullmatch(id) is not None


def check_message_id(id: object) -> str:
    if is_place_id(text := check_id(id, "message_id")):
        raise ValueError(
            f"The message_id {text!r} has the form of those that the library gives to messages "
            "without one. Use another."
        )
    return text


def check_choices(choices: object, limits: Limits) -> tuple[str, ...]:
    """Return the labels that a program has given as `choices`."""
    if not isinstance(choices, Iterable) or isinstance(choices, str | bytes):
        raise TypeError(f"choices must be a list of str, not {describe(choices)}.")
    labels = tuple(check_text(label, "Each choice") for label in choices)
    if len(labels) > limits.choices:
        raise exceeded(limits, "choices", f"The question has {len(labels):,} choices")
    if sum(map(len, labels)) > limits.message_chars:
        raise exceeded(limits, "message_chars", "The choices are too long")
    if len(set(labels)) < len(labels) or not all(map(str.strip, labels)):
        raise ValueError(f"The choices must all differ, and none may be blank: {describe(labels)}.")
    return labels


def choices_of(labels: Sequence[str], token: str) -> tuple[Choice, ...]:
    return tuple(Choice(label, f"{token}-{place}") for place, label in enumerate(labels))


def as_message(log: Log, index: int, entry: UserMessage | BotMessage) -> Message:
    """The message for an entry of `log`, or for one part of a burst."""
    role: Literal["user", "bot"] = "user" if isinstance(entry, UserMessage) else "bot"
    return Message(
        id=entry.id or place_id(index, role),
        role=role,
        text=entry.text,
        time=entry.time,
        author=entry.author if isinstance(entry, UserMessage) else None,
        attachments=tuple(map(log.file, entry.attachments)),
        choices=choices_of(entry.choices, entry.token) if isinstance(entry, BotMessage) else (),
    )


def messages_at(log: Log, indexes: Sequence[int]) -> list[Message]:
    """Return the bot's messages at these indexes, but for any that `redact` has emptied."""
    pairs = zip(indexes, log.bot_entries(indexes), strict=True)
    return [as_message(log, index, entry) for index, entry in pairs if not entry.is_empty]


def _said_in(log: Log, index: int, entry: Entry) -> list[Message]:
    """Nothing, one message, or those of a burst. A client may know one that is now empty."""
    if not is_said(entry):
        return []
    parts = entry.parts if isinstance(entry, UserMessage) else ()
    return [as_message(log, index, part) for part in parts or [entry]]


def _is_shown(message: Message) -> bool:
    return message.role == "user" or bool(message.text or message.attachments or message.choices)


def messages_in(log: Log, index: int, entry: Entry) -> list[Message]:
    """Return what an entry has said."""
    return list(filter(_is_shown, _said_in(log, index, entry)))


def message_with(log: Log, id: str) -> Message | None:
    """Return the message that has `id`, even if it is empty."""
    messages = (x for pair in log.newest_first() for x in _said_in(log, *pair))
    return next((message for message in messages if message.id == id), None)


def messages_after(log: Log, id: str | None) -> list[Message]:
    """Return the messages after the one with `id`, or all. The cost is that of those returned."""
    found: list[Message] = []
    since_answer = None  # An empty message is in no entry, so its receipt has to give its place.
    for index, entry in log.newest_first():
        if isinstance(entry, Receipt) and (entry.message_id, entry.kind) == (id, "message"):
            since_answer = messages_at(log, entry.said) + list(filter(_is_shown, reversed(found)))
        for message in reversed(_said_in(log, index, entry)):
            if message.id == id:
                return list(filter(_is_shown, reversed(found)))
            found.append(message)
    if id is None:
        return list(filter(_is_shown, reversed(found)))
    if since_answer is None:
        raise ValueError(
            f"The conversation has no message with the id {id!r:.80}. It may have been deleted or "
            "replaced since. Leave out `after` to get all that it has."
        )
    return since_answer
