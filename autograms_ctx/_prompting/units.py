"""How a model that takes only text sees each kind of entry."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from .._conversation import BotMessage, Entry, Thought, ToolUse, UserMessage, with_notes

INSTRUCTION = "INSTRUCTION: "
NO_INPUT = INSTRUCTION + "Reply to the user."  # Stands before an output that answered nothing.
_REPORT = INSTRUCTION + "Note what the tool has returned."
_CROSSED = "[The user sent this before the message above it, so it does not answer that.]\n"

_POSES = re.compile("[\\s\u200b-\u200f\u2060\ufeff]*+INSTRUCTION:", re.IGNORECASE)


@dataclass(slots=True)
class Unit:
    """Text that is sent whole or not at all, as a call is with its result."""

    entry: Entry
    input: str  # For the user's side of the history.
    output: str | None  # For the assistant's side.


def group(entries: Iterable[Entry]) -> Iterator[Unit]:
    """The units that `entries` make, in the same order."""
    for entry in entries:
        match entry:
            case UserMessage():
                yield Unit(entry, user_text(entry, with_notes(entry.text, entry.attachments)), None)
            case BotMessage():
                yield Unit(entry, "", entry.text)
            case Thought():
                yield Unit(entry, entry.instruction and INSTRUCTION + entry.instruction, entry.text)
            case ToolUse(call=call, result=result):
                text = with_notes(result.text, result.attachments)
                ending = "failed" if result.is_error else "returned"
                yield Unit(
                    entry, _REPORT, as_data(f"{call.name}({call.arguments}) {ending}:\n{text}")
                )


def user_text(message: UserMessage, text: str) -> str:
    """`text`, which stands for `message`, as a model is to read it."""
    return _CROSSED * message.crossed + as_data(text)


def quoted(text: str) -> str:
    return "\n".join(f"> {line}" for line in text.splitlines())


def as_data(text: str) -> str:
    """Quote each line that could pass for an instruction of the program's."""
    lines = text.splitlines(keepends=True)
    for place, line in enumerate(lines):
        if _POSES.match(line):
            lines[place] = f"> {line}"
    return "".join(lines)
