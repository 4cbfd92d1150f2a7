"""For testing programs, and stores of your own."""

from .._program import intercept_models
from .._public import publish
from ._conformance import StoreConformance
from ._due_conformance import DueIndexConformance
from ._models import FunctionModel, ScriptedModel
from ._play import Advance, Event, Transcript, play
from ._simulate import Finding, Simulation, simulate

__all__ = [
    "Advance",
    "DueIndexConformance",
    "Event",
    "Finding",
    "FunctionModel",
    "ScriptedModel",
    "Simulation",
    "StoreConformance",
    "Transcript",
    "intercept_models",
    "play",
    "simulate",
]
publish(__name__, map(globals().get, __all__))
