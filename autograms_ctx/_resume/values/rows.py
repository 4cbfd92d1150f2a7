"""Finds an item of shared data again, although it has been moved, replaced or removed since.

An index or a key alone could give one user's answer to another's row. So this process remembers the
item itself, under a mark in the path. Another process has only the index or the key to go by; but
data that changes while the program runs belongs to one process anyway.
"""

import os
from collections import OrderedDict
from typing import Any

_MOST_REMEMBERED = 10_000
_PROCESS = os.urandom(4).hex()
_rows: OrderedDict[str, tuple[int, object]] = OrderedDict()  # The container's id, and the item.


def marked(step: str, container: object, item: object) -> str:
    """`step`, which leads from `container` to `item`, with a mark for that item."""
    mark = f"#{_PROCESS}{id(item):x}"
    _rows.pop(mark, None)
    _rows[mark] = id(container), item
    if len(_rows) > _MOST_REMEMBERED:
        _rows.popitem(last=False)
    return f"{mark} {step}"


def split_mark(step: str) -> tuple[str, str]:
    """The step's mark or "", and the plain step."""
    mark, _, plain = step.partition(" ")
    return (mark, plain) if step.startswith("#") else ("", step)


def is_forgotten(step: str) -> bool:
    """Whether the step has a mark that this process does not know."""
    mark, _ = split_mark(step)
    return bool(mark) and mark not in _rows


def marked_item(container: Any, mark: str) -> Any:
    """The item, if it was marked in this container or this list has it. Otherwise a `KeyError`."""
    container_id, item = _rows[mark]
    if container_id == id(container) or (
        type(container) is list and id(item) in map(id, container)
    ):
        return item
    raise KeyError(mark)
