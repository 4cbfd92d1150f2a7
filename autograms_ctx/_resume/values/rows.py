"""The shared objects that this process remembers, and the marks that they leave in stored paths.

A key or an index alone could give one user's answer to another's row. So a path has two kinds of
marks. `#3f2a` is a last step by itself, and stands for the very object, which is remembered here.
`#=9c01 [0` is a step that any other process may take only to an item with that fingerprint.

Format 2 had marks of a third kind, as in `#3f2a [0`. The processes that knew them have ended.
"""

import os
import threading
from collections import OrderedDict
from typing import NamedTuple

from .contents import size_of

EQUAL = "#="  # Starts the mark of a step whose item must be as it was.
SAME_DEPS = "#~"  # The same for an attribute of deps, unless those are the conversation's own.

_ROOM = 1_000_000  # In items, so that old versions of a table are not kept alive for long.
_LEAST, _MOST = _ROOM // 10_000, _ROOM // 10  # What one object counts for.


class Remembered(NamedTuple):
    value: object
    home: object  # What its path started from. A program that starts from another is not its owner.
    path: tuple[str, ...]
    size: int


class _Objects:
    """Those that were stored last."""

    def __init__(self) -> None:
        self._by_mark: OrderedDict[str, Remembered] = OrderedDict()
        self._marks: dict[int, str] = {}  # By id, each object's latest mark.
        self._size, self._lock = 0, threading.Lock()

    def mark(self, value: object, home: object, path: tuple[str, ...]) -> str:
        with self._lock:
            mark = self._marks.get(id(value), "")
            if not mark or self._by_mark[mark].home is not home:
                mark = self._marks[id(value)] = "#" + os.urandom(8).hex()
                size = min(max(size_of(value), _LEAST), _MOST)
                self._by_mark[mark] = Remembered(value, home, path, size)
                self._size += size
            self._by_mark.move_to_end(mark)
            while self._size > _ROOM:
                old_mark, old = self._by_mark.popitem(last=False)
                self._size -= old.size
                if self._marks.get(id(old.value)) == old_mark:
                    del self._marks[id(old.value)]
            return mark

    def path(self, value: object) -> tuple[str, ...] | None:
        """Where `value` was, if it has been stored as shared data."""
        known = self._by_mark.get(self._marks.get(id(value), ""))
        return known.path if known and known.path[0] != "@deps" else None

    def recall(self, mark: str) -> Remembered | None:
        return self._by_mark.get(mark)

    def clear(self) -> None:
        """Be as a new process is."""
        with self._lock:
            self._by_mark.clear()
            self._marks.clear()
            self._size = 0


remembered = _Objects()


def split_mark(step: str) -> tuple[str, str]:
    """The step's mark or "", and the plain step."""
    mark, _, plain = step.partition(" ")
    return (mark, plain) if step.startswith("#") else ("", step)


def unmarked(path: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(plain for _, plain in map(split_mark, path) if plain)
