"""Language models. Each adapter imports its makers' SDK only when one is made.

The files, in reading order:

    _schemas           a JSON Schema in the form that a provider accepts
    _preparing         a request's tools, ids and files in the form that a provider accepts
    _failures          from a server's error to a `ModelError`
    _adapter           what all adapters share: their settings, and when an answer is complete
    _hosted            what the OpenAI and Anthropic adapters share: clients, and optional fields
    _openai            `OpenAIModel`
    _openai_chat       its requests and answers on chat completions
    _openai_responses  its requests and answers on the Responses API
    _anthropic         `AnthropicModel`
    _local             `LocalModel`
    _pydantic_ai       `PydanticAIModel`
    _fallback          `FallbackModel`
"""

from .._arguments import check_text
from .._llm import AssistantItem, Model, ModelRequest, ModelResponse, ToolSpec, Usage, UserItem
from .._public import publish
from ._anthropic import AnthropicModel
from ._fallback import FallbackModel
from ._local import LocalModel
from ._openai import OpenAIModel
from ._pydantic_ai import PydanticAIModel

__all__ = [
    "AnthropicModel",
    "AssistantItem",
    "FallbackModel",
    "LocalModel",
    "Model",
    "ModelRequest",
    "ModelResponse",
    "OpenAIModel",
    "PydanticAIModel",
    "ToolSpec",
    "Usage",
    "UserItem",
    "open_model",
]


def open_model(spec: str, *, base_url: str | None = None) -> Model:
    """Return the model that `spec` names, with its adapter's default options.

    `openai:NAME` is chat completions, which most compatible servers speak, and
    `openai-responses:NAME` is the Responses API. The others are `anthropic:NAME` and `local:NAME`.
    `base_url` is the address of a server other than the provider's own.
    """
    provider, _, name = check_text(spec, "spec").partition(":")
    match provider if name else None:
        case "openai":
            return OpenAIModel(name, base_url=base_url)
        case "openai-responses":
            return OpenAIModel(name, api="responses", base_url=base_url)
        case "anthropic":
            return AnthropicModel(name, base_url=base_url)
        case "local" if base_url:
            raise ValueError("A local model runs in this process, so it takes no base URL.")
        case "local":
            return LocalModel(name)
    raise ValueError(
        "A model is named openai:NAME, openai-responses:NAME, anthropic:NAME or local:NAME, "
        f"not {spec!r}."
    )


publish(__name__, map(globals().get, __all__))
