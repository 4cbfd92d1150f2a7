"""Keeps a stop from cutting the program off from objects that are not the conversation's own.

In `USERS[id].notes.append(await ask())`, Python has found the list before the await. Were that list
stored by value, the answer would go to a copy. So it is stored as the path that the program wrote.

    reaching  follows the chains in the source through the live objects, running none of their code
    targets   picks the objects that need a path, and gives each its own
    escapes   finds a closure that has been put away with a variable that will be set again

Nothing here searches data at large, or depends on reference counts.
"""

from .escapes import closures_of, escaped_variable, mentions
from .reaching import PICKERS, VIEWS, Candidates, Reader, plain_reader
from .targets import LostWrite, changes_to, give_paths

__all__ = [
    "PICKERS",
    "VIEWS",
    "Candidates",
    "LostWrite",
    "Reader",
    "changes_to",
    "closures_of",
    "escaped_variable",
    "give_paths",
    "mentions",
    "plain_reader",
]
