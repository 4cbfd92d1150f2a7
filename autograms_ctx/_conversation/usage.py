"""The count of a model's tokens."""

from typing import NamedTuple


class Usage(NamedTuple):
    """Tokens used, as the model reported them."""

    input_tokens: int = 0
    output_tokens: int = 0

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens


NO_USAGE = Usage()
