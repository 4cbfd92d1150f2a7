"""Keeps a stop from cutting the program off from objects that are not the conversation's own.

After `order = ORDERS[id]`, a copy of `order` would lose every later write. So each shared object
that a stop keeps is stored with the path that the program took to it. `values.pins` finds it again.

    notes              what the program's expressions have come to in this turn
    reaching           follows those through the live objects, running none of their code
    filing             finds objects that were put into shared data, or came out of a helper
    targets            walks what a stop keeps, and says how each shared object is stored
    binding            keeps what a tool has bound from deps out of the store
    copies             fails a turn that changes a copy
    context_variables  finds the ContextVars that are kept too
    escapes            finds a closure that has been put away with a variable that will be set again

Nothing here searches data at large, or depends on reference counts.
"""

from .binding import bind_by_name
from .context_variables import context_values, others_variables
from .copies import refuse_changed_copies, watch_copies
from .escapes import escaped_variable
from .notes import TurnNotes, notes_for, turn_notes
from .reaching import Tracer
from .targets import Kept, LostWrite, give_paths, may_be_shared

__all__ = [
    "Kept",
    "LostWrite",
    "Tracer",
    "TurnNotes",
    "bind_by_name",
    "context_values",
    "escaped_variable",
    "give_paths",
    "may_be_shared",
    "notes_for",
    "others_variables",
    "refuse_changed_copies",
    "turn_notes",
    "watch_copies",
]
