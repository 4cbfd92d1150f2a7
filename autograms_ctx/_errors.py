"""Every error that the library raises, but for `TypeError` and `ValueError`."""

import logging
from typing import Any, Literal

# MERGED _logging: The library's one logger.

logger = logging.getLogger("autograms_ctx")


# MERGED _errors: Every error that the library raises, but for `TypeError` and `ValueError`.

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
    "unsupported",
    "provider",
]


class AutogramsError(Exception):
    """The base of the library's errors."""


class NoMemoryError(AutogramsError):
    """A function that needs a conversation was called outside one."""


class FormatError(AutogramsError, ValueError):
    """Saved JSON is damaged, or was written by a newer release."""


class UnstorableError(AutogramsError):
    """`user_globals`, or the `data` of a wait or an event, holds a value that cannot be stored."""


class PauseError(AutogramsError):
    """The program cannot pause here. The message has the file, line, cause and remedy."""


class ResumeError(AutogramsError):
    """What was stored no longer fits the code. None of the program has run.

    Attributes:
        conversation_id: The conversation, if it has an id.
        function: The paused function that does not fit; "" if no paused call is at fault.
        line: The line that it is paused at, in the code that stored it; or 0.
        cause: What does not fit.
        migration: The code that would mend it, or "".
    """

    conversation_id: str | None = None
    function: str = ""
    line: int = 0
    cause: str = ""
    migration: str = ""


class TurnError(AutogramsError):
    """A turn is needed and there is none, or a turn would wait for itself."""


class StaleTurnError(AutogramsError):
    """The conversation has moved on from what the caller saw. Nothing was recorded."""


class ReusedIdError(AutogramsError):
    """A `message_id` has come again with other content. Nothing was recorded."""


class NotWaitingError(AutogramsError):
    """An event was sent to a conversation that does not wait for it. Nothing was recorded."""


class WaitTimeout(AutogramsError, TimeoutError):
    """A wait's `timeout` has passed. It is raised in the program, at the `await`."""


class RedactError(AutogramsError):
    """`redact` would have left a conversation that cannot be used. Nothing was changed."""


class LimitError(AutogramsError):
    """A turn went past one of its `Limits`.

    Attributes:
        limit (str): The name of that limit.
    """

    def __init__(self, message: str, limit: str = "") -> None:
        super().__init__(message)
        self.limit = limit


class ModelError(AutogramsError):
    """The model gave no usable answer.

    Attributes:
        kind (str): Why, such as "timeout" or "refusal".
        raw (str): Any text that the model did give.
        usage: A `Usage` if the answer was paid for even so, as a refusal is; otherwise None. The
            `Model` sets it.
    """

    usage: Any = None
    _transient = False

    def __init__(
        self,
        message: str,
        kind: ModelErrorKind = "provider",
        raw: str = "",
        *,
        transient: bool = False,
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.raw = raw
        if transient:
            self._transient = True

    @property
    def transient(self) -> bool:
        """Whether the same request may pass later: after an outage, a time-out or a rate limit."""
        return self._transient or self.kind in ("connection", "timeout")

    @transient.setter
    def transient(self, value: bool) -> None:
        self._transient = value


class ToolError(AutogramsError):
    """A tool raises this to tell the model that it failed. The model reads the message."""


class StoreError(AutogramsError):
    """A store could not be opened, read or written."""


class ConflictError(StoreError):
    """The conversation changed under a turn, so the turn's commit was refused."""


class MissingExtraError(AutogramsError, ImportError):
    """An optional dependency is not installed. The message has the install command."""


# MERGED _resume/errors: What goes wrong inside this package. Each becomes a public error before a user sees it.


class CannotEncode(Exception):
    """A value cannot be stored. The message says what it is, and `remedy` what to do."""

    def __init__(self, what: str, remedy: str = "") -> None:
        super().__init__(what)
        self.remedy = remedy
        self.path = ""  # From the value that was given to the part at fault, such as "[0].lock".


class CannotResolve(Exception):
    """Something that the stored data names is not in this process, or is no longer the same."""


class FailedMigration(ResumeError):
    """A migration took a call in hand, and raised or left it unfit. That is a bug to be mended."""


class TooBig(Exception):
    """The data will not fit in the room that it was given."""


class CannotRedact(Exception):
    """Stored values would not survive a change of their strings. Its `args`: cause, and remedy."""
