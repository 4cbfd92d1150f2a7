"""For testing programs, and stores of your own."""

from ._conformance import StoreConformance
from ._models import FunctionModel, ScriptedModel

__all__ = ["FunctionModel", "ScriptedModel", "StoreConformance"]
