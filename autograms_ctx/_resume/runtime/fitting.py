"""Fits one stored call to today's function: finds its await, and a value for each needed local."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ..compiler import Local, Stop
from ..errors import CannotResolve
from ..values import Node
from .changes import Change, Stack, has_new_tools, moved_step, new_meaning, old_tool_lists
from .conversions import Conversions
from .cursors import edited_list, lost_items
from .defaults import NO_DEFAULT, default_of, is_new, passed_at
from .function import Reentry, Resumable
from .locating import find_stop, stops_with, unchanged_stop
from .outcomes import Standing, other_event, other_wait
from .saved import SavedCall, spoken


class Fitting:
    """One stored call on its way back. A migration may change `stop`, `stored` and `given`."""

    def __init__(
        self,
        function: Resumable,
        call: SavedCall,
        standing: Standing,
        values: Conversions,
        nodes: list[Node],
    ) -> None:
        self.function, self.call, self.standing, self.values = function, call, standing, values
        self._nodes = nodes
        self.inner: Resumable | None = None  # The next function on the stack.
        self.caller: Fitting | None = None
        self.stack = [self]  # All the calls that are paused with it, the outermost first.
        self.stop: Stop | None = None
        self.refused: Stop | None = None  # It was found, but waits for something else.
        self.lost: CannotResolve | None = None  # Why there is no `stop`.
        self.stored = dict(call.locals)  # Each key's part.
        self.given: dict[str, Any] = {}  # Each key's value, where a migration has set one.
        self.is_changed = False  # By a migration.
        self._is_edited = False
        self._is_placed = False  # A migration has said which await gets the outcome.
        self._accepts_moves = False

    def locate(self) -> None:
        function, old, standing = self.function, self.call.position, self.standing
        try:
            stop, cause = unchanged_stop(function, old), ""
            if stop is None:
                self._is_edited = True
                stop = find_stop(function, old)
                cause = other_wait(function, stop, standing, self.inner, strict=False)
        except CannotResolve as error:
            self.lost = error
            return
        if cause := cause or other_event(function, stop, standing):
            self.refused, self.lost = stop, CannotResolve(cause)
        else:
            self.stop = stop

    def objection(self, stop: Stop) -> str:
        """Why a migration may not send the call to `stop`, or ""."""
        return other_wait(self.function, stop, self.standing, self.inner, strict=True)

    def moved(self, stop: Stop) -> str:
        """Which statement would run twice or never if the call went on at `stop`, or ""."""
        return "" if self._accepts_moves else moved_step(*self._changes(stop))

    def doubt(self, stop: Stop) -> str:
        """Why an edit has made it unsafe to go on at `stop`, or ""."""
        if (cause := self.moved(stop)) or self._is_placed:
            return cause
        return new_meaning(*self._changes(stop), self.standing.question)

    def outdated(self, stop: Stop) -> dict[str, str]:
        """The keys of the locals that load, but that an edit has made wrong, with the causes."""
        causes = {}
        kept = {x.key: self.stored[x.key] for x in stop.locals if x.key in self.stored}
        for key in () if self._is_as_stored() else old_tool_lists(*self._changes(stop)):
            if type(part := kept.get(key)) is tuple and self._nodes[part[0]][0] != "name":
                causes[key] = f"{key} holds the tools that an earlier version of the code gave it"
        for key, name in self._edited_lists():
            if key in kept:
                causes[key] = f"its loop would skip or repeat an item, as {name} has changed"
        return causes

    def _edited_lists(self) -> Iterator[tuple[str, str]]:
        call, syntax, decode = self.call, self.function.rewritten.syntax, self.values.value
        with suppress(CannotResolve):  # A list that is gone is reported as any other value is.
            if syntax and call.position.rules < 3:
                yield from lost_items(syntax, call.locals, self._nodes, decode)
            for key, marks in call.loops.items():
                if name := edited_list(marks, call.locals.get(key), self._nodes, decode):
                    yield key, name

    def _changes(self, stop: Stop) -> tuple[Stack, int]:
        stops = [(x, stop if x is self else x.stop) for x in self.stack]
        changes = [Change.of(x.function, x.call.position, at) if at else None for x, at in stops]
        return changes, self.stack.index(self)

    def move(
        self, text: str, occurrence: int | None, *, event_renamed: bool, statements_moved: bool
    ) -> None:
        name, matches = self.function.wrapper.__qualname__, stops_with(self.function, text)
        stops = [stop for stop in matches if not self.objection(stop)]
        if not matches:
            raise ValueError(f"No await that can pause in {name} has the label or text {text!r}")
        if not stops:
            raise ValueError(f"The call cannot resume at {text!r}: {self.objection(matches[0])}")
        if (occurrence is None and len(stops) > 1) or (occurrence or 1) > len(stops):
            lines = ", ".join(str(stop.line) for stop in stops)
            raise ValueError(
                f"{text!r} is in the awaits at lines {lines}. Give more text, or occurrence="
            )
        stop = stops[(occurrence or 1) - 1]
        if not event_renamed and (cause := other_event(self.function, stop, self.standing)):
            raise ValueError(f"{cause}. If that is the same event, pass event_renamed=True")
        self.stop, self.is_changed = stop, True
        self._is_placed, self._accepts_moves = True, statements_moved

    def local(self, key: str) -> Any:
        return self.given[key] if key in self.given else self.values.value(self.stored[key])

    def reentry(self) -> Reentry:
        """Raises `CannotResolve` if the call does not fit as it stands."""
        if (stop := self.stop) is None:
            raise self.lost or AssertionError("it has not been located")
        if self._is_edited and (unsure := self.unsure(stop)):
            what = spoken(unsure[0].key)
            raise CannotResolve(f"{what} cannot be told from another that was stored with it")
        entry = Reentry(self.function, stop)
        if not self._is_as_stored():
            if cause := self.doubt(stop):
                raise CannotResolve(cause)
            entry.has_new_tools = has_new_tools(*self._changes(stop))
        for cause in self.outdated(stop).values():
            raise CannotResolve(cause)
        for local in stop.locals:
            if local.key in self.stored or local.key in self.given:
                entry.values[local.name] = self.local(local.key)
            elif (value := self._stand_in(stop, local)) is not NO_DEFAULT:
                entry.values[local.name] = value
            elif self._must_be_set(local):
                raise CannotResolve(f"it now needs {spoken(local.key)}, which was not stored")
        return entry

    def _is_as_stored(self) -> bool:
        """Whether no deploy has touched the code around any await of the stack."""
        return all(
            x.stop and x.stop.position == x.call.position and x.stop.position.then
            for x in self.stack
        )

    def missing(self, stop: Stop) -> list[Local]:
        """The locals that it would lack at `stop`."""
        absent = [x for x in stop.locals if x.key not in self.stored and x.key not in self.given]
        return [x for x in absent if self._must_be_set(x) and self._stand_in(stop, x) is NO_DEFAULT]

    def unsure(self, stop: Stop) -> list[Local]:
        """The hidden locals whose stored value may be another's.

        Those with one key, as of two nested `for _`, are told apart by primes, in order. So when
        one goes, those after it take over its key, and the last key is left unused.
        """
        unused = {key.rstrip("'") for key in self.orphans(stop) if key.endswith("'")}
        return [x for x in stop.locals if x.key in self.stored and x.key.rstrip("'") in unused]

    def orphans(self, stop: Stop) -> list[str]:
        """The stored keys that today's function has no use for at `stop`, nor a variable."""
        assert self.function.rewritten.syntax is not None
        known = self.function.rewritten.syntax.locals | {local.key for local in stop.locals}
        return [key for key in self.stored if key not in known]

    def _must_be_set(self, local: Local) -> bool:
        return local.required and local.key not in self.call.unset

    def _stand_in(self, stop: Stop, local: Local) -> object:
        """The value of a local that an edit has brought in, or `NO_DEFAULT`."""
        plain = self.function.function
        if local.callee:  # The await has been wrapped in a call.
            callee = plain.__globals__.get(local.callee, plain.__builtins__.get(local.callee))
            return callee if callable(callee) else NO_DEFAULT
        if local.key in self.call.unset or local.key in self.call.locals:
            return NO_DEFAULT
        if (default := default_of(self.function, stop, local)) is NO_DEFAULT:
            return default
        if any(not key.startswith(".") for key in self.orphans(stop)):
            return NO_DEFAULT  # One of those may be this parameter, under its old name.
        called_at = self.caller and self.caller.stop
        passed = passed_at(called_at, self.function) if called_at else None
        anchors = self.values.names.anchors
        if not self.caller and self.function.wrapper is anchors.get("@root"):
            passed = None if "@arguments" in anchors else set()
        return (
            default if is_new(self.function, local.name, self.call.position, passed) else NO_DEFAULT
        )
