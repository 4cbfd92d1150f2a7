"""For testing programs, and stores of your own."""

from ._models import FunctionModel, ScriptedModel

__all__ = ["FunctionModel", "ScriptedModel"]
