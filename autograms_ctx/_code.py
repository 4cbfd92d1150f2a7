"""Tells the user's own code from that of libraries, this one among them, and reads it."""

import ast
import functools
import os
import sysconfig
import traceback
import warnings
from collections.abc import Iterator
from types import CodeType

_PACKAGE = os.path.join(os.path.dirname(__file__), "")
_LIBRARIES = (_PACKAGE, *(sysconfig.get_path(name) for name in ("stdlib", "purelib")), "<frozen")


def is_library(file: str | None) -> bool:
    """A module with no file is built in."""
    return not file or file.startswith(_LIBRARIES)


def own_line(error: BaseException) -> str:
    """The innermost line of the user's own code that an error came through."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not is_library(frame.filename)]
    return f"{own[-1].filename}:{own[-1].lineno} in {own[-1].name}" if own else ""


@functools.lru_cache(maxsize=16)
def parse_module(text: str) -> ast.Module:
    """For reading only. It is empty if the file has been broken since it was imported."""
    try:
        with warnings.catch_warnings(action="ignore"):  # The import has shown them already.
            return ast.parse(text)
    except (SyntaxError, ValueError, RecursionError):
        return ast.Module([], [])


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """`code`, and that of each function or class in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)
