"""What rewritten code calls."""

import sys

from .running import Unwind, unwinding


class Helpers:
    """Rewritten code cannot use the built-in names, which a local may hide."""

    iter, next, exception, unwinding = iter, next, sys.exception, unwinding.get
    BaseException, Unwind, END = BaseException, Unwind, object()
