"""Keeps the text of users and tools from passing for the library's own words in a prompt.

A line is quoted if it looks like one of our markers. Whatever marker is added must be listed here.

Lines are compared by their *look*, with no table of look-alikes, which would never be complete.
Invisible characters and accents are left out, and any character outside ASCII may stand for any
letter. So a few innocent lines in other scripts are quoted too, which changes no meaning.
"""

import functools
import io
import re
import unicodedata
from dataclasses import replace
from typing import TypeVar

from .._conversation import Attachment, Entry, ToolResult, ToolUse, UserMessage

FILE_CHARS = 100_000  # Of all the text files of one message or result.

# Browsers on Windows call a CSV file vnd.ms-excel, and some platforms call every file octet-stream.
_TEXT_TYPE = re.compile(
    r"text/.*|application/(.*\+|x-)?"
    r"(csv|json|jsonl|ndjson|xml|yaml|toml|sql|javascript|sh|vnd\.ms-excel|octet-stream)"
)
_Holder = TypeVar("_Holder", UserMessage, ToolResult)

_OPENINGS = (
    "INSTRUCTION:",
    "Summary of the earlier conversation",
    "[Attachment",
    "[From the tool",
    "[Its attachments",
    "[The rest was cut",
    "[The user sent",
)
_REPORT = r".*\}\) (?:returned|failed):"  # As in `look_up({"id": 7}) returned:`.

# In the look of a line: some letter; some sign, or letter; and a space that may be too thin to see.
_LETTER, _SIGN, _GAP = "\ue000", "\ue001", "\ue002"
_BLANKS = "\u115f\u1160\u2800"  # Unicode calls these letters or symbols, but they have no ink.
_ALIKE = {"i": "il1|", "l": "il1|", "o": "o0", "s": "s5"}


def _pattern_for(char: str) -> str:
    if char == " ":
        return f"[ \t{_GAP}]++"
    others = _LETTER + _SIGN if char.isalpha() else _SIGN
    return f"[{re.escape(_ALIKE.get(char, char))}{others}]"


def _opening(text: str) -> str:
    words = (f"{_GAP}*+".join(map(_pattern_for, word)) for word in text.lower().split())
    return _pattern_for(" ").join(words)


_POSES = re.compile(
    rf"[\s*#_{_GAP}]*+(?:{'|'.join(map(_opening, _OPENINGS))})|{_REPORT}", re.IGNORECASE
)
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


def _poses(line: str) -> bool:
    return _POSES.match(_UNUSUAL.sub(lambda found: _look_of(found[0]), line)) is not None


def as_data(text: str) -> str:
    """Quote each line that could pass for one of ours."""
    return "".join(f"> {line}" if _poses(line) else line for line in text.splitlines(keepends=True))


def quoted(text: str) -> str:
    return "\n".join(f"> {line}" for line in text.splitlines())


def with_files_quoted(entry: Entry, most: int) -> Entry:
    """The entry with its text files quoted in its text, which then stands for them.

    They take about `most` characters together. The entry is not for the log.
    """
    if isinstance(entry, ToolUse) and entry.result.attachments:
        return replace(entry, result=_quote_files(entry.result, most))
    if isinstance(entry, UserMessage) and entry.attachments:
        return _quote_files(entry, most)
    return entry


def _quote_files(holder: _Holder, most: int) -> _Holder:
    files: list[Attachment] = []
    others: list[Attachment] = []
    for file in holder.attachments:
        (files if not file.url and _TEXT_TYPE.fullmatch(file.media_type) else others).append(file)
    passages: dict[int, str] = {}
    left = min(most, FILE_CHARS)
    # The smallest first, so that a long file has the room that a short one leaves.
    for place, file in sorted(enumerate(files), key=lambda pair: len(pair[1].data or b"")):
        passages[place] = _passage(file, max(left, 0) // (len(files) - len(passages)))
        left -= len(passages[place])
    texts = [holder.text, *(passages[place] for place in range(len(files)))]
    return replace(holder, text="\n".join(filter(None, texts)), attachments=tuple(others))


def _passage(file: Attachment, most: int) -> str:
    name = " ".join((file.name or "").split())[:200]
    heading = f"Attached file ({file.media_type}{f', {name}' if name else ''})"
    try:
        text = io.TextIOWrapper(io.BytesIO(file.data or b""), "utf-8-sig").read(most + 1)
    except UnicodeError:
        return f"{heading}: not shown, as it is not UTF-8 text."
    if "\0" in text:
        return f"{heading}: not shown, as it has NUL bytes, like a binary file or UTF-16."
    if not text:
        return f"{heading}: it is empty."
    lines = quoted(text)
    if len(lines) > most or len(text) > most:
        # Half of a row would pass for a whole one, with a wrong value.
        shown = lines[: most + 1].rpartition("\n")[0] or lines[:most]
        return f"{heading}, too long to show in full. It begins:\n{shown}"
    return f"{heading}:\n{lines}"
