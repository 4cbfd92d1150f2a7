"""What goes wrong inside this package. Each becomes a public error before a user sees it."""

from .._errors import ResumeError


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
