"""Tells the user's own code from that of libraries, this one among them."""

import os
import sysconfig
import traceback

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
