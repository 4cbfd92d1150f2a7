"""For testing programs, and stores of your own.

_models               models that answer from a script or a function
_play                 `play`, which runs scripted conversations
_simulate             `simulate`, which runs random ones
_form_user            its user, where a form asks
_random_values        values that fit a JSON Schema
_suite                what the test suites for a store share
_conformance          the suites for `Store` and `DueIndex`
_message_conformance  the suite for `MessageStore`
_plugin               the pytest fixture `autograms_memory`
"""

from .._program import intercept_models
from .._public import publish
from ._conformance import DueIndexConformance, StoreConformance
from ._message_conformance import MessageStoreConformance
from ._models import FunctionModel, ScriptedModel
from ._play import Advance, Event, Transcript, play
from ._simulate import Finding, Simulation, simulate

__all__ = [
    "Advance",
    "DueIndexConformance",
    "Event",
    "Finding",
    "FunctionModel",
    "MessageStoreConformance",
    "ScriptedModel",
    "Simulation",
    "StoreConformance",
    "Transcript",
    "intercept_models",
    "play",
    "simulate",
]
publish(__name__, map(globals().get, __all__))
