"""How `turn_seconds` bounds the waits for a store.

A turn has `turn_seconds` to take the lease and read, and as long again to run and commit. The store
gets a moment more each time. So a wait for another worker is reported as that, and a program that
ends just in time can still be committed.
"""

from collections.abc import Coroutine
from typing import Any, TypeVar

from .._concurrency import TimeIsUp, TimeLimit
from .._errors import LimitError
from .._limits import Limits, exceeded

T = TypeVar("T")

STORE_GRACE_SECONDS = 0.5


def store_too_slow(limits: Limits, *, may_have_written: bool) -> LimitError:
    what = "The store did not answer in time"
    if may_have_written:
        what += ", and has kept the change either whole or not at all"
    return exceeded(limits, "turn_seconds", what)


async def in_time(work: Coroutine[Any, Any, T], limits: Limits, *, writes: bool) -> T:
    """Await work on a store that is no part of a turn."""
    try:
        return await TimeLimit().enforce(work, limits.turn_seconds + STORE_GRACE_SECONDS)
    except TimeIsUp:
        raise store_too_slow(limits, may_have_written=writes) from None
