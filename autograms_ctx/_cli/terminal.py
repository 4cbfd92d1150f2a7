"""Printing. Stored text is users' text, so no control character in it reaches the terminal."""

import re
import sys
from contextlib import suppress
from datetime import UTC, datetime

from .._code import own_line
from .._context import MemoryObject
from .._errors import AutogramsError

_CONTROL = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


class Problem(Exception):
    """Something that the user has to put right. The message says what."""


def safe(text: str) -> str:
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str) -> str:
    return safe(text).replace("\n", "\\n")


def explain(error: BaseException) -> str:
    if isinstance(error, Problem | AutogramsError):
        return str(error)
    where = own_line(error)
    return f"{type(error).__name__}: {error}" + (f" (at {where})" if where else "")


def complain(error: BaseException, advice: str = "") -> None:
    print(f"autograms-ctx: {one_line(explain(error))} {advice}".rstrip(), file=sys.stderr)


def print_labelled(label: str, text: str) -> None:
    """Later lines are indented, so that none can pass for another speaker's."""
    print(f"{label}: " + safe(text).replace("\n", "\n" + " " * (len(label) + 2)))


def describe_wait(memory: MemoryObject) -> str:
    """What the program waits for, beyond the user's answer. It may be nothing."""
    waiting, parts = memory.waiting, []
    if waiting and waiting.event:
        parts.append(f"for the event {one_line(waiting.event)}")
    if waiting and waiting.deadline is not None:
        when = f"{waiting.deadline:g}"
        with suppress(ValueError, OverflowError, OSError):  # No calendar goes that far.
            when = f"{datetime.fromtimestamp(waiting.deadline, UTC):%Y-%m-%d %H:%M:%S} UTC"
        parts.append(f"until {when}")
    if parts and waiting and waiting.kind == "reply":
        parts.insert(0, "for the user")
    return f"Waiting {', '.join(parts)}." if parts else ""
