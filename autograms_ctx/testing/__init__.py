"""For testing programs, and stores of your own."""

from ._conformance import StoreConformance
from ._models import FunctionModel, ScriptedModel
from ._play import Transcript, play
from ._simulate import Finding, Simulation, simulate

__all__ = [
    "Finding",
    "FunctionModel",
    "ScriptedModel",
    "Simulation",
    "StoreConformance",
    "Transcript",
    "play",
    "simulate",
]
