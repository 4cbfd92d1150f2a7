"""The last step before a decoded program runs."""

from collections.abc import Sequence

from ..values import Decoder
from .function import Reentry
from .saved import Saved


def take_up(saved: Saved, decoder: Decoder, stack: Sequence[Reentry]) -> None:
    """Call this once the stack and the held values are read, and before the shared values are."""
