"""The typed form of a request, for models that take tools or attachments."""

from dataclasses import dataclass
from typing import Any

from .._conversation import Attachment, ToolCall, ToolResult


@dataclass(frozen=True, slots=True, kw_only=True)
class ToolSpec:
    """What a model is told of a tool.

    Attributes:
        name: What the model calls it by.
        description: What it does.
        parameters: The JSON Schema of an object that holds its arguments.
    """

    name: str
    description: str
    parameters: dict[str, Any]


@dataclass(frozen=True, slots=True, kw_only=True)
class UserItem:
    """A message on the user's side.

    Attributes:
        text: It is blank only if there are attachments.
        attachments: The files that come with it.
    """

    text: str
    attachments: tuple[Attachment, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class AssistantItem:
    """A message of the assistant's: text, calls or both.

    Attributes:
        text: What it said.
        calls: Its tool calls. Each has a dict of `arguments`, and an `id` that is unique in the
            request.
        results: The result of each call, in order.
        opaque: That of the `ModelResponse` that made the calls. It comes only with the first of
            those. The response may have come from another model, have had more calls, and have
            answered another history.
    """

    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    results: tuple[ToolResult, ...] = ()
    opaque: Any = None


Item = UserItem | AssistantItem
