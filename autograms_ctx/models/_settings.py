"""The settings that every adapter has."""

import re
from collections.abc import Callable, Collection, Iterable
from typing import Self

from .._arguments import check_number, check_text, check_whole, describe
from .._errors import ModelError
from .._llm import ModelRequest
from ._history import prepare
from ._routes import PDF, TOOLS, Route


class BaseModel:
    """A model's name, and the defaults and limits of its calls."""

    def __init__(
        self,
        name: str,
        temperature: float | None,
        max_tokens: int | None,
        context_tokens: int | None,
        count_tokens: Callable[[str], int] | None,
        route: Route,
        supports: Iterable[str] | None,
    ) -> None:
        if not check_text(name, "The model's name").strip():
            raise ValueError("The model's name is empty.")
        if temperature is not None:
            check_number(temperature, "temperature", zero=True)
        for value, what in ((max_tokens, "max_tokens"), (context_tokens, "context_tokens")):
            if value is not None:
                check_whole(value, what, 1)
        self.name, self.temperature, self.max_tokens = name, temperature, max_tokens
        self.context_tokens, self.count_tokens = context_tokens, count_tokens
        self._route = route
        self.supports = route.supports if supports is None else _check_supports(supports)

    def _temperature(self, request: ModelRequest) -> float | None:
        return self.temperature if request.temperature is None else request.temperature

    def _prepare(self, request: ModelRequest, own_ids: Collection[str] = ()) -> ModelRequest:
        if request.tools and TOOLS not in self.supports:
            detail = 'takes no tools, since its `supports` lacks "tools".'
            raise ModelError(f"{self!r} {detail}", "unsupported")
        return prepare(request, self._route, self.supports, own_ids)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    async def aclose(self) -> None:
        """Let go of what the model has opened. The next call opens it again."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()


def _check_supports(supports: object) -> frozenset[str]:
    if isinstance(supports, str) or not isinstance(supports, Iterable):
        example = '{"tools", "image/png"}'
        raise TypeError(f"supports must be a set, such as {example}, not {describe(supports)}.")
    names = frozenset(check_text(name, "Each of supports") for name in supports)
    for name in sorted(names - {TOOLS, PDF}):
        if not re.fullmatch(r"image/[a-z0-9.+-]+", name):
            raise ValueError(
                f'supports takes "tools", "{PDF}" and types of image such as "image/png", '
                f"not {name!r}."
            )
    return names
