"""Where a function stands, described so that the place can be found again after an edit.

Positions are stored, so they depend on the function's syntax alone: not on the version of Python,
and not on the awaits at which this release happens to allow a stop. Each says which rules it was
made by. New ones are made by those in `v2`, and those in `v1` are kept to read old ones.
"""

from .calls import between_neighbours, first_argument, has_same_callee
from .finding import LostPosition, find_position
from .position import Position, Rules, positions_in
from .renaming import Renames, RenamingSpeller
from .spelling import Speller, callee_of
from .versions import CURRENT_RULES, RULES_BY_VERSION

__all__ = [
    "CURRENT_RULES",
    "RULES_BY_VERSION",
    "LostPosition",
    "Position",
    "Renames",
    "RenamingSpeller",
    "Rules",
    "Speller",
    "between_neighbours",
    "callee_of",
    "find_position",
    "first_argument",
    "has_same_callee",
    "positions_in",
]
