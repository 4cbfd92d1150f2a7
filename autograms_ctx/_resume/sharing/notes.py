"""What the expressions in decorated functions have come to, during one turn.

A value that could be a key is kept. Of any other only the id is, so that it is freed when Python
would free it. The ids say which expressions a kept object has come through, and so which chains are
worth following. What has no note has not run.
"""

import weakref
from collections import defaultdict
from contextvars import Context, ContextVar
from typing import Any

from ..values import PLAIN, is_key

MOST_NOTES = 1_000  # For one expression. With this many, it may have come to anything.
NO_KEY = object()


class FunctionNotes:
    """The notes of all calls of one function."""

    def __init__(self, turn: "TurnNotes") -> None:
        self.values: dict[int, dict[int, Any]] = defaultdict(dict)  # By expression, and by id.
        self.entries: list[Any] = []  # The `Reentry` of each call that was resumed.
        self.turn = weakref.ref(turn)

    def note(self, number: int, value: Any) -> Any:
        seen = self.values[number]
        if len(seen) < MOST_NOTES:
            try:
                seen[id(value)] = value if type(value) in PLAIN or is_key(value) else NO_KEY
            except Exception:  # A proxy may refuse to be looked at. The program must not notice.
                seen[id(value)] = NO_KEY
        return value


class TurnNotes:
    """The notes of each `Resumable` that has run in `context`, and how that context began."""

    def __init__(self, context: Context) -> None:
        self.functions: dict[Any, FunctionNotes] = {}
        self.context, self.at_first = weakref.ref(context), context.copy()


turn_notes: ContextVar[TurnNotes] = ContextVar("autograms_ctx.notes")


def notes_for(function: Any, entry: Any) -> FunctionNotes:
    """For a call of `function` that begins, or with an `entry` goes on."""
    turn = turn_notes.get(None) or TurnNotes(Context())
    notes = turn.functions.get(function) or turn.functions.setdefault(function, FunctionNotes(turn))
    if entry:
        notes.entries.append(entry)
    return notes
