"""The cursors of `for` loops: built-in iterators, stored as their container and a place in it.

Loops run on Python's own iterators. Their `__reduce__` forms differ between versions and some
copy the container, so they are only read here, and the stored form is our own.
"""

import gc
import itertools
import re
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from ..errors import CannotEncode, CannotResolve
from .kinds import Kind, define

_SEQUENCES = (list, tuple, str, bytes, bytearray, range)
_REMEDY = "Loop over a list of its items."


def _define(tag: str, split: Callable[[Any], Any], make: Any, *samples: object) -> Kind:
    return define(Kind(tag, split, make, late=True, frozen=False), *map(type, samples))


def _broken(what: str) -> Iterator[Any]:
    """An iterator whose container has changed under it: its next step raises `RuntimeError`."""
    container: Any = {"dict": {0: 0}, "set": {0}, "deque": deque([0])}[what]
    iterator: Iterator[Any] = iter(container)
    container.clear()
    return iterator


def _container(iterator: object, classes: Any) -> Any:
    return next((x for x in gc.get_referents(iterator) if isinstance(x, classes)), None)


def _skip(iterator: Iterator[Any], count: int) -> Iterator[Any]:
    deque(itertools.islice(iterator, count), maxlen=0)
    return iterator


def _split_sequence(iterator: Any) -> list[Any]:
    maker, (sequence,), *state = iterator.__reduce__()
    if not isinstance(sequence, _SEQUENCES):
        raise CannotEncode(f"an iterator over a {type(sequence).__qualname__}", _REMEDY)
    index = state[0] if state else None
    if isinstance(sequence, range):
        return [sequence[index or 0 :], False, 0]
    if index is None:  # Exhausted, for good.
        return [(), False, 0]
    return [sequence, maker is not iter, index]


def _sequence(sequence: Any, backwards: bool, index: int) -> Any:
    base: Any = next(cls for cls in _SEQUENCES if isinstance(sequence, cls))
    # An iterator cannot be set past the end, but a loop can be there: its list has shrunk, and may
    # grow again. So the list is padded for a moment.
    size = len(sequence)
    padding = index + backwards - size if base is list else 0
    if padding > 0:
        list.extend(sequence, itertools.repeat(None, padding))
    iterator = reversed(sequence) if backwards else base.__iter__(sequence)
    iterator.__setstate__(index)
    if padding > 0:
        del sequence[size:]
    return iterator


_VIEWS: dict[str, Callable[[Any], Iterator[Any]]] = {
    "keys": lambda d: iter(dict.keys(d)),
    "values": lambda d: iter(dict.values(d)),
    "items": lambda d: iter(dict.items(d)),
    "reversed keys": lambda d: reversed(dict.keys(d)),
    "reversed values": lambda d: reversed(dict.values(d)),
    "reversed items": lambda d: reversed(dict.items(d)),
}
_VIEW_OF = {type(view({})): name for name, view in _VIEWS.items()}


def _split_dict(iterator: Any) -> list[Any]:
    mapping, view = _container(iterator, dict), _VIEW_OF[type(iterator)]
    if mapping is None:
        return [{}, view, 0, 0]
    try:
        left = len(iterator.__reduce__()[1][0])
    except RuntimeError:
        return [{}, view, -1, 0]
    return [mapping, view, len(mapping), len(mapping) - left]


def _dict(mapping: dict[Any, Any], view: str, size: int, done: int) -> Iterator[Any]:
    return _skip(_VIEWS[view](mapping), done) if len(mapping) == size else _broken("dict")


class _SetCursor:
    """Goes on through a set in the order that it had before it was stored."""

    def __init__(self, container: set[Any], size: int, *left: Any) -> None:
        self.container, self.size, self.left = container, size, deque(left)

    def __iter__(self) -> "_SetCursor":
        return self

    def __next__(self) -> Any:
        if len(self.container) != self.size:
            return next(_broken("set"))
        if self.left:
            return self.left.popleft()
        self.container, self.size = set(), 0
        raise StopIteration


def _split_set(iterator: Any) -> list[Any]:
    if isinstance(iterator, _SetCursor):
        return [iterator.container, iterator.size, *iterator.left]
    container = _container(iterator, (set, frozenset)) or set()
    try:
        return [container, len(container), *iterator.__reduce__()[1][0]]
    except RuntimeError:
        return [set(), -1]


def _split_deque(iterator: Any) -> list[Any]:
    cls, (container, done) = iterator.__reduce__()[:2]
    return [container, cls is not type(iter(deque())), len(container), done]


def _deque(container: deque[Any], backwards: bool, size: int, done: int) -> Iterator[Any]:
    if len(container) != size:
        return _broken("deque")
    return _skip(deque.__reversed__(container) if backwards else deque.__iter__(container), done)


def mark_if_mutated(iterator: Iterator[Any], node: list[Any]) -> None:
    """Record in a deque iterator's `node` that the deque changed under it.

    Only a step reveals that, so this is for an iterator that will not be used again.
    """
    try:
        next(iterator, None)
    except RuntimeError:
        node[3:] = -1, 0


def _split_lazy(iterator: Any) -> list[Any]:
    _, arguments, *strict = iterator.__reduce__()
    return [bool(strict and strict[0]), *arguments]


def _lazy(cls: Any, first: int) -> Callable[..., Any]:
    def make(strict: bool, *arguments: Any) -> Any:
        sources = arguments[:1] if cls is enumerate else arguments[first:]
        if not all(hasattr(type(source), "__next__") for source in sources):
            raise CannotResolve(f"what a {cls.__name__}() reads from is no longer an iterator")
        return cls(*arguments, strict=True) if strict else cls(*arguments)

    return make


def _split_count(counter: object) -> list[int]:
    match = re.fullmatch(r"count\((-?\d+)(?:, (-?\d+))?\)", repr(counter))
    if match is None:
        raise CannotEncode("an itertools.count() of other numbers than ints", "Use a while loop.")
    return [int(match[1]), int(match[2] or 1)]


_define(
    "sequence-cursor",
    _split_sequence,
    _sequence,
    *map(iter, ([], (), "a", "é", b"", bytearray(), range(0), range(1 << 99))),
    reversed([]),
    reversed(()),
)
_define("dict-cursor", _split_dict, _dict, *(view({}) for view in _VIEWS.values()))
_define("set-cursor", _split_set, _SetCursor, iter(set()), _SetCursor(set(), 0))
DEQUE_CURSOR = _define("deque-cursor", _split_deque, _deque, iter(deque()), reversed(deque()))
for _view in (dict.keys, dict.values, dict.items):
    _define(_view.__name__, lambda view: [_container(view, dict)], _view, _view({}))
_define("enumerate", _split_lazy, _lazy(enumerate, 0), enumerate(()))
_define("zip", _split_lazy, _lazy(zip, 0), zip())
_define("map", _split_lazy, _lazy(map, 1), map(int, ()))
_define("filter", _split_lazy, _lazy(filter, 1), filter(None, ()))
_define("count", _split_count, itertools.count, itertools.count())
