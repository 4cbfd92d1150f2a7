"""Kinds for the built-in iterators that `for` loops run on. Their tags call them *cursors*.

An iterator is stored as its container and its position, so a loop that goes on after a pause sees
changes to the container as it would in plain Python. A stored size of -1 says that the container
had already changed under the iterator, whose next step must raise `RuntimeError`.

The position is read from `__reduce__`. That result is never stored as it is, since it differs
between versions of Python, and for some iterators holds a copy of the container.
"""

import builtins
import gc
import itertools
import re
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from .._errors import CannotEncode, CannotResolve
from .kinds import Kind, Node, define, define_fallback

_SEQUENCES = (list, tuple, str, bytes, bytearray, range)
_MAPPINGS: Any = (dict, getattr(builtins, "frozendict", dict))  # The second is new in 3.15.
_REMEDY = "Loop over a list of its items."


def _define(tag: str, split: Callable[[Any], Any], make: Any, *samples: object) -> Kind:
    """Register a kind of iterator for the types of `samples`, which have no public names."""
    return define(Kind(tag, split, make, inspects_parts=True, frozen=False), *map(type, samples))


def _broken(what: str) -> Iterator[Any]:
    """Return an iterator whose next step raises "changed size during iteration", or the like."""
    samples = {"dict": {0: 0}, "ordered": OrderedDict(a=0), "set": {0}, "deque": deque([0])}
    container: Any = samples[what]
    iterator: Iterator[Any] = iter(container)
    if what == "ordered":
        del container["a"]  # `clear` would give the RuntimeError another message.
    else:
        container.clear()
    return iterator


def not_understood(iterator: object) -> CannotEncode:
    """Return the error for an iterator whose internals are not as this file expects."""
    return CannotEncode(f"a {type(iterator).__name__} whose place cannot be read", _REMEDY)


def _container(reader: Any, classes: Any) -> Any:
    """Return the container that an iterator or a view reads, or None for an exhausted iterator."""
    for referent in gc.get_referents(reader):
        if isinstance(referent, classes):
            return referent
    if not hasattr(reader, "__next__") or reader.__reduce__()[1][0]:
        raise not_understood(reader)
    return None


def _skip(iterator: Iterator[Any], count: int) -> Iterator[Any]:
    deque(itertools.islice(iterator, count), maxlen=0)
    return iterator


# Sequences


def _split_sequence(iterator: Any) -> list[Any]:
    maker, (sequence,), *state = iterator.__reduce__()
    if not isinstance(sequence, _SEQUENCES):
        raise CannotEncode(f"an iterator over a {type(sequence).__qualname__}", _REMEDY)
    index = state[0] if state else None
    if isinstance(sequence, range):
        return [sequence[index or 0 :], False, 0]
    if index is None:
        if len(sequence):
            raise not_understood(iterator)
        return [(), False, 0]  # Exhausted, for good.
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


# Dicts and their views


def _view(name: str, base: type | None, mapping: Any) -> Any:
    """Return `mapping.keys()` or another view, bypassing any override in a subclass."""
    base = base or next(cls for cls in _MAPPINGS if isinstance(mapping, cls))
    return getattr(base, name)(mapping)


def _split_view(view: object) -> list[Any]:
    return [_container(view, _MAPPINGS)]


def _iterate(mapping: Any, view: str, base: type | None = None) -> Iterator[Any]:
    name, start = _VIEWS[view]
    return start(_view(name, base, mapping))


_VIEWS: dict[str, tuple[str, Callable[[Any], Iterator[Any]]]] = {
    way + name: (name, start)
    for way, start in (("", iter), ("reversed ", reversed))
    for name in ("keys", "values", "items")
}
_VIEW_OF = {type(_iterate({}, view)): view for view in _VIEWS}


def _split_dict(iterator: Any) -> list[Any]:
    mapping, view = _container(iterator, _MAPPINGS), _VIEW_OF[type(iterator)]
    if mapping is None:
        return [{}, view, 0, 0]
    try:
        left = iterator.__length_hint__() or len(iterator.__reduce__()[1][0])
    except RuntimeError:
        return [{}, view, -1, 0]
    return [mapping, view, len(mapping), len(mapping) - left]


def _dict(mapping: dict[Any, Any], view: str, size: int, done: int) -> Iterator[Any]:
    return _skip(_iterate(mapping, view), done) if len(mapping) == size else _broken("dict")


