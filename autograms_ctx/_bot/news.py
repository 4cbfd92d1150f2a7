"""Tells this process's workers and followers what has just been written to a store.

It only spares them the wait for their next poll, which finds what any process has written.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal

# A conversation has a new commit, is due sooner than it was, or has a new letter.
News = Literal["commit", "due", "letter"]
_Listener = Callable[[News, str], None]

_listeners: dict[object, tuple[object, _Listener]] = {}  # Each with its store.


@contextmanager
def listening(store: object, listener: _Listener) -> Iterator[None]:
    """In this block, `listener(news, conversation_id)` may be called from any thread."""
    _listeners[key := object()] = store, listener
    try:
        yield
    finally:
        del _listeners[key]


def announce(store: object, news: News, conversation_id: str) -> None:
    for other, listener in list(_listeners.values()):
        if other is store:
            listener(news, conversation_id)
