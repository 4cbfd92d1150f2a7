"""From units to the messages that a model is sent.

An *exchange* is one output with the inputs that led to it, joined into one text.
"""

import functools
import io
import json
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, NamedTuple, TypeVar

from .._history import (
    Attachment,
    BotMessage,
    Entry,
    Thought,
    ToolCall,
    ToolResult,
    ToolUse,
    UserMessage,
    attachments_of,
    note_for,
    with_notes,
)
from .._json import load_json
from .model import AssistantItem, Item, UserItem

# MERGED _prompting/quoting: Keeps the text of users and tools from passing for the library's own words in a prompt.
#
# A line is quoted if it looks like one of our markers. Whatever marker is added must be listed here.
#
# Lines are compared by their *look*, with no table of look-alikes, which would never be complete.
# Invisible characters and accents are left out, and any character outside ASCII may stand for any
# letter. So a few innocent lines in other scripts are quoted too, which changes no meaning.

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
_REPORT_START = r".*\}\) (?:returned|failed):"  # As in `look_up({"id": 7}) returned:`.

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
    rf"[\s*#_{_GAP}]*+(?:{'|'.join(map(_opening, _OPENINGS))})|{_REPORT_START}", re.IGNORECASE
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


# MERGED _prompting/units: How a model that takes only text sees each kind of entry.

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


# MERGED _prompting/item_rendering: From units to the typed items of a request.
#
# Invariants
#
# 1. A call and its result are in one item, so nothing can come between them.
# 2. The items start with the user's. After the assistant's text comes a user's item, and after
#    results either kind.


@dataclass(slots=True, kw_only=True)
class RenderedItems:
    """Units as items. It is never changed, so it can be kept and built on as history grows."""

    has_calls: bool  # If not, the model takes none, and they are described in words.
    items: list[Item] = field(default_factory=list)
    ids: set[str] = field(default_factory=set)

    def plus(self, oldest_first: Iterable[Unit | str]) -> "RenderedItems":
        """A `str` is an instruction."""
        new = RenderedItems(has_calls=self.has_calls, items=[*self.items], ids={*self.ids})
        for unit in oldest_first:
            if isinstance(unit, str):
                new._add_input(unit and INSTRUCTION + unit)
            elif isinstance(entry := unit.entry, UserMessage):
                new._add_input(user_text(entry), entry.attachments)
            elif isinstance(entry, ToolUse) and self.has_calls:
                new._add_call(entry)
            else:
                new._add_input(unit.input)
                new._add_output(unit.output or "")
        return new

    def _add_input(self, text: str, attachments: tuple[Attachment, ...] = ()) -> None:
        text = "" if text.isspace() else text
        if text or attachments:
            if self.items and isinstance(last := self.items[-1], UserItem):
                self.items.pop()
                text = "\n\n".join(filter(None, (last.text, text)))
                attachments = last.attachments + attachments
            self.items.append(UserItem(text=text, attachments=attachments))

    def _add_output(self, text: str) -> None:
        if text and not text.isspace():
            self.end_with_input()
            self.items.append(AssistantItem(text=text))

    def end_with_input(self) -> None:
        last = self.items[-1] if self.items else None
        if last is None or (isinstance(last, AssistantItem) and not last.calls):
            self._add_input(NO_INPUT)

    def _add_call(self, use: ToolUse) -> None:
        id = use.call.id
        while id in self.ids:  # Some servers count from 0 in each response.
            id = f"{id}_{len(self.ids)}"
        self.ids.add(id)
        call = ToolCall(use.call.name, use.call.public().arguments, id)
        found = use.result
        result = replace(found, text=result_text(found.text), id=id)
        last = self.items[-1] if self.items else None
        if isinstance(last, AssistantItem) and last.calls and use.call.follows:
            calls, results = (*last.calls, call), (*last.results, result)
            self.items[-1] = replace(last, calls=calls, results=results)
            return
        text = ""
        if isinstance(last, AssistantItem) and not last.calls:
            text = self.items.pop().text
        self.end_with_input()
        opaque = load_json(use.call.opaque) if use.call.opaque else None
        self.items.append(AssistantItem(text=text, calls=(call,), results=(result,), opaque=opaque))


