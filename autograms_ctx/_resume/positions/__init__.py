"""Where a function stands, described so that the place can be found again after an edit.

Positions are stored, so they depend on the function's syntax alone: not on the version of Python,
and not on the awaits at which this release happens to allow a stop. Each says which rules it was
made by. New ones are made by those in `v3`; those in `v1` and `v2` are kept to read old ones.

    position, spelling, calls, renaming    describe an await by its own function
    finding                                finds a stored position among today's
    definitions, flow                      say where the program's names and texts are written
    sides, reach, tool_lists               describe the code around an await, for `v3`
"""

from .calls import between_neighbours, first_argument, has_same_callee
from .definitions import Module, module_of
from .finding import LostPosition, find_position
from .position import Position, Rules, positions_in
from .renaming import Renames, RenamingSpeller
from .sides import AFTER, BEFORE, INDEX, Side, read_steps
from .spelling import Speller, callee_of, digest
from .v3 import Surroundings, surroundings_of
from .versions import CURRENT_RULES, RULES_BY_VERSION

__all__ = [
    "AFTER",
    "BEFORE",
    "CURRENT_RULES",
    "INDEX",
    "RULES_BY_VERSION",
    "LostPosition",
    "Module",
    "Position",
    "Renames",
    "RenamingSpeller",
    "Rules",
    "Side",
    "Speller",
    "Surroundings",
    "between_neighbours",
    "callee_of",
    "digest",
    "find_position",
    "first_argument",
    "has_same_callee",
    "module_of",
    "positions_in",
    "read_steps",
    "surroundings_of",
]
