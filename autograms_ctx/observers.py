"""The `Observer` protocol, and the steps that an observer is told of."""

from ._observing import CommitStep, ModelStep, Observer, ScopeStep, Step, ToolStep, TurnStep
from ._public import publish

__all__ = ["CommitStep", "ModelStep", "Observer", "ScopeStep", "Step", "ToolStep", "TurnStep"]
publish(__name__, map(globals().get, __all__))
