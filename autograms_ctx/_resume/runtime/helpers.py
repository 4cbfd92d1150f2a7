"""What rewritten code calls."""

import sys
from typing import Any

from ..values import is_key
from .running import Unwind, unwinding


class Helpers:
    """Rewritten code cannot use the built-in names, which a local may hide."""

    iter, next, exception, unwinding = iter, next, sys.exception, unwinding.get
    BaseException, Unwind, END = BaseException, Unwind, object()

    @staticmethod
    def note(keys: dict[int, Any], number: int, value: Any) -> Any:
        """Remember a value that may be a key. Any other must be freed when Python would free it."""
        if is_key(value):
            keys[number] = value
        else:
            keys.pop(number, None)
        return value
