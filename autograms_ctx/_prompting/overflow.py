"""Remembers how long a request a model has refused, so that later turns do not send it again.

That is kept for each conversation apart. Tokens are only estimated, and one user's dense text must
not shorten the history of another.
"""

import sys
import threading
import weakref
from collections.abc import Callable
from dataclasses import replace

from .fitting import Budget, counter_of, describe_tools
from .model import ModelRequest

_MOST_REMEMBERED = 10_000
_MARGIN = 0.8  # Of the refused size. It leaves room for an answer.


class Refusals:
    """The room found for each model, conversation and `max_tokens`. The oldest go first."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        # A model need not be hashable. The reference tells it from a later one with the same id.
        self.rooms: dict[tuple[int, str, int | None], tuple[Callable[[], object], int]] = {}

    def note(self, model: object, conversation: str, refused: ModelRequest) -> None:
        """`refused` was too long, so later requests of this conversation are to be shorter."""
        measure = Budget(context=0, room=0, count=counter_of(model)).cost
        size = sum(measure(message["content"]) for message in refused.messages)
        size += measure(*describe_tools(refused.tools))
        key = id(model), conversation, refused.max_tokens
        with self._lock:
            self.rooms.pop(key, None)
            self.rooms[key] = _reference(model), int(size * _MARGIN)
            if len(self.rooms) > _MOST_REMEMBERED:
                del self.rooms[next(iter(self.rooms))]

    def budget(self, model: object, conversation: str, max_tokens: int | None) -> Budget | None:
        """The model's own budget, or a smaller one that it is known to need."""
        declared = Budget.of(model, max_tokens)
        found = self.rooms.get((id(model), conversation, max_tokens))
        if found is None or found[0]() is not model:
            return declared
        if declared is None:
            return Budget(context=sys.maxsize, room=found[1], count=counter_of(model))
        return replace(declared, room=min(declared.room, found[1]))


def _reference(model: object) -> Callable[[], object]:
    try:
        return weakref.ref(model)
    except TypeError:
        return lambda: model


refusals = Refusals()
