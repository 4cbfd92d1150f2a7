"""The settings that every adapter has."""

from collections.abc import Callable
from typing import Self

from .._arguments import check_number, check_text, check_whole


class BaseModel:
    """A model's name, and the defaults and limits of its calls."""

    def __init__(
        self,
        name: str,
        temperature: float | None,
        max_tokens: int | None,
        context_tokens: int | None,
        count_tokens: Callable[[str], int] | None,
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

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    async def aclose(self) -> None:
        """Let go of what the model has opened. The next call opens it again."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()
