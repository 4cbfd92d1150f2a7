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

from .answers import (
    Shape,
    adapter_and_schema,
    dict_of_text,
    instance_of,
    is_public,
    list_of_text,
    one_of,
    problems,
)
from .model import (
    NO_USAGE,
    AssistantItem,
    BadCallError,
    Item,
    Model,
    ModelRequest,
    ModelResponse,
    OffSchemaError,
    ToolSpec,
    Usage,
    UserItem,
    check_model,
    name_of,
    sendable,
    supported_by,
)
from .rendering import TurnHistory, as_quoted, choice_message, cut_result, showing
from .shrinking import Retreat, names_attachment, refusals
from .summaries import WRITERS_PROMPT, Summarizer, check_history, passage, to_fold, transcript
from .thinking import ThinkFilter, without_leading_thinking, without_thinking
from .window import Budget, MaxTurns, Window, check_max_turns, counter_of

__all__ = [
    "NO_USAGE",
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
    "ThinkFilter",
    "ToolSpec",
    "TurnHistory",
    "Usage",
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
    "without_leading_thinking",
    "without_thinking",
]