def showing(items: list[Item], media_types: Collection[str], enough: int, most: float) -> int:
    """Leave in `items` only the newest attachments of those types, and notes for the rest.

    Items are taken whole, until `enough` are shown. Only `most` may cut through one, for a model
    that has refused more. Returns how many are left.
    """
    shown = 0

    def sift(text: str, attachments: Sequence[Attachment]) -> tuple[str, tuple[Attachment, ...]]:
        nonlocal shown
        kept, noted = list[Attachment](), list[Attachment]()
        for one in reversed(attachments):
            is_shown = shown < most and one.media_type in media_types
            (kept if is_shown else noted).insert(0, one)
            shown += is_shown
        return with_notes(text, noted), tuple(kept)

    for place in reversed(range(len(items))):
        most = most if shown < enough else 0
        if isinstance(item := items[place], UserItem):
            if item.attachments:
                text, kept = sift(item.text, item.attachments)
                items[place] = UserItem(text=text, attachments=kept)
        elif any(result.attachments for result in item.results):
            results = []
            for result in reversed(item.results):
                text, kept = sift(result.text, result.attachments)
                results.append(replace(result, text=text, attachments=kept))
            items[place] = replace(item, results=tuple(reversed(results)))
    return shown


# MERGED _prompting/choosing: A multiple-choice question as one message, with the history quoted in it.
#
# The history comes last, because a small model chooses far better when it has read the options first.
# It is sensitive to the words too. `tests/benchmarks/decisions.py` measures a change.
#
# Each unit of history is one line: a label of ours, and then a JSON string. So nothing that a user or
# a tool has written can start a line, and pass for the question, an option or another speaker.

_DEMAND = 'Answer with the JSON {"answer": ...}, using the option that fits best.'
_BREAKS = {point: f"\\u{point:04x}" for point in (0x85, 0x2028, 0x2029)}  # JSON leaves these.


def choice_message(
    question: str,
    choices: Sequence[str],
    oldest_first: Iterable[Unit] = (),
    shown: Sequence[Attachment] = (),
) -> str:
    """`shown` are the attachments that come with the message. The others stand as notes."""
    options = "\n".join(f"- {_option(choice)}" for choice in choices)
    history = "\n".join(filter(None, (_line(unit, shown) for unit in oldest_first))) or "(none)"
    return f"{question}\nOptions:\n{options}\n{_DEMAND}\n\nThe conversation so far:\n{history}"


def as_quoted(text: str, label: str = "Assistant") -> str:
    """A line of the history. No label is longer than the default."""
    return f"{label}: {_string(text)}"


def _string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).translate(_BREAKS)


def _option(choice: str) -> str:
    """It stands bare, unless its ends or its line breaks would then be unclear."""
    is_clear = choice.strip().splitlines() == [choice] and not choice.startswith('"')
    return choice if is_clear else _string(choice)


def _line(unit: Unit, shown: Sequence[Attachment]) -> str:
    match unit.entry:
        case UserMessage():
            label, text = "User", unit.input
        case BotMessage():
            label, text = "Assistant", unit.output or ""
        case ToolUse():
            label, text = "Tool", unit.output or ""
        case _:
            asked = unit.input.removeprefix(INSTRUCTION)
            label, text = "Note", "\n".join(filter(None, [asked, unit.output]))
    if shown and (attachments := attachments_of(unit.entry)):
        notes = [
            f"[Attachment {shown.index(one) + 1}]" if one in shown else note_for(one)
            for one in attachments
        ]
        text = text.removesuffix(with_notes("", attachments)) + "\n".join(notes)
    return as_quoted(text, label) if text.strip() else ""


# MERGED _prompting/rendering: From units to the messages that a model is sent.
#
# An *exchange* is one output with the inputs that led to it, joined into one text.

_Message = dict[str, str]
_CHUNK = 32  # Messages.


