"""Runs rewritten functions, reads them when they stop, and enters them again."""

from .function import Reentry, Resumable
from .reading import decoder_for, read_alone, read_shared, read_stack
from .running import Run, Suspension, Unwind
from .saved import NOTHING, Saved
from .saving import save, save_again
from .stack import capture, refuse

__all__ = [
    "NOTHING",
    "Reentry",
    "Resumable",
    "Run",
    "Saved",
    "Suspension",
    "Unwind",
    "capture",
    "decoder_for",
    "read_alone",
    "read_shared",
    "read_stack",
    "refuse",
    "save",
    "save_again",
]
