"""What the test harness can learn of a running form."""

from contextvars import ContextVar
from typing import NamedTuple, Protocol

from .fields import Field
from .phrases import Phrases


class Question(NamedTuple):
    """A question that a form is about to ask."""

    text: str
    field: Field | None  # None if it is about the form as a whole.
    choices: tuple[str, ...]  # All of them, even if they are too many to offer.
    phrases: Phrases


class Watcher(Protocol):
    def asks(self, question: Question) -> None: ...

    def finishes(self, depth: int) -> None:
        """The paused form that has `depth` of the program's functions outside it returns."""


watcher: ContextVar[Watcher | None] = ContextVar("autograms_ctx.form_watcher", default=None)
# Whether the model is being asked to read a message. A stand-in may decline, as "no_model".
is_reading = ContextVar("autograms_ctx.is_reading", default=False)
