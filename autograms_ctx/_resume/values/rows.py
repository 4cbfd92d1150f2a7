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


def mark_of(container: object, item: object) -> str:
    mark = f"{_PROCESS}{id(item):x}"
    _rows.pop(mark, None)
    _rows[mark] = id(container), item
    if len(_rows) > _MOST_REMEMBERED:
        _rows.popitem(last=False)
    return mark


def marked_item(container: Any, mark: str) -> Any:
    """The item, if it was marked in this container or this list has it. Otherwise a `KeyError`."""
    container_id, item = _rows[mark]
    if container_id == id(container) or (
        type(container) is list and id(item) in map(id, container)
    ):
        return item
    raise KeyError(mark)
