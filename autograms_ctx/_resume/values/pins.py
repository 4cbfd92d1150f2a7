"""Stores a shared object as its path, and finds it again in a later turn.

That is the very object, if this process remembers it. Otherwise it is the object at the path, if
the marks on the way agree. Where they do not, the copy stands in, if one was stored.
"""

from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from ..errors import CannotResolve
from .contents import container_class, fingerprint, is_data
from .paths import Path, follow
from .places import Places, RootModule
from .rows import EQUAL, SAME_DEPS, remembered, split_mark, unmarked

MAYBE_THERE = "?"  # The label of a name that need not lead anywhere. It is then None.


class Pin(NamedTuple):
    """A shared object, and what is stored for it."""

    value: object
    stored: Path  # With its marks.
    has_copy: bool = False

    @property
    def path(self) -> Path:
        return unmarked(self.stored)

    @property
    def is_checked(self) -> bool:
        """Whether only an equal object will do in its place."""
        return len(self.stored) > 1 and self.stored[-2].startswith(EQUAL)

    @property
    def is_lost(self) -> bool:
        """Whether it was no longer at its path."""
        return len(self.stored) > 1 and split_mark(self.stored[-2])[0] == EQUAL


class Pins(Places):
    """The shared objects of one turn."""

    deps_are_per_call: bool = True  # If not, they are this conversation's own in every turn.

    def __init__(self, anchors: Mapping[str, object], root_module: RootModule) -> None:
        super().__init__(anchors, root_module)
        self.pins: dict[int, Pin] = {}  # For the stop that is being stored, by id.
        self.earlier: dict[int, Pin] = {}  # What this turn has stored or found before that.
        self.other_deps = ""  # An attribute of deps that is not the one that the program holds.

    def marked(self, value: object, path: Path, *, is_checked: bool) -> Path:
        """What is stored for `value`. A `path` that no longer leads to it is of use to no one."""
        try:
            if (way := self._way(path))[-1] is not value:
                raise CannotResolve
        except CannotResolve:
            last = f"{EQUAL} {path[-1]}"  # No object has this fingerprint.
            return *path[:-1], last, self._mark(value, path)
        steps = list(path)
        for end, item in enumerate(way[1:], 1):
            is_in_list = container_class(type(way[end - 1])) in (list, tuple, deque)
            if (is_in_list and path[end][0] == "[") or (is_checked and end == len(path) - 1):
                steps[end] = f"{EQUAL}{fingerprint(item)} {path[end]}"
            elif end == 1 and path[0] == "@deps" and self.deps_are_per_call and is_data(value):
                steps[end] = f"{SAME_DEPS}{fingerprint(item)} {path[end]}"
        return *steps, self._mark(value, path)

    def moved_to(self, value: object, path: Path) -> Path:
        """`path`, with another index if the row that has `value` has moved within its list."""
        old = self.earlier.get(id(value))
        if (old and old.is_lost) or self.leads_to(path, value):
            return path
        for end in range(len(path) - 1, 1, -1):
            with suppress(CannotResolve):
                if type(rows := self._follow(path[:end])) in (list, deque):
                    for index, row in enumerate(list(rows)):
                        with suppress(CannotResolve):
                            for step in path[end + 1 :]:
                                row = follow(row, step, path)
                            if row is value:
                                return *path[:end], f"[{index}", *path[end + 1 :]
                    break
        return path

    def _mark(self, value: object, path: Path) -> str:
        return remembered.mark(value, self._home(path, is_bound=False), path)

    def marked_as_bound(self, value: object, path: Path) -> Path:
        """For a value that a tool has bound. It stays bound, whatever deps the next turn has."""
        *steps, _ = self.marked(value, path, is_checked=True)
        return *steps, remembered.mark(value, self._home(path, is_bound=True), path)

    def _home(self, path: Path, *, is_bound: bool) -> object:
        """What must be the same in a turn that is given a remembered object.

        Deps may be made anew for each turn, so for them it is the attribute that `path` goes by.
        """
        if is_bound:
            return self.anchors.get("@root")
        if path[0] == "@deps":
            with suppress(CannotResolve):
                return self._follow(path[:2])
        return self.anchors[path[0]] if path[0] in self.anchors else self._namespace(path[0])

    def _way(self, path: Path) -> list[Any]:
        """The object after each step. None stands for a module that it starts in."""
        way = [self.anchors.get(path[0]), self._follow(path[:2])]
        for step in path[2:]:
            way.append(follow(way[-1], step, path))
        return way

    def find_pinned(self, stored: Path, *, has_copy: bool) -> Any:
        """The object that `marked` gave `stored` for."""
        path, known = unmarked(stored), remembered.recall(stored[-1])
        if known and any(known.home is self._home(path, is_bound=x) for x in (False, True)):
            value = known.value
        else:
            value = self._checked(stored[:-1], has_copy=has_copy)
        self.earlier[id(value)] = Pin(value, stored, has_copy)
        return value

    def _checked(self, stored: Path, *, has_copy: bool) -> Any:
        way = self._way(path := unmarked(stored))
        for end, (step, item) in enumerate(zip(stored, way, strict=True), 1):
            mark, _ = split_mark(step)
            if not mark or (mark.startswith(SAME_DEPS) and not self.deps_are_per_call):
                continue
            if mark[len(EQUAL) :] == fingerprint(item):
                continue
            if path[0] == "@deps" and self.deps_are_per_call and not has_copy:
                self.other_deps = spelt(path[:end])
                break
            raise CannotResolve(f"{spelt(path[:end])} is no longer what the program was holding")
        return way[-1]


def is_pinned(stored: Path) -> bool:
    """Whether `Pins.marked` has made this path."""
    return bool(stored) and stored[-1].startswith("#") and " " not in stored[-1]


def spelt(path: Path) -> str:
    """A path as Python would write it."""
    steps = (step + "]" if step.startswith("[") else step for step in unmarked(path))
    return "".join(steps).removeprefix("@")
