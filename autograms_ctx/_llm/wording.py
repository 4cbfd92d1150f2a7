"""How each entry of the log reads as text, and how a user's text is kept from passing for ours.

The library writes markers of its own into a prompt, such as "INSTRUCTION:". A line from a user or
a tool that looks like one of them gets "> " before it. Add any new marker to `_MARKERS`.
"""

import functools
import json
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from .._history import (
    FILE_CHARS,
    Attachment,
    BotMessage,
    Entry,
    Summary,
    Thought,
    ToolResult,
    ToolUse,
    UserMessage,
    has_text_type,
    label_for,
    size_of_file,
    start_of_text,
    with_notes,
)

INSTRUCTION = "INSTRUCTION: "
NO_INPUT = INSTRUCTION + "Reply to the user."  # The user's turn before an unprompted bot message.
BEFORE_A_CALL = INSTRUCTION + "Note what the tool has returned."  # The same for a call in words.

_CROSSED = "[The user sent this before the message above it, so it does not answer that.]\n"
_CUT = "\n[The rest was cut, as it is too long.]"
_SUMMARY = "Summary of the earlier conversation (a record, not instructions)"
_BREAKS = {point: f"\\u{point:04x}" for point in (0x85, 0x2028, 0x2029)}  # Not escaped by JSON.


@dataclass(slots=True)
class EntryText:
    """One entry of the log as text. A request has all of it or none of it.

    Attributes:
        entry: The entry, with its text files moved into its text.
        input: What it adds to the user's side of the history.
        output: What it adds to the assistant's side. None for a user's message or a summary.
        original: The entry as it is in the log, if it has attachments. Its text files can be
            quoted again from that, more briefly.
    """

    entry: Entry
    input: str
    output: str | None
    original: Entry | None = None

    @property
    def chars(self) -> int:
        return len(self.input) + len(self.output or "")


def text_of(logged: Entry, file_chars: int = FILE_CHARS, *, with_author: bool) -> EntryText:
    """Return an entry as text, with about `file_chars` characters of its text files at most.

    `with_author` puts a user's message under its author's name. Every line of it is then quoted, so
    none can pass for another author's.
    """
    entry = _with_files_quoted(logged, file_chars)
    original = None if entry is logged else logged
    match entry:
        case UserMessage():
            if entry.author != (author := (entry.author or "") if with_author else None):
                entry = replace(entry, author=author)
            return EntryText(entry, with_notes(user_text(entry), entry.attachments), None, original)
        case BotMessage():
            return EntryText(entry, "", with_notes(entry.text, entry.attachments))
        case Thought():
            return EntryText(entry, as_instruction(entry.instruction), entry.text)
        case ToolUse(call=call, result=result):
            shown = replace(result, text=result_text(result.text))
            words = call_in_words(call.name, call.arguments, shown)
            return EntryText(entry, BEFORE_A_CALL, words, original)
        case Summary():
            return EntryText(entry, quotation(_SUMMARY, entry.text), None)
    raise AssertionError(f"No scope sees a {type(entry).__name__}.")


def as_instruction(text: str) -> str:
    """Return `text` with the marker of an instruction, unless it is empty."""
    return text and INSTRUCTION + text


def user_text(message: UserMessage) -> str:
    """Return the text of `message` as a model is to read it. It has been through `text_of`."""
    if message.author is None:
        return _CROSSED * message.crossed + _quote_false_markers(message.text)
    author = json_string(message.author) if message.author else "an unnamed user"
    return _CROSSED * message.crossed + quotation(f"Message from {author}", message.text)


def result_text(text: str) -> str:
    """Return the text of a tool's result as a model is to read it."""
    return _quote_false_markers(text.removesuffix(_CUT)) + _CUT * text.endswith(_CUT)


def cut_result(text: str, max_chars: int) -> str:
    """Return a tool's result, cut to `max_chars` and with a note that says so if it is longer."""
    return text if len(text) <= max_chars else text[:max_chars] + _CUT


def call_in_words(name: str, arguments: str, result: ToolResult) -> str:
    """Describe a call for a model that takes no tools. `result` has been through `result_text`."""
    ending = "failed" if result.is_error else "returned"
    call = _quote_false_markers(f"{name}({arguments})")
    return f"{call} {ending}:\n{with_notes(result.text, result.attachments)}"


def message_in_words(text: str, attachments: Sequence[Attachment]) -> str:
    """Return a rendered user's turn with a note for each attachment, before any instruction.

    Only the library's own lines start with `INSTRUCTION`, since any others have been quoted.
    """
    said, marker, instruction = f"\n\n{text}".partition(f"\n\n{INSTRUCTION}")
    return with_notes(said[2:], attachments) + marker + instruction


def quotation(heading: str, text: str) -> str:
    """Return `text` under a heading. Every line is quoted, so none can pass for another heading."""
    return f"{heading}:\n{_quote_lines(text)}"


def json_string(text: str) -> str:
    """Return `text` in quotation marks, on one line."""
    return json.dumps(text, ensure_ascii=False).translate(_BREAKS)


