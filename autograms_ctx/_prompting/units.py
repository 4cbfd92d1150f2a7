"""How a model sees each kind of entry."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from .._conversation import BotMessage, Entry, Thought, UserMessage

INSTRUCTION = "INSTRUCTION: "
NO_INPUT = INSTRUCTION + "Reply to the user."  # Stands before an output that answered nothing.

_POSES = re.compile("[\\s\u200b-\u200f\u2060\ufeff]*+INSTRUCTION:", re.IGNORECASE)


@dataclass(slots=True)
class Unit:
    """Text that is sent whole or not at all, as a thought is with its instruction."""

    entry: Entry
    input: str  # For the user's side of the history.
    output: str | None  # For the assistant's side.


def group(entries: Iterable[Entry]) -> Iterator[Unit]:
    """The units that `entries` make, in the same order."""
    for entry in entries:
        match entry:
            case UserMessage():
                yield Unit(entry, _as_data(entry.text), None)
            case BotMessage():
                yield Unit(entry, "", entry.text)
            case Thought():
                yield Unit(entry, entry.instruction and INSTRUCTION + entry.instruction, entry.text)


def _as_data(text: str) -> str:
    """Quote each line of a user's that could pass for an instruction of the program's."""
    lines = text.splitlines(keepends=True)
    for place, line in enumerate(lines):
        if _POSES.match(line):
            lines[place] = f"> {line}"
    return "".join(lines)
