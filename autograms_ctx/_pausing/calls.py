"""Restores one stored call in today's version of its function.

A call *fits* the code if three things hold, and `CallRestorer.restore` checks them in this order:

1. Its await is found, and still waits for the same thing.
2. Going on there is safe: no statement would run twice or never, and the answer keeps its meaning.
3. Each local that the code needs after the await has a value that is still right.

Each check is also a method of its own that takes an await. The advice in `_check` uses those to try
out the awaits that a migration could send the call to.
"""

import ast
import inspect
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from .._code import callee_of, own_nodes, value_of_name
from .._compiler import CallChanges, FunctionSyntax, Local, PausePoint
from .._errors import CannotResolve
from .._values import edited_list, lost_items
from .conversions import ConversionError, ConvertingDecoder
from .locating import (
    ExpectedWait,
    callee_at,
    event_mismatch,
    find_point,
    points_with_text,
    unchanged_point,
    wait_mismatch,
)
from .runtime import RestoredCall, Resumable
from .saved import SavedCall

_NO_VALUE = inspect.Parameter.empty


@dataclass(slots=True)
class Placement:
    """Where one stored call goes on in today's code. It is all that its neighbours need to know."""

    saved: SavedCall
    function: Resumable
    point: PausePoint | None = None  # None until its await is found, or a migration has chosen one.

    @property
    def is_untouched(self) -> bool:
        """Whether the await is surely unchanged. Never so in formats 1 and 2, which lack `then`."""
        old = self.saved.position
        return self.point is not None and self.point.position == old and bool(old.then)


