"""What a model is sent, and how its answer is read.

History reaches a model, or `get_turn_history`, in four steps:

    selection  picks the entries that a scope can see, as far back as `max_turns` allows
    units      groups them into units, each of which is sent whole or not at all
    fitting    keeps as many of the newest units as the model's context holds
    rendering  makes messages of them

`window` takes those steps. `model` is the protocol, and `answers` reads what it says.
"""

from .answers import Shape, dict_of_text, instance_of, list_of_text, one_of
from .fitting import Budget, too_long
from .model import (
    Model,
    ModelRequest,
    ModelResponse,
    OffSchemaError,
    RejectedError,
    check_model,
    sendable,
)
from .rendering import TurnHistory
from .selection import MaxTurns, check_max_turns
from .window import Window

__all__ = [
    "Budget",
    "MaxTurns",
    "Model",
    "ModelRequest",
    "ModelResponse",
    "OffSchemaError",
    "RejectedError",
    "Shape",
    "TurnHistory",
    "Window",
    "check_max_turns",
    "check_model",
    "dict_of_text",
    "instance_of",
    "list_of_text",
    "one_of",
    "sendable",
    "too_long",
]
