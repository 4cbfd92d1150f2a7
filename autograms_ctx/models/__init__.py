"""Language models. Each adapter imports its makers' SDK only when one is made."""

from .._conversation import Usage
from .._prompting import Model, ModelRequest, ModelResponse
from .._public import publish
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
publish(__name__, map(globals().get, __all__))
