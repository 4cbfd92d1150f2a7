"""`PausedCall`, which a migration is given."""

from collections.abc import Callable, Iterator, MutableMapping
from typing import Any

from ..._arguments import check_text, check_whole, describe
from .fitting import Fitting


class _Locals(MutableMapping[str, Any]):
    """Decodes a local when it is read, so one that no longer loads can be replaced or removed."""

    def __init__(self, fitting: Fitting) -> None:
        self._fitting = fitting

    def __getitem__(self, name: str) -> Any:
        return self._fitting.local(name)

    def __setitem__(self, name: str, value: Any) -> None:
        self._fitting.given[name] = value
        self._fitting.stored.pop(name, None)
        self._fitting.is_changed = True

    def __delitem__(self, name: str) -> None:
        del (self._fitting.given if name in self._fitting.given else self._fitting.stored)[name]
        self._fitting.is_changed = True

    def __contains__(self, name: object) -> bool:
        return name in self._fitting.stored or name in self._fitting.given

    def __iter__(self) -> Iterator[str]:
        return iter([*self._fitting.stored, *self._fitting.given])

    def __len__(self) -> int:
        return len(self._fitting.stored) + len(self._fitting.given)

    def __repr__(self) -> str:
        return f"<the locals {list(self)}>"


class PausedCall:
    """A stored call that no longer fits its function, for that function's `migrate=` to mend.

    What a migration changes is kept only if the turn that follows is committed.
    """

    def __init__(self, fitting: Fitting) -> None:
        self._fitting, self._locals = fitting, _Locals(fitting)

    @property
    def locals(self) -> MutableMapping[str, Any]:
        """The stored locals. A key that starts with "." is a nameless value, as an iterator is."""
        return self._locals

    @property
    def line(self) -> int:
        """The line of its await, in the code that stored it."""
        return self._fitting.standing.line

    @property
    def label(self) -> str | None:
        """The label that its await had."""
        return self._fitting.call.position.label or None

    @property
    def question(self) -> str | None:
        """What the user was asked, by this call or by one that it has made."""
        return self._fitting.standing.question

    @property
    def event(self) -> str | None:
        """The name of the event that its own await waits for."""
        return self._fitting.standing.event

    def resume_at(
        self,
        text: str,
        *,
        occurrence: int | None = None,
        event_renamed: bool = False,
        statements_moved: bool = False,
    ) -> None:
        """Go on at the one await that has this label, or this text in its source.

        That await gets the outcome of the stored one, so it must wait for the same kind of thing.
        `occurrence` picks one of several, counting from 1. With `event_renamed` it may name another
        event, though the conversation still waits for the old name. With `statements_moved` it
        goes on although a statement then runs twice, or never.
        """
        if not check_text(text, "The text for resume_at"):
            raise ValueError("resume_at takes a label, or some text of the await's source.")
        if occurrence is not None:
            check_whole(occurrence, "occurrence", 1)
        self._fitting.move(
            text, occurrence, event_renamed=event_renamed, statements_moved=statements_moved
        )

    def convert(self, class_name: str, make: Callable[[Any], object]) -> None:
        """Replace each stored instance of a class that no longer loads with `make(old)`.

        `old` is a dict of its fields, an enum member's name, or what its `dump` gave. This reaches
        the whole stack and `user_globals`, and an object that they share stays one object. Call it
        before you read a local that holds such an instance.
        """
        if not callable(make):
            raise TypeError(f"convert takes a class's name and a function, not {describe(make)}.")
        self._fitting.values.makers[check_text(class_name, "The class's name")] = make

    def __repr__(self) -> str:
        return f"<PausedCall of {self._fitting.standing.function} at line {self.line}>"
