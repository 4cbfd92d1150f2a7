"""What the four stores have in common."""

import sys
from typing import Self

from .._arguments import check_number, check_whole, describe
from .._errors import ConflictError, StoreError

SCHEMA = 1
# While a conversation has an entry in the due index, the durable stores give this time, in the
# year 9999, as that of its last commit. So `prune` spares it without reading the index, also in a
# worker whose release has none. Such a worker's commit undoes that, but never leaves a deadline.
ASLEEP = 253_370_764_800


class BaseStore:
    """The length of a lease, and closing by `async with`."""

    def __init__(self, lease_seconds: float) -> None:
        self.lease_seconds = check_number(lease_seconds, "lease_seconds")

    async def aclose(self) -> None:
        """Let go of files and connections. The next use opens them again."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()


def conflict(id: str) -> ConflictError:
    return ConflictError(
        f"Conversation {id!r} was taken over or changed while this turn ran, so the turn was not "
        "kept. Send the message again. If turns often block the event loop, raise lease_seconds."
    )


def check_idle(idle_seconds: float) -> float:
    return check_number(idle_seconds, "idle_seconds", zero=True)


def check_due(at: float | None) -> float | None:
    return None if at is None else _check_time(at, "at")


def check_claim(now: float, until: float, limit: int) -> tuple[float, float, int]:
    now, until = _check_time(now, "now"), _check_time(until, "until")
    if until <= now:
        raise ValueError(f"until must be after now, but {until!r} is not after {now!r}.")
    check_whole(limit, "limit", 0)
    return now, until, min(limit, 2**31 - 1)  # More than that is all, and fits every database.


def _check_time(time: object, name: str) -> float:
    if isinstance(time, bool) or not isinstance(time, int | float):
        raise TypeError(f"{name} must be a time in seconds, not {describe(time)}.")
    if not abs(time) <= sys.float_info.max:
        raise ValueError(f"{name} must be a finite time, not {time!r}.")
    return float(time)


def check_schema(found: int, where: str) -> None:
    if found > SCHEMA:
        raise StoreError(
            f"{where} has schema version {found}, and this release knows up to {SCHEMA}. "
            "Upgrade autograms-ctx."
        )


def id_bytes(id: str) -> bytes:
    """Different for any two strings, NUL and surrogates included."""
    return id.encode(errors="surrogatepass")


def id_text(stored: bytes) -> str:
    return stored.decode(errors="surrogatepass")
