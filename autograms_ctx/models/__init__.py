"""Language models. Each adapter imports its makers' SDK only when one is made."""

from .._llm import AssistantItem, Model, ModelRequest, ModelResponse, ToolSpec, Usage, UserItem
from .._public import publish
from ._anthropic import AnthropicModel
from ._fallback import FallbackModel
from ._local import LocalModel
from ._openai import OpenAIModel
from ._opening import open_model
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
publish(__name__, map(globals().get, __all__))
