"""What a paused program can be waiting for, and how each kind of wait behaves.

To add a kind:

1. Subclass `Wait` here, give it a `kind` that no other wait has, and add that to `WaitKind` and to
   the docstring of `Waiting`. List the class in this folder's door. Its fields are stored under
   their names, so never rename one. A paused conversation keeps their values through a deploy.
2. In `_program/waits.py`, write the function that a program awaits, with `wait_for_event` as the
   pattern. Export it from the door of `_program`, from `functional.py` and from the package's
   `__init__.py`.
3. Give the function a row in the table of `_compiler/pausing_functions.py`.

If the function takes a text, let it take a `label=` too, as `reply` does. Only the functions in
`WORDING_FUNCTIONS` may have their text reworded while a conversation is paused at them. For any
other, the rewording is a `ResumeError` unless the program has passed a label.

Any wait can be ended by its `deadline`. For one that `send_event` ends, subclass `EventWait`. Only
a wait that needs a new method of `Autogram` needs a cause in `_bot/causes.py`. What reads a user's
messages in its own way is no wait, but a built-in frame around a `ReplyWait`, as a form is.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import ClassVar, Literal, Protocol, Self

from .._history import Choice, StoredCall, choices_of
from .._pausing import Saved

WaitKind = Literal["reply", "event", "time"]  # Those that `memory.waiting` shows.


class Redactor(Protocol):
    """Gives each piece of content as it is to be after `bot.redact()`."""

    def text(self, text: str) -> str: ...

    def data(self, data: Saved | None) -> Saved | None: ...

    def event_name(self, name: str) -> str:
        """Refuses a change, since the sender of the event needs the name."""

    def open_call(self, call: StoredCall) -> StoredCall:
        """Refuses a change, since the call would then do something else."""


@dataclass(frozen=True, kw_only=True)
class Wait(ABC):
    """What a paused program waits for."""

    kinds: ClassVar[dict[str, type["Wait"]]] = {}
    kind: ClassVar[str]  # Its name in stored data, and in `memory.waiting`.

    data: Saved | None = None  # What the program gave as `data=`, for the bot's caller.
    deadline: float | None = None  # A time on the bot's clock.
    # `Conversation.own_moves` when the wait began, if a message handler has run since. After the
    # wait, idempotency keys are made from this count, so that they do not depend on handlers.
    move: int | None = None

    def __init_subclass__(cls) -> None:
        Wait.kinds[vars(cls)["kind"]] = cls

    @property
    @abstractmethod
    def description(self) -> str:
        """For errors: what follows "it waits for"."""

    @property
    def reminder(self) -> str:
        """What the bot says to a message that does not end the wait."""
        return ""

    @property
    def timeout_message(self) -> str | None:
        """The text of the `WaitTimeout` at the deadline. With None, the await just returns."""
        return None

    @abstractmethod
    def redacted(self, redactor: Redactor) -> Self:
        """A copy in which the fields of the subclass have been through `redactor`."""


@dataclass(frozen=True, kw_only=True)
class ReplyWait(Wait):
    """Waits for the user to answer `question`."""

    kind = "reply"

    question: str
    since: int  # The answer is made of the user's messages from this index of the log on.
    choices: tuple[str, ...] = field(default=(), metadata={"is_optional": True})  # Their labels.
    token: str = field(default="", metadata={"is_optional": True})  # As in `BotMessage`.
    is_by_model: bool = field(default=False, metadata={"is_optional": True})  # A model wrote it.

    @property
    def description(self) -> str:
        return "the user"

    @property
    def reminder(self) -> str:
        return self.question

    @property
    def timeout_message(self) -> str:
        return "The user did not answer in time."

    def choice(self, token: str) -> Choice | None:
        return next((x for x in choices_of(self.choices, self.token) if x.token == token), None)

    def redacted(self, redactor: Redactor) -> Self:
        choices = tuple(map(redactor.text, self.choices))
        return replace(self, question=redactor.text(self.question), choices=choices)


@dataclass(frozen=True, kw_only=True)
class EventWait(Wait):
    """Waits for the event `name`."""

    kind = "event"

    name: str
    meanwhile: str

    @property
    def description(self) -> str:
        return repr(self.name)

    @property
    def reminder(self) -> str:
        return self.meanwhile

    @property
    def timeout_message(self) -> str:
        return f"The event {self.name!r} did not come in time."

    def redacted(self, redactor: Redactor) -> Self:
        name = redactor.event_name(self.name)
        return replace(self, name=name, meanwhile=redactor.text(self.meanwhile))


@dataclass(frozen=True, kw_only=True)
class TimeWait(Wait):
    """Waits for the deadline alone."""

    kind = "time"

    meanwhile: str
    deadline: float = field()

    @property
    def description(self) -> str:
        return "a time"

    @property
    def reminder(self) -> str:
        return self.meanwhile

    def redacted(self, redactor: Redactor) -> Self:
        return replace(self, meanwhile=redactor.text(self.meanwhile))


@dataclass(frozen=True, kw_only=True)
class CheckpointWait(Wait):
    """Waits for nothing. A turn committed here and then failed, so the next turn goes on from here.

    The checkpoints around a tool call must not change idempotency keys. So they keep `move`, and
    the key suffixes that tool calls have taken since that move.
    """

    kind = "checkpoint"

    key_suffixes: tuple[str, ...] = field(default=(), metadata={"stored_as": "salts"})

    @property
    def description(self) -> str:
        return "the next message"

    def redacted(self, redactor: Redactor) -> Self:
        return self
