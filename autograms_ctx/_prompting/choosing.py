"""A multiple-choice question as one message, with the history quoted in it.

The history comes last, because a small model chooses far better when it has read the options first.
It is sensitive to the words too. `tests/benchmarks/decisions.py` measures a change.

Each unit of history is one line: a label of ours, and then a JSON string. So nothing that a user or
a tool has written can start a line, and pass for the question, an option or another speaker.
"""

import json
from collections.abc import Iterable, Sequence

from .._conversation import (
    Attachment,
    BotMessage,
    ToolUse,
    UserMessage,
    attachments_of,
    note_for,
    with_notes,
)
from .units import INSTRUCTION, Unit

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
