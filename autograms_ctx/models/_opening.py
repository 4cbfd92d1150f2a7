"""From a setting's text to a model."""

from .._arguments import check_text
from .._llm import Model
from ._anthropic import AnthropicModel
from ._local import LocalModel
from ._openai import OpenAIModel


def open_model(spec: str, *, base_url: str | None = None) -> Model:
    """The model that `spec` names, with its adapter's default options.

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