class CallRestorer:
    """Fits one stored call to today's code. A migration may change its await and its locals."""

    def __init__(
        self, stack: Sequence[Placement], depth: int, wait: ExpectedWait, decoder: ConvertingDecoder
    ) -> None:
        """Look for the await of the call `stack[depth]`. The outermost call has the depth 0."""
        self._stack, self.depth, self._placement = stack, depth, stack[depth]
        self.saved, self.function = stack[depth].saved, stack[depth].function
        self.inner = stack[depth + 1].function if depth + 1 < len(stack) else None  # Its callee.
        self.wait, self.decoder = wait, decoder

        self.point_error: CannotResolve | None = None  # Why no await was found.
        self.rejected_point: PausePoint | None = None  # It was found, but waits for something else.
        self._is_edited = False  # The function's source has changed since the pause.

        self.stored_locals = dict(self.saved.locals)  # By key, the part of each undecoded local.
        self.migrated_locals: dict[str, Any] = {}  # By key, the values that a migration has set.
        self.is_migrated = False  # A migration has changed the await or a local.
        self._is_point_chosen = False  # By `resume_at`.
        self._accepts_moved_statements = False
        self._locate()

    @property
    def point(self) -> PausePoint | None:
        """The await at which the call will go on, if that is known."""
        return self._placement.point

    @property
    def syntax(self) -> FunctionSyntax:
        """Today's syntax of the function. Only for a function that can pause somewhere."""
        assert self.function.rewritten.syntax is not None
        return self.function.rewritten.syntax

    def restore(self) -> RestoredCall:
        """Return the call, ready to go on. Raise `CannotResolve` if it does not fit."""
        if (point := self.point) is None:
            assert self.point_error is not None
            raise self.point_error
        if self._is_edited and (ambiguous := self.ambiguous_locals(point)):
            raise CannotResolve(
                f"{_describe(ambiguous[0])} cannot be told from another that was stored with it, "
                "now that one of the nested statements around the await is gone"
            )
        restored = RestoredCall(self.function, point)
        old = self.saved.position
        restored.is_edited = self._is_edited and not (old.text and old.text == point.position.text)
        if not self._is_stack_untouched():
            if cause := self.unsafe_edit(point):
                raise CannotResolve(cause)
            restored.has_new_tools = self._changes(point).has_new_tools()
        for cause in self.outdated_locals(point).values():
            raise CannotResolve(cause)
        for local in point.locals:
            if self.has_local(local.key):
                restored.values[local.name] = self._load(local)
            elif (value := self._value_for_new_local(point, local)) is not _NO_VALUE:
                restored.values[local.name] = value
            elif self._must_have_value(local):
                raise CannotResolve(
                    f"the function now needs {_describe(local)} after the pause, "
                    "but no value was stored for it"
                )
        return restored

    # 1. The await.

    def _locate(self) -> None:
        function, old = self.function, self.saved.position
        try:
            point, cause = unchanged_point(function, old), ""
            if point is None:
                self._is_edited = True
                point = find_point(function, old)
                cause = wait_mismatch(function, point, self.wait, self.inner, strict=False)
        except CannotResolve as error:
            self.point_error = error.with_traceback(None)  # Its frames would make a cycle.
            return
        if cause := cause or self.event_mismatch(point):
            self.rejected_point, self.point_error = point, CannotResolve(cause)
        else:
            self._placement.point = point

    def choose_point(self, point: PausePoint, *, accepts_moved_statements: bool) -> None:
        """Go on at `point`, on the word of a migration that the answer means the same there."""
        self._placement.point = point
        self.is_migrated = self._is_point_chosen = True
        self._accepts_moved_statements = accepts_moved_statements

    def callee_at(self, point: PausePoint) -> str | Resumable | None:
        """Return what `point` awaits: the name of a library function, or a decorated function."""
        return callee_at(self.function, point)

    def wait_mismatch(self, point: PausePoint) -> str:
        """Return why `point` cannot take the outcome that the call waits for, or ""."""
        return wait_mismatch(self.function, point, self.wait, self.inner, strict=True)

    def event_mismatch(self, point: PausePoint) -> str:
        """Return how `point` names another event than the call waits for, or ""."""
        return event_mismatch(self.function, point, self.wait)

    def points_for(self, text: str) -> list[PausePoint]:
        """Return the awaits that `resume_at(text)` could send the call to."""
        return [x for x in points_with_text(self.function, text) if not self.wait_mismatch(x)]

    def point_if_renamed(self, old_name: str) -> PausePoint | None:
        """Return the await that would be found if the function had `was=old_name`."""
        with suppress(CannotResolve):
            renames = {self.function.wrapper.__name__: old_name}
            return find_point(self.function, self.saved.position, renames)
        return None

    # 2. Whether it is safe to go on there.

    def unsafe_edit(self, point: PausePoint) -> str:
        """Return why a deploy has made it unsafe to go on at `point`, or ""."""
        if (cause := self.moved_statement(point)) or self._is_point_chosen:
            return cause
        return self._changes(point).new_meaning(self.wait.question)

    def moved_statement(self, point: PausePoint) -> str:
        """Return which statement would run twice or never if the call went on at `point`, or ""."""
        return "" if self._accepts_moved_statements else self._changes(point).moved_step()

    def _is_stack_untouched(self) -> bool:
        return all(placement.is_untouched for placement in self._stack)

    def _changes(self, point: PausePoint) -> CallChanges:
        """Return what a deploy has changed, supposing that this call goes on at `point`."""
        calls = [
            (x.function.rewritten, x.saved.position, point if x is self._placement else x.point)
            for x in self._stack
        ]
        return CallChanges(calls, self.depth)

    # 3. The locals.

    def has_local(self, key: str) -> bool:
        return key in self.stored_locals or key in self.migrated_locals

    def local(self, key: str) -> Any:
        """Return the value of a local. Raise `CannotResolve` if it no longer loads."""
        if key in self.migrated_locals:
            return self.migrated_locals[key]
        return self.decoder.value(self.stored_locals[key])

    def _load(self, local: Local) -> Any:
        """Return the value of a local, and name the local in any error."""
        try:
            return self.local(local.key)
        except ConversionError:
            raise
        except CannotResolve as error:
            what = _describe(local) if local.key.startswith(".") else f"the variable {local.key}"
            raise CannotResolve(f"{what} cannot be loaded: {error}") from error.__cause__

    def missing_locals(self, point: PausePoint) -> list[Local]:
        """Return the locals that the function needs after `point`, and that have no value."""
        return [
            local
            for local in point.locals
            if not self.has_local(local.key)
            and self._must_have_value(local)
            and self._value_for_new_local(point, local) is _NO_VALUE
        ]

    def unused_keys(self, point: PausePoint) -> list[str]:
        """Return the stored keys that are neither needed after `point` nor variables any more."""
        known = self.syntax.locals | {local.key for local in point.locals}
        return [key for key in self.stored_locals if key not in known]

    def ambiguous_locals(self, point: PausePoint) -> list[Local]:
        """Return the hidden locals whose stored value may belong to another hidden local.

        The iterators of two nested `for _ in ...` loops would have the same key, so the inner one
        gets a prime: `key` and `key'`. If a deploy removes either loop, the one that is left has
        `key`, and nothing says which of the two it was. The sign of this is an unused `key'`.
        """
        unused = {key.rstrip("'") for key in self.unused_keys(point) if key.endswith("'")}
        stored = (local for local in point.locals if local.key in self.stored_locals)
        return [local for local in stored if local.key.rstrip("'") in unused]

    def outdated_locals(self, point: PausePoint) -> dict[str, str]:
        """Return why, by key, for each local that loads but that a deploy has made wrong."""
        causes, stored = {}, self.stored_locals
        parts = {local.key: stored[local.key] for local in point.locals if local.key in stored}
        for key in () if self._is_stack_untouched() else self._changes(point).old_tool_lists():
            # A list that is stored by name, as a global is, already has today's tools.
            if type(part := parts.get(key)) is tuple and self.decoder.nodes[part[0]][0] != "name":
                causes[key] = (
                    f"the variable {key} holds the tools that an earlier version of the code gave "
                    "it, and the code that lists them has changed"
                )
        for key, name in self._loops_over_edited_lists():
            if key in parts:
                causes[key] = f"the paused loop would skip or repeat an item, as {name} has changed"
        return causes

    def _loops_over_edited_lists(self) -> Iterator[tuple[str, str]]:
        """Yield an iterator's key and its list's name, if the items it has passed have changed."""
        saved, nodes, decode = self.saved, self.decoder.nodes, self.decoder.value
        with suppress(CannotResolve):  # A list that is gone is reported when its local is loaded.
            if saved.position.rules < 3 and (syntax := self.function.rewritten.syntax):
                yield from lost_items(syntax, saved.locals, nodes, decode)
            for key, marks in saved.loops.items():
                if name := edited_list(marks, saved.locals.get(key), nodes, decode):
                    yield key, name

    def _must_have_value(self, local: Local) -> bool:
        return local.required and local.key not in self.saved.unset

    def _value_for_new_local(self, point: PausePoint, local: Local) -> object:
        """Return the value of a local that was not stored, if it is certain; or `_NO_VALUE`."""
        if local.callee:  # An edit has wrapped the await in a call, as in `int(await reply())`.
            callee = value_of_name(self.function.function, local.callee)
            return callee if callable(callee) else _NO_VALUE
        if local.key in self.saved.unset or local.key in self.saved.locals:
            return _NO_VALUE
        default = self._default_at(point, local)
        is_new = default is not _NO_VALUE and self._is_new_parameter(point, local.name)
        return default if is_new else _NO_VALUE

    def _default_at(self, point: PausePoint, local: Local) -> object:
        """Return the default of a parameter, unless it may be assigned to before `point`."""
        parameter = inspect.signature(self.function.function).parameters.get(local.variable)
        is_assigned = any(
            isinstance(node, ast.Name)
            and node.id == local.name
            and not isinstance(node.ctx, ast.Load)
            and node.lineno <= point.line
            for node in own_nodes(self.syntax.node.body)  # type: ignore[arg-type]
        )
        return _NO_VALUE if parameter is None or is_assigned else parameter.default

    def _is_new_parameter(self, point: PausePoint, name: str) -> bool:
        """Return whether the stored call was surely not given this parameter, under any name."""
        if any(not key.startswith(".") for key in self.unused_keys(point)):
            return False  # One of those variables may be this parameter, under its old name.
        if old_parameters := self.saved.position.parameters:  # Such as "(order amount)".
            before = set(old_parameters[1:-1].split())
            return name not in before and before <= self.syntax.parameters.keys()
        # Format 1 did not store the parameters, so go by what today's caller passes.
        passed = self._parameters_passed()
        return passed is not None and name not in passed

    def _parameters_passed(self) -> set[str] | None:
        """Return the parameters that the caller may pass, or None if its source does not show."""
        if self.depth == 0:
            anchors = self.decoder.references.anchors
            is_plain_root = self.function.wrapper is anchors.get("@root")
            return set() if is_plain_root and "@arguments" not in anchors else None
        caller = self._stack[self.depth - 1].point
        call = caller.node.value if caller else None
        if not isinstance(call, ast.Call) or callee_of(call) != self.function.function.__name__:
            return None
        has_stars = any(isinstance(x, ast.Starred) for x in call.args)
        if has_stars or any(not keyword.arg for keyword in call.keywords):
            return None
        # `x.f(a)` may call a bound method, or a function of the module `x`.
        readings = {False, isinstance(call.func, ast.Attribute)}
        return {name for x in readings for name in self.syntax.arguments_in(call, is_bound=x)}


def _describe(local: Local) -> str:
    """Return what an error calls `local`. A hidden local is shown with its expression."""
    if local.key.startswith(".") and isinstance(local.origin, ast.expr):
        return f"{local.description} (`{ast.unparse(local.origin):.80}`)"
    return local.description
