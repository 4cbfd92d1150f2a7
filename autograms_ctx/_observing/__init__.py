"""Tells a bot's observers what its turns do. With no observer, nothing here runs.

steps   what they are told, and the `Observer` protocol
report  one step's way through the observers, from its beginning to its end
watch   the steps of one turn
"""

from .report import Report
from .steps import (
    CommitStep,
    ModelStep,
    Observer,
    ScopeStep,
    Step,
    ToolStep,
    TurnStep,
    check_observers,
)
from .watch import Watch

__all__ = [
    "CommitStep",
    "ModelStep",
    "Observer",
    "Report",
    "ScopeStep",
    "Step",
    "ToolStep",
    "TurnStep",
    "Watch",
    "check_observers",
]
