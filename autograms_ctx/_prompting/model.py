"""What the library asks of a language model."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self

from .._arguments import describe
from .._conversation import NO_USAGE, ToolCall, ToolResult, Usage
from .._errors import ModelError
from .items import AssistantItem, Item, ToolSpec


@dataclass(slots=True)
class ModelRequest:
    """One call of a model. A model that takes only text needs to send only `messages`.

    Attributes:
        messages: New role/content dicts, with the system prompt first. The others alternate, are
            never blank, and begin and end with a user message. Earlier tool calls and attachments
            are described in words.
        instruction: What the program asks for. It is already in the last message.
        choices: For a decision, the answers that are allowed.
        schema: For a generated object, its JSON Schema.
        conversation_id: The conversation's id, if it has one.
        temperature: The call's own, if it gave one.
        max_tokens: The call's own, if it gave one.
        items: The same history with its calls and attachments in full, and without the system
            prompt; or None if it has none that the model `supports`. It starts with a `UserItem`,
            and ends with one or with results. An `AssistantItem` follows a `UserItem` or results,
            and two `UserItem`s are never neighbours.
        tools: Those that the model may call.
    """

    messages: list[Any]
    instruction: str = ""
    choices: list[str] | None = None
    schema: dict[str, Any] | None = None
    conversation_id: str | None = None
    temperature: float | None = None
    max_tokens: int | None = None
    items: list[Item] | None = None
    tools: Sequence[ToolSpec] = ()

    @property
    def tool_results(self) -> list[ToolResult]:
        """The results that the request ends with. Empty if it ends with a message."""
        last = self.items[-1] if self.items else None
        return list(last.results) if isinstance(last, AssistantItem) else []

    @property
    def output_schema(self) -> dict[str, Any] | None:
        """The JSON Schema to constrain the answer to, for a decision or an object alike."""
        if self.choices is None:
            return self.schema
        return object_schema({"answer": {"type": "string", "enum": self.choices}})


class _Released(NamedTuple):
    text: str
    usage: Usage = NO_USAGE
    cut_off: bool = False


class ModelResponse(_Released):
    """A model's whole answer.

    It unpacks and compares as a tuple of `text`, `usage` and `cut_off` alone.

    Attributes:
        text: What the model wrote.
        usage: The tokens that the call used.
        cut_off: Whether it stopped at a limit of length.
        tool_calls: The tools that it asks for.
        opaque: Any JSON data that the provider wants back with those calls, such as reasoning or
            signatures.
    """

    tool_calls: tuple[ToolCall, ...] = ()
    opaque: Any = None

    def __new__(
        cls,
        text: str,
        usage: Usage = NO_USAGE,
        cut_off: bool = False,
        *,
        tool_calls: Iterable[ToolCall] = (),
        opaque: Any = None,
    ) -> Self:
        self = tuple.__new__(cls, (text, usage, cut_off))
        if tool_calls:
            self.tool_calls, self.opaque = tuple(tool_calls), opaque
        return self

    def _replace(self, **changes: Any) -> Self:
        return type(self)(**self._asdict() | vars(self) | changes)

    __replace__ = _replace


class Model(Protocol):
    """A language model: one method, and no base class.

    Three attributes are optional. With `context_tokens`, an int, old turns are left out of a
    request until it fits. `count_tokens(text)` measures them; without it their size is estimated.
    `supports` is a set of what it takes beyond text: "tools", and media types such as "image/png".
    """

    async def generate(
        self, request: ModelRequest, on_text: Callable[[str], None] | None = None
    ) -> ModelResponse:
        """Answer `request`. A model that can stream passes each piece to `on_text` as it comes.

        Raise `ModelError` on failure. After one of kind "context_length", a shorter request is
        tried. Calls may overlap, and any may be cancelled.
        """


class BadCallError(ModelError):
    """The provider rejected a tool call that its model wrote. The same request may succeed."""


class OffSchemaError(ModelError):
    """The provider failed to hold the answer to its schema. Another attempt may succeed."""


def check_model(model: object) -> None:
    if model is not None and (isinstance(model, type) or not hasattr(model, "generate")):
        raise TypeError(
            "model must be a Model, such as OpenAIModel('name') from autograms_ctx.models, "
            f"not {describe(model)}."
        )


def name_of(model: object) -> str:
    name = getattr(model, "name", None)
    return name if isinstance(name, str) else type(model).__name__


def supported_by(model: object) -> Collection[str]:
    supports = getattr(model, "supports", None)
    return supports if isinstance(supports, set | frozenset | list | tuple) else ()


def object_schema(properties: dict[str, Any]) -> dict[str, Any]:
    closed = {"required": list(properties), "additionalProperties": False}
    return {"type": "object", "properties": properties, **closed}


def sendable(value: Any) -> Any:
    """JSON-like data without NUL, which servers reject, or surrogates, which UTF-8 cannot carry."""
    if isinstance(value, str):
        if not value.isascii():
            value = value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        return value.replace("\0", "\ufffd")
    if isinstance(value, dict):
        return {sendable(key): sendable(item) for key, item in value.items()}
    return list(map(sendable, value)) if isinstance(value, list) else value
