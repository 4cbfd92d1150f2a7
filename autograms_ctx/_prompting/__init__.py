"""What a model is sent, and how its answer is read.

History reaches a model, or `get_turn_history`, in four steps:

    selection  picks the entries that a scope can see, as far back as `max_turns` allows
    units      groups them into units, each of which is sent whole or not at all
    fitting    keeps as many of the newest units as the model's context holds; and `blocks`
               moves the start of a full window only now and then
    rendering  makes messages of them; and `item_rendering` the typed `items`

`window` takes those steps, and `retreat` makes it smaller when a model refuses it. `overflow`
remembers that. `summaries` says when old turns are due to be summarized.
`model` is the protocol, and `answers` reads what it says.
`schemas` describes Python types to it, with the `defaults` that it may know. `choosing` words a
multiple-choice question. `quoting` keeps users' text from passing for ours.
"""

from .answers import Shape, dict_of_text, instance_of, list_of_text, one_of
from .choosing import as_quoted, choice_message
from .defaults import is_public
from .fitting import Budget, counter_of
from .item_rendering import showing
from .items import AssistantItem, Item, ToolSpec, UserItem
from .model import (
    BadCallError,
    Model,
    ModelRequest,
    ModelResponse,
    OffSchemaError,
    check_model,
    name_of,
    sendable,
    supported_by,
)
from .overflow import refusals
from .rendering import TurnHistory
from .retreat import Retreat, names_attachment
from .schemas import adapter_and_schema, problems
from .selection import MaxTurns, check_max_turns
from .summaries import WRITERS_PROMPT, Summarizer, check_history, passage, to_fold, transcript
from .units import cut_result
from .window import Window

__all__ = [
    "WRITERS_PROMPT",
    "AssistantItem",
    "BadCallError",
    "Budget",
    "Item",
    "MaxTurns",
    "Model",
    "ModelRequest",
    "ModelResponse",
    "OffSchemaError",
    "Retreat",
    "Shape",
    "Summarizer",
    "ToolSpec",
    "TurnHistory",
    "UserItem",
    "Window",
    "adapter_and_schema",
    "as_quoted",
    "check_history",
    "check_max_turns",
    "check_model",
    "choice_message",
    "counter_of",
    "cut_result",
    "dict_of_text",
    "instance_of",
    "is_public",
    "list_of_text",
    "name_of",
    "names_attachment",
    "one_of",
    "passage",
    "problems",
    "refusals",
    "sendable",
    "showing",
    "supported_by",
    "to_fold",
    "transcript",
]
