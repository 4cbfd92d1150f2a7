"""Runs rewritten functions, reads them when they stop, and enters them again."""

from .edits import Edits, checked_edits
from .function import Reentry, Resumable
from .migration import PausedCall
from .outcomes import Standing, named_by
from .reading import decoder_for, read_alone, read_held, read_shared, read_stack
from .running import Dropped, Run, Suspension, Unwind
from .saved import NOTHING, Saved
from .saving import Held, save, save_again
from .stack import capture, refuse
from .taking_up import take_up

__all__ = [
    "NOTHING",
    "Dropped",
    "Edits",
    "Held",
    "PausedCall",
    "Reentry",
    "Resumable",
    "Run",
    "Saved",
    "Standing",
    "Suspension",
    "Unwind",
    "capture",
    "checked_edits",
    "decoder_for",
    "named_by",
    "read_alone",
    "read_held",
    "read_shared",
    "read_stack",
    "refuse",
    "save",
    "save_again",
    "take_up",
]
