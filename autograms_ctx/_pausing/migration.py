"""`PausedCall`, which a migration is given."""

import ast
import functools
import inspect
import operator
import weakref
from collections.abc import Callable, Collection, Iterator, MutableMapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from .._arguments import check_text, check_whole, describe
from .._code import value_of_name
from .._compiler import (
    CallChanges,
    Local,
    Position,
    Stop,
    callee_of,
    own_nodes,
)
from .._errors import CannotResolve
from .._values import Decoder, Node, edited_list, lost_items, references
from .locating import (
    Standing,
    callee_at,
    find_stop,
    other_event,
    other_wait,
    stops_with,
    unchanged_stop,
)
from .runtime import Reentry, Resumable
from .saving import SavedCall

# MERGED _resume/runtime/defaults: Gives a parameter that is new since the pause its default, where that is surely right.

NO_DEFAULT = inspect.Parameter.empty


def default_of(function: Resumable, stop: Stop, local: Local) -> object:
    """`NO_DEFAULT` too if the function may have set the parameter again by then."""
    parameter = inspect.signature(function.function).parameters.get(local.variable)
    assert function.rewritten.syntax is not None
    is_set_again = any(
        isinstance(node, ast.Name)
        and node.id == local.name
        and not isinstance(node.ctx, ast.Load)
        and node.lineno <= stop.line
        for node in own_nodes(function.rewritten.syntax.node.body)  # type: ignore[arg-type]
    )
    return NO_DEFAULT if parameter is None or is_set_again else parameter.default


def is_new(function: Resumable, name: str, old: Position, passed: Collection[str] | None) -> bool:
    """Whether the stored call cannot have been given a value for that parameter, by any name.

    A position of version 1 does not list the parameters. Then `passed` decides: those that today's
    caller gives, or None if that cannot be told.
    """
    if not old.parameters:
        return passed is not None and name not in passed
    assert function.rewritten.syntax is not None
    before = set(old.parameters[1:-1].split())
    return name not in before and before <= function.rewritten.syntax.parameters.keys()


def passed_at(stop: Stop, function: Resumable) -> set[str] | None:
    """The parameters of `function` that a caller may give at `stop`, if its source shows that."""
    call, syntax = stop.node.value, function.rewritten.syntax
    if not isinstance(call, ast.Call) or callee_of(call) != function.function.__name__:
        return None
    if any(isinstance(x, ast.Starred) for x in call.args) or any(not k.arg for k in call.keywords):
        return None
    assert syntax is not None
    ways = {False, isinstance(call.func, ast.Attribute)}
    return {name for way in ways for name in syntax.arguments_in(call, is_bound=way)}


# MERGED _resume/runtime/conversions: Decoding that can fail and be tried again, with instances of changed classes made anew.

_WITH_FIELDS = ("instance", "namedtuple")
_OF_A_CLASS = (*_WITH_FIELDS, "enum", "custom")


class ConversionError(CannotResolve):
    """A function that was given to `convert` has raised. That exception is the cause."""


class Unfit(NamedTuple):
    """A stored instance that its class no longer takes."""

    label: str  # Of the class.
    cls: type | None  # None if it is gone.
    old: Any  # What a conversion would be given.
    kind: str  # The tag of its node.
    is_whole: bool = True  # Whether `old` has all its data. A model may have private or extra.

    def members(self) -> list[Any]:
        """The names of an enum's member, or of each flag in a combination."""
        names = self.old.split("|") if isinstance(self.old, str) else [self.old]
        return [int(name) if str(name).isdecimal() else name for name in names]

    def converted(self, make: Callable[[Any], Any]) -> object:
        """Flags are converted one by one, and only those that their class has lost."""
        if self.kind != "enum":
            return make(self.old)
        kept = getattr(self.cls, "__members__", {})
        members = [kept[name] if name in kept else make(name) for name in self.members()]
        return functools.reduce(operator.or_, members)


class Conversions:
    """Reads values for all calls of one stack, so that what they share stays shared."""

    def __init__(self, nodes: list[Node], decoder: Decoder) -> None:
        self._nodes, self._decoder, self.names = nodes, decoder, decoder.names
        self.makers: dict[str, Callable[[Any], object]] = {}  # By the class's stored name.

    def value(self, part: Any) -> Any:
        if type(part) is not tuple:
            return part
        if self.makers:
            self.convert_under(part)
        return self._decode(part)

    def convert_under(self, part: Any) -> None:
        for number, label in self._instances_under(part):
            make = self.makers.get(name := label.partition(":")[2])
            if make and (unfit := self._unfit(number, label)):
                try:
                    self._decoder.objects[number] = unfit.converted(make)
                except Exception as error:
                    raise ConversionError(f"the conversion of {name} raised {error!r}") from error

    def unfit_under(self, part: Any) -> list[Unfit]:
        """Those that are at fault themselves, and not by something that they hold."""
        return [x for found in self._instances_under(part) if (x := self._unfit(*found))]

    def _decode(self, part: Any) -> Any:
        objects = self._decoder.objects
        known = len(objects)
        try:
            return self._decoder.value(part)
        except CannotResolve:
            while len(objects) > known:  # Some may be half made.
                objects.popitem()
            raise

    def _unfit(self, number: int, label: str) -> Unfit | None:
        with suppress(CannotResolve):
            self._decode((number,))
            return None
        kind, its_class, *parts = self._nodes[number]
        cls = None
        with suppress(CannotResolve):
            cls = self._decode(its_class)
        try:
            items = [self._decode(part) for part in parts]
        except CannotResolve:
            return None
        if kind not in _WITH_FIELDS:
            return Unfit(label, cls, items[0], kind)
        state = dict(zip(items[::2], items[1::2], strict=True))
        fields = {name: item for name, item in state.items() if not name.startswith((".", "__"))}
        is_whole = not (state.get("__pydantic_private__") or state.get("__pydantic_extra__"))
        return Unfit(label, cls, fields, kind, is_whole)

    def _instances_under(self, part: Any) -> Iterator[tuple[int, str]]:
        """Those that are not yet decoded, each after what it holds, with its class's label."""
        nodes, objects = self._nodes, self._decoder.objects
        if type(part) is not tuple or part[0] in objects:
            return
        seen, stack = {part[0]}, [(part[0], references(nodes[part[0]]))]
        while stack:
            number, children = stack[-1]
            child = next((n for n in children if n not in seen and n not in objects), None)
            if child is not None:
                seen.add(child)
                stack.append((child, references(nodes[child])))
                continue
            stack.pop()
            match nodes[number]:
                case [kind, [int(cls)], *_] if kind in _OF_A_CLASS and nodes[cls][0] == "name":
                    yield number, nodes[cls][1]