def _split_ordered(iterator: Any) -> list[Any]:
    try:
        left = iterator.__reduce__()[1][0]
    except RuntimeError:
        return [OrderedDict(), "keys", -1, 0]
    if not left:
        return [OrderedDict(), "keys", 0, 0]
    mapping = _container(iterator, OrderedDict)
    views = _views_ending_in(left[-1], mapping)
    if len(views) > 1:
        # Several views end in the same object. Swap the end values briefly to tell them apart.
        ends = [next(_iterate(mapping, view, OrderedDict)) for view in ("keys", "reversed keys")]
        values = {key: dict.__getitem__(mapping, key) for key in ends}
        try:
            dict.update(mapping, {key: object() for key in ends})
            views = _views_ending_in(iterator.__reduce__()[1][0][-1], mapping)
        finally:
            dict.update(mapping, values)
    if len(views) != 1:
        raise not_understood(iterator)
    return [mapping, views[0], len(mapping), len(mapping) - len(left)]


def _views_ending_in(last: Any, mapping: Any) -> list[str]:
    """Return the views of an `OrderedDict` whose last item is `last`.

    All its views have the same type of iterator, so only the items show which view is being read.
    """
    views = []
    items = OrderedDict.items(mapping)
    ends = {"": next(reversed(items)), "reversed ": next(iter(items))}
    for way, (key, value) in list(ends.items())[: len(items)]:  # One item has no direction.
        is_item = type(last) is tuple and [*map(id, last)] == [id(key), id(value)]
        found = {"keys": last is key, "values": last is value, "items": is_item}
        views += [way + view for view in found if found[view]]
    return views


def _ordered(mapping: Any, view: str, size: int, done: int) -> Iterator[Any]:
    if len(mapping) != size:
        return _broken("ordered")
    return _skip(_iterate(mapping, view, OrderedDict), done)


# Sets and deques


class _SetCursor:
    """Continues a loop over a restored set, in the order that the set had before it was stored."""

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
    if (container := _container(iterator, (set, frozenset))) is None:
        return [set(), 0]
    try:
        return [container, len(container), *iterator.__reduce__()[1][0]]
    except RuntimeError:
        return [set(), -1]


def _split_deque(iterator: Any) -> list[Any]:
    cls, (container, done) = iterator.__reduce__()[:2]
    return [container, cls is not type(iter(deque())), len(container), done]


def _deque(container: deque[Any], backwards: bool, size: int, done: int) -> Iterator[Any]:
    if len(container) != size or done < 0:  # The deque was changed during the loop.
        return _broken("deque")
    return _skip(deque.__reversed__(container) if backwards else deque.__iter__(container), done)


def node_after_probing(iterator: Iterator[Any], node: Node) -> Node:
    """Return a deque iterator's `node`, marked as broken if the deque has changed under it.

    Only advancing the iterator reveals that, so call this only if it will not be used again.
    """
    try:
        next(iterator, None)
    except RuntimeError:
        return *node[:3], -1, 0
    return node


# `enumerate`, `zip`, `map`, `filter` and `count`


def _split_wrapper(iterator: Any) -> list[Any]:
    _, arguments, *strict = iterator.__reduce__()
    return [bool(strict and strict[0]), *arguments]


def _wrapper_maker(cls: Any, first: int) -> Callable[..., Any]:
    """Return the `make` for an iterator that wraps others, which start at argument `first`."""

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
_define("dict-cursor", _split_dict, _dict, *(_iterate({}, view) for view in _VIEWS))
define_fallback(
    Kind("ordered-cursor", _split_ordered, _ordered, inspects_parts=True), type(iter(OrderedDict()))
)
_define("set-cursor", _split_set, _SetCursor, iter(set()), _SetCursor(set(), 0))
DEQUE_CURSOR = _define("deque-cursor", _split_deque, _deque, iter(deque()), reversed(deque()))
for _name in ("keys", "values", "items"):
    _define(_name, _split_view, partial(_view, _name, None), _view(_name, None, {}))
    define_fallback(
        Kind(f"ordered-{_name}", _split_view, partial(_view, _name, OrderedDict)),
        type(_view(_name, OrderedDict, OrderedDict())),
    )
_define("enumerate", _split_wrapper, _wrapper_maker(enumerate, 0), enumerate(()))
_define("zip", _split_wrapper, _wrapper_maker(zip, 0), zip())
_define("map", _split_wrapper, _wrapper_maker(map, 1), map(int, ()))
_define("filter", _split_wrapper, _wrapper_maker(filter, 1), filter(None, ()))
_define("count", _split_count, itertools.count, itertools.count())
