"""What the library asks of a language model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from .._arguments import describe
from .._conversation import NO_USAGE, Usage
from .._errors import ModelError


@dataclass(slots=True)
class ModelRequest:
    """One call of a model.

    `messages` is all that has to be sent: fresh role/content dicts, the system prompt first, then
    alternating and never blank, from a user message to a user message. The last holds the
    `instruction`. A decision has `choices`, the answers that are allowed. A generated object has
    `schema`, its JSON Schema.
    """

    messages: list[Any]
    instruction: str = ""
    choices: list[str] | None = None
    schema: dict[str, Any] | None = None
    conversation_id: str | None = None
    temperature: float | None = None
    max_tokens: int | None = None

    @property
    def output_schema(self) -> dict[str, Any] | None:
        """The JSON Schema to constrain the answer to, for a decision or an object alike."""
        if self.choices is None:
            return self.schema
        return object_schema({"answer": {"type": "string", "enum": self.choices}})


class ModelResponse(NamedTuple):
    """A model's whole answer. `cut_off` says that it stopped at a limit of length."""

    text: str
    usage: Usage = NO_USAGE
    cut_off: bool = False


class Model(Protocol):
    """A language model: one method, and no base class.

    Two attributes are optional. With `context_tokens`, an int, old turns are left out of a request
    until it fits. `count_tokens(text)` measures them; without it their size is estimated.
    """

    async def generate(
        self, request: ModelRequest, on_text: Callable[[str], None] | None = None
    ) -> ModelResponse:
        """Answer `request`. A model that can stream passes each piece to `on_text` as it comes.

        Raise `ModelError` on failure. After one of kind "context_length", a shorter request is
        tried. Calls may overlap, and any may be cancelled.
        """


class RejectedError(ModelError):
    """A server turned the request down, for no reason that is known. Another request may pass."""


class OffSchemaError(ModelError):
    """The provider failed to hold the answer to its schema. Another attempt may succeed."""


def check_model(model: object) -> None:
    if model is not None and (isinstance(model, type) or not hasattr(model, "generate")):
        raise TypeError(
            "model must be a Model, such as OpenAIModel('name') from autograms_ctx.models, "
            f"not {describe(model)}."
        )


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
