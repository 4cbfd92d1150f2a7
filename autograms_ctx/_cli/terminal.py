"""Printing. Stored text is users' text, so no control character in it reaches the terminal."""

import re
import sys

from .._context import MemoryObject
from .._errors import AutogramsError
from .._user_code import own_line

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


def print_history(memory: MemoryObject) -> None:
    for message in memory.to_messages():
        print_labelled("user" if message["role"] == "user" else " bot", message["content"])


def print_stack(memory: MemoryObject) -> None:
    for depth, scope in enumerate(memory.stack):
        where = f"{one_line(scope.function)}, line {scope.line} ({scope.conv_scope})"
        print(f"{'  ' * depth}{where}")
        if scope.system_prompt:
            print_labelled(f"{'  ' * depth}  prompt", scope.system_prompt)
    if not memory.stack:
        print("The program is not paused.")
