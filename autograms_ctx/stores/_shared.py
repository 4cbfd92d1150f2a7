"""What the library's four stores share: a base class, checks of arguments, and the form of ids."""

import os
import sys
from typing import Self

from .._arguments import check_number, check_whole, describe
from .._errors import ConflictError, StoreError
from ._protocol import Version

SCHEMA = 1  # The version of the tables and keys. The records in them have a version of their own.
# The durable stores keep, as `touched`, the time of each conversation's last commit, and `prune`
# goes by that alone. While a conversation has an entry in the due index or a record in its inbox,
# `touched` is this time in the year 9999, so it never looks idle. `prune` cannot ask those tables
# instead: a database may not have them yet, and a PostgreSQL role may have no right to read them.
# The value is in stored data.
NEVER_IDLE = 253_370_764_800


class BaseStore:
    """Gives a store its `lease_seconds`, and closes it at the end of `async with`."""

    def __init__(self, lease_seconds: float) -> None:
        self.lease_seconds = check_number(lease_seconds, "lease_seconds")

    async def aclose(self) -> None:
        """Let go of files and connections. The next use opens them again."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()


def turns_known(version: Version, known: Version | None) -> int:
    """Return how many of the first turns of `version` to leave out for a reader who has `known`."""
    if known is None:
        return 0
    if known.epoch == "*":
        return version.turns
    return known.turns if known.epoch == version.epoch and known.turns <= version.turns else 0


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
    return now, until, check_limit(limit)


def check_post(at: float, limit: int) -> tuple[float, int]:
    return _check_time(at, "at"), check_limit(limit)


def check_limit(limit: int) -> int:
    check_whole(limit, "limit", 0)
    return min(limit, 2**31 - 1)  # The largest limit that every database accepts.


def _check_time(time: object, name: str) -> float:
    if isinstance(time, bool) or not isinstance(time, int | float):
        raise TypeError(f"{name} must be a time in seconds, not {describe(time)}.")
    if not abs(time) <= sys.float_info.max:
        raise ValueError(f"{name} must be a finite time, not {time!r}.")
    return float(time)


def check_schema(found: int, where: str) -> None:
    """Refuse a database that a later release has laid out."""
    if found > SCHEMA:
        raise StoreError(
            f"{where} has schema version {found}, and this release knows up to {SCHEMA}. "
            "Upgrade autograms-ctx."
        )


def random_token() -> str:
    return os.urandom(12).hex()


def id_bytes(id: str) -> bytes:
    """Encode an id so that different ids differ, even if they contain NUL or lone surrogates."""
    return id.encode(errors="surrogatepass")


def id_text(stored: bytes) -> str:
    return stored.decode(errors="surrogatepass")
