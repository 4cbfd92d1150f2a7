"""Where a full window begins, so that one request after another starts with the same text.

The visible history has a *mark* at every multiple of the block's size, counted in bytes from its
start. A full window begins at the oldest mark that fits. So it stays there while it fills up, and
then drops a block at once. The marks depend on the log alone, so every worker finds the same.
"""

from itertools import accumulate

from .._conversation import UserMessage, size_of
from .fitting import BYTES_A_TOKEN, keep, least_kept
from .units import Unit

_SMALLEST_ROOM = 1024  # In tokens. Providers cache no less, and a small window needs all it has.
_BLOCK = 0.5  # Of the room for history.
_LEAST_LEFT = 0.4  # Of what would fit.


def block_size(room: int, fixed_bytes: int) -> float:
    """In bytes, for a window of `room` tokens that has `fixed_bytes` of other text. 0 for none."""
    if room < _SMALLEST_ROOM:
        return 0
    return max(room * BYTES_A_TOKEN - fixed_bytes, room) * _BLOCK


def from_a_mark(units: list[Unit], end: int, block: float) -> list[Unit]:
    """Those of the units, which are newest first and stop at the byte `end`, that follow a mark.

    Text can take more tokens than its bytes suggest. If a mark would leave too little, there are
    marks halfway between, and so on.
    """
    sizes = list(accumulate(size_of(unit.entry) for unit in units))
    least = least_kept(units)
    if least == len(units) and isinstance(units[-1].entry, UserMessage):
        least = 1  # Nothing older than that message fits, so the block is taken from what follows.
    while sizes and block >= 1:
        left = sizes[-1] - (sizes[-1] - end) % block
        count = sum(size <= left for size in sizes)
        if count == len(units):
            break
        if count >= least and left >= sizes[-1] * _LEAST_LEFT:
            return keep(units, count)
        block /= 2
    return units
