"""Where a function stands, described so that the place can be found again after an edit.

Positions are stored, so they depend on the function's syntax alone: not on the version of Python,
and not on the awaits at which this release happens to allow a stop. Each says which rules it was
made by. New ones are made by those in `v2`, and those in `v1` are kept to read old ones.
"""

from .position import Position, Rules, find_position, positions_in
from .spelling import Speller, callee_of
from .versions import CURRENT_RULES, RULES_BY_VERSION

__all__ = [
    "CURRENT_RULES",
    "RULES_BY_VERSION",
    "Position",
    "Rules",
    "Speller",
    "callee_of",
    "find_position",
    "positions_in",
]