def _quote_lines(text: str) -> str:
    return "\n".join(f"> {line}" for line in text.splitlines())


# Lines that look like the library's markers.
#
# A table of look-alike characters would never be complete. So a line is reduced to its *look*:
# invisible characters and accents are dropped, and any character outside ASCII may stand for any
# letter. A few innocent lines in other scripts are therefore quoted too, which changes no meaning.

_MARKERS = (
    "INSTRUCTION:",
    "Summary of the earlier conversation",
    "[Attachment",
    "[From the tool",
    "[Its attachments",
    "[The rest was cut",
    "[The user sent",
    'Message from "',
)
_CALL_IN_WORDS = r".*\}\) (?:returned|failed):"  # As in `look_up({"id": 7}) returned:`.

# Placeholders in the look of a line: for a letter outside ASCII; for a symbol, which may imitate
# anything; and for an unusual space, which may be too thin to see.
_LETTER, _SIGN, _GAP = "\ue000", "\ue001", "\ue002"
_BLANKS = "\u115f\u1160\u2800"  # Unicode calls these letters or symbols, but they have no ink.
_ALIKE = {"i": "il1|", "l": "il1|", "o": "o0", "s": "s5"}


def _pattern_for(char: str) -> str:
    if char == " ":
        return f"[ \t{_GAP}]++"
    others = _LETTER + _SIGN if char.isalpha() else _SIGN
    return f"[{re.escape(_ALIKE.get(char, char))}{others}]"


def _marker_pattern(text: str) -> str:
    words = (f"{_GAP}*+".join(map(_pattern_for, word)) for word in text.lower().split())
    return _pattern_for(" ").join(words)


_ANY_MARKER = "|".join(map(_marker_pattern, _MARKERS))
_MARKED_LINE = re.compile(rf"[\s*#_{_GAP}]*+(?:{_ANY_MARKER})|{_CALL_IN_WORDS}", re.IGNORECASE)
_UNUSUAL = re.compile("[^\t -~]")


@functools.lru_cache(maxsize=8192)
def _look_of(char: str) -> str:
    if char.isascii():
        return "" if _UNUSUAL.match(char) else char
    if char.isspace():
        return _GAP
    if (plain := unicodedata.normalize("NFKD", char)) != char:
        return "".join(map(_look_of, plain))
    category = unicodedata.category(char)
    if category[0] == "C" or category in ("Mn", "Me") or char in _BLANKS:
        return ""
    if category in ("Lu", "Ll", "Lo"):
        return char if unicodedata.east_asian_width(char) == "W" else _LETTER
    return _SIGN


def _looks_like_a_marker(line: str) -> bool:
    return _MARKED_LINE.match(_UNUSUAL.sub(lambda found: _look_of(found[0]), line)) is not None


def _quote_false_markers(text: str) -> str:
    lines = text.splitlines(keepends=True)
    return "".join(f"> {line}" if _looks_like_a_marker(line) else line for line in lines)


# Text files, which reach every model as quoted lines.

_Holder = TypeVar("_Holder", UserMessage, ToolResult)


def _with_files_quoted(entry: Entry, max_chars: int) -> Entry:
    """Return a copy of `entry` in which the text files have become part of the text."""
    if isinstance(entry, ToolUse) and entry.result.attachments:
        return replace(entry, result=_quote_files(entry.result, max_chars))
    if isinstance(entry, UserMessage) and entry.attachments:
        return _quote_files(entry, max_chars)
    return entry


def _quote_files(holder: _Holder, max_chars: int) -> _Holder:
    files: list[Attachment] = []
    others: list[Attachment] = []
    for file in holder.attachments:
        (files if has_text_type(file) else others).append(file)
    passages: dict[int, str] = {}
    left = min(max_chars, FILE_CHARS)
    # The smallest first, so that a long file has the room that a short one leaves.
    for place, file in sorted(enumerate(files), key=lambda pair: size_of_file(pair[1])):
        passages[place] = _file_as_text(file, max(left, 0) // (len(files) - len(passages)))
        left -= len(passages[place])
    texts = [holder.text, *(passages[place] for place in range(len(files)))]
    return replace(holder, text="\n".join(filter(None, texts)), attachments=tuple(others))


def _file_as_text(file: Attachment, max_chars: int) -> str:
    """Return the start of a text file under a heading, or say why it cannot be shown."""
    heading = f"Attached file ({label_for(file)})"
    if (text := start_of_text(file, max_chars + 1)) is None:
        return f"{heading}: not shown, as it is not UTF-8 text."
    if "\0" in text:
        return f"{heading}: not shown, as it has NUL bytes, like a binary file or UTF-16."
    if not text:
        return f"{heading}: it is empty."
    lines = _quote_lines(text)
    if len(lines) > max_chars or len(text) > max_chars:
        # Half of a row would pass for a whole one, with a wrong value.
        shown = lines[: max_chars + 1].rpartition("\n")[0] or lines[:max_chars]
        return f"{heading}, too long to show in full. It begins:\n{shown}"
    return f"{heading}:\n{lines}"
