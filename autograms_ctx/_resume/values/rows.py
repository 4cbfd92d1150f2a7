"""Finds an item of a shared list again, although the list has been sorted or cut since.

An index alone would give one user's answer to another's row. So this process remembers the item
itself, and the step `[3` becomes `[3@mark`. Another process has only the index to go by; but a list
that changes while the program runs belongs to one process anyway.
"""

import os
import threading
from collections.abc import Iterable
from typing import Any

_MOST_REMEMBERED = 10_000
_PROCESS = os.urandom(4).hex()
_lock = threading.Lock()
_rows: dict[str, tuple[object, object]] = {}  # The list and the item, the oldest first.


def mark_of(container: object, item: object) -> str:
    mark = f"{_PROCESS}{id(item):x}"
    with _lock:
        _rows.pop(mark, None)
        _rows[mark] = container, item
        if len(_rows) > _MOST_REMEMBERED:
            del _rows[next(iter(_rows))]
    return mark


def marked_item(container: Iterable[object], mark: str) -> Any:
    """The item, if it was marked in this list or is in it now. Otherwise a `KeyError`."""
    its_list, item = _rows[mark]
    if its_list is container or id(item) in map(id, container):
        return item
    raise KeyError(mark)
