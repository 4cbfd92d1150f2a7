"""Which entries of the log a scope is shown."""

from collections.abc import Iterator
from typing import Literal

from .._arguments import describe
from .._conversation import BotMessage, Entry, UserMessage

MaxTurns = int | Literal["question"] | None


def check_max_turns(max_turns: object) -> int | None:
    """The number of turns, or None for all."""
    if max_turns is None:
        return None
    if not isinstance(max_turns, int) or type(max_turns) is bool:
        raise TypeError(f"max_turns must be an int or None, not {describe(max_turns)}.")
    if max_turns < -1:
        raise ValueError(f"max_turns must be 0 or more, or -1 or None for all; not {max_turns}.")
    return None if max_turns == -1 else max_turns


def select(visible: Iterator[Entry], max_turns: MaxTurns) -> Iterator[Entry]:
    """Those of the entries, which are newest first, that `max_turns` allows."""
    if max_turns == "question":
        return _since_question(visible)
    return visible if max_turns is None else _last_turns(visible, max_turns)


def _last_turns(newest_first: Iterator[Entry], count: int) -> Iterator[Entry]:
    """The last `count` bot messages, all that led to them, and all that came after."""
    for entry in newest_first:
        if isinstance(entry, BotMessage) and (count := count - 1) < 0:
            return
        yield entry


def _since_question(newest_first: Iterator[Entry]) -> Iterator[Entry]:
    """Back to the program's last message before the newest user message, and no further."""
    answered = False
    for entry in newest_first:
        yield entry
        if answered and is_question(entry):
            return
        answered = answered or isinstance(entry, UserMessage)


def is_question(entry: Entry) -> bool:
    """Whether a user message after `entry` can be taken for its answer."""
    return isinstance(entry, BotMessage) and not entry.aside
