"""What the library asks of a language model."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Protocol, Self

from .._arguments import describe
from .._errors import ModelError
from .._history import Attachment, ToolCall, ToolResult


@dataclass(frozen=True, slots=True)
class Usage:
    """Tokens used, as the model reported them. Two add up with `+`, and many with `sum`.

    Attributes:
        input_tokens: What the model read, from a cache or not.
        output_tokens: What the model wrote.
        cached_tokens: The part of `input_tokens` that the provider read from its cache.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = field(default=0, kw_only=True)

    def __post_init__(self) -> None:
        for name in "input_tokens", "output_tokens", "cached_tokens":
            object.__setattr__(self, name, int(getattr(self, name) or 0))  # SDKs may give None.

    @property
    def total_tokens(self) -> int:
        """The input and the output together."""
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        if not isinstance(other, Usage):
            return NotImplemented
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            cached_tokens=self.cached_tokens + other.cached_tokens,
        )

    def __radd__(self, other: int) -> Self:
        return self if other == 0 else NotImplemented  # `sum` starts from 0.

    def _replace(self, **changes: int) -> Self:
        """Stored conversations can be paused in a call of this, as `Usage` was a named tuple."""
        return replace(self, **changes)


NO_USAGE = Usage()


# MERGED _prompting/items: The typed form of a request, for models that take tools or attachments.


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


# MERGED _prompting/model: What the library asks of a language model.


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


@dataclass(frozen=True, slots=True)
class ModelResponse:
    """A model's whole answer.

    Attributes:
        text: What the model wrote.
        usage: The tokens that the call used.
        cut_off: Whether it stopped at a limit of length.
        tool_calls: The tools that it asks for.
        opaque: Any JSON data that the provider wants back with those calls, such as reasoning or
            signatures.
    """

    text: str
    usage: Usage = NO_USAGE
    cut_off: bool = False
    _: KW_ONLY
    tool_calls: Sequence[ToolCall] = ()
    opaque: Any = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "tool_calls", tuple(self.tool_calls or ()))
        if not isinstance(self.usage, Usage):  # A pair of counts, or None.
            object.__setattr__(self, "usage", Usage(*self.usage or ()))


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
