"""How a model that takes only text sees each kind of entry."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from .._conversation import BotMessage, Entry, Thought, ToolUse, UserMessage, with_notes
from .quoting import FILE_CHARS, as_data, with_files_quoted

INSTRUCTION = "INSTRUCTION: "
NO_INPUT = INSTRUCTION + "Reply to the user."  # Stands before an output that answered nothing.
_REPORT = INSTRUCTION + "Note what the tool has returned."
_CROSSED = "[The user sent this before the message above it, so it does not answer that.]\n"
_CUT = "\n[The rest was cut, as it is too long.]"


@dataclass(slots=True)
class Unit:
    """Text that is sent whole or not at all, as a call is with its result."""

    entry: Entry
    input: str  # For the user's side of the history.
    output: str | None  # For the assistant's side.
    logged: Entry | None = None  # If it has attachments, `entry` before its text files were quoted.

    @property
    def chars(self) -> int:
        return len(self.input) + len(self.output or "")


def group(entries: Iterable[Entry], file_chars: int = FILE_CHARS) -> Iterator[Unit]:
    """The units that `entries` make, in the same order."""
    for given in entries:
        entry = with_files_quoted(given, file_chars)
        logged = None if entry is given else given
        match entry:
            case UserMessage():
                yield Unit(entry, with_notes(user_text(entry), entry.attachments), None, logged)
            case BotMessage():
                yield Unit(entry, "", entry.text)
            case Thought():
                yield Unit(entry, entry.instruction and INSTRUCTION + entry.instruction, entry.text)
            case ToolUse(call=call, result=result):
                text = with_notes(result_text(result.text), result.attachments)
                asked = as_data(f"{call.name}({call.arguments})")
                ending = "failed" if result.is_error else "returned"
                yield Unit(entry, _REPORT, f"{asked} {ending}:\n{text}", logged)


def user_text(message: UserMessage) -> str:
    """The text of `message`, as a model is to read it."""
    return _CROSSED * message.crossed + as_data(message.text)


def result_text(text: str) -> str:
    """The text of a tool's result, as a model is to read it."""
    return as_data(text.removesuffix(_CUT)) + _CUT * text.endswith(_CUT)


def cut_result(text: str, most: int) -> str:
    return text if len(text) <= most else text[:most] + _CUT
