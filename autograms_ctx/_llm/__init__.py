"""What a model is sent, and how its answer is read. In reading order:

wording       how each entry of the log reads as text
model         the `Model` protocol, with its request and its response
rendering     from entries to the items of a request
fitting       a model's budget of tokens, and the entries that fit in it
window        the part of the log that one call is shown: selected, fitted and rendered
shrinking     what is left out when a model refuses a request
summaries     folding old turns into a summary
answers       the shapes that an answer can be asked for in
type_schemas  Python types as JSON Schema
thinking      removing a reasoning model's <think> sections

`_program/model_call.py` puts these together for one call, and `models` has the adapters.
"""

from .answers import Shape, json_in
from .fitting import Budget
from .model import (
    ABOUT_AN_ATTACHMENT,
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
    error_mentions,
    name_of,
    object_schema,
    sendable,
    supported_by,
)
from .rendering import TurnHistory, limit_attachments
from .shrinking import RequestShrinker
from .summaries import Summarizer, SummaryUpdate, check_history
from .thinking import ThinkFilter, without_leading_thinking, without_thinking
from .type_schemas import adapter_and_schema, is_public, problems
from .window import MaxTurns, Window, check_max_turns
from .wording import cut_result

__all__ = [
    "ABOUT_AN_ATTACHMENT",
    "NO_USAGE",
    "AssistantItem",
    "BadCallError",
    "Budget",
    "Item",
    "MaxTurns",
    "Model",
    "ModelRequest",
    "ModelResponse",
    "OffSchemaError",
    "RequestShrinker",
    "Shape",
    "Summarizer",
    "SummaryUpdate",
    "ThinkFilter",
    "ToolSpec",
    "TurnHistory",
    "Usage",
    "UserItem",
    "Window",
    "adapter_and_schema",
    "check_history",
    "check_max_turns",
    "check_model",
    "cut_result",
    "error_mentions",
    "is_public",
    "json_in",
    "limit_attachments",
    "name_of",
    "object_schema",
    "problems",
    "sendable",
    "supported_by",
    "without_leading_thinking",
    "without_thinking",
]
