"""The library's functions at which a program can pause, as one table.

Everything that reads a program's source asks this table: the description of an await, the check
that a stored call still waits for the same thing, and `autograms-ctx check`. To add a function that
waits, add a row.

A separate, frozen list says which functions take text that may be reworded without that counting
as an edit: see `WORDING_FUNCTIONS` in `hashing`.
"""

import ast
from typing import NamedTuple

from .._code import callee_of


class PausingFunction(NamedTuple):
    """One row of the table."""

    wait: str | None  # The `kind` of its wait or built-in frame. None if only its tools can pause.
    first_parameter: str = ""  # The parameter that says what is asked or awaited.
    asks_user: bool = False  # It waits for a message from the user.
    takes_tools: bool = False
    shows_text: bool = False  # The user is shown its first argument word for word.
    # Stored digests recognise these functions by name alone. If a new row were recognised so, the
    # digests of every program with its own helper of that name would change. So a new row leaves
    # this False. The forms' functions are recognised by their import: see `form_called_by`.
    is_in_digests: bool = False


PAUSING_FUNCTIONS = {
    "reply": PausingFunction("reply", "text", asks_user=True, shows_text=True, is_in_digests=True),
    "reply_instruction": PausingFunction(
        "reply", "instruction", asks_user=True, takes_tools=True, is_in_digests=True
    ),
    "wait_for_event": PausingFunction("event", "name", is_in_digests=True),
    "wait_until": PausingFunction("time", "when", is_in_digests=True),
    "checkpoint": PausingFunction("checkpoint", is_in_digests=True),
    "say_instruction": PausingFunction(None, "instruction", takes_tools=True, is_in_digests=True),
    "thought": PausingFunction(None, "instruction", takes_tools=True, is_in_digests=True),
    "confirm": PausingFunction("form", "question", asks_user=True),
    "choose": PausingFunction("form", "question", asks_user=True),
    "ask": PausingFunction("form", "question", asks_user=True),
    "fill": PausingFunction("form", "form", asks_user=True),
}


def functions_waiting_for(wait: str) -> tuple[str, ...]:
    """Return the names of the functions whose kind of wait is `wait`, or whose own name is.

    So "event" gives `("wait_for_event",)`, and "thought" gives `("thought",)`.
    """
    return tuple(name for name, row in PAUSING_FUNCTIONS.items() if wait in (row.wait, name))


def row_in_digests(call: ast.expr) -> PausingFunction | None:
    """Return the row for the function that `call` names, if stored digests recognise that name."""
    row = PAUSING_FUNCTIONS.get(callee_of(call))
    return row if row and row.is_in_digests else None
