"""The library's exceptions, and its logger.

The public errors come first. Apart from them, users see only `TypeError` and `ValueError`, for bad
arguments. The internal errors at the end are caught, and turned into public ones.
"""

import logging
import math
from typing import Any, Literal

logger = logging.getLogger("autograms_ctx")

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
    """The base class of the library's errors."""


class NoMemoryError(AutogramsError):
    """A function that needs a conversation was called outside one."""


class FormatError(AutogramsError, ValueError):
    """Saved JSON is damaged, or was written by a newer release."""


class UnstorableError(AutogramsError):
    """`user_globals`, or the `data` of a wait or an event, holds a value that cannot be stored."""


class PauseError(AutogramsError):
    """The program cannot pause here. The message has the file, line, cause and remedy."""


class ResumeError(AutogramsError):
    """A stored conversation no longer fits the code. None of the program has run.

    Attributes:
        conversation_id: The conversation's id, if it has one.
        function: The name of the paused function that does not fit, or "" if none is at fault.
        line: The line at which that function is paused, as numbered in the old code; or 0.
        cause: What does not fit.
        migration: Suggested code for a migration that would mend it, or "".
    """

    conversation_id: str | None = None
    function: str = ""
    line: int = 0
    cause: str = ""
    migration: str = ""


class TurnError(AutogramsError):
    """A call is not allowed here: for example, it needs a turn, or would wait for its own turn."""


class StaleTurnError(AutogramsError):
    """The conversation has changed since the caller last saw it. Nothing was recorded."""


class ReusedIdError(AutogramsError):
    """A `message_id` was used again with different content. Nothing was recorded."""


class NotWaitingError(AutogramsError):
    """An event was sent to a conversation that does not wait for it. Nothing was recorded."""


class WaitTimeout(AutogramsError, TimeoutError):
    """A wait's `timeout` has passed. It is raised in the program, at the `await`."""


class Cancelled(AutogramsError):
    """The user has cancelled a form. Its text is for the user.

    If nothing catches it, it ends the nearest tool call, digression or program around the form.
    """

    # One that a handler raises itself goes on, to the wait that the handler has interrupted.
    _is_from_form = False


class Invalid(AutogramsError):
    """Raise it in a form's `check` or `options`, to have a field asked for again.

    Attributes:
        field (str): The name of the field. With "", the user is asked what to change.
        text (str): The reason, for the user.
    """

    def __init__(self, field: str, text: str) -> None:
        if not (isinstance(field, str) and isinstance(text, str)):
            raise TypeError("Invalid takes the name of a field and a reason, both as str.")
        super().__init__(field, text)
        self.field, self.text = field, text

    def __str__(self) -> str:
        return f"{self.field}: {self.text}" if self.field else self.text


class RedactError(AutogramsError):
    """`redact` would have left a conversation that cannot be used. Nothing was changed."""


class RewindError(AutogramsError):
    """`rewind` cannot take the conversation back to that message. Nothing was changed."""


class LimitError(AutogramsError):
    """A turn exceeded one of its `Limits`.

    Attributes:
        limit (str): The name of that limit, such as "turn_seconds".
    """

    def __init__(self, message: str, limit: str = "") -> None:
        super().__init__(message)
        self.limit = limit


class ModelError(AutogramsError):
    """The model gave no usable answer.

    Attributes:
        kind (str): Why, such as "timeout" or "refusal".
        raw (str): Any text that the model did give.
        usage: The `Usage` of a failed call that still cost tokens, such as a refusal; otherwise
            None. If you write your own `Model`, set this before you raise the error.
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
        """Whether the same request may succeed later, as after an outage or a rate limit.

        It is always true for the kinds "connection" and "timeout".
        """
        return self._transient or self.kind in ("connection", "timeout")

    @transient.setter
    def transient(self, value: bool) -> None:
        self._transient = value


class ToolError(AutogramsError):
    """Raise this in a tool to tell the model that the call failed. The model reads the message."""


class DeliveryError(AutogramsError):
    """Raise this in `send` or `deliver`, to say when to try again or that there is no use.

    Attributes:
        retry_after: The seconds until the next attempt, as a platform's rate limit gives them.
        permanent: Whether to give up this message, as when the user has blocked the bot.
    """

    def __init__(
        self, message: str = "", *, retry_after: float | None = None, permanent: bool = False
    ) -> None:
        is_time = isinstance(retry_after, int | float) and 0 <= retry_after < math.inf
        if not (retry_after is None or is_time):
            raise ValueError(f"retry_after must be a number of seconds, not {retry_after!r:.40}.")
        super().__init__(message)
        self.retry_after, self.permanent = retry_after, permanent


class StoreError(AutogramsError):
    """A store could not be opened, read or written."""


class ConflictError(StoreError):
    """The stored conversation changed while a turn ran, or another turn must come first."""


class MissingExtraError(AutogramsError, ImportError):
    """An optional dependency is not installed. The message has the install command."""


# Internal errors


class CannotEncode(Exception):
    """A value cannot be stored. The message says what the value is, and `remedy` what to do."""

    def __init__(self, what: str, remedy: str = "") -> None:
        super().__init__(what)
        self.remedy = remedy
        self.path = ""  # Where the bad part is within the whole value, such as "[0].lock".


class CannotResolve(Exception):
    """Stored data refers to a function, class or object that is gone, or has changed."""


class FailedMigration(ResumeError):
    """A user's migration raised, or left a paused call that still does not fit the code.

    That is a bug which can be corrected, so `on_code_change="restart"` does not restart for it.
    """


class TooBig(Exception):
    """Encoding a value was stopped, as it would take more bytes than are allowed."""


class CannotRedact(Exception):
    """Changing the strings in a stored value would break it. `args` are the cause and remedy."""
