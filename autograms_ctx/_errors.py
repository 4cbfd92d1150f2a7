"""Every error that the library raises, but for `TypeError` and `ValueError`."""

from typing import Literal

ModelErrorKind = Literal[
    "no_model",
    "auth",
    "connection",
    "timeout",
    "context_length",
    "refusal",
    "empty",
    "cut_off",
    "unparsable",
    "provider",
]


class AutogramsError(Exception):
    """The base of the library's errors."""


class NoMemoryError(AutogramsError):
    """A function that needs a conversation was called outside one."""


class FormatError(AutogramsError, ValueError):
    """Saved JSON is damaged, or was written by a newer release."""


class UnstorableError(AutogramsError):
    """`user_globals` or a question's `data` holds a value that cannot be stored."""


class PauseError(AutogramsError):
    """The program cannot pause here. The message has the file, line, cause and remedy."""


class ResumeError(AutogramsError):
    """What was stored no longer fits the code. None of the program has run."""


class TurnError(AutogramsError):
    """A turn is needed and there is none, or a turn would wait for itself."""


class StaleTurnError(AutogramsError):
    """`expect_turn` is not the conversation's turn. Nothing was recorded."""


class LimitError(AutogramsError):
    """A turn went past one of its `Limits`, which `.limit` names."""

    def __init__(self, message: str, limit: str = "") -> None:
        super().__init__(message)
        self.limit = limit


class ModelError(AutogramsError):
    """The model gave no usable answer. `.kind` says why; `.raw` is any text that it did give."""

    def __init__(self, message: str, kind: ModelErrorKind = "provider", raw: str = "") -> None:
        super().__init__(message)
        self.kind = kind
        self.raw = raw


class StoreError(AutogramsError):
    """A store could not be opened, read or written."""


class ConflictError(StoreError):
    """The conversation changed under a turn, so the turn's commit was refused."""


class MissingExtraError(AutogramsError, ImportError):
    """An optional dependency is not installed. The message has the install command."""
