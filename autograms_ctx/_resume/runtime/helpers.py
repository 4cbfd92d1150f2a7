"""What rewritten code calls."""

import contextlib
import sys
from typing import Any

from ..sharing import notes_for
from .running import Dropped, Unwind, skips_cleanup, unwinding


class OtherManager:
    """What a `with` was given in place of `contextlib.suppress`, as a name has been set again."""

    def __init__(self, manager: object) -> None:
        self.manager = manager


class _Suppress(contextlib.suppress):
    """Lets `Unwind` pass, as rewritten `except` clauses do."""

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> bool:
        return not isinstance(error, Unwind) and super().__exit__(kind, error, traceback)


class Helpers:
    """Rewritten code cannot use the built-in names, which a local may hide."""

    iter, next, exception, unwinding = iter, next, sys.exception, unwinding.get
    BaseException, Unwind, END = BaseException, Unwind, object()
    notes = notes_for

    @staticmethod
    def dropping() -> bool:
        """Whether a `finally` clause is to be skipped, as its block will go on in another run."""
        return isinstance(sys.exception(), Dropped) or skips_cleanup.get()(sys._getframe(1))

    @staticmethod
    def suppressed(manager: Any) -> Any:
        """The exception classes, which are all that there is to store of a `suppress`."""
        is_suppress = type(manager) is contextlib.suppress
        return manager._exceptions if is_suppress else OtherManager(manager)

    @staticmethod
    def suppressing(classes: Any) -> Any:
        return classes.manager if type(classes) is OtherManager else _Suppress(*classes)