# MERGED _resume/runtime/fitting: Fits one stored call to today's function: finds its await, and a value for each needed local.


class Fitting:
    """One stored call on its way back. A migration may change `stop`, `stored` and `given`."""

    def __init__(
        self,
        function: Resumable,
        call: SavedCall,
        standing: Standing,
        values: Conversions,
        nodes: list[Node],
        stack: "FittingStack",
    ) -> None:
        self.function, self.call, self.standing, self.values = function, call, standing, values
        self._nodes = nodes
        self._stack = weakref.ref(stack)  # A cycle here would keep the turn's deps alive.
        self.inner: Resumable | None = None  # The next function on the stack.
        self.caller: Fitting | None = None
        self.stop: Stop | None = None
        self.refused: Stop | None = None  # It was found, but waits for something else.
        self.lost: CannotResolve | None = None  # Why there is no `stop`.
        self.stored = dict(call.locals)  # Each key's part.
        self.given: dict[str, Any] = {}  # Each key's value, where a migration has set one.
        self.is_changed = False  # By a migration.
        self._is_edited = False
        self._is_placed = False  # A migration has said which await gets the outcome.
        self._accepts_moves = False

    @property
    def stack(self) -> Sequence["Fitting"]:
        return self._stack() or ()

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

    def callee_at(self, stop: Stop) -> str | Resumable | None:
        """Return the name of the library's function that `stop` awaits, or the decorated one."""
        return callee_at(self.function, stop)

    def stop_if_renamed(self, old_name: str) -> Stop | None:
        """Return the await that would be found if the function had `was=old_name`."""
        with suppress(CannotResolve):
            renames = {self.function.wrapper.__name__: old_name}
            return find_stop(self.function, self.call.position, renames)
        return None

    def stops_matching(self, text: str) -> list[Stop]:
        """Return the awaits that `resume_at(text)` could send the call to."""
        return [stop for stop in stops_with(self.function, text) if not self.objection(stop)]

    def names_other_event(self, stop: Stop) -> bool:
        return bool(other_event(self.function, stop, self.standing))

    def objection(self, stop: Stop) -> str:
        """Why a migration may not send the call to `stop`, or ""."""
        return other_wait(self.function, stop, self.standing, self.inner, strict=True)

    def moved(self, stop: Stop) -> str:
        """Which statement would run twice or never if the call went on at `stop`, or ""."""
        return "" if self._accepts_moves else self._changes(stop).moved_step()

    def doubt(self, stop: Stop) -> str:
        """Why an edit has made it unsafe to go on at `stop`, or ""."""
        if (cause := self.moved(stop)) or self._is_placed:
            return cause
        return self._changes(stop).new_meaning(self.standing.question)

    def outdated(self, stop: Stop) -> dict[str, str]:
        """The keys of the locals that load, but that an edit has made wrong, with the causes."""
        causes = {}
        kept = {x.key: self.stored[x.key] for x in stop.locals if x.key in self.stored}
        for key in () if self._is_as_stored() else self._changes(stop).old_tool_lists():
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

    def _changes(self, stop: Stop) -> CallChanges:
        """Return what a deploy has changed, supposing that this call goes on at `stop`."""
        calls = [
            (x.function.rewritten, x.call.position, stop if x is self else x.stop)
            for x in self.stack
        ]
        return CallChanges(calls, self.stack.index(self))

    def move(
        self, text: str, occurrence: int | None, *, event_renamed: bool, statements_moved: bool
    ) -> None:
        name, matches = self.function.wrapper.__qualname__, stops_with(self.function, text)
        stops = self.stops_matching(text)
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
            what = unsure[0].description
            raise CannotResolve(f"{what} cannot be told from another that was stored with it")
        entry = Reentry(self.function, stop)
        if not self._is_as_stored():
            if cause := self.doubt(stop):
                raise CannotResolve(cause)
            entry.has_new_tools = self._changes(stop).has_new_tools()
        for cause in self.outdated(stop).values():
            raise CannotResolve(cause)
        for local in stop.locals:
            if local.key in self.stored or local.key in self.given:
                entry.values[local.name] = self.local(local.key)
            elif (value := self._stand_in(stop, local)) is not NO_DEFAULT:
                entry.values[local.name] = value
            elif self._must_be_set(local):
                raise CannotResolve(f"it now needs {local.description}, which was not stored")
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
        if local.callee:  # The await has been wrapped in a call.
            callee = value_of_name(self.function.function, local.callee)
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


class FittingStack(list[Fitting]):
    """The calls that are paused together, the outermost first. Each refers to it only weakly."""


# MERGED _resume/runtime/migration: `PausedCall`, which a migration is given.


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
