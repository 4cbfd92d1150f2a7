"""`PausedCall`: the public face of a `CallRestorer`, which a `migrate=` function is given."""

from collections.abc import Callable, Iterator, MutableMapping
from typing import Any

from .._arguments import check_text, check_whole, describe
from .._compiler import PausePoint
from .calls import CallRestorer
from .locating import points_with_text


class PausedCall:
    """A stored call that no longer fits its function, for that function's `migrate=` to mend.

    What a migration changes is kept only if the turn that follows is committed.
    """

    def __init__(self, restorer: CallRestorer) -> None:
        self._call, self._locals = restorer, _Locals(restorer)

    @property
    def locals(self) -> MutableMapping[str, Any]:
        """The stored locals, to read, set and delete.

        A key that starts with "." is a value that has no name, such as a loop's iterator.
        """
        return self._locals

    @property
    def line(self) -> int:
        """The line of the paused await, in the code that stored the call."""
        return self._call.wait.line

    @property
    def label(self) -> str | None:
        """The `label=` that the paused await had."""
        return self._call.saved.position.label or None

    @property
    def question(self) -> str | None:
        """What the user was asked, by this function or by one that it has called."""
        return self._call.wait.question

    @property
    def event(self) -> str | None:
        """The name of the event that this function's own await waits for."""
        return self._call.wait.event

    def resume_at(
        self,
        text: str,
        *,
        occurrence: int | None = None,
        event_renamed: bool = False,
        statements_moved: bool = False,
    ) -> None:
        """Go on at the one await that has `text` as its label, or in its source.

        That await gets the outcome of the paused one, so it must wait for the same kind of thing.

        Args:
            text: A label, or some text of the await.
            occurrence: Picks one of several matching awaits, counting from 1.
            event_renamed: Lets the await name another event. The conversation still waits for the
                old name.
            statements_moved: Goes on even if a statement then runs twice, or never.
        """
        if not check_text(text, "The text for resume_at"):
            raise ValueError("resume_at takes a label, or some text of the await's source.")
        if occurrence is not None:
            check_whole(occurrence, "occurrence", 1)
        point = self._find_await(text, occurrence)
        if not event_renamed and (cause := self._call.event_mismatch(point)):
            raise ValueError(
                f"Cannot resume at {text!r}: {cause}. If the event was only renamed, pass "
                "event_renamed=True"
            )
        self._call.choose_point(point, accepts_moved_statements=statements_moved)

    def convert(self, class_name: str, make: Callable[[Any], object]) -> None:
        """Replace each stored instance of a class that no longer loads with `make(old)`.

        `old` is a dict of the instance's fields, an enum member's name, or what the class's `dump`
        returned. This applies to the whole stack and to `user_globals`, and an object that they
        share stays one object. Call it before you read a local that holds such an instance.
        """
        if not callable(make):
            raise TypeError(f"convert takes a class's name and a function, not {describe(make)}.")
        self._call.decoder.conversions[check_text(class_name, "The class's name")] = make

    def _find_await(self, text: str, occurrence: int | None) -> PausePoint:
        call = self._call
        if not (matches := points_with_text(call.function, text)):
            name = call.function.wrapper.__qualname__
            raise ValueError(f"No await that can pause in {name} has the label or text {text!r}")
        if not (points := call.points_for(text)):
            raise ValueError(f"Cannot resume at {text!r}: {call.wait_mismatch(matches[0])}")
        if (occurrence is None and len(points) > 1) or (occurrence or 1) > len(points):
            lines = ", ".join(str(point.line) for point in points)
            raise ValueError(
                f"{text!r} matches the awaits at lines {lines}. Give more text, or pick one with "
                f"occurrence=, from 1 to {len(points)}"
            )
        return points[(occurrence or 1) - 1]

    def __repr__(self) -> str:
        return f"<PausedCall of {self._call.wait.function} at line {self.line}>"


class _Locals(MutableMapping[str, Any]):
    """Decodes a local only when it is read, so one that no longer loads can still be replaced."""

    def __init__(self, call: CallRestorer) -> None:
        self._call, self._stored, self._migrated = call, call.stored_locals, call.migrated_locals

    def __getitem__(self, name: str) -> Any:
        return self._call.local(name)

    def __setitem__(self, name: str, value: Any) -> None:
        self._migrated[name] = value
        self._stored.pop(name, None)
        self._call.is_migrated = True

    def __delitem__(self, name: str) -> None:
        del (self._migrated if name in self._migrated else self._stored)[name]
        self._call.is_migrated = True

    def __contains__(self, name: object) -> bool:
        return name in self._stored or name in self._migrated

    def __iter__(self) -> Iterator[str]:
        return iter([*self._stored, *self._migrated])

    def __len__(self) -> int:
        return len(self._stored) + len(self._migrated)

    def __repr__(self) -> str:
        return f"<the locals {list(self)}>"