class TurnHistory(NamedTuple):
    """The turns that a scope can see, formatted for a model.

    Attributes:
        input_turns: What led to each output, and last the input that is still to be answered.
        output_turns: The bot's messages and thoughts. There is one fewer than of the inputs.
        system_prompt: The scope's prompt.
    """

    input_turns: list[str]
    output_turns: list[str]
    system_prompt: str

    def messages(self) -> list[Any]:
        """Fresh role/content dicts, which the OpenAI SDK and its type checks take as they are.

        An empty prompt and blank turns are left out, and neighbours of one role are merged.
        """
        messages: list[_Message] = []
        _add(messages, "system", self.system_prompt)
        _add_exchanges(messages, zip(self.input_turns, [*self.output_turns, ""], strict=False))
        return messages


def as_turn_history(oldest_first: Iterable[Unit], prompt: str, instruction: str) -> TurnHistory:
    exchanges, waiting = _exchanges(oldest_first, ())
    inputs = [*(asked for asked, _ in exchanges), _input_for_now(waiting, instruction)]
    return TurnHistory(inputs, [answered for _, answered in exchanges], prompt)


@dataclass
class _Packed:
    """Its `vars` is a message. Such dicts share their keys, so each copy is half the size."""

    role: str
    content: str


@dataclass(slots=True)
class Rendered:
    """Units as messages. It is never changed, so it can be kept and built on as history grows.

    Older messages are in chunks, which later versions share. One list would be copied at each turn,
    and the garbage collector would then walk all of it again, as it does whatever is new.
    """

    chunks: tuple[Sequence[_Message], ...] = ()
    messages: Sequence[_Message] = ()  # The rest of the finished exchanges.
    waiting: Sequence[str] = ()  # The inputs since.

    def plus(self, oldest_first: Iterable[Unit]) -> "Rendered":
        chunks, messages = self.chunks, list(self.messages)
        if len(messages) > _CHUNK:  # The last stays, as the next may have to be merged with it.
            chunks += ([vars(_Packed(**message)) for message in messages[:-1]],)
            del messages[:-1]
        exchanges, waiting = _exchanges(oldest_first, self.waiting)
        _add_exchanges(messages, exchanges)
        return Rendered(chunks, messages, waiting)

    def for_request(self, prompt: str, instruction: str) -> list[Any]:
        """Fresh messages: a model that keeps or changes them cannot alter another request."""
        messages = list(map(dict.copy, chain(*self.chunks, self.messages)))
        _add(messages, "user", _input_for_now(self.waiting, instruction))
        # Some providers want a user message first, and take a last bot message as one to continue.
        if not messages or messages[0]["role"] != "user":
            messages.insert(0, {"role": "user", "content": NO_INPUT})
        if messages[-1]["role"] != "user":
            messages.append({"role": "user", "content": NO_INPUT})
        if prompt.strip():
            messages.insert(0, {"role": "system", "content": prompt})
        return messages


def _exchanges(
    oldest_first: Iterable[Unit], inputs: Iterable[str]
) -> tuple[list[tuple[str, str]], list[str]]:
    """The exchanges that the units finish, and the inputs that still wait for an output."""
    exchanges, waiting = [], list(inputs)
    for unit in oldest_first:
        if unit.input:
            waiting.append(unit.input)
        if unit.output is not None:
            exchanges.append(("\n\n".join(waiting) or NO_INPUT, unit.output))
            waiting.clear()
    return exchanges, waiting


def _input_for_now(waiting: Sequence[str], instruction: str) -> str:
    return "\n\n".join([*waiting, INSTRUCTION + instruction] if instruction else waiting)


def _add_exchanges(messages: list[_Message], exchanges: Iterable[tuple[str, str]]) -> None:
    for asked, answered in exchanges:
        _add(messages, "user", asked)
        _add(messages, "assistant", answered)


def _add(messages: list[_Message], role: str, text: str) -> None:
    """No dict that is already in `messages` is changed: other lists may share it."""
    if text and not text.isspace():
        if messages and messages[-1]["role"] == role:
            text = messages.pop()["content"] + "\n\n" + text
        messages.append({"role": role, "content": text})
