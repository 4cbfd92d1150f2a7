"""Language models. Each adapter imports its makers' SDK only when one is made."""

from .._core.conversation import Usage
from .._core.model import Model, ModelRequest, ModelResponse
from ._anthropic import AnthropicModel
from ._local import LocalModel
from ._openai import OpenAIModel

__all__ = [
    "AnthropicModel",
    "LocalModel",
    "Model",
    "ModelRequest",
    "ModelResponse",
    "OpenAIModel",
    "Usage",
]
