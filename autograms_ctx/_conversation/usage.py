"""The count of a model's tokens."""

from typing import Any, NamedTuple, Self


class _Released(NamedTuple):
    input_tokens: int = 0
    output_tokens: int = 0


class Usage(_Released):
    """Tokens used, as the model reported them. Two add up with `+`, and many with `sum`.

    It unpacks and compares as a tuple of `input_tokens` and `output_tokens` alone.

    Attributes:
        input_tokens: What the model read, from a cache or not.
        output_tokens: What the model wrote.
    """

    _stored_attributes = ("cached_tokens",)

    def __new__(
        cls, input_tokens: int = 0, output_tokens: int = 0, *, cached_tokens: int = 0
    ) -> Self:
        self = tuple.__new__(cls, (input_tokens, output_tokens))
        if cached_tokens:
            vars(self)["cached_tokens"] = cached_tokens
        return self

    @property
    def cached_tokens(self) -> int:
        """The part of `input_tokens` that the provider read from its cache."""
        return vars(self).get("cached_tokens", 0)  # type: ignore[no-any-return]

    @property
    def total_tokens(self) -> int:
        """The input and the output together."""
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":  # type: ignore[override]
        if not isinstance(other, Usage):
            return tuple.__add__(self, other) if isinstance(other, tuple) else NotImplemented
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            cached_tokens=self.cached_tokens + other.cached_tokens,
        )

    def __radd__(self, other: int) -> Self:
        return self if other == 0 else NotImplemented  # `sum` starts from 0.

    def _replace(self, **changes: Any) -> Self:
        cached = changes.pop("cached_tokens", self.cached_tokens)
        changed = super()._replace(**changes)
        if cached:
            vars(changed)["cached_tokens"] = cached
        return changed

    __replace__ = _replace

    def __repr__(self) -> str:
        cached = f", cached_tokens={self.cached_tokens!r}" if self.cached_tokens else ""
        return f"{super().__repr__()[:-1]}{cached})"


NO_USAGE = Usage()


def counted(reported: Any) -> Usage:
    """What a model reported, in whole numbers. It may be any pair, and a count may be None."""
    read, written = (int(count or 0) for count in reported or NO_USAGE)
    return Usage(read, written, cached_tokens=int(getattr(reported, "cached_tokens", 0) or 0))
